"""These options say how linear attention is fitted, in theory and in simulation."""

import math
from dataclasses import dataclass

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.option_schema import Options, option

# This value of `ridge` or `training_time` asks iclab to choose the number.
BEST = "best"
MAX_TRAINING_TIME = 1e12


def is_best(value: object) -> bool:
    """Say whether an option's value, as a user gave it, is the word `best`."""
    return isinstance(value, str) and value.strip().lower() == BEST


def _check_ridge(name: str, value: object) -> float | str:
    return BEST if is_best(value) else checks.ridge(value)


def _check_training_time(name: str, value: object) -> float | str | None:
    """Return the time as a number, as `best`, or as None for an endless one."""
    if is_best(value):
        return BEST
    if str(value).strip().lower() == str(math.inf):
        return None
    return checks.number(name, value, low=0, high=MAX_TRAINING_TIME)


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    """This is the base of the options of `iclab.theory` and of `iclab.simulate`."""

    ridge: float | str = option(
        0.0,
        _check_ridge,
        "The penalty λ on the size of the model's weights in pretraining. With best, "
        "it is chosen to give the lowest error on new tasks like those of pretraining.",
    )
    training_time: float | str | None = option(
        None,
        _check_training_time,
        "Stop training at this time, and not when it has converged. Gradient descent "
        "with a small rate η reaches the time 2η × steps/d. With best, the time is "
        "chosen as the best ridge is.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ridge == BEST and self.training_time == BEST:
            raise InputError(
                "--ridge and --training-time cannot both be best, since each can stand "
                "in for the other: give one of them a number, or leave it out"
            )

    @property
    def to_choose(self) -> str | None:
        """The name of the option that is `best`, if there is one."""
        if self.ridge == BEST:
            return "ridge"
        if self.training_time == BEST:
            return "training_time"
        return None

    @property
    def given_ridge(self) -> float:
        """The ridge as a number. It is 0 while the best one has yet to be chosen."""
        return 0.0 if isinstance(self.ridge, str) else self.ridge

    @property
    def given_time(self) -> float | None:
        """The training time, or None if it is endless or has yet to be chosen."""
        return None if isinstance(self.training_time, str) else self.training_time

    @property
    def is_plain_fit(self) -> bool:
        """Whether the fit has no ridge and runs until it has converged."""
        return self.ridge == 0 and self.training_time is None
