"""Read one kind of object, such as a kernel, from any form in which it may be given.

A built-in kind is spelled `NAME`, `NAME:PARAMETER` or `NAME:FILE`, and any further
parameters follow after more colons. Some catalogues also take an array, or a weighted
sum that is spelled `A@WEIGHT+B@WEIGHT`.
"""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.references import is_reference

OWN_PREFIX = "own:"  # The label of a user's own object begins with this.

# A term of a weighted sum is an object and its weight.
Term = tuple[Any, float]

# A weight follows the last @, unless that lies within a path.
_WEIGHTED = re.compile(r"(?P<text>.*)@(?P<weight>[^@/\\]*)", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class Absent:
    """This stands for a user's own object that a file only names.

    Opening a file never runs code, so the user has to give the object again.
    """

    label: str


class _SpelledTerm(NamedTuple):
    """This is one term of a sum as it was written, with None for no weight."""

    text: str
    weight: str | None


def parameter_fields(kind: Any) -> list[dataclasses.Field[Any]]:
    """Return the fields that a dataclass takes as arguments."""
    return [field for field in dataclasses.fields(kind) if field.init]


def _split_name(text: str) -> tuple[str, str]:
    """Return what stands before the first colon, and what follows it."""
    name, _, argument = text.partition(":")
    return name.strip(), argument.strip()


@dataclasses.dataclass(frozen=True, eq=False)
class Catalogue:
    """This class lists the built-in kinds of one thing, and reads any form of it.

    Attributes:
        what: The thing's name in messages.
        base: The class, or the union of classes, that its values belong to.
        kinds: The class for each name. Each of its fields follows a colon.
        readers: For each name that a file follows, how to make the object from it.
        from_array: How to make the object that an array stands for, if there is one.
        from_terms: How to make a weighted sum, if the thing can be summed.
        keeps_own: Whether a user's own class stays an object. No array can stand for
            it then, so a file only names it.
    """

    what: str
    base: Any
    kinds: Mapping[str, type]
    readers: Mapping[str, Callable[[Path], Any]] = dataclasses.field(
        default_factory=dict
    )
    from_array: Callable[[Any], Any] | None = None
    from_terms: Callable[[Sequence[Term]], Any] | None = None
    keeps_own: bool = False

    def form(self, name: str) -> str:
        """Return a kind as help shows it, such as `exponential:LENGTH`."""
        if name in self.readers:
            return f"{name}:FILE"
        fields = parameter_fields(self.kinds[name])
        parts = [f":{field.name.upper()}" for field in fields]
        optional = [f"[{part}]" for part in parts[1:]]
        return "".join([name, *parts[:1], *optional])

    @property
    def forms(self) -> str:
        """All the kinds, as help shows them."""
        return ", ".join(map(self.form, self.kinds))

    def read(self, value: Any) -> Any:
        """Return the object that the value is, spells, or holds the numbers of."""
        if isinstance(value, self.base):
            return value
        if self.keeps_own and isinstance(value, Absent):
            return value
        if isinstance(value, str):
            return self._parse(value)
        if isinstance(value, type) and issubclass(value, self.base):
            raise InputError(
                f"the {self.what} is a class: pass an instance, {value.__name__}(...)"
            )
        if self.from_array and (isinstance(value, list | tuple) or np.ndim(value) > 0):
            return self.from_array(value)

        forms = f"{self.forms}, an array" if self.from_array else self.forms
        module = next(iter(self.kinds.values())).__module__
        raise InputError(
            f"{checks.shown(value)} is no {self.what}: give one of {forms}, "
            f"or an instance of a class of {module}"
        )

    def anchored(self, text: str, folder: Path) -> str:
        """Return the text with each file that it names looked for in `folder`."""
        terms = []
        for term, weight in self._split_terms(text, folder):
            name, path = _split_name(term)
            if path and name.lower() in self.readers:
                term = f"{name}:{folder / path}"
            terms.append(term if weight is None else f"{term}@{weight}")
        return "+".join(terms)

    def _parse(self, text: str) -> Any:
        if self.keeps_own and text.startswith(OWN_PREFIX):
            return Absent(text)
        terms = self._split_terms(text, Path())
        is_lone_term = len(terms) == 1 and terms[0].weight is None
        if self.from_terms is None or is_lone_term:
            return self._parse_term(text)
        weights = [_read_weight(term.weight) for term in terms]
        parts = [self._parse_term(term.text) for term in terms]
        return self.from_terms(list(zip(parts, weights, strict=True)))

    def _split_terms(self, text: str, folder: Path) -> list[_SpelledTerm]:
        """Split a sum into its terms. The name of a file that exists is never split."""
        name, path = _split_name(text)
        names_a_file = name.lower() in self.readers and os.path.isfile(folder / path)
        if self.from_terms is None or names_a_file:
            return [_SpelledTerm(text, None)]

        # A plus starts a term only before a kind's name, and so not in 1e+3.
        any_name = "|".join(self.kinds)
        plus = rf"\+(?=\s*(?:{any_name})\s*(?:[:@+]|$))"
        terms = []
        for part in re.split(plus, text, flags=re.IGNORECASE):
            match = _WEIGHTED.fullmatch(part)
            if match:
                terms.append(_SpelledTerm(match["text"], match["weight"]))
            else:
                terms.append(_SpelledTerm(part, None))
        return terms

    def _parse_term(self, text: str) -> Any:
        """Return the object for `NAME`, `NAME:PARAMETER` or `NAME:FILE`."""
        name, argument = _split_name(text)
        if is_reference(text, self.kinds):
            raise InputError(
                f"{checks.unknown(self.what, name, self.kinds)}. Only a flag may name "
                "package.module:name, since a file never runs code; in Python, pass "
                "the object itself"
            )
        name = checks.choice(self.what, name, self.kinds)
        if name in self.readers:
            if argument:
                return self.readers[name](Path(argument))
        else:
            kind = self.kinds[name]
            defaults = [field.default for field in parameter_fields(kind)]
            arguments = argument.split(":")
            if argument and len(arguments) <= len(defaults):
                return kind(*arguments)
            if not argument and dataclasses.MISSING not in defaults:
                return kind()
        raise InputError(
            f"write the {self.what} {checks.shown(text)} as {self.form(name)}"
        )


def _read_weight(text: str | None) -> float:
    if text is None:
        return 1.0
    return checks.number("the weight after @", text, 0, checks.MAX_SCALE)
