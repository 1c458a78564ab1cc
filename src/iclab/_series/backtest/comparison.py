"""This module chooses among the candidates of a backtest, and gives the verdict.

It follows "The choice" in docs/backtest-methods.md. The losses that it compares are
those of one lead, or those of a whole path.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from iclab._series.backtest.candidates import Candidate
from iclab._series.backtest.estimates import (
    TAIL,
    BlockEstimate,
    choose,
    estimate,
    has_enough_blocks,
)
from iclab._series.backtest.scoring import Losses, mean_or_nan
from iclab._series.backtest.sources import STACKED
from iclab._series.backtest.wording import candidate_title, in_words, miss_text
from iclab._support.wording import counted

# A candidate did clearly worse than another if it typically missed by 5% more. A lower
# number would replace more candidates by luck.
_CLEARLY_WORSE = 1.05**2
# Over n independent rows, luck moves the logarithm of a ratio of two errors by about
# this over √n. A smaller gap replaces no candidate.
_LUCK = 1.0


def first_half_choice(losses: Sequence[Losses], delay: int) -> Candidate:
    """Return the candidate that the first half recommends."""
    sources = [each.candidate.source for each in losses]
    favourite = sources.index(STACKED) if STACKED in sources else None
    place = choose([each.first_half for each in losses], delay, favourite)
    return losses[place].candidate


class ForecastComparison:
    """This class judges the chosen candidate on the second half.

    The first of the losses must be the last label's. `forecaster` is given for a lead
    of a path, which forecasts with the same candidate as the other leads do.

    Attributes:
        chosen: The recommended candidate.
        last_label: The naive rule that repeats the newest label.
        best_naive: The naive rule with the least error in the second half.
        forecaster: The candidate that makes the forecast. It is the chosen one, unless
            that did clearly worse than the one that the second half bears out.
    """

    def __init__(
        self,
        losses: Sequence[Losses],
        delay: int,
        chosen: Candidate,
        forecaster: Candidate | None = None,
    ) -> None:
        self._all = losses
        self._delay = delay
        by_candidate = {each.candidate: each for each in losses}
        self.chosen = by_candidate[chosen]
        self.last_label = losses[0]
        naive_rules = [each for each in losses if each.candidate.is_naive]
        self.best_naive = _least_error(naive_rules)
        self._is_short = len(self.chosen.first_half) == 0
        if forecaster is None:
            self.forecaster = self._borne_out()
        else:
            self.forecaster = by_candidate[forecaster]

    @cached_property
    def rows(self) -> dict[Losses, dict[str, Any]]:
        """The entries of `Backtest.results`: the chosen, then by their first half."""
        others = [each for each in self._all if each is not self.chosen]
        others.sort(key=lambda each: each.first_half.sum())
        return {each: self._row(each) for each in [self.chosen, *others]}

    def beats(self, one: Losses, other: Losses, tail: float = TAIL) -> bool:
        """Return whether one candidate beats another beyond chance."""
        rows = len(one.second_half)
        if self._is_short and not has_enough_blocks(rows, self._delay):
            return False
        return self._difference(one, other).is_negative(tail)

    def verdict(self) -> str:
        """Return what to use, or that nothing beats the best naive rule."""
        if self._is_short:
            verdict = self._verdict_on_short()
        elif self.beats(self.chosen, self.best_naive):
            verdict = f"Use {_words(self.chosen)}. It {self._against_naive()}."
        else:
            verdict = self._verdict_without_gain()
        if self.forecaster is self.chosen:
            return verdict
        cause = f"{_title(self.chosen)} did clearly worse"
        if len(self.chosen.calm_losses) < len(self.chosen.covered):
            cause += " on the rows without outliers"
        source = _title(self.forecaster)
        if self.forecaster.candidate.is_naive:
            source = _words(self.forecaster)
        return f"{verdict} Since {cause}, the forecast comes from {source}."

    def _against_naive(self) -> str:
        """Return a phrase that sets the chosen one's miss beside the naive rule's."""
        naive = self.best_naive
        return (
            f"typically misses by {_miss(self.chosen)}. The best naive rule is "
            f"{_words(naive)}, which misses by {_miss(naive)}"
        )

    def _verdict_on_short(self) -> str:
        """Return how the default predictor did in the few tests of a short record."""
        verdict = (
            "The record is too short to choose a predictor, so the default is "
            f"{_words(self.chosen)}."
        )
        tests = len(self.chosen.covered)
        if tests == 0:
            return f"{verdict} It could not be tested this far ahead."
        tested = counted(tests, "test forecast")
        return f"{verdict} In {tested}, it {self._against_naive()}."

    def _verdict_without_gain(self) -> str:
        """Return that no candidate which was chosen in advance beats a naive rule."""
        rule = _words(self.best_naive)
        winner = self._winner_in_hindsight
        if all(each.candidate.is_naive for each in self._all):
            verdict = f"Only naive rules ran, and the best is {rule}."
        elif winner is None:
            verdict = f"Nothing beats {rule} beyond chance."
        else:
            verdict = f"Nothing chosen in advance beats {rule} beyond chance."
        verdict += f" That rule typically misses by {_miss(self.best_naive)}."
        if self.chosen is not self.best_naive:
            role = ", and iclab keeps it" if self.forecaster is self.chosen else ""
            verdict += (
                f" The first half of the record chose {_words(self.chosen)}, which "
                f"misses by {_miss(self.chosen)}{role}."
            )
        if winner is not None:
            verdict += f" In hindsight, {_words(winner)} misses by {_miss(winner)}."
        return verdict

    def _borne_out(self) -> Losses:
        """Return the chosen candidate, or what replaces it if it did clearly worse.

        The rows that a shock touches do not count, since one outlier would decide.
        """
        if self.beats(self.chosen, self.best_naive):
            return self.chosen
        naive_rules = [each for each in self._all if each.candidate.is_naive]
        rival = min(naive_rules, key=lambda each: each.calm_error)
        if self._winner_in_hindsight is not None:
            rival = self._winner_in_hindsight
        # The fewer independent rows there are, the more of a gap luck explains.
        independent_rows = len(self.chosen.second_half) / self._delay
        if independent_rows == 0:
            return self.chosen
        by_luck = math.exp(_LUCK / math.sqrt(independent_rows))
        if self.chosen.calm_error > max(_CLEARLY_WORSE, by_luck) * rival.calm_error:
            return rival
        return self.chosen

    @cached_property
    def _winner_in_hindsight(self) -> Losses | None:
        """The best of those that beat the best naive rule beyond chance."""
        others = [each for each in self._all if not each.candidate.is_naive]
        # Any of them might win by luck, so they share the chance that is allowed.
        winners = [
            each
            for each in others
            if self.beats(each, self.best_naive, TAIL / len(others))
        ]
        return _least_error(winners) if winners else None

    def _row(self, losses: Losses) -> dict[str, Any]:
        """Return one candidate's entry of `Backtest.results`."""
        error = estimate(losses.second_half, self._delay)
        difference = self._difference(losses, self.chosen)
        return {
            "predictor": losses.candidate.name,
            "context": str(losses.candidate.context),
            "typical_miss": math.sqrt(error.mean),
            "error": error.mean,
            "interval": error.positive_interval(),
            "difference": difference.mean,
            "difference_interval": difference.interval(),
            "first_half_error": mean_or_nan(losses.first_half),
            "coverage": mean_or_nan(losses.covered),
        }

    def _difference(self, one: Losses, other: Losses) -> BlockEstimate:
        """Return how far one's error lies above the other's, paired row by row."""
        return estimate(one.second_half - other.second_half, self._delay)


def _least_error(losses: Sequence[Losses]) -> Losses:
    return losses[int(np.argmin([each.second_half.sum() for each in losses]))]


def _words(losses: Losses) -> str:
    return in_words(losses.candidate.name, str(losses.candidate.context))


def _title(losses: Losses) -> str:
    return candidate_title(losses.candidate.name, str(losses.candidate.context))


def _miss(losses: Losses) -> str:
    return miss_text(losses.error)
