"""This module measures what a window is worth to a predictor of the user's choice.

The predictor's error on real windows is matched to its error on random rows, over
sampled tasks w ~ N(0, I). An error is the excess over the noise variance. See "Method"
in docs/worth.md.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.resolve import NamedPredictor
from iclab._series.diagnose.whitening import Whitened
from iclab._series.diagnose.windows import equivalent_length, random_rows, token_batches
from iclab._support.caveats import Caveat
from iclab._support.randomness import stream

PREDICTOR_LENGTH = Caveat(
    "predictor-length",
    "A predictor's equivalent length is rough even with more tasks, or does not exist.",
    "Compare its errors instead.",
)

# These numbers of prompts trade time against noise. Where prompts are large, fewer are
# used, so that all together have at most so many entries.
_PROMPTS = 4096
_PROMPTS_IF_ROUGH = 4 * _PROMPTS
_FEWEST_PROMPTS = 256
_MOST_CELLS = 2**26
# The predictor is given prompts with about so many entries at a time.
_BATCH_CELLS = 2**21
# A length is rough if so many standard errors of its error span over this factor.
_STANDARD_ERRORS = 2
_ROUGH_RATIO = 1.5
# A predictor gains from more rows if they bring its error under this share.
_GAIN = 0.99


class PredictorWorth(NamedTuple):
    """This class holds what a window is worth to a predictor.

    Attributes:
        length: The equivalent length, or None if no number of random rows matches.
        far_error: The error on windows, with a query from anywhere in the record.
        next_error: The error on windows, with the next row as the query.
        random_error: The error on as many random rows as a window has.
        warnings: What makes these doubtful.
    """

    length: float | None
    far_error: float
    next_error: float
    random_error: float
    warnings: list[str]


class _PredictorTrial:
    """This class tries a predictor on `count` prompts of each kind.

    Every kind of context meets the same tasks and the same far queries, so that the
    errors compare with less noise.

    Attributes:
        far_error: The error on windows, with a far query.
        rows: The equivalent length, or NaN if there is none.
        fewest_rows: The equivalent length at the upper end of the error's interval.
        most_rows: The equivalent length at its lower end.
    """

    def __init__(
        self,
        predictor: NamedPredictor,
        record: Whitened,
        windows: np.ndarray,
        *,
        noise_var: float,
        seed: int,
        count: int,
    ) -> None:
        self._predictor = predictor
        self._record = record
        self._noise_var = noise_var
        self._seed = seed
        length = windows.shape[1] - 1
        rng = stream(seed, "predictor")
        self._tasks = rng.standard_normal((count, record.dim))
        self._far_queries = rng.choice(np.flatnonzero(record.present), (count, 1))
        self._random_rows = random_rows(record.present, length, count, rng)
        chosen = rng.choice(len(windows), count, replace=len(windows) < count)
        self._windows = windows[chosen]
        self._random_errors: dict[int, float] = {}

        errors = self._squared_errors(self._windows[:, :-1], self._far_queries)
        error = float(errors.mean())
        margin = _STANDARD_ERRORS * float(errors.std()) / math.sqrt(count)
        self.far_error = error
        self.rows = equivalent_length(error, self.error_with, length)
        self.fewest_rows = equivalent_length(error + margin, self.error_with, length)
        self.most_rows = equivalent_length(error - margin, self.error_with, length)

    def has_length(self) -> bool:
        """Return whether a number of random rows matches, and more rows would help."""
        if math.isnan(self.rows):
            return False
        length = self._random_rows.shape[1]
        with_fewer = max(self.error_with(1), self.error_with(length // 2))
        return self.error_with(length) < _GAIN * with_fewer

    def is_rough(self) -> bool:
        """Return whether the error's interval allows very different lengths."""
        if math.isnan(self.fewest_rows):
            return True
        return self.most_rows > _ROUGH_RATIO * self.fewest_rows

    def error_with(self, rows: int) -> float:
        """Return the error with a far query and so many random rows."""
        if rows not in self._random_errors:
            contexts = self._random_rows[:, :rows]
            errors = self._squared_errors(contexts, self._far_queries)
            self._random_errors[rows] = float(errors.mean())
        return self._random_errors[rows]

    def next_error(self) -> float:
        """Return the error on windows, with the next row as the query."""
        errors = self._squared_errors(self._windows[:, :-1], self._windows[:, -1:])
        return float(errors.mean())

    def _squared_errors(self, contexts: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Return each prompt's squared error against its noiseless label."""
        length = contexts.shape[1]
        experiment = Experiment(
            dim=self._record.dim, context_length=length, noise_var=self._noise_var
        )
        predict = self._predictor.rule(experiment, self._seed)
        rng = stream(self._seed, "label noise")
        prompts = np.hstack([contexts, queries])
        errors = []
        done = 0
        for tokens in token_batches(self._record, prompts, _BATCH_CELLS):
            tasks = self._tasks[done : done + len(tokens)]
            labels = np.vecdot(tokens, tasks[:, None])
            noise = rng.standard_normal((len(tokens), length))
            noisy_labels = labels[:, :-1] + math.sqrt(self._noise_var) * noise
            predictions = predict(tokens[:, :-1], noisy_labels, tokens[:, -1])
            errors.append((predictions - labels[:, -1]) ** 2)
            done += len(tokens)
        return np.concatenate(errors)


def measure_predictor(
    predictor: NamedPredictor,
    record: Whitened,
    windows: np.ndarray,
    noise_var: float,
    seed: int,
) -> PredictorWorth:
    """Return what these windows, each with its next row, are worth to the predictor."""
    length = windows.shape[1] - 1
    affordable = max(_FEWEST_PROMPTS, _MOST_CELLS // (length * record.dim))
    count = min(_PROMPTS, affordable)
    trial_with = partial(
        _PredictorTrial, predictor, record, windows, noise_var=noise_var, seed=seed
    )
    trial = trial_with(count=count)
    larger_count = min(_PROMPTS_IF_ROUGH, affordable)
    if trial.has_length() and trial.is_rough() and larger_count > count:
        trial = trial_with(count=larger_count)

    warnings: list[str] = []
    if predictor.provenance is not None:
        warnings += predictor.provenance.warnings
    if not trial.has_length():
        text = (
            "the predictor has no equivalent length: it gains nothing from more random "
            "rows, or does worse on a window than on any number of them. Compare its "
            "errors instead"
        )
        warnings.append(PREDICTOR_LENGTH(text))
    elif trial.is_rough():
        text = (
            "the predictor's length is rough: two standard errors of its error allow "
            f"{np.nan_to_num(trial.fewest_rows):.3g} to {trial.most_rows:.3g} rows"
        )
        warnings.append(PREDICTOR_LENGTH(text))
    return PredictorWorth(
        length=trial.rows if trial.has_length() else None,
        far_error=trial.far_error,
        next_error=trial.next_error(),
        random_error=trial.error_with(length),
        warnings=warnings,
    )
