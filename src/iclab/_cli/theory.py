"""`iclab theory`."""

from typing import Annotated

from cyclopts import Parameter

import iclab
from iclab._cli.options import NO_FLAGS, ExperimentFlags, File, Json, Ridge, describe
from iclab._cli.output import report


def theory(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    ridge: Ridge = None,
    finite_size: Annotated[bool | None, Parameter(help="Correct the errors for finite d.")] = None,
    as_json: Json = False,
) -> None:
    """Predict the error of reduced linear attention in closed form."""
    experiment, options = describe(file, flags, ridge=ridge, finite_size=finite_size)
    report(iclab.theory(experiment, **options), as_json)
