"""This module holds a view, which is all that the user has chosen on the page."""

from dataclasses import dataclass, field

from iclab._explorer.controls import BEST, DEFAULTS, Choices
from iclab._explorer.lines import BEST_TIMES, LINES, ChartLine
from iclab._explorer.presets import FIRST_PRESET, PRESETS

# The page has a marker for each pinned curve.
MAX_PINS = 3


@dataclass(frozen=True)
class View:
    """This class holds what the page shows.

    Attributes:
        choices: The value of every control.
        lines: The keys of the lines that are drawn.
        pins: The settings of each pinned curve.
        zoom: The two ends of the axis "x" or "y", if the user has zoomed in on it. On a
            logarithmic axis they are exponents of ten.
        preset: The name of the preset whose lesson is shown. It sets nothing, so an
            address keeps its meaning when a preset is changed.
    """

    choices: Choices = field(default_factory=DEFAULTS.copy)
    lines: tuple[str, ...] = PRESETS[FIRST_PRESET].lines
    pins: tuple[Choices, ...] = ()
    zoom: dict[str, tuple[float, float]] = field(default_factory=dict)
    preset: str = FIRST_PRESET

    @classmethod
    def of_preset(cls, name: str) -> "View":
        """Return the view that a preset opens."""
        preset = PRESETS[name]
        return cls(choices=DEFAULTS | preset.changes, lines=preset.lines, preset=name)

    @property
    def best_times(self) -> dict[str, ChartLine]:
        """Return those of `BEST_TIMES` at which some drawn line stops training.

        The stated d and the limit each have a best time of their own.
        """
        if self.choices["training_time"] != BEST:
            return {}
        trained = [LINES[key] for key in self.lines if LINES[key].is_trained]
        sizes = {line.is_for_stated_d(self.choices) for line in trained}
        return {
            key: line for key, line in BEST_TIMES.items() if line.finite_size in sizes
        }
