"""This module holds the two models of the figure `plateaus`.

They are those of Zhang, Singh, Latham and Saxe (2025). Each has d heads of linear
attention, and reads the context only through the mean of y x. Their weights are zeros
here, and training draws a small start for them.
"""

import equinox as eqx
import jax
import jax.numpy as jnp


class SeparateHeads(eqx.Module):
    """In this model, each head has a key and a query of rank one."""

    values: jax.Array
    keys: jax.Array
    queries: jax.Array

    def __init__(self, dim: int, key: jax.Array) -> None:
        self.values = jnp.zeros((1, dim))
        self.keys = jnp.zeros((dim, dim))
        self.queries = jnp.zeros((dim, dim))

    def __call__(self, x: jax.Array, y: jax.Array, x_query: jax.Array) -> jax.Array:
        summary = y @ x / len(y)
        heads = (self.keys @ summary) * (self.queries @ x_query)
        return self.values @ heads


class MergedHeads(eqx.Module):
    """In this model, each head has one d×d matrix in place of its key and query."""

    values: jax.Array
    matrices: jax.Array

    def __init__(self, dim: int, key: jax.Array) -> None:
        self.values = jnp.zeros((1, dim))
        self.matrices = jnp.zeros((dim, dim * dim))

    def __call__(self, x: jax.Array, y: jax.Array, x_query: jax.Array) -> jax.Array:
        summary = y @ x / len(y)
        heads = self.matrices @ jnp.kron(summary, x_query)
        return self.values @ heads
