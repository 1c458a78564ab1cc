"""This module judges whether a record's figure is beyond chance.

A *twin* is a stationary Gaussian record that resembles the real one. A figure is beyond
chance if it exceeds that of the twins. See "Findings" in docs/worth.md.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from scipy import fft

from iclab._series.diagnose.kernel import valid_kernel
from iclab._series.diagnose.whitening import Whitened, whiten
from iclab._support import toeplitz
from iclab._support.randomness import normals, stream

# A stationary Gaussian record outdoes this many twins once in 100.
_TWINS = 99
# From this many twins on, a figure far beyond them ends the test early. With n twins,
# "far" is 4 + 40/n of their standard deviations, since few measure that poorly.
_FEWEST_TWINS = 8
_FAR_DEVIATIONS = 4
_EXTRA_DEVIATIONS = 40
# To save time, a twin of a long record has only about so many entries. It keeps at
# least this many windows, and this many rows for each column.
_TWIN_CELLS = 2**17
_FEWEST_TWIN_WINDOWS = 16
_FEWEST_TWIN_ROWS_A_COLUMN = 30
# A twin's kernel fades out within this many context lengths.
_REACH_IN_LENGTHS = 3


def is_beyond_chance(observed: float, by_chance: Iterable[float]) -> bool:
    """Return whether `observed` exceeds the same figure in every twin.

    `by_chance` should be lazy, since few twins are drawn if the answer is clear.
    """
    seen: list[float] = []
    for figure in islice(by_chance, _TWINS):
        # A figure that is NaN also counts against the finding.
        if not figure < observed:
            return False
        seen.append(figure)
        if len(seen) >= _FEWEST_TWINS:
            deviations = _FAR_DEVIATIONS + _EXTRA_DEVIATIONS / len(seen)
            if observed > np.mean(seen) + deviations * np.std(seen):
                return True
    return len(seen) == _TWINS


def phase_twins(record: Whitened, length: int, seed: int) -> Iterator[Whitened]:
    """Yield twins that have all the record's covariances at every lag.

    Each is made by turning the phases of the record's spectrum at random. They end if
    one does not vary.
    """
    places = _rows_for_twin(record, length)
    count = fft.prev_fast_len(len(places), real=True)
    spectrum = fft.rfft(record.z[places[:count]], axis=0)
    present = np.ones(count, dtype=bool)
    rng = stream(seed, "phases")
    while True:
        turns = np.exp(2j * np.pi * rng.random((len(spectrum), 1)))
        turned = spectrum * turns.astype(spectrum.dtype)
        twin = whiten(fft.irfft(turned, count, axis=0), present)
        if twin.dim == 0:
            return
        yield twin


def lawful_twins(
    record: Whitened, correlations: np.ndarray, k2: float, length: int, seed: int
) -> Iterator[Whitened]:
    """Yield twins for which the law holds. They end if one does not vary.

    Their columns are independent, and share a kernel with these correlations and this
    k2. They have the record's gaps.
    """
    places = _rows_for_twin(record, length)
    present = record.present[places[0] : places[-1] + 1]
    kernel = valid_kernel(correlations[: _REACH_IN_LENGTHS * length], length, k2)
    # The twin is a stretch of a circular process, whose circle is long enough to keep
    # the stretch's two ends uncorrelated.
    least_half_circle = (len(present) + len(kernel.values)) // 2 + 1
    half_circle = fft.next_fast_len(least_half_circle, real=True)
    frequencies = half_circle + 1
    spectrum = toeplitz.circulant_eigenvalues(kernel.values, frequencies).clip(min=0)
    amplitudes = np.sqrt(spectrum).astype(np.float32)
    rng = stream(seed, "twins")
    while True:
        parts = normals(rng, (record.dim, frequencies, 2))
        white = parts.view(np.complex64)[..., 0]
        columns = fft.irfft(white * amplitudes * math.sqrt(half_circle))
        twin = whiten(columns[:, : len(present)].T, present)
        if twin.dim == 0:
            return
        yield twin


def _rows_for_twin(record: Whitened, length: int) -> np.ndarray:
    """Return the complete rows that a twin imitates, which may be only the first ones.

    A twin that is shorter than its record varies more, and so errs towards silence.
    """
    most = max(
        _TWIN_CELLS // record.dim,
        _FEWEST_TWIN_WINDOWS * length,
        _FEWEST_TWIN_ROWS_A_COLUMN * record.dim,
    )
    return np.flatnonzero(record.present)[:most]
