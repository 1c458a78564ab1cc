"""`iclab design`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import iclab
from iclab._cli.flags import (
    NO_FLAGS,
    ExperimentFlags,
    File,
    Flags,
    Json,
    describe,
    option_flags,
    output,
)
from iclab._cli.output import note, report
from iclab._method_options import SimulationOptions, TheoryOptions
from iclab._support.errors import InputError
from iclab._support.files import check_writable
from iclab._support.option_schema import Option
from iclab._support.plotting import check_plot_path

design = App(
    name="design",
    help="Find the best pretraining spectrum, ridge, context length or depth.",
)
Target = Annotated[float | None, Parameter(help="The ICL error to reach.")]


def _options(*names: str) -> list[Option]:
    known = {
        each.name: each for each in (*TheoryOptions.table(), *SimulationOptions.table())
    }
    return [known[name] for name in names]


@option_flags(_options("finite_size"))
class DepthFlags(Flags):
    pass


@option_flags(_options("finite_size", "seed"))
class RidgeFlags(Flags):
    pass


@option_flags(_options("ridge", "finite_size", "seed"))
class FitFlags(Flags):
    pass


_NO_DEPTH_FLAGS, _NO_RIDGE_FLAGS, _NO_FIT_FLAGS = DepthFlags(), RidgeFlags(), FitFlags()


def _with_target(given: dict[str, Any]) -> dict[str, Any]:
    if "target_error" not in given:
        raise InputError("there is no target: give --target-error, such as 0.2")
    return given


@design.command
def spectrum(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    options: FitFlags = _NO_FIT_FLAGS,
    verify: Annotated[
        bool, Parameter(help="Simulate the optimum beside the baseline.")
    ] = False,
    repeats: Annotated[
        str | None,
        Parameter(metavar="INT", help="Verify with so many training sets. Default 20."),
    ] = None,
    save: Annotated[
        Path | None, output("--save", "Write the optimum, for --task-cov file:FILE.")
    ] = None,
    plot: Annotated[
        Path | None, output("--plot", "Draw the spectra to this PNG, PDF or SVG file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """The pretraining task covariance with the lowest test error."""
    # A file's `repeats` are those of `simulate`, and do not ask for a simulation here.
    verifying = {"repeats": repeats} if verify or repeats is not None else {}
    experiment, given = describe(file, flags, **vars(options), **verifying)
    if save:
        check_writable(save)
    if plot:
        check_plot_path(plot)
    result = iclab.design.spectrum(experiment, verify=verify, progress=True, **given)
    report(result, as_json)
    for path, write in ((save, result.save), (plot, result.plot)):
        if path:
            write(path)
            note(f"wrote {path}")


@design.command
def ridge(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    options: RidgeFlags = _NO_RIDGE_FLAGS,
    as_json: Json = False,
) -> None:
    """The ridge with the lowest test error, and what it saves."""
    experiment, given = describe(file, flags, **vars(options))
    report(iclab.design.ridge(experiment, progress=True, **given), as_json)


@design.command
def length(
    file: File = None,
    /,
    *,
    target_error: Target = None,
    flags: ExperimentFlags = NO_FLAGS,
    options: FitFlags = _NO_FIT_FLAGS,
    as_json: Json = False,
) -> None:
    """The shortest context, for training and test alike, that reaches a target error."""
    experiment, given = describe(
        file, flags, target_error=target_error, **vars(options)
    )
    report(
        iclab.design.length(experiment, progress=True, **_with_target(given)), as_json
    )


@design.command
def depth(
    file: File = None,
    /,
    *,
    target_error: Target = None,
    predictor: Annotated[
        str,
        Parameter(help="best-descent, gradient-descent or gdpp. Default best-descent."),
    ] = "best-descent",
    flags: ExperimentFlags = NO_FLAGS,
    options: DepthFlags = _NO_DEPTH_FLAGS,
    as_json: Json = False,
) -> None:
    """The fewest steps of descent that reach a target error."""
    experiment, given = describe(
        file, flags, target_error=target_error, **vars(options)
    )
    report(
        iclab.design.depth(experiment, predictor=predictor, **_with_target(given)),
        as_json,
    )
