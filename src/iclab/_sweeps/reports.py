"""This module words what a sweep has to say besides its rows."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from iclab._experiment import spelling
from iclab._support.caveats import Caveat
from iclab._support.files import PathLike
from iclab._sweeps.cells import Cell, place_in_words
from iclab._sweeps.recognition import users_settings

NOT_REUSED = Caveat(
    "not-reused",
    "A change to your object could not be noticed, so later sweeps compute its cells "
    "again.",
    "Give your object an attribute `version`.",
)
# Only this many kinds of warning or failure are listed, so that they fit on a screen.
_MAX_KINDS = 8

# This holds, for each kind of message, the rows that have it with their own wording.
_Messages = dict[str, list[tuple[Mapping[str, Any], str]]]


class SweepWarning(RuntimeWarning):
    """This warning passes on the warnings and failures of a sweep's cells.

    It also says what a sweep could not use.
    """


def unread_warnings(names: Iterable[str]) -> list[str]:
    """Return a warning for each option or key that no method reads."""
    return [
        f"{name} has no effect, since none of the methods reads it: "
        "leave it out, or add one that does"
        for name in names
    ]


def reuse_warnings(cells: Iterable[Cell]) -> list[str]:
    """Return a warning for each object whose stored cells no later sweep can reuse."""
    names = []
    for cell in cells:
        for role, behaviour in cell.behaviours.items():
            if not behaviour.is_checkable and cell.failure is None:
                names.append(_name_of_object(cell, role))
    return [_reuse_warning(name) for name in dict.fromkeys(names)]


def _reuse_warning(name: str) -> str:
    return NOT_REUSED(
        f"the cells of {name} are stored, but a later sweep computes them again, since "
        "it could not notice a change: give it an attribute `version`, and change that "
        "whenever its results would change"
    )


def _name_of_object(cell: Cell, role: str) -> str:
    if role == "method":
        return cell.name
    if role == "versus":
        return spelling.named(cell.identity["settings"]["versus"])
    labels = cell.identity["experiment"]
    if role in labels:
        return spelling.named(labels[role])
    in_mixture = users_settings(cell.experiment, labels)
    return next(spelling.named(value) for own, value, _ in in_mixture if own == role)


def damage_report(folder: PathLike, damaged: list[str]) -> str:
    """Return the warning about the files of a folder that hold no cell."""
    return (
        f"{len(damaged)} damaged or foreign files in {folder} were left out, such as "
        f"{damaged[0]}: the sweep computes again any cell that it misses"
    )


def warnings_of(rows: Iterable[Mapping[str, Any]], varied: Sequence[str]) -> list[str]:
    """Return one message for each kind of warning in the rows."""
    kinds: _Messages = {}
    for row in rows:
        for text, code in zip_longest(row["warnings"], row["warning_codes"]):
            kind = text if code is None else code
            kinds.setdefault(kind, []).append((row, text))
    return _summary(kinds, varied)


def failures_of(rows: Iterable[Mapping[str, Any]], varied: Sequence[str]) -> list[str]:
    """Return one message for each distinct failure in the rows."""
    kinds: _Messages = {}
    for row in rows:
        if row["failure"]:
            kinds.setdefault(row["failure"], []).append((row, row["failure"]))
    return _summary(kinds, varied)


def _summary(kinds: _Messages, varied: Sequence[str]) -> list[str]:
    """Return the commonest kinds, each in the words of the first row that has it."""
    messages = []
    for cases in sorted(kinds.values(), key=len, reverse=True)[:_MAX_KINDS]:
        row, text = cases[0]
        place = place_in_words({key: row.get(key) for key in (*varied, "method")})
        if len(cases) > 1:
            place += f" and {len(cases) - 1:,} more"
        messages.append(f"at {place}: {text}")
    if len(kinds) > _MAX_KINDS:
        messages.append(
            f"and {len(kinds) - _MAX_KINDS:,} other kinds, "
            "which the rows hold (--json, --export)"
        )
    return messages
