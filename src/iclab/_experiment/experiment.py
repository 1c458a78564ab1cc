"""An experiment: what a model is pretrained on and tested on, and the file that holds it."""

import json
import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, Unpack

from iclab._experiment import sizes, spelling
from iclab._experiment.prompts import PromptDistribution, check_distribution
from iclab._experiment.settings import EXPERIMENT_KEYS, PROMPT_KEYS, SETTINGS, TEST_KEYS
from iclab._generated_keywords import ExperimentAttributes, ExperimentKeywords
from iclab._method_options import FILE_OPTIONS
from iclab._support import checks, files
from iclab._support.errors import InputError, about
from iclab._support.files import PathLike
from iclab._support.option_schema import spelled_out
from iclab._support.records import Record
from iclab.tasks import Process
from iclab.tokens import Table

# Experiment files: flat TOML or JSON, with the flags' names as keys and a `[vary]` table for a sweep.


FORMAT_VERSION = 1
MAX_BYTES = 100 * 10**6

# The commands' own flags that a file may hold. Each command takes its own and passes over the rest.
COMMAND_KEYS = (
    *FILE_OPTIONS,
    "model",
    "predictor",
    "versus",
    "target_error",
    "method",
    "vary",
    "control",
)


def check_version(version: Any) -> None:
    if checks.integer("format_version", version) > FORMAT_VERSION:
        raise InputError(
            f"the experiment has format version {version}, and this iclab reads up to {FORMAT_VERSION}: "
            "upgrade iclab"
        )


def key_name(key: str) -> str:
    """`--test-task-cov` and `Test_Task_Cov` both name `test_task_cov`."""
    return key.strip().lstrip("-").replace("-", "_").lower()


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `kernel.length = …` as a table within a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def anchored(key: str, value: Any, folder: Path) -> Any:
    """A setting whose files, if it names any, are looked for in `folder`."""
    setting = SETTINGS.get(key_name(key))
    if setting and setting.catalogue and isinstance(value, str):
        return setting.catalogue.anchored(value, folder)
    return value


def read_document(path: Path) -> dict[str, Any]:
    """The file's settings under their Python names. Files that it names are relative to it."""
    text = files.read_text(path, MAX_BYTES)
    is_json = path.suffix.lower() == ".json"
    try:
        raw = json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}. "
            'Text needs straight quotes, as in "exponential:4", and decimals need a point'
        ) from None
    if not isinstance(raw, dict):
        raise InputError(f"{path} must hold one object of settings")
    if not raw:
        raise InputError(
            f"{path} holds no settings: write some, such as dim = 32, or leave the file out"
        )
    known = [*EXPERIMENT_KEYS, *COMMAND_KEYS, "format_version"]
    check_version(raw.get("format_version", FORMAT_VERSION))
    document: dict[str, Any] = {}
    for key, value in raw.items():
        name = "method" if key_name(key) == "methods" else key_name(key)
        if name not in known:
            raise checks.unknown(f"key in {path}", key, known)
        if name in document:
            raise InputError(f"{path} sets {name} twice: remove one")
        document[name] = anchored(name, value, path.parent)
    if "vary" in document:
        if not isinstance(document["vary"], dict):
            raise InputError(
                f"vary in {path} must be a table: write [vary], then lines such as kappa = [1, 2]"
            )
        document["vary"] = dict(
            _flattened(document["vary"])
        )  # the sweep splits and anchors the values
    return document


def write_document(path: Path, document: Mapping[str, Any]) -> None:
    import tomli_w

    is_json = files.check_writable(path).suffix.lower() == ".json"
    text = (
        json.dumps(document, allow_nan=False) + "\n"
        if is_json
        else tomli_w.dumps(document)
    )
    if len(text) > MAX_BYTES:
        raise InputError(
            f"the experiment's arrays would make {path} larger than {MAX_BYTES / 1e6:.0f} MB: "
            "keep them in .npy files, and name those in an experiment file that you write yourself"
        )
    files.write_text(path, text)


@dataclass(frozen=True, init=False)
class Experiment(ExperimentAttributes):
    """Pretraining on n prompts whose tasks come from a pool of k, then a test on fresh tasks.

    The keywords are the settings of docs/experiments.md, and each is also an attribute.

    Args:
        train: The training distribution. In its place, give the arguments of `PromptDistribution`
            (`dim`, `kernel`, …) directly.
        test: The whole test distribution. In its place, give only what differs from training, as
            `test_kernel`, `test_task_cov`, …; the rest then follows training, in sweeps too.
        n_prompts: n, or `math.inf` for fresh prompts at each step. Give this or `tau`.
        tau: n/d². If neither is given it is 4, but a causal model takes fresh prompts.
        n_tasks: k, or `math.inf` for a fresh task in each prompt. Give this or `kappa`.
        kappa: k/d. If neither is given it is 10, but a causal model takes fresh tasks.

    >>> experiment = Experiment(dim=10, kappa=2, task_cov="linear", test_task_cov="spike:3")
    >>> experiment.n_prompts, experiment.n_tasks, experiment.task_cov, experiment.test_task_cov
    (400, 20, Linear(), Spike(direction=3))
    """

    train: PromptDistribution
    test: PromptDistribution
    n_prompts: Any  # whole, or infinite
    n_tasks: int | float

    @spelled_out((name, None, setting.help) for name, setting in SETTINGS.items())
    def __init__(
        self,
        *,
        train: PromptDistribution | None = None,
        test: PromptDistribution | None = None,
        **settings: Unpack[ExperimentKeywords],
    ) -> None:
        checks.keywords("setting", settings, EXPERIMENT_KEYS)
        given: dict[str, Any] = {
            key: value for key, value in settings.items() if value is not None
        }
        sizes.check_one_form(given)
        training = {key: given[key] for key in PROMPT_KEYS if key in given}
        shift = {
            key.removeprefix("test_"): given[key] for key in TEST_KEYS if key in given
        }
        if train is not None and training:
            raise InputError(
                f"give either train or {', '.join(training)}: train.replace(...) changes a copy"
            )
        if test is not None and shift:
            raise InputError(f"give either test or test_{next(iter(shift))}, not both")
        train = (
            PromptDistribution(**training)
            if train is None
            else check_distribution(train)
        )
        if test is None:
            with about("in the test (--test-* flags)"):
                test = train.replace(**shift) if shift else train
        else:
            shift = {"query": check_distribution(test, train.dim).query, **test._given}
            del shift["dim"]

        n_prompts, prompts_as_given = sizes.resolve(
            "n_prompts", given, train.dim**2, SETTINGS["tau"].default
        )
        n_tasks, tasks_as_given = sizes.resolve(
            "n_tasks", given, train.dim, SETTINGS["kappa"].default
        )
        counts = {
            key: value
            for key, value in (prompts_as_given | tasks_as_given).items()
            if key in given
        }
        pinned = {
            f"test_{key}": test._given.get(key, test.query)
            for key in PROMPT_KEYS
            if key in shift
        }
        self._given: dict[str, Any]
        object.__setattr__(self, "train", train)
        object.__setattr__(self, "test", test)
        object.__setattr__(self, "n_prompts", n_prompts)
        object.__setattr__(self, "n_tasks", n_tasks)
        object.__setattr__(self, "_given", {**train._given, **counts, **pinned})

    @property
    def kappa(self) -> float:
        """k/d."""
        return self.n_tasks / self.dim

    @property
    def tau(self) -> float:
        """n/d²."""
        return self.n_prompts / self.dim**2

    def replace(self, **changes: Unpack[ExperimentKeywords]) -> "Experiment":
        """A copy with some settings changed, by their flat names (`dim`, `test_kernel`, …).

        Ratios stay ratios, and test settings that were left unset go on following training.
        """
        return Experiment.from_dict(sizes.overridden(self._given, changes))

    def to_dict(self) -> dict[str, Any]:
        """The settings as an experiment file holds them. Arrays are included, so it needs no other file.

        A test setting, a query, or a number of prompts or tasks that was left unset stays unset. A task,
        token or noise class of your own is only named: give it again after loading.
        """
        longest = max(self.train.context_length, self.test.context_length)
        given = dict(self._given)
        if any(
            isinstance(task, Process) and spelling.is_user_defined(task)
            for task in (self.task, self.test_task)
        ):
            given |= {
                "query": self.query,
                "test_query": self.test_query,
            }  # its name would not tell them
        return {"format_version": FORMAT_VERSION} | {
            key: spelling.spelled(spelling.portable(value, self.dim, longest))
            for key, value in given.items()
        }

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Experiment":
        """The inverse of `to_dict`. Settings that are left out take their defaults."""
        known = dict(settings)
        check_version(known.pop("format_version", FORMAT_VERSION))
        checks.keywords("setting", known, EXPERIMENT_KEYS)
        return cls(**known)

    def save(self, path: PathLike) -> None:
        """Write an experiment file: JSON if the name ends in `.json`, otherwise TOML."""
        write_document(Path(path), self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> "Experiment":
        """Read an experiment file. Keys that belong to commands (`ridge`, `[vary]`, …) are passed over."""
        document = read_document(Path(path))
        return cls(**{key: document[key] for key in EXPERIMENT_KEYS if key in document})


for _key in (*PROMPT_KEYS, *TEST_KEYS):
    _path = _key.replace("test_", "test.") if _key in TEST_KEYS else f"train.{_key}"
    setattr(Experiment, _key, property(attrgetter(_path), doc=f"`{_path}`."))


def check_experiment(experiment: Any) -> Experiment:
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"expected an iclab.Experiment, not {type(experiment).__name__}: "
            "build one with iclab.Experiment(train=prompts)"
        )
    return experiment


def sizes_used(experiment: Experiment) -> dict[str, Any]:
    """The whole sizes behind a result, for its table and its JSON."""
    return {
        "dim": experiment.dim,
        "context_length": experiment.train.context_length,
        "test_context_length": experiment.test.context_length,
        "n_prompts": spelling.spelled(experiment.n_prompts),
        "n_tasks": spelling.spelled(experiment.n_tasks),
    }


def content(experiment: Experiment) -> dict[str, Any]:
    """Every setting, resolved: equal for equal experiments, however they were given."""
    test = {
        f"test_{key}": value
        for key, value in experiment.test._content.items()
        if key != "dim"
    }
    counts = {"n_prompts": experiment.n_prompts, "n_tasks": experiment.n_tasks}
    return {**experiment.train._content, **counts, **test}


def content_labels(experiment: Experiment) -> dict[str, Any]:
    """What stored keys are made of: `content` as numbers and short text."""
    return {key: spelling.label(value) for key, value in content(experiment).items()}


def follows_training_length(experiment: Experiment) -> bool:
    """Whether the test's context length was left to follow training's."""
    return not {"test_context_length", "test_alpha"} & experiment._given.keys()


def unset_counts(experiment: Experiment) -> tuple[str, ...]:
    """Return which of `n_prompts` and `n_tasks` were given in neither of their forms."""
    given = experiment._given
    return tuple(
        key
        for key in ("n_prompts", "n_tasks")
        if key not in given and sizes.OTHER_FORM[key] not in given
    )


def fresh_unless_stated(experiment: Experiment) -> Experiment:
    """With endless prompts, and endless tasks, where their number was left unset."""
    unset: Any = dict.fromkeys(unset_counts(experiment), math.inf)
    return experiment.replace(**unset) if unset else experiment


def with_test(experiment: Experiment, test: PromptDistribution) -> Experiment:
    """The same pretraining with another test."""
    counts = {
        key: value
        for key, value in experiment._given.items()
        if key in ("n_prompts", "tau", "n_tasks", "kappa")
    }
    return Experiment(train=experiment.train, test=check_distribution(test), **counts)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ExperimentResult(Record):
    """A record that keeps its experiment, and shows the whole sizes that were used."""

    experiment: Experiment = field(repr=False)

    def __post_init__(self) -> None:
        sources = (self.experiment.tokens, self.experiment.test_tokens)
        if doubts := [
            doubt
            for each in sources
            if isinstance(each, Table)
            for doubt in each._doubts
        ]:
            object.__setattr__(
                self, "warnings", tuple(dict.fromkeys([*doubts, *self.warnings]))
            )

    def _shown(self) -> dict[str, Any]:
        return super()._shown() | sizes_used(self.experiment)
