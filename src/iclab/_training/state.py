"""All that one seed's training has reached."""

from typing import Any, NamedTuple

import numpy as np


class Optimiser(NamedTuple):
    """The weights, Adam's two moments and the weights' moving average, each as one vector."""

    weights: Any
    first_moment: Any
    second_moment: Any
    average: Any


class SeedState(NamedTuple):
    """The curves have an entry for each checkpoint; `best` is the average at the lowest validation error."""

    optimiser: Optimiser
    best: np.ndarray
    steps: np.ndarray
    training_loss: np.ndarray
    validation_error: np.ndarray

    @property
    def step(self) -> int:
        return int(self.steps[-1])

    @property
    def best_step(self) -> int:
        return int(self.steps[self.validation_error.argmin()])
