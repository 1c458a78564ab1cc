"""Everything that can be scored, behind one interface."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from iclab import baselines
from iclab._description.experiment import Experiment
from iclab._support import checks
from iclab._support.errors import ComputationError, InputError

Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def as_predictor(predictor: Any, experiment: Experiment, seed: int) -> Predictor:
    """A function `(x, y, x_query) -> y_query` that returns one finite float64 for each prompt.

    `predictor` is such a callable, a regressor with `fit` and `predict`, a baseline or its name.
    """
    if isinstance(predictor, str | os.PathLike):
        if str(predictor) not in baselines._BY_NAME and os.path.isdir(predictor):
            raise InputError(f"{predictor} is a folder: pass iclab.TrainedModel.load({str(predictor)!r})")
        predictor = baselines._BY_NAME[checks.choice("baseline", predictor, baselines._BY_NAME)]()
    if isinstance(predictor, type):
        raise InputError(f"the predictor is a class: pass an instance, {predictor.__name__}()")
    if isinstance(predictor, baselines.Baseline):
        return _checked(predictor.predictor(experiment, seed=seed))
    if hasattr(predictor, "fit") and hasattr(predictor, "predict"):
        return _checked(_refitting(predictor))
    if callable(predictor):
        return _checked(predictor)
    hint = "; for a result of train or simulate, one of its .models" if hasattr(predictor, "models") else ""
    raise InputError(
        f"cannot score a {type(predictor).__name__}: give a function (x, y, x_query) -> y_query, "
        f"a regressor with fit and predict, or a baseline{hint}"
    )


def _refitting(regressor: Any) -> Predictor:
    """Fit on each context. A scikit-learn estimator is cloned, so no prompt learns from another."""
    base = sys.modules.get("sklearn.base")  # loaded if the regressor is one of its estimators
    clone = base.clone if base and isinstance(regressor, base.BaseEstimator) else lambda same: same

    def predict_one(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Any:
        fresh = clone(regressor)
        fresh.fit(x, y)
        return np.squeeze(fresh.predict(x_query[None]))

    return lambda x, y, x_query: np.array(
        [predict_one(*prompt) for prompt in zip(x, y, x_query, strict=True)]
    )


def _checked(function: Callable[..., Any]) -> Predictor:
    def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        answer = function(x, y, x_query)
        try:
            values = np.asarray(answer)
        except ValueError:
            values = np.array(None)
        if values.dtype.kind not in "biuf":
            raise InputError(
                f"the predictor returned {checks.shown(answer)}: return an array of real numbers"
            )
        if values.shape != (len(x),):
            raise InputError(
                f"the predictor returned shape {values.shape} for {len(x)} prompts: "
                f"return one number for each, in shape ({len(x)},)"
            )
        if not np.isfinite(values).all():
            raise ComputationError(
                "the predictor returned NaN or infinity, so it has no finite error on these prompts: "
                "check it on a few from iclab.sample_prompts(experiment.test, 10)"
            )
        return values.astype(float)

    return predict
