"""This module gives the formulas' errors over arrays, or along experiments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.experiment import Experiment, check_experiment, content
from iclab._generated_keywords import TheoryKeywords
from iclab._method_options import TheoryOptions
from iclab._method_options.fit import BEST, is_best
from iclab._support.caveats import CodedText, code_of
from iclab._support.errors import InputError
from iclab._support.records import Record, Tidy
from iclab._theory import regression, scopes
from iclab._theory.answer import PointwiseAnswer, pointwise_answer
from iclab._theory.attention import home_problem
from iclab._theory.best import POINTS_PER_SEARCH, with_best
from iclab._theory.contexts import ContextNumbers, contexts_of
from iclab._theory.curve_floor import held_to_floor
from iclab._theory.curve_grid import CurveGrid, Points
from iclab._theory.finite.findings import NO_CORRECTION
from iclab._theory.flow.pairs import entries_of_flow
from iclab._theory.geometry import is_penalised
from iclab._theory.limit_warnings import DIVERGES
from iclab._theory.pointwise import Finding
from iclab._theory.problem import AttentionProblem
from iclab._theory.result import FormulaResult
from iclab._theory.theory import checked_options, formula_for, solve_formula

if TYPE_CHECKING:
    from iclab._predictors.base import Baseline

# This many points times entries of one point stay in the processor's cache.
_CHUNK_VALUES = 1 << 15
# A regression holds few arrays at once, so its chunks can be larger.
_REGRESSION_CHUNK_VALUES = 1 << 18
# The correction for finite d counts as this many entries a point, for its contour.
_CORRECTION_ENTRIES = 128
# These settings make the geometry, of which a curve of attention has only one.
_SHARED_SETTINGS = (
    "dim",
    "task_cov",
    "feature_cov",
    "test_task_cov",
    "test_feature_cov",
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Curve(Record):
    """This class holds the errors of `Theory` as arrays, with an entry for each point.

    An entry is NaN where `Theory` has None, and where the formula has no solution. The
    warnings are those that apply to any point. `to_frame()` has a row for each point.

    Attributes:
        icl_error: The ICL error at each point.
        idg_error: The IDG error.
        training_loss: The mean squared error on the training prompts themselves.
        asymptotic_icl_error: The ICL error in the limit d → ∞.
        asymptotic_idg_error: The IDG error there.
        scalar_error: The limit's part that does not depend on how the test's tasks lie.
        alignment_error: Its part that does.
        effective_length: The independent tokens that a training context is worth.
        neglected: For linear attention at the stated d, an estimate of what the
            correction leaves out, as a share of the error, and at most 1. Over 0.03 it
            is the warning `rough-correction`.
        warning_masks: For each warning's code, the points that it applies to.
        points: α, κ, τ, λ, α′ and any training time at each point, by the names of the
            arguments. For one that was `best`, they are the values chosen.
    """

    icl_error: np.ndarray
    idg_error: np.ndarray
    training_loss: np.ndarray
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
        """Return a mask of the points that have any warning."""
        nowhere = np.zeros(self.icl_error.shape, bool)
        return np.logical_or.reduce([nowhere, *self.warning_masks.values()])

    def _frames(self) -> dict[str, Tidy]:
        columns = {
            **self.points,
            **self._shown(),
            "effective_length": self.effective_length,
            "warned": self.warned,
        }
        return {"points": {name: np.ravel(values) for name, values in columns.items()}}


class CurveAnswers:
    """This class gathers the answers at many points, a stretch of them at a time.

    It has a flat array for each number of `PointwiseAnswer`, under the same name.

    Attributes:
        effective_length: That field of `Curve`, which stays NaN unless it is filled.
        chosen: The values of the option that was `best`, if one was, by its name.
        warnings: The first text that was met of each kind of warning, by its code.
        masks: The points that each kind of warning applies to, by its code.
    """

    def __init__(self, size: int) -> None:
        self.icl = np.empty(size)
        self.idg = np.empty(size)
        self.training_loss = np.empty(size)
        self.asymptotic_icl = np.empty(size)
        self.asymptotic_idg = np.empty(size)
        self.scalar = np.empty(size)
        self.alignment = np.empty(size)
        self.neglected = np.empty(size)
        self.effective_length = np.full(size, np.nan)
        self.chosen: dict[str, np.ndarray] = {}
        self.warnings: dict[str, CodedText] = {}
        self.masks: dict[str, np.ndarray] = {}

    def add(self, points: Points, answer: PointwiseAnswer) -> None:
        """Record the answer at some points."""
        self.icl[points] = answer.icl
        self.idg[points] = answer.idg
        self.training_loss[points] = answer.training_loss
        self.asymptotic_icl[points] = answer.asymptotic_icl
        self.asymptotic_idg[points] = answer.asymptotic_idg
        self.scalar[points] = answer.scalar
        self.alignment[points] = answer.alignment
        self.neglected[points] = answer.neglected
        for finding in answer.findings:
            self.warn(points, finding)

    def warn(self, points: Points, finding: Finding) -> None:
        """Record a warning, whose mask has an entry for each of these points."""
        code = finding.warning.code
        if code not in self.masks:
            self.warnings[code] = finding.warning
            self.masks[code] = np.zeros(len(self.icl), bool)
        self.masks[code][points] |= finding.where

    def as_curve(self, grid: CurveGrid) -> Curve:
        """Return the answers in the shape of their grid."""
        shape = grid.shape
        masks = {code: mask.reshape(shape) for code, mask in self.masks.items()}
        axes = {name: np.broadcast_to(axis, shape) for name, axis in grid.axes.items()}
        axes |= {name: values.reshape(shape) for name, values in self.chosen.items()}
        return Curve(
            icl_error=self.icl.reshape(shape),
            idg_error=self.idg.reshape(shape),
            training_loss=self.training_loss.reshape(shape),
            asymptotic_icl_error=self.asymptotic_icl.reshape(shape),
            asymptotic_idg_error=self.asymptotic_idg.reshape(shape),
            scalar_error=self.scalar.reshape(shape),
            alignment_error=self.alignment.reshape(shape),
            effective_length=self.effective_length.reshape(shape),
            neglected=self.neglected.reshape(shape),
            warning_masks=masks,
            points=axes,
            warnings=tuple(self.warnings.values()),
        )


def curve(
    experiment: Experiment | Sequence[Experiment],
    *,
    alpha: ArrayLike | None = None,
    kappa: ArrayLike | None = None,
    tau: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    training_time: ArrayLike | None = None,
    test_alpha: ArrayLike | None = None,
    finite_size: bool = True,
    predictor: str = "attention",
) -> Curve:
    """Return the errors of the theory's formula over arrays of its numbers.

    The numbers are α, κ, τ, λ, the training time and α′. Their arrays broadcast against
    each other, and what is not given comes from `experiment`. Either `ridge` or
    `training_time` may be "best", which is then chosen at each point.

    Ratios are not rounded to whole sizes, and the kernel's numbers stay
    those of the experiment. α′ follows `alpha` unless the experiment sets the test's
    length. Unlike `iclab.theory`, a curve never simulates: it warns of rough points.

    A list of experiments is one more array, along which the noise, kernels, task or
    lengths may change. For attention, they must share the dimension and covariances.

    >>> import iclab
    >>> experiment = iclab.Experiment()
    >>> limit = iclab.asymptotics.curve(experiment, tau=[0.5, 1, 4], finite_size=False)
    >>> limit.icl_error.round(3)
    array([0.828,   inf, 0.29 ])
    >>> noisy = [iclab.Experiment(noise_var=noise) for noise in (0.1, 1)]
    >>> iclab.asymptotics.curve(noisy, predictor="bayes-ridge").icl_error.round(2)
    array([0.13, 1.24])
    """
    if isinstance(experiment, list | tuple) and len(experiment) > 0:
        experiments = [check_experiment(each) for each in experiment]
        which = np.arange(len(experiments))
    else:
        experiments = [check_experiment(experiment)]
        which = np.array(0)
    given = {
        "alpha": alpha,
        "kappa": kappa,
        "tau": tau,
        "ridge": 0.0 if is_best(ridge) else ridge,
        "test_alpha": test_alpha,
    }
    if training_time is not None and not is_best(training_time):
        given["training_time"] = training_time
    grid = CurveGrid.of(experiments, which, given)

    # The largest value of an axis stands for it when the options are checked.
    keywords: TheoryKeywords = {"finite_size": finite_size, "predictor": predictor}
    keywords["ridge"] = BEST if is_best(ridge) else grid.axes["ridge"].max()
    if is_best(training_time):
        keywords["training_time"] = BEST
    elif training_time is not None:
        keywords["training_time"] = grid.axes["training_time"].max()
    options = checked_options(keywords)
    return _answers(grid, options).as_curve(grid)


def _answers(grid: CurveGrid, options: TheoryOptions) -> CurveAnswers:
    """Return the answers on a grid, none of which lies below the Bayes floor.

    Only the formulas of attention and the regressions take arrays. Any other is solved
    point by point, where `solve_formula` holds it to the floor.
    """
    finite_size = options.finite_size
    if options.predictor == "attention":
        answers = _of_attention(grid, options)
    else:
        formula, baseline = formula_for(grid.experiments, options)
        if formula is not regression:
            return _point_by_point(grid, options)
        answers = _of_regression(grid, baseline, finite_size)
    _remove_impossible(answers, grid, finite_size)
    return answers


def _remove_impossible(
    answers: CurveAnswers, grid: CurveGrid, finite_size: bool
) -> None:
    """Put NaN and a warning in place of each error that no predictor can have.

    Such an error lies below the floor, or is not finite without truly diverging.
    """
    own_points = grid.points_of_each_experiment()
    for experiment, points in zip(grid.experiments, own_points, strict=True):
        test_alpha = grid.axis_at("test_alpha", points)
        errors = answers.icl[points]
        answers.icl[points] = held_to_floor(errors, experiment, test_alpha, finite_size)

    diverges = np.isposinf(answers.icl) & answers.masks.get(DIVERGES.code, False)
    is_impossible = ~np.isfinite(answers.icl) & ~diverges
    if is_impossible.any():
        answers.icl[is_impossible] = np.nan
        warning = NO_CORRECTION(
            "at some points the formula gives an error that no predictor can have: "
            "use `iclab simulate`, or `iclab evaluate` for a baseline"
        )
        answers.warn(slice(None), Finding(warning, is_impossible))
    if not finite_size:
        answers.asymptotic_icl[:] = answers.icl


def attention_at_points(
    base: AttentionProblem,
    size: int,
    problem_at: Callable[[slice], AttentionProblem],
    finite_size: bool = False,
    chunk_size: int | None = None,
) -> CurveAnswers:
    """Return the answers for `size` variations on a problem, which keep its geometry.

    `problem_at` builds the variations, `chunk_size` points at a time.
    """
    if chunk_size is None:
        chunk_size = _chunk_size(base.geometry.entries, finite_size)
    answers = CurveAnswers(size)
    for start in range(0, size, chunk_size):
        points = slice(start, start + chunk_size)
        problem = problem_at(points)
        answers.add(points, pointwise_answer(problem, finite_size))
        answers.effective_length[points] = problem.train.effective_length(base.dim)
    return answers


def _chunk_size(entries: int, finite_size: bool) -> int:
    """Return how many points to solve at once, if each holds so many entries."""
    if finite_size:
        entries = max(entries, _CORRECTION_ENTRIES)
    return max(1, _CHUNK_VALUES // entries)


def _check_attention(experiments: list[Experiment]) -> None:
    """Refuse experiments that have no formula, or that differ in their geometry."""
    first = content(experiments[0])
    for experiment in experiments:
        scopes.ATTENTION.check(experiment)
        for key, value in content(experiment).items():
            if key in _SHARED_SETTINGS and value != first[key]:
                raise InputError(
                    f"the experiments of a curve must share {key}: "
                    "call iclab.theory on each"
                )


def _of_attention(grid: CurveGrid, options: TheoryOptions) -> CurveAnswers:
    """Return the answers for linear attention, whose points share one geometry."""
    _check_attention(grid.experiments)
    first, *others = grid.experiments
    finite_size = options.finite_size
    takes_least_norm = is_penalised(first, 0.0, grid.axes["tau"], finite_size)
    penalised = takes_least_norm or not options.is_plain_fit
    base = AttentionProblem.of(first, 0.0, penalised)

    # Each table has a row for each field of `ContextNumbers`, and a column for each
    # experiment.
    contexts = [contexts_of(experiment) for experiment in others]
    train_table = np.transpose([base.train, *[each.train for each in contexts]])
    test_table = np.transpose([base.test, *[each.test for each in contexts]])

    chosen = np.empty(grid.size)

    def problem_at(points: slice) -> AttentionProblem:
        which = grid.which_at(points)
        train = ContextNumbers._make(train_table[:, which])
        test = ContextNumbers._make(test_table[:, which])
        problem = base._replace(
            train=train._replace(alpha=grid.axis_at("alpha", points)),
            test=test._replace(alpha=grid.axis_at("test_alpha", points)),
            kappa=grid.axis_at("kappa", points),
            tau=grid.axis_at("tau", points),
            ridge=grid.axis_at("ridge", points),
        )
        if "training_time" in grid.axes:
            time = grid.axis_at("training_time", points)
            problem = problem._replace(training_time=time)
        if options.to_choose is not None:
            home = home_problem(first)
            problem = with_best(problem, home, options.to_choose, finite_size)
            chosen[points] = getattr(problem, options.to_choose)
        return problem

    entries = base.geometry.entries
    if options.training_time is not None:
        entries = entries_of_flow(base.geometry)
    chunk_size = _chunk_size(entries, finite_size)
    if options.to_choose is not None:
        chunk_size = math.ceil(chunk_size / POINTS_PER_SEARCH)
    answers = attention_at_points(base, grid.size, problem_at, finite_size, chunk_size)
    if options.to_choose is not None:
        answers.chosen[options.to_choose] = chosen
    return answers


def _of_regression(
    grid: CurveGrid, baseline: "Baseline", finite_size: bool
) -> CurveAnswers:
    """Return the answers for a regression, which vary only with the test."""
    answers = CurveAnswers(grid.size)
    penalty = regression.penalty_of(baseline)
    own_points = grid.points_of_each_experiment()
    for experiment, points in zip(grid.experiments, own_points, strict=True):
        model = regression.Regression(experiment.test, penalty)
        chunk_size = max(1, _REGRESSION_CHUNK_VALUES // model.entries)
        for start in range(0, len(points), chunk_size):
            chunk = points[start : start + chunk_size]
            errors = model.errors(grid.axis_at("test_alpha", chunk), finite_size)
            answer = PointwiseAnswer(
                icl=errors.icl,
                asymptotic_icl=errors.asymptotic,
                findings=errors.findings,
            )
            answers.add(chunk, answer)
    return answers


def _point_by_point(grid: CurveGrid, options: TheoryOptions) -> CurveAnswers:
    """Return the answers of a formula that takes one experiment, at whole lengths."""

    @cache
    def solved(index: int, alpha: float, test_alpha: float) -> FormulaResult:
        experiment = grid.experiments[index].replace(alpha=alpha, test_alpha=test_alpha)
        return solve_formula(experiment, options)

    answers = CurveAnswers(grid.size)
    axes = (grid.which, grid.axes["alpha"], grid.axes["test_alpha"])
    flat_axes = [np.broadcast_to(axis, grid.shape).ravel().tolist() for axis in axes]
    for point, (index, alpha, test_alpha) in enumerate(zip(*flat_axes, strict=True)):
        result = solved(index, alpha, test_alpha)
        warnings = [CodedText(text, str(code_of(text))) for text in result.warnings]
        answer = PointwiseAnswer(
            icl=result.icl_error,
            asymptotic_icl=_or_nan(result.asymptotic_icl_error),
            findings=[Finding(warning, True) for warning in warnings],
        )
        answers.add(slice(point, point + 1), answer)
        answers.effective_length[point] = _or_nan(result.effective_length)
    return answers


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value
