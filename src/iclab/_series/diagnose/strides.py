"""This module says whether to space the rows of a window, and which strides to avoid.

A window with the *stride* s takes every sth row, and has ℓ rows (`length`) in all. The
tests are the last two of the section "Findings" in docs/worth.md.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from iclab._series.diagnose.whitening import Whitened
from iclab._series.facts import row_count

_LONGEST_STRIDE = 64
# A stride meets a season if it has under this share of its neighbours' length. The
# measured length is noisier than the law's, so it must dip deeper.
_LAW_DIP = 0.8
_ONE_STEP_DIP = 0.65
# A stride is good enough with this share of the best length.
_GOOD_ENOUGH = 0.8
# A gain must reach the first of these numbers of standard errors. A dip is sought at
# every stride, so it must reach more.
_GAIN_ERRORS = 3
_DIP_ERRORS = 5

_SCOPE = (
    "This holds for synthetic tasks only: for a real target, choose the context with "
    "`iclab backtest`."
)


class StrideCurve(NamedTuple):
    """This class holds one kind of length at the strides 1, 2, 3 and so on.

    Attributes:
        context_length: ℓ.
        lengths: The equivalent length at each stride.
        stderrs: The standard error of `k2` at each stride.
    """

    context_length: int
    lengths: np.ndarray
    stderrs: np.ndarray

    @property
    def k2(self) -> np.ndarray:
        """ℓ over each length, which is about the law's k2."""
        return self.context_length / self.lengths

    def dips(self, depth: float) -> np.ndarray:
        """Return the strides with under `depth` of their two neighbours' length."""
        k2 = self.k2
        inner = k2[1:-1]
        around = np.sqrt(k2[:-2] * k2[2:])
        is_deep = depth * inner > around
        is_clear = inner - around > _DIP_ERRORS * self.stderrs[1:-1]
        inner_strides = np.arange(2, len(k2))
        return inner_strides[is_deep & is_clear]

    def choice(self, strides: list[int]) -> int:
        """Return the shortest of these strides that has most of their best length.

        Return 1 if its gain over consecutive rows may be chance.
        """
        lengths = self.lengths[np.array(strides) - 1]
        is_good_enough = lengths >= _GOOD_ENOUGH * lengths.max()
        stride = strides[is_good_enough.argmax()]
        gain = self.k2[0] - self.k2[stride - 1]
        stderr = math.hypot(self.stderrs[0], self.stderrs[stride - 1])
        return stride if gain > _GAIN_ERRORS * stderr else 1

    def is_noisy_at(self, stride: int) -> bool:
        """Return whether chance could account for the whole of k2 at this stride."""
        return _GAIN_ERRORS * self.stderrs[stride - 1] > self.k2[stride - 1]


def longest_stride(rows: int, length: int) -> int:
    """Return the longest stride to try. A window may span half of the complete rows."""
    return max(1, min(_LONGEST_STRIDE, rows // (2 * length)))


def stride_curves(
    record: Whitened, length: int, law: Sequence[float], one_step: Sequence[float]
) -> tuple[StrideCurve, StrideCurve]:
    """Return the law's lengths and the one-step lengths, with their standard errors.

    The errors are those of d Gaussian columns, by Bartlett's formula. At one lag, c(t)
    has the variance k2/(d · pairs), and the fourth moment has at most the variance
    k2/(pairs · d(d + 1)/2).
    """
    dim = record.dim
    rows = len(record.z)
    strides = np.arange(1, len(law) + 1)
    # This is the number of pairs of complete rows at a typical lag of the window.
    pairs = record.complete**2 / rows * (1 - strides * length / (3 * rows))

    k2 = length / law[0]
    law_gain = _gain_of_window_sum(k2, length, strides)
    law_stderrs = law_gain * math.sqrt(2) * k2 / (dim * pairs)

    # A season of steady amplitude raises the law's k2, but adds no error here.
    steady_k2 = length / max(law[0], one_step[0])
    stderrs_at_lag = np.sqrt(2 * steady_k2 / (dim * (dim + 1) * pairs))
    one_step_stderrs = _gain_of_window_sum(steady_k2, length, strides) * stderrs_at_lag
    return (
        StrideCurve(length, np.array(law), law_stderrs),
        StrideCurve(length, np.array(one_step), one_step_stderrs),
    )


def _gain_of_window_sum(k2: float, length: int, strides: np.ndarray) -> np.ndarray:
    """Return the standard error of the sum k2, in units of that of one of its terms.

    The sum has each of ℓ lags twice, with weights whose mean square is 1/3. Lags that
    lie closer than k2 err together.
    """
    return 2 * np.sqrt(length / 3 * np.maximum(1, k2 / strides))


def seasonal_strides(law: StrideCurve, one_step: StrideCurve) -> list[int]:
    """Return the strides that meet a season, by either kind of length."""
    return np.union1d(law.dips(_LAW_DIP), one_step.dips(_ONE_STEP_DIP)).tolist()


def recommend_stride(
    law: StrideCurve,
    one_step: StrideCurve,
    *,
    seasonal: Sequence[int],
    longest: int,
    law_is_off: bool,
) -> tuple[int, str]:
    """Return the stride to use, up to `longest`, and the recommendation in words.

    The one-step length chooses. Where it is too noisy for that, the law chooses, unless
    the law is off for this series.
    """
    if longest == 1:
        return 1, (
            "The record is too short to try spacing the rows. For a real target, try "
            "`iclab backtest`."
        )
    allowed = [stride for stride in range(1, longest + 1) if stride not in seasonal]
    curve = one_step
    name = "one-step length"
    stride = one_step.choice(allowed)
    if not law_is_off and (stride == 1 or one_step.is_noisy_at(stride)):
        curve = law
        name = "length by the law"
        stride = law.choice(allowed)

    if stride == 1:
        return 1, (
            f"Keep consecutive rows: to take them up to {longest} apart gains little, "
            f"or no more than chance explains. {_SCOPE}"
        )
    span = (curve.context_length - 1) * stride + 1
    return stride, (
        f"If the history allows it, take rows {stride} apart: the window then spans "
        f"{span:,} rows, and its {name} is {row_count(curve.lengths[stride - 1])} "
        f"rows in place of {row_count(curve.lengths[0])}. {_SCOPE}"
    )
