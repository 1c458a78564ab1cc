"""Results: typed records that carry their warnings, print well, and turn into JSON and DataFrames."""

import dataclasses
import html
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from iclab._support import checks

if TYPE_CHECKING:
    import pandas as pd


class CodedText(str):
    """A warning's text, which may be reworded, and its `code`, which stays."""

    code: str

    def __new__(cls, text: str, code: str) -> "CodedText":
        coded = super().__new__(cls, text)
        coded.code = code
        return coded

    def __reduce__(self) -> tuple[Any, ...]:
        return CodedText, (str(self), self.code)


class Caveat(NamedTuple):
    """A kind of warning. Define it at the top of a module, where `make docs` finds it.

    >>> SMALL = Caveat("small-pool", "The pool has few tasks.", "Simulate.")
    >>> SMALL("the pool has 3 tasks").code
    'small-pool'
    """

    code: str
    meaning: str
    remedy: str

    def __call__(self, text: str) -> CodedText:
        return CodedText(text, self.code)


def code_of(warning: str) -> str | None:
    """None for plain text, as a user's own method may give."""
    return getattr(warning, "code", None)


# A tidy table: a list of rows, or columns by name, where a single value stands for a whole column.
Tidy = Sequence[Mapping[str, Any]] | Mapping[str, Any]


def plain(value: Any) -> Any:
    """A value in strict JSON's types. NaN and infinity become None."""
    if (
        value is None
        or type(value) in (bool, int, str)
        or (type(value) is float and math.isfinite(value))
    ):
        return value
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(text: str) -> str:
    r"""Text that cannot steer a terminal: a control character becomes an escape such as \x1b."""
    if text.isprintable():
        return text
    return "".join(
        each if each.isprintable() else each.encode("unicode_escape").decode()
        for each in text
    )


def cell_text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple | np.ndarray):
        more = f", ... ({len(value)} in all)" if len(value) > 8 else ""
        return ", ".join(map(cell_text, value[:8])) + more
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={cell_text(item)}" for key, item in value.items())
    return printable(str(value))


def table_text(rows: Iterable[Sequence[Any]]) -> str:
    """Rows in aligned columns. A header is just the first row."""
    cells = [[cell_text(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def mean_and_stderr(values: Sequence[float] | np.ndarray) -> tuple[float, float | None]:
    """The mean of independent repeats and its standard error, which one repeat does not have."""
    stderr = (
        float(np.std(values, ddof=1)) / math.sqrt(len(values))
        if len(values) > 1
        else None
    )
    return float(np.mean(values)), stderr


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Record:
    """Base of all results. Fields with `repr=False` are bulky evidence, left out of tables and JSON."""

    warnings: tuple[str, ...] = ()

    def _shown(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self) if field.repr]
        return {name: getattr(self, name) for name in names if name != "warnings"}

    def _table(self) -> str:
        """What a terminal shows, without the warnings."""
        return table_text(self._shown().items())

    def to_dict(self) -> dict[str, Any]:
        """The result as the command line prints it with `--json`."""
        codes = [code_of(warning) for warning in self.warnings]
        return plain(
            {**self._shown(), "warnings": self.warnings, "warning_codes": codes}
        )

    def _frames(self) -> dict[str, Tidy]:
        """The tables of `to_frame`, its default first. Each shown field that is a list of rows is one."""
        shown = self._shown()
        tables = {name: value for name, value in shown.items() if _is_rows(value)}
        summary = {name: value for name, value in shown.items() if name not in tables}
        return {"summary": [summary | {"warnings": list(self.warnings)}], **tables}

    def to_frame(self, part: str | None = None) -> "pd.DataFrame":
        """The result as a tidy DataFrame. `part` names another of its tables, such as a curve."""
        import pandas as pd

        tables = self._frames()
        table = tables[
            next(iter(tables)) if part is None else checks.choice("part", part, tables)
        ]
        if isinstance(table, Mapping):
            return pd.DataFrame(
                {name: _number_if_infinite(value) for name, value in table.items()}
            )
        return pd.DataFrame(
            [
                {name: _number_if_infinite(value) for name, value in row.items()}
                for row in table
            ]
        )

    def __repr__(self) -> str:
        return "\n".join(
            [self._table(), *(f"warning: {warning}" for warning in self.warnings)]
        )

    def _repr_html_(self) -> str:
        if type(self)._table is Record._table:
            rows = (
                f'<tr><th>{html.escape(name)}</th><td style="text-align:left">{html.escape(cell_text(value))}'
                "</td></tr>"
                for name, value in self._shown().items()
            )
            body = f"<table>{''.join(rows)}</table>"
        else:  # it has a report of its own
            body = f"<pre>{html.escape(self._table())}</pre>"
        warnings = "".join(
            f"<p>warning: {html.escape(warning)}</p>" for warning in self.warnings
        )
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{type(self).__name__}</b>{body}{warnings}</div>'


def _is_rows(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and bool(value)
        and all(isinstance(row, Mapping) for row in value)
    )


def _number_if_infinite(value: Any) -> Any:
    return math.inf if isinstance(value, str) and value == "inf" else value
