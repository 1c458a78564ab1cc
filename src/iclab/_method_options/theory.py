"""These are the options of `iclab.theory`."""

from dataclasses import dataclass

from iclab._method_options.shared import ridge_option
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.option_schema import Options, option


@dataclass(frozen=True, kw_only=True)
class TheoryOptions(Options):
    ridge: float = ridge_option()
    finite_size: bool = option(
        True,
        checks.switch,
        "Answer for the stated d. Turned off, give the limit d → ∞.",
        swept=False,
    )
    predictor: str = option(
        "attention",
        lambda name, value: value,  # `_theory/theory.py` knows which have a formula
        "attention, or a baseline that has a formula: ridge:PENALTY, least-squares, bayes-ridge, "
        "paper-softmax, best-softmax:HEADS, gradient-descent:STEPS, best-descent:STEPS or gdpp:LAYERS.",
        swept=False,
        in_files=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.predictor != "attention" and self.ridge:
            raise InputError(
                f"--ridge is attention's penalty in pretraining, which {self.predictor} does not have: "
                "give --ridge 0 or leave it out. A regression's own penalty is --predictor ridge:PENALTY"
            )
