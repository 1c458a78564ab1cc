"""This module scores a candidate's predictions, at one lead or over a whole path.

A *loss* is a squared error, in the target's own units. The predictors see the series
without its events, so the events are put back here, before anything is scored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iclab._series.backtest.backtester import CandidateForecast
from iclab._series.backtest.candidates import Candidate
from iclab._series.backtest.intervals import ROUNDING
from iclab._series.backtest.problem import ForecastProblem


class Band(NamedTuple):
    """This class holds each row's standardised prediction and its 90% interval."""

    means: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def around(
        cls,
        means: np.ndarray,
        widths: np.ndarray,
        problem: ForecastProblem,
        *,
        adds_events: bool,
    ) -> "Band":
        """Return the band that reaches `widths` to either side of the means."""
        band = np.array([means, means - widths, means + widths])
        if adds_events:
            band = problem.event_effects.on_band(band)
        return cls(*np.maximum(band, problem.literal.floors))


@dataclass(frozen=True, kw_only=True, eq=False)
class Losses:
    """This class holds how one candidate did, in the order of time.

    Attributes:
        candidate: The predictor and its context.
        first_half: Its losses on the rows that choose.
        second_half: Its losses on the scored rows.
        calm_losses: Its losses on the scored rows that no shock touches.
        covered: For each scored row, whether its interval holds the label.
    """

    candidate: Candidate
    first_half: np.ndarray
    second_half: np.ndarray
    calm_losses: np.ndarray
    covered: np.ndarray

    @property
    def error(self) -> float:
        """The mean squared error on the scored rows."""
        return mean_or_nan(self.second_half)

    @property
    def calm_error(self) -> float:
        """The mean squared error on the scored rows that no shock touches."""
        return mean_or_nan(self.calm_losses)


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredForecast(Losses):
    """This class holds one candidate's predictions at one lead, with their losses.

    Attributes:
        forecast: The predictions as the candidate made them.
        widths: Half the width of their intervals.
        band: The predictions and their intervals, with the events.
        first_steps: The step of the label behind each loss of `first_half`.
        second_steps: The same for `second_half`.
    """

    forecast: CandidateForecast
    widths: np.ndarray
    band: Band
    first_steps: np.ndarray
    second_steps: np.ndarray

    @classmethod
    def of(
        cls, forecast: CandidateForecast, widths: np.ndarray, problem: ForecastProblem
    ) -> "ScoredForecast":
        """Score a forecast. A naive rule has seen the events, and any other has not."""
        timeline = problem.literal
        candidate = forecast.candidate
        adds_events = not candidate.is_naive
        band = Band.around(forecast.means, widths, problem, adds_events=adds_events)
        labels = timeline.y
        losses = np.square((band.means[: len(labels)] - labels) * timeline.scale)

        first = slice(problem.start, timeline.fit_end)
        second = slice(timeline.split, len(labels))
        slack = ROUNDING * widths[second]
        is_above_lower = labels[second] >= band.lower[second] - slack
        is_below_upper = labels[second] <= band.upper[second] + slack
        return cls(
            candidate=candidate,
            first_half=losses[first],
            second_half=losses[second],
            calm_losses=losses[second][problem.is_calm[second]],
            covered=is_above_lower & is_below_upper,
            forecast=forecast,
            widths=widths,
            band=band,
            first_steps=timeline.targets[first],
            second_steps=timeline.targets[second],
        )


# This holds the candidates that ran at one lead.
LeadScores = dict[Candidate, ScoredForecast]


def pooled(leads: Sequence[LeadScores], settled: int) -> list[Losses]:
    """Return the losses over all these leads, of each candidate that ran at them all.

    The first half ends at the step `settled`, so that a choice made on it uses no
    label that a scored row of any lead may not know.
    """
    found = []
    for candidate in leads[0]:
        if not all(candidate in lead for lead in leads):
            continue
        parts = [lead[candidate] for lead in leads]
        first_steps = np.concatenate([each.first_steps for each in parts])
        first_half = np.concatenate([each.first_half for each in parts])
        second_steps = np.concatenate([each.second_steps for each in parts])
        second_half = np.concatenate([each.second_half for each in parts])
        is_settled = first_steps <= settled
        losses = Losses(
            candidate=candidate,
            first_half=_by_step(first_half[is_settled], first_steps[is_settled]),
            second_half=_by_step(second_half, second_steps),
            calm_losses=np.concatenate([each.calm_losses for each in parts]),
            covered=np.concatenate([each.covered for each in parts]),
        )
        found.append(losses)
    return found


def _by_step(losses: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the sum of the losses at each step, scaled so as to keep their mean."""
    if len(losses) == 0:
        return losses
    sums = np.bincount(steps, weights=losses)[np.bincount(steps) > 0]
    return sums * (len(sums) / len(losses))


def mean_or_nan(values: np.ndarray) -> float:
    """Return the mean, or NaN if there are no values."""
    return float(values.sum()) / len(values) if len(values) > 0 else math.nan
