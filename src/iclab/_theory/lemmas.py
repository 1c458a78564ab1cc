"""This module gives the risk of any weights by the correlation paper's two lemmas.

They are limits of "The exact risk of any Γ" in docs/mathematics.md. Its last section
lists the misprints that are corrected here.
"""

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.prompts import (
    PromptDistribution,
    effective_task_covariance,
    token_correlation,
    whitened_weights,
)
from iclab._theory import scopes
from iclab._theory.contexts import ContextNumbers
from iclab._theory.labels import Labels


def lemma1(weights: ArrayLike, prompts: PromptDistribution) -> float:
    """Return the risk of weights Γ = [G, γ] on fresh tasks, for short correlations.

    Correlations are short if k0, k1 and k2 are of order 1. This is Lemma 1 of the
    correlation paper, with its matrix A corrected, and with the σ0, φ0 and φ1 of any
    labels:

        ρ + c − 2 tr[GC] − 2 φ0 tr[G] + tr[GCGᵀ] + σ0 tr[GGᵀ]
          + φ1 tr[G]² + 2 φ2 tr[G] tr[GC] + (c + ρ)² |γ|²/d
    """
    matrix, intercept = whitened_weights(weights, prompts)
    scopes.LEMMA1.check(prompts)
    dim = prompts.dim
    tasks = effective_task_covariance(prompts)
    context = ContextNumbers.of(Labels.of(prompts, tasks.mean_variance), dim)

    with_tasks = context.linear_share * matrix @ tasks.matrix
    t = np.trace(matrix) / dim  # tr[G]
    h = np.trace(with_tasks) / dim  # tr[GC]
    of_matrix = np.vdot(with_tasks + context.sigma0 * matrix, matrix) / dim
    of_intercept = context.label_variance**2 * (intercept @ intercept) / dim
    of_query = context.phi1 * t**2 + 2 * t * (context.phi2 * h - context.phi0)
    return float(context.label_variance - 2 * h + of_matrix + of_intercept + of_query)


def lemma2(weights: ArrayLike, prompts: PromptDistribution) -> float:
    """Return the risk of weights Γ = [G, γ] on fresh tasks, for long correlations.

    Correlations are long if they span the context, so that k0 and k2 are of order ℓ.
    This is Lemma 2 of the correlation paper, with its linear term corrected:

        ρ + c (1 − 2 (k0/ℓ) Tr G + (k2/ℓ) Tr GGᵀ + (k1/ℓ²) (Tr G² + (Tr G)²))
    """
    matrix, _ = whitened_weights(weights, prompts)
    scopes.LEMMA2.check(prompts)
    signal = effective_task_covariance(prompts).mean_variance
    kernel = token_correlation(prompts).moments()

    trace = np.trace(matrix)
    linear = -2 * kernel.k0 / kernel.length * trace
    of_context = kernel.k2 / kernel.length * np.vdot(matrix, matrix)
    of_query = kernel.k1 / kernel.length**2 * (np.vdot(matrix, matrix.T) + trace**2)
    return float(prompts.noise_var + signal * (1 + linear + of_context + of_query))
