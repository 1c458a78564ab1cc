"""This module poses a record that is too short to be cut into two useful halves.

Such a record is forecast from the target's own past, and tested from each step of its
later half. It follows "Short records" in docs/backtest-methods.md.
"""

from collections.abc import Sequence

import numpy as np

from iclab._series.backtest.events import Events, settling_step
from iclab._series.backtest.problem import ForecastProblem
from iclab._series.backtest.timeline import Timeline
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import counted, listed
from iclab._tables.measurements import Measurements

FEW_TESTS = Caveat(
    "few-tests",
    "The record is too short to choose a predictor, so exponential smoothing forecasts "
    "it after few tests.",
    "Use more rows, or a shorter `--horizon`.",
)

_FEWEST_VALUES = 6
# A forecast reaches at most this many times as far as the record is long.
_FARTHEST_LEAD = 2
_NO_ROOM = "the record is too short to learn its effect"


def first_test_step(series: Measurements, delays: dict[int, int]) -> int:
    """Return the step from which the tests start, which is about the record's middle.

    Raises:
        InputError: If the record is too short even for this kind of test.
    """
    target = str(series.target)
    values = series.columns[target]
    steps = np.flatnonzero(np.isfinite(values))
    if len(steps) < _FEWEST_VALUES:
        raise InputError(
            f"{target} has {counted(len(steps), 'value')}, and a forecast needs at "
            f"least {_FEWEST_VALUES}: give a longer record"
        )
    if np.ptp(values[steps]) == 0:
        raise InputError(
            f"the target {target} is constant, so there is nothing to forecast: give "
            "a record in which it varies"
        )
    farthest = _FARTHEST_LEAD * int(np.ptp(steps) + 1)
    if max(delays) > farthest:
        raise InputError(
            f"a horizon of {max(delays):,} rows lies too far beyond the record: give a "
            f"--horizon of at most {farthest:,} rows, which is twice its length"
        )
    middle = int(steps[(len(steps) - 1) // 2])
    lateness = max(delay - horizon for horizon, delay in delays.items())
    if middle + lateness > steps[-1]:
        raise InputError(
            f"labels this late leave under half of the {len(steps):,} values of "
            f"{target} known: give a longer record, or a shorter --label-delay"
        )
    return min(settling_step(series, middle), int(steps[-1]) - lateness)


def pose_short(
    series: Measurements,
    events: Events,
    *,
    horizon: int,
    delay: int,
    settled: int,
    is_part_of_path: bool,
) -> ForecastProblem:
    """Return the problem of predicting a short series `horizon` steps ahead."""
    target = str(series.target)
    values = events.series.columns[target]
    timeline = Timeline.of_short(values, horizon, delay, settled)
    if is_part_of_path:
        timeline = timeline.on_path()
    used = [target, *events.columns_used]
    unused = [name for name in series.columns if name not in used]
    return ForecastProblem.of(
        timeline,
        series,
        events,
        length=0,
        features=[],
        dropped=series.dropped | dict.fromkeys(unused, _NO_ROOM),
        guess_variances=np.zeros(len(timeline.x)),
        warnings=[],
    )


def short_record_warning(problems: Sequence[ForecastProblem]) -> str:
    """Return the warning that says how little of these leads could be tested."""
    first = problems[0].timeline
    last = problems[-1].timeline
    tested = [each.timeline for each in problems if len(each.timeline.y) > 0]
    if not tested:
        tests = "no forecast could be tested"
    else:
        tests = f"only {_tests_at(first)} could be tested"
        if len(tested) < len(problems):
            tests += f", and none beyond lead {tested[-1].horizon:,}"
        elif last is not first:
            tests += f", and {_tests_at(last)}"
    values = np.count_nonzero(np.isfinite(first.values))
    text = (
        f"the record has {counted(values, 'value')}, so {tests}. The intervals rest "
        "partly on the smoothing models, and may be too narrow"
    )
    dropped = problems[0].dropped
    unused = [name for name, reason in dropped.items() if reason == _NO_ROOM]
    if unused:
        text += f". The forecast makes no use of {listed(unused)}"
    remedy = "give a longer record"
    if last.horizon > 1:
        remedy += ", or a shorter --horizon"
    return FEW_TESTS(f"{text}: {remedy}")


def _tests_at(timeline: Timeline) -> str:
    return f"{counted(len(timeline.y), 'forecast')} at lead {timeline.horizon:,}"
