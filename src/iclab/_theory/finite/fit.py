"""This module gives the bias and variance of weights G from a finite training set.

This is step 5 of "The correction for finite d" in docs/mathematics.md, in the symbols
of `leverage.py`. Primes mark the test.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.finite.expansion import Expansion
from iclab._theory.finite.fluctuations import Form
from iclab._theory.finite.leverage import Leverage
from iclab._theory.finite.risk import QuadraticRisk
from iclab._theory.pointwise import Pointwise


class _PromptInfluence(NamedTuple):
    """This class says how much one prompt's squared residual adds to a risk.

    Attributes:
        form: The prompt's influence [B], where B = S′F².
        mean: Its mean B̄ = ⟨B S⟩.
        with_leverage: Its covariance with the leverage s.
        intercept: 1 + m′f²/(g0 d B̄). It counts γ, which is one more column of weights.
        factor: All that does not depend on the residual, which is `intercept` over
            τ N² (1 + Δ([B S F])/B̄)².
    """

    form: Form
    mean: Pointwise
    with_leverage: Pointwise
    intercept: Pointwise
    factor: Pointwise


class WeightedFit:
    """This class gives the errors of a fit that weights its prompts by their leverage.

    G minimises the penalised risk, and the weighting moves the mean weights to G̃. The
    fit's own variance e returns in each residual as e Q0, where Q0 = [S F²]/⟨S² F²⟩.
    With var(ν, Q) for the variance that residuals Q of mean ν cause,

        e = var(risk(G̃), res(G))/(1 − var(1, Q0))
        e_IDG = risk(G̃) + e
        e_ICL = risk′(G̃) + var′(e_IDG, res(G) + e Q0) + m′f² ⟨C D²⟩/k.

    Attributes:
        expansion: The problem, with steps 1 to 3.
        leverage: Step 4.
        solve: The solver of the training risk, at the effective ridge.
        weights: G.
        loss: risk(G).
        residual: res(G).
        stability: 1 − var(1, Q0), which is 0 at the interpolation peak.
        idg: e_IDG.
        icl: e_ICL.
        variance: The second term of e_ICL.
        reweighting: risk′(G̃) − risk′(G).
        through_intercept: The part of e_ICL that passes through γ.
    """

    def __init__(self, expansion: Expansion, leverage: Leverage) -> None:
        self.expansion = expansion
        self.leverage = leverage
        problem = expansion.problem
        train = expansion.train
        test = expansion.test
        self.solve = train.solver(leverage.ridge)
        self.weights = self.solve(train.target)
        self.loss = train(self.weights)
        self.residual = expansion.fluctuations.residual(self.weights)
        # The weighting adds Δ(res(G)) to the risk, and the weights follow its gradient.
        moved_weights = self.weights + self.solve(leverage.pull(self.weights))

        in_training = self._influence(train, problem.g)
        feedback = leverage.fitted_twice.over(leverage.second_freedom)  # Q0
        self.stability = 1 - self._variance(in_training, 1.0, feedback)
        bias = train(moved_weights)
        own_variance = self._variance(in_training, bias, self.residual) / self.stability
        self.idg = bias + own_variance

        test_power = problem.test_power
        in_test = self._influence(test, test_power)
        self._whole_residual = self.residual.plus(own_variance, feedback)
        self.variance = self._variance(in_test, self.idg, self._whole_residual)
        test_bias = test(moved_weights)
        by_pool_mean = test_power * self._missed_pool_mean()
        self.icl = test_bias + self.variance + by_pool_mean

        self.reweighting = test_bias - test(self.weights)
        variance_of_intercept = self.variance * (1 - 1 / in_test.intercept)
        self.through_intercept = by_pool_mean + variance_of_intercept

    def training_loss(self, idg: Pointwise) -> Pointwise:
        """Return the mean squared error on the training prompts, given the IDG error.

        A prompt's own residual is its residual as a new prompt, times (1 − η) ω. The
        squared residual is taken to follow the leverage linearly.
        """
        weighting = self.leverage.weighting
        with_leverage = self.leverage.covariance(self._whole_residual)
        weighted = idg * weighting.square + with_leverage * weighting.square_slope
        return (1 - weighting.eta) ** 2 * np.maximum(weighted, 0.0)

    def _missed_pool_mean(self) -> Pointwise:
        """Return f² ⟨C D²⟩/k, the error of an intercept that fits the pool's mean.

        That mean is chance, so it is of no use on fresh tasks.
        """
        pool = self.expansion.pool
        missed = self.expansion.fluctuations.missed(self.weights)
        missed_signal = pool.trace(pool.train * missed * missed)
        return (
            self.leverage.centring**2 * missed_signal / self.expansion.problem.n_tasks
        )

    def _influence(self, risk: QuadraticRisk, power: Pointwise) -> _PromptInfluence:
        """Return a prompt's influence on a risk. `power` is m′, or g0 for training."""
        problem = self.expansion.problem
        trace = self.expansion.pool.trace
        of_summary = self.expansion.fluctuations.of_summary
        second_moment = self.expansion.train.second_moment
        leverage = self.leverage

        matrix = risk.second_moment * leverage.resolvent**2
        form = of_summary(matrix)
        mean = trace(matrix * second_moment)
        # The mean is 0 if every label of the test is, and then so is what it divides.
        per_mean = 1 / np.where(mean == 0, 1.0, mean)[()]

        fitted = matrix * leverage.fitted
        shift = leverage.shift(trace(fitted * second_moment), of_summary(fitted))
        total_weight = leverage.weighting.total * (1 + shift * per_mean)
        of_intercept = power * leverage.centring**2 / (problem.g * problem.dim)
        intercept = 1 + of_intercept * per_mean
        return _PromptInfluence(
            form=form,
            mean=mean,
            with_leverage=leverage.covariance(form),
            intercept=intercept,
            factor=intercept / (problem.tau * total_weight**2),
        )

    def _variance(
        self, influence: _PromptInfluence, mean: Pointwise, residual: Form
    ) -> Pointwise:
        """Return var(ν, Q), which is E[ω² Q [B]] times the influence's factor.

        Q is the squared `residual`, and ν its `mean`. Each of Q and [B] is split into
        its mean, a part that follows the leverage linearly, and a rest.
        """
        weighting = self.leverage.weighting
        v = self.leverage.variance
        with_leverage = self.leverage.covariance(residual)
        covariance = self.expansion.fluctuations.covariance(residual, influence.form)
        mean_with_slope = mean * influence.with_leverage
        mean_with_slope = mean_with_slope + influence.mean * with_leverage
        through_leverage = with_leverage * influence.with_leverage / v
        between_rests = covariance - through_leverage

        of_means = mean * influence.mean * weighting.square
        of_one_slope = mean_with_slope * weighting.square_slope
        of_both_slopes = through_leverage * weighting.square_curve
        # The rests are taken to be in proportion to the leverage, and E[s²] is 1 + v.
        of_rests = between_rests * weighting.square_with_squared_leverage / (1 + v)
        return influence.factor * (of_means + of_one_slope + of_both_slopes + of_rests)
