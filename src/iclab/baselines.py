"""Predictors that need no training, to set a model's error against.

Wherever a baseline is expected, its command-line text (`"ridge:0.1"`) serves as well.

>>> import iclab
>>> experiment = iclab.Experiment(dim=4, context_length=16)
>>> iclab.evaluate(experiment, iclab.baselines.BayesRidge(), test_prompts=1000).icl_error < 0.02
True
"""

from iclab._predictors.base import Baseline
from iclab._predictors.bayes import (
    BayesRidge,
    GaussianProcess,
    LabelsOnly,
    PoolPosterior,
)
from iclab._predictors.descent import GDPP, BestDescent, GradientDescent, OneStep
from iclab._predictors.pretrained import Chronos, Language
from iclab._predictors.simple import (
    Boosting,
    GreedyTree,
    Lasso,
    LeastSquares,
    Nearest,
    Regressor,
    Ridge,
    Zero,
)
from iclab._predictors.softmax import BestSoftmax, PaperSoftmax

__all__ = [
    "GDPP",
    "Baseline",
    "BayesRidge",
    "BestDescent",
    "BestSoftmax",
    "Boosting",
    "Chronos",
    "GaussianProcess",
    "GradientDescent",
    "GreedyTree",
    "LabelsOnly",
    "Language",
    "Lasso",
    "LeastSquares",
    "Nearest",
    "OneStep",
    "PaperSoftmax",
    "PoolPosterior",
    "Regressor",
    "Ridge",
    "Zero",
]
