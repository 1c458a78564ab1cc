"""What a window is worth: by the law and for one step from moments by lag, and for ridge on real windows.

An error of ridge or of a predictor is the excess over the noise variance ρ, for tasks w ~ N(0, I).
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from iclab import kernels
from iclab._experiment.experiment import Experiment
from iclab._predictors.resolve import NamedPredictor
from iclab._series import moments
from iclab._series.moments import Whitened, whiten
from iclab._support import toeplitz
from iclab._support.randomness import stream
from iclab._support.records import Caveat
from iclab._support.running import Advance

_BLOCKS = 10
FEWEST_WINDOWS, FEWEST_ROWS_A_COLUMN = 4, 30
_FEWEST_FOR_A_LOWER_END = (
    10  # rows a column. Below this not even the bias can be measured
)
_BIAS_MARGIN = 1.5  # the jackknife finds only the first order of the bias
_STUDENT_QUANTILE = 2.2622  # 97.5%, with _BLOCKS − 1 degrees of freedom
_SMALLEST_K2 = (
    0.01  # keeps the logarithm finite where windows are more even than random rows
)
_SUPPORT = 16  # context lengths: room for a persistent kernel to fade beyond the window

PREDICTOR_LENGTH = Caveat(
    "predictor-length",
    "A predictor's equivalent length is rough, or does not exist.",
    "Compare its errors instead.",
)

_BATCH_CELLS = 2**18
_RESOLUTION = 1.2
_LONGEST = 4  # context lengths up to which the worth is traced
_SMALLEST_RIDGE = 1e-8  # without noise, lengths are those of the limit ρ → 0
# Numbers of tokens' coordinates spent on the main figures, the random rows, and each point of a curve.
_MAIN_CELLS, _RANDOM_CELLS, _CURVE_CELLS = 2**24, 2**21, 2**19
_PROMPTS, _FEWEST_PROMPTS, _MOST_CELLS = 4096, 256, 2**26
_PREDICTOR_CELLS = 2**21


def rows_a_column(record: Whitened, k2: float) -> float:
    """T/(d k2): the independent rows that there are to whiten each column with."""
    return record.complete / (record.dim * k2)


def is_short(record: Whitened, length: int, k2: float) -> bool:
    return (
        record.complete < FEWEST_WINDOWS * length
        or rows_a_column(record, k2) < FEWEST_ROWS_A_COLUMN
    )


def _ratio_by_lag(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Means by lag. A lag without pairs is interpolated, and `Law.unmeasured` reports it."""
    known = np.flatnonzero(counts > 0)
    return np.interp(np.arange(len(sums)), known, sums[known] / counts[known])


def _window_sum(by_lag: np.ndarray, length: int, stride: int) -> float:
    """Σ_(|t|<ℓ) (1 − |t|/ℓ) f(stride · t), with f(0) = 1."""
    return 1 + 2 * float(
        (1 - np.arange(1, length) / length) @ by_lag[stride : length * stride : stride]
    )


class Law(NamedTuple):
    """c(t), an estimate of c(t)² without the bias of squaring, and the lags that too few pairs measure."""

    correlations: np.ndarray
    squares: np.ndarray
    unmeasured: np.ndarray

    @classmethod
    def measure(cls, record: Whitened, reach: int) -> "Law":
        blocks = list(pairwise(record.block_edges(_BLOCKS)))
        sums = (
            np.array([moments.products(record.z, reach, *block) for block in blocks])
            / record.dim
        )
        counts = np.array(
            [moments.pair_counts(record.present, reach, *block) for block in blocks]
        )
        # Products of different blocks, whose errors are nearly independent.
        crossed_sums, crossed_counts = (
            each.sum(0) ** 2 - (each**2).sum(0) for each in (sums, counts)
        )
        return cls(
            _ratio_by_lag(sums.sum(0), counts.sum(0)).clip(-1, 1),
            _ratio_by_lag(crossed_sums, crossed_counts).clip(max=1),
            np.flatnonzero(crossed_counts <= 0),
        )

    def k2(self, length: int, stride: int = 1) -> float:
        """No kernel has k2 below 1, so an estimate below it is sampling error."""
        return max(1.0, _window_sum(self.squares, length, stride))

    def length(self, length: int, noise_var: float, stride: int = 1) -> float:
        return length * (1 + noise_var) / (self.k2(length, stride) + noise_var)


class FourthMoments(NamedTuple):
    """`kernel` is (E(z_a · z_(a+t))² − d)/(E|z|⁴ − d), and `spread` is (E|z|⁴ − d)/d²."""

    kernel: np.ndarray
    spread: float
    dim: int
    rows: int

    @classmethod
    def measure(cls, record: Whitened, reach: int) -> "FourthMoments":
        dim, counts = record.dim, moments.pair_counts(record.present, reach)
        excess = _ratio_by_lag(moments.squared_products(record.z, reach), counts) - dim
        if excess[0] < 1e-4:  # z = ±1, so that every window has S = 1
            return cls(np.eye(1, reach + 1)[0], 0.0, dim, record.complete)
        return cls(excess / excess[0], float(excess[0]) / dim**2, dim, record.complete)

    def k2(self, length: int, stride: int = 1) -> float:
        """The divisor undoes what whitening with the same rows takes away. ℓ copies of one row give ℓ."""
        estimate = _window_sum(self.kernel, length, stride) / (1 - length / self.rows)
        return min(max(_SMALLEST_K2, estimate), float(length))

    def length(self, length: int, noise_var: float, stride: int = 1) -> float:
        """As many random rows give the same variance of the estimate. This can exceed ℓ."""
        if not self.spread:
            return float(length)
        return (
            length
            * (self.spread + noise_var)
            / (self.k2(length, stride) * self.spread + noise_var)
        )

    def excess_error(self, length: int, noise_var: float, k2: float) -> float:
        """The error beyond the noise, with a far query and the best step size."""
        variance = self.dim * (k2 * self.spread + noise_var) / length
        return variance / (1 + variance)


def one_step_length_of(
    values: np.ndarray, present: np.ndarray, length: int, noise_var: float
) -> float:
    """The one-step length of the present rows alone, whitened anew. NaN if they do not vary."""
    part = whiten(values, present)
    return (
        FourthMoments.measure(part, length - 1).length(length, noise_var)
        if part.dim
        else math.nan
    )


def one_step_interval(
    record: Whitened,
    whole: FourthMoments,
    k2: float,
    length: int,
    noise_var: float,
    advance: Advance,
) -> tuple[float, float]:
    """The 95% interval, by a jackknife of the logarithm. It is cut at one row, but not at ℓ.

    Whitening with the same rows flatters a short record, so the lower end also allows for that bias.
    """
    logs = []
    for start, stop in pairwise(record.block_edges(_BLOCKS)):
        present = record.present.copy()
        present[start:stop] = False
        logs.append(math.log(one_step_length_of(record.z, present, length, noise_var)))
        advance(1 / _BLOCKS)
    estimate, stderr = (
        whole.length(length, noise_var),
        math.sqrt((_BLOCKS - 1) * np.var(logs)),
    )
    if math.isnan(stderr):
        return 1.0, math.inf
    bias = max(0.0, (_BLOCKS - 1) * (float(np.mean(logs)) - math.log(estimate)))
    low = estimate * math.exp(-_STUDENT_QUANTILE * stderr - _BIAS_MARGIN * bias)
    is_known = rows_a_column(record, k2) >= _FEWEST_FOR_A_LOWER_END
    return max(1.0, low) if is_known else 1.0, estimate * math.exp(
        _STUDENT_QUANTILE * stderr
    )


def valid_kernel(correlations: np.ndarray, length: int, k2: float) -> kernels.Lags:
    """A kernel close to `correlations` up to lag ℓ = `length`, with the given k2 there if it can be had.

    It is the autocorrelation of a finite filter, and so positive semi-definite at any length. The
    filter's spectrum is the measured one, raised to the power (near 1) that restores k2.
    """
    support = min(_SUPPORT * length, toeplitz.MAX_SCHUR_SIZE - 1)
    lags = np.arange(min(len(correlations), support))
    fading = np.clip((lags - length) / max(1, len(lags) - length), 0, 1)
    tapered = correlations[: len(lags)] * np.cos(np.pi / 2 * fading) ** 2
    spectrum = toeplitz.circulant_eigenvalues(tapered, 2 * support + 1).clip(min=0)

    def shaped(power: float) -> np.ndarray:
        response = np.fft.irfft((spectrum / spectrum.max()) ** (power / 2))
        taps = np.roll(response, support // 2 - 1)[: support - 1]
        values = toeplitz.convolve(taps, taps[::-1])[len(taps) - 1 :]
        return values / values[0]

    if k2 <= 1:
        return kernels.Lags([1.0])
    low, high = 0.0, 2.0
    for _ in range(30):
        power = (low + high) / 2
        if toeplitz.trace_of_square(shaped(power), length) < k2 * length:
            low = power
        else:
            high = power
    values = shaped(power)
    # Clipping leaves ripples that no power removes. Mixing in white noise does, and keeps validity.
    if (reached := toeplitz.trace_of_square(values, length) / length) > k2:
        values[1:] *= np.sqrt((k2 - 1) / (reached - 1))
    return kernels.Lags(values)


def real_windows(
    present: np.ndarray, length: int, stride: int, count: int
) -> np.ndarray:
    """About `count` windows from all over the record, each of `length` rows and the next one.

    A window steps over missing rows. The half with the shortest spans is kept, so all are free of
    gaps wherever most are.
    """
    places = np.concatenate(
        [np.flatnonzero(present[at::stride]) * stride + at for at in range(stride)]
    )
    choices = len(places) - length
    if choices <= count:
        starts = np.arange(choices)
    else:  # steps of the golden ratio spread evenly and meet no season
        starts = np.sort(
            (np.arange(0.5, count) * (math.sqrt(5) - 1) / 2 % 1 * choices).astype(int)
        )
    spans = places[starts + length] - places[starts]
    starts, spans = starts[spans % stride == 0], spans[spans % stride == 0]
    return places[starts[spans <= np.median(spans), None] + np.arange(length + 1)]


def random_rows(
    present: np.ndarray, length: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` sets of `length` different complete rows, dealt from shuffles so that all rows count alike."""
    places = np.flatnonzero(present)
    hands = len(places) // length
    deals = [
        rng.permutation(places)[: hands * length]
        for _ in range(math.ceil(count / hands))
    ]
    return np.concatenate(deals).reshape(-1, length)[:count]


def batches(
    record: Whitened, windows: np.ndarray, cells: int = _BATCH_CELLS
) -> Iterator[np.ndarray]:
    """The windows' tokens z/√d in float64, a few windows at a time."""
    step = max(1, cells // (windows.shape[1] * record.dim))
    for first in range(0, len(windows), step):
        yield np.multiply(
            record.z.take(windows[first : first + step], axis=0),
            record.dim**-0.5,
            dtype=float,
        )


def equivalent_length(
    error: float, error_with: Callable[[int], float], length: int
) -> float:
    """The number of random rows, at most `length`, with that error. NaN if even one row does better.

    `error_with(n)` is the error with n random rows. Searches share most of their n, so cache it.
    """
    if error <= error_with(length):
        return float(length)
    low = high = length
    while error_with(low) < error:
        if low == 1:
            return math.nan
        low, high = low // 2, low
    while high > max(low + 1, low * _RESOLUTION):
        middle = max(low + 1, round(math.sqrt(low * high)))
        low, high = (low, middle) if error_with(middle) < error else (middle, high)
    above, below = error_with(low), max(error_with(high), 1e-300)
    return low * (high / low) ** (math.log(above / error) / math.log(above / below))


def _posterior_variances(x: np.ndarray, query: np.ndarray, ridge: float) -> np.ndarray:
    """Tr(P)/d and xᵀPx for the query, with P = ρ(XᵀX + ρI)⁻¹, from the smaller Gram matrix."""
    length, dim = x.shape[1:]
    gram = x.mT @ x if dim <= length else x @ x.mT
    inverse = np.linalg.inv(gram + ridge * np.eye(gram.shape[1]))
    far = (max(0, dim - length) + ridge * np.einsum("bii->b", inverse)) / dim
    seen = query if dim <= length else (x @ query[:, :, None])[:, :, 0]
    form = np.vecdot(seen, (inverse @ seen[:, :, None])[:, :, 0])
    return np.stack(
        [far, ridge * form if dim <= length else np.vecdot(query, query) - form]
    )


class WindowRegression:
    """Ridge with the Bayes penalty ρ, and the one-step estimator, on windows of one record."""

    def __init__(
        self, record: Whitened, length: int, noise_var: float, seed: int
    ) -> None:
        self._record, self._length, self._noise_var = record, length, noise_var
        self.windows = real_windows(
            record.present, length, 1, self._count(_MAIN_CELLS, length, 128)
        )
        self.longest = max(length, min(_LONGEST * length, record.complete // 2))
        count = min(2048, self._count(_RANDOM_CELLS, length, 64))
        drawn = random_rows(
            record.present, self.longest + 1, count, stream(seed, "random rows")
        )
        self.ridge_error_with = cache(
            lambda rows: self.ridge_errors(drawn[:, : rows + 1])[0]
        )

    def _count(self, cells: int, length: int, least: int) -> int:
        return max(least, cells // (length * max(4, self._record.dim)))

    def ridge_errors(self, windows: np.ndarray) -> tuple[float, float]:
        """With a far query, and with each window's last row as its query."""
        ridge = max(self._noise_var, _SMALLEST_RIDGE)
        errors = [
            _posterior_variances(x[:, :-1], x[:, -1], ridge)
            for x in batches(self._record, windows)
        ]
        far, following = np.concatenate(errors, axis=1).mean(axis=1)
        return float(far), float(following)

    def ridge_length(self, error: float, length: int) -> float:
        rows = equivalent_length(error, self.ridge_error_with, length)
        # Below one row, the error runs up to the 1 of an empty context.
        return (
            (1 - error) / (1 - self.ridge_error_with(1)) if math.isnan(rows) else rows
        )

    def rough_ridge_length(self, length: int, stride: int) -> float:
        """From fewer windows, for a point of a curve."""
        count = min(1024, self._count(_CURVE_CELLS, length, 32))
        windows = real_windows(self._record.present, length, stride, count)
        return self.ridge_length(self.ridge_errors(windows)[0], length)

    def one_step_next_error(self) -> float:
        """For ŷ = g x_qᵀXᵀy with the next row as x_q, at the best step size g."""
        labels = matched = predictions = 0.0
        for tokens in batches(self._record, self.windows):
            x, query = tokens[:, :-1], tokens[:, -1]
            attention = x @ query[:, :, None]
            labels += np.square(query).sum()
            matched += np.square(attention).sum()
            predictions += np.square(x.mT @ attention).sum()
        explained = matched and matched**2 / (predictions + self._noise_var * matched)
        return max(0.0, float(labels - explained)) / len(self.windows)


class PredictorWorth(NamedTuple):
    """Errors are the excess over the noise. The length is None where no number of random rows matches."""

    length: float | None
    far_error: float
    next_error: float
    random_error: float
    warnings: list[str]


def measure_predictor(
    predictor: NamedPredictor,
    record: Whitened,
    windows: np.ndarray,
    noise_var: float,
    seed: int,
) -> PredictorWorth:
    """Every kind of context meets the same tasks and far queries, so that errors compare with less noise."""
    length, dim = windows.shape[1] - 1, record.dim
    count = min(_PROMPTS, max(_FEWEST_PROMPTS, _MOST_CELLS // (length * dim)))
    rng = stream(seed, "predictor")
    tasks = rng.standard_normal((count, dim))
    queries = rng.choice(np.flatnonzero(record.present), (count, 1))
    drawn = random_rows(record.present, length, count, rng)
    windows = windows[rng.choice(len(windows), count, replace=len(windows) < count)]

    def squared_errors(prompts: np.ndarray) -> np.ndarray:
        """Against the noiseless label. The last row of each prompt is its query."""
        rows = prompts.shape[1] - 1
        predict = predictor.rule(
            Experiment(dim=dim, context_length=rows, noise_var=noise_var), seed
        )
        noise, errors, done = stream(seed, "label noise"), [], 0
        for tokens in batches(record, prompts, _PREDICTOR_CELLS):
            labels = np.vecdot(tokens, tasks[done : done + len(tokens), None])
            y = labels[:, :-1] + math.sqrt(noise_var) * noise.standard_normal(
                (len(tokens), rows)
            )
            errors.append(
                (predict(tokens[:, :-1], y, tokens[:, -1]) - labels[:, -1]) ** 2
            )
            done += len(tokens)
        return np.concatenate(errors)

    @cache
    def error_with(rows: int) -> float:
        return float(squared_errors(np.hstack([drawn[:, :rows], queries])).mean())

    far = squared_errors(np.hstack([windows[:, :-1], queries]))
    error, margin = float(far.mean()), 2 * float(far.std()) / math.sqrt(count)
    rows, low, high = (
        equivalent_length(error + shift, error_with, length)
        for shift in (0, margin, -margin)
    )
    warnings: list[str] = (
        list(predictor.provenance.warnings) if predictor.provenance else []
    )
    if math.isnan(rows) or error_with(length) >= 0.99 * max(
        error_with(1), error_with(length // 2)
    ):
        rows = math.nan
        warnings.append(
            PREDICTOR_LENGTH(
                "the predictor has no equivalent length: it gains nothing from more random rows, or does "
                "worse on a window than on any number of them. Compare its errors instead"
            )
        )
    elif not high <= 1.5 * low:
        warnings.append(
            PREDICTOR_LENGTH(
                f"the predictor's length is rough: two standard errors of its error allow "
                f"{np.nan_to_num(low):.3g} to {high:.3g} rows"
            )
        )
    next_error = float(squared_errors(windows).mean())
    return PredictorWorth(
        None if math.isnan(rows) else rows,
        error,
        next_error,
        error_with(length),
        warnings,
    )
