"""This module computes what all leads of one series share.

That is the calendar's effects, and the run of the smoothing models on what the calendar
leaves. See "Paths" in docs/backtest-methods.md.
"""

from functools import cached_property

import numpy as np

from iclab._series.backtest.averaging import weighted_average
from iclab._series.backtest.holidays import holiday_effects
from iclab._series.backtest.seasons import Seasons
from iclab._series.backtest.smoothing import Smoothing
from iclab._series.backtest.timeline import Timeline
from iclab._series.backtest.tradingdays import trading_day_effects
from iclab._tables.timeaxis import TimeAxis

# The smoothing models are weighted by their one-step fit until a row knows the first
# number of independent misses at its own lead, and by those misses from the second on.
# The fit is steadier, and the misses are more to the point.
_FIT_GIVES_WAY = (8, 48)
# Smoothing works in float32, so it sees values up to this many standard deviations out.
_FARTHEST = 1e12


class SeriesPast:
    """This class serves the timeline of each lead, in that timeline's own units.

    It is computed on `base`, which may know no more than any of those timelines, and
    must reach as far ahead. The holidays are learnt from the target `with_shocks`, if
    that is given, since the first time of a holiday is a shock.
    """

    def __init__(
        self,
        base: Timeline,
        seasons: Seasons,
        axis: TimeAxis,
        with_shocks: np.ndarray | None = None,
    ) -> None:
        self.seasons = seasons
        self._base = base
        self._axis = axis
        self._with_shocks = with_shocks

    def calendar_effects(self, timeline: Timeline) -> np.ndarray:
        """Return what holidays and trading days together add at each step."""
        return self._effects * (self._base.scale / timeline.scale)

    def smoothed(self, timeline: Timeline) -> np.ndarray:
        """Return each row's forecast by smoothing, with the calendar's effect."""
        by_model, means = self._smoothing.forecasts(timeline.cutoffs, timeline.targets)
        independent_misses = timeline.known / timeline.delay
        share = np.interp(independent_misses, _FIT_GIVES_WAY, (0, 1))
        if share.any():
            labels = self._values[timeline.targets[: len(timeline.y)]]
            by_misses = weighted_average(by_model, timeline, labels=labels)
            means += share * (by_misses - means)
        means += self._effects[timeline.targets]
        shift = self._base.centre - timeline.centre
        return (shift + self._base.scale * means) / timeline.scale

    def deviations(self, timeline: Timeline) -> np.ndarray:
        """Return the standard deviation that smoothing expects of each row's miss."""
        variances = self._smoothing.variances(timeline.cutoffs, timeline.targets)
        return np.sqrt(variances) * (self._base.scale / timeline.scale)

    @cached_property
    def _effects(self) -> np.ndarray:
        effects = trading_day_effects(self._base, self._axis)
        timeline = self._base
        if self._with_shocks is not None:
            timeline = timeline.with_values(self._with_shocks)
        holidays = holiday_effects(timeline, self._axis)
        effects[: len(holidays)] += holidays
        return effects

    @cached_property
    def _values(self) -> np.ndarray:
        values = self._base.values
        return (values - self._effects[: len(values)]).clip(-_FARTHEST, _FARTHEST)

    @cached_property
    def _smoothing(self) -> Smoothing:
        base = self._base
        return Smoothing(self._values, self.seasons.tabled, base.zero, base.settled)
