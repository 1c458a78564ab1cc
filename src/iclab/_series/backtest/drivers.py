"""This module tells whether a feature explains an unusual value of the target.

A promotion that the predictors have seen before is no outlier and no holiday, however
far it moves the target. It must be left for them to learn.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._tables.sheets import Columns

# One move is like another if it has at least this share of its size.
LIKENESS = 0.4
# Moves are compared with those up to this many steps away.
NEIGHBOURHOOD = 1000
# A feature that acts later explains a move only if it has made this many like ones.
_FEWEST_PRECEDENTS = 2


class Drivers(NamedTuple):
    """This class holds the features, each at the steps on which it may act.

    Attributes:
        values: A row for each step, and a column for each feature at each of its lags.
        is_lagged: For each column, whether it acts later than it is measured.
    """

    values: np.ndarray
    is_lagged: np.ndarray

    @classmethod
    def of(
        cls, parts: Sequence[Columns], lags: Mapping[str, Sequence[int]], count: int
    ) -> "Drivers":
        """Return the drivers for `count` steps, from several sets of columns."""
        aligned = [np.zeros((count, 0))]
        is_lagged = []
        for columns in parts:
            for name, values in columns.items():
                aligned += [delayed(values, lag) for lag in lags[name]]
                is_lagged += [lag > 0 for lag in lags[name]]
        return cls(np.column_stack(aligned), np.array(is_lagged, bool))

    def less_usual(self, stride: int, span: int) -> "Drivers":
        """Return each driver twice, less each of two usual values.

        One is the median of the three values before it, `stride` steps apart, which
        suits a price. The other is that of the first `span` steps, which suits a flag.
        """
        table = pd.DataFrame(self.values)
        first, second, third = (table.shift(n * stride).to_numpy() for n in (1, 2, 3))
        recent = third.clip(np.minimum(first, second), np.maximum(first, second))
        recent = np.where(np.isnan(recent), first, recent)
        lasting = table.head(span).median().to_numpy()
        unusual = np.hstack([self.values - recent, self.values - lasting])
        return Drivers(np.nan_to_num(unusual), np.tile(self.is_lagged, 2))

    def explain(self, moves: np.ndarray, step: int, newest: int) -> bool:
        """Return whether some driver accounts for the target's move at this step.

        Here `values` must hold the drivers' own moves. One accounts for the target's if
        the target answered most of its like moves in proportion. A driver that acts at
        once needs no such precedent. No step after `newest` is read.
        """
        has_moved = np.abs(self.values[step]) > 0
        steps = neighbours(step, newest)
        # The steps next to an outlier hold its way back, which is no evidence.
        steps = steps[(np.abs(steps - step) > 1) & np.isfinite(moves[steps])]
        shares = self.values[steps][:, has_moved] / self.values[step, has_moved]
        is_like = np.abs(shares) >= LIKENESS
        answers = moves[steps, None] / moves[step] / np.where(is_like, shares, 1)
        agrees = is_like & (answers > LIKENESS) & (answers < 1 / LIKENESS)
        agreeing = agrees.sum(axis=0)
        has_precedents = ~self.is_lagged[has_moved] | (agreeing >= _FEWEST_PRECEDENTS)
        return bool((has_precedents & (2 * agreeing >= is_like.sum(axis=0))).any())


def delayed(values: np.ndarray, steps: int) -> np.ndarray:
    """Return at each step the value that many steps earlier, or NaN at the start."""
    return np.append(np.full(steps, np.nan), values)[: len(values)]


def neighbours(step: int, newest: int, reach: int = NEIGHBOURHOOD) -> np.ndarray:
    """Return the steps within reach of this one, up to the step `newest`."""
    return np.arange(max(0, step - reach), min(newest, step + reach) + 1)
