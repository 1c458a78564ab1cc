"""Parts of the finite-size correction: the pool's spectrum, the exact risk, and how prompts vary."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab._theory.geometry import Commuting, Values, widened
from iclab._theory.limit import Resolvent
from iclab._theory.problem import ContextNumbers

_HUGE = 1e30  # stands for an infinite τ or κ, whose reciprocal alone matters


def column(values: Values) -> Values:
    """With a last axis of length 1, to meet the nodes. One number stays plain, which is far faster."""
    return (
        values[..., None]
        if isinstance(values, np.ndarray) and values.ndim
        else np.float64(values)
    )


def flat(values: Values) -> Values:
    """Undo `column`."""
    return values[..., 0] if np.ndim(values) else values


class WhiteProblem(NamedTuple):
    """The problem that the expansion solves: white tokens, in the dimension r that the features span.

    Each number that varies along a curve is a `column`.

    Attributes:
        variances: The distinct eigenvalues of C, before a link scales them.
        test_variances: The diagonal of C′ along them.
        shares: Their shares of the dimension.
        g: The asymptotic g.
        effective_ridge: The asymptotic λ̃.
        intercept_ridge: The ridge on γ over that on G.
        test_rank: The effective rank of the test's tasks.
    """

    dim: int
    variances: np.ndarray
    test_variances: np.ndarray
    shares: np.ndarray
    train: ContextNumbers
    test: ContextNumbers
    kappa: Values
    tau: Values
    ridge: Values
    g: Values
    effective_ridge: Values
    intercept_ridge: float
    test_rank: float

    @classmethod
    def of(cls, asymptotic: Resolvent) -> "WhiteProblem":
        """From the solution for Σ = Σ′ = s I on a range of rank r, which is white after a change of scale."""
        problem = asymptotic.penalty.problem
        geometry = problem.geometry
        assert isinstance(geometry.algebra, Commuting)
        part, precision = geometry.rank / problem.dim, geometry.precisions.item()

        train, test = (
            ContextNumbers(*map(column, context._replace(alpha=context.alpha / part)))
            for context in (problem.train, problem.test)
        )
        return cls(
            dim=geometry.rank,
            variances=part * geometry.tasks[:, 0],
            test_variances=part * geometry.test_tasks[:, 0],
            shares=geometry.algebra.shares / part,
            train=train,
            test=test,
            kappa=column(np.minimum(problem.kappa / part, _HUGE)),
            tau=column(np.minimum(problem.tau / part**2, _HUGE)),
            ridge=column(problem.ridge) * part * precision**2,
            g=column(asymptotic.g[..., 0]),
            effective_ridge=column(asymptotic.penalty.effective_ridge)
            * part
            * precision**2,
            intercept_ridge=1 / (part * precision),
            test_rank=max(problem.effective_ranks[1], 1),
        )

    @property
    def n_tasks(self) -> np.ndarray:
        return self.kappa * self.dim

    @property
    def past_peak(self) -> np.ndarray:
        """n − d(d+1): the prompts beyond the parameters of Γ."""
        return np.round((self.tau - 1) * self.dim**2 - self.dim, 3)

    @property
    def test_power(self) -> Values:
        """m′: the mean square of the test's yᵀy/ℓ, which varies with its task's length, over (c + ρ)²."""
        test = self.test
        by_length = test.signal * (1 + test.signal_slope) + test.rest_slope
        return (
            test.label_variance**2 + 2 * by_length**2 / self.test_rank
        ) / self.train.label_variance**2

    def centring(self, ridge: np.ndarray) -> np.ndarray:
        """f(x) = g0 (c + ρ)²/(g0 (c + ρ)² + x): how far γ, an intercept, centres the pool."""
        power = self.g * self.train.label_variance**2
        return power / (power + self.intercept_ridge * ridge)


# Step 1: the spectrum of the task pool's covariance R.
#
# Every matrix in the correction is a function of R. It is held as its values at complex nodes on a
# contour around R's eigenvalues, so that products are elementwise and traces are weighted sums.


_MAX_STEPS, _BOLD_STEPS = 5000, 20
_CHUNK_VALUES = 1 << 14  # nodes × directions that stay in cache


class PoolSpectrum:
    """`nodes` is R itself; `train` and `test` are C and C′ as they appear under a trace.

    With b the distance from 0 to the nearest pole of any function that will be traced:

        L = ½ log(1 + max c_i (1 + κ^−½)²/b)      θ_j = π (j + ½)/N − i asinh(1/L)
        R_j = b exp(L + L cos θ_j) − b            μ_j = mean[F̂_i] (R_j + b) L sin θ_j/(N i)
    """

    def __init__(self, problem: WhiteProblem) -> None:
        train, length = problem.train, problem.train.alpha * problem.dim
        b = train.sigma0 / (
            1 + (abs(train.y2) + 2 * train.k0) / length + 4 * train.k1 / length**2
        )
        edge = (
            train.linear_share
            * problem.variances.max()
            * (1 + problem.kappa**-0.5) ** 2
        )
        half_span = np.log1p(np.maximum(edge / b, 1e-6)) / 2
        count = max(
            32, math.ceil(12 * half_span.max())
        )  # the quadrature's error falls as exp(−2N/L)
        real = np.pi * (np.arange(count) + 0.5) / count
        cosh, sinh = np.hypot(half_span, 1), 1j  # of −Im θ, times L and times iL
        self.nodes = b * np.expm1(half_span + cosh * np.cos(real) + sinh * np.sin(real))
        slopes = (
            (self.nodes + b)
            * (cosh * np.sin(real) - sinh * np.cos(real))
            / (1j * count)
        )

        uncentred, per_centring = _corrected_means(problem, -self.nodes)
        centring = problem.centring(problem.effective_ridge)
        plain, with_train, with_test = (
            uncentred[i] + centring * per_centring[i] for i in range(3)
        )
        self._weights = plain * slopes
        self._conjugates = self._weights.conj()
        self.train = train.linear_share * with_train / plain
        self.test = problem.test.linear_share * with_test / plain

    def trace(self, values: np.ndarray) -> np.ndarray:
        """⟨A⟩ = Re Σ_j μ_j A_j: the mean of tr A over pools."""
        if self._weights.ndim == 1:
            return widened(values.dot(self._weights).real, 1)
        return np.vecdot(self._conjugates, values).real[..., None]


def _corrected_means(problem: WhiteProblem, sigma: np.ndarray) -> np.ndarray:
    """The means of F̂, C F̂ and C′F̂ at f0 = 0, and their slopes in f0, at each node of each point."""
    columns = np.broadcast_arrays(sigma, 1 / problem.kappa, problem.train.linear_share)
    found = np.empty((columns[0].size, 6), complex)
    step = max(1, _CHUNK_VALUES // len(problem.shares))
    for start in range(0, len(found), step):
        part = slice(start, start + step)
        found[part] = _at_nodes(
            problem, *(column.flat[part][:, None] for column in columns)
        )
    return found.T.reshape(2, 3, *columns[0].shape)


def _at_nodes(
    problem: WhiteProblem,
    sigma: np.ndarray,
    inverse_kappa: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    """F̂ is the resolvent to first order in 1/d. With c_i = `scale` times the variances:

    E_i = c_i (F_i + σ Ḟ_i)/k
    F̂_i = F_i + F_i E_i − c_i F_i² (σ mean[F_i E_i] − f0/d)/(κ + σ mean[c_i F_i²])
    """
    c = problem.variances
    weights = (
        problem.shares * np.array([np.ones_like(c), c, problem.test_variances])
    ).T.astype(complex)
    with_c = weights * c[:, None]
    g = _complex_g(c, problem.shares, sigma, scale, inverse_kappa)
    f = np.reciprocal(g * scale * c + sigma)
    squares = f * f
    cubes = squares * f
    cf2, cf3, c2f3 = (
        scale * (squares @ with_c),
        scale * (cubes @ with_c),
        scale**2 * (cubes @ (with_c * c[:, None])),
    )
    gain = inverse_kappa / (1 + sigma * cf2[:, :1] * inverse_kappa)
    fe = (cf2 - sigma * (cf3 + g * cf2[:, :1] * gain * c2f3)) * (
        inverse_kappa / problem.dim
    )
    return np.hstack(
        [
            f @ weights + fe - cf2 * (sigma * fe[:, :1] * gain),
            cf2 * (gain / problem.dim),
        ]
    )


def _complex_g(
    c: np.ndarray,
    shares: np.ndarray,
    sigma: np.ndarray,
    scale: np.ndarray,
    inverse_kappa: np.ndarray,
) -> np.ndarray:
    """The root of g = 1/(1 + mean[c F]/κ) that has g/σ and σ in opposite half planes, or NaN.

    There is one such root, and plain iteration finds it. Newton's step is taken instead where it stays
    in that half plane: always at first, and then only close to the root.
    """
    first, second = (shares * c).astype(complex), (shares * c * c).astype(complex)
    g, left = (
        _isotropic_g(scale * (shares @ c), sigma, inverse_kappa),
        np.arange(len(sigma)),
    )
    for step in range(_MAX_STEPS):
        now, at, factor, weight = (
            g[left],
            sigma[left],
            scale[left],
            scale[left] * inverse_kappa[left],
        )
        f = np.reciprocal(now * factor * c + at)
        mapped = 1 / (1 + weight * (f @ first)[:, None])
        slope = mapped**2 * weight * factor * ((f * f) @ second)[:, None]
        newton, change = now + (mapped - now) / (1 - slope), np.abs(mapped / now - 1)
        near = change / np.abs(1 - slope) ** 2
        trusted = ((newton / at).imag * at.imag <= 0) & (
            (step < _BOLD_STEPS) | (near < 0.05)
        )
        g[left] = np.where(trusted, newton, mapped)
        if not len(left := left[~((change < 1e-13) | (trusted & (near < 1e-6)))[:, 0]]):
            return g
    g[left] = np.nan
    return g


def _isotropic_g(
    c: np.ndarray, sigma: np.ndarray, inverse_kappa: np.ndarray
) -> np.ndarray:
    """That root if all eigenvalues are c, from c g² + (σ + c/κ − c) g − σ = 0."""
    middle = sigma + c * (inverse_kappa - 1)
    lower, upper = (c * (1 + sign * np.sqrt(inverse_kappa)) ** 2 for sign in (-1, 1))
    root = np.sqrt(sigma + lower) * np.sqrt(sigma + upper)
    cancels = (middle * root.conj()).real < 0
    return np.where(cancels, root - middle, 2 * sigma) / np.where(
        cancels, 2 * c, middle + root
    )


# Step 2: the exact risk of a G that is a function of R.


class QuadraticRisk:
    """risk(G) = ρ + ⟨R⟩ + ⟨G H(G)⟩ − 2⟨G y⟩, for tasks of covariance `tasks`.

    S = (1 + y2/ℓ) R + σ0        y = (1 + k0/ℓ) R + φ2 ⟨R⟩ + k·n/α        ψ = φ2 + k1/(αℓ)
    H(G) = (S + (2 k0/ℓ + 4 k1/ℓ²) R + φ1/d) G + ψ (⟨G⟩ R + ⟨G R⟩) + (φ1 − f0 φ2² c/k) ⟨G⟩
    """

    def __init__(
        self,
        pool: PoolSpectrum,
        tasks: np.ndarray,
        context: ContextNumbers,
        dim: int,
        centring: Values,
    ) -> None:
        """`centring` is f0/k in training, and 0 in the test."""
        length, mean = context.alpha * dim, pool.trace(tasks)
        self._trace, self._tasks, self._constant = (
            pool.trace,
            tasks,
            context.noise + mean,
        )
        self.second_moment = (1 + context.y2 / length) * tasks + context.sigma0
        self.target = (1 + context.k0 / length) * tasks + (
            context.phi2 * mean + context.n0 / context.alpha
        )
        coupled = 2 * context.k0 / length + 4 * context.k1 / length**2
        self._elementwise = self.second_moment + coupled * tasks + context.phi1 / dim
        self._psi = context.phi2 + context.k1 / (context.alpha * length)
        self._phi = context.phi1 - centring * context.phi2**2 * context.signal

    def hessian(self, weights: np.ndarray) -> np.ndarray:
        mean, along_tasks = self._trace(weights), self._trace(weights * self._tasks)
        return (
            self._elementwise * weights
            + self._psi * mean * self._tasks
            + (self._psi * along_tasks + self._phi * mean)
        )

    def half_gradient(self, weights: np.ndarray) -> np.ndarray:
        return self.hessian(weights) - self.target

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        return self._constant + self._trace(
            weights * (self.hessian(weights) - 2 * self.target)
        )

    def solver(self, ridge: Values) -> Callable[[np.ndarray], np.ndarray]:
        """B ↦ the Z with H(Z) + λ̃ Z = B, through a 2×2 system for ⟨Z⟩ and ⟨Z R⟩."""
        trace, tasks, inverse = (
            self._trace,
            self._tasks,
            np.reciprocal(self._elementwise + ridge),
        )
        by_mean, by_tasks = (
            (self._psi * tasks + self._phi) * inverse,
            self._psi * inverse,
        )
        a, b, c, d = (
            1 + trace(by_mean),
            trace(by_tasks),
            trace(by_mean * tasks),
            1 + trace(by_tasks * tasks),
        )
        determinant = a * d - b * c

        def solve(right: np.ndarray) -> np.ndarray:
            plain = right * inverse
            first, second = (
                trace(plain) / determinant,
                trace(plain * tasks) / determinant,
            )
            return (
                plain
                - (d * first - b * second) * by_mean
                - (a * second - c * first) * by_tasks
            )

        return solve


# Step 3: how quadratic forms in a training prompt covary.


class Form(NamedTuple):
    """The random number |x_q|² (wᵀA1 w + 2 wᵀA2 z + zᵀA3 z)/d, with z = u − w, and what `cov` reads of it.

    All fields are linear in the form. For linear labels,

        X = m + σ0 ⟨A3⟩      P = (A1 + y1 b) R      m = ⟨A1 R⟩      a = ⟨A2 R⟩      b = ⟨A3⟩/α
    """

    mixed: np.ndarray  # A2
    of_error: np.ndarray  # A3
    of_task: np.ndarray  # P
    of_task_mean: Values  # ⟨P⟩
    of_query: Values  # X
    m: Values
    a: Values
    b: Values

    def plus(self, factor: Values, other: "Form") -> "Form":
        return Form(
            *[mine + factor * theirs for mine, theirs in zip(self, other, strict=True)]
        )


class Fluctuations:
    """cov(A, B) = (2/d) (X_A X_B + (1 + 2/d) I) over training prompts, where

    I = ⟨P_A P_B⟩ − ⟨P_A⟩⟨P_B⟩/κ + 2 σ0 ⟨A2 B2 R⟩ + σ0² ⟨A3 B3⟩
        + (2 y2 a_A a_B + 2 y3 (a_A b_B + b_A a_B) + y4 b_A b_B)/α

    X and P are the slopes of a form in the squared lengths of the query and of the task. A link changes
    them, as its linear part and its rest need not grow in proportion to either.
    """

    def __init__(self, problem: WhiteProblem, pool: PoolSpectrum) -> None:
        self._problem, self._train, self._nodes, self._trace = (
            problem,
            problem.train,
            pool.nodes,
            pool.trace,
        )
        self._sigma0, self._phi2 = problem.train.sigma0, problem.train.phi2
        self._signal = pool.trace(pool.nodes)
        self._per_signal = (self._train.signal > 0) / (self._train.signal + 1e-300)

    def _form(
        self,
        first: np.ndarray,
        second: np.ndarray,
        third: np.ndarray,
        by_task: Values,
        by_query: Values,
    ) -> Form:
        train, nodes, trace = self._train, self._nodes, self._trace
        with_tasks = first * nodes
        m, b = trace(with_tasks), trace(third) / train.alpha
        a = m if second is first else trace(second * nodes)
        by_length = train.y1 * b + (train.signal_slope * m + by_task) * self._per_signal
        of_task, of_query = (
            with_tasks + by_length * nodes,
            m + self._sigma0 * train.alpha * b + by_query,
        )
        return Form(
            second, third, of_task, m + by_length * self._signal, of_query, m, a, b
        )

    def of_summary(self, matrix: np.ndarray) -> Form:
        """[B] = (B, B, B), which is |x_q|² uᵀBu/d."""
        return self._form(matrix, matrix, matrix, 0.0, 0.0)

    def missed(self, weights: np.ndarray) -> np.ndarray:
        """D = 1 − G − φ2 ⟨G⟩."""
        return 1 - self._phi2 * self._trace(weights) - weights

    def residual(self, weights: np.ndarray) -> Form:
        """res(G) = (D², −D G, G²): the squared residual."""
        missed, train = self.missed(weights), self._train
        by_query = train.rest_slope + train.signal_slope * self._trace(
            missed * self._nodes
        )
        return self._form(
            missed * missed,
            -missed * weights,
            weights * weights,
            train.rest_slope,
            by_query,
        )

    def residual_slope(self, weights: np.ndarray, change: np.ndarray) -> Form:
        """The derivative of res(G) along Z."""
        missed, less = self.missed(weights), self._phi2 * self._trace(change) + change
        by_query = -self._train.signal_slope * self._trace(less * self._nodes)
        return self._form(
            -2 * missed * less,
            less * weights - missed * change,
            2 * weights * change,
            0.0,
            by_query,
        )

    def residual_gradient(self, form: Form, weights: np.ndarray) -> np.ndarray:
        """The gradient in G of cov(`form`, res(G))."""
        train, nodes, trace, sigma0 = (
            self._train,
            self._nodes,
            self._trace,
            self._sigma0,
        )
        scale, missed = 2 / self._problem.dim, self.missed(weights)
        centred = form.of_task - form.of_task_mean / self._problem.kappa
        by_length = trace(centred * nodes)
        # The covariance is ⟨first A1 + second A2 + third A3⟩.
        first = nodes * (
            form.of_query
            + (1 + scale)
            * (centred + by_length * train.signal_slope * self._per_signal)
        )
        along = (train.y2 * form.a + train.y3 * form.b) / train.alpha
        second = 2 * (1 + scale) * nodes * (sigma0 * form.mixed + along)
        across = (
            by_length * train.y1
            + (2 * train.y3 * form.a + train.y4 * form.b) / train.alpha
        ) / train.alpha
        third = form.of_query * sigma0 + (1 + scale) * (
            sigma0**2 * form.of_error + across
        )
        in_missed = (
            2 * first * missed
            - second * weights
            + form.of_query * train.signal_slope * nodes
        )
        return scale * (
            2 * third * weights
            - second * missed
            - in_missed
            - self._phi2 * trace(in_missed)
        )

    def across_tasks(self, first: Form, second: Form) -> Values:
        """The part of I that comes from which task of the pool a prompt has."""
        products = self._trace(first.of_task * second.of_task)
        return products - first.of_task_mean * second.of_task_mean / self._problem.kappa

    def by_labels(self, first: Form, second: Form) -> Values:
        """The part of I that comes from the labels."""
        train, crossed = self._train, first.a * second.b + first.b * second.a
        along = train.y2 * first.a * second.a + train.y3 * crossed
        return (2 * along + train.y4 * first.b * second.b) / train.alpha

    def covariance(self, first: Form, second: Form) -> Values:
        sigma0, trace, scale = self._sigma0, self._trace, 2 / self._problem.dim
        by_error = sigma0 * (
            2 * trace(first.mixed * second.mixed * self._nodes)
            + sigma0 * trace(first.of_error * second.of_error)
        )
        inner = (
            self.across_tasks(first, second) + by_error + self.by_labels(first, second)
        )
        return scale * (first.of_query * second.of_query + (1 + scale) * inner)
