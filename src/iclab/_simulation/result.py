"""This module sums up the repeats of a simulation, and holds its result.

The extrapolation follows "Endless prompts" in docs/simulator.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import with_test
from iclab._experiment.prompts import PromptDistribution
from iclab._predictors.base import Provenance
from iclab._predictors.reports import Report, ScoredResult, result_fields
from iclab._predictors.scores import SQUARED_ERROR, Score
from iclab._predictors.tally import DOMINANT_SHARE, HEAVY_TAILS
from iclab._simulation.backends import Backend
from iclab._simulation.repeat import RepeatScores, WeightsScorer
from iclab._simulation.risk import ReducedModel
from iclab._support.caveats import Caveat
from iclab._support.records import Tidy, mean_and_stderr
from iclab._support.threads import core_count, threaded

LONG_EXTRAPOLATION = Caveat(
    "long-extrapolation",
    "A simulated error at τ = ∞ is far from that of the prompts drawn.",
    "Compare with a few large values of `--tau`.",
)

# An extrapolation is long if its step exceeds this share of the error, by this many
# standard errors. A step below the last constant is rounding.
_LONG_STEP_SHARE = 0.15
_LONG_STEP_STDERRS = 2
_ROUNDING = 1e-12


class RepeatSummary(NamedTuple):
    """This class sums up all repeats, on the test prompts or in distribution.

    Attributes:
        report: The mean of each score over the repeats, and its standard error.
        errors: The squared error of each repeat.
        warnings: Why that error may not be trusted.
    """

    report: Report
    errors: np.ndarray
    warnings: tuple[str, ...]

    @classmethod
    def of(
        cls, repeats: Sequence[RepeatScores], in_distribution: bool = False
    ) -> "RepeatSummary":
        """Return the summary, under the keys of the ICL error or of the IDG error."""
        report: Report = {}
        for score in repeats[0].means:
            keys = score.keys.idg if in_distribution else score.keys.overall
            mean, stderr = mean_and_stderr(of_each_repeat(score, repeats))
            report[keys.mean] = mean
            report[keys.stderr] = stderr
        subject = "IDG error" if in_distribution else "ICL error"
        warnings = _extrapolation_warnings(subject, repeats)
        warnings += _heavy_tail_warnings(subject, repeats)
        return cls(report, of_each_repeat(SQUARED_ERROR, repeats), tuple(warnings))


def _excesses(means: np.ndarray) -> np.ndarray:
    """Return by how much the fits to each repeat's halves exceed the fit to the whole.

    `means` has a row for each repeat, with the whole first. An excess falls as 1/n, so
    this is also the excess of the whole over the fit to endless prompts.
    """
    return means[:, 1:].mean(axis=1) - means[:, 0]


def of_each_repeat(score: Score, repeats: Sequence[RepeatScores]) -> np.ndarray:
    """Return each repeat's score, extrapolated if its halves were fitted too."""
    means = np.array([repeat.means[score] for repeat in repeats])
    if means.shape[1] == 1:
        return means[:, 0]
    return np.clip(means[:, 0] - _excesses(means), score.lowest, score.highest)


def _extrapolation_warnings(subject: str, repeats: Sequence[RepeatScores]) -> list[str]:
    """Return a warning if the error is extrapolated too far to be trusted."""
    errors = np.array([repeat.means[SQUARED_ERROR] for repeat in repeats])
    if errors.shape[1] == 1:
        return []
    fitted = errors[:, 0].mean()
    excess, stderr = mean_and_stderr(_excesses(errors))
    least_step = abs(excess)
    if stderr is not None:
        least_step -= _LONG_STEP_STDERRS * stderr
    if not least_step > _LONG_STEP_SHARE * fitted > _ROUNDING:
        return []
    text = (
        f"the {subject} for endless prompts is extrapolated from {fitted:.3g}, too far "
        "to be trusted: compare it with the errors at a few large values of --tau"
    )
    return [LONG_EXTRAPOLATION(text)]


def _heavy_tail_warnings(subject: str, repeats: Sequence[RepeatScores]) -> list[str]:
    """Return a warning if one sampled prompt dominates the error of all repeats."""
    largest = max(repeat.largest_loss for repeat in repeats)
    total = sum(repeat.total_loss for repeat in repeats)
    if not largest > DOMINANT_SHARE * total:
        return []
    text = (
        f"one test prompt makes up {largest / total:.0%} of the {subject}: the losses "
        "have heavy tails, so the error may be far larger, or infinite, and its "
        "standard error is unreliable. Raise --repeats to see whether it settles"
    )
    return [HEAVY_TAILS(text)]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Simulation(ScoredResult):
    """This class holds the errors of reduced models, fitted on independent sets.

    A path is "exact" (in closed form), "statistics" (sampled without tokens) or
    "tokens". For `sign` tasks the result also has `accuracy` and `idg_accuracy`, with
    `accuracy_stderr` and `idg_accuracy_stderr`.

    `to_frame` gives the "summary" or the "repeats".

    Attributes:
        icl_error: The mean over repeats of the error on test prompts with fresh tasks.
        icl_stderr: Its standard error, from training sets and sampled tests alike. It
            is None for one repeat.
        idg_error: The same mean on training prompts with tasks from the repeat's pool.
        idg_stderr: Its standard error.
        training_loss: The mean over repeats of the squared error on the training
            prompts themselves, without the penalty. It is None in a stored simulation
            that did not record it.
        training_loss_stderr: Its standard error.
        fit_path: How the training loss was found. It is exact for endless prompts only.
        icl_path: How the ICL error of a fit was found.
        idg_path: How the IDG error of a fit was found.
        extrapolated: Whether the errors for endless prompts are extrapolated from fits
            to finitely many. The `weights` are those fits, whose own errors are a few
            per cent higher.
        converged: Whether every solve reached its tolerance.
        residual: The largest relative residual of a solve.
        iterations: The most passes over its prompts that a solve took.
        solver: "primal", "dual", "direct", "population" or "lanczos". It lists several
            if the repeats differed.
        ridge: The ridge λ that was given or chosen.
        training_time: The time that was given or chosen, at which the gradient flow
            stopped. It is None if the fits were trained until they converged.
        repeats: The number of training sets.
        seed: The seed that was used.
        backend: The array library that was used.
        icl_errors: The ICL error of each repeat.
        idg_errors: The IDG error of each repeat.
        weights: The fitted Γ of each repeat, of shape (repeats, d, d + 1).
        components: This is None. To score a mixture's components one by one, pass each
            to `score`.
    """

    icl_error: float
    icl_stderr: float | None
    idg_error: float
    idg_stderr: float | None
    training_loss: float | None = None
    training_loss_stderr: float | None = None
    fit_path: str = "statistics"
    icl_path: str = "exact"
    idg_path: str = "exact"
    extrapolated: bool = False
    converged: bool
    residual: float
    iterations: int
    solver: str
    ridge: float
    training_time: float | None = None
    repeats: int
    seed: int
    backend: str
    icl_errors: np.ndarray = field(repr=False)
    idg_errors: np.ndarray = field(repr=False)
    weights: np.ndarray = field(repr=False)
    # These are the fits to each half, of shape (repeats, 2, d, d + 1).
    _half_weights: np.ndarray | None = field(default=None, repr=False)
    # These warnings concern the test alone, and are the last of `warnings`.
    _test_warnings: tuple[str, ...] = field(default=(), repr=False)

    @property
    def models(self) -> tuple[ReducedModel, ...]:
        """These are the fits of the repeats, as predictors."""
        models = []
        for repeat, weights in enumerate(self.weights):
            model = ReducedModel(weights)
            model._provenance = Provenance(
                label=repr(model),
                experiment=self.experiment,
                seed=self.seed,
                repeat=repeat,
            )
            models.append(model)
        return tuple(models)

    def _frames(self) -> dict[str, Tidy]:
        repeats = {
            "repeat": range(self.repeats),
            "icl_error": self.icl_errors,
            "idg_error": self.idg_errors,
        }
        return {**super()._frames(), "repeats": repeats}

    def score(self, test: PromptDistribution) -> "Simulation":
        """Return the result of the same fits on another test, without solving again."""
        experiment = with_test(self.experiment, test)
        # An error for endless prompts is extrapolated from the errors of the fit to the
        # whole and of the fits to its halves, so all three meet the new test.
        stacks = self.weights[:, None]
        if self._half_weights is not None:
            stacks = np.concatenate([stacks, self._half_weights], axis=1)
        scorer = WeightsScorer(test)
        n_threads = 1 if scorer.path == "exact" else core_count()
        with threaded(n_threads) as threads:
            backend = Backend(threads.map)
            repeats = [
                scorer.score(stack[None], backend, self.seed, repeat)[0]
                for repeat, stack in enumerate(stacks)
            ]
        icl = RepeatSummary.of(repeats)
        # The old test's warnings stand last, and the new test's take their place.
        n_lasting = len(self.warnings) - len(self._test_warnings)
        return replace(
            self,
            experiment=experiment,
            **result_fields(icl.report | self._in_distribution_report()),
            icl_errors=icl.errors,
            icl_path=scorer.path,
            warnings=self.warnings[:n_lasting] + icl.warnings,
            _test_warnings=icl.warnings,
        )
