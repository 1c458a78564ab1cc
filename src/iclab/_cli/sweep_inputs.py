"""This module reads the methods and axes of `iclab sweep` from its flags and its file.

A flag may name a user's object or a saved model. A file never runs code, and the files
that it names lie beside it.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from iclab._cli.flags import key_and_values, over_saved, typed_setting
from iclab._cli.output import note
from iclab._experiment import sizes
from iclab._experiment.axes import TextReader, keys_of
from iclab._experiment.experiment_file import anchored
from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.references import is_reference, referenced
from iclab._sweeps.method_list import split_names
from iclab._sweeps.methods.base import Method
from iclab._sweeps.methods.lookup import (
    LabelledMethods,
    Methods,
    built_in_names,
    names_reduced_model,
)
from iclab._sweeps.methods.swept import GivenValues
from iclab._sweeps.methods.theory import THEORIES

if TYPE_CHECKING:
    from iclab._predictors.resolve import NamedPredictor

# A file may hold these options of `iclab theory`. In a sweep they choose the method.
THEORY_KEYS = ("predictor", "finite_size", "formula_only")


def find_predictor(
    text: object, file: Path | None, others: Iterable[str] = ()
) -> "NamedPredictor":
    """Return the predictor that text names, as `iclab evaluate` reads it."""
    from iclab._cli import evaluate  # The predictors are slow to load.

    return evaluate.find_predictor(text, file, others)


def typed_methods(texts: list[str]) -> list[LabelledMethods]:
    """Return the methods that the values of `--method` stand for."""
    return [_typed_method(text) for text in split_names(texts)]


def _typed_method(text: str) -> LabelledMethods:
    """Return a method's name, or else its object under the text as its label."""
    if names_reduced_model(text):
        return text
    names = built_in_names()
    if text.strip().lower() not in names and os.path.exists(text):
        return {text: find_predictor(text, None, names).source}
    if not is_reference(text, names):
        return text

    from iclab._training.for_sweeps import is_model

    with about("method"):
        found = referenced(text, names, instance=False)
        if not is_model(found):  # Training takes a class, and all else an instance.
            found = referenced(text, names)
    if isinstance(found, Method) and hasattr(found, "name"):
        return found
    return {text: found}


def methods_in_file(methods: Methods, file: Path | None) -> list[LabelledMethods]:
    """Return a file's methods, whose pretrained models may lie beside it."""
    items = split_names(methods)
    if file is None or ":" not in str(methods):
        return items

    from iclab._predictors.resolve import beside  # The predictors are slow to load.

    return [_changed(item, partial(beside, file)) for item in items]


def _changed(item: Any, change: Callable[[Any], Any]) -> Any:
    """Apply a function to a method, or to each method under a label."""
    if isinstance(item, dict):
        return {label: change(method) for label, method in item.items()}
    return change(item)


def with_theory_keys(
    methods: list[LabelledMethods], keys: GivenValues
) -> list[LabelledMethods]:
    """Return the methods, with each theory as a file's `THEORY_KEYS` describe it."""
    if not keys:
        return methods
    return [_changed(item, partial(_theory_in_file, keys=keys)) for item in methods]


def _theory_in_file(method: object, keys: GivenValues) -> object:
    """Return the theory that a file describes, or any other method as it is."""
    if not isinstance(method, str):
        return method
    kind, colon, predictor = method.strip().partition(":")
    kind = kind.strip().lower()
    if kind not in THEORIES:
        return method
    if kind == "theory":
        if not checks.switch("finite_size", keys.get("finite_size", True)):
            kind = "asymptotic"
        elif checks.switch("formula_only", keys.get("formula_only", False)):
            kind = "finite-size"
    if colon:
        return f"{kind}:{predictor}"
    try:
        return THEORIES[kind].of(keys.get("predictor", "attention"))
    except InputError as error:
        raise InputError(
            f"the method {kind} takes the file's predictor, and refuses it ({error}): "
            f"give --method {keys['predictor']} to score that predictor, or "
            f"--method {kind}:attention"
        ) from None


class GivenAxes(NamedTuple):
    """This class holds the values of each axis, and the reader of their text."""

    values: dict[str, Any]
    readers: dict[str, TextReader]


def given_axes(
    file: Path | None,
    in_file: Mapping[str, Any],
    typed: list[str] | None,
    fixed: Collection[str],
) -> GivenAxes:
    """Return the file's axes and those of `--vary`.

    Args:
        file: The experiment file, if any.
        in_file: Its table `[vary]`.
        typed: The values of `--vary`, which override that table.
        fixed: The keys that other flags set. They remove an axis of the file too.
    """
    fixed = _both_forms(fixed)
    in_flags = {} if typed is None else _typed_axes(typed, fixed)
    taken = fixed | _both_forms([key for name in in_flags for key in keys_of(name)])
    kept = {}
    for given, values in in_file.items():
        keys = keys_of(given)
        name = "+".join(keys)
        # An axis that a flag gives again keeps its place in the order.
        if name in in_flags or taken.isdisjoint(keys):
            kept[name] = values
        elif not taken.issuperset(keys):
            raise InputError(
                f"{file} moves {name} together, and a flag sets only some of them: "
                "set all, or none"
            )
    readers: dict[str, TextReader] = dict.fromkeys(kept, partial(_meaning, file=file))
    readers |= dict.fromkeys(in_flags, _meaning)
    return GivenAxes(values=kept | in_flags, readers=readers)


def _typed_axes(typed: list[str], fixed: Collection[str]) -> dict[str, str]:
    """Return the text of each axis of `--vary`, under the one spelling of its name."""
    axes = {}
    for text in typed:
        given, values = key_and_values("--vary", text)
        keys = keys_of(given)
        name = "+".join(keys)
        if name in axes:
            raise InputError(
                f"--vary {name} is given twice: list all its values in one"
            )
        for key in keys:
            if key in fixed:
                raise InputError(
                    f"{key} is both varied and fixed by a flag: remove one of the two"
                )
        axes[name] = values
    return axes


def _both_forms(keys: Collection[str]) -> set[str]:
    """Return the keys, with the ratio of each size and the size of each ratio."""
    return {*keys, *(sizes.OTHER_FORM[key] for key in keys if key in sizes.OTHER_FORM)}


def _names_rival(key: str) -> bool:
    return key.rpartition(".")[2] == "versus"


def _meaning(key: str, text: str, file: Path | None = None) -> object:
    """Return what a varied key's value stands for, in a flag or else in the file."""
    if _names_rival(key):
        return find_predictor(text, file)
    if file is None:
        return typed_setting(key, text)
    return anchored(key, text, file.parent)


def on_saved_models(
    settings: dict[str, Any],
    methods: list[LabelledMethods],
    rival: object,
    axes: GivenAxes,
) -> dict[str, Any]:
    """Return the settings on top of the experiment of any saved model in the sweep.

    All methods meet the same prompts, so only one model's experiment can count. As in
    `iclab evaluate`, that is the first which reads only its own dimension.
    """
    predictors = [rival]
    for name, values in axes.values.items():
        if _names_rival(name) and "+" not in name:
            texts = [each for each in split_names(values) if isinstance(each, str)]
            predictors += [axes.readers[name](name, text.strip()) for text in texts]
    labelled = [item.values() for item in methods if isinstance(item, dict)]
    objects = [method for values in labelled for method in values]
    origins = [getattr(each, "_provenance", None) for each in objects]
    origins += [getattr(each, "provenance", None) for each in predictors]
    saved = [origin for origin in origins if origin is not None]
    if not saved:
        return settings

    leading = min(saved, key=lambda origin: origin.reads_any_dim)
    if any(origin.experiment != leading.experiment for origin in saved):
        note(
            "the saved models were trained on different experiments, and all are "
            f"scored on that of {leading.label}, with the settings that you gave"
        )
    return over_saved(leading.experiment, settings)
