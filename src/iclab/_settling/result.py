"""This module holds the result of `iclab.theory`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from iclab._experiment.experiment import ExperimentResult
from iclab._method_options import TheoryOptions
from iclab._settling.floor import Floor, settled_floor
from iclab._theory.result import FittedValue

# The floor is worked out on first use, so these are properties and not fields.
FLOOR_NAMES = ("bayes_error", "bayes_stderr", "bayes_source", "formula_bayes_error")
_HIDDEN_IF_NONE = ("icl_stderr", "idg_stderr", "bayes_stderr", "fitted")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Theory(ExperimentResult):
    """This class holds what `iclab.theory` found. An error that diverges is infinite.

    Only linear attention has a pool of tasks and a training set. For a baseline, the
    fields that describe those are None, and the kernel's numbers are the test's.

    Attributes:
        icl_error: The mean squared error on test prompts with fresh tasks.
        icl_stderr: Its standard error, if it was simulated or if the formula takes an
            integral by sampling. Otherwise it is None.
        source: Where the errors at the stated d came from, and any ridge or time that
            was chosen. It is "formula", or "simulation" if the formula was rough or had
            no solution.
        formula_icl_error: What the formula gave for `icl_error`, or None if it had no
            solution.
        idg_error: The error on training prompts with tasks from the pool.
        idg_stderr: Its standard error, if it was simulated.
        training_loss: The mean squared error on the training prompts themselves.
        asymptotic_icl_error: The limit of `icl_error` as d → ∞ at fixed α, κ and τ,
            where that is known.
        asymptotic_idg_error: The limit of `idg_error`.
        scalar_error: The part of the limit's ICL error that sees only the trace of the
            test's task covariance C′.
        alignment_error: The rest, e_align, which depends on how C′ lies against the
            task covariance C of training.
        query_gain: The ICL error with both queries made independent, minus the actual
            one.
        effective_length: The number of independent tokens that a training context is
            worth to this predictor. For linear attention it is ℓ² (c + ρ)/Tr(KY).
        fitted: The numbers that a baseline chose on the training distribution, by name.
        k0: The sum k·k, where k holds the query's correlations with the context. Like
            the next three, it describes the training prompts.
        k1: The form kᵀKk, where K holds the correlations within the context.
        k2: The mean squared eigenvalue of K, which is Tr(K²)/ℓ.
        concentration: The ratio Tr(K⁴)/Tr(K²)², which the formulas need to be small.
        ridge: The penalty λ that was given or chosen.
        training_time: The time of gradient flow that was given or chosen, or None if
            the fit has converged.
        finite_size: Whether the errors are for the stated d, and not for the limit.
        predictor: The predictor whose errors these are.
    """

    icl_error: float
    icl_stderr: float | None = None
    source: str
    formula_icl_error: float | None
    idg_error: float | None = None
    idg_stderr: float | None = None
    training_loss: float | None = None
    asymptotic_icl_error: float | None
    asymptotic_idg_error: float | None = None
    scalar_error: float | None = None
    alignment_error: float | None = None
    query_gain: float | None
    effective_length: float | None
    fitted: Mapping[str, FittedValue] | None = None
    k0: float
    k1: float
    k2: float
    concentration: float
    ridge: float | None = None
    training_time: float | None = None
    finite_size: bool
    predictor: str = "attention"
    _options: TheoryOptions = field(repr=False)

    @cached_property
    def _floor(self) -> Floor:
        return settled_floor(self.experiment, self._options)

    @property
    def bayes_error(self) -> float | None:
        """The ICL error of the posterior mean, which no predictor beats.

        It follows `finite_size`, and it is simulated where its own formula is rough.
        It is None for nonlinear tasks, where it would take long, and where its formula
        is rough under `formula_only`.
        """
        return self._floor.error

    @property
    def bayes_stderr(self) -> float | None:
        """The standard error of `bayes_error`, if that was simulated."""
        return self._floor.stderr

    @property
    def bayes_source(self) -> str | None:
        """Where `bayes_error` came from, which is "formula" or "simulation"."""
        return self._floor.source

    @property
    def formula_bayes_error(self) -> float | None:
        """What the formula gave for `bayes_error`, however rough it is."""
        return self._floor.formula_error

    def _shown(self) -> dict[str, object]:
        shown: dict[str, object] = {}
        for name, value in super()._shown().items():
            if name == "asymptotic_icl_error":
                shown |= {each: getattr(self, each) for each in FLOOR_NAMES}
            shown[name] = value
        for name in _HIDDEN_IF_NONE:
            if shown[name] is None:
                del shown[name]
        return shown
