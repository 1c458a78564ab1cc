"""This module runs a descent whose rates are given.

It follows the section "Depth" of docs/mathematics.md. With S = (d/ℓ) XᵀX, a descent
predicts x_qᵀ p(S) (d/ℓ) Xᵀy. The polynomial p is called its response.
"""

from typing import NamedTuple

import numpy as np


class DescentSteps(NamedTuple):
    """This class holds the numbers that define a descent.

    Attributes:
        rates: The rate η of each step.
        decay: Each step also shrinks the weights by η times this.
        gammas: After each step but the last, the tokens are multiplied by 1 − γS,
            where S is that of the present tokens. Only GD++ has these numbers γ.
        repeats: How often a single rate is used.
    """

    rates: tuple[float, ...]
    decay: float = 0.0
    gammas: tuple[float, ...] = ()
    repeats: int = 1

    def named(self) -> dict[str, float | list[float]]:
        """Return the numbers that are in use, by the names that a result shows."""
        numbers: dict[str, float | list[float]] = {"rates": list(self.rates)}
        if self.gammas:
            numbers["gammas"] = list(self.gammas)
        if self.decay:
            numbers["decay"] = self.decay
        return numbers

    def response(self, values: np.ndarray) -> np.ndarray:
        """Return the response p at each of these eigenvalues of S."""
        response = np.zeros_like(values)
        if self.repeats > 1:
            learnt = 1 - (1 - self.rates[0] * values) ** self.repeats
            return np.divide(learnt, values, out=response, where=values > 0)
        decayed = values + self.decay
        # Whitening has so far multiplied each eigenvalue by this.
        shrinkage: np.ndarray | float = 1.0
        for step, rate in enumerate(self.rates):
            response += rate * shrinkage * (1 - decayed * response)
            if step < len(self.gammas):
                factor = 1 - self.gammas[step] * values * shrinkage
                shrinkage = shrinkage * factor**2
        return response

    # An overflow is no fault here, and `evaluate` reports it as a divergence.
    @np.errstate(over="ignore", invalid="ignore")
    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        """Return the prediction for each prompt of a batch."""
        matrix, residual, reader = smaller_side(x, y, x_query)
        prediction = np.zeros(len(x))
        for step, rate in enumerate(self.rates * self.repeats):
            prediction += rate * np.vecdot(reader, residual)
            decayed = (1 - rate * self.decay) * residual
            residual = decayed - rate * times(matrix, residual)
            if step < len(self.gammas):
                whitener = np.eye(matrix.shape[1]) - self.gammas[step] * matrix
                residual = times(whitener, residual)
                reader = times(whitener, reader)
                matrix = whitener @ matrix @ whitener
        return prediction


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the product of each matrix of a batch with its own vector."""
    return (matrices @ vectors[:, :, None])[:, :, 0]


def smaller_side(
    x: np.ndarray, y: np.ndarray, x_query: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a matrix A, a target b and a reader r for which a descent gives r·p(A) b.

    A is the smaller of S and (d/ℓ) XXᵀ, which share the eigenvalues that are not 0.
    """
    _, length, dim = x.shape
    scale = dim / length
    if length >= dim:
        return scale * (x.mT @ x), scale * (y[:, None] @ x)[:, 0], x_query
    return scale * (x @ x.mT), scale * y, times(x, x_query)
