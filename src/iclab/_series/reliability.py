"""Whether the law holds for a series, why not, and how far the measured lengths can be trusted."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from iclab._series.features import Series
from iclab._series.lengths import Law, OneStep, one_step_length_of
from iclab._series.table import listed, runs
from iclab._series.whitening import Whitened, whiten
from iclab._series.windows import batches
from iclab._support.randomness import stream

_AGREEMENT, _DISAGREEMENT = 1.25, 2
_CONCENTRATED = 0.3  # of the fourth moment, in 1% of the windows
_SURROGATE_ROWS = 2**17


class Unusual(NamedTuple):
    """‖S − I‖² of overlapping windows over its mean, their middle rows, and the rows of the top 1%."""

    scores: np.ndarray
    middles: np.ndarray
    share: float
    rows: np.ndarray

    @classmethod
    def measure(cls, record: Whitened, length: int) -> "Unusual":
        places, dim = np.flatnonzero(record.present), record.dim
        step = max(1, length // 32, min(length // 2, len(places) // 2000))
        windows = np.lib.stride_tricks.sliding_window_view(places, length)[::step]
        parts = []
        for x in batches(record, windows):
            moment = (x.mT @ x if dim <= length else x @ x.mT) * (dim / length)
            parts.append(np.einsum("bij,bij->b", moment, moment) - 2 * np.einsum("bii->b", moment) + dim)
        scores = np.concatenate(parts).clip(min=1e-9)
        top = np.argsort(scores)[len(scores) - max(1, round(len(scores) / 100)) :]
        share = float(scores[top].sum() / scores.sum()) if len(scores) >= 50 else 0.0
        return cls(scores / scores.mean(), windows[:, length // 2], share, np.unique(windows[top]))

    @property
    def is_concentrated(self) -> bool:
        return self.share > _CONCENTRATED


def _twofold(first: float, second: float) -> bool:
    return max(first, second) > _DISAGREEMENT * min(first, second)


def _gaussian_gap(record: Whitened, length: int, noise_var: float, seed: int) -> float:
    """log(law/one-step) for a Gaussian series with the same lag covariances, made by shifting phases."""
    rows = record.z[np.flatnonzero(record.present)[: max(_SURROGATE_ROWS, 4 * length)]]
    spectrum = fft.rfft(rows, axis=0)
    spectrum *= np.exp(2j * np.pi * stream(seed, "phases").random((len(spectrum), 1))).astype(spectrum.dtype)
    twin = whiten(fft.irfft(spectrum, len(rows), axis=0), np.ones(len(rows), dtype=bool))
    if not twin.dim:
        return 0.0
    one_step = min(length, OneStep.measure(twin, length - 1).length(length, noise_var))
    return math.log(Law.measure(twin, length - 1).length(length, noise_var) / one_step)


def verdict(
    series: Series, unusual: Unusual, law: float, one_step: float, length: int, noise_var: float, seed: int
) -> str:
    """One sentence on whether the law holds."""
    gap = math.log(law / one_step)
    if abs(gap) <= math.log(_AGREEMENT):
        return f"The law holds for this series: it is within {_AGREEMENT - 1:.0%} of the one-step length."
    if _gaussian_gap(series.record, length, noise_var, seed) / gap > 0.5:
        cause = "the columns do not share one kernel: some remember longer than others, or lead them"
    elif gap < 0:
        cause = (
            "the values are not Gaussian: a few large rows, or a few levels, set the error of random rows too"
        )
    elif unusual.is_concentrated:
        cause = "large values come in bursts (volatility clustering, or a faulty stretch)"
    else:
        cause = "the size of the fluctuations persists (volatility clustering, or changes of regime)"
    holds = "does not hold" if _twofold(law, one_step) else "holds only roughly"
    return (
        f"The law {holds} for this series: it {'over' if gap > 0 else 'under'}states the one-step length "
        f"{math.exp(abs(gap)):.1f} times, likely because {cause}."
    )


def _spikes(series: Series) -> list[str]:
    """A few rows that hold much of E|z|⁴, and so make random rows look poor."""
    record = series.record
    fourth = np.einsum("ti,ti->t", record.z, record.z).astype(float) ** 2
    large = np.flatnonzero(fourth > (10 * (record.dim + 2)) ** 2)
    large = large[np.argsort(-fourth[large])[:10]]
    if (share := fourth[large].sum() / fourth.sum()) <= _CONCENTRATED:
        return []
    return [
        f"spikes on {series.name_rows(np.sort(large))} hold {share:.0%} of the rows' fourth moment, and so "
        "set the one-step length: if they are faults, blank them"
    ]


def _halves(series: Series, length: int, noise_var: float) -> list[str]:
    record = series.record
    if record.complete < 4 * length:
        return []
    middle = record.block_edges(2)[1]
    first, second = (
        min(one_step_length_of(record.z[half], record.present[half], length, noise_var), length)
        for half in (slice(middle), slice(middle, None))
    )
    if not (math.isnan(first + second) or _twofold(first, second)):
        return []
    first_text, second_text = ("undefined" if math.isnan(each) else f"{each:.3g}" for each in (first, second))
    return [
        f"the two halves of the record differ: the one-step length is {first_text} before "
        f"{series.name_rows(np.array([middle]))} and {second_text} after. Diagnose the period that matters"
    ]


def record_warnings(series: Series, unusual: Unusual, law: Law, length: int, noise_var: float) -> list[str]:
    record, found = series.record, []
    rows, worth = record.complete, record.complete / (record.dim * law.k2(length))
    if rows < 4 * length:
        found.append(
            f"the record is short: {rows:,} complete rows are under 4 windows of {length:,}, so every length "
            "is rough. Give more rows, or a shorter --context-length"
        )
    if worth < 30:
        found.append(
            f"the record is short for its correlation and width: rows/(columns × k2) is {worth:.3g}, under 30, "
            "so the lengths are biased and the interval may miss. Use more rows, fewer columns or --difference"
        )
    if len(lags := law.unmeasured[law.unmeasured < length]):
        found.append(f"too few pairs of complete rows lie {listed(lags)} apart: these lags are interpolated")
    if unusual.is_concentrated:
        firsts, lasts = runs(np.searchsorted(np.flatnonzero(record.present), unusual.rows))
        places = np.flatnonzero(record.present)
        stretches = [
            series.name_rows(np.arange(places[a], places[b] + 1)) for a, b in zip(firsts, lasts, strict=True)
        ]
        found.append(
            f"1% of the windows hold {unusual.share:.0%} of the fourth moment, within {listed(stretches, 4)}: "
            "the one-step length mostly describes these rows. If they are faults, blank them"
        )
    return found + _spikes(series) + _halves(series, length, noise_var)


def length_warnings(law: float, one_step: float, factor: float, moments: OneStep, length: int) -> list[str]:
    """`one_step` is the estimate before it is capped at ℓ, and `factor` sets its interval."""
    found = []
    if _twofold(law, min(one_step, length)):
        found.append(
            f"the law ({law:.3g}) and the one-step length ({min(one_step, length):.3g}) differ over twofold: "
            "rely on the measured lengths, and expect the saved kernel to miss what sets them apart"
        )
    if not moments.spread:
        found.append("the series takes two values equally often, so any window is as good as random rows")
    elif one_step > length * max(factor, _AGREEMENT):
        found.append(
            f"windows are more even than random rows, as in a periodic signal: the one-step length of "
            f"{one_step:.3g} is shown as {length}"
        )
    return found
