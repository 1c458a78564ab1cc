"""`iclab diagnose`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

import iclab
from iclab._cli.fileflags import NO_FILE_FLAGS, FileFlags, SeriesFile
from iclab._cli.flags import Flags, Json, flag_group, output
from iclab._cli.output import note, report
from iclab._support.files import check_writable
from iclab._support.plotting import check_plot_path

_WINDOW = Group("Window", sort_key=0)


@flag_group(
    [
        ("context_length", int, "Rows in a window, ℓ. Default 128.", _WINDOW),
        ("noise_var", float, "Variance ρ of the label noise. Default 0.01.", _WINDOW),
        ("seed", int, "Fixes all randomness. Default 0.", _WINDOW),
    ]
)
class WindowFlags(Flags):
    pass


_DEFAULT_WINDOW = WindowFlags()


def diagnose(
    file: SeriesFile,
    /,
    *,
    window: WindowFlags = _DEFAULT_WINDOW,
    difference: Annotated[
        bool, Parameter(help="Analyse changes in place of levels.")
    ] = False,
    plot: Annotated[
        Path | None,
        output("--plot", "Draw the report to this .png, .pdf or .svg file."),
    ] = None,
    save_kernel: Annotated[
        Path | None,
        output("--save-kernel", "Write the correlations for --kernel lags:FILE."),
    ] = None,
    reading: FileFlags = NO_FILE_FLAGS,
    as_json: Json = False,
) -> None:
    """Say how many independent rows a window of your own series is worth."""
    if plot:
        check_plot_path(plot)
    if save_kernel:
        check_writable(save_kernel)
    result = iclab.diagnose(
        file, **window.given(), **reading.given(), difference=difference, progress=True
    )
    report(result, as_json)
    if save_kernel:
        result.save_kernel(save_kernel)
        note(f"wrote {save_kernel}")
    if plot:
        result.plot(plot)
        note(f"wrote {plot}")
