"""What a run does: its data, its schedule, its choice of checkpoint and its results."""

import math

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import iclab
from iclab import ComputationError
from iclab._experiment.labelling import task_pool
from iclab._experiment.streams import draw_prompts
from iclab._support.randomness import stream
from iclab._training import (
    batches,
    compiling,
    devices,
    loop,
    predicting,
    scoring,
    stepping,
    validation,
)
from iclab._training.architectures.papers import PapersArchitecture
from iclab._training.for_sweeps import settled
from iclab._training.plan import VALIDATION_PROMPTS
from iclab._training.planning import plan_run
from training import literal
from training.small import EXPERIMENT, OPTIONS, assert_same_training, codes, train


@pytest.fixture(scope="module")
def run():
    return train(snapshots=[25, 200])


def mean_loss(model, count, purpose, repeat, pool=None):
    prompts = draw_prompts(
        model.experiment.train, count, 0, purpose, repeat, pool=pool, dtype=np.float32
    )
    return np.square(model(*prompts[:3]) - prompts.y_query).mean()


def test_the_defaults_are_those_of_the_paper():
    experiment, options = settled(iclab.Experiment(), None, {})
    assert (experiment.n_prompts, experiment.n_tasks) == (4096, 320)
    paper = {"steps": 10_000, "batch_size": 64, "learning_rate": 1e-3, "seeds": 5}
    assert (
        options.items()
        >= (paper | {"layers": 1, "heads": 1, "width": 33, "layer_norm": False}).items()
    )
    plan = plan_run(iclab.Experiment(), None, {})
    assert plan.averaging == 1000
    rates = plan.learning_rates(np.arange(10_000))
    np.testing.assert_allclose(
        rates, np.interp(np.arange(1, 10_001), [0, 1000], [0, 1e-3])
    )


def test_a_whole_run_equals_a_literal_one(run):
    model, repeat = run.models[1], 1
    architecture = PapersArchitecture(3, model.stack)
    data = draw_prompts(
        EXPERIMENT.train,
        512,
        0,
        "training",
        repeat,
        pool=task_pool(EXPERIMENT, 0, repeat),
    )
    tokens = np.asarray(literal.tokens(*data[:3]))
    adamw = optax.adamw(optax.linear_schedule(0.01 / 20, 0.01, 19), weight_decay=1e-4)

    @jax.jit
    def step(weights, moments, tokens, labels):
        def loss(weights):
            return (
                (
                    literal.predict(model.stack, architecture.named(weights), tokens)
                    - labels
                )
                ** 2
            ).mean()

        value, gradient = jax.value_and_grad(loss)(weights)
        change, moments = adamw.update(gradient, moments, weights)
        return weights + change, moments, value

    weights = architecture.initial_weights(stream(0, "weights", repeat))
    moments, history, losses = adamw.init(weights), [], []
    for batch in batches.BatchOrder(512, 64, 0, repeat).batches(0, 200):
        weights, moments, loss = step(
            weights, moments, tokens[batch], data.y_query[batch]
        )
        history.append(np.asarray(weights))
        losses.append(float(loss))
    np.testing.assert_allclose(
        run.training_losses[repeat, 1:], np.reshape(losses, (8, 25)).mean(1), rtol=1e-4
    )
    for name, expected in architecture.named(np.asarray(weights)).items():
        np.testing.assert_allclose(
            model.snapshots[200].weights[name], expected, atol=1e-4
        )
    ages = np.arange(model.step)[::-1]
    average = np.average(history[: model.step], axis=0, weights=0.95**ages)
    for name, expected in architecture.named(average).items():
        np.testing.assert_allclose(model.weights[name], expected, atol=1e-4)


@pytest.mark.parametrize("n_prompts", [1, 100, 20_000])
def test_each_epoch_holds_every_prompt_once(n_prompts):
    epochs = (
        batches.BatchOrder(n_prompts, 50, 0, 0).batches(0, 800).reshape(-1, n_prompts)
    )
    assert (np.sort(epochs) == np.arange(n_prompts)).all()
    assert len(np.unique(epochs, axis=0)) == (len(epochs) if n_prompts > 1 else 1)
    later = batches.BatchOrder(n_prompts, 50, 0, 0).batches(317, 100)
    np.testing.assert_array_equal(later, epochs.reshape(-1, 50)[317:417])


def test_the_results_agree_with_their_evidence(run):
    assert run.curve_steps.tolist() == list(range(0, 201, 25))
    assert run.training_losses.shape == run.validation_errors.shape == (2, 9)
    assert np.isnan(run.training_losses[:, 0]).all()
    assert run.icl_error == pytest.approx(run.icl_errors.mean())
    own_stderrs = []
    for repeat, model in enumerate(run.models):
        prompts = draw_prompts(EXPERIMENT.test, 300, 0, "test", repeat)
        own_stderrs.append(stats.sem((model(*prompts[:3]) - prompts.y_query) ** 2))
    gap = max(np.ptp(run.icl_errors), np.hypot(*own_stderrs))
    assert run.icl_stderr == pytest.approx(gap / 2, rel=1e-4)
    assert run.idg_error == pytest.approx(run.idg_errors.mean())
    for repeat, model in enumerate(run.models):
        assert mean_loss(model, 300, "test", repeat) == pytest.approx(
            run.icl_errors[repeat]
        )
        pool = task_pool(EXPERIMENT, 0, repeat)
        assert mean_loss(model, 300, "idg", repeat, pool) == pytest.approx(
            run.idg_errors[repeat]
        )


def test_the_curves_show_the_weights_of_each_step(run):
    for repeat, model in enumerate(run.models):
        pool = task_pool(EXPERIMENT, 0, repeat)
        for step, snapshot in model.snapshots.items():
            shown = (
                run.validation_errors[repeat, step // 25],
                run.pool_validation_errors[repeat, step // 25],
            )
            errors = [
                mean_loss(snapshot, VALIDATION_PROMPTS, "validation", repeat, each)
                for each in (None, pool)
            ]
            assert shown == pytest.approx(errors)


def test_the_best_model_of_one_task_has_memorised_it():
    run = train(
        experiment=EXPERIMENT.replace(n_tasks=1, n_prompts=math.inf), steps=600, seeds=1
    )
    fresh, last = (
        run.score(EXPERIMENT.test, select=select) for select in ("fresh", "last")
    )
    assert (
        fresh.best_steps
        == (fresh.models[0].step,)
        < run.best_steps
        == (run.models[0].step,)
    )
    assert last.models[0].step == 600
    assert (last.icl_error, last.idg_error) == (run.last_icl_error, run.last_idg_error)
    assert run.icl_error > 1.5 * fresh.icl_error
    assert run.idg_error < fresh.idg_error
    assert [
        "last-checkpoint-differs" in codes(each) for each in (run, fresh, last)
    ] == [False, True, False]


def test_a_model_that_memorises_its_prompts_is_stopped_early():
    run = train(experiment=EXPERIMENT.replace(n_prompts=8), steps=600, seeds=1)
    assert run.icl_error < run.last_icl_error / 1.2
    assert "last-checkpoint-differs" in codes(run)


def test_the_floor_is_that_of_bayes_ridge_where_that_is_one(run):
    drifting = EXPERIMENT.replace(test_task_drift="ar1:0.9", test_noise_var=0.2)
    for experiment in (EXPERIMENT, drifting):
        found, floor = (
            run.score(experiment.test),
            iclab.evaluate(experiment, "bayes-ridge", test_prompts=300),
        )
        assert (found.bayes_error, found.bayes_stderr) == pytest.approx(
            (floor.icl_error, floor.icl_stderr)
        )
    for change in ({"task": "sparse:1"}, {"noise": "student:3"}):
        assert run.score(EXPERIMENT.test.replace(**change)).bayes_error is None


def test_the_test_never_steers_training(run):
    shifted = EXPERIMENT.replace(
        test_task_cov="spike:1", test_context_length=30, test_noise_var=1
    )
    other = train(experiment=shifted)
    assert_same_training(run, other)
    assert other.icl_error > run.icl_error
    assert run.score(shifted.test).to_dict() == other.to_dict()
    assert (
        run.score(EXPERIMENT.test, test_prompts=9).to_dict()
        == train(test_prompts=9).to_dict()
    )


def test_evaluate_meets_the_test_prompts_of_the_first_seed(run):
    result = iclab.evaluate(
        EXPERIMENT, run.models[0], test_prompts=OPTIONS["test_prompts"]
    )
    assert result.icl_error == pytest.approx(run.icl_errors[0], rel=1e-5)


@pytest.mark.parametrize("model", ["linear", "softmax-mlp"])
def test_a_trained_model_lies_between_zero_and_the_bayes_floor(model):
    (trained,) = train(model, steps=500, seeds=1).models
    gain = iclab.evaluate(EXPERIMENT, "zero", versus=trained, test_prompts=3000)
    excess = iclab.evaluate(
        EXPERIMENT, trained, versus="bayes-ridge", test_prompts=3000
    )
    assert gain.difference > 4 * gain.difference_stderr
    assert excess.difference > 4 * excess.difference_stderr


@pytest.mark.parametrize("model", ["linear", "softmax-mlp"])
def test_the_label_of_the_query_cannot_reach_a_model(model, monkeypatch):
    """Whatever the queries' labels are, the network is fed the same numbers."""
    fed = []
    take_steps, predict = stepping.take_steps, predicting.predict_inputs
    blocks = batches.prompt_blocks

    def spy_on_steps(plan, state, data, *rest):
        fed.append(("training", *map(np.array, data[0])))
        return take_steps(plan, state, data, *rest)

    def spy_on_predictions(architecture, weights, inputs):
        fed.append(("prediction", *map(np.array, inputs)))
        return predict(architecture, weights, inputs)

    def relabelled(*arguments, **options):
        for block in blocks(*arguments, **options):
            block.y_query[:] += 1  # in place, so that any view of it changes too
            yield block

    monkeypatch.setattr(stepping, "take_steps", spy_on_steps)
    monkeypatch.setattr(predicting, "predict_inputs", spy_on_predictions)
    honest = train(model, steps=1, seeds=1, select="last")
    before, fed[:] = list(fed), []
    for module in (batches, validation, scoring):
        monkeypatch.setattr(module, "prompt_blocks", relabelled)
    changed = train(model, steps=1, seeds=1, select="last")
    assert changed.training_losses[0, 1] != honest.training_losses[0, 1]
    assert {kind for kind, _, _ in fed} == {"training", "prediction"}
    np.testing.assert_equal(fed, before)


def test_a_seed_does_not_depend_on_the_others_or_on_the_cores(run, monkeypatch):
    for cores in (1, 3):
        monkeypatch.setattr(devices, "core_count", lambda cores=cores: cores)
        more = train(seeds=3)
        np.testing.assert_array_equal(more.validation_errors[:2], run.validation_errors)
    assert len({*more.icl_errors, *train(seed=1).icl_errors}) == 5


def test_how_steps_are_cut_into_calls_changes_nothing(run, monkeypatch):
    monkeypatch.setattr(loop, "_CALL_SECONDS", 0)
    assert_same_training(run, train())


def test_seeds_and_cells_of_one_shape_share_one_compilation(run):
    compiled = compiling._compile.cache_info().misses
    vary = {"kernel": ["independent", "exponential:3"], "learning_rate": [0.01, 0.003]}
    table = iclab.sweep(
        EXPERIMENT, vary, "linear", steps=60, seeds=3, seed=5, test_prompts=77
    )
    assert table.status.tolist() == ["done"] * 4
    assert compiling._compile.cache_info().misses == compiled


@pytest.mark.parametrize(
    "settings",
    [
        {"n_tasks": math.inf, "noise_var": 0},
        {"kernel": "constant:1", "query": "correlated"},
        {
            "kernel": "powerlaw:0.3",
            "feature_cov": "lowrank:2",
            "task_cov": np.eye(3) + 0.5,
        },
        {"kernel": 0.5 * np.eye(13) + 0.5, "query": "correlated"},
    ],
    ids=["fresh tasks", "singular kernel", "covariances", "kernel matrix"],
)
def test_any_experiment_can_be_trained_on(settings):
    run = train(experiment=EXPERIMENT.replace(**settings), seeds=1)
    assert run.training_losses[0, -1] < run.training_losses[0, 1]
    assert run.icl_error == pytest.approx(mean_loss(run.models[0], 300, "test", 0))


@pytest.mark.parametrize(
    ("experiment", "options", "message"),
    [
        (
            EXPERIMENT,
            {"steps": 1, "learning_rate": 1e-30},
            "no checkpoint beat the starting weights",
        ),
        (
            EXPERIMENT,
            {"learning_rate": 0.001, "schedule": "cosine"},
            "training is unfinished",
        ),
        (EXPERIMENT, {"steps": 25}, "the model can do better: raise --steps"),
        (
            EXPERIMENT,
            {"steps": 25, "init_scale": 5},
            "far above that of predicting zero",
        ),
    ],
)
def test_a_doubtful_result_says_so(experiment, options, message):
    assert any(
        message in warning
        for warning in train(experiment=experiment, **options).warnings
    )


@pytest.mark.parametrize("schedule", ["constant", "linear"])
def test_a_settled_run_has_no_warning(schedule):
    assert not train(steps=1000, test_prompts=10_000, schedule=schedule).warnings


def test_divergence_names_the_step_and_a_remedy():
    with pytest.raises(
        ComputationError,
        match=r"seed 0 diverged at step 2 .*lower --learning-rate from 1e\+06",
    ):
        train(learning_rate=1e6, seeds=1)


def test_a_start_too_large_for_float32_stops_the_run():
    with pytest.raises(
        ComputationError, match=r"diverged at step 1 .*--init-scale.*--layer-norm"
    ):
        train(layers=2, init_scale=1000)


def test_one_seed_has_the_error_bar_of_its_test_prompts(run):
    alone = train(seeds=1)
    prompts = draw_prompts(EXPERIMENT.test, 300, 0, "test")
    losses = np.square(alone.models[0](*prompts[:3]) - prompts.y_query)
    assert alone.icl_stderr == pytest.approx(losses.std(ddof=1) / 300**0.5, rel=1e-4)
    assert alone.idg_stderr > 0
    assert (alone.stderr_covers, run.stderr_covers) == ("test prompts", "seeds")


def test_a_model_of_signs_reports_its_accuracy(run):
    experiment = EXPERIMENT.replace(task="sign")
    signs = train(experiment=experiment, seeds=1)
    prompts = draw_prompts(experiment.test, 300, 0, "test")
    is_right = np.sign(signs.models[0](*prompts[:3])) == np.sign(prompts.y_query)
    assert (
        signs.accuracy == signs.to_dict()["accuracy"] == pytest.approx(is_right.mean())
    )
    assert min(signs.accuracy, signs.idg_accuracy) > 0.5 + 4 * signs.accuracy_stderr
    assert run.accuracy is None


def test_the_starting_weights_have_no_part_in_the_average():
    options = {"steps": 2, "averaging": 2, "snapshots": [1, 2], "select": "last"}
    (model,) = train(**options, seeds=1).models
    first, second = (model.snapshots[step].weights["0.V"] for step in (1, 2))
    np.testing.assert_allclose(
        model.weights["0.V"], (first + 2 * second) / 3, atol=1e-6
    )


def test_predictions_that_overflow_on_a_test_are_not_averaged():
    run, huge = train(layers=2, steps=1, seeds=1), np.full(3, 1e12)
    with pytest.raises(ComputationError, match="overflow on some test prompts"):
        run.score(EXPERIMENT.test.replace(feature_cov=huge, task_cov=huge))
