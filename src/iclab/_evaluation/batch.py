"""The arguments of a predictor, when a user calls it directly."""

import numpy as np
from numpy.typing import ArrayLike

from iclab._support.errors import InputError


def check_batch(
    x: ArrayLike, y: ArrayLike, x_query: ArrayLike, dim: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three as arrays, if they are prompts for a predictor of dimension `dim`."""
    x, y, x_query = np.asarray(x), np.asarray(y), np.asarray(x_query)
    if x.ndim != 3 or y.shape != x.shape[:2] or x_query.shape != x.shape[::2] or not x.shape[1]:
        raise InputError(
            f"x, y and x_query have shapes {x.shape}, {y.shape} and {x_query.shape}: "
            "give (batch, ℓ, d), (batch, ℓ) and (batch, d), with ℓ at least 1"
        )
    if any(part.dtype.kind not in "biuf" for part in (x, y, x_query)):
        raise InputError(f"x, y and x_query hold {x.dtype}, {y.dtype} and {x_query.dtype}: give real numbers")
    if x.shape[2] != dim:
        raise InputError(
            f"the predictor was made for dimension {dim}, and these prompts have {x.shape[2]}: "
            f"set --dim {dim}"
        )
    return x, y, x_query
