"""This module does the work of one repeat: it fits the weights, and then scores them.

See "Paths" and "Endless prompts" in docs/simulator.md.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import Pool
from iclab._experiment.prompts import PromptDistribution
from iclab._predictors.scores import SQUARED_ERROR, Prediction, Score, scores_for
from iclab._simulation.backends import Backend
from iclab._simulation.basis import FeatureBasis
from iclab._simulation.blocks import (
    FeatureBlock,
    StreamKey,
)
from iclab._simulation.lanczos import EndPoint
from iclab._simulation.leastsquares import FeatureMap
from iclab._simulation.mixture_blocks import block_sampler
from iclab._simulation.objectives import EndlessObjective, Objective, SampledObjective
from iclab._simulation.plan import SimulationPlan, precision
from iclab._simulation.risk import EXACT_RISK, exact_risk
from iclab._simulation.solver import Fit, SolverSetup
from iclab._simulation.stages import OnProgress, Stages, unwatched
from iclab._support.threads import single_blas_thread

# A sampled test of so many prompts adds about as much variance as a training set of the
# default size has.
_TEST_PROMPTS_PER_SQUARED_DIM = 4
_FEWEST_TEST_PROMPTS = 4096

# An error below this is rounding, which has no tails to speak of.
_ROUNDING = 1e-18


class Fitter:
    """A fitter fits the reduced model for any repeat of one simulation.

    Attributes:
        purposes: The names of the random streams of a repeat's training prompts.
        path: The path of its sampler, or "exact" if it draws no prompts.
        basis: The coordinates in which it solves.
    """

    def __init__(self, experiment: Experiment, plan: SimulationPlan) -> None:
        self._experiment = experiment
        self._plan = plan
        self.basis = FeatureBasis(experiment.train)
        self.purposes = ["statistics"]
        if plan.extrapolated:
            self.purposes = ["first half", "second half"]
        count = plan.n_prompts // len(self.purposes)
        self._sampler = block_sampler(experiment.train, count) if count else None
        self.path = "exact" if self._sampler is None else self._sampler.path

    def fits(
        self,
        points: Sequence[EndPoint],
        backend: Backend,
        repeat: int,
        pool: Pool | None,
        stages: Stages,
    ) -> list[list[Fit]]:
        """Return, for each end point, the fit to each of the repeat's objectives."""
        if not self.basis.rank:  # Every token is 0.
            n_fits = 3 if self._plan.extrapolated else 1
            return self._by_point([[Fit.of_nothing(0)] * len(points)] * n_fits)
        objectives = self.objectives(backend, repeat, pool, stages)
        most_steps = self._plan.most_steps
        return self._by_point([each.fits(points, most_steps) for each in objectives])

    def fits_within(
        self,
        points: Sequence[EndPoint],
        steps: int,
        backend: Backend,
        repeat: int,
        pool: Pool | None,
        stages: Stages,
    ) -> list[list[Fit]]:
        """Return what `fits` does, but from so many steps of the flow alone."""
        objectives = self.objectives(backend, repeat, pool, stages)
        return self._by_point([each.fits_within(points, steps) for each in objectives])

    def _by_point(self, by_objective: list[list[Fit]]) -> list[list[Fit]]:
        """Regroup fits by their end points, in the experiment's own coordinates."""
        restore = self.basis.restore
        by_point = []
        for fits in zip(*by_objective, strict=True):
            by_point.append(
                [fit._replace(weights=restore(fit.weights)) for fit in fits]
            )
        return by_point

    def objectives(
        self, backend: Backend, repeat: int, pool: Pool | None, stages: Stages
    ) -> Sequence[Objective]:
        """Return the training loss, and if the plan extrapolates, its two halves."""
        plan = self._plan
        dim = self._experiment.dim
        on_progress = stages.watch("solve")
        if self._sampler is None:
            risk = exact_risk(self._experiment.train, pool)
            return [EndlessObjective(risk, dim, plan.tied, on_progress)]

        sets = []
        for purpose in self.purposes:
            key = StreamKey(plan.options.seed, purpose, repeat)
            watch = stages.watch(purpose)
            sets.append(self._sampler.draw(backend, key, pool, plan.dtype, watch))
        if plan.extrapolated:
            first, second = sets
            sets = [first + second, first, second]
        # A direct solve may use every core, unless other repeats are using them.
        around_direct = nullcontext if plan.side_by_side else single_blas_thread.lifted
        setup = SolverSetup(
            penalty=0.0,
            tied=plan.tied,
            opaque=plan.opaque,
            direct_memory=plan.direct_memory,
            on_progress=on_progress,
            around_direct=around_direct,
        )
        return [
            SampledObjective(FeatureMap(backend, each), dim, setup) for each in sets
        ]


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
            self._risk_on_fresh_tasks = exact_risk(prompts)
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
        pool: Pool | None = None,
        on_progress: OnProgress = unwatched,
    ) -> list[RepeatScores]:
        """Score the fits at each end point, all on this repeat's prompts.

        `weights` has the shape (end points, fits, d, d + 1). The prompts' tasks come
        from `pool`, or are fresh if it is None.
        """
        purpose = "simulated test" if pool is None else "simulated pool test"
        key = StreamKey(seed, purpose, repeat)
        return self._score(weights, backend, key, pool, on_progress)

    def validate(
        self,
        weights: np.ndarray,
        backend: Backend,
        seed: int,
        repeat: int,
        on_progress: OnProgress,
    ) -> list[RepeatScores]:
        """Score as `score` does on fresh tasks, but on prompts that it never draws."""
        key = StreamKey(seed, "simulated validation", repeat)
        return self._score(weights, backend, key, None, on_progress)

    def _score(
        self,
        weights: np.ndarray,
        backend: Backend,
        key: StreamKey,
        pool: Pool | None,
        on_progress: OnProgress,
    ) -> list[RepeatScores]:
        """Return the scores at each end point, on the prompts that `key` names."""
        sampler = self._sampler
        if sampler is None:
            return self._exact_scores(weights, pool)
        sums_in_block = partial(self._sums_in_block, sampler.basis.reduce(weights))
        blocks = sampler.map(
            sums_in_block, backend, key, pool, self._dtype, on_progress
        )
        by_point = zip(*blocks, strict=True)
        return [_sampled_scores(sums, sampler.count) for sums in by_point]

    def _exact_scores(
        self, weights: np.ndarray, pool: Pool | None
    ) -> list[RepeatScores]:
        risk = self._risk_on_fresh_tasks
        if pool is not None:
            risk = exact_risk(self._prompts, pool)
        errors = risk.of_stack(weights.reshape(-1, *weights.shape[2:]))
        by_point = errors.reshape(weights.shape[:2])
        return [RepeatScores({SQUARED_ERROR: each}) for each in by_point]

    def _sums_in_block(
        self, weights: np.ndarray, block: FeatureBlock
    ) -> list["_BlockSums"]:
        """Score the fits at each end point, in the sampler's basis, on one block."""
        queries = block.queries.astype(float, copy=False)
        summaries = block.summaries.astype(float, copy=False)
        by_point = []
        for stack in weights:
            prediction = Prediction(np.vecdot(queries @ stack, summaries))
            scores = scores_for(self._prompts, prediction)
            values = {score: score(prediction, block.labels) for score in scores}
            sums = {score: each.sum(axis=1) for score, each in values.items()}
            by_point.append(_BlockSums(sums, values[SQUARED_ERROR][0].max()))
        return by_point


class _BlockSums(NamedTuple):
    """These are each score's sums for a block, and the first fit's largest loss."""

    sums: dict[Score, np.ndarray]
    largest_loss: float


def _sampled_scores(blocks: Sequence[_BlockSums], count: int) -> RepeatScores:
    """Return the scores over all the blocks, which hold `count` prompts."""
    means = {}
    for score in blocks[0].sums:
        sums = np.array([block.sums[score] for block in blocks])
        means[score] = sums.sum(axis=0) / count
    error = means[SQUARED_ERROR][0]
    if error < _ROUNDING:
        return RepeatScores(means)
    return RepeatScores(
        means=means,
        total_loss=error * count,
        largest_loss=max(block.largest_loss for block in blocks),
    )
