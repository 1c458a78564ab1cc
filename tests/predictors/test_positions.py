"""Errors by position, in distribution, and the comparisons of two predictors."""

import numpy as np
import outside
import pytest
from support import random_correlation

import iclab
from iclab import Experiment, InputError, baselines
from iclab._experiment.streams import draw_prompts, sequence_blocks
from iclab._predictors.resolve import BASELINES

BASE = Experiment(
    dim=4,
    context_length=37,
    noise_var=0.1,
    kernel="ar1:0.5",
    query="correlated",
    n_tasks=5,
)
POSITIONS = np.arange(8)


@pytest.mark.parametrize(
    ("query", "length", "expected"),
    [
        ("independent", 7, np.maximum(1 - POSITIONS / 5, 0)),
        ("orthogonal", 4, np.ones(5)),
        ("repeated", 7, POSITIONS == 0),
    ],
)
def test_noiseless_least_squares(query, length, expected):
    experiment = Experiment(dim=5, context_length=length, noise_var=0, query=query)
    result = iclab.evaluate(
        experiment, "least-squares", by_position=True, test_prompts=10_000
    )
    assert (
        np.abs(result.position_errors - expected) <= 5 * result.position_stderrs + 1e-12
    ).all()
    assert not result.warnings


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("least-squares", {}),
        ("least-squares", {"context_length": 3}),
        ("least-squares", {"feature_cov": "lowrank:2"}),
        ("least-squares", {"dim": 20, "context_length": 45, "noise_var": 0}),
        ("bayes-ridge", {"task_cov": "powerlaw:2"}),
        ("bayes-ridge", {"task_cov": "spike:1", "noise_var": 0}),
        ("bayes-ridge", {"noise_kernel": "exponential:3"}),
        ("bayes-ridge", {"noise_kernel": "exponential:3", "query": "independent"}),
        ("bayes-ridge", {"noise_kernel": "constant:1"}),
        ("bayes-ridge", {"noise_kernel": "ar1:-0.5", "task_drift": "exponential:9"}),
        ("gaussian-process", {"task": "relu", "noise": "outliers"}),
        ("gaussian-process", {"task": "tree:2", "noise_var": 0, "query": "repeated"}),
        ("pool-posterior", {"noise_var": 3}),
        ("pool-posterior", {"task": "sign", "noise_kernel": "ar1:0.5", "noise_var": 3}),
        ("labels-only", {"noise_kernel": "ar1:-0.5", "task_drift": "exponential:9"}),
        ("labels-only", {"query": "independent"}),
    ],
)
def test_each_position_is_the_baseline_of_that_context_length(name, settings):
    experiment, baseline = BASE.replace(**settings), BASELINES.read(name)
    x, y, x_queries, _ = next(sequence_blocks(experiment.test, 8, 0, "test"))
    found = baseline.predictor(experiment).by_position(x, y, x_queries)
    for seen in range(1, experiment.context_length + 1):
        shorter = baseline.predictor(experiment.replace(test_context_length=seen))
        expected = shorter(x[:, :seen], y[:, :seen], x_queries[:, seen])
        np.testing.assert_allclose(found[:, seen], expected, rtol=1e-5, atol=1e-5)


def test_a_kernel_matrix_serves_every_position():
    experiment = BASE.replace(
        context_length=5,
        noise_kernel=random_correlation(6),
        task_drift=random_correlation(6, 1),
    )
    plain = baselines.BayesRidge().predictor(experiment).predict
    result = iclab.evaluate(
        experiment, "bayes-ridge", versus=plain, by_position=True, test_prompts=50
    )
    np.testing.assert_allclose(
        result.position_errors, result.versus_position_errors, rtol=1e-6
    )


def test_the_last_position_is_the_plain_result():
    experiment = BASE.replace(context_length=6, query="independent")
    plain, full = (
        iclab.evaluate(
            experiment,
            outside.last_label,
            versus="zero",
            test_prompts=900,
            by_position=on,
        )
        for on in (False, True)
    )
    assert {key: full.to_dict()[key] for key in plain.to_dict()} == plain.to_dict()
    assert (full.position_errors[-1], full.position_stderrs[-1]) == pytest.approx(
        (plain.icl_error, plain.icl_stderr)
    )
    assert list(full.to_frame()["position"]) == list(range(7))


@pytest.mark.parametrize("query", ["correlated", "independent", "repeated"])
def test_no_predictor_sees_the_label_that_it_is_asked_for(query):
    experiment = BASE.replace(
        context_length=5, task_drift="ar1:0.9", noise_kernel="ar1:0.9", query=query
    )
    block, seen = next(sequence_blocks(experiment.test, 30, 0, "test")), []

    def spy(x, y, x_query):
        assert all(part.base is None for part in (x, y, x_query))
        assert not np.isin(
            block.y_queries[:, y.shape[1] :], np.concatenate([x, y, x_query], axis=None)
        ).any()
        seen.append(y.shape[1])
        return y[:, -1]

    iclab.evaluate(experiment, spy, by_position=True, test_prompts=30)
    iclab.evaluate(experiment, spy, test_prompts=30)
    assert seen == [1, 2, 3, 4, 5, 5]


def test_heavy_tails_name_their_positions():
    (warning,) = iclab.evaluate(
        Experiment(dim=4, context_length=12), "least-squares", by_position=True
    ).warnings
    assert warning.code == "heavy-tails"
    assert "4" in warning.partition(" at ")[2].partition("tokens")[0]


def test_in_distribution_is_on_training_prompts_from_the_pool():
    experiment = BASE.replace(context_length=3, test_context_length=9, test_noise_var=5)
    result = iclab.evaluate(
        experiment,
        "bayes-ridge",
        versus=lambda x, y, q: 0 * q[:, 0],
        in_distribution=True,
        seed=3,
        test_prompts=500,
    )
    prompts = draw_prompts(
        experiment.train,
        500,
        3,
        "idg",
        pool=iclab.sample_tasks(experiment.train, 5, seed=3),
    )
    predictions = baselines.BayesRidge().predictor(Experiment(train=experiment.train))(
        *prompts[:3]
    )
    assert result.idg_error == pytest.approx(
        np.mean((predictions - prompts.y_query) ** 2)
    )
    assert result.idg_prediction_gap == pytest.approx(np.mean(predictions**2))
    assert result.idg_versus_error == pytest.approx(np.mean(prompts.y_query**2))


def test_the_idg_error_of_a_baseline_is_its_mean_over_pools():
    experiment = iclab.Experiment(dim=2, n_tasks=1, noise_var=0.1)
    for seed in range(3):  # one task's |w|²/d would lie far from 1
        result = iclab.evaluate(experiment, "zero", in_distribution=True, seed=seed)
        assert abs(result.idg_error - 1.1) < 4 * result.idg_stderr < 0.1


def test_memorisation_wins_in_distribution_only():
    pool, ridge = (
        iclab.evaluate(
            BASE.replace(context_length=4),
            name,
            in_distribution=True,
            test_prompts=3000,
        )
        for name in ("pool-posterior", "bayes-ridge")
    )
    assert pool.idg_error + 4 * pool.idg_stderr < ridge.idg_error
    assert pool.icl_error - 4 * pool.icl_stderr > ridge.icl_error


def test_a_fitted_model_is_scored_on_its_own_pool():
    experiment = BASE.replace(context_length=8, n_tasks=2, n_prompts=500)
    fit = iclab.simulate(experiment, repeats=2, seed=7)
    result = iclab.evaluate(
        experiment, fit.models[1], versus="pool-posterior", in_distribution=True
    )
    assert abs(result.idg_error - fit.idg_errors[1]) < 4 * result.idg_stderr
    assert (
        result.idg_versus_error < 2 * experiment.noise_var
    )  # another pool would give about 2
    assert not result.warnings
    for other in ({"versus": fit.models[0]}, {}):
        tested = experiment if other else experiment.replace(n_tasks=3)
        result = iclab.evaluate(
            tested, fit.models[1], in_distribution=True, test_prompts=50, **other
        )
        assert result.to_dict()["warning_codes"] == ["other-pool"]


def test_accuracy_and_the_gap():
    experiment = BASE.replace(task="sign", context_length=5)
    prompts = draw_prompts(experiment.test, 400, 0, "test")
    result = iclab.evaluate(
        experiment, outside.last_label, versus="zero", test_prompts=400
    )
    assert result.accuracy == pytest.approx(
        np.mean(prompts.y[:, -1] * prompts.y_query > 0)
    )
    assert result.prediction_gap == pytest.approx(np.mean(prompts.y[:, -1] ** 2))
    assert iclab.evaluate(experiment, "zero", test_prompts=9).accuracy == 0.5
    assert "accuracy" not in iclab.evaluate(BASE, "zero", test_prompts=9).to_dict()


def test_the_command_prints_and_draws_the_curve(cli, tmp_path):
    line = (
        "evaluate --dim 3 --predictor ridge --versus lasso --test-prompts 50 "
        "--by-position"
    )
    assert (
        len(
            cli(f"{line} --json --plot", tmp_path / "curve.svg").json["position_errors"]
        )
        == 13
    )
    assert "lasso:0.026" in (tmp_path / "curve.svg").read_text()
    assert cli(f"{line} --full").out.splitlines()[-1].startswith("12 ")
    with pytest.raises(InputError, match="--by-position"):
        iclab.evaluate(BASE, "zero", test_prompts=9).plot()
