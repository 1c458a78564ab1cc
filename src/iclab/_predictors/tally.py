"""This module finds the mean of a stream of values, and how far it can be trusted.

See "What the error bar covers" in docs/scoring.md.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from iclab._support.caveats import Caveat
from iclab._support.errors import DivergenceError

HEAVY_TAILS = Caveat(
    "heavy-tails",
    "One prompt makes up much of an error, so its standard error is unreliable.",
    "Raise `--test-prompts` or `--repeats`, and see whether it settles.",
)

# A prompt dominates if it has this share of the sum, and this multiple of the mean.
# The multiple protects small samples: a squared Gaussian error stays below it.
DOMINANT_SHARE = 0.05
_DOMINANT_MULTIPLE = 50

# A mean loss below this is rounding, which has no tails to speak of.
_ROUNDING = 1e-14

# Sums of the squares of larger values could overflow.
_LARGEST_VALUE = 1e140

# Larger groups of values are summed faster, and take more memory.
_GROUP_VALUES = 2**14
_FEWEST_GROUP_ROWS = 64
_MOST_GROUP_ROWS = 4096

_MOST_POSITIONS_NAMED = 8
_UNRELIABLE = (
    "the losses have heavy tails, so the error may be far larger, or infinite, and "
    "its standard error is unreliable. Raise --test-prompts to see whether it settles"
)


class _RunningMoments(NamedTuple):
    """These sum up some values, with an entry for each position if they are rows.

    Attributes:
        size: How many prompts gave them.
        mean: Their mean.
        squared_deviations: The sum of their squared distances from the mean.
        largest: The greatest of their absolute values.
    """

    size: int
    mean: np.ndarray
    squared_deviations: np.ndarray
    largest: np.ndarray

    def including(self, group: np.ndarray) -> "_RunningMoments":
        """Return the moments of these values together with the rows of `group`."""
        if not len(group):
            return self
        # NumPy sums far faster along the last axis, where the rows are short.
        columns = np.ascontiguousarray(np.moveaxis(group, 0, -1))
        mean = columns.mean(axis=-1)
        deviations = columns - mean[..., None]
        total = self.size + len(group)
        shift = mean - self.mean
        within = np.square(deviations).sum(axis=-1)
        between = shift**2 * len(group) * self.size / total
        return _RunningMoments(
            size=total,
            mean=self.mean + shift * len(group) / total,
            squared_deviations=self.squared_deviations + within + between,
            largest=np.maximum(self.largest, np.abs(columns).max(axis=-1)),
        )


class _Stream:
    """A stream sums up rows in groups of a fixed size, however they arrive.

    Args:
        together: How many consecutive rows are averaged into one first. The rows of an
            unfinished run count for nothing.
    """

    def __init__(self, together: int = 1) -> None:
        self._together = together
        self._waiting: list[np.ndarray] = []
        self._n_waiting = 0
        zero = np.zeros(())
        self._summed = _RunningMoments(0, zero, zero, zero)

    def add(self, values: np.ndarray) -> None:
        """Take more rows, which the caller must not change afterwards."""
        self._waiting.append(values)
        self._n_waiting += len(values)
        rows = max(_FEWEST_GROUP_ROWS, _GROUP_VALUES // values[0].size)
        rows = min(rows, _MOST_GROUP_ROWS)
        rows = self._together * math.ceil(rows / self._together)
        if self._n_waiting < rows:
            return
        held = np.concatenate(self._waiting)
        while len(held) >= rows:
            self._summed = self._summed.including(self._run_means(held[:rows]))
            held = held[rows:]
        self._waiting = [held.copy()]
        self._n_waiting = len(held)

    def moments(self) -> _RunningMoments:
        """Return the moments of all the rows so far."""
        if not self._n_waiting:
            return self._summed
        return self._summed.including(self._run_means(np.concatenate(self._waiting)))

    def _run_means(self, rows: np.ndarray) -> np.ndarray:
        if self._together == 1:
            return rows
        n_runs = len(rows) // self._together
        in_runs = rows[: n_runs * self._together]
        return in_runs.reshape(n_runs, self._together, *rows.shape[1:]).mean(axis=1)


class Tally:
    """A tally keeps the mean and standard error of values, in constant memory.

    Each prompt gives one value, or a row with one value for each position. A position
    at which any prompt has NaN has NaN for its mean. Values are summed in groups of a
    fixed size, so the way in which they arrive changes no digit.

    Args:
        together: How many consecutive prompts share a random draw, such as a pool of
            tasks. The standard error is then that among the means of those runs.
        allow_nan: Whether a prompt's single value may be NaN too. Otherwise that is
            taken for an overflow.
    """

    def __init__(self, together: int = 1, allow_nan: bool = False) -> None:
        self._allow_nan = allow_nan
        self._together = together
        self._count = 0
        self._prompts = _Stream()
        self._runs = _Stream(together) if together > 1 else self._prompts

    def add(self, values: np.ndarray) -> None:
        """Take the values of more prompts, which lie along the first axis."""
        values = np.array(values, float)
        self._check_size(values)
        self._count += len(values)
        self._prompts.add(values)
        if self._together > 1:
            self._runs.add(values)

    def _check_size(self, values: np.ndarray) -> None:
        may_be_nan = values.ndim > 1 or self._allow_nan
        is_undefined = not may_be_nan and np.isnan(values).any()
        if is_undefined or (np.abs(values) >= _LARGEST_VALUE).any():
            raise DivergenceError(
                "the predictions are too large for their error to be computed: "
                "rescale them"
            )

    @property
    def count(self) -> int:
        """This is the number of prompts so far."""
        return self._count

    @property
    def mean(self) -> Any:
        """The mean is a float, or an array if each prompt gave a row."""
        return float_if_scalar(self._prompts.moments().mean)

    @property
    def stderr(self) -> Any:
        """The standard error has the mean's shape. It is None for a single prompt."""
        runs = self._runs.moments()
        if runs.size < 2:
            return None
        variance = runs.squared_deviations / (runs.size - 1)
        return float_if_scalar(np.sqrt(variance * self._together / self.count))

    def is_dominated(self, least_size: float = 0) -> np.ndarray:
        """Say where one prompt dominates the mean, whose size is at least as given."""
        size = np.maximum(np.abs(self.mean), least_size)
        multiple = max(_DOMINANT_MULTIPLE, DOMINANT_SHARE * self.count)
        return (size > _ROUNDING) & (self._prompts.moments().largest > multiple * size)

    def warnings(self, subject: str, least_size: float = 0) -> list[str]:
        """Return a warning if one prompt dominates the mean, which is the `subject`."""
        is_dominated = self.is_dominated(least_size)
        if np.ndim(is_dominated):
            return _curve_warnings(subject, is_dominated)
        if not is_dominated:
            return []
        part = self._prompts.moments().largest / self.count
        finding = f"one prompt of {self.count:,} adds {part:.2g} to {subject}"
        if not least_size:
            share = part / self.mean
            finding = f"one prompt of {self.count:,} makes up {share:.0%} of {subject}"
        return [HEAVY_TAILS(f"{finding}: {_UNRELIABLE}")]


class CurveTally:
    """This tally keeps a mean for each position, where prompts are asked at only some.

    Every prompt is asked at the last position. Its earlier positions are one of a few
    sets, which do not overlap and together hold them all.

    Args:
        together: How many consecutive prompts share a random draw: see `Tally`.
    """

    def __init__(self, together: int = 1) -> None:
        self._together = together
        self._tallies: dict[tuple[int, ...], Tally] = {}

    def add(self, values: np.ndarray, positions: Sequence[int]) -> None:
        """Take the `values[n, p]` of n more prompts, at these p positions."""
        for columns in (slice(-1), slice(-1, None)):
            own = tuple(positions[columns])
            if own not in self._tallies:
                self._tallies[own] = Tally(self._together)
            self._tallies[own].add(values[:, columns])

    def _gathered(self, read: Callable[[Tally], np.ndarray | None]) -> np.ndarray:
        """Return what `read` gives for each position."""
        curve = np.full(max(map(max, self._tallies)) + 1, np.nan)
        for positions, tally in self._tallies.items():
            curve[list(positions)] = read(tally)
        return curve

    @property
    def mean(self) -> np.ndarray:
        """This is the mean at each position."""
        return self._gathered(lambda tally: tally.mean)

    @property
    def stderr(self) -> np.ndarray | None:
        """These are the standard errors of the means, or None for a single prompt."""
        if all(tally.stderr is None for tally in self._tallies.values()):
            return None
        return self._gathered(lambda tally: tally.stderr)

    def warnings(self, subject: str, least_size: float = 0) -> list[str]:
        """Return a warning if one prompt dominates the mean at any position."""
        is_dominated = self._gathered(lambda tally: tally.is_dominated(least_size))
        return _curve_warnings(subject, is_dominated == 1)


def _curve_warnings(subject: str, is_dominated: np.ndarray) -> list[str]:
    if not is_dominated.any():
        return []
    finding = (
        f"one prompt makes up over {DOMINANT_SHARE:.0%} of {subject} "
        f"at {listed_positions(is_dominated)} tokens"
    )
    return [HEAVY_TAILS(f"{finding}: {_UNRELIABLE}")]


def float_if_scalar(value: np.ndarray) -> float | np.ndarray:
    """Return a single number as a float, and any other array as it is."""
    return value if np.ndim(value) else float(value)


def mean_of_last_axis(values: np.ndarray) -> np.ndarray:
    """Return the mean along the last axis, at no cost if that has one entry."""
    return values[..., 0] if values.shape[-1] == 1 else values.mean(axis=-1)


def listed_positions(is_meant: np.ndarray) -> str:
    """Return the first few positions that a mask marks, as text."""
    positions = np.flatnonzero(is_meant)
    text = ", ".join(map(str, positions[:_MOST_POSITIONS_NAMED]))
    if len(positions) > _MOST_POSITIONS_NAMED:
        return f"{text}, ..."
    return text
