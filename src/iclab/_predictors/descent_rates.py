"""This module finds the rates of `gradient-descent` and `best-descent`.

It follows the section "Depth" of docs/mathematics.md. Rates are fitted to the spectral
measure M of the training prompts. Where no measure gives the error, the one rate of
`gradient-descent` is fitted to sampled prompts with their labels.
"""

from collections.abc import Callable

import numpy as np

from iclab._experiment.batches import Prompts
from iclab._experiment.prompts import PromptDistribution
from iclab._experiment.streams import prompt_blocks
from iclab._predictors.descent_steps import DescentSteps, smaller_side, times
from iclab._predictors.spectral import tails
from iclab._predictors.spectral.measure import FITTED_RARITY, SpectralMeasure

# The search for one rate tries a geometric grid, and then refines its best point to
# this relative tolerance. The sizes trade time against the risk of a local minimum.
_RATE_TOLERANCE = 1e-5
_GRID_ON_MEASURE = 16
_GRID_ON_PROMPTS = 30
_MEASURE_BINS = 1024
# Bins treat the eigenvalues below this share of the largest one as equal.
_SMALLEST_BINNED = 1e-8
# The place of a bin is its square root plus this much of its logarithm.
_LOGARITHMIC_SHARE = 1 / 8

# A rate is tuned on sampled prompts with about this many numbers in their tokens.
_TUNING_NUMBERS = 1 << 24
_FEWEST_PROMPTS = 256
_MOST_PROMPTS = 16_384
# That rate may amplify the residual of one prompt in a million 30 times, which adds
# about 0.1% of the signal to the error.
_RARE_CHANCE = 1e-6
_RARE_GROWTH = 30
# An eigenvalue below this share of a rare top eigenvalue is a rounded 0.
_ROUNDED_EIGENVALUE = 1e-12

# Lanczos's method has exhausted a measure once its next vector is shorter than this
# share of the top eigenvalue.
_EXHAUSTED = 1e-10
# A root is kept above this share of the top eigenvalue, so that its rate is finite.
_SMALLEST_ROOT = 1e-14


def binned(measure: SpectralMeasure, count: int) -> SpectralMeasure:
    """Return the measure on positive eigenvalues, as at most `count` rising masses.

    The bins are fine both among the small eigenvalues and among the large ones.
    """
    is_positive = measure.values > 0
    values = measure.values[is_positive]
    masses = measure.masses[is_positive]
    if len(values) > count:
        bins = _bins(values, count)
        moments = np.bincount(bins, masses * values)
        masses = np.bincount(bins, masses)
        is_filled = masses > 0
        masses = masses[is_filled]
        values = moments[is_filled] / masses
    order = np.argsort(values)
    return measure._replace(values=values[order], masses=masses[order])


def _bins(values: np.ndarray, count: int) -> np.ndarray:
    """Return which of `count` bins each positive eigenvalue falls into."""
    top = values.max()
    logarithms = np.log(values.clip(_SMALLEST_BINNED * top))
    places = _LOGARITHMIC_SHARE * logarithms + np.sqrt(values / top)
    span = np.ptp(places)
    if not span:
        return np.zeros(len(values), int)
    return ((places - places.min()) * ((count - 1) / span)).astype(int)


def _best_rate(error: Callable[[float], float], rates: np.ndarray) -> float:
    """Return the best of a grid of rates, refined between its two neighbours."""
    from scipy.optimize import minimize_scalar

    best = int(np.argmin([error(rate) for rate in rates]))
    lower = rates[max(0, best - 1)]
    upper = rates[min(best + 1, len(rates) - 1)]
    options = {"xatol": _RATE_TOLERANCE * rates[best]}
    return float(minimize_scalar(error, bounds=(lower, upper), options=options).x)


def rate_on_measure(measure: SpectralMeasure, steps: int) -> float:
    """Return the one rate with which that many steps have the least error."""
    bins = binned(measure, _MEASURE_BINS)
    top = bins.values[-1]

    def error(rate: float) -> float:
        response = DescentSteps((rate,), repeats=steps).response(bins.values)
        return bins.losses(response).sum()

    # All steps together at this rate learn only a tenth of what the noise allows.
    lowest = 0.1 / (steps * (top + bins.penalty))
    # No rate can gain by amplifying the top eigenvalue more than its mass allows.
    growth = (bins.masses.sum() / bins.masses[-1]) ** (0.5 / steps)
    highest = (1 + growth) / top
    return _best_rate(error, np.geomspace(lowest, highest, _GRID_ON_MEASURE))


def rate_on_prompts(prompts: PromptDistribution, steps: int) -> float:
    """Return the one rate that is best on sampled prompts, and safe on rarer ones.

    Let a prompt have the matrix A, target b and reader r of `smaller_side`. In the
    eigenbasis of A, n steps at the rate η predict Σ_i b_i r_i (1 − (1 − ηλ_i)ⁿ)/λ_i. So
    each rate costs one pass over the eigenvalues λ_i.
    """
    affordable = _TUNING_NUMBERS // (prompts.dim * prompts.context_length)
    count = min(max(affordable, _FEWEST_PROMPTS), _MOST_PROMPTS)
    blocks = map(_in_eigenbasis, prompt_blocks(prompts, count, 0, "tuning"))
    values, products, labels = map(np.concatenate, zip(*blocks, strict=True))
    top_values = values[:, -1]
    if top_values.max() <= 0:
        return 0.0
    is_positive = values > _ROUNDED_EIGENVALUE * top_values.max()
    converged = np.divide(
        products, values, out=np.zeros_like(values), where=is_positive
    )

    def error(rate: float) -> float:
        predictions = np.vecdot(converged, 1 - (1 - rate * values) ** steps)
        return np.square(predictions - labels).mean()

    # At the lowest rate, all steps together go a thousandth as far as one safe step.
    fractions = np.geomspace(1e-3 / steps, 1, _GRID_ON_PROMPTS)
    return _best_rate(error, _highest_safe_rate(prompts, top_values, steps) * fractions)


def _in_eigenbasis(block: Prompts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each prompt's eigenvalues λ_i, its products b_i r_i, and its label."""
    matrix, target, reader = smaller_side(block.x, block.y, block.x_query)
    values, vectors = np.linalg.eigh(matrix)
    products = times(vectors.mT, target) * times(vectors.mT, reader)
    return values, products, block.y_query


def _highest_safe_rate(
    prompts: PromptDistribution, top_values: np.ndarray, steps: int
) -> float:
    """Return the highest rate at which rare prompts add little to the error.

    The best rate on a sample lies near that sample's edge of stability, which a rarer
    prompt would cross. So the sample's top eigenvalues are extrapolated.
    """
    one_in_a_hundred = np.quantile(top_values, 0.99)
    decades = np.log10(0.01 / _RARE_CHANCE)
    extrapolated = one_in_a_hundred + decades * tails.growth_by_decade(top_values)
    rare_top = max(extrapolated, top_values.max())
    highest = (1 + _RARE_GROWTH ** (1 / steps)) / rare_top

    # Under a heavy tail, still rarer prompts may add more, so each rarity sets a bound.
    chances = np.geomspace(_RARE_CHANCE, FITTED_RARITY)
    heavy_tops = tails.heavy_tail(prompts, chances, float(np.median(top_values)))
    if heavy_tops is None:
        return highest
    growths = _RARE_GROWTH * np.sqrt(_RARE_CHANCE / chances)
    bounds = (1 + growths ** (1 / steps)) / heavy_tops.clip(rare_top)
    return min(highest, bounds.min())


def best_rates(measure: SpectralMeasure, steps: int) -> tuple[float, ...]:
    """Return the rates η_j of the best descent with that many steps.

    With q = Π (1 − η_j (λ + ε)), the error exceeds its floor by c ∫ q² λ/(λ + ε) dM.
    That is least when q is the orthogonal polynomial of λ dM, whose roots are the nodes
    of Gauss's quadrature for that measure.
    """
    roots = _gauss_nodes(measure.values, measure.masses * measure.values, steps)
    rates = 1 / (_in_leja_order(roots) + measure.penalty)
    return tuple(rates.tolist())


def _gauss_nodes(values: np.ndarray, masses: np.ndarray, count: int) -> np.ndarray:
    """Return `count` nodes of Gauss's quadrature for a measure, by Lanczos's method.

    There are fewer nodes if the measure has fewer points.
    """
    top = values.max()
    basis = np.empty((count, len(values)))
    basis[0] = np.sqrt(masses / masses.sum())
    for size in range(1, count):
        fresh = values * basis[size - 1]
        # The recurrence needs only the last two vectors. A second pass over all of
        # them removes what rounding has left.
        for earlier in (basis[max(0, size - 2) : size], basis[:size]):
            fresh -= (earlier @ fresh) @ earlier
        norm = np.linalg.norm(fresh)
        if norm < _EXHAUSTED * top:
            basis = basis[:size]
            break
        basis[size] = fresh / norm
    nodes = np.linalg.eigvalsh((basis * values) @ basis.T)
    return nodes.clip(_SMALLEST_ROOT * top)


def _in_leja_order(roots: np.ndarray) -> np.ndarray:
    """Return the roots with each as far as can be from those before it.

    This is Leja's order, in which rounding does not grow from step to step.
    """
    order = [int(roots.argmax())]
    log_distances = np.zeros(len(roots))
    while len(order) < len(roots):
        distances = np.abs(roots - roots[order[-1]])
        log_distances += np.log(distances + np.finfo(float).tiny)
        log_distances[order[-1]] = -np.inf
        order.append(int(log_distances.argmax()))
    return roots[order]
