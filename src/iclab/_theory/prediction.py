"""TEMPORARY: use estimate.py, and delete this file."""

from iclab._theory.estimate import OVERFLOWS as OVERFLOWS  # TEMPORARY: use estimate
