"""This module lets a table's attention see the distances between rows.

docs/networks.md defines it, under "Attention that sees distances". A squared distance
is a sum of products, so all that is needed fits into further channels of the probes,
the keys and the values. No array of distances is ever formed.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from iclab._training.architectures.table import WEIGHED_VALUES


class Windows(NamedTuple):
    """Each head of each row looks through a Gaussian window over the features.

    Attributes:
        x: The rows' features, of a length of about 1, in an array [n, 1, d, row].
        sharpness: The inverse of each window's width, [n, heads, 1, row].
        shifts: How many widths its centre lies from the row, [n, heads, d, row].
    """

    x: Array
    sharpness: Array
    shifts: Array

    def probes(self) -> Array:
        """Return channels whose product with `keys` is −|sharpness·offset − shift|²."""
        centres = self.sharpness * self.x + self.shifts
        channels = [
            2 * self.sharpness * centres,
            -jnp.square(self.sharpness),
            -_squared_length(centres),
        ]
        return jnp.concatenate(channels, 2)

    def keys(self) -> Array:
        """Return the channels that go with `probes`. They are alike for all heads."""
        squares = _squared_length(self.x)
        keys = jnp.concatenate([self.x, squares, jnp.ones_like(squares)], 2)
        return jnp.repeat(keys, self.sharpness.shape[1], 1)

    def values(self, plain_values: Array) -> Array:
        """Return the last plain values, times each feature and times |x|²."""
        batch, heads, _, rows = plain_values.shape
        factors = jnp.concatenate([self.x, _squared_length(self.x)], 2)
        products = plain_values[:, :, -WEIGHED_VALUES:, None] * factors[:, :, None]
        return products.reshape(batch, heads, -1, rows)

    def moments(self, plain_means: Array, means: Array) -> tuple[Array, Array]:
        """Return the means of some values times the offset, and times its square.

        The offset leads from the row to the one that it attends to, in widths of the
        window. The arguments are what attention made of the plain values and of
        `values`. The results are [n, channel, d, row] and [n, channel, row].
        """
        batch, heads, dim, rows = self.shifts.shape
        means = means.reshape(batch, heads, WEIGHED_VALUES, dim + 1, rows)
        plain = plain_means[:, :, -WEIGHED_VALUES:, None]
        times_x = means[..., :-1, :]
        times_square = means[..., -1:, :]
        x = self.x[:, :, None]
        sharpness = self.sharpness[:, :, None]

        offsets = sharpness * math.sqrt(dim) * (times_x - x * plain)
        cross_terms = (x * (x * plain - 2 * times_x)).sum(-2, keepdims=True)
        squares = jnp.square(sharpness) * (times_square + cross_terms)
        return offsets.reshape(batch, -1, dim, rows), squares.reshape(batch, -1, rows)


def _squared_length(vectors: Array) -> Array:
    return jnp.square(vectors).sum(2, keepdims=True)
