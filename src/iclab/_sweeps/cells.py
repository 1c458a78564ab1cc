"""A cell: one experiment, one method and its settings, under a key made from their content."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, NamedTuple

from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment, content
from iclab._experiment.probes import (
    Answers,
    answers_digest,
    probe_setting,
    same_answers,
)
from iclab._experiment.settings import SETTINGS
from iclab._support.errors import ComputationError, InputError
from iclab._support.identity import readable_part
from iclab._sweeps.methods import (
    BuiltIn,
    FittedMethod,
    Method,
    Values,
    fit_revision,
    probe_predictor,
    weights_of,
)

FORMAT_VERSION = 2
# What a key is made of. `code` has the fingerprint, and `probes` a digest of the answers, of a user's object.
IDENTITY = ("experiment", "method", "kind", "revision", "settings", "code", "probes")
_UNCHECKED = "unchecked-"  # how the digest of a probe that tells nothing begins
_UNREADABLE = "#unknown"  # how the label of a setting without a fingerprint ends
# A control has the settings of the cell that it stands beside, and these for the lengths that it ran on.
CONTROL_LENGTHS = ("control_length", "test_control_length")
_OWN_SETTINGS = [
    key
    for key, setting in SETTINGS.items()
    if setting.catalogue and setting.catalogue.keeps_own
]


def digest_of(parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def key_of(identity: Mapping[str, Any]) -> str:
    return f"{FORMAT_VERSION}-{digest_of({name: identity[name] for name in IDENTITY})}"


def uncorrelated(length: int) -> Values:
    """The settings of a control's context."""
    return {
        "context_length": length,
        "kernel": "independent",
        "noise_kernel": "independent",
    }


def fit_key(identity: Mapping[str, Any], scoring: Collection[str]) -> str:
    """A key without the test, the `scoring` options, and the revision of how a fit is scored."""
    parts = {**identity, "revision": fit_revision(identity["kind"])}
    if length := identity["settings"].get(CONTROL_LENGTHS[0]):
        parts["experiment"] = parts["experiment"] | uncorrelated(length)
        scoring = [*scoring, *CONTROL_LENGTHS]
    for name in ("experiment", "probes"):
        parts[name] = {
            key: value
            for key, value in parts[name].items()
            if not key.startswith("test_")
        }
    for name in ("settings", "probes"):
        parts[name] = {
            key: value for key, value in parts[name].items() if key not in scoring
        }
    return key_of(parts)


@dataclass(frozen=True, eq=False)
class Cell:
    """One row's work.

    Attributes:
        options: As the user gave them.
        varied: The sweep's keys, with None for one that does not concern the method.
        sweep: When its sweep began.
        scoring: See `Request`, as for `needs`.
        answers: What the user's objects did when the sweep began.
        failure: What one of them raised then.
    """

    experiment: Experiment
    method: Method
    options: Values
    identity: Values
    label: str
    varied: Values
    sweep: str
    scoring: Collection[str] = ()
    needs: tuple[str, ...] = ()
    answers: Mapping[str, Answers] = field(default_factory=dict)
    failure: str | None = None

    @cached_property
    def key(self) -> str:
        return key_of(self.identity)

    @cached_property
    def fit(self) -> str | None:
        """The name of its model, which cells share if they differ only in how that is scored."""
        return (
            fit_key(self.identity, self.scoring)
            if isinstance(self.method, FittedMethod)
            else None
        )

    @property
    def name(self) -> str:
        """The method, as messages call it."""
        return (
            self.label.removeprefix("own:").rpartition("#")[0]
            if self.identity["code"]
            else self.label
        )

    @property
    def own_objects(self) -> list[Any]:
        """The user's, which are part of it."""
        if not self.identity["probes"]:
            return []
        questions = Prober().questions(
            self.experiment, self.identity["experiment"], self.method, self.options
        )
        return [question.subject for question in questions.values()]

    @property
    def is_reusable(self) -> bool:
        """Whether a change to those could be noticed, so that it may be stored."""
        return not any(
            mark.startswith(_UNCHECKED) for mark in self.identity["probes"].values()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # A user's own kernel travels as its values, so workers need not import its class.
        return _rebuilt, (
            content(self.experiment),
            *(getattr(self, each.name) for each in fields(self)[1:]),
        )


def _rebuilt(description: Values, *rest: Any) -> Cell:
    return Cell(Experiment(**description), *rest)


def place(varied: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value}" for key, value in varied.items() if value is not None
    )


def located(
    error: InputError, varied: Mapping[str, Any], method: str | None = None
) -> InputError:
    where = place({**varied, "method": method})
    return InputError(f"at {where}: {error}" if where else str(error))


def reason(error: BaseException) -> str:
    is_ours = isinstance(error, InputError | ComputationError)
    return str(error) if is_ours else f"{type(error).__name__}: {error}"


class _Question(NamedTuple):
    """One of the user's objects, and how to ask what it does."""

    subject: Any
    ask: Callable[[], Answers]


class Prober:
    """Asks the user's objects in cells what they do. It asks those of an experiment only once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Answers] = {}
        self.began = datetime.now(UTC).isoformat()

    def questions(
        self, experiment: Experiment, labels: Values, method: Method, options: Values
    ) -> dict[str, _Question]:
        """By the object's role: a setting, "method" or "versus"."""
        found = {
            key: _Question(
                getattr(experiment, key),
                partial(self._of_setting, experiment, key, labels[key]),
            )
            for key in _OWN_SETTINGS
            if labels[key].startswith("own:")
        }
        if not isinstance(method, BuiltIn):
            return found | {
                "method": _Question(method, list)
            }  # all that it does is the cell itself
        if method.is_users:
            found["method"] = _Question(
                method.subject, partial(method.probe, experiment, options)
            )
        if (rival := options.get("versus")) and not rival.is_built_in:
            found["versus"] = _Question(
                rival.source, partial(probe_predictor, rival, experiment, options)
            )
        return found

    def _of_setting(self, experiment: Experiment, key: str, label: str) -> Answers:
        value, prompts = (
            getattr(experiment, key),
            experiment.test if key.startswith("test_") else experiment.train,
        )
        shape = prompts.dim, prompts.context_length
        if (
            name := (id(value) if label.endswith(_UNREADABLE) else label, shape)
        ) not in self._known:
            self._known[name] = (
                probe_setting(value, *shape) if spelling.is_user_defined(value) else []
            )
        return self._known[name]

    def first_answers(
        self,
        experiment: Experiment,
        labels: Values,
        method: Method,
        options: Values,
        is_readable: bool,
    ) -> tuple[dict[str, str], dict[str, Answers], str | None]:
        """The `probes` of a cell's identity, its `answers` and its `failure`.

        `is_readable` says whether the fingerprint of the method's code is whole.
        """
        digests, answers, failure = {}, dict[str, Answers](), None
        for role, (subject, ask) in self.questions(
            experiment, labels, method, options
        ).items():
            # Other code is in the identity already.
            code = (
                readable_part(subject)[0]
                if labels.get(role, "").endswith(_UNREADABLE)
                else ""
            )
            try:
                answers[role] = ask()
            except Exception as error:  # a user's code may raise anything
                answers[role], failure = None, failure or reason(error)
            has_only_code = answers[role] == [] and (role != "method" or is_readable)
            if answers[role] or has_only_code or hasattr(subject, "version"):
                digests[role] = digest_of([code, answers_digest(answers[role] or [])])
            else:
                digests[role] = f"{_UNCHECKED}{self.began}-{id(subject)}"
        return digests, answers, failure

    def check_unchanged(self, cell: Cell) -> None:
        """A file may have changed since the sweep began, or another process may not see the same."""
        settings = cell.identity["settings"]
        if (
            isinstance(cell.method, BuiltIn)
            and settings | weights_of(cell.method, cell.options) != settings
        ):
            raise ComputationError(
                "the pretrained model's files have changed since the sweep began: run again"
            )
        if not any(cell.answers.values()):
            return
        questions = self.questions(
            cell.experiment, cell.identity["experiment"], cell.method, cell.options
        )
        for role, (_, ask) in questions.items():
            if cell.answers[role] and not same_answers(cell.answers[role], ask()):
                raise ComputationError(
                    f"your {role} no longer answers as it did where the sweep began: keep the files and "
                    "variables that it reads the same, in every process, and run again"
                )
