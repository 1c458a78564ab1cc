"""This module solves the least-squares problem by factoring a Gram matrix.

That wins for small problems, and near the interpolation peak. Both solvers return the Γ
of least norm that minimises |y − HΓ|² + penalty ‖Γ‖². See `direct` under "Solving" in
docs/simulator.md.
"""

import numpy as np
from scipy import linalg

from iclab._simulation.leastsquares import CUTOFF, FeatureMap, Whiteners

# A Gram matrix is built from this many prompts at a time, to bound the temporaries.
_CHUNK_ROWS = 1024

# Cholesky's factor is not trusted if LAPACK's inverse condition number is lower.
_LEAST_INVERSE_CONDITION = CUTOFF / 100


def factor_the_dual(features: FeatureMap, penalty: float) -> np.ndarray:
    """Return Γ = Hᵀa, where (HHᵀ + `penalty`) a = y."""
    queries, summaries = features.factors()
    gram = _prompt_gram(queries, summaries)
    gram[np.diag_indices_from(gram)] += penalty
    coefficients = _cholesky_solve(gram, features.labels)
    if coefficients is None:
        del gram  # It was overwritten, and its memory is needed.
        gram = _prompt_gram(queries, summaries)
        coefficients = _least_norm_solve(gram, features.labels, penalty)
    return (queries.T * coefficients) @ summaries


def factor_the_primal(
    features: FeatureMap, whiteners: Whiteners, penalty: float
) -> np.ndarray:
    """Return the Γ that solves (HᵀH + `penalty`) Γ = Hᵀy."""
    queries, summaries = features.factors()
    left = whiteners.left[:, None]
    right = whiteners.right
    target = (queries.T * features.labels) @ summaries
    gram = _feature_gram(queries * whiteners.left, summaries @ right)
    gram[np.diag_indices_from(gram)] += penalty * whiteners.norms().ravel()
    white = _cholesky_solve(gram, (left * target @ right).ravel())
    if white is not None:
        return left * white.reshape(len(left), -1) @ right.T
    # The problem is singular, and whitening would change which solution has the least
    # norm. So it is solved anew as it stands.
    del gram
    gram = _feature_gram(queries, summaries)
    return _least_norm_solve(gram, target.ravel(), penalty).reshape(target.shape)


def _cholesky_solve(gram: np.ndarray, right: np.ndarray) -> np.ndarray | None:
    """Return `gram`⁻¹ `right`, or None if `gram` is singular.

    This reads the lower triangle of a matrix in Fortran's order, and overwrites it.
    """
    if gram.diagonal().min() <= 0:
        return None
    scale = gram.diagonal() ** -0.5
    gram *= scale[:, None]
    gram *= scale
    factor, failed = linalg.lapack.dpotrf(
        gram, lower=True, clean=False, overwrite_a=True
    )
    if failed:
        return None
    inverse_condition, _ = linalg.lapack.dpocon(factor, 1.0, uplo="L")
    if inverse_condition < _LEAST_INVERSE_CONDITION:
        return None
    return scale * linalg.cho_solve((factor, True), scale * right, check_finite=False)


def _least_norm_solve(
    gram: np.ndarray, right: np.ndarray, penalty: float
) -> np.ndarray:
    """Return (`gram` + `penalty`)⁻¹ `right` in the span of `gram`, overwriting it."""
    values, vectors = linalg.eigh(
        gram, lower=True, overwrite_a=True, check_finite=False, driver="evd"
    )
    is_kept = values > CUTOFF * values[-1]
    coordinates = np.zeros_like(values)
    np.divide(right @ vectors, values + penalty, out=coordinates, where=is_kept)
    return vectors @ coordinates


def _feature_gram(queries: np.ndarray, summaries: np.ndarray) -> np.ndarray:
    """Return the lower triangle of HᵀH, in Fortran's order."""
    size = queries.shape[1] * summaries.shape[1]
    gram = np.zeros((size, size), order="F")
    for start in range(0, len(queries), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        products = queries[rows, :, None] * summaries[rows, None, :]
        features = products.reshape(-1, size)
        gram = linalg.blas.dsyrk(
            1.0, features.T, beta=1.0, c=gram, lower=True, overwrite_c=True
        )
    return gram


def _prompt_gram(queries: np.ndarray, summaries: np.ndarray) -> np.ndarray:
    """Return the lower triangle of HHᵀ, in Fortran's order."""
    gram = np.zeros((len(queries), len(queries)))
    for start in range(0, len(queries), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        products = queries[rows] @ queries[start:].T
        products *= summaries[rows] @ summaries[start:].T
        gram[rows, start:] = products
    return gram.T
