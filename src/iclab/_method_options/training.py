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

# These are the headings under which the help lists the options.
MODEL_TOPIC = "Training: the model"
_RUN = "Training: the loss and the length of the run"
_OPTIMIZER = "Training: the optimizer"
_CHECKPOINTS = "Training: the start and the checkpoints"
_TEST = "Training: the test of the trained model"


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
        "The number of layers. A model that is joined with + is repeated this many "
        f"times. {DEPENDS_ON_MODEL}",
        topic=MODEL_TOPIC,
    )
    heads: int = option(
        1,
        checks.integer,
        "The number of attention heads, which share the width of each layer. "
        f"{DEPENDS_ON_MODEL}",
        topic=MODEL_TOPIC,
    )
    width: int | None = option(
        None,
        checks.integer,
        f"The number of channels in each token. {DEPENDS_ON_MODEL}",
        topic=MODEL_TOPIC,
    )
    layer_norm: bool = option(
        False,
        checks.switch,
        f"Normalise each token before each block reads it. {DEPENDS_ON_MODEL}",
        topic=MODEL_TOPIC,
    )
    positions: bool | None = option(
        None,
        checks.switch,
        "Tell the model the order of the examples. With this, gpt, gated, delta and "
        "mesa read no longer context than they were trained on. "
        f"{DEPENDS_ON_MODEL}",
        topic=MODEL_TOPIC,
    )
    distances: bool | None = option(
        None,
        checks.switch,
        "Let the attention of a table see the distances between rows, which suits "
        "smooth functions of a few features.",
        topic=MODEL_TOPIC,
    )
    loops: int = option(
        1,
        checks.integer,
        "The number of times that the tokens pass through all the layers. Every pass "
        "uses the same weights.",
        topic=MODEL_TOPIC,
    )
    loss: str = option(
        "squared",
        partial(checks.choice, known=("squared", "log")),
        "The loss that training minimises. With squared, the model predicts one "
        "number. With log, it also predicts a variance, or a probability if all labels "
        "are ±1.",
        topic=_RUN,
    )
    steps: int = option(
        10_000,
        partial(checks.integer, high=MAX_STEPS),
        f"The number of gradient steps in each run. {DEPENDS_ON_MODEL}",
        topic=_RUN,
    )
    batch_size: int = option(
        64,
        partial(checks.integer, high=65_536),
        f"The number of prompts in each step. {DEPENDS_ON_MODEL}",
        topic=_RUN,
    )
    seeds: int = option(
        5,
        partial(checks.integer, high=10_000),
        "The number of independent runs, each with its own data and starting weights. "
        f"{DEPENDS_ON_MODEL}",
        topic=_RUN,
    )
    seed: int = seed_option(topic=_RUN)
    curriculum: bool = option(
        False,
        checks.switch,
        "Start with a quarter of the dimensions, and add the rest over the first half "
        "of the run. For gpt, gated, delta and mesa the context grows in the same way.",
        topic=_RUN,
    )
    optimizer: str = option(
        "adamw",
        partial(checks.choice, known=("adamw", "muon", "sgd")),
        f"The optimizer is adamw, muon, or sgd without momentum. {DEPENDS_ON_MODEL}",
        topic=_OPTIMIZER,
    )
    learning_rate: float = option(
        1e-3,
        partial(checks.positive, high=1e30),
        f"The learning rate at the end of the warm-up. {DEPENDS_ON_MODEL} With sgd it "
        "is 0.1, and with muon it is lower for a run of more steps.",
        topic=_OPTIMIZER,
    )
    schedule: str = option(
        "constant",
        partial(checks.choice, known=("constant", "cosine", "triangle", "linear")),
        "After the warm-up, the learning rate stays constant, or falls to 0 along a "
        "cosine or a linear curve. A triangle is linear, with a warm-up of half the "
        f"run. {DEPENDS_ON_MODEL}",
        topic=_OPTIMIZER,
    )
    warm_up: int | None = option(
        None,
        partial(checks.integer, low=0, high=MAX_STEPS),
        "The number of steps in which the learning rate rises from 0. By default it is "
        "a tenth of all steps, a twentieth if the schedule is linear, and half in a "
        "triangle.",
        topic=_OPTIMIZER,
    )
    weight_decay: float = option(
        1e-4,
        partial(checks.number, low=0, high=1e6),
        "Each step shrinks every weight by a share of this times the learning rate.",
        topic=_OPTIMIZER,
    )
    averaging: int | None = option(
        None,
        partial(checks.integer, high=MAX_STEPS),
        "The trained model is a moving average of the weights over about this many "
        "steps, and 1 turns that off. By default it is a tenth of all steps at a "
        "constant learning rate and otherwise a fiftieth, but at most 1000.",
        topic=_OPTIMIZER,
    )
    init: str | None = option(
        None,
        _check_saved_path,
        "Start from the model that is saved in this folder or file.",
        swept=False,
        in_files=False,
        topic=_CHECKPOINTS,
    )
    init_scale: float | None = option(
        None,
        partial(checks.positive, high=1e3),
        "Start each matrix within the layers from normal entries. Their standard "
        "deviation is this number over the square root of the number of columns.",
        topic=_CHECKPOINTS,
    )
    checkpoints: str | None = option(
        None,
        _check_spacing,
        "The number of checkpoints, at which the model is validated. They are evenly "
        "spaced, or with log:COUNT evenly on a logarithmic axis. By default they lie "
        "25 to 250 steps apart.",
        topic=_CHECKPOINTS,
    )
    select: str = option(
        "best",
        partial(checks.choice, known=("best", "fresh", "last")),
        "The checkpoint that becomes the model. With best, it has the lowest loss on "
        "new prompts with the tasks of training. With fresh, it has the lowest on new "
        "tasks. With last, it is the last.",
        topic=_CHECKPOINTS,
    )
    snapshots: tuple[int, ...] | None = option(
        None,
        _check_step_list,
        "Also keep the weights at these steps, as in 0,100,1000.",
        swept=False,
        topic=_CHECKPOINTS,
    )
    test_prompts: int = scored_prompts_option(
        10_000,
        f"The number of test prompts for each run. {DEPENDS_ON_MODEL}",
        topic=_TEST,
    )
    test_loops: int | None = option(
        None,
        checks.integer,
        "The number of passes through the layers in the test, if it is not that of "
        "training.",
        topic=_TEST,
    )
    by_component: bool = option(
        False,
        checks.switch,
        "Also give the scores on each component of the test's mixture, under the key "
        "`components`.",
        swept=False,
        topic=_TEST,
    )


MODEL_DEPENDENT_OPTIONS = tuple(
    each.name for each in TrainingOptions.table() if DEPENDS_ON_MODEL in each.help
)
