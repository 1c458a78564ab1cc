"""The fast forward pass and the compiled steps, against the literal ones."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import iclab
from iclab._predictors.scores import SQUARED_ERROR
from iclab._training import stepping
from iclab._training.architectures.papers import PapersArchitecture
from iclab._training.inputs import LabelledInputs, NetworkInputs, gather
from iclab._training.planning import plan_run
from iclab._training.state import OptimizerState
from iclab.models import MLP, LinearAttention, SoftmaxAttention, Stack
from training import literal
from training.small import QUICK

LINEAR, SOFTMAX, NO_SELF = (
    LinearAttention(),
    SoftmaxAttention(),
    SoftmaxAttention(attend_self=False),
)


def draw(architecture, length, count=4):
    prompts = iclab.sample_prompts(
        iclab.PromptDistribution(dim=architecture.dim, context_length=length), count
    )
    return prompts, *gather(architecture, [prompts], count, length)


@pytest.mark.parametrize(
    ("stack", "length"),
    [
        pytest.param(Stack(LINEAR), 5, id="linear"),
        pytest.param(Stack(SOFTMAX), 1, id="softmax"),
        pytest.param(Stack(SOFTMAX, MLP()), 5, id="softmax-mlp"),
        pytest.param(
            Stack(LinearAttention(heads=3), LinearAttention(heads=3)),
            5,
            id="deep, uneven heads",
        ),
        pytest.param(
            Stack(LINEAR, LinearAttention(heads=3), MLP(), width=6),
            5,
            id="embedded Gram matrix",
        ),
        pytest.param(
            Stack(SOFTMAX, MLP(), SOFTMAX, MLP(), SOFTMAX),
            90,
            id="deep softmax in two bands",
        ),
        pytest.param(
            Stack(NO_SELF, SoftmaxAttention(heads=2, attend_self=False)),
            5,
            id="no self term",
        ),
        pytest.param(
            Stack(SoftmaxAttention(heads=2), SoftmaxAttention(heads=3), width=5),
            5,
            id="heads",
        ),
        pytest.param(
            Stack(MLP(hidden=7), LINEAR, SOFTMAX, LINEAR, layer_norm=True),
            5,
            id="mixed and normed",
        ),
    ],
)
def test_loss_and_gradient_equal_those_of_all_rows(stack, length):
    architecture = PapersArchitecture(3, stack)
    prompts, inputs, labels = draw(architecture, length)
    weights = 0.6 * np.random.default_rng(0).standard_normal(architecture.size)

    def slow(weights):
        predictions = literal.predict(
            stack, architecture.named(weights), literal.tokens(*prompts[:3])
        )
        return jnp.square(predictions - prompts.y_query).mean()

    def fast(weights, inputs):
        return stepping.loss_and_gradient(
            architecture,
            SQUARED_ERROR,
            weights,
            LabelledInputs(inputs, jnp.array(labels)),
            jnp.array([[2, 0], [1, 3]]),
        )

    with (
        jax.enable_x64()
    ):  # all that then differs is the rounding of the tokens to float32
        loss, gradient = jax.jit(fast, compiler_options=QUICK)(
            weights, NetworkInputs(*(np.float64(part) for part in inputs))
        )
        expected_loss, expected = jax.jit(
            jax.value_and_grad(slow), compiler_options=QUICK
        )(weights)
    assert float(loss) == pytest.approx(float(expected_loss), rel=1e-5)
    for name, part in architecture.named(np.asarray(expected)).items():
        assert np.abs(part).max() > 0
        error = np.abs(architecture.named(np.asarray(gradient))[name] - part).max()
        assert error < 1e-4 * np.abs(part).max(), name


def test_many_groups_give_the_gradient_of_one():
    architecture = PapersArchitecture(3, Stack(LINEAR))
    weights, (_, *data) = (
        architecture.initial_weights(np.random.default_rng(0)),
        draw(architecture, 5, count=9),
    )
    program = jax.jit(
        partial(stepping.loss_and_gradient, architecture, SQUARED_ERROR),
        compiler_options=QUICK,
    )
    one, two = (
        program(weights, LabelledInputs(*data), np.arange(9).reshape(shape))
        for shape in ((1, 9), (9, 1))
    )
    np.testing.assert_allclose(np.append(*two), np.append(*one), atol=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
def test_compiled_steps_equal_a_plain_loop_of_adamw(threads, monkeypatch):
    if threads == 2:
        monkeypatch.setattr(stepping, "_SHARED_BYTES", 0)
        monkeypatch.setattr(stepping, "group_size", lambda *_: 1)
        monkeypatch.delattr(stepping, "_steps")
    architecture = PapersArchitecture(3, Stack(LINEAR))
    prompts, *data = draw(architecture, 5, count=12)
    rng = np.random.default_rng(0)
    start, batches = architecture.initial_weights(rng), rng.integers(12, size=(7, 4))
    rates = np.arange(1, 8) * 0.3 / 7
    options = {"steps": 7, "warm_up": 7, "learning_rate": 0.3, "averaging": 5}
    plan = plan_run(iclab.Experiment(dim=3, context_length=5), "linear", options)

    state, losses = OptimizerState(start, 0 * start, 0 * start, start), []
    for part in (slice(0, 3), slice(3, 7)):
        state, new = stepping.take_steps(
            plan, state, LabelledInputs(*data), batches[part], part.start
        )
        losses.extend(new[: part.stop - part.start])

    @jax.jit
    @jax.value_and_grad
    def slow(weights, tokens, labels):
        return jnp.square(
            literal.predict(architecture.stack, architecture.named(weights), tokens)
            - labels
        ).mean()

    adamw = optax.adamw(lambda step: rates[step], weight_decay=1e-4)
    weights, history, moments = start, [], adamw.init(start)
    tokens = np.asarray(literal.tokens(*prompts[:3]))
    for batch, fast_loss in zip(batches, losses, strict=True):
        loss, gradient = slow(weights, tokens[batch], prompts.y_query[batch])
        assert fast_loss == pytest.approx(float(loss), rel=1e-4)
        change, moments = adamw.update(gradient, moments, weights)
        weights = weights + change
        history.append(weights)
    average = np.average(history, axis=0, weights=0.8 ** np.arange(7)[::-1])
    np.testing.assert_allclose(state.weights, weights, atol=2e-5)
    np.testing.assert_allclose(state.average, average, atol=2e-5)


def test_linear_attention_with_the_reducing_weights_is_the_reduced_model():
    dim = 3
    architecture = PapersArchitecture(dim, Stack(LINEAR))
    prompts, inputs, _ = draw(architecture, 7)
    gamma = np.random.default_rng(0).standard_normal((dim, dim + 1))
    weights = np.zeros(architecture.size, np.float32)
    named = architecture.named(weights)
    named["0.Q"][:, :dim] = gamma.T
    named["0.K"][:] = np.diag([dim] * dim + [1])
    named["0.V"][-1, -1] = 1
    predictions = jax.jit(
        lambda weights: architecture.network(architecture.named(weights))(*inputs)
    )(weights)[:, 0]
    np.testing.assert_allclose(
        predictions, iclab.ReducedModel(gamma)(*prompts[:3]), atol=1e-5
    )


def test_the_start_is_the_published_one():
    size = 33
    architecture = PapersArchitecture(
        size - 1, Stack(SOFTMAX, MLP(), SOFTMAX, MLP(), LINEAR)
    )
    named = architecture.named(architecture.initial_weights(np.random.default_rng(0)))
    identity, label = np.eye(size), np.diag(np.eye(size)[-1])
    np.testing.assert_allclose(
        named["embedding"], 0.4 * np.sqrt(2 * size) * (identity - label) + label
    )
    np.testing.assert_array_equal(named["readout"], identity[-1])
    scale = 0.4 * np.sqrt(size)
    means = {
        "0.Q": scale * (identity - label),
        "0.K": scale * (identity - label),
        "0.V": scale * label,
    }
    means |= {"0.O": label, "1.W1": 0.001 * identity, "1.W2": 0.001 * identity}
    for name, mean in means.items():
        assert np.sqrt(np.mean((named[name] - mean) ** 2)) == pytest.approx(
            0.001, rel=4 / np.sqrt(2) / size
        )
        np.testing.assert_array_equal(
            named[name], named[f"{int(name[0]) + 2}{name[1:]}"]
        )
    for name in ("4.Q", "4.K", "4.V"):
        assert np.sqrt(np.mean((named[name] - identity) ** 2)) == pytest.approx(
            0.01, rel=4 / np.sqrt(2) / size
        )
    assert not np.array_equal(named["0.Q"], named["0.K"])
