"""This is the method that calls `iclab.evaluate`."""

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from iclab._experiment.experiment import Experiment, with_test
from iclab._method_options import EvaluationOptions
from iclab._sweeps.methods.comparison import (
    COMPARISONS,
    ComparableMethod,
    check_positions,
    check_predictors,
    evaluated,
    pretrained_defaults,
    probe_predictor,
    resolved,
)
from iclab._sweeps.methods.floor import with_floor
from iclab._sweeps.methods.parameters import with_changed_parameters
from iclab._sweeps.methods.swept import (
    GivenValues,
    NamedValues,
    Probe,
    SweptMethod,
    checked_values,
    swept_options,
)

if TYPE_CHECKING:
    from iclab._predictors.resolve import PredictorLike
    from iclab._sweeps.cells import Cell


class PredictorMethod(ComparableMethod):
    """This method scores a predictor, which is its subject.

    It gives the IDG error too, unless the user declines that, the predictor does not
    cover the training prompts, or the predictor is pretrained and therefore slow.
    """

    kind = "evaluate"

    @classmethod
    def of(cls, predictor: "PredictorLike") -> Self:
        """Return the method for anything that `evaluate` takes as a predictor."""
        named = resolved(predictor)
        subject = named.source if isinstance(predictor, str) else predictor
        return cls(name=named.label, subject=subject)

    def _with_defaults(self, options: GivenValues) -> NamedValues:
        fewer_prompts = pretrained_defaults(options, self.subject)
        if not fewer_prompts:
            return dict(options)
        return {**fewer_prompts, "in_distribution": False, **options}

    def run(self, experiment: Experiment, /, **options: Any) -> NamedValues:
        options = self._with_defaults(options)
        if options.get("test_prompts") == EvaluationOptions.test_prompts:
            # A cell is the same whether or not it states the default, which lets
            # prompts with many queries stop early.
            del options["test_prompts"]
        return evaluated(experiment, self.subject, **options)

    def result_of(self, cell: "Cell", shared: None) -> object:
        result = self.run(cell.experiment, **cell.options)
        return with_floor(result, cell.experiment, cell.identity["settings"]["seed"])

    def check(self, experiment: Experiment, /, **options: Any) -> None:
        predictors = [self.subject, options.pop("versus", None)]
        chosen = EvaluationOptions.of(options)
        check_positions(experiment, options)
        check_predictors(experiment, predictors, chosen.seed)
        if chosen.in_distribution:
            on_training = with_test(experiment, experiment.train)
            check_predictors(on_training, predictors, chosen.seed)

    def option_names(self, given: Collection[str]) -> Collection[str]:
        return (*swept_options(EvaluationOptions), *COMPARISONS)

    def with_parameters(self, values: GivenValues) -> SweptMethod:
        return self.of(with_changed_parameters(self.subject, values))

    def _evaluation_settings(self, options: GivenValues) -> NamedValues:
        given = {"in_distribution": True, **self._with_defaults(options)}
        names = swept_options(EvaluationOptions)
        return checked_values(EvaluationOptions, given, names)

    def settle(
        self, experiment: Experiment, options: GivenValues
    ) -> tuple[Experiment, NamedValues]:
        settings = self._evaluation_settings(options)
        # The IDG error changes no other number, so a cell is the same without it.
        del settings["in_distribution"]
        return experiment, settings | self.comparison_settings(options)

    def needed_columns(self, options: GivenValues) -> tuple[str, ...]:
        if self._evaluation_settings(options)["in_distribution"]:
            return ("idg_error",)
        return ()

    @property
    def has_users_subject(self) -> bool:
        return not resolved(self.subject).is_built_in

    def probes(self, experiment: Experiment, options: GivenValues) -> dict[str, Probe]:
        found = super().probes(experiment, options)
        if self.has_users_subject:
            found["method"] = partial(
                probe_predictor, self.subject, experiment, options
            )
        return found

    def weight_digests(self, options: GivenValues) -> NamedValues:
        digests = super().weight_digests(options)
        digest = resolved(self.subject).weights
        if digest:
            digests["weights"] = digest
        return digests
