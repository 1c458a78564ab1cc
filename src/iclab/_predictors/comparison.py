"""This module puts a predictor and its rival to the same prompts, and scores them.

Which pool of training tasks is used follows "In distribution" in docs/evaluation.md.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from iclab._experiment.batches import Prompts, Sequences
from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import Pool, one_task, task_pool
from iclab._experiment.prompts import SizeGroup
from iclab._experiment.streams import prompt_blocks, regrouped, sequence_blocks
from iclab._method_options import EvaluationOptions
from iclab._predictors.base import Rule
from iclab._predictors.resolve import NamedPredictor
from iclab._predictors.scores import Prediction
from iclab._predictors.scoring import Scorer
from iclab._predictors.size_shares import experiments_by_size, shares_by_size
from iclab._support.errors import InputError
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
    trained_on = experiment.train.components
    task_values = max(one_task(component.prompts).size for component in trained_on)
    values_in_pool = int(experiment.n_tasks) * task_values
    affordable = min(count // _PROMPTS_PER_POOL, _VALUES_IN_ALL_POOLS // values_in_pool)
    n_pools = min(max(affordable, _FEWEST_POOLS), _MOST_POOLS)
    return Pools(seed, 0, math.ceil(count / n_pools))


class PredictorComparison:
    """A comparison holds a predictor, and perhaps a rival, made for one experiment.

    Making it refuses an experiment that either does not cover. A test of several sizes
    is taken one size at a time, and each predictor has a rule for each size.

    Attributes:
        uses_pool: Whether either predictor depends on the pool of training tasks.
        warnings: What the rules have to say of themselves.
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
        self._kept_components: list[np.ndarray] = []
        self.uses_pool = any(each.uses_pool for each in named)
        self.unanswered = [0] * len(named)

        self._experiments = experiments_by_size(experiment)
        if self.uses_pool and len(self._experiments) > 1:
            raise InputError(
                "pool-posterior takes a test of one size, and this one mixes dim or "
                "context_length: vary the size in a sweep"
            )
        self._rules = [
            [each.rule(of_one_size, seed, gaps=True) for each in named]
            for of_one_size in self._experiments
        ]
        self.warnings: list[str] = []
        for rule in chain.from_iterable(self._rules):
            self.warnings += rule.warnings

    def on_fresh_tasks(
        self, options: EvaluationOptions, rows: int, advance: Advance
    ) -> Scorer:
        """Score the test prompts, of which a predictor gets `rows` at a time."""
        test = self._experiment.test
        count = options.test_prompts
        prompts_each = self._pools.prompts_each if self.uses_pool else count
        together = prompts_each if prompts_each < count else 1
        if options.by_component and together > 1:
            raise InputError(
                "pool-posterior is averaged over many pools, and the error bar of one "
                "component would leave out their draw: leave out --by-component, and "
                "vary --test-* flags in a sweep"
            )
        scorer = Scorer(test, together=together, by_component=options.by_component)
        draw = sequence_blocks if options.by_position else prompt_blocks
        shares = shares_by_size(test, count, self._seed, "test")
        for size, (group, n_prompts, purpose) in enumerate(shares):
            blocks: Iterable[Any] = draw(group.prompts, n_prompts, self._seed, purpose)
            rules = self._rules[size]
            done = 0
            for batch in regrouped(blocks, rows, prompts_each):
                if self.uses_pool and done % prompts_each == 0:
                    rules = self._rules_for(size, self._pool(done // prompts_each))
                self._score(rules, batch, group, scorer)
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
            served = min(prompts_each, count - done)
            shares = shares_by_size(train, served, self._seed, "idg", index)
            for size, (group, n_prompts, purpose) in enumerate(shares):
                rules = self._rules_for(size, pool)
                blocks = prompt_blocks(
                    group.prompts, n_prompts, self._seed, purpose, index, pool=pool
                )
                for batch in regrouped(blocks, min(rows, served)):
                    self._score(rules, batch, group, scorer)
                    advance(len(batch.y))
        return scorer

    def prediction_columns(self) -> dict[str, np.ndarray] | None:
        """Return the kept labels and predictions as the columns of a table."""
        if self._kept is None:
            return None
        labels, *answers = np.concatenate(self._kept, axis=1)
        places = np.indices(labels.shape)
        columns = dict(zip(("prompt", "position"), places, strict=False))
        if self._experiment.test.is_mixed:
            components = np.concatenate(self._kept_components)
            columns["component"] = components[columns["prompt"]]
        columns["truth"] = labels
        prefixes = ("", "versus_")
        for prefix, each, answer in zip(prefixes, self._named, answers, strict=False):
            if each.may_not_answer:
                columns[f"{prefix}prediction"] = np.nan_to_num(answer)
                columns[f"{prefix}answered"] = ~np.isnan(answer)
            else:
                columns[f"{prefix}prediction"] = answer
        return {name: column.ravel() for name, column in columns.items()}

    def _pool(self, index: int) -> Pool | None:
        repeat = self._pools.first_repeat + index
        return task_pool(self._experiment, self._pools.seed, repeat)

    def _rules_for(self, size: int, pool: Pool | None) -> list[Rule]:
        """Return one size's rules, with those that depend on a pool made for this."""
        rules = list(self._rules[size])
        for index, each in enumerate(self._named):
            if each.uses_pool:
                rules[index] = each.rule(self._experiments[size], self._seed, pool)
        return rules

    def _score(
        self,
        rules: Sequence[Rule],
        batch: Prompts | Sequences,
        group: SizeGroup,
        scorer: Scorer,
    ) -> None:
        """Ask each rule about one batch of a group, and give the scorer the answers."""
        labels = batch.y_queries if isinstance(batch, Sequences) else batch.y_query
        component = group.indices[batch.component]
        answers = _answers(rules, batch)
        if self._kept is not None:
            self._kept.append(np.stack([labels, *answers]))
            self._kept_components.append(component)
        predictions = []
        for index, answer in enumerate(answers):
            if self._named[index].may_not_answer:
                is_missing = np.isnan(answer)
                self.unanswered[index] += int(is_missing.sum())
                answer = np.where(is_missing, 0, answer)
            predictions.append(Prediction(answer))
        scorer.add(predictions[0], labels, *predictions[1:], component=component)


def _answers(rules: Sequence[Rule], batch: Prompts | Sequences) -> list[np.ndarray]:
    """Return each rule's answers to a batch, at every position if it has them all."""
    answers = []
    for index, rule in enumerate(rules):
        inputs = list(batch[:3])
        if index < len(rules) - 1:
            # A predictor may write to its arguments, which the next one still needs.
            inputs = [part.copy() for part in inputs]
        told = rule.told(batch.component)
        ask = told.at_every_position if isinstance(batch, Sequences) else told.predict
        answers.append(ask(*inputs))
    return answers
