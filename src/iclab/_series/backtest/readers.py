"""This module lets the predictors that `evaluate` takes read a timeline's contexts.

The section "Predictors" of docs/backtest-methods.md says what each kind is given.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from iclab._predictors.base import Predictor
from iclab._predictors.prediction import Prediction
from iclab._predictors.scaling import Scaling, Units
from iclab._series.backtest.timeline import Timeline
from iclab.baselines import Chronos

# So many entries of prompts are built at a time that they stay in the cache.
_PROMPT_CELLS = 2**17
_FEWEST_PROMPTS_IN_BATCH = 4


class ContextReader(Protocol):
    """A reader predicts rows of a timeline from their contexts."""

    def __call__(
        self, rows: np.ndarray, queries: np.ndarray, period: int | None
    ) -> np.ndarray:
        """Return the queries' means and relative deviations, in shape (2, queries).

        `rows` holds each query's context. Queries that lie a `period` apart share most
        of their rows, which a reader may use to save work. A reader that cannot tell
        which queries are less certain gives every deviation as 1.
        """


class PromptReader:
    """This class gives a predictor the last `length` rows of each context as a prompt.

    Its prompts are like those of the record's twin: centred on the context's means,
    and in the `units` that the predictor expects.
    """

    def __init__(
        self, predict: Predictor, units: Units, timeline: Timeline, length: int
    ) -> None:
        self._predict = predict
        self._units = units
        self._features = timeline.x
        self._labels = timeline.y
        self._length = length

    def __call__(
        self, rows: np.ndarray, queries: np.ndarray, period: int | None
    ) -> np.ndarray:
        rows = rows[:, -self._length :]
        answers = np.ones((2, len(queries)))
        prompt_cells = self._length * self._features.shape[1]
        batch_size = max(_FEWEST_PROMPTS_IN_BATCH, _PROMPT_CELLS // prompt_cells)
        for start in range(0, len(queries), batch_size):
            batch = slice(start, start + batch_size)
            answers[0, batch] = self._means(rows[batch], queries[batch])
        return answers

    def _means(self, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Return the predictions for one batch of queries."""
        x = self._features.take(rows, axis=0)
        y = self._labels[rows]
        scaling = Scaling.of(x, y, self._units, standardised=True)
        x_query = scaling.features(self._features[queries, None])[:, 0]
        means = self._predict(scaling.features(x), scaling.labels(y), x_query)
        return scaling.restored(Prediction(means[:, None])).mean[:, 0]


class ChronosReader:
    """This class gives a pretrained forecaster the target's past, in its order.

    The past runs up to the last step that a query may know, with its gaps left open,
    and has at most `length` steps. The features come as covariates, except those in
    `target_features`, which repeat the target. Each row's features stand at the step
    of its label, so that up to a query's label none is newer than the query.
    """

    def __init__(
        self,
        model: Chronos,
        timeline: Timeline,
        target_features: Sequence[int],
        length: float,
    ) -> None:
        self._model = model
        self._values = timeline.values
        features = np.delete(timeline.x, target_features, axis=1)
        steps = timeline.targets[-1] + 1
        self._covariates = np.full((steps, features.shape[1]), np.nan)
        self._covariates[timeline.targets] = features

        measured = np.flatnonzero(np.isfinite(timeline.values))
        newest = measured[np.searchsorted(measured, timeline.cutoffs, side="right") - 1]
        longest = int(min(length, model._capacity(timeline.dim)))
        self._ends = newest + 1
        self._starts = np.maximum(measured[0], self._ends - longest)
        self._leads = timeline.targets - newest

    def __call__(
        self, rows: np.ndarray, queries: np.ndarray, period: int | None
    ) -> np.ndarray:
        answers = np.ones((2, len(queries)))
        leads = self._leads[queries]
        for lead in np.unique(leads).tolist():
            has_lead = leads == lead
            answers[0, has_lead] = self._means(queries[has_lead], lead)
        return answers

    def _means(self, queries: np.ndarray, lead: int) -> np.ndarray:
        """Return the predictions for queries whose labels lie `lead` steps ahead."""
        pasts = []
        covariates = []
        for start, end in zip(self._starts[queries], self._ends[queries], strict=True):
            pasts.append(self._values[start:end])
            covariates.append(self._covariates[start : end + lead])
        return self._model._forecast(pasts, covariates, lead)
