"""What a method is, the built-in ones with their revisions, and how a name or an object becomes one."""

import abc
import dataclasses
import inspect
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

import iclab
from iclab._experiment.experiment import Experiment, with_test
from iclab._experiment.probes import Answers, probe_or_raise
from iclab._experiment.settings import TEST_KEYS
from iclab._experiment.streams import draw_prompts
from iclab._method_options import (
    METHOD_OPTIONS,
    EvaluationOptions,
    SimulationOptions,
    TheoryOptions,
)
from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._support.option_schema import Options
from iclab._support.records import Caveat, CodedText, code_of, plain
from iclab._support.references import is_reference

Values = dict[str, Any]


class Method(abc.ABC):
    """A way from an experiment to a result. Write `run`, and give an instance to `iclab.sweep`.

    The parameters of `run` after the experiment are the method's options, which a sweep can set and vary.
    A stored cell is used again only while the class's code, the instance's attributes and the files that
    it read stay the same.

    Attributes:
        name: What tables and legends call it. By default its class, with its attributes.

    >>> import iclab
    >>> class NoiseFloor(Method):
    ...     def run(self, experiment, *, margin=0.0):
    ...         return {"icl_error": experiment.test.noise_var + margin}
    >>> iclab.sweep(iclab.Experiment(), {"margin": [0, 1]}, NoiseFloor())["icl_error"].tolist()
    [0.01, 1.01]
    """

    name: str

    @abc.abstractmethod
    def run(self, experiment: Experiment, /, *arguments: Any, **options: Any) -> Any:
        """The result: a dict of numbers and text, which become columns, or any of iclab's own results.

        Plots draw `icl_error`, with `icl_stderr` as its error bar. `warnings` is a list of texts.
        """

    def check(self, experiment: Experiment, /, **options: Any) -> None:  # noqa: B027
        """Raise `iclab.InputError` for what `run` cannot do. A sweep checks all cells before it runs any."""


class FittedMethod(Method):
    """A method whose costly part does not depend on the test. Write `fit` and `score` in place of `run`.

    Cells that differ only in `test_` settings, or in the options of `score`, share one call of `fit`.

    >>> import iclab
    >>> class Shrunk(FittedMethod):
    ...     def fit(self, experiment, *, seed=0):
    ...         return iclab.simulate(experiment, repeats=1, seed=seed).models[0]
    ...
    ...     def score(self, model, experiment, *, gain=1.0):
    ...         return iclab.evaluate(experiment, lambda *prompt: gain * model(*prompt), test_prompts=100)
    >>> len(iclab.sweep(iclab.Experiment(dim=4), {"gain": [0.9, 1], "test_alpha": [1, 2]}, Shrunk()))
    4
    """

    @abc.abstractmethod
    def fit(self, experiment: Experiment, /, *arguments: Any, **options: Any) -> Any:
        """Whatever `score` needs, from the experiment's pretraining alone.

        With a parameter `folder=None`, a stored sweep gives it a path to save in and to resume from,
        which `keep_models` keeps.
        """

    @abc.abstractmethod
    def score(
        self, fitted: Any, experiment: Experiment, /, *arguments: Any, **options: Any
    ) -> Any:
        """The result on the experiment's test, as `Method.run` returns it."""

    def run(self, experiment: Experiment, /, *arguments: Any, **options: Any) -> Any:
        """`fit`, and then `score`."""
        fitted = self.fit(experiment, **taken_by(self.fit, options))
        return self.score(fitted, experiment, **taken_by(self.score, options))


def keyword_defaults(function: Any, skip: int) -> Values:
    """Its named parameters after the first `skip`, each with its default."""
    every = list(inspect.signature(function).parameters.values())[skip:]
    return {
        each.name: each.default
        for each in every
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def taken_by(step: Any, options: Mapping[str, Any]) -> Values:
    """Those of the options that `fit` or `score` has a parameter for."""
    parameters = inspect.signature(step).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {
        name: value
        for name, value in options.items()
        if takes_all or name in parameters
    }


def option_defaults(method: Method) -> Values:
    """The options of a user's method, from its signatures."""
    if not isinstance(method, FittedMethod):
        return keyword_defaults(method.run, 1)
    defaults = keyword_defaults(method.score, 2) | keyword_defaults(method.fit, 1)
    return {name: default for name, default in defaults.items() if name != "folder"}


def takes_folder(method: Method) -> bool:
    return isinstance(method, FittedMethod) and "folder" in keyword_defaults(
        method.fit, 1
    )


# Raise a kind's revision when its numbers change: its stored cells are then outdated, and its kept models are
# scored again. They are fitted again when `_SIMULATED_FITS` or training's own `REVISION` rises.
_REVISIONS = {"asymptotic": 1, "theory": 2, "evaluate": 2, "simulate": 1, "train": 1}
_SIMULATED_FITS = 1

THEORIES = {
    "asymptotic": False,
    "theory": True,
    "finite-size": True,
}  # whether each is for the stated d
COMPARISONS = ("versus", "by_position")
NO_IDG = Caveat(
    "no-idg-error",
    "A predictor covers the test prompts but not the training prompts.",
    "Give `--no-in-distribution`.",
)
_PROBED_PROMPTS = 32


def fit_revision(kind: str) -> int:
    if kind == "own":
        return revision(kind)
    return (
        _training().REVISION
        if kind == "train"
        else _SIMULATED_FITS
        if kind == "simulate"
        else 0
    )


@cache
def revision(kind: str) -> int:
    """Of a kind of method. A user's "own" may call any of the others."""
    return (
        sum(map(revision, _REVISIONS))
        if kind == "own"
        else _REVISIONS.get(kind, 0) + fit_revision(kind)
    )


class Request(NamedTuple):
    """What a cell asks of its method.

    Attributes:
        experiment: As the method will use it.
        settings: Every option that the result depends on, with its default if it was not given.
        scoring: Those of the settings that a fit does not depend on.
        needs: Columns without which a stored result does not serve, although its key is right.
    """

    experiment: Experiment
    settings: Values
    scoring: Collection[str] = ()
    needs: tuple[str, ...] = ()


class BuiltIn(Method):
    """It stands for one of iclab's functions. `subject` is the predictor or model that this is given."""

    kind: ClassVar[str]  # its entry in `_REVISIONS`
    subject: Any = None

    @property
    def is_users(self) -> bool:
        """Whether the subject is the user's object, which its name does not fully describe."""
        return False

    @abc.abstractmethod
    def option_names(self, given: Collection[str]) -> tuple[str, ...]:
        """Those that it reads, when these are given."""

    @abc.abstractmethod
    def request(self, experiment: Experiment, options: Mapping[str, Any]) -> Request:
        """This must work on a machine that could not run the cell."""

    def probe(self, experiment: Experiment, options: Mapping[str, Any]) -> Answers:
        """What the user's subject does."""
        return []


def _swept(table: type[Options]) -> tuple[str, ...]:
    return tuple(each.name for each in table.table() if each.swept)


def _values(
    table: type[Options], options: Mapping[str, Any], names: Sequence[str]
) -> Values:
    checked = table.of({name: options[name] for name in names if name in options})
    return {name: getattr(checked, name) for name in names}


def untested(experiment: Experiment) -> Experiment:
    """With the one test that no sweep has chosen: its training."""
    if experiment.test == experiment.train:
        return experiment
    return Experiment(
        **{
            key: value
            for key, value in experiment._given.items()
            if key not in TEST_KEYS
        }
    )


@dataclass(frozen=True)
class LimitMethod(BuiltIn):
    """`iclab.theory` as d → ∞. The subject is a baseline, or None for attention."""

    subject: Any = None
    kind = "asymptotic"

    @property
    def name(self) -> str:  # type: ignore[override]
        return (
            self.kind
            if self.subject is None
            else f"{self.kind}:{_resolved(self.subject).label}"
        )

    def _arguments(self) -> Values:
        predictor = "attention" if self.subject is None else self.subject
        return {"finite_size": THEORIES[self.kind], "predictor": predictor}

    def run(self, experiment: Experiment, /, **options: Any) -> Any:
        return iclab.theory(experiment, **self._arguments(), **options)

    def check(self, experiment: Experiment, /, **options: Any) -> None:
        from iclab._theory.theory import check_theory

        check_theory(experiment, **self._arguments(), **options)

    def option_names(self, given: Collection[str]) -> tuple[str, ...]:
        return _swept(TheoryOptions) if self.subject is None else ()

    def request(self, experiment: Experiment, options: Mapping[str, Any]) -> Request:
        return Request(
            experiment, _values(TheoryOptions, options, self.option_names(()))
        )

    def of(self, predictor: Any) -> "LimitMethod":
        """The same theory of a predictor, given by name or as a baseline."""
        from iclab._theory.theory import checked_options

        label = checked_options({"predictor": predictor}).predictor
        return replace(
            self, subject=None if label == "attention" else _resolved(label).source
        )


class TheoryMethod(LimitMethod):
    """`iclab.theory` for the stated d."""

    kind = "theory"


def _resolved(predictor: Any) -> Any:
    from iclab._predictors.resolve import resolve  # the baselines are slow to load

    return resolve(predictor)


@dataclass(frozen=True)
class PredictorMethod(BuiltIn):
    """`iclab.evaluate`, with the IDG error unless that is declined, or the predictor has none or is slow."""

    name: str
    subject: Any = dataclasses.field()
    kind = "evaluate"

    @property
    def is_users(self) -> bool:
        return not _resolved(self.subject).is_built_in

    def run(self, experiment: Experiment, /, **options: Any) -> Any:
        return _evaluated(experiment, self.subject, **self._defaults(options) | options)

    def _defaults(self, options: Mapping[str, Any]) -> Values:
        fewer = _fewer_prompts(options, self.subject)
        return fewer and fewer | {"in_distribution": False}

    def check(self, experiment: Experiment, /, **options: Any) -> None:
        predictors = [self.subject, options.pop("versus", None)]
        chosen = EvaluationOptions.of(options)
        _check_predictors(experiment, predictors, chosen.seed)
        if chosen.in_distribution:
            _check_predictors(
                with_test(experiment, experiment.train), predictors, chosen.seed
            )

    def option_names(self, given: Collection[str]) -> tuple[str, ...]:
        return (*_swept(EvaluationOptions), *COMPARISONS)

    def request(self, experiment: Experiment, options: Mapping[str, Any]) -> Request:
        given = {"in_distribution": True, **self._defaults(options), **options}
        settings = _values(EvaluationOptions, given, _swept(EvaluationOptions))
        # The IDG error changes no other number, so a cell is the same with and without it.
        needs = ("idg_error",) if settings.pop("in_distribution") else ()
        return Request(
            experiment,
            settings | _comparison(options) | weights_of(self, options),
            needs=needs,
        )

    def probe(self, experiment: Experiment, options: Mapping[str, Any]) -> Answers:
        return probe_predictor(self.subject, experiment, options)


def _fewer_prompts(options: Mapping[str, Any], subject: Any = None) -> Values:
    """The default of `test_prompts`, where the subject or `versus` is pretrained."""
    from iclab._predictors.evaluate import fewer_prompts

    named = [
        _resolved(each) for each in (subject, options.get("versus")) if each is not None
    ]
    return fewer_prompts(named, options.get("by_position"))


def weights_of(method: Method | None, options: Mapping[str, Any]) -> Values:
    """The settings that tell a cell's pretrained models by their files, so that none need be probed."""
    subject = method.subject if isinstance(method, PredictorMethod) else None
    given = {"weights": subject, "versus_weights": options.get("versus")}
    digests = {
        name: _resolved(each).weights
        for name, each in given.items()
        if each is not None
    }
    return {name: digest for name, digest in digests.items() if digest}


def probe_predictor(
    predictor: Any, experiment: Experiment, options: Mapping[str, Any]
) -> Answers:
    """Its answers to a few prompts of the cell's own test, so any error that it raises is the cell's."""
    named, seed = _resolved(predictor), checks.seed(options.get("seed", 0))
    x, y, x_query = draw_prompts(experiment.test, _PROBED_PROMPTS, 0, "probe")[:3]
    rule = named.rule(experiment, seed)

    def ask(rng: np.random.Generator) -> list[np.ndarray]:
        answers = [rule.predict(x.copy(), y.copy(), x_query.copy())]
        if options.get("by_position"):
            queries = np.repeat(x_query[:2, None], x.shape[1] + 1, axis=1)
            answers.append(rule.at_every_position(x[:2].copy(), y[:2].copy(), queries))
        return answers

    return probe_or_raise(ask)


def _check_predictors(
    experiment: Experiment, predictors: Sequence[Any], seed: int
) -> None:
    for each in predictors:
        if each is not None:
            _resolved(each).rule(experiment, seed)


def _evaluated(experiment: Experiment, predictor: Any, **options: Any) -> Values:
    refusal = None
    if "in_distribution" not in options:
        try:
            at_home = with_test(experiment, experiment.train)
            if at_home.test != experiment.test:
                _check_predictors(
                    at_home, [predictor, options.get("versus")], options.get("seed", 0)
                )
        except InputError as error:
            refusal = NO_IDG(
                f"there is no idg_error, since on the training prompts {error}"
            )
        options["in_distribution"] = refusal is None
    result = iclab.evaluate(experiment, predictor, **options)
    if refusal:
        return replace(result, warnings=(*result.warnings, refusal)).to_dict() | {
            "idg_error": None
        }
    return result.to_dict()


def _comparison(options: Mapping[str, Any]) -> Values:
    """The settings for `versus` and `by_position`, if they are in use."""
    settings: Values = {}
    if "versus" in options:
        settings |= {
            "versus": _resolved(options["versus"]).label,
            **weights_of(None, options),
        }
    if checks.switch("by_position", options.get("by_position", False)):
        settings["by_position"] = True
    return settings


def _with_comparison(
    result: Any, count: int, seed: int, options: Mapping[str, Any]
) -> Any:
    """A run's result, and the mean over its models of what `versus` and `by_position` add in `evaluate`."""
    if not _comparison(options):
        return result
    asked = {name: options[name] for name in COMPARISONS if name in options}
    asked |= {} if "versus" in asked else {"in_distribution": False}
    found = [
        _evaluated(
            result.experiment, model, test_prompts=count, seed=seed + index, **asked
        )
        for index, model in enumerate(result.models)
    ]
    columns = result.to_dict()
    for name in [
        name for name in found[0] if name not in columns and name != "test_prompts"
    ]:
        if name.endswith("unanswered"):
            columns[name] = sum(each[name] for each in found)
        elif len(found) == 1 or any(
            isinstance(each[name], str | None) for each in found
        ):
            columns[name] = found[0][name]
        elif "_stderr" not in name:
            columns[name] = np.mean([each[name] for each in found], axis=0)
        else:
            means = name.replace("_stderr", "_error")
            values = [
                each[means if means in each else name.removesuffix("_stderr")]
                for each in found
            ]
            columns[name] = np.std(values, axis=0, ddof=1) / len(values) ** 0.5
    for each in found:
        for text, code in zip(each["warnings"], each["warning_codes"], strict=True):
            if code not in columns["warning_codes"]:
                columns["warnings"].append(text)
                columns["warning_codes"].append(code)
    return columns


class SimulationMethod(FittedMethod, BuiltIn):
    """`iclab.simulate`. In a comparison, its repeats share the test prompts among them."""

    name = kind = "simulate"

    def fit(
        self, experiment: Experiment, /, folder: Path | None = None, **options: Any
    ) -> Any:
        own = _values(SimulationOptions, options, _swept(SimulationOptions))
        if folder is None:
            return iclab.simulate(experiment, **own)
        if (folder / _SUMMARY).exists():
            return _load(folder, untested(experiment))
        _save(simulation := iclab.simulate(untested(experiment), **own), folder)
        return simulation

    def score(self, fitted: Any, experiment: Experiment, /, **options: Any) -> Any:
        result = (
            fitted if fitted.experiment is experiment else fitted.score(experiment.test)
        )
        count = self._sampled(options)["test_prompts"]
        return _with_comparison(
            result, -(-count // result.repeats), result.seed, options
        )

    @staticmethod
    def _sampled(options: Mapping[str, Any]) -> Values:
        fewer = _fewer_prompts(options) if "versus" in options else {}
        return _values(EvaluationOptions, {**fewer, **options}, ["test_prompts"])

    def check(self, experiment: Experiment, /, **options: Any) -> None:
        from iclab._simulation.repeat import plan_simulation

        own = _values(SimulationOptions, options, _swept(SimulationOptions))
        plan_simulation(experiment, **own)
        _check_predictors(experiment, [options.get("versus")], own["seed"])

    def option_names(self, given: Collection[str]) -> tuple[str, ...]:
        samples = ("test_prompts",) if set(COMPARISONS) & set(given) else ()
        return (*_swept(SimulationOptions), *COMPARISONS, *samples)

    def request(self, experiment: Experiment, options: Mapping[str, Any]) -> Request:
        if scoring := _comparison(options):
            scoring |= self._sampled(options)
        return Request(
            experiment,
            _values(SimulationOptions, options, _swept(SimulationOptions)) | scoring,
            scoring,
        )


_SUMMARY, _FITS_VERSION = "simulation.json", 1


def _stored_fields() -> dict[str, str]:
    names = (
        each.name
        for each in dataclasses.fields(iclab.Simulation)
        if each.name != "experiment"
    )
    return {name.lstrip("_"): name for name in names}


def _save(simulation: Any, folder: Path) -> None:
    stored: Values = {
        "format_version": _FITS_VERSION,
        "arrays": [],
        "warnings": {},
        "values": {},
    }
    for name, field in _stored_fields().items():
        if isinstance(value := getattr(simulation, field), np.ndarray):
            files.write_npy(folder / f"{name}.npy", value)
            stored["arrays"].append(name)
        elif name.endswith("warnings"):
            stored["warnings"][name] = [(text, code_of(text)) for text in value]
        else:
            stored["values"][name] = plain(value)
    files.write_text(folder / _SUMMARY, json.dumps(stored))


def _load(folder: Path, experiment: Experiment) -> Any:
    try:
        stored, fields = json.loads((folder / _SUMMARY).read_bytes()), _stored_fields()
        if stored["format_version"] > _FITS_VERSION:
            raise ValueError("they need a newer iclab")
        found = stored["values"]
        for name in fields.keys() & stored["arrays"]:
            found[name] = np.load(folder / f"{name}.npy", allow_pickle=False)
        for name, pairs in stored["warnings"].items():
            found[name] = tuple(CodedText(*pair) for pair in pairs)
        return iclab.Simulation(
            experiment=experiment, **{fields[name]: v for name, v in found.items()}
        )
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
    ) as error:
        raise InputError(
            f"cannot use the fits in {folder} ({error}): remove that folder, and run again"
        ) from None


@dataclass(frozen=True)
class TrainingMethod(FittedMethod, BuiltIn):
    """`iclab.train`."""

    name: str
    subject: Any = dataclasses.field()
    kind = "train"
    scoring = ("select", "test_prompts", "test_loops", "versus_weights", *COMPARISONS)

    @property
    def is_users(self) -> bool:
        return not isinstance(self.subject, str)

    @staticmethod
    def _own(options: Mapping[str, Any]) -> Values:
        return {
            name: value for name, value in options.items() if name not in COMPARISONS
        }

    def fit(
        self, experiment: Experiment, /, folder: Path | None = None, **options: Any
    ) -> Any:
        own = self._own(options)
        own.pop("test_loops", None)  # the cells of one fit differ in it
        if folder and (folder / "model.json").exists():
            own.pop(
                "select", None
            )  # the folder goes on standing for the checkpoint that it was made for
        trained_on = (
            experiment if folder is None else untested(experiment)
        )  # a saved run includes its test
        return iclab.train(trained_on, self.subject, out=folder, **own), own.get(
            "test_prompts"
        )

    def score(self, fitted: Any, experiment: Experiment, /, **options: Any) -> Any:
        (run, count), settings = fitted, self.request(experiment, options).settings
        scoring = {
            name: settings[name] for name in ("select", "test_prompts", "test_loops")
        }
        is_scored = (run.experiment, run.select, count) == (
            experiment,
            scoring["select"],
            (_fewer_prompts(options) | options).get("test_prompts"),
        )
        if not is_scored or scoring["test_loops"]:
            run = run.score(experiment.test, **scoring)
        return _with_comparison(
            run, settings["test_prompts"], settings["seed"], options
        )

    def check(self, experiment: Experiment, /, **options: Any) -> None:
        _training().check_training(experiment, self.subject, **self._own(options))
        _check_predictors(
            experiment, [options.get("versus")], checks.seed(options.get("seed", 0))
        )

    def option_names(self, given: Collection[str]) -> tuple[str, ...]:
        fixed = (
            _training().SHAPE_OPTIONS if self.is_users else ()
        )  # a stack or a module has its shape
        return (
            *(name for name in _swept(METHOD_OPTIONS["training"]) if name not in fixed),
            *COMPARISONS,
        )

    def request(self, experiment: Experiment, options: Mapping[str, Any]) -> Request:
        own = self._own({**_fewer_prompts(options), **options})
        experiment, values = _training().settled(experiment, self.subject, own)
        settings = {
            name: values[name] for name in self.option_names(()) if name in values
        }
        return Request(experiment, settings | _comparison(options), self.scoring)

    def probe(self, experiment: Experiment, options: Mapping[str, Any]) -> Answers:
        return _training().probe_model(experiment, self.subject, self._own(options))


def _training() -> Any:
    from iclab._training import plan  # slow to load

    return plan


def result_columns(methods: Collection[Method]) -> list[str] | None:
    """All that their results could hold; None if that cannot be known before they run."""
    if not all(isinstance(method, BuiltIn) for method in methods):
        return None
    results = (iclab.Theory, iclab.Simulation, iclab.Training, iclab.Evaluation)
    names = (
        each.name
        for result in results
        for each in dataclasses.fields(result)
        if each.repr
    )
    return [*dict.fromkeys(names), "bayes_error", "position"]


def built_in_names() -> list[str]:
    from iclab._predictors.resolve import PREDICTOR_NAMES

    return [
        *THEORIES,
        SimulationMethod.name,
        *_training().MODEL_NAMES,
        *PREDICTOR_NAMES,
    ]


def as_method(method: Any) -> Method:
    """The `Method` that a sweep makes of a name, a model or a predictor.

    >>> as_method(iclab.baselines.Nearest(5)).name, as_method("Linear+Softmax").name
    ('nearest:5', 'linear+softmax')
    """
    if isinstance(method, Method):
        return method
    if isinstance(method, str):
        kind, colon, predictor = (part.strip() for part in method.partition(":"))
        if kind.lower() in THEORIES:
            theory = TheoryMethod() if THEORIES[kind.lower()] else LimitMethod()
            return theory.of(predictor) if colon else theory
        if kind.lower() == SimulationMethod.name and not colon:
            return SimulationMethod()
    from iclab._predictors.resolve import names_baseline

    if _training().is_model(method):
        label = _training().model_label(method)
        return TrainingMethod(label, label if isinstance(method, str) else method)
    if isinstance(method, str) and not names_baseline(method):
        unknown = checks.unknown("method", method, built_in_names())
        if is_reference(method):
            raise InputError(
                f"{unknown}. Only a flag may name package.module:name, since a file never runs code; "
                "in Python, pass the object"
            )
        raise unknown
    if isinstance(method, type):
        raise InputError(
            f"the method is a class: pass an instance, {method.__name__}()"
        )
    if not (
        isinstance(method, str)
        or callable(method)
        or {"predictor", "fit"} & {*dir(method)}
    ):
        raise InputError(
            f"{checks.shown(method)} is no method: give a name such as theory, a model that train takes, "
            "a predictor that evaluate takes, or an iclab.methods.Method"
        )
    named = _resolved(method)
    return PredictorMethod(
        named.label, named.source if isinstance(method, str) else method
    )
