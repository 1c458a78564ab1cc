"""This module gives the errors of reduced linear attention in the limit d → ∞.

It computes steps 3 to 5 of "The limit" in docs/mathematics.md, from the
resolvents of `fixed_point.py`. Row i of the mean of the weights G is that of

    a I + β F  =  a g C̃F + b F,        where β = b − a D.

The errors are plain arithmetic on the resolvents, which lets `_design.gradient`
differentiate this very code.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.contexts import ContextNumbers
from iclab._theory.fixed_point import Resolvent
from iclab._theory.geometry import Geometry
from iclab._theory.pointwise import Pointwise, choose, widened


class LimitErrors(NamedTuple):
    """This class holds the errors in the limit, and the parts that make them up.

    Attributes:
        icl: The error on test prompts with fresh tasks.
        idg: The error on training prompts with tasks from the pool.
        training_loss: The error on the training prompts themselves.
        scalar: The part of `icl` that does not depend on how the test's tasks lie.
        icl_bias: The first two lines of step 5, which are `icl` without the variance
            that the chance choice of n prompts causes.
        idg_bias: The numerator of step 4, which is `idg` without that variance.
        variance_gain: That variance in the test, over `idg`.
        stability: 1 − df2/τ. It is 0 at the interpolation peak, where `icl`, `idg`
            and `scalar` mean nothing.
    """

    icl: Pointwise
    idg: Pointwise
    training_loss: Pointwise
    scalar: Pointwise
    icl_bias: Pointwise
    idg_bias: Pointwise
    variance_gain: Pointwise
    stability: Pointwise

    def or_infinity(self) -> "LimitErrors":
        """Return these errors, with infinity for those that diverge at the peak."""
        is_stable = self.stability > 0
        # This error is a difference, which rounding can take below a true 0.
        idg = np.maximum(self.idg, 0.0)
        return self._replace(
            icl=choose(is_stable, self.icl, np.inf),
            idg=choose(is_stable, idg, np.inf),
            training_loss=np.maximum(self.training_loss, 0.0),
            scalar=choose(is_stable, self.scalar, np.inf),
        )


class _TestMoment(NamedTuple):
    """This class says how chance in training adds to tr[P G S Gᵀ], for S = P or W.

    Attributes:
        pool_gains: γ_mn(S) for each pair of levels, through which the pool adds.
        per_prompt: What the choice of n prompts adds, over the IDG error.
    """

    pool_gains: np.ndarray
    per_prompt: np.ndarray


class MeanWeights(NamedTuple):
    """This class holds the mean of G over training sets.

    Attributes:
        a: The coefficient of the identity.
        b: The coefficient for which β = b − a D.
        matrix: The mean of G.
        moving: βF at each level, which is the part of G that moves with the pool.
        own_moving: βF, with each row weighted by its share in that level.
        own_moving_with_tasks: The same, times C̃.
        explained: h + φ0 t, the mean product of a training label and its prediction.
    """

    a: Pointwise
    b: Pointwise
    matrix: np.ndarray
    moving: np.ndarray
    own_moving: np.ndarray
    own_moving_with_tasks: np.ndarray
    explained: Pointwise


class LimitFormula:
    """This class gives the errors of a solved problem, for any kind of query.

    It computes once whatever does not depend on the queries, and `errors` does the
    rest.
    """

    def __init__(self, resolvent: Resolvent) -> None:
        penalty = resolvent.penalty
        geometry = penalty.problem.geometry
        algebra = geometry.algebra
        self._resolvent = resolvent
        self._problem = penalty.problem
        self._algebra = algebra

        # The mean of G is a times the first of these matrices, plus b times the second.
        self._a_matrix = geometry.own_rows(
            widened(resolvent.g, 2) * resolvent.with_tasks
        )
        self._b_matrix = geometry.own_rows(resolvent.matrix)

        # Its traces are t = a r1 + b M and, with the pool's R, h = a r2 + b r1.
        unfitted = penalty.total * resolvent.matrix  # DF = I − g C̃F
        lost_to_pool = geometry.own_rows(widened(resolvent.lost, 2) * unfitted)
        tasks = penalty.tasks[..., 0, :, :]
        self._m = algebra.trace(self._b_matrix)
        self._r1 = algebra.trace(self._a_matrix)
        self._r2 = algebra.inner(self._a_matrix + lost_to_pool, tasks)

        # This is 1/(κ/(g_m g_n) − tr[C̃F_m C̃F_n]), written free of cancellation.
        inverse_kappa = widened(penalty.inverse_kappa, 1)
        overlap = algebra.gram(unfitted, algebra.transpose(resolvent.with_tasks))
        gain = widened(resolvent.g, 1) * inverse_kappa / (1 + overlap * inverse_kappa)
        # This is the sum of P_ii/d over the rows that each level stands for.
        test_shares = algebra.trace(geometry.row_weights * geometry.test_features)
        self._features = self._test_moment(geometry.test_features, gain, test_shares)
        self._tasks = self._test_moment(geometry.test_tasks, gain, test_shares)

    def errors(self, train: ContextNumbers, test: ContextNumbers) -> LimitErrors:
        """Return the errors for the problem's contexts, whose queries may differ."""
        algebra = self._algebra
        geometry = self._problem.geometry
        weights = self.mean_weights(train)
        idg_bias = self._idg_bias(train, weights)
        stability = self._resolvent.stability
        effective_ridge = self._resolvent.penalty.effective_ridge
        at_peak = (self._problem.margin == 0) & (effective_ridge == 0)
        idg = idg_bias / choose(at_peak, 1.0, stability)

        # The second line of step 5 is the spread of the weights over pools.
        in_test = algebra.product(geometry.test_features, weights.own_moving_with_tasks)
        level_pairs = algebra.gram(in_test, weights.own_moving)
        bias = risk_of_weights(
            geometry,
            test,
            matrix=weights.matrix,
            a=weights.a,
            feature_spread=(self._features.pool_gains * level_pairs).sum((-2, -1)),
            task_spread=(self._tasks.pool_gains * level_pairs).sum((-2, -1)),
        )

        gain_by_noise = test.sigma0 * self._features.per_prompt
        variance_gain = gain_by_noise + test.linear_share * self._tasks.per_prompt
        # A training prompt's residual is its residual as a new prompt, times this.
        shrinkage = self._resolvent.spare_prompts
        return LimitErrors(
            icl=bias.total + idg * variance_gain,
            idg=idg,
            training_loss=idg * shrinkage**2,
            scalar=bias.scalar + idg * gain_by_noise,
            icl_bias=bias.total,
            idg_bias=idg_bias,
            variance_gain=variance_gain,
            stability=stability,
        )

    def _test_moment(
        self, matrix: np.ndarray, gain: np.ndarray, test_shares: np.ndarray
    ) -> _TestMoment:
        """Return the factors of the last two lines of step 5, for S = `matrix`."""
        resolvent = self._resolvent
        algebra = self._algebra
        with_resolvent = algebra.product(resolvent.matrix, matrix)
        # F − ⟨FΛF⟩ is F (σ0 + (g − γ(Λ)) C̃) F, in which nothing cancels.
        sigma0 = widened(self._problem.train.sigma0, 1)
        by_noise = sigma0 * algebra.inner(with_resolvent, resolvent.matrix)
        net_g = resolvent.g - resolvent.ridge_gain
        by_tasks = net_g * algebra.inner(with_resolvent, resolvent.with_tasks)
        return _TestMoment(
            pool_gains=gain * algebra.gram(resolvent.with_tasks, with_resolvent),
            per_prompt=(by_noise + by_tasks) @ test_shares / self._problem.tau,
        )

    def _coefficients(self, train: ContextNumbers) -> tuple[Pointwise, Pointwise]:
        """Return the a and b of step 3, where a = 1 − φ2 t and b = φ0 − φ1 t − φ2 h.

        With t and h written out, these are two linear equations:

            diagonal·a + φ2 M b = 1        lower·a + (diagonal + φ1 M) b = φ0.
        """
        m = self._m
        phi0 = train.phi0
        phi1 = train.phi1
        phi2 = train.phi2
        diagonal = 1 + phi2 * self._r1
        lower = phi1 * self._r1 + phi2 * self._r2
        determinant = diagonal * (diagonal + phi1 * m) - phi2 * m * lower
        a = (diagonal + (phi1 - phi2 * phi0) * m) / determinant
        b = (diagonal * phi0 - lower) / determinant
        return a, b

    def mean_weights(self, train: ContextNumbers) -> MeanWeights:
        """Return the mean weights of step 3."""
        penalty = self._resolvent.penalty
        a, b = self._coefficients(train)
        beta = widened(b, 3) - widened(a, 3) * penalty.total
        moving = beta * self._resolvent.matrix
        own_moving = self._problem.geometry.row_weights * moving
        t = a * self._r1 + b * self._m
        h = a * self._r2 + b * self._r1
        return MeanWeights(
            a=a,
            b=b,
            matrix=widened(a, 2) * self._a_matrix + widened(b, 2) * self._b_matrix,
            moving=moving,
            own_moving=own_moving,
            own_moving_with_tasks=self._algebra.product(own_moving, penalty.tasks),
            explained=h + train.phi0 * t,
        )

    def _idg_bias(self, train: ContextNumbers, weights: MeanWeights) -> Pointwise:
        """Return the least penalised risk of step 4, without its penalty."""
        algebra = self._algebra
        effective_ridge = self._resolvent.penalty.effective_ridge
        precisions = self._problem.geometry.precisions

        # The entry (i, j) of G pays the penalty λ̃/(s_i s_j) on its mean square.
        weighted = precisions * algebra.transpose(precisions) * weights.matrix
        on_mean = effective_ridge * algebra.inner(weighted, weights.matrix)
        moved = algebra.inner(weights.own_moving_with_tasks, weights.moving)
        on_spread = (self._resolvent.ridge_gain * moved).sum(-1)
        return train.label_variance - weights.explained - (on_mean + on_spread)


class WeightsRisk(NamedTuple):
    """This class holds a risk on the test, and the part that is called `scalar`."""

    total: Pointwise
    scalar: Pointwise


def risk_of_weights(
    geometry: Geometry,
    test: ContextNumbers,
    matrix: np.ndarray,
    a: Pointwise,
    feature_spread: Pointwise,
    task_spread: Pointwise,
) -> WeightsRisk:
    """Return the risk on the test of weights G that are spread around their mean.

    This is step 5. Its S = W + σ0′P splits the risk between the task and the noise.

    Args:
        geometry: The covariances.
        test: The numbers of the test prompts.
        matrix: The mean of G.
        a: The coefficient of the identity in that mean.
        feature_spread: What the spread of G adds to tr[P G P Gᵀ].
        task_spread: What it adds to tr[P G W Gᵀ].
    """
    algebra = geometry.algebra
    in_test = algebra.product(geometry.test_features, matrix)

    def square_of_mean(moment: np.ndarray) -> Pointwise:
        return algebra.inner(in_test, algebra.product(matrix, moment))

    with_features = square_of_mean(geometry.test_features) + feature_spread
    with_tasks = square_of_mean(geometry.test_tasks) + task_spread
    t = algebra.trace(in_test)
    h = test.linear_share * algebra.inner(matrix, geometry.test_tasks)
    by_query = t * (test.phi1 * t - 2 * test.phi0)
    by_noise = test.noise + test.sigma0 * with_features + by_query
    by_task = test.signal - 2 * h * (1 - test.phi2 * t)
    by_task_size = test.signal * ((a - 1) ** 2 + 2 * test.phi2 * t * a)
    return WeightsRisk(
        total=by_noise + by_task + test.linear_share * with_tasks,
        scalar=by_noise + by_task_size,
    )


def errors_at(resolvent: Resolvent) -> LimitErrors:
    """Return the errors of the problem that these resolvents solve."""
    problem = resolvent.penalty.problem
    return LimitFormula(resolvent).errors(problem.train, problem.test)
