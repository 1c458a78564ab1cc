"""This module pickles the class of an Equinox module together with its code.

cloudpickle makes a class empty, and fills it afterwards. Equinox, however, registers a
class's fields with JAX at the moment when the class is made. So here the receiver
declares the class with its fields, and only its other members follow later.
"""

import abc
import dataclasses
import sys
import uuid
from types import FunctionType
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary, WeakValueDictionary

_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "kw_only")
# Making a frozen dataclass writes these methods again.
_GENERATED_METHODS = ("__setattr__", "__delattr__")

# A class that arrives again is not declared again, or JAX would compile it afresh. So
# the sender gives each class a token, under which the receiver keeps it.
_TOKENS: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_DECLARED: WeakValueDictionary[str, type] = WeakValueDictionary()


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Declaration:
    """This class holds all that an Equinox class must have when it is made.

    Attributes:
        token: What tells the class from others of its name.
        fields: The arguments of `dataclasses.field` for each of its own fields.
        members: The names of its other members.
    """

    token: str
    module: str
    qualified_name: str
    bases: tuple[type, ...]
    fields: dict[str, dict[str, Any]]
    members: list[str]


def is_equinox_class(value: object) -> TypeGuard[type]:
    """Tell whether a value is a subclass of `equinox.Module`, without loading that."""
    equinox = sys.modules.get("equinox")
    if equinox is None or not isinstance(value, type):
        return False
    return issubclass(value, equinox.Module)


def reduce_equinox_class(kind: type) -> tuple[Any, ...]:
    """Return the recipe for a class, in the form that `__reduce__` has.

    The members are the recipe's state, since they may refer to the class itself.
    """
    fields = _own_fields(kind)
    members = {
        name: member
        for name, member in vars(kind).items()
        if name not in fields and _was_written(kind, name, member)
    }
    declaration = _Declaration(
        token=_TOKENS.setdefault(kind, uuid.uuid4().hex),
        module=kind.__module__,
        qualified_name=kind.__qualname__,
        bases=kind.__bases__,
        fields=fields,
        members=list(members),
    )
    return _declare, (declaration,), members, None, None, _fill


def _own_fields(kind: type) -> dict[str, dict[str, Any]]:
    """Return the arguments of `dataclasses.field` for the fields that a class adds."""
    inherited: list[dataclasses.Field[Any]] = []
    for base in filter(dataclasses.is_dataclass, kind.__bases__):
        inherited += dataclasses.fields(base)
    found = {}
    for field in dataclasses.fields(kind):
        if field in inherited:
            continue
        arguments = {"metadata": dict(field.metadata)}
        for option in _FIELD_OPTIONS:
            # A copy of the marker `MISSING` would be taken for a default.
            if getattr(field, option) is not dataclasses.MISSING:
                arguments[option] = getattr(field, option)
        found[field.name] = arguments
    return found


def _was_written(kind: type, name: str, member: object) -> bool:
    """Tell whether the class's author wrote a member, and not Python or Equinox."""
    if name == "__init__":
        return not vars(kind)["__dataclass_params__"].init
    if name in _GENERATED_METHODS or name.startswith(("__annotate", "_abc_")):
        return False
    if name.startswith("__") and name.endswith("__"):
        return isinstance(member, FunctionType) or hasattr(member, "__wrapped__")
    return True


def _declare(declaration: _Declaration) -> type:
    """Make the class, with a placeholder for each member that is yet to arrive."""
    known = _DECLARED.get(declaration.token)
    if known is not None:
        return known
    namespace: dict[str, Any] = dict.fromkeys(declaration.members, _placeholder)
    for name, arguments in declaration.fields.items():
        namespace[name] = dataclasses.field(**arguments)
    namespace["__annotations__"] = dict.fromkeys(declaration.fields, Any)
    namespace["__module__"] = declaration.module
    namespace["__qualname__"] = declaration.qualified_name
    name = declaration.qualified_name.rpartition(".")[2]
    # `type` hands the call to the metaclass of the bases, which is Equinox's.
    kind = type(name, declaration.bases, namespace)
    _DECLARED[declaration.token] = kind
    return kind


def _fill(kind: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(kind, name, member)
    abc.update_abstractmethods(kind)


def _placeholder(*arguments: Any, **keywords: Any) -> None:
    raise NotImplementedError
