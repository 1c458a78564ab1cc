"""This module solves the lasso exactly, for many prompts at once, along its path.

The objective is in docs/baselines.md.
"""

from dataclasses import dataclass

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.base import Baseline, Predictor, in_chunks
from iclab._predictors.simple import LARGEST_PENALTY
from iclab._support import checks
from iclab._support.errors import ComputationError
from iclab._support.memory import require_memory

# So few values of the tableaus are held at once that they stay in the cache.
_TABLEAU_VALUES = 2**16
_BYTES_PER_TABLEAU_VALUE = 32

# A column with less than this share of its squared norm outside the span of the active
# columns adds no direction, and cannot join them.
_NEW_DIRECTION = 1e-10

# A correlation that nears its bound more slowly than this is taken to run beside it.
_SLOWEST_APPROACH = 1e-12

# These bound the steps of a path, which might otherwise cycle through rounding.
_STEPS_PER_COORDINATE = 20
_SPARE_STEPS = 100


@dataclass(frozen=True)
class Lasso(Baseline):
    """This baseline predicts ŷ = x_q·w, where w minimises (d/2ℓ)‖y − Xw‖² + λ‖w‖₁.

    Attributes:
        penalty: The weight λ. scikit-learn's `alpha` is λ/d. The default is the
            penalty of Garg et al., in these units.
    """

    penalty: float = 0.026

    def __post_init__(self) -> None:
        penalty = checks.positive("the lasso's penalty", self.penalty, LARGEST_PENALTY)
        object.__setattr__(self, "penalty", penalty)

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        tableau_size = experiment.test.dim**2
        needed = _BYTES_PER_TABLEAU_VALUE * tableau_size
        require_memory(needed, "the lasso", "lower --dim")
        rows = _TABLEAU_VALUES // tableau_size
        return lambda x, y, x_query: in_chunks(self._predict, rows, x, y, x_query)

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        _, length, dim = x.shape
        return np.vecdot(x_query, lasso_weights(x, y, self.penalty * length / dim))


def lasso_weights(x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
    """Return the w that minimises ½‖y − Xw‖² + `penalty` ‖w‖₁, for each prompt."""
    count, _, dim = x.shape
    paths = _LassoPaths(x, y)
    weights = np.zeros((count, dim))
    for _ in range(_SPARE_STEPS + _STEPS_PER_COORDINATE * dim):
        slope = paths.slope()
        events = paths.next_events(slope)
        chosen = events.argmax(axis=1)
        is_done = events.max(axis=1) <= penalty
        if is_done.any():
            found = np.where(paths.signs != 0, paths.offset + penalty * slope, 0)
            weights[paths.prompts[is_done]] = found[is_done]
            if is_done.all():
                return weights
            paths.keep(~is_done)
            chosen = chosen[~is_done]
        paths.exchange(chosen)
    raise ComputationError(
        "the lasso's path did not end, as tokens are almost collinear: "
        "raise its penalty"
    )


class _LassoPaths:
    """This class follows the solutions of some prompts, as the penalty t falls.

    A coordinate j is either inactive, with w_j = 0, or active, with a correlation
    (Xᵀy − XᵀXw)_j = t s_j for a sign s_j. Its other quantity, the correlation or the
    weight, is `offset + t slope`, where slope = `tableau` s. A coordinate changes sides
    when its correlation reaches ±t or its weight reaches 0.

    Attributes:
        prompts: The indices of the prompts whose paths have not ended.
        signs: The sign s_j of each active coordinate, and 0 for the others.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        count, _, dim = x.shape
        self.prompts = np.arange(count)
        self.signs = np.zeros((count, dim))
        self.tableau = -(x.mT @ x)
        self.offset = (y[:, None] @ x)[:, 0]
        self._spanned = _NEW_DIRECTION * self._diagonal()

    def _diagonal(self) -> np.ndarray:
        """Return minus the squared norm of each inactive column outside the span."""
        return self.tableau.diagonal(axis1=1, axis2=2)

    def slope(self) -> np.ndarray:
        return (self.tableau @ self.signs[:, :, None])[:, :, 0]

    def next_events(self, slope: np.ndarray) -> np.ndarray:
        """Return the penalty at which each coordinate changes sides, or else 0."""
        is_active = self.signs != 0
        distance = np.where(is_active, -self.signs * self.offset, np.abs(self.offset))
        joining_speed = 1 - np.sign(self.offset) * slope
        speed = np.where(is_active, self.signs * slope, joining_speed)
        can_leave = is_active & (speed > 0)
        adds_direction = self._diagonal() < self._spanned
        can_join = (speed > _SLOWEST_APPROACH) & adds_direction
        events = np.zeros_like(speed)
        return np.divide(distance, speed, out=events, where=can_leave | can_join)

    def keep(self, is_kept: np.ndarray) -> None:
        """Let go of all other prompts."""
        self.prompts = self.prompts[is_kept]
        self.signs = self.signs[is_kept]
        self.tableau = self.tableau[is_kept]
        self.offset = self.offset[is_kept]
        self._spanned = self._spanned[is_kept]

    def exchange(self, chosen: np.ndarray) -> None:
        """Move one coordinate of each prompt to the other side.

        Its weight and its correlation swap roles, which is a Gauss-Jordan pivot.
        """
        prompts = np.arange(len(chosen))
        place = (prompts, chosen)
        self.signs[place] = np.where(self.signs[place], 0, np.sign(self.offset[place]))
        row = self.tableau[place]
        column = self.tableau[prompts, :, chosen]
        pivot = row[place]
        column /= pivot[:, None]
        column[place] = 1 / pivot
        moved = self.offset[place]
        self.offset[place] = 0
        self.offset -= column * moved[:, None]
        self.tableau[place] = 0
        self.tableau -= np.einsum("ni,nj->nij", column, row)
        self.tableau[prompts, :, chosen] = column
