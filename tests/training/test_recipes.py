"""Fresh prompts, Muon, schedules, the curriculum, and going on from saved weights."""

import math

import jax
import numpy as np
import optax
import pytest

import iclab
from iclab import InputError, TrainedModel
from iclab._experiment.streams import regrouped, sequence_blocks
from iclab._support.randomness import stream
from iclab._training import loop, optimizers
from iclab._training.architectures.registry import architecture_of
from iclab._training.batches import batches_of
from iclab._training.for_sweeps import check_training, settled
from iclab._training.planning import plan_run
from iclab._training.state import OptimizerState
from iclab.models import Delta, Stack
from training.own import EveryPosition
from training.small import EXPERIMENT, QUICK, assert_same_training, codes, train
from training.test_checkpoint import assert_same_saves, watch_steps

FRESH = EXPERIMENT.replace(n_prompts=math.inf, n_tasks=math.inf)


def test_causal_models_have_their_own_defaults():
    options = settled(FRESH, "gpt", {})[1]
    tiny = {
        "width": 64,
        "layers": 3,
        "heads": 2,
        "steps": 2000,
        "optimizer": "muon",
        "learning_rate": 0.02,
    }
    assert options.items() >= tiny.items()
    assert settled(FRESH, "gpt", options)[1] == options
    assert (
        settled(FRESH, "gpt", {"optimizer": "adamw", "layers": 1})[1]["learning_rate"]
        == 1e-3
    )


@pytest.mark.parametrize(
    ("model", "stated", "counts"),
    [
        ("gpt", {}, (math.inf, math.inf)),
        (EveryPosition, {}, (math.inf, math.inf)),
        ("linear+delta", {"tau": 4}, (64, math.inf)),
        ("gated", {"n_tasks": 40}, (math.inf, 40)),
        ("softmax", {}, (64, 40)),
    ],
)
def test_a_causal_model_takes_fresh_prompts_and_tasks_unless_their_number_is_set(
    model, stated, counts
):
    experiment = settled(iclab.Experiment(dim=4, **stated), model, {})[0]
    assert (experiment.n_prompts, experiment.n_tasks) == counts


@pytest.mark.parametrize(
    ("schedule", "peak", "halfway_down"),
    [("cosine", 100, 550), ("linear", 50, 525), ("triangle", 500, 750)],
)
def test_a_schedule_rises_and_falls(schedule, peak, halfway_down):
    plan = plan_run(
        FRESH, "linear", {"steps": 1000, "learning_rate": 2, "schedule": schedule}
    )
    rates = plan.learning_rates(np.arange(1000))
    np.testing.assert_allclose(rates[:peak], np.arange(1, peak + 1) * 2 / peak)
    assert (np.diff(rates[peak - 1 :]) < 0).all()
    assert rates[halfway_down - 1] == pytest.approx(1, abs=0.003)
    assert 0 < rates[-1] < 0.005
    quarter = rates[(peak + halfway_down) // 2 - 1]
    assert quarter == pytest.approx(
        1 + math.sqrt(0.5) if schedule == "cosine" else 1.5, abs=0.005
    )


@pytest.mark.parametrize(("dim", "heads"), [(3, 2), (63, 2), (64, 1), (7, 8), (3, 64)])
def test_muon_takes_the_hidden_matrices_whatever_their_shapes(dim, heads):
    architecture = architecture_of(dim, 4, "delta", {"layers": 1, "heads": heads})
    assert architecture.hidden_matrices() == [
        "0.Q",
        "0.K",
        "0.V",
        "0.O",
        "1.W1",
        "1.W2",
    ]


def test_muon_equals_that_of_optax():
    architecture = architecture_of(3, 4, "delta", {"layers": 1, "width": 8})
    hidden = architecture.hidden_matrices()
    start, *gradients = np.random.default_rng(0).standard_normal(
        (4, architecture.size), np.float32
    )
    muon = optax.contrib.muon(
        0.1,
        beta=optimizers.MUON_MOMENTUM,
        weight_decay=0.2,
        nesterov=True,
        muon_weight_dimension_numbers=optax.contrib.MuonDimensionNumbers(1, 0),
    )
    adam = optax.adamw(
        0.1 * optimizers.ADAM_SHARE, weight_decay=0.2 / optimizers.ADAM_SHARE
    )
    both = optax.partition(
        {True: muon, False: adam},
        {name: name in hidden for name in architecture.shapes},
    )

    def two_ways(state, weights, moments, gradient, done):
        change, moments = both.update(architecture.named(gradient), moments, weights)
        state = optimizers.update(
            architecture,
            "muon",
            state,
            gradient,
            optimizers.StepRates(done, 0.1, 0.2, 1),
        )
        return state, optax.apply_updates(weights, change), moments

    step, weights = jax.jit(two_ways, compiler_options=QUICK), architecture.named(start)
    state, moments = (
        OptimizerState(start, 0 * start, 0 * start, start),
        jax.jit(both.init)(weights),
    )
    for done, gradient in enumerate(gradients):
        state, weights, moments = step(state, weights, moments, gradient, done)
    for name, found in architecture.named(np.asarray(state.weights)).items():
        np.testing.assert_allclose(found, weights[name], atol=1e-4, err_msg=name)


def test_fresh_batches_are_one_stream_from_any_step():
    experiment = FRESH.replace(kernel="exponential:2", n_tasks=3)
    plan = plan_run(experiment, "gpt", {"batch_size": 300})
    pool = iclab.sample_tasks(experiment.train, 3)
    blocks = sequence_blocks(
        experiment.train, math.inf, 0, "training", pool=pool, dtype=np.float32
    )
    expected = next(regrouped(blocks, 3000))
    for done in (0, 4):
        batches = batches_of(plan, 0, plan.stage_after(done), done)
        for steps in (1, 5):
            (inputs, labels), indices = batches.take(steps)
            rows = slice(300 * done, 300 * (done := done + steps))
            np.testing.assert_array_equal(
                labels[indices.ravel()], expected.y_queries[rows]
            )
            np.testing.assert_array_equal(
                inputs.context[indices.ravel(), :-1], expected.x[rows].mT
            )


def test_a_curriculum_grows_the_same_prompts_to_their_whole_size():
    plan = plan_run(
        iclab.Experiment(dim=20, context_length=40, n_prompts=8),
        "gpt",
        {"curriculum": True},
    )
    stages = [plan.stage_after(done) for done in range(2000)]
    assert (stages[0][1:3], stages[999][1:3], stages[1000][:3]) == (
        (5, 10),
        (19, 30),
        (2000, 20, 40),
    )
    assert all(
        stage.end > done and stage == stages[stage.end - 1]
        for done, stage in enumerate(stages)
    )
    (first, labels), _ = batches_of(plan, 0, stages[0], 0).take(1)
    (whole, _), _ = batches_of(plan, 0, stages[-1], 0).take(1)
    first, whole = jax.device_get((first, whole))
    np.testing.assert_allclose(
        first.context[:, :5], whole.context[:, :5, :10], rtol=1e-6
    )
    assert not first.context[:, 5:-1].any()
    assert not first.queries[:, :, 5:].any()
    tasks = np.linalg.pinv(first.context[:, :-1].mT) @ first.context[:, -1, :, None]
    assert (
        np.square((first.queries[:, :, :-1] @ tasks)[..., 0] - labels).mean()
        < 0.2 * np.square(labels).mean()
    )


@pytest.mark.parametrize(("dim", "n_tasks"), [(20, math.inf), (4, math.inf), (20, 50)])
def test_a_curriculum_gives_sparse_tasks_live_coordinates(dim, n_tasks):
    experiment = iclab.Experiment(
        dim=dim, context_length=40, task="sparse:3", noise_var=0, n_tasks=n_tasks
    )
    plan = plan_run(experiment, "gpt", {"curriculum": True, "batch_size": 500})
    (inputs, labels), _ = batches_of(plan, 0, plan.stage_after(0), 0).take(1)
    assert labels[:500].all()
    if math.isinf(n_tasks):
        context = inputs.context[:500].astype(float)
        tasks = (np.linalg.pinv(context[:, :-1].mT) @ context[:, -1, :, None])[..., 0]
        assert (
            np.quantile((np.abs(tasks) > 1e-4).sum(1), [0.01, 1]).tolist()
            == [min(3, dim // 4)] * 2
        )
        powers = np.square(labels[:500]).mean(1)
        assert abs(powers.mean() - 1) < 4 * powers.std() / 500**0.5


def test_a_run_with_everything_on_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    options = {
        "optimizer": "muon",
        "schedule": "cosine",
        "curriculum": True,
        "snapshots": "0,30,90",
        "steps": 100,
    }
    experiment = FRESH.replace(context_length=2)
    undisturbed = train(
        EveryPosition, experiment, **options, seeds=1, out=tmp_path / "undisturbed"
    )
    for step in (30, 80):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            watch_steps(patch, interrupt_at=step - 5)
            train(
                EveryPosition,
                experiment,
                **options,
                seeds=1,
                out=tmp_path / "interrupted",
            )
    taken = watch_steps(monkeypatch)
    resumed = train(
        EveryPosition, experiment, **options, seeds=1, out=tmp_path / "interrupted"
    )
    assert taken == list(range(75, 100))
    assert resumed.to_dict() == undisturbed.to_dict()
    assert_same_saves(tmp_path / "interrupted", tmp_path / "undisturbed")


def test_snapshots_are_the_weights_at_their_steps_and_change_nothing(tmp_path):
    run = train(snapshots=[200, 0, 7], select="last", out=tmp_path)
    assert_same_training(run, train(select="last"))
    snapshots = TrainedModel.load(tmp_path, 1).snapshots
    assert [(step, model.step) for step, model in snapshots.items()] == [
        (0, 0),
        (7, 7),
        (200, 200),
    ]
    start = architecture_of(3, 12, "linear", {}).initial_weights(
        stream(0, "weights", 1)
    )
    np.testing.assert_array_equal(snapshots[0].weights["0.Q"].ravel(), start[:16])


def test_another_selection_or_number_of_test_prompts_trains_nothing(
    tmp_path, monkeypatch
):
    options = {
        "experiment": EXPERIMENT.replace(n_tasks=1),
        "steps": 300,
        "seeds": 1,
        "out": tmp_path,
    }
    best = train(**options)
    taken = watch_steps(monkeypatch)
    for select in ("last", "fresh", None):
        run = train(**options, select=select, test_prompts=99)
        assert (
            run.to_dict()
            == best.score(EXPERIMENT.test, select=select, test_prompts=99).to_dict()
        )
        np.testing.assert_equal(
            TrainedModel.load(tmp_path).weights, run.models[0].weights
        )
    assert not taken
    assert (
        TrainedModel.load(tmp_path, select="fresh").step
        < TrainedModel.load(tmp_path).step
    )
    assert best.to_frame("seeds").last_icl_error.tolist() == [best.last_icl_error]


def test_a_finished_run_gains_seeds(tmp_path, monkeypatch):
    train(seeds=1, out=tmp_path)
    expected, taken = train(seeds=3), watch_steps(monkeypatch)
    assert train(seeds=3, out=tmp_path).to_dict() == expected.to_dict()
    assert (
        train(seeds=2, out=tmp_path).icl_errors.tolist()
        == expected.icl_errors[:2].tolist()
    )
    assert len(taken) == 2 * 200
    np.testing.assert_equal(
        TrainedModel.load(tmp_path, 2).weights, expected.models[2].weights
    )


def test_init_goes_on_from_saved_weights_with_new_prompts(tmp_path):
    first = train(experiment=FRESH, steps=50, out=tmp_path / "first")
    options = {
        "init": tmp_path / "first",
        "steps": 50,
        "learning_rate": 0.01,
        "test_prompts": 300,
    }
    options["snapshots"] = [0]
    longer = iclab.train(FRESH, **options, out=tmp_path / "longer")
    assert (longer.model, longer.seeds) == ("linear", 2)
    np.testing.assert_equal(
        longer.models[1].snapshots[0].weights, first.models[1].weights
    )
    assert longer.icl_error < first.icl_error
    assert_same_training(
        longer, iclab.train(FRESH, "linear", **options, out=tmp_path / "longer")
    )
    assert str(tmp_path) not in (tmp_path / "longer" / "model.json").read_text()

    plans = [plan_run(FRESH, "linear", given) for given in ({}, {"init": "a digest"})]
    labels = [
        batches_of(plan, 0, plan.stage_after(0), 0).take(1)[0][1][:64] for plan in plans
    ]
    assert (labels[0] != labels[1]).all()
    assert "shared-start" in codes(
        iclab.train(FRESH.replace(task_cov="spike:1"), **options, seeds=3)
    )
    for change, message in [
        ({"model": "softmax"}, "model is linear there and softmax here"),
        ({"layers": 2}, "layers is 1 there and 2 here"),
        ({"experiment": FRESH.replace(dim=4)}, "set --dim 3"),
        ({"out": tmp_path / "first"}, "init is unset there"),
        ({"init": tmp_path}, "has no model.json"),
    ]:
        with pytest.raises(InputError, match=message):
            iclab.train(**{"experiment": FRESH} | options | change)


def test_init_says_that_its_run_was_interrupted(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        watch_steps(patch, interrupt_at=50)
        train(seeds=1, out=tmp_path)
    run = train(init=tmp_path, steps=1, seeds=1)
    assert codes(run)[0] == "training-interrupted"
    assert "stopped at step 50 of 200" in run.warnings[0]
    train(seeds=1, out=tmp_path)
    assert "training-interrupted" not in codes(train(init=tmp_path, steps=1, seeds=1))


def test_a_deep_linear_stack_starts_at_order_one():
    run = train(
        experiment=EXPERIMENT.replace(kernel="exponential:8"), layers=2, steps=1
    )
    assert run.validation_errors[:, 0].max() < 2


def test_a_context_past_the_learned_positions_is_refused():
    longer = FRESH.replace(test_context_length=13)
    with pytest.raises(
        InputError,
        match=r"positions for at most 12 tokens, not 13: train .* --no-positions",
    ):
        check_training(longer, "gpt+delta")
    check_training(longer, "gated+delta")
    with pytest.raises(InputError, match="positions for at most 12"):
        check_training(longer, Stack(Delta(), positions=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adam"}, "did you mean 'adamw'"),
        ({"snapshots": "5,201"}, "ends at step 200, before the snapshot at 201"),
        ({"snapshots": range(101)}, "at most 100"),
        ({"averaging": 201}, "the average would outlast the run"),
        ({"weight_decay": -1}, "at least 0"),
        (
            {
                "curriculum": True,
                "experiment": FRESH.replace(context_length=2, query="orthogonal"),
            },
            "orthogonal",
        ),
    ],
)
def test_an_impossible_recipe_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        train(**options)
