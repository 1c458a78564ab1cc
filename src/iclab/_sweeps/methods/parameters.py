"""This module reads and changes the parameters of the object inside a method.

That object is a baseline, a regressor, a function, a model or a user's `Method`. A key
such as `nearest.neighbours` varies one of its parameters.
"""

import copy
import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard

from iclab._experiment.parameters import parameters

if TYPE_CHECKING:
    from iclab.models import Stack

# A predictor's first three parameters are the prompt: x, y and x_query.
_PROMPT_PARAMETERS = 3
# Training gives these to the class of an Equinox module.
_GIVEN_BY_TRAINING = ("dim", "key")


def keyword_defaults(function: Callable[..., Any], skip: int) -> dict[str, Any]:
    """Return a function's named parameters after the first `skip`, with defaults.

    A parameter without a default has the value `inspect.Parameter.empty`.
    """
    remaining = list(inspect.signature(function).parameters.values())[skip:]
    return {
        each.name: each.default
        for each in remaining
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def variable_parameters(subject: object) -> dict[str, Any]:
    """Return the parameters that hold a number or text, or have yet to be given."""
    if _is_stack(subject):
        found: dict[str, Any] = {}
        for part in (*subject.blocks, subject):
            found |= parameters(part)
    elif _takes_keywords(subject):
        found = _keywords_of(subject)
    else:
        found = parameters(subject)
    return {name: value for name, value in found.items() if _can_vary(value)}


def with_changed_parameters(subject: Any, values: Mapping[str, Any]) -> Any:
    """Return a copy of the object in which the parameters have these values."""
    if _is_stack(subject):
        return _changed_stack(subject, values)
    if _takes_keywords(subject):
        return partial(subject, **values)
    if dataclasses.is_dataclass(subject) and not isinstance(subject, type):
        return dataclasses.replace(subject, **values)
    changed = copy.copy(subject)
    for name, value in values.items():
        setattr(changed, name, value)
    return changed


def _can_vary(value: object) -> bool:
    return isinstance(value, int | float | str | None) or (
        value is inspect.Parameter.empty
    )


def _is_stack(subject: object) -> TypeGuard["Stack"]:
    """Tell whether the object is a `Stack`, without loading the module of models."""
    models = sys.modules.get("iclab.models")
    return models is not None and isinstance(subject, models.Stack)


def _takes_keywords(subject: object) -> TypeGuard[Callable[..., Any]]:
    return isinstance(subject, type | partial) or inspect.isroutine(subject)


def _keywords_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the free keywords of a predictor's function or of a module's class."""
    is_class = isinstance(getattr(function, "func", function), type)
    try:
        found = keyword_defaults(function, skip=0 if is_class else _PROMPT_PARAMETERS)
    except ValueError:  # Compiled code may have no signature.
        return {}
    return {
        name: value for name, value in found.items() if name not in _GIVEN_BY_TRAINING
    }


def _changed_stack(stack: "Stack", values: Mapping[str, Any]) -> "Stack":
    """Return a stack in which every part that has one of the parameters is changed."""
    blocks = []
    for block in stack.blocks:
        changes = {name: values[name] for name in parameters(block) if name in values}
        blocks.append(with_changed_parameters(block, changes))
    shape = {
        name: values.get(name, value)
        for name, value in vars(stack).items()
        if name != "blocks"
    }
    return type(stack)(*blocks, **shape)
