"""Print the API reference, from the public names and their docstrings. `make docs` saves it as api.md."""

import dataclasses
import inspect
import re

import iclab


def public_objects():
    """Each public class and function, with its dotted name."""
    for name in iclab.__all__:
        value = getattr(iclab, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{inner}", getattr(value, inner)) for inner in value.__all__)
        else:
            yield name, value


def signature(function):
    """Names and defaults, without the annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return re.sub(r"<class '([\w.]+)'>", r"\1", str(inspect.Signature(bare)))


def is_result(value):
    return hasattr(value, "_repr_html_")


def members(kind):
    """The public methods and properties that iclab itself defines for a class."""
    owners = [base for base in kind.__mro__ if base.__module__.startswith("iclab")]
    for name in dict.fromkeys(name for base in owners for name in vars(base) if not name.startswith("_")):
        member = getattr(kind, name, None)
        if isinstance(member, property):
            yield name, member
        elif inspect.isroutine(member):
            yield name + signature(member), member


def heading(name, value):
    """How it is called. Results are never built by users, so theirs lists what they hold."""
    if is_result(value):
        fields = [field.name for field in dataclasses.fields(value) if not field.name.startswith("_")]
        return f"{name}: {', '.join(sorted(fields))}"
    return name if inspect.isclass(value) and issubclass(value, Exception) else name + signature(value)


def markdown(value):
    """A docstring, with its sections as lists and its examples fenced."""
    text = re.sub(r"\n {8}(?=\S)", " ", inspect.getdoc(value) or "")
    text = re.sub(r"^(Args|Attributes|Raises|Returns):$", r"\1:\n", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}(\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^>>> .*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE | re.DOTALL)


def reference():
    parts = [
        "# API reference",
        "Every public name, under `iclab`. Modules whose names start with `_` are private. "
        "`make docs` writes this page from the docstrings.",
    ]
    for name, value in public_objects():
        parts += [f"## {name}", f"`{heading(name, value)}`", markdown(value)]
        for title, member in members(value) if inspect.isclass(value) else ():
            parts += [f"**`.{title}`**", markdown(member)]
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    print(reference())
