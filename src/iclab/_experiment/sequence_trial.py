"""Try a user's distribution of tokens, to learn whether it makes its own sequence.

An independent query is drawn in the same call as its context, so that the two share
whatever is drawn once for each prompt. But if the distribution links each token to its
neighbours, as a time series does, that query would continue the context. Such tokens
are told by their order: shuffling a run changes how neighbours are related.
"""

import numpy as np

from iclab import tokens
from iclab._support import checks
from iclab._support.randomness import stream

_RUN_LENGTH = 16
_LONGEST_LAG = 8

# The trial draws about this many values, within these bounds on its number of runs.
_TRIAL_VALUES = 2**20
_FEWEST_RUNS = 128
_MOST_RUNS = 1024

_MOST_COORDINATES = 8  # The trial reads only so many, spread evenly over a token.

# Tokens in no particular order pass this many standard errors less than once in 10⁵.
_CLEAR_STDERRS = 5


def makes_own_sequence(distribution: tokens.Distribution, dim: int) -> bool:
    """Return whether tokens depend on their order, even when made of white normals."""
    if isinstance(distribution, tokens.Table):
        return True
    rng = stream(0, "probe")
    count = np.clip(_TRIAL_VALUES // (_RUN_LENGTH * dim), _FEWEST_RUNS, _MOST_RUNS)
    shape = (int(count), _RUN_LENGTH, dim)
    drawn = distribution.draw(rng, rng.standard_normal(shape))
    runs = checks.returned(f"{type(distribution).__name__}.draw", drawn, shape)

    coordinates = np.linspace(0, dim - 1, min(dim, _MOST_COORDINATES)).astype(int)
    # Signs and sizes are read apart, and bounded, so that heavy tails hide nothing.
    bounded = np.tanh(runs[:, :, coordinates].astype(float))
    order = rng.random(shape[:2]).argsort(axis=1)
    for values in (bounded, np.abs(bounded)):
        centred = values - values.mean(axis=1, keepdims=True)
        shuffled = np.take_along_axis(centred, order[:, :, None], axis=1)
        for lag in range(1, _LONGEST_LAG + 1):
            gaps = _lagged_products(centred, lag) - _lagged_products(shuffled, lag)
            if _has_clear_mean(gaps.reshape(len(gaps), -1)):
                return True
    return False


def _lagged_products(runs: np.ndarray, lag: int) -> np.ndarray:
    """Return each run's sum of x_a x_(a+lag)ᵀ."""
    return runs[:, :-lag].mT @ runs[:, lag:]


def _has_clear_mean(rows: np.ndarray) -> bool:
    """Return whether half of the rows clearly point along the other half's mean."""
    first, second = np.array_split(rows, 2)
    along = second @ first.mean(axis=0)
    stderr = along.std(ddof=1) / np.sqrt(len(along))
    return bool(along.mean() > _CLEAR_STDERRS * stderr)
