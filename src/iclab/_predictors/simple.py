"""Baselines that know nothing of the experiment."""

import abc
import sys
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.base import Baseline, Predictor, Rule, on_each_prefix
from iclab._support import checks
from iclab._support.errors import ComputationError, InputError, require_extra
from iclab._support.matrices import ridge_weights
from iclab._support.running import require_memory

# The prediction after each number of context tokens, from one factorisation that grows with them.


_PANEL = 16
_NOTHING_NEW = 1e-11  # of a label's variance: what is left of it after the earlier labels is rounding
_DOUBTFUL = 1e-7


def gaussian_forecasts(
    covariance: np.ndarray, cross: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """E[query j | the first j labels] for j = 0 … m, and the least share of a label's variance that was new.

    `covariance[n, m, m]` is the labels', and `cross[n, m, m+1]` that of label i with query j. With
    covariance = LLᵀ, the forecast is Σ_(i<j) (L⁻¹cross)_ij (L⁻¹labels)_i. Row i of each needs only the rows
    above it. A label that the earlier ones determine is passed over.
    """
    size = labels.shape[1]
    rows = np.concatenate([covariance, labels[:, :, None], cross], axis=2)
    variances = covariance.diagonal(axis1=1, axis2=2)
    pivots = np.empty(labels.shape)
    for first in range(0, size, _PANEL):
        panel = slice(first, min(size, first + _PANEL))
        if first:
            rows[:, panel, first:] -= (
                rows[:, :first, panel].mT @ rows[:, :first, first:]
            )
        for i in range(panel.start, panel.stop):
            row = rows[:, i, i:]
            if i > first:
                row -= (rows[:, None, first:i, i] @ rows[:, first:i, i:])[:, 0]
            pivots[:, i] = row[:, 0]
            row *= (
                np.where(row[:, 0] > _NOTHING_NEW * variances[:, i], row[:, 0], np.inf)[
                    :, None
                ]
                ** -0.5
            )
    forecasts = (
        rows[:, None, :, size] @ (rows[:, :, size + 1 :] * np.tri(size + 1, size, -1).T)
    )[:, 0]
    return forecasts, (pivots / np.maximum(variances, np.finfo(float).tiny)).min(axis=1)


def ridge_prediction(
    penalty: float, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
) -> np.ndarray:
    return np.vecdot(x_query, ridge_weights(x, y, penalty))


def running_ridge(
    penalty: float, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
) -> np.ndarray:
    """`ridge_prediction` at every position, in O(ℓd²).

    The first d tokens are one Gaussian forecast. So is each later block, from the posterior before it.
    """
    _, length, dim = x.shape
    head, predictions = min(length, dim), np.empty(x_queries.shape[:2])
    covariance = x[:, :head] @ x[:, :head].mT + penalty * np.eye(head)
    predictions[:, : head + 1], novelty = gaussian_forecasts(
        covariance, x[:, :head] @ x_queries[:, : head + 1].mT, y[:, :head]
    )
    if doubtful := np.flatnonzero(novelty < _DOUBTFUL).tolist():
        predict = partial(ridge_prediction, penalty)
        exact = on_each_prefix(predict, x[doubtful], y[doubtful], x_queries[doubtful])
    if length > dim:
        gram, moment = (
            x[:, :dim].mT @ x[:, :dim] + penalty * np.eye(dim),
            y[:, None, :dim] @ x[:, :dim],
        )
        gram[doubtful] += np.eye(dim)
    for start in range(dim, length, step := max(dim, _PANEL)):
        tokens, labels = x[:, start : start + step], y[:, start : start + step]
        asked = slice(start, start + step + 1)
        solved = np.linalg.solve(gram, np.concatenate([moment, tokens], axis=1).mT)
        seen, ahead = tokens @ solved, x_queries[:, asked] @ solved
        surprise = labels - seen[:, :, 0]
        update, _ = gaussian_forecasts(
            seen[:, :, 1:] + np.eye(labels.shape[1]), ahead[:, :, 1:].mT, surprise
        )
        predictions[:, asked] = ahead[:, :, 0] + update
        if start + step < length:
            gram += tokens.mT @ tokens
            moment += labels[:, None] @ tokens
    if doubtful:
        predictions[doubtful] = exact
    return predictions


@dataclass(frozen=True)
class Zero(Baseline):
    """ŷ = 0. Its error is the mean square of a label: c + ρ for linear tasks."""

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        return Rule(
            lambda x, y, x_query: np.zeros(len(x)),
            lambda x, y, x_queries: np.zeros(x_queries.shape[:2]),
        )


@dataclass(frozen=True)
class LeastSquares(Baseline):
    """ŷ = x_q·X⁺y: least squares on the context, of least norm where that leaves a choice."""

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        return Rule(partial(ridge_prediction, 0.0), partial(running_ridge, 0.0))


@dataclass(frozen=True)
class Ridge(Baseline):
    """ŷ = x_q·w, where w minimises (d/ℓ)‖y − Xw‖² + λ‖w‖² with λ = `penalty`."""

    penalty: float = 0.1

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "penalty", checks.number("the ridge's penalty", self.penalty, 0, 1e12)
        )

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        return lambda x, y, x_query: ridge_prediction(
            self.penalty * x.shape[1] / x.shape[2], x, y, x_query
        )


@dataclass(frozen=True)
class Nearest(Baseline):
    """The mean label of the `neighbours` context tokens nearest to the query; of all, if there are fewer."""

    neighbours: int = 3

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "neighbours", checks.integer("neighbours", self.neighbours)
        )

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
            count, offsets = min(self.neighbours, y.shape[1]), x - x_query[:, None]
            nearest = np.argpartition(np.vecdot(offsets, offsets), count - 1, axis=1)[
                :, :count
            ]
            return np.take_along_axis(y, nearest, axis=1).mean(axis=1)

        return predict


# Regressors with `fit` and `predict`, fitted on each context.


def is_regressor(value: Any) -> bool:
    return (
        hasattr(value, "fit")
        and hasattr(value, "predict")
        and not isinstance(value, type)
    )


class EstimatorBaseline(Baseline):
    @abc.abstractmethod
    def _estimator(self, seed: int) -> Any:
        """An object with `fit` and `predict`, ready to be fitted."""

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        self._estimator(seed)  # refuses a missing extra

        def predict_one(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Any:
            (estimator := self._estimator(seed)).fit(x, y)
            return np.squeeze(estimator.predict(x_query[None]))

        return lambda x, y, x_query: np.array([*map(predict_one, x, y, x_query)])


@dataclass(frozen=True)
class Regressor(EstimatorBaseline):
    """An `estimator` with `fit` and `predict`, fitted on each context. `evaluate` also takes one bare.

    A scikit-learn estimator is cloned for each prompt. With `clone=False` the one instance is fitted
    again, which spares a pretrained model from being constructed each time. Its `fit` must then forget
    the previous prompt.
    """

    estimator: Any
    _: KW_ONLY
    clone: bool = True

    def __post_init__(self) -> None:
        checks.switch("clone", self.clone)
        if not is_regressor(self.estimator):
            raise InputError(
                f"{checks.shown(self.estimator)} is no regressor: give an instance with fit and predict"
            )
        if not self.clone and getattr(self.estimator, "warm_start", False):
            raise InputError(
                "with warm_start and no cloning, each prompt would learn from the last: turn one off"
            )

    def _estimator(self, seed: int) -> Any:
        base = sys.modules.get(
            "sklearn.base"
        )  # loaded if the estimator is one of its own
        clones = (
            self.clone
            and base is not None
            and isinstance(self.estimator, base.BaseEstimator)
        )
        return base.clone(self.estimator) if base and clones else self.estimator


@dataclass(frozen=True)
class GreedyTree(EstimatorBaseline):
    """scikit-learn's regression tree of that `depth`. Needs the extra `trees`."""

    depth: int = 2

    def __post_init__(self) -> None:
        object.__setattr__(
            self,
            "depth",
            checks.integer("the greedy tree's depth", self.depth, high=10**6),
        )

    def _estimator(self, seed: int) -> Any:
        require_extra("trees", "sklearn")
        from sklearn.tree import DecisionTreeRegressor

        return DecisionTreeRegressor(max_depth=self.depth, random_state=seed % 2**32)


@dataclass(frozen=True)
class Boosting(EstimatorBaseline):
    """scikit-learn's gradient boosting, with 50 trees of depth 4 at the rate 0.1. Needs the extra `trees`."""

    def _estimator(self, seed: int) -> Any:
        require_extra("trees", "sklearn")
        from sklearn.ensemble import GradientBoostingRegressor

        return GradientBoostingRegressor(
            n_estimators=50, max_depth=4, learning_rate=0.1, random_state=seed % 2**32
        )


_HELD_VALUES = 1 << 16  # the tableaus stay in cache


@dataclass(frozen=True)
class Lasso(Baseline):
    """ŷ = x_q·w, where w minimises (d/2ℓ)‖y − Xw‖² + λ‖w‖₁ with λ = `penalty`.

    scikit-learn's `alpha` is λ/d. The default is the penalty of Garg et al., in these units.
    """

    penalty: float = 0.026

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "penalty", checks.positive("the lasso's penalty", self.penalty, 1e12)
        )

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        require_memory(32 * experiment.dim**2, "the lasso", "lower --dim")

        def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
            count, length, dim = x.shape
            rows, penalty = max(1, _HELD_VALUES // dim**2), self.penalty * length / dim
            parts = [
                lasso_weights(x[at : at + rows], y[at : at + rows], penalty)
                for at in range(0, count, rows)
            ]
            return np.vecdot(x_query, np.concatenate(parts))

        return predict


def lasso_weights(x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
    """argmin ½‖y − Xw‖² + penalty ‖w‖₁ for each prompt.

    At the penalty t, a coordinate has either w_j = 0, or a correlation (Xᵀy − XᵀXw)_j = t s_j with
    s_j = ±1. The other of the two is `offset + t slope`, where slope = `tableau` s. As t falls, a
    coordinate changes sides when its correlation reaches ±t or its weight reaches 0.
    """
    count, _, dim = x.shape
    tableau, offset = -(x.mT @ x), (y[:, None] @ x)[:, 0]
    spanned = 1e-10 * tableau.diagonal(
        axis1=1, axis2=2
    )  # above this, a column adds no direction
    signs, weights, unfinished = (
        np.zeros((count, dim)),
        np.zeros((count, dim)),
        np.arange(count),
    )
    for _ in range(100 + 20 * dim):
        slope, is_active = (tableau @ signs[:, :, None])[:, :, 0], signs != 0
        distance = np.where(is_active, -signs * offset, np.abs(offset))
        speed = np.where(is_active, signs * slope, 1 - np.sign(offset) * slope)
        can_move = (speed > 1e-12 * ~is_active) & (
            is_active | (tableau.diagonal(axis1=1, axis2=2) < spanned)
        )
        events = np.divide(distance, speed, out=np.zeros_like(speed), where=can_move)
        chosen, is_done = events.argmax(axis=1), events.max(axis=1) <= penalty
        if is_done.any():
            weights[unfinished[is_done]] = (is_active * (offset + penalty * slope))[
                is_done
            ]
            if is_done.all():
                return weights
            tableau, offset, signs, spanned, unfinished, chosen = (
                part[~is_done]
                for part in (tableau, offset, signs, spanned, unfinished, chosen)
            )
        place = np.arange(len(chosen)), chosen
        signs[place] = np.where(signs[place], 0, np.sign(offset[place]))
        _exchange(tableau, offset, place)
    raise ComputationError(
        "the lasso's path did not end, as tokens are almost collinear: raise its penalty"
    )


def _exchange(
    tableau: np.ndarray, offset: np.ndarray, place: tuple[np.ndarray, np.ndarray]
) -> None:
    """Swap the roles of one coordinate's weight and correlation in each prompt: a Gauss-Jordan pivot."""
    prompt, chosen = place
    row, column = tableau[place], tableau[prompt, :, chosen]
    pivot = row[place][:, None]
    column /= pivot
    column[place] = 1 / pivot[:, 0]
    moved = offset[place][:, None]
    offset[place], tableau[place] = 0, 0
    offset -= column * moved
    tableau -= np.einsum("ni,nj->nij", column, row)
    tableau[prompt, :, chosen] = column
