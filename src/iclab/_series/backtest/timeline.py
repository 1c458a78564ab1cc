"""This module defines the rows of a backtest, and what each of them may know.

It follows the section "The protocol" of docs/backtest.md. A *step* is a place on the
record's time axis. A *row* pairs the features at one step with its *label*, which is
the target `horizon` steps later. A row is *complete* if it lacks none of these.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# The rows of a block share one fit to the past. Larger blocks save time, but their
# fit is staler, so a block has at most a sixteenth as many rows as its past.
_LONGEST_BLOCK = 256
_PAST_ROWS_PER_BLOCK_ROW = 16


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
            centre=float(centre),
            scale=float(scale),
        )

    @property
    def dim(self) -> int:
        """The number of features."""
        return self.x.shape[1]

    @property
    def split(self) -> int:
        """The first scored row, where the second half of the complete rows begins."""
        return len(self.y) // 2

    @property
    def future(self) -> slice:
        """The rows to forecast."""
        return slice(len(self.y), None)

    @property
    def targets(self) -> np.ndarray:
        """The step of each row's label."""
        return self.times + self.horizon

    @property
    def first_values(self) -> np.ndarray:
        """The target's values, up to the last label of the first half."""
        return self.values[: self.times[self.fit_end - 1] + self.horizon + 1]

    @property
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

    def floors(self) -> np.ndarray:
        """Return the least standardised value that each row may predict.

        That is `zero` if the row knows no negative value, and otherwise −∞.
        """
        least_so_far = np.fmin.accumulate(self.values)
        least_known = least_so_far.take(self.cutoffs, mode="clip")
        return np.where(least_known >= self.zero, self.zero, -np.inf)

    def blocks(self, start: int) -> Iterator[slice]:
        """Yield the rows from `start` on, in blocks that share one fit to the past."""
        while start < len(self.x):
            wanted = int(self.known[start]) // _PAST_ROWS_PER_BLOCK_ROW
            size = min(_LONGEST_BLOCK, max(1, wanted))
            end = min(len(self.x), start + size)
            yield slice(start, end)
            start = end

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
    return np.append(values[steps:], np.full(steps, np.nan))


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
