import math
from functools import partial

import numpy as np
import pytest
from accuracy import gap
from scipy.integrate import quad
from scipy.stats import binom, gamma
from support import random_covariance

from iclab import ComputationError, Experiment, asymptotics, simulate, tasks, theory
from iclab._theory.attention import problem_of
from iclab._theory.finite import correction, leverage
from iclab._theory.finite.expansion import Expansion
from iclab._theory.finite.fit import WeightedFit
from iclab._theory.finite.pool import PoolSpectrum
from iclab._theory.finite.sharing import SharingTerm, sharing_term
from iclab._theory.finite.weighting import LeverageLaw
from iclab._theory.finite.white import WhiteProblem
from iclab._theory.fixed_point import solve_fixed_point

formula = partial(theory, formula_only=True)


@pytest.mark.parametrize(
    ("flags", "icl", "idg"),
    [
        ("", 0.307373, 0.293992),
        ("--kernel exponential:10 --query correlated", 0.696854, 0.681246),
        ("--tau 0.5 --kappa 2", 0.870099, 0.720254),
        (
            "--kappa 1 --ridge 0.1 --task-cov linear --test-task-cov lowrank:16",
            0.367775,
            0.197371,
        ),
    ],
)
def test_it_agrees_with_a_separate_implementation_of_the_first_order(
    cli, flags, icl, idg
):
    """The two differ by terms in 1/d²."""
    found = cli(f"theory --formula-only --json {flags}").json
    assert (found["icl_error"], found["idg_error"]) == pytest.approx(
        (icl, idg), rel=10 / 32**2
    )


def test_the_default_is_for_the_stated_d_and_the_limit_is_one_flag_away(cli, tmp_path):
    found, limit = (
        cli("theory --formula-only --json").json,
        cli("theory --formula-only --json --no-finite-size").json,
    )
    assert (found["finite_size"], limit["finite_size"]) == (True, False)
    assert found["icl_error"] == pytest.approx(
        0.308, abs=0.002
    )  # simulated: 0.308 ± 0.001
    assert (
        limit["icl_error"]
        == found["asymptotic_icl_error"]
        == pytest.approx(0.289666, abs=1e-6)
    )
    assert limit["idg_error"] == found["asymptotic_idg_error"]
    (file := tmp_path / "e.toml").write_text("finite_size = false\n")
    assert cli("theory --formula-only --json", file).json == limit
    assert cli("theory --formula-only --json --finite-size", file).json == found


@pytest.mark.parametrize("features", ["isotropic", "linear"])
def test_the_query_gain_is_for_the_stated_d_too(features):
    experiment = Experiment(
        dim=12, kernel="ar1:0.7", query="correlated", feature_cov=features
    )
    found, unaided = (
        formula(experiment, ridge=0.1),
        formula(experiment.replace(query="independent"), ridge=0.1),
    )
    assert found.query_gain == pytest.approx(unaided.icl_error - found.icl_error)


def test_the_law_of_leverage_gives_the_weights_of_a_gamma_variable():
    law, points = (
        LeverageLaw.of(0.3, 0.3, 1.0),
        gamma(1 / 0.3, scale=0.3).ppf((np.arange(10**5) + 0.5) / 10**5),
    )
    for eta in (0.2, 0.7, 1.0):
        at, weights = law.at(eta), 1 / (1 + eta * (points - 1))
        found = [
            1 + eta * at.lost * 0.3,
            at.total,
            at.square_with_leverage,
            at.square_with_squared_leverage,
        ]
        expected = [
            weights,
            weights * points,
            weights**2 * points,
            (weights * points) ** 2,
        ]
        assert found == pytest.approx(np.mean(expected, axis=1), rel=0.02)


def test_the_gradient_of_a_covariance_is_its_slope():
    experiment = Experiment(
        dim=8,
        kappa=2,
        task="sign",
        kernel="ar1:0.5",
        query="correlated",
        task_cov="linear",
    )
    _, pool, _, _, fluctuations = Expansion.of(
        WhiteProblem.of(solve_fixed_point(problem_of(experiment)))
    )
    weights, change = pool.nodes / (pool.nodes + 1), 1 / (pool.nodes + 2)
    form = fluctuations.of_summary(1 / (pool.nodes + 0.5))
    ahead, behind = (
        fluctuations.covariance(form, fluctuations.residual(weights + step))
        for step in (change, -change)
    )
    slopes = [
        pool.trace(fluctuations.residual_gradient(form, weights) * change),
        fluctuations.covariance(form, fluctuations.residual_slope(weights, change)),
    ]
    assert slopes == pytest.approx(2 * [(ahead - behind) / 2])


@pytest.mark.parametrize(
    ("tau", "ridge"), [(4, 0), (0.5, 0), (1, 0.1), (math.inf, 0.1)]
)
def test_the_correction_falls_as_one_over_d(tau, ridge):
    def added(dim):
        experiment = Experiment(
            dim=dim,
            tau=tau,
            kappa=2,
            task_cov="linear",
            kernel="ar1:0.5",
            query="correlated",
        )
        found = formula(experiment, ridge=ridge)
        return found.icl_error - found.asymptotic_icl_error

    assert added(500) / added(5000) == pytest.approx(10, rel=0.05)


def test_the_contour_gives_the_pools_exact_moments():
    experiment = Experiment(
        dim=20, n_tasks=10, task_cov="linear", test_task_cov="spike:2"
    )
    problem = WhiteProblem.of(solve_fixed_point(problem_of(experiment)))
    pool = PoolSpectrum(problem._replace(effective_ridge=math.inf))  # not centred
    c = experiment.train.task_cov.variances(20)
    moments = [pool.trace(pool.nodes**power) for power in range(3)] + [
        pool.trace(pool.test * pool.nodes)
    ]
    assert np.ravel(moments) == pytest.approx(
        [1, 1, (1 + 1 / 10) * np.mean(c * c) + 20 / 10, c[1]], rel=1e-4
    )  # Wishart


def test_the_peak_is_at_d_times_d_plus_one():
    def error(n_prompts):
        return formula(Experiment(n_prompts=n_prompts))

    assert error(32 * 33).icl_error == math.inf
    assert "within one prompt of n = d(d+1)" in error(32 * 33).warnings[0]
    assert error(900).icl_error < error(32 * 32).icl_error < math.inf
    assert "near the interpolation peak" in error(1070).warnings[0]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"n_tasks": 2}, "tasks are few"),
        ({"task": tasks.SingleIndex(lambda u: u**3)}, "link bends"),
        ({"kernel": "exponential:20", "tau": 0.7}, "leverage"),
        ({"alpha": 100, "kappa": 1, "tau": 1.2}, "barely enough prompts"),
        (
            {
                "alpha": 100,
                "kappa": 1,
                "feature_cov": "powerlaw:1",
                "test_feature_cov": "isotropic",
            },
            "borrowed",
        ),
    ],
)
def test_it_warns_where_it_fails(settings, reason):
    assert any(reason in text for text in formula(Experiment(**settings)).warnings)


def test_a_missing_root_is_an_error_and_never_a_number(monkeypatch, cli):
    monkeypatch.setattr(leverage, "increasing_root", lambda *arguments: np.nan)
    with pytest.raises(ComputationError, match=r"no solution.*iclab simulate"):
        formula(Experiment(tau=0.5))
    failed = cli("theory --formula-only --tau 0.5")
    assert (failed.status, failed.out) == (1, "")
    assert cli("theory --formula-only --tau 0.5 --no-finite-size").status == 0


def test_a_failed_point_spoils_no_other(monkeypatch):
    alone = formula(Experiment(tau=0.7)).icl_error
    found = leverage.increasing_root
    monkeypatch.setattr(
        leverage, "increasing_root", lambda *given: found(*given) * [[np.nan], [1], [1]]
    )
    curve = asymptotics.curve(Experiment(), tau=[0.5, 717 / 1024, 33 / 32])
    assert curve.icl_error == pytest.approx([math.nan, alone, math.inf], nan_ok=True)
    assert {code: list(mask) for code, mask in curve.warning_masks.items()} == {
        "diverges": [False, False, True],
        "no-correction": [True, False, False],
    }


@pytest.mark.parametrize("axis", ["alpha", "kappa", "tau"])
@pytest.mark.parametrize("features", ["isotropic", "linear"])
def test_curves_equal_single_points(axis, features):
    base = Experiment(
        task_cov="powerlaw:0.5", test_task_cov="linear", feature_cov=features
    )
    values = [0.25, 0.75, 1.25, 1.5, 64]
    curve = asymptotics.curve(base, **{axis: values})
    points = [formula(base.replace(**{axis: value})) for value in values]
    assert curve.icl_error == pytest.approx(
        [point.icl_error for point in points], rel=1e-5
    )
    assert list(curve.warned) == [bool(point.warnings) for point in points]


def test_tasks_that_do_not_overlap_give_the_exact_error_of_separate_regressions():
    """With endless contexts and k < d, task j fits d weights to its own n_j prompts.

    The excess error of that fit is ρ d/(n_j − d − 1).
    """
    dim, noise = 4000, 1e-2
    experiment = Experiment(dim=dim, kappa=0.5, tau=2, noise_var=noise)
    problem = problem_of(experiment)
    # Only the query's label is noisy: the context's estimate of the task is exact, and
    # γ is held at 0.
    asymptotic = solve_fixed_point(
        problem._replace(train=problem.train._replace(alpha=1e13), ridge=1e-6)
    )
    expansion = Expansion.of(WhiteProblem.of(asymptotic)._replace(intercept_ridge=1e30))
    fit = WeightedFit(expansion, leverage.solve_leverage(expansion, 1e-6))
    counts = np.arange(15_000, 17_000)
    mean = binom.pmf(counts, experiment.n_prompts, 1 / experiment.n_tasks) @ (
        dim / (counts - dim - 1)
    )
    missing = noise * (1 + mean) - fit.idg
    assert missing > 1e-7
    assert sharing_term(fit, expansion.train).error == pytest.approx(missing, rel=0.05)


def test_shared_tasks_explain_most_of_the_gap_with_long_contexts(monkeypatch):
    experiment = Experiment(dim=16, alpha=100, kappa=1, tau=1.6)
    simulated, found = simulate(experiment, repeats=150), formula(experiment)
    monkeypatch.setattr(
        correction, "sharing_term", lambda fit, risk: SharingTerm(0.0, 0.0)
    )
    without = formula(experiment)
    assert simulated.idg_error - without.idg_error > 6 * simulated.idg_stderr
    assert (
        abs(simulated.idg_error - found.idg_error)
        < (simulated.idg_error - without.idg_error) / 2
    )


def test_a_singular_or_scaled_covariance_is_a_white_problem_in_its_range():
    singular = Experiment(
        dim=24,
        feature_cov="lowrank:12",
        n_prompts=200,
        n_tasks=20,
        context_length=30,
        kernel="ar1:0.5",
    )
    white = singular.replace(dim=12, feature_cov="isotropic")
    assert formula(singular).icl_error == pytest.approx(formula(white).icl_error)
    dense = white.replace(
        feature_cov=random_covariance(12), task_cov=np.linalg.inv(random_covariance(12))
    )
    assert formula(dense).icl_error == pytest.approx(formula(white).icl_error)


@pytest.mark.parametrize(
    ("settings", "ridge"),
    [
        (
            {
                "kernel": "exponential:2",
                "query": "correlated",
                "kappa": 2,
                "task_cov": "linear",
            },
            0,
        ),
        ({"tau": 0.5, "test_alpha": 2, "kappa": 1, "kernel": "ar1:0.4"}, 0.01),
        (
            {
                "kernel": "ar1:0.5",
                "noise_kernel": "ar1:0.8",
                "noise_var": 1,
                "query": "correlated",
            },
            0,
        ),
        ({"task": "relu", "kernel": "ar1:0.5", "query": "correlated"}, 0),
        (
            {"feature_cov": "linear", "test_feature_cov": "powerlaw:0.3", "kappa": 2},
            0.02,
        ),
        ({"feature_cov": "lowrank:12@3", "kappa": 1}, 0.2),
        (
            {
                "dim": 12,
                "task": "sign",
                "kernel": "constant:0.24",
                "alpha": 6,
                "tau": 0.45,
                "kappa": 1,
            },
            0,
        ),
    ],
)
def test_the_correction_closes_most_of_the_gap(settings, ridge):
    found = gap({"dim": 16, "tau": 2} | settings, ridge, precision=0.01)
    assert abs(found.corrected) < abs(found.asymptotic) / 3 + 3 * found.stderr
    assert abs(found.asymptotic) > 6 * found.stderr


def test_larger_tasks_in_the_test_meet_the_weight_on_the_squared_labels():
    found = gap({"dim": 16, "test_task_cov": "isotropic@100"}, 0, precision=0.03)
    assert abs(found.corrected) < abs(found.asymptotic) / 5 + 3 * found.stderr
    assert found.asymptotic < -0.5


def uncentred_pool(experiment):
    problem = WhiteProblem.of(solve_fixed_point(problem_of(experiment)))
    return PoolSpectrum(problem._replace(effective_ridge=math.inf))


def test_sign_labels_give_the_pool_of_tasks_on_a_sphere():
    """For k tasks of equal length, tr R² has the mean 1 + d/k − 1/k, and not + 1/k."""
    pool = uncentred_pool(Experiment(dim=20, n_tasks=10, task="sign"))
    expected = (2 / np.pi) ** 2 * (1 + 20 / 10 - 1 / 10)
    assert pool.trace(pool.nodes**2) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("sign_is_in", ["task", "test_task"])
def test_sign_labels_flatten_the_spectrum_of_the_tasks(sign_is_in):
    """They see only w/|w|, whose variances are integrals over one variable."""
    variances = 1 / np.arange(1, 21)
    variances /= variances.mean()

    def integrand(t):
        spread = 1 + 2 * t * variances
        return variances @ (variances / spread) / np.sqrt(spread).prod()

    overlap = quad(integrand, 0, np.inf)[0]
    links = {"task": "linear", "test_task": "linear", sign_is_in: "sign"}
    pool = uncentred_pool(Experiment(dim=20, task_cov=variances, **links))
    found = pool.trace(pool.test * pool.nodes) / (2 / np.pi)
    # What is left is of the second order in 1/rank, and the rank is 8.
    assert abs(found - overlap) < abs(np.mean(variances**2) - overlap) / 8


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_sign_labels_with_unequal_features_and_a_small_pool(ridge):
    settings = {"dim": 16, "task": "sign", "feature_cov": "powerlaw:2", "kappa": 1}
    found = gap(settings, ridge, precision=0.01)
    assert abs(found.corrected) < min(found.neglected, 0.03) + 3 * found.stderr
    assert abs(found.asymptotic) > 0.08


@pytest.mark.parametrize(
    ("settings", "repeats"),
    [
        ({"dim": 16, "task": "sign", "test_feature_cov": "powerlaw:2"}, 50),
        ({"dim": 48, "context_length": 3, "tau": 0.25}, 100),
    ],
)
def test_a_large_gap_lies_within_the_estimate(settings, repeats):
    experiment = Experiment(**settings)
    found = asymptotics.curve(experiment)
    simulated = simulate(experiment, repeats=repeats)
    missed = abs(found.icl_error - simulated.icl_error)
    assert missed > 3 * simulated.icl_stderr
    assert missed < found.neglected * found.icl_error + 3 * simulated.icl_stderr


def test_a_short_context_near_the_peak_lies_within_the_estimate():
    """The mean of 800 simulated repeats is 45.8 ± 0.44. Few repeats scatter widely."""
    found = asymptotics.curve(Experiment(tau=1, alpha=0.25))
    assert abs(found.icl_error - 45.8) + 3 * 0.44 < found.neglected * found.icl_error


@pytest.mark.parametrize("past_peak", [-20, 20])
def test_the_estimate_near_the_peak_covers_the_inverse_wishart_mean(past_peak):
    """Fitted noise has the variance n/(|n − p| − 1), of which the −1 is neglected."""
    n_prompts = 200 * 201 + past_peak
    found = asymptotics.curve(Experiment(dim=200, n_prompts=n_prompts, noise_var=1e4))
    assert found.neglected == pytest.approx(1 / 19, rel=0.1)
