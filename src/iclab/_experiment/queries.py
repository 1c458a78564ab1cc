"""Make queries from the context: orthogonal to its tokens, or repeated from them.

In shapes, n counts prompts, ℓ is the context length, and d is the dimension. See
"Tokens, queries and noise" in docs/experiments.md.
"""

import numpy as np

from iclab._support.ridge import ridge_weights

# What is left of a query is only rounding, if it has less than this share of its
# squared norm.
_NOTHING_LEFT = 1e-20

# A token adds no direction if its new part is within this many rounding errors.
_ROUNDING_ERRORS = 100


def orthogonal(context: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """Project `fresh[n, d]` off the span of `context[n, ℓ, d]`, and keep its norm."""
    context = context.astype(float, copy=False)
    # The least-norm vector with the same overlaps is the part within the span.
    overlaps = (context @ fresh[:, :, None])[:, :, 0]
    within_span = ridge_weights(context, overlaps, 0.0)
    return _with_norm_of(fresh, fresh - within_span)


def at_every_position(
    kind: str, rng: np.random.Generator, context: np.ndarray, fresh: np.ndarray
) -> np.ndarray:
    """Return the query of this kind that follows each j = 0 … ℓ tokens of the context.

    They are made from the independent tokens `fresh[n, ℓ+1, d]`, which may be written
    to. The first query has no context, so it stays fresh.
    """
    count, length, _ = context.shape
    if kind == "orthogonal":
        basis = _nested_basis(context)
        overlaps_with_earlier = np.tril(fresh @ basis.mT, -1)
        return _with_norm_of(fresh, fresh - overlaps_with_earlier @ basis)
    if kind == "repeated":
        tokens_seen = np.arange(1, length + 1)
        chosen = rng.integers(tokens_seen, size=(count, length))
        fresh[:, 1:] = context[np.arange(count)[:, None], chosen]
    return fresh


def _with_norm_of(fresh: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Scale `rest` to the norm of `fresh`.

    It becomes 0 where the token lay within the span, as a table's row can.
    """
    rest_square = np.vecdot(rest, rest)
    fresh_square = np.vecdot(fresh, fresh)
    has_rest = rest_square > _NOTHING_LEFT * fresh_square
    ratios = np.zeros_like(rest_square)
    np.divide(fresh_square, rest_square, out=ratios, where=has_rest)
    return (rest * np.sqrt(ratios)[..., None]).astype(fresh.dtype)


def _nested_basis(context: np.ndarray) -> np.ndarray:
    """Return orthonormal rows, of which the first j span the first j tokens.

    This is the Gram-Schmidt process. A token that adds no direction gives a row of 0.
    """
    basis = context.astype(float)
    rounding = (_ROUNDING_ERRORS * np.finfo(context.dtype).eps) ** 2
    for index in range(basis.shape[1]):
        earlier = basis[:, :index]
        row = basis[:, index : index + 1]
        whole_square = np.vecdot(row, row)
        for _ in range(2):  # The second pass removes the rounding of the first.
            row -= row @ earlier.mT @ earlier

        rest_square = np.vecdot(row, row)
        is_new = rest_square > rounding * whole_square
        factors = np.zeros_like(rest_square)
        np.divide(1, np.sqrt(rest_square), out=factors, where=is_new)
        row *= factors[..., None]
    return basis
