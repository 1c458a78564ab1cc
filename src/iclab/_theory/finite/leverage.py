"""This module finds the effective ridge λ̃ for prompts that differ in leverage.

This is step 4 of "The correction for finite d" in docs/mathematics.md. S is the second
moment of `risk.py`, [B] and res(G) are forms of `fluctuations.py`, and η, ω and N are
defined in `weighting.py`.
"""

import numpy as np

from iclab._theory.finite.expansion import Expansion
from iclab._theory.finite.fluctuations import Form
from iclab._theory.finite.weighting import LeverageLaw, Weighting
from iclab._theory.finite.white import WhiteProblem
from iclab._theory.pointwise import Pointwise, anywhere, everywhere
from iclab._theory.roots import increasing_root

# This stands for a variance of 0, by which the law of the leverage would divide.
_LEAST_VARIANCE = 1e-100
# A ridge under this multiple of σ0 counts as 0.
_LEAST_RIDGE = 1e-30
# The search for λ̃ − λ starts from at least this share of the limit's λ̃.
_LEAST_START = 1e-12
# If the limit's λ̃ is 0, the search starts from this multiple of σ0.
_START_WITHOUT_RIDGE = 1e-3
# From this τ on, λ̃ differs from λ by too little to search for.
_ENDLESS_TAU = 1e12
# The search finds log(λ̃ − λ) to this precision.
_TOLERANCE = 1e-9


class Leverage:
    """This class describes the leverage of the training prompts, at a trial λ̃.

    A prompt's leverage over the mean is the form s = [F]/U, where U = ⟨S F⟩.

    Attributes:
        ridge: The trial λ̃.
        centring: f, how far the intercept centres the pool at that ridge.
        resolvent: F = 1/(S + λ̃).
        fitted: S F, the share of each direction that the fit takes up.
        second_freedom: ⟨S² F²⟩.
        fitted_twice: The form [S F²], whose mean is `second_freedom`.
        variance: v = cov(s, s).
        by_labels: The part of v that comes from the context's labels.
        labels_share: The share of s that follows those labels.
        weighting: The means of the prompts' weights, at the η that fits λ̃.
        excess: ηN less the degrees of freedom for each prompt, which is 0 at the true
            λ̃. Those are (1 + f/(dU)) (U − Δ([S F²]))/τ, with the Δ of `shift`.
    """

    def __init__(
        self, expansion: Expansion, ridge: Pointwise, given_ridge: Pointwise
    ) -> None:
        """`ridge` is the trial λ̃, and `given_ridge` is λ."""
        problem = expansion.problem
        fluctuations = expansion.fluctuations
        second_moment = expansion.train.second_moment
        self._fluctuations = fluctuations
        self.ridge = ridge
        self.centring = problem.centring(ridge)
        self.resolvent = np.reciprocal(second_moment + ridge)
        self.fitted = second_moment * self.resolvent
        self.second_freedom = expansion.pool.trace(self.fitted * self.fitted)
        self.fitted_twice = fluctuations.of_summary(self.fitted * self.resolvent)

        freedom = expansion.pool.trace(self.fitted)
        self._relative = fluctuations.of_summary(self.resolvent * (1 / freedom))
        self.variance = self.covariance(self._relative)
        labels_part = fluctuations.by_labels(self._relative, self._relative)
        self.by_labels = 2 / problem.dim * np.maximum(labels_part, _LEAST_VARIANCE)
        self.labels_share = _labels_share(problem, self.by_labels)

        # The intercept adds f degrees of freedom to the dU of each row.
        per_prompt = (1 + self.centring / (problem.dim * freedom)) / problem.tau
        law = LeverageLaw.of(self.variance, self.by_labels, self.labels_share)
        self.weighting = _weighting(law, ridge, given_ridge, per_prompt * freedom)
        weighted_freedom = freedom - self.shift(self.second_freedom, self.fitted_twice)
        used = self.weighting.eta * self.weighting.total
        self.excess = used - per_prompt * weighted_freedom

    def covariance(self, form: Form) -> Pointwise:
        """Return the covariance of s with a form."""
        return self._fluctuations.covariance(self._relative, form)

    def shift(self, mean: Pointwise, form: Form) -> Pointwise:
        """Return Δ(Q), by which weighting the prompts by ω/N moves the mean of a form.

        The form Q is taken to follow s linearly, so that

            Δ(Q) = −(E[ωδ]/N) (E[Q] − cov(s, Q)/v).
        """
        strength = self.weighting.lost / self.weighting.total
        return strength * (self.variance * mean - self.covariance(form))

    def pull(self, weights: np.ndarray) -> np.ndarray:
        """Return minus half the gradient in G of Δ(res(G)).

        The weights must minimise the penalised risk, so that the gradient of the risk
        itself is −2λ̃G.
        """
        strength = self.weighting.lost / self.weighting.total
        gradient = self._fluctuations.residual_gradient(self._relative, weights)
        return strength * (self.variance * self.ridge * weights + gradient / 2)


def _labels_share(problem: WhiteProblem, by_labels: Pointwise) -> Pointwise:
    """Return the share of the leverage that varies with the context's labels.

    The leverage follows the labels through yᵀKy. If it varies less than that does, only
    a share of it follows them.
    """
    train = problem.train
    form_variance = 2 * train.y4 / (problem.dim * train.alpha**3 * train.sigma0**2)
    return train.varying * np.sqrt(by_labels / np.maximum(form_variance, by_labels))


def _weighting(
    law: LeverageLaw,
    ridge: Pointwise,
    given_ridge: Pointwise,
    freedom_per_prompt: Pointwise,
) -> Weighting:
    """Return the weighting that fits λ/λ̃, or the degrees of freedom where λ̃ is 0."""
    if everywhere(ridge > 0):
        return law.shrinking(given_ridge / ridge)
    without_ridge = law.fitting(np.minimum(freedom_per_prompt, 1))
    if everywhere(ridge == 0):
        return without_ridge
    with_ridge = law.shrinking(given_ridge / ridge)
    return law.at(np.where(ridge == 0, without_ridge.eta, with_ridge.eta))


def solve_leverage(expansion: Expansion, near: Pointwise) -> Leverage:
    """Return the leverage at the λ̃ closest to `near` at which its `excess` is 0.

    All its numbers are NaN at a point that has no such λ̃.
    """
    problem = expansion.problem
    sigma0 = problem.train.sigma0
    least_ridge = _LEAST_RIDGE * sigma0
    given_ridge = np.where(problem.ridge > least_ridge, problem.ridge, 0.0)[()]
    is_penalised = (given_ridge > 0) | (problem.past_peak < 0)
    if not anywhere(is_penalised):
        return Leverage(expansion, given_ridge, given_ridge)

    def excess(log_added: Pointwise) -> Pointwise:
        return Leverage(expansion, given_ridge + np.exp(log_added), given_ridge).excess

    added_in_limit = np.maximum(near - given_ridge, _LEAST_START * near)
    start = np.where(near > least_ridge, added_in_limit, _START_WITHOUT_RIDGE * sigma0)
    wanted = is_penalised & (problem.tau < _ENDLESS_TAU)
    added = np.exp(increasing_root(excess, np.log(start), _TOLERANCE, wanted))
    ridge = np.where(is_penalised, given_ridge + added, 0.0)[()]
    return Leverage(expansion, ridge, given_ridge)
