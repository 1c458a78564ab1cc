"""This module words the warnings about the events of a series."""

from collections.abc import Mapping

import numpy as np

from iclab._series.backtest.departures import SplitFeatures
from iclab._series.backtest.lateeffects import LateEffects
from iclab._series.backtest.shocks import Shocks
from iclab._series.backtest.yearly import YearlyEvents
from iclab._support.caveats import Caveat
from iclab._support.wording import listed
from iclab._tables.measurements import Measurements

SHOCK = Caveat(
    "shock",
    "The target jumps far beyond its usual changes, and no fit learns from the jump.",
    "Check those rows, and blank a value that is wrong.",
)
OPEN_SHOCK = Caveat(
    "open-shock",
    "The record ends in a shock, and cannot tell whether it will last.",
    "Check the last rows, and blank a value that is wrong.",
)
LONE_EVENT = Caveat(
    "lone-event",
    "A forecast falls on a date that stood out in only one earlier year.",
    "Give more years, or blank that value if it will not come again.",
)
LATE_FEATURE = Caveat(
    "late-feature",
    "A feature starts to vary late, so its effect is learnt from the rows after that.",
    "Nothing. The forecast uses it once it has shown an effect.",
)
UNTRIED_FEATURE = Caveat(
    "untried-feature",
    "A feature takes a value in the rows to forecast that the record has never seen.",
    "Allow for its effect yourself, since the forecast cannot.",
)
JUMPING_FEATURE = Caveat(
    "jumping-feature",
    "A feature leaves its range, and the target does not follow it.",
    "Check that column, or `--exclude` it.",
)


def _last_step(series: Measurements) -> int:
    """Return the step of the target's last value."""
    return int(np.flatnonzero(np.isfinite(series.columns[str(series.target)]))[-1])


def shock_warnings(
    series: Measurements, shocks: Shocks, yearly: YearlyEvents | None, horizon: int
) -> list[str]:
    """Warn of a shock that the record ends in, and of the earlier ones.

    The first time of a yearly event is a shock too. The forecast does not ignore it, so
    it gets no such warning.
    """
    warnings: list[str] = []
    starts = shocks.starts
    last_step = _last_step(series)
    if shocks.least[last_step] < shocks.most[last_step]:
        text = (
            f"{series.target} jumps on {series.axis.name_steps(starts[-1:])}, and the "
            "record cannot tell yet whether that will last, so the interval covers "
            "both a return and a stay: if the value is wrong, blank it"
        )
        warnings.append(OPEN_SHOCK(text))
        starts = starts[:-1]
    if yearly is not None:
        starts = np.setdiff1d(starts, yearly.confirmed_sightings())
        starts = np.setdiff1d(starts, _lone_sightings(series, yearly, horizon))
    if len(starts) > 0:
        text = (
            f"{series.target} jumps far more than usual on "
            f"{series.axis.name_steps(starts)}. The forecast ignores a jump that "
            "was undone, and keeps one that lasted: if a value is wrong, blank it"
        )
        warnings.append(SHOCK(text))
    return warnings


def _lone_sightings(
    series: Measurements, yearly: YearlyEvents, horizon: int
) -> np.ndarray:
    """Return the steps that stood out once, and on which a forecast rests."""
    last_step = _last_step(series)
    end = max(len(series.axis), last_step + horizon + 1)
    return yearly.lone_sightings(np.arange(last_step + 1, end))


def yearly_warnings(
    series: Measurements, yearly: YearlyEvents | None, horizon: int
) -> list[str]:
    """Warn if a forecast rests on what only one earlier year shows."""
    if yearly is None:
        return []
    sightings = _lone_sightings(series, yearly, horizon)
    if len(sightings) == 0:
        return []
    text = (
        f"{series.target} stood out on {series.axis.name_steps(sightings)}, and the "
        "record cannot tell whether that comes every year, so the intervals a year "
        "later cover both outcomes"
    )
    return [LONE_EVENT(text)]


def _named(series: Measurements, steps: Mapping[str, int], names: list[str]) -> str:
    """Return a list such as "promo on line 323 (2022-11-20)"."""
    axis = series.axis
    return listed(
        f"{name} on {axis.name_steps(np.array([steps[name]]))}" for name in names
    )


def untried_warnings(
    series: Measurements,
    split: SplitFeatures,
    slips: Mapping[str, np.ndarray],
    late: LateEffects,
) -> list[str]:
    """Warn of values in the rows to forecast whose effect the record cannot tell."""
    firsts = split.first_steps()
    last_step = _last_step(series)
    later = [name for name, step in firsts.items() if step > last_step]
    untried = [name for name in later if name not in late.first_uses]
    for name, steps in slips.items():
        if (steps > last_step).any():
            firsts[name] = int(steps[steps > last_step][0])
            untried.append(name)
    if not untried:
        return []
    untried = list(dict.fromkeys(untried))
    text = (
        f"the record has no values like those of {_named(series, firsts, untried)}, so "
        "the forecast and its interval leave their effect out"
    )
    return [UNTRIED_FEATURE(text)]


def departure_warnings(
    series: Measurements, split: SplitFeatures, late: LateEffects, settled: int
) -> list[str]:
    """Say what became of the features that depart within the record."""
    firsts = split.first_steps()
    last_step = _last_step(series)
    tried = [name for name, step in firsts.items() if step <= last_step]
    # A column that acts only as an event may have varied all along, which is no news.
    tried = [name for name in tried if name in split.ordinary or firsts[name] > settled]
    used = [name for name in tried if name in late.first_uses]
    ignored = [name for name in tried if name not in late.first_uses]
    warnings: list[str] = []
    if used:
        text = (
            f"values like those of {_named(series, firsts, used)} are new in the "
            "second half of the record, so their effect is learnt from there on"
        )
        warnings.append(LATE_FEATURE(text))
    if ignored:
        text = (
            f"{series.target} does not clearly follow the unusual values of "
            f"{_named(series, firsts, ignored)}, so they are not used"
        )
        warnings.append(JUMPING_FEATURE(text))
    return warnings
