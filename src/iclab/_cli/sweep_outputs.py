"""These flags say how `iclab sweep` and `iclab collect` print, export and draw rows."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

from cyclopts import Group, Parameter

from iclab._cli.flags import Flags, output
from iclab._cli.output import note, print_json, warn
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.plotting import Look, check_look, check_plot_path
from iclab._sweeps.axes import is_setting
from iclab._sweeps.cells import Cell
from iclab._sweeps.plot import plot_sweep
from iclab._sweeps.plot_layout import lay_out
from iclab._sweeps.reports import SweepWarning, failures_of, warnings_of
from iclab._sweeps.sweep import check_export, export_sweep
from iclab._sweeps.table import Row, as_frame, rows_of
from iclab._sweeps.text import as_text

_PLOT = Group("Plot", sort_key=5)
_COLUMN_FLAGS = ("x", "y", "panels", "heatmap")


def _flag(text: str) -> Parameter:
    return Parameter(help=text, group=_PLOT, allow_leading_hyphen=True)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PlotFlags(Flags):
    """These flags describe a plot."""

    x: Annotated[
        str | None,
        _flag("The column along the bottom. The default is the key with most values."),
    ] = None
    y: Annotated[str | None, _flag("The column to draw. Default icl_error.")] = None
    panels: Annotated[
        str | None, _flag("A column, each of whose values gets a panel.")
    ] = None
    heatmap: Annotated[
        str | None, _flag("A second setting, up the side. --y becomes the colour.")
    ] = None
    title: Annotated[
        str | None, _flag("Text above the plot. In all labels, $...$ is TeX.")
    ] = None
    xlabel: Annotated[str | None, _flag("Text along the bottom.")] = None
    ylabel: Annotated[str | None, _flag("Text along the side.")] = None
    xscale: Annotated[
        str | None, _flag("linear, log or symlog. The default suits the values.")
    ] = None
    yscale: Annotated[str | None, _flag("The scale up the side, as for --xscale.")] = (
        None
    )
    xlim: Annotated[
        str | None, _flag("The ends of the bottom, as LOW,HIGH. Either may be empty.")
    ] = None
    ylim: Annotated[str | None, _flag("The ends of the side, as for --xlim.")] = None
    clim: Annotated[
        str | None, _flag("The ends of a heat map's colours, as for --xlim.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """Return the flags that were typed, as arguments of `plot_sweep`."""
        arguments = self.given()
        for name, text in arguments.items():
            if name in _COLUMN_FLAGS:
                arguments[name] = _column(text)
            elif name.endswith("lim"):
                arguments[name] = _limits(name, text)
        return arguments


def _column(text: str) -> str:
    """Return a column's name, with underscores for hyphens outside a method's name."""
    with_underscores = text.replace("-", "_")
    if is_setting(with_underscores):
        return with_underscores
    method, dot, name = text.rpartition(".")
    return method + dot + name.replace("-", "_")


def _limits(name: str, text: str) -> tuple[float | None, ...]:
    ends = text.replace(":", ",").split(",")
    if len(ends) != 2:
        raise InputError(f"write --{name} as LOW,HIGH, not {checks.shown(text)}")
    return tuple(checks.number(name, end) if end.strip() else None for end in ends)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Outputs:
    """These flags say what becomes of the rows."""

    plot: Annotated[
        Path | None,
        output("--plot", "Draw the rows in this PNG, PDF or SVG file.", group=_PLOT),
    ] = None
    export: Annotated[
        Path | None,
        output(
            "--export",
            "Write every column as .csv or .parquet, or the errors as a .tex table.",
        ),
    ] = None
    json: Annotated[
        bool, Parameter(help="Print one JSON list of rows and nothing else.")
    ] = False
    picture: PlotFlags = PlotFlags()

    def check(self) -> None:
        """Refuse files that could not be written, and flags that lack their file."""
        arguments = self.picture.arguments()
        if self.plot is not None:
            check_plot_path(self.plot)
            names = [name for name in Look.__annotations__ if name in arguments]
            check_look(cast(Look, {name: arguments[name] for name in names}))
        elif arguments:
            first = next(iter(arguments))
            raise InputError(f"--{first} describes a plot: add --plot FILE")
        if self.export is not None:
            check_export(self.export)

    def check_picture(self, cells: list[Cell], varied: list[str]) -> None:
        """Refuse a plot that these cells could not make, whatever their results."""
        table = as_frame(rows_of(cells, outcomes={}, store=None), varied)
        arguments = self.picture.arguments()
        named = {name: arguments[name] for name in _COLUMN_FLAGS if name in arguments}
        for column in named.values():
            if column not in table:
                _check_result_column(column, cells, list(table.columns))
        # A result cannot be laid out yet, so the default takes its place.
        known = table.dropna(axis=1, how="all").columns
        settings = {name: column for name, column in named.items() if column in known}
        lay_out(
            table, settings.get("x"), settings.get("panels"), settings.get("heatmap")
        )

    def show(self, rows: list[Row], varied: list[str], with_folders: bool) -> int:
        """Write the files, print the rows, and return the exit status.

        With `with_folders`, the printed table says where the models lie.
        """
        # The files come first, since the reader of the table may leave early. If one
        # cannot be written, the rows are still printed.
        notes: list[str] = []
        try:
            if self.export is not None:
                export_sweep(as_frame(rows, varied), self.export)
                notes.append(f"wrote {self.export}")
            if self.plot is not None:
                notes += self._draw(rows, varied, self.plot)
        finally:
            if self.json:
                print_json(rows)
            else:
                print(as_text(rows, varied, with_folders), flush=True)
            warn(warnings_of(rows, varied))
            status = report_unfinished(rows, varied)
            for text in notes:
                note(text)
        return status

    def _draw(self, rows: list[Row], varied: list[str], path: Path) -> list[str]:
        """Write the plot, and return what there is to say about it."""
        if not any(map(_can_be_drawn, rows)):
            return [f"no cell has an error to draw, so {path} was not written"]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", SweepWarning)
            plot_sweep(as_frame(rows, varied), path, **self.picture.arguments())
        notes = dict.fromkeys(f"warning: {each.message}" for each in caught)
        return [*notes, f"wrote {path}"]


TABLE_ONLY = Outputs()


def _can_be_drawn(row: Row) -> bool:
    return row["status"] in ("done", "unsaved") or row.get("diverged", False)


def _check_result_column(column: str, cells: list[Cell], settings: list[str]) -> None:
    """Refuse a column that none of the cells' methods can give."""
    known = dict.fromkeys(settings)
    for method in {cell.method for cell in cells}:
        columns = method.result_columns()
        if columns is None:  # A user's method may give any column.
            return
        known |= dict.fromkeys(columns)
    if column not in known:
        raise checks.unknown("column", column, known)


def report_unfinished(rows: list[Row], varied: list[str]) -> int:
    """Name the cells that failed or still wait, and return the exit status."""
    failures = failures_of(rows, varied)
    for text in failures:
        note(f"error: {text}")
    pending = sum(row["status"] == "pending" for row in rows)
    if pending:
        note(
            f"{pending:,} cells are in Slurm's queue: "
            "run the same command later to collect them"
        )
    return 1 if failures else 0
