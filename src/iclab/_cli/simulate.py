"""`iclab simulate`."""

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
from iclab._method_options import SimulationOptions


@option_flags(SimulationOptions.table())
class SimulationFlags(Flags):
    pass


_NO_OPTIONS = SimulationFlags()


def simulate(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    options: SimulationFlags = _NO_OPTIONS,
    as_json: Json = False,
) -> None:
    """Fit reduced linear attention at finite size, and compute its error."""
    experiment, given = describe(file, flags, **vars(options))
    report(iclab.simulate(experiment, progress=True, **given), as_json)
