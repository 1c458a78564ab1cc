"""This module reports a fitted description, in numbers with intervals and in words.

The words claim only what the intervals allow. The section "The fitted description" of
docs/backtest-methods.md names the numbers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from iclab._series.backtest.fitting import FittedRelation
from iclab._series.backtest.relation import Relation
from iclab._support.wording import rounded

# A 95% interval reaches this many standard errors to either side.
_NORMAL_QUANTILE = 1.96
# A share is vague if its interval is wider than this.
_VAGUE_WIDTH = 0.7
# A length is vague if the ends of its interval differ by more than this factor.
_VAGUE_RATIO = 30
# A smaller share than this is worded as none.
_NEGLIGIBLE = 0.02
# Each share is the first of two variances over their sum.
_SHARES = {
    "lasting_share": ("lasting_var", "drifting_var"),
    "slow_noise_share": ("slow_noise_var", "white_noise_var"),
}


class _FittedNumber(NamedTuple):
    """This class holds a fitted number, and the ends of its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_vague_share(self) -> bool:
        return self.high - self.low > _VAGUE_WIDTH

    def as_share(self) -> str:
        return f"{self.value:.0%} ({100 * self.low:.0f} to {self.high:.0%})"

    def as_rows(self) -> str:
        if self.high > _VAGUE_RATIO * self.low:
            return "a span that the record does not pin down"
        interval = f"{rounded(self.low)} to {rounded(self.high)}"
        return f"about {rounded(self.value)} rows ({interval})"


def summarise(fit: FittedRelation) -> dict[str, Any]:
    """Return the six numbers and two shares, their `intervals`, and a `summary`."""
    axes = dict(zip(Relation._fields, np.eye(len(fit.relation)), strict=True))
    numbers = {name: _with_interval(fit, axis, np.exp) for name, axis in axes.items()}
    for name, (part, rest) in _SHARES.items():
        # The log odds of a share are the difference of two logarithms.
        numbers[name] = _with_interval(fit, axes[part] - axes[rest], expit)
    values = {name: number.value for name, number in numbers.items()}
    intervals = {name: (number.low, number.high) for name, number in numbers.items()}
    summary = f"{_task_words(numbers)} {_noise_words(numbers)}"
    return {"summary": summary, **values, "intervals": intervals}


def _with_interval(
    fit: FittedRelation,
    weights: np.ndarray,
    transform: Callable[[np.ndarray], np.ndarray],
) -> _FittedNumber:
    """Return `transform` of a weighted sum of the fit's logarithms, with its interval.

    The transform must rise.
    """
    centre = weights @ np.log(fit.relation)
    margin = _NORMAL_QUANTILE * np.sqrt(weights @ fit.covariance @ weights)
    points = np.array([centre, centre - margin, centre + margin])
    value, low, high = transform(points).tolist()
    return _FittedNumber(value=value, low=low, high=high)


def _task_words(numbers: dict[str, _FittedNumber]) -> str:
    """Return a sentence on how much of the relation lasts, and how the rest drifts."""
    task_var = numbers["lasting_var"].value + numbers["drifting_var"].value
    noise_var = numbers["slow_noise_var"].value + numbers["white_noise_var"].value
    if task_var < _NEGLIGIBLE * noise_var:
        return (
            "The fit finds next to no linear relation between the features and the "
            "target."
        )
    share = numbers["lasting_share"]
    lasting = share.as_share()
    drift = numbers["drift_length"].as_rows()
    if not share.is_vague_share:
        return f"Of the relation, {lasting} lasts, and the rest drifts over {drift}."
    if share.value > 1 - _NEGLIGIBLE / 2:
        return "The relation lasts: the fit finds next to no drift."
    return (
        f"How much of the relation lasts is uncertain: {lasting}. The rest drifts over "
        f"{drift}."
    )


def _noise_words(numbers: dict[str, _FittedNumber]) -> str:
    """Return a sentence on how much of the noise is remembered, and for how long."""
    share = numbers["slow_noise_share"]
    memory = numbers["noise_length"].as_rows()
    may_be_none = share.low < _NEGLIGIBLE and share.is_vague_share
    if share.value < _NEGLIGIBLE or may_be_none:
        return "The record shows no clear memory in the noise."
    if share.value > 1 - _NEGLIGIBLE or share.is_vague_share:
        return f"The noise is remembered over {memory}."
    return (
        f"Of the noise, {share.as_share()} is remembered over {memory}, and the rest "
        "is white."
    )
