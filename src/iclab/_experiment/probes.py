"""What a user's object does on small fixed inputs, kept beside a stored result and compared before reuse.

A fingerprint reads code. It cannot see a file that the code loads, or what an unreadable object holds.
The inputs here come from no stream of iclab's, so the answers stay comparable across its versions.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from iclab import tasks, tokens
from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment, content

# Four numbers for each array that the object returned: its norm, and three projections.
# None stands for an object that cannot be checked: it failed, or answered twice differently.
Answers = list[float] | None

_TOLERANCE = 1e-3  # an accelerator's products have about three digits
_MAX_LENGTH, _MAX_PROMPTS, _VALUES = 256, 256, 1 << 16


def probe(ask: Callable[[np.random.Generator], Iterable[Any]]) -> Answers:
    """A sketch of the arrays that `ask` returns. It takes its inputs from the generator that it is given."""
    try:
        return probe_or_raise(ask)
    except Exception:  # a user's code may raise anything, and the real run reports it
        return None


def probe_or_raise(ask: Callable[[np.random.Generator], Iterable[Any]]) -> Answers:
    first, second = (
        [number for array in ask(np.random.default_rng(0)) for number in _sketch(array)]
        for _ in range(2)
    )
    return first if same_answers(first, second) else None


def _sketch(array: Any) -> list[float]:
    values = np.asarray(array, float).ravel()
    waves = np.cos(np.sqrt([[2.0], [3.0], [5.0]]) * np.arange(len(values)))
    with np.errstate(all="ignore"):
        return [float(np.linalg.norm(values)), *(waves @ values).tolist()]


def same_answers(one: Answers, other: Answers) -> bool:
    """Whether both could be checked, and differ by no more than two machines' rounding."""
    if (
        one is None
        or other is None
        or len(one) != len(other)
        or not np.isfinite([one, other]).all()
    ):
        return False
    first, second = np.reshape([one, other], (2, -1, 4))
    return bool((np.abs(first - second) <= _TOLERANCE * first[:, :1]).all())


def answers_digest(answers: list[float]) -> str:
    """A name for the answers, from seven digits of each."""
    return hashlib.sha256(
        " ".join(f"{number:.6e}" for number in answers).encode()
    ).hexdigest()[:32]


def probe_experiment(experiment: Experiment) -> dict[str, Answers]:
    """By its setting, each task, token or noise class of the user's. Kernels and spectra count by value."""
    found: dict[str, Answers] = {}
    for key, value in content(experiment).items():
        if spelling.is_user_defined(value):
            prompts = experiment.test if key.startswith("test_") else experiment.train
            found[key] = probe_setting(value, experiment.dim, prompts.context_length)
    return found


def probe_setting(value: Any, dim: int, length: int) -> Answers:
    """Of a family of tasks, or a distribution of tokens or of noise."""
    length = min(length, _MAX_LENGTH)
    count = min(max(2, _VALUES // (length * dim)), _MAX_PROMPTS)

    def ask(rng: np.random.Generator) -> list[Any]:
        gaussian = rng.standard_normal((count, length, dim))
        if isinstance(value, tasks.Family):
            drawn = value.draw(
                rng, count, dim, lambda rows: rng.standard_normal((rows, dim))
            )
            if isinstance(value, tasks.Process):
                return [*value.run(rng, np.asarray(drawn), length + 1, dim)]
            return [value.label(np.asarray(drawn), gaussian / math.sqrt(dim))]
        return [
            value.draw(
                rng,
                gaussian if isinstance(value, tokens.Distribution) else (count, length),
            )
        ]

    return probe(ask)


def probe_block(block: Any, width: int, length: int) -> Answers:
    """A block's start, and its branch away from that start, where zeros may hide what it computes."""
    import jax.numpy as jnp

    count = min(length, _MAX_LENGTH) + 1

    def ask(rng: np.random.Generator) -> list[Any]:
        start = block.weights(width, rng)
        moved = {name: jnp.asarray(_moved(array, rng)) for name, array in start.items()}
        rows = jnp.asarray(rng.standard_normal((count, width), np.float32))
        return [
            *start.values(),
            block.branch(moved, rows, jnp.asarray(np.tri(count, dtype=bool))),
        ]

    return probe(ask)


def probe_module(source: Any, dim: int, length: int) -> Answers:
    """The same of an Equinox module, or of what makes one from `dim` and `key`."""
    import equinox as eqx
    import jax

    def ask(rng: np.random.Generator) -> list[Any]:
        module = (
            source
            if isinstance(source, eqx.Module)
            else source(dim=dim, key=jax.random.key(0))
        )
        start, rest = eqx.partition(module, eqx.is_inexact_array)
        moved = eqx.combine(
            jax.tree.map(lambda array: jax.numpy.asarray(_moved(array, rng)), start),
            rest,
        )
        x, y, queries = (
            jax.numpy.asarray(
                rng.standard_normal((4, *shape), np.float32)
                / np.float32(math.sqrt(size))
            )
            for shape, size in (
                ((length, dim), dim),
                ((length,), 1),
                ((length + 1, dim), dim),
            )
        )
        answers = [jax.vmap(moved)(x, y, queries[:, -1])]
        if hasattr(moved, "by_position"):
            answers.append(jax.vmap(moved.by_position)(x, y, queries))
        return [*jax.tree.leaves(start), *answers]

    return probe(ask)


def _moved(weights: Any, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(
        weights + 0.1 * rng.standard_normal(np.shape(weights)), np.float32
    )
