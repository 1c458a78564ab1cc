"""Record what a user's object does on small fixed inputs, which are called a probe.

A fingerprint (`_support/fingerprints.py`) sees only the object's own definition. Its
answers also show the helpers, globals and files that the definition uses. They are
stored beside a result, and compared before that result is reused. They are never part
of a key, because another processor rounds them differently.

Each array of answers is reduced to four numbers: its norm, and its projections on three
fixed waves. Stored folders hold these numbers, so neither the inputs nor the waves may
change, though a probe may gain arrays at its end. That is why the inputs come from none
of the random streams of an experiment.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from iclab import noise, tasks, tokens
from iclab._experiment import spelling
from iclab._experiment.batches import Prompts
from iclab._experiment.prompts import PromptDistribution, drift_correlation
from iclab._experiment.streams import portable_prompts
from iclab._support.devices import on_cpu
from iclab._support.fingerprints import version_of

if TYPE_CHECKING:
    import equinox
    import jax

    from iclab.models import Block

# This is how files hold a probe's answers. None means that there were none.
StoredAnswers = Sequence[float] | None

# These tolerances are shares of an array's norm. Single precision has seven digits and
# double precision sixteen, and a long computation loses some of them.
_SINGLE_TOLERANCE = 1e-4
_DOUBLE_TOLERANCE = 1e-9

# No two of the frequencies have a rational ratio, so the waves never fall into step.
_FREQUENCIES = np.sqrt([2.0, 3.0, 5.0])

# These limits keep a probe to milliseconds, while it still meets rare values.
_MAX_LENGTH = 256
_MAX_PROMPTS = 256
_MAX_COORDINATES = 2**16
_MODULE_PROMPTS = 4
_PREDICTOR_PROMPTS = 32

# A family is also asked about tokens this much larger, as a covariance can make them.
_LARGE_SCALE = 10

_WEIGHT_SHIFT = 0.1  # This is how far weights are moved from their start.


@dataclass(frozen=True)
class Behaviour:
    """This class holds what an object did on its probe.

    Attributes:
        answers: The numbers to store. They are None if the object failed, gave a value
            that is not finite, answered twice differently, or could not be asked.
        tolerances: How far each stored number may lie from its answer.
        has_version: Whether the user vouches for the object with a `version`.
        failure: What the object raised, if anything.
    """

    answers: tuple[float, ...] | None
    tolerances: tuple[float, ...] = ()
    has_version: bool = False
    failure: Exception | None = None

    @property
    def is_checkable(self) -> bool:
        """Whether a result of this object can ever be reused."""
        return self.answers is not None or self.has_version

    def matches(self, stored: StoredAnswers) -> bool:
        """Return whether a result with the stored answers may be reused.

        The caller compares the fingerprints, and those include the version.
        """
        if self.answers is None or stored is None:
            return self.has_version and self.answers is None and stored is None
        # Stored answers are fewer if the probe has gained arrays since.
        count = len(stored)
        if count == 0 or count > len(self.answers):
            return count == len(self.answers)
        differences = np.abs(np.subtract(self.answers[:count], stored))
        return bool(np.all(differences <= self.tolerances[:count]))


def unprobed(subject: object) -> Behaviour:
    """Return the behaviour of an object that cannot be asked, such as a `Method`."""
    return Behaviour(None, has_version=_has_version(subject))


def probe(
    subject: object,
    ask: Callable[[np.random.Generator], Iterable[ArrayLike]],
    *,
    has_rough_inputs: bool = False,
) -> Behaviour:
    """Ask the subject twice, on the CPU, and return its behaviour.

    `ask` takes its inputs from the generator that it is given, and returns the
    subject's answers as arrays. Whatever it raises becomes the behaviour's `failure`.
    `has_rough_inputs` says that the inputs were computed in single precision.
    """
    has_version = _has_version(subject)
    try:
        with on_cpu():
            first = _summarise(ask(np.random.default_rng(0)), has_rough_inputs)
            second = _summarise(ask(np.random.default_rng(0)), has_rough_inputs)
    except Exception as error:  # A user's code may raise anything.
        return Behaviour(None, has_version=has_version, failure=error)
    if first.matches(second.answers):
        return replace(first, has_version=has_version)
    return unprobed(subject)


def _has_version(subject: object) -> bool:
    if type(subject) is tasks.SingleIndex:  # Only its function is the user's.
        subject = subject.f
    return version_of(subject) is not None


def _summarise(arrays: Iterable[ArrayLike], has_rough_inputs: bool) -> Behaviour:
    """Reduce each array to its four numbers, with the tolerance of its precision."""
    answers: list[float] = []
    tolerances: list[float] = []
    for array in arrays:
        values = np.asarray(array, float).ravel()
        waves = np.cos(np.outer(_FREQUENCIES, np.arange(len(values))))
        with np.errstate(all="ignore"):
            norm = float(np.linalg.norm(values))
            summary = [norm, *(waves @ values).tolist()]
            # The values tell their precision even after a cast to double.
            is_single = np.array_equal(values, values.astype(np.float32))
        is_rough = is_single or has_rough_inputs
        share = _SINGLE_TOLERANCE if is_rough else _DOUBLE_TOLERANCE
        answers += summary
        tolerances += [share * norm] * len(summary)
    if not np.isfinite(answers).all():
        return Behaviour(None)
    return Behaviour(tuple(answers), tuple(tolerances))


def probe_on_prompts(
    subject: object,
    prompts: PromptDistribution,
    ask: Callable[[Prompts], Iterable[ArrayLike]],
) -> Behaviour:
    """Probe a predictor on a few fixed prompts, which `ask` may write to."""
    # The sampler computes these in float32, and a user's own class may do so too.
    has_rough_inputs = (
        isinstance(prompts.tokens, tokens.Uniform)
        or drift_correlation(prompts) is not None
        or any(map(spelling.is_user_defined, prompts._content.values()))
    )

    def ask_on_prompts(rng: np.random.Generator) -> Iterable[ArrayLike]:
        return ask(portable_prompts(prompts, _PREDICTOR_PROMPTS))

    return probe(subject, ask_on_prompts, has_rough_inputs=has_rough_inputs)


def probe_setting(
    setting: tasks.Family | tokens.Distribution | noise.Distribution,
    dim: int,
    length: int,
) -> Behaviour:
    """Probe a family of tasks, or a distribution of tokens or of noise."""
    length = min(length, _MAX_LENGTH)
    count = min(max(2, _MAX_COORDINATES // (length * dim)), _MAX_PROMPTS)

    def ask(rng: np.random.Generator) -> list[ArrayLike]:
        def draw_vectors(rows: int) -> np.ndarray:
            return rng.standard_normal((rows, dim))

        gaussian = rng.standard_normal((count, length, dim))
        if isinstance(setting, tokens.Distribution):
            return [setting.draw(rng, gaussian)]
        if isinstance(setting, noise.Distribution):
            return [setting.draw(rng, (count, length))]
        drawn = np.asarray(setting.draw(rng, count, dim, draw_vectors))
        if isinstance(setting, tasks.Process):
            return list(setting.run(rng, drawn, length + 1, dim))
        x = gaussian / math.sqrt(dim)
        large_x = _LARGE_SCALE * x
        if isinstance(setting, tasks.Stochastic):
            labels = setting.draw_labels(rng, drawn.copy(), x.copy())
            means = [_labels_if_defined(setting, drawn, each) for each in (x, large_x)]
            return [labels, *means]
        return [setting.label(drawn, x), _labels_if_defined(setting, drawn, large_x)]

    return probe(setting, ask)


def _labels_if_defined(
    family: tasks.Family, drawn: np.ndarray, x: np.ndarray
) -> ArrayLike:
    """Return the labels of unusual tokens, or nothing if the family has none."""
    try:
        with np.errstate(all="ignore"):
            labels = np.asarray(family.label(drawn, x), float)
            return labels if np.isfinite(np.linalg.norm(labels)) else []
    except Exception:  # A user's code may raise anything.
        return []


def probe_block(block: "Block", width: int, length: int) -> Behaviour:
    """Probe a block's starting weights, and its branch at some distance from them."""
    import jax.numpy as jnp

    count = min(length, _MAX_LENGTH) + 1

    def ask(rng: np.random.Generator) -> list[ArrayLike]:
        start = block.weights(width, rng)
        weights = {name: _shifted(array, rng) for name, array in start.items()}
        rows = jnp.asarray(rng.standard_normal((count, width), np.float32))
        visible = jnp.asarray(np.tri(count, dtype=bool))
        return [*start.values(), block.branch(weights, rows, visible)]

    return probe(block, ask)


def probe_module(
    source: "equinox.Module | Callable[..., equinox.Module]", dim: int, length: int
) -> Behaviour:
    """Probe an Equinox module, or what makes one from `dim` and `key`, like a block."""
    import equinox as eqx
    import jax

    def ask(rng: np.random.Generator) -> list[ArrayLike]:
        def draw(shape: tuple[int, ...], variance_divisor: int) -> "jax.Array":
            values = rng.standard_normal((_MODULE_PROMPTS, *shape), np.float32)
            return jax.numpy.asarray(values / np.float32(math.sqrt(variance_divisor)))

        module = source
        if not isinstance(source, eqx.Module):
            module = source(dim=dim, key=jax.random.key(0))
        start, rest = eqx.partition(module, eqx.is_inexact_array)
        weights = jax.tree.map(lambda array: _shifted(array, rng), start)
        shifted: Any = eqx.combine(weights, rest)

        x = draw((length, dim), dim)
        y = draw((length,), 1)
        queries = draw((length + 1, dim), dim)
        answers = [start, jax.vmap(shifted)(x, y, queries[:, -1])]
        if hasattr(shifted, "by_position"):
            answers.append(jax.vmap(shifted.by_position)(x, y, queries))
        return jax.tree.leaves(answers)

    return probe(source, ask)


def _shifted(weights: ArrayLike, rng: np.random.Generator) -> "jax.Array":
    """Move weights from their start, where zeros may hide what a network computes."""
    import jax.numpy as jnp

    shift = _WEIGHT_SHIFT * rng.standard_normal(np.shape(weights))
    return jnp.asarray(np.asarray(weights) + shift, np.float32)
