"""This module mends a timeline's features: it holds wild values and guesses blank ones.

Both repairs change `timeline.x` in place. The section "The protocol" of
docs/backtest.md describes them.
"""

import numpy as np
import pandas as pd

from iclab._series.backtest.events import JUMPING_FEATURE
from iclab._series.backtest.timeline import Timeline, mean_and_scale
from iclab._support.caveats import Caveat
from iclab._support.wording import counted, listed
from iclab._tables.sheets import Columns
from iclab._tables.timeaxis import TimeAxis

GUESSED_FEATURE = Caveat(
    "guessed-feature",
    "A forecast lacks a feature, which is guessed from its past.",
    "Fill in its value.",
)

# A value jumps if it lies this many standard deviations beyond the first half's range.
_JUMP = 5
# An effect is clear at this many standard errors, which chance rarely gives even
# among a thousand features.
_CLEAR_EFFECT = 5
# This small penalty keeps the regression on changes solvable with collinear features.
_CHANGES_PENALTY = 1e-3


def linear_weights(timeline: Timeline) -> np.ndarray:
    """Return the features' weights in a ridge regression on the first half."""
    x, y = timeline.x[: timeline.fit_end], timeline.y[: timeline.fit_end]
    return np.linalg.solve(x.T @ x + np.eye(timeline.dim), y @ x)


def _has_clear_effect(timeline: Timeline) -> np.ndarray:
    """Return for each feature whether the label's changes clearly follow its own.

    The effect may show in the first half for the feature alone, or in a regression on
    all features if there are enough rows for one.
    """
    x = np.diff(timeline.x[: timeline.fit_end], axis=0)
    y = np.diff(timeline.y[: timeline.fit_end])
    rows, dim = x.shape
    threshold = _CLEAR_EFFECT**2
    norms = np.square(x).sum(axis=0)
    is_clear_alone = rows * (y @ x) ** 2 > threshold * (y @ y) * norms
    if rows <= 2 * dim:
        return is_clear_alone

    inverse = np.linalg.inv(x.T @ x + _CHANGES_PENALTY * np.eye(dim))
    slopes = inverse @ (y @ x)
    noise_var = np.square(y - x @ slopes).sum() / (rows - dim)
    is_clear_together = slopes**2 > threshold * noise_var * inverse.diagonal()
    return is_clear_alone | is_clear_together


def hold_jumps(
    timeline: Timeline, names: list[str], target: str, axis: TimeAxis
) -> list[str]:
    """Hold a feature at its last value while it is far out of range, and warn of it.

    Only a feature without a clear effect is held. Its weight is noise, which a wild
    value would magnify.
    """
    warnings: list[str] = []
    has_effect = _has_clear_effect(timeline)
    for place, name in enumerate(names):
        if has_effect[place] or name == target:
            continue
        column = timeline.x[:, place]
        first_half = column[: timeline.fit_end]
        is_too_low = column < first_half.min() - _JUMP
        is_too_high = column > first_half.max() + _JUMP
        is_out = is_too_low | is_too_high
        if not is_out.any():
            continue
        held = pd.Series(column).mask(is_out).ffill()
        column[is_out] = held[is_out]
        text = (
            f"on {axis.name_steps(timeline.times[is_out])}, {name} is far outside its "
            "range in the first half, where it showed no effect, so it is held at its "
            "last value there"
        )
        warnings.append(JUMPING_FEATURE(text))
    return warnings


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
