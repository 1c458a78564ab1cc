"""This module measures the size of a distribution's features and labels.

The starting weights and the learning rates suit labels of size 1, and tokens x of
length 1. So a network sees every prompt divided by the scales of its training prompts,
as docs/networks.md describes under "Units".
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._experiment.prompts import PromptDistribution, by_size
from iclab._experiment.streams import prompt_blocks

# A scale is rounded to a power of 10^(1/20), which moves it by at most 6%. Prompts that
# are close to unit size then stay exactly as they are, a change of decimal unit changes
# nothing but the unit, and two processors agree although they round differently.
_GRADES_IN_A_DECADE = 20

# A sample of this many coordinates takes some hundredths of a second, and gives most
# scales to a few percent.
_COORDINATES = 2**20
_LEAST_PROMPTS = 16
_MOST_PROMPTS = 4096


class Scales(NamedTuple):
    """These are the root mean squares of the length of a token x, and of a label."""

    features: float = 1.0
    labels: float = 1.0

    def of_channels(self, dim: int) -> np.ndarray:
        """Return the scale of each channel of a token (x, y)."""
        return np.append(np.full(dim, self.features), self.labels)

    def distance_to(self, other: "Scales") -> float:
        """Return the largest factor by which one of these differs from the other's."""
        ratios = np.divide(self, other)
        return float(np.maximum(ratios, 1 / ratios).max())


def measured_scales(prompts: PromptDistribution) -> Scales:
    """Return the scales of a distribution. They do not depend on the run's seed.

    >>> measured_scales(PromptDistribution(dim=4, feature_cov=[1e4] * 4))
    Scales(features=100.0, labels=100.0)
    """
    mean_squares = np.zeros(2)
    for group in by_size(prompts):
        mean_squares += group.weight * _mean_squares(group.prompts)
    features, labels = np.sqrt(mean_squares).tolist()
    return Scales(features=_rounded(features), labels=_rounded(labels))


def _mean_squares(prompts: PromptDistribution) -> np.ndarray:
    """Return the mean squares of a token's length and of a label, for one size."""
    affordable = _COORDINATES // (prompts.context_length * prompts.dim)
    count = min(max(affordable, _LEAST_PROMPTS), _MOST_PROMPTS)
    feature_squares = 0.0
    label_squares = 0.0
    for block in prompt_blocks(prompts, count, seed=0, purpose="scales"):
        feature_squares += float(np.square(block.x).sum())
        label_squares += float(np.square(block.y).sum())
    tokens = count * prompts.context_length
    return np.array([feature_squares, label_squares]) / tokens


def _rounded(size: float) -> float:
    """Return the nearest grade. Values that are all 0, or overflow, have none."""
    if not 0 < size < math.inf:
        return 1.0
    grade = round(_GRADES_IN_A_DECADE * math.log10(size))
    return float(f"{10 ** (grade / _GRADES_IN_A_DECADE):.3g}")
