"""Sizes, and the ratios that may stand in for them."""

import math
from collections.abc import Mapping
from typing import Any

from iclab._support import checks
from iclab._support.errors import InputError

MAX_DIM = 10**6
MAX_CONTEXT_LENGTH = 10**7
MAX_COUNT = 10**18

_PAIRS = [("context_length", "alpha"), ("n_prompts", "tau"), ("n_tasks", "kappa")]
_PAIRS.append(("test_context_length", "test_alpha"))
OTHER_FORM = {**dict(_PAIRS), **{ratio: size for size, ratio in _PAIRS}}


def is_infinite(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in ("inf", "infinity")
    return isinstance(value, float) and value == math.inf


def resolve(
    name: str, given: Mapping[str, Any], unit: int, default: float
) -> tuple[Any, dict[str, Any]]:
    """The whole size from `name` or its ratio to `unit`, and that setting in the form that was given."""
    ratio_name, is_count = OTHER_FORM[name], name != "context_length"
    size, ratio = given.get(name), given.get(ratio_name)
    if is_count and (is_infinite(size) or is_infinite(ratio)):
        return math.inf, {name if ratio is None else ratio_name: math.inf}
    limit = MAX_COUNT if is_count else MAX_CONTEXT_LENGTH
    if size is not None:
        size = checks.integer(name, size, high=limit)
        return size, {name: size}
    ratio = checks.positive(ratio_name, default if ratio is None else ratio)
    if ratio * unit > limit:
        raise InputError(
            f"{ratio_name} = {ratio:g} makes {name} larger than its limit of {limit:,}: lower it"
        )
    return max(1, math.floor(ratio * unit + 0.5)), {ratio_name: ratio}


def check_one_form(settings: Mapping[str, Any]) -> None:
    for size, ratio in _PAIRS:
        if settings.get(size) is not None and settings.get(ratio) is not None:
            flags = f"{checks.flag(size)} or {checks.flag(ratio)}"
            raise InputError(
                f"{size} and {ratio} set the same size: give {flags}, not both"
            )


def overridden(
    settings: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
    """`settings` with `changes` applied. A size displaces its ratio, and a ratio its size."""
    displaced = {OTHER_FORM.get(key) for key in changes}
    return {
        **{key: value for key, value in settings.items() if key not in displaced},
        **changes,
    }
