"""This module counts the tokens and the arithmetic of one seed's training.

The arithmetic is read from the traced program of a step, so every network is counted in
the same way, a user's own included. docs/training.md defines both counts, under "What
a run costs".
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr

from iclab._predictors.scores import Score
from iclab._training.architectures.base import Architecture
from iclab._training.compile_clock import COMPILE_CLOCK
from iclab._training.inputs import LabelledInputs, NetworkInputs
from iclab._training.plan import RunPlan, Stage
from iclab._training.stepping import loss_and_gradient

# Each of these primitives of JAX counts once for every entry of its result.
_ENTRYWISE = frozenset(
    {
        *("add", "add_any", "sub", "mul", "div", "neg", "abs", "max", "min"),
        *("square", "integer_pow", "pow", "sqrt", "rsqrt", "sin", "cos"),
        *("exp", "expm1", "log", "log1p", "tanh", "logistic", "erf", "erfc"),
    }
)
# Each of these counts once for every entry of its operand.
_REDUCTIONS = frozenset(
    {"reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "cumsum", "cumprod"}
)
# Factoring an n×n matrix takes n³ operations times this share.
_FACTORING_SHARES = {"cholesky": 1 / 3, "lu": 2 / 3}
_KEPT_COUNTS = 64  # Keeping more would hold more architectures in memory.


class RunCosts(NamedTuple):
    """These arrays hold what one seed has spent by each checkpoint."""

    tokens_seen: np.ndarray
    flops: np.ndarray


def run_costs(plan: RunPlan) -> RunCosts:
    """Return the costs up to each checkpoint, over all stages of any curriculum."""
    batch_size = plan.options.batch_size
    tokens_seen = np.zeros(len(plan.checkpoints), np.int64)
    flops = np.zeros(len(plan.checkpoints))
    for stage, steps_taken in _stages(plan):
        architecture = plan.architecture.for_dim(plan.sizes[stage.size].prompts.dim)
        queries = plan.queries(stage.length)
        with COMPILE_CLOCK.held():
            flops_a_step = step_flops(
                architecture, plan.loss, batch_size, stage.length, queries
            )
        tokens_seen += steps_taken * batch_size * (stage.length + 1)
        flops += steps_taken * flops_a_step
    return RunCosts(tokens_seen=tokens_seen, flops=flops)


def _stages(plan: RunPlan) -> Iterator[tuple[Stage, np.ndarray]]:
    """Yield each stage of each size, with its steps up to each checkpoint."""
    start = 0
    while start < plan.options.steps:
        end = plan.stage_after(start).end
        steps = np.arange(start, end)
        sizes = plan.sizes_at(steps)
        for size in range(len(plan.sizes)):
            steps_taken = np.searchsorted(steps[sizes == size], plan.checkpoints)
            yield plan.stage_after(start, size), steps_taken
        start = end


@lru_cache(maxsize=_KEPT_COUNTS)
def step_flops(
    architecture: Architecture, loss: Score, batch_size: int, length: int, queries: int
) -> float:
    """Return the operations in one batch's forward and backward passes."""
    arguments = step_arguments(architecture, batch_size, length, queries)
    program = jax.make_jaxpr(partial(loss_and_gradient, architecture, loss))(*arguments)
    # The trace also holds values that nothing reads, which are never computed.
    needed, _ = dce_jaxpr(program.jaxpr, used_outputs=[True] * len(program.out_avals))
    flops = program_flops(needed)
    if architecture.reads_gram:  # That matrix is formed before the program begins.
        flops += 2 * batch_size * length * (architecture.dim + 1) ** 2
    return flops


def step_arguments(
    architecture: Architecture, batch_size: int, length: int, queries: int
) -> tuple[Any, ...]:
    """Return the shapes and types that `loss_and_gradient` takes for one batch."""

    def floats(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, np.float32)

    channels = architecture.dim + 1
    columns = channels if architecture.reads_gram else length
    inputs = NetworkInputs(
        context=floats(batch_size, channels, columns),
        queries=floats(batch_size, queries, channels),
    )
    data = LabelledInputs(inputs, labels=floats(batch_size, queries))
    one_group = jax.ShapeDtypeStruct((1, batch_size), np.int32)
    return floats(architecture.size), data, one_group


def program_flops(program: Jaxpr) -> float:
    """Return the operations in a traced program.

    A loop of unknown length counts as one pass, and a choice as its dearest branch.
    """
    total = 0.0
    for equation in program.eqns:
        inner = [program_flops(each) for each in _inner_programs(equation)]
        if equation.primitive.name == "scan":
            total += equation.params["length"] * sum(inner)
        elif equation.primitive.name == "cond":
            total += max(inner)
        elif inner:
            total += sum(inner)
        else:
            total += _operation_flops(equation)
    return total


def _inner_programs(equation: JaxprEqn) -> Iterator[Jaxpr]:
    """Yield the programs that an equation runs."""
    values = list(equation.params.values())
    if equation.primitive.name == "custom_linear_solve":
        values = [equation.params["jaxprs"].solve]  # The others only serve gradients.
    elif equation.primitive.name == "cond":
        values = list(equation.params["branches"])
    for value in values:
        if isinstance(value, ClosedJaxpr):
            yield value.jaxpr
        elif isinstance(value, Jaxpr):
            yield value


def _operation_flops(equation: JaxprEqn) -> float:
    """Return the operations of one primitive. One that only moves data has none."""
    name = equation.primitive.name
    operands: list[Any] = [each.aval for each in equation.invars]
    results: list[Any] = [each.aval for each in equation.outvars]
    if name in _ENTRYWISE:
        return results[0].size if results[0].dtype.kind not in "biu" else 0
    if name in _REDUCTIONS:
        return operands[0].size
    if name == "dot_general":
        (summed_axes, _), _ = equation.params["dimension_numbers"]
        terms = math.prod(operands[0].shape[axis] for axis in summed_axes)
        return 2 * terms * results[0].size
    if name == "conv_general_dilated":
        kernel = operands[1]
        output_axis = equation.params["dimension_numbers"].rhs_spec[0]
        terms = kernel.size // kernel.shape[output_axis]
        return 2 * terms * results[0].size
    if name == "triangular_solve":
        return operands[0].shape[-1] * results[0].size
    if name in _FACTORING_SHARES:
        return _FACTORING_SHARES[name] * operands[0].shape[-1] * operands[0].size
    return 0
