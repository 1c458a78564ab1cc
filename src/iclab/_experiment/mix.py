"""Read what a mixture varies from prompt to prompt: its keys, values and weights.

The spelling is that of a sweep's axes. See "Mixtures" in docs/experiments.md.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from iclab._experiment import sizes, spelling
from iclab._experiment.axes import TextReader, VariedKey, keys_of, parse_axes
from iclab._experiment.parameters import parameter_keys
from iclab._experiment.settings import MIX_KEYS, PROMPT_KEYS, SETTINGS
from iclab._support import checks
from iclab._support.errors import InputError

# Each component is checked, and keeps arrays of its own while prompts are drawn.
MAX_COMPONENTS = 1000

WEIGHT = "weight"  # This key moves along with others, and weights their values.
_WEIGHT_KEY = {WEIGHT: VariedKey(WEIGHT, is_whole=False)}


class Choice(NamedTuple):
    """This class holds values that a prompt may draw together, and their weight."""

    values: dict[str, Any]
    weight: float


@dataclass(frozen=True)
class MixAxis:
    """This class holds keys that move together, and the choices that they have."""

    choices: tuple[Choice, ...]

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys, such as `noise_var` and `kernel.length`."""
        return tuple(self.choices[0].values)

    def only(self, keys: Collection[str]) -> "MixAxis":
        """Return the axis with just these of its keys, at the same weights."""
        choices = []
        for values, weight in self.choices:
            choices.append(Choice({key: values[key] for key in keys}, weight))
        return MixAxis(tuple(choices))

    def spelled(self) -> tuple[str, list[Any]]:
        """Return the name and the values under which a file holds the axis."""
        is_weighted = len({choice.weight for choice in self.choices}) > 1
        rows = []
        for values, weight in self.choices:
            row = [spelling.spelled(value) for value in values.values()]
            rows.append([*row, weight] if is_weighted else row)
        keys = [*self.keys, WEIGHT] if is_weighted else self.keys
        if len(keys) == 1:
            return keys[0], [row[0] for row in rows]
        return "+".join(keys), rows


@dataclass(frozen=True)
class Mix(spelling.Composite):
    """This class holds a mixture as it was given. Its axes are drawn independently."""

    axes: tuple[MixAxis, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of all its axes."""
        return tuple(key for axis in self.axes for key in axis.keys)

    def choices(self) -> Iterator[Choice]:
        """Yield each way to take one choice from every axis, with its probability."""
        count = math.prod(len(axis.choices) for axis in self.axes)
        if count > MAX_COMPONENTS:
            raise InputError(
                f"the mixture has {count:,} components, and the limit is "
                f"{MAX_COMPONENTS:,}: give fewer values, or move keys together as A+B"
            )
        totals = [sum(each.weight for each in axis.choices) for axis in self.axes]
        for parts in itertools.product(*(axis.choices for axis in self.axes)):
            values: dict[str, Any] = {}
            probability = 1.0
            for part, total in zip(parts, totals, strict=True):
                values |= part.values
                probability *= part.weight / total
            yield Choice(values, probability)

    def without(self, pinned: Collection[str]) -> "Mix":
        """Return what is left to mix when these keys get their values elsewhere."""
        axes = []
        for axis in self.axes:
            free = [key for key in axis.keys if not is_pinned(key, pinned)]
            if free:
                axes.append(axis.only(free))
        return Mix(tuple(axes))

    def updated(self, other: "Mix") -> "Mix":
        """Return the mix with the other's axes, which displace the same keys."""
        return Mix((*self.without(other.keys).axes, *other.axes))

    def label(self) -> str:
        return "; ".join(f"{name}={rows}" for name, rows in self.spelled().items())

    def spelled(self) -> dict[str, list[Any]]:
        return dict(axis.spelled() for axis in self.axes)


def owner_of(key: str) -> str:
    """Return the setting that a key is, or whose parameter it is."""
    return key.partition(".")[0]


def is_pinned(key: str, pinned: Collection[str]) -> bool:
    """Return whether a key, its setting or its other form is among the `pinned`."""
    names = (key, owner_of(key), sizes.OTHER_FORM.get(key))
    return any(name in pinned for name in names)


def read_mix(given: object, reader: TextReader | None = None) -> Mix:
    """Return the mix that a table of keys and values describes. None mixes nothing.

    `reader` says what the text of a value stands for, where it was written.
    """
    if given is None:
        return Mix()
    if isinstance(given, Mix):
        return given
    if not isinstance(given, Mapping):
        raise InputError('mix must map keys to values, as in {"noise_var": [0.1, 0.9]}')
    keys = []
    for name in given:
        keys += _checked_keys(name)
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(f"{key} is mixed twice: list all its values in one place")
    sizes.check_one_form(dict.fromkeys(keys, True))
    axes = [_read_axis(name, values, reader) for name, values in given.items()]
    return Mix(tuple(axes))


def _checked_keys(name: object) -> list[str]:
    """Return an axis's keys without its weight, or refuse what no prompt can draw."""
    keys = [key for key in keys_of(name) if key != WEIGHT]
    if not keys:
        raise InputError(
            "a weight moves along with the key whose values it weights: "
            "write it as in noise_var+weight=0.1/3,0.9/1"
        )
    for key in keys:
        owner = owner_of(key)
        if owner.removeprefix("test_") in PROMPT_KEYS and owner not in PROMPT_KEYS:
            raise InputError(
                f"a mix takes no {key}: to mix the test alone, give "
                f"--test-mix {key.removeprefix('test_')}=VALUES"
            )
        if owner in SETTINGS and owner not in PROMPT_KEYS:
            raise InputError(
                f"{key} belongs to all of pretraining, so a prompt cannot draw it: "
                f"sweep it with --vary {key}=VALUES"
            )
        if owner not in PROMPT_KEYS or (key != owner and not SETTINGS[owner].catalogue):
            known = [each for each in parameter_keys() if owner_of(each) in PROMPT_KEYS]
            raise checks.unknown("key to mix", key, [*PROMPT_KEYS, *known])
    return keys


def _read_axis(name: object, values: object, reader: TextReader | None) -> MixAxis:
    readers = None if reader is None else {name: reader}
    (points,) = parse_axes({name: values}, _WEIGHT_KEY, readers, verb="mix").values()
    choices = []
    for point in points:
        settings = {key: value.setting for key, value in point.items()}
        weight = checks.positive(WEIGHT, settings.pop(WEIGHT, 1), checks.MAX_SCALE)
        choices.append(Choice(settings, weight))
    return MixAxis(tuple(choices))


def overridden(
    settings: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the changed settings, without those that a change displaces.

    Either form of a size displaces the other. A setting pins its key in a mix, and a
    new mix displaces the settings that it mixes.
    """
    kept = dict(settings)
    displaced = {sizes.OTHER_FORM.get(key) for key in changes}
    for mix_key, prefix in zip(MIX_KEYS, ("", "test_"), strict=True):
        if mix_key in changes:
            for key in read_mix(changes[mix_key]).keys:
                displaced |= {prefix + key, sizes.OTHER_FORM.get(prefix + key)}
        elif mix_key in settings:
            pinned = [
                key for key in PROMPT_KEYS if changes.get(prefix + key) is not None
            ]
            left = read_mix(kept.pop(mix_key)).without(pinned)
            if left.axes:
                kept[mix_key] = left
    kept = {key: value for key, value in kept.items() if key not in displaced}
    return {**kept, **changes}
