"""These are the options of `iclab.simulate`."""

from dataclasses import dataclass
from functools import partial

from iclab._method_options.fit import FitOptions
from iclab._method_options.shared import seed_option
from iclab._support import checks
from iclab._support.option_schema import option

MAX_REPEATS = 100_000


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(FitOptions):
    """This class holds the checked options of one simulation."""

    repeats: int = option(
        20,
        partial(checks.integer, high=MAX_REPEATS),
        "The number of independent training sets to simulate.",
    )
    seed: int = seed_option()
    backend: str = option(
        "numpy",
        partial(checks.choice, known=("numpy", "jax")),
        "The array library: numpy, or jax to simulate on JAX's device.",
    )
