"""This module holds the command `iclab design` and its four questions."""

from collections.abc import Container
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

import iclab
from iclab._cli.answers import design as answers
from iclab._cli.flags import (
    NO_FLAGS,
    ExperimentFlags,
    File,
    Flags,
    Full,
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
Target = Annotated[float | None, Parameter(help="The mean squared error to reach.")]


_VerifyFlag = Annotated[bool, Parameter(help="Check the result by simulation.")]
_RepeatsFlag = Annotated[
    str | None,
    Parameter(metavar="INT", help="Verify with this many simulated fits. Default 20."),
]
_SaveFlag = Annotated[
    Path | None, output("--save", "Write the best spectrum, for --task-cov file:FILE.")
]
_PlotFlag = Annotated[
    Path | None, output("--plot", "Draw the spectra to this PNG, PDF or SVG file.")
]
_DescentFlag = Annotated[
    str | None,
    Parameter(help="One of best-descent, the default, gradient-descent and gdpp."),
]


def _options(*names: str) -> list[Option]:
    """Return the options of the theory and the simulator that have these names."""
    options = (*TheoryOptions.table(), *SimulationOptions.table())
    by_name = {option.name: option for option in options}
    # A design takes its ridge as a number, and `design ridge` finds the best one.
    ridge_help = "The penalty λ on the size of the model's weights in pretraining."
    by_name["ridge"] = by_name["ridge"]._replace(help=ridge_help)
    return [by_name[name] for name in names]


@option_flags(_options("finite_size"))
class DepthFlags(Flags):
    """These flags are the options of `design depth`."""


@option_flags(_options("finite_size", "seed"))
class RidgeFlags(Flags):
    """These flags are the options of `design ridge`."""


@option_flags(_options("ridge", "finite_size", "seed"))
class FitFlags(Flags):
    """These flags are the options of `design spectrum` and `design length`."""


_NO_DEPTH_FLAGS = DepthFlags()
_NO_RIDGE_FLAGS = RidgeFlags()
_NO_FIT_FLAGS = FitFlags()


def _check_has_target(given: Container[str]) -> None:
    if "target_error" not in given:
        raise InputError("there is no target: give --target-error, such as 0.2")


@design.command
def spectrum(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    options: FitFlags = _NO_FIT_FLAGS,
    verify: _VerifyFlag = False,
    repeats: _RepeatsFlag = None,
    save: _SaveFlag = None,
    plot: _PlotFlag = None,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Find the pretraining task covariance with the lowest test error."""
    experiment, given = describe(file, flags, repeats=repeats, **vars(options))
    if not verify and repeats is None:
        # A file's `repeats` are meant for `simulate`, and do not ask for a simulation.
        given.pop("repeats", None)
    if save:
        check_writable(save)
    if plot:
        check_plot_path(plot)
    result = iclab.design.spectrum(experiment, verify=verify, progress=True, **given)
    # Files come first, since the reader of the report may leave early.
    if save:
        result.save(save)
        note(f"wrote {save}")
    if plot:
        result.plot(plot)
        note(f"wrote {plot}")
    report(result, as_json, full, answers.spectrum_answer)


@design.command
def ridge(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    options: RidgeFlags = _NO_RIDGE_FLAGS,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Find the ridge with the lowest test error, and what it saves."""
    experiment, given = describe(file, flags, **vars(options))
    result = iclab.design.ridge(experiment, progress=True, **given)
    report(result, as_json, full, answers.ridge_answer)


@design.command
def length(
    file: File = None,
    /,
    *,
    target_error: Target = None,
    flags: ExperimentFlags = NO_FLAGS,
    options: FitFlags = _NO_FIT_FLAGS,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Find the shortest context, for training and test, that reaches a target error."""
    experiment, given = describe(
        file, flags, target_error=target_error, **vars(options)
    )
    _check_has_target(given)
    result = iclab.design.length(experiment, progress=True, **given)
    report(result, as_json, full, answers.length_answer)


@design.command
def depth(
    file: File = None,
    /,
    *,
    target_error: Target = None,
    predictor: _DescentFlag = None,
    flags: ExperimentFlags = NO_FLAGS,
    options: DepthFlags = _NO_DEPTH_FLAGS,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Find the fewest steps of descent that reach a target error."""
    experiment, given = describe(
        file, flags, target_error=target_error, predictor=predictor, **vars(options)
    )
    _check_has_target(given)
    if predictor is None and "predictor" in given:
        # A file's predictor, such as gdpp:3, has a depth. Only its kind is kept here.
        given["predictor"], _, _ = str(given["predictor"]).partition(":")
    result = iclab.design.depth(experiment, **given)
    report(result, as_json, full, answers.depth_answer)
