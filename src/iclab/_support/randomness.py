"""Named random streams, and fast normal deviates."""

import math
import zlib

import numpy as np


def stream(seed: int, name: str, *indices: int) -> "np.random.Generator":
    """The generator that belongs to a seed, a purpose and a place (a repeat, a block).

    Streams are independent, so no draw depends on the order or the thread in which work is done.
    """
    key = (zlib.crc32(name.encode()), *indices)
    return np.random.Generator(
        np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key))
    )


def normals(rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
    """Standard normal float32 deviates, by the Box-Muller transform on whole vectors.

    Several times faster than NumPy's scalar ziggurat while the result fits in cache. The radius
    has 31 random bits, which cuts the tails at 6.7 standard deviations (probability 3e-11).
    """
    size = math.prod(shape)
    bits = rng.bit_generator.random_raw((size + 1) // 2).view(np.int32)
    pairs = bits.astype(np.float32).reshape(2, -1)
    radius, angle = pairs
    np.abs(radius, out=radius)
    radius += 0.5
    radius *= 2.0**-31
    np.log(radius, out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    angle *= math.pi * 2.0**-31
    cosine = np.cos(angle, out=bits.view(np.float32)[: angle.size])
    np.sin(angle, out=angle)
    angle *= radius
    radius *= cosine
    return pairs.reshape(-1)[:size].reshape(shape)
