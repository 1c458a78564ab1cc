"""The page's controls, its presets, and the settings that they stand for."""

from typing import Any, NamedTuple

import iclab

State = dict[str, Any]


class Slider(NamedTuple):
    """Moves through a list of round values, so that what the page shows can be typed exactly."""

    label: str
    values: list[Any]


class Menu(NamedTuple):
    label: str
    values: list[str]


def _round_values(low: float, high: float) -> list[float]:
    mantissas = (1, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)
    values = (float(f"{mantissa}e{exponent}") for exponent in range(-4, 3) for mantissa in mantissas)
    return [value for value in values if low <= value <= high]


_SPECTRA = ["isotropic", "linear", *(f"powerlaw:{power}" for power in (0.5, 0.9, 1.5, 2))]
_SPECTRA += ["lowrank:half", "lowrank:quarter", "spike:first", "spike:last"]
FOLLOW = "as in training"
# For each kernel, the values of the strength slider.
STRENGTHS: dict[str, list[float]] = {
    "independent": [0] * 21,
    "exponential": [step / 2 for step in range(21)],
    "ar1": [round(0.095 * step, 3) for step in range(-10, 11)],
    "powerlaw": [round(4.2 - 0.2 * step, 1) for step in range(21)],
    "constant": [round(0.025 * step, 3) for step in range(21)],
}
AXES = {
    "alpha": "context length α",
    "kappa": "task diversity κ",
    "tau": "training prompts τ",
    "ridge": "ridge λ",
    "noise_var": "noise ρ",
    "strength": "kernel parameter",
}
CONTROLS: dict[str, Slider | Menu] = {
    "alpha": Slider(AXES["alpha"], _round_values(0.25, 100)),
    "kappa": Slider(AXES["kappa"], _round_values(0.1, 50)),
    "tau": Slider(AXES["tau"], _round_values(0.2, 8)),
    "noise_var": Slider(AXES["noise_var"], [0.0, *_round_values(0.001, 2)]),
    "ridge": Slider(AXES["ridge"], [0.0, *_round_values(0.001, 10)]),
    "dim": Slider("dimension d", [8, 16, 24, 32, 48, 64]),
    "kernel": Menu("kernel", list(STRENGTHS)),
    "strength": Slider(AXES["strength"], list(range(21))),
    "query": Menu("query", ["independent", "correlated"]),
    "task_cov": Menu("training spectrum", _SPECTRA),
    "test_task_cov": Menu("test spectrum", [FOLLOW, *_SPECTRA]),
    "axis": Menu("horizontal axis", list(AXES)),
}
DEFAULTS: State = {
    "alpha": 4,
    "kappa": 10,
    "tau": 4,
    "noise_var": 0.01,
    "ridge": 0,
    "dim": 32,
    "kernel": "independent",
    "strength": 8,
    "query": "independent",
    "task_cov": "isotropic",
    "test_task_cov": FOLLOW,
    "axis": "alpha",
}
PRESETS: dict[str, State] = {
    "Double descent": DEFAULTS | {"axis": "tau", "alpha": 10, "kappa": 2, "tau": 2},
    "Task diversity": DEFAULTS | {"axis": "kappa", "alpha": 50, "kappa": 1},
    "Query gain": DEFAULTS | {"axis": "strength", "kernel": "exponential", "query": "correlated"},
    "Misalignment": DEFAULTS
    | {"axis": "kappa", "alpha": 2, "kappa": 1, "task_cov": "linear", "test_task_cov": "spike:last"},
}


def position(name: str, value: Any) -> Any:
    """What a control holds for a value: a slider holds its index."""
    return CONTROLS[name].values.index(value) if isinstance(CONTROLS[name], Slider) else value


def state_of(positions: tuple[Any, ...]) -> State:
    """The inverse of `position`, for all controls. Only listed values pass, which bounds the work."""
    state = {}
    for (name, control), held in zip(CONTROLS.items(), positions, strict=True):
        is_slider = isinstance(control, Slider)
        if held not in (range(len(control.values)) if is_slider else control.values):
            raise iclab.InputError(f"the control for {control.label} is out of its range: reload the page")
        state[name] = control.values[int(held)] if is_slider else held
    return state


def shown_value(state: State, name: str) -> float:
    return STRENGTHS[state["kernel"]][state[name]] if name == "strength" else state[name]


def settings_of(state: State) -> dict[str, Any]:
    """The flags of `iclab theory` for a state."""
    dim, kernel = state["dim"], state["kernel"]
    places = {"half": dim // 2, "quarter": dim // 4, "first": 1, "last": dim}
    settings = {name: state[name] for name in ("dim", "alpha", "kappa", "tau", "noise_var", "query")}
    settings["kernel"] = kernel if kernel == "independent" else f"{kernel}:{shown_value(state, 'strength'):g}"
    for name in ("task_cov", "test_task_cov"):
        family, colon, argument = state[name].partition(":")
        if state[name] != FOLLOW:
            settings[name] = f"{family}{colon}{places.get(argument, argument)}"
    return settings | {"ridge": state["ridge"]}
