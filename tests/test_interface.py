"""Everything public is documented."""

import ast
import builtins
import doctest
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


def undefined_names(docstring):
    """Return the names that a docstring's examples read, but neither import nor set."""
    examples = doctest.DocTestParser().get_examples(docstring)
    read = set()
    defined = set(dir(builtins))
    for node in ast.walk(ast.parse("".join(each.source for each in examples))):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else defined).add(node.id)
        elif isinstance(node, ast.alias):
            defined.add(node.asname or node.name)
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.arg):
            defined.add(node.arg)
    return read - defined


def test_an_example_that_leans_on_its_module_is_found():
    assert undefined_names(">>> import iclab\n>>> Experiment(dim=2)") == {"Experiment"}


@pytest.mark.parametrize(("name", "value"), [*public_objects()])
def test_each_example_can_be_pasted_as_it_stands(name, value):
    owners = [value, *members(value)] if inspect.isclass(value) else [value]
    for owner in owners:
        assert not undefined_names(inspect.getdoc(owner))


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
