"""What the page shows for a state of its controls."""

import json
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import iclab
from iclab._explorer.controls import CONTROLS, State, settings_of, shown_value

_SIMULATED_POINTS = 7
_REPEATS = 4
_MAX_SIMULATED_DIM = 48


def _experiment(settings: dict[str, Any]) -> iclab.Experiment:
    return iclab.Experiment.from_dict({key: value for key, value in settings.items() if key != "ridge"})


@lru_cache(maxsize=8192)
def _theory(items: tuple[tuple[str, Any], ...]) -> iclab.Theory:
    settings = dict(items)
    return iclab.theory(_experiment(settings), ridge=settings["ridge"])


def theory_at(state: State) -> iclab.Theory:
    return _theory(tuple(settings_of(state).items()))


def along_axis(state: State) -> list[State]:
    """The state at each position of the axis's slider. A logarithmic axis has no place for 0."""
    axis = state["axis"]
    return [state | {axis: value} for value in CONTROLS[axis].values if value or axis == "strength"]


def curve(state: State) -> tuple[list[float], list[iclab.Theory]]:
    points = along_axis(state)
    return [shown_value(point, state["axis"]) for point in points], list(map(theory_at, points))


def simulated(state: State) -> Iterator[tuple[float, iclab.Simulation]]:
    """A few simulations along the axis. The controls' ranges and the limits here bound their cost."""
    if state["dim"] > _MAX_SIMULATED_DIM:
        raise iclab.InputError(
            f"the page simulates up to d = {_MAX_SIMULATED_DIM}: for more, use `iclab sweep`"
        )
    points = along_axis(state)
    for point in points[:: math.ceil(len(points) / _SIMULATED_POINTS)]:
        settings = settings_of(point)
        result = iclab.simulate(_experiment(settings), ridge=settings["ridge"], repeats=_REPEATS)
        yield shown_value(point, state["axis"]), result


def command(state: State) -> str:
    flags = (f"--{key.replace('_', '-')} {value}" for key, value in settings_of(state).items())
    return " ".join(["iclab theory", *flags])


def sweep_file(state: State) -> str:
    """An experiment file: `iclab theory` gives the marked point, and `iclab sweep` the whole curve."""
    key = "kernel" if state["axis"] == "strength" else state["axis"]
    values = list(dict.fromkeys(settings_of(point)[key] for point in along_axis(state)))
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings_of(state).items()]
    if key == "kernel" and state["kernel"] != "independent":
        (parameter,) = vars(theory_at(state).experiment.train.kernel)
        key, values = f"kernel.{parameter}", [shown_value(point, "strength") for point in along_axis(state)]
    return "\n".join(["format_version = 1", *lines, "", "[vary]", f"{key} = {json.dumps(values)}"])
