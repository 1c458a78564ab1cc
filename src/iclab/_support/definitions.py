"""Describe the definition of one function, without its comments, docstring and layout.

The description is made from the function's source, so it is the same under every
version of Python. A file can be edited after it was imported, so the source counts only
if it compiles to the code that is running. Without such a source, as at Python's
prompt, the compiled code itself is described. That description is as strict, but it
changes with the version of Python.
"""

import ast
import inspect
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# These fields of a syntax tree do not change what the code does.
_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "type_params", "kind"}


def definition_of(function: FunctionType) -> str:
    """Return a text that changes whenever the function's own definition does."""
    return _describe_code(function.__code__, function.__doc__)


@lru_cache(maxsize=4096)
def _describe_code(code: CodeType, docstring: str | None) -> str:
    node = _find_definition(code)
    if node is None:
        return _describe_compiled(code, docstring)
    return _describe_syntax(node)


@dataclass(frozen=True)
class _SourceFile:
    """The functions of a file, as syntax and as compiled code."""

    definitions: list[_Definition]
    codes: list[CodeType]


@lru_cache(maxsize=16)
def _parse(text: str) -> _SourceFile:
    # Python has already shown this file's warnings, when it first compiled it.
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
        module = compile(tree, "<source>", "exec", dont_inherit=True)
    definitions = [node for node in ast.walk(tree) if isinstance(node, _Definition)]
    return _SourceFile(definitions, list(_nested_codes(module)))


def _nested_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_codes(constant)


def _find_definition(code: CodeType) -> _Definition | None:
    """Return the syntax that compiles to this code, if the code's file holds any."""
    try:
        lines, _ = inspect.findsource(code)
        source = _parse("".join(lines))
    except (OSError, SyntaxError, ValueError):
        return None
    running = _describe_compiled(code)
    twins = [
        other
        for other in source.codes
        if other.co_name == code.co_name and _describe_compiled(other) == running
    ]
    if not twins:
        return None
    # Twins can differ in their decorators and defaults, so take the nearest one.
    twin = min(twins, key=lambda other: abs(other.co_firstlineno - code.co_firstlineno))
    candidates = [node for node in source.definitions if _is_source_of(node, twin)]
    # `ast.walk` lists an outer lambda before the ones that it contains.
    return candidates[-1] if candidates else None


def _is_source_of(node: _Definition, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        is_on_its_line = node.lineno == code.co_firstlineno
        is_lambda = code.co_name == "<lambda>"
        return is_lambda and is_on_its_line and _holds_start_of(node.body, code)
    first_line = min(part.lineno for part in [node, *node.decorator_list])
    return node.name == code.co_name and first_line == code.co_firstlineno


def _holds_start_of(body: ast.expr, code: CodeType) -> bool:
    """Return whether the code starts in this body. One line can hold many lambdas."""
    for line, _, column, end_column in code.co_positions():
        # The instructions that Python adds to each function have no extent.
        if line is None or column is None or not end_column:
            continue
        start = (body.lineno, body.col_offset)
        end = (body.end_lineno, body.end_col_offset)
        return start <= (line, column) < end
    return False


def _describe_syntax(node: object) -> str:
    """Write a syntax tree as text. Unlike `ast.dump`, every Python writes the same."""
    if isinstance(node, list):
        parts = [_describe_syntax(item) for item in node if not _is_remark(item)]
        return f"[{','.join(parts)}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = []
    for name, value in sorted(ast.iter_fields(node)):
        # A newer Python adds fields, which are empty unless its new syntax is used.
        is_empty = value is None or value == []
        if name not in _IGNORED_FIELDS and not is_empty:
            fields.append(f"{name}={_describe_syntax(value)}")
    return f"{type(node).__name__}({','.join(fields)})"


def _is_remark(node: object) -> bool:
    """Return whether the node does nothing, as a docstring does."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def _describe_compiled(constant: object, docstring: str | None = None) -> str:
    """Write compiled code, or one of its constants, as text without line numbers."""
    if isinstance(constant, frozenset):  # Its order differs between processes.
        return ascii(sorted(map(ascii, constant)))
    if not isinstance(constant, CodeType):
        return ascii(constant)
    constants = list(constant.co_consts)
    if constants[:1] == [docstring]:
        constants[0] = None
    parts = [
        constant.co_code,
        constant.co_exceptiontable,
        constant.co_names,
        constant.co_varnames,
        constant.co_freevars,
        [_describe_compiled(each) for each in constants],
    ]
    return ascii(parts)
