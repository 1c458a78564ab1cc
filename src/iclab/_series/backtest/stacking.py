"""This module computes the predictor `stacked`.

Ridge regressions on the whole known past learn what exponential smoothing misses.
Their inputs u are a prediction from a context and those of `LagInputs`. A *fold*
|w·u + b| of the main inputs, with random w and b, lets a regression bend. The section
"Stacked" of docs/backtest-methods.md describes the whole.

The constants here trade following the record closely against being misled by its
noise. None of them is fitted to the record.
"""

import itertools
import math

import numpy as np
from scipy.linalg import lapack

from iclab._series.backtest.averaging import weighted_average
from iclab._series.backtest.lags import CALENDAR_INPUTS, LagInputs
from iclab._series.backtest.means import running_mean
from iclab._series.backtest.timeline import Timeline
from iclab._support.randomness import stream

# There is one regression for each pair. The pair holds the penalty on the inputs, and
# the penalty on the folds, or None if the regression has no folds. The first
# regression also measures how unusual a row is.
_PENALTIES = (
    (30, 300),
    (3, 30),
    (300, 3000),
    (3, None),
    (30, None),
    (300, None),
    (3000, None),
)
# The weight of a row halves over this many rows.
_HALF_LIFE = 2000
# The regressions learn from the rows that know at least this many labels.
_FEWEST_KNOWN = 4
# The inputs are standardised on at most this many rows of the first half.
_SAMPLE_ROWS = 4096
# An input with a smaller standard deviation counts as constant.
_SMALLEST_DEVIATION = 1e-9
# The context's prediction is scaled up by this, so that it bears a ninth of a penalty.
_CONTEXT_GAIN = 3

_FOLDS = 128
# The later leads of a path have no folds if the first half has fewer rows than this.
# So few rows teach the folds little, and they would take most of each lead's time.
_FEWEST_ROWS_FOR_FOLDS = 400
# This is the standard deviation of b, where that of w·u is 1.
_OFFSET_DEVIATION = 0.7
# An input is cut at this many standard deviations before it is folded.
_FARTHEST_FOLDED = 4

# A row is scaled down by the size of the misses over this many rows up to it. That
# size is relative to the usual miss, and counts as at least the second number.
_RESTLESSNESS_SPAN = 100
_LEAST_RESTLESSNESS = 0.3
# A row is scaled down further until its inputs have at most this root mean square,
# and its miss is at most this many usual ones.
_LARGEST_SPREAD = 2
_LARGEST_MISS = 4


class Stacked:
    """This class computes `stacked` along one timeline.

    `from_context` holds a prediction for each row from its context. It is NaN before
    the row `start`, which is the first to be predicted. If it is None, the regressions
    build on smoothing alone. `seed` fixes the folds.

    Attributes:
        linear_inputs: The number of inputs before the folds, with the constant.
    """

    def __init__(
        self,
        timeline: Timeline,
        lags: LagInputs,
        from_context: np.ndarray | None,
        start: int,
        seed: int,
    ) -> None:
        self._timeline = timeline
        self._lags = lags
        self._bases = [lags.smoothed]
        if from_context is not None:
            self._bases.append(from_context)
        self._start = start
        self._first_learnt = min(start, timeline.first_with(_FEWEST_KNOWN))

        sample_size = min(_SAMPLE_ROWS, timeline.fit_end - self._first_learnt)
        evenly = np.linspace(self._first_learnt, timeline.fit_end - 1, sample_size)
        sample = evenly.astype(int)
        self._standard = _standard_inputs(lags, from_context, sample)
        self.linear_inputs = self._standard.shape[1]
        self._folds = None
        if not timeline.is_later_lead or timeline.fit_end >= _FEWEST_ROWS_FOR_FOLDS:
            # The constant and the other inputs are not folded.
            self._folded = slice(1, 2 + lags.main_count)
            self._folds = _Folds(self._standard[sample, self._folded], seed)

        self._misses = timeline.y - lags.smoothed[: len(timeline.y)]
        first_half_misses = self._misses[self._first_learnt : timeline.fit_end]
        self._usual_miss = math.sqrt(np.square(first_half_misses).mean())
        if self._usual_miss == 0:
            self._usual_miss = 1.0
        relative_errors = np.square(self._misses / self._usual_miss)
        recent_errors = running_mean(relative_errors, _RESTLESSNESS_SPAN)
        self._restlessness = np.sqrt(recent_errors).clip(_LEAST_RESTLESSNESS)

    def predictions(self) -> np.ndarray:
        """Return the standardised prediction of each row, with NaN before `start`.

        It averages the regressions, the forecasts that they build on and the
        naive rules, weighted by their errors so far.
        """
        parts = [self.ridges(), *self._bases, self._lags.naive_average]
        return weighted_average(np.column_stack(parts), self._timeline, self._start)

    def inputs(self, rows: slice) -> np.ndarray:
        """Return a constant, the standardised inputs and the folds for these rows."""
        standard = self._standard[rows]
        if self._folds is None:
            return standard
        return np.hstack([standard, self._folds.of(standard[:, self._folded])])

    def weighted(
        self, rows: slice, inputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows' inputs and misses, scaled by how much they should count.

        A row counts less where the record is restless, or where it lies far out.
        """
        misses = self._misses[rows]
        spread = np.sqrt(np.square(inputs[:, : self.linear_inputs]).mean(axis=1))
        excess_of_inputs = spread / _LARGEST_SPREAD
        excess_of_miss = np.abs(misses) / (_LARGEST_MISS * self._usual_miss)
        excess = np.maximum(excess_of_inputs, excess_of_miss)
        excess = np.maximum(excess, self._restlessness[rows])
        return inputs / excess[:, None], misses / excess

    def ridges(self) -> np.ndarray:
        """Return each regression's predictions as a column, with NaN before `start`."""
        timeline = self._timeline
        start = self._start
        fold_count = 0 if self._folds is None else _FOLDS
        regressions = _FadingRidges(self.linear_inputs, fold_count, timeline.delay)
        corrections = np.full((len(timeline.x), regressions.count), np.nan)
        leverages = np.ones(len(timeline.x))

        learnt = self._first_learnt
        # These are the inputs of the rows whose labels have not been learnt yet.
        waiting = self.inputs(slice(learnt, start))
        for first, end in itertools.pairwise(timeline.block_edges(start).tolist()):
            known = int(timeline.known[first])
            if known > learnt:
                arrived = waiting[: known - learnt]
                waiting = waiting[known - learnt :]
                inputs, misses = self.weighted(slice(learnt, known), arrived)
                regressions.learn(inputs, misses)
                learnt = known
            rows = slice(first, end)
            asked = self.inputs(rows)
            waiting = np.concatenate([waiting, asked])
            corrections[rows], leverages[rows] = regressions.predict(asked)

        # A leverage above 1 marks a row unlike any before it. Such a row falls back
        # on what the regressions build on.
        base = self._lags.smoothed
        if len(self._bases) > 1:
            base = weighted_average(np.column_stack(self._bases), timeline, start)
        departures = (self._lags.smoothed - base)[:, None] + corrections
        return base[:, None] + departures / np.maximum(1, leverages[:, None])


def _standard_inputs(
    lags: LagInputs, from_context: np.ndarray | None, sample: np.ndarray
) -> np.ndarray:
    """Return a constant and the inputs, standardised on the rows of the sample.

    The first input is how far the context's prediction lies beyond smoothing.
    """
    beyond_smoothing = np.zeros(len(lags.inputs))
    if from_context is not None:
        beyond_smoothing = from_context - lags.smoothed + lags.calendar_effect
        beyond_smoothing[np.isnan(beyond_smoothing)] = 0
    # The inputs are changed in place, since a long record's take much memory.
    standard = np.column_stack(
        [np.ones(len(lags.inputs)), beyond_smoothing, lags.inputs]
    )
    inputs = standard[:, 1:]
    sampled = inputs[sample]
    gains = _reciprocal(sampled.std(axis=0))
    gains[0] *= _CONTEXT_GAIN
    # Holidays are too rare to be standardised.
    gains[-CALENDAR_INPUTS:] = 1
    inputs -= sampled.mean(axis=0)
    inputs *= gains
    return standard


class _Folds:
    """This class computes |w·u + b| for inputs u, standardised on a sample of them."""

    def __init__(self, sample: np.ndarray, seed: int) -> None:
        rng = stream(seed, "folds")
        self._directions = rng.standard_normal((sample.shape[1], _FOLDS))
        self._offsets = rng.normal(0, _OFFSET_DEVIATION, _FOLDS)
        self._directions *= _reciprocal(self._projected(sample).std(axis=0))
        self._centres = np.abs(self._projected(sample) + self._offsets).mean(axis=0)

    def of(self, inputs: np.ndarray) -> np.ndarray:
        """Return each row's folds, less their means in the sample."""
        return np.abs(self._projected(inputs) + self._offsets) - self._centres

    def _projected(self, inputs: np.ndarray) -> np.ndarray:
        """Return w·u for each row and each fold."""
        return inputs.clip(-_FARTHEST_FOLDED, _FARTHEST_FOLDED) @ self._directions


class _FadingRidges:
    """This class fits a ridge regression for each of `_PENALTIES` to the same rows.

    Older rows fade. The penalties grow with the label's `delay`, since the errors of
    neighbouring rows then overlap. Without folds, equal regressions are fitted once.

    Attributes:
        count: The number of regressions.
    """

    def __init__(self, linear_inputs: int, fold_count: int, delay: int) -> None:
        diagonals = []
        for on_inputs, on_folds in _PENALTIES:
            diagonal = (on_inputs,) * linear_inputs
            if on_folds is not None:
                diagonal += (on_folds,) * fold_count
            diagonals.append(diagonal)
        distinct = dict.fromkeys(diagonals)
        self._penalties = [delay * np.array(each, float) for each in distinct]
        self.count = len(distinct)
        size = linear_inputs + fold_count
        self._gram = np.zeros((size, size))
        self._moment = np.zeros(size)

    def learn(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        """Add these rows, and let the earlier rows fade."""
        kept = 0.5 ** (len(labels) / _HALF_LIFE)
        self._gram = kept * self._gram + inputs.T @ inputs
        self._moment = kept * self._moment + labels @ inputs

    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each regression's prediction of each row, and each row's leverage.

        The leverage is uᵀ(Gram matrix + penalty)⁻¹u, for the first regression.
        """
        weights = np.zeros((len(self._moment), self.count))
        factors = []
        for place, penalty in enumerate(self._penalties):
            used = len(penalty)
            penalised = self._gram[:used, :used].copy()
            penalised.ravel()[:: used + 1] += penalty
            # LAPACK is called directly, since SciPy's checks outlast so small a solve.
            # The penalty keeps the matrix positive definite.
            factor, weights[:used, place], _ = lapack.dposv(
                penalised.T, self._moment[:used], lower=True, overwrite_a=True
            )
            factors.append(factor)
        whitened, _ = lapack.dtrtrs(factors[0], inputs.T, lower=True)
        return inputs @ weights, np.square(whitened).sum(axis=0)


def _reciprocal(deviations: np.ndarray) -> np.ndarray:
    """Return 1 over each standard deviation, or 0 for an input that does not vary."""
    varies = deviations > _SMALLEST_DEVIATION
    return np.divide(1, deviations, out=np.zeros_like(deviations), where=varies)
