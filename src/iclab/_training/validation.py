"""This module measures a network's error on validation prompts.

They are new prompts of the training distribution, so a shifted test never steers
training.
"""

import math

import numpy as np

from iclab._experiment.labelling import task_pool
from iclab._experiment.streams import prompt_blocks
from iclab._predictors.scores import Prediction
from iclab._training import predicting
from iclab._training.inputs import LabelledInputs, gather
from iclab._training.plan import VALIDATION_PROMPTS, RunPlan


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

    def _drawn(self, pool: np.ndarray | None) -> LabelledInputs:
        """Draw prompts with tasks from the pool, or with fresh ones if it is None."""
        plan = self._plan
        prompts = plan.experiment.train
        blocks = prompt_blocks(
            prompts,
            VALIDATION_PROMPTS,
            plan.options.seed,
            "validation",
            self._repeat,
            pool=pool,
            dtype=np.float32,
        )
        length = prompts.context_length
        return gather(plan.architecture, blocks, VALIDATION_PROMPTS, length)

    def errors(self, weights: np.ndarray) -> dict[str, float]:
        """Return the errors, each under the name of the rule that selects on it."""
        fresh = self._error(weights, self._fresh)
        if self._on_pool is None:
            return {"best": fresh, "fresh": fresh}
        return {"best": self._error(weights, self._on_pool), "fresh": fresh}

    @property
    def zero_error(self) -> float:
        """This is the error of predicting zero, on fresh tasks."""
        return self._mean_loss(np.zeros(self._fresh.labels.shape), self._fresh)

    def _error(self, weights: np.ndarray, data: LabelledInputs) -> float:
        architecture = self._plan.architecture
        predictions = predicting.predict_inputs(architecture, weights, data.inputs)
        return self._mean_loss(predictions, data)

    def _mean_loss(self, predictions: np.ndarray, data: LabelledInputs) -> float:
        """Return the mean loss in the user's units, or infinity if it is undefined."""
        labels = data.labels.astype(float) * self._plan.architecture.scales.labels
        loss = float(self._plan.loss(Prediction(predictions), labels).mean())
        return loss if math.isfinite(loss) else math.inf
