"""TEMPORARY: use iclab._tables.options, and delete this file."""

from iclab._tables.options import ReadOptions  # noqa: F401
