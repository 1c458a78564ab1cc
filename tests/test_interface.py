"""What programs and scripts rely on. A line in the fixture may be added, but never changed or removed."""

import inspect
import re
from pathlib import Path

import pytest
import reference

from iclab._cli import app

ROOT = Path(__file__).parents[1]
COMMANDS = [
    *(name for name in app._COMMANDS if name != "design"),
    "design spectrum",
    "design ridge",
    "design length",
]


def python_interface():
    for name, value in reference.public_objects():
        yield reference.heading(name, value)
        if inspect.isclass(value):
            yield from (f"{name}.{title}" for title, _ in reference.members(value))


def command_line():
    for command in COMMANDS:
        chosen = root = app._app()
        for word in command.split():
            chosen = chosen[word]
        arguments = chosen.assemble_argument_collection(default_parameter=root.default_parameter)
        names = {name for argument in arguments for name in argument.names}
        yield f"iclab {command} {' '.join(sorted(name for name in names if re.match('--[a-z]', name)))}"


def test_the_public_interface_is_pinned():
    pinned = (ROOT / "tests" / "fixtures" / "interface.txt").read_text(encoding="utf-8").splitlines()
    assert [*python_interface(), *command_line()] == pinned


@pytest.mark.parametrize(("name", "value"), [*reference.public_objects()])
def test_everything_public_is_documented(name, value):
    assert value.__doc__
    assert not value.__doc__.startswith(f"{value.__name__}(")  # what a dataclass writes by itself
    assert not inspect.isclass(value) or all(inspect.getdoc(member) for _, member in reference.members(value))


def test_the_api_page_is_current():
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == reference.reference() + "\n", (
        "run `make docs`"
    )
