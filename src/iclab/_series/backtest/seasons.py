"""This module finds the seasons of a target, from the first half of its record.

The calendar's day, week and year are always tried. Any other period must stand out in
the autocorrelation of the target's changes, as "Contexts" in docs/backtest-methods.md
says. All periods are in steps of the time axis.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._series.backtest.timeline import Timeline
from iclab._series.lagsums import autocorrelation
from iclab._tables.timeaxis import TimeAxis

# The longest period that is sought is a week of five-minute rows.
_LONGEST_PERIOD = 2016
# The first half needs this many cycles of a calendar's period, and of any other.
_FEWEST_CALENDAR_CYCLES = 1.2
_FEWEST_CYCLES = 3
# A period is judged by the correlation at up to this many of its multiples.
_MOST_CYCLES_JUDGED = 6
# A second period is at most this many times the first.
_MOST_MULTIPLES = 28
# A season's correlation must be this high, and so many standard errors above 0. A
# search among all periods meets more luck than a test of the calendar's few.
_WEAKEST_CORRELATION = 0.05
_STANDARD_ERRORS_OF_SEARCH = 4.5
_STANDARD_ERRORS_OF_CALENDAR = 3.5
# The peak of a long period is broad, so a peak within this share of a calendar's
# period of over so many steps is taken for that period.
_SNAPPING_SHARE = 0.1
_LONGEST_SHARP_PERIOD = 20
# A calendar's period is also tested on the changes over this part of it.
_PARTS_OF_PERIOD = 6
# Changes are cut at these quantiles, so that a few outliers make no peak.
_USUAL_QUANTILES = (0.01, 0.99)
# Rounding errors repeat too, so values are rounded to this many decimals first.
_DECIMALS = 9
# These bounds keep the formulas finite where a correlation is 1.
_HIGHEST_CORRELATION = 1 - 1e-9
_HIGHEST_MEAN_CORRELATION = 0.99
# Harmonics describe a year of more steps better than an entry for each step does.
_LONGEST_TABLED_YEAR = 60
_MOST_TABLED = 2


class Seasons(NamedTuple):
    """This class holds a target's periods. Each tuple has the shortest first.

    Attributes:
        shown: The periods that the first half shows.
        tried: The calendar's periods that the first half is long enough for, and the
            shown periods that divide none of them.
        tabled: At most two periods, perhaps fractional, for which exponential
            smoothing keeps a table with an entry for each step.
        year: The steps of a year, if the record is longer than one.
    """

    shown: tuple[int, ...]
    tried: tuple[int, ...]
    tabled: tuple[float, ...]
    year: float | None


def find_seasons(timeline: Timeline, axis: TimeAxis) -> Seasons:
    """Return the seasons that the first half shows, and those that are worth trying."""
    values = timeline.first_values
    calendar = list(_calendar_periods(axis, len(values)))

    peaks = _peaks(np.diff(values))
    if not peaks:
        peaks = _peaks(_unexplained_changes(timeline))
    peaks = [_snapped(peak, calendar) for peak in peaks]
    repeating = [period for period in calendar if _repeats(values, period, calendar)]
    others = [peak for peak in peaks if not _divides_any(peak, calendar)]

    year = axis.seasons.get("year", math.inf)
    tabled: list[float] = [*others]
    # Smoothing learns as it goes, so it may use a period that the first half lacks.
    for period in _calendar_periods(axis, len(values), timeline.last_step + 1).values():
        if period != year or year <= _LONGEST_TABLED_YEAR:
            tabled.append(period)
    return Seasons(
        shown=tuple(sorted({*peaks, *repeating})),
        tried=tuple(sorted({*calendar, *others})),
        tabled=tuple(sorted(tabled[:_MOST_TABLED])),
        year=year if year < len(timeline.values) else None,
    )


def misses_season(axis: TimeAxis, first_half: int, record: int) -> bool:
    """Return whether a record has two cycles, but its first half fits no season.

    Both lengths are in steps.
    """
    fits_twice = any(2 * round(period) <= record for period in axis.seasons.values())
    return fits_twice and not _calendar_periods(axis, first_half)


def seasons_of_short(timeline: Timeline, axis: TimeAxis, asked: list[int]) -> Seasons:
    """Return the seasons to try on a record that is too short for two halves.

    They are the periods that the user `asked` for, or else the calendar's that fit the
    whole record. Only without either are they sought in the earlier values.
    """
    steps = int(np.ptp(np.flatnonzero(np.isfinite(timeline.values)))) + 1
    periods = _calendar_periods(axis, steps)
    year = axis.seasons.get("year", math.inf)
    peaks = []
    if asked:
        periods = {period: period for period in sorted(asked)}
    elif not periods:
        peaks = _peaks(np.diff(timeline.first_values))
        periods = {period: period for period in peaks}
    tabled = [
        period
        for period in periods.values()
        if period != year or year <= _LONGEST_TABLED_YEAR
    ]
    return Seasons(
        shown=tuple(peaks),
        tried=tuple(periods),
        tabled=tuple(tabled[:_MOST_TABLED]),
        year=None,
    )


def _calendar_periods(axis: TimeAxis, steps: int, record: int = 0) -> dict[int, float]:
    """Return the calendar's periods that fit so many steps, as whole and exact lengths.

    Each whole period is a multiple of the one before, so that a year has whole weeks.
    A day or a week is also taken if the `record` has room for it twice.
    """
    periods: dict[int, float] = {}
    for name, exact in sorted(axis.seasons.items(), key=lambda pair: pair[1]):
        fits_twice = name != "year" and 2 * exact <= record
        if fits_twice or _FEWEST_CALENDAR_CYCLES * exact <= steps:
            shorter = max(periods, default=1)
            periods.setdefault(shorter * round(exact / shorter), exact)
    return periods


def _snapped(peak: int, calendar: list[int]) -> int:
    """Return the calendar's period that a peak stands for, or else the peak itself."""
    for period in calendar:
        if period > _LONGEST_SHARP_PERIOD and abs(peak / period - 1) < _SNAPPING_SHARE:
            return period
    return peak


def _divides_any(peak: int, calendar: list[int]) -> bool:
    return any(period % peak == 0 for period in calendar)


def _repeats(values: np.ndarray, period: int, calendar: list[int]) -> bool:
    """Return whether the changes over a part of a period recur one period later.

    The parts are whole cycles of the next shorter period, so that its season cancels.
    """
    shorter = max((each for each in calendar if each < period), default=1)
    cycles_in_part = max(1, period // (_PARTS_OF_PERIOD * shorter))
    spans = {shorter, shorter * cycles_in_part}
    return any(_changes_recur(values, span, period) for span in spans)


def _changes_recur(values: np.ndarray, span: int, period: int) -> bool:
    """Return whether the changes over `span` steps correlate with those a period on."""
    changes = pd.Series(values).diff(span)
    pairs = np.column_stack([changes, changes.shift(period)])
    pairs = pairs[np.isfinite(pairs).all(axis=1)].round(_DECIMALS)
    if len(pairs) <= _FEWEST_CYCLES * span or not np.ptp(pairs, axis=0).all():
        return False
    correlation = min(np.corrcoef(pairs.T)[0, 1], _HIGHEST_CORRELATION)
    if not correlation > _WEAKEST_CORRELATION:
        return False
    # The changes overlap. For a random walk, every 2·span/3 of them count as one.
    independent_pairs = len(pairs) / max(1, 2 * span / 3)
    standard_errors = math.atanh(correlation) * math.sqrt(independent_pairs)
    return standard_errors > _STANDARD_ERRORS_OF_CALENDAR


def _unexplained_changes(timeline: Timeline) -> np.ndarray:
    """Return the first half's changes of the label, less what the features explain.

    The features' effect may drown a season. A change across a gap is NaN.
    """
    times = timeline.times[: timeline.fit_end] - timeline.times[0]
    rows = np.flatnonzero(np.diff(times) == 1)
    x = timeline.x[rows + 1] - timeline.x[rows]
    y = timeline.y[rows + 1] - timeline.y[rows]
    weights = np.linalg.lstsq(x.T @ x + np.eye(timeline.dim), y @ x)[0]
    changes = np.full(times[-1], np.nan)
    changes[times[rows]] = y - x @ weights
    return changes


def _peaks(changes: np.ndarray) -> list[int]:
    """Return up to two periods of the changes, the second a multiple of the first."""
    present = changes[np.isfinite(changes)]
    longest = min(_LONGEST_PERIOD, len(present) // _FEWEST_CYCLES)
    if longest < 3:
        return []
    low, high = np.quantile(present, _USUAL_QUANTILES)
    changes = changes.clip(low, high)
    correlations, pairs = autocorrelation(changes, longest)
    first = _shortest_period(correlations, pairs)
    if first is None:
        return []

    phases = np.arange(len(changes)) % first
    profile = pd.Series(changes).groupby(phases).transform("mean").to_numpy()
    remainder = (changes - profile).round(_DECIMALS)
    reach = min(longest, _MOST_MULTIPLES * first)
    correlations, pairs = autocorrelation(remainder, reach)
    multiple = _shortest_period(correlations[::first], pairs[::first])
    if multiple is None:
        return [first]
    return [first, first * multiple]


def _shortest_period(correlations: np.ndarray, pairs: np.ndarray) -> int | None:
    """Return the shortest period at whose multiples the correlations stand out.

    Both arrays run over the lags from 0, and `pairs` counts what measures each lag.
    """
    heights = _peak_heights(correlations, pairs)
    if not heights.any():
        return None
    # The first period of at least half the greatest height may lie on the flank of a
    # broad peak, so the top is sought up to a quarter further on.
    flank = int(np.argmax(heights >= 0.5 * heights.max()))
    nearby = heights[flank : flank + 1 + flank // 4]
    return flank + int(nearby.argmax())


def _peak_heights(correlations: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return how far each period's correlation stands above its mean over a cycle.

    A height that is weak, or that may be chance, is given as 0.
    """
    sums = np.cumsum(correlations)
    heights = np.zeros(len(correlations))
    for period in range(2, len(correlations)):
        lags = np.arange(period, len(correlations), period)[:_MOST_CYCLES_JUDGED]
        cycle_means = (sums[lags] - sums[lags - period]) / period
        cycle_means = cycle_means.clip(0, _HIGHEST_MEAN_CORRELATION)
        excess = (correlations[lags] - cycle_means) / (1 - cycle_means)
        # Half of a true period stands out at its even multiples alone, so the odd
        # multiples must stand out too.
        at_odd_multiples = excess[::2].mean()
        height = min(np.median(excess), at_odd_multiples)
        by_chance = _STANDARD_ERRORS_OF_SEARCH / np.sqrt(pairs[lags].sum())
        if height > max(_WEAKEST_CORRELATION, by_chance):
            heights[period] = height
    return heights
