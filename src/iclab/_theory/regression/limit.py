"""This module gives a regression's error in the limit d → ∞.

It follows the section "Regressions on the context" of the manual's mathematics. With s
the eigenvalues of the features' covariance Σ, and μ those of the tokens' correlation K,
the threshold u of the features and the threshold v of the positions solve

    df = tr[Σ/(Σ + u)] = α mean[μ/(μ + v)] = αλ/(uv)

where df counts the fit's degrees of freedom, as a share of d.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.pointwise import Pointwise, widened
from iclab._theory.regression.modes import Modes
from iclab._theory.roots import increasing_root

# Least squares is solved as a ridge of this share of the features' mean variance.
_VANISHING_PENALTY = 1e-30
# Two ranks, as shares of d, that differ by less than this are equal.
_EQUAL_RANKS = 1e-12
_ROOT_TOLERANCE = 1e-11


class FeatureSpectrum(NamedTuple):
    """This class holds the distinct eigenvalues of Σ that are not 0.

    Attributes:
        variances: The eigenvalues s.
        shares: The share of the d directions that has each.
        signal: The part of the labels' variance that comes from those directions.
    """

    variances: np.ndarray
    shares: np.ndarray
    signal: np.ndarray

    @classmethod
    def of(cls, variances: np.ndarray, signal: np.ndarray) -> "FeatureSpectrum":
        """Group the directions that have the same variance."""
        dim = len(variances)
        kept = variances > 0
        distinct, groups, counts = np.unique(
            variances[kept], return_inverse=True, return_counts=True
        )
        return cls(distinct, counts / dim, np.bincount(groups, signal[kept]) / dim)

    @property
    def rank(self) -> float:
        """The rank of Σ, as a share of d."""
        return self.shares.sum()


class PowerSums(NamedTuple):
    """This class holds weighted sums of the second to fourth powers of a spectrum."""

    second: Pointwise
    third: Pointwise
    fourth: Pointwise


NO_SOURCE = PowerSums(0.0, 0.0, 0.0)


class RegressionLimit:
    """This class solves a regression in the limit, at one α or at an array of them.

    With x = s/(s + u) and y = μ/((μ + v) df), the error is built from four kinds of
    `PowerSums`. The first two are A_n = tr[xⁿ] and B_n = α mean[yⁿ].

    Attributes:
        modes: The context.
        threshold: The threshold v of the positions.
        freedom: The degrees of freedom df.
        mode_resolvent: The value 1/(μ + v) for each mode.
        mode_weights: The value y for each mode.
        features: The sums A_n.
        tokens: The sums B_n.
        signal: The sums A_n, weighted by the signal that the penalty shrinks away.
        noise: The sums B_n, weighted by each mode's noise over its variance.
        stability: The denominator Z = 1 − A_2 B_2. It is 0 at the interpolation peak.
        missed: The squared error E of the fitted weights, as a fresh query sees it.
        forecast: The weights p = (K + v)⁻¹k, by which the context's residuals forecast
            the query's.
        carried_noise: The vector N p.
        unexplained: The share of `missed` that this forecast leaves.
        noise_left: The variance of the query's noise that it leaves.
    """

    def __init__(
        self,
        spectrum: FeatureSpectrum,
        modes: Modes,
        alpha: Pointwise,
        penalty: Pointwise,
        noise_var: float,
    ) -> None:
        """Solve for the thresholds. The argument `penalty` is the product αλ."""
        self.modes = modes
        u, v = _thresholds(spectrum, modes, alpha, penalty)
        self.threshold = v
        self._sum_over_spectra(spectrum, alpha, u, v)
        leak = self.signal.second + self.features.second * self.noise.second
        self.missed = leak / self.stability
        self._forecast_query(noise_var)

    @property
    def icl_error(self) -> Pointwise:
        """The mean squared error at the query."""
        return self.modes.scale * (self.missed * self.unexplained + self.noise_left)

    def _sum_over_spectra(
        self, spectrum: FeatureSpectrum, alpha: Pointwise, u: Pointwise, v: Pointwise
    ) -> None:
        """Compute the degrees of freedom, the stability and the four `PowerSums`."""
        modes = self.modes
        s = spectrum.variances
        mu = modes.variances
        feature_resolvent = 1 / (s + widened(u, 1))
        self.mode_resolvent = 1 / (mu + widened(v, 1))
        x = s * feature_resolvent
        self.freedom = x @ spectrum.shares
        self.mode_weights = mu * self.mode_resolvent / widened(self.freedom, 1)

        # Z is built from 1 − df2/df on either side, which avoids cancellation near 0.
        feature_sum = (s * feature_resolvent**2) @ spectrum.shares
        token_sum = (mu * self.mode_resolvent**2) @ modes.shares
        feature_slack = u * feature_sum / self.freedom
        token_slack = alpha * v * token_sum / self.freedom
        self.stability = feature_slack + token_slack - feature_slack * token_slack

        x_powers = [x**power for power in (2, 3, 4)]
        y_powers = [widened(alpha, 1) * self.mode_weights**n for n in (2, 3, 4)]
        signal_weights = spectrum.signal / s**2
        noise_weights = modes.shares * modes.noise / mu
        self.features = PowerSums(*[each @ spectrum.shares for each in x_powers])
        self.tokens = PowerSums(*[each @ modes.shares for each in y_powers])
        self.signal = PowerSums(*[u * u * (each @ signal_weights) for each in x_powers])
        self.noise = PowerSums(*[each @ noise_weights for each in y_powers])

    def _forecast_query(self, noise_var: float) -> None:
        modes = self.modes
        count = len(modes.coupling)
        forecast = modes.coupling * self.mode_resolvent[..., :count]
        self.forecast = forecast
        self.carried_noise = modes.times_noise(forecast)
        token_terms = forecast * (
            modes.variances[:count] * forecast - 2 * modes.coupling
        )
        noise_terms = forecast * (self.carried_noise - 2 * modes.noise_coupling)
        self.unexplained = (modes.query_variance + token_terms.sum(-1)).clip(0)
        self.noise_left = noise_var + noise_terms.sum(-1)


def _thresholds(
    spectrum: FeatureSpectrum, modes: Modes, alpha: Pointwise, penalty: Pointwise
) -> tuple[Pointwise, Pointwise]:
    """Return the thresholds u and v, for the product αλ = `penalty`."""
    s = spectrum.variances
    mu = modes.variances
    token_rank = alpha * modes.shares.sum()
    feature_mean = s @ spectrum.shares / spectrum.rank
    token_mean = mu @ modes.shares / modes.shares.sum()
    penalty = np.maximum(penalty, _VANISHING_PENALTY * feature_mean)
    has_equal_ranks = np.abs(token_rank - spectrum.rank) < _EQUAL_RANKS

    def freedom_at(u: Pointwise) -> Pointwise:
        return (s / (s + widened(u, 1))) @ spectrum.shares

    def excess_freedom(log_u: Pointwise) -> Pointwise:
        """Return the positions' degrees of freedom less those of the features."""
        u = np.exp(log_u)
        freedom = freedom_at(u)
        v = penalty / (u * freedom)
        mode_resolvent = 1 / (mu + widened(v, 1))
        excess = alpha * ((mu * mode_resolvent) @ modes.shares) - freedom
        if not np.any(has_equal_ranks):
            return excess
        # When both sides are nearly full, their unused parts keep more digits.
        unused_features = u * ((1 / (s + widened(u, 1))) @ spectrum.shares)
        unused_tokens = alpha * v * (mode_resolvent @ modes.shares)
        is_nearly_full = has_equal_ranks & (freedom > spectrum.rank / 2)
        return np.where(is_nearly_full, unused_features - unused_tokens, excess)

    load = penalty / (feature_mean * token_mean)
    u = _flat_threshold(feature_mean, spectrum.rank, token_rank, load)
    if len(s) > 1 or len(mu) > 1:
        u = np.exp(increasing_root(excess_freedom, np.log(u), _ROOT_TOLERANCE))
    return u, penalty / (u * freedom_at(u))


def _flat_threshold(
    feature_mean: float, rank: float, token_rank: Pointwise, load: Pointwise
) -> Pointwise:
    """Return u for two flat spectra, where the equations reduce to a quadratic.

    The `load` is the penalty over the product of the two mean variances.
    """
    surplus = token_rank - rank + load
    root = np.hypot(surplus, 2 * np.sqrt(load * rank))
    # This is rank − df. Each branch is the form of the root that does not cancel.
    unused = np.where(
        surplus > 0, 2 * load * rank / (root + abs(surplus)), (root + abs(surplus)) / 2
    )
    # The threshold is the mean variance times the unused over the used freedom, and
    # the used freedom is 2 · rank · token_rank / total.
    total = rank + token_rank + load + root
    return feature_mean * unused * total / (2 * rank * token_rank)
