"""This module holds the one scorer of sampled prompts."""

import math

import numpy as np

from iclab._experiment.prompts import PromptDistribution
from iclab._predictors.reports import (
    IDG_PREDICTION_GAP,
    PREDICTION_GAP,
    ComponentRow,
    Report,
)
from iclab._predictors.scores import (
    SQUARED_ERROR,
    KeyPair,
    Prediction,
    Score,
    scores_for,
)
from iclab._predictors.tally import Tally


class Scorer:
    """A scorer tallies every score that applies, for a predictor and any rival.

    Args:
        prompts: The distribution that the prompts come from.
        in_distribution: Whether they are training prompts with tasks from the pool.
            Their scores are reported under the keys that begin with `idg_`.
        together: How many consecutive prompts share a random draw: see `Tally`.
        by_component: Whether to report each component of the prompts on its own too.

    >>> scorer = Scorer(PromptDistribution(task="sign"))
    >>> scorer.add(Prediction(np.array([1.0, 1.0])), np.array([1.0, -1.0]))
    >>> scorer.report()["icl_error"], scorer.report()["accuracy"]
    (2.0, 0.5)
    """

    def __init__(
        self,
        prompts: PromptDistribution,
        *,
        in_distribution: bool = False,
        together: int = 1,
        by_component: bool = False,
    ) -> None:
        self._prompts = prompts
        self._in_distribution = in_distribution
        self._together = together
        self._tallies: dict[KeyPair, Tally] = {}
        # These tallies may have heavy tails. Each has its name for a warning.
        self._subjects: dict[KeyPair, str] = {}
        self._of_components: list[Scorer] = []
        if by_component:
            self._of_components = [Scorer(each.prompts) for each in prompts.components]

    def add(
        self,
        prediction: Prediction,
        labels: np.ndarray,
        versus: Prediction | None = None,
        *,
        component: np.ndarray | None = None,
    ) -> None:
        """Score a batch of predictions, and those of a rival for the same queries.

        The arrays have one entry for each prompt, or a row with one entry for each
        position. The overall scores are then those of the last position. `component`
        has each prompt's place among the components, which `by_component` needs.
        """
        if self._of_components:
            assert component is not None
            self._add_to_components(prediction, labels, versus, component)
        values = self._add_scores(prediction, labels, is_rival=False)
        if versus is None:
            return
        rival_values = self._add_scores(versus, labels, is_rival=True)
        gaps = _at_last_position(prediction.mean - versus.mean) ** 2
        if self._in_distribution:
            self._tally(IDG_PREDICTION_GAP).add(gaps)
            return
        self._tally(PREDICTION_GAP).add(gaps)
        for score in values:
            if score in rival_values:
                differences = values[score] - rival_values[score]
                self._tally(score.keys.difference).add(differences)

    def _add_to_components(
        self,
        prediction: Prediction,
        labels: np.ndarray,
        versus: Prediction | None,
        component: np.ndarray,
    ) -> None:
        """Give each component's scorer the last queries of its own prompts."""
        for index in np.unique(component):
            rows = np.flatnonzero(component == index)
            rival = None if versus is None else _last_queries(versus, rows)
            own_labels = _at_last_position(labels)[rows]
            scorer = self._of_components[index]
            scorer.add(_last_queries(prediction, rows), own_labels, rival)

    def _add_scores(
        self, prediction: Prediction, labels: np.ndarray, is_rival: bool
    ) -> dict[Score, np.ndarray]:
        """Tally one predictor's scores, and return their values at the last query."""
        last_values = {}
        for score in scores_for(self._prompts, prediction):
            with np.errstate(over="ignore"):  # The tally reports an overflow.
                values = score(prediction, labels)
            last_values[score] = _at_last_position(values)
            parts = {self._overall_keys(score, is_rival): last_values[score]}
            if values.ndim == 2:
                keys = score.keys.versus_positions if is_rival else score.keys.positions
                parts[keys] = values
            for keys, part in parts.items():
                self._tally(keys).add(part)
                if math.isinf(score.highest):
                    self._subjects[keys] = self._subject(score, is_rival)
        return last_values

    def _overall_keys(self, score: Score, is_rival: bool) -> KeyPair:
        if self._in_distribution:
            return score.keys.idg_versus if is_rival else score.keys.idg
        return score.keys.versus if is_rival else score.keys.overall

    def _subject(self, score: Score, is_rival: bool) -> str:
        noun = f"IDG {score.noun}" if self._in_distribution else score.noun
        return f"the {noun} of versus" if is_rival else f"the {noun}"

    def _tally(self, keys: KeyPair) -> Tally:
        if keys not in self._tallies:
            self._tallies[keys] = Tally(self._together)
        return self._tallies[keys]

    def overall(self, score: Score = SQUARED_ERROR) -> Tally:
        """Return the tally of one score of the predictor, at the last query."""
        return self._tallies[self._overall_keys(score, is_rival=False)]

    def report(self) -> Report:
        """Return every mean and standard error so far, by its key in a result."""
        report: Report = {}
        for keys, tally in self._tallies.items():
            report[keys.mean] = tally.mean
            report[keys.stderr] = tally.stderr
        if self._of_components:
            report["components"] = self._component_rows()
        return report

    def _component_rows(self) -> list[ComponentRow]:
        """Return each component's settings and scores. It may have had no prompt."""
        rows = []
        components = self._prompts.components
        for component, scorer in zip(components, self._of_components, strict=True):
            scores = scorer.report()
            row = {**component.settings, "weight": component.weight}
            row["prompts"] = scorer.overall().count if scores else 0
            rows.append(row | dict.fromkeys(SQUARED_ERROR.keys.overall) | scores)
        return rows

    def warnings(self) -> list[str]:
        """Return a warning for each mean that a single prompt dominates."""
        found: list[str] = []
        for keys, subject in self._subjects.items():
            found += self._tallies[keys].warnings(subject)
        return found


def _last_queries(prediction: Prediction, rows: np.ndarray) -> Prediction:
    return prediction.map(lambda part: _at_last_position(part)[rows])


def _at_last_position(values: np.ndarray) -> np.ndarray:
    return values[:, -1] if values.ndim == 2 else values
