"""This module decides which rows of a sweep's table make which curve of which panel."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._experiment import sizes
from iclab._experiment.settings import SETTINGS
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.wording import cell_text
from iclab._sweeps.columns import (
    ERROR_COLUMNS,
    position_columns,
    setting_columns,
    telling_apart,
)
from iclab._sweeps.stopping import CHOSEN_COLUMNS, EARLY_STOPPED

if TYPE_CHECKING:
    import pandas as pd

# A picture with more parts than these could not be read, and is slow to draw.
MAX_CURVES = 300
MAX_PANELS = 36
_FIRST_METHODS = ("asymptotic", "theory", "finite-size", "simulate")
# A method without one of these results cannot take another method's.
_OWN_RESULTS = ("excess_error", "training_loss", "tokens_seen", "flops", "seconds")

# A group is the values of some keys, and the rows that have those values.
Group = tuple[dict[str, Any], "pd.DataFrame"]


@dataclass(frozen=True, kw_only=True)
class PlotLayout:
    """This class holds the rows to draw, and the part that each key plays.

    Attributes:
        table: The rows.
        x: The column along the bottom.
        along: The setting that a curve follows. It is `x`, unless that is a result.
        curves: The keys that tell one method's curves apart.
        panels: The keys that tell the panels apart.
    """

    table: "pd.DataFrame"
    x: str
    along: str
    curves: list[str]
    panels: list[str]


def is_numeric(column: "pd.Series") -> bool:
    """Tell whether a column holds numbers, and not text or truth values."""
    return column.dtype.kind in "iuf"


def plain_method(name: object) -> str:
    """Return a method's name without what says where it stopped or how old it is."""
    return str(name).removeprefix(EARLY_STOPPED).partition(" (")[0]


def is_trained(rows: "pd.DataFrame") -> bool:
    """Tell whether a method's rows are those of a trained model."""
    return "select" in rows and bool(rows["select"].notna().any())


def check_column(table: "pd.DataFrame", name: object) -> None:
    """Refuse a column that the table lacks, or that has several values in a row."""
    if name not in list(table.columns):
        raise checks.unknown("column", name, map(str, table.columns))
    column = table[name]
    if column.dtype == object and any(isinstance(each, list | dict) for each in column):
        raise InputError(
            f"{name} holds several values in a row, so it cannot be drawn: "
            "name another column"
        )


def levels(table: "pd.DataFrame", key: str) -> list[Any]:
    """Return a column's distinct values in the order in which they are drawn.

    A pandas `Categorical` has its own order. A setting's named values start with its
    default, so that this keeps one colour. Methods start with the theories and the
    simulation, and trained models come before other predictors.
    """
    found = list(table[key].dropna().unique())
    if table[key].dtype == "category":
        return [value for value in table[key].cat.categories if value in found]
    if key != "method":
        found = sorted(found, key=_natural_order)
        setting = SETTINGS.get(key.removeprefix("test_"))
        if setting is None or not isinstance(setting.default, str):
            return found
        return sorted(found, key=lambda value: value != setting.default)

    def method_order(name: str) -> tuple[Any, ...]:
        if plain_method(name) in _FIRST_METHODS:
            place = _FIRST_METHODS.index(plain_method(name))
            return 0, place, name.startswith(EARLY_STOPPED), name
        place = 1 if is_trained(table[table["method"] == name]) else 2
        return place, _natural_order(name)

    return sorted(found, key=method_order)


def _natural_order(value: object) -> tuple[Any, ...]:
    """Return a key that sorts numbers first, and then text by the numbers within it."""
    if isinstance(value, int | float | np.number):
        return 0, value
    parts: list[Any] = re.split(r"(\d+(?:\.\d+)?)", cell_text(value))
    parts[1::2] = map(float, parts[1::2])
    return 1, parts


def groups(table: "pd.DataFrame", keys: list[str]) -> list[Group]:
    """Return the rows of each combination of the keys, in the order of drawing.

    The values of a group leave out any key that its rows lack.
    """
    if not keys:
        return [({}, table)]
    ranks = {}
    for key in keys:
        ranks[key] = {value: rank for rank, value in enumerate(levels(table, key))}
    found = []
    for values, rows in table.groupby(keys, sort=False, dropna=False, observed=True):
        pairs = zip(keys, values, strict=True)
        found.append(({key: at for key, at in pairs if at in ranks[key]}, rows))

    def order(group: Group) -> list[int]:
        return [ranks[key].get(group[0].get(key), -1) for key in keys]

    return sorted(found, key=order)


def panel_groups(layout: PlotLayout) -> list[Group]:
    """Return the rows of each panel.

    Rows that lack a panel's setting, as a baseline lacks a ridge, stand in every panel.
    """
    found = groups(layout.table, layout.panels)
    panels = []
    for values, _ in found:
        if any(values.items() < other.items() for other, _ in found):
            continue
        index = []
        for own_values, rows in found:
            if own_values.items() <= values.items():
                index.extend(rows.index)
        panels.append((values, layout.table.loc[index]))
    return panels


def by_position(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return a row for each position of a cell, with the scores after so many tokens.

    A cell without positions keeps its one row.
    """
    import pandas as pd

    rows = []
    for row in table.to_dict("records"):
        curves = {
            score: row[column]
            for column, score in position_columns().items()
            if isinstance(row.get(column), list)
        }
        if not curves:
            rows.append(row)
        for position, values in enumerate(zip(*curves.values(), strict=True)):
            scores = dict(zip(curves, values, strict=True))
            rows.append(row | scores | {"position": position, "key": None})
    found = pd.DataFrame(rows).astype({"method": table["method"].dtype})
    found.attrs["varied"] = [*table.attrs.get("varied", []), "position"]
    return found


def lay_out(
    table: "pd.DataFrame",
    x: str | None,
    panels: str | None,
    heatmap: str | None,
    along: str | None = None,
) -> PlotLayout:
    """Give each varied key its part in the picture, or refuse one with too many parts.

    This needs only the settings, so it can come before the work. The arguments are
    those of `plot_sweep`. `along` is the key that the curves follow, if that is known.
    """
    named = [name for name in (x, panels, heatmap) if name is not None]
    for name in ("method", *named):
        check_column(table, name)
    if len(set(named)) < len(named):
        raise InputError("x, panels and heatmap each need a column of their own")
    taken = [name for name in (panels, heatmap) if name is not None]
    varied = _varied_keys(table, x, taken)
    table = table.reset_index(drop=True)

    free = _other_axes(table, varied, taken)
    if x is None:
        x = _longest(table, free, default="dim" if panels == "method" else "method")
    if along is None and x in (*varied, "method"):
        along = x
    elif along is None:  # x is a result.
        movers = [key for key in free if _moves_result(table, key, x, varied)]
        along = _longest(table, movers, default=x)
        # A fit without a time or a ridge of its own does not stand at another's.
        if x not in (*ERROR_COLUMNS, *_OWN_RESULTS, *CHOSEN_COLUMNS):
            table = _with_borrowed(table, x, varied)

    curve_keys = _other_axes(table, free, [along])
    panel_keys = [] if panels is None else [panels]
    if heatmap is not None:
        # A heat map has no curves, so whatever would tell them apart makes panels.
        table = table.dropna(subset=[x, heatmap])
        panel_keys = list(dict.fromkeys([*panel_keys, *curve_keys, "method"]))
        curve_keys = []
    _check_count(table, "curves", curve_keys, MAX_CURVES)
    _check_count(table, "panels", panel_keys, MAX_PANELS)
    return PlotLayout(
        table=table, x=x, along=along, curves=curve_keys, panels=panel_keys
    )


def _varied_keys(table: "pd.DataFrame", x: str | None, taken: list[str]) -> list[str]:
    """Return the keys that tell the table's rows apart and have several values."""
    settings = setting_columns(table.columns)
    varied = [key for key in table.attrs.get("varied", []) if key in table]
    varied += [name for name in taken if name not in (*varied, "method")]
    if not varied and x in settings:
        varied.append(x)
    rows = table[["method", *{*varied, *settings}]].to_dict("records")
    return [key for key in telling_apart(rows, varied) if table[key].nunique() > 1]


def _other_axes(table: "pd.DataFrame", keys: list[str], taken: list[str]) -> list[str]:
    """Return the keys that are not taken, and do not move with one that is."""
    return [
        key
        for key in keys
        if not any(key == name or _moves_with(table, key, name) for name in taken)
    ]


def _moves_with(table: "pd.DataFrame", key: str, other: str) -> bool:
    """Tell whether two keys are one axis: a size and its ratio, or a varied pair."""
    pairs = table[[key, other]].dropna().drop_duplicates()
    is_one_to_one = 1 < len(pairs) == pairs[key].nunique() == pairs[other].nunique()
    return is_one_to_one or sizes.OTHER_FORM.get(key) == other


def _moves_result(
    table: "pd.DataFrame", key: str, result: str, varied: list[str]
) -> bool:
    """Tell whether a result changes when only this key does."""
    held = ["method", *_other_axes(table, varied, [key])]
    counts = table.groupby(held, dropna=False, observed=True)[result].nunique()
    return bool((counts > 1).any())


def _longest(table: "pd.DataFrame", keys: Iterable[str], default: str) -> str:
    """Return the key with the most values, and a numeric one if there is any."""
    return max(
        keys,
        key=lambda key: (is_numeric(table[key]), table[key].nunique()),
        default=default,
    )


def _with_borrowed(table: "pd.DataFrame", x: str, varied: list[str]) -> "pd.DataFrame":
    """Give each row that lacks `x` another method's value at the same settings."""
    lenders = table[table[x].notna()]
    filled = table[x].copy()
    for _, rows in table[table[x].isna()].groupby("method", observed=True):
        shared = [
            key
            for key in varied
            if rows[key].notna().all() and lenders[key].notna().all()
        ]
        if not shared:
            continue
        offers = lenders[[*shared, x]].drop_duplicates()
        # Where the lenders disagree, nothing is borrowed.
        offers = offers.drop_duplicates(shared, keep=False)
        filled[rows.index] = rows[shared].merge(offers, how="left")[x].to_numpy()
    return table.assign(**{x: filled})


def _check_count(
    table: "pd.DataFrame", parts: str, keys: list[str], limit: int
) -> None:
    if not keys:
        return
    count = len(table[keys].drop_duplicates())
    if count > limit:
        names = " and ".join(keys)
        raise InputError(
            f"the plot would have {count:,} {parts}, one for each {names}, and the "
            f"limit is {limit}: vary fewer keys, draw two of them as a heat map, or "
            "plot part of the table"
        )
