"""A record with mean 0 and covariance I, whose gaps keep their place in time."""

from typing import NamedTuple

import numpy as np

_CHUNK_CELLS = 2**18
_RANK_TOLERANCE = 1e-11


class Whitened(NamedTuple):
    """The rows z in float32. A row that is not `present` is zero, so that it adds to no sum."""

    z: np.ndarray
    present: np.ndarray

    @property
    def dim(self) -> int:
        return self.z.shape[1]

    @property
    def complete(self) -> int:
        return int(np.count_nonzero(self.present))

    def block_edges(self, blocks: int) -> list[int]:
        """Where to cut the record into blocks with equally many complete rows."""
        places = np.flatnonzero(self.present)
        return [0, *places[len(places) * np.arange(1, blocks) // blocks].tolist(), len(self.z)]


def _chunks(values: np.ndarray) -> list[slice]:
    step = max(1024, _CHUNK_CELLS // values.shape[1])
    return [slice(start, start + step) for start in range(0, len(values), step)]


def mean_and_covariance(values: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the present rows, in float64. The values should be centred roughly already."""
    total, gram = np.zeros(values.shape[1]), np.zeros((values.shape[1],) * 2)
    for chunk in _chunks(values):
        rows = values[chunk][present[chunk]].astype(float, copy=False)
        total += np.ones(len(rows)) @ rows
        gram += rows.T @ rows
    mean = total / (count := np.count_nonzero(present))
    return mean, gram / count - np.outer(mean, mean)


def whiten(values: np.ndarray, present: np.ndarray) -> Whitened:
    """Whiten by the symmetric root, which keeps each coordinate closest to its column.

    Directions in which the present rows do not vary are removed.
    """
    mean, covariance = mean_and_covariance(values, present)
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > _RANK_TOLERANCE * max(variances[-1], mean @ mean)
    transform = axes[:, kept] / np.sqrt(variances[kept])
    if kept.all():
        transform = transform @ axes.T
    z = np.empty((len(values), transform.shape[1]), dtype=np.float32)
    for chunk in _chunks(values):
        z[chunk] = (values[chunk] - mean) @ transform
    z[~present] = 0
    return Whitened(z, present)
