"""This package answers from a formula, and by simulation where the formula is rough.

It lies above both `_theory` and `_simulation`, which know nothing of each other.
"""
