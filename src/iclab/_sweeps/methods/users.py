"""This module wraps a `Method` that a user wrote, so that a sweep can question it."""

import inspect
import math
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iclab._experiment.experiment import Experiment
from iclab._experiment.probing import unprobed
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.labels import label_of
from iclab._sweeps.methods.base import FittedMethod, Method, accepted_by
from iclab._sweeps.methods.parameters import keyword_defaults, with_changed_parameters
from iclab._sweeps.methods.revisions import USERS_KIND
from iclab._sweeps.methods.swept import (
    FolderUse,
    GivenValues,
    NamedValues,
    Probe,
    SweptMethod,
    without_test,
)

if TYPE_CHECKING:
    from iclab._sweeps.cells import Cell


def wrapped(method: Method) -> SweptMethod:
    """Return a user's method in the wrapper that suits it."""
    name = getattr(method, "name", "")
    if not name:
        name = label_of(method)
    if isinstance(method, FittedMethod):
        return UsersFittedMethod(name=name, subject=method)
    return UsersMethod(name=name, subject=method)


class UsersMethod(SweptMethod):
    """This is a user's `Method`. Its options are the parameters of its `run`."""

    kind = USERS_KIND
    # It may train a causal model, which takes fresh prompts unless they are counted.
    tells_unset_counts = True

    @cached_property
    def _defaults(self) -> NamedValues:
        return keyword_defaults(self.subject.run, skip=1)

    def run(self, experiment: Experiment, /, **options: Any) -> Any:
        return self.subject.run(experiment, **options)

    def check(self, experiment: Experiment, /, **options: Any) -> None:
        self.subject.check(experiment, **options)

    def option_names(self, given: Collection[str]) -> Collection[str]:
        return self._defaults.keys()

    def whole_options(self) -> Collection[str]:
        return [name for name, value in self._defaults.items() if type(value) is int]

    def with_parameters(self, values: GivenValues) -> SweptMethod:
        return wrapped(with_changed_parameters(self.subject, values))

    def settle(
        self, experiment: Experiment, options: GivenValues
    ) -> tuple[Experiment, NamedValues]:
        values = {**self._defaults, **options}
        return experiment, {name: _setting(name, values[name]) for name in values}

    @property
    def has_users_subject(self) -> bool:
        return True

    def probes(self, experiment: Experiment, options: GivenValues) -> dict[str, Probe]:
        # The only way to learn what a method does is to compute its cell.
        return {"method": partial(unprobed, self.subject)}


class UsersFittedMethod(UsersMethod):
    """This is a user's `FittedMethod`. Its options are those of `fit` and `score`."""

    @cached_property
    def _fit_defaults(self) -> NamedValues:
        return keyword_defaults(self.subject.fit, skip=1)

    @cached_property
    def _defaults(self) -> NamedValues:
        defaults = keyword_defaults(self.subject.score, skip=2) | self._fit_defaults
        defaults.pop("folder", None)
        return defaults

    @property
    def scoring_settings(self) -> Collection[str]:
        return self._defaults.keys() - self._fit_defaults.keys()

    @property
    def folder_use(self) -> FolderUse:
        if "folder" in self._fit_defaults:
            return FolderUse.TO_RESUME
        return FolderUse.NEVER

    def shared_work(self, cells: Sequence["Cell"], folder: Path | None) -> object:
        first = cells[0]
        options = accepted_by(self.subject.fit, first.options | {"folder": folder})
        return self.subject.fit(without_test(first.experiment), **options)

    def result_of(self, cell: "Cell", shared: Any) -> object:
        options = accepted_by(self.subject.score, cell.options)
        return self.subject.score(shared, cell.experiment, **options)


def _setting(name: str, value: object) -> object:
    """Return an option's value as a cell stores it, or refuse one that it cannot."""
    if value is inspect.Parameter.empty:
        raise InputError(
            f"the method needs its option {name}: vary it, or give it a default"
        )
    if not isinstance(value, str | int | float | None):
        raise InputError(
            f"the option {name} is {checks.shown(value)}: options are numbers and "
            "text, so make it an attribute of the method"
        )
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)  # Strict JSON has no infinity.
    return value
