"""This module turns the page's choices into experiments along the chart's axis."""

from functools import lru_cache
from typing import NamedTuple

import iclab
from iclab._explorer.controls import (
    AXES,
    BEST,
    CONTROLS,
    CONVERGED,
    FAMILIES,
    FIT_SETTINGS,
    FOLLOW,
    INDEPENDENT,
    SETTINGS,
    Choices,
    Slider,
)

# These settings are sizes in units of the dimension, or of its square.
RATIOS = ("alpha", "kappa", "tau")
# So many experiments are kept, which is enough for a few dozen curves.
_KEPT_EXPERIMENTS = 1024


class ChartPoint(NamedTuple):
    """This class holds one choice of every setting, in the order of `SETTINGS`.

    It is hashable, so that the answers for it can be kept.
    """

    values: tuple[str, ...]

    @classmethod
    def of(cls, choices: Choices) -> "ChartPoint":
        """Return the point of these choices. Those about the chart play no part."""
        return cls(tuple(choices[name] for name in SETTINGS))

    @property
    def choices(self) -> Choices:
        """Return the settings as the controls hold them."""
        return dict(zip(SETTINGS, self.values, strict=True))

    def replace(self, **changes: str) -> "ChartPoint":
        """Return the point with some settings changed."""
        return ChartPoint.of(self.choices | changes)

    @property
    def settings(self) -> dict[str, int | float | str]:
        """Return the settings as an experiment file holds them, the fit's included."""
        choices = self.choices
        dim = int(choices["dim"])
        settings: dict[str, int | float | str] = {}
        for name, value in choices.items():
            if name == "dim":
                settings[name] = dim
            elif value in (FOLLOW, CONVERGED):
                # An experiment file says these by leaving the setting out.
                continue
            elif isinstance(CONTROLS[name], Slider) and value != BEST:
                settings[name] = float(value)
            else:
                settings[name] = _for_dimension(value, dim)
        return settings

    @property
    def ridge(self) -> float:
        """Return the ridge, which belongs to training and not to the experiment."""
        return float(self.choices["ridge"])

    @property
    def training_time(self) -> float | str | None:
        """Return the time as `iclab.theory` takes it: a number, "best", or None."""
        return self.settings.get("training_time")

    @property
    def experiment(self) -> iclab.Experiment:
        """Return the experiment at this point."""
        return _experiment(self)


ChartPoints = tuple[ChartPoint, ...]


def _for_dimension(value: str, dim: int) -> str:
    """Return a value such as "lowrank:half" with a number in place of its word."""
    numbers = {"half": dim // 2, "quarter": dim // 4, "first": 1, "last": dim}
    family, _, word = value.partition(":")
    if word in numbers:
        return f"{family}:{numbers[word]}"
    return value


@lru_cache(maxsize=_KEPT_EXPERIMENTS)
def _experiment(point: ChartPoint) -> iclab.Experiment:
    settings = point.settings
    for name in FIT_SETTINGS:
        settings.pop(name, None)
    return iclab.Experiment.from_dict(settings)


def with_parameter(value: str) -> str:
    """Return a control's value, with independence spelled as a kernel of length 0.

    So the chart can run along a correlation without a change to any setting.
    """
    return "exponential:0" if value == INDEPENDENT else value


def _family_of(kernel: str) -> str:
    family, _, _ = with_parameter(kernel).partition(":")
    return family


def number_in(value: str) -> float:
    """Return the value of a slider, or the parameter of a kernel, as a number."""
    _, _, number = with_parameter(value).rpartition(":")
    return float(number)


class ChartAxis(NamedTuple):
    """This class holds the setting that changes along the chart.

    Attributes:
        name: The name of the setting.
        label: The title of the axis.
        key: The name by which a sweep varies the setting, or its kernel's parameter.
        values: The values of the setting's control along the axis.
        family: The family of kernels, if the axis runs along a kernel's parameter.
    """

    name: str
    label: str
    key: str
    values: tuple[str, ...]
    family: str | None = None

    @classmethod
    def of(cls, choices: Choices) -> "ChartAxis":
        """Return the axis that these choices ask for."""
        name = choices["axis"]
        control = CONTROLS[name]
        if isinstance(control, Slider):
            # A logarithmic axis has no place for 0.
            values = tuple(value for value in control.values if value != "0")
            return cls(name=name, label=AXES[name], key=name, values=values)

        family = _family_of(choices[name])
        kernel = FAMILIES[family]
        owner = "tokens" if name == "kernel" else "noise"
        return cls(
            name=name,
            label=f"{kernel.parameter} of the {owner}",
            key=f"{name}.{kernel.field}",
            values=tuple(f"{family}:{value}" for value in kernel.values),
            family=family,
        )

    @property
    def is_logarithmic(self) -> bool:
        """Return whether the axis is logarithmic, as all but those of kernels are."""
        return self.family is None

    @property
    def numbers(self) -> list[float]:
        """Return the values along the axis as numbers."""
        return [number_in(value) for value in self.values]

    def through(self, point: ChartPoint) -> ChartPoints:
        """Return the points of the curve that runs along the axis through a point."""
        return tuple(point.replace(**{self.name: value}) for value in self.values)

    def place_of(self, point: ChartPoint) -> float:
        """Return where on the axis a point is drawn.

        A ratio is taken from the whole sizes in use, or else a curve would have steps.
        """
        if self.name in RATIOS:
            return getattr(point.experiment, self.name)
        return number_in(point.choices[self.name])

    def suits(self, point: ChartPoint) -> bool:
        """Return whether this axis applies to a point.

        An axis over a kernel's parameter applies only to points with that kernel.
        """
        if self.family is None:
            return True
        return _family_of(point.choices[self.name]) == self.family

    def curve_id(self, point: ChartPoint) -> str:
        """Return a name for the curve through a point, which all its points share."""
        first = self.through(point)[0]
        return " ".join([self.name, *first.values])
