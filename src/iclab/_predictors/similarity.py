"""This module computes E f(x) f(x′) over the tasks f of a family.

That similarity of two tokens is the kernel of the family's Gaussian process. See
`gaussian-process` in docs/baselines.md.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from iclab import tasks
from iclab._experiment.labelling import draw_pool, labels_by_each
from iclab._experiment.prompts import PromptDistribution, task_covariance
from iclab._support.randomness import stream

# More tasks make a sampled kernel more exact, and slower in proportion.
SAMPLED_TASKS = 4096

# This is the correlation `[a, b]` between the tasks at two positions, or 1.
Drift = np.ndarray | float

# A similarity maps `first[n, a, d]`, `second[n, b, d]` and their drift to `[n, a, b]`.
Similarity = Callable[[np.ndarray, np.ndarray, Drift], np.ndarray]


def linear_similarity(prompts: PromptDistribution) -> Similarity:
    """Return the similarity of linear tasks, xᵀCx′ times the drift."""
    colour = task_covariance(prompts).colour

    def similarity(first: np.ndarray, second: np.ndarray, drift: Drift) -> np.ndarray:
        return colour(first) @ colour(second).mT * drift

    return similarity


def exact_similarity(prompts: PromptDistribution) -> Similarity | None:
    """Return the similarity of the prompts' family, or None if it has no formula."""
    family = prompts.task
    if type(family) is tasks.Linear:
        return linear_similarity(prompts)
    if type(family) in (tasks.Relu, tasks.ReluNet):
        return _by_angle(prompts, _arc_cosine)
    if type(family) is tasks.Sign:
        return _by_angle(prompts, _arcsine)
    if type(family) is tasks.Quadratic:
        return _quadratic_similarity(prompts)
    if type(family) is tasks.Sparse:
        return _sparse_similarity(prompts, family.count)
    if type(family) is tasks.GaussianProcess:
        return lambda first, second, drift: family.covariance(first, second)
    if type(family) is tasks.Tree:
        return partial(_chance_of_one_leaf, family.depth)
    return None


def _by_angle(
    prompts: PromptDistribution,
    formula: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> Similarity:
    """Return a similarity that is a `formula` of two tokens' cosine and their norms.

    All are measured in the metric of the tasks' covariance. The formula may write to
    the cosines.
    """
    colour = task_covariance(prompts).colour

    def similarity(first: np.ndarray, second: np.ndarray, drift: Drift) -> np.ndarray:
        first_directions, first_norms = _directions_and_norms(colour(first))
        second_directions, second_norms = _directions_and_norms(colour(second))
        cosine = first_directions @ second_directions.mT
        if np.ndim(drift):
            cosine *= drift
        np.clip(cosine, -1, 1, out=cosine)
        return formula(cosine, first_norms, second_norms.mT)

    return similarity


def _directions_and_norms(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    norms = np.sqrt(np.vecdot(tokens, tokens))[:, :, None]
    return tokens / np.maximum(norms, np.finfo(float).tiny), norms


def _arc_cosine(
    cosine: np.ndarray, first_norms: np.ndarray, second_norms: np.ndarray
) -> np.ndarray:
    """Return |x||x′| (sin θ + (π − θ) cos θ)/π. It works in place, to save time."""
    values = np.arccos(cosine)
    np.subtract(np.pi, values, out=values)
    values *= cosine
    sine = np.square(cosine, out=cosine)
    np.subtract(1, sine, out=sine)
    values += np.sqrt(sine, out=sine)
    values *= first_norms / np.pi
    values *= second_norms
    return values


def _arcsine(
    cosine: np.ndarray, first_norms: np.ndarray, second_norms: np.ndarray
) -> np.ndarray:
    return np.arcsin(cosine) * (2 / np.pi)


def _quadratic_similarity(prompts: PromptDistribution) -> Similarity:
    """Return the similarity of f(x) = √(d/3) Σ_j w_j x_j²."""
    linear = linear_similarity(prompts)

    def similarity(first: np.ndarray, second: np.ndarray, drift: Drift) -> np.ndarray:
        return prompts.dim / 3 * linear(first**2, second**2, drift)

    return similarity


def _sparse_similarity(prompts: PromptDistribution, count: int) -> Similarity:
    """Return the similarity of linear tasks that keep only `count` coordinates."""
    linear = linear_similarity(prompts)
    # This is the chance that a coordinate is kept, given that another one is.
    both_kept = (count - 1) / max(1, prompts.dim - 1)
    covariance = task_covariance(prompts).values
    variances = covariance if covariance.ndim == 1 else covariance.diagonal()

    def similarity(first: np.ndarray, second: np.ndarray, drift: Drift) -> np.ndarray:
        of_pairs = both_kept * linear(first, second, drift)
        of_diagonal = (1 - both_kept) * (first * variances) @ second.mT
        return of_pairs + of_diagonal

    return similarity


def _chance_of_one_leaf(
    depth: int, first: np.ndarray, second: np.ndarray, drift: Drift
) -> np.ndarray:
    """Return the chance that two tokens' signs agree at each split of a random tree."""
    first_sides = np.where(first > 0, 1.0, -1.0)
    second_sides = np.where(second > 0, 1.0, -1.0)
    agreement = first_sides @ second_sides.mT / first.shape[2]
    return ((agreement + 1) / 2) ** depth


def sampled_similarity(prompts: PromptDistribution, seed: int) -> Similarity:
    """Return the similarity as a mean over sampled tasks, which must not drift."""
    pool = draw_pool(prompts, stream(seed, "similarity"), SAMPLED_TASKS)

    def similarity(first: np.ndarray, second: np.ndarray, drift: Drift) -> np.ndarray:
        matrices = []
        for first_tokens, second_tokens in zip(first, second, strict=True):
            first_labels = labels_by_each(prompts, pool, first_tokens)
            second_labels = labels_by_each(prompts, pool, second_tokens)
            matrices.append(first_labels.T @ second_labels / len(pool))
        return np.array(matrices)

    return similarity
