"""Define the base of all results, which print well and turn into JSON and tables."""

import dataclasses
import html
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._support import checks
from iclab._support.caveats import (
    code_of,
)
from iclab._support.wording import (
    cell_text,
    table_text,
)

if TYPE_CHECKING:
    import pandas as pd

# A tidy table is a list of rows, or its columns by name. In the second form, a single
# value stands for a whole column.
Tidy = Sequence[Mapping[str, Any]] | Mapping[str, Any]


def plain(value: Any) -> Any:
    """Return a value in the types of strict JSON. NaN and infinity become None."""
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def mean_and_stderr(values: Sequence[float] | np.ndarray) -> tuple[float, float | None]:
    """Return the mean of independent repeats, and its standard error if it has one."""
    mean = float(np.mean(values))
    if len(values) <= 1:
        return mean, None
    return mean, float(np.std(values, ddof=1)) / math.sqrt(len(values))


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Record:
    """This is the base of all results.

    A field with `repr=False` holds bulky evidence, and is left out of tables and JSON.
    """

    warnings: tuple[str, ...] = ()

    def _shown(self) -> dict[str, Any]:
        """Return the values that tables and JSON show, without the warnings."""
        names = [field.name for field in dataclasses.fields(self) if field.repr]
        return {name: getattr(self, name) for name in names if name != "warnings"}

    def _table(self) -> str:
        """Return what a terminal shows, without the warnings."""
        return table_text(self._shown().items())

    def _frames(self) -> dict[str, Tidy]:
        """Return the tables of `to_frame` by name, with the default one first.

        Each shown value that is a list of rows is a table. The others form a summary.
        """
        shown = self._shown()
        tables = {name: value for name, value in shown.items() if _is_rows(value)}
        summary = {name: value for name, value in shown.items() if name not in tables}
        summary["warnings"] = list(self.warnings)
        return {"summary": [summary], **tables}

    def to_dict(self) -> dict[str, Any]:
        """Return the result as the command line prints it with `--json`."""
        codes = [code_of(warning) for warning in self.warnings]
        warnings = {"warnings": self.warnings, "warning_codes": codes}
        return plain(self._shown() | warnings)

    def to_frame(self, part: str | None = None) -> "pd.DataFrame":
        """Return the result as a tidy DataFrame.

        `part` names another of its tables, such as a curve.
        """
        import pandas as pd

        tables = self._frames()
        if part is None:
            table = next(iter(tables.values()))
        else:
            table = tables[checks.choice("part", part, tables)]
        if isinstance(table, Mapping):
            return pd.DataFrame(_with_infinite_numbers(table))
        return pd.DataFrame([_with_infinite_numbers(row) for row in table])

    def __repr__(self) -> str:
        warnings = [f"warning: {warning}" for warning in self.warnings]
        return "\n".join([self._table(), *warnings])

    def _repr_html_(self) -> str:
        parts = [f"<b>{type(self).__name__}</b>"]
        has_own_report = self._table() != Record._table(self)
        if has_own_report:
            parts.append(f"<pre>{html.escape(self._table())}</pre>")
        else:
            parts.append(_html_table(self._shown()))
        for warning in self.warnings:
            parts.append(f"<p>warning: {html.escape(warning)}</p>")
        # These classes keep a notebook from reading dollar signs as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_table(values: Mapping[str, object]) -> str:
    rows = []
    for name, value in values.items():
        header = f"<th>{html.escape(name)}</th>"
        cell = f'<td style="text-align:left">{html.escape(cell_text(value))}</td>'
        rows.append(f"<tr>{header}{cell}</tr>")
    return f"<table>{''.join(rows)}</table>"


def _is_rows(value: object) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(row, Mapping) for row in value)


def _with_infinite_numbers(values: Mapping[str, object]) -> dict[str, object]:
    """Return a copy in which "inf", as JSON spells an infinite setting, is a number."""
    numbers = dict(values)
    for name, value in values.items():
        if isinstance(value, str) and value == "inf":
            numbers[name] = math.inf
    return numbers
