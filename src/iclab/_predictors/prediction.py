"""This module defines a prediction: what a predictor says about some labels.

A prediction always has a mean. It may also say how sure it is, with a variance for real
labels, or with a probability for labels of ±1.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from iclab._predictors.gaussian_mixture import GaussianMixture

if TYPE_CHECKING:
    import jax

ArrayT = TypeVar("ArrayT", np.ndarray, "jax.Array")

# Below this share of a label's prior variance, a posterior variance is mostly rounding
# and jitter. It then counts as 0.
_RESOLUTION = 1e-9


class Prediction(NamedTuple, Generic[ArrayT]):
    """A prediction holds what a predictor says about the labels of some queries.

    It is a named tuple, so JAX can pass it through compiled functions. Each array has
    one entry for each query.

    Attributes:
        mean: The predicted label.
        variance: The variance of the label around that mean, with its noise included.
            The label is taken to be Gaussian, unless there is a `mixture`.
        probability: The probability that a label of ±1 is +1.
        log_odds: The logarithm of p/(1 − p) for that probability p. It keeps the digits
            of a probability near 1, and `from_log_odds` fills it in.
        mixture: The whole distribution, if it is a mixture of Gaussians.
        log_density: The log density of the true label, which `given` reads off a
            mixture.
        rank: The probability of a label below the true one, read off likewise.

    >>> import numpy as np
    >>> import iclab
    >>> iclab.Prediction.from_probability(np.array([0.75])).mean
    array([0.5])
    """

    mean: ArrayT
    variance: ArrayT | None = None
    probability: ArrayT | None = None
    log_odds: ArrayT | None = None
    mixture: GaussianMixture | None = None
    log_density: ArrayT | None = None
    rank: ArrayT | None = None

    @classmethod
    def from_probability(cls, probability: ArrayT) -> "Prediction[ArrayT]":
        """Return the prediction that labels of ±1 are +1 with this probability."""
        return Prediction(2 * probability - 1, probability=probability)

    @classmethod
    def from_log_odds(cls, log_odds: ArrayT) -> "Prediction[ArrayT]":
        """Return the prediction that labels of ±1 are +1 with these log odds."""
        half: Any = log_odds / 2
        # A PyTorch tensor has the method, and the other arrays have a namespace.
        if hasattr(half, "tanh"):
            mean = half.tanh()
        else:
            mean = half.__array_namespace__().tanh(half)
        return Prediction(mean, probability=(1 + mean) / 2, log_odds=log_odds)

    @classmethod
    def from_mixture(cls, mixture: GaussianMixture) -> "Prediction[np.ndarray]":
        """Return the prediction that labels follow this mixture of Gaussians."""
        mean, variance = mixture.moments()
        return Prediction(mean, variance, mixture=mixture)

    @classmethod
    def joined(
        cls, parts: Sequence["Prediction[np.ndarray]"], axis: int = 0
    ) -> "Prediction[np.ndarray]":
        """Return one prediction for the queries of all the parts, which are alike."""
        if len(parts) == 1:
            return parts[0]
        fields: dict[str, Any] = {}
        for name in parts[0].arrays():
            arrays = [getattr(part, name) for part in parts]
            fields[name] = np.concatenate(arrays, axis)
        mixtures = [part.mixture for part in parts if part.mixture is not None]
        if mixtures:
            by_field = zip(*mixtures, strict=True)
            arrays = [np.concatenate(each, axis) for each in by_field]
            fields["mixture"] = GaussianMixture(*arrays)
        return Prediction(**fields)

    def arrays(self: "Prediction[Any]") -> dict[str, Any]:
        """Return those of its arrays that have one entry a query, by their names."""
        return {
            name: array
            for name, array in zip(self._fields, self, strict=True)
            if array is not None and name != "mixture"
        }

    def map(
        self: "Prediction[Any]", function: Callable[[Any], Any]
    ) -> "Prediction[Any]":
        """Return the prediction with a function, such as a slice, on each array.

        The arrays of a mixture have one more axis, at the end.
        """
        fields = {name: function(array) for name, array in self.arrays().items()}
        if self.mixture is not None:
            fields["mixture"] = GaussianMixture(*map(function, self.mixture))
        return Prediction(**fields)

    def given(self: "Prediction[Any]", labels: ArrayT) -> "Prediction[ArrayT]":
        """Return all that scores need of it, once the true labels are known.

        A mixture may have thousands of parts a query, and two numbers replace them.
        """
        if self.mixture is None:
            return self
        log_density, rank = self.mixture.readings(np.asarray(labels))
        readings: dict[str, Any] = {"log_density": log_density, "rank": rank}
        return self._replace(mixture=None, **readings)


# A predictor answers with a prediction, or with its means alone.
Answer = np.ndarray | Prediction


def as_prediction(answer: Answer) -> Prediction[np.ndarray]:
    """Return an answer as a prediction."""
    return answer if isinstance(answer, Prediction) else Prediction(answer)


def resolved(variance: np.ndarray, prior_variance: np.ndarray) -> np.ndarray:
    """Return a posterior variance, with 0 where it is too small to be computed."""
    return np.where(variance > _RESOLUTION * prior_variance, variance, 0.0)
