"""This module does the work of one repeat: it fits the weights, and then scores them.

See "Paths" and "Endless prompts" in docs/simulator.md.
"""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution
from iclab._predictors.scores import SQUARED_ERROR, Prediction, Score, scores_for
from iclab._simulation.backends import Backend
from iclab._simulation.basis import FeatureBasis
from iclab._simulation.blocks import (
    BlockSampler,
    FeatureBlock,
    StreamKey,
    TokenSampler,
)
from iclab._simulation.leastsquares import FeatureMap
from iclab._simulation.plan import SimulationPlan, precision
from iclab._simulation.risk import EXACT_RISK, ExactRisk
from iclab._simulation.solver import Fit, SolverSetup, minimise_risk, solve
from iclab._simulation.stages import OnProgress, Stages, unwatched
from iclab._simulation.statistics import FAST_SAMPLER, StatisticsSampler
from iclab._support.running import single_blas_thread

# A sampled test of so many prompts adds about as much variance as a training set of the
# default size has.
_TEST_PROMPTS_PER_SQUARED_DIM = 4
_FEWEST_TEST_PROMPTS = 4096

# An error below this is rounding, which has no tails to speak of.
_ROUNDING = 1e-18


def block_sampler(prompts: PromptDistribution, count: int) -> BlockSampler:
    """Return the cheapest sampler of sets of `count` of these prompts."""
    if FAST_SAMPLER.covers(prompts):
        return StatisticsSampler(prompts, count)
    return TokenSampler(prompts, count)


class Fitter:
    """A fitter fits the reduced model for any repeat of one simulation.

    Attributes:
        purposes: The names of the random streams of a repeat's training prompts.
        path: The path of its sampler, or "exact" if it draws no prompts.
        basis: The coordinates in which it solves.
    """

    def __init__(
        self, experiment: Experiment, plan: SimulationPlan, backend: Backend
    ) -> None:
        self._experiment = experiment
        self._plan = plan
        self._backend = backend
        self.basis = FeatureBasis(experiment.train)
        self.purposes = ["statistics"]
        if plan.extrapolated:
            self.purposes = ["first half", "second half"]
        count = plan.n_prompts // len(self.purposes)
        self._sampler = block_sampler(experiment.train, count) if count else None
        self.path = "exact" if self._sampler is None else self._sampler.path

    def fits(self, repeat: int, pool: np.ndarray | None, stages: Stages) -> list[Fit]:
        """Return the fit, and if the plan extrapolates, the fits to its two halves."""
        plan = self._plan
        train = self._experiment.train
        if not self.basis.rank:  # Every token is 0.
            n_fits = 3 if plan.extrapolated else 1
            fits = [Fit.of_nothing(0)] * n_fits
        elif self._sampler is None:
            risk = ExactRisk(train, pool)
            fits = [minimise_risk(risk, train.dim, plan.options.ridge, plan.tied)]
        else:
            sets = self._training_sets(self._sampler, repeat, pool, stages)
            fits = [self._solve(blocks, stages.watch("solve")) for blocks in sets]
        return [fit._replace(weights=self.basis.restore(fit.weights)) for fit in fits]

    def _training_sets(
        self,
        sampler: BlockSampler,
        repeat: int,
        pool: np.ndarray | None,
        stages: Stages,
    ) -> list[list[FeatureBlock]]:
        """Return the whole training set, and if the plan extrapolates, its halves."""
        sets = []
        for purpose in self.purposes:
            key = StreamKey(self._plan.options.seed, purpose, repeat)
            watch = stages.watch(purpose)
            sets.append(sampler.draw(self._backend, key, pool, self._plan.dtype, watch))
        if self._plan.extrapolated:
            first, second = sets
            return [first + second, first, second]
        return sets

    def _solve(self, blocks: list[FeatureBlock], on_progress: OnProgress) -> Fit:
        """Return the fit to one training set."""
        plan = self._plan
        features = FeatureMap(self._backend, blocks)
        # A direct solve may use every core, unless other repeats are using them.
        around_direct = nullcontext if plan.side_by_side else single_blas_thread.lifted
        setup = SolverSetup(
            penalty=features.size / self._experiment.dim * plan.options.ridge,
            tied=plan.tied,
            opaque=plan.opaque,
            direct_memory=plan.direct_memory,
            on_progress=on_progress,
            around_direct=around_direct,
        )
        return solve(features, setup)


class RepeatScores(NamedTuple):
    """These are the scores of one repeat's fits, on one distribution of prompts.

    Attributes:
        means: For each score that applies, its mean for each of the fits.
        total_loss: The sum of the first fit's squared errors, if they were sampled.
        largest_loss: The largest of those errors.
    """

    means: dict[Score, np.ndarray]
    total_loss: float = 0.0
    largest_loss: float = 0.0


class WeightsScorer:
    """This class scores weights by their exact risk, or else on sampled prompts.

    Attributes:
        path: The path of its sampler, or "exact".
    """

    def __init__(self, prompts: PromptDistribution) -> None:
        self._prompts = prompts
        self._dtype = precision(prompts)
        self._sampler = None
        if EXACT_RISK.covers(prompts):
            self._risk_on_fresh_tasks = ExactRisk(prompts)
            self.path = "exact"
        else:
            wanted = _TEST_PROMPTS_PER_SQUARED_DIM * prompts.dim**2
            self._sampler = block_sampler(prompts, max(_FEWEST_TEST_PROMPTS, wanted))
            self.path = self._sampler.path

    def score(
        self,
        weights: np.ndarray,
        backend: Backend,
        seed: int,
        repeat: int,
        pool: np.ndarray | None = None,
        on_progress: OnProgress = unwatched,
    ) -> RepeatScores:
        """Score a stack of weights Γ, all on this repeat's prompts.

        Their tasks come from `pool`, or are fresh if it is None.
        """
        sampler = self._sampler
        if sampler is None:
            return self._exact_scores(weights, pool)
        reduced = np.array([sampler.basis.reduce(each) for each in weights])
        purpose = "simulated test" if pool is None else "simulated pool test"
        blocks = sampler.map(
            partial(self._sums_in_block, reduced),
            backend,
            StreamKey(seed, purpose, repeat),
            pool,
            self._dtype,
            on_progress,
        )
        means = {}
        for score in blocks[0].sums:
            sums = np.array([block.sums[score] for block in blocks])
            means[score] = sums.sum(axis=0) / sampler.count
        error = means[SQUARED_ERROR][0]
        if error < _ROUNDING:
            return RepeatScores(means)
        return RepeatScores(
            means=means,
            total_loss=error * sampler.count,
            largest_loss=max(block.largest_loss for block in blocks),
        )

    def _exact_scores(
        self, weights: np.ndarray, pool: np.ndarray | None
    ) -> RepeatScores:
        risk = self._risk_on_fresh_tasks
        if pool is not None:
            risk = ExactRisk(self._prompts, pool)
        errors = np.array([risk(each) for each in weights])
        return RepeatScores({SQUARED_ERROR: errors})

    def _sums_in_block(self, weights: np.ndarray, block: FeatureBlock) -> "_BlockSums":
        """Score a stack of weights, which are in the sampler's basis, on one block."""
        prediction = Prediction(np.vecdot(block.queries @ weights, block.summaries))
        scores = scores_for(self._prompts, prediction)
        values = {score: score(prediction, block.labels) for score in scores}
        return _BlockSums(
            sums={score: each.sum(axis=1) for score, each in values.items()},
            largest_loss=values[SQUARED_ERROR][0].max(),
        )


class _BlockSums(NamedTuple):
    """These are each score's sums for a block, and the first fit's largest loss."""

    sums: dict[Score, np.ndarray]
    largest_loss: float
