"""This module holds all that a sweep asks of training. It does not import JAX."""

from iclab._training.checkpoint import is_current
from iclab._training.plan import (
    MODEL_NAMES,
    REVISION,
    SHAPE_OPTIONS,
    check_training,
    is_model,
    model_label,
    probe_model,
    settled,
)

__all__ = [
    "MODEL_NAMES",
    "REVISION",
    "SHAPE_OPTIONS",
    "check_training",
    "is_current",
    "is_model",
    "model_label",
    "probe_model",
    "settled",
]
