"""These are predictors that need no training, to set a model's error against.

Wherever a baseline is expected, its command-line text (`"ridge:0.1"`) serves as well.

>>> import iclab
>>> experiment = iclab.Experiment(dim=4, context_length=16)
>>> floor = iclab.baselines.BayesRidge()
>>> iclab.evaluate(experiment, floor, test_prompts=1000).icl_error < 0.02
True
"""

from iclab._predictors.base import Baseline
from iclab._predictors.bayes import BayesRidge, GaussianProcess
from iclab._predictors.descent import GDPP, BestDescent, GradientDescent
from iclab._predictors.exact import Bayes, Oracle, TrainingBayes
from iclab._predictors.labels_only import LabelsOnly
from iclab._predictors.lasso import Lasso
from iclab._predictors.logistic import Logistic
from iclab._predictors.one_step import OneStep
from iclab._predictors.pool import PoolPosterior
from iclab._predictors.pretrained.forecasters import Chronos
from iclab._predictors.pretrained.language import Language
from iclab._predictors.regressors import Boosting, GreedyTree, Regressor
from iclab._predictors.simple import LeastSquares, Nearest, Ridge, Zero
from iclab._predictors.softmax import BestSoftmax, PaperSoftmax

__all__ = [
    "GDPP",
    "Baseline",
    "Bayes",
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
    "Logistic",
    "Nearest",
    "OneStep",
    "Oracle",
    "PaperSoftmax",
    "PoolPosterior",
    "Regressor",
    "Ridge",
    "TrainingBayes",
    "Zero",
]
