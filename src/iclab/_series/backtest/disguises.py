"""This module finds the features that give the label away.

Such a feature is the target in disguise: a copy of the label in other units or
through a monotone function, or one term of a sum that equals the label. The section
"The protocol" of docs/backtest-methods.md says what becomes of it.
"""

import numpy as np
import pandas as pd

from iclab._series.backtest.timeline import Timeline, mean_and_scale
from iclab._support.caveats import Caveat
from iclab._support.wording import counted, listed

DISGUISED_TARGET = Caveat(
    "disguised-target",
    "A feature, or a sum of features, gives the label away.",
    "Nothing, if leaving it out is right.",
)

# Only this many of the first half's last rows are searched, to bound the time.
_MOST_ROWS = 20_000
# A copy may be rounded. Its squared misfit stays under these shares of the label's
# variance, and of the label's squared change from row to row. Larger shares would
# catch coarser rounding, but also take good predictors for copies.
_MISFIT_OF_VARIANCE = 1e-3
_MISFIT_OF_CHANGE = 1e-2
# A sum with free weights must be exact, up to this share of the label's variance.
_MISFIT_OF_EXACT_SUM = 1e-7
# A sum with the weights ±1 need hold on only this share of the rows.
_SHARE_WITHOUT_SLIPS = 0.95
# A standardised feature with a smaller weight is no term of a sum.
_SMALLEST_WEIGHT = 1e-3
# Any two trends agree in rank. So ranks count only if the share of the rows on which
# the label falls lies between these two.
_FEWEST_FALLS = 0.1
_MOST_FALLS = 0.9
# Least squares ignores directions with less than this share of the largest variance.
_RANK_TOLERANCE = 1e-12


def find_disguises(
    timeline: Timeline,
    names: list[str],
    first_half: np.ndarray,
    target: str,
    *,
    are_kept: bool,
) -> tuple[dict[str, str], list[str]]:
    """Return the features that give the label away, with reasons, and the warnings.

    `first_half` holds the features of the first half in their own units. `are_kept`
    says that the user asked for the features, so that the warnings say they stay.
    """
    rows = slice(max(0, timeline.fit_end - _MOST_ROWS), timeline.fit_end)
    x, y = timeline.x[rows], timeline.y[rows]
    label = target
    if timeline.horizon > 0:
        label = f"{target}, {counted(timeline.horizon, 'row')} later"
    action = "left out, unless --columns asks otherwise"
    if are_kept:
        action = "kept as asked, so the errors flatter"

    copies = [names[place] for place in np.flatnonzero(_is_copy(x, y))]
    if target in copies:
        # The target hardly moves within the horizon, so nothing is given away.
        return {}, []
    warnings: list[str] = []
    if copies:
        for name in copies:
            text = f"{name} is the target in disguise (it follows {label}): {action}"
            warnings.append(DISGUISED_TARGET(text))
        return dict.fromkeys(copies, "the target in disguise"), warnings

    _, feature_scales = mean_and_scale(first_half)
    is_term = _is_term(x, y, feature_scales / timeline.scale)
    terms = [names[place] for place in np.flatnonzero(is_term)]
    if target in terms:
        terms.remove(target)
    if terms:
        cause = f"{label} is a sum of {listed(terms)}, which are the target in disguise"
        warnings.append(DISGUISED_TARGET(f"{cause}: {action}"))
    reason = "part of a sum that is the target in disguise"
    return dict.fromkeys(terms, reason), warnings


def _largest_misfit(y: np.ndarray) -> float:
    """Return the largest sum of squared misfits that a copy of the labels may have."""
    of_variance = _MISFIT_OF_VARIANCE * len(y) * y.var()
    of_change = _MISFIT_OF_CHANGE * np.square(np.diff(y)).sum()
    return min(of_variance, of_change)


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=0)


def _least_squares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(x.T @ x, y @ x, rcond=_RANK_TOLERANCE)[0]


def _is_copy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return for each feature whether it is a monotone function of the label."""
    is_copy = _is_on_a_line(x, y)
    share_of_falls = np.mean(np.diff(y) < 0)
    if _FEWEST_FALLS < share_of_falls < _MOST_FALLS:
        ranks = pd.DataFrame(np.column_stack([x, y])).rank().to_numpy()
        is_copy |= _is_on_a_line(ranks[:, :-1], ranks[:, -1])
    return is_copy


def _is_on_a_line(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return for each feature whether the label is a linear function of it alone."""
    x, y = _centred(x), _centred(y)
    norms = np.square(x).sum(axis=0)
    explained = np.zeros_like(norms)
    np.divide((y @ x) ** 2, norms, out=explained, where=norms > 0)
    return y @ y - explained < _largest_misfit(y)


def _is_term(x: np.ndarray, y: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return for each feature whether it is a term of a sum that equals the label.

    A sum with free weights must be exact. A plain sum or difference may be rounded,
    or have a few slips. In standardised values, its weights are ±`units`.
    """
    rows, dim = x.shape
    if rows < 2 * dim:
        # So few rows would fit a sum by chance.
        return np.zeros(dim, bool)
    x, y = _centred(x), _centred(y)
    weights = _least_squares(x, y)
    misfits = np.abs(y - x @ weights)
    if np.square(misfits).sum() < _MISFIT_OF_EXACT_SUM * (y @ y):
        return np.abs(weights) > _SMALLEST_WEIGHT

    is_usual = misfits <= np.quantile(misfits, _SHARE_WITHOUT_SLIPS)
    x, y = _centred(x[is_usual]), _centred(y[is_usual])
    weights = _least_squares(x, y)
    signs = (weights / units).round().clip(-1, 1)
    signs[np.abs(weights) <= _SMALLEST_WEIGHT] = 0
    plain_sum = x @ (signs * units)
    if np.square(y - plain_sum).sum() < _largest_misfit(y):
        return signs != 0
    return np.zeros(dim, bool)
