"""This module keeps JAX's linear algebra from deadlocking on a CPU.

When jaxlib factors or solves a batch of matrices, it hands parts of the batch to XLA's
pool of threads, and blocks until they are done (`ParallelBatchMap` in its
`lapack_kernels.cc`). But the call itself runs on a thread of that pool. Once every
thread is blocked in such a call, none is left to do the parts. On two cores, two solves
in one program are enough, and so are two seeds side by side.

A call with a single matrix, or with little work, hands nothing out. So each larger call
in a program is replaced by a loop of such calls, in iclab's code and in a user's alike.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

# These primitives call LAPACK. The first operand of each is a batch of matrices.
_PRIMITIVES = frozenset(
    {
        "cholesky",
        "eig",
        "eigh",
        "geqp3",
        "geqrf",
        "hessenberg",
        "householder_product",
        "lu",
        "ormqr",
        "qr",
        "schur",
        "svd",
        "triangular_solve",
        "tridiagonal",
    }
)

# jaxlib keeps a call in one thread if it reckons under 200,000 operations for it, and
# it reckons three times as many for complex numbers.
_SAFE_WORK = 60_000

# For these primitives it reckons at most this share of a matrix's side times the size
# of the last operand. The others get single matrices.
_WORK_SHARES = {"cholesky": 1 / 3, "lu": 1, "triangular_solve": 1}


def trace_without_deadlock(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    compiler_options: Mapping[str, Any] | None = None,
) -> jax.stages.Traced:
    """Trace the function for such arguments, with only safe calls of LAPACK."""
    options = dict(compiler_options) if compiler_options else None
    traced = jax.jit(function, compiler_options=options).trace(*arguments)
    if not _has_unsafe_call(traced.jaxpr):
        return traced

    flat_function = jaxpr_as_fun(_rewritten(traced.jaxpr))
    result_structure = jax.tree.structure(traced.out_info)

    def rewritten_function(*arrays: Any) -> Any:
        results = flat_function(*jax.tree.leaves(arrays))
        return jax.tree.unflatten(result_structure, results)

    return jax.jit(rewritten_function, compiler_options=options).trace(*arguments)


def _operand_shapes(equation: JaxprEqn) -> list[tuple[int, ...]]:
    return [operand.shape for operand in _operand_types(equation)]


def _operand_types(equation: JaxprEqn) -> list[Any]:
    return [variable.aval for variable in equation.invars]


def _batch_shape(equation: JaxprEqn) -> tuple[int, ...]:
    return _operand_shapes(equation)[0][:-2]


def _safe_count(equation: JaxprEqn) -> int:
    """Return how many of the equation's matrices one call may take."""
    if equation.primitive.name not in _WORK_SHARES:
        return 1
    shapes = _operand_shapes(equation)
    side = max(shapes[0][-2:])
    work = _WORK_SHARES[equation.primitive.name] * side * math.prod(shapes[-1][-2:])
    return max(1, int(_SAFE_WORK / max(1, work)))


def _is_unsafe_call(equation: JaxprEqn) -> bool:
    if equation.primitive.name not in _PRIMITIVES:
        return False
    return math.prod(_batch_shape(equation)) > _safe_count(equation)


def _has_unsafe_call(value: object) -> bool:
    """Say whether the value is a program with an unsafe call, at any depth."""
    if not isinstance(value, Jaxpr | ClosedJaxpr):
        return False
    for equation in value.eqns:
        parameters = jax.tree.leaves(equation.params)
        if _is_unsafe_call(equation) or any(map(_has_unsafe_call, parameters)):
            return True
    return False


def _rewritten(value: Any) -> Any:
    """Return a program with loops for its unsafe calls, and anything else as it is."""
    if not _has_unsafe_call(value):
        return value
    if not isinstance(value, Jaxpr):
        return value.replace(jaxpr=_rewritten(value.jaxpr))
    return value.replace(eqns=[_rewritten_equation(each) for each in value.eqns])


def _rewritten_equation(equation: JaxprEqn) -> JaxprEqn:
    if _is_unsafe_call(equation):
        return _as_loop(equation)
    # Loops, branches and calls hold their programs among their parameters.
    if any(map(_has_unsafe_call, jax.tree.leaves(equation.params))):
        return equation.replace(params=jax.tree.map(_rewritten, equation.params))
    return equation


def _as_loop(equation: JaxprEqn) -> JaxprEqn:
    """Return an equation with the same inputs and outputs that loops over the batch."""
    batch_shape = _batch_shape(equation)
    count = math.prod(batch_shape)
    # Parts of equal size spare a copy of each operand.
    part_size = _safe_count(equation)
    while count % part_size:
        part_size -= 1

    # LAPACK reads a matrix column by column, where a loop holds its arrays row by row.
    # So the loop holds the transposes, and nothing has to be reordered within it.
    def of_part(operands: list[Array]) -> Any:
        operands = [_transposed(operand, batch_rank=1) for operand in operands]
        results = equation.primitive.bind(*operands, **equation.params)
        return jax.tree.map(partial(_transposed, batch_rank=1), results)

    def in_parts(array: Array) -> Array:
        array = _transposed(array, len(batch_shape))
        inner_shape = array.shape[len(batch_shape) :]
        return array.reshape(count // part_size, part_size, *inner_shape)

    def in_one_batch(array: Array) -> Array:
        array = array.reshape(*batch_shape, *array.shape[2:])
        return _transposed(array, len(batch_shape))

    def loop(*operands: Array) -> Any:
        results = jax.lax.map(of_part, [in_parts(operand) for operand in operands])
        return jax.tree.map(in_one_batch, results)

    types = _operand_types(equation)
    examples = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types]
    (call,) = jax.make_jaxpr(jax.jit(loop))(*examples).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _transposed(array: Array, batch_rank: int) -> Array:
    """Transpose a batch of matrices. A batch of vectors stays as it is."""
    return array.mT if array.ndim == batch_rank + 2 else array
