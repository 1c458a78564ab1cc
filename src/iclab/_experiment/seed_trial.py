"""Try a user's task, tokens and noise twice, to see that a seed fixes what they give.

Code that draws from a generator of its own would make two runs with one seed differ.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from iclab import tasks
from iclab._experiment import spelling
from iclab._experiment.labelling import draw_labels, draw_pool, labels_of, run_process
from iclab._experiment.prompts import PromptDistribution
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.memory import VALUES_IN_CACHE
from iclab._support.randomness import stream

# A trial of more tokens finds rarer randomness, and delays each use of the class.
_TRIAL_TOKENS = 4096
_MOST_TRIAL_PROMPTS = 64

# Values count as the same within this share of the largest, which allows for float32.
_SAME_VALUES = 1e-5

_USE_THE_GENERATOR = "take all random numbers from its argument rng"
_SUBCLASS_STOCHASTIC = (
    "for random labels, subclass iclab.tasks.Stochastic and write "
    "draw_labels(self, rng, tasks, x), with all random numbers from rng"
)


def require_seeded(prompts: PromptDistribution) -> None:
    """Refuse a user's class that gives other values when it is asked again."""
    own = (prompts.task, prompts.tokens, prompts.noise)
    if not any(map(spelling.is_user_defined, own)):
        return
    length = prompts.context_length + 1
    affordable = min(_TRIAL_TOKENS, VALUES_IN_CACHE // prompts.dim) // length
    count = min(max(affordable, 2), _MOST_TRIAL_PROMPTS)
    gaussian = stream(1, "probe").standard_normal((count, length, prompts.dim))

    if spelling.is_user_defined(prompts.task):
        _try_family(prompts, gaussian / math.sqrt(prompts.dim))
    if spelling.is_user_defined(prompts.tokens):
        _require_same(
            f"{type(prompts.tokens).__name__}.draw",
            lambda rng: [prompts.tokens.draw(rng, gaussian.copy())],
            gaussian.shape,
        )
    if spelling.is_user_defined(prompts.noise):
        _require_same(
            f"{type(prompts.noise).__name__}.draw",
            lambda rng: [prompts.noise.draw(rng, (count, length))],
            (count, length),
        )


def _try_family(prompts: PromptDistribution, x: np.ndarray) -> None:
    """Try how a family draws its tasks, and then how it labels the tokens `x`."""
    family = prompts.task
    name = type(family).__name__
    (drawn,) = _require_same(
        f"{name}.draw", lambda rng: [draw_pool(prompts, rng, len(x))]
    )
    if isinstance(family, tasks.Process):
        _require_same(f"{name}.run", lambda rng: run_process(prompts, rng, drawn))
    elif isinstance(family, tasks.Stochastic):
        _require_same(
            f"{name}.draw_labels", lambda rng: [draw_labels(prompts, rng, drawn, x)]
        )
    else:
        is_function = type(family) is tasks.SingleIndex
        _require_same(
            "the function of SingleIndex" if is_function else f"{name}.label",
            lambda rng: [labels_of(prompts, drawn, x)],
            remedy=_SUBCLASS_STOCHASTIC,
        )


def _require_same(
    source: str,
    ask: Callable[[np.random.Generator], Sequence[ArrayLike]],
    shape: tuple[int, ...] | None = None,
    remedy: str = _USE_THE_GENERATOR,
) -> list[np.ndarray]:
    """Ask twice with one seed, and return the arrays if both answers agree.

    `source` names the user's code, and `shape` is what it must return, if that is still
    unchecked.
    """

    def answer() -> list[np.ndarray]:
        arrays = []
        for values in ask(stream(0, "probe")):
            wanted = np.shape(values) if shape is None else shape
            # This copies the values, in case the next call writes over them.
            arrays.append(checks.returned(source, values, wanted).copy())
        return arrays

    first = answer()
    for before, after in zip(first, answer(), strict=True):
        tolerance = _SAME_VALUES * np.abs(before).max(initial=0)
        if before.shape != after.shape or (np.abs(after - before) > tolerance).any():
            raise InputError(
                f"{source} gave different values for the same arguments, so no seed "
                f"could fix the results: {remedy}"
            )
    return first
