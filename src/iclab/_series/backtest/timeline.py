"""This module defines the rows of a backtest, and what each of them may know.

It follows the section "The protocol" of docs/backtest-methods.md. A *step* is a place
on the record's time axis. A *row* pairs the features at one step with its *label*,
which is the target `horizon` steps later. A row is *complete* if it lacks none of
these.
"""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

# The rows of a block share one fit to the past. Larger blocks save time, but their
# fit is staler. So a block has at most a sixteenth as many rows as its past, and a past
# counts as at most this long.
_BLOCK_SHARE = 1 / 16
_LONGEST_PAST = 4096
# Every lead of a path needs fits of its own, and a stale fit costs less at a longer
# lead. So the share grows by this much with each step ahead, up to the second number,
# and a block has at least the third number of rows.
_SHARE_FOR_EACH_STEP = 1 / 40
_LARGEST_SHARE = 1 / 4
_SHORTEST_LATER_BLOCK = 16


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """This class holds the complete rows, followed by the rows to forecast.

    The labels of the rows to forecast lie beyond the target's last value. Features
    and labels are standardised over the rows before `fit_end`. Whatever is fitted
    once, or chosen, uses no other row.

    Attributes:
        x: The features of each row.
        y: The labels of the complete rows.
        times: The step of each row. Its label is `values[times + horizon]`.
        cutoffs: For each row, the newest step whose value of the target it may know.
        known: For each row, how many complete rows have their labels by its cutoff.
        values: The target at every step of the record, with NaN where it has none.
        horizon: The number of steps from a row's features to its label.
        delay: The age, in steps, at which a row's label is known.
        fit_end: The number of labels that the first scored row knows. The rows
            before it are called the first half.
        split: The first scored row, where the second half of the complete rows begins.
        settled: The step of the newest value that a fit or a choice may use, if it is
            made once for all scored rows.
        is_later_lead: Whether this is a lead of a path, other than its first.
        centre: The first half's mean label, in the target's units.
        scale: The standard deviation of those labels, in the target's units.
    """

    x: np.ndarray
    y: np.ndarray
    times: np.ndarray
    cutoffs: np.ndarray
    known: np.ndarray
    values: np.ndarray
    horizon: int
    delay: int
    fit_end: int
    split: int
    settled: int
    is_later_lead: bool = False
    centre: float
    scale: float

    @classmethod
    def of(
        cls, features: np.ndarray, values: np.ndarray, horizon: int, delay: int
    ) -> "Timeline":
        """Build a timeline from the features and the target's values at each step.

        NaN stands for whatever is missing.
        """
        complete = complete_steps(features, values, horizon)
        fit_end = first_half_size(complete, delay)
        first_half = complete[:fit_end]
        feature_means, feature_scales = mean_and_scale(features[first_half])
        centre, scale = mean_and_scale(values[first_half + horizon])
        standard_values = (values - centre) / scale

        last_step = np.flatnonzero(np.isfinite(values))[-1]
        to_forecast = np.arange(last_step + 1 - horizon, len(values))
        times = np.append(complete, to_forecast)
        return cls(
            x=(features[times] - feature_means) / feature_scales,
            y=standard_values[complete + horizon],
            times=times,
            cutoffs=times + horizon - delay,
            known=count_known(complete, times, delay),
            values=standard_values,
            horizon=horizon,
            delay=delay,
            fit_end=fit_end,
            split=len(complete) // 2,
            settled=int(first_half[-1]) + horizon,
            centre=float(centre),
            scale=float(scale),
        )

    @classmethod
    def of_short(
        cls, values: np.ndarray, horizon: int, delay: int, settled: int
    ) -> "Timeline":
        """Build a timeline without features and without a first half.

        It has every row that knows the values up to the step `settled`, and all its
        complete rows are scored. There may be none.
        """
        first_values = values[: settled + 1]
        first_values = first_values[np.isfinite(first_values)]
        unit = float(np.abs(first_values).max())
        centre = 0.0
        scale = 1.0
        if unit > 0:
            centre = float(np.mean(first_values / unit)) * unit
            spread = float(np.ptp(first_values))
            scale = spread if spread > 0 else unit
        standard_values = (values - centre) / scale

        labelled = np.flatnonzero(np.isfinite(values))
        first_time = settled + delay - horizon
        complete = labelled[labelled - horizon >= first_time] - horizon
        first_to_forecast = max(first_time, labelled[-1] + 1 - horizon)
        times = np.append(complete, np.arange(first_to_forecast, labelled[-1] + 1))
        return cls(
            x=np.empty((len(times), 0)),
            y=standard_values[complete + horizon],
            times=times,
            cutoffs=times + horizon - delay,
            known=count_known(complete, times, delay),
            values=standard_values,
            horizon=horizon,
            delay=delay,
            fit_end=0,
            split=0,
            settled=settled,
            centre=centre,
            scale=scale,
        )

    @property
    def is_short(self) -> bool:
        """Whether the record is too short to have a first half."""
        return self.fit_end == 0

    @property
    def dim(self) -> int:
        """The number of features."""
        return self.x.shape[1]

    @property
    def future(self) -> slice:
        """The rows to forecast."""
        return slice(len(self.y), None)

    @functools.cached_property
    def targets(self) -> np.ndarray:
        """The step of each row's label."""
        return self.times + self.horizon

    @property
    def first_values(self) -> np.ndarray:
        """The target's values, up to the step `settled`."""
        return self.values[: self.settled + 1]

    @functools.cached_property
    def last_step(self) -> int:
        """The step of the target's last value."""
        return int(np.flatnonzero(np.isfinite(self.values))[-1])

    @property
    def leads(self) -> np.ndarray:
        """For each row to forecast, the steps from the last value to its label."""
        return self.targets[self.future] - self.last_step

    @property
    def zero(self) -> float:
        """The standardised value of a target of 0."""
        return -self.centre / self.scale

    def first_with(self, length: int) -> int:
        """Return the first row that knows the labels of `length` rows."""
        return int(np.searchsorted(self.known, length))

    @functools.cached_property
    def floors(self) -> np.ndarray:
        """The least standardised value that each row may predict.

        That is `zero` if the row knows no negative value, and otherwise −∞.
        """
        least_so_far = np.fmin.accumulate(self.values)
        least_known = least_so_far.take(self.cutoffs, mode="clip")
        return np.where(least_known >= self.zero, self.zero, -np.inf)

    def block_edges(self, start: int) -> np.ndarray:
        """Return the rows from `start` on at which a block begins, and then the end.

        The rows of a block share one fit, to the labels that the first of them knows.
        The last row gets a fit to all that it knows.
        """
        share = _BLOCK_SHARE
        shortest = 1
        if self.is_later_lead:
            grown = min(_LARGEST_SHARE, _SHARE_FOR_EACH_STEP * self.horizon)
            share = max(share, grown)
            shortest = _SHORTEST_LATER_BLOCK
        counts = [int(self.known[start])]
        most = int(self.known[-1])
        while counts[-1] < most:
            size = max(shortest, int(share * min(counts[-1], _LONGEST_PAST)))
            counts.append(min(most, counts[-1] + size))
        firsts = np.maximum(self.known.searchsorted(counts), start)
        return np.unique(np.append(firsts, len(self.x)))

    def with_values(self, values: np.ndarray) -> "Timeline":
        """Return the same rows for other values of the target, in its own units."""
        standard_values = (values - self.centre) / self.scale
        labels = standard_values[self.targets[: len(self.y)]]
        return dataclasses.replace(self, values=standard_values, y=labels)

    def settled_by(self, step: int) -> "Timeline":
        """Return a timeline whose first half has no label after this step."""
        count = int(self.targets.searchsorted(step, side="right"))
        fit_end = min(self.fit_end, max(1, count))
        return dataclasses.replace(self, fit_end=fit_end, settled=step)

    def delayed(self, delay: int) -> "Timeline":
        """Return a timeline whose complete rows learn their labels after `delay` steps.

        The rows to forecast know as much as before.
        """
        count = len(self.y)
        cutoffs = self.cutoffs.copy()
        cutoffs[:count] -= delay - self.delay
        complete = self.times[:count]
        known = self.known.copy()
        known[:count] = count_known(complete, complete, delay)
        return dataclasses.replace(self, cutoffs=cutoffs, known=known, delay=delay)

    def on_path(self) -> "Timeline":
        """Return the timeline of a lead, whose one forecast is from the last value."""
        is_complete = self.targets <= self.last_step
        return self.keeping(is_complete | (self.times == self.last_step))

    def keeping(self, is_kept: np.ndarray) -> "Timeline":
        """Return a timeline of the marked rows. Every complete row must be marked."""
        return dataclasses.replace(
            self,
            x=self.x[is_kept],
            times=self.times[is_kept],
            cutoffs=self.cutoffs[is_kept],
            known=self.known[is_kept],
        )


def ahead(values: np.ndarray, steps: int) -> np.ndarray:
    """Return at each step the value that many steps later, or NaN beyond the end."""
    return np.append(values[steps:], np.full(min(steps, len(values)), np.nan))


def complete_steps(
    features: np.ndarray, values: np.ndarray, horizon: int
) -> np.ndarray:
    """Return the steps that have every feature and a label."""
    has_features = np.isfinite(features).all(axis=1)
    has_label = np.isfinite(ahead(values, horizon))
    return np.flatnonzero(has_features & has_label)


def count_known(complete: np.ndarray, times: np.ndarray, delay: int) -> np.ndarray:
    """Count, at each of the times, the complete steps that are `delay` old or older."""
    return np.searchsorted(complete, times - delay, side="right")


def first_half_size(complete: np.ndarray, delay: int) -> int:
    """Return how many labels are known at the middle one of the complete steps."""
    if len(complete) == 0:
        return 0
    return int(count_known(complete, complete[len(complete) // 2], delay))


def mean_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each column.

    The values are made small before they are squared, so that no unit overflows.
    """
    unit = np.abs(values).max(axis=0)
    small = values / unit
    return small.mean(axis=0) * unit, small.std(axis=0) * unit
