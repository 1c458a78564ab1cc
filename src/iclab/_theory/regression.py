"""The error of ridge regression, least squares and the posterior mean on the context alone."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from iclab import kernels
from iclab._experiment.correlation import TokenCorrelation
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    effective_task_covariance,
    feature_covariance,
    task_covariance,
)
from iclab._support.records import Caveat
from iclab._theory import problem
from iclab._theory.finite import NO_CORRECTION, ROUGH, TOLERATED
from iclab._theory.geometry import Values, widened
from iclab._theory.limit import DIVERGES, NEAR_PEAK, Finding, increasing_root
from iclab._theory.problem import LINEAR, Labels, joint_matrix, lags_of
from iclab._theory.result import FormulaResult

LONG_MEMORY = Caveat(
    "long-memory",
    "The correlations outlast the window from which a predictor's theory extrapolates.",
    "Use `evaluate`.",
)

_WINDOWS = (512, 1024, 2048)
_JITTER = 1e-8  # white noise that lets a singular noise kernel be whitened


class Modes(NamedTuple):
    """A context in the eigenbasis of K, where a regression on it decouples.

    Attributes:
        variances: μ_j, for the modes that have any.
        shares: The share of ℓ that each stands for.
        noise: N_jj.
        coupling: k, along the first modes. It is empty for an independent query.
        noise_coupling: n, along those.
        noise_matrix: N along those, or None if it is diagonal.
        query_variance: K_qq.
        scale: The unit of the query's squared label.
    """

    variances: np.ndarray
    shares: np.ndarray
    noise: np.ndarray
    coupling: np.ndarray = np.zeros(0)
    noise_coupling: np.ndarray = np.zeros(0)
    noise_matrix: np.ndarray | None = None
    query_variance: float = 1.0
    scale: float = 1.0

    def times_noise(self, weights: np.ndarray) -> np.ndarray:
        """N p, for weights p along the first modes."""
        return (
            weights * self.noise[: weights.shape[-1]]
            if self.noise_matrix is None
            else weights @ self.noise_matrix
        )


def _whitens(labels: Labels, posterior: bool) -> bool:
    return posterior and not labels.has_white_rest


def _window_of(labels: Labels, posterior: bool) -> int:
    """The tokens whose matrix is decomposed: all, or enough to hold the correlations several times over."""
    if not _whitens(labels, posterior) and isinstance(
        labels.tokens.kernel, kernels.Independent
    ):
        return 1
    if labels.tokens.length <= _WINDOWS[0] or not labels.is_stationary:
        return labels.tokens.length
    reach = max(np.flatnonzero(np.abs(lags) > 1e-4)[-1] for lags in _lags(labels))
    return min(
        labels.tokens.length,
        next((size for size in _WINDOWS if size >= 8 * reach), _WINDOWS[-1]),
    )


def _lags(labels: Labels) -> list[np.ndarray]:
    return [lags_of(labels.tokens)] + [lags_of(labels.noise)] * (labels.noise_var > 0)


def _memory_beyond(labels: Labels, window: int) -> float:
    """The share of the squared correlations that lies at lags which the window does not hold."""
    if window in (1, labels.tokens.length):
        return 0.0
    return max(
        float(lags[window // 2 :] @ lags[window // 2 :] / (lags @ lags))
        for lags in _lags(labels)
    )


@lru_cache(maxsize=4)
def _decomposed(
    tokens: TokenCorrelation, whitened_by: TokenCorrelation | None, length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The nonzero eigenvalues, their vectors, the query's row, and the noise's unit at the query."""
    joint, scale = joint_matrix(tokens, length), 1.0
    if whitened_by is not None:
        factor = np.linalg.cholesky(
            joint_matrix(whitened_by, length) + _JITTER * np.eye(length + 1)
        )
        joint, scale = (
            np.linalg.solve(factor, np.linalg.solve(factor, joint).T),
            factor[-1, -1] ** 2,
        )
    variances, vectors = np.linalg.eigh(joint[:-1, :-1])
    kept = variances > 1e-13 * variances[-1]
    return variances[kept], vectors[:, kept], joint[-1].copy(), scale


def _of_window(labels: Labels, posterior: bool, length: int) -> Modes:
    whitened_by = labels.noise if _whitens(labels, posterior) else None
    variances, vectors, query, scale = _decomposed(labels.tokens, whitened_by, length)
    coupled = vectors if labels.tokens.correlated_query else vectors[:, :0]
    coupling, shares = query[:-1] @ coupled, np.full(len(variances), 1 / length)
    if posterior or labels.has_white_rest:
        noise = np.full(len(variances), labels.rest_variance)
        return Modes(
            variances, shares, noise, coupling, 0 * coupling, None, query[-1], scale
        )
    rest = labels.matrices(length)[1]
    turned = vectors.T @ rest[:-1, :-1] @ vectors
    matrix = turned[: len(coupling), : len(coupling)]
    return Modes(
        variances, shares, turned.diagonal(), coupling, rest[-1, :-1] @ coupled, matrix
    )


def _modes_of(labels: Labels, posterior: bool) -> Modes:
    """For the `posterior` mean, of tokens that have been filtered so that the noise is white.

    Once a stationary context is long, each further token adds the same to any trace. So traces are
    extrapolated from two windows, whose modes take shares of opposite sign.
    """
    length, window = labels.tokens.length, _window_of(labels, posterior)
    if window == 1 < length:
        return Modes(np.ones(1), np.ones(1), np.array([labels.rest_variance]))
    whole = _of_window(labels, posterior, window)
    if window == length:
        return whole
    half, beyond = _of_window(labels, posterior, window // 2), 1 - window / length
    return whole._replace(
        variances=np.concatenate([whole.variances, half.variances]),
        shares=np.concatenate([(1 + beyond) * whole.shares, -beyond * half.shares]),
        noise=np.concatenate([whole.noise, half.noise]),
    )


class RegressionErrors(NamedTuple):
    icl: Values
    asymptotic: Values
    with_independent_query: Values
    findings: list[Finding]
    neglected: Values = np.inf


class FirstOrder(NamedTuple):
    """What finite d adds to the log-determinant of the fit is ½ log Z, for the stability Z = 1 − A2 B2.

    With x = s/(s + u) and y = μ/(μ + v), A_n = tr[xⁿ] and B_n = α mean[(y/df)ⁿ]. The miss is a mixed
    derivative of that log-determinant, and so are all the terms here.
    """

    features: list[Values]  # A2, A3, A4
    tokens: list[Values]  # B2, B3, B4
    stability: Values
    dim: int

    @property
    def shift(self) -> Values:
        """What is added to the threshold of the positions."""
        (a2, a3, _), (b2, b3, _) = self.features, self.tokens
        return (a3 * b2 - a2 * a2 * b3) / (self.dim * self.stability**2)

    @property
    def spread(self) -> Values:
        """The variance of that threshold."""
        return self.features[0] / (self.dim * self.stability)

    def along(
        self, on_features: list[Values], on_tokens: list[Values]
    ) -> tuple[Values, Values, Values]:
        """The miss that a source causes, what is added to it, and the slope of `spread` in that source.

        The source is given by the A_n and B_n that it weights.
        """
        (a2, a3, a4), (b2, b3, b4), z = self.features, self.tokens, self.stability
        miss = (on_features[0] + a2 * on_tokens[0]) / z
        push = b2 * miss + on_tokens[0]
        da2, da3 = -2 * (a3 * push + on_features[1]), -3 * (a4 * push + on_features[2])
        db2, db3 = 2 * (b3 * miss + on_tokens[1]), 3 * (b4 * miss + on_tokens[2])
        lost = (da2 * b2 + a2 * db2) / z
        moved = (da3 * b2 + a3 * db2 - a2 * (2 * da2 * b3 + a2 * db3)) / (
            self.dim * z * z
        )
        return miss, -moved - 2 * self.shift * lost, (da2 + a2 * lost) / (self.dim * z)


class Regression:
    """With s_i the eigenvalues of Σ and μ_j those of K, u = 1/δ̃ and v = 1/δ solve

        df = tr[Σ/(Σ + u)] = α mean[μ/(μ + v)] = αλ/(uv)

    The posterior mean is the ridge λ = ρ/α on tokens of covariance C^½ΣC^½, once the noise is whitened.
    A `penalty` of None asks for it.
    """

    def __init__(self, prompts: PromptDistribution, penalty: float | None) -> None:
        self._prompts = prompts
        self._dim = prompts.dim
        tasks, self._posterior = effective_task_covariance(prompts), penalty is None
        self._labels = Labels.of(prompts, tasks.mean_variance)
        self._penalty = penalty or 0.0
        self.window = _window_of(self._labels, self._posterior)
        if self._posterior:
            variances, signal = tasks.eigenvalues, tasks.eigenvalues
        else:
            features = feature_covariance(prompts)
            variances = features.eigenvalues
            signal = (
                self._labels.link.share
                * variances
                * task_covariance(prompts).diagonal_in(features)
            )
        kept = variances > 0
        self._variances, groups, counts = np.unique(
            variances[kept], return_inverse=True, return_counts=True
        )
        self._shares, self._signal = (
            counts / self._dim,
            np.bincount(groups, signal[kept]) / self._dim,
        )
        self.entries = len(self._variances) + 2 * self.window

    def _thresholds(
        self, alpha: Values, penalty: Values, mu: np.ndarray, shares: np.ndarray
    ) -> tuple[Values, Values]:
        """u and v for αλ = `penalty`, from those of flat spectra."""
        s, rank, token_rank = self._variances, self._shares.sum(), alpha * shares.sum()
        mean, token_mean = s @ self._shares / rank, mu @ shares / shares.sum()
        penalty = np.maximum(penalty, 1e-30 * mean)  # least squares is the limit
        pull = token_rank - rank + (load := penalty / (mean * token_mean))
        root = np.hypot(pull, 2 * np.sqrt(load * rank))
        gap = np.where(
            pull > 0, 2 * load * rank / (root + abs(pull)), (root + abs(pull)) / 2
        )
        start = mean * gap * (rank + token_rank + load + root) / (2 * rank * token_rank)
        square = np.abs(token_rank - rank) < 1e-12

        def other(u: Values) -> tuple[Values, Values]:
            freedom = (s / (s + widened(u, 1))) @ self._shares
            return penalty / (u * freedom), freedom

        def excess(log_u: Values) -> Values:
            u = np.exp(log_u)
            v, freedom = other(u)
            entries = 1 / (mu + widened(v, 1))
            direct = alpha * ((mu * entries) @ shares) - freedom
            if not np.any(square):
                return direct
            unused = u * ((1 / (s + widened(u, 1))) @ self._shares) - alpha * v * (
                entries @ shares
            )
            return np.where(square & (freedom > rank / 2), unused, direct)

        u = (
            start
            if len(s) == len(mu) == 1
            else np.exp(increasing_root(excess, np.log(start), 1e-11))
        )
        return u, other(u)[0]

    @np.errstate(all="ignore")  # a point that fails ends as NaN, and spoils no other
    def errors(self, alpha: Values, finite_size: bool) -> RegressionErrors:
        """The spectrum of K stays that of the experiment's own length."""
        modes, noise, s = (
            _modes_of(self._labels, self._posterior),
            self._labels.rest_variance,
            self._variances,
        )
        if not len(s):  # the tokens say nothing
            icl = modes.scale * noise + 0 * alpha
            return RegressionErrors(icl, icl, noise + 0 * alpha, [])
        mu, penalty = (
            modes.variances,
            noise if self._posterior else alpha * self._penalty,
        )
        u, v = self._thresholds(alpha, penalty, mu, modes.shares)
        along_features, along_tokens = 1 / (s + widened(u, 1)), 1 / (mu + widened(v, 1))
        freedom = (s * along_features) @ self._shares
        # 1 − df2/df on either side. The product of the two df2/df is the loop gain of the variance.
        slack = u * ((s * along_features**2) @ self._shares) / freedom
        token_slack = alpha * v * ((mu * along_tokens**2) @ modes.shares) / freedom
        stability = slack + token_slack - slack * token_slack

        x, y = s * along_features, mu * along_tokens / widened(freedom, 1)
        features, tokens, signal, noisy = [], [], [], []
        for power in (2, 3, 4):
            of_x, of_y = x**power, widened(alpha, 1) * y**power
            features.append(of_x @ self._shares)
            tokens.append(of_y @ modes.shares)
            signal.append(u * u * (of_x @ (self._signal / s**2)))
            noisy.append(of_y @ (modes.shares * modes.noise / mu))
        missed = (signal[0] + features[0] * noisy[0]) / stability

        # The context's residuals forecast the query's, with the weights p = (K + v)⁻¹k.
        count = len(modes.coupling)
        p = modes.coupling * along_tokens[..., :count]
        unexplained = (
            modes.query_variance + (p * (mu[:count] * p - 2 * modes.coupling)).sum(-1)
        ).clip(0)
        carried = modes.times_noise(p)
        rest = noise + (p * (carried - 2 * modes.noise_coupling)).sum(-1)
        icl = modes.scale * (missed * unexplained + rest)

        unbounded = (
            np.equal(penalty, 0)
            & (features[0] * noisy[0] > 1e-12 * noise)
            & (noise > 0)
        )
        asymptotic = np.where(unbounded & (stability < 1e-12), np.inf, icl)
        step = (1 - stability) / (
            self._dim * freedom * stability
        )  # the ratio of one order to the last
        if not finite_size:
            diverges = np.isinf(asymptotic)
            doubt = (
                step * modes.scale * missed * unexplained
                > TOLERATED * icl + 1e-12 * self._labels.signal
            )
            findings = self._findings(diverges, near_peak=~diverges & doubt)
            return RegressionErrors(
                asymptotic,
                asymptotic,
                np.where(diverges, np.inf, missed + noise),
                findings,
            )

        first_order, zeros = (
            FirstOrder(features, tokens, stability, self._dim),
            [0.0] * 3,
        )
        of_signal, of_noise = (
            first_order.along(signal, zeros),
            first_order.along(zeros, noisy),
        )
        # Where the ranks are equal, least squares fits noiseless labels exactly.
        exact = missed <= 1e-12 * self._labels.signal
        # For least squares the noise's terms are a geometric series. A ridge cuts that off near the peak.
        gap = self._dim * np.abs(alpha * modes.shares.sum() - self._shares.sum())
        ratio = (
            np.minimum(step * gap, 1)
            * of_noise[1]
            / np.where(of_noise[0] > 0, of_noise[0], np.inf)
        )
        summed = of_noise[1] / np.where(ratio < 1 - 1e-9, 1 - ratio, np.nan)
        corrected = np.where(exact, missed, missed + of_signal[1] + summed)

        shift, spread = widened(first_order.shift, 1), widened(first_order.spread, 1)
        y, kept = y[..., :count], widened(v, 1) * along_tokens[..., :count]
        moved = p * kept / widened(freedom, 1)
        by_miss = widened(of_signal[2] + of_noise[2], 1) + widened(missed, 1) * (
            3 * spread * y - 2 * shift
        )
        forecast = moved * (
            2 * (shift - spread * y) * (carried - modes.noise_coupling)
            + spread * modes.times_noise(moved)
            + kept * modes.coupling * by_miss
        )
        added = np.where(exact, 0, forecast.sum(-1) * (corrected / missed))
        icl = modes.scale * (corrected * unexplained + rest + added)

        diverges = unbounded & (gap < 1 + 1e-6)
        icl = np.where(diverges, np.inf, np.where(icl >= 0, icl, np.nan))
        terms = (
            np.abs(of_signal[1]) + np.abs(summed) + step * missed / 4
        ) * unexplained + np.abs(added)
        doubt = (
            modes.scale
            * (
                1.5 * step * terms
                + self._along_task(freedom) * of_noise[0] * unexplained
            )
            / icl
        )
        is_exact = exact | (np.equal(penalty, 0) & self._is_textbook(alpha))
        findings = self._findings(
            diverges, rough=~is_exact & (doubt > TOLERATED), unsolved=np.isnan(icl)
        )
        return RegressionErrors(
            icl,
            asymptotic,
            np.where(diverges, np.inf, corrected + noise),
            findings,
            doubt,
        )

    def result(self, finite_size: bool) -> FormulaResult:
        errors = self.errors(self._prompts.alpha, finite_size)
        icl = float(errors.icl)
        gain = 0.0
        if self._prompts.query == "correlated":
            gain = float(errors.with_independent_query) - icl
        return FormulaResult(
            icl_error=icl,
            asymptotic_icl_error=float(errors.asymptotic),
            query_gain=gain,
            neglected=float(errors.neglected),
            warnings=tuple(finding.warning for finding in errors.findings),
        )

    def _is_textbook(self, alpha: Values) -> Values:
        """Whether least squares has the moments of an inverse Wishart matrix."""
        has_white_tokens = self.window == 1 and self._labels.has_white_rest
        return has_white_tokens & (
            (alpha > self._shares.sum()) | (len(self._variances) == 1)
        )

    def _along_task(self, freedom: Values) -> Values:
        """The share of the effect of a link's rest that is in doubt, as it differs along the task."""
        labels, rank = self._labels, self._shares.sum()
        if (
            labels.link is LINEAR
            or not (across := labels.rest_sums()[2]) > 1e-12 * labels.signal
        ):
            return 0.0
        k2, fitted = labels.tokens.moments().k2, freedom / rank
        extra = (
            labels.fluctuations()[0]
            - k2
            - 2 * fitted * k2 * labels.link.growth.signal_slope
        )
        return labels.signal * np.abs(extra) / (2 * across * rank * self._dim)

    def _findings(
        self,
        diverges: Values,
        near_peak: Values = False,
        rough: Values = False,
        unsolved: Values = False,
    ) -> list[Finding]:
        few = "the regression is near its interpolation peak, or has few degrees of freedom"
        beyond = _memory_beyond(self._labels, self.window)
        findings = [
            Finding(
                DIVERGES(
                    "least squares diverges with about as many tokens as features: use a ridge"
                ),
                diverges,
            ),
            Finding(
                NEAR_PEAK(
                    f"{few}, where the limit is poor at finite d. Check with `iclab evaluate`"
                ),
                near_peak,
            ),
            Finding(
                ROUGH(f"{few}, where the theory is rough. Check with `iclab evaluate`"),
                rough,
            ),
            Finding(
                NO_CORRECTION(
                    f"{few}, where the theory has no solution: use `iclab evaluate`"
                ),
                unsolved,
            ),
            Finding(
                LONG_MEMORY(
                    f"{beyond:.0%} of the squared correlations lie beyond {self.window // 2:,} lags, and the "
                    f"theory extrapolates from {self.window:,} tokens. Check with `iclab evaluate`"
                ),
                beyond > 0.01,
            ),
        ]
        return [finding for finding in findings if np.any(finding.where)]


def penalty_of(baseline: Any) -> float | None:
    """What `Regression` takes for `Ridge`, `LeastSquares` or `BayesRidge`."""
    from iclab._predictors.bayes import (
        BayesRidge,
    )  # the floor alone needs no baseline, and they load slowly

    return (
        None if isinstance(baseline, BayesRidge) else vars(baseline).get("penalty", 0.0)
    )


def check(experiment: Experiment, baseline: Any, finite_size: bool) -> None:
    (problem.BAYES if penalty_of(baseline) is None else problem.RIDGE).check(experiment)


def is_noisy_least_squares(test: PromptDistribution, baseline: Any) -> bool:
    labels = Labels.of(test, effective_task_covariance(test).mean_variance)
    return penalty_of(baseline) == 0 and labels.rest_variance > 0


def predict(experiment: Experiment, baseline: Any, finite_size: bool) -> FormulaResult:
    return Regression(experiment.test, penalty_of(baseline)).result(finite_size)
