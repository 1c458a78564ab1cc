"""Baselines for nonlinear tasks, drift and correlated noise, against literal twins."""

import math

import numpy as np
import outside
import pytest
from scipy.linalg import toeplitz
from scipy.special import softmax
from sklearn.linear_model import Lasso, LassoLars, Ridge
from support import assert_mean, random_correlation, random_covariance

import iclab
from iclab import Experiment, InputError, baselines
from iclab._experiment.labelling import labels_by_each
from iclab._predictors.resolve import BASELINES, resolve
from iclab._predictors.similarity import exact_similarity

COVARIANCE = random_covariance(3)
SMALL = Experiment(
    dim=3,
    context_length=7,
    noise_var=0.2,
    kernel="ar1:0.5",
    query="correlated",
    task_cov=COVARIANCE,
)
LAGS = np.arange(8.0)
NOISES = {
    "ar1:-0.7": toeplitz((-0.7) ** LAGS),
    "independent": np.eye(8),
    "constant:1": np.ones((8, 8)),
}
DRIFTS = {"exponential:3": toeplitz(np.exp(-LAGS / 3)), "constant:1": np.ones((8, 8))}


def assert_each_prompt(baseline, experiment, literal, count=20, atol=1e-6):
    batch = iclab.sample_prompts(experiment.test, count)[:3]
    expected = [literal(*prompt) for prompt in zip(*batch, strict=True)]
    np.testing.assert_allclose(
        BASELINES.read(baseline).predictor(experiment)(*batch), expected, atol=atol
    )


def conditional(joint, y):
    return joint[-1, :-1] @ np.linalg.pinv(joint[:-1, :-1], rtol=1e-11) @ y


def cut(joint, query):
    """What remains of a kernel that does not run on into an independent query."""
    return (
        joint if query == "correlated" else joint * np.equal.outer(LAGS == 7, LAGS == 7)
    )


@pytest.mark.parametrize("query", ["correlated", "independent"])
@pytest.mark.parametrize("drift", DRIFTS)
@pytest.mark.parametrize("noise", NOISES)
def test_bayes_ridge_and_labels_only_condition_on_the_labels(noise, drift, query):
    experiment = SMALL.replace(
        test_noise_kernel=noise, test_task_drift=drift, query=query
    )
    errors = 0.2 * cut(NOISES[noise], query)

    def literal(x, y, x_query):
        tokens = np.vstack([x, x_query])
        return conditional(tokens @ COVARIANCE @ tokens.T * DRIFTS[drift] + errors, y)

    assert_each_prompt("bayes-ridge", experiment, literal, atol=1e-5)
    blind = cut(toeplitz(0.5**LAGS), query) * DRIFTS[drift] + errors
    assert_each_prompt(
        "labels-only", experiment, lambda x, y, x_query: conditional(blind, y)
    )


def test_labels_only_on_a_long_drifting_prompt():
    experiment = SMALL.replace(
        context_length=1100, task_drift="powerlaw:0.1", noise_kernel="ar1:0.9"
    )
    lags = np.arange(1101.0)
    joint = toeplitz(0.5**lags * (1 + lags) ** -0.1 + 0.2 * 0.9**lags)
    weights = np.linalg.solve(joint[:-1, :-1], joint[-1, :-1])
    assert_each_prompt("labels-only", experiment, lambda x, y, x_query: weights @ y)


def test_bayes_ridge_beats_the_one_that_ignores_drift_or_noise():
    experiment = SMALL.replace(task_drift="exponential:5", noise_kernel="ar1:0.8")
    for simpler in ({"task_drift": "constant:1"}, {"noise_kernel": "independent"}):
        mistaken = baselines.BayesRidge().predictor(experiment.replace(**simpler))
        result = iclab.evaluate(experiment, mistaken, versus="bayes-ridge")
        assert result.difference > 4 * result.difference_stderr
        assert not result.warnings


@pytest.mark.parametrize(
    "setting", [{"task": "sparse:2"}, {"task": "relu"}, {"noise": "outliers"}]
)
def test_the_result_says_where_bayes_ridge_is_no_floor(setting):
    result = iclab.evaluate(
        SMALL.replace(**setting), "zero", versus="bayes-ridge", test_prompts=10
    )
    assert result.to_dict()["warning_codes"] == ["not-the-floor"]


@pytest.mark.parametrize(
    "family", ["sparse:2", "relu", "sign", "quadratic", "relu-net:3", "tree:3"]
)
def test_each_kernel_is_the_mean_over_its_family(family):
    prompts = SMALL.test.replace(
        task=family, task_cov="isotropic" if "tree" in family else COVARIANCE
    )
    x = iclab.sample_prompts(prompts, 1).x
    labels = labels_by_each(prompts, iclab.sample_tasks(prompts, 40_000), x[0])
    assert_mean(
        labels[:, :, None] * labels[:, None], exact_similarity(prompts)(x, x, 1.0)[0]
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "relu", "task_drift": "exponential:5", "noise_kernel": "ar1:0.6"},
        {"task": "sign", "noise": "outliers:0.1"},
        {
            "task": "quadratic",
            "task_drift": random_correlation(8),
            "tokens": "uniform",
            "query": "repeated",
        },
        {"noise": "outliers:0.3"},
    ],
)
def test_the_gaussian_process_leaves_an_error_that_no_label_can_lower(settings):
    experiment = SMALL.replace(**settings)
    x, y, x_query, y_query, _ = iclab.sample_prompts(experiment.test, 30_000)
    predictions = baselines.GaussianProcess().predictor(experiment)(x, y, x_query)
    directions = np.hstack(
        [y, y * np.vecdot(x, x_query[:, None]), predictions[:, None]]
    )
    assert_mean((y_query - predictions)[:, None] * directions, 0)


def test_a_family_of_ones_own_gets_a_sampled_kernel():
    experiment = SMALL.replace(task=outside.Waves(1.5))

    def literal(x, y, x_query):
        gaps = np.vstack([x, x_query])[:, None] - np.vstack([x, x_query])
        return conditional(
            np.exp(-(1.5**2) / 2 * np.vecdot(gaps @ COVARIANCE, gaps))
            + 0.2 * np.eye(8),
            y,
        )

    def exact(*batch):
        return np.array([*map(literal, *batch)])

    result = iclab.evaluate(
        experiment, "gaussian-process", versus=exact, test_prompts=200
    )
    assert (
        result.prediction_gap < 8 / 4096
    )  # each of ℓ + 1 entries has a variance of about 1/4096
    assert "sampled-kernel" in result.to_dict()["warning_codes"]


@pytest.mark.parametrize(
    "family", ["linear", "sign", "relu-net:3", "tree:2", outside.Waves()], ids=str
)
@pytest.mark.parametrize("noise", ["independent", "ar1:-0.7"])
def test_pool_posterior_takes_every_family(family, noise):
    experiment = SMALL.replace(
        task=family, task_cov="isotropic", n_tasks=6, noise_kernel=noise
    )
    pool, errors = iclab.sample_tasks(experiment.train, 6), 0.2 * NOISES[noise]

    def literal(x, y, x_query):
        labels = [
            experiment.task.label(task[None], np.vstack([x, x_query])[None])[0]
            for task in pool
        ]
        misfit = [
            (y - f[:-1]) @ np.linalg.solve(errors[:-1, :-1], y - f[:-1]) for f in labels
        ]
        return softmax(-np.array(misfit) / 2) @ [
            f[-1] + conditional(errors, y - f[:-1]) for f in labels
        ]

    assert_each_prompt("pool-posterior", experiment, literal)


def test_ridge_is_scikit_learns():
    assert_each_prompt(
        "ridge:0.3",
        SMALL,
        lambda x, y, q: Ridge(0.3 * 7 / 3, fit_intercept=False).fit(x, y).coef_ @ q,
    )


@pytest.mark.parametrize("penalty", [0.003, 0.026, 5])
@pytest.mark.parametrize(
    "settings",
    [
        {"context_length": 1},
        {"context_length": 6, "noise_var": 0},
        {"kernel": "ar1:0.8"},
        {"feature_cov": "lowrank:4"},
    ],
)
def test_lasso_is_scikit_learns(penalty, settings):
    experiment = Experiment(
        **{"dim": 12, "context_length": 20, "task": "sparse:3"} | settings
    )
    peer = Lasso(penalty / 12, fit_intercept=False, tol=1e-12, max_iter=10**6)
    if experiment.context_length == 1:  # where coordinate descent does not converge
        peer = LassoLars(penalty / 12, fit_intercept=False)
    assert_each_prompt(
        baselines.Lasso(penalty), experiment, lambda x, y, q: peer.fit(x, y).coef_ @ q
    )


def test_lasso_passes_over_a_column_that_repeats_another():
    x, y, x_query, *_ = iclab.sample_prompts(SMALL.test, 20)
    twice = [np.concatenate([part, part], axis=-1) for part in (x, x_query)]
    found = baselines.Lasso(0.2).predictor(Experiment(dim=6))(twice[0], y, twice[1])
    peer = LassoLars(0.2 / 6, fit_intercept=False)
    np.testing.assert_allclose(
        found, [peer.fit(a, b).coef_ @ q for a, b, q in zip(x, y, x_query, strict=True)]
    )


def descent(rate, steps):
    def predict(x, y, x_query):
        w = np.zeros_like(x_query)
        for _ in range(steps):
            w += (
                rate
                * x.shape[2]
                / x.shape[1]
                * np.einsum("nld,nl->nd", x, y - np.vecdot(x, w[:, None]))
            )
        return np.vecdot(w, x_query)

    return predict


@pytest.mark.parametrize("length", [2, 12])
def test_gradient_descent_takes_its_steps_at_a_rate_that_others_do_not_beat(length):
    experiment = Experiment(dim=4, context_length=length, noise_var=0.1)
    (rate,) = iclab.theory(experiment, predictor="gradient-descent:3").fitted["rates"]
    assert (
        iclab.evaluate(
            experiment, descent(rate, 3), versus="gradient-descent:3"
        ).prediction_gap
        < 1e-24
    )
    for factor in (0.7, 1.4):
        result = iclab.evaluate(
            experiment, descent(factor * rate, 3), versus="gradient-descent:3"
        )
        assert result.difference > -3 * result.difference_stderr


def test_many_steps_of_gradient_descent_stay_stable_on_rare_prompts():
    result = iclab.evaluate(
        Experiment(dim=4, context_length=16),
        "gradient-descent:200",
        versus="least-squares",
    )
    assert result.difference < 4 * result.difference_stderr
    assert not result.warnings


# Measured by a separate implementation on the tasks of Garg et al., to two digits.
@pytest.mark.parametrize(
    ("task", "length", "baseline", "expected", "count"),
    [
        ("sparse:3", 5, "lasso:0.026", 0.63, 2000),
        ("sparse:3", 10, "lasso:0.026", 0.06, 2000),
        ("relu-net:100", 100, "gaussian-process", 0.153, 1000),
        ("tree:4", 100, "greedy-tree:2", 0.83, 1000),
    ],
)
def test_the_standard_benchmark(task, length, baseline, expected, count):
    experiment = Experiment(dim=20, context_length=length, noise_var=0, task=task)
    result = iclab.evaluate(experiment, baseline, test_prompts=count)
    assert abs(result.icl_error - expected) < 4 * result.icl_stderr + 0.005


def test_boosting_learns_a_stump():
    result = iclab.evaluate(
        Experiment(dim=2, context_length=40, task="tree:1"),
        "boosting",
        versus="zero",
        test_prompts=40,
    )
    assert result.difference < -3 * result.difference_stderr


def test_a_costly_regressor_is_constructed_once():
    class Costly(Ridge):
        built = 0

        def __init__(self):
            Costly.built += 1
            super().__init__()

    iclab.evaluate(SMALL, baselines.Regressor(Costly(), clone=False), test_prompts=5)
    assert Costly.built == 1
    iclab.evaluate(SMALL, Costly(), test_prompts=5)
    assert Costly.built == 8  # the two above, one trial, and a clone for each prompt
    with pytest.raises(InputError, match="learn from the last"):
        baselines.Regressor(Lasso(warm_start=True), clone=False)


@pytest.mark.parametrize("name", [*BASELINES.kinds, "nearest:5", "ridge:1e-05"])
def test_a_label_spells_its_baseline(name):
    assert BASELINES.read(resolve(name).label) == BASELINES.read(name)


@pytest.mark.parametrize(
    "name", ["ridge", "lasso", "gaussian-process", "gradient-descent", "greedy-tree"]
)
@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 1, "context_length": 1},
        {"dim": 3, "kernel": "constant:1", "noise_var": 0, "task": "relu"},
        {"dim": 3, "feature_cov": np.zeros(3), "noise_var": 0, "task": "sign"},
    ],
)
def test_degenerate_prompts_have_a_finite_error(name, settings):
    assert math.isfinite(
        iclab.evaluate(Experiment(**settings), name, test_prompts=50).icl_error
    )
