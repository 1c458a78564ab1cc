"""This is the method that calls `iclab.simulate`."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import iclab
from iclab._experiment.experiment import Experiment
from iclab._method_options import EvaluationOptions, SimulationOptions
from iclab._sweeps import simulation_files
from iclab._sweeps.methods.base import FittedMethod
from iclab._sweeps.methods.comparison import (
    COMPARISONS,
    ComparableMethod,
    check_positions,
    check_predictors,
    pretrained_defaults,
    with_comparison,
)
from iclab._sweeps.methods.floor import with_floor
from iclab._sweeps.methods.swept import (
    FolderUse,
    GivenValues,
    NamedValues,
    checked_values,
    fit_settings,
    shown_fields,
    swept_options,
    without_test,
)

if TYPE_CHECKING:
    from iclab._sweeps.cells import Cell


class SimulationMethod(ComparableMethod, FittedMethod):
    """This method fits the reduced model.

    In a comparison, its repeats divide the test prompts among them.
    """

    kind = "simulate"
    scoring_settings = ("test_prompts", "versus_weights", *COMPARISONS)
    folder_use = FolderUse.TO_KEEP
    joint_settings = ("ridge", "training_time")

    def fit(
        self, experiment: Experiment, /, folder: Path | None = None, **options: Any
    ) -> "iclab.Simulation":
        """Return a simulation, which is loaded from the folder or else saved there."""
        settings = _simulation_settings(options)
        if folder is None:
            return iclab.simulate(experiment, **settings)
        if simulation_files.is_saved(folder):
            return simulation_files.load(folder, without_test(experiment))
        simulation = iclab.simulate(without_test(experiment), **settings)
        simulation_files.save(simulation, folder)
        return simulation

    def score(
        self, fitted: "iclab.Simulation", experiment: Experiment, /, **options: Any
    ) -> "iclab.Simulation | NamedValues":
        """Return the errors of the fits on the test, with any comparison."""
        simulation = fitted
        if fitted.experiment != experiment:
            simulation = fitted.score(experiment.test)
        prompts_per_repeat = math.ceil(_test_prompts(options) / simulation.repeats)
        return with_comparison(
            simulation, options, test_prompts=prompts_per_repeat, seed=simulation.seed
        )

    def check(self, experiment: Experiment, /, **options: Any) -> None:
        from iclab._simulation.plan import plan_simulation

        settings = _simulation_settings(options)
        plan_simulation(experiment, **settings)
        check_positions(experiment, options)
        check_predictors(experiment, [options.get("versus")], settings["seed"])

    def option_names(self, given: Collection[str]) -> Collection[str]:
        names = [*swept_options(SimulationOptions), *COMPARISONS]
        if any(name in given for name in COMPARISONS):
            names.append("test_prompts")
        return names

    def settle(
        self, experiment: Experiment, options: GivenValues
    ) -> tuple[Experiment, NamedValues]:
        comparison = self.comparison_settings(options)
        if comparison:
            comparison["test_prompts"] = _test_prompts(options)
        return experiment, _simulation_settings(options) | comparison

    def shared_work(self, cells: Sequence["Cell"], folder: Path | None) -> object:
        # A simulation scores its own experiment's test, which the first cell needs.
        return self.fit(cells[0].experiment, folder, **cells[0].options)

    def joint_work(self, cells: Sequence["Cell"], is_kept: bool) -> Sequence[object]:
        from iclab._simulation.simulate import simulate_along

        experiment = cells[0].experiment
        if is_kept:
            experiment = without_test(experiment)
        axis = [_simulation_settings(cell.options) for cell in cells]
        return simulate_along(experiment, axis)

    def keep_work(self, product: "iclab.Simulation", folder: Path) -> None:
        simulation_files.save(product, folder)

    def result_of(self, cell: "Cell", shared: "iclab.Simulation") -> object:
        result = self.score(shared, cell.experiment, **cell.options)
        return with_floor(result, cell.experiment, shared.seed)

    def result_columns(self) -> list[str]:
        return [*shown_fields(iclab.Simulation), *super().result_columns()]


def _simulation_settings(options: GivenValues) -> NamedValues:
    return fit_settings(SimulationOptions, options, swept_options(SimulationOptions))


def _test_prompts(options: GivenValues) -> int:
    """Return the number of prompts in a comparison, over all repeats."""
    defaults = pretrained_defaults(options) if "versus" in options else {}
    given = {**defaults, **options}
    return checked_values(EvaluationOptions, given, ["test_prompts"])["test_prompts"]
