"""This module runs the repeats of a simulation, on threads and on a backend."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import task_pool
from iclab._predictors.scores import SQUARED_ERROR
from iclab._simulation.backends import Backend, JaxBackend
from iclab._simulation.lanczos import EndPoint
from iclab._simulation.plan import SimulationPlan
from iclab._simulation.repeat import Fitter, RepeatScores, WeightsScorer
from iclab._simulation.result import of_each_repeat
from iclab._simulation.solver import Fit
from iclab._simulation.stages import PATH_COSTS, SOLVE_COST, Stages
from iclab._support.progress import Advance, progress_bar
from iclab._support.threads import Mapper, threaded

_Outcome = TypeVar("_Outcome")


class RepeatOutcome(NamedTuple):
    """These are one repeat's fits at one end point, and their scores.

    The fits are that to the whole training set, and then any to its halves.
    """

    fits: list[Fit]
    icl: RepeatScores
    idg: RepeatScores
    training: RepeatScores


class _Workers(NamedTuple):
    """These are the means by which repeats are run.

    Attributes:
        over_repeats: The function that spreads repeats over threads, in order.
        host: The backend that scores.
        device: The backend that draws the training sets and solves.
        advance: The function that moves the progress bar, by 1 for each repeat.
    """

    over_repeats: Mapper
    host: Backend
    device: Backend
    advance: Advance


class Simulator:
    """A simulator holds what the repeats of one simulation share.

    Attributes:
        experiment: What is trained and tested.
        plan: The choices that hold for every repeat.
        fitter: What draws and fits the training sets.
        on_train: The scorer of the training distribution.
        on_test: The scorer of the test.
    """

    def __init__(
        self, experiment: Experiment, plan: SimulationPlan, progress: bool
    ) -> None:
        self.experiment = experiment
        self.plan = plan
        self._progress = progress
        self.fitter = Fitter(experiment, plan)
        self.on_train = WeightsScorer(experiment.train)
        self.on_test = self.on_train
        if experiment.test != experiment.train:
            self.on_test = WeightsScorer(experiment.test)

    def outcomes(self, points: Sequence[EndPoint]) -> list[Sequence[RepeatOutcome]]:
        """Return, for each end point, the outcome of each repeat."""
        by_repeat = self._each_repeat("simulating", partial(self._run, points))
        return list(zip(*by_repeat, strict=True))

    def validation_errors(self, points: Sequence[EndPoint], steps: int) -> np.ndarray:
        """Return each end point's mean error on fresh training tasks.

        It is NaN where `steps` steps of Lanczos's method fall short in any repeat.
        """
        by_repeat = self._each_repeat(
            "choosing", partial(self._validate, points, steps)
        )
        return np.mean(by_repeat, axis=0)

    def curvature_range(self) -> tuple[float, float] | None:
        """Return `Objective.curvature_range` of the first repeat."""
        if not self.fitter.basis.rank:
            return None
        with self._workers("", progress=False) as workers:
            pool = task_pool(self.experiment, self.plan.options.seed, 0)
            stages = self._stages(workers, {})
            whole, *_ = self.fitter.objectives(workers.device, 0, pool, stages)
            return whole.curvature_range()

    def _each_repeat(
        self, label: str, work: Callable[[_Workers, int], _Outcome]
    ) -> list[_Outcome]:
        """Return `work(workers, repeat)` for each repeat."""
        repeats = range(self.plan.options.repeats)
        with self._workers(label, self._progress) as workers:
            return list(workers.over_repeats(partial(work, workers), repeats))

    @contextmanager
    def _workers(self, label: str, progress: bool) -> Iterator[_Workers]:
        """Start the threads, the backends and a progress bar with this label."""
        plan = self.plan
        with ExitStack() as stack:
            bar = progress_bar(label, plan.options.repeats, progress)
            advance = stack.enter_context(bar)
            threads = stack.enter_context(threaded(plan.threads))
            host = Backend(map if plan.side_by_side else threads.map)
            device = host
            if plan.options.backend == "jax":
                device = JaxBackend()
                stack.enter_context(device.activated())
            yield _Workers(
                over_repeats=threads.map if plan.side_by_side else map,
                host=host,
                device=device,
                advance=threads.stoppable(advance),
            )

    def _stages(self, workers: _Workers, scorers: dict[str, WeightsScorer]) -> Stages:
        """Return the stages of a repeat that draws, fits, and scores by each scorer."""
        costs = dict.fromkeys(self.fitter.purposes, PATH_COSTS[self.fitter.path])
        costs["solve"] = SOLVE_COST
        for name, scorer in scorers.items():
            costs[name] = PATH_COSTS[scorer.path]
        return Stages(costs, workers.advance)

    def _run(
        self, points: Sequence[EndPoint], workers: _Workers, repeat: int
    ) -> list[RepeatOutcome]:
        """Draw one repeat's pool and training set, fit them, and score the fits."""
        seed = self.plan.options.seed
        stages = self._stages(workers, {"icl": self.on_test, "idg": self.on_train})
        pool = task_pool(self.experiment, seed, repeat)
        fits = self.fitter.fits(points, workers.device, repeat, pool, stages)
        weights = _weights_of(fits)
        icl = self.on_test.score(
            weights, workers.host, seed, repeat, None, stages.watch("icl")
        )
        idg = icl
        if pool is not None or self.on_test is not self.on_train:
            idg = self.on_train.score(
                weights, workers.host, seed, repeat, pool, stages.watch("idg")
            )
        training = [_training_losses(at_point) for at_point in fits]
        if not self.fitter.basis.rank:
            # No prompt was drawn and nothing was fitted, so any others serve as well.
            training = idg
        stages.finish()
        return list(map(RepeatOutcome, fits, icl, idg, training))

    def _validate(
        self, points: Sequence[EndPoint], steps: int, workers: _Workers, repeat: int
    ) -> np.ndarray:
        """Return one repeat's share of `validation_errors`."""
        seed = self.plan.options.seed
        stages = self._stages(workers, {"validation": self.on_train})
        pool = task_pool(self.experiment, seed, repeat)
        fits = self.fitter.fits_within(
            points, steps, workers.device, repeat, pool, stages
        )
        scores = self.on_train.validate(
            _weights_of(fits), workers.host, seed, repeat, stages.watch("validation")
        )
        errors = of_each_repeat(SQUARED_ERROR, scores)
        for index, at_point in enumerate(fits):
            if not all(fit.converged for fit in at_point):
                errors[index] = math.nan
        stages.finish()
        return errors


def _weights_of(fits: Sequence[Sequence[Fit]]) -> np.ndarray:
    """Return the weights of the fits at each end point, as one array."""
    stacks = [[fit.weights for fit in at_point] for at_point in fits]
    return np.array(stacks)


def _training_losses(fits: Sequence[Fit]) -> RepeatScores:
    return RepeatScores({SQUARED_ERROR: np.array([fit.training_loss for fit in fits])})
