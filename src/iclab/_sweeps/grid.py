"""This module crosses the points of a sweep with its methods, which gives its cells."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from iclab._experiment.axes import MAX_CELLS, Axis, TextReader, is_setting, parse_axes
from iclab._experiment.experiment import sizes_used, unset_counts
from iclab._support import checks
from iclab._support.devices import on_cpu
from iclab._support.errors import InputError
from iclab._sweeps.cells import Cell, located, reason_of
from iclab._sweeps.identity import Identity
from iclab._sweeps.method_list import MethodList, Target
from iclab._sweeps.methods.lookup import Methods
from iclab._sweeps.methods.revisions import revision
from iclab._sweeps.methods.swept import NamedValues, SweptMethod
from iclab._sweeps.points import GridPoint, check_not_mixed, grid_points, with_controls
from iclab._sweeps.recognition import Labeller, SettingProber


class SweepGrid(NamedTuple):
    """This class holds the cells of a sweep.

    Attributes:
        cells: The cells, in the order of their rows.
        varied: The keys that the sweep varies.
        unread: The options and keys that concern none of its methods.
    """

    cells: list[Cell]
    varied: list[str]
    unread: list[str]


def plan_grid(
    settings: Mapping[str, Any],
    vary: Mapping[Any, Any],
    methods: Methods,
    options: Mapping[str, Any],
    readers: Mapping[Any, TextReader] | None = None,
    control: bool = False,
) -> SweepGrid:
    """Return every cell of a sweep. The method varies fastest, and then the last key.

    A method has one cell for all the values of a key that does not concern it. The
    arguments are those of `iclab.sweep`, with `readers` as for `parse_axes`.
    """
    labeller = Labeller()
    method_list = MethodList(methods, labeller)
    checks.keywords("option", options, method_list.option_names())
    options = {name: value for name, value in options.items() if value is not None}
    axes = parse_axes(vary, method_list.variable_keys(), readers)
    control = checks.switch("control", control)
    _check_size(axes, len(method_list.methods), control)

    axis_keys = [list(axis[0]) for axis in axes.values()]
    varied = [key for keys in axis_keys for key in keys]
    method_keys = [key for key in varied if not is_setting(key)]
    check_not_mixed(settings, varied)
    points = grid_points(settings, axes.values(), labeller)
    if control:
        points = with_controls(points)
        varied.append("control")

    planner = _Planner(method_list, labeller, options, axis_keys)
    cells = planner.cells(points)
    names = dict.fromkeys([*options, *method_keys])
    unread = [name for name in names if name not in planner.read_names]
    return SweepGrid(cells=cells, varied=varied, unread=unread)


def _check_size(axes: Mapping[str, Axis], method_count: int, control: bool) -> None:
    count = math.prod(map(len, axes.values())) * method_count
    if control:
        count *= 2
    if count > MAX_CELLS:
        raise InputError(
            f"the sweep has {count:,} cells or more, over the limit of {MAX_CELLS:,}: "
            "split it, or use iclab.asymptotics.curve for the theory"
        )


@dataclass(frozen=True, kw_only=True)
class _Crossing:
    """This class holds a method at a point, with the options that it reads there.

    Attributes:
        listed: The method as the user listed it, before any parameter was varied.
        skipped: The keys of the axes that do not concern the method.
    """

    point: GridPoint
    listed: SweptMethod
    method: SweptMethod
    options: NamedValues
    skipped: list[str]


@contextmanager
def _locating_errors(point: GridPoint, listed: SweptMethod) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise located(error, point.shown, listed.name) from None


class _Planner:
    """This class makes the cells of one sweep.

    Attributes:
        read_names: The options and varied keys that some method has read so far.
    """

    def __init__(
        self,
        method_list: MethodList,
        labeller: Labeller,
        options: NamedValues,
        axis_keys: list[list[str]],
    ) -> None:
        self._method_list = method_list
        self._labeller = labeller
        self._options = options
        self._axis_keys = axis_keys
        self._method_keys = [
            key for keys in axis_keys for key in keys if not is_setting(key)
        ]
        self._prober = SettingProber()
        self._began = datetime.now(UTC).isoformat()
        self.read_names: set[str] = set()

    def cells(self, points: list[GridPoint]) -> list[Cell]:
        """Return the cells of all methods at these points, without repetitions."""
        # Every object is labelled before any is probed, since a first call may load
        # something into an object and so change its fingerprint.
        crossings = self._crossings(points)
        cells = []
        seen = set()
        with on_cpu():
            for crossing in crossings:
                with _locating_errors(crossing.point, crossing.listed):
                    cell = self._cell(crossing)
                if crossing.skipped or crossing.point.control_lengths:
                    row = (crossing.listed.label, cell.key, *cell.varied.values())
                    if row in seen:
                        continue
                    seen.add(row)
                cells.append(cell)
        return cells

    def _crossings(self, points: list[GridPoint]) -> list[_Crossing]:
        methods = self._method_list.methods
        targets = [
            self._method_list.targets(each, self._method_keys) for each in methods
        ]
        crossings = []
        for point in points:
            for listed, own_targets in zip(methods, targets, strict=True):
                with _locating_errors(point, listed):
                    crossings.append(self._crossing(point, listed, own_targets))
        return crossings

    def _crossing(
        self, point: GridPoint, listed: SweptMethod, targets: Mapping[str, Target]
    ) -> _Crossing:
        """Give a method the parameters and options that it has at a point."""
        given = dict(self._options)
        parameters = {}
        for key, target in targets.items():
            if target.is_parameter:
                parameters[target.name] = point.values[key].setting
            else:
                given[target.name] = point.values[key].setting
        method = self._method_list.with_parameters(listed, parameters)
        names = method.option_names(given)
        options = {name: given[name] for name in names if name in given}
        if method.takes_rival and "versus" in options:
            options["versus"] = self._labeller.rival(options["versus"])

        read = options.keys() & self._options.keys()
        for key, target in targets.items():
            if target.is_parameter or target.name in options:
                read.add(key)
        self.read_names |= read
        # A method that reads one key of an axis has a place on all the keys of it.
        skipped = []
        for keys in self._axis_keys:
            if not any(key in read or is_setting(key) for key in keys):
                skipped += keys
        return _Crossing(
            point=point, listed=listed, method=method, options=options, skipped=skipped
        )

    def _cell(self, crossing: _Crossing) -> Cell:
        """Return the cell of a crossing, once the user's objects in it are probed."""
        point = crossing.point
        method = crossing.method
        experiment, settings = method.settle(point.experiment, crossing.options)
        labels = point.labels
        if experiment is not point.experiment:
            # The method has chosen the counts that were left unset.
            sizes = sizes_used(experiment)
            labels = labels | {name: sizes[name] for name in ("n_prompts", "n_tasks")}
        identity = Identity(
            experiment=labels,
            unset=list(unset_counts(experiment)) if method.tells_unset_counts else [],
            method=method.name,
            kind=method.kind,
            revision=revision(method.kind),
            settings=settings | point.control_lengths,
            code=method.code,
        )

        behaviours = self._prober.behaviours(experiment, labels)
        failures = []
        for role, probe in method.probes(experiment, crossing.options).items():
            behaviour = probe()
            if behaviour.failure is not None:
                failures.append(reason_of(behaviour.failure))
            # A cell may travel to another process, which a user's error may not.
            behaviours[role] = replace(behaviour, failure=None)

        return Cell(
            experiment=experiment,
            method=method,
            options=crossing.options,
            identity=identity,
            label=method.label,
            varied=_varied_values(crossing, settings),
            sweep=self._began,
            behaviours=behaviours,
            failure=failures[0] if failures else None,
        )


def _varied_values(crossing: _Crossing, settings: NamedValues) -> NamedValues:
    """Return the values that a cell's row shows for the varied keys."""
    varied = crossing.point.shown | dict.fromkeys(crossing.skipped)
    if "versus" in settings:
        # A rival goes by its one label, however it was written.
        for key, value in varied.items():
            if key.endswith("versus") and value:
                varied[key] = settings["versus"]
    return varied
