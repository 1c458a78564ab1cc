"""This module gives the lines of the baselines, such as least squares, by the point."""

from functools import lru_cache
from typing import NamedTuple

import iclab
from iclab._explorer.controls import (
    DEFAULTS,
    INDEPENDENT,
    PRETRAINING_SETTINGS,
    Choices,
)
from iclab._explorer.lines import ChartLine
from iclab._explorer.points import ChartPoint
from iclab._explorer.readings import Reading
from iclab._explorer.reasons import LONGEST_CORRELATED_CONTEXT, REASONS, codes_of

_PRETRAINING_DEFAULTS = {name: DEFAULTS[name] for name in PRETRAINING_SETTINGS}
# So many checks are kept, because every answer of the page repeats them for its file.
_KEPT_CHECKS = 4096


@lru_cache(maxsize=_KEPT_CHECKS)
def has_formula(method: str, point: ChartPoint) -> bool:
    """Return whether the sweep's method of this name covers the point."""
    try:
        iclab.methods.as_method(method).check(point.experiment)
    except iclab.InputError:
        return False
    return True


class BaselineQuestion(NamedTuple):
    """This class asks for the error of a baseline at one point.

    Attributes:
        line: The line that shows the baseline.
        method: The name of the sweep's method that gives the error.
        point: The settings.
    """

    line: ChartLine
    method: str
    point: ChartPoint

    @classmethod
    def of(
        cls, line: ChartLine, choices: Choices, point: ChartPoint
    ) -> "BaselineQuestion":
        """Return the question that a line asks at a point.

        A baseline has no pretraining, so points that differ only in that ask the same.
        """
        return cls(line, line.method(choices), point.replace(**_PRETRAINING_DEFAULTS))

    def refusal(self) -> str | None:
        """Return the code of the reason why the page gives no value, if it has one."""
        if self._is_too_slow():
            return "slow-regression"
        if not has_formula(self.method, self.point):
            return self.line.refusal
        return None

    def reading(self) -> Reading:
        """Return the error by the formula alone, which may take a second."""
        refusal = self.refusal()
        if refusal is not None:
            return Reading.lacking(refusal)
        try:
            result = iclab.methods.as_method(self.method).run(self.point.experiment)
        except iclab.ComputationError:
            return Reading.lacking("unsolved")
        codes = tuple(map(code_for_baseline, codes_of(result.warnings)))
        return Reading(result.icl_error, codes=codes, stderr=result.icl_stderr)

    def _is_too_slow(self) -> bool:
        """Return whether the formula would decompose a long, correlated context."""
        if "softmax" in self.method:
            return False
        choices = self.point.choices
        kernels = (choices["kernel"], choices["noise_kernel"])
        is_correlated = any(kernel != INDEPENDENT for kernel in kernels)
        is_long = self.point.experiment.context_length > LONGEST_CORRELATED_CONTEXT
        return is_correlated and is_long


def code_for_baseline(code: str) -> str:
    """Return a warning's code, or that of its wording for baselines if it has one."""
    own_code = f"regression-{code}"
    return own_code if own_code in REASONS else code
