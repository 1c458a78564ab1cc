"""This module lists every cell that sweeps have stored in a folder."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from iclab._experiment.parameters import parameters
from iclab._experiment.settings import MIX_KEYS, SETTINGS
from iclab._support import files
from iclab._support.errors import InputError
from iclab._sweeps.columns import telling_apart
from iclab._sweeps.excess import add_excess_errors
from iclab._sweeps.identity import (
    MIXED_LABEL,
    is_outdated,
    key_of,
    question_by_name,
    question_of,
)
from iclab._sweeps.learning_curves import curves_in_folder
from iclab._sweeps.methods.training import TrainingMethod
from iclab._sweeps.outcomes import Outcome
from iclab._sweeps.stopping import CHOSEN_COLUMNS
from iclab._sweeps.store import Store
from iclab._sweeps.table import RATIOS, Row, make_row, shorten_labels


class StoredRows(NamedTuple):
    """This class holds what a folder has.

    Attributes:
        rows: A row for each cell.
        varied: The keys that tell the rows apart.
        damaged: The files that hold no cell.
    """

    rows: list[Row]
    varied: list[str]
    damaged: list[str]


def stored_rows(folder: files.PathLike) -> StoredRows:
    """Return the rows of a folder, without outdated ones that have been replaced."""
    store = Store(folder)
    outcomes, damaged = store.everything()
    is_under_way = (store.folder / "slurm").is_dir() or store.fits.checkpoints.is_dir()
    if not (outcomes or damaged or is_under_way):
        raise InputError(
            f"{folder} holds no sweep: give the folder that `iclab sweep --out` wrote"
        )
    outcomes = _without_replaced(outcomes)
    behaviours = _behaviour_numbers(outcomes)
    models = {path.name: str(path) for path in store.fits.models.glob("*")}

    rows = []
    varied: dict[str, Any] = {}
    options: set[str] = set()
    for name, outcome in outcomes.items():
        row = _stored_row(name, outcome)
        if name in behaviours:
            row["behaviour"] = behaviours[name]
        if outcome.fit in models:
            row["model_folder"] = models[outcome.fit]
            _add_saved_curves(row, outcome)
        rows.append(row)
        varied |= outcome.varied
        options.update(outcome.identity["settings"])
    add_excess_errors(rows, [outcome.identity for outcome in outcomes.values()])
    if "control" in varied:
        rows = [{"control": False} | row for row in rows]
    _fill_unused_settings(rows)
    shorten_labels(rows)

    keys = _shown_keys(list(varied), rows)
    keys += _changed_between_sweeps(rows, outcomes.values(), keys)
    keys = telling_apart(rows, keys, sorted(options))
    order = (*keys, "method", "revision", "behaviour")
    rows.sort(key=lambda row: [_sortable(row.get(key)) for key in order])
    return StoredRows(rows=rows, varied=keys, damaged=damaged)


def _fill_unused_settings(rows: list[Row]) -> None:
    """Write "none" for a mixture or a rotation that only other rows have, in place."""
    for key in (*MIX_KEYS, "rotation", "test_rotation"):
        if any(key in row for row in rows):
            for row in rows:
                row.setdefault(key, "none")


def _add_saved_curves(row: Row, outcome: Outcome) -> None:
    """Give a trained cell that was stored without its curves those of its saved run."""
    identity = outcome.identity
    if identity["kind"] != TrainingMethod.kind or "curves" in row:
        return
    folder = Path(row["model_folder"])
    seeds = identity["settings"]["seeds"]
    curves = curves_in_folder(folder, identity["experiment"], seeds)
    if curves is not None:
        row["curves"] = curves


def _shown_keys(varied: list[str], rows: list[Row]) -> list[str]:
    """Return the varied keys that some row has, with a ratio in place of its size."""
    doubled = {size for ratio, (size, _) in RATIOS.items() if ratio in varied}
    return [
        key for key in varied if key not in doubled and any(key in row for row in rows)
    ]


def _changed_between_sweeps(
    rows: list[Row], outcomes: Iterable[Outcome], varied: list[str]
) -> list[str]:
    """Return the settings that each sweep of a method held fixed, but not alike.

    Their cells belong to different curves, even if the sweeps share no varied value.
    """
    sweeps: dict[tuple[str, str], list[Row]] = {}
    for row, outcome in zip(rows, outcomes, strict=True):
        sweeps.setdefault((row["method"], outcome.sweep), []).append(row)
    if len(sweeps) == len({method for method, _ in sweeps}):
        return []
    fixed = []
    for name in (*SETTINGS, *MIX_KEYS, *RATIOS, *CHOSEN_COLUMNS):
        counts = [len({row.get(name) for row in own}) for own in sweeps.values()]
        if max(counts) == 1:
            fixed.append(name)
    # A varied key explains the settings that follow from it.
    known = [key for key in varied if key in fixed or key.partition(".")[0] in fixed]
    summaries = [
        {name: own[0].get(name) for name in ("method", *fixed, *known)}
        for own in sweeps.values()
    ]
    return [key for key in telling_apart(summaries, known) if key not in varied]


def _sortable(value: object) -> tuple[float, str]:
    """Return a key that sorts numbers first, and then anything else as text."""
    if isinstance(value, int | float):
        return value, ""
    return math.inf, str(value)


def _stored_row(name: str, outcome: Outcome) -> Row:
    """Return an outcome's row, with every setting and what the folder knows of it."""
    identity = outcome.identity
    leading = dict(identity["experiment"])
    for key, label in identity["experiment"].items():
        if isinstance(label, str) and key in SETTINGS:
            leading |= _parameter_columns(key, label)
    leading |= outcome.varied
    leading["method"] = outcome.label

    row = make_row(leading, identity, name, outcome)
    row["revision"] = identity["revision"]
    row["outdated"] = is_outdated(identity)
    row["seconds"] = outcome.seconds
    row["iclab_version"] = outcome.versions.get("iclab")
    return row


@lru_cache(maxsize=4096)
def _parameter_columns(key: str, label: str) -> Row:
    """Return a column, such as `kernel.length`, for each parameter in a label.

    A stored label never makes iclab open a file or import a module.
    """
    catalogue = SETTINGS[key].catalogue
    if catalogue is None or label == MIXED_LABEL:
        return {}
    if any(mark in label.lower() for mark in ("#", *catalogue.readers)):
        return {}
    try:
        value = catalogue.read(label)
    except InputError:  # Only a later iclab knows this kind.
        return {}
    return {f"{key}.{name}": each for name, each in parameters(value).items()}


def _without_replaced(outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    """Leave out each outdated cell whose question a later revision has answered.

    Where a cell's fingerprints cannot be compared with today's, a user's objects in it
    count as those that have the same names.
    """
    outdated = [name for name in outcomes if is_outdated(outcomes[name].identity)]
    if not outdated:
        return outcomes
    newest: dict[str, int] = {}
    for outcome in outcomes.values():
        if outcome.result is None:
            continue
        questions = [question_of(outcome.identity)]
        if outcome.has_current_fingerprints:
            questions.append(question_by_name(outcome.identity))
        for question in questions:
            newest[question] = max(
                outcome.identity["revision"], newest.get(question, 0)
            )

    kept = dict(outcomes)
    for name in outdated:
        outcome = outcomes[name]
        answered_by = [newest.get(question, 0) for question in _questions_of(outcome)]
        if outcome.identity["revision"] < max(answered_by):
            del kept[name]
    return kept


def _questions_of(outcome: Outcome) -> list[str]:
    """Return the questions whose answers would replace an outdated outcome."""
    asked_again = outcome.identity.copy()
    asked_again["settings"] = {**outcome.identity["settings"], **outcome.replaced_by}
    identities = (outcome.identity, asked_again)
    questions = [question_of(identity) for identity in identities]
    if not outcome.has_current_fingerprints:
        questions += [question_by_name(identity) for identity in identities]
    return questions


def _observations(name: str, outcome: Outcome) -> dict[str, str | None]:
    """Return what an outcome shows of the state of the user's objects in it.

    A folder has two results under one key only if their answers to a probe differed,
    so the name of the outcome's file stands for those answers.
    """
    return {key_of(outcome.identity): name, **outcome.digests}


def _behaviour_numbers(outcomes: Mapping[str, Outcome]) -> dict[str, int]:
    """Number the behaviours of each method whose answers changed under one label.

    The cells of one sweep go together. They join the latest earlier behaviour that they
    do not contradict. The result has a number for each cell of such a method.
    """
    by_label: dict[str, dict[str, list[str]]] = {}
    for name, outcome in outcomes.items():
        if outcome.answers or outcome.digests:
            sweeps = by_label.setdefault(outcome.label, {})
            sweeps.setdefault(outcome.sweep, []).append(name)

    numbers: dict[str, int] = {}
    for sweeps in by_label.values():
        behaviours: list[dict[str, str | None]] = []
        own_numbers: dict[str, int] = {}
        for began in sorted(sweeps):
            seen: dict[str, str | None] = {}
            for name in sweeps[began]:
                seen |= _observations(name, outcomes[name])
            number = _place_among(behaviours, seen) + 1
            own_numbers |= dict.fromkeys(sweeps[began], number)
        if len(behaviours) > 1:
            numbers |= own_numbers
    return numbers


def _place_among(
    behaviours: list[dict[str, str | None]], seen: dict[str, str | None]
) -> int:
    """Add observations to the last behaviour that they fit, and return its index."""
    for index in reversed(range(len(behaviours))):
        known = behaviours[index]
        if all(known.get(name, value) == value for name, value in seen.items()):
            known.update(seen)
            return index
    behaviours.append(seen)
    return len(behaviours) - 1
