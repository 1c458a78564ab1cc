import math
from functools import partial

import numpy as np
import pytest
from dense_theory import Described, posterior_mean, ridge_regression
from support import random_correlation, random_covariance

from iclab import Experiment, InputError, asymptotics, baselines, evaluate, theory

limit = partial(theory, finite_size=False)
MIXED = Experiment(
    dim=8,
    alpha=2,
    kernel="exponential:3",
    noise_kernel="exponential:6",
    noise_var=0.3,
    feature_cov="powerlaw:0.5",
    task_cov="powerlaw:0.4",
    query="correlated",
)
CASES = [
    {},
    {"alpha": 0.5, "query": "independent"},
    {"kernel": "independent", "noise_kernel": "ar1:-0.7"},
    {
        "noise_kernel": "independent",
        "feature_cov": random_covariance(8, rank=5),
        "task_cov": random_covariance(8, 1),
    },
    {
        "kernel": random_correlation(17, rank=6),
        "noise_kernel": random_correlation(17, 1),
    },
    {"context_length": 600, "noise_var": 30},  # extrapolated from windows
]


@pytest.mark.parametrize(
    ("predictor", "expected"),
    [("ridge:0.2", 0.313607003), ("bayes-ridge", 0.146379782)],
)
def test_values_from_a_separate_implementation(predictor, expected):
    assert limit(MIXED.replace(dim=32), predictor=predictor).icl_error == pytest.approx(
        expected, abs=1e-7
    )


@pytest.mark.parametrize("settings", CASES)
def test_ridge_and_bayes_equal_the_literal_formula(settings):
    experiment = MIXED.replace(**settings)
    linked = experiment.replace(task="relu")
    found = [
        limit(each, predictor="ridge:0.3").icl_error for each in (experiment, linked)
    ]
    assert found == pytest.approx(
        [
            ridge_regression(Described.of(each.test), 0.3)
            for each in (experiment, linked)
        ]
    )
    bayes = limit(experiment, predictor="bayes-ridge")
    assert bayes.icl_error == pytest.approx(
        posterior_mean(Described.of(experiment.test))
    )
    unaided = limit(experiment.replace(query="independent"), predictor="bayes-ridge")
    assert bayes.query_gain == pytest.approx(unaided.icl_error - bayes.icl_error)
    assert bayes.icl_error < min(found[0], limit(experiment).icl_error)


def test_least_squares_has_its_textbook_errors():
    alphas = np.array([0.25, 0.5, 1, 2, 100])
    curve = asymptotics.curve(
        Experiment(noise_var=0.25), alpha=alphas, predictor="least-squares"
    )
    assert curve.asymptotic_icl_error == pytest.approx(
        [0.75 + 0.25 / 0.75, 1, math.inf, 0.5, 0.25 * 100 / 99]
    )
    assert list(curve.warning_masks["diverges"]) == [False, False, True, False, False]
    for predictor in ("least-squares", "bayes-ridge"):
        noiseless = Experiment(noise_var=0, kernel="ar1:0.5")
        curve = asymptotics.curve(noiseless, alpha=alphas, predictor=predictor)
        assert curve.icl_error == pytest.approx(np.maximum(0, 1 - alphas), abs=1e-9)


def test_least_squares_is_exact_at_every_length():
    """The mean of an inverse Wishart matrix is infinite within one of ℓ = d."""
    short, long = np.arange(1, 7), np.arange(10, 20)
    expected = [
        *(1 - short / 8 + 0.25 * 7 / (7 - short)),
        *3 * [math.inf],
        *(0.25 * (long - 1) / (long - 9)),
    ]
    curve = asymptotics.curve(
        Experiment(dim=8, noise_var=0.25),
        alpha=np.arange(1, 20) / 8,
        predictor="least-squares",
    )
    assert curve.icl_error == pytest.approx(expected)
    assert list(curve.warning_masks) == ["diverges"]


def error_given_the_tokens(prompts, penalty, count):
    """Return ridge's exact error for each of `count` draws of the context's tokens."""
    kernel, noise, features, tasks = Described.of(prompts)[:4]
    length, dim = prompts.context_length, prompts.dim
    white = np.random.default_rng(0).standard_normal((count, length, dim))
    x = (
        np.linalg.cholesky(kernel[:-1, :-1])
        @ white
        @ np.linalg.cholesky(features / dim).T
    )
    solver = np.linalg.solve(x.mT @ x + penalty * length / dim * np.eye(dim), x.mT)
    missed, forecast = (
        solver @ x - np.eye(dim),
        np.linalg.solve(kernel[:-1, :-1], kernel[-1, :-1]),
    )
    spread = missed @ tasks @ missed.mT + solver @ noise[:-1, :-1] @ solver.mT
    query = forecast @ x
    seen = (1 - forecast @ kernel[-1, :-1]) * features / dim + query[
        :, :, None
    ] * query[:, None]
    shared = np.vecdot(query, solver @ noise[-1, :-1])
    return (seen * spread).sum((1, 2)) - 2 * shared + noise[-1, -1]


@pytest.mark.parametrize(("alpha", "penalty"), [(2, 0), (2, 0.03), (0.5, 0.1)])
@pytest.mark.parametrize("query", ["independent", "correlated"])
def test_the_correction_closes_most_of_the_gap(alpha, penalty, query):
    experiment = MIXED.replace(
        alpha=alpha, query=query, noise_kernel="ar1:-0.5", kernel="ar1:0.5"
    )
    errors = error_given_the_tokens(experiment.test, penalty, 6000)
    found, stderr = (
        asymptotics.curve(experiment, predictor=f"ridge:{penalty}"),
        errors.std() / 6000**0.5,
    )
    gap = abs(found.asymptotic_icl_error - errors.mean())
    assert gap > 6 * stderr
    assert abs(found.icl_error - errors.mean()) < gap / 5 + 3 * stderr


def test_the_floor_is_the_error_of_the_posterior_mean_on_sampled_prompts():
    experiment = MIXED.replace(alpha=2, noise_var=0.01, kernel="ar1:0.3")
    found, sampled = (
        theory(experiment, predictor="bayes-ridge"),
        evaluate(experiment, "bayes-ridge", test_prompts=20_000),
    )
    assert found.icl_stderr is None
    assert abs(found.icl_error - sampled.icl_error) < 3 * sampled.icl_stderr
    assert sampled.icl_error - found.asymptotic_icl_error > 3 * sampled.icl_stderr


def test_where_the_expansion_is_rough_sampled_prompts_settle_the_error():
    experiment = Experiment(dim=4, alpha=1, noise_var=0.01)
    found, errors = (
        theory(experiment, predictor="ridge:0.003"),
        error_given_the_tokens(experiment.test, 0.003, 6000),
    )
    assert not found.warnings
    assert abs(found.icl_error - errors.mean()) < 4 * math.hypot(
        found.icl_stderr, errors.std() / 6000**0.5
    )
    assert asymptotics.curve(experiment, predictor="ridge:0.003").warned


def test_the_report_shows_the_floor_where_it_is_known_and_cheap(cli):
    floor = cli("theory --json --predictor bayes-ridge").json
    assert cli("theory --json").json["bayes_error"] == floor["icl_error"]
    assert [
        floor[key] for key in ("idg_error", "scalar_error", "ridge", "predictor")
    ] == [None] * 3 + ["bayes-ridge"]
    assert f"{floor['icl_error']:.6g}" in cli("theory --full").out
    assert theory(
        Experiment(context_length=10**7, kernel="ar1:0.5")
    ).bayes_error == pytest.approx(0.01, rel=1e-4)
    assert theory(Experiment(task="relu")).bayes_error is None
    assert (
        theory(Experiment(context_length=10**4, kernel="powerlaw:1")).bayes_error
        is None
    )


def test_only_the_test_matters():
    shifted = Experiment(dim=8, task="tree:2", tau=1, test=MIXED.test)
    assert (
        theory(shifted, predictor=baselines.Ridge(1)).icl_error
        == theory(MIXED, predictor="Ridge: 1.0").icl_error
    )


def test_a_files_predictor_is_used_and_its_ridge_is_attentions(cli, tmp_path):
    file = tmp_path / "e.toml"
    file.write_text(
        'dim = 6\nnoise_var = 0.5\nridge = 0.5\npredictor = "least-squares"'
    )
    from_file = cli("theory --json", file).json
    assert from_file["ridge"] is None
    # With 24 tokens, the mean of an inverse Wishart matrix gives ρ (1 + d/(ℓ − d − 1)).
    assert from_file["icl_error"] == pytest.approx(0.5 * (1 + 6 / 17))
    overridden = cli("theory --json --formula-only --predictor attention", file).json
    assert overridden["ridge"] == 0.5

    file.write_text('predictor = "nearest"')
    assert cli("theory", file).refused("nearest", "iclab evaluate")


def test_the_limit_warns_near_the_peak():
    (warning,) = limit(
        Experiment(context_length=40, noise_var=1), predictor="least-squares"
    ).warnings
    assert warning.code == "near-peak"
    assert not limit(Experiment(noise_var=1), predictor="least-squares").warnings


def test_a_curve_of_any_other_predictor_is_its_points():
    options = {"predictor": "best-descent:2", "finite_size": False}
    curve = asymptotics.curve(
        Experiment(dim=8), alpha=[2, 4], kappa=[[1], [2]], **options
    )
    points = [
        theory(Experiment(dim=8, alpha=alpha), **options).icl_error for alpha in (2, 4)
    ]
    assert curve.icl_error.tolist() == [points, points]


def test_refusals(cli):
    assert cli("theory --predictor ridge:-1").refused("at least 0")
    assert cli("theory --predictor nearest").refused("least-squares", "iclab evaluate")
    assert cli("theory --predictor least-squares --ridge 1").refused(
        "--ridge", "ridge:PENALTY"
    )
    assert cli("theory --predictor bayes-ridge --task relu").refused(
        "--test-task relu", "iclab evaluate"
    )
    assert cli("theory --predictor ridge:1 --noise student:4").refused(
        "--test-noise student:4"
    )
    with pytest.raises(InputError, match="has no formula"):
        theory(Experiment(), predictor=baselines.Zero())
