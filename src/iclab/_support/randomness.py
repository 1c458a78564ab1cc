"""Make named random streams, and draw normal deviates quickly."""

import math
import zlib

import numpy as np

_INT32_SCALE = 2.0**-31  # This brings a signed 32-bit integer to between -1 and 1.


def stream(seed: int, name: str, *indices: int) -> "np.random.Generator":
    """Return the generator of a seed, a purpose and a place, such as a repeat.

    Streams are independent, so no draw depends on the order of work or on its thread.
    """
    key = (zlib.crc32(name.encode()), *indices)
    sequence = np.random.SeedSequence(seed, spawn_key=key)
    return np.random.Generator(np.random.SFC64(sequence))


def portable_stream(name: str, index: int) -> "np.random.Generator":
    """Return a generator from which `normals` draws the same on every processor.

    Its normals are NumPy's own in float64, which are slower. It is the only stream with
    the bit generator Philox, and that is how `normals` knows it.
    """
    sequence = np.random.SeedSequence([zlib.crc32(name.encode()), index])
    return np.random.Generator(np.random.Philox(sequence))


def normals(rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
    """Draw standard normal float32 values, by the Box-Muller transform on vectors.

    While the result fits in cache, this is several times faster than NumPy's scalar
    ziggurat. The radius has 31 random bits, which cuts the tails at 6.7 standard
    deviations. A normal value lies beyond that with probability 3e-11.

    The last digit of each value depends on the processor, unless the generator is a
    `portable_stream`.
    """
    if isinstance(rng.bit_generator, np.random.Philox):
        return rng.standard_normal(shape)

    size = math.prod(shape)
    pair_count = (size + 1) // 2
    bits = rng.bit_generator.random_raw(pair_count).view(np.int32)
    pairs = bits.astype(np.float32).reshape(2, -1)
    radius, angle = pairs

    # The radius is √(−2 log u), for u uniform in (0, 1]. All steps work in place.
    np.abs(radius, out=radius)
    radius += 0.5
    radius *= _INT32_SCALE
    np.log(radius, out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)

    # The two rows become radius · cos(angle) and radius · sin(angle).
    angle *= math.pi * _INT32_SCALE
    spare_memory = bits.view(np.float32)[:pair_count]
    cosine = np.cos(angle, out=spare_memory)
    np.sin(angle, out=angle)
    angle *= radius
    radius *= cosine
    return pairs.reshape(-1)[:size].reshape(shape)
