"""Raw dynamics, loops, and the devices that training runs on."""

import os

import jax
import numpy as np
import pytest
from support import run_python

import iclab
from iclab import Experiment, InputError, TrainedModel
from iclab._experiment.streams import draw_prompts
from iclab._training.planning import plan_run
from training import literal
from training.small import EXPERIMENT, train
from training.test_checkpoint import watch_steps

RAW = {
    "optimizer": "sgd",
    "warm_up": 0,
    "averaging": 1,
    "weight_decay": 0,
    "select": "last",
    "seeds": 1,
}


def test_a_step_of_sgd_goes_down_the_literal_gradient_from_a_small_start():
    experiment = EXPERIMENT.replace(n_prompts=64)  # one batch
    run = train(
        "linear",
        experiment,
        **RAW,
        steps=1,
        learning_rate=0.5,
        init_scale=0.4,
        snapshots=[0],
    )
    start, model = run.models[0].snapshots[0], run.models[0]
    entries = np.ravel([*start.weights.values()])
    assert abs(entries.std() / 0.2 - 1) < 4 / np.sqrt(2 * len(entries))
    x, y, x_query, y_query, _ = draw_prompts(
        experiment.train,
        64,
        0,
        "training",
        pool=iclab.sample_tasks(experiment.train, experiment.n_tasks),
    )

    def loss(change):
        weights = {name: array.astype(float) for name, array in start.weights.items()}
        weights["0.V"][-1, -1] += change
        with jax.enable_x64():
            found = literal.predict(model.stack, weights, literal.tokens(x, y, x_query))
            return float(np.square(found - y_query).mean())

    slope = (loss(1e-5) - loss(-1e-5)) / 2e-5
    assert (start.weights["0.V"] - model.weights["0.V"])[-1, -1] == pytest.approx(
        0.5 * slope, rel=1e-3
    )


def test_the_spacing_of_checkpoints_changes_no_weights():
    runs = [train(**RAW, steps=100, checkpoints=spacing) for spacing in (4, "log:3")]
    assert [run.curve_steps.tolist() for run in runs] == [
        [0, 25, 50, 75, 100],
        [0, 1, 10, 100],
    ]
    np.testing.assert_equal(*(run.models[0].weights for run in runs))


def test_the_warm_up_lasts_as_long_as_it_is_told():
    plan = plan_run(EXPERIMENT, "linear", {"warm_up": 4, "learning_rate": 1})
    assert plan.learning_rates(np.arange(6)).tolist() == [0.25, 0.5, 0.75, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"warm_up": 201}, "outlast"),
        ({"checkpoints": "lin:4"}, "log:40"),
        ({"test_loops": 2}, "not trained to loop"),
        ({"loops": 2, "test_loops": 500}, "at most 128"),
        ({"positions": True}, "leave out --positions, or use --model gpt"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(InputError, match=words):
        train(**options)


def test_loops_tie_their_weights_and_a_test_may_take_more(tmp_path, monkeypatch):
    experiment = Experiment(dim=3, context_length=12, n_prompts="inf", n_tasks="inf")
    run = train("linear", experiment, loops=3, seeds=1, out=tmp_path)
    model, (x, y, x_query, *_) = (
        TrainedModel.load(tmp_path),
        iclab.sample_prompts(experiment.test, 4),
    )
    assert list(model.weights) == ["embedding", "readout", "0.Q", "0.K", "0.V"]
    longer = literal.predict(
        model.stack, model.weights, literal.tokens(x, y, x_query), loops=5
    )
    np.testing.assert_allclose(model.with_loops(5)(x, y, x_query), longer, atol=1e-4)

    taken = watch_steps(monkeypatch)
    tested = train("linear", experiment, loops=3, test_loops=5, seeds=1, out=tmp_path)
    assert not taken
    assert (
        tested.icl_error
        == run.score(experiment.test, test_loops=5).icl_error
        != run.icl_error
    )
    assert tested.model == "linear, 3 loops, tested with 5"

    inside = model.inspect(versus=["gradient-descent", "least-squares"])
    errors, batch = inside.layer_errors, inside.prompts
    assert errors["readout"][-1] == pytest.approx(
        np.square(model(*batch[:3]) - batch.y_query).mean(), rel=1e-3
    )
    for name in ("readout", "gradient-descent"):
        assert (
            errors[name][0]
            > errors[name][2]
            > errors["least-squares"][0]
            == errors["least-squares"][2]
        )
    assert len(inside.to_frame("layers")) == 9


def test_the_users_device_and_precision_reach_every_seed():
    code = """
import jax, iclab
from iclab._training import compiling, devices, stepping
from training.small import QUICK
compiling._compiler_options = lambda *place: QUICK
seen, take_steps = set(), stepping.take_steps

def watched(*arguments, **keywords):
    state, losses = take_steps(*arguments, **keywords)
    seen.add((state.weights.device.id, devices.Placement.current().precision))
    return state, losses

def run():
    seen.clear()
    experiment = iclab.Experiment(dim=2)
    result = iclab.train(experiment, "linear", steps=3, seeds=2, test_prompts=9)
    print(sorted(seen))
    return result.icl_error

stepping.take_steps, devices.core_count = watched, lambda: 2
spread = run()
second = jax.devices()[1]
with jax.default_device(second), jax.default_matmul_precision("tensorfloat32"):
    assert abs(run() - spread) < 1e-5
"""
    tests = os.path.dirname(os.path.dirname(__file__))
    path = os.pathsep.join([tests, *filter(None, [os.environ.get("PYTHONPATH")])])
    printed = run_python(
        code, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": path}
    )
    assert printed.splitlines() == [
        "[(0, 'highest'), (1, 'highest')]",
        "[(1, 'tensorfloat32')]",
    ]


class Card(iclab.methods.Method):
    def run(self, experiment):
        return {"card": os.environ["CUDA_VISIBLE_DEVICES"]}


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setenv(
        "XLA_PYTHON_CLIENT_PREALLOCATE", "false"
    )  # the sweep would leave it set
    assert iclab.sweep(EXPERIMENT, {"alpha": [1, 2]}, Card(), workers=2)[
        "card"
    ].tolist() == ["4", "7"]


def test_every_head_of_a_linear_layer_can_predict():
    """The last of four heads has rank one, and could remove only a third alone."""
    assert train(heads=4, steps=1000, seeds=1).icl_error < 0.6


def test_too_many_loops_in_the_test_are_refused_before_training():
    with pytest.raises(InputError, match="test_loops must be at most 21"):
        plan_run(EXPERIMENT, "gpt", {"loops": 2, "test_loops": 22}).check_feasible()
