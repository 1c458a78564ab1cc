"""This module holds the one scorer of sampled prompts.

In shapes, n counts prompts, p the positions that are asked, and m the queries at each.
"""

import math
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from iclab._experiment.prompts import PromptDistribution, has_binary_labels
from iclab._predictors.calibration import Calibration, CalibrationTally
from iclab._predictors.medians import MedianTally
from iclab._predictors.prediction import Prediction
from iclab._predictors.reports import (
    IDG_PREDICTION_GAP,
    MEDIAN_ERROR,
    PREDICTION_GAP,
    VERSUS_MEDIAN_ERROR,
    ComponentRow,
    Report,
)
from iclab._predictors.scores import LOG_LOSS, SQUARED_ERROR, KeyPair, Score, scores_for
from iclab._predictors.tally import (
    CurveTally,
    Tally,
    listed_positions,
    mean_of_last_axis,
)
from iclab._support.caveats import Caveat

NO_LOG_LOSS = Caveat(
    "no-log-loss",
    "A predictor states a variance of 0, or rules out a label that occurs, so it has "
    "no finite log loss.",
    "Give the labels some noise, or compare squared errors and accuracies.",
)
UNSCORED = Caveat(
    "unscored-uncertainty",
    "A predictor gives a variance for labels of ±1, or a probability for real labels, "
    "so it has no log loss.",
    "Predict a probability for labels of ±1, and a variance for real labels.",
)
_NEEDS_PROBABILITY = (
    "gives a variance, but labels of ±1 need a probability, so it has no log loss: use "
    "a classifier, train on such labels, or return iclab.Prediction.from_probability(p)"
)
_NEEDS_VARIANCE = (
    "gives a probability, but the labels are not all ±1, so it has no log loss: test "
    "on --task logistic or --task sign, or predict a mean and a variance"
)
_WITHOUT_DENSITY = (
    "a predicted variance is 0, or too small to compute, so there is neither a density "
    "nor an interval. For an exact posterior, raise --noise-var"
)
_RULED_OUT = (
    "a label occurs that was given the probability 0, so the log loss is infinite. "
    "Compare accuracies, or keep the probabilities away from 0 and 1"
)


class Scorer:
    """A scorer tallies every score that applies, for a predictor and any rival.

    Args:
        prompts: The distribution that the prompts come from.
        in_distribution: Whether they are training prompts with tasks from the pool.
            Their scores are reported under the keys that begin with `idg_`.
        together: How many consecutive prompts share a random draw: see `Tally`.
        by_component: Whether to report each component of the prompts on its own too.
        from_position: If it is given, a prompt's overall score is its mean over the
            positions from this one on. Every position must then be asked.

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
        from_position: int | None = None,
    ) -> None:
        self._prompts = prompts
        self._in_distribution = in_distribution
        self._together = together
        self._counted = slice(-1 if from_position is None else from_position, None)
        self._tallies: dict[KeyPair, Tally] = {}
        self._curves: dict[KeyPair, CurveTally] = {}
        self._medians: dict[KeyPair, MedianTally] = {}
        # The keys of these say whether the tally is the rival's.
        self._calibrations: dict[bool, CalibrationTally] = {}
        self._scores_of: dict[bool, list[Score]] = {}
        self._says_how_sure: dict[bool, bool] = {}
        # This takes each squared error as if it had a prompt of its own.
        self._lone_errors = Tally()
        self._of_components: list[Scorer] = []
        if by_component:
            self._of_components = [
                _ComponentScorer(each.prompts, prompts, from_position)
                for each in prompts.components
            ]

    def add(
        self,
        prediction: Prediction,
        labels: np.ndarray,
        versus: Prediction | None = None,
        *,
        component: np.ndarray | None = None,
        positions: Sequence[int] | None = None,
    ) -> None:
        """Score a batch of predictions, and those of a rival for the same queries.

        The arrays have one entry for each prompt, or a row with one entry for each
        position. They may also be [n, p, m], with the `positions` of their columns if
        a curve is wanted. A prompt's score at a position is then its mean over the m
        queries. `component` has each prompt's place among the components, which
        `by_component` needs.
        """
        if labels.ndim == 2:
            positions = range(labels.shape[1])
        given = [prediction] if versus is None else [prediction, versus]
        predictions = [each.given(labels).map(_with_three_axes) for each in given]
        labels = _with_three_axes(labels)
        self._add(predictions, labels, positions)
        if not self._of_components:
            return
        assert component is not None
        for index in np.unique(component):
            rows = np.flatnonzero(component == index)
            own = [each.map(itemgetter(rows)) for each in predictions]
            self._of_components[index]._add(own, labels[rows], None)

    def _add(
        self,
        predictions: Sequence[Prediction],
        labels: np.ndarray,
        positions: Sequence[int] | None,
    ) -> None:
        """Tally the predictor's scores, and then any rival's and the differences."""
        own, *rivals = predictions
        values = self._add_scores(own, labels, positions, is_rival=False)
        for rival in rivals:
            rival_values = self._add_scores(rival, labels, positions, is_rival=True)
            gaps = self._of_each_prompt((own.mean - rival.mean) ** 2)
            if self._in_distribution:
                self._tally(IDG_PREDICTION_GAP).add(gaps)
                continue
            self._tally(PREDICTION_GAP).add(gaps)
            for score in values:
                if score in rival_values:
                    differences = values[score] - rival_values[score]
                    self._tally(score.keys.difference, score).add(differences)

    def _add_scores(
        self,
        prediction: Prediction,
        labels: np.ndarray,
        positions: Sequence[int] | None,
        is_rival: bool,
    ) -> dict[Score, np.ndarray]:
        """Tally one predictor's scores, and return their values for each prompt."""
        if is_rival not in self._scores_of:
            self._scores_of[is_rival] = self._scores_for(prediction)
            self._says_how_sure[is_rival] = (
                prediction.variance is not None or prediction.probability is not None
            )
        overall = {}
        for score in self._scores_of[is_rival]:
            values = _values_of(score, prediction, labels)
            overall[score] = self._of_each_prompt(values)
            self._tally(self._overall_keys(score, is_rival), score).add(overall[score])
            if positions is not None:
                curve = self._curve(_curve_keys(score, is_rival))
                curve.add(mean_of_last_axis(values), positions)
            if score == SQUARED_ERROR:
                self._add_errors(values, is_rival)
            if score == LOG_LOSS:
                self._add_to_calibration(prediction, labels, is_rival)
        return overall

    def _scores_for(self, prediction: Prediction) -> list[Score]:
        return scores_for(self._prompts, prediction)

    def _of_each_prompt(self, values: np.ndarray) -> np.ndarray:
        return mean_of_last_axis(values[:, self._counted].reshape(len(values), -1))

    def _add_errors(self, errors: np.ndarray, is_rival: bool) -> None:
        """Tally what needs the squared error of each single query."""
        if errors.shape[2] > 1 and not is_rival:
            self._lone_errors.add(errors[:, self._counted].mean(axis=1).ravel())
        if self._in_distribution:
            return
        keys = VERSUS_MEDIAN_ERROR if is_rival else MEDIAN_ERROR
        if keys not in self._medians:
            self._medians[keys] = MedianTally(self._together)
        self._medians[keys].add(errors[:, self._counted].reshape(len(errors), -1))

    def _add_to_calibration(
        self, prediction: Prediction, labels: np.ndarray, is_rival: bool
    ) -> None:
        def counted(array: np.ndarray) -> np.ndarray:
            return array[:, self._counted].reshape(len(array), -1)

        if is_rival not in self._calibrations:
            self._calibrations[is_rival] = CalibrationTally(self._together)
        self._calibrations[is_rival].add(prediction.map(counted), counted(labels))

    def _overall_keys(self, score: Score, is_rival: bool) -> KeyPair:
        if self._in_distribution:
            return score.keys.idg_versus if is_rival else score.keys.idg
        return score.keys.versus if is_rival else score.keys.overall

    def _tally(self, keys: KeyPair, score: Score = SQUARED_ERROR) -> Tally:
        if keys not in self._tallies:
            self._tallies[keys] = Tally(self._together, score.may_be_undefined)
        return self._tallies[keys]

    def _curve(self, keys: KeyPair) -> CurveTally:
        if keys not in self._curves:
            self._curves[keys] = CurveTally(self._together)
        return self._curves[keys]

    def overall(self, score: Score = SQUARED_ERROR) -> Tally:
        """Return the tally of one score of the predictor, at the last query."""
        return self._tallies[self._overall_keys(score, is_rival=False)]

    def worth(self) -> float:
        """Return how many prompts of one query would make the error as precise."""
        errors = self.overall()
        if not self._lone_errors.count or errors.stderr is None:
            return errors.count
        if not errors.stderr:
            return self._lone_errors.count
        ratio = self._lone_errors.stderr / errors.stderr
        return max(errors.count, self._lone_errors.count * ratio**2)

    def calibration(self, is_rival: bool = False) -> Calibration | None:
        """Return a predictor's calibration, if it says how sure it is."""
        tally = self._calibrations.get(is_rival)
        return None if tally is None else tally.calibration()

    def report(self) -> Report:
        """Return every mean and standard error so far, by its key in a result.

        A score that has no finite value is None, and NaN within a curve.
        """
        report: Report = {}
        for keys, tally in self._tallies.items():
            is_defined = not math.isnan(tally.mean)
            report[keys.mean] = tally.mean if is_defined else None
            report[keys.stderr] = tally.stderr if is_defined else None
        for keys, curve in self._curves.items():
            report[keys.mean] = curve.mean
            report[keys.stderr] = curve.stderr
        for keys, median in self._medians.items():
            report[keys.mean] = median.median
            report[keys.stderr] = median.stderr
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

    def warnings(self, whose: str = "the") -> list[str]:
        """Return a warning for each mean that is absent, or that a prompt dominates.

        `whose` stands before the name of a score, as "seed 1's" might.
        """
        found: list[str] = []
        for is_rival, scores in self._scores_of.items():
            for score in scores:
                subject = self._subject(whose, score, is_rival)
                if math.isinf(score.highest):
                    found += self._tail_warnings(subject, score, is_rival)
                if score == LOG_LOSS:
                    found += self._missing_log_loss_warnings(subject, is_rival)
        return found

    def unscored_warnings(self, name: str, is_rival: bool = False) -> list[str]:
        """Return a warning if a predictor's uncertainty does not suit the labels."""
        if LOG_LOSS in self._scores_of[is_rival] or not self._says_how_sure[is_rival]:
            return []
        if has_binary_labels(self._prompts):
            return [UNSCORED(f"{name} {_NEEDS_PROBABILITY}")]
        return [UNSCORED(f"{name} {_NEEDS_VARIANCE}")]

    def _subject(self, whose: str, score: Score, is_rival: bool) -> str:
        noun = f"IDG {score.noun}" if self._in_distribution else score.noun
        return f"{whose} {noun} of versus" if is_rival else f"{whose} {noun}"

    def _tail_warnings(self, subject: str, score: Score, is_rival: bool) -> list[str]:
        # A score of either sign may have a mean near 0, which any value would dominate.
        least_size = 1.0 if score.lowest < 0 else 0.0
        tally = self._tallies[self._overall_keys(score, is_rival)]
        found = tally.warnings(subject, least_size)
        curve = self._curves.get(_curve_keys(score, is_rival))
        if curve is not None:
            found += curve.warnings(subject, least_size)
        return found

    def _missing_log_loss_warnings(self, subject: str, is_rival: bool) -> list[str]:
        """Return a warning if the log loss is absent where the squared error is not."""
        where = ""
        if not math.isnan(self._tallies[self._overall_keys(LOG_LOSS, is_rival)].mean):
            if _curve_keys(LOG_LOSS, is_rival) not in self._curves:
                return []
            log_losses = self._curves[_curve_keys(LOG_LOSS, is_rival)].mean
            errors = self._curves[_curve_keys(SQUARED_ERROR, is_rival)].mean
            is_missing = np.isnan(log_losses) & ~np.isnan(errors)
            is_missing[0] = False  # Most predictors say nothing without a context.
            if not is_missing.any():
                return []
            where = f" at {listed_positions(is_missing)} tokens"
        cause = _RULED_OUT if has_binary_labels(self._prompts) else _WITHOUT_DENSITY
        return [NO_LOG_LOSS(f"{subject} is left out{where}: {cause}")]


class _ComponentScorer(Scorer):
    """This scorer takes one component's prompts, whose calibration nobody reads.

    It has every score of the whole mixture too, so the components add up to those.
    """

    def __init__(
        self,
        prompts: PromptDistribution,
        mixture: PromptDistribution,
        from_position: int | None,
    ) -> None:
        super().__init__(prompts, from_position=from_position)
        self._mixture = mixture

    def _scores_for(self, prediction: Prediction) -> list[Score]:
        own = super()._scores_for(prediction)
        return list(dict.fromkeys(own + scores_for(self._mixture, prediction)))

    def _add_to_calibration(
        self, prediction: Prediction, labels: np.ndarray, is_rival: bool
    ) -> None:
        pass


def _values_of(score: Score, prediction: Prediction, labels: np.ndarray) -> np.ndarray:
    """Return a score's values, with NaN where it may be undefined and is not finite."""
    with np.errstate(all="ignore"):  # The tally reports an overflow.
        values = score(prediction, labels)
    if score.may_be_undefined:
        return np.where(np.isfinite(values), values, np.nan)
    return values


def _curve_keys(score: Score, is_rival: bool) -> KeyPair:
    return score.keys.versus_positions if is_rival else score.keys.positions


def _with_three_axes(values: np.ndarray) -> np.ndarray:
    return values.reshape(values.shape + (1,) * (3 - values.ndim))
