"""Everything public is documented."""

import inspect
import re
from pathlib import Path

import pytest

import iclab

ROOT = Path(__file__).parents[1]


def public_objects():
    """Each public class and function, with its dotted name."""
    for name in iclab.__all__:
        value = getattr(iclab, name)
        if inspect.ismodule(value):
            yield from (
                (f"{name}.{inner}", getattr(value, inner)) for inner in value.__all__
            )
        else:
            yield name, value


def members(kind):
    """The public methods and properties that iclab itself defines for a class."""
    owners = [base for base in kind.__mro__ if base.__module__.startswith("iclab")]
    for name in dict.fromkeys(
        name for base in owners for name in vars(base) if not name.startswith("_")
    ):
        member = getattr(kind, name, None)
        if isinstance(member, property) or inspect.isroutine(member):
            yield member


@pytest.mark.parametrize(("name", "value"), [*public_objects()])
def test_everything_public_is_documented(name, value):
    assert value.__doc__
    assert not value.__doc__.startswith(
        f"{value.__name__}("
    )  # what a dataclass writes by itself
    assert not inspect.isclass(value) or all(
        inspect.getdoc(member) for member in members(value)
    )


def test_the_api_page_has_every_namespace():
    listed = re.findall(
        r"automodule:: (\S+)", (ROOT / "docs/api.md").read_text(encoding="utf-8")
    )
    namespaces = [
        f"iclab.{name}"
        for name in iclab.__all__
        if inspect.ismodule(getattr(iclab, name))
    ]
    assert sorted(listed) == ["iclab", *sorted(namespaces)]
