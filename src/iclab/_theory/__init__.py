"""This package holds the formulas. It never simulates. Start at `theory.py`."""
