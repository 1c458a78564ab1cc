"""`iclab theory`."""

import iclab
from iclab._cli.flags import (
    NO_FLAGS,
    ExperimentFlags,
    File,
    Flags,
    Json,
    describe,
    option_flags,
)
from iclab._cli.output import report
from iclab._method_options import TheoryOptions
from iclab._theory.theory import is_attention


@option_flags(TheoryOptions.table())
class TheoryFlags(Flags):
    pass


_NO_OPTIONS = TheoryFlags()


def theory(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    options: TheoryFlags = _NO_OPTIONS,
    as_json: Json = False,
) -> None:
    """Predict the error of reduced linear attention, or of a baseline, at the stated d."""
    # A file's `predictor` is that of `evaluate`, and its `ridge` is attention's.
    typed = options.given()
    from_file = (
        ("finite_size", "ridge")
        if is_attention(typed.get("predictor"))
        else ("finite_size",)
    )
    experiment, in_file = describe(file, flags, **dict.fromkeys(from_file))
    report(iclab.theory(experiment, **in_file | typed), as_json)
