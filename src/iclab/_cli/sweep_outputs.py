"""These flags say how `iclab sweep` and `iclab collect` print, export and draw rows."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from cyclopts import Group, Parameter

from iclab._cli.flags import Flags, output
from iclab._cli.output import note, print_json, warn
from iclab._experiment.axes import is_setting
from iclab._experiment.prompts import mixed_keys
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.plotting import Look, check_look, check_plot_path
from iclab._support.records import plain
from iclab._sweeps.cells import Cell
from iclab._sweeps.fitting import fit_power_laws
from iclab._sweeps.learning_curves import CURVE_COLUMNS, learning_curves
from iclab._sweeps.methods.training import TrainingMethod
from iclab._sweeps.plot import plot_sweep
from iclab._sweeps.plot_extras import Extras, floor_column
from iclab._sweeps.plot_layout import lay_out
from iclab._sweeps.reports import SweepWarning, failures_of, warnings_of
from iclab._sweeps.stopping import CHOSEN_COLUMNS
from iclab._sweeps.sweep import check_export, export_sweep
from iclab._sweeps.table import Row, as_frame, rows_of
from iclab._sweeps.text import as_text, fits_as_text

if TYPE_CHECKING:
    import pandas as pd

_PLOT = Group("Plot", sort_key=5)
_COLUMN_FLAGS = ("x", "y", "panels", "heatmap")
_FIT_FLAGS = ("x", "y", "xlim")
# A row gets these columns from its result, which does not hold them itself.
_DERIVED_COLUMNS = ("excess_error", "excess_stderr", *CHOSEN_COLUMNS.values())


def _flag(text: str) -> Parameter:
    return Parameter(help=text, group=_PLOT, allow_leading_hyphen=True)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PlotFlags(Flags):
    """These flags describe a plot."""

    x: Annotated[
        str | None,
        _flag(
            "The column on the horizontal axis, or step for the learning curves. By "
            "default it is the setting with the most values."
        ),
    ] = None
    y: Annotated[
        str | None,
        _flag(
            "The column to draw, such as log_loss, coverage, accuracy or median_error. "
            "Default icl_error."
        ),
    ] = None
    panels: Annotated[
        str | None, _flag("A column, each of whose values gets a panel.")
    ] = None
    heatmap: Annotated[
        str | None,
        _flag("Draw a heat map of --y, with this setting on the vertical axis."),
    ] = None
    floor: Annotated[
        bool | None, Parameter(help="Also draw the Bayes floor.", group=_PLOT)
    ] = None
    title: Annotated[
        str | None, _flag("Text above the plot. In all labels, $...$ is TeX.")
    ] = None
    xlabel: Annotated[str | None, _flag("The title of the horizontal axis.")] = None
    ylabel: Annotated[str | None, _flag("The title of the vertical axis.")] = None
    xscale: Annotated[
        str | None, _flag("The scale of the horizontal axis: linear, log or symlog.")
    ] = None
    yscale: Annotated[str | None, _flag("The scale of the vertical axis.")] = None
    xlim: Annotated[
        str | None,
        _flag("The ends of the horizontal axis, as LOW,HIGH. Either may be empty."),
    ] = None
    ylim: Annotated[
        str | None, _flag("The ends of the vertical axis, as for --xlim.")
    ] = None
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
            "Write every column as .csv or .parquet, or the scores as a .tex table.",
        ),
    ] = None
    json: Annotated[
        bool, Parameter(help="Print one JSON list of rows and nothing else.")
    ] = False
    full: Annotated[
        bool,
        Parameter(
            help="Print six digits, and give each standard error a column of its own."
        ),
    ] = False
    curves: Annotated[
        bool,
        Parameter(
            help="Draw, fit or export the learning curves in place of the final "
            "errors, as --x step does. --x may then be tokens_seen or flops."
        ),
    ] = False
    fit: Annotated[
        str | None,
        Parameter(
            help="With power, fit a power law with an offset to each curve, within "
            "--xlim. --json then prints the fits."
        ),
    ] = None
    picture: PlotFlags = PlotFlags()

    @property
    def _wants_curves(self) -> bool:
        return self.curves or self.picture.arguments().get("x") == "step"

    def _fit_arguments(self) -> dict[str, Any]:
        arguments = self.picture.arguments()
        return {name: arguments[name] for name in _FIT_FLAGS if name in arguments}

    def check(self) -> None:
        """Refuse files that could not be written, and flags that lack their file."""
        arguments = self.picture.arguments()
        Extras.checked(arguments.get("floor", False), self.fit, "heatmap" in arguments)
        if arguments.get("floor"):
            floor_column(arguments.get("y", "icl_error"))
        if self.plot is not None:
            check_plot_path(self.plot)
            names = [name for name in Look.__annotations__ if name in arguments]
            check_look(cast(Look, {name: arguments[name] for name in names}))
        else:
            self._check_without_plot(arguments)
        if self.export is not None:
            is_latex = check_export(self.export).suffix.lower() == ".tex"
            if is_latex and self._wants_curves:
                raise InputError("export learning curves as .csv or .parquet")

    def _check_without_plot(self, arguments: dict[str, Any]) -> None:
        """Refuse a plot's flags, except those that a fit or an export reads too."""
        if self.fit is not None:
            unread = [name for name in arguments if name not in _FIT_FLAGS]
        elif self.export is not None and arguments.get("x") == "step":
            unread = [name for name in arguments if name != "x"]
        else:
            unread = list(arguments)
        if unread:
            raise InputError(f"--{unread[0]} describes a plot: add --plot FILE")
        if self.curves and self.fit is None and self.export is None:
            raise InputError("--curves needs a use: add --plot, --export or --fit")

    def check_columns(self, cells: list[Cell], varied: list[str]) -> None:
        """Refuse a plot or a fit that these cells could not make with any results."""
        is_any_trained = any(isinstance(cell.method, TrainingMethod) for cell in cells)
        if self._wants_curves and not is_any_trained:
            raise InputError(
                "only a trained model has learning curves: add one, as with "
                "--method linear"
            )
        if self.plot is None and self.fit is None:
            return
        table = as_frame(rows_of(cells, outcomes={}, store=None), varied)
        arguments = self.picture.arguments()
        named = {name: arguments[name] for name in _COLUMN_FLAGS if name in arguments}
        given_columns = [*table.columns, *_DERIVED_COLUMNS]
        for cell in cells:
            if cell.options.get("by_component"):
                keys = mixed_keys(cell.experiment.test)
                given_columns += [f"test_{key}" for key in keys]
        if self._wants_curves:
            given_columns += CURVE_COLUMNS
        for column in named.values():
            if column not in given_columns:
                _check_result_column(column, cells, given_columns)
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
        fits = None
        try:
            if self.export is not None:
                export_sweep(self._table(rows, varied, self._wants_curves), self.export)
                notes.append(f"wrote {self.export}")
            if self.plot is not None:
                self._draw(rows, varied, self.plot, notes)
            if self.fit is not None:
                with _noting_warnings(notes):
                    table = self._table(rows, varied, self.curves)
                    fits = fit_power_laws(table, **self._fit_arguments())
        finally:
            self._print(rows, varied, with_folders, fits)
            warn(warnings_of(rows, varied))
            status = report_unfinished(rows, varied)
            for text in dict.fromkeys(notes):
                note(text)
        return status

    def _table(
        self, rows: list[Row], varied: list[str], as_curves: bool
    ) -> "pd.DataFrame":
        table = as_frame(rows, varied)
        return learning_curves(table) if as_curves else table

    def _print(
        self,
        rows: list[Row],
        varied: list[str],
        with_folders: bool,
        fits: "pd.DataFrame | None",
    ) -> None:
        if self.json:
            print_json(rows if fits is None else plain(fits.to_dict("records")))
            return
        arguments = self.picture.arguments()
        drawn = [arguments[name] for name in ("x", "y") if name in arguments]
        print(as_text(rows, varied, with_folders, drawn, self.full), flush=True)
        if fits is not None and not fits.empty:
            print(f"\n{fits_as_text(fits)}", flush=True)

    def _draw(
        self, rows: list[Row], varied: list[str], path: Path, notes: list[str]
    ) -> None:
        """Write the plot, and add what there is to say about it to the notes."""
        if not any(map(_can_be_drawn, rows)):
            notes.append(f"no cell has an error to draw, so {path} was not written")
            return
        with _noting_warnings(notes):
            table = self._table(rows, varied, self.curves)
            plot_sweep(table, path, fit=self.fit, **self.picture.arguments())
        notes.append(f"wrote {path}")


TABLE_ONLY = Outputs()


@contextmanager
def _noting_warnings(notes: list[str]) -> Iterator[None]:
    """Add the warnings that the block issues to the notes, without printing them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SweepWarning)
        yield
    notes += [f"warning: {each.message}" for each in caught]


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
