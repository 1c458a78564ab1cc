"""`iclab theory`."""

from typing import Annotated

from cyclopts import Parameter

import iclab
from iclab._cli.options import NO_FLAGS, ExperimentFlags, File, Json, Ridge, describe
from iclab._cli.output import note, report, warn
from iclab._support import checks
from iclab._support.errors import ComputationError, InputError
from iclab._support.records import table_text

_CORRECTED = ("icl_error", "idg_error")


def theory(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    ridge: Ridge = None,
    finite_size: Annotated[
        bool | None,
        Parameter(help="Correct icl_error and idg_error for finite d.", negative="--no-finite-size"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Predict the error of reduced linear attention in closed form."""
    experiment, options = describe(file, flags, ridge=ridge, finite_size=finite_size)
    finite_size = checks.switch("finite_size", options.pop("finite_size", False))
    result = iclab.theory(experiment, finite_size=finite_size, **options)
    if as_json or finite_size:
        report(result, as_json)
        return

    corrected, failure = None, None
    try:
        corrected = iclab.theory(experiment, finite_size=True, **options)
    except (InputError, ComputationError) as error:
        failure = error
    rows: list[tuple[object, ...]] = [("", "asymptotic", "finite-size")]
    for name, value in result._shown().items():
        if name != "finite_size":
            rows.append((name, value, getattr(corrected, name, None) if name in _CORRECTED else ""))
    print(table_text(rows), flush=True)
    warn(dict.fromkeys(result.warnings + (corrected.warnings if corrected else ())))
    if failure:
        note(f"no finite-size value: {failure}")
