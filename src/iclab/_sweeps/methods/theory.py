"""These are the three methods that call `iclab.theory`.

The subject of each is a baseline, or None for linear attention.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar, Self

import iclab
from iclab._experiment.experiment import Experiment
from iclab._method_options import TheoryOptions
from iclab._support.errors import InputError
from iclab._sweeps.methods.comparison import resolved
from iclab._sweeps.methods.parameters import with_changed_parameters
from iclab._sweeps.methods.swept import (
    GivenValues,
    NamedValues,
    SweptMethod,
    fit_settings,
    shown_fields,
    swept_options,
)

if TYPE_CHECKING:
    from iclab.baselines import Baseline


class TheoryMethod(SweptMethod):
    """This is the theory for the stated d, settled by simulation where it is rough."""

    kind = "theory"
    # These options of `iclab.theory` tell the three methods apart.
    fixed_options: ClassVar[NamedValues] = {"finite_size": True, "formula_only": False}
    # A settled point takes about a second, and a pack is stored only once it is done.
    most_cells_per_job = 25

    @classmethod
    def of(cls, predictor: "str | Baseline" = "attention") -> Self:
        """Return this theory of a predictor, given by its name or as a baseline."""
        from iclab._theory.theory import checked_options

        options: Any = {"predictor": predictor}  # Its declared type is only text.
        label = checked_options(options).predictor
        if label == "attention":
            return cls(name=cls.kind)
        return cls(name=f"{cls.kind}:{label}", subject=resolved(label).source)

    def _arguments(self, options: GivenValues) -> NamedValues:
        predictor = "attention" if self.subject is None else self.subject
        return {**self.fixed_options, "predictor": predictor, **options}

    def run(self, experiment: Experiment, /, **options: Any) -> "iclab.Theory":
        return iclab.theory(experiment, **self._arguments(options))

    def check(self, experiment: Experiment, /, **options: Any) -> None:
        from iclab._theory.theory import check_theory

        check_theory(experiment, **self._arguments(options))

    def option_names(self, given: Collection[str]) -> Collection[str]:
        unread = set(self.fixed_options)
        if self.fixed_options["formula_only"]:
            unread.add("seed")
        names = swept_options(TheoryOptions)
        if self.subject is not None:
            # The other options describe the pretraining of attention.
            names = ("seed",)
        return [name for name in names if name not in unread]

    def parameters(self) -> NamedValues:
        return super().parameters() | {"predictor": ""}

    def with_parameters(self, values: GivenValues) -> SweptMethod:
        """Change the predictor first, and then the parameters of that predictor."""
        changes = dict(values)
        method = self
        if "predictor" in changes:
            method = self.of(changes.pop("predictor"))
        lacking = changes.keys() - method.parameters().keys()
        if lacking:
            raise InputError(
                f"{method.name} has no {min(lacking)}: "
                "vary its predictor in another sweep"
            )
        if not changes:
            return method
        return self.of(with_changed_parameters(method.subject, changes))

    def settle(
        self, experiment: Experiment, options: GivenValues
    ) -> tuple[Experiment, NamedValues]:
        return experiment, fit_settings(TheoryOptions, options, self.option_names(()))

    def result_columns(self) -> Collection[str]:
        from iclab._settling.result import FLOOR_NAMES

        return [*shown_fields(iclab.Theory), *FLOOR_NAMES]


class FiniteSizeMethod(TheoryMethod):
    """This is the formula for the stated d. It never simulates."""

    kind = "finite-size"
    fixed_options: ClassVar[NamedValues] = {"finite_size": True, "formula_only": True}
    # A formula takes milliseconds, so a full pack takes about a second.
    most_cells_per_job = 250


class AsymptoticMethod(FiniteSizeMethod):
    """This is the formula's limit as d → ∞. It never simulates."""

    kind = "asymptotic"
    fixed_options: ClassVar[NamedValues] = {"finite_size": False, "formula_only": True}


THEORIES = {
    method.kind: method for method in (AsymptoticMethod, TheoryMethod, FiniteSizeMethod)
}
