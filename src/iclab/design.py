"""The theory turned round: which pretraining spectrum, ridge, context length or depth to choose."""

from iclab._design.search import (
    DepthDesign,
    LengthDesign,
    RidgeDesign,
    depth,
    length,
    ridge,
)
from iclab._design.spectrum import SpectrumDesign, spectrum

__all__ = [
    "DepthDesign",
    "LengthDesign",
    "RidgeDesign",
    "SpectrumDesign",
    "depth",
    "length",
    "ridge",
    "spectrum",
]
