"""This module writes gradient flow as a weighted sum of fits with complex ridges.

Along a direction of curvature s, a flow of duration t leaves the share exp(−ts) of the
solution unlearnt, and a ridge λ leaves λ/(s + λ). Talbot's quadrature for the inverse
Laplace transform gives points z and weights w with

    exp(−ts) = Σ w (z/t)/(s + z/t)        for every s ≥ 0.

See "Training time as a sum of ridges" in docs/mathematics.md.
"""

import numpy as np

# So many points bring the sum within 4e-12 of the exponential.
_POINT_COUNT = 20
# The contour is count · (scale θ cot(stretch θ) − shift + i height θ), for θ between −π
# and π. These are its best constants, from Trefethen, Weideman and Schmelzer, "Talbot
# quadratures and rational approximations", BIT 46 (2006).
_SCALE = 0.5017
_STRETCH = 0.6407
_SHIFT = 0.6122
_HEIGHT = 0.2645


def _upper_half() -> tuple[np.ndarray, np.ndarray]:
    """Return the points above the real axis and their weights, by the midpoint rule."""
    angles = np.pi * np.arange(1, _POINT_COUNT, 2) / _POINT_COUNT
    cotangents = 1 / np.tan(_STRETCH * angles)
    shape = _SCALE * angles * cotangents - _SHIFT + 1j * _HEIGHT * angles
    cotangent_slopes = -_STRETCH * (1 + cotangents**2)
    shape_slopes = _SCALE * (cotangents + angles * cotangent_slopes) + 1j * _HEIGHT
    points = _POINT_COUNT * shape
    return points, np.exp(points) / points * shape_slopes / 1j


def with_mirror_image(upper: np.ndarray, axis: int) -> np.ndarray:
    """Append the values at the points below the real axis, which are the conjugates."""
    return np.concatenate([upper, upper.conj()], axis=axis)


UPPER_POINTS, _UPPER_WEIGHTS = _upper_half()
WEIGHTS = with_mirror_image(_UPPER_WEIGHTS, axis=0)
