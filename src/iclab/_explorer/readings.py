"""This module holds a reading, which is the value of one line at one point."""

import math
from typing import NamedTuple


class Reading(NamedTuple):
    """This class holds a value, with any reasons to doubt it or to lack it.

    Attributes:
        value: The value, or NaN if there is none.
        codes: The codes of the reasons, which `reasons.REASONS` puts into words.
        stderr: The standard error, if the value is an average over sampled prompts.
        neglected: The share of the value that the finite-size correction may miss.
        cause: The main reason why that correction is rough, if it is.
        formula_value: What the formula gave, if the value is from a simulation instead.
            It is NaN where the formula has no solution.
        is_pending: Whether the value is still being computed.
    """

    value: float
    codes: tuple[str, ...] = ()
    stderr: float | None = None
    neglected: float = 0.0
    cause: str = ""
    formula_value: float | None = None
    is_pending: bool = False

    @classmethod
    def lacking(cls, code: str) -> "Reading":
        """Return a reading that has no value, for the reason with this code."""
        return cls(math.nan, codes=(code,))


PENDING = Reading(math.nan, is_pending=True)

# This type holds the readings along each line, by the key of the line.
ReadingsByLine = dict[str, list[Reading]]
