"""`iclab simulate`."""

import iclab
from iclab._cli.options import (
    NO_FLAGS,
    BackendName,
    ExperimentFlags,
    File,
    Json,
    Repeats,
    Ridge,
    Seed,
    describe,
)
from iclab._cli.output import report


def simulate(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    ridge: Ridge = None,
    repeats: Repeats = None,
    seed: Seed = None,
    backend: BackendName = None,
    as_json: Json = False,
) -> None:
    """Fit reduced linear attention at finite size, and compute its exact error."""
    experiment, options = describe(file, flags, ridge=ridge, repeats=repeats, seed=seed, backend=backend)
    report(iclab.simulate(experiment, progress=True, **options), as_json)
