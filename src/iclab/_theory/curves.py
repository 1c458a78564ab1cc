"""The asymptotic errors over arrays of ratios."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from iclab._description.experiment import Experiment, check_experiment, follows_training_length
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.records import Record
from iclab._theory.formula import Errors, errors_or_infinity, traces_at
from iclab._theory.problem import Problem, check_features
from iclab._theory.resolvent import solve_fixed_point
from iclab._theory.validity import asymptotic_warnings

MAX_POINTS = 10**7
_CHUNK_VALUES = 1 << 15  # points × directions that stay in cache


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Curve(Record):
    """The errors of `Theory` as arrays. Its warnings are those that apply to any of the points."""

    icl_error: np.ndarray
    idg_error: np.ndarray
    scalar_error: np.ndarray
    alignment_error: np.ndarray


def errors_at_points(base: Problem, size: int, problem_at: Callable[[slice], Problem]) -> Errors:
    """The errors of `size` variations on `base`, which `problem_at` builds a stretch at a time."""
    columns = np.empty((len(Errors._fields), size))
    step = max(1, _CHUNK_VALUES // len(base.directions.variances))
    for start in range(0, size, step):
        problem = problem_at(slice(start, start + step))
        point = solve_fixed_point(problem)
        columns[:, start : start + step] = errors_or_infinity(problem, point, traces_at(problem, point))
    return Errors(*columns)


def _axis(name: str, values: ArrayLike, low: float, high: float) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a number or an array of numbers, not {checks.shown(values)}"
        ) from None
    if array.size == 0 or not ((array >= low) & (array <= high)).all():
        raise InputError(f"{name} must have one value or more, all between {low:g} and {high:g}")
    return array


def curve(
    experiment: Experiment,
    *,
    alpha: ArrayLike | None = None,
    kappa: ArrayLike | None = None,
    tau: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    test_alpha: ArrayLike | None = None,
) -> Curve:
    """The asymptotic errors over arrays of α, κ, τ, λ and α′, which broadcast against each other.

    What is not given comes from `experiment`. Ratios are not rounded to whole sizes, and k0, k1 and k2
    stay those of the experiment. α′ follows `alpha` unless the experiment sets the test's length.

    >>> curve(Experiment(), tau=[0.5, 1, 4]).icl_error.round(3)
    array([0.828,   inf, 0.29 ])
    """
    base = Problem.of(check_experiment(experiment), 0.0)
    alpha = base.train.alpha if alpha is None else alpha
    if test_alpha is None:
        test_alpha = alpha if follows_training_length(experiment) else base.test.alpha
    axes = [
        _axis("alpha", alpha, 1e-12, 1e12),
        _axis("test_alpha", test_alpha, 1e-12, 1e12),
        _axis("kappa", base.kappa if kappa is None else kappa, 1e-12, np.inf),
        _axis("tau", base.tau if tau is None else tau, 1e-12, 1e18),
        _axis("ridge", ridge, 0, 1e12),
    ]
    try:
        grid = np.broadcast_arrays(*axes)
    except ValueError:
        shapes = ", ".join(str(axis.shape) for axis in axes if axis.ndim)
        raise InputError(
            f"the shapes {shapes} do not broadcast: for a grid, pass one as x[:, None]"
        ) from None
    size = checks.integer("the number of points", grid[0].size, high=MAX_POINTS)
    check_features(experiment, axes[4], axes[3] > 1)

    def problem_at(points: slice) -> Problem:
        alphas, test_alphas, kappas, taus, ridges = (axis.flat[points] for axis in grid)
        train, test = base.train._replace(alpha=alphas), base.test._replace(alpha=test_alphas)
        return base._replace(train=train, test=test, kappa=kappas, tau=taus, ridge=ridges)

    errors = errors_at_points(base, size, problem_at)
    scalar, alignment, idg, stability = (column.reshape(grid[0].shape) for column in errors)
    return Curve(
        icl_error=scalar + alignment,
        idg_error=idg,
        scalar_error=scalar,
        alignment_error=alignment,
        warnings=tuple(asymptotic_warnings(base._replace(kappa=axes[2]), stability)),
    )
