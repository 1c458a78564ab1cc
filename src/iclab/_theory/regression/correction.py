"""This module corrects a regression's limit for the stated d, to first order in 1/d.

Finite d adds ½ log Z to the log-determinant of the fit, where Z = 1 − A_2 B_2 is the
stability of `RegressionLimit`. The error of the weights is a mixed derivative of that
log-determinant, so each term here is a derivative of ½ log Z. See the end of the
section "Regressions on the context" of the manual's mathematics.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.pointwise import Mask, Pointwise, widened
from iclab._theory.regression.limit import NO_SOURCE, PowerSums, RegressionLimit

# A geometric series whose ratio is this close to 1 has no sum.
_NEARLY_ONE = 1 - 1e-9


class _Response(NamedTuple):
    """This class holds how the fit responds to one source of error: signal or noise.

    Attributes:
        missed: The error of the weights that the source causes in the limit.
        added: What finite d adds to that.
        spread_slope: The slope, in the source, of the variance of the threshold v.
    """

    missed: Pointwise
    added: Pointwise
    spread_slope: Pointwise


def order_ratio(limit: RegressionLimit, dim: int) -> Pointwise:
    """Return the ratio of one order in 1/d to the order before it."""
    return (1 - limit.stability) / (dim * limit.freedom * limit.stability)


class RegressionCorrection:
    """This class holds a regression's error at the stated d.

    Attributes:
        missed: The squared error of the fitted weights.
        icl_error: The mean squared error at the query.
    """

    def __init__(
        self, limit: RegressionLimit, dim: int, rank_gap: Pointwise, is_exact: Mask
    ) -> None:
        """Correct a limit.

        Args:
            limit: The solution for d → ∞.
            dim: The stated d.
            rank_gap: By how many dimensions the ranks of K and Σ differ.
            is_exact: Where the fit recovers the task exactly, and needs no correction.
        """
        self._limit = limit
        self._dim = dim
        self._order_ratio = order_ratio(limit, dim)

        # At finite d, the threshold v has this shift and this variance.
        a = limit.features
        b = limit.tokens
        skew = a.third * b.second - a.second * a.second * b.third
        self._shift = skew / (dim * limit.stability**2)
        self._spread = a.second / (dim * limit.stability)

        self._signal = self._response(limit.signal, NO_SOURCE)
        self._noise = self._response(NO_SOURCE, limit.noise)
        self._noise_added = self._summed_noise_series(rank_gap)
        corrected = limit.missed + self._signal.added + self._noise_added
        self.missed = np.where(is_exact, limit.missed, corrected)

        forecast_added = self._forecast_change() * (self.missed / limit.missed)
        self._forecast_added = np.where(is_exact, 0, forecast_added)
        error = self.missed * limit.unexplained + limit.noise_left
        self.icl_error = limit.modes.scale * (error + self._forecast_added)

    def neglected(self, link_doubt: Pointwise) -> Pointwise:
        """Estimate what the correction leaves out, as a share of the error.

        The argument is the share of the noise's effect that a link puts in doubt.
        """
        limit = self._limit
        # The last term keeps the estimate from vanishing where the others cancel.
        on_weights = (
            np.abs(self._signal.added)
            + np.abs(self._noise_added)
            + self._order_ratio * limit.missed / 4
        )
        first_order = on_weights * limit.unexplained + np.abs(self._forecast_added)
        # The next order is taken to be half as large again as the ratio suggests.
        second_order = 1.5 * self._order_ratio * first_order
        from_link = link_doubt * self._noise.missed * limit.unexplained
        return limit.modes.scale * (second_order + from_link) / self.icl_error

    def _response(self, on_features: PowerSums, on_tokens: PowerSums) -> _Response:
        """Differentiate along a source, given as the sums that it weights."""
        a = self._limit.features
        b = self._limit.tokens
        stability = self._limit.stability
        missed = (on_features.second + a.second * on_tokens.second) / stability
        on_thresholds = b.second * missed + on_tokens.second

        # These are the slopes of A_2, A_3, B_2 and B_3.
        a2_slope = -2 * (a.third * on_thresholds + on_features.third)
        a3_slope = -3 * (a.fourth * on_thresholds + on_features.fourth)
        b2_slope = 2 * (b.third * missed + on_tokens.third)
        b3_slope = 3 * (b.fourth * missed + on_tokens.fourth)

        stability_lost = (a2_slope * b.second + a.second * b2_slope) / stability
        skew_slope = (
            a3_slope * b.second
            + a.third * b2_slope
            - a.second * (2 * a2_slope * b.third + a.second * b3_slope)
        )
        shift_slope = skew_slope / (self._dim * stability * stability)
        spread_slope = (a2_slope + a.second * stability_lost) / (self._dim * stability)
        return _Response(
            missed=missed,
            added=-shift_slope - 2 * self._shift * stability_lost,
            spread_slope=spread_slope,
        )

    def _summed_noise_series(self, rank_gap: Pointwise) -> Pointwise:
        """Sum the noise's terms over all orders, or give NaN where the sum diverges.

        For least squares they are a geometric series. A ridge cuts that series off near
        the interpolation peak.
        """
        noise = self._noise
        cut_off = np.minimum(self._order_ratio * rank_gap, 1)
        ratio = cut_off * noise.added / np.where(noise.missed > 0, noise.missed, np.inf)
        return noise.added / np.where(ratio < _NEARLY_ONE, 1 - ratio, np.nan)

    def _forecast_change(self) -> Pointwise:
        """Return what the fluctuating threshold adds through a correlated query."""
        limit = self._limit
        modes = limit.modes
        count = len(modes.coupling)
        shift = widened(self._shift, 1)
        spread = widened(self._spread, 1)
        weights = limit.mode_weights[..., :count]
        # This is the share of each mode that the fit leaves in its residuals.
        residual = widened(limit.threshold, 1) * limit.mode_resolvent[..., :count]
        forecast_slope = limit.forecast * residual / widened(limit.freedom, 1)

        noise_mismatch = limit.carried_noise - modes.noise_coupling
        through_noise = 2 * (shift - spread * weights) * noise_mismatch
        through_spread = spread * modes.times_noise(forecast_slope)
        spread_slope = widened(self._signal.spread_slope + self._noise.spread_slope, 1)
        missed_change = widened(limit.missed, 1) * (3 * spread * weights - 2 * shift)
        through_weights = residual * modes.coupling * (spread_slope + missed_change)
        terms = forecast_slope * (through_noise + through_spread + through_weights)
        return terms.sum(-1)
