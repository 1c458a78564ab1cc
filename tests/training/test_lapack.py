"""Batches of matrices, which deadlock JAX on a CPU with few cores."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

from iclab._training.lapack import trace_without_deadlock
from training.small import QUICK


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
        rng.standard_normal((3, 5, 20, 1), "f4"),
    ]
    gradient = jax.value_and_grad(program)
    traced = trace_without_deadlock(gradient, arguments, QUICK)
    calls = [line for line in traced.lower().as_text().split("\n") if "@lapack" in line]
    assert len(calls) >= 3
    assert not any("3x5x20x20" in call for call in calls if "trsm" not in call)
    found = traced.lower().compile()(*arguments)
    expected = jax.jit(gradient, compiler_options=QUICK)(*arguments)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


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
