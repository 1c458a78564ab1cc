"""This module scores a seed's checkpoints on new prompts."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from iclab._experiment.batches import Prompts
from iclab._experiment.labelling import Pool, task_pool
from iclab._experiment.prompts import PromptDistribution
from iclab._experiment.streams import prompt_blocks, regrouped
from iclab._predictors.prediction import Prediction
from iclab._predictors.scoring import Scorer
from iclab._predictors.size_shares import shares_by_size
from iclab._support.errors import DivergenceError
from iclab._support.progress import Advance
from iclab._training.architectures.base import Architecture
from iclab._training.inputs import QueryBatch
from iclab._training.plan import RunPlan
from iclab._training.state import SeedState


class CheckpointScores(NamedTuple):
    """These are the scores of one seed on one kind of prompts.

    Attributes:
        selected: Every score of the selected checkpoint.
        last_error: The error of the last checkpoint. It is infinite if that overflows.
    """

    selected: Scorer
    last_error: float


class SeedScores(NamedTuple):
    """These are a seed's scores on test prompts, and on new prompts of its pool."""

    icl: CheckpointScores
    idg: CheckpointScores


def score_seed(
    plan: RunPlan,
    state: SeedState,
    repeat: int,
    known_idg: CheckpointScores | None,
    advance: Advance,
) -> SeedScores:
    """Score a finished seed. Its scores on the pool may be known already."""
    experiment = plan.experiment
    tester = _SeedTester(plan, state, repeat, advance)
    icl_scorer = Scorer(experiment.test, by_component=plan.options.by_component)
    idg_scorer = Scorer(experiment.train, in_distribution=True)

    if known_idg is None and tests_as_it_trains(plan) and not plan.has_pool:
        # Test prompts are then new training prompts too.
        last_error = tester.test([icl_scorer, idg_scorer])
        return SeedScores(
            icl=CheckpointScores(icl_scorer, last_error),
            idg=CheckpointScores(idg_scorer, last_error),
        )
    icl = CheckpointScores(icl_scorer, tester.test([icl_scorer]))
    if known_idg is not None:
        return SeedScores(icl, known_idg)
    return SeedScores(
        icl, CheckpointScores(idg_scorer, tester.test_on_pool(idg_scorer))
    )


def tests_as_it_trains(plan: RunPlan) -> bool:
    """Say whether the test has the distribution and the loops of training."""
    has_same_loops = plan.tested.loops == plan.architecture.loops
    return has_same_loops and plan.experiment.test == plan.experiment.train


class _SeedTester:
    """This class feeds scorers with the predictions of one seed's selected checkpoint.

    Its methods return the error of the last checkpoint on the same prompts.
    """

    def __init__(
        self, plan: RunPlan, state: SeedState, repeat: int, advance: Advance
    ) -> None:
        self._plan = plan
        self._repeat = repeat
        self._advance = advance
        self._selected = state.chosen(plan.options.select)
        self._last = state.chosen("last")

    def test(self, scorers: Sequence[Scorer]) -> float:
        """Score on test prompts."""
        plan = self._plan
        return self._score(scorers, plan.tested, plan.experiment.test, "test", None)

    def test_on_pool(self, scorer: Scorer) -> float:
        """Score on new training prompts, with the seed's own tasks."""
        plan = self._plan
        pool = task_pool(plan.experiment, plan.options.seed, self._repeat)
        return self._score(
            [scorer], plan.architecture, plan.experiment.train, "idg", pool
        )

    def _score(
        self,
        scorers: Sequence[Scorer],
        architecture: Architecture,
        prompts: PromptDistribution,
        purpose: str,
        pool: Pool | None,
    ) -> float:
        """Score both checkpoints on the prompts of the stream that `purpose` names."""
        from iclab._training import predicting

        last_scorer = Scorer(prompts)
        last_overflows = False
        for batch, component in self._batches(architecture, prompts, purpose, pool):
            reader = architecture.for_dim(batch.x.shape[-1])
            inputs = QueryBatch(batch.x, batch.y, batch.x_query)
            prediction = predicting.predictions(reader, self._selected.weights, inputs)
            self._check_finite(prediction)
            for scorer in scorers:
                scorer.add(prediction, batch.y_query, component=component)

            last_means = prediction.mean
            if self._last.step != self._selected.step:
                last_means = predicting.labels(reader, self._last.weights, inputs)
            if np.isfinite(last_means).all():
                last = Prediction(last_means)
                last_scorer.add(last, batch.y_query, component=component)
            else:
                last_overflows = True
            self._advance(len(batch.y) / self._plan.options.batch_size)
        return math.inf if last_overflows else last_scorer.overall().mean

    def _batches(
        self,
        architecture: Architecture,
        prompts: PromptDistribution,
        purpose: str,
        pool: Pool | None,
    ) -> Iterator[tuple[Prompts, np.ndarray]]:
        """Yield batches of one size, each with the components of its prompts."""
        from iclab._training import predicting

        seed = self._plan.options.seed
        count = self._plan.options.test_prompts
        for share in shares_by_size(prompts, count, seed, purpose, self._repeat):
            sized = share.group.prompts
            blocks = prompt_blocks(
                sized,
                share.n_prompts,
                seed,
                share.purpose,
                self._repeat,
                pool=pool,
                dtype=np.float32,
            )
            reader = architecture.for_dim(sized.dim)
            rows = predicting.prompts_a_call(reader, sized.context_length)
            for batch in regrouped(blocks, rows):
                yield batch, share.group.indices[batch.component]

    def _check_finite(self, prediction: Prediction) -> None:
        arrays = prediction.arrays().values()
        if not all(np.isfinite(array).all() for array in arrays):
            raise DivergenceError(
                f"the predictions of seed {self._repeat} overflow on some test "
                f"prompts: {', or '.join(self._overflow_remedies())}"
            )

    def _overflow_remedies(self) -> list[str]:
        """Return the remedies that fit the run, with the most direct one first."""
        plan = self._plan
        remedies = []
        if plan.tested.loops > plan.architecture.loops:
            remedies.append("lower --test-loops")
        if plan.experiment.test != plan.experiment.train:
            remedies.append("test on prompts closer in size to those of training")
        if plan.lacks_layer_norm:
            remedies.append("add --layer-norm")
        return [*remedies, "use fewer layers"]
