"""Training works in any units, and reports in the user's."""

import jax
import numpy as np
import pytest

import iclab
from iclab import TrainedModel
from iclab._training.scales import Scales, measured_scales
from iclab.models import MLP, CausalAttention, LinearAttention, SoftmaxAttention, Stack
from training import literal, literal_causal
from training.own import Preconditioned
from training.small import EXPERIMENT, codes, train
from training.test_inside import SHORT, untrained


def in_units(features=1, labels=1):
    """Return the small experiment, with its features and labels multiplied."""
    return EXPERIMENT.replace(
        feature_cov=np.full(3, features**2),
        task_cov=np.full(3, (labels / features) ** 2),
        noise_var=0.01 * labels**2,
    )


@pytest.mark.parametrize(
    ("model", "options", "features", "labels"),
    [
        ("linear", {"optimizer": "sgd", "learning_rate": 0.05}, 1, 100),
        ("softmax-mlp", {}, 1, 0.01),
        ("softmax-mlp", {}, 1000, 100),
        (Preconditioned, {"optimizer": "sgd", "batch_size": 16}, 1, 100),
    ],
)
def test_errors_and_curves_go_with_the_square_of_the_labels(
    model, options, features, labels
):
    unit = train(model, seeds=1, **options)
    scaled = train(model, in_units(features, labels), seeds=1, **options)
    for name in (
        *("icl_error", "icl_stderr", "idg_error", "last_icl_error", "bayes_error"),
        *("training_losses", "validation_errors", "pool_validation_errors"),
    ):
        expected = labels**2 * getattr(unit, name)
        np.testing.assert_allclose(getattr(scaled, name), expected, 1e-3, err_msg=name)
    assert codes(scaled) == codes(unit)


def test_any_size_is_brought_close_to_one():
    assert measured_scales(iclab.Experiment().train) == (1, 1)
    assert measured_scales(in_units(0.3, 37).train) == pytest.approx(
        (0.3, 37), rel=0.08
    )
    silent = EXPERIMENT.train.replace(task=iclab.tasks.SingleIndex(np.zeros_like))
    assert measured_scales(silent.replace(noise_var=0)).labels == 1


@pytest.mark.parametrize(
    "stack",
    [
        Stack(LinearAttention(heads=2), LinearAttention()),
        Stack(SoftmaxAttention(), MLP(), layer_norm=True),
        Stack(CausalAttention(), width=4),
    ],
    ids=["no embedding", "embedding", "causal"],
)
def test_the_weights_act_on_prompts_in_the_users_units(stack):
    model = untrained(stack, scales=Scales(features=5, labels=0.1))
    x, y, x_query, *_ = iclab.sample_prompts(SHORT.test, 3)
    x, y, x_query = 5 * x, 0.1 * y, 5 * x_query
    if stack.causal:
        expected = [
            literal_causal.predict_one(model.stack, model.weights, *prompt)
            for prompt in zip(x, y, x_query, strict=True)
        ]
    else:
        tokens = literal.tokens(x, y, x_query)
        expected = jax.jit(literal.predict, static_argnums=0)(
            model.stack, model.weights, tokens
        )
    np.testing.assert_allclose(model(x, y, x_query), expected, rtol=1e-4, atol=1e-6)


def test_a_module_reads_prompts_in_the_users_units():
    model = untrained(Preconditioned, scales=Scales(features=5, labels=0.1))
    batch = iclab.sample_prompts(SHORT.test, 3)[:3]
    np.testing.assert_allclose(model(*batch), jax.vmap(model.module)(*batch), rtol=1e-4)


def test_an_inspection_is_in_the_users_units():
    unit = train(seeds=1).models[0].inspect()
    scaled = train(experiment=in_units(10, 1000), seeds=1).models[0].inspect()
    close = {"rtol": 1e-3, "atol": 1e-3}
    np.testing.assert_allclose(scaled.implied_tasks / 100, unit.implied_tasks, **close)
    for name in ("effective_matrices", "optimal_matrix"):
        found = 100 * getattr(scaled, name)
        np.testing.assert_allclose(found, getattr(unit, name), **close)
    (error,) = scaled.layer_errors["readout"]
    assert [error / 1e6] == pytest.approx(unit.layer_errors["readout"], rel=1e-3)


def test_the_scales_are_saved_and_init_keeps_them_while_they_fit(tmp_path):
    large = in_units(labels=100)
    first = train(experiment=large, seeds=1, out=tmp_path)
    model = TrainedModel.load(tmp_path)
    assert (model.feature_scale, model.label_scale) == (1, 100)
    batch = iclab.sample_prompts(large.test, 3)[:3]
    np.testing.assert_array_equal(model(*batch), first.models[0](*batch))

    options = {"init": tmp_path, "steps": 1, "seeds": 1, "snapshots": [0]}
    noisier = train(experiment=large.replace(noise_var=1e4), **options)
    np.testing.assert_array_equal(noisier.models[0].snapshots[0](*batch), model(*batch))
    assert "rescaled-start" not in codes(noisier)

    moved = train(experiment=EXPERIMENT, **options)
    x, y, x_query = batch
    start = moved.models[0].snapshots[0]
    np.testing.assert_allclose(100 * start(x, y / 100, x_query), model(*batch), 1e-4)
    assert "rescaled-start" in codes(moved)
