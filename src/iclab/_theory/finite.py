"""The errors of reduced linear attention at the stated d, and the size of what the correction neglects."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab._support.records import Caveat
from iclab._theory.fluctuations import (
    Fluctuations,
    Form,
    PoolSpectrum,
    QuadraticRisk,
    WhiteProblem,
    flat,
)
from iclab._theory.geometry import Commuting, Geometry, Values, isotropic
from iclab._theory.limit import (
    CHECK,
    DIVERGES,
    Errors,
    Finding,
    Resolvent,
    anywhere,
    errors_at,
    increasing_root,
    resolvent_at,
)
from iclab._theory.problem import Problem

ROUGH = Caveat(
    "rough-correction",
    "What the finite-size correction neglects may exceed 3% of the error.",
    "Use `simulate`, or `evaluate` for a baseline.",
)
NO_CORRECTION = Caveat(
    "no-correction",
    "The finite-size correction has no solution at some points of a curve.",
    "Simulate those points.",
)

TOLERATED = 0.03


class Expansion(NamedTuple):
    """Steps 1 to 3 for one problem."""

    problem: WhiteProblem
    pool: PoolSpectrum
    train: QuadraticRisk
    test: QuadraticRisk
    fluctuations: Fluctuations

    @classmethod
    def of(cls, problem: WhiteProblem) -> "Expansion":
        pool, centring = (
            PoolSpectrum(problem),
            problem.centring(problem.effective_ridge) / problem.n_tasks,
        )
        train = QuadraticRisk(pool, pool.nodes, problem.train, problem.dim, centring)
        test = QuadraticRisk(pool, pool.test, problem.test, problem.dim, 0.0)
        return cls(problem, pool, train, test, Fluctuations(problem, pool))


# Step 4: the effective ridge, given that prompts differ in leverage.


_LEVELS = 12


def _mean_inverse(share: Values, variance: Values) -> Values:
    """E 1/(1 − p + p g) for a gamma variable g of mean 1, from a continued fraction that is cut short."""
    floor, step, tail = 1 - share, share * variance, 1.0
    for level in range(_LEVELS, 0, -1):
        tail = 1 + level * step / (floor + (share + level * step) / tail)
    return 1 / (floor + share / tail)


class Weighting(NamedTuple):
    """Means of ω = 1/(1 + ηδ), the weight of a prompt whose leverage is s = 1 + δ times the mean."""

    eta: Values
    lost: Values  # −E ωδ/v
    total: Values  # N = E ωs
    square: Values  # E ω²
    square_slope: Values  # E ω²δ/v
    square_curve: Values  # E ω²δ²/v

    def mean_square(self, power: int, variance: Values) -> Values:
        """E ω²s or E ω²s²."""
        return self.square + variance * (
            power * self.square_slope + (power - 1) * self.square_curve
        )


class LeverageLaw(NamedTuple):
    """The law of s, on three points that have its variance v, its third moment and the mean of 1/s.

    Then E ω = 1 + η² v/(1 + ηb − η²c), where b = E δ³/v.
    """

    variance: Values
    b: Values
    c: Values

    @classmethod
    def of(cls, variance: Values, by_labels: Values, share: Values) -> "LeverageLaw":
        """s = g (1 − p + p g′) for gamma variables g and g′. The second factor is the labels'."""
        other = (variance - by_labels) / (1 + by_labels)
        cube = (
            (1 + other)
            * (1 + 2 * other)
            * (1 + 3 * by_labels + 2 * by_labels**2 / share)
        )
        inverse = _mean_inverse(1.0, other) * _mean_inverse(share, by_labels / share**2)
        b = (cube - 1) / variance - 3
        return cls(variance, b, np.maximum(1 + b - variance / (inverse - 1), variance))

    def at(self, eta: Values) -> Weighting:
        variance, b, c = self
        gain = 1 / (1 + eta * (b - eta * c))
        lost, slope = eta * gain, -eta * (2 + eta * b) * gain * gain
        total, square = (
            1 - (1 - eta) * lost * variance,
            1 + eta * variance * (lost - slope),
        )
        return Weighting(
            eta, lost, total, square, slope, (1 + eta * eta * c) * gain * gain
        )

    def fitting(self, share: Values) -> Weighting:
        """Where the degrees of freedom are this share of the prompts: ηN = `share`."""
        return self._solved(
            share,
            lambda at: (share - at.eta * at.total) / at.mean_square(1, self.variance),
        )

    def shrinking(self, ratio: Values) -> Weighting:
        """Where (1 − η) N = λ/λ̃ = `ratio`."""
        return self._solved(
            1 - ratio,
            lambda at: (
                ((1 - at.eta) * at.total - ratio) / at.mean_square(2, self.variance)
            ),
        )

    def _solved(
        self, eta: Values, newton_step: Callable[[Weighting], Values]
    ) -> Weighting:
        for _ in range(50):
            step = newton_step(at := self.at(eta))
            if not (abs(step) > 1e-13).any():
                break
            eta = np.minimum(np.maximum(eta + step, eta / 2), 1)
        return at


class Leverage:
    """At a trial λ̃: s is a prompt's leverage over the mean, and v its variance.

    F = 1/(S + λ̃)     U = ⟨S F⟩     s = [F]/U     v = cov(s, s)

    A form is taken to follow s linearly, so weighting the prompts by ω/N changes its mean by

    Δ(Q) = −(E ωδ/N) (E Q − cov(s, Q)/v)
    """

    def __init__(self, expansion: Expansion, ridge: Values, own_ridge: Values) -> None:
        problem, trace, fluctuations = (
            expansion.problem,
            expansion.pool.trace,
            expansion.fluctuations,
        )
        self._fluctuations, self.ridge, self.centring = (
            fluctuations,
            ridge,
            problem.centring(ridge),
        )
        self.resolvent = np.reciprocal(expansion.train.second_moment + ridge)
        self.fitted = fitted = expansion.train.second_moment * self.resolvent
        freedom, self.second_freedom = trace(fitted), trace(fitted * fitted)
        self._relative = relative = fluctuations.of_summary(
            self.resolvent * (1 / freedom)
        )
        self.variance = self.covariance(relative)
        self.fitted_twice = fluctuations.of_summary(fitted * self.resolvent)

        train = problem.train
        by_labels = (
            2
            / problem.dim
            * np.maximum(fluctuations.by_labels(relative, relative), 1e-100)
        )
        of_labels = (
            2 * train.y4 / (problem.dim * train.alpha**3 * train.sigma0**2)
        )  # that of yᵀKy itself
        share = train.varying * np.sqrt(by_labels / np.maximum(of_labels, by_labels))
        self.law = LeverageLaw.of(self.variance, by_labels, share)
        per_prompt = (1 + self.centring / (problem.dim * freedom)) / problem.tau
        if (ridge > 0).all():
            self.weighting = self.law.shrinking(own_ridge / ridge)
        elif (ridge == 0).all():
            self.weighting = self.law.fitting(np.minimum(per_prompt * freedom, 1))
        else:
            shrunk = self.law.shrinking(own_ridge / ridge).eta
            free = self.law.fitting(np.minimum(per_prompt * freedom, 1)).eta
            self.weighting = self.law.at(np.where(ridge == 0, free, shrunk))
        lowered = self.shift(self.second_freedom, self.fitted_twice)
        self.excess = self.weighting.eta * self.weighting.total - per_prompt * (
            freedom - lowered
        )

    def covariance(self, form: Form) -> Values:
        """cov(s, ·)."""
        return self._fluctuations.covariance(self._relative, form)

    def shift(self, mean: Values, form: Form) -> Values:
        """Δ."""
        return (
            self.weighting.lost
            / self.weighting.total
            * (self.variance * mean - self.covariance(form))
        )

    def pull(self, weights: np.ndarray) -> np.ndarray:
        """Minus half the gradient of Δ(res(G)), at the G whose risk has the gradient −2λ̃G."""
        gradient = self._fluctuations.residual_gradient(self._relative, weights)
        return (
            self.weighting.lost
            / self.weighting.total
            * (self.variance * self.ridge * weights + gradient / 2)
        )


def solve_leverage(expansion: Expansion, near: Values) -> Leverage:
    """At the root of τηN = (1 + f/(dU)) (U − Δ([S F²])) closest to `near`. It is all NaN without one."""
    problem, scale = expansion.problem, expansion.problem.train.sigma0
    ridge = problem.ridge * (problem.ridge > 1e-30 * scale)
    if not (wanted := (ridge > 0) | (problem.past_peak < 0)).any():
        return Leverage(expansion, ridge, ridge)

    def excess(log_added: Values) -> Values:
        return Leverage(expansion, ridge + np.exp(log_added), ridge).excess

    start = np.log(
        np.where(
            near > 1e-30 * scale, np.maximum(near - ridge, 1e-12 * near), 1e-3 * scale
        )
    )
    added = np.exp(increasing_root(excess, start, 1e-9, wanted & (problem.tau < 1e12)))
    return Leverage(expansion, wanted * (ridge + added), ridge)


# Step 5: the bias and the variance of the fitted G.


class Influence(NamedTuple):
    """How a prompt's squared residual shows in a risk: the form [B], for B = S′F², and u = ⟨B S⟩.

    `factor` holds all that does not depend on the residual: (1 + m′f²/(g0 d u))/(τ N² (1 + Δ([BSF])/u)²).
    The first bracket is `intercept`, since γ is a further column of weights.
    """

    form: Form
    mean: Values
    with_leverage: Values
    intercept: Values
    factor: Values


class WeightedFit:
    """The errors about G = solve(y), which the weighting moves to G̃. With Q0 = [S F²]/⟨S² F²⟩:

    bias = risk(G̃)          e = var(bias, res(G))/(1 − var(1, Q0))
    e_IDG = bias + e        e_ICL = bias′ + var′(e_IDG, res(G) + e Q0) + m′f² ⟨C D²⟩/k
    """

    def __init__(self, expansion: Expansion, leverage: Leverage) -> None:
        self.expansion, self.leverage = expansion, leverage
        problem, train, test, pool = (
            expansion.problem,
            expansion.train,
            expansion.test,
            expansion.pool,
        )
        self.solve = train.solver(leverage.ridge)
        self.weights = self.solve(train.target)
        self.loss = train(self.weights)
        self.residual = residual = expansion.fluctuations.residual(self.weights)
        # The weighting adds Δ(res(G)) to the training risk, and the mean weights follow its gradient.
        moved = self.weights + self.solve(leverage.pull(self.weights))
        unit = Form(*[part / leverage.second_freedom for part in leverage.fitted_twice])
        power = problem.test_power
        in_training, in_test = (
            self._influence(train, problem.g),
            self._influence(test, power),
        )

        bias = train(moved)
        self.stability = 1 - self._variance(in_training, 1.0, unit)
        variance = self._variance(in_training, bias, residual) / self.stability
        self.idg = bias + variance

        missed = expansion.fluctuations.missed(self.weights)
        pool_mean = (
            power
            * leverage.centring**2
            * pool.trace(pool.train * missed * missed)
            / problem.n_tasks
        )
        self.variance = self._variance(in_test, self.idg, residual.plus(variance, unit))
        test_bias = test(moved)
        self.reweighting = test_bias - test(self.weights)
        self.icl = test_bias + self.variance + pool_mean
        self.through_intercept = pool_mean + self.variance * (1 - 1 / in_test.intercept)

    def _influence(self, risk: QuadraticRisk, power: Values) -> Influence:
        (problem, pool, train, _, fluctuations), leverage = (
            self.expansion,
            self.leverage,
        )
        b = risk.second_moment * leverage.resolvent**2
        form, moved = fluctuations.of_summary(b), b * leverage.fitted
        u = pool.trace(b * train.second_moment)
        per_u = 1 / (u + (u == 0))
        shift = leverage.shift(
            pool.trace(moved * train.second_moment), fluctuations.of_summary(moved)
        )
        intercept = 1 + power * leverage.centring**2 * per_u / (problem.g * problem.dim)
        factor = intercept / (
            problem.tau * (leverage.weighting.total * (1 + shift * per_u)) ** 2
        )
        return Influence(form, u, leverage.covariance(form), intercept, factor)

    def _variance(self, influence: Influence, level: Values, residual: Form) -> Values:
        """var′(ν, Q): E[ω² Q [B]] for residuals Q of mean ν, times the influence's factor."""
        weighting, variance = self.leverage.weighting, self.leverage.variance
        with_leverage = self.leverage.covariance(residual)
        along = with_leverage * influence.with_leverage / variance
        across = (
            self.expansion.fluctuations.covariance(residual, influence.form) - along
        )
        return influence.factor * (
            level * influence.mean * weighting.square
            + (level * influence.with_leverage + influence.mean * with_leverage)
            * weighting.square_slope
            + along * weighting.square_curve
            + across * weighting.mean_square(2, variance) / (1 + variance)
        )


# Step 6: what prompts that share a task add.
#
# Each task has about n/k prompts, which fit the d numbers Γw among themselves: a small regression inside
# the large one, with an interpolation peak of its own at θ = 1. Its chance size and its own finite d add
#
#     Φ = κ/(2τd) (log(1 − θ) − θ/(1 − θ) + 2θ) − V θ/(2 (1 − θ))        θ = τ m²/κ
#
# to the log-determinant of the fit, for each prompt. m is the leverage that a prompt has through its task,
# and V the variance of the whole leverage across the pool. The training loss is the derivative of that
# log-determinant in a source ξ on the labels, and an error is the derivative of the loss in a source ξ′ on
# the test's risk. So the term is ∂²Φ/∂ξ ∂ξ′.


class Moved(NamedTuple):
    """A prompt's leverage [F]/τ + ξ w res(G), and its derivatives in ξ, in ξ′ and in both."""

    value: Form
    by_labels: Form
    by_test: Form
    by_both: Form

    def square(
        self, product: Callable[[Form, Form], np.ndarray]
    ) -> tuple[np.ndarray, ...]:
        """The same four for a symmetric bilinear function of it."""
        value, by_labels, by_test, by_both = self
        both = product(value, by_both) + product(by_labels, by_test)
        return (
            product(value, value),
            2 * product(value, by_labels),
            2 * product(value, by_test),
            2 * both,
        )


def _moved(fit: WeightedFit, risk: QuadraticRisk) -> Moved:
    """The sources scale the weight of a prompt by w, so that F = 1/(S + (λ̃ + ξ′S′)/w), where

    (1 − η) w = 1 − ⟨S F⟩/τ − ξ w risk(G)
    """
    problem, pool, train, _, fluctuations = fit.expansion
    ridge, f, weights = fit.leverage.ridge, fit.leverage.resolvent, fit.weights
    squared, loss = f * f, fit.loss
    w_labels = -loss / fit.stability
    w_test = pool.trace(train.second_moment * risk.second_moment * squared) / (
        problem.tau * fit.stability
    )
    pushed = risk.second_moment - ridge * w_test
    change = fit.solve(ridge * w_test * weights - risk.half_gradient(weights))
    mixed = (
        w_labels * squared * (risk.second_moment - 2 * ridge * (w_test + f * pushed))
    )
    loss_test = w_test * loss - 2 * ridge * pool.trace(weights * change)
    w_both = (
        -(pool.trace(train.second_moment * mixed) / problem.tau + loss_test)
        / fit.stability
    )

    value, by_labels, by_test, by_both = (
        fluctuations.of_summary(matrix * (1 / problem.tau))
        for matrix in (
            f,
            ridge * w_labels * squared,
            -squared * pushed,
            mixed + ridge * w_both * squared,
        )
    )
    intercept = fit.leverage.centring / (problem.dim * problem.tau)
    return Moved(
        value._replace(m=value.m + intercept),
        by_labels.plus(1.0, fit.residual),
        by_test,
        by_both.plus(w_test, fit.residual).plus(
            1.0, fluctuations.residual_slope(weights, change)
        ),
    )


class SharingTerm(NamedTuple):
    """`spread` is the relative variance of a task's distance from its own peak, which must be small."""

    error: np.ndarray
    spread: np.ndarray


def sharing_term(fit: WeightedFit, risk: QuadraticRisk) -> SharingTerm:
    """What is added to the error on `risk`. It is NaN from θ = 1 on."""
    problem, across_tasks, moved = (
        fit.expansion.problem,
        fit.expansion.fluctuations.across_tasks,
        _moved(fit, risk),
    )
    theta, theta_labels, theta_test, theta_both = moved.square(
        lambda a, b: problem.tau / problem.kappa * a.m * b.m
    )
    v, v_labels, v_test, v_both = moved.square(
        lambda a, b: 2 / problem.dim * across_tasks(a, b)
    )
    gain, per_prompt = (
        1 / np.where(theta < 1, 1 - theta, np.nan),
        problem.kappa / (problem.tau * problem.dim),
    )
    slope = (per_prompt * theta * (3 - 2 * theta) + v) * gain**2
    curvature = (per_prompt * (3 - theta) + 2 * v) * gain**3
    crossed = (
        v_labels * theta_test + v_test * theta_labels
    ) * gain**2 + v_both * theta * gain
    error = -(slope * theta_both + curvature * theta_labels * theta_test + crossed) / 2
    return SharingTerm(error, np.minimum(per_prompt, 1) * gain**2)


# For any other Σ or Σ′: the closest problem with white tokens, whose correction is borrowed.


def _whitened(problem: Problem) -> Geometry:
    """The same C̃, with W scaled so that the test's labels keep their variance."""
    geometry = problem.geometry
    if isinstance(geometry.algebra, Commuting):
        tasks, test_tasks = geometry.tasks[:, 0], geometry.test_tasks[:, 0]
    else:
        tasks, basis = np.linalg.eigh(geometry.tasks)
        test_tasks = np.einsum("ij,ij->j", basis, geometry.test_tasks @ basis)
    scale = (
        problem.test_signal * problem.dim / total
        if (total := test_tasks.sum()) > 0
        else 0.0
    )
    return isotropic(problem.dim, tasks.clip(0), scale * test_tasks.clip(0))


def _shrinkage(resolvent: Resolvent) -> Values:
    """log(df1/df2 − 1), which rises with λ̃ from −∞ to ∞."""
    removed, shrunk = resolvent.freedom
    return np.log(shrunk / (resolvent.penalty.problem.peak - removed - shrunk))


def white_twin(asymptotic: Resolvent) -> Resolvent:
    """The solution of the twin. Its λ and τ give it the same df1/τ and df2/τ, and so the same stability."""
    problem, effective = asymptotic.penalty.problem, asymptotic.penalty.effective_ridge
    twin = problem._replace(geometry=_whitened(problem))
    if not np.any(active := effective > 0):
        return resolvent_at(twin, 0.0)
    effective, target = np.where(active, effective, 1.0), _shrinkage(asymptotic)
    found = increasing_root(
        lambda log_ridge: _shrinkage(resolvent_at(twin, np.exp(log_ridge))) - target,
        np.log(effective),
        1e-9,
        active,
    )
    matched = active * np.where(np.isfinite(found), np.exp(found), effective)
    twins, own = (
        problem.peak - each.freedom[0]
        for each in (resolvent_at(twin, matched), asymptotic)
    )
    tau = problem.tau * (twins / own)
    return resolvent_at(
        twin._replace(tau=tau, ridge=problem.ridge * matched / effective), matched
    )


class Neglected(NamedTuple):
    """Estimates of the terms that are left out, as shares of the error. Their factors are fitted."""

    leverage: Values
    sharing: Values
    few_tasks: Values
    peak: Values
    link: Values
    features: Values = 0.0


class Corrected(NamedTuple):
    """The errors are NaN where the expansion has no solution. `at_peak` they diverge, and mean nothing."""

    icl: Values
    idg: Values
    variance: Values
    at_peak: Values
    neglected: Neglected

    @property
    def doubt(self) -> Values:
        """All that is neglected. An estimate that itself has no solution counts as the whole error."""
        with np.errstate(invalid="ignore"):
            total: Values = np.abs(sum(self.neglected))
        return np.where(
            np.isnan(self.icl) | self.at_peak, 0, np.where(total < 1, total, 1)
        )


def _for_white_tokens(asymptotic: Resolvent) -> Corrected:
    problem, ranks = (
        WhiteProblem.of(asymptotic),
        asymptotic.penalty.problem.effective_ranks,
    )
    expansion = Expansion.of(problem)
    fit = WeightedFit(expansion, solve_leverage(expansion, problem.effective_ridge))
    in_test, in_training = (
        sharing_term(fit, expansion.test),
        sharing_term(fit, expansion.train),
    )
    icl, idg = fit.icl + in_test.error, fit.idg + in_training.error
    # No error lies below the noise, so one that does shows that the expansion has failed.
    above = np.minimum(
        icl - (1 - 1e-9) * problem.test.least_error,
        idg - (1 - 1e-9) * problem.train.least_error,
    )
    sound = (fit.stability > 0) & (above >= 0)

    unit, leverage, weighting = (
        1 / np.maximum(icl, 1e-300),
        fit.leverage,
        fit.leverage.weighting,
    )
    share, v = np.abs(fit.variance) * unit, leverage.variance
    has_link = (problem.train.signal_slope != 0) | (problem.train.rest_slope != 0)
    reweighted = v * weighting.eta * weighting.lost / weighting.total
    intercept_spread = 2 / ranks[0] + 2 / ranks[1] + 1 / problem.n_tasks
    neglected = Neglected(
        leverage=(v * v * np.sqrt(share) + has_link * v * share) / 14
        + reweighted * share / 25
        + np.abs(fit.reweighting) * unit / 3,
        sharing=1.5
        * in_test.spread
        * np.maximum(np.abs(in_test.error) * unit, np.abs(in_training.error) / idg),
        few_tasks=(
            fit.through_intercept * intercept_spread * unit + problem.n_tasks**-2
        )
        / 2,
        peak=0.6 * share / (problem.tau * problem.dim**2 * fit.stability),
        link=np.maximum(
            problem.train.bend / max(ranks[0], 1), problem.test.bend / max(ranks[1], 1)
        ),
    )
    return Corrected(
        flat(np.where(sound, icl, np.nan)),
        flat(np.where(sound, idg, np.nan)),
        flat(fit.variance + in_test.error),
        flat((problem.ridge == 0) & (problem.past_peak == 0)),
        Neglected(*map(flat, neglected)),
    )


def corrected_errors(asymptotic: Resolvent, errors: Errors) -> Corrected:
    """`errors` are the asymptotic ones. Where tokens are not white, the correction is that of `white_twin`.

    The variance over training sets grows by the twin's factor, and the rest by the twin's amount.
    """
    problem = asymptotic.penalty.problem
    with np.errstate(
        all="ignore"
    ):  # a point that fails ends as NaN, and spoils no other
        if problem.geometry.is_white:
            return _for_white_tokens(asymptotic)
        twin = white_twin(asymptotic)
        before, after = errors_at(twin), _for_white_tokens(twin)
        rest, twins_rest = errors.icl - errors.variance, before.icl - before.variance
        variance = errors.variance * np.where(
            before.variance > 0, after.variance / before.variance, 1
        )
        change = after.icl - after.variance - twins_rest
        icl = rest + change + variance
        borrowed = (
            np.abs(change) * (np.abs(rest / twins_rest - 1) + 1 / 4)
            + np.abs(variance - errors.variance) / 4
        )
        # Along a curve, some points may be their own twins.
        rank = problem.geometry.rank
        differs = (
            problem.shifts_features
            | (problem.ridge > 0)
            | (problem.tau <= rank * (rank + 1) / problem.dim**2)
        )
        neglected = after.neglected._replace(
            features=np.where(differs & (borrowed > 0), borrowed / (4 * icl), 0)
        )
        return Corrected(
            icl, errors.idg * after.idg / before.idg, variance, after.at_peak, neglected
        )


_CAUSES = Neglected(
    leverage="the prompts differ much in leverage",
    sharing="each task has barely enough prompts to fit its own weights",
    few_tasks="the tasks are few or differ much in length",
    peak="n is near the interpolation peak",
    link="the link bends, and the tasks differ much in length",
    features="the correction is borrowed from a problem with white tokens",
)


def finite_size_findings(problem: Problem, corrected: Corrected) -> list[Finding]:
    findings, rank = [], problem.geometry.rank
    if anywhere(corrected.at_peak):
        singular = f", where Σ has rank d = {rank}," if rank < problem.dim else ""
        peak = f"d(d+1) = {rank * (rank + 1)}{singular}"
        text = f"the error diverges at n = {peak} without a ridge: give a --ridge, or another n"
        findings.append(Finding(DIVERGES(text), corrected.at_peak))
    if anywhere(where := np.isnan(corrected.icl) & ~corrected.at_peak):
        text = (
            "the theory has no solution at this d, as its 1/d terms are not small: use `iclab simulate`, "
            "or --no-finite-size for the limit d → ∞"
        )
        findings.append(Finding(NO_CORRECTION(text), where))

    total = corrected.doubt
    if anywhere(where := total > TOLERATED):
        parts = np.nan_to_num(
            np.broadcast_arrays(total, *corrected.neglected)[1:], nan=1.0
        )
        cause = _CAUSES[
            int(np.argmax(parts.reshape(len(parts), -1)[:, np.argmax(total)]))
        ]
        size = f"about {total.max():.0%}" if total.max() < 0.5 else "half or more"
        text = f"the finite-size correction may miss {size} of the error, mainly because {cause}. {CHECK}"
        findings.append(Finding(ROUGH(text), where))
    return findings
