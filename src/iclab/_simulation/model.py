"""Reduced linear attention with given weights."""

import numpy as np
from numpy.typing import ArrayLike

from iclab._description.prompts import PromptDistribution
from iclab._description.weights import check_weights
from iclab._sampling.tokens import check_tasks
from iclab._simulation.risk import ExactRisk
from iclab._support.errors import InputError


class ReducedModel:
    """The predictor ŷ = x_qᵀ Γ u, with u = [(d/ℓ) Xᵀy; yᵀy/ℓ] and Γ = `weights` of shape d×(d+1).

    >>> one_step = ReducedModel(np.eye(32, 33))
    >>> round(one_step.risk(PromptDistribution(noise_var=0)), 6)  # (d + 1)/ℓ
    0.257812
    """

    def __init__(self, weights: ArrayLike) -> None:
        self._weights = check_weights(weights)

    @property
    def weights(self) -> np.ndarray:
        """Γ, read-only."""
        return self._weights

    def __call__(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        _, length, dim = x.shape
        if dim != len(self.weights):
            raise InputError(f"the model has dimension {len(self.weights)}, not {dim}: set --dim to match")
        summaries = np.column_stack([dim * (y[:, None, :] @ x)[:, 0], np.vecdot(y, y)]) / length
        return np.vecdot(x_query @ self.weights, summaries)

    def risk(self, prompts: PromptDistribution, *, tasks: ArrayLike | None = None) -> float:
        """The exact mean squared error on `prompts`, with fresh tasks or over the rows of `tasks`."""
        risk = ExactRisk(self.weights, prompts)
        return risk.on_fresh_tasks() if tasks is None else risk.on_pool(check_tasks(tasks, prompts.dim))

    def __repr__(self) -> str:
        return f"ReducedModel(dim={len(self.weights)})"
