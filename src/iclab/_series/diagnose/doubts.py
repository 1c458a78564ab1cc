"""This module warns of what makes the lengths of a series doubtful.

It follows the section "Findings" of docs/worth.md.
"""

import math

import numpy as np

from iclab._series.diagnose.moments import (
    FEWEST_ROWS_A_COLUMN,
    FEWEST_WINDOWS,
    Law,
    one_step_length_of,
    rows_a_column,
)
from iclab._series.diagnose.preparation import PreparedSeries
from iclab._series.diagnose.twins import is_beyond_chance, phase_twins
from iclab._series.diagnose.unusual import (
    CONCENTRATED_SHARE,
    UnusualWindows,
    fourth_powers,
)
from iclab._series.diagnose.whitening import Whitened
from iclab._support.caveats import Caveat
from iclab._support.wording import listed, rounded, runs

HALVES_DIFFER = Caveat(
    "halves-differ",
    "The lengths of a record's halves differ twofold, and beyond chance.",
    "Diagnose each half, or use `--difference`.",
)
SHORT_RECORD = Caveat(
    "short-record",
    "The record is short for the window, or for its correlation and width.",
    "Use more rows, fewer columns or `--difference`.",
)
SPIKES = Caveat(
    "spikes",
    "Ten rows hold over 30% of a series' fourth moment.",
    "Check those rows, or give `--missing`.",
)
BURSTS = Caveat(
    "bursts",
    "1% of the windows hold over 30% of a series' fourth moment, beyond chance.",
    "Transform the columns, or diagnose calm stretches apart.",
)
MANY_GAPS = Caveat(
    "many-gaps",
    "Gaps are so many that lags are interpolated or windows step over them.",
    "Resample the record to a coarser step.",
)

_MOST_STRETCHES_SHOWN = 4
# A row is a spike if |z|² exceeds this many times d + 2, which Gaussian rows next to
# never do. Only so many of the largest count.
_SPIKE_SIZE = 10
_MOST_SPIKES = 10
# The halves differ much if one's length is over this many times the other's.
_LARGE_CHANGE = 2
# Windows step over many gaps if they span over this many times their length.
_LONGEST_MEAN_SPAN = 1.02


def find_doubts(
    series: PreparedSeries,
    law: Law,
    windows: np.ndarray,
    unusual: UnusualWindows,
    noise_var: float,
    seed: int,
) -> list[str]:
    """Return the warnings about lengths that were measured on these windows."""
    length = windows.shape[1] - 1
    return [
        *_shortness(series.record, law.k2(length), length),
        *_bursts(series, unusual),
        *_spikes(series),
        *_different_halves(series, length, noise_var, seed),
        *_gaps(law, windows, length),
    ]


def _shortness(record: Whitened, k2: float, length: int) -> list[str]:
    """Warn if the record is short for the window, or for its correlation and width."""
    warnings: list[str] = []
    if record.complete < FEWEST_WINDOWS * length:
        text = (
            f"the record is short: {record.complete:,} complete rows are under "
            f"{FEWEST_WINDOWS} windows of {length:,}, so every length is rough. Give "
            "more rows, or a shorter --context-length"
        )
        warnings.append(SHORT_RECORD(text))
    independent_rows = rows_a_column(record, k2)
    if independent_rows < FEWEST_ROWS_A_COLUMN:
        text = (
            "the record is short for its correlation and width: rows/(columns × k2) "
            f"is {independent_rows:.3g}, under {FEWEST_ROWS_A_COLUMN}, so the lengths "
            "tend to be too high. Use more rows, fewer columns or --difference"
        )
        warnings.append(SHORT_RECORD(text))
    return warnings


def _bursts(series: PreparedSeries, unusual: UnusualWindows) -> list[str]:
    """Warn if a few windows hold much of the fourth moment, and say where they lie."""
    if not unusual.is_concentrated:
        return []
    # Runs are sought among the complete rows, so that a gap does not break one.
    places = np.flatnonzero(series.record.present)
    firsts, lasts = runs(np.searchsorted(places, unusual.top_rows))
    stretches = [
        series.name_rows(np.arange(first, last + 1))
        for first, last in zip(places[firsts], places[lasts], strict=True)
    ]
    text = (
        f"1% of the windows hold {unusual.top_share:.0%} of the fourth moment, within "
        f"{listed(stretches, _MOST_STRETCHES_SHOWN)}: the one-step length mostly "
        "describes these rows. If they are faults, blank them"
    )
    return [BURSTS(text)]


def _spikes(series: PreparedSeries) -> list[str]:
    """Warn if a few rows hold much of E|z|⁴, and so make random rows look poor."""
    powers = fourth_powers(series.record)
    threshold = (_SPIKE_SIZE * (series.record.dim + 2)) ** 2
    spikes = np.flatnonzero(powers > threshold)
    largest = spikes[np.argsort(-powers[spikes])[:_MOST_SPIKES]]
    share = powers[largest].sum() / powers.sum()
    if share <= CONCENTRATED_SHARE:
        return []
    text = (
        f"spikes on {series.name_rows(np.sort(largest))} hold {share:.0%} of the rows' "
        "fourth moment, and so set the one-step length: if they are faults, blank them"
    )
    return [SPIKES(text)]


def _different_halves(
    series: PreparedSeries, length: int, noise_var: float, seed: int
) -> list[str]:
    """Warn if the halves' one-step lengths differ much, or one half does not vary."""
    record = series.record
    if record.complete < FEWEST_WINDOWS * length:
        return []
    lengths = _lengths_of_halves(record, length, noise_var)
    observed = _contrast(lengths)
    if not math.isnan(observed):
        if observed <= math.log(_LARGE_CHANGE):
            return []
        by_chance = (
            _contrast(_lengths_of_halves(twin, length, noise_var))
            for twin in phase_twins(record, length, seed)
        )
        if not is_beyond_chance(observed, by_chance):
            return []

    before, after = ("undefined" if math.isnan(n) else rounded(n) for n in lengths)
    _, middle, _ = record.block_edges(2)
    text = (
        f"the two halves of the record differ: the one-step length is {before} before "
        f"{series.name_rows(np.array([middle]))} and {after} after. Diagnose the "
        "period that matters"
    )
    return [HALVES_DIFFER(text)]


def _lengths_of_halves(record: Whitened, length: int, noise_var: float) -> list[float]:
    """Return each half's one-step length, cut at `length`, or NaN if it is constant."""
    _, middle, _ = record.block_edges(2)
    lengths = []
    for half in (slice(middle), slice(middle, None)):
        rows = one_step_length_of(
            record.z[half], record.present[half], length, noise_var
        )
        lengths.append(min(rows, length))
    return lengths


def _contrast(lengths: list[float]) -> float:
    """Return how far the logarithms of two lengths lie apart."""
    first, second = lengths
    return abs(math.log(first / second))


def _gaps(law: Law, windows: np.ndarray, length: int) -> list[str]:
    """Warn if gaps leave lags unmeasured, or make the windows step over them."""
    warnings: list[str] = []
    lags = law.unmeasured[law.unmeasured < length]
    if len(lags) > 0:
        text = (
            f"too few pairs of complete rows lie {listed(lags)} apart: these lags are "
            "interpolated"
        )
        warnings.append(MANY_GAPS(text))
    span = float(np.mean(windows[:, -1] - windows[:, 0]))
    if span > _LONGEST_MEAN_SPAN * length:
        text = (
            "few windows are free of gaps, so those for ridge and the next row step "
            f"over missing rows and span {span:,.0f} rows on average: this flatters "
            "ridge's length"
        )
        warnings.append(MANY_GAPS(text))
    return warnings
