"""This module words the errors and the candidates of a backtest."""

from iclab._series.backtest.sources import LAST_LABEL, RUNNING_MEAN

# From here on, three digits would round to 1000, which prints with an exponent.
_SMALLEST_WHOLE = 999.5
_LARGEST_WHOLE = 1e9


def error_text(value: float) -> str:
    """Return an error to three digits, or whole from a thousand to a billion."""
    if _SMALLEST_WHOLE <= abs(value) < _LARGEST_WHOLE:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def has_context(predictor: str) -> bool:
    """Return whether the predictor of this name has a context worth mentioning."""
    return predictor not in (LAST_LABEL, RUNNING_MEAN)


def candidate_title(predictor: str, context: str) -> str:
    """Return a candidate's name in a sentence, such as "ridge on recent"."""
    return f"{predictor} on {context}" if has_context(predictor) else predictor
