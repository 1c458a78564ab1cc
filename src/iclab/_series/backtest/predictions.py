"""This module gives the chosen candidate's predictions in the target's own units.

They cover the scored rows and the rows to forecast, each with its 90% interval. See
"The choice and the intervals" in docs/backtest.md.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from iclab._series.backtest.backtester import Backtester, CandidateForecast
from iclab._series.backtest.intervals import half_widths
from iclab._series.backtest.problem import ForecastProblem
from iclab._support.caveats import Caveat
from iclab._support.threads import Mapper

UNTESTED_LEAD = Caveat(
    "untested-lead",
    "A forecast lies further ahead than the record can test.",
    "Use more rows, or forecast less far.",
)

# A 90% interval reaches this many standard deviations to either side.
_NORMAL_QUANTILE = 1.645
# A lead can be tested if the rows after the first context span this many such leads.
_FEWEST_LEADS_IN_RECORD = 5


def prediction_table(
    problem: ForecastProblem,
    backtester: Backtester,
    forecast: CandidateForecast,
    apply: Mapper,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table of `Backtest.predictions`, and any warning about it."""
    timeline = problem.timeline
    means = forecast.means.copy()
    widths = half_widths(timeline, forecast)
    future = timeline.future
    means[future], widths[future], warnings = _at_their_leads(
        backtester, forecast, widths[future], apply
    )
    widths_from_guesses = _NORMAL_QUANTILE * np.sqrt(problem.guess_variances)
    widths = timeline.scale * np.hypot(widths, widths_from_guesses)
    means = timeline.centre + timeline.scale * means
    floors = np.where(np.isfinite(timeline.floors()), 0, -np.inf)

    rows = slice(timeline.split, None)
    columns = {
        "time": problem.axis.stamps(timeline.times[rows]),
        "truth": problem.truth[rows],
        "prediction": np.maximum(means, floors)[rows],
        "lower": np.maximum(means - widths, floors)[rows],
        "upper": (means + widths)[rows],
        "target_time": problem.axis.stamps(timeline.targets[rows]),
    }
    return pd.DataFrame(columns), warnings


def _at_their_leads(
    backtester: Backtester,
    forecast: CandidateForecast,
    widths: np.ndarray,
    apply: Mapper,
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the means and half widths of the rows to forecast, and any warning.

    These rows may lie further ahead than the scored ones, for which `widths` hold. So
    the candidate runs again with labels 2, 4, 8, … times as late. A row takes the mean
    of the first run that is late enough, and a width between those of the runs on
    either side.
    """
    timeline = backtester.timeline
    future = timeline.future
    leads = timeline.leads
    means = forecast.means[future].copy()
    widths = widths.copy()
    furthest = int(leads.max(initial=0))
    testable = (len(timeline.y) - backtester.length) // _FEWEST_LEADS_IN_RECORD
    limit = min(furthest, testable)

    tested = timeline.delay
    while tested < limit:
        delay = min(2 * tested, limit)
        later = backtester.with_delay(delay)
        [again] = later.run([forecast.candidate], apply)
        beyond = leads > tested
        means[beyond] = again.means[future][beyond]
        # The logarithm of the width is interpolated in the logarithm of the lead.
        share = np.log(leads[beyond].clip(max=delay) / tested)
        share /= math.log(delay / tested)
        later_widths = half_widths(later.timeline, again)[future][beyond]
        widths[beyond] = widths[beyond] ** (1 - share) * later_widths**share
        tested = delay
    if furthest <= tested:
        return means, widths, []

    widths *= np.sqrt(np.maximum(1, leads / tested))
    text = (
        f"the forecast reaches {furthest:,} rows ahead, and the record can test only "
        f"{tested:,}: beyond that, intervals widen as a random walk's would"
    )
    return means, widths, [UNTESTED_LEAD(text)]


def forecast_rows(
    predictions: pd.DataFrame, leads: np.ndarray
) -> tuple[dict[str, Any], ...]:
    """Return `Backtest.forecast`, from the last row of predictions for each lead."""
    rows = predictions.tail(len(leads)).assign(lead=leads)
    times = predictions["target_time"]
    if times.dtype.kind == "M":
        is_daily = times.dt.tz is None and (times == times.dt.normalize()).all()
        shown = rows["target_time"].dt.date if is_daily else rows["target_time"]
        rows["target_time"] = [str(time) for time in shown]
    columns = ["target_time", "lead", "prediction", "lower", "upper"]
    return tuple(rows[columns].to_dict("records"))
