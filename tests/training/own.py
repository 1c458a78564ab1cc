"""A block and a module as users write them."""

from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from iclab.models import Block
from iclab.tasks import Family


class Shifted(Family):
    """Linear tasks with an offset."""

    def label(self, tasks, x):
        return np.vecdot(x, tasks[:, None]) + 0.1


@dataclass(frozen=True)
class Products(Block):
    """Linear attention with one matrix."""

    scale: float = 1.0

    def weights(self, width, rng):
        return {"A": 0.1 * rng.standard_normal((width, width))}

    def branch(self, weights, tokens, visible):
        scores = self.scale * tokens @ weights["A"] @ tokens.T * visible
        return scores @ tokens / visible.sum(1, keepdims=True)


class Preconditioned(eqx.Module):
    """One step of gradient descent, through a trained matrix."""

    matrix: jax.Array
    rate: float = eqx.field(static=True)

    def __init__(self, dim, key, rate=1.0):
        self.matrix, self.rate = 0.1 * jax.random.normal(key, (dim, dim)), rate

    def __call__(self, x, y, x_query):
        return self.rate * x_query @ self.matrix @ (y @ x) * x.shape[1] / len(y)


class EveryPosition(Preconditioned):
    def by_position(self, x, y, x_queries):
        sums = jnp.cumsum(jnp.pad(x * y[:, None], ((1, 0), (0, 0))), axis=0)
        means = sums * x.shape[1] / jnp.arange(len(sums)).clip(1)[:, None]
        return self.rate * jnp.vecdot(x_queries @ self.matrix, means)
