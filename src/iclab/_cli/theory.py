"""This module holds the command `iclab theory`."""

import iclab
from iclab._cli.answers.theory import theory_answer
from iclab._cli.flags import (
    NO_FLAGS,
    ExperimentFlags,
    File,
    Flags,
    Full,
    Json,
    describe,
    option_flags,
)
from iclab._cli.output import report
from iclab._method_options import TheoryOptions
from iclab._method_options.fit import FitOptions
from iclab._theory.theory import is_attention


@option_flags(TheoryOptions.table())
class TheoryFlags(Flags):
    """These flags are the options of `iclab.theory`."""


_NO_OPTIONS = TheoryFlags()


def theory(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    options: TheoryFlags = _NO_OPTIONS,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Predict the error of linear attention, or of a baseline, from a formula.

    Where the formula is rough in the given dimension, a simulation gives the answer.
    """
    experiment, given = describe(file, flags, **vars(options))
    if not is_attention(given.get("predictor")):
        # A file serves many commands, and its options of the fit are attention's alone.
        for option in FitOptions.table():
            if option.name not in options.given():
                given.pop(option.name, None)
    result = iclab.theory(experiment, progress=True, **given)
    report(result, as_json, full, theory_answer)
