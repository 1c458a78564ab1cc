"""This module holds the baselines that are one layer of softmax attention.

They are `paper-softmax` and `best-softmax`, which docs/attention.md describes. Each has
the numbers that are best on the training distribution.
"""

import abc
from dataclasses import dataclass

import numpy as np

from iclab import noise
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    task_covariance,
)
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._predictors.base import Baseline, Predictor
from iclab._predictors.softmax_reduction import SoftmaxPrompts
from iclab._predictors.softmax_search import best_heads
from iclab._predictors.spectral.measure import is_isotropic
from iclab._support import checks
from iclab._support.errors import InputError

# These limits bound the time that the search for the best layer takes.
_MAX_HEADS = 8
_MAX_LENGTH = 100_000


def reduction_scope(name: str) -> Scope:
    """Return a scope of the settings that the reduction of softmax accounts for."""
    only = {"noise": of_kind(noise.Gaussian, noise.Student), "n_prompts": anything}
    reads = (*PAPERS, "noise_kernel")
    return Scope(name, "iclab train --model softmax", reads=reads, only=only)


_TUNING = reduction_scope("the tuning of a softmax layer")


def check_length(prompts: PromptDistribution) -> None:
    """Refuse a context that is too long to average a softmax layer over."""
    if prompts.context_length > _MAX_LENGTH:
        raise InputError(
            f"a softmax layer is averaged over contexts of up to {_MAX_LENGTH:,} "
            "tokens: lower --context-length, or take the limit with "
            "`iclab theory --no-finite-size`"
        )


def _check_isotropic(prompts: PromptDistribution) -> None:
    """Refuse training prompts whose best layer has more than two numbers a head."""
    covariances = (task_covariance(prompts), feature_covariance(prompts))
    if not all(map(is_isotropic, covariances)):
        raise InputError(
            f"{_TUNING.name} needs training tasks and tokens that favour no direction: "
            "set --task-cov and --feature-cov isotropic and shift --test-task-cov, or "
            "use iclab train"
        )


class SoftmaxLayer(Baseline, abc.ABC):
    """This is the base of the softmax layers, whose numbers are best in training."""

    @abc.abstractmethod
    def _head_count(self) -> int:
        """Return the number of heads."""

    @abc.abstractmethod
    def _sees_itself(self) -> bool:
        """Return whether the query attends to itself."""

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        _TUNING.check(experiment.train)
        _check_isotropic(experiment.train)
        check_length(experiment.train)
        train = SoftmaxPrompts.of(experiment.train)

        # The search waits for the first prompt, so that checking an experiment is
        # cheap. It remembers its answer.
        def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
            heads = best_heads(train, self._head_count(), self._sees_itself())
            return heads.predict(x, y, x_query)

        return predict


@dataclass(frozen=True)
class PaperSoftmax(SoftmaxLayer):
    """This baseline is the correlation paper's `softmax` after unlimited pretraining.

    It predicts v Σ_i p_i y_i, where p is the softmax of β x·x_q over the context and
    the query itself. It has the best v and β > 0.
    """

    def _head_count(self) -> int:
        return 1

    def _sees_itself(self) -> bool:
        return True


@dataclass(frozen=True)
class BestSoftmax(SoftmaxLayer):
    """This baseline is the best softmax layer with that many `heads`.

    It predicts Σ_h v_h Σ_i softmax_i(β_h x_i·x_q) y_i, with the best β and v. The query
    does not attend to itself, as in the model `softmax-noself`.
    """

    heads: int = 1

    def __post_init__(self) -> None:
        heads = checks.integer("the heads of best-softmax", self.heads, high=_MAX_HEADS)
        object.__setattr__(self, "heads", heads)

    def _head_count(self) -> int:
        return self.heads

    def _sees_itself(self) -> bool:
        return False
