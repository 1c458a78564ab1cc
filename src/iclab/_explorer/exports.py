"""This module writes the commands and the experiment file that a user can take away.

The commands give the numbers at the chosen point, and the file gives the curves.
"""

import tomli_w

from iclab._explorer.baselines import BaselineQuestion
from iclab._explorer.controls import CONTROLS, DEFAULTS, PRETRAINING_SETTINGS, Slider
from iclab._explorer.lines import LINES, ChartLine
from iclab._explorer.points import RATIOS, ChartAxis, ChartPoint, with_parameter
from iclab._explorer.view import View

# The page writes its file in this version of the format for experiment files.
_FILE_FORMAT_VERSION = 1
_SWEEP = "iclab sweep experiment.toml"


def theory_commands(view: View) -> list[str]:
    """Return the commands that print the ticked lines' values at the view's point.

    There is one for each predictor, and another if its limit is ticked too. A line that
    has no value at the point has no command.
    """
    point = ChartPoint.of(view.choices)
    lines_by_method: dict[str, list[ChartLine]] = {}
    for key in view.lines:
        line = LINES[key]
        if _is_drawn(line, view, point):
            lines_by_method.setdefault(line.method(view.choices), []).append(line)
    if not lines_by_method:
        return [_command(view, [LINES["icl_finite"]])]
    return [_command(view, lines) for lines in lines_by_method.values()]


def _is_drawn(line: ChartLine, view: View, point: ChartPoint) -> bool:
    """Return whether the page gives a line's formula at a point."""
    if line.is_attention:
        return True
    return BaselineQuestion.of(line, view.choices, point).refusal() is None


def _command(view: View, lines: list[ChartLine]) -> str:
    """Return the command for some lines that one formula gives together.

    It names the sizes, and any other setting that is off its default.
    """
    first = lines[0]
    words = ["iclab", "theory"]
    if not first.is_attention:
        words += ["--predictor", first.predictor_name(view.choices)]

    point = ChartPoint.of(view.choices)
    for name, value in point.choices.items():
        if name in PRETRAINING_SETTINGS and not first.is_attention:
            continue
        is_size = name == "dim" or name in RATIOS
        if is_size or value != DEFAULTS[name]:
            flag = "--" + name.replace("_", "-")
            is_slider = isinstance(CONTROLS[name], Slider)
            words += [flag, value if is_slider else str(point.settings[name])]

    if not first.is_for_stated_d(view.choices):
        words.append("--no-finite-size")
    # The short answer is sure to have only the ICL error.
    if any(line.field != "icl_error" for line in lines):
        words.append("--full")
    return " ".join(words)


def experiment_file(view: View) -> str:
    """Return an experiment file that holds the view's point, and sweeps its lines.

    A sweep refuses everything if one cell has no formula. So the file's own sweep has
    the lines that reach furthest, and a comment gives the command for any shorter one.
    """
    point = ChartPoint.of(view.choices)
    axis = ChartAxis.of(view.choices)
    sweeps = _methods_by_numbers(view, point, axis)
    longest = max(sweeps, key=len, default=tuple(axis.numbers))
    methods = sweeps.pop(longest, [])

    # A sweep can vary the parameter of a kernel only if the kernel has one.
    start = with_parameter(point.choices[axis.name])
    content: dict[str, object] = {"format_version": _FILE_FORMAT_VERSION}
    content.update(point.replace(**{axis.name: start}).settings)
    if methods:
        content["method"] = methods
    content["vary"] = {axis.key: list(longest)}

    comments = ["This command writes the curves:", f"  {_SWEEP} --export curves.csv"]
    if sweeps:
        comments.append("These give the lines that cover only a part of the axis:")
    for numbers, others in sweeps.items():
        flags = " ".join(f"--method {method}" for method in others)
        values = ",".join(f"{number:g}" for number in numbers)
        comments.append(f"  {_SWEEP} {flags} --vary {axis.key}={values}")
    header = "".join(f"# {comment}\n" for comment in comments)
    return header + tomli_w.dumps(content)


def _methods_by_numbers(
    view: View, point: ChartPoint, axis: ChartAxis
) -> dict[tuple[float, ...], list[str]]:
    """Return the ticked lines' methods, by the numbers at which they are drawn."""
    lines = {LINES[key].method(view.choices): LINES[key] for key in view.lines}
    points = dict(zip(axis.numbers, axis.through(point), strict=True))
    sweeps: dict[tuple[float, ...], list[str]] = {}
    for method, line in lines.items():
        numbers = tuple(
            number for number, each in points.items() if _is_drawn(line, view, each)
        )
        if numbers:
            sweeps.setdefault(numbers, []).append(method)
    return sweeps
