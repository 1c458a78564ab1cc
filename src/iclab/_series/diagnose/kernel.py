"""This module turns measured correlations into a kernel that an experiment can use.

Measured correlations need not be positive semi-definite. The autocorrelation of a
finite filter is, at every context length. So the kernel is that of a filter whose
spectrum is the measured one, raised to the power that restores the series' k2. That
power is usually near 1. See "Simulate with your series" in docs/series.md.
"""

import numpy as np

from iclab import kernels
from iclab._support import toeplitz

# The filter spans this many context lengths, so that a persistent kernel has room to
# fade beyond the window.
_SUPPORT = 16
# The power is sought below each of these in turn, until the kernel has the series' k2.
# A short record blurs the sharp spectrum of a periodic signal, which then needs a high
# power. But k2 need not keep rising with the power, so the low ones come first.
_HIGHEST_POWERS = (2.0, 4.0, 8.0, 16.0)
_HALVINGS = 30
# A kernel has the series' k2 if the two differ by at most this share.
_TOLERANCE = 0.02


def valid_kernel(correlations: np.ndarray, length: int, k2: float) -> kernels.Lags:
    """Return a valid kernel that is close to `correlations` up to the lag `length`.

    It has the given k2 at that context length, or else comes as near as it can.
    """
    if k2 <= 1:
        return kernels.Lags([1.0])
    support = min(_SUPPORT * length, toeplitz.MAX_SCHUR_SIZE - 1)
    spectrum = _tapered_spectrum(correlations[:support], length, support)
    attempts = []
    for highest_power in _HIGHEST_POWERS:
        values = _sharpened(spectrum, highest_power, support, length, k2)
        if matches_k2(_k2_of(values, length), k2):
            return kernels.Lags(values)
        attempts.append(values)
    # Every attempt fell short of k2, so the highest is the nearest.
    return kernels.Lags(max(attempts, key=lambda values: _k2_of(values, length)))


def matches_k2(kernel_k2: float, k2: float) -> bool:
    """Return whether a kernel's k2 is close enough to the series' k2."""
    return abs(kernel_k2 / k2 - 1) <= _TOLERANCE


def _k2_of(correlations: np.ndarray, length: int) -> float:
    return toeplitz.trace_of_square(correlations, length) / length


def _sharpened(
    spectrum: np.ndarray, highest_power: float, support: int, length: int, k2: float
) -> np.ndarray:
    """Return the correlations of the power of the spectrum that gives this k2.

    They fall short of k2 if the search up to `highest_power` finds no such power.
    """
    low, high = 0.0, highest_power
    for _ in range(_HALVINGS):
        power = (low + high) / 2
        values = _filter_correlations(spectrum ** (power / 2), support)
        reached = _k2_of(values, length)
        if reached < k2:
            low = power
        else:
            high = power
    # Clipping the spectrum leaves ripples that no power removes. Mixing in white noise
    # removes them, and keeps the kernel valid.
    if reached > k2:
        values[1:] *= np.sqrt((k2 - 1) / (reached - 1))
    return values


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
