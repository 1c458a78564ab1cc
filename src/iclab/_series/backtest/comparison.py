"""This module scores the candidates of a backtest, chooses one, and gives the verdict.

It follows "The choice and the intervals" in docs/backtest.md.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from iclab._series.backtest.backtester import CandidateForecast
from iclab._series.backtest.estimates import TAIL, BlockEstimate, choose, estimate
from iclab._series.backtest.intervals import ROUNDING, half_widths
from iclab._series.backtest.sources import SEASONAL_NAIVE, STACKED
from iclab._series.backtest.timeline import Timeline
from iclab._series.backtest.wording import candidate_title, error_text


class ScoredForecast(NamedTuple):
    """This class holds how one candidate did on each row.

    Attributes:
        forecast: Its predictions.
        first_half: Its squared errors on the rows that choose, in the target's units.
        second_half: Its squared errors on the scored rows.
        covered: For each scored row, whether its interval holds the label.
    """

    forecast: CandidateForecast
    first_half: np.ndarray
    second_half: np.ndarray
    covered: np.ndarray

    @classmethod
    def of(
        cls, forecast: CandidateForecast, timeline: Timeline, start: int
    ) -> "ScoredForecast":
        """Score a forecast whose predictions begin at the row `start`."""
        count = len(timeline.y)
        misses = np.abs(forecast.means[:count] - timeline.y)
        covered = misses <= half_widths(timeline, forecast)[:count] * (1 + ROUNDING)
        losses = np.square(misses * timeline.scale)
        return cls(
            forecast=forecast,
            first_half=losses[start : timeline.fit_end],
            second_half=losses[timeline.split :],
            covered=covered[timeline.split :],
        )

    @property
    def error(self) -> float:
        """The mean squared error on the scored rows."""
        return float(self.second_half.mean())

    @property
    def is_naive(self) -> bool:
        return self.forecast.candidate.is_naive

    @property
    def title(self) -> str:
        """The candidate's name and context."""
        candidate = self.forecast.candidate
        return candidate_title(candidate.name, str(candidate.context))

    @property
    def rule_in_words(self) -> str:
        """A naive rule's name as a phrase, such as "the last label"."""
        name = self.forecast.candidate.name
        if name == SEASONAL_NAIVE:
            return "the seasonal naive rule"
        return f"the {name.replace('-', ' ')}"


class ForecastComparison:
    """This class chooses a candidate on the first half, and judges it on the second.

    The first of the forecasts must be the last label's. All begin at the row `start`.

    Attributes:
        chosen: The candidate that the first half recommends.
        last_label: The naive rule that repeats the newest label.
        best_naive: The naive rule with the least error in the second half.
    """

    def __init__(
        self, timeline: Timeline, forecasts: Sequence[CandidateForecast], start: int
    ) -> None:
        self._delay = timeline.delay
        self._all = [ScoredForecast.of(each, timeline, start) for each in forecasts]
        sources = [each.candidate.source for each in forecasts]
        favourite = sources.index(STACKED) if STACKED in sources else None
        first_halves = [each.first_half for each in self._all]
        self.chosen = self._all[choose(first_halves, self._delay, favourite)]
        self.last_label = self._all[0]
        self.best_naive = _least_error([each for each in self._all if each.is_naive])

    def row(self, scored: ScoredForecast) -> dict[str, Any]:
        """Return one candidate's entry of `Backtest.results`."""
        error = estimate(scored.second_half, self._delay)
        difference = self._difference(scored, self.chosen)
        return {
            "predictor": scored.forecast.candidate.name,
            "context": str(scored.forecast.candidate.context),
            "error": error.mean,
            "interval": error.positive_interval(),
            "difference": difference.mean,
            "difference_interval": difference.interval(),
            "first_half_error": float(scored.first_half.mean()),
            "coverage": float(scored.covered.mean()),
        }

    def rows(self) -> tuple[dict[str, Any], ...]:
        """Return the chosen one's entry, and then the others by their first half."""
        others = [each for each in self._all if each is not self.chosen]
        others.sort(key=lambda each: each.first_half.mean())
        return tuple(self.row(each) for each in [self.chosen, *others])

    def chosen_beats(self, other: ScoredForecast) -> bool:
        """Return whether the chosen one beats another beyond chance."""
        return self._difference(self.chosen, other).is_negative()

    def verdict(self) -> str:
        """Return what to use, or that nothing beats the best naive rule."""
        chosen = self.chosen
        naive = self.best_naive
        chosen_error = error_text(chosen.error)
        if self.chosen_beats(naive):
            gain = _gain_text(chosen, naive)
            return f"Use {chosen.title}: its error is {chosen_error}, {gain}."

        rule = naive.rule_in_words
        error = error_text(naive.error)
        if self._difference(naive, self.last_label).is_negative():
            error += f", {_gain_text(naive, self.last_label)}"
        choice = ""
        if chosen is not naive:
            choice = f" The first half chose {chosen.title}, which has {chosen_error}."
        if all(each.is_naive for each in self._all):
            return (
                f"Only naive rules ran. The best is {rule}: its error is {error}."
                f"{choice}"
            )
        winner = self._winner_in_hindsight()
        if winner is None:
            return f"Nothing beats {rule} beyond chance: its error is {error}.{choice}"
        return (
            f"Nothing chosen in advance beats {rule} beyond chance: its error is "
            f"{error}. The first half chose {chosen.title}; in hindsight, "
            f"{winner.title} has {error_text(winner.error)}."
        )

    def _winner_in_hindsight(self) -> ScoredForecast | None:
        """Return the best of those that beat the best naive rule beyond chance."""
        others = [each for each in self._all if not each.is_naive]
        # Any of them might win by luck, so they share the chance that is allowed.
        tail = TAIL / len(others)
        winners = [
            each
            for each in others
            if self._difference(each, self.best_naive).is_negative(tail)
        ]
        return _least_error(winners) if winners else None

    def _difference(self, one: ScoredForecast, other: ScoredForecast) -> BlockEstimate:
        """Return how far one's error lies above the other's, paired row by row."""
        return estimate(one.second_half - other.second_half, self._delay)


def _least_error(scored: Sequence[ScoredForecast]) -> ScoredForecast:
    return min(scored, key=lambda each: each.error)


def _gain_text(better: ScoredForecast, naive: ScoredForecast) -> str:
    """Return a phrase such as "81% below the last label's 10.8"."""
    share = "over 99%"
    if better.error > naive.error / 100:
        share = f"{100 * (1 - better.error / naive.error):.2g}%"
    return f"{share} below {naive.rule_in_words}'s {error_text(naive.error)}"
