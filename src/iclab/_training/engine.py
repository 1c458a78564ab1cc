"""TEMPORARY: use compiling._compile."""

from iclab._training.compiling import _compile  # noqa: F401
