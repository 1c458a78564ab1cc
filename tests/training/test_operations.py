"""The operations with gradients of their own, and how a step's work is divided."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import iclab
from iclab._training import devices, loop, optimizers, stepping
from iclab._training.architectures import operations
from iclab._training.compiling import Compiled
from iclab._training.costs import step_arguments
from iclab._training.planning import plan_run
from training.small import EXPERIMENT, QUICK

# Each case is an operation, its plain twin, and the shapes of their arguments.
CASES = {
    "tall": (operations.affine, lambda x, m, b: x @ m.T + b, [(5, 3), (4, 3), (4,)]),
    "wide": (operations.affine, lambda x, m, b: x @ m.T + b, [(5, 3), (2, 3), (2,)]),
    "overlaps": (operations.overlaps, lambda a, b: a @ b.mT, [(2, 3, 4), (2, 5, 4)]),
    "product": (operations.product, jnp.matmul, [(2, 3, 4), (2, 4, 5)]),
    "softmax": (operations.softmax, jax.nn.softmax, [(2, 5)]),
    "standardised": (operations.standardised, jax.nn.standardize, [(2, 5)]),
}


@pytest.mark.parametrize(("fast", "plain", "shapes"), CASES.values(), ids=CASES)
def test_an_operation_and_its_gradient_equal_those_of_its_plain_twin(
    fast, plain, shapes
):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]

    def results(function):
        value, pull_back = jax.vjp(function, *arrays)
        return value, *pull_back(jnp.cos(3 * value))

    both = jax.jit(lambda: (results(fast), results(plain)), compiler_options=QUICK)
    for found, expected in zip(*both(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_muon_treats_padded_stacks_of_matrices_as_optax_does_each_alone():
    rng = np.random.default_rng(0)
    shapes = {"wide": (2, 3, 7), "tall": (2, 9, 4), "large": (2, 33, 5)}
    arrays = {
        name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()
    }
    # Gradients often have a low rank, or singular values that fall very quickly.
    left, _, right = np.linalg.svd(rng.standard_normal((64, 256)), full_matrices=False)
    spectra = [np.arange(64) < 1, np.arange(64) < 6, np.geomspace(1, 1e-8, 64), 0]
    arrays["long"] = np.float32([left * values @ right for values in spectra])
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=2, output_axis=1)
    muon = optax.contrib.muon(1, muon_weight_dimension_numbers=axes)

    def both():
        changes, _ = muon.update(arrays, muon.init(arrays), arrays)
        return optimizers._orthogonalised(arrays), changes

    directions, changes = jax.jit(both, compiler_options=QUICK)()
    for name in arrays:
        np.testing.assert_allclose(
            directions[name], -changes[name], atol=1e-3, err_msg=name
        )


@pytest.mark.parametrize("model", ["gpt", "delta"])
def test_the_temporary_arrays_of_a_step_fit_in_a_block_that_glibc_reuses(model):
    plan = plan_run(iclab.Experiment(dim=20, context_length=40), model, {"layers": 1})
    architecture = plan.architecture
    group = devices.group_size(architecture, 40, 1024)
    arguments = step_arguments(architecture, group, 40, plan.queries(40))
    gradient_of = Compiled(stepping.loss_and_gradient, architecture, plan.loss)
    memory = gradient_of.program_for(*arguments).memory_analysis()
    assert 2**23 < memory.temp_size_in_bytes < 2**25


def test_progress_counts_the_tokens_of_a_curriculum():
    plan = plan_run(EXPERIMENT, "gpt", {"steps": 50, "curriculum": True})
    tokens = np.cumsum([plan.stage_after(done).length + 1 for done in range(50)])
    for step in (1, 13, 50):
        assert loop.work_until(plan, step) == pytest.approx(tokens[step - 1] / 13)
