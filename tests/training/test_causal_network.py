"""The causal networks' forward passes, against the literal one and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iclab
from iclab._experiment.streams import sequence_blocks
from iclab._predictors.scores import SQUARED_ERROR
from iclab._training import stepping
from iclab._training.architectures.causal import CausalArchitecture, states
from iclab._training.inputs import LabelledInputs, NetworkInputs, gather
from iclab.models import (
    MLP,
    CausalAttention,
    Delta,
    FeedForward,
    Gated,
    LinearAttention,
    Mesa,
    SoftmaxAttention,
    Stack,
)
from training import literal_causal
from training.small import QUICK

STACKS = {
    "gpt": Stack(
        CausalAttention(heads=3), FeedForward(), CausalAttention(heads=1), width=4
    ),
    "gated, delta": Stack(Gated(), Delta(heads=1), width=4),
    "delta, gated": Stack(Delta(heads=3), Gated(heads=1), width=4, layer_norm=False),
    "mesa, looped": Stack(Mesa(heads=2), width=3, layer_norm=True, loops=2),
    "mixed": Stack(
        LinearAttention(heads=3),
        MLP(),
        SoftmaxAttention(heads=3),
        FeedForward(hidden=3),
        width=4,
    ),
}
SEEN = 11  # of a context that is taken for padded after that
LENGTH = 17  # two chunks of a state, the second one padded


@pytest.fixture(scope="module", params=STACKS)
def case(request):
    architecture = CausalArchitecture(2, STACKS[request.param], LENGTH)
    prompts = next(
        sequence_blocks(
            iclab.PromptDistribution(dim=2, context_length=LENGTH), 2, 0, "test"
        )
    )
    inputs, labels = gather(architecture, [prompts], 2, LENGTH, LENGTH + 1)
    inputs = NetworkInputs(*map(np.float64, inputs))
    weights = 0.6 * np.random.default_rng(0).standard_normal(architecture.size)

    def passes(weights, inputs):
        named, groups = architecture.named(weights), jnp.array([[1, 0]])
        network = architecture.network(named)
        return {
            "all": network(*inputs),
            "last": network(inputs.context, inputs.queries[:, -1:]),
            "padded": network.answer_queries(
                inputs.context[0],
                jnp.array(SEEN),
                inputs.queries[0, SEEN - 2 : SEEN + 1],
            ),
            "dense": architecture.dense_pass(named, *inputs).predictions[:, -1],
            "loss": stepping.loss_and_gradient(
                architecture,
                SQUARED_ERROR,
                weights,
                LabelledInputs(inputs, jnp.array(labels)),
                groups,
            ),
        }

    def literal(weights):
        x, y, queries = (
            inputs.context[:, :-1].mT,
            inputs.context[:, -1],
            inputs.queries[..., :-1],
        )
        return literal_causal.by_position(
            architecture.stack, architecture.named(weights), x, y, queries
        )

    program = jax.jit(passes, compiler_options=QUICK)

    def fast(inputs):
        with jax.enable_x64():
            return jax.device_get(program(weights, inputs))

    return architecture, weights, inputs, labels, fast, literal


def test_each_forward_pass_equals_each_prefix_alone(case):
    _, weights, inputs, _, fast, literal = case
    found, expected = fast(inputs), literal(weights)
    np.testing.assert_allclose(found["all"], expected, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(found["dense"], expected, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(found["padded"][-1], expected[0, SEEN], rtol=1e-9)
    np.testing.assert_allclose(found["last"], expected[:, -1:], rtol=1e-9, atol=1e-9)


def test_the_gradient_of_each_array_equals_the_literal_slope(case):
    architecture, weights, inputs, labels, fast, literal = case
    (loss, gradient), rng = fast(inputs)["loss"], np.random.default_rng(1)
    assert loss == pytest.approx(np.square(literal(weights) - labels).mean())
    for name, shape in architecture.shapes.items():
        nudge = np.zeros_like(weights)
        architecture.named(nudge)[name][:] = 1e-6 * rng.standard_normal(shape)
        up, down = (
            np.square(literal(weights + sign * nudge) - labels).mean()
            for sign in (1, -1)
        )
        assert up != down
        assert gradient @ nudge == pytest.approx((up - down) / 2, rel=1e-4, abs=0), name


def test_a_later_token_or_label_changes_no_earlier_prediction(case):
    _, _, inputs, _, fast, _ = case
    before = fast(inputs)["all"]
    for token, channel in ((0, 0), (5, -1), (12, 1), (16, -1)):
        context, queries = inputs.context.copy(), inputs.queries.copy()
        context[:, channel, token] += 1
        changed = (fast(NetworkInputs(context, queries))["all"] != before).any(0)
        assert np.flatnonzero(changed)[0] == token + 1
        queries[:, token, 0] += 1
        changed = (fast(NetworkInputs(inputs.context, queries))["all"] != before).any(0)
        assert np.flatnonzero(changed).tolist() == [token]


def test_one_delta_rule_has_the_error_of_random_projections():
    """With g = β = 1 on (x/|x|, y/|x|), each token removes 1/d of the error."""
    dim, length, count = 4, 10, 4000
    prompts = iclab.PromptDistribution(dim=dim, context_length=length, noise_var=0)
    x, y, x_query, y_query, _ = iclab.sample_prompts(prompts, count)
    norms = np.linalg.norm(x, axis=2, keepdims=True)
    values, ones = (
        np.repeat(y[:, :, None] / norms, dim, 2)[:, None],
        np.ones((count, 1, length, 1)),
    )
    writes = states.Writes((x / norms)[:, None], values, 0 * ones, ones)
    read = jax.jit(states.read, static_argnums=1, compiler_options=QUICK)
    found = read(x_query[:, None, None], 1, writes)
    losses = np.square(np.asarray(found)[:, 0, 0, 0] - y_query)
    assert abs(losses.mean() - (1 - 1 / dim) ** length) < 4 * losses.std() / count**0.5
