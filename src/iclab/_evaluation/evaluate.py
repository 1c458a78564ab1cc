"""The ICL error of any predictor."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from iclab._description.experiment import Experiment, check_experiment
from iclab._description.result import ExperimentResult
from iclab._evaluation.predictors import as_predictor
from iclab._evaluation.tally import Tally
from iclab._sampling.tokens import Prompts, prompt_blocks
from iclab._support import checks
from iclab._support.progress import progress_bar
from iclab._support.resources import require_memory

# A squared error's standard deviation is about 1.5 times its mean, so this many give 1%.
TEST_PROMPTS = 25_000
MAX_TEST_PROMPTS = 10**9
_CHUNK_VALUES = 1 << 19
_COMPARISON = ("versus_error", "difference", "difference_stderr")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Evaluation(ExperimentResult):
    """What `evaluate` found.

    Attributes:
        icl_error: The mean squared error on the test prompts.
        icl_stderr: Its standard error over those prompts; None for a single one.
        versus_error: The error of `versus` on the same prompts; None without it, like the next two.
        difference: `icl_error − versus_error`.
        difference_stderr: The standard error of that paired difference.
        test_prompts: How many prompts were scored.
    """

    icl_error: float
    icl_stderr: float | None
    versus_error: float | None = None
    difference: float | None = None
    difference_stderr: float | None = None
    test_prompts: int

    def _shown(self) -> dict[str, Any]:
        hidden = _COMPARISON if self.difference is None else ()
        return {name: value for name, value in super()._shown().items() if name not in hidden}


def evaluate(
    experiment: Experiment,
    predictor: Any,
    *,
    seed: int = 0,
    test_prompts: int = TEST_PROMPTS,
    chunk_size: int | None = None,
    versus: Any = None,
    progress: bool = False,
) -> Evaluation:
    """Estimate E(y_q − ŷ)² on prompts from `experiment.test`, each with a fresh task.

    Args:
        experiment: Its test distribution gives the prompts.
        predictor: A callable `(x[batch, ℓ, d], y[batch, ℓ], x_query[batch, d]) -> y_query[batch]`, as
            trained and reduced models are; a regressor with `fit` and `predict`; a baseline or its name.
        seed: With one seed every predictor meets the same prompts.
        test_prompts: How many. The default gives a standard error of about 1%.
        chunk_size: Prompts in one call of the predictor; by default about 4 MB of them. It does not
            change the result.
        versus: A second predictor, to be compared prompt by prompt.
        progress: Show progress on standard error.

    >>> experiment = Experiment(dim=4, context_length=16)
    >>> result = evaluate(experiment, "one-step", versus="bayes-ridge", test_prompts=2000)
    >>> result.difference > 10 * result.difference_stderr
    True
    """
    test, seed = check_experiment(experiment).test, checks.seed(seed)
    count = checks.integer("test_prompts", test_prompts, high=MAX_TEST_PROMPTS)
    values = (test.context_length + 1) * (test.dim + 1)
    if chunk_size is None:
        chunk_size = max(1, min(1024, _CHUNK_VALUES // values))
    rows = min(count, checks.integer("chunk_size", chunk_size))
    require_memory(32 * rows * values, "a chunk of prompts", "lower chunk_size, --dim or --context-length")
    predict = as_predictor(predictor, experiment, seed)
    rival = None if versus is None else as_predictor(versus, experiment, seed)

    own, other, gap = Tally(), Tally(), Tally()
    with progress_bar("evaluating", count, progress) as advance:
        for *inputs, labels in chunks(prompt_blocks(test, count, seed, "test"), rows):
            # The rival gets copies, in case it writes to them.
            theirs = None if rival is None else _losses(rival(*(part.copy() for part in inputs)), labels)
            losses = _losses(predict(*inputs), labels)
            own.add(losses)
            if theirs is not None:
                other.add(theirs)
                gap.add(losses - theirs)
            advance(len(labels))

    return Evaluation(
        experiment=experiment,
        icl_error=own.mean,
        icl_stderr=own.stderr,
        versus_error=None if rival is None else other.mean,
        difference=None if rival is None else gap.mean,
        difference_stderr=gap.stderr,
        test_prompts=count,
        warnings=(
            *getattr(predictor, "_warnings", ()),
            *getattr(versus, "_warnings", ()),
            *own.warnings("the error"),
            *other.warnings("the error of versus"),
        ),
    )


def _losses(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # the tally reports it
        return np.square(predictions - labels)


def chunks(blocks: Iterable[Prompts], rows: int) -> Iterator[list[np.ndarray]]:
    """x, y, x_query and y_query of `rows` prompts at a time, and then of the rest.

    They are copies: a block's context labels share their memory with the query's.
    """
    pieces: list[list[np.ndarray]] = []
    held = 0
    for block in blocks:
        start = 0
        while start < len(block.y):
            stop = min(len(block.y), start + rows - held)
            pieces.append([part[start:stop] for part in block[:4]])
            held, start = held + stop - start, stop
            if held == rows:
                yield [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
                pieces, held = [], 0
    if pieces:
        yield [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
