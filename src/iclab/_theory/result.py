"""This module holds what any predictor's formula gives for one experiment."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

# A number that a baseline chose in training, or one such number for each step or head.
FittedValue = float | list[float]


@dataclass(frozen=True, kw_only=True)
class FormulaResult:
    """This class holds a formula's answer, before any simulation has checked it.

    The fields are those of `iclab.Theory`, where they are described. One that the
    predictor does not have is None. Two differ from their namesakes there.

    Attributes:
        icl_error: It is NaN where the formula has no solution.
        neglected: The share of the error by which the formula may be off, by its own
            estimate. It is infinite for a formula that makes no such estimate.
    """

    icl_error: float
    icl_stderr: float | None = None
    idg_error: float | None = None
    training_loss: float | None = None
    asymptotic_icl_error: float | None = None
    asymptotic_idg_error: float | None = None
    scalar_error: float | None = None
    alignment_error: float | None = None
    query_gain: float | None = None
    effective_length: float | None = None
    fitted: Mapping[str, FittedValue] | None = None
    ridge: float | None = None
    training_time: float | None = None
    neglected: float = math.inf
    warnings: tuple[str, ...] = ()
