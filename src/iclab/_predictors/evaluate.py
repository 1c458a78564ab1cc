"""This module holds `iclab.evaluate`, which scores any predictor on sampled prompts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from iclab._experiment.experiment import Experiment, check_experiment, with_test
from iclab._experiment.prompts import (
    PromptDistribution,
    largest_dim,
    longest_context,
    mixed_settings,
)
from iclab._generated_keywords import EvaluationKeywords
from iclab._method_options import EvaluationOptions
from iclab._predictors.comparison import PredictorComparison, choose_pools
from iclab._predictors.evaluation import Evaluation
from iclab._predictors.pretrained.language import NO_NUMBER
from iclab._predictors.reports import Report, result_fields
from iclab._predictors.resolve import NamedPredictor, PredictorLike, resolve
from iclab._predictors.scores import SQUARED_ERROR
from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.memory import require_memory
from iclab._support.option_schema import takes
from iclab._support.progress import progress_bar

OTHER_POOL = Caveat(
    "other-pool",
    "A model was not trained on the pool of tasks that it is scored or compared with.",
    "Change only `--test-*` flags, and give models one `--seed`.",
)
SHORT_CONTEXT = Caveat(
    "short-context",
    "A predictor refuses the shortest contexts, so it has no error at those positions.",
    "Read the curve from the first position that has one.",
)

# By default a predictor gets at most 4 MB of prompts in one call.
_CHUNK_VALUES = 2**19
_MOST_CHUNK_ROWS = 1024

# A pretrained model is slow, so it gets few prompts. Small chunks let progress show,
# and large ones hold more prompts of one length for a language model's batches.
_PRETRAINED_PROMPTS = 200
_PRETRAINED_PROMPTS_BY_POSITION = 20
_PRETRAINED_CHUNK_QUERIES = 64
_FEWEST_PRETRAINED_ROWS = 4

# These allow for copies and temporaries, in the checks that memory will suffice.
_BYTES_PER_CHUNK_VALUE = 32
_BYTES_PER_KEPT_PREDICTION = 200


@takes(EvaluationOptions)
def evaluate(
    experiment: Experiment,
    predictor: PredictorLike,
    *,
    versus: PredictorLike | None = None,
    keep_predictions: bool = False,
    chunk_size: int | None = None,
    progress: bool = False,
    **options: Unpack[EvaluationKeywords],
) -> Evaluation:
    """Score a predictor on prompts from `experiment.test`, each with a fresh task.

    The result has the mean squared error, and every other score that applies: the
    accuracy for labels of ±1, and the log loss and coverage if the predictor says how
    sure it is.

    With one seed, every predictor meets the same prompts. Where a baseline's error
    depends on the pool of training tasks, it is the mean over pools, and its standard
    error covers their draw. Beside a trained model, the pool is that model's.

    Args:
        experiment: Its test distribution gives the prompts.
        predictor: A baseline or its name, a trained model, an estimator with `fit` and
            `predict`, a `torch.nn.Module` or a function. The last two take
            `x[batch, ℓ, d]`, `y[batch, ℓ]` and `x_query[batch, d]`. They return the
            predicted labels `[batch]`, a tuple of their means and variances, or a
            `Prediction`.
        versus: A second predictor, to be compared prompt by prompt.
        keep_predictions: Keep the prediction for each test prompt, for
            `to_frame("predictions")` and `save_predictions`.
        chunk_size: How many prompts the predictor gets in one call. By default they
            take about 4 MB. It does not change the result.
        progress: Show progress on standard error.
        **options

    >>> import iclab
    >>> experiment = iclab.Experiment(dim=4, context_length=16)
    >>> result = iclab.evaluate(experiment, "one-step", versus="ridge")
    >>> result.difference > 10 * result.difference_stderr
    True
    """
    return evaluate_on_repeat(
        experiment,
        predictor,
        repeat=0,
        versus=versus,
        keep_predictions=keep_predictions,
        chunk_size=chunk_size,
        progress=progress,
        **options,
    )


def evaluate_on_repeat(
    experiment: Experiment,
    predictor: PredictorLike,
    *,
    repeat: int,
    versus: PredictorLike | None = None,
    keep_predictions: bool = False,
    chunk_size: int | None = None,
    progress: bool = False,
    **options: Unpack[EvaluationKeywords],
) -> Evaluation:
    """Do what `evaluate` does, on the prompts that test this repeat of a training."""
    experiment = check_experiment(experiment)
    named = [resolve(predictor)]
    if versus is not None:
        named.append(resolve(versus))
    chosen = _chosen_options(experiment.test, named, options)
    count = chosen.test_prompts
    queries_each = queries_of_each(experiment.test, chosen.by_position)
    queries_each *= chosen.test_queries or 1
    if checks.switch("keep_predictions", keep_predictions):
        needed = _BYTES_PER_KEPT_PREDICTION * count * queries_each
        require_memory(needed, "keeping the predictions", "lower --test-prompts")
    if chunk_size is None and any(each.is_pretrained for each in named):
        wanted = _PRETRAINED_CHUNK_QUERIES // queries_each
        chunk_size = max(_FEWEST_PRETRAINED_ROWS, wanted)
    rows = _chunk_rows(experiment, chosen, chunk_size)

    # Both comparisons are made first, so that a refusal comes before any work.
    pools = choose_pools(experiment, named, count, chosen.seed)
    compare = partial(
        PredictorComparison,
        named,
        pools=pools,
        repeat=repeat,
        may_stop_early="test_prompts" not in options,
    )
    on_test = compare(experiment, chosen, keep_predictions=keep_predictions)
    comparisons = [on_test]
    if chosen.in_distribution:
        as_trained = with_test(experiment, experiment.train)
        at_last = replace(chosen, by_position=False, from_position=None)
        on_training = compare(as_trained, at_last)
        comparisons.append(on_training)

    with progress_bar("evaluating", count * len(comparisons), progress) as advance:
        scorers = [on_test.on_fresh_tasks(rows, advance)]
        if chosen.in_distribution:
            scorers.append(on_training.on_pool(rows, advance))

    warnings = list(on_test.warnings)
    if chosen.in_distribution or on_test.uses_pool:
        warnings += _other_pool_warnings(experiment, named)
    report: Report = {}
    for scorer in scorers:
        report.update(scorer.report())
        warnings += scorer.warnings()
    warnings += _short_context_warnings(named, report)
    for index, each in enumerate(named):
        if not each.is_built_in:
            warnings += scorers[0].unscored_warnings(each.label, is_rival=index > 0)
        if each.may_not_answer:
            missed = sum(comparison.unanswered[index] for comparison in comparisons)
            n_answers = sum(comparison.n_answers for comparison in comparisons)
            report["versus_unanswered" if index else "unanswered"] = missed
            warnings += _unanswered_warnings(each.label, missed, n_answers)
    return Evaluation(
        experiment=experiment,
        **result_fields(report),
        test_prompts=scorers[0].overall().count,
        test_queries=on_test.plan.queries if on_test.plan.queries > 1 else None,
        from_position=chosen.from_position,
        warnings=tuple(dict.fromkeys(warnings)),
        _labels=tuple(each.label for each in named),
        _predictions=None if on_test.kept is None else on_test.kept.columns(),
        _calibrations=(scorers[0].calibration(), scorers[0].calibration(is_rival=True)),
        _asked=frozenset(report),
    )


def _chosen_options(
    test: PromptDistribution, named: Sequence[NamedPredictor], given: Mapping[str, Any]
) -> EvaluationOptions:
    """Return the checked options, with the defaults that these predictors call for."""
    is_averaged = given.get("from_position") is not None
    by_position = given.get("by_position", is_averaged)
    defaults = {"by_position": by_position, **fewer_prompts(named, by_position)}
    chosen = EvaluationOptions.of({**defaults, **given})
    if chosen.from_position is None:
        return chosen
    if not chosen.by_position:
        raise InputError(
            "--from-position averages the scores by position: leave out "
            "--no-by-position"
        )
    if chosen.from_position > longest_context(test):
        raise InputError(
            f"--from-position {chosen.from_position} lies past the context of "
            f"{longest_context(test)} examples: lower it, or raise --context-length"
        )
    return chosen


def fewer_prompts(
    named: Iterable[NamedPredictor], by_position: bool | None
) -> dict[str, int]:
    """Return the default options that differ if any predictor is pretrained.

    The usual number of test prompts would take such a model hours.
    """
    if not any(each.is_pretrained for each in named):
        return {}
    if by_position:
        return {"test_prompts": _PRETRAINED_PROMPTS_BY_POSITION}
    return {"test_prompts": _PRETRAINED_PROMPTS}


def queries_of_each(test: PromptDistribution, by_position: bool) -> int:
    """Return how many queries of a prompt follow a token, or refuse mixed lengths."""
    if not by_position:
        return 1
    if "context_length" in mixed_settings(test):
        raise InputError(
            "--by-position needs prompts of one length, and the test mixes several: "
            f"pin the longest, with --test-context-length {longest_context(test)}"
        )
    return test.context_length


def _chunk_rows(
    experiment: Experiment, chosen: EvaluationOptions, chunk_size: int | None
) -> int:
    """Return how many prompts a predictor gets at once, if memory allows them."""
    length = longest_context(experiment.test)
    if chosen.in_distribution:
        length = max(length, longest_context(experiment.train))
    values_each = (length + 1) * (largest_dim(experiment.train) + 1)
    if chosen.by_position:
        # Every position has queries of its own.
        values_each *= 1 + (chosen.test_queries or 1)
    if chunk_size is None:
        chunk_size = max(1, min(_MOST_CHUNK_ROWS, _CHUNK_VALUES // values_each))
    rows = min(chosen.test_prompts, checks.integer("chunk_size", chunk_size))
    require_memory(
        _BYTES_PER_CHUNK_VALUE * rows * values_each,
        "a chunk of prompts",
        "lower chunk_size, --dim or --context-length",
    )
    return rows


def _short_context_warnings(
    named: Sequence[NamedPredictor], report: Report
) -> list[str]:
    """Return a warning for each predictor whose curve by position has a gap."""
    curves = (SQUARED_ERROR.keys.positions, SQUARED_ERROR.keys.versus_positions)
    warnings: list[str] = []
    for each, keys in zip(named, curves, strict=False):
        errors = report.get(keys.mean)
        if not isinstance(errors, np.ndarray) or not np.isnan(errors).any():
            continue
        longest_refused = np.flatnonzero(np.isnan(errors))[-1]
        text = (
            f"{each.label} refuses the shortest contexts, so its curve has gaps: "
            f"read it from {longest_refused + 1} tokens on"
        )
        warnings.append(SHORT_CONTEXT(text))
    return warnings


def _unanswered_warnings(label: str, missed: int, n_answers: int) -> list[str]:
    """Return a warning if any of a language model's answers were no number."""
    if not missed:
        return []
    text = (
        f"{missed:,} of the {n_answers:,} answers of {label} were no number, "
        "and count as 0: try another format or model"
    )
    return [NO_NUMBER(text)]


def _other_pool_warnings(
    experiment: Experiment, named: Sequence[NamedPredictor]
) -> list[str]:
    """Return a warning if a fitted model's own pool is not the one in use."""
    fitted = [each.provenance for each in named if each.provenance is not None]
    if len({(each.seed, each.repeat) for each in fitted}) > 1:
        text = (
            "the two models have different pools, and the one in use is the first's: "
            "give them one --seed"
        )
        return [OTHER_POOL(text)]
    if not all(_have_same_tasks(each.experiment, experiment) for each in fitted):
        text = (
            "the model was trained on other tasks than the pool in use: "
            "change only --test-* flags"
        )
        return [OTHER_POOL(text)]
    return []


def _have_same_tasks(first: Experiment, second: Experiment) -> bool:
    """Say whether one seed gives both experiments the same pools of training tasks."""
    return first.n_tasks == second.n_tasks and _priors(first) == _priors(second)


def _priors(experiment: Experiment) -> list[tuple[object, object]]:
    """Return each distinct pair of a family and a covariance in training, in order."""
    priors: list[tuple[object, object]] = []
    for component in experiment.train.components:
        prior = (component.prompts.task, component.prompts.task_cov)
        if prior not in priors:
            priors.append(prior)
    return priors
