"""This module warns when a model is called on inputs unlike those of its training.

A network answers any numbers, but far from the scale of its training its answers mean
nothing. docs/networks.md gives the limits, under "Units".
"""

import math
import warnings

import numpy as np

from iclab._support.caveats import Caveat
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

_USERS_FRAME = 3


def warn_if_off_scale(architecture: Architecture, batch: QueryBatch) -> None:
    """Give a `RuntimeWarning` if the features or the labels are far off its scale."""
    problem = _feature_problem(architecture, batch.x, "the context's")
    if problem is None:
        problem = _feature_problem(architecture, batch.x_queries, "the queries'")
    if problem is None:
        problem = _label_problem(architecture, batch.y)
    if problem is None:
        return
    text = (
        f"{problem}, so the model's predictions may be far off: use "
        "model.as_regressor(), which centres and scales the data"
    )
    warnings.warn(OFF_SCALE(text), RuntimeWarning, stacklevel=_USERS_FRAME)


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
    usual = architecture.scales.labels
    lowest = usual * _SMALLEST_LABEL_RATIO
    if not _is_outside(labels, lowest, usual * _LARGEST_LABEL_RATIO):
        return None
    size = _size(labels)
    if not _scales_with_labels(architecture):
        return (
            f"the labels have a root mean square of {size:.3g}, where the model "
            f"expects about {usual:.3g}"
        )
    # Such a model reads labels in any unit, but it expects them to lie around 0.
    mean = labels.mean()
    if abs(mean) <= labels.std():
        return None
    return f"the labels lie around {mean:.3g}, where the model expects them around 0"


def _scales_with_labels(architecture: Architecture) -> bool:
    """Say whether labels that are c times larger give predictions c times larger."""
    return isinstance(architecture, TableArchitecture) and architecture.output == MEAN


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
