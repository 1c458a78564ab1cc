"""This module whitens a record, so that its rows have mean 0 and covariance I.

Gaps keep their place in time. The whitened rows are the z of the section "Method" in
docs/worth.md.
"""

from typing import NamedTuple

import numpy as np

# Rows are converted to float64 so many entries at a time, which bounds the memory.
_CHUNK_CELLS = 2**18
_FEWEST_ROWS_IN_CHUNK = 1024
# A direction with less than this share of the largest variance is rounding error.
_RANK_TOLERANCE = 1e-11


class Whitened(NamedTuple):
    """This class holds a whitened record.

    Attributes:
        z: The rows, in float32. A row that is not present is zero, so that it adds to
            no sum.
        present: For each row, whether it is complete.
    """

    z: np.ndarray
    present: np.ndarray

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self.z.shape[1]

    @property
    def complete(self) -> int:
        """The number of complete rows."""
        return int(np.count_nonzero(self.present))

    def block_edges(self, blocks: int) -> list[int]:
        """Return where to cut the record into blocks of equally many complete rows.

        The list begins with 0 and ends with the number of rows.
        """
        places = np.flatnonzero(self.present)
        inner_edges = places[len(places) * np.arange(1, blocks) // blocks]
        return [0, *inner_edges.tolist(), len(self.z)]


def whiten(values: np.ndarray, present: np.ndarray) -> Whitened:
    """Return the present rows whitened, without directions in which they do not vary.

    If no direction is removed, the covariance's symmetric root is used, which keeps
    each coordinate closest to its column.
    """
    mean, covariance = mean_and_covariance(values, present)
    variances, axes = np.linalg.eigh(covariance)
    varies = variances > _RANK_TOLERANCE * max(variances[-1], mean @ mean)
    transform = axes[:, varies] / np.sqrt(variances[varies])
    if varies.all():
        transform = transform @ axes.T
    z = np.empty((len(values), transform.shape[1]), dtype=np.float32)
    for chunk in _chunks(values):
        z[chunk] = (values[chunk] - mean) @ transform
    z[~present] = 0
    return Whitened(z, present)


def mean_and_covariance(
    values: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance of the present rows, in float64.

    The values should be roughly centred already, or the covariance loses digits.
    """
    dim = values.shape[1]
    total = np.zeros(dim)
    gram = np.zeros((dim, dim))
    for chunk in _chunks(values):
        rows = values[chunk][present[chunk]].astype(float, copy=False)
        total += np.ones(len(rows)) @ rows
        gram += rows.T @ rows
    count = np.count_nonzero(present)
    mean = total / count
    return mean, gram / count - np.outer(mean, mean)


def _chunks(values: np.ndarray) -> list[slice]:
    size = max(_FEWEST_ROWS_IN_CHUNK, _CHUNK_CELLS // values.shape[1])
    return [slice(start, start + size) for start in range(0, len(values), size)]
