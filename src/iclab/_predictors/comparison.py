"""This module puts a predictor and its rival to the same prompts, and scores them.

Which pool of training tasks is used follows "In distribution" in docs/evaluation.md.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import one_task, task_pool
from iclab._experiment.sampler import Prompts, Sequences
from iclab._experiment.streams import prompt_blocks, regrouped, sequence_blocks
from iclab._predictors.base import Rule
from iclab._predictors.resolve import NamedPredictor
from iclab._predictors.scores import Prediction
from iclab._predictors.scoring import Scorer
from iclab._support.progress import Advance

# With this many tasks for each prompt, a pool's draw adds under 5% to a standard error.
_AMPLE_TASKS_PER_PROMPT = 10

# More pools give a surer standard error, and take longer to draw. Within these bounds,
# each pool serves about 100 prompts or more, and all hold about two million numbers.
_FEWEST_POOLS = 40
_MOST_POOLS = 250
_PROMPTS_PER_POOL = 100
_VALUES_IN_ALL_POOLS = 2**21


class Pools(NamedTuple):
    """These are the pools of training tasks that an evaluation uses.

    Attributes:
        seed: The seed that they are drawn from.
        first_repeat: The repeat whose pool is the first. Later pools follow in order.
        prompts_each: How many prompts each pool serves.
    """

    seed: int
    first_repeat: int
    prompts_each: int


def choose_pools(
    experiment: Experiment, named: Sequence[NamedPredictor], count: int, seed: int
) -> Pools:
    """Return the pools on which these predictors are scored with `count` prompts.

    A fitted model brings its own pool. A user's predictor gets the seed's, which it
    may have learnt. Built-in baselines alone are averaged over many pools.
    """
    for each in named:
        if each.provenance is not None:
            return Pools(each.provenance.seed, each.provenance.repeat, count)
    are_built_in = all(each.is_built_in for each in named)
    if not are_built_in or experiment.n_tasks >= _AMPLE_TASKS_PER_PROMPT * count:
        return Pools(seed, 0, count)
    values_in_pool = int(experiment.n_tasks) * one_task(experiment.train).size
    affordable = min(count // _PROMPTS_PER_POOL, _VALUES_IN_ALL_POOLS // values_in_pool)
    n_pools = min(max(affordable, _FEWEST_POOLS), _MOST_POOLS)
    return Pools(seed, 0, math.ceil(count / n_pools))


class PredictorComparison:
    """A comparison holds a predictor, and perhaps a rival, made for one experiment.

    Making it refuses an experiment that either does not cover.

    Attributes:
        uses_pool: Whether either predictor depends on the pool of training tasks.
        rules: The rule of each predictor.
        unanswered: How many answers of each were no number, and were scored as 0.
    """

    def __init__(
        self,
        named: Sequence[NamedPredictor],
        experiment: Experiment,
        seed: int,
        pools: Pools,
        keep_predictions: bool = False,
    ) -> None:
        self._named = named
        self._experiment = experiment
        self._seed = seed
        self._pools = pools
        # Each entry stacks the labels of one batch and each predictor's answers.
        self._kept: list[np.ndarray] | None = [] if keep_predictions else None
        self.uses_pool = any(each.uses_pool for each in named)
        self.rules = [each.rule(experiment, seed, gaps=True) for each in named]
        self.unanswered = [0] * len(named)

    def on_fresh_tasks(
        self, count: int, rows: int, by_position: bool, advance: Advance
    ) -> Scorer:
        """Score `count` test prompts, of which a predictor gets `rows` at a time."""
        test = self._experiment.test
        prompts_each = self._pools.prompts_each if self.uses_pool else count
        scorer = Scorer(test, together=prompts_each if prompts_each < count else 1)
        batches: Iterable[Prompts] | Iterable[Sequences]
        if by_position:
            sequences = sequence_blocks(test, count, self._seed, "test")
            batches = regrouped(sequences, rows, prompts_each)
        else:
            prompts = prompt_blocks(test, count, self._seed, "test")
            batches = regrouped(prompts, rows, prompts_each)
        rules = self.rules
        done = 0
        for batch in batches:
            if self.uses_pool and done % prompts_each == 0:
                rules = self._rules_for(self._pool(done // prompts_each))
            self._score(rules, batch, scorer)
            done += len(batch.y)
            advance(len(batch.y))
        return scorer

    def on_pool(self, count: int, rows: int, advance: Advance) -> Scorer:
        """Score `count` new training prompts, whose tasks come from the pools."""
        train = self._experiment.train
        # To a predictor that knows no pool, a task from one of many is a fresh task.
        are_fresh = self._pools.prompts_each < count and not self.uses_pool
        prompts_each = count if are_fresh else self._pools.prompts_each
        together = prompts_each if prompts_each < count else 1
        scorer = Scorer(train, in_distribution=True, together=together)
        for index, done in enumerate(range(0, count, prompts_each)):
            pool = None if are_fresh else self._pool(index)
            rules = self._rules_for(pool)
            size = min(prompts_each, count - done)
            blocks = prompt_blocks(train, size, self._seed, "idg", index, pool=pool)
            for batch in regrouped(blocks, min(rows, size)):
                self._score(rules, batch, scorer)
                advance(len(batch.y))
        return scorer

    def prediction_columns(self) -> dict[str, np.ndarray] | None:
        """Return the kept labels and predictions as the columns of a table."""
        if self._kept is None:
            return None
        labels, *answers = np.concatenate(self._kept, axis=1)
        places = np.indices(labels.shape)
        columns = dict(zip(("prompt", "position"), places, strict=False))
        columns["truth"] = labels
        prefixes = ("", "versus_")
        for prefix, each, answer in zip(prefixes, self._named, answers, strict=False):
            if each.may_not_answer:
                columns[f"{prefix}prediction"] = np.nan_to_num(answer)
                columns[f"{prefix}answered"] = ~np.isnan(answer)
            else:
                columns[f"{prefix}prediction"] = answer
        return {name: column.ravel() for name, column in columns.items()}

    def _pool(self, index: int) -> np.ndarray | None:
        repeat = self._pools.first_repeat + index
        return task_pool(self._experiment, self._pools.seed, repeat)

    def _rules_for(self, pool: np.ndarray | None) -> list[Rule]:
        """Return the rules, with those that depend on a pool made for this one."""
        rules = list(self.rules)
        for index, each in enumerate(self._named):
            if each.uses_pool:
                rules[index] = each.rule(self._experiment, self._seed, pool)
        return rules

    def _score(
        self, rules: Sequence[Rule], batch: Prompts | Sequences, scorer: Scorer
    ) -> None:
        """Ask each rule about one batch, and give the answers to the scorer."""
        labels = batch.y_queries if isinstance(batch, Sequences) else batch.y_query
        answers = _answers(rules, batch)
        if self._kept is not None:
            self._kept.append(np.stack([labels, *answers]))
        predictions = []
        for index, answer in enumerate(answers):
            if self._named[index].may_not_answer:
                is_missing = np.isnan(answer)
                self.unanswered[index] += int(is_missing.sum())
                answer = np.where(is_missing, 0, answer)
            predictions.append(Prediction(answer))
        scorer.add(predictions[0], labels, *predictions[1:])


def _answers(rules: Sequence[Rule], batch: Prompts | Sequences) -> list[np.ndarray]:
    """Return each rule's answers to a batch, at every position if it has them all."""
    answers = []
    for index, rule in enumerate(rules):
        inputs = list(batch[:3])
        if index < len(rules) - 1:
            # A predictor may write to its arguments, which the next one still needs.
            inputs = [part.copy() for part in inputs]
        ask = rule.at_every_position if isinstance(batch, Sequences) else rule.predict
        answers.append(ask(*inputs))
    return answers
