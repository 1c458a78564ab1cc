"""This module chooses the columns that serve as features, and says why others do not.

See the section "Columns" of docs/files.md.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import counted, listed
from iclab._tables.categories import indicators
from iclab._tables.meanings import read_measurements, require_read_target
from iclab._tables.missing import blank_codes, unread_cell_notes
from iclab._tables.names import default_name
from iclab._tables.options import PERIODS, ReadOptions
from iclab._tables.sheets import Column, Columns, Sheet
from iclab._tables.times.evidence import TimeRole

DROPPED_COLUMNS = Caveat(
    "dropped-columns",
    "Columns that may have been meant as measurements were left out.",
    "Mend their cells, or name them in `--columns`.",
)

_DIGIT = re.compile(r"\d")

# A target that is unusable for one of these reasons may have a further remedy.
_OTHER_REMEDIES = {
    "constant": ", or add up the rows of each day with --sum-by day",
    "empty": ". If it holds a workbook's formulas, open and save that in Excel first",
}


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """This class holds what each column of a table is for, by the columns' names.

    Attributes:
        target: The column to predict, if there is one.
        asked: The columns that the user wants as features, the target included.
        only_asked: Whether the user wants no other features.
        excluded: The columns that the user does not want.
        keys: The columns that name the series.
        times: The role of each column that tells the time.
    """

    target: str | None
    asked: list[str]
    only_asked: bool
    excluded: list[str]
    keys: list[str]
    times: dict[str, TimeRole]


class FeatureChoice(NamedTuple):
    """This class holds a table's features, with an account of its other columns.

    Attributes:
        columns: The features, with a value for each row of the table.
        by_source: The names of the features that each column of the table gave.
        asked: The names of the features that come from columns the user asked for.
        dropped: The reason why each column or feature is left out.
        notes: The warnings.
    """

    columns: Columns
    by_source: dict[str, list[str]]
    asked: set[str]
    dropped: dict[str, str]
    notes: list[str]


class _Conversion(NamedTuple):
    """This class holds what became of some columns when they were turned into numbers.

    Attributes:
        columns: The features.
        by_source: The names of the features that each column of the table gave.
        unread: The cells of text in each column of numbers, as a mask.
        unusable: The reason why each column of text gave no feature.
    """

    columns: Columns
    by_source: dict[str, list[str]]
    unread: dict[str, np.ndarray]
    unusable: dict[str, str]


def choose_features(
    table: Sheet, roles: ColumnRoles, options: ReadOptions
) -> FeatureChoice:
    """Return the features of a table. Refuse it if none is left, or not the target."""
    names = table.value_names()
    unwanted = _unwanted(names, roles)
    wanted = [name for name in names if name not in unwanted]
    measured = [name for name in wanted if name not in roles.times]
    table = table.with_text(name for name in measured if table.columns[name].is_text())
    table, word_notes = read_measurements(table, measured, roles.asked, options.replace)
    converted = _as_numbers(table, wanted, roles)
    if roles.target in converted.unread and roles.target in measured:
        require_read_target(table, roles.target)
    asked = {feature for name in roles.asked for feature in converted.by_source[name]}
    columns, code_notes = blank_codes(converted.columns, options.missing)
    unusable = converted.unusable | too_empty(columns, asked)
    counts_rows = options.sum_by in PERIODS or options.absent == "zero"
    if counts_rows and roles.target and unusable.get(roles.target) == "constant":
        # A column of ones varies once it is added up, or has zeros between.
        del unusable[roles.target]

    reasons = unusable | unwanted
    dropped = {name: reasons[name] for name in (*names, *columns) if name in reasons}
    if roles.target in dropped:
        reason = dropped[roles.target]
        raise InputError(
            f"the target {roles.target} is {reason}: choose a column of numbers that "
            f"vary{_OTHER_REMEDIES.get(reason, '')}"
        )
    columns = {name: values for name, values in columns.items() if name not in dropped}
    require_columns(len(columns), dropped)

    missed = {
        name: reason
        for name, reason in unusable.items()
        if name in roles.asked or not _will_not_be_missed(table, name, reason)
    }
    unread = {name: mask for name, mask in converted.unread.items() if name in columns}
    return FeatureChoice(
        columns=columns,
        by_source=converted.by_source,
        asked=asked,
        dropped=dropped,
        notes=[
            *left_out(missed),
            *word_notes,
            *code_notes,
            *unread_cell_notes(table, unread),
        ],
    )


def _unwanted(names: list[str], roles: ColumnRoles) -> dict[str, str]:
    """Return the reason for each column that is no feature, whatever it holds."""
    unasked = {}
    if roles.only_asked:
        unasked = dict.fromkeys(names, "not among the columns asked for")
    unasked |= {name: role.reason for name, role in roles.times.items()}
    reasons = {name: why for name, why in unasked.items() if name not in roles.asked}
    reasons |= dict.fromkeys(roles.excluded, "excluded")
    reasons |= dict.fromkeys(roles.keys, "names the series")
    return reasons


def _as_numbers(table: Sheet, names: list[str], roles: ColumnRoles) -> _Conversion:
    """Return the named columns as features, where a column may give several or none."""
    columns: Columns = {}
    by_source: dict[str, list[str]] = {name: [] for name in table.columns}
    unread = {}
    unusable = {}
    for name in names:
        column = table.columns[name]
        if name in roles.times and column.is_text():
            # The user has asked for the time as a feature.
            times = roles.times[name].values
            column = Column(times, unread=np.zeros(len(times), bool))
        features = indicators(name, column, is_target=name == roles.target)
        if not features:
            reason = _why_text(table, name, column, is_asked=name in roles.asked)
            if reason is not None:
                unusable[name] = reason
                continue
            features = {name: column.values}
            unread[name] = column.unread
        columns |= features
        by_source[name] = list(features)
    return _Conversion(
        columns=columns, by_source=by_source, unread=unread, unusable=unusable
    )


def _why_text(table: Sheet, name: str, column: Column, is_asked: bool) -> str | None:
    """Return why a column cannot serve, if most of its cells are text.

    A column that the user asked for serves if it has any number, and is refused if not.
    """
    numbers = np.isfinite(column.values).sum()
    if column.is_category and numbers and not is_asked:
        return "codes of too many categories; --columns reads them as numbers"
    unread_rows = np.flatnonzero(column.unread)
    has_enough_numbers = numbers > (0 if is_asked else len(unread_rows))
    if has_enough_numbers or not len(unread_rows):
        return None
    example = checks.shown(column.text(unread_rows[0]))
    if is_asked:
        row = table.name_rows(unread_rows[:1])
        raise InputError(
            f"column {name} holds no numbers ({example} on {row}): "
            "choose another, check --decimal, or give its words numbers with --replace"
        )
    what = "mostly text" if numbers else "text"
    return f"{what}, such as {example}"


def too_empty(columns: Columns, asked: Collection[str]) -> dict[str, str]:
    """Return the reason for each column that says nothing, or would cost most rows.

    A column that the user `asked` for is kept however many gaps it has.
    """
    reasons = {}
    counts = {}
    for name, values in columns.items():
        known = values[~np.isnan(values)]
        if not len(known):
            reasons[name] = "empty"
        elif known.min() == known.max():
            reasons[name] = "constant"
        else:
            counts[name] = len(known)
    fullest = max(counts.values(), default=0)
    for name, count in counts.items():
        if count < fullest / 2 and name not in asked:
            missing_share = 1 - count / len(columns[name])
            reasons[name] = f"{missing_share:.0%} missing; --columns keeps it"
    return reasons


def _will_not_be_missed(table: Sheet, name: str, reason: str) -> bool:
    """Return whether a column is plain words, or has neither a name nor a value."""
    # The reason for a column of text quotes one of its cells.
    if reason.startswith("text") and not _DIGIT.search(reason):
        return True
    if reason != "empty" or name not in table.columns:
        return False
    place = list(table.columns).index(name) + 1
    return name == default_name(place)


def _listed_reasons(reasons: dict[str, str]) -> str:
    return listed(f"{name} ({reason})" for name, reason in reasons.items())


def left_out(reasons: dict[str, str]) -> list[str]:
    """Return a warning that these columns were left out, if there are any."""
    if not reasons:
        return []
    count = counted(len(reasons), "column")
    return [DROPPED_COLUMNS(f"left out {count}: {_listed_reasons(reasons)}")]


def require_columns(count: int, dropped: dict[str, str]) -> None:
    """Refuse a table that has no column left, with the reason for each dropped one."""
    if count:
        return
    cause = "no column is left to analyse"
    if dropped:
        cause += f": {_listed_reasons(dropped)}"
    raise InputError(
        f"{cause}. Give columns of numbers that vary; --columns overrides the choice"
    )
