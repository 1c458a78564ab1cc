"""This module calls into a user's block or module, and tries it before training.

The trial matters because code that looks ahead would score too well.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from iclab._experiment.probing import Behaviour
from iclab._support.errors import InputError
from iclab._support.labels import label_of
from iclab.models import Block, _visibility

if TYPE_CHECKING:
    from jax import Array

_Result = TypeVar("_Result")

_TRIAL_LENGTH = 5  # A block's trial makes one call for each token, so it is kept short.
_NUDGE = 0.05  # A trial moves each weight by up to this much.
_MAX_CAUSE = 300  # So many characters of the user's error are shown.
_REAL_NUMBERS = "real numbers"

# Two answers count as the same within these, which allow for float32's rounding.
_RELATIVE_TOLERANCE = 1e-4
_ABSOLUTE_TOLERANCE = 1e-5


def call_users_code(subject: str, call: Callable[[], _Result], remedy: str) -> _Result:
    """Return the result of a call into a user's class, whose failure is bad input."""
    try:
        return call()
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:_MAX_CAUSE]
        raise InputError(
            f"{subject} failed ({type(error).__name__}: {cause}): {remedy}"
        ) from error


def without_digests(label: str) -> str:
    """Return the label of a user's object without the digests in it.

    >>> without_digests("Shifted(offset=array#0a1b2c)")
    'Shifted(offset=array)'
    """
    return re.sub(r"#\w+", "", label)


def joint_behaviour(parts: Sequence[Behaviour]) -> Behaviour:
    """Return one behaviour for several objects, with their answers in turn."""
    has_version = all(part.has_version for part in parts if part.answers is None)
    answers: list[float] = []
    tolerances: list[float] = []
    for part in parts:
        if part.answers is None:
            return Behaviour(None, has_version=has_version, failure=part.failure)
        answers += part.answers
        tolerances += part.tolerances
    return Behaviour(tuple(answers), tuple(tolerances))


def starting_weights(
    block: Block, width: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the result of the block's `weights`, checked and in float32."""

    def checked_weights() -> dict[str, np.ndarray]:
        given = block.weights(width, rng)
        if not isinstance(given, Mapping):
            raise TypeError(f"it returned a {type(given).__name__}")
        arrays = {str(name): np.asarray(given[name], np.float32) for name in given}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("a weight is not finite")
        return arrays

    return call_users_code(
        f"{label_of(block)}.weights",
        checked_weights,
        remedy="return a dict of arrays, by their names",
    )


def nudged(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move weights a little, since one that starts at 0 could hide a path."""
    return weights + _NUDGE * rng.random(weights.shape, np.float32)


def try_block(block: Block, width: int, length: int) -> None:
    """Refuse a block that fails, or in which a token uses one that it must not see."""
    import jax

    rng = np.random.default_rng(0)
    name = f"{label_of(block)}.branch"
    length = min(length, _TRIAL_LENGTH)
    start = starting_weights(block, width, rng)
    weights = jax.device_put({key: nudged(start[key], rng) for key in start})
    visible = _visibility(length, length + 1)
    tokens = rng.standard_normal((len(visible), width), np.float32)

    def branch(rows: "Array") -> "Array":
        return block.branch(weights, rows, jax.numpy.asarray(visible))

    checked_branch = _checked(name, branch, [tokens], shapes=[tokens.shape])
    gains = checked_branch(tokens)
    for moved in range(len(tokens)):
        changed_tokens = tokens.copy()
        changed_tokens[moved] = rng.standard_normal(width)
        blind = ~visible[:, moved]
        if not _are_same(checked_branch(changed_tokens)[blind], gains[blind]):
            raise InputError(
                f"in {name} a token depends on one that it must not see, so labels "
                "would leak: let token i use token j only where visible[i, j]"
            )


def try_module(
    module: Any,
    dim: int,
    length: int,
    part: Callable[[Any], "Array"],
    wanted: str = _REAL_NUMBERS,
) -> None:
    """Refuse a module that fails, looks ahead, or disagrees with its `by_position`.

    `part` takes from an answer the numbers to try, such as its mean. They are finite
    if the answer holds what `wanted` says.
    """
    rng = np.random.default_rng(0)
    x = rng.standard_normal((length, dim), np.float32) / 2
    y = rng.standard_normal(length, np.float32) / 2
    queries = rng.standard_normal((length + 1, dim), np.float32) / 2

    call_name = f"{type(module).__name__}(...)(x, y, x_query)"
    prompt = [x, y, queries[-1]]
    call = _checked(
        call_name,
        lambda *arrays: part(module(*arrays)),
        prompt,
        shapes=[(), (1,)],
        wanted=wanted,
    )
    last = call(*prompt)
    if not hasattr(module, "by_position"):
        return
    name = f"{type(module).__name__}.by_position"
    by_position = _checked(
        name,
        lambda *arrays: part(module.by_position(*arrays)),
        [x, y, queries],
        shapes=[(length + 1,)],
        wanted=wanted,
    )
    predictions = _try_by_position(name, by_position, x, y, queries)
    if not _are_same(last, predictions[-1]):
        raise InputError(
            f"{call_name} differs from the last entry of by_position: "
            "make the two agree"
        )


def _try_by_position(
    name: str,
    by_position: Callable[..., np.ndarray],
    x: np.ndarray,
    y: np.ndarray,
    queries: np.ndarray,
) -> np.ndarray:
    """Return the module's predictions by position, unless one of them looks ahead."""
    length = len(y)
    predictions = by_position(x, y, queries)
    for seen in {0, length // 2, length - 1}:
        changed_x = x.copy()
        changed_y = y.copy()
        changed_queries = queries + 1
        changed_x[seen:] += 1
        changed_y[seen:] += 1
        changed_queries[seen] = queries[seen]
        changed = by_position(changed_x, changed_y, changed_queries)
        if not _are_same(changed[seen], predictions[seen]):
            raise InputError(
                f"in {name} a prediction depends on later tokens or other queries, so "
                "labels would leak: let query j see only x[:j] and y[:j]"
            )
    return predictions


def _checked(
    name: str,
    function: Callable[..., "Array"],
    examples: Sequence[np.ndarray],
    shapes: Sequence[tuple[int, ...]],
    wanted: str = _REAL_NUMBERS,
) -> Callable[..., np.ndarray]:
    """Compile the function for arrays like the examples, with a check of its results.

    They must be finite, and have one of the shapes.
    """
    import jax

    from iclab._training.lapack import trace_without_deadlock

    remedy = "write it with jax.numpy, for one prompt"

    def compiled() -> Callable[..., "Array"]:
        with jax.default_matmul_precision("highest"):
            return trace_without_deadlock(function, examples).lower().compile()

    program = call_users_code(name, compiled, remedy)

    def call(*arrays: np.ndarray) -> np.ndarray:
        result = call_users_code(name, lambda: np.asarray(program(*arrays)), remedy)
        is_real = result.dtype.kind == "f"
        if result.shape not in shapes or not is_real or not np.isfinite(result).all():
            raise InputError(
                f"{name} returned {result.dtype} of shape {result.shape}: "
                f"return finite {wanted} of shape {shapes[0]}"
            )
        return result

    return call


def _are_same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE)
