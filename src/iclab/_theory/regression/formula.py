"""This module gives a regression's error, and says where it cannot be trusted.

It follows the section "Regressions on the context" of the manual's mathematics.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    effective_task_covariance,
    feature_covariance,
    task_covariance,
)
from iclab._support.caveats import Caveat
from iclab._theory import scopes
from iclab._theory.finite.findings import NO_CORRECTION, ROUGH, TOLERATED
from iclab._theory.labels import Labels
from iclab._theory.limit_warnings import DIVERGES, NEAR_PEAK
from iclab._theory.links import LINEAR
from iclab._theory.pointwise import Finding, Mask, Pointwise
from iclab._theory.regression.correction import RegressionCorrection, order_ratio
from iclab._theory.regression.limit import FeatureSpectrum, RegressionLimit
from iclab._theory.regression.modes import memory_beyond, modes_of, window_of
from iclab._theory.result import FormulaResult

if TYPE_CHECKING:
    from iclab._predictors.base import Baseline

LONG_MEMORY = Caveat(
    "long-memory",
    "The correlations last longer than a predictor's formula follows them.",
    "Use `evaluate`.",
)

# A quantity below this share of its natural unit is rounding error.
_ROUNDING = 1e-12
# Noisy least squares has an infinite mean within one token of its peak.
_PEAK_WIDTH = 1 + 1e-6
# A window may miss this share of the squared correlations without a warning.
_TOLERATED_MEMORY = 0.01

_NEAR_PEAK = (
    "the regression is near its interpolation peak, or has few degrees of freedom"
)
_DIVERGES_WARNING = DIVERGES(
    "least squares diverges with about as many tokens as features: use a ridge"
)
_POOR_LIMIT_WARNING = NEAR_PEAK(
    f"{_NEAR_PEAK}, where the limit is poor at finite d. Check with `iclab evaluate`"
)
_ROUGH_WARNING = ROUGH(
    f"{_NEAR_PEAK}, where the theory is rough. Check with `iclab evaluate`"
)
_UNSOLVED_WARNING = NO_CORRECTION(
    f"{_NEAR_PEAK}, where the theory has no solution: use `iclab evaluate`"
)


class RegressionErrors(NamedTuple):
    """This class holds a regression's errors at one α, or at an array of them.

    Attributes:
        icl: The ICL error.
        asymptotic: Its limit as d → ∞.
        with_independent_query: The ICL error if the query were independent.
        findings: The warnings, and where each applies.
        neglected: The share of the error by which the correction may be off.
    """

    icl: Pointwise
    asymptotic: Pointwise
    with_independent_query: Pointwise
    findings: list[Finding]
    neglected: Pointwise = np.inf


class Regression:
    """This class is the formula for ridge regression on a distribution of prompts.

    A `penalty` of None asks for the posterior mean. Once the noise is whitened, that is
    the ridge λ = ρ/α on tokens whose covariance is C^½ΣC^½.

    Attributes:
        window: The number of tokens whose correlation matrix is decomposed.
        entries: About how many numbers each point of a curve holds in memory.
    """

    def __init__(self, prompts: PromptDistribution, penalty: float | None) -> None:
        self._prompts = prompts
        self._penalty = penalty
        self._is_posterior = penalty is None
        tasks = effective_task_covariance(prompts)
        self._labels = Labels.of(prompts, tasks.mean_variance)
        if self._is_posterior:
            self._spectrum = FeatureSpectrum.of(tasks.eigenvalues, tasks.eigenvalues)
        else:
            features = feature_covariance(prompts)
            task_variances = task_covariance(prompts).diagonal_in(features)
            signal = self._labels.link.share * features.eigenvalues * task_variances
            self._spectrum = FeatureSpectrum.of(features.eigenvalues, signal)
        self.window = window_of(self._labels, self._is_posterior)
        self.entries = len(self._spectrum.variances) + 2 * self.window

    @property
    def is_noisy_least_squares(self) -> bool:
        """Whether the fit has no penalty, and labels that it cannot fit exactly."""
        return self._penalty == 0 and self._labels.rest_variance > 0

    def result(self, finite_size: bool) -> FormulaResult:
        """Solve the formula at the prompts' own length."""
        errors = self.errors(self._prompts.alpha, finite_size)
        icl_error = float(errors.icl)
        query_gain = 0.0
        if self._prompts.query == "correlated":
            query_gain = float(errors.with_independent_query) - icl_error
        return FormulaResult(
            icl_error=icl_error,
            asymptotic_icl_error=float(errors.asymptotic),
            query_gain=query_gain,
            neglected=float(errors.neglected),
            warnings=tuple(finding.warning for finding in errors.findings),
        )

    # A point that fails ends as NaN, and spoils no other.
    @np.errstate(all="ignore")
    def errors(self, alpha: Pointwise, finite_size: bool) -> RegressionErrors:
        """Solve the formula at each α. The spectrum of K stays that of the prompts."""
        modes = modes_of(self._labels, self._is_posterior)
        noise_var = self._labels.rest_variance
        if not len(self._spectrum.variances):
            # The tokens say nothing, so only the noise is left.
            noise = np.full(np.shape(alpha), noise_var)
            icl = modes.scale * noise
            return RegressionErrors(icl, icl, with_independent_query=noise, findings=[])

        penalty = noise_var if self._penalty is None else alpha * self._penalty
        limit = RegressionLimit(self._spectrum, modes, alpha, penalty, noise_var)
        is_unpenalised = np.equal(penalty, 0)
        fitted_noise = limit.features.second * limit.noise.second
        fits_noise = (noise_var > 0) & (fitted_noise > _ROUNDING * noise_var)
        has_peak = is_unpenalised & fits_noise
        at_peak = has_peak & (limit.stability < _ROUNDING)
        asymptotic = np.where(at_peak, np.inf, limit.icl_error)
        if finite_size:
            return self._corrected(limit, alpha, asymptotic, is_unpenalised, has_peak)
        return self._in_the_limit(limit, asymptotic)

    def _in_the_limit(
        self, limit: RegressionLimit, asymptotic: Pointwise
    ) -> RegressionErrors:
        """Return the limit, with a warning where the next order in 1/d is large."""
        diverges = np.isinf(asymptotic)
        ratio = order_ratio(limit, self._prompts.dim)
        next_term = ratio * limit.modes.scale * limit.missed * limit.unexplained
        allowed = TOLERATED * limit.icl_error + _ROUNDING * self._labels.signal
        unaided = limit.missed + self._labels.rest_variance
        return RegressionErrors(
            icl=asymptotic,
            asymptotic=asymptotic,
            with_independent_query=np.where(diverges, np.inf, unaided),
            findings=self._findings(
                Finding(_DIVERGES_WARNING, diverges),
                Finding(_POOR_LIMIT_WARNING, ~diverges & (next_term > allowed)),
            ),
        )

    def _corrected(
        self,
        limit: RegressionLimit,
        alpha: Pointwise,
        asymptotic: Pointwise,
        is_unpenalised: Mask,
        has_peak: Mask,
    ) -> RegressionErrors:
        """Return the errors at the stated d, with warnings where they are rough."""
        dim = self._prompts.dim
        token_rank = alpha * limit.modes.shares.sum()
        rank_gap = dim * np.abs(token_rank - self._spectrum.rank)
        # With enough tokens, least squares recovers a task from noiseless labels.
        recovers_task = limit.missed <= _ROUNDING * self._labels.signal
        correction = RegressionCorrection(limit, dim, rank_gap, recovers_task)

        diverges = has_peak & (rank_gap < _PEAK_WIDTH)
        is_solved = correction.icl_error >= 0
        icl = np.where(is_solved, correction.icl_error, np.nan)
        icl = np.where(diverges, np.inf, icl)
        neglected = correction.neglected(self._link_doubt(limit.freedom))
        is_exact = recovers_task | (is_unpenalised & self._is_inverse_wishart(alpha))
        is_rough = np.isfinite(icl) & ~is_exact & (neglected > TOLERATED)
        unaided = correction.missed + self._labels.rest_variance
        return RegressionErrors(
            icl=icl,
            asymptotic=asymptotic,
            with_independent_query=np.where(diverges, np.inf, unaided),
            findings=self._findings(
                Finding(_DIVERGES_WARNING, diverges),
                Finding(_ROUGH_WARNING, is_rough),
                Finding(_UNSOLVED_WARNING, np.isnan(icl)),
            ),
            neglected=neglected,
        )

    def _is_inverse_wishart(self, alpha: Pointwise) -> Mask:
        """Say where least squares has the exact moments of an inverse Wishart."""
        if self.window > 1 or not self._labels.has_white_rest:
            return False
        has_flat_spectrum = len(self._spectrum.variances) == 1
        return has_flat_spectrum | (alpha > self._spectrum.rank)

    def _link_doubt(self, freedom: Pointwise) -> Pointwise:
        """Return the share of the noise's effect that a link puts in doubt.

        The formula treats the part of a link that is not linear as noise. Unlike noise,
        that part acts differently along the task than across it.
        """
        labels = self._labels
        if labels.link is LINEAR:
            return 0.0
        _, _, across_task = labels.rest_sums()
        if not across_task > _ROUNDING * labels.signal:
            return 0.0
        rank = self._spectrum.rank
        k2 = labels.tokens.moments().k2
        along_task, _, _ = labels.fluctuations()
        absorbed = 2 * (freedom / rank) * k2 * labels.link.growth.signal_slope
        difference = labels.signal * np.abs(along_task - k2 - absorbed)
        return difference / (2 * across_task * rank * self._prompts.dim)

    def _findings(self, *candidates: Finding) -> list[Finding]:
        """Keep the findings that apply anywhere, and add any about a long memory."""
        findings = [finding for finding in candidates if np.any(finding.where)]
        beyond = memory_beyond(self._labels, self.window)
        if beyond > _TOLERATED_MEMORY:
            warning = LONG_MEMORY(
                f"{beyond:.0%} of the squared correlations lie beyond "
                f"{self.window // 2:,} lags, and the theory extrapolates from "
                f"{self.window:,} tokens. Check with `iclab evaluate`"
            )
            findings.append(Finding(warning, True))
        return findings


def penalty_of(baseline: "Baseline") -> float | None:
    """Return the `penalty` that `Regression` takes for one of the three baselines."""
    # The baselines are slow to load, and the Bayes floor needs none of them.
    from iclab.baselines import BayesRidge, Ridge

    if isinstance(baseline, BayesRidge):
        return None
    return baseline.penalty if isinstance(baseline, Ridge) else 0.0


def check(experiment: Experiment, baseline: "Baseline", finite_size: bool) -> None:
    """Refuse an experiment that the baseline's formula does not cover."""
    scope = scopes.BAYES if penalty_of(baseline) is None else scopes.RIDGE
    scope.check(experiment)


def predict(
    experiment: Experiment, baseline: "Baseline", finite_size: bool
) -> FormulaResult:
    """Solve the baseline's formula on the experiment's test prompts."""
    return Regression(experiment.test, penalty_of(baseline)).result(finite_size)
