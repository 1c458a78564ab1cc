"""What the target's own past says: its seasons and holidays, the naive rules, and exponential smoothing."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from scipy.signal import lfilter

from iclab._series.moments import autocorrelation
from iclab._series.timeline import Timeline
from iclab._tables.timeaxis import TimeAxis

_LONGEST, _FEWEST_CYCLES = 2016, 3  # a week of five-minute rows
_CYCLES, _MOST_MULTIPLES = 6, 28
_WEAKEST, _STANDARD_ERRORS = 0.05, 4.5
_LONGEST_TABLED_YEAR = (
    60  # steps: harmonics tell a longer year better than an entry for each step does
)
_MOVABLE_FEASTS = (-48, -47, -3, -2, -1, 0, 1, 39, 49, 50, 60)  # days from Easter

_LEVEL_GAINS = (0.02, 0.1, 0.25, 0.5, 0.75, 1.0)
# The slope's share of that gain, and its damping.
_TRENDS = ((0.0, 0.0), (0.01, 1.0), (0.05, 0.98), (0.3, 0.85))
_SEASON_GAINS = (0.03, 0.15, 0.35, 0.7)  # as shares of what the level leaves
_LAST_RESTART = 16  # cycles
_MEMORY, _BOLDNESS = 1000, 0.25


class Seasons(NamedTuple):
    """Periods in steps, the shortest first.

    Attributes:
        shown: Those that the first half shows.
        tried: These, and the calendar's that the first half is long enough for.
        tabled: At most two, perhaps fractional, for which smoothing keeps an entry for each step.
        year: The steps of a year, if the record has more than one.
    """

    shown: tuple[int, ...]
    tried: tuple[int, ...]
    tabled: tuple[float, ...]
    year: float | None


def find_seasons(timeline: Timeline, axis: TimeAxis) -> Seasons:
    """The calendar's day, week and year are candidates. Other periods must stand out by themselves."""
    values = timeline.first_values
    usual: dict[int, float] = {}
    for period in sorted(
        period for period in axis.seasons.values() if 1.2 * period <= len(values)
    ):
        shorter = max(usual, default=1)
        usual.setdefault(
            shorter * round(period / shorter), period
        )  # a year of whole weeks
    peaks = _peaks(np.diff(values)) or _peaks(_unexplained_changes(timeline))
    peaks = tuple(
        next((each for each in usual if abs(peak / each - 1) < 0.1 and each > 20), peak)
        for peak in peaks
    )
    shown = {
        *peaks,
        *(period for period in usual if _repeats(values, period, [*usual])),
    }
    others = [peak for peak in peaks if not any(period % peak == 0 for period in usual)]
    year = axis.seasons.get("year", math.inf)
    tabled = [
        *others,
        *(
            period
            for period in usual.values()
            if period != year or year <= _LONGEST_TABLED_YEAR
        ),
    ]
    tried = tuple(sorted({*usual, *others}))
    has_year = year < len(timeline.values)
    return Seasons(
        tuple(sorted(shown)),
        tried,
        tuple(sorted(tabled[:2])),
        year if has_year else None,
    )


def _repeats(values: np.ndarray, period: int, periods: list[int]) -> bool:
    """Whether the changes over a part of the period, free of any shorter season, recur one period later."""
    shorter = max((each for each in periods if each < period), default=1)
    for span in {shorter, shorter * max(1, period // (6 * shorter))}:
        changes = pd.Series(values).diff(span)
        pairs = np.column_stack([changes, changes.shift(period)])
        pairs = pairs[np.isfinite(pairs).all(axis=1)].round(9)
        if len(pairs) > 3 * span and np.ptp(pairs, axis=0).all():
            correlation = min(np.corrcoef(pairs.T)[0, 1], 1 - 1e-9)
            independent = len(pairs) / max(
                1, 2 * span / 3
            )  # as for the changes of a random walk
            if (
                correlation > _WEAKEST
                and math.atanh(correlation) * math.sqrt(independent) > 3.5
            ):
                return True
    return False


def _unexplained_changes(timeline: Timeline) -> np.ndarray:
    """After a regression on the features' changes, which may drown a season. NaN across gaps."""
    times = timeline.times[: timeline.fit_end] - timeline.times[0]
    rows = np.flatnonzero(np.diff(times) == 1)
    x, y = (
        timeline.x[rows + 1] - timeline.x[rows],
        timeline.y[rows + 1] - timeline.y[rows],
    )
    changes = np.full(times[-1], np.nan)
    changes[times[rows]] = (
        y - x @ np.linalg.lstsq(x.T @ x + np.eye(timeline.dim), y @ x)[0]
    )
    return changes


def _peaks(changes: np.ndarray) -> tuple[int, ...]:
    """Up to two periods, of which the second is a multiple of the first."""
    present = changes[np.isfinite(changes)]
    longest = min(_LONGEST, len(present) // _FEWEST_CYCLES)
    if longest < 3:
        return ()
    changes = changes.clip(*np.quantile(present, [0.01, 0.99]))
    first = _period(*autocorrelation(changes, longest))
    if first is None:
        return ()
    profile = (
        pd.Series(changes).groupby(np.arange(len(changes)) % first).transform("mean")
    )
    left = (changes - profile.to_numpy()).round(9)  # rounding errors repeat too
    correlations, pairs = autocorrelation(left, min(longest, _MOST_MULTIPLES * first))
    multiple = _period(correlations[::first], pairs[::first])
    return (first,) if multiple is None else (first, first * multiple)


def _period(correlations: np.ndarray, pairs: np.ndarray) -> int | None:
    """The shortest period at whose multiples the correlation stands well above its mean over the cycle."""
    sums, heights = np.cumsum(correlations), np.zeros(len(correlations))
    for period in range(2, len(correlations)):
        lags = np.arange(period, len(correlations), period)[:_CYCLES]
        level = ((sums[lags] - sums[lags - period]) / period).clip(0, 0.99)
        excess = (correlations[lags] - level) / (1 - level)
        height = min(
            np.median(excess), excess[::2].mean()
        )  # half a season shows at even multiples alone
        if height > max(_WEAKEST, _STANDARD_ERRORS / np.sqrt(pairs[lags].sum())):
            heights[period] = height
    if not heights.any():
        return None
    period = int(np.argmax(heights >= 0.5 * heights.max()))
    return period + int(
        heights[period : period + 1 + period // 4].argmax()
    )  # the top of a broad peak


def holiday_effects(timeline: Timeline, axis: TimeAxis) -> np.ndarray:
    """For each step up to the last label's, how far the same day stood out in the five years before.

    A day is the same by its date, as the nth or the last such weekday of its month, or by Easter. It stands
    out from the same weekday in the two weeks on either side.
    """
    count, week, year = (
        timeline.targets[-1] + 1,
        axis.seasons.get("week", 0),
        axis.seasons.get("year", math.inf),
    )
    if not week or not timeline.delay + 4 * week < year < count / 2:
        return np.zeros(count)
    values, day = (
        pd.Series(timeline.values).reindex(range(count)),
        pd.DataFrame(axis.calendar(np.arange(count))),
    )
    around = pd.concat(
        [values.shift(round(weeks * week)) for weeks in range(-2, 3)], axis=1
    )
    anomalies = values - around.median(axis=1)
    usual = (
        anomalies[: max(1, len(timeline.first_values) - round(2 * week))]
        .abs()
        .quantile(0.75)
    )
    date, weekday, days = (
        day["day_of_month"],
        day["day_of_week"],
        day["month"].map(_days_in_month),
    )
    effects = np.zeros(count)
    stamps, month = axis.stamps(np.arange(count)).tz_localize(None), day["month"]
    from_easter = pd.Series(
        (stamps.to_numpy("M8[D]") - _easter(stamps.year)).astype(int)
    )
    for keys in (
        [date, weekday > 4, month],
        [(date - 1) // 7, weekday, month],
        [(days - date) // 7, weekday, month],
        [from_easter.where(from_easter.isin(_MOVABLE_FEASTS))],
    ):
        alike = anomalies.groupby([*keys, *([day["hour"]] if "hour" in day else [])])
        earlier = pd.concat([alike.shift(years) for years in range(1, 6)], axis=1)
        effect = (
            earlier.assign(none=0)
            .median(axis=1)
            .where(earlier.count(axis=1) > 1, 0)
            .to_numpy()
        )
        effects = np.where(
            np.abs(effect) > np.maximum(np.abs(effects), 2 * usual), effect, effects
        )
    return effects


def trading_day_effects(timeline: Timeline, axis: TimeAxis) -> np.ndarray:
    """For each month up to the last label's, what its weekdays, a leap day and Easter add.

    Their weights are fitted to the values that are known in time, by least squares under the airline model,
    and each group is shrunk as James and Stein do.
    """
    count, year = max(len(timeline.values), timeline.targets[-1] + 1), 12
    if axis.seasons.get("year") != year:
        return np.zeros(count)
    zero, sizes = -timeline.centre / timeline.scale, np.ones(count)
    values = pd.Series(timeline.values - zero).reindex(range(count)).to_numpy()
    if np.nanmin(timeline.first_values) > zero:  # effects are proportions
        sizes = np.nan_to_num(
            at(running_mean(values, year), np.arange(count) - timeline.delay)
        )
        values = np.log(np.where(values > 0, values, np.nan))
    days = _day_counts(axis.stamps(np.arange(count)).tz_localize(None).to_period("M"))
    changes = pd.DataFrame(np.column_stack([days, values])).diff().diff(year).to_numpy()
    is_known = np.isfinite(changes[:, -1])
    moving_average = np.convolve([1, -0.5], [1, *[0] * (year - 1), -0.6])
    white = (
        lfilter([1], moving_average, np.where(is_known[:, None], changes, 0), axis=0)
        * is_known[:, None]
    )
    sums, size = np.cumsum(white[:, :, None] * white[:, None, :], axis=0), days.shape[1]
    grams, moments, spare = (
        sums[:, :-1, :-1] + np.eye(size),
        sums[:, :-1, -1],
        is_known.cumsum() - size,
    )
    weights = np.linalg.solve(grams, moments[:, :, None])[:, :, 0]
    noise = (sums[:, -1, -1] - np.vecdot(weights, moments)) / spare.clip(1)
    for group in (slice(0, 1), slice(1, 6), slice(6, 7), slice(7, 8)):
        part = weights[:, group]
        explained = np.einsum("ti,tij,tj->t", part, grams[:, group, group], part)
        part *= (1 - (part.shape[1] + 1) * noise / (explained + 1e-30)).clip(0, 1)[
            :, None
        ]
    weights[spare < year] = 0
    return sizes * np.vecdot(
        days, np.pad(weights, [(timeline.delay, 0), (0, 0)])[:count]
    )


def _day_counts(periods: pd.PeriodIndex) -> np.ndarray:
    """Working days against weekends, five more contrasts of weekdays, the leap day, and Easter's week."""
    first, end = (
        each.to_timestamp().to_numpy("M8[D]") for each in (periods, periods + 1)
    )
    counts = np.column_stack(
        [np.busday_count(first, end, mask) for mask in np.eye(7, dtype=int)]
    )
    contrasts = [
        counts[:, :5].sum(axis=1) - 2.5 * counts[:, 5:].sum(axis=1),
        counts[:, 5] - counts[:, 6],
    ]
    contrasts += list(helmert(5) @ counts[:, :5].T)
    week = _easter(periods.year)[:, None] + np.arange(-5, 2)
    holy = ((first[:, None] <= week) & (week < end[:, None])).mean(axis=1)
    return np.column_stack([*contrasts, periods.days_in_month == 29, holy])


def _easter(years: pd.Index) -> np.ndarray:
    codes, distinct = pd.factorize(years)
    return np.array(
        [pd.Timestamp(year, 1, 1) + pd.offsets.Easter() for year in distinct], "M8[D]"
    )[codes]


def _days_in_month(month: float) -> int:
    return 28 if month == 2 else 30 if month in (4, 6, 9, 11) else 31


def running_mean(values: np.ndarray, span: float) -> np.ndarray:
    """Down the first axis, with exponential weights and over the values that exist. NaN before the first.

    A span of 1 gives the newest value, and an endless one the plain mean.
    """
    columns = values.reshape(len(values), -1)
    present = np.isfinite(columns)
    order = np.argsort(~present, axis=0, kind="stable")  # closes the gaps up
    sums = lfilter(
        [1],
        [1, 1 / span - 1],
        np.take_along_axis(np.where(present, columns, 0), order, 0),
        axis=0,
    )
    means = sums / lfilter([1], [1, 1 / span - 1], np.ones(len(values)))[:, None]
    counts = present.cumsum(axis=0)
    return np.where(
        counts > 0, np.take_along_axis(means, counts - 1, 0), np.nan
    ).reshape(values.shape)


def seasonal_mean(values: np.ndarray, period: int, span: float) -> np.ndarray:
    """At each step, the running mean of the values a whole number of periods before it, its own included."""
    cycles = np.append(values, np.full(-len(values) % period, np.nan)).reshape(
        -1, period
    )
    return running_mean(cycles, span).ravel()[: len(values)]


def at(series: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """NaN before the record starts."""
    return np.where(steps >= 0, series.take(steps, mode="clip"), np.nan)


def last_alike(timeline: Timeline, period: int) -> np.ndarray:
    """For each row, the newest step that it may know among those whole periods before its label."""
    cutoffs = np.minimum(timeline.cutoffs, len(timeline.values) - 1)
    return timeline.targets + period * ((cutoffs - timeline.targets) // period)


def last_label(timeline: Timeline) -> np.ndarray:
    return at(running_mean(timeline.values, 1), timeline.cutoffs)


def mean_label(timeline: Timeline) -> np.ndarray:
    return at(running_mean(timeline.values, math.inf), timeline.cutoffs)


def seasonal_naive(
    timeline: Timeline, period: int, shorter: Sequence[int] = ()
) -> np.ndarray:
    """The newest value whole periods before the label. Until there is one, a shorter period stands in."""
    found = last_label(timeline)
    for each in [*shorter, period]:
        alike = at(seasonal_mean(timeline.values, each, 1), last_alike(timeline, each))
        found = np.where(np.isnan(alike), found, alike)
    return found


def weighted_average(
    forecasts: np.ndarray, timeline: Timeline, start: int = 0
) -> np.ndarray:
    """Of the columns of `forecasts`, weighted by how they did on the labels that each row knows.

    A weight is a tempered likelihood, L^(−n/8) for the sum L of squared errors over n independent rows.
    Each row's errors count relative to those usual at its time, and old rows fade.
    """
    average, learnt = np.full(len(forecasts), np.nan), start
    losses, rows, usual = np.zeros(forecasts.shape[1]), 0.0, 0.0
    for block in timeline.blocks(start):
        if (known := int(timeline.known[block.start])) > learnt:
            new = np.square(forecasts[learnt:known] - timeline.y[learnt:known, None])
            typical = np.median(new, axis=1)
            scales = lfilter(
                [0.02], [1, -0.98], typical, zi=[0.98 * (usual or typical.mean())]
            )[0]
            kept, usual = math.exp((learnt - known) / _MEMORY), scales[-1]
            losses = kept * losses + (new / (scales[:, None] + 1e-30)).sum(axis=0)
            rows, learnt = kept * rows + known - learnt, known
        ratios = (losses + 1e-30) / (losses.min() + 1e-30)
        weights = ratios ** -(_BOLDNESS * (4 + rows / math.sqrt(timeline.delay)) / 2)
        average[block] = forecasts[block] @ (weights / weights.sum())
    return average


class Smoothing:
    """Many Holt-Winters models side by side, on the values and, if these are positive, on their logarithms.

    Each step's error e moves the level by αe, the slope by βe, and the step's entry of each season by γe.
    """

    def __init__(
        self, timeline: Timeline, values: np.ndarray, periods: Sequence[float]
    ) -> None:
        self._timeline, self._periods = timeline, periods
        steps = np.arange(max(len(values), timeline.targets[-1] + 1))
        self._phases = [
            ((steps + 0.5) % period / period * round(period)).astype(int)
            for period in periods
        ]
        self._zero = -timeline.centre / timeline.scale
        first = timeline.first_values - self._zero
        self._floor = np.nanmin(first) / 2
        self._series = [values]
        if (
            0 < self._floor < np.nanmax(first) / 2.4
        ):  # over a narrow range a logarithm changes nothing
            self._series.append(np.log(np.maximum(values - self._zero, self._floor)))
        seasons = [
            (0, 0.0),
            *itertools.product(range(1, len(periods) + 1), _SEASON_GAINS),
        ]
        models = itertools.product(
            range(len(self._series)), _LEVEL_GAINS, _TRENDS, seasons
        )
        columns = np.array(
            [
                (series, alpha, *trend, *season)
                for series, alpha, trend, season in models
            ]
        ).T
        self.series, self.alpha, share, self.damping, self.seasons, gain = columns
        self.beta = share * self.alpha
        self.gammas = [
            gain * (1 - self.alpha) / self.seasons.clip(1) * (self.seasons > place)
            for place in range(len(periods))
        ]

    def forecasts(self) -> np.ndarray:
        """Of each row by each model. The models start anew from what is known after 1, 2, 4, … cycles."""
        cutoffs = np.minimum(self._timeline.cutoffs, len(self._series[0]) - 1)
        first = int(np.isfinite(self._series[0]).argmax())
        cycles = 2 ** np.arange(int(math.log2(_LAST_RESTART)) + 1)
        spans = {
            1,
            *(
                math.ceil(period * each) + 1
                for period in self._periods or [8]
                for each in cycles
            ),
        }
        ends = first + np.array(sorted(spans))
        edges = [*np.searchsorted(cutoffs, ends - 1), len(cutoffs)]
        found = np.zeros((len(cutoffs), len(self.alpha)), np.float32)
        for end, (low, high) in zip(ends, itertools.pairwise(edges), strict=True):
            if low < high:
                self._run(
                    first,
                    end,
                    cutoffs[low:high],
                    self._timeline.targets[low:high],
                    found[low:high],
                )
        logs = found[:, np.count_nonzero(self.series == 0) :]
        if logs.size:
            np.exp(logs.clip(max=80), out=logs)
            logs += self._zero
            # A logarithm cannot follow values that fall through its floor.
            has_fallen = (
                at(running_mean(self._series[0], 4), cutoffs) - self._zero < self._floor
            )
            logs[has_fallen] = found[has_fallen, : logs.shape[1]]
        return found

    def start(
        self, first: int, end: int
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The levels, slopes and seasons before the step `first`, by decomposing the steps up to `end`."""
        level, slope = np.zeros((2, len(self.alpha)))
        tables = [
            np.zeros((round(period), len(self.alpha))) for period in self._periods
        ]
        for place, series in enumerate(self._series):
            left, width = series[first:end], 1
            for count in range(len(self._periods) + 1):
                models = (self.series == place) & (self.seasons >= count)
                if count and len(left) > self._periods[count - 1]:
                    width, phases = (
                        len(tables[count - 1]),
                        self._phases[count - 1][first:end],
                    )
                    entries = _season_entries(left, phases, width)
                    tables[count - 1][:, models], left = (
                        entries[:, None],
                        left - entries[phases],
                    )
                slope[models] = rise = (
                    _mean(left[width:] - left[:-width])
                    / width
                    * len(left)
                    / (len(left) + 8)
                )
                head = left[: max(width, 8)]
                level[models] = _mean(head - rise * np.arange(1, len(head) + 1))
        return level, slope * (self.damping > 0), tables

    def _run(
        self,
        first: int,
        end: int,
        cutoffs: np.ndarray,
        targets: np.ndarray,
        found: np.ndarray,
    ) -> None:
        level, slope, tables = self.start(first, end)
        seasons = [
            (list(table), phases[: targets[-1] + 1].tolist(), gamma)
            for table, phases, gamma in zip(
                tables, self._phases, self.gammas, strict=True
            )
        ]
        values, series = np.column_stack(self._series), self.series.astype(int)
        leads, lead_of = np.unique(targets - cutoffs, return_inverse=True)
        reach = np.cumsum(self.damping ** np.arange(1, leads[-1] + 1)[:, None], axis=0)[
            leads - 1
        ]
        present, step = np.isfinite(values[:, 0]).tolist(), first
        for row, (cutoff, target) in enumerate(
            zip(cutoffs.tolist(), targets.tolist(), strict=True)
        ):
            while step <= cutoff:
                slope *= self.damping
                level += slope
                if present[step]:
                    error = values[step].take(series) - level
                    for table, phases, _ in seasons:
                        error -= table[phases[step]]
                    level += self.alpha * error
                    slope += self.beta * error
                    for table, phases, gamma in seasons:
                        table[phases[step]] += gamma * error
                step += 1
            forecast = level + reach[lead_of[row]] * slope
            for table, phases, _ in seasons:
                forecast += table[phases[target]]
            found[row] = forecast


def _mean(values: np.ndarray) -> float:
    """Of those that exist; 0 if none does."""
    present = values[np.isfinite(values)]
    return float(present.mean()) if len(present) else 0.0


def _season_entries(values: np.ndarray, phases: np.ndarray, width: int) -> np.ndarray:
    """Each phase's mean distance from a moving average over one period."""
    values = values - _mean(values[width:] - values[:-width]) / width * np.arange(
        len(values)
    )
    trend = pd.Series(values).rolling(width, min_periods=1).mean().to_numpy()
    left = (
        values
        - trend[(np.arange(len(values)) + width // 2).clip(width - 1, len(values) - 1)]
    )
    present = np.isfinite(left)
    return np.bincount(phases[present], left[present], width) / np.bincount(
        phases[present], None, width
    ).clip(1)
