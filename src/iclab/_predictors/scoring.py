"""The scorer of sampled prompts: the mean of a stream of losses, and how far it can be trusted."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from iclab._experiment.sampler import Prompts, Sequences
from iclab._predictors.base import Predictor
from iclab._support.errors import ComputationError
from iclab._support.records import Caveat

HEAVY_TAILS = Caveat(
    "heavy-tails",
    "One prompt makes up much of an error, so its standard error is unreliable.",
    "Raise `--test-prompts` or `--repeats`, and see whether it settles.",
)
_GROUP_VALUES = 4096
_UNRELIABLE = (
    "the losses have heavy tails, so the error may be far larger, or infinite, and its standard error is "
    "unreliable. Raise --test-prompts to see whether it settles"
)


class Tally:
    """Mean and standard error in flat memory, of one number a prompt or of a row of them.

    Values are summed in groups of a fixed size, so the way in which they arrive changes no digit.
    Where each run of `together` prompts shares a random draw, the standard error is that among the runs.
    """

    def __init__(self, together: int = 1) -> None:
        self._together, self._open_run = together, np.empty(0)
        self._runs = Tally() if together > 1 else None
        self._waiting = np.empty(0)
        self._summary: tuple[int, Any, Any] = (
            0,
            0.0,
            0.0,
        )  # count, mean, sum of squared deviations
        self._largest: Any = 0.0

    def add(self, values: np.ndarray) -> None:
        self._largest = np.maximum(
            self._largest, np.abs(values).max(axis=0), dtype=float
        )
        if not np.all(self._largest < 1e140):
            raise ComputationError(
                "the predictions are too large for their error to be computed: rescale them"
            )
        self._waiting = np.concatenate(
            [self._waiting.reshape(-1, *values.shape[1:]), values]
        )
        group = max(64, _GROUP_VALUES // values[0].size)
        while len(self._waiting) >= group:
            self._summary = self._merged(self._waiting[:group])
            self._waiting = self._waiting[group:]
        if self._runs:
            run = np.concatenate(
                [self._open_run.reshape(-1, *values.shape[1:]), values]
            )
            closed, self._open_run = np.split(
                run, [len(run) - len(run) % self._together]
            )
            if len(closed):
                self._runs.add(
                    closed.reshape(-1, self._together, *values.shape[1:]).mean(axis=1)
                )

    def _merged(self, group: np.ndarray) -> tuple[int, Any, Any]:
        if not len(group):
            return self._summary
        count, mean, spread = self._summary
        total, shift = count + len(group), group.mean(axis=0) - mean
        spread = spread + len(group) * (group.var(axis=0) + shift**2 * count / total)
        return total, mean + shift * len(group) / total, spread

    @property
    def count(self) -> int:
        return self._summary[0] + len(self._waiting)

    @property
    def mean(self) -> Any:
        """A float, or an array for rows."""
        return _plain(self._merged(self._waiting)[1])

    @property
    def stderr(self) -> Any:
        """Like `mean`; None for a single prompt."""
        if self._runs:
            return self._runs.stderr * math.sqrt(
                self._runs.count * self._together / self.count
            )
        count, _, spread = self._merged(self._waiting)
        return (
            _plain(np.sqrt(spread / (count - 1)) / math.sqrt(count))
            if count > 1
            else None
        )

    def warnings(self, subject: str) -> list[str]:
        """Says so if one loss dominates. A squared Gaussian error stays below 50 times its mean."""
        count, mean = self.count, self.mean
        # Rounding has no tails to speak of.
        places = np.flatnonzero(
            (mean > 1e-14) & (self._largest > max(50, 0.05 * count) * mean)
        )
        if not len(places):
            return []
        if np.ndim(mean):
            where = ", ".join(map(str, places[:8])) + (
                ", ..." if len(places) > 8 else ""
            )
            return [
                HEAVY_TAILS(
                    f"one prompt makes up over 5% of {subject} at {where} tokens: {_UNRELIABLE}"
                )
            ]
        share = self._largest / (count * mean)
        return [
            HEAVY_TAILS(
                f"one prompt of {count:,} makes up {share:.0%} of {subject}: {_UNRELIABLE}"
            )
        ]


class Scores:
    """The squared errors of one or more predictors on the same prompts. Predictor 0 is the subject.

    Attributes:
        errors: Each predictor's, at the last query.
        by_position: Each predictor's after j = 0 … ℓ tokens, if the batches were `Sequences`.
        differences: For each other predictor, the subject's error less its own.
        gaps: For each other predictor, the squared gap between its prediction and the subject's.
        accuracy: With `signs`, how often the subject has the label's sign. A 0 counts as half.
        unanswered: For the predictors that may leave `gaps`, their NaN answers, which are scored as 0.
        kept: With `keep`, each batch's labels and then each predictor's answers, stacked.
    """

    def __init__(
        self,
        *,
        signs: bool = False,
        together: int = 1,
        gaps: Sequence[int] = (),
        keep: bool = False,
    ) -> None:
        def tallies() -> dict[int, Tally]:
            return defaultdict(lambda: Tally(together))

        self.errors, self.by_position = tallies(), tallies()
        self.differences, self.gaps = tallies(), tallies()
        self.accuracy = Tally(together) if signs else None
        self.unanswered = dict.fromkeys(gaps, 0)
        self.kept: list[np.ndarray] | None = [] if keep else None

    def add(self, predictors: Sequence[Predictor], batch: Prompts | Sequences) -> None:
        """Score one batch. For `Sequences`, the predictors are the functions that go by position."""
        *inputs, labels = batch[:4]
        answers = [
            predict(*(part.copy() for part in inputs)) for predict in predictors[:-1]
        ]  # it may write
        answers.append(predictors[-1](*inputs))
        if self.kept is not None:
            self.kept.append(np.stack([labels, *answers]))
        for index in self.unanswered:
            is_gap = np.isnan(answers[index])
            self.unanswered[index] += int(is_gap.sum())
            answers[index] = np.where(is_gap, 0, answers[index])
        with np.errstate(over="ignore"):  # the tally reports it
            if labels.ndim == 2:
                for index, answer in enumerate(answers):
                    self.by_position[index].add(np.square(answer - labels))
                answers, labels = [answer[:, -1] for answer in answers], labels[:, -1]
            losses = [np.square(answer - labels) for answer in answers]
        for index, (answer, loss) in enumerate(zip(answers, losses, strict=True)):
            self.errors[index].add(loss)
            if index:
                self.differences[index].add(losses[0] - loss)
                self.gaps[index].add(np.square(answers[0] - answer))
        if self.accuracy:
            self.accuracy.add((1 + np.sign(answers[0]) * np.sign(labels)) / 2)


def _plain(value: Any) -> Any:
    return value if np.ndim(value) else float(value)
