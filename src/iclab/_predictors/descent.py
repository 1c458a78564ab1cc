"""Descent on the context: one step, many at one rate, each at its own, and GD++, tuned in training."""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from iclab import noise
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    task_covariance,
    token_correlation,
)
from iclab._experiment.sampler import Prompts
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._experiment.streams import prompt_blocks
from iclab._predictors import spectral
from iclab._predictors.base import Baseline, Predictor
from iclab._predictors.spectral import Measure
from iclab._support import checks
from iclab._support.errors import InputError

_SECOND_MOMENTS = of_kind(noise.Gaussian, noise.Student)
_ONE_STEP = Scope(
    "the exact gain of one-step",
    "gradient-descent:1, which tunes it on sampled prompts",
    only={"noise": _SECOND_MOMENTS},
)
# What the spectral measure accounts for.
MEASURED: dict[str, Any] = {
    "reads": (*PAPERS, "tokens"),
    "only": {"noise": _SECOND_MOMENTS, "query": anything, "n_prompts": anything},
}
_TUNED = Scope("the tuning of best-descent and gdpp", "gradient-descent", **MEASURED)
MAX_STEPS, MAX_BEST_STEPS, MAX_LAYERS = 10**5, 128, 8
_TUNING_VALUES = 1 << 24  # of tokens
_RARE_GROWTH = (
    30  # how far a step size may amplify the top direction of one prompt in a million
)


class Steps(NamedTuple):
    """The numbers of a descent, which predicts x_qᵀ p(S) (d/ℓ) Xᵀy with S = (d/ℓ) XᵀX.

    Attributes:
        rates: η, for each step.
        decay: Each step also shrinks the weights by η times this.
        gammas: After each step but the last, the tokens are multiplied by 1 − γ times their own S.
        repeats: How often a single rate is used.
    """

    rates: tuple[float, ...]
    decay: float = 0.0
    gammas: tuple[float, ...] = ()
    repeats: int = 1

    def named(self) -> dict[str, Any]:
        """Those that it uses, for a result."""
        numbers = {
            "rates": list(self.rates),
            "gammas": list(self.gammas),
            "decay": self.decay,
        }
        return {name: value for name, value in numbers.items() if value}

    def response(self, values: np.ndarray) -> np.ndarray:
        """p at each of these eigenvalues."""
        if self.repeats > 1:
            gained = 1 - (1 - self.rates[0] * values) ** self.repeats
            return np.divide(
                gained, values, out=np.zeros_like(values), where=values > 0
            )
        p, scale, pulled = np.zeros_like(values), np.float64(1), values + self.decay
        for step, rate in enumerate(self.rates):
            p += rate * scale * (1 - pulled * p)
            if step < len(self.gammas):
                scale = scale * (1 - self.gammas[step] * values * scale) ** 2
        return p

    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        matrix, residual, reader = _smaller_side(x, y, x_query)
        prediction = np.zeros(len(x))
        with np.errstate(
            over="ignore", invalid="ignore"
        ):  # `evaluate` reports divergence
            for step, rate in enumerate(self.rates * self.repeats):
                prediction += rate * np.vecdot(reader, residual)
                residual = (1 - rate * self.decay) * residual - rate * _times(
                    matrix, residual
                )
                if step < len(self.gammas):
                    shrink = np.eye(matrix.shape[1]) - self.gammas[step] * matrix
                    residual, reader = _times(shrink, residual), _times(shrink, reader)
                    matrix = shrink @ matrix @ shrink
        return prediction


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def _smaller_side(
    x: np.ndarray, y: np.ndarray, x_query: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, b and r such that ŷ = r·p(A) b, where A is the smaller of S and (d/ℓ) XXᵀ."""
    _, length, dim = x.shape
    if length >= dim:
        return dim / length * (x.mT @ x), dim / length * (y[:, None] @ x)[:, 0], x_query
    return dim / length * (x @ x.mT), dim / length * y, _times(x, x_query)


class Descent(Baseline, abc.ABC):
    """A descent whose numbers are the best on the spectral measure of the training prompts."""

    @abc.abstractmethod
    def _fit(self, measure: Measure) -> Steps:
        """For a flat measure, with tasks and tokens that are not all 0."""

    def _check(self, prompts: PromptDistribution) -> None:
        _TUNED.check(prompts)
        if not spectral.is_isotropic(task_covariance(prompts)):
            raise InputError(
                "the tuning of best-descent and gdpp needs training tasks that favour no direction: "
                "set --task-cov isotropic and shift --test-task-cov, or use gradient-descent"
            )
        spectral.check_can_be_sampled(prompts)

    def _tuned(self, prompts: PromptDistribution) -> Steps:
        return fitted(self, spectral.training_measure(prompts))

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        self._check(experiment.train)
        steps = cache(lambda: self._tuned(experiment.train))
        return lambda x, y, x_query: steps().predict(x, y, x_query)


def fitted(baseline: Descent, measure: Measure) -> Steps:
    if not (measure.task_var and measure.values.any()):  # there is nothing to learn
        return Steps((0.0,))
    with np.errstate(over="ignore", invalid="ignore"):
        return baseline._fit(measure)


@dataclass(frozen=True)
class OneStep(Baseline):
    """ŷ = g (d/ℓ) x_q·Xᵀy: one step of gradient descent from 0.

    The scalar g is the best one, exactly, for training prompts with tasks from N(0, C).
    """

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        _ONE_STEP.check(experiment.train)
        gain = _best_gain(experiment.train) * experiment.dim
        return lambda x, y, x_query: (
            gain * np.vecdot(_times(x, x_query), y) / y.shape[1]
        )


def _best_gain(prompts: PromptDistribution) -> float:
    """E[y ŷ]/E[ŷ²] at g = 1. On whitened tokens that predictor is the reduced model with G = Σ."""
    features, length, noise_var = (
        feature_covariance(prompts),
        prompts.context_length,
        prompts.noise_var,
    )
    k0, k1, k2 = token_correlation(prompts).arrays().low_moments()
    spectrum = features.eigenvalues
    signal = spectrum * task_covariance(prompts).diagonal_in(features)
    c, first, second = (float(np.mean(signal * spectrum**power)) for power in range(3))
    trace, square = float(spectrum.sum()), float(spectrum @ spectrum)
    cross = first + k0 * (first + trace * c) / length
    power = (
        second
        + (
            k2 * second
            + (k2 * c + noise_var) * square
            + 2 * k0 * (trace * first + second)
        )
        / length
        + (
            (k1 * c + noise_var * k0) * (trace**2 + square)
            + 2 * k1 * (trace * first + 2 * second)
        )
        / length**2
    )
    return cross / power if power else 0.0


@dataclass(frozen=True)
class GradientDescent(Descent):
    """ŷ = x_q·w after that many `steps` of w ← w + η (d/ℓ) Xᵀ(y − Xw) from 0.

    The one rate η is the best on training prompts with fresh tasks, which may be of any kind.
    """

    steps: int = 10

    def __post_init__(self) -> None:
        steps = checks.integer(
            "the steps of gradient descent", self.steps, high=MAX_STEPS
        )
        object.__setattr__(self, "steps", steps)

    def _check(self, prompts: PromptDistribution) -> None:
        pass

    def _tuned(self, prompts: PromptDistribution) -> Steps:
        try:
            super()._check(prompts)
        except InputError:
            return Steps((_rate_on_prompts(prompts, self.steps),), repeats=self.steps)
        return super()._tuned(prompts)

    def _fit(self, measure: Measure) -> Steps:
        bins = _binned(measure, 1024)

        def error(rate: float) -> float:
            return bins.losses(
                Steps((rate,), repeats=self.steps).response(bins.values)
            ).sum()

        # No rate can gain by amplifying the top eigenvalue more than its mass allows.
        growth = min((bins.masses.sum() / bins.masses[-1]) ** (0.5 / self.steps), 1e3)
        rates = np.geomspace(
            0.1 / (self.steps * (bins.values[-1] + bins.penalty)),
            (1 + growth) / bins.values[-1],
            16,
        )
        return Steps((_least(error, rates),), repeats=self.steps)


def _least(error: Callable[[float], float], rates: np.ndarray) -> float:
    """The best of a grid, improved between its neighbours."""
    from scipy.optimize import minimize_scalar

    best = int(np.argmin([error(rate) for rate in rates]))
    bounds = rates[max(0, best - 1)], rates[min(best + 1, len(rates) - 1)]
    return float(
        minimize_scalar(error, bounds=bounds, options={"xatol": 1e-5 * rates[best]}).x
    )


def _binned(measure: Measure, count: int) -> Measure:
    """Its positive values, joined into about `count` masses: finely among the small ones and the large."""
    values, masses = (
        measure.values[measure.values > 0],
        measure.masses[measure.values > 0],
    )
    if len(values) > count:
        places = np.log(values.clip(1e-8 * values.max())) / 8 + np.sqrt(
            values / values.max()
        )
        bins = ((places - places.min()) * ((count - 1) / (np.ptp(places) or 1))).astype(
            int
        )
        masses, moments = np.bincount(bins, masses), np.bincount(bins, masses * values)
        values, masses = moments[masses > 0] / masses[masses > 0], masses[masses > 0]
    order = np.argsort(values)
    return measure._replace(values=values[order], masses=masses[order])


def _rate_on_prompts(prompts: PromptDistribution, steps: int) -> float:
    """In the eigenbasis of A, each rate costs one pass: ŷ = Σ_i b_i r_i (1 − (1 − ηa_i)ⁿ)/a_i."""

    def modes(block: Prompts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix, target, reader = _smaller_side(block.x, block.y, block.x_query)
        curvatures, axes = np.linalg.eigh(matrix)
        return (
            curvatures,
            _times(axes.mT, target) * _times(axes.mT, reader),
            block.y_query,
        )

    count = min(
        max(_TUNING_VALUES // (prompts.dim * prompts.context_length), 256), 16_384
    )
    curvatures, pulls, labels = map(
        np.concatenate,
        zip(*map(modes, prompt_blocks(prompts, count, 0, "tuning")), strict=True),
    )
    # The sample's best lies near its own edge of stability, which a rarer prompt would cross.
    # So the largest curvature is extrapolated to one prompt in a million, along an exponential tail.
    tenth, hundredth = np.quantile(curvatures[:, -1], [0.9, 0.99])
    if (rare := max(hundredth + 4 * (hundredth - tenth), curvatures.max())) <= 0:
        return 0.0
    limits = np.divide(
        pulls, curvatures, out=np.zeros_like(pulls), where=curvatures > 1e-12 * rare
    )

    def error(rate: float) -> float:
        return np.square(
            np.vecdot(limits, 1 - (1 - rate * curvatures) ** steps) - labels
        ).mean()

    return _least(
        error,
        (1 + _RARE_GROWTH ** (1 / steps)) / rare * np.geomspace(1e-3 / steps, 1, 30),
    )


@dataclass(frozen=True)
class BestDescent(Descent):
    """ŷ = x_q·w after that many `steps` of w ← w + η_j ((d/ℓ) Xᵀ(y − Xw) − εw) from 0, with ε = ρ/(αc).

    Each step has its own rate. Together they give the best polynomial in XᵀX of their degree, which no
    stack of as many linear layers beats by changing only the labels.
    """

    steps: int = 10

    def __post_init__(self) -> None:
        steps = checks.integer(
            "the steps of best-descent", self.steps, high=MAX_BEST_STEPS
        )
        object.__setattr__(self, "steps", steps)

    def _fit(self, measure: Measure) -> Steps:
        """The error exceeds its floor by c ∫ q² λ/(λ + ε) dM, where q = Π (1 − η_j (λ + ε)).

        That is least when q is the orthogonal polynomial of λ dM, whose roots are its Gauss nodes.
        """
        roots = _gauss_nodes(
            measure.values, measure.masses * measure.values, self.steps
        )
        return Steps(
            tuple((1 / (_spread_out(roots) + measure.penalty)).tolist()),
            measure.penalty,
        )


def _gauss_nodes(values: np.ndarray, masses: np.ndarray, count: int) -> np.ndarray:
    """By Lanczos's method. There are fewer if the measure has fewer points."""
    basis, top = np.empty((count, len(values))), values.max()
    basis[0] = np.sqrt(masses / masses.sum())
    for size in range(1, count):
        fresh = values * basis[size - 1]
        for first in (
            max(0, size - 2),
            0,
        ):  # the recurrence, and then what rounding left of the rest
            fresh -= (basis[first:size] @ fresh) @ basis[first:size]
        if (norm := np.linalg.norm(fresh)) < 1e-10 * top:
            basis = basis[:size]
            break
        basis[size] = fresh / norm
    return np.linalg.eigvalsh((basis * values) @ basis.T).clip(1e-14 * top)


def _spread_out(roots: np.ndarray) -> np.ndarray:
    """Leja's order, each root as far as can be from those before it, in which rounding does not grow."""
    order, distances = [int(roots.argmax())], np.zeros(len(roots))
    while len(order) < len(roots):
        distances += np.log(np.abs(roots - roots[order[-1]]) + 1e-300)
        distances[order[-1]] = -np.inf
        order.append(int(distances.argmax()))
    return roots[order]


@dataclass(frozen=True)
class GDPP(Descent):
    """GD++ of von Oswald et al. (2023): each of the `layers` takes a step of descent, and whitens the tokens.

    With S = (d/ℓ) XᵀX of the present tokens, a layer takes η (d/ℓ) x·Xᵀy off each label and γ Sx off each
    token, the query's too. The η and γ are the best that a local search finds.
    """

    layers: int = 3

    def __post_init__(self) -> None:
        object.__setattr__(
            self,
            "layers",
            checks.integer("the layers of gdpp", self.layers, high=MAX_LAYERS),
        )

    def _fit(self, measure: Measure) -> Steps:
        search = _LayerSearch(_binned(measure, 160))
        numbers = (search.best(self.layers) / search.top).tolist()
        return Steps(
            tuple(numbers[: self.layers]), gammas=tuple(numbers[self.layers :])
        )


class _LayerSearch:
    """Least squares for the η and then the γ of GD++, in units of the top eigenvalue.

    A layer maps r = 1 − λp to r (1 − ημ), and the tokens' eigenvalue μ to μ (1 − γμ)². The error exceeds its
    floor by c ∫ (1 + ε/λ) (r − ε/(λ + ε))² dM.
    """

    def __init__(self, measure: Measure) -> None:
        values, masses, penalty = measure.values, measure.masses, measure.penalty
        self.top = values[-1]
        self._values, self._penalty = values / self.top, penalty / self.top
        self._goal, self._scale = (
            penalty / (values + penalty),
            np.sqrt(masses * (1 + penalty / values)),
        )
        self._floor = float(masses @ self._goal)
        # As further misfits, the floor ends a search once its gains are small against the whole error.
        self._padding = np.full(
            2 * MAX_LAYERS, math.sqrt(self._floor / (2 * MAX_LAYERS))
        )

    def best(self, layers: int) -> np.ndarray:
        """A layer lowers the top eigenvalue to 4/(27γ), so the numbers of a start grow geometrically.

        The best minima have a γ near 1/top or beyond, which folds the rare large eigenvalues back.
        """
        from scipy.optimize import leastsq

        found, least = np.zeros(2 * layers - 1), math.inf
        for reach, pace in ((0.95, 1), (1.2, 1), (1.2, 2), (0.95, 2)):
            growth = (6.75 * reach) ** np.arange(layers)
            start = np.append(
                pace * growth / (1 + self._penalty * growth * layers),
                reach * growth[:-1],
            )
            limits = {"ftol": 1e-4, "maxfev": 20 * len(start), "factor": 0.3}
            start = leastsq(
                self._misfit,
                start,
                Dfun=self._slopes,
                col_deriv=True,
                full_output=True,
                **limits,
            )[0]
            if (error := np.square(self._misfit(start)).sum()) < least:
                found, least = start, error
            if layers == 1 or least < 1.003 * self._floor:
                break
        return found

    def _layers(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """μ and 1 − ημ in each layer."""
        layers = (len(numbers) + 1) // 2
        spectra = np.empty((layers, len(self._values)))
        spectra[0] = mu = self._values
        for index, gamma in enumerate(numbers[layers:].tolist(), 1):
            spectra[index] = mu = np.minimum(mu * (1 - gamma * mu) ** 2, 1e9)
        return spectra, 1 - numbers[:layers, None] * spectra

    def _misfit(self, numbers: np.ndarray) -> np.ndarray:
        return np.append(
            self._scale * (self._layers(numbers)[1].prod(0) - self._goal), self._padding
        )

    def _slopes(self, numbers: np.ndarray) -> np.ndarray:
        spectra, factors = self._layers(numbers)
        layers, factors = len(spectra), np.where(factors == 0, 1e-100, factors)
        others = self._scale * factors.prod(0) / factors
        shrinks = 1 - numbers[layers:, None] * spectra[:-1]
        by_mu, passed = -numbers[:layers, None] * others, shrinks * (3 * shrinks - 2)
        for index in range(layers - 2, 0, -1):
            by_mu[index] += by_mu[index + 1] * passed[index]
        slopes = np.concatenate(
            [-others * spectra, -2 * by_mu[1:] * spectra[:-1] ** 2 * shrinks]
        )
        return np.hstack([slopes, np.zeros((len(slopes), len(self._padding)))])
