"""These are the options of `iclab.theory`."""

from dataclasses import dataclass

from iclab._method_options.fit import FitOptions
from iclab._method_options.shared import seed_option
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.option_schema import option


def _leave_unchecked(name: str, value: object) -> object:
    return value


@dataclass(frozen=True, kw_only=True)
class TheoryOptions(FitOptions):
    """This class holds the checked options of `iclab.theory`."""

    finite_size: bool = option(
        True,
        checks.switch,
        "Give the error in the dimension that the experiment has. If this is turned "
        "off, give the limit d → ∞.",
        swept=False,
    )
    formula_only: bool = option(
        False,
        checks.switch,
        "Never simulate. Give the formula's value, with a warning where it is rough.",
        swept=False,
    )
    seed: int = seed_option("The seed of any simulation that replaces the formula.")
    # `_theory/theory.py` checks the predictor, since it knows which have a formula.
    predictor: str = option(
        "attention",
        _leave_unchecked,
        "The predictor whose error is wanted. It is attention, for one layer of linear "
        "attention, or one of ridge:PENALTY, least-squares, bayes-ridge, "
        "paper-softmax, best-softmax:HEADS, gradient-descent:STEPS, best-descent:STEPS "
        "and gdpp:LAYERS.",
        swept=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.predictor != "attention" and self.ridge:
            raise InputError(
                "--ridge is attention's penalty in pretraining, which "
                f"{self.predictor} does not have: give --ridge 0 or leave it out. A "
                "regression's own penalty is --predictor ridge:PENALTY"
            )
        if self.predictor != "attention" and self.training_time is not None:
            raise InputError(
                "--training-time is the length of attention's pretraining, which "
                f"{self.predictor} does not have: leave it out"
            )

    @property
    def may_simulate(self) -> bool:
        """Whether a simulation may replace a rough formula. None reaches d → ∞."""
        return self.finite_size and not self.formula_only
