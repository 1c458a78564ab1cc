"""From predictions to errors with their intervals, the choice, the verdict, and what makes them doubtful."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from iclab._series.candidates import (
    LAST_LABEL,
    RUNNING_MEAN,
    SEASONAL_NAIVE,
    STACKED,
    Forecast,
)
from iclab._series.timeline import Problem, Timeline
from iclab._series.univariate import at, running_mean
from iclab._support.records import Caveat
from iclab._support.wording import counted

FEW_BLOCKS = Caveat(
    "few-horizons",
    "The scored rows span few horizons, so their intervals are too narrow.",
    "Use more rows, or a shorter `--horizon`.",
)
WILD_ERRORS = Caveat(
    "wild-errors",
    "A few rows hold most of the squared error.",
    "Check those rows for outliers.",
)
CHANGED_ERROR = Caveat(
    "changed-error",
    "The error differs over twofold between the halves of the record.",
    "Backtest the later rows alone.",
)
MISSED_COVERAGE = Caveat(
    "missed-coverage",
    "The predictive intervals cover much less than they aim to.",
    "Widen the intervals by the reported coverage, or backtest the later rows.",
)

COVERAGE, _CALIBRATION_ROWS = 0.9, 500
_SIZE_SPAN, _WIDENING, _WIDEST = 30, 0.1, math.log(4)
_FEWEST_BLOCKS, _MOST_BLOCKS, _DELAYS_IN_BLOCK = 5, 20, 5


class Estimate(NamedTuple):
    """A mean, its standard error, and that error's degrees of freedom."""

    mean: float
    stderr: float
    dof: int

    def margin(self, tail: float = 0.025) -> float:
        """The distance that the mean's error exceeds, on one side, with the chance `tail`."""
        return float(stdtrit(self.dof, 1 - tail)) * self.stderr

    def interval(self) -> tuple[float, float]:
        return self.mean - self.margin(), self.mean + self.margin()

    def positive_interval(self) -> tuple[float, float]:
        """Even on the logarithmic scale, as suits a mean of squares."""
        factor = math.exp(self.margin() / self.mean) if self.mean else 1.0
        return self.mean / factor, self.mean * factor

    def is_negative(self, tail: float = 0.025) -> bool:
        return self.mean + self.margin(tail) < 0


def _block_means(values: np.ndarray, delay: int) -> np.ndarray:
    """Of consecutive blocks, several delays long where the record allows it."""
    count = min(
        _MOST_BLOCKS, max(_FEWEST_BLOCKS, len(values) // (_DELAYS_IN_BLOCK * delay))
    )
    return np.array([block.mean() for block in np.array_split(values, count)])


def _stderr(means: np.ndarray) -> float:
    """Of the mean of block means, widened by the correlation that is left between neighbours."""
    centred = means - means.mean()
    if not (size := np.abs(centred).max()):
        return 0.0
    centred /= size
    correlation = np.clip(centred[1:] @ centred[:-1] / (centred @ centred), 0, 0.8)
    return float(
        size
        * centred.std(ddof=1)
        * math.sqrt((1 + correlation) / (1 - correlation) / len(means))
    )


def estimate(values: np.ndarray, delay: int) -> Estimate:
    means = _block_means(values, delay)
    return Estimate(float(values.mean()), _stderr(means), len(means) - 1)


def choose(losses: Sequence[np.ndarray], delay: int, favourite: int | None) -> int:
    """The place of the least loss, with later rows counting more, since some candidates are still learning.

    One of many easily leads by luck, so it must lead the `favourite` by a standard error.
    """
    weights = np.linspace(0, 2, len(losses[0]))
    scores = [float((weights * loss).mean()) for loss in losses]
    if favourite is not None:
        margins = (
            estimate(weights * (loss - losses[favourite]), delay).stderr
            for loss in losses
        )
        scores = [score + margin for score, margin in zip(scores, margins, strict=True)]
    return int(np.argmin(scores))


def half_widths(timeline: Timeline, forecast: Forecast) -> np.ndarray:
    """Of the predictive intervals, from the misses that each row knows. NaN before there are any.

    A row's unit is its deviation, scaled to the size of recent misses. It is multiplied by the quantile of
    the latest misses in such units, and widened further for as long as too few labels have been covered.
    """
    count, newest = len(timeline.y), timeline.known - 1
    misses = np.abs(timeline.y - forecast.means[:count])
    relative = misses / forecast.deviations[:count]
    sizes = at(running_mean(relative, _SIZE_SPAN * math.sqrt(timeline.delay)), newest)
    units = forecast.deviations * (sizes + 1e-12)
    latest = pd.Series(misses / units[:count]).rolling(_CALIBRATION_ROWS, min_periods=1)
    widths = units * at(
        latest.quantile(COVERAGE, interpolation="higher").to_numpy(), newest
    )
    # Where nine labels in ten are hit exactly, as in sparse counts, an interval still has a width.
    finest = np.diff(np.unique(timeline.y[: timeline.fit_end])).min()
    widths = np.maximum(
        widths,
        np.minimum(finest, np.sqrt(at(running_mean(misses**2, math.inf), newest))),
    )

    rate, debts = (
        _WIDENING / math.sqrt(timeline.delay),
        [0.0] * (count + 1),
    )  # by the number of known rows
    with np.errstate(divide="ignore", invalid="ignore"):
        needed = np.log(misses / widths[:count])
    for row, (need, known) in enumerate(
        zip(needed.tolist(), timeline.known.tolist(), strict=False)
    ):
        debt = debts[row] + rate * ((need > debts[known] + 1e-9) - (1 - COVERAGE))
        debts[row + 1] = 0.0 if debt < 0 else _WIDEST if debt > _WIDEST else debt
    return widths * np.exp(debts)[timeline.known]


def figure(value: float) -> str:
    """To three digits, or whole from a thousand to a billion."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"


def title(predictor: str, context: str) -> str:
    return (
        predictor
        if predictor in (LAST_LABEL, RUNNING_MEAN)
        else f"{predictor} on {context}"
    )


class Score(NamedTuple):
    """One forecast's squared errors, in the target's units, and which scored labels its intervals hold."""

    forecast: Forecast
    first_half: np.ndarray
    second_half: np.ndarray
    covered: np.ndarray

    @property
    def error(self) -> float:
        return float(self.second_half.mean())

    @property
    def title(self) -> str:
        return title(self.forecast.candidate.name, str(self.forecast.candidate.context))

    @property
    def rule(self) -> str:
        """A naive rule in words."""
        if self.forecast.candidate.name == SEASONAL_NAIVE:
            return "the seasonal naive rule"
        return f"the {self.forecast.candidate.name.replace('-', ' ')}"


class Comparison:
    """Chooses on the first half from the row `start`, and scores on the second. The last label is first."""

    def __init__(
        self, problem: Problem, forecasts: Sequence[Forecast], start: int
    ) -> None:
        self._problem, self._delay = problem, problem.timeline.delay
        self.scores = [self._score(each, start) for each in forecasts]
        favourite = next(
            (
                place
                for place, each in enumerate(forecasts)
                if each.candidate.source == STACKED
            ),
            None,
        )
        self.chosen = self.scores[
            choose([each.first_half for each in self.scores], self._delay, favourite)
        ]
        self.last_label = self.scores[0]
        naive = [score for score in self.scores if score.forecast.candidate.is_naive]
        self.best_naive = min(naive, key=lambda score: score.error)

    def _score(self, forecast: Forecast, start: int) -> Score:
        timeline = self._problem.timeline
        misses = np.abs(forecast.means[: len(timeline.y)] - timeline.y)
        covered = misses <= half_widths(timeline, forecast)[: len(misses)] * (1 + 1e-9)
        losses, scored = np.square(misses * timeline.scale), slice(timeline.split, None)
        return Score(
            forecast, losses[start : timeline.fit_end], losses[scored], covered[scored]
        )

    def _difference(self, score: Score, other: Score) -> Estimate:
        return estimate(score.second_half - other.second_half, self._delay)

    def row(self, score: Score) -> dict[str, Any]:
        error, difference = (
            estimate(score.second_half, self._delay),
            self._difference(score, self.chosen),
        )
        return {
            "predictor": score.forecast.candidate.name,
            "context": str(score.forecast.candidate.context),
            "error": error.mean,
            "interval": error.positive_interval(),
            "difference": difference.mean,
            "difference_interval": difference.interval(),
            "first_half_error": float(score.first_half.mean()),
            "coverage": float(score.covered.mean()),
        }

    def rows(self) -> tuple[dict[str, Any], ...]:
        """The chosen one, and then the others by their error in the first half."""
        ranked = sorted(
            self.scores,
            key=lambda score: (score is not self.chosen, score.first_half.mean()),
        )
        return tuple(map(self.row, ranked))

    def beats(self, other: Score) -> bool:
        """Whether the chosen one does so in the second half, beyond chance."""
        return self._difference(self.chosen, other).is_negative()

    def verdict(self) -> str:
        chosen, naive = self.chosen, self.best_naive
        if self.beats(naive):
            return f"Use {chosen.title}: its error is {figure(chosen.error)}, {_below(chosen, naive)}."
        error = figure(naive.error)
        if (
            naive is not self.last_label
            and self._difference(naive, self.last_label).is_negative()
        ):
            error += f", {_below(naive, self.last_label)}"
        others = [
            score for score in self.scores if not score.forecast.candidate.is_naive
        ]
        choice = (
            ""
            if chosen is naive
            else f" The first half chose {chosen.title}, which has {figure(chosen.error)}."
        )
        if not others:
            return f"Only naive rules ran. The best is {naive.rule}: its error is {error}.{choice}"
        tail = 0.025 / len(others)  # any of them might win by chance
        if winners := [
            each for each in others if self._difference(each, naive).is_negative(tail)
        ]:
            best = min(winners, key=lambda score: score.error)
            return (
                f"Nothing chosen in advance beats {naive.rule} beyond chance: its error is {error}. "
                f"The first half chose {chosen.title}; in hindsight, {best.title} has {figure(best.error)}."
            )
        return (
            f"Nothing beats {naive.rule} beyond chance: its error is {error}.{choice}"
        )

    def warnings(self) -> list[str]:
        found: list[str] = []
        chosen, timeline = self.chosen, self._problem.timeline
        losses = chosen.second_half
        if len(losses) < _FEWEST_BLOCKS * _DELAYS_IN_BLOCK * self._delay:
            found.append(
                FEW_BLOCKS(
                    f"the {len(losses):,} scored rows span only {len(losses) / self._delay:.2g} times "
                    "the label delay, so all intervals may be too narrow: "
                    "give a longer record or a shorter horizon"
                )
            )
        worst = np.sort(np.argsort(losses)[-max(1, len(losses) // 100) :])
        if losses[worst].sum() > losses.sum() / 2:
            found.append(
                WILD_ERRORS(
                    f"{losses[worst].sum() / losses.sum():.0%} of the error of {chosen.title} comes from "
                    f"{counted(len(worst), 'row')}, so its interval is rough: "
                    f"see {self._problem.axis.name_steps(timeline.times[timeline.split + worst])}"
                )
            )
        before, after = (
            estimate(half, self._delay) for half in (chosen.first_half, losses)
        )
        low, high = sorted([before, after])
        if (
            high.mean > 2 * low.mean
            and high.positive_interval()[0] > low.positive_interval()[1]
        ):
            found.append(
                CHANGED_ERROR(
                    f"the error of {chosen.title} was {figure(before.mean)} in the first half and "
                    f"{figure(after.mean)} in the second: the record changes, and may do so again"
                )
            )
        shortfall = estimate(chosen.covered - COVERAGE, self._delay)
        if shortfall.mean < (-0.05 if shortfall.is_negative() else -0.1):
            found.append(
                MISSED_COVERAGE(
                    f"the {COVERAGE:.0%} intervals of {chosen.title} covered only "
                    f"{chosen.covered.mean():.0%} of the labels: the errors outgrew them"
                )
            )
        return found


def _below(score: Score, naive: Score) -> str:
    share = (
        f"{100 * (1 - score.error / naive.error):.2g}%"
        if score.error > naive.error / 100
        else "over 99%"
    )
    return f"{share} below {naive.rule}'s {figure(naive.error)}"
