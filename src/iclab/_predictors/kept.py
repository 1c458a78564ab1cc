"""This module keeps every answer of an evaluation, for the table of predictions."""

from collections.abc import Sequence

import numpy as np

from iclab._experiment.prompts import PromptDistribution
from iclab._predictors.prediction import Prediction
from iclab._predictors.questions import Questions
from iclab._predictors.resolve import NamedPredictor

_PREFIXES = ("", "versus_")


class KeptPredictions:
    """This class gathers the labels and answers, with one row for each query.

    Args:
        named: The predictor, and then any rival.
        test: The distribution of the prompts.
    """

    def __init__(
        self, named: Sequence[NamedPredictor], test: PromptDistribution
    ) -> None:
        self._named = named
        self._is_mixed = test.is_mixed
        self._n_prompts = 0
        self._batches: list[dict[str, np.ndarray]] = []

    def add(
        self, questions: Questions, answers: Sequence[Prediction], component: np.ndarray
    ) -> None:
        """Keep the answers of each predictor to one batch."""
        places: np.ndarray = np.indices(questions.labels.shape)
        prompt, column, query = places
        columns: dict[str, np.ndarray] = {"prompt": self._n_prompts + prompt}
        if questions.positions is not None:
            columns["position"] = np.array(questions.positions)[column]
        if query.any():
            columns["query"] = query
        if self._is_mixed:
            columns["component"] = component[prompt]
        columns["truth"] = questions.labels
        for prefix, each, answer in zip(_PREFIXES, self._named, answers, strict=False):
            for name, values in _columns_of(each, answer).items():
                columns[prefix + name] = values
        self._batches.append({name: each.ravel() for name, each in columns.items()})
        self._n_prompts += len(component)

    def columns(self) -> dict[str, np.ndarray]:
        """Return all that was kept, as the columns of a table."""
        return {
            name: np.concatenate([batch[name] for batch in self._batches])
            for name in self._batches[0]
        }


def _columns_of(named: NamedPredictor, answer: Prediction) -> dict[str, np.ndarray]:
    if named.may_not_answer:
        is_answered = ~np.isnan(answer.mean)
        return {"prediction": np.nan_to_num(answer.mean), "answered": is_answered}
    columns = {"prediction": answer.mean}
    if answer.variance is not None:
        columns["variance"] = answer.variance
    if answer.probability is not None:
        columns["probability"] = answer.probability
    return columns
