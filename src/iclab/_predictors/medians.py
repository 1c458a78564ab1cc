"""This module finds the median of a stream of squared errors, in constant memory.

Values are counted in bins that are under 1% wide, and are taken as evenly spread within
a bin. That moves the median by about a twentieth of its standard error.
"""

import numpy as np

from iclab._predictors.tally import Tally

# A bin holds the floats that share their exponent and the first seven of their 52 bits.
_IGNORED_BITS = 45

# Values wait until there are this many, since merging them into the bins is slow.
_WAITING_VALUES = 2**12

# The median of this many first prompts is the threshold for the standard error.
_PILOT_PROMPTS = 1024

# The standard error is read off the quantiles that lie this many of them on each side.
_STDERRS_EACH_SIDE = 2


class MedianTally:
    """This tally keeps the median of values that are not negative.

    Its standard error is that of the share of values below the median, divided by the
    density there. So it holds where a prompt has several values, or prompts share a
    random draw.

    Args:
        together: How many consecutive prompts share a random draw: see `Tally`.
    """

    def __init__(self, together: int = 1) -> None:
        self._together = together
        self._histogram = _Histogram()
        self._pilot: list[np.ndarray] = []
        self._threshold: float | None = None
        self._shares_below = Tally(together)

    def add(self, values: np.ndarray) -> None:
        """Take the `values[n, m]` of n more prompts."""
        self._histogram.add(values.ravel())
        if self._threshold is None:
            self._pilot.append(values)
            if sum(map(len, self._pilot)) < _PILOT_PROMPTS:
                return
            values = np.concatenate(self._pilot)
            self._pilot = []
            self._threshold = float(np.median(values[:_PILOT_PROMPTS]))
        self._shares_below.add((values <= self._threshold).mean(axis=1))

    @property
    def median(self) -> float:
        """This is the median of all values so far."""
        return self._histogram.quantile(0.5)

    @property
    def stderr(self) -> float | None:
        """This is the median's standard error. It is None for a single prompt."""
        shares = self._shares_below
        if self._threshold is None:
            values = np.concatenate(self._pilot)
            shares = Tally(self._together)
            shares.add((values <= np.median(values)).mean(axis=1))
        if shares.stderr is None:
            return None
        reach = min(0.5, _STDERRS_EACH_SIDE * shares.stderr)
        low = self._histogram.quantile(0.5 - reach)
        high = self._histogram.quantile(0.5 + reach)
        return (high - low) / (2 * _STDERRS_EACH_SIDE)


class _Histogram:
    """This class keeps the count, the least and the greatest value of each bin."""

    def __init__(self) -> None:
        self._waiting: list[np.ndarray] = []
        self._n_waiting = 0
        self._counts = np.empty(0, np.int64)
        self._least = np.empty(0)
        self._greatest = np.empty(0)

    def add(self, values: np.ndarray) -> None:
        self._waiting.append(values.astype(float))
        self._n_waiting += len(values)
        if self._n_waiting >= _WAITING_VALUES:
            self._merge()

    def _merge(self) -> None:
        """Put the waiting values into the bins, which stay in ascending order."""
        counts = np.concatenate([self._counts, np.ones(self._n_waiting, np.int64)])
        least = np.concatenate([self._least, *self._waiting])
        greatest = np.concatenate([self._greatest, *self._waiting])
        order = np.argsort(least)
        bins = least[order].view(np.int64) >> _IGNORED_BITS
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        self._counts = np.add.reduceat(counts[order], starts)
        self._least = least[order][starts]
        self._greatest = np.maximum.reduceat(greatest[order], starts)
        self._waiting = []
        self._n_waiting = 0

    def quantile(self, share: float) -> float:
        """Return a quantile, with the values of each bin taken as evenly spread."""
        if self._waiting:
            self._merge()
        last_ranks = self._counts.cumsum() - 1
        first_ranks = last_ranks - self._counts + 1
        ranks = np.column_stack([first_ranks, last_ranks]).ravel()
        values = np.column_stack([self._least, self._greatest]).ravel()
        return float(np.interp(share * last_ranks[-1], ranks, values))
