"""This module decides which queries each prompt is asked, and puts them to a predictor.

Usually a prompt has one query, or one at each position. Some predictors answer further
queries of a context almost for free, and are asked many. If they also need a whole pass
for each position, each prompt is asked at only a few positions.
See "Many queries for each prompt" in docs/scoring.md.

In shapes, n counts prompts, p the positions that are asked, and m the queries at each.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from iclab._experiment.batches import Prompts, Sequences
from iclab._experiment.labelling import shares_queries
from iclab._experiment.prompts import PromptDistribution
from iclab._predictors.base import Rule, on_each_prefix
from iclab._predictors.prediction import Prediction
from iclab._predictors.resolve import NamedPredictor
from iclab._support.errors import InputError

# A query costs about as much as a token of the context, and more than these many
# queries hardly lower the standard error.
_MOST_QUERIES = 32
_TOKENS_FOR_A_QUERY = 2

# Most baselines are fitted again for each query, so beside one there are only so many.
_MOST_QUERIES_BESIDE_A_BASELINE = 8

# A prompt is asked at about this many positions before the last, if each costs a pass.
_EARLIER_POSITIONS = 3

# This many consecutive prompts are asked at the same positions, so that they make one
# call. It is also the least number of prompts that any position gets.
RUN_PROMPTS = 32


class Questions(NamedTuple):
    """This class holds a batch of contexts, and what is asked of them.

    Attributes:
        x: The tokens of the contexts, [n, ℓ, d].
        y: Their labels, [n, ℓ].
        queries: The queries, [n, p, m, d].
        labels: Their labels, [n, p, m].
        positions: How many tokens the queries of each of the p columns may see. The
            last is ℓ. It is None if the evaluation does not go by position.
    """

    x: np.ndarray
    y: np.ndarray
    queries: np.ndarray
    labels: np.ndarray
    positions: tuple[int, ...] | None

    def of_prompts(self, rows: slice) -> "Questions":
        """Return the questions of some of the prompts."""
        arrays = (self.x[rows], self.y[rows], self.queries[rows], self.labels[rows])
        return Questions(*arrays, self.positions)


class QuestionPlan(NamedTuple):
    """This class says what each prompt is asked.

    Attributes:
        by_position: Whether it is asked at earlier positions than the last.
        queries: How many queries it has at each position.
        stride: The step between the earlier positions of one prompt.
    """

    by_position: bool = False
    queries: int = 1
    stride: int = 1

    @property
    def needs_sequences(self) -> bool:
        """Say whether the prompts must be drawn with a query for every position."""
        return self.by_position or self.queries > 1

    def questions(self, batch: Prompts | Sequences, done: int) -> Questions:
        """Return the questions for a batch, which follows `done` earlier prompts."""
        if isinstance(batch, Prompts):
            queries = batch.x_query[:, None, None]
            labels = batch.y_query[:, None, None]
            return Questions(batch.x, batch.y, queries, labels, None)
        length = batch.y.shape[1]
        positions: tuple[int, ...] = (length,)
        if self.by_position:
            first = done // RUN_PROMPTS % self.stride
            positions = (*range(first, length, self.stride), length)
        # Each position has its own query first, and borrows those of the ones before.
        chosen = np.subtract.outer(positions, np.arange(self.queries))
        return Questions(
            x=batch.x,
            y=batch.y,
            queries=batch.x_queries[:, chosen],
            labels=batch.y_queries[:, chosen],
            positions=positions if self.by_position else None,
        )


def check_queries(prompts: PromptDistribution, queries: int) -> None:
    """Refuse to ask several queries of prompts that do not have them."""
    if queries == 1:
        return
    if not shares_queries(prompts):
        raise InputError(
            f"--test-queries {queries} needs --query independent, no --task-drift, and "
            "labels that do not depend on the earlier tokens: leave it out"
        )
    if queries > most_queries(prompts):
        raise InputError(
            f"a prompt has at most ℓ + 1 = {most_queries(prompts)} queries: lower "
            "--test-queries"
        )


def most_queries(prompts: PromptDistribution) -> int:
    """Return how many queries each of these prompts could be asked."""
    return 1 + _shortest_context(prompts) if shares_queries(prompts) else 1


def _shortest_context(prompts: PromptDistribution) -> int:
    return min(each.prompts.context_length for each in prompts.components)


def needs_pass_for_each_position(rules: Sequence[Rule]) -> bool:
    """Say whether any rule is a network that has no fast path by position."""
    return any(rule.many_queries and not rule.by_position for rule in rules)


def cheapest_queries(
    prompts: PromptDistribution, named: Sequence[NamedPredictor], rules: Sequence[Rule]
) -> int:
    """Return how many queries a prompt should have, to reach a precision cheaply."""
    pairs = zip(named, rules, strict=True)
    without_fast_path = [each for each, rule in pairs if rule.many_queries is None]
    if len(without_fast_path) == len(rules):
        return 1
    if not all(each.is_quick for each in without_fast_path):
        return 1
    most = _MOST_QUERIES_BESIDE_A_BASELINE if without_fast_path else _MOST_QUERIES
    wanted = math.ceil(_shortest_context(prompts) / _TOKENS_FOR_A_QUERY)
    return min(wanted, most, most_queries(prompts))


def stride_for(length: int, count: int) -> int:
    """Return the step between a prompt's positions, if `count` prompts share them."""
    wanted = math.ceil(length / _EARLIER_POSITIONS)
    return max(1, min(wanted, count // RUN_PROMPTS))


def answers_of(rule: Rule, questions: Questions) -> Prediction:
    """Return a rule's predictions [n, p, m], with any mixtures read off at the labels.

    The rule gets copies, since it may write to them, and it never gets the labels.
    """
    parts = [
        _answers_at_once(rule, questions.of_prompts(rows))
        for rows in rule.chunks(questions.queries)
    ]
    return Prediction.joined(parts)


def _answers_at_once(rule: Rule, questions: Questions) -> Prediction:
    x, y, queries, labels, positions = questions
    if positions is None or rule.by_position is None:
        seen = positions or (y.shape[1],)
        return on_each_prefix(rule.at_each_query, x, y, queries, seen, labels)

    layers = []
    for index in range(queries.shape[2]):
        # A position that is not asked is given the last query.
        x_queries = np.repeat(queries[:, -1:, index], y.shape[1] + 1, axis=1)
        x_queries[:, positions] = queries[:, :, index]
        layer = rule.at_every_position(x.copy(), y.copy(), x_queries)
        if len(positions) < x_queries.shape[1]:
            layer = layer.map(lambda array: array[:, positions])
        layer = layer.given(labels[:, :, index])
        layers.append(layer.map(lambda array: array[:, :, None]))
    return Prediction.joined(layers, axis=2)
