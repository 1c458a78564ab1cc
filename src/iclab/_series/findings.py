"""What a series shows beyond chance: whether the law holds, what makes its lengths doubtful, and seasons.

A figure is beyond chance if it exceeds that of *twins*: stationary Gaussian records that resemble the series.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import fft

from iclab._series.lengths import (
    FEWEST_ROWS_A_COLUMN,
    FEWEST_WINDOWS,
    FourthMoments,
    Law,
    batches,
    is_short,
    one_step_length_of,
    rows_a_column,
    valid_kernel,
)
from iclab._series.moments import PreparedSeries, Whitened, whiten
from iclab._support import toeplitz
from iclab._support.randomness import normals, stream
from iclab._support.records import Caveat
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
LAW_FAILS = Caveat(
    "law-fails",
    "The law and a series' measured length differ over twofold, beyond chance.",
    "Trust the measured length.",
)
EVEN_WINDOWS = Caveat(
    "even-windows",
    "A series' windows are as even as random rows, or more so.",
    "Read the length as the whole window.",
)

_TWINS = 99  # a stationary Gaussian record outdoes them all once in 100
_FEWEST_TWINS = 8
_TWIN_CELLS = 2**17
_REACH = 3  # context lengths, over which the twins' kernel fades
_CONCENTRATED = 0.3  # of the fourth moment, in 1% of the windows
_AGREEMENT, _DISAGREEMENT = 1.25, 2
_FIRM = 2  # the most that the interval may span for a firm agreement
_MAX_STRIDE = 64
_LAW_DIP, _ONE_STEP_DIP = 0.8, 0.65  # the measured length is the noisier
_GOOD_ENOUGH = 0.8
_GAIN_ERRORS, _DIP_ERRORS = (
    3,
    5,
)  # standard errors. A dip is sought at every stride, so it needs more


def is_beyond_chance(observed: float, by_chance: Iterable[float]) -> bool:
    """Whether `observed` exceeds that figure in every twin. Few are drawn if it is far beyond them."""
    seen = []
    for figure in islice(by_chance, _TWINS):
        if not figure < observed:
            return False
        seen.append(figure)
        if len(seen) >= _FEWEST_TWINS and observed > np.mean(seen) + (
            4 + 40 / len(seen)
        ) * np.std(seen):
            return True
    return len(seen) == _TWINS


def _twin_rows(record: Whitened, length: int) -> int:
    """A twin that is shorter than its record varies more, and so errs towards silence."""
    return max(_TWIN_CELLS // record.dim, 16 * length, 30 * record.dim)


def _varying(draw: Callable[[], Whitened]) -> Iterator[Whitened]:
    while (twin := draw()).dim:
        yield twin


def phase_twins(record: Whitened, length: int, seed: int) -> Iterator[Whitened]:
    """Stationary Gaussian records with all the lag covariances of this one, made by shifting its phases."""
    rows = record.z[np.flatnonzero(record.present)[: _twin_rows(record, length)]]
    rows = rows[: fft.prev_fast_len(len(rows), real=True)]
    spectrum, rng = fft.rfft(rows, axis=0), stream(seed, "phases")

    def draw() -> Whitened:
        turns = np.exp(2j * np.pi * rng.random((len(spectrum), 1))).astype(
            spectrum.dtype
        )
        return whiten(
            fft.irfft(spectrum * turns, len(rows), axis=0),
            np.ones(len(rows), dtype=bool),
        )

    return _varying(draw)


def lawful_twins(
    record: Whitened, correlations: np.ndarray, k2: float, length: int, seed: int
) -> Iterator[Whitened]:
    """Records for which the law holds: Gaussian columns that share the mean kernel, with the same gaps."""
    places = np.flatnonzero(record.present)[: _twin_rows(record, length)]
    present = record.present[places[0] : places[-1] + 1]
    lags = valid_kernel(correlations[: _REACH * length], length, k2).values
    half = fft.next_fast_len((len(present) + len(lags)) // 2 + 1, real=True)
    root = np.sqrt(toeplitz.circulant_eigenvalues(lags, half + 1).clip(min=0)).astype(
        np.float32
    )
    rng = stream(seed, "twins")

    def draw() -> Whitened:
        white = normals(rng, (record.dim, half + 1, 2)).view(np.complex64)[..., 0]
        return whiten(
            fft.irfft(white * root * math.sqrt(half))[:, : len(present)].T, present
        )

    return _varying(draw)


class Unusual(NamedTuple):
    """‖S − I‖² of overlapping windows over its mean, their middle rows, and the rows of the top 1%."""

    scores: np.ndarray
    middles: np.ndarray
    share: float
    rows: np.ndarray
    is_concentrated: bool = False

    @classmethod
    def measure(cls, record: Whitened, length: int) -> "Unusual":
        places, dim = np.flatnonzero(record.present), record.dim
        step = max(1, length // 32, min(length // 2, len(places) // 2000))
        windows = np.lib.stride_tricks.sliding_window_view(places, length)[::step]
        parts = []
        for x in batches(record, windows):
            moment = (x.mT @ x if dim <= length else x @ x.mT) * (dim / length)
            parts.append(
                np.einsum("bij,bij->b", moment, moment)
                - 2 * np.einsum("bii->b", moment)
                + dim
            )
        scores = np.concatenate(parts).clip(min=1e-9)
        top = np.argsort(scores)[len(scores) - max(1, round(len(scores) / 100)) :]
        share = float(scores[top].sum() / scores.sum()) if len(scores) >= 50 else 0.0
        return cls(
            scores / scores.mean(),
            windows[:, length // 2],
            share,
            np.unique(windows[top]),
        )

    @classmethod
    def tested(cls, record: Whitened, length: int, seed: int) -> "Unusual":
        if (found := cls.measure(record, length)).share <= _CONCENTRATED:
            return found
        shares = (
            cls.measure(twin, length).share
            for twin in phase_twins(record, length, seed)
        )
        return found._replace(is_concentrated=is_beyond_chance(found.share, shares))


def _fourth_powers(record: Whitened) -> np.ndarray:
    """|z|⁴ of each row. Gaussian rows average d(d + 2)."""
    return np.einsum("ti,ti->t", record.z, record.z).astype(float) ** 2


def doubts(
    series: PreparedSeries,
    law: Law,
    windows: np.ndarray,
    unusual: Unusual,
    noise_var: float,
    seed: int,
) -> list[str]:
    """What makes the lengths measured on these windows doubtful."""
    length = windows.shape[1] - 1
    return [
        *_shortness(series.record, law.k2(length), length),
        *_bursts(series, unusual),
        *_spikes(series),
        *_halves(series, length, noise_var, seed),
        *_gaps(law, windows, length),
    ]


def _shortness(record: Whitened, k2: float, length: int) -> list[str]:
    found: list[str] = []
    if record.complete < FEWEST_WINDOWS * length:
        rows = f"{record.complete:,} complete rows are under {FEWEST_WINDOWS} windows of {length:,}"
        remedy = "Give more rows, or a shorter --context-length"
        found.append(
            SHORT_RECORD(
                f"the record is short: {rows}, so every length is rough. {remedy}"
            )
        )
    if (worth := rows_a_column(record, k2)) < FEWEST_ROWS_A_COLUMN:
        text = (
            f"the record is short for its correlation and width: rows/(columns × k2) is {worth:.3g}, under "
            f"{FEWEST_ROWS_A_COLUMN}, so the lengths tend to be too high. "
            "Use more rows, fewer columns or --difference"
        )
        found.append(SHORT_RECORD(text))
    return found


def _gaps(law: Law, windows: np.ndarray, length: int) -> list[str]:
    found = []
    if len(lags := law.unmeasured[law.unmeasured < length]):
        found.append(
            f"too few pairs of complete rows lie {listed(lags)} apart: these lags are interpolated"
        )
    if (span := float(np.mean(windows[:, -1] - windows[:, 0]))) > 1.02 * length:
        found.append(
            "few windows are free of gaps, so those for ridge and the next row step over missing rows and "
            f"span {span:,.0f} rows on average: this flatters ridge's length"
        )
    return [MANY_GAPS(text) for text in found]


def _bursts(series: PreparedSeries, unusual: Unusual) -> list[str]:
    if not unusual.is_concentrated:
        return []
    places = np.flatnonzero(series.record.present)
    ends = zip(*runs(np.searchsorted(places, unusual.rows)), strict=True)
    stretches = listed(
        (series.name_rows(np.arange(places[a], places[b] + 1)) for a, b in ends), 4
    )
    text = (
        f"1% of the windows hold {unusual.share:.0%} of the fourth moment, within {stretches}: "
        "the one-step length mostly describes these rows. If they are faults, blank them"
    )
    return [BURSTS(text)]


def _spikes(series: PreparedSeries) -> list[str]:
    """A few rows that hold much of E|z|⁴, and so make random rows look poor. Gaussian rows never do."""
    fourth = _fourth_powers(series.record)
    large = np.flatnonzero(fourth > (10 * (series.record.dim + 2)) ** 2)
    large = large[np.argsort(-fourth[large])[:10]]
    if (share := fourth[large].sum() / fourth.sum()) <= _CONCENTRATED:
        return []
    text = (
        f"spikes on {series.name_rows(np.sort(large))} hold {share:.0%} of the rows' fourth moment, and so "
        "set the one-step length: if they are faults, blank them"
    )
    return [SPIKES(text)]


def _halves(
    series: PreparedSeries, length: int, noise_var: float, seed: int
) -> list[str]:
    def lengths(record: Whitened) -> list[float]:
        middle = record.block_edges(2)[1]
        parts = (slice(middle), slice(middle, None))
        return [
            min(
                one_step_length_of(record.z[p], record.present[p], length, noise_var),
                length,
            )
            for p in parts
        ]

    def contrast(first: float, second: float) -> float:
        return abs(math.log(first / second))

    if (record := series.record).complete < FEWEST_WINDOWS * length:
        return []
    observed = contrast(*(found := lengths(record)))
    by_chance = (contrast(*lengths(twin)) for twin in phase_twins(record, length, seed))
    if not math.isnan(observed) and not (
        observed > math.log(2) and is_beyond_chance(observed, by_chance)
    ):
        return []
    first, second = (
        "undefined" if math.isnan(each) else rounded(each) for each in found
    )
    text = (
        f"the two halves of the record differ: the one-step length is {first} before "
        f"{series.name_rows(np.array(record.block_edges(2)[1:2]))} and {second} after. "
        "Diagnose the period that matters"
    )
    return [HALVES_DIFFER(text)]


class Verdict(NamedTuple):
    sentence: str
    warnings: list[str]
    law_fails: bool = False


class _Lengths(NamedTuple):
    """The law's and the one-step length, before that is cut at ℓ."""

    law: float
    one_step: float

    @classmethod
    def measure(cls, record: Whitened, length: int, noise_var: float) -> "_Lengths":
        return cls(
            *(
                each.measure(record, length - 1).length(length, noise_var)
                for each in (Law, FourthMoments)
            )
        )

    @property
    def skewless_ratio(self) -> float:
        """The ratio is like a χ² variable, whose cube root is nearly normal."""
        return (self.law / self.one_step) ** (1 / 3)


def find_verdict(
    record: Whitened,
    law: Law,
    moments: FourthMoments,
    interval: tuple[float, float],
    unusual: Unusual,
    length: int,
    noise_var: float,
    seed: int,
) -> Verdict:
    """`interval` is that of the one-step length, before it is cut at ℓ."""
    found, k2 = (
        _Lengths(law.length(length, noise_var), moments.length(length, noise_var)),
        law.k2(length),
    )
    gap = math.log(found.law / (one_step := min(found.one_step, length)))
    sign, warnings = math.copysign(1, found.law - found.one_step), list[str]()
    agrees, is_even = (
        abs(gap) <= math.log(_AGREEMENT),
        interval[0] > length < found.one_step / _AGREEMENT,
    )
    is_real = not moments.spread
    if moments.spread and (is_even or not agrees):
        twins = lawful_twins(record, law.correlations, k2, length, seed)
        ratios = (
            _Lengths.measure(twin, length, noise_var).skewless_ratio for twin in twins
        )
        is_real = is_beyond_chance(
            sign * found.skewless_ratio, (sign * each for each in ratios)
        )
    if not moments.spread:
        warnings = [
            EVEN_WINDOWS(
                "the series takes two values equally often, so any window is as good as random rows"
            )
        ]
    elif is_even and is_real:
        shown = f"the one-step length of {rounded(found.one_step)} is shown as {length}"
        warnings = [
            EVEN_WINDOWS(
                f"windows are more even than random rows, as in a periodic signal: {shown}"
            )
        ]

    if agrees:
        is_rough = (
            is_short(record, length, k2)
            or min(interval[1], length) > _FIRM * interval[0]
        )
        scope = (
            "as far as so short a record can tell" if is_rough else "for this series"
        )
        return Verdict(
            f"The law holds {scope}: it is within {_AGREEMENT - 1:.0%} of the one-step length.",
            warnings,
        )
    if not is_real:
        sentence = (
            f"The record cannot tell whether the law holds: the two lengths differ {math.exp(abs(gap)):.1f} "
            "times, as they do by chance in Gaussian records this short. The law's is the steadier estimate."
        )
        return Verdict(sentence, warnings)
    if fails := abs(gap) > math.log(_DISAGREEMENT):
        figures = f"the law ({rounded(found.law)}) and the one-step length ({rounded(one_step)})"
        advice = "rely on the measured lengths. Theory and simulation with the saved kernel follow the law"
        warnings.insert(0, LAW_FAILS(f"{figures} differ over twofold: {advice}"))
    if gap > 0:
        cause = _why_above(record, gap, unusual, length, noise_var, seed)
    else:
        cause = _why_below(record, is_as_even_as_random=one_step == length)
    sentence = (
        f"The law {'does not hold' if fails else 'holds only roughly'} for this series: it "
        f"{'over' if gap > 0 else 'under'}states the one-step length {math.exp(abs(gap)):.1f} times, "
        f"likely because {cause}."
    )
    return Verdict(sentence, warnings, law_fails=True)


def _why_below(record: Whitened, is_as_even_as_random: bool) -> str:
    if is_as_even_as_random:
        return "the signal is periodic or has few levels, so that windows are as even as random rows"
    if _fourth_powers(record).sum() < record.complete * record.dim * (record.dim + 2):
        return "a season of steady amplitude, or a few levels, make windows more even than Gaussian ones"
    return "the tails are heavy: a few large rows raise the error of random rows too"


def _why_above(
    record: Whitened,
    gap: float,
    unusual: Unusual,
    length: int,
    noise_var: float,
    seed: int,
) -> str:
    if record.dim > 1 and (twin := next(phase_twins(record, length, seed), None)):
        gaussian = _Lengths.measure(twin, length, noise_var)
        if math.log(gaussian.law / min(gaussian.one_step, length)) > gap / 2:
            return "the columns do not share one kernel: some remember longer than others, or lead them"
    if unusual.is_concentrated:
        return (
            "large values come in bursts (volatility clustering, or a faulty stretch)"
        )
    return "the size of the fluctuations persists (volatility clustering, or changes of regime)"


class Worth(NamedTuple):
    """The equivalent lengths of a window of `context_length` rows, `stride` rows apart."""

    context_length: int
    stride: int
    law_length: float
    one_step_length: float
    ridge_length: float


class StrideCurve(NamedTuple):
    """Lengths at strides 1, 2, …, and the standard errors of ℓ/length, which is about k2."""

    length: int
    lengths: np.ndarray
    errors: np.ndarray

    def dips(self, depth: float) -> np.ndarray:
        """Whether each stride from 2 to the last but one is worth much less than its neighbours."""
        k2 = self.length / self.lengths
        around = np.sqrt(k2[:-2] * k2[2:])
        return (depth * k2[1:-1] > around) & (
            k2[1:-1] - around > _DIP_ERRORS * self.errors[1:-1]
        )

    def choice(self, strides: list[int]) -> int:
        """The shortest of these with most of their best length, or 1 if its gain may be chance."""
        best = max(self.lengths[stride - 1] for stride in strides)
        at = (
            next(
                stride
                for stride in strides
                if self.lengths[stride - 1] >= _GOOD_ENOUGH * best
            )
            - 1
        )
        gain = self.length / self.lengths[0] - self.length / self.lengths[at]
        return (
            at + 1
            if gain > _GAIN_ERRORS * math.hypot(self.errors[0], self.errors[at])
            else 1
        )


def longest_stride(rows: int, length: int) -> int:
    """A window may span half of the complete rows."""
    return max(1, min(_MAX_STRIDE, rows // (2 * length)))


def stride_curves(
    record: Whitened, length: int, law: Sequence[float], one_step: Sequence[float]
) -> tuple[StrideCurve, StrideCurve]:
    """With the errors of Gaussian columns, by Bartlett's formula.

    k2 sums 2ℓ lags with weights of mean square 1/3, and lags closer than k2 err together. At one lag, c(t)
    has the variance k2/(d pairs), and the fourth moment at most k2/(pairs · d(d + 1)/2).
    """
    strides, dim, rows = np.arange(1, len(law) + 1), record.dim, len(record.z)
    pairs = record.complete**2 / rows * (1 - strides * length / (3 * rows))

    def summed(k2: float) -> np.ndarray:
        return 2 * np.sqrt(length / 3 * np.maximum(1, k2 / strides))

    k2 = length / law[0]
    steady = length / max(
        law[0], one_step[0]
    )  # a season of steady amplitude does not err
    return (
        StrideCurve(
            length, np.array(law), summed(k2) * math.sqrt(2) * k2 / (dim * pairs)
        ),
        StrideCurve(
            length,
            np.array(one_step),
            summed(steady) * np.sqrt(2 * steady / (dim * (dim + 1) * pairs)),
        ),
    )


def seasonal_strides(law: StrideCurve, one_step: StrideCurve) -> list[int]:
    return (
        np.flatnonzero(law.dips(_LAW_DIP) | one_step.dips(_ONE_STEP_DIP)) + 2
    ).tolist()


def recommend_stride(
    law: StrideCurve,
    one_step: StrideCurve,
    seasonal: Sequence[int],
    longest: int,
    law_fails: bool,
) -> tuple[int, str]:
    """By the one-step length or, where that is too noisy to choose by and the law stands, by the law."""
    scope = " This holds for synthetic tasks only: for a real target, choose the context with `iclab backtest`."
    if longest == 1:
        return (
            1,
            "The record is too short to try spacing the rows. For a real target, try `iclab backtest`.",
        )
    clear = [stride for stride in range(1, longest + 1) if stride not in seasonal]
    stride, curve, name = one_step.choice(clear), one_step, "one-step length"
    is_noisy = (
        _GAIN_ERRORS * one_step.errors[stride - 1]
        > one_step.length / one_step.lengths[stride - 1]
    )
    if not law_fails and (stride == 1 or is_noisy):
        stride, curve, name = law.choice(clear), law, "length by the law"
    if stride == 1:
        return (
            1,
            f"Keep consecutive rows: no stride up to {longest} gains much, beyond its sampling error.{scope}",
        )
    return stride, (
        f"If the history allows it, take rows {stride} apart: the window then spans "
        f"{(curve.length - 1) * stride + 1:,} rows, and its {name} is "
        f"{rounded(curve.lengths[stride - 1])} in place of {rounded(curve.lengths[0])}.{scope}"
    )
