"""Calls into a user's block or module, and their trial. One that looks ahead would score too well."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from iclab._support.errors import InputError
from iclab._support.identity import label_of
from iclab.models import Block, _visibility

_TRIAL_LENGTH = 5


def users_code(subject: str, call: Callable[[], Any], remedy: str) -> Any:
    """The result of a call into a user's class, whose failure is bad input."""
    try:
        return call()
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{subject} failed ({type(error).__name__}: {cause}): {remedy}"
        ) from error


def starting_weights(
    block: Block, width: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    def arrays() -> dict[str, np.ndarray]:
        given = block.weights(width, rng)
        if not isinstance(given, Mapping):
            raise TypeError(f"it returned a {type(given).__name__}")
        found = {
            str(name): np.asarray(array, np.float32) for name, array in given.items()
        }
        if not all(np.isfinite(array).all() for array in found.values()):
            raise ValueError("a weight is not finite")
        return found

    return users_code(
        f"{label_of(block)}.weights", arrays, "return a dict of arrays, by their names"
    )


def nudged(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For a trial: a weight that starts at 0 could hide a path."""
    return weights + 0.05 * rng.random(weights.shape, np.float32)


def try_block(block: Block, width: int, length: int) -> None:
    import jax

    rng, name, length = (
        np.random.default_rng(0),
        f"{label_of(block)}.branch",
        min(length, _TRIAL_LENGTH),
    )
    start = {
        key: nudged(array, rng)
        for key, array in starting_weights(block, width, rng).items()
    }
    seen = _visibility(length, length + 1)
    weights, visible = jax.device_put((start, seen))
    tokens = rng.standard_normal((len(seen), width), np.float32)
    branch = _checked(
        name, lambda tokens: block.branch(weights, tokens, visible), tokens.shape
    )
    gains = branch(tokens)
    for moved, hidden in enumerate(~seen.T):
        others = tokens.copy()
        others[moved] = rng.standard_normal(width)
        if not _same(branch(others)[hidden], gains[hidden]):
            raise InputError(
                f"in {name} a token depends on one that it must not see, so labels would leak: "
                "let token i use token j only where visible[i, j]"
            )


def try_module(module: Any, dim: int, length: int) -> None:
    rng, shapes = (
        np.random.default_rng(0),
        [(length, dim), (length,), (length + 1, dim)],
    )
    x, y, queries = (rng.standard_normal(shape, np.float32) / 2 for shape in shapes)
    call = f"{type(module).__name__}(...)(x, y, x_query)"
    last = _checked(call, lambda *prompt: module(*prompt), (), (1,))(x, y, queries[-1])
    if not hasattr(module, "by_position"):
        return
    name = f"{type(module).__name__}.by_position"
    by_position = _checked(
        name, lambda *prompt: module.by_position(*prompt), (length + 1,)
    )
    found = by_position(x, y, queries)
    for seen in {0, length // 2, length - 1}:
        later, other_query = np.arange(length) >= seen, np.arange(length + 1) != seen
        changed = by_position(
            x + later[:, None], y + later, queries + other_query[:, None]
        )
        if not _same(changed[seen], found[seen]):
            raise InputError(
                f"in {name} a prediction depends on later tokens or other queries, so labels would leak: "
                "let query j see only x[:j] and y[:j]"
            )
    if not _same(last, found[-1]):
        raise InputError(
            f"{call} differs from the last entry of by_position: make the two agree"
        )


def _checked(
    name: str, function: Callable[..., Any], *shapes: tuple[int, ...]
) -> Callable[..., np.ndarray]:
    """The function compiled, if it returns finite numbers in one of the shapes."""
    import jax

    program = jax.jit(function)

    def call(*arrays: np.ndarray) -> np.ndarray:
        with jax.default_matmul_precision("highest"):
            found = users_code(
                name,
                lambda: np.asarray(program(*arrays)),
                "write it with jax.numpy, for one prompt",
            )
        if (
            found.shape not in shapes
            or found.dtype.kind != "f"
            or not np.isfinite(found).all()
        ):
            raise InputError(
                f"{name} returned {found.dtype} of shape {found.shape}: "
                f"return finite real numbers of shape {shapes[0]}"
            )
        return found

    return call


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-4, atol=1e-5)
