"""More of the theory: whole curves, the risk of given weights, and measures of alignment."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.covariance import Covariance
from iclab._experiment.experiment import Experiment, ExperimentResult
from iclab._experiment.prompts import (
    PromptDistribution,
    effective_task_covariance,
    token_correlation,
    whitened_weights,
)
from iclab._theory import problem
from iclab._theory.curves import Curve, curve
from iclab._theory.limit import UNDEFINED, solve_fixed_point
from iclab._theory.problem import ContextNumbers, Labels
from iclab._theory.theory import attention_answer, problem_of

__all__ = ["Alignment", "Curve", "alignment", "curve", "lemma1", "lemma2"]


def lemma1(weights: ArrayLike, prompts: PromptDistribution) -> float:
    """The risk of Γ = [G, γ] on fresh tasks when correlations are short (k0, k1 and k2 of order 1).

    Lemma 1 of the correlation paper, with its matrix A corrected, and with the σ0, φ0 and φ1 of any labels:

        ρ + c − 2 tr[GC] − 2 φ0 tr[G] + tr[GCGᵀ] + σ0 tr[GGᵀ]
          + φ1 tr[G]² + 2 φ2 tr[G] tr[GC] + (c + ρ)² |γ|²/d
    """
    square, intercept = whitened_weights(weights, prompts)
    problem.LEMMA1.check(prompts)
    tasks, dim = effective_task_covariance(prompts), prompts.dim
    context = ContextNumbers.of(Labels.of(prompts, tasks.mean_variance), dim)
    coloured = context.linear_share * square @ tasks.matrix
    mean, along_tasks = np.trace(square) / dim, np.trace(coloured) / dim
    power = context.label_variance
    squares = np.vdot(coloured + context.sigma0 * square, square) + power**2 * (
        intercept @ intercept
    )
    query = context.phi1 * mean**2 + 2 * mean * (
        context.phi2 * along_tasks - context.phi0
    )
    return float(power - 2 * along_tasks + squares / dim + query)


def lemma2(weights: ArrayLike, prompts: PromptDistribution) -> float:
    """The risk of Γ = [G, γ] on fresh tasks when correlations span the context (k0 and k2 of order ℓ).

    Lemma 2 of the correlation paper, with its linear term corrected:

        ρ + c (1 − 2 (k0/ℓ) Tr G + (k2/ℓ) Tr GGᵀ + (k1/ℓ²) (Tr G² + (Tr G)²))
    """
    square, _ = whitened_weights(weights, prompts)
    problem.LEMMA2.check(prompts)
    signal = effective_task_covariance(prompts).mean_variance
    length, k0, k1, k2 = token_correlation(prompts).moments()[:4]
    total = np.trace(square)
    quadratic = k2 * np.vdot(square, square) + k1 / length * (
        np.vdot(square, square.T) + total**2
    )
    return float(
        prompts.noise_var + signal * (1 + (quadratic - 2 * k0 * total) / length)
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Alignment(ExperimentResult):
    """Four measures of alignment between C and C′, each as its own tokens see it: Σ^½CΣ^½.

    Attributes:
        alignment_error: e_align, the part of the ICL error that depends on it.
        resolvent_trace: tr[C′F].
        inverse_trace: tr[C′C⁻¹]; infinite if C′ reaches directions that C lacks.
        cka: Tr(HCHC′)/√(Tr(HCHC) Tr(HC′HC′)) with H = I − 11ᵀ/d; NaN where that is 0/0.
    """

    alignment_error: float
    resolvent_trace: float
    inverse_trace: float
    cka: float


def _centred_product(first: Covariance, second: Covariance) -> float:
    """Tr(HAHB), in O(d) for diagonal covariances."""
    rows = [
        one.values if one.eigenvectors is None else one.values.sum(axis=1)
        for one in (first, second)
    ]
    plain = first.eigenvalues @ second.diagonal_in(first)
    return plain - 2 * (rows[0] @ rows[1]) / first.dim + rows[0].mean() * rows[1].mean()


def alignment(experiment: Experiment, *, ridge: float = 0.0) -> Alignment:
    """The alignment paper's measures, for any experiment that the theory covers.

    >>> round(alignment(Experiment(task_cov="linear")).inverse_trace, 9)
    1.0
    """
    problem = problem_of(experiment, ridge)
    resolvent, geometry = solve_fixed_point(problem), problem.geometry
    answer = attention_answer(resolvent, finite_size=False)
    warnings = [finding.warning for finding in answer.findings]
    along_test = geometry.algebra.inner(
        geometry.own_rows(resolvent.matrix), geometry.test_tasks
    )

    train, test = (
        effective_task_covariance(experiment.train),
        effective_task_covariance(experiment.test),
    )
    seen, test_variances = train.eigenvalues > 0, test.diagonal_in(train)
    inverse_trace = (
        float(np.sum(test_variances[seen] / train.eigenvalues[seen])) / train.dim
    )
    if np.any(test_variances[~seen] > 1e-12 * test.mean_variance):
        inverse_trace = math.inf
        warnings.append(
            UNDEFINED(
                "tr[C′C⁻¹] is infinite: the test tasks reach directions that pretraining lacks"
            )
        )
    norms = _centred_product(train, train) * _centred_product(test, test)
    if not (defined := norms > 1e-12 * (train.mean_variance * test.mean_variance) ** 2):
        warnings.append(
            UNDEFINED("CKA is undefined: a covariance is 0 once it is centred")
        )
    return Alignment(
        alignment_error=float(answer.alignment),
        resolvent_trace=float(problem.test.linear_share * along_test),
        inverse_trace=inverse_trace,
        cka=float(_centred_product(train, test) / math.sqrt(norms))
        if defined
        else math.nan,
        experiment=experiment,
        warnings=tuple(warnings),
    )
