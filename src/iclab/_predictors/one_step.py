"""This module holds the baseline `one-step`, whose gain has a closed form.

On whitened tokens, one step of descent is the reduced linear attention of
docs/mathematics.md with the weights G ∝ Σ. The gain follows from that model's exact
risk, for any covariances and any kernel.
"""

from dataclasses import dataclass

import numpy as np

from iclab import noise
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    task_covariance,
    token_correlation,
)
from iclab._experiment.scope import Scope, of_kind
from iclab._predictors.base import Baseline, Predictor
from iclab._predictors.descent_steps import times

_SCOPE = Scope(
    "the exact gain of one-step",
    "gradient-descent:1, which tunes it on sampled prompts",
    only={"noise": of_kind(noise.Gaussian, noise.Student)},
)


@dataclass(frozen=True)
class OneStep(Baseline):
    """This baseline takes one step of gradient descent from 0: ŷ = g (d/ℓ) x_q·Xᵀy.

    The gain g is the best one, exactly, for training prompts with tasks from N(0, C).
    """

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        _SCOPE.check(experiment.train)
        gain = _best_gain(experiment.train) * experiment.dim

        def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
            return gain * np.vecdot(times(x, x_query), y) / y.shape[1]

        return predict


def _best_gain(prompts: PromptDistribution) -> float:
    """Return the best gain, which is E[y ŷ]/E[ŷ²] for the prediction ŷ at g = 1.

    The names k0, k1 and k2 are the kernel's moments in docs/notation.md.
    """
    features = feature_covariance(prompts)
    length = prompts.context_length
    noise_var = prompts.noise_var
    k0, k1, k2 = token_correlation(prompts).arrays().low_moments()

    variances = features.eigenvalues
    trace = float(variances.sum())
    trace_of_square = float(variances @ variances)
    # These are Tr(CΣ)/d, Tr(CΣ²)/d and Tr(CΣ³)/d.
    signals = variances * task_covariance(prompts).diagonal_in(features)
    signal = float(np.mean(signals))
    first_moment = float(np.mean(signals * variances))
    second_moment = float(np.mean(signals * variances**2))

    covariance = first_moment + k0 * (first_moment + trace * signal) / length

    # The mean square has terms in 1, 1/ℓ and 1/ℓ². Only a correlated query gives the
    # last, and one part of the second.
    from_context = k2 * second_moment + (k2 * signal + noise_var) * trace_of_square
    from_query = 2 * k0 * (trace * first_moment + second_moment)
    from_neighbours = (k1 * signal + noise_var * k0) * (trace**2 + trace_of_square)
    from_neighbours += 2 * k1 * (trace * first_moment + 2 * second_moment)
    mean_square = second_moment + (from_context + from_query) / length
    mean_square += from_neighbours / length**2
    return covariance / mean_square if mean_square else 0.0
