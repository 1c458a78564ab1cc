"""This module turns measured correlations into a kernel that an experiment can use.

Measured correlations need not be positive semi-definite. The autocorrelation of a
finite filter is, at every context length. So the kernel is that of a filter whose
spectrum is the measured one, raised to the power near 1 that restores the series' k2.
The section "Use" of docs/series.md shows what it is for.
"""

import numpy as np

from iclab import kernels
from iclab._support import toeplitz

# The filter spans this many context lengths, so that a persistent kernel has room to
# fade beyond the window.
_SUPPORT = 16
# The power is sought between 0 and this, by so many halvings.
_HIGHEST_POWER = 2.0
_HALVINGS = 30


def valid_kernel(correlations: np.ndarray, length: int, k2: float) -> kernels.Lags:
    """Return a valid kernel that is close to `correlations` up to the lag `length`.

    It has the given k2 at that context length, if that can be had.
    """
    if k2 <= 1:
        return kernels.Lags([1.0])
    support = min(_SUPPORT * length, toeplitz.MAX_SCHUR_SIZE - 1)
    spectrum = _tapered_spectrum(correlations[:support], length, support)

    # A higher power sharpens the spectrum, and so raises k2.
    low, high = 0.0, _HIGHEST_POWER
    for _ in range(_HALVINGS):
        power = (low + high) / 2
        values = _filter_correlations(spectrum ** (power / 2), support)
        reached = toeplitz.trace_of_square(values, length) / length
        if reached < k2:
            low = power
        else:
            high = power
    # Clipping the spectrum leaves ripples that no power removes. Mixing in white noise
    # removes them, and keeps the kernel valid.
    if reached > k2:
        values[1:] *= np.sqrt((k2 - 1) / (reached - 1))
    return kernels.Lags(values)


def _tapered_spectrum(
    correlations: np.ndarray, length: int, support: int
) -> np.ndarray:
    """Return the spectrum of the correlations, faded out beyond the lag `length`.

    Its negative part is clipped, and its peak is scaled to 1.
    """
    lags = np.arange(len(correlations))
    fading = np.clip((lags - length) / max(1, len(lags) - length), 0, 1)
    tapered = correlations * np.cos(np.pi / 2 * fading) ** 2
    spectrum = toeplitz.circulant_eigenvalues(tapered, 2 * support + 1).clip(min=0)
    return spectrum / spectrum.max()


def _filter_correlations(amplitudes: np.ndarray, support: int) -> np.ndarray:
    """Return the autocorrelation of a filter with these amplitudes by frequency.

    The filter is cut to fewer than `support` taps.
    """
    response = np.fft.irfft(amplitudes)
    # The response is centred on 0, so it is rolled to the middle before it is cut.
    taps = np.roll(response, support // 2 - 1)[: support - 1]
    covariances = toeplitz.convolve(taps, taps[::-1])[len(taps) - 1 :]
    return covariances / covariances[0]
