"""This module estimates the mean of a series of errors, and chooses among such series.

Neighbouring errors are correlated, so a standard error comes from the means of long
blocks. It follows "The choice" in docs/backtest-methods.md.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

# A 95% interval leaves this chance on either side.
TAIL = 0.025

# More blocks give a steadier standard error, and longer ones are less correlated.
_FEWEST_BLOCKS = 5
_MOST_BLOCKS = 20
# Errors overlap for one label delay, so a block should be several delays long.
_DELAYS_IN_BLOCK = 5
# So few blocks measure their correlation poorly. This cap lets it widen a standard
# error at most threefold.
_HIGHEST_CORRELATION = 0.8


class BlockEstimate(NamedTuple):
    """This class holds a mean, and its standard error from the means of blocks."""

    mean: float
    stderr: float
    degrees_of_freedom: int

    def margin(self, tail: float = TAIL) -> float:
        """Return the distance that the error exceeds on one side with chance `tail`."""
        return float(stdtrit(self.degrees_of_freedom, 1 - tail)) * self.stderr

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval."""
        return self.mean - self.margin(), self.mean + self.margin()

    def positive_interval(self) -> tuple[float, float]:
        """Return the 95% interval of a mean of squares, symmetric in the logarithm."""
        if self.mean == 0:
            return 0.0, 0.0
        factor = math.exp(self.margin() / self.mean)
        return self.mean / factor, self.mean * factor

    def is_negative(self, tail: float = TAIL) -> bool:
        """Return whether the mean lies below 0 beyond chance."""
        return self.mean + self.margin(tail) < 0


def has_enough_blocks(rows: int, delay: int) -> bool:
    """Return whether so many rows make enough blocks that are long enough."""
    return rows >= _FEWEST_BLOCKS * _DELAYS_IN_BLOCK * delay


def estimate(values: np.ndarray, delay: int) -> BlockEstimate:
    """Return the mean over consecutive rows whose labels are `delay` steps late.

    What too few rows cannot tell is NaN.
    """
    if len(values) < 2:
        mean = float(values[0]) if len(values) > 0 else math.nan
        return BlockEstimate(mean=mean, stderr=math.nan, degrees_of_freedom=1)
    wanted_blocks = len(values) // (_DELAYS_IN_BLOCK * delay)
    blocks = min(len(values), _MOST_BLOCKS, max(_FEWEST_BLOCKS, wanted_blocks))
    edges = np.arange(blocks + 1) * len(values) // blocks
    sums = np.add.reduceat(values, edges[:-1], dtype=float)
    return BlockEstimate(
        mean=float(sums.sum()) / len(values),
        stderr=_stderr(sums / (edges[1:] - edges[:-1])),
        degrees_of_freedom=blocks - 1,
    )


def _stderr(block_means: np.ndarray) -> float:
    """Return the standard error of their mean, widened by their serial correlation."""
    centred = block_means - block_means.sum() / len(block_means)
    # The means are scaled to at most 1, so that their squares cannot overflow.
    unit = np.abs(centred).max()
    if unit == 0:
        return 0.0
    scaled = centred / unit
    sum_of_squares = scaled @ scaled
    correlation = scaled[1:] @ scaled[:-1] / sum_of_squares
    correlation = min(max(correlation, 0), _HIGHEST_CORRELATION)
    widening = (1 + correlation) / (1 - correlation)
    deviation = unit * math.sqrt(sum_of_squares / (len(block_means) - 1))
    return float(deviation * math.sqrt(widening / len(block_means)))


def choose(losses: Sequence[np.ndarray], delay: int, favourite: int | None) -> int:
    """Return the place of the series of losses that has the least mean.

    Later rows count more, since some candidates are still learning. One of many easily
    leads by luck, so it must lead the series at `favourite` by a standard error.
    """
    if len(losses[0]) < 2:
        return 0 if favourite is None else favourite
    weights = np.linspace(0, 2, len(losses[0]))
    scores = []
    for loss in losses:
        score = float((weights * loss).mean())
        if favourite is not None:
            score += estimate(weights * (loss - losses[favourite]), delay).stderr
        scores.append(score)
    return int(np.argmin(scores))
