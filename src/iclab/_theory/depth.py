"""The error of descent at any depth, from the spectral measure of `_predictors/spectral.py`.

At finite d the measure is sampled. As d → ∞ it has a density, which is found here.
"""

import math
from functools import cached_property, lru_cache

import numpy as np

from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    task_covariance,
    token_correlation,
)
from iclab._experiment.scope import Scope
from iclab._predictors import spectral
from iclab._predictors.descent import MEASURED, Descent, Steps, fitted
from iclab._predictors.spectral import Measure
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.records import Caveat
from iclab._theory.prediction import (
    FormulaAnswer,
    FormulaEstimate,
    query_gain,
    sample_until_precise,
)

RARE_PROMPTS = Caveat(
    "rare-prompts",
    "Much of a predictor's error comes from prompts that few tests meet.",
    "Take fewer steps, and expect a sampled test to show less.",
)
SHORT_WINDOW = Caveat(
    "short-window",
    "The limit of a descent takes the kernel's spectrum from a short window.",
    "Drop `--no-finite-size`.",
)

_SCOPE = Scope(
    "the theory of descent", "iclab evaluate --predictor gradient-descent", **MEASURED
)
_RARE = 1e-4
_WINDOW = 1024
_NODES = 400


def check(experiment: Experiment, baseline: Descent, finite_size: bool) -> None:
    _SCOPE.check(experiment)
    train, test = experiment.train, experiment.test
    for key, prompts in (("task_cov", train), ("test_task_cov", test)):
        is_averaged = key == "test_task_cov" and spectral.is_rotation_invariant(test)
        if not (is_averaged or spectral.is_isotropic(task_covariance(prompts))):
            raise InputError(
                f"{_SCOPE.name} needs {checks.flag(key)} isotropic. It takes any --test-task-cov only with "
                f"Gaussian, isotropic test tokens and an independent or correlated query: "
                f"use {_SCOPE.instead}"
            )
        if finite_size:
            spectral.check_can_be_sampled(prompts)
    if not (finite_size or _has_limit(experiment)):
        raise InputError(
            "the limit of descent is known for Gaussian tokens, an isotropic --feature-cov, and an "
            "independent or correlated query: leave out --no-finite-size"
        )


def _has_limit(experiment: Experiment) -> bool:
    return spectral.is_rotation_invariant(
        experiment.train
    ) and spectral.is_rotation_invariant(experiment.test)


def predict(
    experiment: Experiment, baseline: Descent, finite_size: bool
) -> FormulaAnswer:
    depths = Depths(experiment, finite_size)
    steps, found = depths.solved(baseline)
    limit, length = None, None
    if _has_limit(experiment):
        limit = (
            Depths(experiment, False).solved(baseline)[1].error
            if finite_size
            else found.error
        )
        length = _effective_length(experiment.train, baseline)
    return FormulaAnswer(
        icl_error=found.error,
        icl_stderr=found.stderr,
        asymptotic_icl_error=limit,
        query_gain=query_gain(
            experiment,
            found,
            lambda each: Depths(each, finite_size).solved(baseline)[1],
        ),
        effective_length=length,
        fitted=steps.named(),
        warnings=found.warnings,
    )


class Depths:
    """An experiment's two measures, which serve every descent and every depth."""

    def __init__(self, experiment: Experiment, finite_size: bool) -> None:
        self._train, self._test, self._finite_size = (
            experiment.train,
            experiment.test,
            finite_size,
        )
        self._samples: dict[int, spectral.Sample] = {}

    @cached_property
    def _training(self) -> Measure:
        return (
            spectral.training_measure(self._train)
            if self._finite_size
            else _limit_of(self._train)
        )

    def solved(self, baseline: Descent) -> tuple[Steps, FormulaEstimate]:
        steps = fitted(baseline, self._training)
        return steps, self._error(steps)

    def floor(self) -> FormulaEstimate:
        """The error of the best p for the test, which is ridge regression."""
        return self._error(None)

    def _error(self, steps: Steps | None) -> FormulaEstimate:
        def losses(measure: Measure) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                response = (
                    measure.best_response()
                    if steps is None
                    else steps.response(measure.values)
                )
                return np.nan_to_num(
                    measure.losses(response), nan=math.inf, posinf=math.inf
                ).sum(-1)

        if not self._finite_size:
            error = self._test.noise_var + float(losses(_limit_of(self._test)))
            return FormulaEstimate(
                error, None, _window_warnings(self._train, self._test)
            ).checked()

        def estimate(batches: int) -> FormulaEstimate:
            if batches not in self._samples:
                self._samples[batches] = spectral.sample(self._test, "score", batches)
            drawn = self._samples[batches]
            each = losses(drawn.measure(self._test, spectral.SCORED_RARITY))
            return _controlled_mean(each, drawn, self._test.noise_var)

        signal = (
            task_covariance(self._test).mean_variance
            * feature_covariance(self._test).mean_variance
        )
        return sample_until_precise(lambda batches: estimate(batches).checked(), signal)


def _controlled_mean(
    shares: np.ndarray, drawn: spectral.Sample, noise_var: float
) -> FormulaEstimate:
    """From each prompt's share of the error, less what the known moments of S explain of them."""
    if not 0 < (total := float(shares.sum())) < math.inf:
        return FormulaEstimate(noise_var + total, 0.0 if total == 0 else None)
    count = len(shares)
    design = np.column_stack([np.ones(count), drawn.controls])
    solution = np.linalg.lstsq(design, count * shares / total)[0]
    left = count * shares / total - design @ solution
    stderr = total * math.sqrt(left @ left / (count - design.shape[1]) / count)
    error, warnings = noise_var + total * max(float(solution[0]), 0.0), []
    if (rare := shares[drawn.rarities() < _RARE].sum() / (noise_var + total)) > 0.1:
        text = (
            f"{rare:.0%} of the error comes from prompts rarer than one in {1 / _RARE:,.0f}, on which the "
            "steps overshoot, so `iclab evaluate` will mostly show less. Prompts rarer than one in "
            f"{1 / spectral.SCORED_RARITY:,.0f} are left out"
        )
        warnings.append(RARE_PROMPTS(text))
    return FormulaEstimate(error, stderr, tuple(warnings))


def _windowed(prompts: PromptDistribution) -> TokenCorrelation:
    """The spectrum of a stationary kernel settles once the context is long."""
    correlation = token_correlation(prompts)
    if (arrays := correlation.arrays()).is_white:
        return (
            correlation._replace(length=1)
            if isinstance(arrays, StationaryArrays)
            else correlation
        )
    is_long = isinstance(arrays, StationaryArrays) and correlation.length > _WINDOW
    return correlation._replace(length=_WINDOW) if is_long else correlation


def _window_warnings(*distributions: PromptDistribution) -> tuple[str, ...]:
    for prompts in distributions:
        whole, seen = (
            each.arrays().low_moments()[2]
            for each in (token_correlation(prompts), _windowed(prompts))
        )
        if seen < 0.98 * whole:
            text = (
                f"the limit takes the kernel's spectrum from {_WINDOW:,} tokens, which miss "
                f"{1 - seen / whole:.0%} of the squared correlations. Check with `iclab evaluate`"
            )
            return (SHORT_WINDOW(text),)
    return ()


def _limit_of(prompts: PromptDistribution) -> Measure:
    values, masses = _limit(_windowed(prompts), prompts.alpha)
    scale = feature_covariance(prompts).mean_variance
    return Measure.of(prompts, scale * values, scale * masses)


@lru_cache(maxsize=256)
def _limit(
    correlation: TokenCorrelation, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    variances, couplings = spectral.kernel_modes(correlation)
    return _density(variances, 1 / correlation.length, couplings, alpha)


def _density(
    variances: np.ndarray,
    share: float,
    couplings: np.ndarray,
    alpha: float,
    nodes: int = _NODES,
) -> tuple[np.ndarray, np.ndarray]:
    """A quadrature rule for M as d → ∞, given the eigenvalues μ of K, each a `share` of ℓ.

    With ω = −1/δ = x + iy, the resolvent's equation is λ = ω/α + mean μω/(ω − μ). It is real, and M has mass,
    where y > 0 solves mean μ²/|ω − μ|² = 1/α. So the support is followed along x, and has exact edges.
    """
    pulls = alpha * share * variances**2
    x, widths = _abscissae(variances, pulls, nodes)
    offsets = x[:, None] - variances
    squares = offsets**2
    heights = np.maximum(
        (pulls - squares).max(1), 1e-30 * x**2 + 1e-300
    )  # y², from below
    for _ in range(50):  # Newton's method on a concave function
        inverse = 1 / (squares + heights[:, None])
        total, curvature = inverse @ pulls, inverse**2 @ pulls
        heights += (step := total * (total - 1).clip(0) / curvature)
        if np.all(step <= 1e-11 * heights):
            break
    modulus = x * x + heights
    values = modulus * share * (inverse @ variances)
    stretch = 2 * (
        heights * curvature + ((offsets * inverse**2) @ pulls) ** 2 / curvature
    )  # α dλ/dx
    aid = 1 + ((x[:, None] + offsets) * inverse) @ couplings
    masses = (np.sqrt(heights) / modulus * aid * stretch * widths / np.pi).clip(0)
    if (rank := alpha * share * len(variances)) >= 1 - 1e-12:
        return values, masses / masses.sum()
    if not couplings.any():
        masses *= rank / masses.sum()
    return np.append(values, 0.0), np.append(
        masses, max(0.0, 1 - masses.sum())
    )  # too few tokens span too little


def _edges(
    variances: np.ndarray, pulls: np.ndarray, modes: np.ndarray, direction: int
) -> np.ndarray:
    """Outwards from each of these eigenvalues, the x where Σ pulls/(x − μ)² falls to 1, or NaN."""
    bounded = np.concatenate([[-np.inf], variances, [np.inf]])
    x, beyond = (
        variances[modes] + direction * np.sqrt(pulls[modes]),
        bounded[modes + 1 + direction],
    )
    for _ in range(
        60
    ):  # Newton's method on its inverse root, which is concave between eigenvalues
        x[~(direction * (beyond - x) > 0)] = np.nan
        inverse = 1 / (x[:, None] - variances)
        total, slope = inverse**2 @ pulls, (inverse**2 * inverse) @ pulls
        step = (
            total
            * (np.sqrt(total) - 1)
            / np.where(direction * slope > 0, slope, np.nan)
        )
        x += step
        if not np.any(np.abs(step) > 1e-13 * variances[modes]):
            break
    return x


def _abscissae(
    variances: np.ndarray, pulls: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Points x and their widths, crowded towards the edges of each band and towards small eigenvalues."""
    roots = np.cbrt(pulls)
    apart = np.flatnonzero(
        (roots[:-1] + roots[1:]) ** 3 < np.diff(variances) ** 2
    )  # a gap needs this much
    ends = _edges(variances, pulls, np.append(apart, len(variances) - 1), 1)
    starts = _edges(variances, pulls, np.append(0, apart + 1), -1)
    is_gap = ends[:-1] < starts[1:]
    ends, starts = ends[np.append(is_gap, True)], starts[np.append(True, is_gap)]
    firsts = np.append(0, apart[is_gap] + 1)
    sizes = np.diff(firsts, append=len(variances)) / len(variances)
    points, widths = [], []
    for start, end, least, size in zip(
        starts, ends, variances[firsts], sizes, strict=True
    ):
        count = 24 + int(
            nodes * max(size, math.sqrt((end - start) / (ends[-1] - starts[0])))
        )
        angles = np.pi * (np.arange(count) + 0.5) / count
        unit = max(least, 1e-6 * (end - start))
        low, high = (math.asinh(edge / unit) for edge in (start, end))
        places = low + (high - low) * np.sin(angles / 2) ** 2
        points.append(unit * np.sinh(places))
        widths.append(
            unit * np.cosh(places) * (high - low) * np.sin(angles) * np.pi / (2 * count)
        )
    return np.concatenate(points), np.concatenate(widths)


def _effective_length(prompts: PromptDistribution, baseline: Descent) -> float | None:
    """The independent tokens with which it has the same error, in the limit and for an independent query."""
    from scipy.optimize import brentq

    if token_correlation(prompts).arrays().is_white:
        return float(prompts.context_length)
    own, scale = (
        _limit_of(prompts.replace(query="independent")),
        feature_covariance(prompts).mean_variance,
    )

    def log_odds(measure: Measure) -> float:
        """Of the signal that is missed against that which is found: nearly linear in log α."""
        missed = measure.losses(
            fitted(baseline, measure).response(measure.values)
        ).sum()
        missed /= measure.task_var * scale
        return math.log(max(missed, 1e-300) / max(1 - missed, 1e-300))

    if (
        not own.task_var * scale or abs(goal := log_odds(own)) > 25
    ):  # both are lost in rounding
        return None

    @lru_cache
    def gap(log_alpha: float) -> float:
        values, masses = _density(
            np.ones(1), 1.0, np.zeros(1), math.exp(log_alpha), 136
        )
        return (
            log_odds(
                own._replace(
                    values=scale * values,
                    masses=scale * masses,
                    alpha=math.exp(log_alpha),
                )
            )
            - goal
        )

    # One step has ℓ/k2, and more steps have more, up to about ℓ.
    low, high = (
        math.log(
            prompts.alpha / token_correlation(prompts).arrays().low_moments()[2] / 1.5
        ),
        math.log(prompts.alpha * 1.01),
    )
    return (
        prompts.dim * math.exp(brentq(gap, low, high, xtol=1e-3))
        if gap(low) > 0 > gap(high)
        else None
    )
