"""This module writes the command and the experiment file that a user can take away.

Both ask for the formula alone, so that they give the numbers on the page.
"""

import tomli_w

from iclab._explorer.baselines import has_formula
from iclab._explorer.controls import CONTROLS, DEFAULTS, Slider
from iclab._explorer.lines import LINES
from iclab._explorer.points import RATIOS, ChartAxis, ChartPoint, with_parameter
from iclab._explorer.view import View

# The page writes its file in this version of the format for experiment files.
_FILE_FORMAT_VERSION = 1


def theory_command(view: View) -> str:
    """Return the command that prints the theory at the view's point.

    It names the sizes, and any other setting that is off its default. A command finds
    only one best time, so there are two commands if the drawn lines stop at two.
    """
    point = ChartPoint.of(view.choices)
    settings = point.settings
    words = ["iclab", "theory"]
    for name, value in point.choices.items():
        is_size = name == "dim" or name in RATIOS
        if is_size or value != DEFAULTS[name]:
            flag = "--" + name.replace("_", "-")
            is_slider = isinstance(CONTROLS[name], Slider)
            words += [flag, value if is_slider else str(settings[name])]

    sizes = [line.is_for_stated_d(view.choices) for line in view.best_times.values()]
    if not sizes:
        sizes = [not _shows_only_limits(view)]
    commands = []
    for is_for_stated_d in sizes:
        # The limit is never simulated, so it needs no second flag.
        last_flag = "--formula-only" if is_for_stated_d else "--no-finite-size"
        commands.append(" ".join([*words, last_flag]))
    return "\n".join(commands)


def _shows_only_limits(view: View) -> bool:
    """Return whether some line is drawn, and each is for the limit d → ∞."""
    if not view.lines:
        return False
    return not any(LINES[key].is_for_stated_d(view.choices) for key in view.lines)


def experiment_file(view: View) -> str:
    """Return an experiment file that holds the view's point, and sweeps its lines."""
    point = ChartPoint.of(view.choices)
    axis = ChartAxis.of(view.choices)
    methods, numbers = _covered_sweep(view, point, axis)

    # A sweep can vary the parameter of a kernel only if the kernel has one.
    start = with_parameter(point.choices[axis.name])
    content: dict[str, object] = {"format_version": _FILE_FORMAT_VERSION}
    content.update(point.replace(**{axis.name: start}).settings)
    if methods:
        content["method"] = methods
    content["vary"] = {axis.key: numbers}
    return tomli_w.dumps(content)


def _covered_sweep(
    view: View, point: ChartPoint, axis: ChartAxis
) -> tuple[list[str], list[float]]:
    """Return the methods of the ticked lines, and the numbers at which to run them.

    A sweep refuses everything if one cell has no formula. So a method is left out if it
    covers no point, and a number is left out unless all other methods cover it.
    """
    points = axis.through(point)
    coverage = {}
    for key in view.lines:
        line = LINES[key]
        method = line.method(view.choices)
        covered = [line.is_attention or has_formula(method, each) for each in points]
        if any(covered):
            coverage[method] = covered
    numbers = [
        number
        for place, number in enumerate(axis.numbers)
        if all(covered[place] for covered in coverage.values())
    ]
    return list(coverage), numbers
