"""`iclab.evaluate`: the error of any predictor, and its report."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from iclab import tasks
from iclab._experiment.experiment import (
    Experiment,
    ExperimentResult,
    check_experiment,
    with_test,
)
from iclab._experiment.sampler import one_task, task_pool
from iclab._experiment.streams import prompt_blocks, regrouped, sequence_blocks
from iclab._generated_keywords import EvaluationKeywords
from iclab._method_options import EvaluationOptions
from iclab._predictors.base import Rule
from iclab._predictors.pretrained import NO_NUMBER
from iclab._predictors.resolve import NamedPredictor, resolve
from iclab._predictors.scoring import Scores, Tally
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.files import PathLike, export_table
from iclab._support.option_schema import takes
from iclab._support.plotting import Look, drawing, literal
from iclab._support.records import Caveat, table_text
from iclab._support.running import Advance, progress_bar, require_memory

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_CURVES = (
    "position_errors",
    "position_stderrs",
    "versus_position_errors",
    "versus_position_stderrs",
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Evaluation(ExperimentResult):
    """What `evaluate` found. What was not asked for is None, and is left out of tables and JSON.

    `to_frame` gives the "positions" if there are any, and otherwise the "summary". With `keep_predictions`
    it also has the "predictions".

    Attributes:
        icl_error: The mean squared error on the test prompts.
        icl_stderr: Its standard error over those prompts; None for a single one, like all the others.
        accuracy: For `sign` tasks, the share of predictions with the label's sign. A 0 counts as half.
        accuracy_stderr: Its standard error.
        versus_error: The error of `versus` on the same prompts.
        difference: `icl_error − versus_error`.
        difference_stderr: The standard error of that paired difference.
        prediction_gap: The mean squared gap between the two predictions.
        prediction_gap_stderr: Its standard error.
        idg_error: With `in_distribution`, the error on new training prompts, with tasks from the pool.
        idg_stderr: Its standard error.
        idg_versus_error: The error of `versus` on those prompts.
        idg_prediction_gap: The gap to `versus` there.
        idg_prediction_gap_stderr: Its standard error.
        position_errors: With `by_position`, the error after j = 0 … ℓ context tokens.
        position_stderrs: Their standard errors.
        versus_position_errors: The same for `versus`.
        versus_position_stderrs: Their standard errors.
        unanswered: How many of a language model's answers were no number, and were scored as 0.
        versus_unanswered: The same for `versus`.
        test_prompts: How many prompts were scored.
    """

    icl_error: float
    icl_stderr: float | None
    accuracy: float | None = None
    accuracy_stderr: float | None = None
    versus_error: float | None = None
    difference: float | None = None
    difference_stderr: float | None = None
    prediction_gap: float | None = None
    prediction_gap_stderr: float | None = None
    idg_error: float | None = None
    idg_stderr: float | None = None
    idg_versus_error: float | None = None
    idg_prediction_gap: float | None = None
    idg_prediction_gap_stderr: float | None = None
    position_errors: np.ndarray | None = None
    position_stderrs: np.ndarray | None = None
    versus_position_errors: np.ndarray | None = None
    versus_position_stderrs: np.ndarray | None = None
    unanswered: int | None = None
    versus_unanswered: int | None = None
    test_prompts: int
    _predictions: dict[str, np.ndarray] | None = field(default=None, repr=False)
    _labels: tuple[str, ...] = field(
        default=(), repr=False
    )  # of the predictor and `versus`
    _unasked: frozenset[str] = field(default=frozenset(), repr=False)

    def _shown(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in super()._shown().items()
            if name not in self._unasked
        }

    def _curves(self) -> dict[str, np.ndarray]:
        return {
            name: getattr(self, name)
            for name in _CURVES
            if getattr(self, name) is not None
        }

    def _frames(self) -> dict[str, Any]:
        summary = {
            name: value for name, value in self._shown().items() if name not in _CURVES
        }
        frames: dict[str, Any] = {
            "summary": [summary | {"warnings": list(self.warnings)}]
        }
        frames |= {"predictions": self._predictions} if self._predictions else {}
        if self.position_errors is None:
            return frames
        return {
            "positions": {
                "position": np.arange(len(self.position_errors)),
                **self._curves(),
            },
            **frames,
        }

    def _table(self) -> str:
        text = table_text(
            (name, value)
            for name, value in self._shown().items()
            if name not in _CURVES
        )
        if not (curves := self._curves()):
            return text
        rows = (
            (position, *row)
            for position, row in enumerate(zip(*curves.values(), strict=True))
        )
        return f"{text}\n\n{table_text([('position', *curves), *rows])}"

    def save_predictions(self, path: PathLike) -> None:
        """Write a row for each test prompt, or for each of its positions, to a `.csv` or `.parquet` file."""
        if self._predictions is None:
            raise InputError(
                "the predictions were not kept: evaluate with keep_predictions=True"
            )
        export_table(self.to_frame("predictions"), path)

    def plot(
        self,
        path: PathLike | None = None,
        *,
        ax: "Axes | None" = None,
        **look: Unpack[Look],
    ) -> "Figure":
        """Draw the error by position, with bands of two standard errors, and save it if `path` is given.

        `ax` is a Matplotlib panel to draw in. `title`, `xlabel`, `yscale`, `ylim` and the like set its look.
        """
        if self.position_errors is None:
            raise InputError(
                "there is no curve to draw: evaluate with --by-position (by_position=True)"
            )
        own = (self.position_errors, self.position_stderrs)
        rival = (self.versus_position_errors, self.versus_position_stderrs)
        positions = np.arange(len(self.position_errors))
        with drawing(path, ax, look, (6.4, 4.2)) as (figure, (panel,)):
            for label, (errors, stderrs) in zip(
                self._labels, (own, rival), strict=False
            ):
                (line,) = panel.plot(
                    positions, np.asarray(errors), label=literal(label)
                )
                if errors is not None and stderrs is not None:
                    band = np.maximum(errors - 2 * stderrs, 0), errors + 2 * stderrs
                    panel.fill_between(
                        positions, *band, color=line.get_color(), alpha=0.2, linewidth=0
                    )
            panel.set(xlabel="context tokens seen", ylabel="ICL error")
            panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            if (
                "yscale" not in look
            ):  # least squares' peak at d tokens must not flatten the rest
                typical = max(
                    max(c[0], np.median(c)) for c in (own[0], rival[0]) if c is not None
                )
                top = min(panel.get_ylim()[1], 2.5 * typical) if typical else None
                panel.set_ylim(0, top if ax is None else None)
            panel.legend()
        return figure


OTHER_POOL = Caveat(
    "other-pool",
    "A model was not trained on the pool of tasks that it is scored or compared with.",
    "Change only `--test-*` flags, and give models one `--seed`.",
)
_CHUNK_VALUES = 1 << 19
_UNANSWERED = ("unanswered", "versus_unanswered")
_PRETRAINED_PROMPTS, _PRETRAINED_CURVES, _PRETRAINED_CHUNK = 200, 20, 32
_POOL_VALUES, _FEWEST_POOLS, _MOST_POOLS = 1 << 21, 40, 250


@takes(EvaluationOptions)
def evaluate(
    experiment: Experiment,
    predictor: Any,
    *,
    versus: Any = None,
    keep_predictions: bool = False,
    chunk_size: int | None = None,
    progress: bool = False,
    **options: Unpack[EvaluationKeywords],
) -> Evaluation:
    """Estimate E(y_q − ŷ)² on prompts from `experiment.test`, each with a fresh task.

    With one seed, every predictor meets the same prompts. Where a baseline's error depends on the pool of
    training tasks, it is the mean over pools, and its standard error covers their draw. Beside a trained
    model, the pool is that model's.

    Args:
        experiment: Its test distribution gives the prompts.
        predictor: A callable `(x[batch, ℓ, d], y[batch, ℓ], x_query[batch, d]) -> y_query[batch]`, as
            trained and reduced models are; a regressor with `fit` and `predict`; a baseline or its name.
        versus: A second predictor, to be compared prompt by prompt.
        keep_predictions: Keep each test prompt's, for `to_frame("predictions")` and `save_predictions`.
        chunk_size: Prompts in one call of the predictor; by default about 4 MB of them. It does not
            change the result.
        progress: Show progress on standard error.
        **options

    >>> experiment = Experiment(dim=4, context_length=16)
    >>> result = evaluate(experiment, "one-step", versus="bayes-ridge", test_prompts=2000)
    >>> result.difference > 10 * result.difference_stderr
    True
    """
    experiment = check_experiment(experiment)
    named = [
        resolve(each)
        for each in ([predictor] if versus is None else [predictor, versus])
    ]
    chosen = EvaluationOptions.of(
        fewer_prompts(named, options.get("by_position")) | options
    )
    count, seed = chosen.test_prompts, chosen.seed
    queries = experiment.test.context_length if chosen.by_position else 1
    if chunk_size is None and any(
        each.is_pretrained for each in named
    ):  # so that progress shows
        chunk_size = max(4, _PRETRAINED_CHUNK // queries)
    if checks.switch("keep_predictions", keep_predictions):
        require_memory(
            200 * count * queries, "keeping the predictions", "lower --test-prompts"
        )
    rows, pools = (
        _chunk_rows(experiment, chosen, chunk_size),
        _pools(experiment, named, count, seed),
    )
    on_test = _Comparison(named, experiment, seed, pools)
    if chosen.in_distribution:
        at_home = _Comparison(
            named, with_test(experiment, experiment.train), seed, pools
        )

    with progress_bar(
        "evaluating", count * (1 + chosen.in_distribution), progress
    ) as advance:
        icl = on_test.on_fresh_tasks(
            count, rows, chosen.by_position, keep_predictions, advance
        )
        idg = (
            at_home.on_pool(count, rows, advance)
            if chosen.in_distribution
            else Scores()
        )

    # The fields that hold each tally's mean and standard error, and what a warning calls it.
    tallies: list[tuple[Tally | None, tuple[str, ...], str]] = [
        (icl.errors.get(0), ("icl_error", "icl_stderr"), "the error"),
        (icl.accuracy, ("accuracy", "accuracy_stderr"), ""),
        (icl.errors.get(1), ("versus_error",), "the error of versus"),
        (icl.differences.get(1), ("difference", "difference_stderr"), ""),
        (icl.gaps.get(1), ("prediction_gap", "prediction_gap_stderr"), ""),
        (icl.by_position.get(0), _CURVES[:2], "the error"),
        (icl.by_position.get(1), _CURVES[2:], "the error of versus"),
        (idg.errors.get(0), ("idg_error", "idg_stderr"), "the IDG error"),
        (idg.errors.get(1), ("idg_versus_error",), "the IDG error of versus"),
        (idg.gaps.get(1), ("idg_prediction_gap", "idg_prediction_gap_stderr"), ""),
    ]
    found: dict[str, Any] = {}
    warnings = [warning for rule in on_test.rules for warning in rule.warnings]
    if chosen.in_distribution or on_test.uses_pool:
        warnings += _other_pools(experiment, named)
    for tally, names, subject in tallies:
        if tally:
            found.update(zip(names, (tally.mean, tally.stderr), strict=False))
            warnings += tally.warnings(subject) if subject else []
    asked = count * (queries + chosen.in_distribution)
    for index, missed in icl.unanswered.items():
        found[_UNANSWERED[index]] = missed = missed + idg.unanswered.get(index, 0)
        if missed:
            share = f"{missed:,} of the {asked:,} answers of {named[index].label}"
            warnings.append(
                NO_NUMBER(
                    f"{share} were no number, and count as 0: try another format or model"
                )
            )
    unasked = [name for tally, names, _ in tallies for name in names if not tally]
    return Evaluation(
        experiment=experiment,
        **found,
        test_prompts=count,
        warnings=tuple(dict.fromkeys(warnings)),
        _labels=tuple(each.label for each in named),
        _predictions=_prediction_columns(icl),
        _unasked=frozenset(
            [*unasked, *(name for name in _UNANSWERED if name not in found)]
        ),
    )


def fewer_prompts(named: Iterable[NamedPredictor], by_position: Any) -> dict[str, Any]:
    """The default of `test_prompts`, if any of them is pretrained: the usual one would take hours."""
    count = _PRETRAINED_CURVES if by_position else _PRETRAINED_PROMPTS
    return {"test_prompts": count} if any(each.is_pretrained for each in named) else {}


def _prediction_columns(scores: Scores) -> dict[str, np.ndarray] | None:
    if scores.kept is None:
        return None
    truth, *answers = np.concatenate(scores.kept, axis=1)
    columns = dict(
        zip(("prompt", "position"), np.indices(truth.shape), strict=False)
    ) | {"truth": truth}
    for index, (prefix, answer) in enumerate(
        zip(("", "versus_"), answers, strict=False)
    ):
        columns[f"{prefix}prediction"] = np.nan_to_num(answer)
        if index in scores.unanswered:
            columns[f"{prefix}answered"] = ~np.isnan(answer)
    return {name: column.ravel() for name, column in columns.items()}


def _chunk_rows(
    experiment: Experiment, chosen: EvaluationOptions, chunk_size: int | None
) -> int:
    length = max(
        experiment.test.context_length,
        chosen.in_distribution * experiment.context_length,
    )
    values = (length + 1) * (experiment.dim + 1) * (1 + chosen.by_position)
    if chunk_size is None:
        chunk_size = max(1, min(1024, _CHUNK_VALUES // values))
    rows = min(chosen.test_prompts, checks.integer("chunk_size", chunk_size))
    require_memory(
        32 * rows * values,
        "a chunk of prompts",
        "lower chunk_size, --dim or --context-length",
    )
    return rows


class _Pools(NamedTuple):
    """The pools of training tasks in use: those of `seed`, from `repeat` on. Each serves `share` prompts."""

    seed: int
    repeat: int
    share: int


def _pools(
    experiment: Experiment, named: Sequence[NamedPredictor], count: int, seed: int
) -> _Pools:
    """A fitted model's own pool; the seed's for a user's predictor, which may have learnt it; or many."""
    for each in named:
        if each.provenance:
            return _Pools(each.provenance.seed, each.provenance.repeat, count)
    if not all(each.is_built_in for each in named) or experiment.n_tasks >= 10 * count:
        return _Pools(
            seed, 0, count
        )  # the draw of so large a pool adds under 5% to a standard error
    affordable = min(
        count // 100,
        _POOL_VALUES // (int(experiment.n_tasks) * one_task(experiment.train).size),
    )
    return _Pools(
        seed, 0, math.ceil(count / min(max(affordable, _FEWEST_POOLS), _MOST_POOLS))
    )


class _Comparison:
    """Predictors made for one experiment. Making them refuses what they do not cover."""

    def __init__(
        self,
        named: Sequence[NamedPredictor],
        experiment: Experiment,
        seed: int,
        pools: _Pools,
    ) -> None:
        self._named, self._experiment, self._seed, self._pools = (
            named,
            experiment,
            seed,
            pools,
        )
        self.uses_pool = any(each.uses_pool for each in named)
        self.rules = [each.rule(experiment, seed, gaps=True) for each in named]
        self._gaps = [index for index, each in enumerate(named) if each.may_not_answer]

    def _pool(self, index: int) -> np.ndarray | None:
        return task_pool(self._experiment, self._pools.seed, self._pools.repeat + index)

    def _rules_for(self, pool: np.ndarray | None) -> list[Rule]:
        return [
            each.rule(self._experiment, self._seed, pool) if each.uses_pool else rule
            for each, rule in zip(self._named, self.rules, strict=True)
        ]

    def on_fresh_tasks(
        self, count: int, rows: int, by_position: bool, keep: bool, advance: Advance
    ) -> Scores:
        test, share = (
            self._experiment.test,
            self._pools.share if self.uses_pool else count,
        )
        blocks: Any = (sequence_blocks if by_position else prompt_blocks)(
            test, count, self._seed, "test"
        )
        signs, together = type(test.task) is tasks.Sign, share if share < count else 1
        scores = Scores(signs=signs, together=together, gaps=self._gaps, keep=keep)
        done, rules = 0, self.rules
        for batch in regrouped(blocks, rows, share):
            if self.uses_pool and done % share == 0:
                rules = self._rules_for(self._pool(done // share))
            scores.add(
                [
                    rule.at_every_position if by_position else rule.predict
                    for rule in rules
                ],
                batch,
            )
            done += len(batch.y)
            advance(len(batch.y))
        return scores

    def on_pool(self, count: int, rows: int, advance: Advance) -> Scores:
        # For predictors that do not know the pool, a task from one of many pools is just a fresh task.
        is_fresh = self._pools.share < count and not self.uses_pool
        share = count if is_fresh else self._pools.share
        scores = Scores(together=share if share < count else 1, gaps=self._gaps)
        for index, done in enumerate(range(0, count, share)):
            pool, size = (
                None if is_fresh else self._pool(index),
                min(share, count - done),
            )
            predictors = [rule.predict for rule in self._rules_for(pool)]
            blocks = prompt_blocks(
                self._experiment.train, size, self._seed, "idg", index, pool=pool
            )
            for batch in regrouped(blocks, min(rows, size)):
                scores.add(predictors, batch)
                advance(len(batch.y))
        return scores


def _other_pools(experiment: Experiment, named: Sequence[NamedPredictor]) -> list[str]:
    """Warn where a fitted model's own pool is not the one in use."""
    fitted = [each.provenance for each in named if each.provenance]
    if any(
        (each.seed, each.repeat) != (fitted[0].seed, fitted[0].repeat)
        for each in fitted
    ):
        text = "the two models have different pools, and the one in use is the first's: give them one --seed"
    elif any(
        (each.experiment.task, each.experiment.task_cov, each.experiment.n_tasks)
        != (experiment.task, experiment.task_cov, experiment.n_tasks)
        for each in fitted
    ):
        text = "the model was trained on other tasks than the pool in use: change only --test-* flags"
    else:
        return []
    return [OTHER_POOL(text)]
