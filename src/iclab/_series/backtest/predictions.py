"""This module gives a backtest's predictions in the target's own units.

They cover the scored rows and the rows to forecast, each with its 90% interval. See
"Intervals" in docs/backtest-methods.md.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from iclab._series.backtest.backtester import Backtester, CandidateForecast
from iclab._series.backtest.intervals import NORMAL_QUANTILE, half_widths
from iclab._series.backtest.past import SeriesPast
from iclab._series.backtest.problem import ForecastProblem
from iclab._series.backtest.scoring import Band
from iclab._support.caveats import Caveat
from iclab._support.threads import Mapper
from iclab._tables.timeaxis import TimeAxis

UNTESTED_LEAD = Caveat(
    "untested-lead",
    "A forecast lies further ahead than the record can test.",
    "Use more rows, or forecast less far.",
)

# A lead can be tested if the rows after the first context span this many such leads.
_FEWEST_LEADS_IN_RECORD = 5


class Ending(NamedTuple):
    """This class holds the predictions from which the forecast is taken.

    Attributes:
        forecast: Each row's prediction of the series without its events.
        widths: Half the width of each one's interval.
        warnings: What makes the forecast doubtful.
    """

    forecast: CandidateForecast
    widths: np.ndarray
    warnings: list[str]


class StepTimes:
    """This class names the steps of one series, up to the step `last`."""

    def __init__(self, axis: TimeAxis, last: int) -> None:
        self.stamps = axis.stamps(np.arange(last + 1))
        self._is_daily = False
        if isinstance(self.stamps, pd.DatetimeIndex):
            self._is_daily = self.stamps.tz is None and self.stamps.is_normalized

    def shown(self, step: int) -> str | float:
        """Return a step's date as text, or its number if it has no date."""
        stamp = self.stamps[step]
        if not isinstance(stamp, pd.Timestamp):
            return stamp.item()
        return str(stamp.date() if self._is_daily else stamp)


def ending_band(problem: ForecastProblem, ending: Ending) -> Band:
    """Return the band of an ending, with the events and the guessed features."""
    widths_from_guesses = NORMAL_QUANTILE * np.sqrt(problem.guess_variances)
    widths = np.hypot(ending.widths, widths_from_guesses)
    return Band.around(ending.forecast.means, widths, problem, adds_events=True)


def prediction_table(
    problem: ForecastProblem, scored: Band, ahead: Band, times: StepTimes
) -> tuple[pd.DataFrame, tuple[dict[str, Any], ...]]:
    """Return `Backtest.predictions` and `Backtest.forecast`.

    The scored rows come from the band `scored`, and the rows to forecast from `ahead`.
    """
    timeline = problem.literal
    band = np.array(scored)
    band[:, timeline.future] = np.array(ahead)[:, timeline.future]
    # A value on the floor must come out as 0 exactly.
    is_zero = band == timeline.zero
    means, lower, upper = np.where(is_zero, 0, timeline.centre + timeline.scale * band)

    rows = slice(timeline.split, None)
    columns = {
        "time": times.stamps[timeline.times[rows]],
        "truth": problem.truth[rows].copy(),
        "prediction": means[rows],
        "lower": lower[rows],
        "upper": upper[rows],
        "target_time": times.stamps[timeline.targets[rows]],
    }
    forecast = []
    for row, lead in enumerate(timeline.leads.tolist(), start=len(timeline.y)):
        entry = {
            "target_time": times.shown(timeline.targets[row]),
            "lead": lead,
            "prediction": float(means[row]),
            "lower": float(lower[row]),
            "upper": float(upper[row]),
        }
        forecast.append(entry)
    return pd.DataFrame(columns, copy=False), tuple(forecast)


def at_their_leads(
    backtester: Backtester,
    past: SeriesPast,
    forecast: CandidateForecast,
    widths: np.ndarray,
    apply: Mapper,
) -> Ending:
    """Return the ending in which each row to forecast suits its own lead.

    These rows may lie further ahead than the scored ones, for which `widths` hold. So
    the candidate runs again with labels 2, 4, 8, … times as late. A row takes the mean
    of the first run that is late enough, and a width between those of the runs on
    either side.
    """
    timeline = backtester.timeline
    # A scored row has a lead of 0 or less, and so stays as it is.
    leads = timeline.targets - timeline.last_step
    means = forecast.means.copy()
    widths = widths.copy()
    furthest = int(leads[-1])
    testable = (len(timeline.y) - backtester.length) // _FEWEST_LEADS_IN_RECORD
    limit = min(furthest, testable)

    tested = timeline.delay
    while tested < limit:
        delay = min(2 * tested, limit)
        later = backtester.with_delay(delay)
        [again] = later.run([forecast.candidate], past, apply)
        beyond = leads > tested
        means[beyond] = again.means[beyond]
        # The logarithm of the width is interpolated in the logarithm of the lead.
        share = np.log(leads[beyond].clip(max=delay) / tested)
        share /= math.log(delay / tested)
        later_widths = half_widths(later.timeline, again)[beyond]
        widths[beyond] = widths[beyond] ** (1 - share) * later_widths**share
        tested = delay
    forecast = forecast._replace(means=means)
    if furthest <= tested:
        return Ending(forecast, widths, [])

    widths *= np.sqrt(np.maximum(1, leads / tested))
    text = (
        f"the forecast reaches {furthest:,} rows ahead, and the record can test only "
        f"{tested:,}: beyond that, intervals widen as a random walk's would"
    )
    return Ending(forecast, widths, [UNTESTED_LEAD(text)])
