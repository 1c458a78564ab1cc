"""This module holds the sentences with which every answer ends."""

import math
import textwrap
from collections.abc import Iterable

from iclab._experiment.experiment import Experiment
from iclab._experiment.mixed import values_of
from iclab._experiment.prompts import PromptDistribution
from iclab._support.wording import counted, printable

# A fixed width keeps the output the same in every terminal, file and manual page.
_LINE_WIDTH = 80
_MORE = "Add --full or --json to see every number."
# This character stands in for the spaces at which a line must not break.
_GLUE = "\N{NO-BREAK SPACE}"


def prompt_size(experiment: Experiment) -> str:
    """Return a sentence about the size of a test prompt."""
    examples = _size(experiment.test, "context_length", "example")
    dimensions = _size(experiment.test, "dim", "dimension")
    return f"A test prompt has {examples} in {dimensions}."


def _size(prompts: PromptDistribution, setting: str, noun: str) -> str:
    """Return a size with its noun. A mixture may have a range, as in "3 to 9 rows"."""
    sizes = values_of(prompts._content[setting])
    largest = counted(max(sizes), noun)
    if min(sizes) == max(sizes):
        return largest
    return f"{min(sizes):,} to {largest}"


def pretraining_size(experiment: Experiment) -> str:
    """Return a sentence about the prompts and the tasks of pretraining."""
    if math.isinf(experiment.n_prompts):
        prompts = "endless prompts"
    else:
        prompts = counted(int(experiment.n_prompts), "prompt")
    examples = _size(experiment.train, "context_length", "example")
    if examples != _size(experiment.test, "context_length", "example"):
        prompts += f" of {examples}"
    if math.isinf(experiment.n_tasks):
        return f"Pretraining has {prompts}, each with a new task."
    tasks = counted(int(experiment.n_tasks), "task")
    return f"Pretraining has {prompts}, drawn from {tasks}."


def laid_out(
    findings: Iterable[str], background: Iterable[str], tables: Iterable[str] = ()
) -> str:
    """Return a line for each finding, then any tables, and then the background."""
    lines = "\n".join(map(_wrapped, findings))
    ending = _wrapped(" ".join([*background, _MORE]))
    return "\n\n".join([lines, *tables, ending])


def _wrapped(text: str) -> str:
    """Return text in lines, with each value on the line of its standard error."""
    glued = printable(text).replace(" ± ", f"{_GLUE}±{_GLUE}")
    lines = textwrap.fill(
        glued, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    return lines.replace(_GLUE, " ")
