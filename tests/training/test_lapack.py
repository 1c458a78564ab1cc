"""Batches of matrices, which deadlock JAX on a CPU with few cores."""

import math
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

from iclab._training.architectures.registry import architecture_of
from iclab._training.lapack import trace_without_deadlock
from training.small import QUICK


def batch_sizes(traced):
    """Return the number of matrices in each call of LAPACK in a program."""
    shapes = re.findall(r"@lapack.* : \(tensor<([\dx]+)xf32", traced.lower().as_text())
    return [math.prod(map(int, shape.split("x")[:-2])) for shape in shapes]


def test_no_solve_of_mesa_is_large_enough_to_be_handed_to_other_threads():
    """jaxlib hands out a call of 200,000 operations, and a solve has 32² or more."""
    architecture = architecture_of(4, 12, "mesa", {"width": 32})

    def predict(weights, context, queries):
        return architecture.network(architecture.named(weights))(context, queries).sum()

    shapes = [architecture.size, (64, 5, 12), (64, 13, 5)]
    arguments = [np.zeros(shape, "f4") for shape in shapes]
    traced = trace_without_deadlock(jax.grad(predict), arguments)
    assert max(batch_sizes(traced)) * 32**2 < 200_000


def test_a_rewritten_program_computes_the_same():
    def program(matrices, vectors):
        def step(total, matrix):
            grams = matrix @ matrix.mT + jnp.eye(20)
            solved = jnp.linalg.solve(grams, vectors).sum()
            return total + solved + jnp.linalg.eigvalsh(grams).mean(), None

        return jax.lax.scan(step, 0.0, matrices)[0]

    rng = np.random.default_rng(0)
    arguments = [
        rng.standard_normal((2, 3, 5, 20, 20), "f4") / 4,
        rng.standard_normal((3, 5, 20, 20), "f4"),
    ]
    gradient = jax.value_and_grad(program)
    traced = trace_without_deadlock(gradient, arguments, QUICK)
    assert max(batch_sizes(traced)) == 5
    found = traced.lower().compile()(*arguments)
    expected = jax.jit(gradient, compiler_options=QUICK)(*arguments)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_module_with_several_solves_trains_on_two_cores():
    code = """
import equinox as eqx, jax, jax.numpy as jnp, iclab
from iclab._training import compiling
from training.small import QUICK
compiling._compiler_options = lambda *place: QUICK

class Ridges(eqx.Module):
    ridges: jax.Array

    def __init__(self, dim, key):
        self.ridges = jnp.array([0.1, 1.0, 2.0])

    def __call__(self, x, y, x_query):
        grams = [x.T @ x + jnp.exp(ridge) * jnp.eye(32) for ridge in self.ridges]
        return sum(x_query @ jnp.linalg.solve(gram, y @ x) for gram in grams) / 3

experiment = iclab.Experiment(dim=32, context_length=8, n_prompts=64, n_tasks="inf")
print(iclab.train(experiment, Ridges, steps=30, seeds=2, test_prompts=9).seeds)
"""
    tests = os.path.dirname(os.path.dirname(__file__))
    path = os.pathsep.join([tests, *filter(None, [os.environ.get("PYTHONPATH")])])
    # XLA takes the size of its pool of threads from `NPROC`.
    environment = os.environ | {"NPROC": "2", "PYTHONPATH": path}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True, timeout=300
    )
    assert printed == "2\n"
