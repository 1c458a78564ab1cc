"""`iclab diagnose`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

import iclab
from iclab._cli.options import Json, Seed
from iclab._cli.output import note, report
from iclab._support.errors import InputError
from iclab._support.files import check_writable
from iclab._support.plotting import check_plot_path

_TEXT = Group("Delimited text (found from the file unless given)", sort_key=1)


def _reading(text: str) -> Parameter:
    return Parameter(help=text, group=_TEXT)


def _repeatable(text: str) -> Parameter:
    return Parameter(help=text, json_list=False)


def diagnose(
    file: Annotated[
        Path, Parameter(help="Delimited text (.gz too), Parquet or .npy, with a row for each time step.")
    ],
    /,
    *,
    context_length: Annotated[str | None, Parameter(help="Rows in a window, ℓ. Default 128.")] = None,
    noise_var: Annotated[str | None, Parameter(help="Variance ρ of the label noise. Default 0.01.")] = None,
    columns: Annotated[
        list[str] | None, _repeatable("A,B: the columns to use. Default: all numbers but time.")
    ] = None,
    exclude: Annotated[list[str] | None, _repeatable("A,B: columns to leave out.")] = None,
    missing: Annotated[
        list[str] | None, _repeatable("A code for a missing value, as in --missing=-200. Repeatable.")
    ] = None,
    difference: Annotated[bool, Parameter(help="Analyse changes in place of levels.")] = False,
    plot: Annotated[Path | None, Parameter(help="Draw the report to this .png, .pdf or .svg file.")] = None,
    save_kernel: Annotated[
        Path | None, Parameter(help="Write the correlations for --kernel lags:FILE.")
    ] = None,
    seed: Seed = None,
    separator: Annotated[str | None, _reading("One mark, tab or space.")] = None,
    decimal: Annotated[str | None, _reading("The decimal mark: a point or a comma.")] = None,
    skip_rows: Annotated[str | None, _reading("Lines to pass over at the top.")] = None,
    header_rows: Annotated[
        str | None, _reading("Lines in the header, names first; 0 if there is none.")
    ] = None,
    max_rows: Annotated[str | None, _reading("Lines of data to read.")] = None,
    encoding: Annotated[
        str | None, _reading("Such as cp1252 or utf-16. Default UTF-8; it is never guessed.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say how many independent rows a window of your own series is worth."""
    options = {key: value for key, value in locals().items() if value is not None}
    for key in ("file", "plot", "save_kernel", "as_json"):
        options.pop(key, None)
    targets = [
        check(path) for check, path in ((check_plot_path, plot), (check_writable, save_kernel)) if path
    ]
    if len({path.resolve() for path in (file, *targets)}) <= len(targets):
        raise InputError(
            "--plot and --save-kernel would overwrite the series or each other: give other names"
        )
    result = iclab.diagnose(file, **options, progress=True)
    report(result, as_json)
    if save_kernel:
        result.save_kernel(save_kernel)
        note(f"wrote {save_kernel}")
    if plot:
        result.plot(plot)
        note(f"wrote {plot}")
