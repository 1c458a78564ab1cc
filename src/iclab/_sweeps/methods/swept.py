"""This module lists the questions that a sweep asks of each of its methods.

The rest of the package never asks what kind a method is. To add a kind, derive it from
`SweptMethod`, give it a revision in `revisions.py`, and name it in `lookup.py`.
"""

import abc
import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from iclab._experiment.experiment import Experiment, given_settings
from iclab._experiment.probing import Behaviour
from iclab._experiment.settings import TEST_KEYS
from iclab._support.fingerprints import fingerprint
from iclab._support.option_schema import Options
from iclab._support.records import Record
from iclab._sweeps.methods.base import Method
from iclab._sweeps.methods.parameters import variable_parameters

if TYPE_CHECKING:
    from iclab._sweeps.cells import Cell

# Settings, options and the columns of a row are all values under names.
NamedValues = dict[str, Any]
# These are options or parameters as the user gave them, before any check.
GivenValues = Mapping[str, Any]
# This function returns what one of the user's objects does on fixed inputs.
Probe = Callable[[], Behaviour]


class FolderUse(enum.Enum):
    """This says when a stored sweep gives a method a folder for its fit."""

    NEVER = enum.auto()
    # The method gets a folder only with `keep_models`.
    TO_KEEP = enum.auto()
    # It always gets one for its checkpoints, which is kept only with `keep_models`.
    TO_RESUME = enum.auto()
    # It always gets one, which is always kept.
    ALWAYS = enum.auto()


@dataclass(frozen=True, kw_only=True, eq=False)
class SweptMethod(Method):
    """This is a method as a sweep holds it: a built-in one, or a user's in a wrapper.

    Attributes:
        name: What the keys of its cells call the method.
        subject: The predictor, model or user's `Method` that it runs, if any.
        given_label: The label that the user chose for it, if any.
        label: What rows call it, once a sweep has listed it. The label of a user's
            object has the form `own:TEXT#CODE`.
        code: The digest by which a sweep knows the user's object in it, if any.
    """

    name: str
    subject: Any = field(default=None, repr=False)
    given_label: str | None = field(default=None, repr=False)
    label: str = field(default="", repr=False)
    code: str | None = field(default=None, repr=False)

    # This is the method's entry in `revisions.py`.
    kind: ClassVar[str]
    # This says whether the option `versus` names a predictor to compare with.
    takes_rival: ClassVar[bool] = False
    # This says whether a count that is left unset may differ from its stated default.
    tells_unset_counts: ClassVar[bool] = False
    # Quick cells travel to a worker in packs of at most this many.
    most_cells_per_job: ClassVar[int] = 1
    # One call of `joint_work` makes the fits that differ only in these settings.
    joint_settings: ClassVar[tuple[str, ...]] = ()

    # These questions concern the keys that a sweep can set and vary.

    @abc.abstractmethod
    def option_names(self, given: Collection[str]) -> Collection[str]:
        """Return the options that the method reads when the `given` ones are set."""

    def whole_options(self) -> Collection[str]:
        """Return the whole-numbered options that iclab's own tables do not list."""
        return ()

    def parameters(self) -> NamedValues:
        """Return the parameters of the subject that a sweep can vary."""
        if self.subject is None:
            return {}
        return variable_parameters(self.subject)

    def with_parameters(self, values: GivenValues) -> "SweptMethod":
        """Return the method whose subject has these values for its `parameters`."""
        raise NotImplementedError(f"{self.name} has no parameters")

    # These questions concern what tells one cell's result from another's.

    @abc.abstractmethod
    def settle(
        self, experiment: Experiment, options: GivenValues
    ) -> tuple[Experiment, NamedValues]:
        """Return the experiment as the method will use it, and the cell's settings.

        The settings are all the options that the result depends on, each with its
        default if it was not given. This must work on a machine that could not run the
        cell.
        """

    def needed_columns(self, options: GivenValues) -> tuple[str, ...]:
        """Return the columns without which a stored result does not serve."""
        return ()

    @property
    def has_users_subject(self) -> bool:
        """Tell whether the subject is a user's object, which no name describes."""
        return False

    def subject_fingerprint(self) -> str:
        """Return the digest of the subject's name, parameters and definition."""
        return fingerprint(self.subject)

    def probes(self, experiment: Experiment, options: GivenValues) -> dict[str, Probe]:
        """Return a probe for each object of the user's, as "method" or "versus"."""
        return {}

    def weight_digests(self, options: GivenValues) -> NamedValues:
        """Return the settings that stand for pretrained models' files, as of now."""
        return {}

    # These questions concern the work.

    @property
    def scoring_settings(self) -> Collection[str] | None:
        """Return the settings that a fit does not depend on, or None without a fit.

        Cells that differ only in these settings and in their tests share one call of
        `shared_work`.
        """
        return None

    @property
    def folder_use(self) -> FolderUse:
        """Say when `shared_work` gets a folder."""
        return FolderUse.NEVER

    def shared_work(self, cells: Sequence["Cell"], folder: Path | None) -> object:
        """Do the work that these cells share, such as a fit, and return its product."""
        return None

    def joint_work(self, cells: Sequence["Cell"], is_kept: bool) -> Sequence[object]:
        """Return what `shared_work` would for each of these cells, from one run.

        They differ in their `joint_settings`. With `is_kept`, each product goes on to
        `keep_work`.
        """
        raise NotImplementedError(f"{self.name} has no joint settings")

    def keep_work(self, product: Any, folder: Path) -> None:
        """Save one product of `joint_work`, as `shared_work` would have."""
        raise NotImplementedError(f"{self.name} has no joint settings")

    def result_of(self, cell: "Cell", shared: Any) -> object:
        """Return a cell's result, given what `shared_work` returned."""
        return self.run(cell.experiment, **cell.options)

    def result_columns(self) -> Collection[str] | None:
        """Return every column that a result may have, or None if that is unknown."""
        return None


def swept_options(table: type[Options]) -> tuple[str, ...]:
    """Return the names of those options in a table that a sweep can vary."""
    return tuple(each.name for each in table.table() if each.swept)


def checked_values(
    table: type[Options], options: GivenValues, names: Collection[str]
) -> NamedValues:
    """Return the checked value of each named option, or its default in the table."""
    checked = table.of({name: options[name] for name in names if name in options})
    return {name: getattr(checked, name) for name in names}


def fit_settings(
    table: type[Options], options: GivenValues, names: Collection[str]
) -> NamedValues:
    """Return what `checked_values` does, without the time of a fit that converges.

    Such a cell has no `training_time` in its key, in any version of the folder.
    """
    settings = checked_values(table, options, names)
    if settings.get("training_time") is None:
        settings.pop("training_time", None)
    return settings


def columns_of(result: Record | NamedValues) -> NamedValues:
    """Return one of iclab's results as columns, unless it is that already."""
    return result.to_dict() if isinstance(result, Record) else dict(result)


def shown_fields(result_class: type[Record]) -> list[str]:
    """Return the fields of one of iclab's results that become columns."""
    return [each.name for each in fields(result_class) if each.repr]


def without_test(experiment: Experiment) -> Experiment:
    """Return the experiment with its test set equal to its training distribution."""
    if experiment.test == experiment.train:
        return experiment
    given = given_settings(experiment)
    of_test = (*TEST_KEYS, "test_mix")
    return Experiment(**{key: given[key] for key in given if key not in of_test})
