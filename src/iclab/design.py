"""These functions turn the theory round, and find the setting that gives a low error.

They choose a pretraining spectrum, a ridge, a context length or a depth.
"""

from iclab._design.depth import DepthDesign, depth
from iclab._design.length import LengthDesign, length
from iclab._design.ridge import RidgeDesign, ridge
from iclab._design.spectrum import spectrum
from iclab._design.spectrum_result import SpectrumDesign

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
