"""This module puts a predictor and its rival to the same prompts, and scores them.

Which pool of training tasks is used follows "In distribution" in docs/scoring.md.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from iclab._experiment.batches import Prompts, Sequences
from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import Pool, one_task, task_pool
from iclab._experiment.prompts import SizeGroup, longest_context
from iclab._experiment.streams import prompt_blocks, regrouped, sequence_blocks
from iclab._method_options import EvaluationOptions
from iclab._predictors.base import Rule
from iclab._predictors.kept import KeptPredictions
from iclab._predictors.prediction import Prediction
from iclab._predictors.questions import (
    RUN_PROMPTS,
    QuestionPlan,
    answers_of,
    cheapest_queries,
    check_queries,
    needs_pass_for_each_position,
    stride_for,
)
from iclab._predictors.resolve import NamedPredictor
from iclab._predictors.scoring import Scorer
from iclab._predictors.size_shares import SizeShare, experiments_by_size, shares_by_size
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

# An evaluation that may stop early takes at least this many prompts, so that its
# standard error is sound. It then looks at that error after every so many more.
_LEAST_PROMPTS = 2048
_PROMPTS_BETWEEN_LOOKS = 256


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

    Args:
        named: The predictor, and then any rival.
        experiment: Its test gives the prompts.
        options: The options of the evaluation.
        pools: The pools of training tasks.
        repeat: Which of the seed's independent sets of prompts to take.
        keep_predictions: Whether to keep every answer.
        may_stop_early: Whether prompts with several queries may stop once they are
            worth `test_prompts` prompts with one.

    Attributes:
        uses_pool: Whether either predictor depends on the pool of training tasks.
        warnings: What the rules have to say of themselves.
        plan: What each prompt is asked.
        kept: The answers, if they are kept.
        n_answers: How many answers each predictor gave to a context.
        unanswered: How many answers of each were no number, and were scored as 0.
    """

    def __init__(
        self,
        named: Sequence[NamedPredictor],
        experiment: Experiment,
        options: EvaluationOptions,
        pools: Pools,
        *,
        repeat: int = 0,
        keep_predictions: bool = False,
        may_stop_early: bool = False,
    ) -> None:
        self._named = named
        self._experiment = experiment
        self._options = options
        self._pools = pools
        self._repeat = repeat
        self.kept = (
            KeptPredictions(named, experiment.test) if keep_predictions else None
        )
        self.uses_pool = any(each.uses_pool for each in named)
        self.n_answers = 0
        self.unanswered = [0] * len(named)

        self._experiments = experiments_by_size(experiment)
        if self.uses_pool and len(self._experiments) > 1:
            raise InputError(
                "pool-posterior takes a test of one size, and this one mixes dim or "
                "context_length: vary the size in a sweep"
            )
        self._rules = [
            [each.rule(of_one_size, options.seed, gaps=True).rule for each in named]
            for of_one_size in self._experiments
        ]
        self.warnings: list[str] = []
        for rule in chain.from_iterable(self._rules):
            self.warnings += rule.warnings

        self.plan = self._question_plan()
        # Sizes and pools take their turns, so the first prompts would not be typical.
        changes_pool = self.uses_pool and pools.prompts_each < options.test_prompts
        has_one_stream = len(self._experiments) == 1 and not changes_pool
        self._stops_early = may_stop_early and has_one_stream and self.plan.queries > 1

    def _question_plan(self) -> QuestionPlan:
        """Return what to ask of each prompt, which the user's options may fix."""
        options = self._options
        test = self._experiment.test
        rules = self._rules[0]
        if options.test_queries is not None:
            check_queries(test, options.test_queries)
            return QuestionPlan(options.by_position, options.test_queries)
        is_one_pass = options.by_position and not needs_pass_for_each_position(rules)
        if self.kept is not None or is_one_pass:
            return QuestionPlan(options.by_position)
        stride = 1
        if options.by_position and options.from_position is None:
            stride = stride_for(longest_context(test), options.test_prompts)
        queries = cheapest_queries(test, self._named, rules)
        return QuestionPlan(options.by_position, queries, stride)

    def on_fresh_tasks(self, rows: int, advance: Advance) -> Scorer:
        """Score the test prompts, of which a predictor gets `rows` at a time."""
        options = self._options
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
        scorer = Scorer(
            test,
            together=together,
            by_component=options.by_component,
            from_position=options.from_position,
        )
        shares = shares_by_size(test, count, options.seed, "test", self._repeat)
        for size, share in enumerate(shares):
            rules = self._rules[size]
            batches = self._batches(
                share, scorer, rows, prompts_each, advance, self._repeat
            )
            for batch, done in batches:
                if self.uses_pool and done % prompts_each == 0:
                    rules = self._rules_for(size, self._pool(done // prompts_each))
                self._score(rules, batch, done, share.group, scorer)
        return scorer

    def on_pool(self, rows: int, advance: Advance) -> Scorer:
        """Score new training prompts, whose tasks come from the pools."""
        train = self._experiment.train
        count = self._options.test_prompts
        # To a predictor that knows no pool, a task from one of many is a fresh task.
        are_fresh = self._pools.prompts_each < count and not self.uses_pool
        prompts_each = count if are_fresh else self._pools.prompts_each
        together = prompts_each if prompts_each < count else 1
        scorer = Scorer(train, in_distribution=True, together=together)
        for index, start in enumerate(range(0, count, prompts_each)):
            pool = None if are_fresh else self._pool(index)
            served = min(prompts_each, count - start)
            repeat = self._repeat + index
            shares = shares_by_size(train, served, self._options.seed, "idg", repeat)
            for size, share in enumerate(shares):
                rules = self._rules_for(size, pool)
                batches = self._batches(
                    share, scorer, rows, served, advance, repeat, pool
                )
                for batch, done in batches:
                    self._score(rules, batch, done, share.group, scorer)
        return scorer

    def _batches(
        self,
        share: SizeShare,
        scorer: Scorer,
        rows: int,
        period: int,
        advance: Advance,
        repeat: int,
        pool: Pool | None = None,
    ) -> Iterator[tuple[Prompts | Sequences, int]]:
        """Yield a share's batches, each with the number of prompts before it.

        No batch spans a multiple of `period` prompts. The caller gives each batch to
        `scorer`, whose standard error may then end the stream.
        """
        draw = sequence_blocks if self.plan.needs_sequences else prompt_blocks
        blocks: Iterable[Any] = draw(
            share.group.prompts,
            share.n_prompts,
            self._options.seed,
            share.purpose,
            repeat,
            pool=pool,
        )
        if self.plan.stride > 1:
            period = RUN_PROMPTS
        elif self._stops_early:
            period = _PROMPTS_BETWEEN_LOOKS
        least = max(_LEAST_PROMPTS, RUN_PROMPTS * self.plan.stride)

        done = 0
        shown = 0.0  # The progress bar has been told of so many prompts.
        for batch in regrouped(blocks, rows, period):
            yield batch, done
            done += len(batch.y)
            progress: float = done
            if self._stops_early:
                progress = share.n_prompts * min(1, done / least)
                progress = min(progress, scorer.worth())
            advance(max(0, progress - shown))
            shown = max(shown, progress)
            if progress >= share.n_prompts and done % _PROMPTS_BETWEEN_LOOKS == 0:
                return

    def _pool(self, index: int) -> Pool | None:
        repeat = self._pools.first_repeat + index
        return task_pool(self._experiment, self._pools.seed, repeat)

    def _rules_for(self, size: int, pool: Pool | None) -> list[Rule]:
        """Return one size's rules, with those that depend on a pool made for this."""
        rules = list(self._rules[size])
        experiment = self._experiments[size]
        for index, each in enumerate(self._named):
            if each.uses_pool:
                rules[index] = each.rule(experiment, self._options.seed, pool).rule
        return rules

    def _score(
        self,
        rules: Sequence[Rule],
        batch: Prompts | Sequences,
        done: int,
        group: SizeGroup,
        scorer: Scorer,
    ) -> None:
        """Ask each rule about one batch of a group, and give the scorer the answers."""
        questions = self.plan.questions(batch, done)
        component = group.indices[batch.component]
        answers = [answers_of(rule.told(batch.component), questions) for rule in rules]
        if self.kept is not None:
            self.kept.add(questions, answers, component)

        has_context = slice(1 if questions.positions else 0, None)
        self.n_answers += questions.labels[:, has_context].size
        for index, each in enumerate(self._named):
            answer = answers[index]
            if each.may_not_answer:
                is_missing = np.isnan(answer.mean)
                self.unanswered[index] += int(is_missing.sum())
                answers[index] = Prediction(np.where(is_missing, 0, answer.mean))
            else:
                self._check_answered(each, answer)
        scorer.add(
            answers[0],
            questions.labels,
            *answers[1:],
            component=component,
            positions=questions.positions,
        )

    def _check_answered(self, named: NamedPredictor, answer: Prediction) -> None:
        """Refuse a mean over positions that takes in a context which was refused."""
        first = self._options.from_position
        if first is None:
            return
        refused = np.flatnonzero(np.isnan(answer.mean).any(axis=(0, 2)))
        if len(refused) and refused[-1] >= first:
            raise InputError(
                f"{named.label} refuses a context of {refused[-1]} examples: give "
                f"--from-position {refused[-1] + 1}"
            )
