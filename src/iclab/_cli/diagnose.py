"""This module holds the command `iclab diagnose`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import iclab
from iclab._cli.fileflags import NO_FILE_FLAGS, FileFlags, ReportPlot, SeriesFile
from iclab._cli.flags import Flag, Flags, Full, Json, flag_group, output, topic
from iclab._cli.output import note, report
from iclab._series.diagnose.report import answer_on
from iclab._support.files import check_writable
from iclab._support.plotting import check_plot_path

_WINDOW = topic("The window")
_WINDOW_FLAGS = [
    Flag(
        "context_length",
        int,
        "The number of consecutive rows in a window. Default 128.",
        _WINDOW,
    ),
    Flag(
        "noise_var",
        float,
        "The variance of the noise on the synthetic labels. Default 0.01.",
        _WINDOW,
    ),
    Flag("seed", int, "The seed of all random draws. Default 0.", _WINDOW),
]
_DIFFERENCE = Parameter(
    help="Analyse the changes from row to row in place of the values.", group=_WINDOW
)
_SAVE_KERNEL = output(
    "--save-kernel",
    "Write the correlations between rows to this file, for --kernel lags:FILE.",
)


@flag_group(_WINDOW_FLAGS)
class WindowFlags(Flags):
    """These flags describe the window that is diagnosed."""


_DEFAULT_WINDOW = WindowFlags()


def diagnose(
    file: SeriesFile,
    /,
    *,
    window: WindowFlags = _DEFAULT_WINDOW,
    difference: Annotated[bool, _DIFFERENCE] = False,
    plot: ReportPlot = None,
    save_kernel: Annotated[Path | None, _SAVE_KERNEL] = None,
    reading: FileFlags = NO_FILE_FLAGS,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Say how many independent rows a window of your own series is worth."""
    if plot is not None:
        check_plot_path(plot)
    if save_kernel is not None:
        check_writable(save_kernel)
    result = iclab.diagnose(
        file, **window.given(), **reading.given(), difference=difference, progress=True
    )

    # The files come first, since printing fails if the reader of a pipe has left.
    written = []
    if save_kernel is not None:
        result.save_kernel(save_kernel)
        written.append(save_kernel)
    if plot is not None:
        result.plot(plot)
        written.append(plot)
    report(result, as_json, full, answer_on)
    for path in written:
        note(f"wrote {path}")
