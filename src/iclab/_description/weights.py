"""The weights Γ = [G, γ] of reduced linear attention."""

import numpy as np
from numpy.typing import ArrayLike

from iclab._description.prompts import PromptDistribution, check_distribution, feature_covariance
from iclab._support import checks
from iclab._support.errors import InputError


def check_weights(weights: ArrayLike) -> np.ndarray:
    array = checks.real_array("weights", weights)
    if array.ndim != 2 or array.shape[1] != array.shape[0] + 1:
        raise InputError(
            f"weights has shape {array.shape}: give one d×(d+1) matrix, such as result.weights[0]"
        )
    return array


def whitened_weights(weights: ArrayLike, prompts: PromptDistribution) -> tuple[np.ndarray, np.ndarray]:
    """Σ^½ G Σ^½ and Σ^½ γ: the weights that predict the same from white tokens."""
    array = check_weights(weights)
    features = feature_covariance(check_distribution(prompts, len(array)))
    left = features.colour(array.T).T
    return features.colour(left[:, :-1]), left[:, -1]
