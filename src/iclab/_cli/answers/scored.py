"""This module words the answers of `iclab simulate`, `evaluate` and `train`.

Their results hold every score that applies, so the sentences and the tables here are
made for each score in `SCORES`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from iclab._cli.answers.common import laid_out, pretraining_size, prompt_size
from iclab._cli.answers.theory import error_sentence, fit_sentences, floor_sentence
from iclab._predictors import scores
from iclab._predictors.reports import (
    MEDIAN_ERROR,
    VERSUS_MEDIAN_ERROR,
    ScoredResult,
    component_keys,
)
from iclab._predictors.scores import (
    ACCURACY,
    COVERAGE,
    LOG_LOSS,
    SQUARED_ERROR,
    KeyPair,
    Score,
)
from iclab._support.wording import counted, table_text, with_stderr

if TYPE_CHECKING:
    from iclab._predictors.evaluation import Evaluation
    from iclab._simulation.result import Simulation
    from iclab._training.result import Training

# A table of positions has round steps, and at most this many of them.
_MOST_POSITION_STEPS = 20
# A difference within this many standard errors may be chance.
_CLEAR_STDERRS = 2

_BAYES_LOG_LOSS = KeyPair.of("bayes_log_loss")

Values = Mapping[str, Any]


def simulation_answer(result: "Simulation") -> str:
    """Return the error of the simulated fits."""
    values = _values(result)
    findings = [
        error_sentence("Linear attention", result.icl_error, result.icl_stderr),
        *_other_score_sentences(values),
        *_pool_sentences(result),
        *fit_sentences(result.ridge, result.training_time),
    ]
    fits = f"The result is from {counted(result.repeats, 'fit')}"
    if result.repeats > 1:
        fits += " to independent training sets, and ± gives its standard error"
    experiment = result.experiment
    background = [f"{fits}.", prompt_size(experiment), pretraining_size(experiment)]
    return laid_out(findings, background)


def evaluation_answer(result: "Evaluation") -> str:
    """Return a predictor's scores, beside those of any rival."""
    values = _values(result)
    names = [_in_a_sentence(label) for label in result._labels]
    name, *rivals = names
    findings = [
        error_sentence(name, result.icl_error, result.icl_stderr),
        *_median_sentences(values),
        *_other_score_sentences(values),
    ]
    for rival in rivals:
        findings += _rival_sentences(values, name, rival)
    findings += _pool_sentences(result, names)
    tables = _position_tables(values, names)
    tables += _component_tables(result, names)
    prompts = counted(result.test_prompts, "test prompt")
    if result.test_queries is not None:
        prompts += f" with {result.test_queries} queries each"
    background = [
        f"The result is from {prompts}, and ± gives its standard error.",
        prompt_size(result.experiment),
    ]
    if result.from_position is not None:
        findings.insert(0, _averaging_sentence(result.from_position, values))
    return laid_out(findings, background, tables)


def _in_a_sentence(label: str) -> str:
    """Return a predictor's label, with any sizes of a network in brackets."""
    kind, _, sizes = label.partition(", ")
    if not sizes or "(" in kind:
        return label
    return f"{kind} ({sizes})"


def _averaging_sentence(first: int, values: Values) -> str:
    last = len(values[SQUARED_ERROR.keys.positions.mean]) - 1
    return f"These scores are means over contexts of {first} to {last} examples."


def _median_sentences(values: Values) -> list[str]:
    if values.get(MEDIAN_ERROR.mean) is None:
        return []
    return [f"Its median squared error is {_reading(values, MEDIAN_ERROR)}."]


def training_answer(result: "Training") -> str:
    """Return a trained model's scores, beside the best possible error."""
    values = _values(result)
    findings = [
        error_sentence("The trained model", result.icl_error, result.icl_stderr),
        *_other_score_sentences(values),
        *_pool_sentences(result),
    ]
    if result.bayes_error is not None:
        findings.append(floor_sentence(result.bayes_error, result.bayes_stderr))
    if values.get(_BAYES_LOG_LOSS.mean) is not None and result.log_loss is not None:
        reading = _score_reading(values, LOG_LOSS, _BAYES_LOG_LOSS)
        findings.append(f"The best possible log loss is {reading}.")
    if result.seeds > 1:
        runs = (
            f"in each of {result.seeds:,} runs, and ± is the standard error over them"
        )
    else:
        runs = "in one run, so ± leaves out how much another run would differ"
    background = [
        f"The model ({result.model}) has {counted(result.parameters, 'weight')}.",
        f"It took {counted(result.steps, 'step')} {runs}.",
        prompt_size(result.experiment),
        pretraining_size(result.experiment),
    ]
    return laid_out(findings, background, _component_tables(result, ["model"]))


def _values(result: ScoredResult) -> Values:
    """Return a result's fields, without any that it works out only on demand."""
    return ScoredResult._shown(result)


def _reading(values: Values, keys: KeyPair) -> str:
    """Return the mean under these keys, with its standard error."""
    return with_stderr(values.get(keys.mean), values.get(keys.stderr))


def _score_reading(values: Values, score: Score, keys: KeyPair) -> str:
    """Return a score's mean under these keys, with its standard error and its unit."""
    reading = _reading(values, keys)
    return f"{reading} nats" if score == LOG_LOSS else reading


def _score_sentence(values: Values, score: Score) -> str:
    reading = _score_reading(values, score, score.keys.overall)
    if score == COVERAGE:
        return f"The share of labels within its 90% intervals (coverage) is {reading}."
    return f"Its {score.noun} is {reading}."


def _present_scores(values: Values, kind: str) -> list[Score]:
    """Return the scores that have a value of this kind, such as "overall"."""
    return [
        score
        for score in scores.SCORES
        if values.get(getattr(score.keys, kind).mean) is not None
    ]


def _other_score_sentences(values: Values) -> list[str]:
    """Return a sentence for each score but the squared error."""
    return [
        _score_sentence(values, score)
        for score in _present_scores(values, "overall")
        if score != SQUARED_ERROR
    ]


def _pool_sentences(result: ScoredResult, names: Sequence[str] = ()) -> list[str]:
    """Give the scores on the distribution of pretraining, if that is not the test's.

    The `names` are those of the predictor and of any rival.
    """
    values = _values(result)
    keys = SQUARED_ERROR.keys
    if values.get(keys.idg.mean) in (None, values[keys.overall.mean]):
        return []
    prompts = "On new prompts with the tasks of pretraining"
    if math.isinf(result.experiment.n_tasks):
        prompts = "On new prompts like those of pretraining"
    rivals = names[1:]

    sentences = []
    for score in _present_scores(values, "idg"):
        subject = f"the {score.noun} of {names[0]}" if rivals else f"its {score.noun}"
        reading = _score_reading(values, score, score.keys.idg)
        sentences.append(f"{prompts}, {subject} is {reading}.")
        prompts = "On those prompts"
    for score in _present_scores(values, "idg_versus"):
        reading = _score_reading(values, score, score.keys.idg_versus)
        sentences.append(f"{prompts}, the {score.noun} of {rivals[0]} is {reading}.")
    return sentences


def _rival_sentences(values: Values, name: str, rival: str) -> list[str]:
    """Give the rival's scores, and say which of the two predictors is better."""
    keys = SQUARED_ERROR.keys
    sentences = [
        f"On the same prompts, {rival} has an error of {_reading(values, keys.versus)}."
    ]
    median = _reading(values, VERSUS_MEDIAN_ERROR)
    sentences.append(f"The median squared error of {rival} is {median}.")
    for score in _present_scores(values, "versus"):
        if score != SQUARED_ERROR:
            reading = _score_reading(values, score, score.keys.versus)
            sentences.append(f"The {score.noun} of {rival} is {reading}.")

    for score in _present_scores(values, "difference"):
        if score != COVERAGE:  # Neither more nor less of it is better in itself.
            sentences.append(_difference_sentence(values, score, name, rival))
    gap = _reading(values, KeyPair.of("prediction_gap"))
    sentences.append(f"The mean squared gap between their predictions is {gap}.")
    return sentences


def _difference_sentence(values: Values, score: Score, name: str, rival: str) -> str:
    """Say which predictor has the better score, unless that may be chance."""
    difference = values[score.keys.difference.mean]
    stderr = values.get(score.keys.difference.stderr)
    size = with_stderr(abs(difference), stderr)
    if score == LOG_LOSS:
        size += " nats"
    if stderr is None or not abs(difference) > _CLEAR_STDERRS * stderr:
        return f"The difference in {score.noun} is {size}, which may be chance."
    if score == ACCURACY:
        better = name if difference > 0 else rival
        return f"The accuracy of {better} is higher by {size}."
    better = name if difference < 0 else rival
    return f"The {score.noun} of {better} is lower by {size}."


def _position_tables(values: Values, names: Sequence[str]) -> list[str]:
    """Return for each score a table of its values after so many examples."""
    tables = []
    for score in scores.SCORES:
        pairs = [score.keys.positions, score.keys.versus_positions]
        columns = _named_columns(score, names, pairs, [values])
        if not columns:
            continue
        last = len(values[SQUARED_ERROR.keys.positions.mean]) - 1
        rows = [
            [position, *(_at(values, pair, position) for pair in columns.values())]
            for position in _round_positions(last)
        ]
        tables.append(table_text([["Examples", *columns], *rows]))
    return tables


def _at(values: Values, keys: KeyPair, position: int) -> str:
    """Return one position's mean under these keys, with its standard error."""
    stderrs = values.get(keys.stderr)
    stderr = None if stderrs is None else stderrs[position]
    return with_stderr(values[keys.mean][position], stderr)


def _round_positions(last: int) -> list[int]:
    """Return the positions up to `last` in steps of 1, 2 or 5 times a power of ten."""
    least_step = max(1, last / _MOST_POSITION_STEPS)
    power = 10 ** math.floor(math.log10(least_step))
    step = next(
        factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step
    )
    return [*range(0, last, step), last]


def _component_tables(result: ScoredResult, names: Sequence[str]) -> list[str]:
    """Return for each score a table of its value on each component of a mixture."""
    components = result.components
    if components is None:
        return []
    settings = component_keys(components)
    tables = []
    for score in scores.SCORES:
        pairs = [score.keys.overall, score.keys.versus]
        columns = _named_columns(score, names, pairs, components)
        if not columns:
            continue
        rows = []
        for component in components:
            described = [component[key] for key in settings]
            readings = [_reading(component, pair) for pair in columns.values()]
            rows.append([*described, component["prompts"], *readings])
        tables.append(table_text([[*settings, "Prompts", *columns], *rows]))
    return tables


def _named_columns(
    score: Score, names: Sequence[str], pairs: Sequence[KeyPair], rows: Sequence[Values]
) -> dict[str, KeyPair]:
    """Return the keys of each predictor with this score in any row, by its heading."""
    noun = score.noun.capitalize()
    columns = {}
    for name, pair in zip(names, pairs, strict=False):
        heading = noun if len(names) == 1 else f"{noun} of {name}"
        if heading in columns:
            heading = f"{noun} of the rival"
        if any(row.get(pair.mean) is not None for row in rows):
            columns[heading] = pair
    return columns
