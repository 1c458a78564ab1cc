"""This module searches for the numbers of GD++, whose layers also whiten the tokens.

It follows the section "Depth" of docs/mathematics.md. Take an eigenvalue λ of S, and
start from the residual r = 1 and the whitened eigenvalue μ = λ. A layer with the rate η
and the number γ maps r to r (1 − ημ), and μ to μ (1 − γμ)². The error then exceeds its
floor by

    c ∫ (1 + ε/λ) (r − ε/(λ + ε))² dM(λ)

This is a problem of least squares in the η and γ, with many local minima.
"""

import math
from collections.abc import Iterator

import numpy as np

from iclab._predictors.descent_rates import binned
from iclab._predictors.descent_steps import DescentSteps
from iclab._predictors.spectral.measure import SpectralMeasure

MAX_LAYERS = 8

# The search sees the measure as this many masses, which trades time against detail.
_BINS = 160
# It is repeated on all masses if the error on them is higher by more than this share.
_TOLERATED_OVERFIT = 0.1
# A layer lowers the top eigenvalue to 4/(27γ), so a start's numbers grow geometrically.
_GROWTH = 27 / 4
# Each start has a first γ and a first η, in units of one over the top eigenvalue. The
# best minima have a γ near 1 or beyond, which folds the rare large eigenvalues back.
_STARTS = ((0.95, 1), (1.2, 1), (1.2, 2), (0.95, 2))
# No further start is tried once the excess over the floor is this share of it.
_CLOSE_TO_FLOOR = 0.003

# One local search stops at this relative gain, or after so many evaluations for each
# number. Its first step is at most this share of its start.
_LEAST_GAIN = 1e-4
_EVALUATIONS = 20
_FIRST_STEP = 0.3

# A whitened eigenvalue is capped here, so that a wild trial does not overflow.
_LARGEST_EIGENVALUE = 1e9
# This stands in for a factor of 0 that must be divided by.
_ALMOST_ZERO = 1e-100


def best_layers(measure: SpectralMeasure, layers: int) -> DescentSteps:
    """Return the best GD++ with that many layers that the search finds."""
    coarse = binned(measure, _BINS)
    steps = _search(coarse, layers)
    if _error(steps, measure) <= (1 + _TOLERATED_OVERFIT) * _error(steps, coarse):
        return steps
    # Many layers have learnt to be right on the bins, and are wrong between them.
    whole = binned(measure, len(measure.values))
    refitted = _search(whole, layers)
    return min(refitted, steps, key=lambda each: _error(each, measure))


def _search(measure: SpectralMeasure, layers: int) -> DescentSteps:
    """Return the best layers for a measure on rising, positive eigenvalues."""
    top = measure.values[-1]
    numbers = (_LayerSearch(measure, layers).best() / top).tolist()
    return DescentSteps(tuple(numbers[:layers]), gammas=tuple(numbers[layers:]))


def _error(steps: DescentSteps, measure: SpectralMeasure) -> float:
    """Return what a measure's positive eigenvalues add to the error."""
    losses = measure.losses(steps.response(measure.values))
    total = float(losses[measure.values > 0].sum())
    return math.inf if math.isnan(total) else total


class _LayerSearch:
    """This class fits the numbers of GD++ to a measure, by least squares.

    The numbers are one array, with the η first and then the γ. They are in units of one
    over the top eigenvalue.
    """

    def __init__(self, measure: SpectralMeasure, layers: int) -> None:
        values = measure.values
        penalty = measure.penalty
        self._layers = layers
        self._masses = measure.masses
        self._values = values / values[-1]
        self._penalty = penalty / values[-1]
        self._best_residuals = penalty / (values + penalty)
        self._weights = np.sqrt(measure.masses * (1 + penalty / values))
        self._floor = float(measure.masses @ self._best_residuals)
        # The floor joins the misfits, so that a search ends once its gains are small
        # against the whole error. It is split up, because the solver needs at least as
        # many misfits as numbers.
        parts = 2 * MAX_LAYERS
        self._floor_misfits = np.full(parts, math.sqrt(self._floor / parts))

    def best(self) -> np.ndarray:
        """Return the best numbers that a local search reaches from any start."""
        best = np.zeros(2 * self._layers - 1)
        least_error = math.inf
        for start in self._starts():
            numbers = self._improved(start)
            error = np.square(self._misfits(numbers)).sum()
            if error < least_error:
                best = numbers
                least_error = error
            if least_error < (1 + _CLOSE_TO_FLOOR) * self._floor:
                break
        return best

    def _starts(self) -> Iterator[np.ndarray]:
        """Yield the numbers from which searches start."""
        if self._layers == 1:
            # The misfits are linear in a single rate, so its best value is known.
            slopes = self._weights * self._values
            misfits = self._weights * (1 - self._best_residuals)
            yield np.array([slopes @ misfits / (slopes @ slopes)])
            return
        for first_gamma, first_rate in _STARTS:
            growth = (_GROWTH * first_gamma) ** np.arange(self._layers)
            rates = first_rate * growth / (1 + self._penalty * growth * self._layers)
            yield np.append(rates, first_gamma * growth[:-1])

    def _improved(self, start: np.ndarray) -> np.ndarray:
        """Return where the method of Levenberg and Marquardt leads from a start."""
        from scipy.optimize import leastsq

        # With its full output, the solver does not warn that it ran out of evaluations.
        numbers, *_ = leastsq(
            self._misfits,
            start,
            Dfun=self._slopes,
            col_deriv=True,
            full_output=True,
            ftol=_LEAST_GAIN,
            maxfev=_EVALUATIONS * len(start),
            factor=_FIRST_STEP,
        )
        return numbers

    def _forward(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each layer's eigenvalues μ, and its factors 1 − ημ."""
        rates = numbers[: self._layers, None]
        gammas = numbers[self._layers :].tolist()
        spectra = np.empty((self._layers, len(self._values)))
        spectra[0] = self._values
        for layer, gamma in enumerate(gammas):
            spectrum = spectra[layer]
            whitened = spectrum * (1 - gamma * spectrum) ** 2
            np.minimum(whitened, _LARGEST_EIGENVALUE, out=spectra[layer + 1])
        return spectra, 1 - rates * spectra

    def _misfits(self, numbers: np.ndarray) -> np.ndarray:
        """Return the misfits, whose squares sum to the error over c."""
        _, factors = self._forward(numbers)
        misfits = self._weights * (factors.prod(axis=0) - self._best_residuals)
        return np.append(misfits, self._floor_misfits)

    def _slopes(self, numbers: np.ndarray) -> np.ndarray:
        """Return the derivatives of the misfits, with a row for each number."""
        rates = numbers[: self._layers, None]
        gammas = numbers[self._layers :, None]
        spectra, factors = self._forward(numbers)
        factors = np.where(factors == 0, _ALMOST_ZERO, factors)
        by_factor = self._weights * factors.prod(axis=0) / factors
        by_rate = -by_factor * spectra

        # A layer's μ acts on its own factor, and through the next μ on all later ones.
        by_spectrum = -rates * by_factor
        shrinks = 1 - gammas * spectra[:-1]
        next_by_spectrum = shrinks * (3 * shrinks - 2)
        for layer in range(self._layers - 2, 0, -1):
            by_spectrum[layer] += by_spectrum[layer + 1] * next_by_spectrum[layer]
        by_gamma = -2 * by_spectrum[1:] * spectra[:-1] ** 2 * shrinks

        slopes = np.concatenate([by_rate, by_gamma])
        of_floor = np.zeros((len(slopes), len(self._floor_misfits)))
        return np.hstack([slopes, of_floor])
