"""This module looks at a series' two ends: before its launch, and after its last value.

The section "Events" of docs/backtest-methods.md says what becomes of the rows there.
"""

import shlex
from collections.abc import Collection

import numpy as np

from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import counted, listed
from iclab._tables.measurements import Measurements

LATE_LAUNCH = Caveat(
    "late-launch",
    "The target stands still at first, so the rows before its launch are left out.",
    "Nothing, if those rows say nothing about the future.",
)

# The rows before a launch are left out if they are at least this many, and this share
# of the record. A shorter wait leaves the first half enough to learn from.
_SHORTEST_WAIT = 4
_SHARE_OF_RECORD = 0.25
# This share of the values on either side of a launch may look like the other side.
_STRAY_SHARE = 0.05
# A forecast needs this many values, so some rows before a very late launch are kept.
_FEWEST_VALUES = 6


def from_launch(series: Measurements) -> Measurements:
    """Return the series with its target blank until it first moves, if that is late."""
    target = str(series.target)
    values = series.columns[target]
    steps = np.flatnonzero(np.isfinite(values))
    has_moved = values[steps] != values[steps[0]]
    # One stray value in a record that stands still above 0 is an outlier.
    if has_moved.sum() == 1 and values[steps[0]] != 0:
        return series
    wait = _wait(has_moved)
    if wait < max(_SHORTEST_WAIT, _SHARE_OF_RECORD * len(steps)):
        return series
    skipped = min(wait, len(steps) - _FEWEST_VALUES)
    if skipped <= 0:
        return series

    launch = series.axis.name_steps(steps[wait : wait + 1])
    text = (
        f"{target} hardly leaves {values[steps[0]]:g} until {launch}, so its first "
        f"{counted(skipped, 'value')} are left out"
    )
    # The other columns are blanked too, so that the target is not mostly missing.
    columns = {name: each.copy() for name, each in series.columns.items()}
    for each in columns.values():
        each[: steps[skipped]] = np.nan
    warnings = (*series.warnings, LATE_LAUNCH(text))
    return series._replace(columns=columns, warnings=warnings)


def _wait(has_moved: np.ndarray) -> int:
    """Return how many values come before the launch.

    `has_moved` marks those that differ from the first. A few of them, such as trial
    sales, may come before the launch if nearly all after it do.
    """
    first = int(has_moved.argmax())
    lead_of_still = np.cumsum(np.where(has_moved, -1, 1))
    wait = int(lead_of_still.argmax()) + 1
    is_clean_cut = (
        wait <= len(has_moved) - _FEWEST_VALUES
        and has_moved[:wait].mean() <= _STRAY_SHARE
        and has_moved[wait:].mean() >= 1 - _STRAY_SHARE
    )
    if is_clean_cut:
        return wait
    # A move that is undone at once keeps the value before it, so that it is a label.
    is_undone = not has_moved[first : first + 2].all()
    return first - 1 if is_undone else first


def require_known(series: Measurements, known: Collection[str], lateness: int) -> None:
    """Refuse values in the rows to forecast that a forecast would pass over.

    A forecast from the target's last value reads later values only in the `known`
    columns, and in the `lateness` rows whose targets are still on their way.

    Raises:
        InputError: If another column has a value in a later row.
    """
    target = str(series.target)
    last_step = np.flatnonzero(np.isfinite(series.columns[target]))[-1]
    first_unread = last_step + lateness + 1
    unread = [
        name
        for name, values in series.columns.items()
        if name not in known and np.isfinite(values[first_unread:]).any()
    ]
    if not unread:
        return
    sources = [
        source
        for source, names in series.features.items()
        if any(name in unread for name in names)
    ]
    has_value = np.isfinite(series.columns[unread[0]][first_unread:])
    rows = series.axis.name_steps(first_unread + np.flatnonzero(has_value))
    example = shlex.quote(sources[0])
    raise InputError(
        f"the rows after the last value of {target} have values of {listed(sources)}, "
        f"as on {rows}: give --known {example} if such values are known in advance, so "
        f"that the forecast uses them. If not, blank them, or give --exclude {example}"
    )
