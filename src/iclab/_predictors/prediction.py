"""This module defines a prediction: what a predictor says about some labels.

A prediction always has a mean. It may also say how sure it is, with a variance for real
labels, or with a probability for labels of ±1.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

if TYPE_CHECKING:
    import jax

ArrayT = TypeVar("ArrayT", np.ndarray, "jax.Array")


class Prediction(NamedTuple, Generic[ArrayT]):
    """A prediction holds what a predictor says about the labels of some queries.

    It is a named tuple, so JAX can pass it through compiled functions. Each array has
    one entry for each query.

    Attributes:
        mean: The predicted label.
        variance: The variance of the label around that mean, with its noise included.
            The label is taken to be Gaussian.
        probability: The probability that a label of ±1 is +1.
        log_odds: The logarithm of p/(1 − p) for that probability p. It keeps the digits
            of a probability near 1, and `from_log_odds` fills it in.

    >>> Prediction.from_probability(np.array([0.75])).mean
    array([0.5])
    """

    mean: ArrayT
    variance: ArrayT | None = None
    probability: ArrayT | None = None
    log_odds: ArrayT | None = None

    @classmethod
    def from_probability(cls, probability: ArrayT) -> "Prediction[ArrayT]":
        """Return the prediction that labels of ±1 are +1 with this probability."""
        return Prediction(2 * probability - 1, probability=probability)

    @classmethod
    def from_log_odds(cls, log_odds: ArrayT) -> "Prediction[ArrayT]":
        """Return the prediction that labels of ±1 are +1 with these log odds."""
        mean = log_odds.__array_namespace__().tanh(log_odds / 2)
        return Prediction(mean, probability=(1 + mean) / 2, log_odds=log_odds)

    @classmethod
    def joined(
        cls, parts: Sequence["Prediction[np.ndarray]"], axis: int = 0
    ) -> "Prediction[np.ndarray]":
        """Return one prediction for the queries of all the parts, which are alike."""
        fields = {}
        for name in parts[0].arrays():
            arrays = [getattr(part, name) for part in parts]
            fields[name] = np.concatenate(arrays, axis)
        return Prediction(**fields)

    def arrays(self) -> dict[str, ArrayT]:
        """Return the arrays that it has, by their names."""
        fields = self._asdict()
        return {name: array for name, array in fields.items() if array is not None}

    def map(self, function: Callable[[ArrayT], ArrayT]) -> "Prediction[ArrayT]":
        """Return the prediction with a function, such as a slice, on each array."""
        fields = {name: function(array) for name, array in self.arrays().items()}
        return Prediction(**fields)
