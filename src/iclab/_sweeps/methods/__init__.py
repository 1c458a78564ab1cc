"""This package holds the methods of a sweep, with one module for each kind.

`base.py` has the public classes that users extend. `swept.py` has the questions that a
sweep asks of every method, and `lookup.py` finds the method for a name or an object.
"""

from iclab._sweeps.methods.base import FittedMethod, Method
from iclab._sweeps.methods.training import TrainingMethod

__all__ = ["FittedMethod", "Method", "TrainingMethod"]
