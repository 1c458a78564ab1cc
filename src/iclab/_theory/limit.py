"""The ICL and IDG errors of reduced linear attention as d grows without bound, and where they are poor.

First come the resolvents of the pool's covariance, and the effective ridge at which they are taken. Both
equations are concave and increasing, so Newton's method from below rises to the root. The errors are then
plain arithmetic on the resolvents, which lets `_design.gradient` differentiate this very code.
docs/mathematics.md derives them.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from iclab._support.errors import ComputationError
from iclab._support.records import Caveat, CodedText
from iclab._theory.geometry import Values, widened
from iclab._theory.problem import ContextNumbers, Problem

CONCENTRATED = Caveat(
    "concentrated-context",
    "A context holds too few independent tokens for the theory.",
    "Drop `--no-finite-size`, or simulate.",
)
FEW_DIRECTIONS = Caveat(
    "few-directions",
    "The tasks span too few directions for the asymptotic theory.",
    "Drop `--no-finite-size`, or simulate.",
)
SMALL_POOL = Caveat(
    "small-pool",
    "The pool has too few tasks for the asymptotic theory.",
    "Drop `--no-finite-size`, or simulate.",
)
DIVERGES = Caveat(
    "diverges",
    "The error is infinite: the fit sits on its interpolation peak, with no ridge.",
    "Give a `--ridge`, or move away from the peak.",
)
NEAR_PEAK = Caveat(
    "near-peak",
    "The fit is near its interpolation peak, where the asymptotic theory is poor.",
    "Give a `--ridge`, or drop `--no-finite-size`.",
)
UNDEFINED = Caveat(
    "undefined-measure",
    "A measure of alignment is infinite or undefined for these covariances.",
    "Use the other measures.",
)

CHECK = "Check with `iclab simulate`"
_FEW_DIRECTIONS = 8 + 1e-9
_MAX_STEPS = 300
_LAST_STEP = (
    1e-7  # convergence is quadratic, so the error after such a step is rounding
)
_ROUGH_STEP = (
    1e-2  # after such a step in g, a linear correction serves until λ̃ is close too
)
_PATIENCE = 25  # after so many steps, one that goes down is rounding


class Penalty:
    """What the noise and an effective ridge λ̃ add to C̃ at each level: Λ = (λ̃/s) Σ⁻¹ and D = σ0 + Λ."""

    def __init__(self, problem: Problem, effective_ridge: Values) -> None:
        self.problem, self.effective_ridge = problem, effective_ridge
        self.tasks = (
            widened(problem.train.linear_share, 3) * problem.geometry.tasks[None]
        )
        self.inverse_kappa = widened(1 / problem.kappa, 1)
        self.ridges = widened(effective_ridge, 3) * problem.geometry.unit_ridges
        self.total = widened(problem.train.sigma0, 3) + self.ridges


class Resolvent:
    """F = (g C̃ + D)⁻¹ at each level, for a trial g. The pool fixes g by 1/g = 1 + tr[C̃F]/κ.

    The mean of FAF over pools is F (A + γ(A) C̃) F.
    """

    def __init__(self, penalty: Penalty, g: Values) -> None:
        self.penalty, self.g = penalty, g
        self._algebra = algebra = penalty.problem.geometry.algebra
        self.matrix = algebra.inverse(
            widened(g, 2) * penalty.tasks + algebra.diagonal(penalty.total)
        )
        self.with_tasks = algebra.product(penalty.tasks, self.matrix)
        self.lost = (
            g * algebra.trace(self.with_tasks) * penalty.inverse_kappa
        )  # 1 − g, at the root
        self._slope = 1 + self._sandwiched(penalty.total) * penalty.inverse_kappa
        self.g_step = (1 - g - self.lost) / self._slope

    def _sandwiched(self, diagonal: Values) -> Values:
        """tr[C̃ F A F] for a diagonal A."""
        return self._algebra.inner(
            self.with_tasks, self.matrix * self._algebra.transpose(diagonal)
        )

    @cached_property
    def _across(self) -> Values:
        return self._sandwiched(self.penalty.ridges)

    @cached_property
    def ridge_gain(self) -> Values:
        """γ(Λ), which is also the slope of g in log λ̃."""
        return self._across * self.g * self.penalty.inverse_kappa / self._slope

    @cached_property
    def freedom(self) -> tuple[Values, Values]:
        """(r/d)² − df1 and df1 − df2, written free of cancellation."""
        problem, algebra, shrunk = (
            self.penalty.problem,
            self._algebra,
            self.penalty.ridges * self.matrix,
        )
        noise = widened(problem.train.sigma0, 1) * algebra.inner(shrunk, self.matrix)
        shares = problem.geometry.level_shares
        return algebra.trace(shrunk) @ shares, (
            (self.g - self.ridge_gain) * self._across + noise
        ) @ shares

    def ridge_condition(self) -> tuple[Values, Values]:
        """1 − df1/τ − λ/λ̃ after g's step, which is 0 at the effective ridge, and its slope in log λ̃."""
        problem, (removed, slope) = self.penalty.problem, self.freedom
        removed = removed - (self._across * self.g_step) @ problem.geometry.level_shares
        ratio = problem.ridge / self.penalty.effective_ridge
        return (
            problem.margin + removed / problem.tau - ratio,
            slope / problem.tau + ratio,
        )


def _is_last(step: Values, tolerance: Values, count: int) -> Values:
    return (abs(step) if count < _PATIENCE else step) <= tolerance


def _near_root(penalty: Penalty, g: Values, tolerance: float) -> Resolvent:
    """The resolvents at a g whose next step is under `tolerance` times g."""
    settled: Values = False
    for count in range(_MAX_STEPS):
        found = Resolvent(penalty, g)
        g = g + found.g_step
        if (settled := settled | _is_last(found.g_step, tolerance * g, count)).all():
            return found
    raise ComputationError(
        "the pool's resolvent did not converge: use `iclab simulate` for these settings"
    )


def _least_g(penalty: Penalty) -> Values:
    return np.maximum(0, 1 - penalty.inverse_kappa) + np.zeros(penalty.total.shape[:-2])


def resolvent_at(
    problem: Problem, effective_ridge: Values, g: Values | None = None
) -> Resolvent:
    """With the pool's g, sought from the given one, which must lie below it or close."""
    penalty = Penalty(problem, effective_ridge)
    found = _near_root(penalty, _least_g(penalty) if g is None else g, _LAST_STEP)
    return (
        found
        if (abs(found.g_step) <= 1e-14 * found.g).all()
        else Resolvent(penalty, found.g + found.g_step)
    )


def _ridge_from_below(start: Resolvent) -> Values:
    """df1 is convex in λ̃, so the root with df1 replaced by its tangent at 0 lies below λ̃."""
    problem, geometry = start.penalty.problem, start.penalty.problem.geometry
    slope = (
        geometry.algebra.trace(geometry.unit_ridges * start.matrix)
        @ geometry.level_shares
        / problem.tau
    )
    margin = problem.margin
    span = np.hypot(margin, 2 * np.sqrt(slope * problem.ridge)) + abs(margin)
    beyond = margin > 0
    return np.where(beyond, 2 * problem.ridge, span) / np.where(beyond, span, 2 * slope)


def solve_fixed_point(problem: Problem) -> Resolvent:
    """The resolvents at the root λ̃ of λ̃ (1 − df1/τ) = λ. Without a ridge, λ̃ is 0 for τ ≥ (r/d)²."""
    penalty = Penalty(problem, 0.0)
    found = _near_root(penalty, _least_g(penalty), _ROUGH_STEP)
    effective, g = _ridge_from_below(found), found.g + found.g_step
    if not (active := effective > 1e-200).any():
        return resolvent_at(problem, 0.0, g)
    trial, settled = (
        np.where(active, np.maximum(effective, problem.ridge), 1e-200)[()],
        ~active,
    )
    for count in range(_MAX_STEPS):
        found = _near_root(Penalty(problem, trial), g, _ROUGH_STEP)
        excess, slope = found.ridge_condition()
        step = np.maximum(-excess / (slope + settled), -0.5) * ~settled
        g = found.g + found.g_step + found.ridge_gain * widened(step / (1 + step), 1)
        in_g = _is_last(found.g_step, _LAST_STEP * g, count).all(axis=-1)
        trial, settled = (
            trial * (1 + step),
            settled | (in_g & _is_last(step, _LAST_STEP, count)),
        )
        if settled.all():
            return resolvent_at(problem, trial * active, g)
    raise ComputationError(
        "the effective ridge was not found: use `iclab simulate` for these settings"
    )


def increasing_root(
    function: Callable[[Values], Values],
    start: Values,
    tolerance: float,
    wanted: Values = True,
) -> Values:
    """The root of an increasing function that is nearest to `start`, or NaN if none lies within 250.

    A bracket widens from `start`, and the Illinois method closes it until a step is under `tolerance`. Points
    that are not `wanted` stay at `start`.

    With `scipy.optimize.elementwise` a point takes 1.7 times as long, and its import doubles the time of the
    command.
    """
    at_near = function(start)
    near = far = start + np.zeros_like(at_near)
    at_far, searching = at_near, wanted & (at_near != 0)
    for width in 0.25 * 2.0 ** np.arange(10):
        if not searching.any():
            break
        near, at_near = (
            np.where(searching, far, near),
            np.where(searching, at_far, at_near),
        )
        far = np.where(searching, far - width * np.where(at_far > 0, 1, -1), far)
        at_far = function(far)
        searching = searching & ~(np.sign(at_far) * np.sign(at_near) <= 0)
    closing = wanted & ~searching & (at_far != 0)
    for _ in range(200):
        if not closing.any():
            break
        secant = at_far * (far - near) / np.where(closing, at_far - at_near, 1)
        step = np.where(
            closing, np.where(np.isfinite(secant), secant, (far - near) / 2), 0
        )
        at_new = function(far - step)
        crossed = np.sign(at_new) != np.sign(at_far)
        near, at_near = (
            np.where(crossed, far, near),
            np.where(crossed, at_far, at_near / 2),
        )
        far, at_far = far - step, at_new
        closing = closing & (np.abs(step) > tolerance) & (at_far != 0)
    return np.where(searching | closing, np.nan, far)


class Errors(NamedTuple):
    """`scalar` is a part of `icl`, and so is `variance`, which the choice of n prompts causes.

    `stability`, 1 − df2/τ, falls to 0 at the interpolation peak, where the rest mean nothing.
    """

    icl: Values
    idg: Values
    scalar: Values
    variance: Values
    stability: Values

    def or_infinity(self) -> "Errors":
        finite = self.stability > 0
        icl, idg, scalar, variance = (
            np.where(finite, value, np.inf)[()] for value in self[:4]
        )
        return Errors(icl, idg, scalar, variance, self.stability)


class Scored(NamedTuple):
    """A matrix S under tr[P G S Gᵀ], with how chance in the training set shows there.

    Attributes:
        pool_gains: γ_mn(S), for each pair of levels.
        per_prompt: What the choice of n prompts adds, over e_IDG.
    """

    matrix: Values
    pool_gains: Values
    per_prompt: Values


class Formula:
    """What does not depend on the queries is computed once, and `errors` does the rest.

    Row i of the mean of G is that of a I + β F, with β = b − a D, which is also a g C̃F + b F.
    """

    def __init__(self, resolvent: Resolvent) -> None:
        penalty, geometry = resolvent.penalty, resolvent.penalty.problem.geometry
        self._resolvent, self._problem, self._algebra = (
            resolvent,
            penalty.problem,
            geometry.algebra,
        )
        shrunk = penalty.total * resolvent.matrix
        self._along_a = geometry.own_rows(
            widened(resolvent.g, 2) * resolvent.with_tasks
        )
        self._along_b = geometry.own_rows(resolvent.matrix)
        unseen = geometry.own_rows(widened(resolvent.lost, 2) * shrunk)
        self._m, self._r1 = (
            self._algebra.trace(self._along_b),
            self._algebra.trace(self._along_a),
        )
        self._r2 = self._algebra.inner(
            self._along_a + unseen, penalty.tasks[..., 0, :, :]
        )
        self._stability = (
            self._problem.margin + sum(resolvent.freedom) / self._problem.tau
        )

        inverse_kappa = widened(penalty.inverse_kappa, 1)
        overlap = self._algebra.gram(
            shrunk, self._algebra.transpose(resolvent.with_tasks)
        )
        gain = widened(resolvent.g, 1) * inverse_kappa / (1 + overlap * inverse_kappa)
        rows = self._algebra.trace(geometry.row_weights * geometry.test_features)
        self._features, self._tasks = (
            self._scored(matrix, gain, rows)
            for matrix in (geometry.test_features, geometry.test_tasks)
        )

    def _scored(self, matrix: Values, gain: Values, rows: np.ndarray) -> Scored:
        resolvent, algebra = self._resolvent, self._algebra
        seen = algebra.product(resolvent.matrix, matrix)
        by_noise = widened(self._problem.train.sigma0, 1) * algebra.inner(
            seen, resolvent.matrix
        )
        by_tasks = (resolvent.g - resolvent.ridge_gain) * algebra.inner(
            seen, resolvent.with_tasks
        )
        per_prompt = (by_noise + by_tasks) @ rows / self._problem.tau
        return Scored(
            matrix, gain * algebra.gram(resolvent.with_tasks, seen), per_prompt
        )

    def _coefficients(self, train: ContextNumbers) -> tuple[Values, Values]:
        """a = 1 − φ2 t and b = φ0 − φ1 t − φ2 h, where t = a r1 + b m and h = a r2 + b r1."""
        m, phi0, phi1, phi2 = self._m, train.phi0, train.phi1, train.phi2
        diagonal, lower = 1 + phi2 * self._r1, phi1 * self._r1 + phi2 * self._r2
        determinant = diagonal * (diagonal + phi1 * m) - phi2 * m * lower
        return (diagonal + (phi1 - phi2 * phi0) * m) / determinant, (
            diagonal * phi0 - lower
        ) / determinant

    def errors(self, train: ContextNumbers, test: ContextNumbers) -> Errors:
        """The contexts are the problem's, or differ from those only in their queries."""
        resolvent, penalty, algebra = (
            self._resolvent,
            self._resolvent.penalty,
            self._algebra,
        )
        geometry, (a, b) = self._problem.geometry, self._coefficients(train)
        weights = widened(a, 2) * self._along_a + widened(b, 2) * self._along_b
        moving = (
            widened(b, 3) - widened(a, 3) * penalty.total
        ) * resolvent.matrix  # βF: the pool moves it
        own_moving = geometry.row_weights * moving
        with_tasks = algebra.product(own_moving, penalty.tasks)

        metric = geometry.precisions * algebra.transpose(geometry.precisions)
        paid = penalty.effective_ridge * algebra.inner(metric * weights, weights)
        paid = paid + (resolvent.ridge_gain * algebra.inner(with_tasks, moving)).sum(-1)
        explained = (
            a * self._r2 + b * self._r1 + train.phi0 * (a * self._r1 + b * self._m)
        )
        at_peak = (self._problem.margin == 0) & (penalty.effective_ridge == 0)
        idg = (train.label_variance - explained - paid) / (self._stability + at_peak)

        seen = algebra.product(geometry.test_features, weights)
        pairs = algebra.gram(
            algebra.product(geometry.test_features, with_tasks), own_moving
        )
        (
            by_noise,
            by_task,
        ) = (  # the mean of tr[P G S Gᵀ] over training sets, for S = P and S = W
            algebra.inner(seen, algebra.product(weights, each.matrix))
            + (each.pool_gains * pairs).sum((-2, -1))
            + idg * each.per_prompt
            for each in (self._features, self._tasks)
        )
        t, h = (
            algebra.trace(seen),
            test.linear_share * algebra.inner(weights, geometry.test_tasks),
        )
        noise = (
            test.noise + test.sigma0 * by_noise + t * (test.phi1 * t - 2 * test.phi0)
        )
        task = test.signal + 2 * h * (test.phi2 * t - 1) + test.linear_share * by_task
        scalar = noise + test.signal * ((a - 1) ** 2 + 2 * test.phi2 * t * a)
        variance = idg * (
            test.sigma0 * self._features.per_prompt
            + test.linear_share * self._tasks.per_prompt
        )
        return Errors(noise + task, idg, scalar, variance, self._stability)


def errors_at(resolvent: Resolvent) -> Errors:
    problem = resolvent.penalty.problem
    return Formula(resolvent).errors(problem.train, problem.test)


class Finding(NamedTuple):
    """A warning, and the points that it applies to. Its numbers are those of the worst."""

    warning: CodedText
    where: Values


def anywhere(where: Values) -> bool:
    return bool(where.any() if isinstance(where, np.ndarray) else where)


def _rank_findings(problem: Problem) -> list[Finding]:
    train, test = problem.effective_ranks
    if train <= _FEW_DIRECTIONS:
        where: Values = True
        cause = f"the training tasks span few directions (effective rank Tr(C)²/Tr(C²) = {train:.3g}, at most 8)"
    elif test <= _FEW_DIRECTIONS and anywhere(
        where := test * problem.kappa * problem.dim < 64
    ):
        # Such tasks vary much in length, which adds about 2/(rank · k) through the weight on yᵀy.
        cause = f"the test tasks span few directions (effective rank {test:.3g}) and the pool is small"
    else:
        return []
    return [
        Finding(
            FEW_DIRECTIONS(f"{cause}, so the theory tends to be too low. {CHECK}"),
            where,
        )
    ]


def _peak_findings(problem: Problem, stability: Values) -> list[Finding]:
    findings = []
    if anywhere(where := stability <= 0):
        text = (
            f"the error diverges at τ = {problem.peak:g} without a ridge: "
            "give --ridge above 0, or another --tau"
        )
        findings.append(Finding(DIVERGES(text), where))
    if anywhere(
        where := (stability > 0) & (stability <= min(0.25, 12 / problem.geometry.rank))
    ):
        text = (
            f"τ is near the interpolation peak at {problem.peak:g} with little or no ridge, where the theory "
            f"is poor at finite d. {CHECK}"
        )
        findings.append(Finding(NEAR_PEAK(text), where))
    return findings


def asymptotic_findings(problem: Problem, stability: Values) -> list[Finding]:
    findings = []
    ratios = {
        "training": problem.train.concentration,
        "test": problem.test.concentration,
    }
    if anywhere(where := (worst := np.maximum(*ratios.values())) > 0.25):
        over = " and ".join(
            name for name, ratio in ratios.items() if anywhere(ratio > 0.25)
        )
        text = (
            f"the concentration ratio of the {over} prompts is {np.max(worst):.2f}, over 0.25: a context "
            f"holds too few independent tokens for the theory. {CHECK}"
        )
        findings.append(Finding(CONCENTRATED(text), where))
    findings += _rank_findings(problem)
    if anywhere(where := (n_tasks := problem.kappa * problem.dim) < 8 - 1e-9):
        text = f"a pool of {np.min(n_tasks):.3g} tasks, under 8, is too small for the theory. {CHECK}"
        findings.append(Finding(SMALL_POOL(text), where))
    return findings + _peak_findings(problem, stability)
