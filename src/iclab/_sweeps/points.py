"""This module builds the experiment at each point of a sweep's grid, and its control.

A control is the experiment with independent tokens, and with as many of them as the
correlated ones are worth. docs/sweeps.md has it under "Controls and comparisons".
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import iclab
from iclab._experiment import sizes
from iclab._experiment.axes import Axis, AxisValue, holds_objects, is_setting
from iclab._experiment.experiment import Experiment, content, given_settings
from iclab._experiment.mix import is_pinned, overridden, owner_of, read_mix
from iclab._experiment.parameters import with_parameter
from iclab._experiment.prompts import PromptDistribution
from iclab._experiment.settings import MIX_KEYS, SETTINGS, TEST_KEYS
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._sweeps.cells import located
from iclab._sweeps.identity import independent_context
from iclab._sweeps.methods.swept import NamedValues
from iclab._sweeps.recognition import Labeller, is_users_label


@dataclass(frozen=True, kw_only=True)
class GridPoint:
    """This class holds one combination of the varied values, and its experiment.

    Attributes:
        values: The value of each varied key.
        shown: Those values, as the table shows them.
        experiment: The experiment that the methods run on.
        labels: Every setting as a number or a short text. A control has the labels of
            the point that it stands beside.
        control_lengths: The context lengths of a control. Other points have none.
    """

    values: dict[str, AxisValue]
    shown: NamedValues
    experiment: Experiment
    labels: NamedValues
    control_lengths: NamedValues = field(default_factory=dict)


def grid_points(
    settings: Mapping[str, Any], axes: Iterable[Axis], labeller: Labeller
) -> list[GridPoint]:
    """Return a point for each combination of the axes. The last axis varies fastest."""
    sizes.check_one_form(settings)
    # Settings become objects here, so that their files are read only once.
    base = {
        key: SETTINGS[key].parse(value) if holds_objects(key) else value
        for key, value in settings.items()
    }
    points = []
    for combination in product(*axes):
        values: dict[str, AxisValue] = {}
        for part in combination:
            values |= part
        points.append(_point(base, values, labeller))
    return points


def _point(
    base: Mapping[str, Any], values: dict[str, AxisValue], labeller: Labeller
) -> GridPoint:
    """Return the point at which the varied keys have these values."""
    shown = {}
    for key, value in values.items():
        is_users_setting = key in SETTINGS and is_users_label(value.shown)
        shown[key] = (
            labeller.setting(value.setting) if is_users_setting else value.shown
        )
    try:
        experiment = _experiment(base, values)
        labels = {
            key: labeller.setting(each) for key, each in content(experiment).items()
        }
    except InputError as error:
        raise located(error, shown) from None
    return GridPoint(values=values, shown=shown, experiment=experiment, labels=labels)


def _experiment(base: Mapping[str, Any], values: Mapping[str, AxisValue]) -> Experiment:
    """Return the experiment with the base's settings, changed by the varied values."""
    whole = {key: value.setting for key, value in values.items() if key in SETTINGS}
    settings = overridden(base, whole)
    parameter_keys = [key for key in values if "." in key and is_setting(key)]
    # Training comes first, since a test setting that is unset starts from training's.
    for key in sorted(parameter_keys, key=lambda key: key.startswith("test_")):
        settings |= _with_parameter_set(settings, key, values[key].setting)
    return Experiment(**settings)


def _with_parameter_set(
    settings: Mapping[str, Any], key: str, value: object
) -> NamedValues:
    """Return the setting, or the mix, in which a key like `kernel.length` is set."""
    owner = owner_of(key)
    prefix = "test_" if owner in TEST_KEYS else ""
    name = owner.removeprefix(prefix)
    own_mix = read_mix(settings.get(f"{prefix}mix"))
    is_mixed = name in own_mix.keys
    if prefix and owner not in settings:
        is_mixed |= name in map(owner_of, read_mix(settings.get("mix")).keys)
    if is_mixed:
        # An axis of one value sets the parameter in every component, and leaves the
        # rest of the setting mixed.
        axis = read_mix({key.removeprefix(prefix): [value]})
        return {f"{prefix}mix": own_mix.updated(axis)}
    in_training = settings.get(name, SETTINGS[owner].default_value)
    return {owner: with_parameter(settings.get(owner, in_training), key, value)}


def check_not_mixed(settings: Mapping[str, Any], varied: Collection[str]) -> None:
    """Refuse a varied key that would take the place of a mixed one."""
    for mix_key in MIX_KEYS:
        prefix = mix_key.removesuffix("mix")
        for mixed in read_mix(settings.get(mix_key)).keys:
            for key in varied:
                is_same_side = key.startswith("test_") == bool(prefix)
                if is_same_side and is_pinned(mixed, [key.removeprefix(prefix)]):
                    raise _varied_and_mixed(key, mixed, mix_key)


def _varied_and_mixed(key: str, mixed: str, mix_key: str) -> InputError:
    remedy = "remove one of the two"
    if f"test_{owner_of(key)}" in TEST_KEYS:
        remedy += f", or vary test_{key} to train on the mixture and test on each value"
    return InputError(
        f"{key} is varied, and {checks.flag(mix_key)} lets each prompt draw its own "
        f"{mixed}: {remedy}"
    )


def with_controls(points: list[GridPoint]) -> list[GridPoint]:
    """Return each point, followed by its control."""
    found = []
    is_any_correlated = False
    for point in points:
        control = _control(point)
        if control.experiment != point.experiment:
            is_any_correlated = True
        found.append(replace(point, shown=point.shown | {"control": False}))
        found.append(control)
    if not is_any_correlated:
        raise InputError(
            "--control is for correlated prompts, and these are independent: "
            "give a --kernel"
        )
    return found


def _control(point: GridPoint) -> GridPoint:
    """Return the control that stands beside a point."""
    experiment = point.experiment
    if experiment.train.is_mixed or experiment.test.is_mixed:
        raise InputError(
            "--control needs the effective length, and a mixture has no single one: "
            "leave out --control, or vary the mixed keys in place of mixing them"
        )
    test_keys = (*TEST_KEYS, "test_mix")
    test_follows_training = given_settings(experiment).keys().isdisjoint(test_keys)
    labels = dict(point.labels)
    shown = point.shown | {"control": True}
    lengths = {}
    changes: NamedValues = {}
    for prefix, prompts in (("", experiment.train), ("test_", experiment.test)):
        length = _effective_length(prompts, point)
        lengths[f"{prefix}control_length"] = length
        query = "independent" if prompts.query == "correlated" else prompts.query
        labels[f"{prefix}query"] = query
        if query == "independent" and f"{prefix}query" in shown:
            shown[f"{prefix}query"] = None  # One control serves both kinds of query.
        if prefix == "test_" and test_follows_training:
            continue
        for key, value in (independent_context(length) | {"query": query}).items():
            changes[prefix + key] = value
    return GridPoint(
        values=point.values,
        shown=shown,
        experiment=experiment.replace(**changes),
        labels=labels,
        control_lengths=lengths,
    )


def _effective_length(prompts: PromptDistribution, point: GridPoint) -> int:
    """Return the whole number of independent tokens that a context is worth."""
    try:
        context = Experiment(train=prompts.replace(query="independent"))
        worth = iclab.theory(context, finite_size=False).effective_length
    except InputError as error:
        # The theory's own remedy, which is to use another command, does not apply.
        cause = str(error).partition(": use ")[0]
        refusal = InputError(
            f"--control needs the effective length, and {cause}: "
            "vary context_length yourself"
        )
        raise located(refusal, point.shown) from None
    return 1 if worth is None else max(1, round(worth))
