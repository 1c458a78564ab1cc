"""An experiment reduced to the numbers that the formulas read, which may be arrays, one entry a point.

The labels of a prompt covary by Y = c K + V, where V holds the noise and all that is not linear.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from iclab import kernels, tasks
from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.covariance import Covariance
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    effective_task_covariance,
    feature_covariance,
    noise_correlation,
    token_correlation,
)
from iclab._experiment.scope import PAPERS, PRETRAINING_ONLY, Scope, anything, of_kind
from iclab._support import toeplitz
from iclab._support.errors import InputError
from iclab._theory.geometry import Covariances, Geometry, Values, geometry_of
from iclab.tasks import SingleIndex

_REACH, _CELLS = (
    12.0,
    1 << 14,
)  # of the midpoint rule, in standard deviations. It takes jumps in its stride.
_COARSE_CELLS, _SHARED_CELLS = (
    768,
    96,
)  # for a token, and for the factor that a block of them shares
_TERMS = 200
_DENSE_LENGTH, _LONGEST_CIRCULANT = 256, 1 << 20


class Growth(NamedTuple):
    """How the parts of f(√c s) change with c, which differs a little from task to task and query to query.

    Attributes:
        elasticity: The slope of log E f² in log c.
        signal_slope: The slope of log a1² in log c.
        rest_slope: The slope in log c of the variance that is not linear, E f² − (E s f)².
        signal_bend: c² times the second derivative of (E s f)² in c.
        rest_bend: The same for the rest.
    """

    elasticity: float = 1.0
    signal_slope: float = 0.0
    rest_slope: float = 0.0
    signal_bend: float = 0.0
    rest_bend: float = 0.0


class Link(NamedTuple):
    """A single-index task f(x·w), split into its linear part and a rest that acts as noise.

    For u and v of variance c and correlation r: E f(u) f(v) = a1² c r + `rest`(r), with a1² = `share`.
    `values` are those of f(√c s) at the nodes of the coarse rule.
    """

    share: float
    rest: Callable[[np.ndarray], np.ndarray]
    growth: Growth = Growth()
    values: np.ndarray = np.zeros(0)


LINEAR = Link(1.0, np.zeros_like)


@cache
def _rule(cells: int = _CELLS) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights of a mean over a standard normal."""
    z = _REACH * (2 * np.arange(cells) + 1 - cells) / cells
    weights = np.exp(-z * z / 2)
    return z, weights / weights.sum()


def _growth(values: np.ndarray) -> Growth:
    """From f at the nodes. The j-th derivative of a mean in c is its product with He_2j, over (2c)^j."""
    z, weights = _rule()
    z2, even, odd = z * z, weights * values * values, weights * z * values
    if (power := even.sum()) == 0:
        return Growth()
    linear, cubic, quintic = odd.sum(), odd @ (z2 - 3), odd @ (z2 * (z2 - 10) + 15)
    slope, signal_bend = (
        even @ (z2 - 1) / 2,
        2 * linear * cubic + (cubic**2 + linear * quintic) / 2,
    )
    return Growth(
        elasticity=slope / power,
        signal_slope=cubic / linear if linear**2 > 1e-24 * power else 0.0,
        rest_slope=slope - linear * (linear + cubic),
        signal_bend=signal_bend,
        rest_bend=even @ (z2 * (z2 - 6) + 3) / 4 - signal_bend,
    )


def _relu_rest(variance: float, r: np.ndarray) -> np.ndarray:
    return variance * (np.sqrt(1 - r * r) + r * np.arcsin(r)) / np.pi


def _sign_rest(r: np.ndarray) -> np.ndarray:
    return 2 / np.pi * (np.arcsin(r) - r)


def _by_hermite_series(values: np.ndarray, variance: float) -> Link:
    """Σ_j f_j² r^j. What the series leaves out shows only near r = ±1, and stands as two high powers."""
    z, weights = _rule()
    with np.errstate(over="ignore", invalid="ignore"):
        power, mirrored = weights @ values**2, weights @ (values * values[::-1])
        in_tails = (weights * values**2)[np.abs(z) > _REACH - 1].sum()
    if not (math.isfinite(power) and in_tails <= 1e-6 * power):
        raise InputError(
            "the function of SingleIndex grows so fast that the theory cannot find its variance: "
            "bound it, or scale --task-cov down"
        )
    squares, weighted = np.zeros(_TERMS + 2), weights * values
    before, hermite = np.zeros_like(z), np.ones_like(z)
    for j in range(_TERMS):
        squares[j] = (weighted @ hermite) ** 2
        if power - squares.sum() <= 1e-14 * power:
            break
        before, hermite = (
            hermite,
            (z * hermite - math.sqrt(j) * before) / math.sqrt(j + 1),
        )
    else:
        even, odd = (
            (power + mirrored) / 2 - squares[::2].sum(),
            (power - mirrored) / 2 - squares[1::2].sum(),
        )
        squares[-2:] = max(even, 0), max(odd, 0)
    linear, squares[1] = squares[1], 0
    series = np.polynomial.Polynomial(squares).trim()
    return Link(
        linear / variance if variance and linear > 1e-24 * power else 0.0, series
    )


def link_of(task: tasks.Family, variance: float) -> Link:
    """`variance` is c, that of x·w."""
    if not isinstance(task, tasks.SingleIndex):
        return LINEAR
    values, coarse = (
        np.asarray(task.link(math.sqrt(variance) * _rule(cells)[0]), float)
        for cells in (_CELLS, _COARSE_CELLS)
    )
    if type(task) is tasks.Relu:
        link = Link(0.5, partial(_relu_rest, variance))
    elif type(task) is tasks.Sign and variance > 0:
        link = Link(2 / (math.pi * variance), _sign_rest)
    else:
        link = _by_hermite_series(values, variance)
    return link._replace(growth=_growth(values), values=coarse)


class Block(NamedTuple):
    """Tokens that stand in for a kernel where its exact sums over three or four tokens are out of reach.

    The `size` tokens have K = (1 − r) I + r σσᵀ, for signs σ whose mean is `balance`. Given the one
    factor that they share they are independent, so any moment is a double integral. That is exact for
    independent tokens and for a constant kernel.
    """

    size: float
    correlation: float
    balance: float

    @classmethod
    def matching(cls, k2: float, k3: float, total: float) -> "Block":
        """With the same Tr(K²), Tr(K³) and, if it can, 1ᵀK1, all over ℓ."""
        if (pairs := k2 - 1) < 1e-9:
            return cls(1.0, 0.0, 1.0)
        triangles = (k3 - 1) / pairs - 3
        r = min(2 * pairs / (math.sqrt(triangles**2 + 4 * pairs) + triangles), 0.99)
        size = 1 + pairs / r**2
        return cls(size, r, math.sqrt(min(max((total - 1 + r) / (r * size), 0), 1)))

    def cumulants(self, values: np.ndarray) -> tuple[float, float, float]:
        """What labels f(s) add to y2, y3 and y4, beyond Gaussian ones of the same mean and covariance."""
        (size, r, balance), (s, weights), (z, outer) = (
            self,
            _rule(_COARSE_CELLS),
            _rule(_SHARED_CELLS),
        )
        given = np.exp(-((s - math.sqrt(r) * z[:, None]) ** 2) / (2 * (1 - r)))
        given /= given.sum(axis=1, keepdims=True)
        # With t = σy for either sign: its powers, and their products with s, given the shared factor.
        t = np.array([values, -values[::-1]])
        u = t * t
        t1, t2, t3, t4, st1, st2, st3, sst2 = (
            np.array([t, u, t * u, u * u, s * t, s * u, s * t * u, s * s * u]) @ given.T
        )
        counts = size * np.array([1 + balance, 1 - balance]) / 2
        # The cumulants of S = Σ t, and how Σ t² and s·y covary with S².
        variance, third = t2 - t1**2, t3 - 3 * t1 * t2 + 2 * t1**3
        fourth = t4 - 4 * t1 * t3 + 6 * t1**2 * t2 - 3 * t1**4 - 3 * variance**2
        first, second = counts @ t1, counts @ variance

        def with_square(
            plain: np.ndarray, once: np.ndarray, twice: np.ndarray
        ) -> np.ndarray:
            with_sum = once - plain * t1
            return counts @ (twice - plain * t2 - 2 * t1 * with_sum) + 2 * first * (
                counts @ with_sum
            )

        # yᵀKy = (1 − r) Σ t² + r S².
        form, index = (1 - r) * (counts @ t2) + r * (first**2 + second), counts @ st1
        power = outer @ form / size
        form, index = form - outer @ form, index - outer @ index
        of_square = (
            counts @ fourth
            + 4 * first * (counts @ third)
            + 2 * second * (second + 2 * first**2)
        )
        own = (1 - r) * (counts @ (t4 - t2**2)) + 2 * r * with_square(t2, t3, t4)
        of_form = outer @ (form**2 + (1 - r) * own + r * r * of_square)
        crossed = outer @ (
            form * index
            + (1 - r) * (counts @ (st3 - st1 * t2))
            + r * with_square(st1, st2, st3)
        )
        of_index = outer @ (index**2 + counts @ (sst2 - st1**2))

        mean, linear, total = (
            weights @ values,
            weights @ (s * values),
            weights @ values**2,
        )
        odd, even = (
            outer @ ((t1[0] + t1[1]) / 2) ** 2,
            outer @ ((t1[0] - t1[1]) / 2) ** 2 - mean**2,
        )
        cubic, quartic = self._gaussian(
            mean**2, total - mean**2 - odd - even, odd, even
        )
        if linear**2 <= 1e-24 * total:
            return 0.0, 0.0, of_form / (2 * size) - quartic
        along = (of_index / size - power) / linear**2 - (1 + (size - 1) * r * r)
        return (
            along,
            crossed / (2 * size * linear) - cubic,
            of_form / (2 * size) - quartic,
        )

    def _gaussian(
        self, mean_square: float, own: float, odd: float, even: float
    ) -> tuple[float, float]:
        """y3 and y4 for the covariance `own` I + `odd` σσᵀ + `even` 11ᵀ, from the plane of σ and 1."""
        size, r, balance = self
        signs, ones = math.sqrt(size) * np.array(
            [[1, 0], [balance, math.sqrt(1 - balance**2)]]
        )
        tokens = (1 - r) * np.eye(2) + r * np.outer(signs, signs)
        labels = (
            own * np.eye(2) + odd * np.outer(signs, signs) + even * np.outer(ones, ones)
        )
        product, sums, beyond = (
            tokens @ labels,
            tokens @ ones,
            (size - 2) * (1 - r) ** 2 * own,
        )
        cubic = np.vdot(product, tokens) + beyond + mean_square * (sums @ sums)
        quartic = (
            np.vdot(product, product.T)
            + beyond * own
            + 2 * mean_square * (sums @ labels @ sums)
        )
        return cubic / size, quartic / size


class PairSums(NamedTuple):
    """For a covariance with N in the context and n towards the query: k·n, kᵀNk and Tr(KN)/ℓ."""

    query: np.ndarray
    through_query: np.ndarray
    context: np.ndarray


def pair_sums(lags: np.ndarray, other: np.ndarray, lengths: np.ndarray) -> PairSums:
    """For stationary K and N, by their lags, and a correlated query. Each length adds one lag to a sum."""
    beyond, other_beyond = (
        np.concatenate([[0.0], lags[1:]]),
        np.concatenate([[0.0], other[1:]]),
    )
    products, last = beyond * other_beyond, np.minimum(lengths, len(lags) - 1)
    added = beyond * (
        other[0] * beyond + 2 * toeplitz.convolve(beyond, other_beyond)[: len(lags)]
    )
    query, by_lag = (
        np.cumsum(products)[last],
        np.cumsum(np.arange(len(lags)) * products)[last],
    )
    return PairSums(
        query, np.cumsum(added)[last].clip(0), other[0] + 2 * (query - by_lag / lengths)
    )


def lags_of(correlation: TokenCorrelation) -> np.ndarray:
    assert not isinstance(correlation.kernel, kernels.Matrix)
    return StationaryArrays(correlation.kernel, correlation.length, True).lags


def joint_matrix(correlation: TokenCorrelation, length: int) -> np.ndarray:
    if isinstance(correlation.kernel, kernels.Matrix):
        joint = correlation.kernel.values.copy()
    else:
        joint = toeplitz.dense(lags_of(correlation), length + 1)
    if not correlation.correlated_query:
        joint[-1, :-1] = joint[:-1, -1] = 0
    return joint


class Labels(NamedTuple):
    """`index_variance` is that of x·w, and `signal` that of the part of a label that is linear in it."""

    tokens: TokenCorrelation
    noise: TokenCorrelation
    noise_var: float
    index_variance: float
    link: Link

    @classmethod
    def of(cls, prompts: PromptDistribution, index_variance: float) -> "Labels":
        link = link_of(prompts.task, index_variance)
        return cls(
            token_correlation(prompts),
            noise_correlation(prompts),
            prompts.noise_var,
            index_variance,
            link,
        )

    @property
    def signal(self) -> float:
        return self.link.share * self.index_variance

    @property
    def rest_variance(self) -> float:
        return self.noise_var + float(self.link.rest(np.ones(1))[0])

    @property
    def has_white_rest(self) -> bool:
        return self.link is LINEAR and (
            not self.noise_var or isinstance(self.noise.kernel, kernels.Independent)
        )

    @property
    def is_stationary(self) -> bool:
        return not any(
            isinstance(each.kernel, kernels.Matrix)
            for each in (self.tokens, self.noise)
        )

    def rest_lags(self, count: int) -> np.ndarray:
        """The first `count` lags of V."""
        tokens, noise = (
            toeplitz.padded(lags_of(each), count) for each in (self.tokens, self.noise)
        )
        return self.noise_var * noise + self.link.rest(tokens.clip(-1, 1))

    def matrices(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """K and V for the last `length` context tokens and the query, which comes last."""
        tokens = joint_matrix(self.tokens, length)
        return tokens, self.noise_var * joint_matrix(
            self.noise, length
        ) + self.link.rest(tokens.clip(-1, 1))

    def rest_sums(self) -> tuple[float, float, float]:
        """The `PairSums` of V."""
        length = self.tokens.length
        if self.is_stationary:
            lags = lags_of(self.tokens)
            sums = pair_sums(lags, self.rest_lags(len(lags)), np.array(length))
            correlated = self.tokens.correlated_query
            return (
                float(correlated * sums.query),
                float(correlated * sums.through_query),
                float(sums.context),
            )
        tokens, rest = self.matrices(length)
        k, context = tokens[-1, :-1], rest[:-1, :-1]
        return (
            k @ rest[-1, :-1],
            k @ context @ k,
            np.vdot(tokens[:-1, :-1], context) / length,
        )

    def _gaussian_traces(self) -> tuple[float, float, float]:
        """y3 and y4 if the labels were Gaussian, and 1ᵀK1/ℓ. With m their mean, and Y their covariance:

        ℓ y3 = Tr(K²Y) + m² 1ᵀK²1        ℓ y4 = Tr((KY)²) + 2 m² 1ᵀKYK1
        """
        length, mean_square = self.tokens.length, float(self.link.rest(np.zeros(1))[0])
        if length <= _DENSE_LENGTH or not self.is_stationary:
            tokens, rest = (each[:-1, :-1] for each in self.matrices(length))
            product, sums = (
                tokens @ (self.signal * tokens + rest - mean_square),
                tokens.sum(axis=0),
            )
            cubic = np.vdot(product, tokens) + mean_square * (sums @ sums)
            quartic = np.vdot(product, product.T) + 2 * mean_square * (
                product.sum(axis=0) @ sums
            )
            return cubic / length, quartic / length, sums.sum() / length
        size = min(length, _LONGEST_CIRCULANT)
        tokens = toeplitz.padded(lags_of(self.tokens), size)
        share = np.arange(size) / size
        first, second = (  # the spectra of the nearest circulant matrices
            np.fft.fft((1 - share) * lags + share * np.roll(lags[::-1], 1)).real
            for lags in (
                tokens,
                self.signal * tokens + self.rest_lags(size) - mean_square,
            )
        )
        through_mean = mean_square * first[0] ** 2
        quartic = np.mean((first * second) ** 2) + 2 * through_mean * second[0]
        return np.mean(first**2 * second) + through_mean, quartic, first[0]

    def fluctuations(self) -> tuple[float, float, float]:
        """y2, y3 and y4 of `ContextNumbers`."""
        kernel, (cubic, quartic, total) = self.tokens.moments(), self._gaussian_traces()
        if self.link is LINEAR:
            return kernel.k2, cubic, quartic
        along, crossed, across = Block.matching(kernel.k2, kernel.k3, total).cumulants(
            self.link.values
        )
        return kernel.k2 + along, cubic + crossed, max(quartic + across, 0.0)


# The settings that each formula understands.
_READ = (*PAPERS, "noise_kernel")
_SINGLE_INDEX = {
    "task": of_kind(tasks.SingleIndex, tasks.Relu, tasks.Sign),
    "n_prompts": anything,
}

ATTENTION = Scope("the theory", "iclab simulate", _READ, _SINGLE_INDEX)
RIDGE = Scope(
    "the theory of ridge and least squares",
    "iclab evaluate",
    _READ,
    _SINGLE_INDEX,
    PRETRAINING_ONLY,
)
BAYES = Scope(
    "the theory of bayes-ridge", "iclab evaluate", _READ, irrelevant=PRETRAINING_ONLY
)
LEMMA1 = Scope("lemma1", "ReducedModel.risk or iclab.evaluate", _READ, _SINGLE_INDEX)
LEMMA2 = Scope("lemma2", "ReducedModel.risk or iclab.evaluate")


class ContextNumbers(NamedTuple):
    """One distribution of prompts, reduced to the numbers that the formulas read.

    The labels have covariance Y = cK + V, where V has N in the context and n towards the query.

    Attributes:
        linear_share: a1², by which a link scales the task covariance.
        signal: c, after that scaling.
        noise: The variance of the rest of a label, which is ρ for a linear task.
        n0: k·n.
        n1: kᵀNk.
        n2: Tr(KN)/ℓ.
        y1: The slope of Tr(KY)/ℓ in the squared length of the task, which is k2 for a linear one.
        y2: How much more u varies along the task than across it, over c/α. That too is k2 for a linear task.
        y3: Half the covariance of s·y with yᵀKy, over ℓ a1 √c, where s is along the task: Tr(K²Y)/ℓ.
        y4: Half the variance of yᵀKy, over ℓ: Tr((KY)²)/ℓ. A link's cumulants add to both.
        varying: The share of yᵀKy in its leading modes: Tr(K²Y) Tr(K³)/(Tr(KY) Tr(K⁴)), or 1 for a link.
        signal_slope: The slope of log a1² in log c, which is 0 for a linear task, as are the next two.
        rest_slope: The slope in log c of the variance of a link's rest.
        bend: How far a link's variances curve in c, relative to their size.
        concentration: The larger of Tr(K⁴)/Tr(K²)² and y4 ℓ/Tr(KY)².
    """

    alpha: Values
    linear_share: Values
    signal: Values
    noise: Values
    k0: Values
    k1: Values
    k2: Values
    n0: Values
    n1: Values
    n2: Values
    y1: Values
    y2: Values
    y3: Values
    y4: Values
    varying: Values
    signal_slope: Values
    rest_slope: Values
    bend: Values
    concentration: Values

    @classmethod
    def of(cls, labels: Labels, dim: int) -> "ContextNumbers":
        kernel, c, rho = labels.tokens.moments(), labels.signal, labels.rest_variance
        length, k0, k1, k2, k3, k4 = kernel
        concentration, growth, y1, varying = (
            kernel.concentration,
            labels.link.growth,
            k2,
            1.0,
        )
        if labels.has_white_rest:
            n0, n1, n2 = 0.0, rho * k0, rho
            y2, y3, y4 = (
                k2,
                c * k3 + rho * k2,
                c * c * k4 + rho * (2 * c * k3 + rho * k2),
            )
        else:
            (n0, n1, n2), (y2, y3, y4) = labels.rest_sums(), labels.fluctuations()
        if (power := k2 * c + n2) and not labels.has_white_rest:
            concentration = max(concentration, y4 / (length * power**2))
        if labels.link is LINEAR and power:
            varying = min(y3 * k3 / (power * k4), 1.0)
        elif c:
            y1 = growth.elasticity * (
                k2 + labels._replace(noise_var=0.0).rest_sums()[2] / c
            )
        bend = (
            abs(growth.signal_bend) / (c + rho) + abs(growth.rest_bend) / rho
            if rho > 1e-9 * c
            else 0.0
        )
        sums = k0, k1, k2, n0, n1, n2, y1, y2, y3, y4
        of_link = growth.signal_slope, growth.rest_slope, bend
        return cls(
            length / dim,
            labels.link.share,
            c,
            rho,
            *sums,
            varying,
            *of_link,
            concentration,
        )

    @property
    def label_variance(self) -> Values:
        return self.signal + self.noise

    @property
    def sigma0(self) -> Values:
        """Tr(KY)/(ℓα): the variance of each coordinate of the context's estimate of the task."""
        return (self.k2 * self.signal + self.n2) / self.alpha

    @property
    def phi0(self) -> Values:
        return (self.k0 * self.signal + self.n0) / self.alpha

    @property
    def phi1(self) -> Values:
        return (self.k1 * self.signal + self.n1) / self.alpha**2

    @property
    def phi2(self) -> Values:
        return self.k0 / self.alpha

    @property
    def least_error(self) -> Values:
        """No predictor that is linear in the labels gets under the noise, unless that can be forecast."""
        return np.where(
            np.equal(self.n0, 0) & np.equal(self.n1, self.noise * self.k0),
            self.noise,
            0.0,
        )

    def effective_length(self, dim: int) -> Values:
        """The independent tokens that give the same σ0."""
        return dim * self.label_variance / self.sigma0

    def with_independent_query(self) -> "ContextNumbers":
        return self._replace(k0=0.0, k1=0.0, n0=0.0, n1=0.0)


class Problem(NamedTuple):
    """`effective_ranks` are Tr(C)²/Tr(C²) of the training and test tasks, as their tokens see them.

    `test_signal` is tr[Σ′C′], before a link scales it.
    """

    dim: int
    geometry: Geometry
    train: ContextNumbers
    test: ContextNumbers
    kappa: Values
    tau: Values
    ridge: Values
    effective_ranks: tuple[float, float]
    test_signal: float
    shifts_features: bool

    @classmethod
    def of(cls, experiment: Experiment, ridge: Values, penalised: bool) -> "Problem":
        """`penalised` says whether a ridge or the least norm shapes any of the fits to be asked for."""
        if not feature_covariance(experiment.train).mean_variance:
            raise InputError(
                "every training token is 0, so the theory is undefined: give another --feature-cov"
            )
        train, test, tasks, test_tasks = contexts_of(experiment)
        ranks = tasks.effective_rank, test_tasks.effective_rank
        covariances = Covariances.of(experiment)
        return cls(
            experiment.dim,
            geometry_of(covariances, penalised),
            train,
            test,
            experiment.kappa,
            experiment.tau,
            ridge,
            ranks,
            test_tasks.mean_variance,
            covariances.shift_features(),
        )

    @property
    def peak(self) -> float:
        """The τ at which the prompts are as many as the entries of G that they can determine."""
        return self.geometry.rank**2 / self.dim**2

    @property
    def margin(self) -> Values:
        """1 − `peak`/τ, exact near the peak."""
        tau = (
            min(self.tau, 1e300)
            if isinstance(self.tau, float)
            else np.minimum(self.tau, 1e300)
        )
        return (tau - self.peak) / tau


def _context_of(prompts: PromptDistribution) -> tuple[ContextNumbers, Covariance]:
    tasks = effective_task_covariance(prompts)
    return ContextNumbers.of(
        Labels.of(prompts, tasks.mean_variance), prompts.dim
    ), tasks


_remembered_context_of = lru_cache(maxsize=4)(_context_of)


def contexts_of(
    experiment: Experiment,
) -> tuple[ContextNumbers, ContextNumbers, Covariance, Covariance]:
    """The training and test prompts, and Σ^½CΣ^½ for each."""
    (
        (train, tasks),
        (test, test_tasks),
    ) = (  # a user's link may have changed since it was last called
        (_context_of if type(prompts.task) is SingleIndex else _remembered_context_of)(
            prompts
        )
        for prompts in (experiment.train, experiment.test)
    )
    if train.label_variance < 1e-30:
        raise InputError(
            "every training label is 0, so the theory is undefined: "
            "give --noise-var above 0 or a --task-cov that is not 0"
        )
    if train.sigma0 * train.alpha < 1e-14 * train.label_variance:
        raise InputError(
            "Xᵀy is 0 in every training prompt, so the theory is undefined: give other kernels"
        )
    return train, test, tasks, test_tasks
