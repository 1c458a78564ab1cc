"""This module estimates the top eigenvalue of S in prompts too rare to be sampled.

It follows the section "Depth" of docs/mathematics.md. A descent diverges on a prompt
whose top eigenvalue is too large, so its rates must allow for these prompts. Gaussian
and bounded tokens give an exponential tail. Student tokens give a known power law. The
tail of any other tokens is not known, so it is taken to be a power law too.
"""

import numpy as np

from iclab import tasks, tokens
from iclab._experiment.prompts import PromptDistribution, feature_covariance
from iclab._experiment.streams import prompt_blocks

_LIGHT_TAILED = (tokens.Gaussian, tokens.Uniform, tokens.Orthant)

# An unknown tail is surveyed on about this many numbers, which trades time against
# the chance of missing an outlier.
_SURVEY_NUMBERS = 1 << 23
_FEWEST_PROMPTS = 256
_MOST_PROMPTS = 16_384
# A power law is fitted to this many values. Its exponent is then good to an eighth.
_FITTED_VALUES = 64


def growth_by_decade(top_values: np.ndarray) -> float:
    """Return how much a sample's top eigenvalue grows when it is ten times as rare."""
    one_in_ten, one_in_a_hundred = np.quantile(top_values, [0.9, 0.99])
    return float(one_in_a_hundred - one_in_ten)


def rare_top_values(
    prompts: PromptDistribution, top_values: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """Return the top eigenvalue that is exceeded with each chance, for any tokens.

    Args:
        prompts: The distribution of the prompts.
        top_values: The top eigenvalues of a plain sample of them.
        chances: Chances that are no greater than that of one prompt of the sample.
    """
    decades = -np.log10(len(top_values) * chances)
    exponential = top_values.max() + growth_by_decade(top_values) * decades
    heavy = heavy_tail(prompts, chances, float(np.median(top_values)))
    if heavy is None:
        return exponential
    if isinstance(prompts.tokens, tokens.Table):
        return heavy  # A table's tail has an end, which the exponential would pass.
    return np.maximum(heavy, exponential)


def heavy_tail(
    prompts: PromptDistribution, chances: np.ndarray, typical_top: float
) -> np.ndarray | None:
    """Return the top eigenvalue that is exceeded with each chance, if tails are heavy.

    A token x raises the top eigenvalue by at most |x|²/α, and a very long one by nearly
    that much.

    Args:
        prompts: The distribution of the prompts.
        chances: Chances for a whole prompt.
        typical_top: The median of the top eigenvalue.

    Returns:
        The eigenvalues, or None for tokens that are known to have light tails.
    """
    distribution = prompts.tokens
    # A process makes its own tokens, whatever the setting `tokens` says.
    is_process = isinstance(prompts.task, tasks.Process)
    if type(distribution) in _LIGHT_TAILED and not is_process:
        return None
    token_chances = chances / prompts.context_length
    if type(distribution) is tokens.Student:
        norms = _student_norms(prompts, distribution.dof, token_chances)
        return typical_top + norms / prompts.alpha
    if isinstance(distribution, tokens.Table):
        # Nothing in a table is rarer than one of its rows.
        rarest = 1 / len(distribution.values)
        chances = chances.clip(rarest)
        token_chances = token_chances.clip(rarest)
    top_values, longest_norms = _survey(prompts)
    norms = _power_tail(longest_norms, token_chances * prompts.context_length)
    from_one_token = typical_top + norms / prompts.alpha
    return np.maximum(_power_tail(top_values, chances), from_one_token)


def _student_norms(
    prompts: PromptDistribution, dof: float, chances: np.ndarray
) -> np.ndarray:
    """Return the |x|² that a Student token exceeds with each chance.

    If Σ ∝ I, |x|² follows an F distribution. For another Σ, its effective rank stands
    in for d, which matches the mean and the variance.
    """
    from scipy.special import betaincinv

    features = feature_covariance(prompts)
    rank = min(features.effective_rank, prompts.dim)
    beta_quantiles = betaincinv(dof / 2, rank / 2, chances)
    return features.mean_variance * (dof - 2) / rank * (1 / beta_quantiles - 1)


def _survey(prompts: PromptDistribution) -> tuple[np.ndarray, np.ndarray]:
    """Return the top eigenvalue, and the largest |x|², of each of many prompts."""
    dim = prompts.dim
    length = prompts.context_length
    count = min(max(_SURVEY_NUMBERS // (dim * length), _FEWEST_PROMPTS), _MOST_PROMPTS)
    top_values = []
    longest_norms = []
    for block in prompt_blocks(prompts, count, 0, "measure/survey"):
        x = block.x
        gram = x @ x.mT if length < dim else x.mT @ x
        top_values.append(np.linalg.eigvalsh(gram)[:, -1] / prompts.alpha)
        longest_norms.append(np.vecdot(x, x).max(axis=1))
    return np.concatenate(top_values), np.concatenate(longest_norms)


def _power_tail(observed: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Return the value that is exceeded with each chance, under a fitted power law.

    The exponent is Hill's estimate. No value is lower than the sample's own.
    """
    falling = np.sort(observed)[::-1]
    seen = falling[(chances * len(falling)).astype(int).clip(max=len(falling) - 1)]
    threshold = falling[_FITTED_VALUES]
    if threshold <= 0:
        return seen
    exponent = np.log(falling[:_FITTED_VALUES] / threshold).mean()
    threshold_chance = _FITTED_VALUES / len(falling)
    return np.maximum(seen, threshold * (threshold_chance / chances) ** exponent)
