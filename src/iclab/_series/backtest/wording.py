"""This module words the errors and the candidates of a backtest."""

import math

from iclab._series.backtest.sources import (
    FITTED_BAYES,
    LAST_LABEL,
    RUNNING_MEAN,
    SEASONAL_NAIVE,
    SMOOTHING,
    STACKED,
)

# From here on, three digits would round to 1000, which prints with an exponent.
_SMALLEST_WHOLE = 999.5
_LARGEST_WHOLE = 1e15

# These phrases stand alone, and the descriptions are followed by the predictor's name.
_PHRASES = {
    LAST_LABEL: "the last known value",
    RUNNING_MEAN: "the running mean",
    SMOOTHING: "exponential smoothing",
}
_DESCRIPTIONS = {
    STACKED: "a regression on past values and the calendar",
    FITTED_BAYES: "a regression whose weights may drift",
}


def miss_text(error: float) -> str:
    """Return the root of a mean squared error, which is in the target's own units.

    It has three digits, or is whole from a thousand on. An untested error is a dash.
    """
    miss = math.sqrt(error)
    if math.isnan(miss):
        return "-"
    if _SMALLEST_WHOLE <= miss < _LARGEST_WHOLE:
        return f"{miss:,.0f}"
    return f"{miss:.3g}"


def has_context(predictor: str) -> bool:
    """Return whether the predictor of this name has a context worth mentioning."""
    return predictor not in (LAST_LABEL, RUNNING_MEAN, SMOOTHING)


def candidate_title(predictor: str, context: str) -> str:
    """Return a candidate's short name, such as "ridge on recent"."""
    is_plain_stacked = (predictor, context) == (STACKED, "recent")
    if has_context(predictor) and not is_plain_stacked:
        return f"{predictor} on {context}"
    return predictor


def in_words(predictor: str, context: str) -> str:
    """Return a phrase that tells a newcomer what a candidate is."""
    if predictor == SEASONAL_NAIVE:
        _, _, period = context.partition(":")
        return f"the seasonal naive rule (the value {period} rows before)"
    if predictor in _PHRASES:
        return _PHRASES[predictor]
    title = candidate_title(predictor, context)
    if predictor in _DESCRIPTIONS:
        return f"{_DESCRIPTIONS[predictor]} ({title})"
    return title
