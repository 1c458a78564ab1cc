"""A method turns an experiment into a result, which becomes a row of `iclab.sweep`.

Derive your own from `Method` or `FittedMethod`. `as_method` gives the built-in ones.

>>> import iclab
>>> theory = as_method("asymptotic")
>>> isinstance(theory, Method)
True
>>> round(theory.run(iclab.Experiment(), ridge=0).icl_error, 2)
0.29
"""

from iclab._sweeps.methods.base import FittedMethod, Method
from iclab._sweeps.methods.lookup import as_method

__all__ = ["FittedMethod", "Method", "as_method"]
