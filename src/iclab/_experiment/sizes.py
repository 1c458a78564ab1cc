"""Resolve sizes, each of which may be given as a whole number or as a ratio.

The ratios are α = ℓ/d for the context length, τ = n/d² for the number of prompts, and
κ = k/d for the number of tasks.
"""

import math
from collections.abc import Mapping
from typing import Any

from iclab._support import checks
from iclab._support.errors import InputError

# Up to these sizes, a vector with one value for each coordinate or token stays small.
MAX_DIM = 10**6
MAX_CONTEXT_LENGTH = 10**7

_RATIO_OF = {
    "context_length": "alpha",
    "n_prompts": "tau",
    "n_tasks": "kappa",
    "test_context_length": "test_alpha",
}

# This maps each size to its ratio, and each ratio to its size.
OTHER_FORM = _RATIO_OF | {ratio: size for size, ratio in _RATIO_OF.items()}


def is_infinite(value: object) -> bool:
    """Return whether the value is infinity, as a number or as text."""
    if isinstance(value, str):
        return value.strip().lower() in ("inf", "infinity")
    return isinstance(value, float) and value == math.inf


def resolve(
    name: str, given: Mapping[str, Any], unit: int, default_ratio: float
) -> tuple[Any, dict[str, float]]:
    """Return a size, and its checked setting in the form in which it was given.

    The size is a whole number, but a number of prompts or tasks may also be infinite.
    `unit` is the size at a ratio of 1.
    """
    ratio_name = OTHER_FORM[name]
    size = given.get(name)
    ratio = given.get(ratio_name)
    is_count = name != "context_length"
    if is_count and is_infinite(size):
        return math.inf, {name: math.inf}
    if is_count and is_infinite(ratio):
        return math.inf, {ratio_name: math.inf}

    limit = checks.MAX_INTEGER if is_count else MAX_CONTEXT_LENGTH
    if size is not None:
        size = checks.integer(name, size, high=limit)
        return size, {name: size}

    ratio = checks.positive(ratio_name, default_ratio if ratio is None else ratio)
    if ratio * unit > limit:
        raise InputError(
            f"{ratio_name} = {ratio:g} makes {name} larger than its limit of "
            f"{limit:,}: lower it"
        )
    nearest = math.floor(ratio * unit + 0.5)  # Unlike `round`, this rounds halves up.
    return max(1, nearest), {ratio_name: ratio}


def check_one_form(settings: Mapping[str, Any]) -> None:
    """Refuse settings that give both a size and its ratio."""
    for size, ratio in _RATIO_OF.items():
        if settings.get(size) is not None and settings.get(ratio) is not None:
            flags = f"{checks.flag(size)} or {checks.flag(ratio)}"
            raise InputError(
                f"{size} and {ratio} set the same size: give {flags}, not both"
            )
