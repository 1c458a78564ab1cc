"""This module gives rows their error above the Bayes floor.

The floor depends only on the test. Where its formula is rough, only `theory` and the
trained models sample it, so the other methods take the floor of a `theory` beside them.
"""

import math
from collections.abc import Sequence
from typing import Any

from iclab._sweeps.identity import Identity, is_outdated
from iclab._sweeps.methods.predictor import PredictorMethod
from iclab._sweeps.methods.simulation import SimulationMethod
from iclab._sweeps.methods.swept import NamedValues
from iclab._sweeps.methods.theory import TheoryMethod

_BORROWING_KINDS = (SimulationMethod.kind, PredictorMethod.kind)


def add_excess_errors(
    rows: Sequence[NamedValues], identities: Sequence[Identity]
) -> None:
    """Add `excess_error` and its standard error to the cells' rows, in place."""
    pairs = list(zip(rows, identities, strict=True))
    sampled_floors = {}
    for row, identity in pairs:
        is_lender = identity["kind"] == TheoryMethod.kind and not is_outdated(identity)
        if is_lender and row.get("bayes_source") == "simulation":
            floor = {name: row.get(name) for name in ("bayes_error", "bayes_stderr")}
            sampled_floors[_test_of(identity)] = floor
    for row, identity in pairs:
        lacks_floor = identity["kind"] in _BORROWING_KINDS and "bayes_error" not in row
        if lacks_floor and sampled_floors:
            row |= sampled_floors.get(_test_of(identity), {})
        row |= _excess_columns(row)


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
