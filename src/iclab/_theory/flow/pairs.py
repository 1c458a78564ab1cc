"""This module sums the flow's errors over all pairs of its ridges, as d → ∞.

An error is quadratic in the weights. So it is Σ w_1 w_2 E_12, where E_12 is the mean
product of the residuals of two fits to one training set. Each E_12 is an error of
`limit.py`, with one factor of every square taken from each fit. See "The product of two
residuals" in docs/mathematics.md.

An array has the points of a curve first. A table of pairs then has an axis for each of
the two ridges, and one or two axes for the levels of `levels.py`.
"""

from typing import NamedTuple

import numpy as np

from iclab._support.memory import require_memory
from iclab._theory.contexts import ContextNumbers
from iclab._theory.flow.contour import WEIGHTS
from iclab._theory.flow.resolvents import flow_resolvents
from iclab._theory.geometry import Geometry
from iclab._theory.limit import LimitFormula, MeanWeights, risk_of_weights
from iclab._theory.pointwise import Pointwise, widened
from iclab._theory.problem import AttentionProblem

# The formula holds about this many complex arrays of its largest size at once.
_ARRAYS_HELD = 16
_BYTES_PER_ENTRY = 16


class FlowErrors(NamedTuple):
    """This class holds the errors at some time of training, in the limit d → ∞.

    Attributes:
        icl: The error on test prompts with fresh tasks.
        idg: The error on new training prompts with tasks from the pool.
        training_loss: The error on the training prompts themselves.
        scalar: The part of `icl` that does not depend on how the test's tasks lie.
        unlearnt: The degrees of freedom that the flow has yet to fit. For a converged
            fit, they are those that its ridge has `removed`.
    """

    icl: Pointwise
    idg: Pointwise
    training_loss: Pointwise
    scalar: Pointwise
    unlearnt: Pointwise


def flow_errors(problem: AttentionProblem, time: Pointwise) -> FlowErrors:
    """Return a problem's errors after gradient flow of this duration."""
    needed = _BYTES_PER_ENTRY * _ARRAYS_HELD * entries_of_flow(problem.geometry)
    remedy = "lower --dim, which changes the theory little at fixed ratios"
    require_memory(needed, "the theory at a training time", remedy)
    # A point that fails ends as NaN, and spoils no other.
    with np.errstate(all="ignore"):
        return _PairTables(problem, time).errors()


def entries_of_flow(geometry: Geometry) -> int:
    """Return the size of the largest array that one point of a flow needs."""
    stack_height = len(WEIGHTS) * len(geometry.level_shares)
    return max(len(WEIGHTS) * geometry.entries, stack_height**2)


class _PairTables:
    """This class holds the traces that join each pair of a flow's ridges.

    Below, the subscripts 1 and 2 name the two ridges of a pair. After the axes of the
    points, a table has the shape (ridge 1, ridge 2), then (level) if both resolvents
    are at the same level, or (level 1, level 2) if each has its own.
    """

    def __init__(self, problem: AttentionProblem, time: Pointwise) -> None:
        self._problem = problem
        self._algebra = problem.geometry.algebra
        self._resolvent = flow_resolvents(problem, time)
        self._single_fits = LimitFormula(self._resolvent)
        penalty = self._resolvent.penalty
        self._effective_ridges = np.asarray(penalty.effective_ridge)
        self._tau = widened(penalty.problem.tau, 1)
        # For one fit, the share of the prompts that it leaves unused is λ/λ̃.
        self._spare_prompts = penalty.problem.ridge / self._effective_ridges

        # U is Λ/λ̃, the ridge of each entry for λ̃ = 1.
        unit_ridge_resolvent = problem.geometry.unit_ridges * self._resolvent.matrix
        around_unit_ridge = self._at_each_level(  # tr[C̃F_1 U F_2]
            self._resolvent.with_tasks, self._algebra.transpose(unit_ridge_resolvent)
        )
        self._gain = self._pool_gain()
        self._ridge_gain = self._gain_of_second_ridge(around_unit_ridge)
        self._stability = self._pair_stability(unit_ridge_resolvent, around_unit_ridge)

    def _pool_gain(self) -> np.ndarray:
        """Return 1/(κ/(g_1 g_2) − tr[C̃F_1 C̃F_2]), with a level for each resolvent.

        The equation for g_2 and g_1 C̃F_1 = I − D_1 F_1 turn this into a form in which
        nothing cancels: g_1/(κ + tr[D_1 F_1 C̃F_2]).
        """
        resolvent = self._resolvent
        unfitted = resolvent.penalty.total * resolvent.matrix
        resolvent_with_tasks = self._algebra.transpose(resolvent.with_tasks)
        overlap = self._across_levels(unfitted, resolvent_with_tasks)
        inverse_kappa = widened(1 / self._problem.kappa, 4)
        first_g = resolvent.g[..., :, None, :, None]
        return first_g * inverse_kappa / (1 + overlap * inverse_kappa)

    def _gain_of_second_ridge(self, around_unit_ridge: np.ndarray) -> np.ndarray:
        """Return γ_12(Λ_2) at each level, given the table tr[C̃F_1 U F_2]."""
        second_ridges = self._effective_ridges[..., None, :, None]
        same_level_gain = np.diagonal(self._gain, axis1=-2, axis2=-1)
        return second_ridges * same_level_gain * around_unit_ridge

    def _pair_stability(
        self, unit_ridge_resolvent: np.ndarray, around_unit_ridge: np.ndarray
    ) -> np.ndarray:
        """Return each pair's stability, λ_2/λ̃_2 + tr[Λ_1 ⟨F_1 H F_2⟩]/τ over all rows.

        The arguments are the stack UF and the table tr[C̃F_1 U F_2].
        """
        at_levels = self._fitted_twice(unit_ridge_resolvent, around_unit_ridge)
        over_rows = at_levels @ self._problem.geometry.level_shares
        first_ridges = self._effective_ridges[..., :, None]
        second_spare = self._spare_prompts[..., None, :]
        return second_spare + first_ridges * over_rows / self._tau

    def errors(self) -> FlowErrors:
        """Sum the errors over all pairs."""
        train = self._problem.train
        test = self._problem.test
        geometry = self._problem.geometry
        weights = self._single_fits.mean_weights(train.with_new_axis())
        idg = self._idg_bias(train, weights) / self._stability
        # A training prompt's own residual is its residual as a new prompt, times λ/λ̃.
        spare = self._spare_prompts
        training_loss = idg * spare[..., :, None] * spare[..., None, :]

        in_test = self._algebra.product(
            geometry.test_features, weights.own_moving_with_tasks
        )
        level_pairs = self._across_levels(in_test, weights.own_moving)
        risk = risk_of_weights(
            geometry,
            test,
            matrix=np.einsum("n,...nij->...ij", WEIGHTS, weights.matrix).real,
            a=(weights.a @ WEIGHTS).real,
            feature_spread=self._spread(geometry.test_features, level_pairs, idg),
            task_spread=self._spread(geometry.test_tasks, level_pairs, idg),
        )
        return FlowErrors(
            icl=risk.total,
            # Rounding can take these two below a true 0.
            idg=np.maximum(_sum_over_pairs(idg), 0.0),
            training_loss=np.maximum(_sum_over_pairs(training_loss), 0.0),
            scalar=risk.scalar,
            unlearnt=(self._resolvent.freedom.removed @ WEIGHTS).real,
        )

    def _idg_bias(self, train: ContextNumbers, weights: MeanWeights) -> np.ndarray:
        """Return each pair's mean product of residuals, if prompts were endless.

        The second fit is stationary, which reduces this to its own explained variance
        and its penalty on the product of the two fits' weights.
        """
        algebra = self._algebra
        precisions = self._problem.geometry.precisions
        weighted = precisions * algebra.transpose(precisions) * weights.matrix
        second_ridges = self._effective_ridges[..., None, :]
        on_mean = second_ridges * algebra.gram(weighted, weights.matrix)
        moved = self._at_each_level(weights.own_moving_with_tasks, weights.moving)
        on_spread = (self._ridge_gain * moved).sum(-1)
        unexplained = widened(train.label_variance, 1) - weights.explained
        return np.asarray(unexplained)[..., None, :] - (on_mean + on_spread)

    def _spread(
        self, moment: np.ndarray, level_pairs: np.ndarray, idg: np.ndarray
    ) -> np.ndarray:
        """Return what chance in the pool and the prompts adds to tr[P G S Gᵀ].

        `moment` is S. The two terms are the last two lines of step 5 of "The limit".
        """
        geometry = self._problem.geometry
        with_moment = self._algebra.product(self._resolvent.matrix, moment)
        sandwiched = self._across_levels(self._resolvent.with_tasks, with_moment)
        over_pools = (self._gain * sandwiched * level_pairs).sum((-2, -1))

        same_level = np.diagonal(sandwiched, axis1=-2, axis2=-1)
        test_shares = self._algebra.trace(geometry.row_weights * geometry.test_features)
        per_prompt = self._fitted_twice(with_moment, same_level) @ test_shares
        return _sum_over_pairs(over_pools + idg * per_prompt / self._tau)

    def _fitted_twice(
        self, with_matrix: np.ndarray, sandwiched: np.ndarray
    ) -> np.ndarray:
        """Return tr[A ⟨F_1 (R + σ0) F_2⟩] at each level, for the pool's covariance R.

        The arguments are the stack FA and the table tr[C̃F_1 A F_2]. The mean is
        F_1 (σ0 + (g_2 − γ_12(Λ_2)) C̃) F_2, in which nothing cancels.
        """
        resolvent = self._resolvent
        sigma0 = widened(self._problem.train.sigma0, 3)
        by_noise = sigma0 * self._at_each_level(with_matrix, resolvent.matrix)
        net_g = resolvent.g[..., None, :, :] - self._ridge_gain
        return by_noise + net_g * sandwiched

    def _at_each_level(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return tr[A Bᵀ] for each pair of ridges, with both at the same level."""
        table = self._algebra.gram(first.swapaxes(-4, -3), second.swapaxes(-4, -3))
        return np.moveaxis(table, -3, -1)

    def _across_levels(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return tr[A Bᵀ] for each pair of ridges and each pair of levels."""
        ridges, levels = first.shape[-4:-2]
        table = self._algebra.gram(_as_one_stack(first), _as_one_stack(second))
        table = table.reshape(*table.shape[:-2], ridges, levels, ridges, levels)
        return table.swapaxes(-3, -2)


def _as_one_stack(matrices: np.ndarray) -> np.ndarray:
    """Join the axes of ridges and levels."""
    return matrices.reshape(*matrices.shape[:-4], -1, *matrices.shape[-2:])


def _sum_over_pairs(table: np.ndarray) -> np.ndarray:
    """Return Σ w_1 w_2 E_12. It is real, since the ridges come in conjugate pairs."""
    return (table @ WEIGHTS @ WEIGHTS).real
