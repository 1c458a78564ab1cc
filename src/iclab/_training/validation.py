"""This module measures a network's loss on validation prompts.

They are new prompts of the training distribution, so a shifted test never steers
training. Its "errors" are the loss that is trained on, which may be a log loss.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._experiment.labelling import Pool, task_pool
from iclab._experiment.streams import prompt_blocks
from iclab._predictors.prediction import Prediction
from iclab._training import predicting
from iclab._training.architectures.base import Architecture
from iclab._training.inputs import LabelledInputs, gather
from iclab._training.plan import VALIDATION_PROMPTS, RunPlan, size_purpose


class _ValidationSet(NamedTuple):
    """These are the prompts of one size, with the network for them and their weight."""

    architecture: Architecture
    data: LabelledInputs
    weight: float


class Validation:
    """This holds one seed's validation prompts, with fresh tasks and the pool's."""

    def __init__(self, plan: RunPlan, repeat: int) -> None:
        self._plan = plan
        self._repeat = repeat
        self._on_pool = None
        if plan.has_pool:
            pool = task_pool(plan.experiment, plan.options.seed, repeat)
            self._on_pool = self._drawn(pool)
        self._fresh = self._drawn(pool=None)
        self._latest: tuple[np.ndarray, dict[str, float]] | None = None

    def _drawn(self, pool: Pool | None) -> list[_ValidationSet]:
        """Draw prompts with tasks from the pool, or with fresh ones if it is None."""
        plan = self._plan
        sets = []
        for size, group in enumerate(plan.sizes):
            calls = math.ceil(
                group.weight * VALIDATION_PROMPTS / predicting.MOST_PROMPTS_A_CALL
            )
            count = calls * predicting.MOST_PROMPTS_A_CALL
            blocks = prompt_blocks(
                group.prompts,
                count,
                plan.options.seed,
                size_purpose("validation", size),
                self._repeat,
                pool=pool,
                dtype=np.float32,
            )
            architecture = plan.architecture.for_dim(group.prompts.dim)
            data = gather(architecture, blocks, count, group.prompts.context_length)
            sets.append(_ValidationSet(architecture, data, group.weight))
        return sets

    def errors(self, weights: np.ndarray) -> dict[str, float]:
        """Return the errors, each under the name of the rule that selects on it.

        The same weights are often asked for twice in a row, as when their moving
        average equals them, so the latest answer is kept.
        """
        if self._latest is None or not np.array_equal(self._latest[0], weights):
            self._latest = (np.array(weights), self._measured(weights))
        return self._latest[1]

    def _measured(self, weights: np.ndarray) -> dict[str, float]:
        fresh = self._error(weights, self._fresh)
        if self._on_pool is None:
            return {"best": fresh, "fresh": fresh}
        return {"best": self._error(weights, self._on_pool), "fresh": fresh}

    @property
    def zero_error(self) -> float:
        """This is the squared error of predicting zero, on fresh tasks."""
        error = 0.0
        for _, data, weight in self._fresh:
            error += weight * float(np.square(self._labels(data)).mean())
        return error

    def _error(self, weights: np.ndarray, sets: list[_ValidationSet]) -> float:
        error = 0.0
        for architecture, data, weight in sets:
            prediction = predicting.predict_inputs(architecture, weights, data.inputs)
            error += weight * self._mean_loss(prediction, data)
        return error

    def _labels(self, data: LabelledInputs) -> np.ndarray:
        """Return the labels of the queries in the user's units."""
        return data.labels.astype(float) * self._plan.architecture.scales.labels

    def _mean_loss(self, prediction: Prediction, data: LabelledInputs) -> float:
        """Return the mean loss in the user's units, or infinity if it is undefined."""
        loss = float(self._plan.loss(prediction, self._labels(data)).mean())
        return loss if math.isfinite(loss) else math.inf
