"""This package gives the error of a regression that is fitted to the context alone.

It covers ridge regression, least squares and the posterior mean, and follows the
section "Regressions on the context" of the manual's mathematics. Start at `formula.py`.
"""

from iclab._theory.regression.formula import Regression, check, penalty_of, predict

__all__ = ["Regression", "check", "penalty_of", "predict"]
