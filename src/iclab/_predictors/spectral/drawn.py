"""This module samples the spectral measure of any prompts, by drawing their tokens.

It follows the section "Depth" of docs/mathematics.md. Most tokens are taken as they
come. With Student tokens, one very long token can decide the error. So half of their
prompts are given such a token on purpose, and all are weighted.
"""

import math

import numpy as np

from iclab._experiment.prompts import PromptDistribution
from iclab._experiment.streams import prompt_blocks
from iclab._predictors.spectral.measure import (
    FITTED_RARITY,
    SpectralSample,
    batch_size,
    without_rounding,
)
from iclab._support.randomness import stream

# The longest token that is planted occurs in one prompt with this chance.
_PLANTED_RARITY = FITTED_RARITY / 10


def _spectra(
    x: np.ndarray, x_query: np.ndarray, query: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of each prompt's S, and the query's mass on each.

    If the kind of `query` is "repeated", the masses are the mean over the tokens that
    it might repeat, and `x_query` is not read.
    """
    _, length, dim = x.shape
    alpha = length / dim
    is_wide = length < dim
    gram = x @ x.mT if is_wide else x.mT @ x
    values, vectors = np.linalg.eigh(gram / alpha)
    values = without_rounding(values)
    if query == "repeated":
        return values, values / dim
    if not is_wide:
        return values, (x_query[:, None] @ vectors)[:, 0] ** 2

    # An eigenvector v of XXᵀ/α gives the unit eigenvector Xᵀv/√(αλ) of S.
    overlaps = ((x @ x_query[:, :, None]).mT @ vectors)[:, 0] ** 2
    masses = np.zeros_like(values)
    np.divide(overlaps, alpha * values, out=masses, where=values > 0)
    outside = np.vecdot(x_query, x_query) - masses.sum(axis=1)
    values = np.column_stack([np.zeros(len(x)), values])
    return values, np.column_stack([outside.clip(0), masses])


def _batch_size(prompts: PromptDistribution) -> int:
    dim = prompts.dim
    length = prompts.context_length
    return batch_size(min(dim, length), dim * length)


def plain_batch(
    prompts: PromptDistribution, purpose: str, batch: int
) -> SpectralSample:
    """Return the spectra of one batch of prompts, as the experiment draws them."""
    count = _batch_size(prompts)
    blocks = prompt_blocks(prompts, count, 0, f"measure/{purpose}", batch)
    chunks = [_spectra(block.x, block.x_query, prompts.query) for block in blocks]
    values, masses = map(np.concatenate, zip(*chunks, strict=True))
    return SpectralSample(
        values=values,
        masses=masses,
        weights=np.ones(count),
        controls=np.zeros((count, 0)),
    )


def student_batch(
    prompts: PromptDistribution, dof: float, purpose: str, batch: int
) -> SpectralSample:
    """Return the weighted spectra of one batch of prompts with Student tokens.

    Each token is a Gaussian one times its own scale. The square of the query's scale
    only multiplies the masses, and has the mean 1, so the query stays Gaussian.
    """
    count = _batch_size(prompts)
    gaussian = prompts.replace(tokens="gaussian")
    rng = stream(0, f"measure/{purpose}/scales", batch)
    planted = _planted_chances(count, prompts.context_length, rng)
    parts = []
    start = 0
    for block in prompt_blocks(gaussian, count, 0, f"measure/{purpose}", batch):
        end = start + len(block.x)
        scales, weights = _scales(dof, planted[start:end], prompts.context_length, rng)
        x = block.x * scales[:, :, None]
        values, masses = _spectra(x, block.x_query, prompts.query)
        controls = weights[:, None] - 1
        parts.append(SpectralSample(values, masses, weights, controls))
        start = end
    return SpectralSample.joined(parts)


def _planted_chances(count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Return how rare a scale to plant in each prompt, or NaN for none.

    The logarithms of the chances are spread evenly over the first half of the prompts.
    """
    half = count // 2
    # Each prompt has a stratum of its own. An odd one out is planted half of the time.
    places = (np.arange(half + 1) + rng.random(half + 1)) / (count / 2)
    chances = np.full(count, np.nan)
    chances[: half + 1] = np.where(
        places < 1, (_PLANTED_RARITY / length) ** places, np.nan
    )
    return chances


def _scales(
    dof: float, planted: np.ndarray, length: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scales of each prompt's tokens, and each prompt's weight.

    A scale is √((ν − 2)/χ²) with ν = `dof`. The chance of a larger scale is uniform for
    an ordinary token, and its logarithm is uniform for a planted one.
    """
    from scipy.special import gammainc, gammaincinv

    chi_squares = rng.chisquare(dof, (len(planted), length))
    rows = np.flatnonzero(~np.isnan(planted))
    columns = rng.integers(length, size=len(rows))
    chi_squares[rows, columns] = 2 * gammaincinv(dof / 2, planted[rows])

    rarest = _PLANTED_RARITY / length
    chances = gammainc(dof / 2, chi_squares / 2).clip(rarest)
    planted_density = (1 / chances).mean(axis=1) / -math.log(rarest)
    weights = 2 / (1 + planted_density)
    return np.sqrt((dof - 2) / chi_squares), weights
