"""The softmax and depth baselines, and their formulas."""

import math
import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import betaln, gammaln, i0e, i1e, logsumexp
from support import random_correlation

import iclab
from iclab import Experiment, InputError, evaluate, tokens
from iclab._predictors.spectral.sampling import SpectralSampler
from iclab._predictors.spectral.sphere import log_sphere_mean
from iclab._theory import depth as depth_formula
from iclab._theory import softmax as softmax_formula
from iclab.baselines import (
    GDPP,
    BestDescent,
    BestSoftmax,
    GradientDescent,
    PaperSoftmax,
)
from iclab.design import depth

theory = partial(iclab.theory, formula_only=True)

SOFTMAX = ["paper-softmax", "best-softmax:1", "best-softmax:2"]
DESCENTS = ["gradient-descent:3", "best-descent:3", "gdpp:2"]
BASE = Experiment(
    dim=5, context_length=12, kernel="exponential:2", query="correlated", noise_var=0.1
)
SHIFTS = {
    "none": {},
    "length": {"test_context_length": 20},
    "kernel": {"test_kernel": "ar1:-0.4"},
    "query": {"test_query": "independent"},
    "noise": {"test_noise_var": 1, "test_noise": "student:8"},
    "tasks": {"test_task_cov": "spike:2@3"},
    "scales": {
        "task_cov": "isotropic@3",
        "feature_cov": "isotropic@0.5",
        "test_feature_cov": "isotropic@0.4",
    },
    "short": {"context_length": 3, "kernel": random_correlation(4)},
}
OF_ONE_KIND = [
    ("best-softmax:2", {"noise_kernel": "ar1:0.8", "noise_var": 1}),
    (
        "paper-softmax",
        {"dim": 2, "context_length": 520, "kernel": "powerlaw:1.5"},
    ),  # by Fourier transform
    (
        "best-descent:3",
        {"tokens": "uniform", "query": "repeated", "feature_cov": "linear"},
    ),
    ("gdpp:2", {"dim": 1, "kernel": "constant:1"}),
]


def assert_agrees(experiment, predictor, prompts=12_000):
    predicted = theory(experiment, predictor=predictor)
    measured = evaluate(experiment, predictor, test_prompts=prompts)
    assert predicted.icl_stderr <= 0.01 * predicted.icl_error
    stderr = math.hypot(predicted.icl_stderr, measured.icl_stderr)
    assert (
        abs(predicted.icl_error - measured.icl_error)
        < 4.5 * stderr
        < 0.25 * predicted.icl_error
    )


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("predictor", SOFTMAX + DESCENTS)
def test_each_formula_gives_the_error_of_its_own_predictor(predictor, shift):
    assert_agrees(BASE.replace(**SHIFTS[shift]), predictor)


@pytest.mark.parametrize(("predictor", "settings"), OF_ONE_KIND)
def test_so_it_does_where_only_one_reduction_holds(predictor, settings):
    experiment = BASE.replace(**settings)
    assert_agrees(
        experiment,
        predictor,
        500_000 // (experiment.dim * experiment.context_length) + 3000,
    )


def literal(name, fitted):
    """The predictor, token by token, from the numbers that a result shows."""

    def softmax(x, y, x_query):
        if name == "paper-softmax":
            x, y = np.concatenate([x, x_query[:, None]], 1), np.pad(y, ((0, 0), (0, 1)))
        odds = np.exp(np.multiply.outer(fitted["beta"], np.vecdot(x, x_query[:, None])))
        return fitted["v"] @ np.vecdot(odds / odds.sum(2, keepdims=True), y)

    def descent(x, y, x_query):
        w, rates = (
            np.zeros_like(x_query),
            fitted["rates"] * (3 if name == "gradient-descent:3" else 1),
        )
        for rate in rates:
            pull = (
                np.einsum("nld,nl->nd", x, y - np.vecdot(x, w[:, None]))
                * x.shape[2]
                / x.shape[1]
            )
            w = w + rate * (pull - fitted.get("decay", 0) * w)
        return np.vecdot(w, x_query)

    def gdpp(x, y, x_query):
        tokens, labels = (
            np.concatenate([x, x_query[:, None]], 1),
            np.pad(y, ((0, 0), (0, 1))),
        )
        for rate, gamma in zip(fitted["rates"], [*fitted["gammas"], 0], strict=True):
            attention = tokens @ tokens[:, :-1].mT * x.shape[2] / x.shape[1]
            labels = labels - rate * np.vecdot(attention, labels[:, None, :-1])
            tokens = tokens - gamma * attention @ tokens[:, :-1]
        return -labels[:, -1]

    return softmax if "softmax" in name else gdpp if "gdpp" in name else descent


@pytest.mark.parametrize("shift", ["none", "short"])
@pytest.mark.parametrize("predictor", [*SOFTMAX, *DESCENTS, "gdpp:3"])
def test_the_fitted_numbers_describe_the_predictor(predictor, shift):
    experiment = BASE.replace(**SHIFTS[shift])
    twin = literal(predictor, theory(experiment, predictor=predictor).fitted)
    assert (
        evaluate(experiment, twin, versus=predictor, test_prompts=50).prediction_gap
        < 1e-18
    )


@pytest.mark.parametrize("predictor", SOFTMAX + DESCENTS)
def test_a_search_on_sampled_prompts_finds_no_better_numbers(predictor):
    fitted = theory(BASE, predictor=predictor).fitted
    names = [name for name in fitted if name != "decay"]
    cuts = np.cumsum([len(fitted[name]) for name in names])[:-1]
    x, y, x_query, y_query, _ = iclab.sample_prompts(BASE.train, 3000)

    def scaled(factors):
        parts = np.split(
            factors * np.concatenate([fitted[name] for name in names]), cuts
        )
        numbers = fitted | {
            name: part.tolist() for name, part in zip(names, parts, strict=True)
        }
        return literal(predictor, numbers)

    def error(factors):
        return np.square(scaled(factors)(x, y, x_query) - y_query).mean()

    start = np.ones(sum(len(fitted[name]) for name in names))
    found = minimize(error, start, method="L-BFGS-B", options={"maxfun": 25}).x
    result = evaluate(BASE, scaled(found), versus=predictor)
    assert result.difference > -4 * result.difference_stderr


# From a separate implementation, at d = 32, ℓ = 128 and ρ = 0.01, which is good to 2%.
@pytest.mark.parametrize(
    ("predictor", "finite_size", "errors"),
    [
        ("paper-softmax", True, (0.524, 0.349)),
        ("best-softmax", True, (0.426, 0.215)),
        ("best-descent:4", True, (0.0170, 0.1618)),
        ("best-descent:8", False, (0.0133, 0.0494)),
    ],
)
def test_values_at_the_papers_size(predictor, finite_size, errors):
    experiments = Experiment(), Experiment(kernel="exponential:10", query="correlated")
    found = [
        theory(each, predictor=predictor, finite_size=finite_size).icl_error
        for each in experiments
    ]
    assert found == pytest.approx(errors, rel=0.02)


def test_gdpp_meets_the_table_of_vladymyrov_et_al():
    """The values are those of their Table 1, divided by 5."""
    experiment = Experiment(dim=10, context_length=20, noise_var=0)
    one, two, three = (
        theory(experiment, predictor=f"gdpp:{layers}").icl_error for layers in (1, 2, 3)
    )
    assert one == pytest.approx(1.768 / 5, rel=0.01)
    assert 0.97 * 0.264 / 5 < two < 0.341 / 5  # between their full model and their GD++
    assert 0.012 / 5 < three < 0.019 / 5


@pytest.mark.parametrize("alpha", [0.25, 0.875, 1, 4])
@pytest.mark.parametrize("steps", [1, 3, 12])
def test_noiseless_independent_tokens_have_a_closed_form(alpha, steps):
    result = theory(
        Experiment(alpha=alpha, noise_var=0),
        predictor=f"best-descent:{steps}",
        finite_size=False,
    )
    assert result.icl_error == pytest.approx(
        1 / (alpha ** np.arange(steps + 1)).sum(), rel=1e-8
    )
    assert result.icl_stderr is None
    assert result.bayes_error == pytest.approx(max(0, 1 - alpha), abs=1e-9)


@pytest.mark.parametrize(
    "kernel", ["exponential:5", "ar1:-0.7", "constant:0.6", "powerlaw:0.5"]
)
@pytest.mark.parametrize("dim", [2, 40, 64, 200])
def test_the_limit_runs_from_linear_attention_to_the_bayes_floor(kernel, dim):
    settings = {
        "kernel": kernel,
        "query": "correlated",
        "n_prompts": math.inf,
        "n_tasks": math.inf,
    }
    experiment = Experiment(dim=dim, context_length=64, noise_var=0.5, **settings)
    deep, floor = (
        theory(experiment, predictor=p, finite_size=False)
        for p in ("best-descent:128", "bayes-ridge")
    )
    assert deep.icl_error == pytest.approx(floor.icl_error, rel=1e-3)
    experiment = experiment.replace(query="independent")
    one, linear = (
        theory(experiment, predictor=p, finite_size=False)
        for p in ("best-descent:1", "attention")
    )
    assert one.icl_error == pytest.approx(linear.icl_error, rel=1e-3)
    assert one.effective_length == pytest.approx(linear.effective_length, rel=0.01)


@pytest.mark.parametrize("predictor", SOFTMAX)
def test_softmax_nears_its_limit(predictor):
    settings = {
        "kernel": "ar1:0.5",
        "noise_kernel": "ar1:0.3",
        "noise_var": 0.3,
        "test_kernel": "ar1:0.4",
    }
    result = theory(
        Experiment(dim=2000, alpha=1, test_alpha=1.25, **settings), predictor=predictor
    )
    gain, limit = 1.3 - result.icl_error, 1.3 - result.asymptotic_icl_error
    assert abs(gain - limit) < 0.03 * limit + 4 * result.icl_stderr


def test_the_limit_of_one_head_is_that_of_chen_et_al():
    result = theory(Experiment(alpha=0.5), predictor="best-softmax", finite_size=False)
    assert result.icl_error == pytest.approx(1.01 - 1 / (1 + math.e * 1.01 / 0.5))
    assert result.fitted["beta"] == pytest.approx([math.sqrt(32)], rel=1e-4)


@pytest.mark.parametrize("predictor", SOFTMAX + DESCENTS)
def test_independent_tokens_of_the_effective_length_have_the_same_error(predictor):
    correlated = theory(
        Experiment(dim=128, alpha=2, kernel="ar1:0.6"),
        predictor=predictor,
        finite_size=False,
    )
    shorter = Experiment(
        dim=128_000, context_length=round(1000 * correlated.effective_length)
    )
    assert theory(
        shorter, predictor=predictor, finite_size=False
    ).icl_error == pytest.approx(correlated.icl_error, rel=2e-3)


@pytest.mark.parametrize("exponent", [-40, -3, 0.5, 4, 60])
def test_the_mean_over_a_sphere(exponent):
    circle = (
        quad(lambda angle: math.exp(exponent * math.cos(angle) ** 2), 0, math.pi)[0]
        / math.pi
    )
    sphere = quad(lambda height: math.exp(exponent * height**2), 0, 1)[0]
    found = [
        log_sphere_mean(np.eye(1, dim) * exponent + 1, np.ones(dim))[0] - 1
        for dim in (2, 3)
    ]
    assert found == pytest.approx(np.log([circle, sphere]), abs=0.002)


@pytest.mark.parametrize("dim", [20, 1600, 10**6])
@pytest.mark.parametrize("count", [1, 16])
def test_the_mean_over_a_sphere_of_any_dimension_is_a_beta_integral(dim, count):
    """The share of |v|² in some coordinates has a beta law. It is summed in logits."""
    logits, spacing = np.linspace(-80, 30, 100_001, retstep=True)
    log_shares = -np.logaddexp(0, -logits)
    shapes = count / 2, (dim - count) / 2
    log_density = shapes[0] * log_shares + shapes[1] * (log_shares - logits)
    log_chances = log_density - betaln(*shapes) + math.log(spacing)
    # Near d/2, the exponent starts to pull v into those coordinates.
    for exponent in (-dim, 0, 0.4 * dim, dim / 2, dim / 2 + 3 * dim**0.5, 0.6 * dim):
        expected = logsumexp(log_chances + exponent * np.exp(log_shares))
        counts = np.array([dim - count, count])
        (found,) = log_sphere_mean(np.array([[0.0, exponent]]), counts)
        assert found == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("dim", [1, 6, 200])
def test_the_mean_over_a_sphere_is_its_power_series_for_any_exponents(dim):
    """Term n is the coefficient of tⁿ in Π (1 − a_j t)^−½, times Γ(d/2)/Γ(d/2 + n)."""
    shape = np.random.default_rng(0).uniform(size=dim)
    orders = np.arange(400)
    power_sums = (shape[:, None] ** orders).sum(0) / 2
    coefficients = [1.0]
    for order in orders[1:]:
        coefficients.append(power_sums[order:0:-1] @ coefficients / order)
    log_terms = np.log(coefficients) + gammaln(dim / 2) - gammaln(dim / 2 + orders)
    for size in (1, 30, 150):
        expected = logsumexp(log_terms + orders * math.log(size))
        (found,) = log_sphere_mean(size * shape[None], np.ones(dim))
        assert found == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    ("dim", "length"), [(1, 1), (40, 4), (2000, 16), (10**6, 3), (4, 40), (3, 10**7)]
)
def test_weighted_spectra_have_the_moments_of_a_wishart_matrix(dim, length):
    """This uses the weights alone, with none of the control variates."""
    prompts = iclab.PromptDistribution(dim=dim, context_length=length)
    sample = SpectralSampler(prompts).sample("score", 2)
    square = 1 + (dim + 1) / length
    cube = 1 + 3 * (dim + 1) / length + (dim**2 + 3 * dim + 4) / length**2
    for power, mean in enumerate([1, 1, square, cube]):
        each = sample.weights * np.vecdot(sample.masses, sample.values**power)
        assert abs(each.mean() - mean) < 4.5 * each.std() / math.sqrt(len(each))
    assert sample.chances_of_reaching(sample.top_values).min() < 1e-10


@pytest.mark.parametrize("dim", [2000, 10**5, 10**6])
@pytest.mark.parametrize("predictor", DESCENTS)
def test_a_descent_learns_its_few_tokens_among_very_many_features(predictor, dim):
    """The tokens are nearly orthogonal, so each teaches 1/(1 + ρ) of one direction."""
    result = theory(Experiment(dim=dim, context_length=16), predictor=predictor)
    assert 1.01 - result.icl_error == pytest.approx(16 / dim / 1.01, rel=1e-3)
    assert not result.warnings


def test_design_and_evaluate_hold_among_very_many_features():
    experiment = BASE.replace(dim=2000, context_length=4, kernel="exponential:10")
    bayes = theory(experiment, predictor="bayes-ridge").icl_error
    found = depth(experiment, target_error=1.01 * bayes)
    assert found.floor == pytest.approx(bayes, rel=1e-3)
    assert found.floor <= found.icl_error <= 1.01 * bayes
    assert_agrees(experiment, found.predictor, 1000)


@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 60, "context_length": 4},
        {"dim": 2, "context_length": 40, "kernel": "independent"},
        {"dim": 30, "context_length": 4, "feature_cov": "powerlaw:1"},
        {"dim": 30, "context_length": 4, "tokens": "uniform", "query": "repeated"},
    ],
)
def test_the_smaller_side_gives_the_error_on_whole_prompts(settings):
    assert_agrees(BASE.replace(**settings), "best-descent:3")


@pytest.mark.parametrize(("dim", "length"), [(10**5, 8), (8, 10**6)])
def test_the_memory_of_a_descent_depends_on_the_smaller_side(dim, length):
    experiment = Experiment(dim=dim, context_length=length)
    tracemalloc.start()
    try:
        depth_formula.Depths(experiment, True).solved(BestDescent(3))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50e6


HUGE = {"feature_cov": "isotropic@1e12", "task_cov": "isotropic@1e12"}
TINY = {"feature_cov": "isotropic@1e-12", "task_cov": "isotropic@1e-12"}


@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 1, "context_length": 1},
        {"dim": 10**6, "context_length": 1},
        {"noise_var": 1e12},
        {"noise_var": 0, **TINY},
        {"noise_var": 1e12, **TINY},
        {"kernel": "constant:1", "query": "correlated", **HUGE},
    ],
)
def test_at_the_limits_each_formula_lies_between_the_noise_and_predicting_0(settings):
    """The formulas are called directly, so that no later guard can mend them."""
    experiment = Experiment(**{"dim": 3, "context_length": 6} | settings)
    scale = 1e24 if settings.get("task_cov") == HUGE["task_cov"] else 1
    scale = 1e-24 if settings.get("task_cov") == TINY["task_cov"] else scale
    noise = experiment.noise_var
    for formula, baselines in (
        (depth_formula, [GradientDescent(1000), BestDescent(32), GDPP(3)]),
        (softmax_formula, [PaperSoftmax(), BestSoftmax(2)]),
    ):
        for baseline in baselines:
            found = formula.predict(experiment, baseline, True)
            highest = scale + noise + 4.5 * found.icl_stderr
            assert noise * (1 - 1e-9) <= found.icl_error <= highest * (1 + 1e-9)


def test_the_limit_resolves_the_tiny_eigenvalues_of_a_square_context():
    """At α = 1 the density of λ is √(4/λ − 1)/2π, which has closed integrals."""
    square = Experiment(alpha=1, noise_var=0)
    limit = partial(theory, square, finite_size=False)
    many = limit(predictor="gradient-descent:100000")
    exponent = 4 * 100_000 * many.fitted["rates"][0]
    assert many.icl_error == pytest.approx(i0e(exponent) + i1e(exponent), rel=1e-3)
    # No polynomial of the degree D leaves less than 1/(D + 1).
    assert limit(predictor="gdpp:7").icl_error > 1 / (1093 + 1)
    quiet = square.replace(noise_var=1e-10)
    floor = depth(quiet, target_error=0.6, finite_size=False).floor
    assert floor == pytest.approx(1e-5, rel=1e-3)


def test_the_deepest_gdpp_is_not_fitted_to_the_gaps_of_a_coarse_measure():
    experiment = Experiment(dim=8, context_length=8, noise_var=0)
    depths = depth_formula.Depths(experiment, True)
    assert depths.solved(GDPP(8))[1].error < depths.solved(GDPP(5))[1].error


def codes(result):
    return result.to_dict()["warning_codes"]


STUDENT = Experiment(dim=4, context_length=16, tokens="student:8")


@pytest.mark.parametrize("dof", [5, 8])
def test_one_step_on_student_tokens_has_its_exact_error(dof):
    """The error is 1 + ρ − 1/(E λ² + ρ/α), and E λ² has the scales' fourth moment."""
    fourth_moment = (dof - 2) / (dof - 4)
    mean_square = 15 / 16 + fourth_moment * (4 + 2) / 16
    result = theory(STUDENT.replace(tokens=f"student:{dof}"), predictor="gdpp:1")
    expected = 1.01 - 1 / (mean_square + 0.01 / 4)
    assert abs(result.icl_error - expected) < 4.5 * result.icl_stderr < 0.06 * expected
    assert "infinite-mean" not in codes(result)


@pytest.mark.parametrize("predictor", ["gradient-descent", "best-descent:64", "gdpp:5"])
def test_rates_are_safe_on_student_tokens_and_the_true_mean_is_named(predictor):
    assert_agrees(STUDENT, predictor)
    assert "infinite-mean" in codes(theory(STUDENT, predictor=predictor))
    assert "infinite-mean" in codes(evaluate(STUDENT, predictor, test_prompts=10))


@pytest.mark.parametrize(
    ("predictor", "query", "needed"),
    [
        ("best-descent:2", "independent", 8),
        ("gradient-descent:3", "repeated", 14),
        ("gdpp:3", "independent", 52),
    ],
)
def test_the_mean_is_finite_above_four_degrees_of_freedom_for_each_degree(
    predictor, query, needed
):
    for dof, is_infinite in ((needed, True), (needed + 0.5, False)):
        experiment = STUDENT.replace(tokens=f"student:{dof}", query=query)
        result = evaluate(experiment, predictor, test_prompts=10)
        assert ("infinite-mean" in codes(result)) == is_infinite


def test_rates_for_gaussian_tokens_have_an_infinite_error_on_student_tokens():
    shifted = STUDENT.replace(tokens="gaussian", test_tokens="student:8")
    result = theory(shifted, predictor="gradient-descent")
    assert (result.icl_error, codes(result)) == (math.inf, ["infinite-mean"])


class OwnStudent(tokens.Distribution):
    def draw(self, rng, gaussian):
        return gaussian * np.sqrt(6 / rng.chisquare(8, (*gaussian.shape[:2], 1)))


def table_with_an_outlier():
    rows = np.random.default_rng(0).standard_normal((50_000, 4))
    rows[777] = 20
    return tokens.Table(rows)


@pytest.mark.parametrize("make_tokens", [OwnStudent, table_with_an_outlier])
@pytest.mark.parametrize("predictor", ["gradient-descent", "gdpp:5"])
def test_rates_are_safe_on_tokens_whose_tail_is_not_known(predictor, make_tokens):
    assert_agrees(STUDENT.replace(tokens=make_tokens()), predictor, 20_000)


def test_a_rate_that_is_tuned_on_prompts_is_safe_on_student_tokens():
    experiment = STUDENT.replace(task_cov="linear")
    result = evaluate(experiment, "gradient-descent", versus="zero")
    assert result.difference < -4.5 * result.difference_stderr


def test_a_rate_is_safe_on_the_tokens_that_a_process_makes():
    experiment = Experiment(dim=4, task=iclab.tasks.Autoregressive())
    result = evaluate(
        experiment, "gradient-descent", versus="zero", test_prompts=300_000
    )
    assert result.difference < -4.5 * result.difference_stderr


def test_an_unknown_tail_in_the_test_is_not_passed_over():
    shifted = STUDENT.replace(tokens="gaussian", test_tokens=OwnStudent())
    result = theory(shifted, predictor="best-descent:3")
    assert "rare-prompts" in codes(result)


@pytest.mark.parametrize(
    "predictor",
    ["best-descent:16", "best-descent:128", "gradient-descent:100", "gdpp:5"],
)
def test_deep_predictors_stay_stable_on_rare_prompts(predictor):
    assert_agrees(
        BASE.replace(kernel="exponential:10", noise_var=0.01), predictor, 20_000
    )


def test_an_error_that_rare_prompts_decide_says_so():
    louder = Experiment(dim=5, test_feature_cov="isotropic@3")
    result = theory(louder, predictor="best-descent:8")
    assert "rare-prompts" in result.to_dict()["warning_codes"]
    result = theory(
        BASE.replace(test_feature_cov="isotropic@100"),
        predictor="gradient-descent:5000",
    )
    assert (result.icl_error, result.to_dict()["warning_codes"]) == (
        math.inf,
        ["overflows"],
    )


@pytest.mark.parametrize("predictor", SOFTMAX + DESCENTS)
@pytest.mark.parametrize("nothing", ["task_cov", "feature_cov"])
def test_without_a_signal_the_error_is_the_noise(predictor, nothing):
    result = theory(Experiment(dim=3, **{nothing: "isotropic@0"}), predictor=predictor)
    assert (result.icl_error, result.asymptotic_icl_error) == pytest.approx(
        (0.01, 0.01)
    )


@pytest.mark.parametrize(
    ("predictors", "settings", "reason"),
    [
        (SOFTMAX + DESCENTS, {"task_cov": "linear"}, "--task-cov isotropic"),
        (SOFTMAX + DESCENTS, {"test_task": "relu"}, "--test-task relu"),
        (SOFTMAX + DESCENTS, {"noise": "outliers:0.1"}, "--noise outliers"),
        (SOFTMAX, {"tokens": "uniform"}, "--tokens uniform"),
        (SOFTMAX, {"test_feature_cov": "linear"}, "--test-feature-cov isotropic"),
        (DESCENTS, {"noise_kernel": "ar1:0.5"}, "--noise-kernel"),
        (
            DESCENTS,
            {"test_tokens": "uniform", "test_task_cov": "linear"},
            "--test-task-cov isotropic",
        ),
        (SOFTMAX + DESCENTS, {"context_length": 10**6}, "--no-finite-size"),
    ],
)
def test_what_the_reductions_do_not_cover_is_refused(predictors, settings, reason):
    for predictor in predictors:
        with pytest.raises(InputError, match=reason):
            theory(BASE.replace(**settings), predictor=predictor)


def test_a_limit_that_is_not_known_is_refused():
    assert theory(BASE, predictor="paper-softmax").asymptotic_icl_error is None
    for predictor, settings in (("best-softmax", {}), ("gdpp", {"tokens": "uniform"})):
        with pytest.raises(InputError, match="leave out --no-finite-size"):
            theory(BASE.replace(**settings), predictor=predictor, finite_size=False)


@pytest.mark.parametrize(
    "predictor", ["paper-softmax", "best-softmax", "best-descent", "gdpp"]
)
def test_a_baseline_refuses_training_that_it_cannot_be_tuned_on(predictor):
    with pytest.raises(InputError, match="favour no direction"):
        evaluate(BASE.replace(task_cov="linear"), predictor)


def test_gradient_descent_is_tuned_on_prompts_where_there_is_no_measure():
    experiment = BASE.replace(task_cov="linear", feature_cov="linear")
    assert (
        evaluate(experiment, "gradient-descent:1", versus="one-step").prediction_gap
        < 2e-3
    )


@pytest.mark.parametrize(
    ("kind", "finite_size"),
    [("best-descent", True), ("gdpp", True), ("gradient-descent", False)],
)
def test_design_finds_the_fewest_steps(kind, finite_size):
    experiment = BASE.replace(noise_var=0.001, kernel="exponential:5")
    found = depth(
        experiment, target_error=0.006, predictor=kind, finite_size=finite_size
    )
    fewer, enough = (
        theory(
            experiment, predictor=f"{kind}:{steps}", finite_size=finite_size
        ).icl_error
        for steps in (found.steps - 1, found.steps)
    )
    assert found.floor < found.icl_error == enough <= 0.006 < fewer
    assert (found.reached, found.predictor) == (True, f"{kind}:{found.steps}")


def test_design_says_when_the_floor_forbids_the_target():
    found = depth(BASE, target_error=0.11)
    assert (found.steps, found.reached, found.to_dict()["warning_codes"]) == (
        None,
        False,
        ["below-floor"],
    )
    bayes = evaluate(BASE, "bayes-ridge", test_prompts=20_000)
    assert abs(found.floor - bayes.icl_error) < 4.5 * bayes.icl_stderr


def test_design_says_when_the_target_is_too_deep():
    found = depth(
        Experiment(alpha=1, noise_var=0), target_error=0.001, finite_size=False
    )
    assert (found.reached, found.to_dict()["warning_codes"]) == (False, ["too-deep"])
    assert found.icl_error == pytest.approx(1 / 129, rel=1e-3)
