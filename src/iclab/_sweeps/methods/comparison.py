"""This module gives every method the `COMPARISONS`, which are options of `evaluate`.

The predictor that `versus` names is called the rival.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

import iclab
from iclab._experiment.batches import Prompts
from iclab._experiment.experiment import Experiment, with_test
from iclab._experiment.probing import Behaviour, probe_on_prompts
from iclab._predictors.prediction import Prediction, as_prediction
from iclab._predictors.reports import key_pairs, over_repeats
from iclab._predictors.scores import SCORES, ScoreKeys
from iclab._predictors.size_shares import experiments_by_size
from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._sweeps.methods.floor import FLOOR_COLUMNS
from iclab._sweeps.methods.swept import (
    GivenValues,
    NamedValues,
    Probe,
    SweptMethod,
    shown_fields,
)

if TYPE_CHECKING:
    from iclab._predictors.base import Rule
    from iclab._predictors.resolve import NamedPredictor, PredictorLike

_Run = TypeVar("_Run", "iclab.Simulation", "iclab.Training")

_BREAKDOWNS = ("by_position", "by_component")
COMPARISONS = ("versus", *_BREAKDOWNS)
NO_IDG = Caveat(
    "no-idg-error",
    "A predictor covers the test prompts but not the training prompts.",
    "Give `--no-in-distribution`.",
)
# Going by position costs a call for each position, so it is probed on few prompts.
_PROBED_CURVES = 2
# Two means over the same prompts, in single and in double precision, agree to this.
_ROUNDING = 1e-5


class ComparableMethod(SweptMethod):
    """This is a method whose predictions can be compared with a rival's."""

    takes_rival = True

    def probes(self, experiment: Experiment, options: GivenValues) -> dict[str, Probe]:
        if "versus" not in options:
            return {}
        rival = resolved(options["versus"])
        if rival.is_built_in:
            return {}
        return {"versus": partial(probe_predictor, rival, experiment, options)}

    def weight_digests(self, options: GivenValues) -> NamedValues:
        if "versus" not in options:
            return {}
        digest = resolved(options["versus"]).weights
        return {"versus_weights": digest} if digest else {}

    def comparison_settings(self, options: GivenValues) -> NamedValues:
        """Return the settings for those of the `COMPARISONS` that are in use."""
        settings: NamedValues = {}
        if "versus" in options:
            settings["versus"] = resolved(options["versus"]).label
        settings |= dict.fromkeys(_breakdowns(options), True)
        return settings | self.weight_digests(options)

    def result_columns(self) -> list[str]:
        scores = [key for pair in key_pairs() for key in pair]
        return [*shown_fields(iclab.Evaluation), *scores, "position", *FLOOR_COLUMNS]


def resolved(predictor: "PredictorLike") -> "NamedPredictor":
    """Return a predictor with its label, and load the baselines only when called."""
    from iclab._predictors.resolve import resolve

    return resolve(predictor)


def _breakdowns(options: GivenValues) -> list[str]:
    """Return which of `by_position` and `by_component` the options turn on."""
    return [
        name for name in _BREAKDOWNS if checks.switch(name, options.get(name, False))
    ]


def pretrained_defaults(
    options: GivenValues, subject: "PredictorLike | None" = None
) -> NamedValues:
    """Return a smaller `test_prompts` if the subject or the rival is pretrained."""
    from iclab._predictors.evaluate import fewer_prompts

    given = (subject, options.get("versus"))
    predictors = [resolved(each) for each in given if each is not None]
    return fewer_prompts(predictors, options.get("by_position"))


def check_predictors(
    experiment: Experiment, predictors: Iterable["PredictorLike | None"], seed: int
) -> None:
    """Refuse an experiment that one of the predictors does not cover. Skip any None."""
    given = [predictor for predictor in predictors if predictor is not None]
    for of_one_size in experiments_by_size(experiment):
        for predictor in given:
            resolved(predictor).rule(of_one_size, seed)


def check_positions(experiment: Experiment, options: GivenValues) -> None:
    """Refuse `by_position` on a test that has no common positions."""
    from iclab._predictors.evaluate import queries_of_each

    queries_of_each(experiment.test, "by_position" in _breakdowns(options))


def probe_predictor(
    predictor: "PredictorLike", experiment: Experiment, options: GivenValues
) -> Behaviour:
    """Return what a predictor does on a few prompts of the cell's own test.

    Any error that the predictor raises here is therefore an error of the cell. The
    prompts of a mixture are those of its first component.
    """
    experiment = experiments_by_size(experiment)[0]
    named = resolved(predictor)

    @cache
    def rule() -> "Rule":
        return named.rule(experiment, checks.seed(options.get("seed", 0))).rule

    def ask(batch: Prompts) -> list[np.ndarray]:
        x, y, x_query = batch[:3]
        answer = rule().predict(x.copy(), y.copy(), x_query.copy())
        answers = _probed_arrays(as_prediction(answer))
        if options.get("by_position"):
            few = slice(_PROBED_CURVES)
            positions = x.shape[1] + 1
            queries = np.repeat(x_query[few, None], positions, axis=1)
            curves = rule().at_every_position(x[few], y[few], queries)
            answers += _probed_arrays(curves)
        return answers

    prompts = experiment.test.components[0].prompts
    return probe_on_prompts(_users_object_in(named), prompts, ask)


def _probed_arrays(prediction: Prediction) -> list[np.ndarray]:
    """Return the means, and any variances or probabilities."""
    arrays = (prediction.mean, prediction.variance, prediction.probability)
    # A regressor gives NaN where the context is too short for it.
    return [np.nan_to_num(array) for array in arrays if array is not None]


def _users_object_in(named: "NamedPredictor") -> object:
    """Return what the user gave as a predictor, without any wrapper."""
    # The baselines are slow to load.
    from iclab._predictors.torch_module import TorchModule
    from iclab.baselines import Regressor

    if isinstance(named.source, Regressor):
        return named.source.estimator
    if isinstance(named.source, TorchModule):
        return named.source.module
    return named.source


def evaluated(
    experiment: Experiment, predictor: "PredictorLike", repeat: int = 0, **options: Any
) -> NamedValues:
    """Return the columns of `iclab.evaluate`, by default with the IDG error.

    If the predictors do not cover the training prompts, a warning takes its place.
    """
    from iclab._predictors.evaluate import evaluate_on_repeat

    evaluate = partial(evaluate_on_repeat, experiment, predictor, repeat=repeat)
    if "in_distribution" in options:
        return evaluate(**options).to_dict()
    refusal = _refusal_of_training_prompts(experiment, predictor, options)
    result = evaluate(in_distribution=refusal is None, **options)
    if refusal is None:
        return result.to_dict()
    warning = NO_IDG(f"there is no idg_error, since on the training prompts {refusal}")
    result = replace(result, warnings=(*result.warnings, warning))
    return result.to_dict() | {"idg_error": None}


def _refusal_of_training_prompts(
    experiment: Experiment, predictor: "PredictorLike", options: GivenValues
) -> InputError | None:
    """Return the reason why the predictor or its rival refuses the training prompts."""
    try:
        on_training = with_test(experiment, experiment.train)
        if on_training.test != experiment.test:
            predictors = [predictor, options.get("versus")]
            check_predictors(on_training, predictors, options.get("seed", 0))
    except InputError as error:
        return error
    return None


def with_comparison(
    run: _Run,
    options: GivenValues,
    *,
    test_prompts: int,
    seed: int,
) -> _Run | NamedValues:
    """Return a run's result with the columns that the `COMPARISONS` add.

    A run has a model for each of its seeds or repeats. Each model is evaluated on
    `test_prompts` prompts of its own, and the new columns are means over the models.
    For a trained model these are the prompts that its run was tested on.
    """
    if "versus" not in options and not _breakdowns(options):
        return run
    asked = {name: options[name] for name in COMPARISONS if name in options}
    if "versus" in asked:
        # The run's own scores took one query a prompt, and the rival's must pair up.
        asked["test_queries"] = 1
    else:
        asked["in_distribution"] = False
    asked["test_prompts"] = test_prompts
    evaluations = [
        evaluated(run.experiment, model, repeat, seed=seed, **asked)
        for repeat, model in enumerate(run.models)
    ]

    columns = run.to_dict()
    sampled = _over_models(evaluations)
    for name, value in sampled.items():
        columns.setdefault(name, value)
    for score in SCORES:
        if score.keys.difference.mean in sampled:
            columns |= _difference(score.keys, columns, sampled)
    for evaluation in evaluations:
        _add_new_warnings(columns, evaluation)
    return columns


def _over_models(evaluations: Sequence[NamedValues]) -> NamedValues:
    """Return the models' mean scores, and the total of answers that were no number."""
    combined: NamedValues = dict(over_repeats(evaluations))
    for name in evaluations[0]:
        if name.endswith("unanswered"):
            combined[name] = sum(each[name] for each in evaluations)
    return combined


def _difference(
    keys: ScoreKeys, columns: NamedValues, sampled: NamedValues
) -> NamedValues:
    """Return the run's own score minus the rival's, with its standard error.

    The `sampled` difference would not do for a simulation. It starts from the models'
    score on the rival's prompts, while the run's own is exact or from other prompts.
    """
    own = columns[keys.overall.mean]
    rival = sampled.get(keys.versus.mean)
    if own is None or rival is None:  # A score that is not finite has no difference.
        return dict.fromkeys(keys.difference)
    own_stderr = columns.get(keys.overall.stderr)
    rival_stderr = sampled[keys.versus.stderr]
    resampled = sampled[keys.overall.mean]
    if resampled is not None and math.isclose(own, resampled, rel_tol=_ROUNDING):
        # The run was scored on the very same prompts, so the paired error holds.
        stderr = sampled[keys.difference.stderr]
    elif own_stderr is None or rival_stderr is None:
        stderr = None
    else:
        stderr = math.hypot(own_stderr, rival_stderr)
    return {keys.difference.mean: own - rival, keys.difference.stderr: stderr}


def _add_new_warnings(columns: NamedValues, evaluation: NamedValues) -> None:
    """Add an evaluation's warnings to the columns, unless they have one of its kind."""
    pairs = zip(evaluation["warnings"], evaluation["warning_codes"], strict=True)
    for text, code in pairs:
        if code not in columns["warning_codes"]:
            columns["warnings"].append(text)
            columns["warning_codes"].append(code)
