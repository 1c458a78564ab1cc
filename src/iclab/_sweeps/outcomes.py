"""This module defines the outcome of a cell, and the JSON in which a folder keeps it.

docs/formats.md describes that JSON under "A sweep's folder".
"""

import json
import math
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from iclab import __version__
from iclab._support import checks
from iclab._support.caveats import code_of
from iclab._support.errors import DivergenceError, InputError
from iclab._support.records import Record, plain
from iclab._sweeps.cells import AnswersByRole, Cell, answers_of, reason_of
from iclab._sweeps.columns import ERROR_COLUMNS
from iclab._sweeps.identity import FORMAT_VERSION, Identity
from iclab._sweeps.methods.swept import NamedValues

# An outcome notes the versions of those of these libraries that are loaded.
_LIBRARIES = ("numpy", "scipy", "jax", "equinox", "optax")
# These fields are stored beside the identity, and must have these types.
_STORED_TYPES: dict[str, Any] = {
    "label": str,
    "varied": dict,
    "sweep": str,
    "answers": dict,
    "fit": str | None,
    "result": dict | None,
    "failure": str | None,
    "diverged": bool,
    "seconds": int | float | None,
    "versions": dict,
}


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """An outcome is what came of a cell, which is either a result or a failure.

    Attributes:
        identity: The cell's own, as are `label`, `varied` and `sweep`.
        answers: What the user's objects in the cell answered to their probes.
        fit: The name that the cell's fit has in `models/`, if it is ever kept there.
        result: The columns that the method returned.
        failure: The reason why there is no result.
        diverged: Whether the error on the test is not finite.
        seconds: The time that the result took.
        versions: The versions of iclab, of Python and of the libraries.
        unsaved: The reason why the folder could not take the outcome, if it could not.
        digests: Digests, by name, of other things that told the user's objects from
            their later states. They are never stored: see `upgrade.py`.
        replaced_by: Settings with which a later revision answers the same question.
            They are never stored either.
        has_current_fingerprints: Whether a user's unchanged code would get the same
            fingerprints today. This is not stored either.
    """

    identity: Identity
    label: str
    varied: NamedValues
    sweep: str
    answers: AnswersByRole
    fit: str | None = None
    result: NamedValues | None = None
    failure: str | None = None
    diverged: bool = False
    seconds: float | None = None
    versions: Mapping[str, str]
    unsaved: str | None = None
    digests: Mapping[str, str | None] = field(default_factory=dict)
    replaced_by: Mapping[str, Any] = field(default_factory=dict)
    has_current_fingerprints: bool = True

    def to_json(self) -> str:
        """Return the text of the outcome's file."""
        document: NamedValues = {"format_version": FORMAT_VERSION, **self.identity}
        document |= {name: getattr(self, name) for name in _STORED_TYPES}
        return json.dumps(document, allow_nan=False) + "\n"

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Outcome":
        """Return the outcome in a parsed file of the current format.

        Raises:
            KeyError: If a part of the document is missing.
            TypeError: If a part has the wrong type.
        """
        for name, wanted in _STORED_TYPES.items():
            if not isinstance(document[name], wanted):
                raise TypeError(f"{name} has the wrong type")
        if document["failure"] is None:
            _check_stored_result(document["result"])
        _check_stored_answers(document["answers"])
        identity = {name: document[name] for name in Identity.__annotations__}
        stored = {name: document[name] for name in _STORED_TYPES}
        return cls(identity=cast(Identity, identity), **stored)


def _check_stored_result(result: NamedValues) -> None:
    if not isinstance(result["warnings"], list):
        raise TypeError("the warnings are no list")
    for name in ERROR_COLUMNS:
        if not isinstance(result.get(name), int | float | None):
            raise TypeError(f"{name} is no number")


def _check_stored_answers(answers: AnswersByRole) -> None:
    for numbers in answers.values():
        if numbers is None:
            continue
        if not all(isinstance(each, int | float) for each in numbers):
            raise TypeError("an answer is no number")


def succeeded(cell: Cell, returned: object, seconds: float) -> Outcome:
    """Return the outcome of a cell whose method returned a result."""
    return _outcome(
        cell,
        result=_columns(returned),
        diverged=_has_infinite_error(returned),
        seconds=round(seconds, 6),
    )


def failed(cell: Cell, cause: Exception | str) -> Outcome:
    """Return the outcome of a cell that failed, with an error or for a given reason."""
    if isinstance(cause, str):
        return _outcome(cell, failure=cause)
    diverged = isinstance(cause, DivergenceError)
    return _outcome(cell, failure=reason_of(cause), diverged=diverged)


def _outcome(cell: Cell, **fields: Any) -> Outcome:
    """Return an outcome with these fields, and with all that the cell itself says."""
    versions = {"iclab": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        version = getattr(sys.modules.get(name), "__version__", None)
        if version:
            versions[name] = version
    return Outcome(
        identity=cell.identity,
        label=cell.label,
        varied=cell.varied,
        sweep=cell.sweep,
        answers=answers_of(cell.behaviours),
        versions=versions,
        **fields,
    )


def _has_infinite_error(returned: object) -> bool:
    """Tell whether a result's ICL error is infinite, which strict JSON cannot say."""
    if isinstance(returned, Mapping):
        return bool(returned.get("icl_error") == math.inf)
    return bool(getattr(returned, "icl_error", None) == math.inf)


def _columns(returned: object) -> NamedValues:
    """Return what a method returned as plain columns, or refuse it."""
    if isinstance(returned, Record):
        return returned.to_dict()
    if not isinstance(returned, Mapping) or not all(
        isinstance(name, str) for name in returned
    ):
        raise InputError(
            f"run returned {checks.shown(returned)}: "
            "return a dict, as {'icl_error': 0.5}"
        )
    columns = plain({**returned, **_warning_columns(returned)})
    for name in ERROR_COLUMNS:
        if columns.get(name) is not None:
            subject = f"the {name} that run returned"
            columns[name] = checks.number(subject, columns[name])
    try:
        return json.loads(json.dumps(columns))
    except TypeError as error:
        raise InputError(
            f"run returned what cannot be stored ({error}): return numbers and text"
        ) from None


def _warning_columns(returned: Mapping[str, Any]) -> NamedValues:
    """Return a result's warnings as a list of texts and a list of their codes."""
    warnings = returned.get("warnings", [])
    warnings = [warnings] if isinstance(warnings, str) else list(warnings)
    codes = returned.get("warning_codes")
    if not codes:
        codes = [code_of(warning) for warning in warnings]
    return {"warnings": [str(each) for each in warnings], "warning_codes": codes}
