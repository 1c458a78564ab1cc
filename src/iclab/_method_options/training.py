"""This module lists the options of `iclab.train`.

The defaults here are those of the papers' models. Each architecture in
`_training/architectures` names the ones that it replaces.
"""

import os
from dataclasses import dataclass
from functools import partial

import numpy as np

from iclab._method_options.shared import scored_prompts_option, seed_option
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.option_schema import Options, option

# These limits refuse a mistyped number before time or memory is spent on it.
MAX_STEPS = 10**7
_MAX_SNAPSHOTS = 100
_MAX_CHECKPOINTS = 10_000

# These options shape a named model. A model that is given as an object holds its own.
SHAPE_OPTIONS = (
    "layers",
    "heads",
    "width",
    "layer_norm",
    "positions",
    "distances",
    "loops",
)

# This sentence ends the help of each option whose default some model replaces.
DEPENDS_ON_MODEL = "The default depends on the model."


def _check_saved_path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(
            f"{name} must be a folder that `iclab train --out` wrote, or a file that "
            f"`model.save` wrote, not {checks.shown(value)}"
        )
    return os.fspath(value)


def _check_step_list(name: str, value: object) -> tuple[int, ...] | None:
    """Return the steps in order, from a list, one number, or text such as "0,100"."""
    if isinstance(value, str):
        value = value.split(",")
    if not isinstance(value, list | tuple | range | np.ndarray):
        value = [value]
    checks.integer(f"the number of {name}", len(value), 0, _MAX_SNAPSHOTS)
    steps = {checks.integer(name, step, 0, MAX_STEPS) for step in value}
    return tuple(sorted(steps)) if steps else None


def _check_spacing(name: str, value: object) -> str:
    """Return the one spelling of a count of checkpoints, such as "40" or "log:40"."""
    spacing, _, count_text = str(value).strip().lower().rpartition(":")
    if spacing not in ("", "log"):
        raise InputError(
            f"{name} must be a count such as 40, or log:40, not {checks.shown(value)}"
        )
    count = checks.integer(name, count_text, high=_MAX_CHECKPOINTS)
    return f"log:{count}" if spacing else str(count)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    """This class holds the checked options of one run."""

    layers: int = option(
        1,
        partial(checks.integer, high=64),
        f"How many times a named model is repeated. {DEPENDS_ON_MODEL}",
    )
    heads: int = option(
        1,
        checks.integer,
        f"The number of heads that share the width of each layer. {DEPENDS_ON_MODEL}",
    )
    width: int | None = option(
        None,
        checks.integer,
        f"The number of channels in each token. {DEPENDS_ON_MODEL}",
    )
    layer_norm: bool = option(
        False,
        checks.switch,
        f"Normalise the input of each residual branch. {DEPENDS_ON_MODEL}",
    )
    positions: bool | None = option(
        None,
        checks.switch,
        f"Tell a table or a causal model the order of the rows. {DEPENDS_ON_MODEL}",
    )
    distances: bool | None = option(
        None,
        checks.switch,
        "Let the attention of a table see the distances between rows, which suits "
        "smooth functions of a few features.",
    )
    loops: int = option(
        1,
        checks.integer,
        "The number of passes through all the layers, with tied weights.",
    )
    test_loops: int | None = option(
        None,
        checks.integer,
        "The number of passes in the test, if it is not that of training.",
    )
    loss: str = option(
        "squared",
        partial(checks.choice, known=("squared", "log")),
        "What training minimises. With squared, the model predicts one number. With "
        "log, it also predicts a variance, or a probability if all labels are ±1.",
    )
    steps: int = option(
        10_000,
        partial(checks.integer, high=MAX_STEPS),
        f"The number of steps for each seed. {DEPENDS_ON_MODEL}",
    )
    batch_size: int = option(
        64,
        partial(checks.integer, high=65_536),
        f"The number of prompts in a step. {DEPENDS_ON_MODEL}",
    )
    learning_rate: float = option(
        1e-3,
        partial(checks.positive, high=1e30),
        "The rate after the warm-up. It is 0.001 with adamw and 0.1 with sgd, and with "
        f"muon it falls as the steps rise. {DEPENDS_ON_MODEL}",
    )
    seeds: int = option(
        5,
        partial(checks.integer, high=10_000),
        f"The number of independent runs. {DEPENDS_ON_MODEL}",
    )
    seed: int = seed_option()
    test_prompts: int = scored_prompts_option(
        10_000, f"The number of test prompts for each seed. {DEPENDS_ON_MODEL}"
    )
    by_component: bool = option(
        False,
        checks.switch,
        "Also give `components`, the error on each component of the test's mixture.",
        swept=False,
    )
    optimizer: str = option(
        "adamw",
        partial(checks.choice, known=("adamw", "muon", "sgd")),
        f"The optimizer is adamw, muon, or sgd without momentum. {DEPENDS_ON_MODEL}",
    )
    schedule: str = option(
        "constant",
        partial(checks.choice, known=("constant", "cosine", "triangle", "linear")),
        "The course of the rate is constant, cosine, triangle or linear. "
        f"{DEPENDS_ON_MODEL}",
    )
    warm_up: int | None = option(
        None,
        partial(checks.integer, low=0, high=MAX_STEPS),
        "The number of steps in which the rate rises. By default it is a tenth of all, "
        "a twentieth if the schedule is linear, and half in a triangle.",
    )
    averaging: int | None = option(
        None,
        partial(checks.integer, high=MAX_STEPS),
        "The number of steps over which the model averages its weights, or 1 for none. "
        "By default it is a tenth of all at a constant rate and otherwise a fiftieth, "
        "but at most 1000.",
    )
    checkpoints: str | None = option(
        None,
        _check_spacing,
        "The number of evenly spaced checkpoints, or log:COUNT. By default they lie 25 "
        "to 250 steps apart.",
    )
    init_scale: float | None = option(
        None,
        partial(checks.positive, high=1e3),
        "Start each matrix within the layers from normal entries of this size over "
        "√columns.",
    )
    weight_decay: float = option(
        1e-4,
        partial(checks.number, low=0, high=1e6),
        "Each step shrinks the weights by this times the rate.",
    )
    curriculum: bool = option(
        False,
        checks.switch,
        "Start with a quarter of the dimensions and of the context, and add the rest.",
    )
    select: str = option(
        "best",
        partial(checks.choice, known=("best", "fresh", "last")),
        "The checkpoint that becomes the model: best, on new prompts of the training "
        "distribution, pool included; fresh, the best on fresh tasks; or last.",
    )
    init: str | None = option(
        None,
        _check_saved_path,
        "Start from the model that is saved in this folder or file.",
        swept=False,
        in_files=False,
    )
    snapshots: tuple[int, ...] | None = option(
        None,
        _check_step_list,
        "Also keep the weights at these steps, as in 0,100,1000.",
        swept=False,
    )


MODEL_DEPENDENT_OPTIONS = tuple(
    each.name for each in TrainingOptions.table() if DEPENDS_ON_MODEL in each.help
)
