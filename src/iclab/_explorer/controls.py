"""This module lists the controls of the page.

Each control has a closed list of values, so an address can name neither a file nor a
module.
"""

import abc
from dataclasses import dataclass
from typing import NamedTuple

# This type holds the value of each control, as text, by the name of the control.
Choices = dict[str, str]

# This value makes a setting of the test follow that of training.
FOLLOW = "same"
INDEPENDENT = "independent"
# A training time is a number, or one of these words.
CONVERGED = "converged"
BEST = "best"

# A slider of round values stops at these in each decade. They are about evenly spaced
# on a logarithmic axis.
_MANTISSAS = (1, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)
_EXPONENTS = range(-4, 5)


@dataclass(frozen=True, kw_only=True)
class Control(abc.ABC):
    """This class describes one control. A setting's control has the setting's name.

    The page reads every field, and builds the control according to its `kind`.
    """

    name: str
    label: str
    help: str
    default: str

    @property
    @abc.abstractmethod
    def allowed(self) -> list[str]:
        """Return every value that the control can have."""


@dataclass(frozen=True, kw_only=True)
class Slider(Control):
    """This control moves through round values, which a user can type exactly."""

    values: list[str]
    kind: str = "slider"

    @property
    def allowed(self) -> list[str]:
        return self.values


@dataclass(frozen=True, kw_only=True)
class TimeChoice(Slider):
    """This control is a menu of ways to end training, with a slider for a given time.

    Attributes:
        words: The label of each value that is no number.
        first_time: The value that the slider has when a given time is chosen.
    """

    words: dict[str, str]
    first_time: str
    kind: str = "time"

    @property
    def allowed(self) -> list[str]:
        return [*self.words, *self.values]


@dataclass(frozen=True, kw_only=True)
class Menu(Control):
    """This control offers a list. `options` holds the label of each value."""

    options: dict[str, str]
    kind: str = "menu"

    @property
    def allowed(self) -> list[str]:
        return list(self.options)


@dataclass(frozen=True, kw_only=True)
class KernelFamily:
    """This class describes a kernel that has one parameter.

    Attributes:
        label: What the page calls the kernel.
        parameter: What the page calls the parameter.
        field: The name of the parameter in `iclab.kernels`.
        values: The values that the parameter's slider offers.
        default: The value that the parameter has when the kernel is chosen.
    """

    label: str
    parameter: str
    field: str
    values: list[str]
    default: str


@dataclass(frozen=True, kw_only=True)
class KernelChoice(Control):
    """This control is a menu of kernels, with a slider for the parameter.

    Its value is spelled as on the command line, such as "ar1:0.8".
    """

    families: dict[str, KernelFamily]
    kind: str = "kernel"

    @property
    def allowed(self) -> list[str]:
        spellings = [INDEPENDENT]
        for name, family in self.families.items():
            spellings += [f"{name}:{value}" for value in family.values]
        return spellings


class ControlGroup(NamedTuple):
    """This class holds the controls that stand under one title."""

    title: str
    controls: list[Control]


def _round_values(low: float, high: float) -> list[str]:
    """Return the round values from `low` to `high`, as text."""
    values = []
    for exponent in _EXPONENTS:
        values += [float(f"{mantissa}e{exponent}") for mantissa in _MANTISSAS]
    return [f"{value:g}" for value in values if low <= value <= high]


def _even_values(low: float, high: float, step: float) -> list[str]:
    """Return the multiples of `step` from `low` to `high`, as text."""
    multiples = range(round(low / step), round(high / step) + 1)
    return [f"{multiple * step:g}" for multiple in multiples]


FAMILIES = {
    "exponential": KernelFamily(
        label="exponential",
        parameter="correlation length ξ",
        field="length",
        values=_even_values(0, 10, step=0.5),
        default="4",
    ),
    "ar1": KernelFamily(
        label="AR(1)",
        parameter="coefficient φ",
        field="coefficient",
        values=_even_values(-0.95, 0.95, step=0.05),
        default="0.8",
    ),
    "powerlaw": KernelFamily(
        label="power law",
        parameter="power γ",
        field="power",
        values=_even_values(0.2, 4, step=0.2),
        default="1",
    ),
    "constant": KernelFamily(
        label="constant",
        parameter="correlation",
        field="correlation",
        values=_even_values(0, 0.5, step=0.025),
        default="0.1",
    ),
}

_FULL_RANK_SPECTRA = {
    "isotropic": "isotropic",
    "linear": "linear decay",
    "powerlaw:0.5": "power law 0.5",
    "powerlaw:0.9": "power law 0.9",
    "powerlaw:1.5": "power law 1.5",
    "powerlaw:2": "power law 2",
}
# The words after these colons become numbers once the dimension is known.
_SPECTRA = _FULL_RANK_SPECTRA | {
    "lowrank:half": "rank d/2",
    "lowrank:quarter": "rank d/4",
    "spike:first": "first direction",
    "spike:last": "last direction",
}

# A curve can run along these settings, which have these labels.
AXES = {
    "alpha": "context length α",
    "kappa": "task diversity κ",
    "tau": "training prompts τ",
    "ridge": "ridge λ",
    "training_time": "training time t",
    "noise_var": "noise variance ρ",
    "kernel": "token correlation",
    "noise_kernel": "noise correlation",
}

_CHART: list[Control] = [
    Menu(
        name="axis",
        label="horizontal axis",
        help="The setting that changes along the curve.",
        default="alpha",
        options=AXES,
    ),
    Menu(
        name="scale",
        label="vertical scale",
        help="A logarithmic scale shows small errors and tall peaks together.",
        default="linear",
        options={"linear": "linear", "log": "logarithmic"},
    ),
    Menu(
        name="size",
        label="other predictors",
        help="Whether they and the query gain are for this dimension, "
        "or for its limit.",
        default="stated",
        options={"stated": "at this d", "limit": "as d → ∞"},
    ),
    Slider(
        name="depth",
        label="steps of descent",
        help="The depth of the line “descent”.",
        default="4",
        values=_even_values(1, 32, step=1),
    ),
]
_SIZES: list[Control] = [
    Slider(
        name="alpha",
        label=AXES["alpha"],
        help="A prompt holds αd labelled examples.",
        default="4",
        values=_round_values(0.25, 100),
    ),
    Slider(
        name="kappa",
        label=AXES["kappa"],
        help="Training draws on a pool of κd tasks.",
        default="10",
        values=_round_values(0.1, 50),
    ),
    Slider(
        name="tau",
        label=AXES["tau"],
        help="The model is trained on τd² prompts.",
        default="4",
        values=_round_values(0.2, 8),
    ),
    Slider(
        name="ridge",
        label=AXES["ridge"],
        help="A penalty on the weights in training.",
        default="0",
        values=["0", *_round_values(0.001, 10)],
    ),
    TimeChoice(
        name="training_time",
        label=AXES["training_time"],
        help="When gradient descent on the training prompts stops. The best time has "
        "the least error on new tasks like those of training.",
        default=CONVERGED,
        values=_round_values(0.01, 10_000),
        words={CONVERGED: "converged", BEST: "best"},
        first_time="1",
    ),
    Slider(
        name="dim",
        label="dimension d",
        help="Numbers in a token.",
        default="32",
        values=["8", "12", "16", "24", "32", "48", "64"],
    ),
]
_TOKENS: list[Control] = [
    KernelChoice(
        name="kernel",
        label=AXES["kernel"],
        help="How alike the examples of a prompt are, by the distance between them.",
        default=INDEPENDENT,
        families=FAMILIES,
    ),
    Menu(
        name="query",
        label="query",
        help="The token to be labelled: unrelated to the examples, "
        "or next in their correlated sequence.",
        default="independent",
        options={"independent": "independent", "correlated": "correlated"},
    ),
    Menu(
        name="feature_cov",
        label="feature covariance Σ",
        help="How a token's variance is shared among the d directions.",
        default="isotropic",
        options=_FULL_RANK_SPECTRA,
    ),
]
_LABELS: list[Control] = [
    Menu(
        name="task",
        label="label function",
        help="What turns x·w into a label, for a token x and the prompt's task w.",
        default="linear",
        options={"linear": "linear", "relu": "ReLU", "sign": "sign"},
    ),
    Slider(
        name="noise_var",
        label=AXES["noise_var"],
        help="Noise on each label. The signal's variance is about 1.",
        default="0.01",
        values=["0", *_round_values(0.001, 2)],
    ),
    KernelChoice(
        name="noise_kernel",
        label=AXES["noise_kernel"],
        help="How alike the noise is on nearby examples.",
        default=INDEPENDENT,
        families=FAMILIES,
    ),
    Menu(
        name="task_cov",
        label="training tasks C",
        help="The directions in which training tasks lie.",
        default="isotropic",
        options=_SPECTRA,
    ),
    Menu(
        name="test_task_cov",
        label="test tasks C′",
        help="The directions in which test tasks lie.",
        default=FOLLOW,
        options={FOLLOW: "as in training"} | _SPECTRA,
    ),
]

GROUPS = [
    ControlGroup("Chart", _CHART),
    ControlGroup("Sizes", _SIZES),
    ControlGroup("Tokens", _TOKENS),
    ControlGroup("Labels", _LABELS),
]
CONTROLS = {control.name: control for group in GROUPS for control in group.controls}
DEFAULTS: Choices = {name: control.default for name, control in CONTROLS.items()}
# These controls describe the experiment and its fit. The others describe the chart.
SETTINGS = tuple(control.name for control in (*_SIZES, *_TOKENS, *_LABELS))
# These settings say how linear attention is fitted, and are no part of an experiment.
FIT_SETTINGS = ("ridge", "training_time")
# These settings concern the pretraining of linear attention, which no baseline has.
PRETRAINING_SETTINGS = ("kappa", "tau", *FIT_SETTINGS)
