"""What the page can show: its controls, lines and presets, and the address that holds a whole view.

Each control has a closed list of values, so an address can name neither a file nor a module.
`static/address.js` writes what `read_address` reads.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl

# The value of each control, as text, by the name of the setting that it stands for.
Choices = dict[str, str]


@dataclass(frozen=True)
class Control:
    name: str
    label: str
    help: str
    default: str

    @property
    def allowed(self) -> list[str]:
        raise NotImplementedError


@dataclass(frozen=True)
class Slider(Control):
    """Moves through round values, so that what the page shows can be typed exactly."""

    values: list[str]
    kind: str = "slider"

    @property
    def allowed(self) -> list[str]:
        return self.values


@dataclass(frozen=True)
class Menu(Control):
    """`options` has the label of each value."""

    options: dict[str, str]
    kind: str = "menu"

    @property
    def allowed(self) -> list[str]:
        return list(self.options)


@dataclass(frozen=True)
class KernelFamily:
    """A kernel with one parameter, whose name in `iclab.kernels` is `field`."""

    label: str
    parameter: str
    field: str
    values: list[str]
    default: str


@dataclass(frozen=True)
class KernelChoice(Control):
    """A menu of families and a slider of the parameter. Its value is spelled as the flag's is."""

    families: dict[str, KernelFamily]
    kind: str = "kernel"

    @property
    def allowed(self) -> list[str]:
        spelled = (
            f"{name}:{value}"
            for name, family in self.families.items()
            for value in family.values
        )
        return ["independent", *spelled]


class Group(NamedTuple):
    title: str
    controls: list[Control]


def _round_values(low: float, high: float) -> list[str]:
    mantissas = (1, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)
    values = (
        float(f"{mantissa}e{exponent}")
        for exponent in range(-4, 3)
        for mantissa in mantissas
    )
    return [f"{value:g}" for value in values if low <= value <= high]


def _steps(first: int, last: int, step: float) -> list[str]:
    return [f"{index * step:g}" for index in range(first, last + 1)]


FAMILIES = {
    "exponential": KernelFamily(
        "exponential", "correlation length ξ", "length", _steps(0, 20, 0.5), "4"
    ),
    "ar1": KernelFamily(
        "AR(1)", "coefficient φ", "coefficient", _steps(-19, 19, 0.05), "0.8"
    ),
    "powerlaw": KernelFamily("power law", "power γ", "power", _steps(1, 20, 0.2), "1"),
    "constant": KernelFamily(
        "constant", "correlation", "correlation", _steps(0, 20, 0.025), "0.1"
    ),
}
_SPREAD = {
    "isotropic": "isotropic",
    "linear": "linear decay",
    **{f"powerlaw:{power}": f"power law {power}" for power in (0.5, 0.9, 1.5, 2)},
}
_SPECTRA = _SPREAD | {
    "lowrank:half": "rank d/2",
    "lowrank:quarter": "rank d/4",
    "spike:first": "first direction",
    "spike:last": "last direction",
}
FOLLOW = "same"
# Settings with numbers, along which a curve can run.
AXES = {
    "alpha": "context length α",
    "kappa": "task diversity κ",
    "tau": "training prompts τ",
    "ridge": "ridge λ",
    "noise_var": "noise variance ρ",
    "kernel": "token correlation",
    "noise_kernel": "noise correlation",
}

_CHART: list[Control] = [
    Menu(
        "axis",
        "horizontal axis",
        "The setting that changes along the curve.",
        "alpha",
        AXES,
    ),
    Menu(
        "scale",
        "vertical scale",
        "A logarithmic scale shows small errors and tall peaks together.",
        "linear",
        {"linear": "linear", "log": "logarithmic"},
    ),
    Menu(
        "size",
        "other predictors",
        "Whether they and the query gain are for this dimension, or for its limit.",
        "stated",
        {"stated": "at this d", "limit": "as d → ∞"},
    ),
    Slider(
        "depth",
        "steps of descent",
        "The depth of the line “descent”.",
        "4",
        _steps(1, 32, 1),
    ),
]
_SIZES: list[Control] = [
    Slider(
        "alpha",
        AXES["alpha"],
        "A prompt holds αd labelled examples.",
        "4",
        _round_values(0.25, 100),
    ),
    Slider(
        "kappa",
        AXES["kappa"],
        "Training draws on a pool of κd tasks.",
        "10",
        _round_values(0.1, 50),
    ),
    Slider(
        "tau",
        AXES["tau"],
        "The model is trained on τd² prompts.",
        "4",
        _round_values(0.2, 8),
    ),
    Slider(
        "ridge",
        AXES["ridge"],
        "A penalty on the weights in training.",
        "0",
        ["0", *_round_values(0.001, 10)],
    ),
    Slider(
        "dim",
        "dimension d",
        "Numbers in a token.",
        "32",
        ["8", "12", "16", "24", "32", "48", "64"],
    ),
]
_TOKENS: list[Control] = [
    KernelChoice(
        "kernel",
        AXES["kernel"],
        "How alike the examples of a prompt are, by the distance between them.",
        "independent",
        FAMILIES,
    ),
    Menu(
        "query",
        "query",
        "The token to be labelled: unrelated to the examples, or next in their correlated sequence.",
        "independent",
        {"independent": "independent", "correlated": "correlated"},
    ),
    Menu(
        "feature_cov",
        "feature covariance Σ",
        "How a token's variance is shared among the d directions.",
        "isotropic",
        _SPREAD,
    ),
]
_LABELS: list[Control] = [
    Menu(
        "task",
        "label function",
        "What turns x·w into a label, for a token x and the prompt's task w.",
        "linear",
        {"linear": "linear", "relu": "ReLU", "sign": "sign"},
    ),
    Slider(
        "noise_var",
        AXES["noise_var"],
        "Noise on each label. The signal's variance is about 1.",
        "0.01",
        ["0", *_round_values(0.001, 2)],
    ),
    KernelChoice(
        "noise_kernel",
        AXES["noise_kernel"],
        "How alike the noise is on nearby examples.",
        "independent",
        FAMILIES,
    ),
    Menu(
        "task_cov",
        "training tasks C",
        "The directions in which training tasks lie.",
        "isotropic",
        _SPECTRA,
    ),
    Menu(
        "test_task_cov",
        "test tasks C′",
        "The directions in which test tasks lie.",
        FOLLOW,
        {FOLLOW: "as in training"} | _SPECTRA,
    ),
]

GROUPS = [
    Group("Chart", _CHART),
    Group("Sizes", _SIZES),
    Group("Tokens", _TOKENS),
    Group("Labels", _LABELS),
]
CONTROLS = {control.name: control for group in GROUPS for control in group.controls}
DEFAULTS: Choices = {name: control.default for name, control in CONTROLS.items()}
SETTINGS = tuple(control.name for control in (*_SIZES, *_TOKENS, *_LABELS))


class Line(NamedTuple):
    """A `field` of the theory of a `predictor`.

    Attributes:
        finite_size: Whether it is for the stated d, or None if the control `size` decides.
        refusal: The code of the reason why there may be no formula.
        is_slow: Whether it is left uncomputed unless it is ticked.
    """

    label: str
    help: str
    field: str = "icl_error"
    predictor: str = "attention"
    finite_size: bool | None = None
    refusal: str = "unsolved"
    is_slow: bool = False


LINES = {
    "icl_finite": Line(
        "ICL error",
        "In-context learning: the model's error on tasks that it never saw. Simulations should land on it.",
        finite_size=True,
    ),
    "icl": Line(
        "ICL error as d → ∞",
        "The same in the limit, which the papers give.",
        finite_size=False,
    ),
    "idg_finite": Line(
        "IDG error",
        "In-distribution generalisation: the error on new prompts with tasks from the training pool. "
        "Far under the ICL error, it shows memorised tasks.",
        "idg_error",
        finite_size=True,
    ),
    "idg": Line(
        "IDG error as d → ∞", "The same in the limit.", "idg_error", finite_size=False
    ),
    "bayes": Line(
        "Bayes floor",
        "The least ICL error that any predictor can reach.",
        predictor="bayes-ridge",
        refusal="nonlinear-floor",
    ),
    "least_squares": Line(
        "least squares",
        "The error of a regression on each prompt's examples alone.",
        predictor="least-squares",
    ),
    "softmax": Line(
        "softmax",
        "One softmax layer after unlimited pretraining. Its query also attends to itself.",
        predictor="paper-softmax",
        refusal="no-softmax",
        is_slow=True,
    ),
    "softmax_noself": Line(
        "softmax, no self",
        "The same, attending to the examples only.",
        predictor="best-softmax:1",
        refusal="no-softmax",
        is_slow=True,
    ),
    "descent": Line(
        "descent",
        "The chosen steps of gradient descent on the examples, each at its best rate. As many linear layers "
        "can do the same.",
        predictor="best-descent:{depth}",
        refusal="no-descent",
        is_slow=True,
    ),
    "scalar": Line(
        "scalar part",
        "The part of the ICL error as d → ∞ that ignores the test tasks' directions.",
        "scalar_error",
        finite_size=False,
    ),
    "alignment": Line(
        "alignment part",
        "The rest, which grows as test tasks leave the directions of training.",
        "alignment_error",
        finite_size=False,
    ),
    "query_gain": Line(
        "query gain",
        "The ICL error that a correlated query saves over an independent one.",
        "query_gain",
    ),
    "effective_length": Line(
        "effective length",
        "How many independent examples a context is worth.",
        "effective_length",
        finite_size=False,
    ),
}


class Preset(NamedTuple):
    title: str
    lesson: str
    changes: Choices
    lines: tuple[str, ...]


_ICL = ("icl_finite",)
_REFERENCES = ("bayes", "least_squares")
FIRST = "context-length"
PRESETS = {
    FIRST: Preset(
        "Context length",
        "More examples lower the error, but one layer of attention needs far more of them than least "
        "squares, which is near the Bayes floor soon after α = 1.",
        {},
        (*_ICL, *_REFERENCES),
    ),
    "double-descent": Preset(
        "Double descent",
        "More training prompts can hurt: the error peaks at τ = 1, where they just match the weights. "
        "Add a little ridge and the peak goes.",
        {"axis": "tau", "alpha": "10", "kappa": "2", "tau": "2"},
        (*_ICL, "idg_finite"),
    ),
    "task-diversity": Preset(
        "Task diversity",
        "With fewer tasks than dimensions (κ < 1) the model memorises them: it does well on its own "
        "tasks (IDG) and badly on new ones (ICL). Past κ = 1 the two errors meet.",
        {"axis": "kappa", "alpha": "50", "kappa": "1"},
        (*_ICL, "idg_finite"),
    ),
    "finite-size": Preset(
        "Finite size",
        "At d = 16 the limit d → ∞ is too hopeful. Simulate to see the points land by the solid curve, "
        "then raise d and the two curves close.",
        {"dim": "16"},
        (*_ICL, "icl"),
    ),
    "query-gain": Preset(
        "Query gain",
        "Correlated examples repeat one another, so the effective length falls and the error rises. "
        "A query that continues their sequence wins part of that back.",
        {"axis": "kernel", "kernel": "exponential:4", "query": "correlated"},
        (*_ICL, "query_gain", "effective_length"),
    ),
    "softmax": Preset(
        "Softmax",
        "As the correlation grows, softmax first loses and then gains: it attends to the query's neighbours, "
        "which one step of descent cannot. It does better if the query does not attend to itself.",
        {
            "axis": "kernel",
            "kernel": "exponential:4",
            "query": "correlated",
            "dim": "16",
            "depth": "1",
        },
        ("softmax", "softmax_noself", "descent"),
    ),
    "depth": Preset(
        "Depth",
        "Correlation hardly raises the Bayes floor, but descent needs ever more steps to come near it. "
        "Change the steps to see how many.",
        {"axis": "kernel", "kernel": "exponential:4", "dim": "16", "scale": "log"},
        (*_ICL, "bayes", "descent"),
    ),
    "misalignment": Preset(
        "Misalignment",
        "The test tasks lie in the direction that training stressed least, so the alignment part stays "
        "large. Pin the curve, then set the test tasks to the first direction.",
        {
            "axis": "kappa",
            "alpha": "2",
            "kappa": "4",
            "task_cov": "linear",
            "test_task_cov": "spike:last",
        },
        (*_ICL, "icl", "scalar", "alignment"),
    ),
    "correlated-noise": Preset(
        "Correlated noise",
        "Noise that persists can be forecast from the last examples, so the Bayes floor falls. Least "
        "squares and attention make no such forecast, and gain nothing.",
        {
            "axis": "noise_kernel",
            "noise_kernel": "exponential:4",
            "noise_var": "1",
            "query": "correlated",
        },
        (*_ICL, *_REFERENCES),
    ),
    "nonlinear-labels": Preset(
        "Nonlinear labels",
        "Each label is now the sign of x·w. A linear fit learns only its linear part and the rest acts as "
        "noise, so no context takes either error under 1 − 2/π = 0.36.",
        {"task": "sign"},
        (*_ICL, "least_squares"),
    ),
    "uneven-features": Preset(
        "Uneven features",
        "Some directions hold more of a token's variance than others, so a short context teaches more. "
        "Pin the curve, then make the features isotropic.",
        {"feature_cov": "powerlaw:0.9", "alpha": "1"},
        (*_ICL, "bayes"),
    ),
}


VERSION = "2"
MAX_PINS = 3
_ZOOMS = ("x", "y")


class AddressError(ValueError):
    """Its text completes "The address cannot be read: …"."""


@dataclass(frozen=True)
class View:
    """What the page shows.

    Attributes:
        choices: The value of every control.
        lines: The keys of the lines that are drawn.
        pins: The settings of each pinned curve.
        zoom: The ends of "x" and "y", where zoomed in. On a logarithmic axis they are powers of ten.
        preset: Whose sentence is shown. It sets nothing, so an address outlives a change to a preset.
    """

    choices: Choices = field(default_factory=DEFAULTS.copy)
    lines: tuple[str, ...] = PRESETS[FIRST].lines
    pins: tuple[Choices, ...] = ()
    zoom: dict[str, tuple[float, float]] = field(default_factory=dict)
    preset: str = FIRST

    @classmethod
    def of_preset(cls, name: str) -> "View":
        return cls(DEFAULTS | PRESETS[name].changes, PRESETS[name].lines, preset=name)


def _once_each(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    given: dict[str, str] = {}
    for name, value in pairs:
        if name in given:
            raise AddressError("it gives one setting twice")
        given[name] = value
    return given


def _listed(what: str, value: str, allowed: Collection[str]) -> str:
    if value not in allowed:
        raise AddressError(f"its {what} is not one that the page offers")
    return value


def _choices(given: dict[str, str], names: Collection[str]) -> Choices:
    if given.keys() - names:
        raise AddressError("it has a setting that the page does not know")
    spelled = DEFAULTS | {
        name: value.removesuffix(".0") for name, value in given.items()
    }
    return {
        name: _listed(CONTROLS[name].label, spelled[name], CONTROLS[name].allowed)
        for name in names
    }


def _ends(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if not -1e6 < low < high < 1e6:
        raise AddressError("its zoom is not a range of two numbers")
    return low, high


def _pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True)


def upgrade(given: dict[str, str]) -> dict[str, str]:
    """In version 1 the other predictors and the query gain were limits, and one more line was the default."""
    if given.get("v") != "1":
        return given
    return {
        "lines": "icl,icl_finite,bayes,least_squares",
        "size": "limit",
        **given,
        "v": VERSION,
    }


def read_address(query: str) -> View:
    """The view for the part of an address after its "?". What that leaves out has its default."""
    pairs = _pairs(query)
    pins = [value for name, value in pairs if name == "pin"]
    if len(pins) > MAX_PINS:
        raise AddressError(f"it pins more than {MAX_PINS} curves")
    given = upgrade(_once_each(pair for pair in pairs if pair[0] != "pin"))
    _listed("version", given.pop("v", VERSION), [VERSION])
    preset = _listed("preset", given.pop("preset", FIRST), PRESETS)
    listed = given.pop("lines", ",".join(View.lines)).split(",")
    lines = {_listed("choice of lines", key, LINES) for key in listed if key}
    zoom = {name: _ends(given.pop(name)) for name in _ZOOMS if name in given}
    choices = _choices(given, CONTROLS)
    pinned = tuple(_choices(_once_each(_pairs(pin)), SETTINGS) for pin in pins)
    return View(
        choices, tuple(key for key in LINES if key in lines), pinned, zoom, preset
    )
