"""Solve many small ridge regressions at once.

This is the fit that docs/mathematics.md analyses in "Regressions on the context".
"""

import numpy as np

from iclab._support.randomness import stream

# Beyond this condition number, the normal equations lose half of their sixteen digits.
_MAX_CONDITION = 1e8

# A singular value this far below the largest is rounding error.
_SINGULAR_CUTOFF = 1e-12


def ridge_weights(x: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    """Return argmin ‖y − Xw‖² + ridge ‖w‖² for each prompt's `x[ℓ, d]` and `y[ℓ]`.

    At a ridge of 0 this is the solution of least norm. The normal equations of the
    smaller side are ten times faster than an SVD, so the SVD serves only the prompts
    that are too ill-conditioned for them.
    """
    _, length, dim = x.shape
    is_tall = length >= dim
    if is_tall:
        gram = x.mT @ x
        target = (y[:, None] @ x)[:, 0]
    else:
        gram = x @ x.mT
        target = y
    size = gram.shape[-1]
    trace = np.trace(gram, axis1=1, axis2=2)
    gram += ridge * np.eye(size)

    # Solving for a generic vector as well estimates the norm of the inverse.
    generic = np.broadcast_to(stream(0, "probe").standard_normal(size), target.shape)
    try:
        solved = np.linalg.solve(gram, np.stack([target, generic], axis=-1))
    except np.linalg.LinAlgError:
        return _weights_by_svd(x, y, ridge)
    condition = trace * np.abs(solved[..., 1]).max(axis=1)
    is_doubtful = ~(condition < _MAX_CONDITION)  # This includes NaN.

    solution = np.where(is_doubtful[:, None], 0, solved[..., 0])
    weights = solution if is_tall else (solution[:, None] @ x)[:, 0]
    if is_doubtful.any():
        weights[is_doubtful] = _weights_by_svd(x[is_doubtful], y[is_doubtful], ridge)
    return weights


def _weights_by_svd(x: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    left, values, right = np.linalg.svd(x, full_matrices=False)
    is_kept = values > _SINGULAR_CUTOFF * values[:, :1]
    gains = np.zeros_like(values)
    np.divide(values, values**2 + ridge, out=gains, where=is_kept)
    components = np.einsum("blk,bl->bk", left, y)
    return np.einsum("bkd,bk->bd", right, gains * components)
