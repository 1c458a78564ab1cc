"""The large-d risk of given weights, under weak and under strong correlation."""

import numpy as np
from numpy.typing import ArrayLike

from iclab._description.prompts import PromptDistribution, effective_task_covariance
from iclab._description.weights import whitened_weights
from iclab._theory.problem import Context


def lemma1(weights: ArrayLike, prompts: PromptDistribution) -> float:
    """The risk of Γ = [G, γ] on fresh tasks when correlations are short (k0, k1 and k2 of order 1).

    Lemma 1 of the correlation paper, with its matrix A corrected:

        ρ + c − 2 tr[GC] − 2 φ2 c tr[G] + tr[GCGᵀ] + (ρ2/α) tr[GGᵀ]
          + φ1 tr[G]² + 2 φ2 tr[G] tr[GC] + (c + ρ)² |γ|²/d
    """
    square, intercept = whitened_weights(weights, prompts)
    tasks = effective_task_covariance(prompts)
    context, dim = Context.of(prompts, tasks), prompts.dim
    coloured = square @ tasks.matrix
    mean, along_tasks = np.trace(square) / dim, np.trace(coloured) / dim
    power = context.signal + context.noise
    squares = np.vdot(coloured + context.sigma0 * square, square) + power**2 * (intercept @ intercept)
    query = context.phi1 * mean**2 + 2 * context.phi2 * mean * (along_tasks - context.signal)
    return float(power - 2 * along_tasks + squares / dim + query)


def lemma2(weights: ArrayLike, prompts: PromptDistribution) -> float:
    """The risk of Γ = [G, γ] on fresh tasks when correlations span the context (k0 and k2 of order ℓ).

    Lemma 2 of the correlation paper, with its linear term corrected:

        ρ + c (1 − 2 (k0/ℓ) Tr G + (k2/ℓ) Tr GGᵀ + (k1/ℓ²) (Tr G² + (Tr G)²))
    """
    square, _ = whitened_weights(weights, prompts)
    context = Context.of(prompts, effective_task_covariance(prompts))
    length, k0, k1, k2 = context.kernel[:4]
    total = np.trace(square)
    quadratic = k2 * np.vdot(square, square) + k1 / length * (np.vdot(square, square.T) + total**2)
    return float(context.noise + context.signal * (1 + (quadratic - 2 * k0 * total) / length))
