"""This module gives rows their error above the Bayes floor.

The floor depends only on the test. Where it has to be sampled, rows with the same test
share the most precise sample, so that their errors above it can be compared.
"""

import math
from collections.abc import Sequence
from typing import Any

from iclab._sweeps.identity import Identity, is_outdated
from iclab._sweeps.methods.predictor import PredictorMethod
from iclab._sweeps.methods.simulation import SimulationMethod
from iclab._sweeps.methods.swept import NamedValues

_BORROWING_KINDS = (SimulationMethod.kind, PredictorMethod.kind)
_FLOOR_COLUMNS = ("bayes_error", "bayes_stderr")
# A row keeps its own sample unless another has under this share of its standard error.
# Among samples of one size, the one that looks most precise tends to be the lowest.
_MUCH_MORE_PRECISE = 0.7


def add_excess_errors(
    rows: Sequence[NamedValues], identities: Sequence[Identity]
) -> None:
    """Add `excess_error` and its standard error to the cells' rows, in place."""
    pairs = list(zip(rows, identities, strict=True))
    best_floors: dict[frozenset[tuple[str, Any]], NamedValues] = {}
    for row, identity in pairs:
        if row.get("bayes_stderr") is None or is_outdated(identity):
            continue
        test = _test_of(identity)
        if test not in best_floors or _is_more_precise(row, best_floors[test]):
            best_floors[test] = {name: row[name] for name in _FLOOR_COLUMNS}
    for row, identity in pairs:
        best = best_floors.get(_test_of(identity)) if best_floors else None
        if best is not None and _takes_floor(row, identity, best):
            row |= best
        row |= _excess_columns(row)


def _is_more_precise(floor: NamedValues, other: NamedValues) -> bool:
    return floor["bayes_stderr"] < _MUCH_MORE_PRECISE * other["bayes_stderr"]


def _takes_floor(row: NamedValues, identity: Identity, best: NamedValues) -> bool:
    """Say whether a row should take the best sample of its floor from another row."""
    if row.get("bayes_stderr") is not None:
        return _is_more_precise(best, row)
    return identity["kind"] in _BORROWING_KINDS and "bayes_error" not in row


def _test_of(identity: Identity) -> frozenset[tuple[str, Any]]:
    """Return the settings that decide a cell's test prompts."""
    labels = identity["experiment"]
    test = {key: labels[key] for key in labels if key.startswith("test_")}
    test["dim"] = labels["dim"]
    test["control"] = identity["settings"].get("test_control_length")
    return frozenset(test.items())


def _excess_columns(row: NamedValues) -> NamedValues:
    """Return the error above the floor, if the row has both.

    Its standard error takes the two as independent.
    """
    error = row["icl_error"]
    floor = row.get("bayes_error")
    if error is None or not isinstance(floor, int | float) or "excess_error" in row:
        return {}
    columns = {"excess_error": error - floor}
    stderrs = [row["icl_stderr"], row.get("bayes_stderr")]
    known = [each for each in stderrs if isinstance(each, int | float)]
    if known:
        columns["excess_stderr"] = math.hypot(*known)
    return columns
