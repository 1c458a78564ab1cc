"""This module defines all that one seed's training has reached."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from iclab._training.architectures.base import AnyArray

# These rules select a checkpoint by its validation error: "best" on prompts with the
# pool's tasks, and "fresh" on prompts with fresh tasks.
VALIDATED_RULES = ("best", "fresh")


class OptimizerState(NamedTuple):
    """These are the weights, two moments, and the weights' moving average.

    Each is one vector. Where Muon acts, `first_moment` is its momentum, and
    `second_moment` is not read.
    """

    weights: "AnyArray"
    first_moment: "AnyArray"
    second_moment: "AnyArray"
    average: "AnyArray"

    @classmethod
    def at_start(cls, weights: np.ndarray) -> "OptimizerState":
        """Return the state before the first step."""
        return cls(
            weights=weights,
            first_moment=np.zeros_like(weights),
            second_moment=np.zeros_like(weights),
            average=weights,
        )


class LearningCurves(NamedTuple):
    """Each curve has an entry for each checkpoint, in the units of the user's labels.

    The errors are the run's loss on validation prompts, with tasks of the pool or fresh
    ones. They are those of that step's own weights, or of their moving average. An
    entry that was not measured is NaN.
    """

    steps: np.ndarray
    training_loss: np.ndarray
    pool_error: np.ndarray
    fresh_error: np.ndarray
    pool_error_of_average: np.ndarray
    fresh_error_of_average: np.ndarray


class Checkpoint(NamedTuple):
    """A checkpoint is the vector of all weights after some number of steps."""

    step: int
    weights: np.ndarray


class SeedState(NamedTuple):
    """This is all that is needed to go on with one seed's training, or to report it.

    Attributes:
        optimizer: The optimizer's state at the latest checkpoint.
        curves: The curves up to that checkpoint.
        kept: For each validated rule, the average at its lowest error so far.
        snapshots: The weights at each step of the option `snapshots` that has passed.
    """

    optimizer: OptimizerState
    curves: LearningCurves
    kept: Mapping[str, Checkpoint]
    snapshots: tuple[np.ndarray, ...]

    @property
    def step(self) -> int:
        """This is the number of steps taken."""
        return int(self.curves.steps[-1])

    def chosen(self, select: str) -> Checkpoint:
        """Return the checkpoint that a value of the option `select` stands for."""
        if select == "last":
            return Checkpoint(self.step, self.optimizer.average)
        return self.kept[select]
