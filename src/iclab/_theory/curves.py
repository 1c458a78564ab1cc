"""The theory's errors over arrays of ratios, or along a list of experiments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.experiment import (
    Experiment,
    check_experiment,
    content,
    follows_training_length,
)
from iclab._method_options import TheoryOptions
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.records import CodedText, Record, Tidy, code_of
from iclab._theory import problem, regression
from iclab._theory.geometry import Values, is_penalised
from iclab._theory.limit import Finding, solve_fixed_point
from iclab._theory.problem import ContextNumbers, Problem, contexts_of
from iclab._theory.theory import (
    Answer,
    Theory,
    attention_answer,
    checked_options,
    formula_for,
    theory,
)

MAX_POINTS = 10**7
_CHUNK_VALUES = 1 << 15  # points × entries that stay in cache
_SHARED = ("dim", "task_cov", "feature_cov", "test_task_cov", "test_feature_cov")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Curve(Record):
    """The errors of `Theory` as arrays, with NaN for None and where the finite-size correction fails.

    Its warnings are those that apply to any of the points. `to_frame()` has a row for each point.

    Attributes:
        icl_error: The ICL error at each point.
        idg_error: The IDG error.
        asymptotic_icl_error: The ICL error in the limit d → ∞.
        asymptotic_idg_error: The IDG error there.
        scalar_error: The limit's part that does not depend on how the test's tasks lie.
        alignment_error: Its part that does.
        effective_length: The independent tokens that a training context is worth.
        neglected: For linear attention at the stated d, an estimate of what the correction leaves out, as a
            share of the error, and at most 1. Over 0.03 it is the warning `rough-correction`.
        warning_masks: For each warning's code, the points that it applies to.
        points: α, κ, τ, λ and α′ at each point, by the names of the arguments.
    """

    icl_error: np.ndarray
    idg_error: np.ndarray
    asymptotic_icl_error: np.ndarray
    asymptotic_idg_error: np.ndarray
    scalar_error: np.ndarray
    alignment_error: np.ndarray
    effective_length: np.ndarray = field(repr=False)
    neglected: np.ndarray = field(repr=False)
    warning_masks: dict[str, np.ndarray] = field(repr=False)
    points: dict[str, np.ndarray] = field(repr=False)

    @property
    def warned(self) -> np.ndarray:
        """The points that have any warning."""
        return np.logical_or.reduce(
            [np.zeros(self.icl_error.shape, bool), *self.warning_masks.values()]
        )

    def _frames(self) -> dict[str, Tidy]:
        columns = {
            **self.points,
            **self._shown(),
            "effective_length": self.effective_length,
            "warned": self.warned,
        }
        return {"points": {name: np.ravel(values) for name, values in columns.items()}}


class Answers:
    """The answers at many points, gathered a stretch at a time."""

    def __init__(self, size: int) -> None:
        self.errors = np.empty((7, size))  # the arrays of `Answer`, in its order
        self.warnings: dict[str, CodedText] = {}
        self.masks: dict[str, np.ndarray] = {}

    def add(self, points: slice | np.ndarray, answer: Answer) -> None:
        for row, values in zip(
            self.errors, (*answer[:6], answer.neglected), strict=True
        ):
            row[points] = values
        for warning, where in answer.findings:
            if warning.code not in self.masks:
                self.warnings[warning.code], self.masks[warning.code] = (
                    warning,
                    np.zeros(self.errors.shape[1], bool),
                )
            self.masks[warning.code][points] |= where


def attention_at_points(
    base: Problem,
    size: int,
    problem_at: Callable[[slice], Problem],
    finite_size: bool = False,
) -> Answers:
    """The answers for `size` variations on `base`, which `problem_at` builds a stretch at a time."""
    answers = Answers(size)
    step = max(1, _CHUNK_VALUES // max(base.geometry.entries, 128 * finite_size))
    for start in range(0, size, step):
        points = slice(start, start + step)
        answers.add(
            points, attention_answer(solve_fixed_point(problem_at(points)), finite_size)
        )
    return answers


class Grid(NamedTuple):
    """Arrays that broadcast to `shape`. `which` numbers the experiments."""

    axes: dict[str, np.ndarray]
    which: np.ndarray
    shape: tuple[int, ...]

    def at(self, values: np.ndarray, points: slice | np.ndarray) -> Values:
        """One value stays one, so that what does not change along a curve is computed once."""
        return (
            values.item()
            if values.size == 1
            else np.broadcast_to(values, self.shape).flat[points]
        )


def _axis(name: str, values: ArrayLike, low: float, high: float) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a number or an array of numbers, not {checks.shown(values)}"
        ) from None
    if array.size == 0 or not ((array >= low) & (array <= high)).all():
        raise InputError(
            f"{name} must have one value or more, all between {low:g} and {high:g}"
        )
    return array


def _grid(
    experiments: list[Experiment], shape: tuple[int, ...], given: dict[str, Any]
) -> Grid:
    def own(name: str) -> np.ndarray:
        return np.reshape([getattr(each, name) for each in experiments], shape)

    limits = {
        "alpha": (1e-12, 1e12),
        "kappa": (1e-12, np.inf),
        "tau": (1e-12, np.inf),
        "ridge": (0, 1e12),
    }
    limits["test_alpha"] = limits["alpha"]
    if given["test_alpha"] is None and all(map(follows_training_length, experiments)):
        given["test_alpha"] = given["alpha"]
    axes = {
        name: _axis(
            name, own(name) if given[name] is None else given[name], *limits[name]
        )
        for name in limits
    }
    which = np.arange(len(experiments)).reshape(shape)
    try:
        shape = np.broadcast_shapes(shape, *(axis.shape for axis in axes.values()))
    except ValueError:
        shapes = ", ".join(
            str(axis.shape) for axis in (which, *axes.values()) if axis.ndim
        )
        raise InputError(
            f"the shapes {shapes} do not broadcast: for a grid, pass one as x[:, None]"
        ) from None
    checks.integer("the number of points", np.prod(shape, dtype=float), high=MAX_POINTS)
    return Grid(axes, which, shape)


def _of_attention(
    experiments: list[Experiment], grid: Grid, finite_size: bool
) -> tuple[Answers, np.ndarray]:
    first, axes = experiments[0], grid.axes
    shared = {key: content(first)[key] for key in _SHARED}
    for each in experiments:
        problem.ATTENTION.check(each)
        if differing := [
            key
            for key, value in content(each).items()
            if key in shared and value != shared[key]
        ]:
            raise InputError(
                f"the experiments of a curve must share {differing[0]}: call iclab.theory on each"
            )
    base = Problem.of(
        first, 0.0, is_penalised(first, axes["ridge"], axes["tau"], finite_size)
    )
    contexts = np.array(
        [(base.train, base.test), *(contexts_of(each)[:2] for each in experiments[1:])]
    )

    def problem_at(points: slice) -> Problem:
        alpha, kappa, tau, ridge, test_alpha = (
            grid.at(axis, points) for axis in axes.values()
        )
        train, test = (
            ContextNumbers(*contexts[grid.at(grid.which, points), side].T)
            for side in range(2)
        )
        train, test = train._replace(alpha=alpha), test._replace(alpha=test_alpha)
        return base._replace(train=train, test=test, kappa=kappa, tau=tau, ridge=ridge)

    train = ContextNumbers(*np.moveaxis(contexts[grid.which, 0], -1, 0))._replace(
        alpha=axes["alpha"]
    )
    size = int(np.prod(grid.shape))
    return attention_at_points(
        base, size, problem_at, finite_size
    ), train.effective_length(base.dim)


def _of_regression(
    experiments: list[Experiment], grid: Grid, baseline: Any, finite_size: bool
) -> Answers:
    which = np.broadcast_to(grid.which, grid.shape).ravel()
    answers = Answers(len(which))
    for index, experiment in enumerate(experiments):
        model = regression.Regression(experiment.test, regression.penalty_of(baseline))
        own, step = (
            np.flatnonzero(which == index),
            max(1, 8 * _CHUNK_VALUES // model.entries),
        )
        for start in range(0, len(own), step):
            points = own[start : start + step]
            errors = model.errors(grid.at(grid.axes["test_alpha"], points), finite_size)
            answers.add(
                points,
                _without_pretraining(errors.icl, errors.asymptotic, errors.findings),
            )
    return answers


def _without_pretraining(
    icl: Values, asymptotic: Values, findings: list[Finding]
) -> Answer:
    return Answer(icl, np.nan, asymptotic, np.nan, np.nan, np.nan, findings)


def _of_baseline(
    experiments: list[Experiment], grid: Grid, options: TheoryOptions
) -> tuple[Answers, Values]:
    """Only the regressions are written for arrays. Any other is asked point by point, at whole lengths."""
    formula, baseline = formula_for(experiments, options)
    if formula is regression:
        return _of_regression(experiments, grid, baseline, options.finite_size), np.nan

    @cache
    def predicted(index: int, alpha: float, test_alpha: float) -> Theory:
        experiment = experiments[index].replace(alpha=alpha, test_alpha=test_alpha)
        return theory(
            experiment, predictor=options.predictor, finite_size=options.finite_size
        )

    axes = (grid.which, grid.axes["alpha"], grid.axes["test_alpha"])
    results = [
        *map(
            predicted,
            *(np.broadcast_to(axis, grid.shape).ravel().tolist() for axis in axes),
        )
    ]
    answers = Answers(len(results))
    for point, result in enumerate(results):
        findings = [
            Finding(CodedText(text, str(code_of(text))), True)
            for text in result.warnings
        ]
        answer = _without_pretraining(
            result.icl_error, result.asymptotic_icl_error, findings
        )
        answers.add(slice(point, point + 1), answer)
    return answers, np.array(
        [result.effective_length for result in results], float
    ).reshape(grid.shape)


def curve(
    experiment: Experiment | Sequence[Experiment],
    *,
    alpha: ArrayLike | None = None,
    kappa: ArrayLike | None = None,
    tau: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    test_alpha: ArrayLike | None = None,
    finite_size: bool = True,
    predictor: str = "attention",
) -> Curve:
    """The errors of `iclab.theory` over arrays of α, κ, τ, λ and α′, which broadcast against each other.

    What is not given comes from `experiment`. Ratios are not rounded to whole sizes, and the kernel's
    numbers stay those of the experiment. α′ follows `alpha` unless the experiment sets the test's length.

    A list of experiments is one more array, along which the noise, kernels, task or lengths may change.
    For attention, they must share the dimension and the covariances.

    >>> curve(Experiment(), tau=[0.5, 1, 4], finite_size=False).icl_error.round(3)
    array([0.828,   inf, 0.29 ])
    >>> curve([Experiment(noise_var=noise) for noise in (0.1, 1)], predictor="bayes-ridge").icl_error.round(2)
    array([0.13, 1.24])
    """
    listed = isinstance(experiment, list | tuple) and len(experiment) > 0
    experiments = [*map(check_experiment, experiment if listed else [experiment])]  # type: ignore[arg-type]
    given = {
        "alpha": alpha,
        "kappa": kappa,
        "tau": tau,
        "ridge": ridge,
        "test_alpha": test_alpha,
    }
    grid = _grid(experiments, (len(experiments),) * listed, given)
    options = checked_options(
        {
            "ridge": grid.axes["ridge"].max(),
            "finite_size": finite_size,
            "predictor": predictor,
        }
    )
    if options.predictor == "attention":
        answers, length = _of_attention(experiments, grid, options.finite_size)
    else:
        answers, length = _of_baseline(experiments, grid, options)
    icl, idg, asymptotic_icl, asymptotic_idg, scalar, alignment, neglected = (
        row.reshape(grid.shape) for row in answers.errors
    )
    return Curve(
        icl_error=icl,
        idg_error=idg,
        asymptotic_icl_error=asymptotic_icl,
        asymptotic_idg_error=asymptotic_idg,
        scalar_error=scalar,
        alignment_error=alignment,
        effective_length=np.broadcast_to(length, grid.shape),
        neglected=neglected,
        warning_masks={
            code: mask.reshape(grid.shape) for code, mask in answers.masks.items()
        },
        points={
            name: np.broadcast_to(axis, grid.shape) for name, axis in grid.axes.items()
        },
        warnings=tuple(answers.warnings.values()),
    )
