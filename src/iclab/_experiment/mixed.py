"""Stand in for the settings of a mixture, among the settings that decide a result."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from iclab._experiment import spelling
from iclab._support.files import DIGEST_LENGTH

# Weights count as equal if they share this many digits. Summing them in another order,
# as after saving and loading, changes only later ones.
_WEIGHT_DIGITS = 10

_LONGEST_LABEL = 60  # A mixture with a longer spelling is known by its digest.


@dataclass(frozen=True)
class Mixed(spelling.Composite):
    """This marks a setting that differs between components, and lists each's value."""

    values: tuple[Any, ...] = field(hash=False)

    def label(self) -> str:
        return "mixed"


@dataclass(frozen=True)
class MixtureContent(spelling.Composite):
    """This class tells a mixture from all others, however it was given.

    Attributes:
        names: The settings that differ between the components.
        rows: Each component's values of those settings.
        weights: Each component's probability.
    """

    names: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...] = field(hash=False)
    weights: tuple[float, ...]

    def label(self) -> str:
        is_weighted = len(set(self.weights)) > 1
        items = []
        for row, weight in zip(self.rows, self.weights, strict=True):
            parts = [*row, weight] if is_weighted else row
            items.append("/".join(str(spelling.label(part)) for part in parts))
        name = "+".join([*self.names, "weight"] if is_weighted else self.names)
        text = f"{name}={','.join(items)}"
        if len(text) <= _LONGEST_LABEL:
            return text
        digest = hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]
        return f"{name} ({len(items)} components)#{digest}"


def mixture_content(
    contents: Sequence[Mapping[str, Any]], weights: Sequence[float]
) -> dict[str, Any]:
    """Return a mixture's resolved settings, given those of its distinct components."""
    content = dict(contents[0])
    differing = {}
    for name, first in contents[0].items():
        values = tuple(each[name] for each in contents)
        if any(value is not first and value != first for value in values):
            differing[name] = values
            content[name] = Mixed(values)
    if differing:
        content["mix"] = MixtureContent(
            names=tuple(differing),
            rows=tuple(zip(*differing.values(), strict=True)),
            weights=tuple(float(f"{each:.{_WEIGHT_DIGITS}g}") for each in weights),
        )
    return content


def values_of(value: Any) -> tuple[Any, ...]:
    """Return each component's value of a mixed setting, or else the one value."""
    return value.values if isinstance(value, Mixed) else (value,)
