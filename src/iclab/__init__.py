"""Describe an experiment in in-context regression once, and get its error in any way.

Names load on first use, so that asking for the theory imports neither JAX, pandas nor
Matplotlib. `__init__.pyi` lists them.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
