"""These are the options of `iclab.simulate`."""

from dataclasses import dataclass
from functools import partial

from iclab._method_options.shared import ridge_option, seed_option
from iclab._support import checks
from iclab._support.option_schema import Options, option

MAX_REPEATS = 100_000


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(Options):
    """This class holds the checked options of one simulation."""

    ridge: float = ridge_option()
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
