"""This is the method that calls `iclab.train`.

The package `_training` is slow to load, so each function imports what it needs.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import iclab
from iclab._experiment.experiment import Experiment
from iclab._experiment.probing import Behaviour
from iclab._method_options import TrainingOptions
from iclab._support import checks
from iclab._support.records import plain
from iclab._sweeps.methods.base import FittedMethod
from iclab._sweeps.methods.comparison import (
    COMPARISONS,
    ComparableMethod,
    check_positions,
    check_predictors,
    pretrained_defaults,
    with_comparison,
)
from iclab._sweeps.methods.parameters import with_changed_parameters
from iclab._sweeps.methods.swept import (
    FolderUse,
    GivenValues,
    NamedValues,
    Probe,
    SweptMethod,
    columns_of,
    shown_fields,
    swept_options,
    without_test,
)

if TYPE_CHECKING:
    from iclab._sweeps.cells import Cell
    from iclab.models import Model

# `Training.score` takes these options, so another value needs no training.
_RESCORING_OPTIONS = ("select", "test_prompts", "test_loops")


class ScoredRun(NamedTuple):
    """This class holds a run, and the number of prompts that it was scored on."""

    run: "iclab.Training"
    test_prompts: int


class TrainingMethod(ComparableMethod, FittedMethod):
    """This method trains a model, which is its subject."""

    kind = "train"
    scoring_settings = (*_RESCORING_OPTIONS, "versus_weights", *COMPARISONS)
    # A network is small for the time that it takes to train.
    folder_use = FolderUse.ALWAYS

    @classmethod
    def of(cls, model: "Model") -> Self:
        """Return the method for anything that `train` takes as a model."""
        from iclab._training.for_sweeps import model_label

        label = model_label(model)
        return cls(name=label, subject=label if isinstance(model, str) else model)

    def fit(
        self, experiment: Experiment, /, folder: Path | None = None, **options: Any
    ) -> ScoredRun:
        """Train the model. A run in the folder is resumed, or only loaded."""
        given = _training_options(options)
        # The cells that share this fit may differ in their loops.
        given.pop("test_loops", None)
        # Unless it is stated, a saved run would take its own number of test prompts.
        test_prompts = self.settle(experiment, options)[1]["test_prompts"]
        given["test_prompts"] = test_prompts
        if folder is not None:
            # A saved run includes its test, so it gets one that all cells agree on.
            experiment = without_test(experiment)
            if (folder / "model.json").exists():
                # The folder goes on standing for the checkpoint that it was made for.
                given.pop("select", None)
        run = iclab.train(experiment, self.subject, out=folder, **given)
        return ScoredRun(run, test_prompts)

    def score(
        self, fitted: ScoredRun, experiment: Experiment, /, **options: Any
    ) -> "iclab.Training | NamedValues":
        """Return the errors of the run on the test, with any comparison."""
        _, settings = self.settle(experiment, options)
        run = fitted.run
        is_scored_as_wanted = (
            run.experiment == experiment
            and run.select == settings["select"]
            and fitted.test_prompts == settings["test_prompts"]
            and not settings["test_loops"]
        )
        if not is_scored_as_wanted:
            rescoring = {name: settings[name] for name in _RESCORING_OPTIONS}
            run = run.score(experiment.test, **rescoring)
        return with_comparison(
            run, options, test_prompts=settings["test_prompts"], seed=settings["seed"]
        )

    def check(self, experiment: Experiment, /, **options: Any) -> None:
        from iclab._training.for_sweeps import check_training

        check_training(experiment, self.subject, **_training_options(options))
        check_positions(experiment, options)
        seed = checks.seed(options.get("seed", 0))
        check_predictors(experiment, [options.get("versus")], seed)

    def option_names(self, given: Collection[str]) -> Collection[str]:
        from iclab._training.for_sweeps import SHAPE_OPTIONS

        names = [*swept_options(TrainingOptions), *COMPARISONS]
        if self.has_users_subject:
            # A stack or a module holds its own shape.
            return [name for name in names if name not in SHAPE_OPTIONS]
        return names

    def with_parameters(self, values: GivenValues) -> SweptMethod:
        return self.of(with_changed_parameters(self.subject, values))

    def settle(
        self, experiment: Experiment, options: GivenValues
    ) -> tuple[Experiment, NamedValues]:
        from iclab._training.for_sweeps import settled

        given = _training_options({**pretrained_defaults(options), **options})
        experiment, values = settled(experiment, self.subject, given)
        names = [name for name in self.option_names(()) if name not in COMPARISONS]
        settings = {name: values[name] for name in names if name in values}
        return experiment, settings | self.comparison_settings(options)

    @property
    def has_users_subject(self) -> bool:
        return not isinstance(self.subject, str)

    def subject_fingerprint(self) -> str:
        from iclab._training.for_sweeps import model_fingerprint

        return model_fingerprint(self.subject)

    def probes(self, experiment: Experiment, options: GivenValues) -> dict[str, Probe]:
        found = super().probes(experiment, options)
        if self.has_users_subject:
            given = _training_options(options)
            found["method"] = partial(_probe_model, experiment, self.subject, given)
        return found

    def shared_work(self, cells: Sequence["Cell"], folder: Path | None) -> object:
        from iclab._training.for_sweeps import start_jax

        start_jax()
        first = cells[0]
        experiment = first.experiment
        if any(cell.experiment.test != experiment.test for cell in cells):
            # Training ends by scoring its test. If the model diverged on the first
            # cell's test, the run would be lost to the other cells too.
            experiment = without_test(experiment)
        return self.fit(experiment, folder, **first.options)

    def result_of(self, cell: "Cell", shared: ScoredRun) -> object:
        result = self.score(shared, cell.experiment, **cell.options)
        curves = _curves_of_run(shared.run, cell.experiment)
        return columns_of(result) | {"curves": curves}

    def result_columns(self) -> list[str]:
        from iclab._training.result import COST_NAMES

        fields = shown_fields(iclab.Training)
        return [*fields, *COST_NAMES, *super().result_columns()]


def _curves_of_run(run: "iclab.Training", experiment: Experiment) -> NamedValues:
    """Return the column `curves` of the cell that has this run and experiment."""
    curves = {
        "step": run.curve_steps,
        "tokens_seen": run.curve_tokens_seen,
        "flops": run.curve_flops,
        "training_loss": run.training_losses,
        "validation_error": run.validation_errors,
        "pool_validation_error": run.pool_validation_errors,
        "shifted_test": experiment.test != experiment.train,
    }
    return plain(curves)


def _probe_model(
    experiment: Experiment, model: "Model", options: NamedValues
) -> Behaviour:
    """Return what the user's blocks or module do on fixed inputs."""
    from iclab._training.for_sweeps import model_behaviour

    # These inputs are not the cell's own, so a failure is left for training to report.
    return replace(model_behaviour(experiment, model, options), failure=None)


def _training_options(options: GivenValues) -> NamedValues:
    return {name: value for name, value in options.items() if name not in COMPARISONS}
