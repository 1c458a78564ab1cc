"""This module holds the command `iclab simulate`."""

import iclab
from iclab._cli.answers.scored import simulation_answer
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
from iclab._method_options import SimulationOptions


@option_flags(SimulationOptions.table())
class SimulationFlags(Flags):
    """This class has one flag for each option of `iclab.simulate`."""


_NO_OPTIONS = SimulationFlags()


def simulate(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    options: SimulationFlags = _NO_OPTIONS,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Fit one layer of linear attention to random prompts, and measure its error."""
    experiment, given = describe(file, flags, **vars(options))
    result = iclab.simulate(experiment, progress=True, **given)
    report(result, as_json, full, simulation_answer)
