"""This module reads a view from the page's address, which `static/address.js` writes.

Users store addresses, so the format has a version. Only `upgrade` knows older ones.
"""

from collections.abc import Collection, Iterable
from urllib.parse import parse_qsl

from iclab._explorer.controls import CONTROLS, DEFAULTS, SETTINGS, Choices
from iclab._explorer.lines import LINES
from iclab._explorer.presets import FIRST_PRESET, PRESETS
from iclab._explorer.view import MAX_PINS, View

VERSION = "2"
# The ends of a zoom must lie within this distance of 0, which also keeps them finite.
_FURTHEST_ZOOM = 1e6


class AddressError(ValueError):
    """This error's text completes the sentence "The address cannot be read: …"."""


def read_address(query: str) -> View:
    """Return the view for the part of an address after its "?".

    Whatever the address leaves out has its default.
    """
    pairs = _pairs(query)
    pin_queries = [value for name, value in pairs if name == "pin"]
    if len(pin_queries) > MAX_PINS:
        raise AddressError(f"it pins more than {MAX_PINS} curves")
    other_pairs = [(name, value) for name, value in pairs if name != "pin"]
    given = upgrade(_once_each(other_pairs))

    # Each entry that is no control is taken out as it is read.
    _require_offered("version", given.pop("v", VERSION), [VERSION])
    preset = given.pop("preset", FIRST_PRESET)
    _require_offered("preset", preset, PRESETS)
    lines = _lines(given.pop("lines", ",".join(View.lines)))
    zoom: dict[str, tuple[float, float]] = {}
    for axis in ("x", "y"):
        if axis in given:
            zoom[axis] = _ends(given.pop(axis))
    choices = _choices(given, CONTROLS)
    pins = tuple(_choices(_once_each(_pairs(pin)), SETTINGS) for pin in pin_queries)
    return View(choices=choices, lines=lines, pins=pins, zoom=zoom, preset=preset)


def upgrade(given: dict[str, str]) -> dict[str, str]:
    """Return the entries of an address as the current version would write them."""
    if given.get("v") != "1":
        return given
    # Version 1 showed the other predictors and the query gain as limits, and it drew
    # one more line by default.
    first_defaults = {"size": "limit", "lines": "icl,icl_finite,bayes,least_squares"}
    return first_defaults | given | {"v": VERSION}


def _pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True)


def _once_each(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the values by name, or refuse a name that comes twice."""
    given = {}
    for name, value in pairs:
        if name in given:
            raise AddressError("it gives one setting twice")
        given[name] = value
    return given


def _require_offered(what: str, value: str, offered: Collection[str]) -> None:
    if value not in offered:
        raise AddressError(f"its {what} is not one that the page offers")


def _lines(text: str) -> tuple[str, ...]:
    """Return the keys in a list such as "bayes,icl", in the order of the page."""
    keys = [key for key in text.split(",") if key]
    for key in keys:
        _require_offered("choice of lines", key, LINES)
    return tuple(key for key in LINES if key in keys)


def _ends(text: str) -> tuple[float, float]:
    """Return the two ends of a zoom that is written like "0.5,2"."""
    fault = AddressError("its zoom is not a range of two numbers")
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise fault from None
    if not -_FURTHEST_ZOOM < low < high < _FURTHEST_ZOOM:
        raise fault
    return low, high


def _choices(given: dict[str, str], names: Collection[str]) -> Choices:
    """Return a value for each of the named controls, and refuse any other name."""
    if any(name not in names for name in given):
        raise AddressError("it has a setting that the page does not know")
    choices = {}
    for name in names:
        control = CONTROLS[name]
        # A user may type 2.0, as an experiment file has it.
        value = given.get(name, DEFAULTS[name]).removesuffix(".0")
        _require_offered(control.label, value, control.allowed)
        choices[name] = value
    return choices
