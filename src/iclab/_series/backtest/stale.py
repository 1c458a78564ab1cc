"""This module guards a forecast against a change that the predictor has not followed.

A shift of level may be too small for a shock, and a predictor that was chosen on a
steady record follows it slowly. A product may also stop selling. See "Changes at the
end of the record" in docs/backtest-methods.md.
"""

import math

import numpy as np

from iclab._series.backtest.problem import ForecastProblem
from iclab._series.backtest.scoring import Band
from iclab._support.caveats import Caveat

LAGGING_FORECAST = Caveat(
    "lagging-forecast",
    "The last values lie far to one side of their predictions, so the level may have "
    "shifted.",
    "Check those rows. The interval covers both the old level and the new one.",
)
STOPPED = Caveat(
    "stopped",
    "The target ends in more zeros than chance explains, so it is forecast to stay 0.",
    "Blank those zeros if they stand for missing values, or for a pause that is over.",
)

# A predictor lags if this many of its newest misses have one sign, and each is larger
# than this quantile of the earlier ones. Independent misses do so once in 4,000 rows.
_RUN = 3
_FAR_QUANTILE = 0.9
# Beyond the first lead, neighbouring misses are alike, so the bar is this much higher.
_HIGHER_IF_ALIKE = 1.5
_FEWEST_MISSES = 12
_LATEST_MISSES = 200
# The earlier misses end this many rows before those, since the shift may be older.
_GAP = 9
# A target has stopped if its last zeros have less than this chance, and are this many
# times as many as ever came in a row before.
_CHANCE_OF_ZEROS = 1e-4
_LONGER = 2
_FEWEST_ZEROS = 3
# The share of zeros is taken over this many values before them.
_LATEST_VALUES = 100


def guarded(
    problem: ForecastProblem, band: Band, widths: np.ndarray
) -> tuple[Band, list[str]]:
    """Return the band that the rows to forecast should get, and any warning.

    `band` holds every row's prediction with its events, and `widths` the half widths
    that its interval has without them.
    """
    timeline = problem.literal
    steps = np.flatnonzero(np.isfinite(timeline.values))
    zeros = _stopping_zeros(timeline.values[steps] - timeline.zero)
    if zeros > 0:
        since = problem.axis.name_steps(steps[-zeros:][:1])
        text = (
            f"{problem.target} has been 0 since {since}, for longer than chance "
            "explains, so the forecast is 0: if those values are missing, blank them"
        )
        floor = np.full(len(widths), timeline.zero)
        return Band(floor, floor, band.upper), [STOPPED(text)]

    count = len(timeline.y)
    misses = timeline.y - band.means[:count]
    is_usable = problem.is_calm[:count] & np.isfinite(misses)
    shift = _shift(misses[is_usable], timeline.delay)
    if shift == 0 or not problem.is_calm[count - _RUN : count].all():
        return band, []
    side = "above" if shift > 0 else "below"
    text = (
        f"the last {_RUN} values of {problem.target} lie far {side} their predictions, "
        "so its level may have shifted: the interval covers the new level too"
    )
    # The recent misses have widened the interval, so half of it is left for the noise.
    lower = np.minimum(band.lower, band.means + shift - widths / 2)
    upper = np.maximum(band.upper, band.means + shift + widths / 2)
    stretched = Band(band.means, np.maximum(lower, timeline.floors), upper)
    return stretched, [LAGGING_FORECAST(text)]


def _shift(misses: np.ndarray, delay: int) -> float:
    """Return the mean of the newest misses if all lie far to one side, or else 0."""
    newest = misses[-_RUN:]
    earlier = misses[: -_RUN - _GAP][-_LATEST_MISSES:]
    if len(earlier) < _FEWEST_MISSES:
        return 0.0
    far = np.quantile(np.abs(earlier), _FAR_QUANTILE)
    if delay > 1:
        far *= _HIGHER_IF_ALIKE
    if (newest > far).all() or (newest < -far).all():
        return float(newest.mean())
    return 0.0


def _stopping_zeros(values: np.ndarray) -> int:
    """Return how many zeros end the values if the target has stopped, or else 0."""
    places = np.flatnonzero(values)
    if len(places) == 0 or values.min() < 0:
        return 0
    zeros = len(values) - 1 - int(places[-1])
    longest_before = np.diff(places).max(initial=1) - 1
    if zeros < _FEWEST_ZEROS or zeros <= _LONGER * longest_before:
        return 0
    before = values[places[0] : places[-1] + 1][-_LATEST_VALUES:]
    share = (np.count_nonzero(before == 0) + 1) / (len(before) + 2)
    return zeros if zeros * math.log(share) < math.log(_CHANCE_OF_ZEROS) else 0
