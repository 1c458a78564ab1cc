"""This module judges whether the law holds for a series, and if not, why.

It compares the law's length with the measured one-step length, as the section
"Findings" of docs/worth.md describes. A window has ℓ rows (`length`).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from iclab._series.diagnose.moments import FourthMoments, Law, is_short
from iclab._series.diagnose.twins import is_beyond_chance, lawful_twins, phase_twins
from iclab._series.diagnose.unusual import UnusualWindows, fourth_powers
from iclab._series.diagnose.whitening import Whitened
from iclab._support.caveats import Caveat
from iclab._support.wording import rounded

LAW_FAILS = Caveat(
    "law-fails",
    "The law and a series' measured length differ over twofold, beyond chance.",
    "Trust the measured length.",
)
EVEN_WINDOWS = Caveat(
    "even-windows",
    "A series' windows are as even as random rows, or more so.",
    "Read the length as the whole window.",
)

# The law holds if the two lengths agree within the first factor. It fails if they
# differ by over the second, and in between it holds roughly.
_AGREEMENT = 1.25
_DISAGREEMENT = 2
# An agreement is firm if the one-step length's interval spans at most this factor.
_FIRM_INTERVAL = 2


class LawVerdict(NamedTuple):
    """This class holds the verdict on the law.

    Attributes:
        sentence: The verdict in words.
        warnings: Any warnings that go with it.
        law_is_off: Whether the law misses the one-step length, beyond chance.
    """

    sentence: str
    warnings: list[str]
    law_is_off: bool


class _TwoLengths(NamedTuple):
    """This class holds the law's length, and the one-step length before it is cut."""

    law: float
    one_step: float

    @property
    def skewless_ratio(self) -> float:
        """The cube root of their ratio.

        The ratio is like a χ² variable, whose cube root is nearly normal.
        """
        return (self.law / self.one_step) ** (1 / 3)

    def gap(self, length: int) -> float:
        """Return the logarithm of the law's length over the one-step one, cut at ℓ."""
        return math.log(self.law / min(self.one_step, length))


@dataclass(frozen=True, kw_only=True)
class LawTrial:
    """This class holds what was measured on a record, and judges the law by it.

    Attributes:
        record: The whitened rows.
        law: Their correlations.
        moments: Their fourth moments.
        interval: The one-step length's interval, before it is cut at ℓ.
        unusual: The scores of the record's windows.
        length: ℓ.
        noise_var: The variance of the label noise.
        seed: The seed of the twins.
    """

    record: Whitened
    law: Law
    moments: FourthMoments
    interval: tuple[float, float]
    unusual: UnusualWindows
    length: int
    noise_var: float
    seed: int

    def verdict(self) -> LawVerdict:
        """Return whether the law holds, does not hold, or the record cannot tell."""
        gap = self._lengths.gap(self.length)
        factor = math.exp(abs(gap))
        warnings = self._evenness_warnings()
        if abs(gap) <= math.log(_AGREEMENT):
            return LawVerdict(self._agreement_sentence(), warnings, law_is_off=False)
        if not self._differs_beyond_chance:
            sentence = (
                "The record cannot tell whether the law holds: the two lengths differ "
                f"{factor:.1f} times, as they do by chance in Gaussian records this "
                "short. The law's is the steadier estimate."
            )
            return LawVerdict(sentence, warnings, law_is_off=False)

        judgement = "holds only roughly"
        if abs(gap) > math.log(_DISAGREEMENT):
            judgement = "does not hold"
            warnings = [self._failure_warning(), *warnings]
        if gap > 0:
            direction = "overstates"
            cause = self._why_overstated(gap)
        else:
            direction = "understates"
            cause = self._why_understated()
        sentence = (
            f"The law {judgement} for this series: it {direction} the one-step length "
            f"{factor:.1f} times, likely because {cause}."
        )
        return LawVerdict(sentence, warnings, law_is_off=True)

    @cached_property
    def _lengths(self) -> _TwoLengths:
        """The two lengths of the record itself."""
        return self._lengths_from(self.law, self.moments)

    def _lengths_from(self, law: Law, moments: FourthMoments) -> _TwoLengths:
        return _TwoLengths(
            law=law.length(self.length, self.noise_var),
            one_step=moments.length(self.length, self.noise_var),
        )

    def _lengths_of_twin(self, twin: Whitened) -> _TwoLengths:
        reach = self.length - 1
        law = Law.measure(twin, reach)
        return self._lengths_from(law, FourthMoments.measure(twin, reach))

    @cached_property
    def _differs_beyond_chance(self) -> bool:
        """Whether the two lengths differ more than in twins for which the law holds."""
        if self.moments.spread == 0:
            # No Gaussian record takes only two values.
            return True
        # The test is one-sided, in the direction in which the record's lengths differ.
        sign = math.copysign(1, self._lengths.law - self._lengths.one_step)
        k2 = self.law.k2(self.length)
        twins = lawful_twins(
            self.record, self.law.correlations, k2, self.length, self.seed
        )
        ratios = (sign * self._lengths_of_twin(twin).skewless_ratio for twin in twins)
        return is_beyond_chance(sign * self._lengths.skewless_ratio, ratios)

    def _evenness_warnings(self) -> list[str]:
        """Warn if the windows are as even as random rows, or clearly more even."""
        if self.moments.spread == 0:
            text = (
                "the series takes two values equally often, so any window is as good "
                "as random rows"
            )
            return [EVEN_WINDOWS(text)]
        one_step = self._lengths.one_step
        low, _ = self.interval
        is_even = low > self.length and one_step / _AGREEMENT > self.length
        if not (is_even and self._differs_beyond_chance):
            return []
        text = (
            "windows are more even than random rows, as in a periodic signal: the "
            f"one-step length of {rounded(one_step)} is shown as {self.length}"
        )
        return [EVEN_WINDOWS(text)]

    def _agreement_sentence(self) -> str:
        """Return that the law holds, and how far the record can tell."""
        low, high = self.interval
        is_wide = min(high, self.length) > _FIRM_INTERVAL * low
        scope = "for this series"
        if is_wide or is_short(self.record, self.length, self.law.k2(self.length)):
            scope = "as far as so short a record can tell"
        return (
            f"The law holds {scope}: it is within {_AGREEMENT - 1:.0%} of the one-step "
            "length."
        )

    def _failure_warning(self) -> str:
        law = rounded(self._lengths.law)
        one_step = rounded(min(self._lengths.one_step, self.length))
        return LAW_FAILS(
            f"the law ({law}) and the one-step length ({one_step}) differ over "
            "twofold: rely on the measured lengths. Theory and simulation with the "
            "saved kernel follow the law"
        )

    def _why_understated(self) -> str:
        """Return the likely reason that windows are worth more than the law says."""
        if self._lengths.one_step >= self.length:
            return (
                "the signal is periodic or has few levels, so that windows are as even "
                "as random rows"
            )
        dim = self.record.dim
        gaussian_sum = self.record.complete * dim * (dim + 2)
        if fourth_powers(self.record).sum() < gaussian_sum:
            return (
                "a season of steady amplitude, or a few levels, make windows more even "
                "than Gaussian ones"
            )
        return (
            "the tails are heavy: a few large rows raise the error of random rows too"
        )

    def _why_overstated(self, gap: float) -> str:
        """Return the likely reason that windows are worth less than the law says."""
        if self._covariances_explain_half_of(gap):
            return (
                "the columns do not share one kernel: some remember longer than "
                "others, or lead them"
            )
        if self.unusual.is_concentrated:
            return (
                "large values come in bursts (volatility clustering, or a faulty "
                "stretch)"
            )
        return (
            "the size of the fluctuations persists (volatility clustering, or changes "
            "of regime)"
        )

    def _covariances_explain_half_of(self, gap: float) -> bool:
        """Return whether a twin with the record's covariances has half of this gap."""
        if self.record.dim == 1:
            return False
        twin = next(phase_twins(self.record, self.length, self.seed), None)
        if twin is None:
            return False
        return self._lengths_of_twin(twin).gap(self.length) > gap / 2
