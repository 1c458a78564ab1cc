"""These are the options of `iclab.train`."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from iclab._method_options.shared import (
    scored_prompts_option,
    seed_option,
)
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.option_schema import Options, option

MAX_STEPS = 10**7
_MAX_SNAPSHOTS = 100
_MAX_CHECKPOINTS = 10_000


def _folder(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(
            f"{name} must be a folder that `iclab train --out` wrote, not {checks.shown(value)}"
        )
    return os.fspath(value)


def _steps(name: str, value: Any) -> tuple[int, ...] | None:
    listed = value.split(",") if isinstance(value, str) else value
    if not isinstance(listed, list | tuple | range | np.ndarray):
        listed = [listed]
    checks.integer(f"the number of {name}", len(listed), 0, _MAX_SNAPSHOTS)
    return (
        tuple(sorted({checks.integer(name, step, 0, MAX_STEPS) for step in listed}))
        or None
    )


def _spacing(name: str, value: Any) -> str:
    kind, _, count = str(value).strip().lower().rpartition(":")
    if kind not in ("", "log"):
        raise InputError(
            f"{name} must be a count such as 40, or log:40, not {checks.shown(value)}"
        )
    return f"{kind}:{checks.integer(name, count, high=_MAX_CHECKPOINTS)}".lstrip(":")


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    layers: int = option(
        1,
        partial(checks.integer, high=64),
        "How many times a named model is repeated: 3 for gpt, 2 for gated and delta, and 4 for table.",
    )
    heads: int = option(
        1,
        checks.integer,
        "Heads that share the width of each layer: 2 in gpt, gated, delta and table.",
    )
    width: int | None = option(
        None,
        checks.integer,
        "Channels of a token: d + 1; d + 4 for mesa; 32 for table; at least 64 for other causal models.",
    )
    layer_norm: bool = option(
        False,
        checks.switch,
        "Normalise the input of each residual branch, as gpt, gated and delta do by default.",
    )
    positions: bool | None = option(
        None,
        checks.switch,
        "Tell a table or a causal model the order of the rows, as gpt does by default.",
    )
    loops: int = option(
        1, checks.integer, "Passes through all the layers, with tied weights."
    )
    test_loops: int | None = option(
        None, checks.integer, "Passes in the test, if not those of training."
    )
    steps: int = option(
        10_000,
        partial(checks.integer, high=MAX_STEPS),
        "Steps for each seed: 2000 for a causal model or a table.",
    )
    batch_size: int = option(
        64, partial(checks.integer, high=65_536), "Prompts in a step: 16 for a table."
    )
    learning_rate: float = option(
        1e-3,
        partial(checks.positive, high=1e30),
        "The rate after the warm-up: with sgd 0.1; with muon 0.01 √(2000/steps), twice that for a "
        "causal model, and at most 0.02.",
    )
    seeds: int = option(
        5,
        partial(checks.integer, high=10_000),
        "How many independent runs: 1 for a causal model or a table.",
    )
    seed: int = seed_option()
    test_prompts: int = scored_prompts_option(
        10_000, "Test prompts for each seed: 4000 for a table."
    )
    optimizer: str = option(
        "adamw",
        partial(checks.choice, known=("adamw", "muon", "sgd")),
        "adamw, sgd without momentum, or muon as for a causal model or a table.",
    )
    schedule: str = option(
        "constant",
        partial(checks.choice, known=("constant", "cosine", "triangle", "linear")),
        "How the rate changes: constant, cosine, triangle, or linear as for a causal model or a table.",
    )
    warm_up: int | None = option(
        None,
        partial(checks.integer, low=0, high=MAX_STEPS),
        "Steps in which the rate rises: a tenth of all, a twentieth if linear, half in a triangle.",
    )
    averaging: int | None = option(
        None,
        partial(checks.integer, high=MAX_STEPS),
        "Steps over which the model averages its weights; 1 for none. By default a tenth of all at a "
        "constant rate and otherwise a fiftieth, at most 1000.",
    )
    checkpoints: str | None = option(
        None,
        _spacing,
        "How many, evenly spaced, or log:COUNT. By default one each 25 to 250 steps.",
    )
    init_scale: float | None = option(
        None,
        partial(checks.positive, high=1e3),
        "Start each matrix within the layers from normal entries of this size over √columns.",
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
        "Which checkpoint is the model: the best on new prompts of the training distribution, pool included; "
        "fresh, the best on fresh tasks; or the last.",
    )
    init: str | None = option(
        None,
        _folder,
        "Start from the model that is saved in this folder.",
        swept=False,
        in_files=False,
    )
    snapshots: tuple[int, ...] | None = option(
        None,
        _steps,
        "Also keep the weights at these steps, as in 0,100,1000.",
        swept=False,
    )
