"""This module defines a cell, which is the work behind one row of a sweep."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment, given_settings
from iclab._experiment.probing import Behaviour, StoredAnswers
from iclab._experiment.settings import MIX_KEYS
from iclab._support.errors import ComputationError, InputError
from iclab._sweeps.identity import Identity, fit_key, key_of
from iclab._sweeps.methods.swept import NamedValues, SweptMethod

# These hold an entry for each of the user's objects in a cell, under the object's role.
# A role is "method", "versus", or the name of a setting such as "test_task". For
# a mixed setting it also has the first component with the object, as in "task[1]".
Behaviours = Mapping[str, Behaviour]
AnswersByRole = Mapping[str, StoredAnswers]


@dataclass(frozen=True, kw_only=True, eq=False)
class Cell:
    """A cell is one experiment with one method and that method's options.

    Attributes:
        experiment: The experiment, as the method will use it.
        method: The method.
        options: The method's options, as the user gave them.
        identity: What the cell's key is made of.
        label: What the cell's row calls the method.
        varied: The values of the sweep's keys, with None for those of an axis that does
            not concern the method.
        sweep: The time at which the cell's sweep began.
        behaviours: What the user's objects in the cell did at that time.
        failure: The reason why the cell must fail, if a probe has shown one.
    """

    experiment: Experiment
    method: SweptMethod
    options: NamedValues
    identity: Identity
    label: str
    varied: NamedValues
    sweep: str
    behaviours: Behaviours = field(default_factory=dict)
    failure: str | None = None

    @cached_property
    def key(self) -> str:
        """The key under which a folder keeps the cell."""
        return key_of(self.identity)

    @cached_property
    def fit(self) -> str | None:
        """The key of the cell's fit, which other cells may share, if it has one."""
        scoring_settings = self.method.scoring_settings
        if scoring_settings is None:
            return None
        return fit_key(self.identity, scoring_settings)

    @cached_property
    def joint_key(self) -> str:
        """A key that the cells share whose fits can all come from one run."""
        scoring_settings = self.method.scoring_settings
        if scoring_settings is None:
            return self.key
        return fit_key(self.identity, [*scoring_settings, *self.method.joint_settings])

    @cached_property
    def needed_columns(self) -> tuple[str, ...]:
        """The columns without which a stored result does not serve."""
        return self.method.needed_columns(self.options)

    @property
    def name(self) -> str:
        """What messages call the method, which is its label without any digest."""
        if self.identity["code"] is None:
            return self.label
        return self.label.removeprefix("own:").rpartition("#")[0]

    @property
    def fit_behaviours(self) -> Behaviours:
        """The behaviours of the objects that the cell's fit depends on."""
        return {
            role: behaviour
            for role, behaviour in self.behaviours.items()
            if role != "versus" and not role.startswith("test_")
        }

    @property
    def is_reusable(self) -> bool:
        """Whether a later sweep could tell that the cell's result still holds."""
        return are_checkable(self.behaviours)

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = {each.name: getattr(self, each.name) for each in fields(self)}
        settings = _portable_settings(attributes.pop("experiment"))
        return _rebuilt_cell, (settings, attributes)


def _portable_settings(experiment: Experiment) -> NamedValues:
    """Return the settings from which another process can build the same experiment.

    What was left unset stays unset, since a method may go on to change the experiment.
    A user's kernel or spectrum travels as the values that the cell's key was made of.
    In a mixture it travels as it is, since its values may differ between components.
    """
    if not given_settings(experiment).keys().isdisjoint(MIX_KEYS):
        return given_settings(experiment)
    longest = max(experiment.train.context_length, experiment.test.context_length)
    return {
        key: spelling.portable(value, experiment.dim, longest)
        for key, value in given_settings(experiment).items()
    }


def _rebuilt_cell(settings: NamedValues, attributes: NamedValues) -> Cell:
    return Cell(experiment=Experiment(**settings), **attributes)


def are_checkable(behaviours: Behaviours) -> bool:
    """Tell whether each object has either answers to compare or a `version`."""
    return all(behaviour.is_checkable for behaviour in behaviours.values())


def answers_of(behaviours: Behaviours) -> AnswersByRole:
    """Return the part of the behaviours that a folder stores."""
    return {role: behaviour.answers for role, behaviour in behaviours.items()}


def agree(behaviours: Behaviours, stored: AnswersByRole) -> bool:
    """Tell whether the objects answer as they did, within rounding.

    An object without answers agrees if it had none then either. Whether that allows
    reuse is for `are_checkable` to say.
    """
    if behaviours.keys() != stored.keys():
        return False
    for role, behaviour in behaviours.items():
        has_no_answers = behaviour.answers is None and stored[role] is None
        if not (has_no_answers or behaviour.matches(stored[role])):
            return False
    return True


def place_in_words(values: Mapping[str, Any]) -> str:
    """Return a place in the grid, such as `kappa=2, method=simulate`."""
    return ", ".join(
        f"{key}={value}" for key, value in values.items() if value is not None
    )


def located(
    error: InputError, varied: Mapping[str, Any], method: str | None = None
) -> InputError:
    """Return the error with the place in the grid at which it arose."""
    place = place_in_words({**varied, "method": method})
    return InputError(f"at {place}: {error}" if place else str(error))


def reason_of(error: BaseException) -> str:
    """Return the text that a failed cell keeps of an error."""
    if isinstance(error, InputError | ComputationError):
        return str(error)
    return f"{type(error).__name__}: {error}"
