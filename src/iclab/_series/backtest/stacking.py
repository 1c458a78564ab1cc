"""This module computes the predictor `stacked`.

Ridge regressions on the whole known past learn what exponential smoothing misses.
Their inputs u are a prediction from a context and those of `LagInputs`. A *fold*
|w·u + b| of the main inputs, with random w and b, lets a regression bend. The section
"Predictors" of docs/backtest.md describes the whole.

The constants here trade following the record closely against being misled by its
noise. None of them is fitted to the record.
"""

import math

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from iclab._series.backtest.averaging import weighted_average
from iclab._series.backtest.lags import CALENDAR_INPUTS, LagInputs, Rows
from iclab._series.backtest.means import running_mean
from iclab._series.backtest.timeline import Timeline
from iclab._support.randomness import stream

# There is one regression for each pair. The pair holds the penalty on the inputs, and
# the penalty on the folds, or None if the regression has no folds. The first pair
# must have folds, since it also measures how unusual a row is.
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
    the row `start`, which is the first to be predicted. `seed` fixes the folds.

    Attributes:
        linear_inputs: The number of inputs before the folds, with the constant.
    """

    def __init__(
        self,
        timeline: Timeline,
        lags: LagInputs,
        from_context: np.ndarray,
        start: int,
        seed: int,
    ) -> None:
        self._timeline = timeline
        self._lags = lags
        self._from_context = from_context
        self._start = start
        self._first_learnt = min(start, timeline.first_with(_FEWEST_KNOWN))

        sample_size = min(_SAMPLE_ROWS, timeline.fit_end - self._first_learnt)
        sample = np.linspace(self._first_learnt, timeline.fit_end - 1, sample_size)
        raw, self._folded_inputs = self._raw_inputs(sample.astype(int))
        self.linear_inputs = 1 + raw.shape[1]
        self._centres = raw.mean(axis=0)
        self._gains = _reciprocal(raw.std(axis=0))
        self._gains[0] *= _CONTEXT_GAIN
        # Holidays are too rare to be standardised.
        self._gains[-CALENDAR_INPUTS:] = 1
        standard = (raw - self._centres) * self._gains

        rng = stream(seed, "folds")
        self._directions = rng.standard_normal((self._folded_inputs, _FOLDS))
        self._offsets = rng.normal(0, _OFFSET_DEVIATION, _FOLDS)
        self._directions *= _reciprocal(self._projected(standard).std(axis=0))
        self._fold_centres = self._folds(standard).mean(axis=0)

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

        It averages the regressions, the two forecasts that they build on and the
        naive rules, weighted by their errors so far.
        """
        lags = self._lags
        parts = [self.ridges(), lags.smoothed, self._from_context, lags.naive_average]
        return weighted_average(np.column_stack(parts), self._timeline, self._start)

    def inputs(self, rows: slice) -> np.ndarray:
        """Return a constant, the standardised inputs and the folds for these rows."""
        raw, _ = self._raw_inputs(rows)
        standard = (raw - self._centres) * self._gains
        folds = self._folds(standard) - self._fold_centres
        return np.column_stack([np.ones(len(standard)), standard, folds])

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
        smoothed = self._lags.smoothed
        bases = np.column_stack([smoothed, self._from_context])
        fallback = weighted_average(bases, timeline, self._start)
        regressions = _FadingRidges(self.linear_inputs, timeline.delay)
        found = np.full((len(timeline.x), len(_PENALTIES)), np.nan)

        learnt = self._first_learnt
        # These are the inputs of the rows whose labels have not been learnt yet.
        waiting = self.inputs(slice(learnt, self._start))
        for rows in timeline.blocks(self._start):
            known = int(timeline.known[rows.start])
            if known > learnt:
                arrived, waiting = np.vsplit(waiting, [known - learnt])
                inputs, misses = self.weighted(slice(learnt, known), arrived)
                regressions.learn(inputs, misses)
                learnt = known
            asked = self.inputs(rows)
            waiting = np.vstack([waiting, asked])
            corrections, leverages = regressions.predict(asked)
            # A leverage above 1 marks a row unlike any before it. Such a row falls
            # back on what the regressions build on.
            base = fallback[rows, None]
            departures = smoothed[rows, None] + corrections - base
            found[rows] = base + departures / np.maximum(1, leverages[:, None])
        return found

    def _raw_inputs(self, rows: Rows) -> tuple[np.ndarray, int]:
        """Return these rows' inputs, and how many of the first ones are folded too."""
        lags = self._lags
        main, others = lags.of_rows(rows)
        beyond_smoothing = self._from_context[rows] - lags.smoothed[rows]
        from_context = np.nan_to_num(beyond_smoothing + lags.calendar_effect[rows])
        return np.column_stack([from_context, main, others]), 1 + main.shape[1]

    def _projected(self, standard: np.ndarray) -> np.ndarray:
        """Return w·u for each row of standardised inputs and each fold."""
        folded = standard[:, : self._folded_inputs]
        return folded.clip(-_FARTHEST_FOLDED, _FARTHEST_FOLDED) @ self._directions

    def _folds(self, standard: np.ndarray) -> np.ndarray:
        """Return |w·u + b| for each row of standardised inputs and each fold."""
        return np.abs(self._projected(standard) + self._offsets)


class _FadingRidges:
    """This class fits a ridge regression for each of `_PENALTIES` to the same rows.

    Older rows fade. The penalties grow with the label's `delay`, since the errors of
    neighbouring rows then overlap.
    """

    def __init__(self, linear_inputs: int, delay: int) -> None:
        self._penalties = []
        for on_inputs, on_folds in _PENALTIES:
            diagonal = [on_inputs] * linear_inputs
            if on_folds is not None:
                diagonal += [on_folds] * _FOLDS
            self._penalties.append(delay * np.diag(diagonal))
        size = linear_inputs + _FOLDS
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
        weights = np.zeros((len(self._moment), len(self._penalties)))
        factors = []
        for place, penalty in enumerate(self._penalties):
            used = len(penalty)
            penalised = self._gram[:used, :used] + penalty
            factor = cholesky(penalised, lower=True, check_finite=False)
            moment = self._moment[:used]
            weights[:used, place] = cho_solve(
                (factor, True), moment, check_finite=False
            )
            factors.append(factor)
        whitened = solve_triangular(
            factors[0], inputs.T, lower=True, check_finite=False
        )
        return inputs @ weights, np.square(whitened).sum(axis=0)


def _reciprocal(deviations: np.ndarray) -> np.ndarray:
    """Return 1 over each standard deviation, or 0 for an input that does not vary."""
    varies = deviations > _SMALLEST_DEVIATION
    return np.divide(1, deviations, out=np.zeros_like(deviations), where=varies)
