"""This module reads the keys and values that a sweep varies, or a mixture mixes.

The section "What to vary" of docs/sweeps.md has the forms that values may take.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import numpy as np

from iclab._experiment import sizes, spelling
from iclab._experiment.experiment_file import key_name
from iclab._experiment.parameters import parameter_keys
from iclab._experiment.settings import SETTINGS
from iclab._support import checks
from iclab._support.errors import InputError, about

# A sweep holds all its cells and rows in memory, which this limit protects.
MAX_CELLS = 250_000
# The ends of a logarithmic range stay clear of overflow.
_LARGEST_END = 1e300
# The numbers of a range have exponents below this, so that counting steps is cheap.
_LARGEST_EXPONENT = 100


class AxisValue(NamedTuple):
    """This class holds one value of a varied key.

    Attributes:
        setting: The value as the experiment or the method gets it.
        shown: The value as the table shows it.
    """

    setting: Any
    shown: Any


class VariedKey(NamedTuple):
    """This class holds a key's one spelling, and whether its values are whole."""

    name: str
    is_whole: bool


# An axis is a list of points. Each has a value for every key that moves along the axis.
Axis = list[dict[str, AxisValue]]
# This function takes a key and a value's text, and returns what the text stands for
# where it was written. A flag may name an object, and a file may name its neighbours.
TextReader = Callable[[str, str], object]


def is_setting(key: str) -> bool:
    """Tell whether a key belongs to the experiment, and not to a method."""
    return key.partition(".")[0] in SETTINGS


def holds_objects(key: str) -> bool:
    """Tell whether a key's values are objects, such as kernels, and not numbers."""
    return key in SETTINGS and SETTINGS[key].catalogue is not None


def keys_of(name: object) -> list[str]:
    """Return the one key that an axis is named after, or those of `A+B` or `(A, B)`."""
    parts = name if isinstance(name, tuple) else str(name).split("+")
    return [key_name(str(part)) for part in parts]


def parse_axes(
    vary: Mapping[Any, Any],
    method_keys: Mapping[str, VariedKey] | None = None,
    readers: Mapping[Any, TextReader] | None = None,
    verb: str = "vary",
) -> dict[str, Axis]:
    """Return each axis under its name, in the order given.

    Args:
        vary: The values of each axis, as `iclab.sweep` takes them.
        method_keys: The keys that can be varied besides the settings, by `key_name`.
        readers: The reader of each axis's text, by the axis's key in `vary`.
        verb: The word for what is done to the keys, in messages.
    """
    if not isinstance(vary, Mapping):
        raise InputError('vary must map keys to values, as in {"kappa": [1, 2]}')
    if method_keys is None:
        method_keys = {}
    if readers is None:
        readers = {}
    axes: dict[str, Axis] = {}
    seen: list[str] = []
    for given, values in vary.items():
        keys = _keys_of_axis(given, method_keys)
        for key in keys:
            if key.name in seen:
                raise InputError(
                    f"{key.name} is varied twice: list all its values in one place"
                )
            seen.append(key.name)
        name = "+".join(key.name for key in keys)
        with about(f"{verb} {name}"):
            axes[name] = _axis(keys, values, readers.get(given))
        if not axes[name]:
            raise InputError(f"{verb} {name} has no values: give at least one")
    sizes.check_one_form(dict.fromkeys(seen, True))
    return axes


def _keys_of_axis(
    given: object, method_keys: Mapping[str, VariedKey]
) -> list[VariedKey]:
    # A plus does not always join two keys, since the name of a model may hold one.
    if isinstance(given, str) and key_name(given) in method_keys:
        return [method_keys[key_name(given)]]
    return [_known_key(key, method_keys) for key in keys_of(given)]


def _known_key(key: str, method_keys: Mapping[str, VariedKey]) -> VariedKey:
    """Return the key of a method, a setting or a parameter, or refuse any other."""
    if key in method_keys:
        return method_keys[key]
    if key in SETTINGS:
        return VariedKey(key, is_whole=isinstance(SETTINGS[key].example, int))
    owner, _, parameter = key.partition(".")
    if holds_objects(owner):
        return VariedKey(key, is_whole=_is_whole_parameter(owner, parameter))
    of_methods = [each.name for each in method_keys.values()]
    known = [*SETTINGS, *of_methods, *parameter_keys()]
    raise checks.unknown("key to vary", key, known)


def _is_whole_parameter(setting: str, parameter: str) -> bool:
    """Tell whether any built-in kind of the setting has this whole parameter."""
    catalogue = SETTINGS[setting].catalogue
    assert catalogue is not None
    for kind in catalogue.kinds.values():
        hint = getattr(kind, "__annotations__", {}).get(parameter)
        if hint in (int, int | None):
            return True
    return False


def _axis(keys: list[VariedKey], values: object, reader: TextReader | None) -> Axis:
    """Return an axis's points. It stops soon after `MAX_CELLS`, which is too many."""
    if isinstance(values, str):
        values = values.split(",")
    elif not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        values = [values]
    axis: Axis = []
    for item in values:
        for point in _points(keys, item):
            pairs = zip(keys, point, strict=True)
            axis.append({key.name: _value(key.name, at, reader) for key, at in pairs})
            if len(axis) > MAX_CELLS:
                return axis
    return axis


def _points(keys: list[VariedKey], item: object) -> list[tuple[Any, ...]]:
    """Return the points that one item of an axis stands for.

    Ranges advance together, and a single value stands beside each of their steps.
    """
    parts = _parts(keys, item)
    columns = [
        _expanded(part, key.is_whole) for part, key in zip(parts, keys, strict=True)
    ]
    lengths = [len(column) for column in columns]
    if len(set(lengths) - {1}) > 1:
        counts = " and ".join(map(str, lengths))
        raise InputError(
            f"the ranges of {checks.shown(item)} have {counts} values: "
            "make them equally long"
        )
    longest = max(lengths)
    columns = [column * longest if len(column) == 1 else column for column in columns]
    points = list(zip(*columns, strict=True))
    if all(map(_is_log_range, parts)):
        # Rounding to whole numbers may have repeated some values.
        return list(dict.fromkeys(points))
    return points


def _parts(keys: list[VariedKey], item: object) -> list[Any]:
    """Split an item into a part for each of the keys that move together."""
    if len(keys) == 1:
        return [item]
    parts: list[Any]
    if isinstance(item, str):
        parts = _split_at_slashes(keys, item)
    elif isinstance(item, Iterable):
        parts = list(item)
    else:
        parts = [item]
    if len(parts) != len(keys):
        form = "/".join(key.name.upper() for key in keys)
        raise InputError(
            f"{checks.shown(item)} has {len(parts)} parts for {len(keys)} keys: "
            f"write each value as {form}, or in a file or Python as a list"
        )
    return parts


def _split_at_slashes(keys: list[VariedKey], text: str) -> list[str]:
    """Split `A/B`. If just one key can name a file, its path gets any spare slashes."""
    parts = text.split("/")
    surplus = len(parts) - len(keys)
    with_files = [index for index, key in enumerate(keys) if holds_objects(key.name)]
    if surplus > 0 and len(with_files) == 1:
        start = with_files[0]
        end = start + surplus + 1
        parts[start:end] = ["/".join(parts[start:end])]
    return parts


def _expanded(part: object, is_whole: bool) -> list[Any]:
    """Return the values of a range, or else a list of the one value."""
    if not isinstance(part, str):
        return [part]
    text = part.strip()
    if not text:
        raise InputError("there is an empty value: write A,B,C or START:STOP:STEP")
    if _is_log_range(text):
        return _log_range(text, is_whole)
    numbers = _numbers_between_colons(text)
    if len(numbers) > 1:
        return _range(text, numbers)
    return [_typed(text)]


def _is_log_range(part: object) -> bool:
    return isinstance(part, str) and part.strip().lower().startswith("log:")


def _log_range(text: str, is_whole: bool) -> list[Any]:
    """Return the values of `log:START:STOP:COUNT`.

    They have the six digits that a table shows, so that a copied value finds its cell.
    """
    parts = text.split(":")[1:]
    if len(parts) != 3:
        raise InputError(
            f"write the range {checks.shown(text)} as log:START:STOP:COUNT"
        )
    with about(f"in {checks.shown(text)}"):
        start = checks.positive("START", parts[0], _LARGEST_END)
        stop = checks.positive("STOP", parts[1], _LARGEST_END)
        count = checks.integer("COUNT", parts[2], 2, MAX_CELLS)
    between = np.geomspace(start, stop, count)[1:-1]
    values = [start, *(float(f"{value:.6g}") for value in between), stop]
    if is_whole:
        return [max(1, round(value)) for value in values]
    return values


def _numbers_between_colons(text: str) -> list[Decimal]:
    """Return the numbers in text such as `0:1:0.1`, or none if it holds a word."""
    try:
        return [Decimal(part) for part in text.split(":")]
    except InvalidOperation:
        return []


def _range(text: str, numbers: list[Decimal]) -> list[Any]:
    """Return the values of `START:STOP:STEP`, with its stop.

    The arithmetic is decimal, so that steps of 0.1 land exactly.
    """
    are_usable = all(
        number.is_finite() and abs(number.adjusted()) < _LARGEST_EXPONENT
        for number in numbers
    )
    if len(numbers) != 3 or not are_usable:
        raise InputError(
            f"write the range {checks.shown(text)} as START:STOP:STEP, "
            "with finite numbers"
        )
    start, stop, step = numbers
    if step == 0 or (stop - start) / step < 0:
        raise InputError(
            f"the range {text!r} never reaches its stop: give a step that leads there"
        )
    count = int((stop - start) / step) + 1
    if count > MAX_CELLS:
        raise InputError(
            f"the range {text!r} has over {MAX_CELLS:,} values: give a larger step"
        )
    is_whole = start == int(start) and step == int(step)
    convert = int if is_whole else float
    return [convert(start + index * step) for index in range(count)]


def _typed(text: str) -> bool | int | float | str:
    """Return the truth value or number that text spells, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return text


def _value(key: str, given: object, reader: TextReader | None) -> AxisValue:
    """Return what one given value means for a key, and how the table shows it."""
    if isinstance(given, np.generic):
        given = given.item()
    if given is None:
        raise InputError("None is not a value: leave it out, or write the default")
    meant = given
    if reader is not None and isinstance(given, str):
        meant = reader(key, given)
    # A kernel or covariance becomes an object here, so that its file is read only once.
    setting = SETTINGS[key].parse(meant) if holds_objects(key) else meant
    if isinstance(meant, float) and not math.isfinite(meant):
        return AxisValue(setting, shown=repr(meant))
    if isinstance(meant, str | int | float):
        return AxisValue(setting, shown=given)
    return AxisValue(setting, shown=spelling.label(setting))
