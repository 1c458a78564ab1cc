"""This module carries scores from the scorer into the results of every method.

A report is a flat dictionary from the keys of a result, such as `icl_error` and
`accuracy_stderr`, to their values. Under `components` it may have a row for each
component of a mixture, with that component's settings and its own scores.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from iclab._experiment.experiment import ExperimentResult
from iclab._predictors import scores
from iclab._predictors.scores import SQUARED_ERROR, KeyPair, Score
from iclab._predictors.tally import float_if_scalar
from iclab._support.wording import table_text

ComponentRow = dict[str, Any]
Reading = float | np.ndarray | list[ComponentRow] | None
Report = dict[str, Reading]

# The gap between two predictions involves no label, so it is no score.
PREDICTION_GAP = KeyPair.of("prediction_gap")
IDG_PREDICTION_GAP = KeyPair.of("idg_prediction_gap")

# A median is no mean over prompts, so it is no score either.
MEDIAN_ERROR = KeyPair("median_error", "median_stderr")
VERSUS_MEDIAN_ERROR = KeyPair("versus_median_error", "versus_median_stderr")
_MEDIAN_KEYS = (*MEDIAN_ERROR, *VERSUS_MEDIAN_ERROR)


def key_pairs() -> list[KeyPair]:
    """Return every pair of keys, of a mean and its standard error, in any report."""
    pairs = [pair for score in scores.SCORES for pair in score.keys]
    return [
        *pairs,
        MEDIAN_ERROR,
        VERSUS_MEDIAN_ERROR,
        PREDICTION_GAP,
        IDG_PREDICTION_GAP,
    ]


def curve_keys() -> list[str]:
    """Return the keys whose values have one entry for each position."""
    keys: list[str] = []
    for score in scores.SCORES:
        keys += [*score.keys.positions, *score.keys.versus_positions]
    return keys


def over_repeats(reports: Sequence[Mapping[str, Any]]) -> Report:
    """Return the mean of the reports of independent repeats, such as seeds.

    Each standard error is that among the repeats, but at least what the draw of their
    test prompts alone gives. A single repeat keeps its own, which covers only that
    draw. Keys that belong to no score are left out, so a report may be a result's
    `to_dict()`.
    """
    first = reports[0]
    combined: Report = {}
    for pair in key_pairs():
        if pair.mean not in first:
            continue
        if any(report.get(pair.mean) is None for report in reports):
            # A score that is not finite in one repeat has no mean over them.
            if pair in _pairs_that_may_be_undefined():
                combined |= dict.fromkeys(pair)
            continue
        values = np.array([report[pair.mean] for report in reports], float)
        combined[pair.mean] = float_if_scalar(values.mean(axis=0))
        if len(reports) == 1:
            combined[pair.stderr] = first.get(pair.stderr)
        else:
            own_stderrs = [report.get(pair.stderr) for report in reports]
            combined[pair.stderr] = _stderr_of_mean(values, own_stderrs)
    if first.get("components") is not None:
        by_component = zip(*(report["components"] for report in reports), strict=True)
        combined["components"] = [_row_over_repeats(rows) for rows in by_component]
    return combined


def _stderr_of_mean(
    values: np.ndarray, own_stderrs: Sequence[Reading]
) -> float | np.ndarray:
    """Return the standard error of the mean of the repeats' values.

    Two or three repeats often agree closely by chance. Their own standard errors show
    how much they must differ at least.
    """
    variance = values.var(axis=0, ddof=1)
    if all(own is not None for own in own_stderrs):
        own_variances = np.nan_to_num(np.array(own_stderrs, float)) ** 2
        variance = np.maximum(variance, own_variances.mean(axis=0))
    return float_if_scalar(np.sqrt(variance / len(values)))


def _pairs_that_may_be_undefined() -> list[KeyPair]:
    undefinable = [score for score in scores.SCORES if score.may_be_undefined]
    return [pair for score in undefinable for pair in score.keys]


def _row_over_repeats(rows: Sequence[ComponentRow]) -> ComponentRow:
    """Return a component's mean over those repeats that had a prompt of it."""
    scored = [row for row in rows if row["prompts"]]
    if not scored:
        return rows[0]
    total = sum(row["prompts"] for row in scored)
    return {**scored[0], **over_repeats(scored), "prompts": total}


def component_keys(components: Sequence[ComponentRow]) -> list[str]:
    """Return the mixed keys, which are the columns that come before the weight."""
    columns = list(components[0])
    return columns[: columns.index("weight")]


def component_columns(components: Sequence[ComponentRow]) -> list[str]:
    """Return the columns that a terminal shows for these components."""
    present = dict.fromkeys(key for row in components for key in row)
    differences = [key for score in scores.SCORES for key in score.keys.difference]
    left_out = (*differences, *PREDICTION_GAP, *_MEDIAN_KEYS)
    return [key for key in present if key not in left_out]


def _keys_of(score: Score) -> list[str]:
    return [key for pair in score.keys for key in pair]


def _keys_without_fields() -> list[str]:
    """Return the keys of every score but the squared error, and of the medians."""
    others = [score for score in scores.SCORES if score != SQUARED_ERROR]
    return [*_MEDIAN_KEYS, *(key for score in others for key in _keys_of(score))]


def result_fields(report: Mapping[str, Reading]) -> dict[str, Any]:
    """Return the keyword arguments by which a `ScoredResult` takes a report."""
    without_fields = _keys_without_fields()
    others = {key: report[key] for key in without_fields if key in report}
    fields = {key: value for key, value in report.items() if key not in others}
    return {**fields, "_other_scores": others}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ScoredResult(ExperimentResult):
    """This is the base of the results that report every score that applies.

    A subclass declares fields for the squared error. The keys of any other score, such
    as `accuracy`, need no declaration. They are attributes too, and are None and left
    out of tables and JSON where the score does not apply.

    Attributes:
        components: With `by_component`, a dictionary for each component of the test. It
            has the mixed keys, the `weight`, the number of `prompts` that drew it, and
            the scores on those, such as `icl_error` and `icl_stderr`.
    """

    components: list[ComponentRow] | None = field(default=None, repr=False)
    _other_scores: Mapping[str, Reading] = field(default_factory=dict, repr=False)

    def _shown(self) -> dict[str, Any]:
        shown: dict[str, Any] = {}
        for key, value in super()._shown().items():
            shown[key] = value
            if key == SQUARED_ERROR.keys.overall.stderr:
                shown.update(self._other_scores)
        if self.components is not None:
            shown["components"] = self.components
        return shown

    def _summary(self) -> dict[str, Any]:
        """Return what is shown, without the components."""
        shown = self._shown()
        shown.pop("components", None)
        return shown

    def _table(self) -> str:
        return table_text(self._summary().items()) + self._component_table()

    def _component_table(self) -> str:
        """Return the table of any components, after a blank line."""
        if self.components is None:
            return ""
        columns = component_columns(self.components)
        rows = [[row.get(key) for key in columns] for row in self.components]
        return f"\n\n{table_text([columns, *rows])}"

    def _in_distribution_report(self) -> Report:
        """Return the scores on the pool, which stay when the test changes."""
        report: Report = {}
        for score in scores.SCORES:
            if getattr(self, score.keys.idg.mean) is not None:
                report |= {key: getattr(self, key) for key in score.keys.idg}
        return report

    def __getattr__(self, name: str) -> Any:
        if name in _keys_without_fields():
            return self._other_scores.get(name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._other_scores]
