"""This module lists a sweep's methods, and finds which varied keys concern each.

A key is an option (`steps`), a parameter (`neighbours`), or either of them after the
name of one method (`gpt.steps`).
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from iclab._experiment.axes import VariedKey, is_setting
from iclab._experiment.experiment_file import key_name
from iclab._method_options import SWEPT_OPTIONS
from iclab._support.errors import InputError
from iclab._sweeps.methods.comparison import COMPARISONS
from iclab._sweeps.methods.lookup import MethodLike, Methods, swept_method
from iclab._sweeps.methods.swept import SweptMethod
from iclab._sweeps.recognition import Labeller, users_label


class Target(NamedTuple):
    """This class holds what a varied key sets in a method: an option or a parameter."""

    name: str
    is_parameter: bool


def split_names(methods: Methods) -> list[Any]:
    """Return the items of one method, of names between commas, or of a list of both."""
    items = methods if isinstance(methods, list | tuple) else [methods]
    found: list[Any] = []
    for item in items:
        if isinstance(item, str):
            found += item.split(",")
        else:
            found.append(item)
    return found


class MethodList:
    """This class holds the methods of one sweep, each listed once and labelled."""

    def __init__(self, methods: Methods, labeller: Labeller) -> None:
        self._labeller = labeller
        self._changed: dict[tuple[str, str], SweptMethod] = {}
        listed = []
        for item in split_names(methods):
            if isinstance(item, Mapping):
                listed += [self._listed(each, str(key)) for key, each in item.items()]
            else:
                listed.append(self._listed(item, given_label=""))
        if not listed:
            raise InputError(
                "a sweep needs at least one method, such as theory or simulate"
            )
        self.methods = list({method.label: method for method in listed}.values())

    def _listed(self, given: MethodLike, given_label: str) -> SweptMethod:
        method = self._with_code(swept_method(given))
        given_label = given_label.strip()
        if not given_label:
            return replace(method, label=users_label(method.name, method.code))
        label = users_label(given_label, method.code)
        return replace(method, given_label=given_label, label=label)

    def _with_code(self, method: SweptMethod) -> SweptMethod:
        if not method.has_users_subject:
            return method
        code = self._labeller.code(method.subject, method.subject_fingerprint)
        return replace(method, code=code)

    def with_parameters(
        self, method: SweptMethod, values: Mapping[str, Any]
    ) -> SweptMethod:
        """Return a listed method with other values for some of its parameters.

        Its label leaves those parameters out, so that all their values make one curve.
        """
        if not values:
            return method
        request = (method.label, repr(values))
        if request not in self._changed:
            changed = self._with_code(method.with_parameters(values))
            text = method.given_label
            if text is None:
                text = _name_without(method, values)
            label = users_label(text, method.code)
            self._changed[request] = replace(changed, label=label)
        return self._changed[request]

    def option_names(self) -> list[str]:
        """Return the name of every option that the sweep may be given."""
        names = [*SWEPT_OPTIONS, *COMPARISONS]
        for method in self.methods:
            names += _all_options(method)
        return list(dict.fromkeys(names))

    def variable_keys(self) -> dict[str, VariedKey]:
        """Return every key of the methods that can be varied, by its `key_name`."""
        whole_options = {
            name: option.type in (int, int | None)
            for name, option in SWEPT_OPTIONS.items()
        }
        is_whole = dict.fromkeys(COMPARISONS, False) | whole_options
        for method in self.methods:
            own = {
                name: type(each) is int for name, each in method.parameters().items()
            }
            for name in _all_options(method):
                own[name] = whole_options.get(name, name in method.whole_options())
            is_whole = own | is_whole
            for alias in _aliases(method):
                is_whole |= {f"{alias}.{name}": own[name] for name in own}
        return {
            key_name(key): VariedKey(key, is_whole[key])
            for key in is_whole
            if not is_setting(key)
        }

    def targets(self, method: SweptMethod, keys: Collection[str]) -> dict[str, Target]:
        """Return what each of the keys sets in a method, if it concerns that method.

        `METHOD.NAME` concerns the methods so called, and beats a plain `NAME`. A plain
        name is an option if any method reads it, and is otherwise a parameter.
        """
        aliases = {key_name(alias) for alias in _aliases(method)}
        by_name = {}
        for key in sorted(keys, key=lambda key: "." in key):
            owner, _, name = key.rpartition(".")
            if owner and key_name(owner) not in aliases:
                continue
            readers = [method] if owner else self.methods
            is_option = any(name in _all_options(each) for each in readers)
            known = _all_options(method) if is_option else method.parameters()
            if name in known:
                by_name[name] = (key, Target(name, is_parameter=not is_option))
        return dict(by_name.values())


def _all_options(method: SweptMethod) -> Collection[str]:
    """Return the options that a method reads, with those that only comparisons use."""
    return method.option_names(given=COMPARISONS)


def _aliases(method: SweptMethod) -> list[str]:
    """Return what a key may call a method, such as `ridge` for `theory:ridge:1`."""
    names = [method.name.partition("(")[0]]
    if method.given_label is not None:
        names.append(method.given_label)
    aliases = []
    for name in names:
        aliases += [name, *name.split(":")]
    words = [alias for alias in aliases if alias and not alias[0].isdigit()]
    return list(dict.fromkeys(words))


def _name_without(method: SweptMethod, varied: Collection[str]) -> str:
    """Return a method's name without the values of the parameters that are varied."""
    if method.has_users_subject:
        # This name looks like a call, as `Ridge(alpha=1, tol=0.1)` does.
        name = method.name
        for parameter in varied:
            name = re.sub(rf"\b{re.escape(parameter)}=[^,()]*(, )?", "", name)
        return name.replace(", )", ")").removesuffix("()")
    # This name has parts between colons, as `ridge:1` and `theory:ridge:1` do.
    parts = method.name.split(":")
    keeps_predictor = len(parts) > 2 and "predictor" not in varied
    return ":".join(parts[:2]) if keeps_predictor else parts[0]
