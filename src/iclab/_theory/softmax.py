"""The error of a softmax layer: at finite d from the reduction of `_predictors/softmax.py`, and as d → ∞.

In the limit β = b√d, and for an independent query a head's weights are exp(b ζ_i − b²/2)/ℓ, with ζ ~ N(0, K).
With Y = cK + ρN for the labels and g = v/√d,

    error = c + ρ − 2c g·b + Σ_hg g_h g_g [c b_h b_g + Σ_ij Y_ij exp(b_h b_g K_ij)/(αℓ)]

A query that attends to itself outweighs its context, by a factor exp(β r²) that varies from prompt to prompt.
That multiplies the prediction by a lognormal number of mean 1 and mean square exp(2b²).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab._experiment.correlation import StationaryArrays
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    task_covariance,
)
from iclab._experiment.scope import Scope
from iclab._predictors import softmax
from iclab._predictors.softmax import (
    Heads,
    Process,
    Reduction,
    SoftmaxLayer,
    best_heads,
)
from iclab._predictors.spectral import is_isotropic
from iclab._support import checks, toeplitz
from iclab._support.errors import InputError
from iclab._support.records import Caveat, mean_and_stderr
from iclab._theory.prediction import (
    FormulaAnswer,
    FormulaEstimate,
    query_gain,
    sample_until_precise,
)

FEW_STRETCHES = Caveat(
    "few-stretches",
    "A context is too short, against its correlations, for softmax's limit.",
    "Drop `--no-finite-size`.",
)

_SCOPE = Scope(
    "the theory of softmax", "iclab train --model softmax", **softmax.REDUCED
)
_REPLICATES, _VALUES = 16, 1 << 17
_LINEAR = 1e-3  # the b of two opposite heads that stand for linear attention


def check(experiment: Experiment, baseline: SoftmaxLayer, finite_size: bool) -> None:
    _SCOPE.check(experiment)
    needs = {
        "task_cov": task_covariance(experiment.train),
        "feature_cov": feature_covariance(experiment.train),
        "test_feature_cov": feature_covariance(experiment.test),
    }
    for key, covariance in needs.items():
        if not is_isotropic(covariance):
            raise InputError(
                f"{_SCOPE.name} needs {checks.flag(key)} isotropic, and takes any --test-task-cov: "
                f"use {_SCOPE.instead}"
            )
    if finite_size:
        softmax.check_length(experiment.train)
        softmax.check_length(experiment.test)
    elif not _has_limit(experiment, baseline):
        raise InputError(
            "softmax has no known limit for a correlated query, nor paper-softmax for test tokens of another "
            "scale: leave out --no-finite-size"
        )


def _has_limit(experiment: Experiment, baseline: SoftmaxLayer) -> bool:
    train, test = Process.of(experiment.train), Process.of(experiment.test)
    is_aided = any(
        each.tokens.arrays().coupling.any()
        or (each.noise_var and each.noise.arrays().coupling.any())
        for each in (train, test)
    )
    return not is_aided and not (baseline._shape()[1] and train.scale != test.scale)


def predict(
    experiment: Experiment, baseline: SoftmaxLayer, finite_size: bool
) -> FormulaAnswer:
    solved = _sampled if finite_size else _in_the_limit
    heads, found = solved(experiment, baseline)
    limit = (
        _in_the_limit(experiment, baseline)[1].error
        if _has_limit(experiment, baseline)
        else None
    )
    return FormulaAnswer(
        icl_error=found.error,
        icl_stderr=found.stderr,
        asymptotic_icl_error=limit,
        query_gain=query_gain(
            experiment, found, lambda each: solved(each, baseline)[1]
        ),
        effective_length=_effective_length(experiment.train, *baseline._shape()),
        fitted={"beta": list(heads.betas), "v": list(heads.values)},
        warnings=found.warnings,
    )


def _sampled(
    experiment: Experiment, baseline: SoftmaxLayer
) -> tuple[Heads, FormulaEstimate]:
    heads, test = (
        best_heads(Process.of(experiment.train), *baseline._shape()),
        Process.of(experiment.test),
    )
    reduction = Reduction(test, heads.sees_itself)
    pairs, errors = (
        int(np.clip(_VALUES // (2 * test.tokens.length), 4, 1024)),
        list[float](),
    )

    def estimate(batches: int) -> FormulaEstimate:
        """Draws are stratified, so the standard error comes from independent sets of them."""
        with np.errstate(over="ignore", invalid="ignore"):
            for index in range(len(errors), _REPLICATES * batches):
                errors.append(
                    reduction.error(heads, reduction.draw(pairs, "score", index))
                )
            return FormulaEstimate(*mean_and_stderr(errors))

    return heads, sample_until_precise(
        lambda batches: estimate(batches).checked(), test.signal
    )


class _Pairs(NamedTuple):
    """The pairs of context tokens: their K_ij, and Y_ij/ℓ summed over those that share it."""

    correlations: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, process: Process) -> "_Pairs":
        length, tokens, noise = (
            process.tokens.length,
            process.tokens.arrays(),
            process.noise.arrays(),
        )
        if isinstance(tokens, StationaryArrays) and isinstance(noise, StationaryArrays):
            reach = min(length, max(len(tokens.lags), len(noise.lags)))
            of_tokens, of_noise = (
                toeplitz.padded(tokens.lags, reach),
                toeplitz.padded(noise.lags, reach),
            )
            counts = np.append(length, 2 * (length - np.arange(1, reach)))
        else:
            of_tokens, of_noise, counts = (
                tokens.context().ravel(),
                noise.context().ravel(),
                np.ones(1),
            )
        return cls(
            of_tokens,
            (process.signal * of_tokens + process.noise_var * of_noise)
            * counts
            / length,
        )

    def spread(self, product: float) -> float:
        """Σ_ij Y_ij exp(b_h b_g K_ij)/ℓ."""
        return float(self.labels @ np.exp(product * self.correlations))


def _moments(
    process: Process, pairs: _Pairs, b: np.ndarray, sees_itself: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A and B, for which error = c + ρ − 2 g·A + gᵀBg."""
    products = np.outer(b, b)
    spreads = np.reshape([pairs.spread(each) for each in products.flat], products.shape)
    second = process.signal * products + spreads * process.dim / process.tokens.length
    return process.signal * b, second * np.exp(2 * products) if sees_itself else second


def _least(function: Callable[[float], float]) -> tuple[float, float]:
    """The best b of one head, and the function's value there."""
    from scipy.optimize import minimize_scalar

    found = minimize_scalar(
        lambda x: function(math.exp(x)), bounds=(-7, 2), options={"xatol": 1e-5}
    )
    return math.exp(found.x), float(found.fun)


def _best_in_the_limit(
    process: Process, count: int, sees_itself: bool
) -> tuple[np.ndarray, np.ndarray]:
    """b and g. Only the part of exp(bζ) that is linear in ζ has any signal, and two heads can isolate it."""
    pairs = _Pairs.of(process)
    if not process.signal:
        return np.zeros(1), np.zeros(1)

    def waste(b: float) -> float:
        """Rises with the error: the mean square of a prediction over its squared signal, less 1."""
        own = math.expm1(2 * b * b) if sees_itself else 0.0
        return own + (1 + own) * pairs.spread(b * b) * process.dim / (
            process.tokens.length * process.signal * b * b
        )

    b = np.array([_LINEAR, -_LINEAR] if count > 1 else [_least(waste)[0]])
    first, second = _moments(process, pairs, b, sees_itself)
    return b, np.linalg.lstsq(second, first, rcond=1e-15)[0]


def _in_the_limit(
    experiment: Experiment, baseline: SoftmaxLayer
) -> tuple[Heads, FormulaEstimate]:
    (count, sees_itself), train, test = (
        baseline._shape(),
        Process.of(experiment.train),
        Process.of(experiment.test),
    )
    b, gains = _best_in_the_limit(train, count, sees_itself)
    root, scale = math.sqrt(train.dim), train.scale or 1.0
    values = gains * root
    with np.errstate(over="ignore", invalid="ignore"):
        if (
            sees_itself
        ):  # the context's share of the attention is small, and grows with its length
            values = values * np.exp(b * root - 1.5 * b * b) / train.tokens.length
            gains = gains * test.tokens.length / train.tokens.length
        first, second = _moments(
            test, _Pairs.of(test), b * test.scale / scale, sees_itself
        )
        error = float(
            test.signal + test.noise_var + gains @ (second @ gains - 2 * first)
        )
    warnings = []
    if (
        share := max(
            each.tokens.arrays().low_moments()[2] / each.tokens.length
            for each in (train, test)
        )
    ) > 0.1:
        text = (
            f"the context holds only about {1 / share:.2g} independent stretches, and the limit of "
            "softmax needs many: leave out --no-finite-size"
        )
        warnings.append(FEW_STRETCHES(text))
    idle = (0.0,) * (count - len(b))
    heads = Heads(
        (*(b * root / scale).tolist(), *idle), (*values.tolist(), *idle), sees_itself
    )
    return heads, FormulaEstimate(error, None, tuple(warnings)).checked()


def _effective_length(
    prompts: PromptDistribution, count: int, sees_itself: bool
) -> float | None:
    """The independent tokens with which it has the same error, in the limit and for an independent query."""
    process = Process.of(prompts)
    if not process.signal:
        return None
    pairs, length, labels = (
        _Pairs.of(process),
        prompts.context_length,
        process.signal + process.noise_var,
    )
    if not (linear := float(pairs.labels @ pairs.correlations)) > 0:
        return None
    if count > 1:
        return length * labels / linear
    b, gains = _best_in_the_limit(process, count, sees_itself)
    found = float(gains @ b)  # the share of the signal

    def inverse(b: float) -> float:
        """−1/α at which this b finds that share from independent tokens."""
        room = (math.exp(-2 * b * b) if sees_itself else 1) / found - 1
        return -room * process.signal * b * b * math.exp(-b * b) / labels

    return -prompts.dim / _least(inverse)[1]
