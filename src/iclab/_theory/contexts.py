"""This module reduces a distribution of prompts to the numbers that formulas read.

The limit reads four of them, σ0, φ0, φ1 and φ2, which step 1 of "The limit" in
docs/mathematics.md defines. The correction for finite d also reads how contexts differ
by chance, as its step 3 explains. `labels.py` explains K, k, Y, N and n.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from iclab._experiment.covariance import Covariance
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, effective_task_covariance
from iclab._experiment.seed_trial import require_seeded
from iclab._support.errors import InputError
from iclab._theory.labels import Labels, PairSums
from iclab._theory.links import LINEAR
from iclab._theory.pointwise import Pointwise, widened
from iclab.tasks import SingleIndex

# Labels with less variance than this count as 0.
_LEAST_LABEL_VARIANCE = 1e-30
# Xᵀy counts as 0 if Tr(KY)/ℓ is under this share of the labels' variance.
_LEAST_SUMMARY_SHARE = 1e-14
# A rest under this share of the signal is rounding, and so is its bend.
_LEAST_REST_SHARE = 1e-9


class ContextNumbers(NamedTuple):
    """This class holds all that the formulas read of one distribution of prompts.

    Below, u is the context's estimate of its task, s holds the tokens' standardised
    components along the task, and a1 is the slope of the link's linear part.

    Attributes:
        alpha: α = ℓ/d.
        linear_share: a1², by which a link scales the task covariance.
        signal: c, the variance of a label's linear part.
        noise: The variance of the rest of a label, which is ρ for a linear task.
        k0: k·k.
        k1: kᵀKk.
        k2: Tr(K²)/ℓ.
        n0: k·n.
        n1: kᵀNk.
        n2: Tr(KN)/ℓ.
        y1: The slope of Tr(KY)/ℓ in the task's squared length. It is k2 for a linear
            task.
        y2: How much more u varies along the task than across it, over c/α. That too
            is k2 for a linear task.
        y3: Half the covariance of s·y with yᵀKy, over ℓ√c. It is Tr(K²Y)/ℓ for a
            linear task.
        y4: Half the variance of yᵀKy, over ℓ. It is Tr((KY)²)/ℓ for a linear task.
        varying: The share of yᵀKy that lies in its leading modes, which is
            Tr(K²Y) Tr(K³)/(Tr(KY) Tr(K⁴)). With a link it is taken to be 1.
        signal_slope: The slope of log a1² in log c. It is 0 for a linear task, as are
            the next two.
        rest_slope: The slope in log c of the variance of a link's rest.
        bend: How far a link's variances curve in c, relative to their size.
        concentration: The larger of Tr(K⁴)/Tr(K²)² and y4 ℓ/Tr(KY)².
    """

    alpha: Pointwise
    linear_share: Pointwise
    signal: Pointwise
    noise: Pointwise
    k0: Pointwise
    k1: Pointwise
    k2: Pointwise
    n0: Pointwise
    n1: Pointwise
    n2: Pointwise
    y1: Pointwise
    y2: Pointwise
    y3: Pointwise
    y4: Pointwise
    varying: Pointwise
    signal_slope: Pointwise
    rest_slope: Pointwise
    bend: Pointwise
    concentration: Pointwise

    @classmethod
    def of(cls, labels: Labels, dim: int) -> "ContextNumbers":
        """Return the numbers of prompts with these labels, in `dim` dimensions."""
        kernel = labels.tokens.moments()
        spread = labels.fluctuations()
        noise = labels.rest_variance
        if labels.has_white_rest:
            rest = PairSums(query=0.0, through_query=noise * kernel.k0, context=noise)
        else:
            rest = labels.rest_sums()

        form_mean = kernel.k2 * labels.signal + rest.context  # Tr(KY)/ℓ
        concentration = kernel.concentration
        if form_mean != 0 and not labels.has_white_rest:
            of_labels = spread.y4 / (kernel.length * form_mean**2)
            concentration = max(concentration, of_labels)
        varying = 1.0
        if form_mean != 0 and labels.link is LINEAR:
            varying = min(spread.y3 * kernel.k3 / (form_mean * kernel.k4), 1.0)

        return cls(
            alpha=kernel.length / dim,
            linear_share=labels.link.share,
            signal=labels.signal,
            noise=noise,
            k0=kernel.k0,
            k1=kernel.k1,
            k2=kernel.k2,
            n0=rest.query,
            n1=rest.through_query,
            n2=rest.context,
            y1=_slope_in_task_length(labels, kernel.k2),
            y2=spread.y2,
            y3=spread.y3,
            y4=spread.y4,
            varying=varying,
            signal_slope=labels.link.growth.signal_slope,
            rest_slope=labels.link.growth.rest_slope,
            bend=_relative_bend(labels),
            concentration=concentration,
        )

    @property
    def label_variance(self) -> Pointwise:
        return self.signal + self.noise

    @property
    def sigma0(self) -> Pointwise:
        """Return σ0 = Tr(KY)/(ℓα), the variance of each coordinate of u given w."""
        return (self.k2 * self.signal + self.n2) / self.alpha

    @property
    def phi0(self) -> Pointwise:
        """Return φ0 = k·(ck + n)/α, which couples u to the query's label."""
        return (self.k0 * self.signal + self.n0) / self.alpha

    @property
    def phi1(self) -> Pointwise:
        """Return φ1 = kᵀYk/α², the mean square of the query's multiple in u."""
        return (self.k1 * self.signal + self.n1) / self.alpha**2

    @property
    def phi2(self) -> Pointwise:
        """Return φ2 = k·k/α, by which that multiple follows the query's x·w."""
        return self.k0 / self.alpha

    @property
    def least_error(self) -> Pointwise:
        """Return an error that no predictor beats if it is linear in the labels.

        That is the noise, or 0 where the context helps to forecast the query's noise.
        """
        is_unrelated = np.equal(self.n0, 0) & np.equal(self.n1, self.noise * self.k0)
        return np.where(is_unrelated, self.noise, 0.0)

    def effective_length(self, dim: int) -> Pointwise:
        """Return the count of independent tokens that would give the same σ0."""
        return dim * self.label_variance / self.sigma0

    def with_new_axis(self) -> "ContextNumbers":
        """Return the numbers with room for one more axis after those of the points."""
        return ContextNumbers._make(widened(number, 1) for number in self)

    def with_independent_query(self) -> "ContextNumbers":
        """Return the numbers of the same contexts, with a query unrelated to them."""
        return self._replace(k0=0.0, k1=0.0, n0=0.0, n1=0.0)


def _slope_in_task_length(labels: Labels, k2: float) -> float:
    """Return y1, taking a link's part of Tr(KY) to grow as its mean square does."""
    if labels.link is LINEAR or labels.signal == 0:
        return k2
    rest_of_link = labels._replace(noise_var=0.0).rest_sums().context
    growth = labels.link.growth
    if labels.link.scatter == 0:
        return growth.elasticity * (k2 + rest_of_link / labels.signal)
    # Labels of ±1 keep their variance. Only the covariances of two labels grow, and
    # those are taken to follow their linear part.
    between_tokens = rest_of_link - (labels.rest_variance - labels.noise_var)
    return (1 + growth.signal_slope) * (k2 - 1 + between_tokens / labels.signal)


def _relative_bend(labels: Labels) -> float:
    """Return the field `bend` of `ContextNumbers`."""
    rest = labels.rest_variance
    if rest <= _LEAST_REST_SHARE * labels.signal:
        return 0.0
    growth = labels.link.growth
    of_signal = abs(growth.signal_bend) / (labels.signal + rest)
    return of_signal + abs(growth.rest_bend) / rest


class Contexts(NamedTuple):
    """This class holds the numbers of training and test, and Σ^½CΣ^½ for each."""

    train: ContextNumbers
    test: ContextNumbers
    tasks: Covariance
    test_tasks: Covariance


def contexts_of(experiment: Experiment) -> Contexts:
    """Return the numbers of an experiment's prompts, if the theory is defined."""
    train, tasks = _context_of(experiment.train)
    test, test_tasks = _context_of(experiment.test)
    if train.label_variance < _LEAST_LABEL_VARIANCE:
        raise InputError(
            "every training label is 0, so the theory is undefined: "
            "give --noise-var above 0 or a --task-cov that is not 0"
        )
    if train.sigma0 * train.alpha < _LEAST_SUMMARY_SHARE * train.label_variance:
        raise InputError(
            "Xᵀy is 0 in every training prompt, so the theory is undefined: "
            "give other kernels"
        )
    return Contexts(train=train, test=test, tasks=tasks, test_tasks=test_tasks)


def _context_of(prompts: PromptDistribution) -> tuple[ContextNumbers, Covariance]:
    if type(prompts.task) is SingleIndex:
        require_seeded(prompts)
        # A user's function may have changed since it was last called.
        return _computed_context_of(prompts)
    return remembered_context_of(prompts)


def _computed_context_of(
    prompts: PromptDistribution,
) -> tuple[ContextNumbers, Covariance]:
    tasks = effective_task_covariance(prompts)
    labels = Labels.of(prompts, tasks.mean_variance)
    return ContextNumbers.of(labels, prompts.dim), tasks


remembered_context_of = lru_cache(maxsize=4)(_computed_context_of)
