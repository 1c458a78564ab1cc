"""This module warns when a model is called on inputs unlike those of its training.

A network answers any numbers, but far from the scale of its training its answers mean
nothing. docs/networks.md gives the limits, under "Units".
"""

import math
import warnings
from functools import lru_cache

import numpy as np

from iclab._experiment.prompts import PromptDistribution, by_size
from iclab._experiment.streams import prompt_blocks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._training.architectures.base import Architecture
from iclab._training.architectures.table import TableArchitecture
from iclab._training.inputs import QueryBatch
from iclab._training.outputs import MEAN

OFF_SCALE = Caveat(
    "off-scale",
    "A trained model was called on features or labels far from those of its training.",
    "Use `model.as_regressor()`, which centres and scales them.",
)

# Inputs may be larger or smaller than in training by these factors. Standardised
# features are √d times too large, so that is caught from d = 3 on. The size of the
# labels varies far more from one prompt to the next.
_LARGEST_FEATURE_RATIO = 1.5
_SMALLEST_FEATURE_RATIO = 0.5
_LARGEST_LABEL_RATIO = 5.0
_SMALLEST_LABEL_RATIO = 0.02

# The size of n numbers may stray by a further factor of exp(this/√n) by chance. That
# is about four standard errors.
_CHANCE = 3.0

_SHAPE_PROBLEMS = (
    "the features lie further from 0 than in training",
    "the labels lie further from 0 than in training",
    "one feature is larger beside the others than in training",
)
# A share may exceed the largest in a sample of training prompts by this much.
_SHARE_MARGIN = 0.1
# That sample has about so many coordinates, which take some thousandths of a second.
_COORDINATES = 2**18
_LEAST_PROMPTS = 16
_MOST_PROMPTS = 256
_KEPT_LIMITS = 64

_USERS_FRAME = 3


def warn_if_off_scale(
    architecture: Architecture, trained_on: PromptDistribution, batch: QueryBatch
) -> None:
    """Give a `RuntimeWarning` if the inputs are far from the prompts of training."""
    problems = [
        _feature_problem(architecture, batch.x, "the context's"),
        _feature_problem(architecture, batch.x_queries, "the queries'"),
        _label_problem(architecture, batch.y),
        _shape_problem(trained_on, batch),
    ]
    found = [problem for problem in problems if problem is not None]
    if not found:
        return
    text = (
        f"{found[0]}, so the model's predictions may be far off: use "
        "model.as_regressor(), which centres and scales the data"
    )
    warnings.warn(OFF_SCALE(text), RuntimeWarning, stacklevel=_USERS_FRAME)


# Sizes


def _feature_problem(
    architecture: Architecture, features: np.ndarray, whose: str
) -> str | None:
    """Say how the features differ from those of training, if they are far off."""
    usual = architecture.scales.features / math.sqrt(architecture.dim)
    lowest = usual * _SMALLEST_FEATURE_RATIO
    if not _is_outside(features, lowest, usual * _LARGEST_FEATURE_RATIO):
        return None
    return (
        f"{whose} features have a root mean square of {_size(features):.3g}, where "
        f"the model expects about {usual:.3g}"
    )


def _label_problem(architecture: Architecture, labels: np.ndarray) -> str | None:
    """Say how the labels differ from those of training, if they are far off."""
    if isinstance(architecture, TableArchitecture) and architecture.output == MEAN:
        return None  # It reads labels in any unit.
    usual = architecture.scales.labels
    lowest = usual * _SMALLEST_LABEL_RATIO
    if not _is_outside(labels, lowest, usual * _LARGEST_LABEL_RATIO):
        return None
    return (
        f"the labels have a root mean square of {_size(labels):.3g}, where the model "
        f"expects about {usual:.3g}"
    )


def _is_outside(values: np.ndarray, lowest: float, highest: float) -> bool:
    """Say whether the values' size lies outside a range, by more than chance would.

    Values that are all 0 have no scale. They are a common way to probe a model.
    """
    if not values.any():
        return False
    leeway = math.exp(_CHANCE / math.sqrt(values.size))
    size = _size(values)
    # A few values are often small by chance, and far more rarely large.
    return size < lowest / leeway**2 or size > highest * leeway


def _size(values: np.ndarray) -> float:
    """Return the root mean square."""
    with np.errstate(over="ignore"):
        return math.sqrt(np.square(values, dtype=float).mean())


# Centres, and the balance of the features


def _shape_problem(trained_on: PromptDistribution, batch: QueryBatch) -> str | None:
    """Say whether the contexts are more lopsided than any sampled one of training.

    All the call's contexts count as one. Many correlated prompts, which each lie off
    centre by chance, then pass.
    """
    if batch.y.size == 0:
        return None
    dim = batch.x.shape[-1]
    (shares,) = _shares(batch.x.reshape(1, -1, dim), batch.y.reshape(1, -1))
    limits = _largest_shares(trained_on, batch.length, dim) + _SHARE_MARGIN
    for problem, share, limit in zip(_SHAPE_PROBLEMS, shares, limits, strict=True):
        if share > limit:
            return problem
    return None


def _shares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return three shares of each context's mean square, as `_SHAPE_PROBLEMS` lists.

    They are those of the features' means, of the labels' mean, and of the largest
    feature. A share of nothing is NaN, which exceeds no limit.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        column_squares = np.square(x, dtype=float).mean(axis=1)
        total = column_squares.sum(axis=1)
        of_centres = np.square(x.mean(axis=1)).sum(axis=1) / total
        of_level = np.square(y.mean(axis=1)) / np.square(y, dtype=float).mean(axis=1)
        return np.stack([of_centres, of_level, column_squares.max(axis=1) / total], 1)


@lru_cache(maxsize=_KEPT_LIMITS)
def _largest_shares(prompts: PromptDistribution, length: int, dim: int) -> np.ndarray:
    """Return the largest `_shares` in sampled prompts that are cut to this size."""
    largest = np.zeros(len(_SHAPE_PROBLEMS))
    groups = by_size(prompts)
    for group in groups:
        coordinates = group.prompts.context_length * group.prompts.dim * len(groups)
        count = np.clip(_COORDINATES // coordinates, _LEAST_PROMPTS, _MOST_PROMPTS)
        try:
            for block in prompt_blocks(group.prompts, int(count), 0, "scales"):
                shares = _shares(block.x[:, :length, :dim], block.y[:, :length])
                largest = np.fmax(largest, np.fmax.reduce(shares))
        except InputError:  # A model's file only names the user's own classes.
            return np.ones_like(largest)
    return largest
