"""The mean of a stream of losses, and how far it can be trusted."""

import math

import numpy as np

from iclab._support.errors import ComputationError

_GROUP = 4096


class Tally:
    """Mean and standard error in flat memory.

    Values are summed in groups of a fixed size, so the way in which they arrive changes no digit.
    """

    def __init__(self) -> None:
        self._waiting = np.empty(0)
        self._summary = (0, 0.0, 0.0)  # count, mean, sum of squared deviations
        self._largest = 0.0

    def add(self, values: np.ndarray) -> None:
        self._largest = max(self._largest, float(np.abs(values).max()))
        if not self._largest < 1e140:
            raise ComputationError(
                "the predictions are too large for their error to be computed: rescale them"
            )
        self._waiting = np.concatenate([self._waiting, values])
        while len(self._waiting) >= _GROUP:
            self._summary = self._merged(self._waiting[:_GROUP])
            self._waiting = self._waiting[_GROUP:]

    def _merged(self, group: np.ndarray) -> tuple[int, float, float]:
        if not len(group):
            return self._summary
        count, mean, spread = self._summary
        total, shift = count + len(group), float(group.mean()) - mean
        spread += len(group) * (float(group.var()) + shift**2 * count / total)
        return total, mean + shift * len(group) / total, spread

    @property
    def mean(self) -> float:
        return self._merged(self._waiting)[1]

    @property
    def stderr(self) -> float | None:
        count, _, spread = self._merged(self._waiting)
        return math.sqrt(spread / (count - 1) / count) if count > 1 else None

    def warnings(self, subject: str) -> list[str]:
        """Says so if one loss dominates. A squared Gaussian error stays below 50 times its mean."""
        count, mean, _ = self._merged(self._waiting)
        if mean < 1e-18 or self._largest <= max(50, 0.05 * count) * mean:  # rounding has no tails to speak of
            return []
        return [
            f"one prompt of {count:,} makes up {self._largest / (count * mean):.0%} of {subject}: the losses "
            "have heavy tails, so the error may be far larger, or infinite, and its standard error is "
            "unreliable. Raise --test-prompts to see whether it settles"
        ]
