"""`iclab sweep` and `iclab collect`, with their flags for how rows are shown and where cells run."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from iclab._cli.flags import (
    NO_FLAGS,
    ExperimentFlags,
    File,
    Flags,
    gather,
    option_flags,
    output,
    typed_setting,
)
from iclab._cli.output import note, print_json, warn
from iclab._experiment import sizes
from iclab._experiment.experiment import anchored
from iclab._method_options import SWEPT_OPTIONS, EvaluationOptions
from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.plotting import Look, check_look, check_plot_path
from iclab._support.references import is_reference, referenced
from iclab._sweeps.cells import Cell
from iclab._sweeps.grid import Grid, Resolve, is_setting, keys_of, listed
from iclab._sweeps.methods import THEORIES, Method, built_in_names, result_columns
from iclab._sweeps.plot import lay_out, plot_sweep
from iclab._sweeps.slurm import Slurm
from iclab._sweeps.sweep import (
    Runner,
    check_export,
    export_sweep,
    run_sweep,
    unread_warnings,
)
from iclab._sweeps.table import (
    Row,
    SweepWarning,
    as_frame,
    as_text,
    damage_report,
    failures_of,
    rows_of,
    stored_rows,
    warnings_of,
)

_COLUMNS = ("y", "x", "panels", "heatmap")
_PLOT = Group("Plot", sort_key=5)
_WHERE = Group("Where to run", sort_key=4)


def _flag(text: str) -> Parameter:
    return Parameter(help=text, group=_PLOT, allow_leading_hyphen=True)


def _column(text: str) -> str:
    """A flag's hyphens stand for underscores, but not in a method's name."""
    owner, dot, name = text.rpartition(".")
    return (
        text.replace("-", "_")
        if is_setting(text.replace("-", "_"))
        else owner + dot + name.replace("-", "_")
    )


def _limits(name: str, text: str) -> tuple[float | None, ...]:
    if len(ends := text.replace(":", ",").split(",")) != 2:
        raise InputError(f"write --{name} as LOW,HIGH, not {checks.shown(text)}")
    return tuple(checks.number(name, end) if end.strip() else None for end in ends)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PlotFlags(Flags):
    x: Annotated[
        str | None,
        _flag("The column along the bottom. Default: the key with most values."),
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
        str | None, _flag("linear, log or symlog. Default: what suits the values.")
    ] = None
    yscale: Annotated[str | None, _flag("Likewise.")] = None
    xlim: Annotated[str | None, _flag("LOW,HIGH. Either may be left empty.")] = None
    ylim: Annotated[str | None, _flag("Likewise.")] = None
    clim: Annotated[str | None, _flag("Likewise, for a heat map's colours.")] = None

    def arguments(self) -> dict[str, Any]:
        """For `plot_sweep`."""
        given = self.given()
        given |= {
            name: _column(text) for name, text in given.items() if name in _COLUMNS
        }
        return given | {
            name: _limits(name, text)
            for name, text in given.items()
            if name.endswith("lim")
        }


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Outputs:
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
        arguments = self.picture.arguments()
        if self.plot:
            check_plot_path(self.plot)
            check_look(
                {  # type: ignore[arg-type]
                    name: arguments[name]
                    for name in Look.__annotations__
                    if name in arguments
                }
            )
        elif arguments:
            raise InputError(
                f"--{next(iter(arguments))} describes a plot: add --plot FILE"
            )
        if self.export:
            check_export(self.export)

    def check_picture(self, cells: list[Cell], varied: list[str]) -> None:
        """Refuse a plot that these cells could not make, whatever their results."""
        table = as_frame(rows_of(cells, {}, None), varied)
        named = {
            name: column
            for name, column in self.picture.arguments().items()
            if name in _COLUMNS
        }
        for column in set(named.values()) - set(table.columns):
            results = result_columns([cell.method for cell in cells])
            if results and column not in results:
                raise checks.unknown(
                    "column", column, dict.fromkeys([*table.columns, *results])
                )
        settings = table.dropna(axis=1, how="all").columns
        lay_out(
            table,
            *(
                named[name] if named.get(name) in settings else None
                for name in _COLUMNS[1:]
            ),
        )

    def show(self, rows: list[Row], varied: list[str], folders: bool = True) -> int:
        """Print and write the rows, and return the exit status. `folders` prints where the models lie."""
        if self.json:
            print_json(rows)
        else:
            print(as_text(rows, varied, folders), flush=True)
        warn(warnings_of(rows, varied))
        status = report_unfinished(rows, varied)
        if self.export:
            export_sweep(as_frame(rows, varied), self.export)
            note(f"wrote {self.export}")
        if self.plot and any(row["status"] in ("done", "unsaved") for row in rows):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", SweepWarning)
                plot_sweep(
                    as_frame(rows, varied), self.plot, **self.picture.arguments()
                )
            warn(dict.fromkeys(str(each.message) for each in caught))
            note(f"wrote {self.plot}")
        elif self.plot:
            note(f"no cell has an error to draw, so {self.plot} was not written")
        return status


TABLE_ONLY = Outputs()


def report_unfinished(rows: list[Row], varied: list[str]) -> int:
    """Name the cells that failed or still wait, and return the exit status."""
    for text in (failures := list(failures_of(rows, varied))):
        note(f"error: {text}")
    if pending := sum(row["status"] == "pending" for row in rows):
        note(
            f"{pending:,} cells are in Slurm's queue: run the same command later to collect them"
        )
    return 1 if failures else 0


def _where(text: str) -> Parameter:
    return Parameter(help=text, group=_WHERE)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Placement:
    workers: Annotated[
        int, _where("Local processes, which share the cores. Default 1.")
    ] = 1
    slurm: Annotated[
        bool,
        _where("Submit a Slurm job array. The flags below describe each of its tasks."),
    ] = False
    partition: Annotated[str | None, _where("Slurm partition.")] = None
    account: Annotated[str | None, _where("Slurm account.")] = None
    time: Annotated[
        str | None, _where("Time limit, in minutes or as sbatch takes it. Default 60.")
    ] = None
    memory: Annotated[str | None, _where("Memory, such as 16G.")] = None
    cpus: Annotated[int | None, _where("Cores. Default 1.")] = None
    gpus: Annotated[int | None, _where("GPUs. Default 0.")] = None
    max_jobs: Annotated[
        int | None, _where("Pack the cells into at most this many tasks.")
    ] = None
    sbatch: Annotated[
        list[str] | None,
        _where(
            "Any other option of sbatch, such as qos=long or exclusive. Repeatable."
        ),
    ] = None
    setup: Annotated[
        list[str] | None,
        _where(
            "A line of shell that each task runs first, such as a module load. Repeatable."
        ),
    ] = None
    retry_failed: Annotated[
        bool, _where("With --no-wait, submit failed cells again.")
    ] = False
    wait: Annotated[
        bool | None,
        Parameter(
            help="With --no-wait, return once submitted; run again to collect.",
            group=_WHERE,
            negative="--no-wait",
        ),
    ] = None

    def runner(self, out: Path | None, keep_models: bool = False) -> Runner:
        flags = {field.name: getattr(self, field.name) for field in fields(Slurm)}
        wishes = {name: value for name, value in flags.items() if value is not None}
        if wishes and not self.slurm:
            raise InputError(
                f"--{next(iter(wishes)).replace('_', '-')} describes a Slurm job: add --slurm"
            )
        executor = Slurm(**wishes) if self.slurm else None
        return Runner.checked(
            out,
            self.workers,
            executor,
            True,
            keep_models=keep_models,
            retry_failed=self.retry_failed,
        )


HERE = Placement()


_VARY = (
    "KEY=A,B,C, KEY=START:STOP:STEP (stop included) or KEY=log:START:STOP:COUNT. "
    "A+B=1/2,3/4 moves two keys together. Repeat it for a grid. "
    "METHOD.NAME sets or varies an option or parameter of one method, as in gpt.steps=500."
)
_METHOD = (
    "theory (default), asymptotic, theory:PREDICTOR, simulate, a model as for train, "
    "a predictor as for evaluate, or package.module:name. Repeatable."
)
_VERSUS = (
    "A predictor with which to compare each model and predictor, on the same prompts."
)
_CONTROL = "Beside each cell, run the independent prompts of the same effective length."
_IDG = "Predictors give idg_error unless this is off. With it on, so do stored cells that lack it."
_OPTIONS = SWEPT_OPTIONS | {
    "in_distribution": SWEPT_OPTIONS["in_distribution"]._replace(help=_IDG)
}
_OPTIONS |= {
    each.name: each for each in EvaluationOptions.table() if each.name == "by_position"
}


@option_flags(
    _OPTIONS.values(),
    Group("Methods (see each one's own command)", sort_key=3),
    defaults=False,
)
class MethodFlags(Flags):
    pass


_DEFAULTS = MethodFlags()


def _typed_method(text: str) -> Any:
    """A flag may also name the user's object, or a saved model. Either is labelled as it was typed."""
    if text.partition(":")[0].strip().lower() in (*THEORIES, "simulate"):
        return text  # without loading the other methods
    if text.strip().lower() not in (names := built_in_names()) and os.path.exists(text):
        return {text: _predictor(text, None, names).source}
    if not is_reference(text, names):
        return text
    from iclab._training.plan import is_model

    with about("method"):
        found = referenced(text, names, instance=False)
        found = found if is_model(found) else referenced(text, names)
    return (
        found if isinstance(found, Method) and hasattr(found, "name") else {text: found}
    )


def _in_file(methods: Any, file: Path | None) -> Any:
    """A file's methods, whose pretrained models may lie beside it."""
    if file is None or ":" not in str(methods):  # without loading the predictors
        return methods
    from iclab._predictors.resolve import beside

    return [
        {label: beside(file, each) for label, each in item.items()}
        if isinstance(item, dict)
        else beside(file, item)
        for item in listed(methods)
    ]


def _predictor(text: Any, file: Path | None, others: Iterable[str] = ()) -> Any:
    from iclab._cli.evaluate import find_predictor

    return find_predictor(text, file, others)


def _meaning(key: str, text: str, file: Path | None = None) -> Any:
    """What a value of `--vary` stands for, or one in a file."""
    if key.rpartition(".")[2] == "versus":
        return _predictor(text, file)
    return (
        typed_setting(key, text) if file is None else anchored(key, text, file.parent)
    )


def _axes(
    file: Path | None, in_file: dict[str, Any], typed: list[str], fixed: set[str]
) -> tuple[dict[str, Any], dict[str, Resolve]]:
    """The file's `[vary]` table, less what flags fix, overridden by `--vary`; and how to read each axis."""
    in_flags: dict[str, str] = {}
    for text in typed:
        name, equals, values = text.partition("=")
        if not equals:
            raise InputError(
                f"write --vary {text!r} as KEY=A,B,C or KEY=START:STOP:STEP"
            )
        if (name := "+".join(keys_of(name))) in in_flags:
            raise InputError(
                f"--vary {name} is given twice: list all its values in one"
            )
        for key in fixed.intersection(keys_of(name)):
            raise InputError(
                f"{key} is both varied and fixed by a flag: remove one of the two"
            )
        in_flags[name] = values
    taken = fixed | _both_forms({key for name in in_flags for key in keys_of(name)})
    kept = {}
    for given, values in in_file.items():
        keys = keys_of(given)
        if (name := "+".join(keys)) in in_flags or taken.isdisjoint(keys):
            kept[name] = values
        elif not taken.issuperset(keys):
            raise InputError(
                f"{file} moves {name} together, and a flag sets only some of them: set all, or none"
            )
    resolvers: dict[str, Any] = dict.fromkeys(kept, partial(_meaning, file=file))
    return kept | in_flags, resolvers | dict.fromkeys(in_flags, _meaning)


def _both_forms(keys: set[str]) -> set[str]:
    return keys | {sizes.OTHER_FORM[key] for key in keys if key in sizes.OTHER_FORM}


def sweep(
    file: File = None,
    /,
    *,
    vary: Annotated[list[str] | None, Parameter(help=_VARY)] = None,
    method: Annotated[list[str] | None, Parameter(help=_METHOD)] = None,
    versus: Annotated[str | None, Parameter(help=_VERSUS)] = None,
    control: Annotated[bool | None, Parameter(help=_CONTROL)] = None,
    out: Annotated[
        Path | None,
        output("--out", "Keep each cell in this folder, and reuse those there."),
    ] = None,
    keep_models: Annotated[
        bool, Parameter(help="Keep every fit there, and not only the trained networks.")
    ] = False,
    outputs: Outputs = TABLE_ONLY,
    flags: ExperimentFlags = NO_FLAGS,
    method_flags: MethodFlags = _DEFAULTS,
    placement: Placement = HERE,
) -> int:
    """Run methods over a grid of experiments."""
    typed = {
        name: _OPTIONS[name].check(name, text)
        for name, text in method_flags.given().items()
    }
    typed |= {} if versus is None else {"versus": versus}
    settings, options = gather(
        file,
        flags,
        vary=None,
        method=None,
        control=control,
        **{"versus": None, **vars(method_flags), **typed},
    )
    if "versus" in options:
        options["versus"] = _predictor(
            options["versus"], file if versus is None else None
        )
    in_file, control = options.pop("method", "theory"), options.pop("control", False)
    methods = (
        [_typed_method(text) for text in listed(method)]
        if method
        else _in_file(in_file, file)
    )
    axes, resolvers = _axes(
        file, options.pop("vary", {}), vary or [], _both_forms({*flags.given(), *typed})
    )

    def before(grid: Grid) -> None:
        outputs.check()
        if outputs.plot:
            outputs.check_picture(grid.cells, grid.varied)
        # Not the options of a file, which may be there for other commands.
        warn(
            unread_warnings(
                name for name in grid.unread if name in (*typed, *grid.varied)
            )
        )

    runner = placement.runner(out, keep_models)
    rows, varied, _ = run_sweep(
        settings,
        axes,
        methods,
        options,
        control=control,
        runner=runner,
        before=before,
        resolvers=resolvers,
    )
    return outputs.show(rows, varied, folders=keep_models)


def collect(
    folder: Annotated[Path, Parameter(help="A folder that `iclab sweep --out` wrote.")],
    /,
    *,
    outputs: Outputs = TABLE_ONLY,
) -> int:
    """List, plot or export every cell in a sweep's folder, without computing any."""
    outputs.check()
    rows, varied, damaged = stored_rows(folder)
    if damaged:
        warn([damage_report(folder, damaged)])
    if outdated := sum(row["outdated"] for row in rows):
        warn(
            [
                f"{outdated:,} of {len(rows):,} cells are outdated, since iclab's numbers for their "
                "method have changed: a sweep with their settings computes them again"
            ]
        )
    return outputs.show(rows, varied)
