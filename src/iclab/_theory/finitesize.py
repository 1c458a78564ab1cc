"""The mean errors to first order in 1/d: a heuristic expansion, described in docs/finite-size.md.

1. `PoolSpectrum`: traces of functions of the pool's covariance R.
2. `QuadraticRisk`: the exact risk of a G that is such a function.
3. `Fluctuations`: how quadratic forms covary from prompt to prompt.
4. `Leverage`: the effective ridge, given that prompts differ in leverage.
5. `FiniteSizeErrors`: the bias and the variance of the fitted G.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._support.errors import ComputationError
from iclab._theory.pool import PoolSpectrum
from iclab._theory.problem import Context, Problem
from iclab._theory.resolvent import FixedPoint
from iclab._theory.validity import concentration_warnings, rank_warnings


class QuadraticRisk:
    """Step 2: risk(G) = ρ + ⟨R⟩ + ⟨G H(G)⟩ − 2⟨G y⟩, for tasks of covariance `tasks`.

    S = (1 + k2/ℓ) R + σ0        y = (1 + k0/ℓ) R + φ2 ⟨R⟩        ψ = φ2 + k1/(αℓ)
    H(G) = (S + (2 k0/ℓ + 4 k1/ℓ²) R + φ1/d) G + ψ (⟨G⟩ R + ⟨G R⟩) + (φ1 − f0 φ2² c/k) ⟨G⟩
    """

    def __init__(self, pool: PoolSpectrum, tasks: np.ndarray, context: Context, centring: float) -> None:
        """`centring` is f0/k in training, and 0 in the test."""
        length, k0, k1, k2 = context.kernel[:4]
        self._trace, self._tasks = pool.trace, tasks
        self._constant = context.noise + pool.trace(tasks)
        self.second_moment = (1 + k2 / length) * tasks + context.sigma0
        self.target = (1 + k0 / length) * tasks + context.phi2 * pool.trace(tasks)
        self._elementwise = (
            self.second_moment
            + (2 * k0 / length + 4 * k1 / length**2) * tasks
            + context.phi1 * context.alpha / length
        )
        self._psi = context.phi2 + k1 / (context.alpha * length)
        self._phi = context.phi1 - centring * context.phi2**2 * context.signal

    def hessian(self, weights: np.ndarray) -> np.ndarray:
        mean, along_tasks = self._trace(weights), self._trace(weights * self._tasks)
        return self._elementwise * weights + self._psi * (mean * self._tasks + along_tasks) + self._phi * mean

    def __call__(self, weights: np.ndarray) -> float:
        return self._constant + self._trace(weights * (self.hessian(weights) - 2 * self.target))

    def solve(self, right: np.ndarray, ridge: float) -> np.ndarray:
        """The Z with H(Z) + λ̃ Z = `right`, through a 2×2 system for ⟨Z⟩ and ⟨Z R⟩."""
        one = np.ones_like(self._tasks)
        terms = np.array([right, self._psi * self._tasks + self._phi, self._psi * one])
        terms /= self._elementwise + ridge
        traces = np.array([self._trace(terms), self._trace(terms * self._tasks)])
        return terms[0] - np.linalg.solve(np.eye(2) + traces[:, 1:], traces[:, 0]) @ terms[1:]


def form(matrix: np.ndarray) -> np.ndarray:
    """[B] = (B, B, B). A triple A stands for |x_q|² (wᵀA1 w + 2 wᵀA2 z + zᵀA3 z)/d, with z = u − w."""
    return np.array([matrix, matrix, matrix])


class Fluctuations:
    """Step 3: cov(A, B) = (2/d) (X_A X_B + (1 + 2/d) I) between two triples, over training prompts.

    X_A = ⟨A1 R + σ0 A3⟩     P_A = (A1 + k2 ⟨A3⟩/α) R     a_A = ⟨A2 R⟩     b_A = ⟨A3⟩/α
    I = ⟨P_A P_B⟩ − ⟨P_A⟩⟨P_B⟩/κ + 2 σ0 ⟨A2 B2 R⟩ + σ0² ⟨A3 B3⟩
        + (2 k2 a_A a_B + 2 (c k3 + ρ k2)(a_A b_B + b_A a_B) + (c² k4 + 2 c ρ k3 + ρ² k2) b_A b_B)/α
    """

    def __init__(self, problem: Problem, pool: PoolSpectrum) -> None:
        self._problem, self._pool = problem, pool

    def _summaries(self, triple: np.ndarray) -> tuple[float, np.ndarray, float, float]:
        train, nodes, trace = self._problem.train, self._pool.nodes, self._pool.trace
        b = trace(triple[2]) / train.alpha
        x = trace(triple[0] * nodes) + train.sigma0 * train.alpha * b
        return x, (triple[0] + train.kernel.k2 * b) * nodes, trace(triple[1] * nodes), b

    def covariance(self, first: np.ndarray, second: np.ndarray) -> float:
        problem, nodes, trace = self._problem, self._pool.nodes, self._pool.trace
        alpha, rho, c, (_, _, _, k2, k3, k4) = problem.train
        sigma0 = problem.train.sigma0
        (x1, p1, a1, b1), (x2, p2, a2, b2) = self._summaries(first), self._summaries(second)
        inner = trace(p1 * p2 + sigma0 * (2 * first[1] * second[1] * nodes + sigma0 * first[2] * second[2]))
        inner -= trace(p1) * trace(p2) / problem.kappa
        inner += (
            2 * k2 * a1 * a2
            + 2 * (c * k3 + rho * k2) * (a1 * b2 + b1 * a2)
            + (c * c * k4 + 2 * c * rho * k3 + rho * rho * k2) * b1 * b2
        ) / alpha
        return 2 / problem.dim * (x1 * x2 + (1 + 2 / problem.dim) * inner)

    def residual(self, weights: np.ndarray) -> np.ndarray:
        """res(G) = (D², −D G, G²) with D = 1 − G − φ2 ⟨G⟩: the squared residual as a triple."""
        missed = 1 - weights - self._problem.train.phi2 * self._pool.trace(weights)
        return np.array([missed * missed, -missed * weights, weights * weights])


class Expansion:
    """Steps 1 to 3 for one problem. They start from the asymptotic g0 and λ̃0."""

    def __init__(self, problem: Problem, asymptotic: FixedPoint) -> None:
        self.problem, self.asymptotic = problem, asymptotic
        self.n_tasks = problem.kappa * problem.dim
        centring = self.centring(asymptotic.effective_ridge)
        self.pool = PoolSpectrum(problem, centring)
        self.train = QuadraticRisk(self.pool, self.pool.nodes, problem.train, centring / self.n_tasks)
        self.test = QuadraticRisk(self.pool, self.pool.test, problem.test, 0.0)
        self.fluctuations = Fluctuations(problem, self.pool)

    def centring(self, ridge: float) -> float:
        """f(x) = g0 (c + ρ)²/(g0 (c + ρ)² + x): how far γ, an intercept, centres the pool."""
        power = self.asymptotic.g * (self.problem.train.signal + self.problem.train.noise) ** 2
        return power / (power + ridge)


class Leverage:
    """Step 4, at a trial λ̃: s is a prompt's leverage over the mean, and v its variance.

    F = 1/(S + λ̃)     U = ⟨S F⟩     s = [F]/U     v = cov(s, s)     Δ(B) = η² v ⟨B S⟩ − η cov(s, [B])

    η, about the degrees of freedom over n, solves τ η = (1 + f/(d U)) (U − Δ(S F²)) and λ̃ (1 − η) = λ.
    """

    def __init__(self, expansion: Expansion, ridge: float) -> None:
        self._expansion, self.ridge = expansion, ridge
        self._second_moment = expansion.train.second_moment
        self.resolvent = 1 / (self._second_moment + ridge)
        self.centring = expansion.centring(ridge)
        self._mean = expansion.pool.trace(self._second_moment * self.resolvent)
        self._relative = form(self.resolvent / self._mean)
        self.variance = self.covariance(self._relative)

    def covariance(self, triple: np.ndarray) -> float:
        """cov(s, ·)."""
        return self._expansion.fluctuations.covariance(self._relative, triple)

    def shift(self, matrix: np.ndarray, eta: float) -> float:
        """Δ."""
        mean = self._expansion.pool.trace(matrix * self._second_moment)
        return eta * eta * self.variance * mean - eta * self.covariance(form(matrix))

    def excess(self, eta: float) -> float:
        problem = self._expansion.problem
        freedom = self._mean - self.shift(self._second_moment * self.resolvent**2, eta)
        return (1 + self.centring / (problem.dim * self._mean)) * freedom - problem.tau * eta


def _solve_leverage(expansion: Expansion, beyond_peak: bool) -> tuple[Leverage, float]:
    """The root (λ̃, η) of step 4."""
    from scipy.optimize import brentq

    scale = expansion.problem.train.sigma0
    ridge = expansion.problem.ridge if expansion.problem.ridge > 1e-30 * scale else 0.0
    if ridge == 0 and beyond_peak:
        leverage = Leverage(expansion, 0.0)
        if leverage.excess(1.0) < 0:
            return leverage, brentq(leverage.excess, 0, 1, xtol=1e-15)
    else:

        def excess(log_ridge: float) -> float:
            return Leverage(expansion, math.exp(log_ridge)).excess(1 - ridge * math.exp(-log_ridge))

        # Widen a bracket from the asymptotic root, so that this is the root which continues it.
        floor = math.log(ridge or 1e-40 * scale)
        start = math.log(max(expansion.asymptotic.effective_ridge, 1e-3 * scale))
        rising = excess(start) > 0
        for width in 0.25 * 2.0 ** np.arange(10):
            end = start + width if rising else max(floor, start - width)
            if (excess(end) > 0) != rising:
                effective = math.exp(brentq(excess, start, end, xtol=1e-12))
                return Leverage(expansion, effective), 1 - ridge / effective
            start = end
    raise ComputationError(
        "the finite-size correction found no effective ridge for these settings: use `iclab simulate`"
    )


class FiniteSizeErrors:
    """Step 5, around the mean weights G = solve(y)."""

    def __init__(self, expansion: Expansion, leverage: Leverage, eta: float) -> None:
        self._expansion, self._leverage, self._eta = expansion, leverage, eta
        self._weights = expansion.train.solve(expansion.train.target, leverage.ridge)

    def _reweighting(self, weights: np.ndarray) -> float:
        """J(A) = η² v risk(A) − η cov(s, res(A)): the change in the risk as leverage weights the prompts."""
        expansion, leverage, eta = self._expansion, self._leverage, self._eta
        covariance = leverage.covariance(expansion.fluctuations.residual(weights))
        return eta * eta * leverage.variance * expansion.train(weights) - eta * covariance

    def _bias(self, risk: QuadraticRisk) -> float:
        """risk′(G) − ½ (J(G + Z) − J(G − Z)), with Z = solve(H′(G) − y′)."""
        weights = self._weights
        change = self._expansion.train.solve(risk.hessian(weights) - risk.target, self._leverage.ridge)
        return risk(weights) - (self._reweighting(weights + change) - self._reweighting(weights - change)) / 2

    def _variance(self, risk: QuadraticRisk, power: float, level: float, residual: np.ndarray) -> float:
        """var′(ν, Q), for ν = `level`, Q = `residual`, m′ = `power`, B = S′F² and u = ⟨B S⟩:

        (1 + m′f²/(g0 d u))/τ × (u ν (1 + η² v) − 2 η u cov(s, Q) + cov(Q, [B]) + 2 ν λ̃ Δ(B F))
        """
        expansion, leverage, eta = self._expansion, self._leverage, self._eta
        b = risk.second_moment * leverage.resolvent**2
        if not (u := expansion.pool.trace(b * expansion.train.second_moment)):
            return 0.0  # every test label is 0
        intercept = 1 + power * leverage.centring**2 / (expansion.asymptotic.g * expansion.problem.dim * u)
        spread = (
            u * level * (1 + eta * eta * leverage.variance)
            - 2 * eta * u * leverage.covariance(residual)
            + expansion.fluctuations.covariance(residual, form(b))
            + 2 * level * leverage.ridge * leverage.shift(b * leverage.resolvent, eta)
        )
        return intercept * spread / expansion.problem.tau

    def icl_and_idg(self) -> tuple[float, float]:
        """With Q0 = [S F²]/⟨S² F²⟩ and e = var(bias, res(G))/(1 − var(1, Q0)):

        e_IDG = bias + e        e_ICL = bias′ + var′(e_IDG, res(G) + e Q0) + m′f² ⟨C D²⟩/k
        """
        expansion, leverage = self._expansion, self._leverage
        train, test, pool, g = expansion.train, expansion.test, expansion.pool, expansion.asymptotic.g
        residual = expansion.fluctuations.residual(self._weights)
        fitted = train.second_moment * leverage.resolvent
        unit = form(fitted * leverage.resolvent) / pool.trace(fitted * fitted)
        bias, feedback = self._bias(train), self._variance(train, g, 1.0, unit)
        if feedback >= 1:
            return math.nan, math.nan
        variance = self._variance(train, g, bias, residual) / (1 - feedback)

        trained, tested = expansion.problem.train, expansion.problem.test
        power = ((tested.signal + tested.noise) / (trained.signal + trained.noise)) ** 2
        pool_mean = power * leverage.centring**2 * pool.trace(pool.train * residual[0]) / expansion.n_tasks
        test_variance = self._variance(test, power, bias + variance, residual + variance * unit)
        return float(self._bias(test) + test_variance + pool_mean), float(bias + variance)


class Corrected(NamedTuple):
    icl: float
    idg: float
    warnings: list[str]


def corrected_errors(problem: Problem, asymptotic: FixedPoint, n_prompts: int) -> Corrected:
    peak = problem.dim * (problem.dim + 1)
    if problem.ridge == 0 and n_prompts == peak:
        diverges = f"the error diverges at n = d(d+1) = {peak} without a ridge: give a --ridge, or another n"
        return Corrected(math.inf, math.inf, [diverges])

    expansion = Expansion(problem, asymptotic)
    leverage, eta = _solve_leverage(expansion, n_prompts > peak)
    icl, idg = FiniteSizeErrors(expansion, leverage, eta).icl_and_idg()
    # No error lies below the noise, so one that does shows that the expansion has failed.
    if not (icl >= problem.test.noise * (1 - 1e-9) and idg >= problem.train.noise * (1 - 1e-9)):
        raise ComputationError(
            "the finite-size correction breaks down here, as its 1/d terms are not small: "
            "use `iclab simulate`"
        )

    reasons = []
    if expansion.n_tasks < 32 - 1e-9:
        reasons.append(f"a pool of {expansion.n_tasks:.0f} tasks is under 32")
    if (spread := eta * leverage.variance) > 0.5:
        reasons.append(f"the prompts differ much in leverage (ηv = {spread:.2f}, over 0.5)")
    if 0.85 < n_prompts / peak < 1.15 and eta > 0.8:
        reasons.append(f"n is near the interpolation peak at d(d+1) = {peak} with little or no ridge")
    warnings = [
        f"{reason}, so the finite-size correction is unreliable. Check with `iclab simulate`"
        for reason in reasons
    ]
    return Corrected(icl, idg, warnings + concentration_warnings(problem) + rank_warnings(problem))
