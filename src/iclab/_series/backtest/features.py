"""This module guesses the blank features of a timeline's rows to forecast.

The guesses change `timeline.x` in place. The section "The protocol" of
docs/backtest-methods.md describes them.
"""

import numpy as np

from iclab._series.backtest.timeline import Timeline, mean_and_scale
from iclab._support.caveats import Caveat
from iclab._support.wording import counted, listed
from iclab._tables.sheets import Columns

GUESSED_FEATURE = Caveat(
    "guessed-feature",
    "A forecast lacks a feature, which is guessed from its past.",
    "Fill in its value.",
)


def linear_weights(timeline: Timeline) -> np.ndarray:
    """Return the features' weights in a ridge regression on the first half."""
    x, y = timeline.x[: timeline.fit_end], timeline.y[: timeline.fit_end]
    return np.linalg.solve(x.T @ x + np.eye(timeline.dim), y @ x)


def guess_blanks(
    timeline: Timeline, columns: Columns, weights: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Fill the blank features of the rows to forecast.

    `columns` holds the features at every step in their own units, and `weights` their
    effects on the label. Return the variance that the guesses add to each row's
    error, and a warning if there were any.
    """
    variances = np.zeros(len(timeline.x))
    is_blank = np.isnan(timeline.x)
    guessed = []
    for place, (name, values) in enumerate(columns.items()):
        rows = np.flatnonzero(is_blank[:, place])
        if len(rows) == 0:
            continue
        guesses, guess_variances = _guess(timeline, place, values, rows)
        timeline.x[rows, place] = guesses
        variances[rows] += guess_variances * weights[place] ** 2
        guessed.append(name)
    if not guessed:
        return variances, []
    forecasts = counted(is_blank.any(axis=1).sum(), "forecast")
    text = (
        f"{forecasts} had no value of {listed(guessed)}, so a guess stands in, and the "
        "interval allows for that: give the values, in appended rows if they lie ahead"
    )
    return variances, [GUESSED_FEATURE(text)]


def _guess(
    timeline: Timeline, place: int, values: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return standardised guesses of one feature at these rows, and their variances.

    A guess is the feature's last value, shrunk to its mean as a first-order
    autoregression would shrink it.
    """
    column = timeline.x[:, place]
    times = timeline.times[rows]
    measured = np.flatnonzero(np.isfinite(values))
    newest = measured[np.searchsorted(measured, times) - 1]
    centre, scale = mean_and_scale(values[timeline.times[: timeline.fit_end]])
    last_values = (values[newest] - centre) / scale
    last_values = last_values.clip(np.nanmin(column), np.nanmax(column))

    # With variance 1, changes have the variance 2(1 − the correlation at lag 1).
    changes = np.diff(column[: timeline.fit_end])
    correlation = np.clip(1 - changes.var() / 2, 0, 1)
    kept = correlation ** (times - newest)
    return kept * last_values, 1 - kept**2
