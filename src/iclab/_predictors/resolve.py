"""This module turns a predictor, given by name or as an object, into one to score."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeGuard, TypeVar

from iclab._experiment.catalogue import Catalogue
from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import Pool
from iclab._experiment.prompts import longest_context
from iclab._predictors.answers import AnswerChecker
from iclab._predictors.base import (
    Answerer,
    Baseline,
    Estimator,
    FittedModel,
    PointPredictor,
    Provenance,
    Rule,
)
from iclab._predictors.bayes import BayesRidge, GaussianProcess
from iclab._predictors.descent import GDPP, BestDescent, GradientDescent
from iclab._predictors.exact import Bayes, Oracle, TrainingBayes
from iclab._predictors.labels_only import LabelsOnly
from iclab._predictors.lasso import Lasso
from iclab._predictors.logistic import Logistic
from iclab._predictors.one_step import OneStep
from iclab._predictors.pool import PoolPosterior
from iclab._predictors.pretrained import PRETRAINED, names_pretrained, read_pretrained
from iclab._predictors.pretrained.base import Pretrained
from iclab._predictors.pretrained.language import Language
from iclab._predictors.regressors import (
    Boosting,
    EstimatorBaseline,
    GreedyTree,
    Regressor,
    is_regressor,
)
from iclab._predictors.simple import LeastSquares, Nearest, Ridge, Zero
from iclab._predictors.softmax import BestSoftmax, PaperSoftmax
from iclab._predictors.torch_module import TorchModule, is_torch_module
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.labels import label_of
from iclab._support.references import is_reference, referenced

_Given = TypeVar("_Given")

BASELINES = Catalogue(
    "baseline",
    Baseline,
    {
        "zero": Zero,
        "least-squares": LeastSquares,
        "ridge": Ridge,
        "lasso": Lasso,
        "logistic": Logistic,
        "bayes": Bayes,
        "oracle": Oracle,
        "training-bayes": TrainingBayes,
        "bayes-ridge": BayesRidge,
        "gaussian-process": GaussianProcess,
        "pool-posterior": PoolPosterior,
        "one-step": OneStep,
        "gradient-descent": GradientDescent,
        "best-descent": BestDescent,
        "gdpp": GDPP,
        "paper-softmax": PaperSoftmax,
        "best-softmax": BestSoftmax,
        "nearest": Nearest,
        "greedy-tree": GreedyTree,
        "boosting": Boosting,
        "labels-only": LabelsOnly,
    },
)
_BASELINE_NAMES = {kind: name for name, kind in BASELINES.kinds.items()}

_MODEL_SUFFIX = ".safetensors"
_PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".joblib")
_SAVED_MODELS = (
    f"a folder that `iclab train --out` wrote, a model's {_MODEL_SUFFIX} file"
)

PREDICTOR_NAMES = (*BASELINES.kinds, *PRETRAINED)
CHOICES = (
    f"{BASELINES.forms}, a pretrained chronos:MODEL[@REVISION] or "
    f"language:MODEL[@REVISION][@FORMAT.toml], {_SAVED_MODELS}, "
    "or your own package.module:name"
)


def names_baseline(text: object) -> TypeGuard[str]:
    """Say whether a value begins with a baseline's name, as `nearest:5` does."""
    if not isinstance(text, str):
        return False
    return text.partition(":")[0].strip().lower() in PREDICTOR_NAMES


@dataclass(frozen=True, eq=False)
class NamedPredictor:
    """This class holds anything that can be scored, with what is known of it.

    Attributes:
        label: Its name in tables and legends. A built-in baseline has one spelling,
            such as `ridge:0.1`.
        source: A `Baseline`, or a function `(x, y, x_query) -> y_query`.
        provenance: Where it came from, if iclab fitted it.
    """

    label: str
    source: Baseline | Answerer
    provenance: Provenance | None = None

    @property
    def is_built_in(self) -> bool:
        """Say whether its label and its `weights` tell all about it."""
        kind = type(self.source)
        return kind in _BASELINE_NAMES or kind in PRETRAINED.values()

    @property
    def is_pretrained(self) -> bool:
        """Say whether it is a model that others have trained, which is slow to ask."""
        return isinstance(self.source, Pretrained)

    @property
    def is_quick(self) -> bool:
        """Say whether it is a baseline that answers a whole batch by linear algebra."""
        is_fitted_singly = isinstance(self.source, EstimatorBaseline)
        return type(self.source) in _BASELINE_NAMES and not is_fitted_singly

    @property
    def weights(self) -> str | None:
        """This is the digest of a pretrained model's files, and None for all others."""
        if isinstance(self.source, Pretrained):
            return self.source._checkpoint.digest
        return None

    @property
    def may_not_answer(self) -> bool:
        """Say whether it may answer with something that is no number."""
        return isinstance(self.source, Language)

    @property
    def uses_pool(self) -> bool:
        """Say whether `rule` depends on the training tasks that it is given."""
        return isinstance(self.source, PoolPosterior)

    def estimator(self, seed: int) -> Estimator | None:
        """Return what it fits on each context, seeded, or None if it fits nothing."""
        if isinstance(self.source, EstimatorBaseline):
            return self.source._estimator(seed)
        return None

    def rule(
        self,
        experiment: Experiment,
        seed: int,
        pool: Pool | None = None,
        *,
        gaps: bool = False,
    ) -> PointPredictor:
        """Return a function for its means, whose `rule` checks every answer.

        Args:
            experiment: The experiment that a baseline is made for.
            seed: The seed of any randomness in the predictor.
            pool: The training tasks. By default they are those of `seed`.
            gaps: Whether the caller takes NaN where a language model gave no number.
        """
        rule = self._unchecked_rule(experiment, seed, pool)
        checker = AnswerChecker(allow_nan=gaps and self.may_not_answer)
        rule = replace(rule, predict=checker.checked(rule.predict))
        if rule.by_position is not None:
            rule = replace(rule, by_position=checker.checked(rule.by_position))
        if rule.many_queries is not None:
            rule = replace(rule, many_queries=checker.checked(rule.many_queries))
        if self.provenance is not None:
            rule = replace(rule, warnings=(*self.provenance.warnings, *rule.warnings))
        return PointPredictor(rule)

    def _unchecked_rule(
        self, experiment: Experiment, seed: int, pool: Pool | None
    ) -> Rule:
        """Return its rule with any fast paths, whose answers are not yet checked."""
        source = self.source
        if isinstance(source, PoolPosterior) and pool is not None:
            return source._over(experiment, pool)
        if isinstance(source, FittedModel):
            return source._rule(longest_context(experiment.test))
        predict = source
        if isinstance(source, Baseline):
            predict = source.predictor(experiment, seed=seed)
        if not callable(predict):
            raise InputError(
                f"{type(source).__name__}.predictor must return a function "
                "(x, y, x_query) -> y_query"
            )
        if isinstance(predict, PointPredictor):
            return replace(predict.rule, predict=predict.answer)
        return Rule(predict, by_position=getattr(predict, "by_position", None))


# This is anything that can be scored: a baseline or its name, a function or a fitted
# model, a PyTorch module, or an estimator.
PredictorLike = str | Baseline | Answerer | Estimator | NamedPredictor


def resolve(
    given: PredictorLike, *, label: str | None = None, others: Iterable[str] = ()
) -> NamedPredictor:
    """Return any predictor as a `NamedPredictor`, or refuse what is none.

    Args:
        given: A baseline or its spelling, a fitted model, a regressor or a function.
        label: A name to replace the one that it would get.
        others: Further names that the caller knows, for the message about a wrong one.
    """
    if isinstance(given, str | os.PathLike):
        given = _read_baseline(str(given), others)
    named = _named(given)
    return replace(named, label=label) if label else named


def _named(given: object) -> NamedPredictor:
    """Return a predictor that is given as an object, under its usual label."""
    if isinstance(given, NamedPredictor):
        return given
    if isinstance(given, Baseline):
        return NamedPredictor(_baseline_label(given), given)
    if isinstance(given, FittedModel) and given._provenance is not None:
        return NamedPredictor(given._provenance.label, given, given._provenance)
    if isinstance(given, type):
        raise InputError(
            f"the predictor is a class: pass an instance, {given.__name__}()"
        )
    if is_regressor(given):
        return NamedPredictor(label_of(given), Regressor(given))
    if is_torch_module(given):
        return NamedPredictor(type(given).__name__, TorchModule(given))
    if callable(given):
        return NamedPredictor(label_of(given), given)
    message = (
        f"cannot score a {type(given).__name__}: give a function "
        "(x, y, x_query) -> y_query, a regressor with fit and predict, or a baseline"
    )
    if hasattr(given, "models"):
        message += "; for a result of train or simulate, one of its .models"
    raise InputError(message)


def _baseline_label(baseline: Baseline) -> str:
    """Return a built-in baseline's spelling, or the usual label of a user's own."""
    if type(baseline) in _BASELINE_NAMES:
        values = vars(baseline).values()
        parameters = [repr(value).removesuffix(".0") for value in values]
        return ":".join([_BASELINE_NAMES[type(baseline)], *parameters])
    if isinstance(baseline, Pretrained) and type(baseline) in PRETRAINED.values():
        return baseline._label
    return label_of(baseline)


def _read_baseline(text: str, others: Iterable[str]) -> Baseline:
    """Return the baseline that text spells. In Python, text may name nothing else."""
    if names_pretrained(text):
        return read_pretrained(text)
    if names_baseline(text):
        return BASELINES.read(text)
    if os.path.isdir(text):
        raise InputError(f"{text} is a folder: pass iclab.TrainedModel.load({text!r})")
    if _is_model_file(Path(text)):
        raise InputError(f"{text} is a file: pass iclab.TrainedModel.load({text!r})")
    if is_reference(text):
        raise InputError(
            f"{_unknown(text, others)}. Only a flag may name package.module:name; "
            "in Python, pass the object"
        )
    raise _unknown(text, others)


def _is_model_file(path: Path) -> bool:
    return path.suffix == _MODEL_SUFFIX and os.path.isfile(path)


def _unknown(text: str, others: Iterable[str]) -> InputError:
    known = dict.fromkeys([*others, *PREDICTOR_NAMES])
    return checks.unknown("predictor", text, known)


def _refuse_other_kinds(text: str, others: Iterable[str]) -> None:
    """Say how to score something that users take for a predictor, but is none."""
    if text == "attention" and text not in others:
        raise InputError(
            "attention must be fitted first, which `iclab simulate` does. For its "
            "formula, use `iclab theory`"
        )
    if Path(text).suffix in _PICKLE_SUFFIXES:
        raise InputError(
            f"iclab does not open {text}, since such a file can run code: load it in a "
            "Python file mine.py as `model`, and give mine:model"
        )


def resolve_flag(
    text: object,
    load: Callable[[Path, int], FittedModel],
    *,
    file: Path | None = None,
    others: Iterable[str] = (),
) -> NamedPredictor:
    """Return the predictor that a flag or an experiment file names.

    Here text may also name a saved model, and a flag may name the user's code.

    Args:
        text: The value of the flag or the key.
        load: A function that opens a saved model, by its path and its seed's index.
        file: The experiment file, if the text stood in one.
        others: Further names that the caller knows, for the message about a wrong one.
    """
    if not isinstance(text, str) or not text:
        raise InputError(f"{checks.shown(text)} is no predictor: give {CHOICES}")
    path = Path(text) if file is None else file.parent / text
    if names_baseline(text):
        if os.path.isfile(path / "model.json"):
            raise InputError(
                f"{text} names both a baseline and a saved model: write ./{text} for "
                "the model, or rename its folder"
            )
        return resolve(text if file is None else beside(file, text))
    if os.path.isdir(path) or _is_model_file(path):
        return resolve(load(path, 0))
    if path.match("seed-*.npz") and os.path.isdir(path.parent):
        index = checks.integer("the seed", path.stem.removeprefix("seed-"), 0)
        return resolve(load(path.parent, index))
    if not is_reference(text):
        _refuse_other_kinds(text, others)
        raise InputError(
            f"{_unknown(text, others)}, {_SAVED_MODELS}, or package.module:name"
        )
    if file is not None:
        raise InputError(
            f"{file} names the code {text}, and a file never runs code: use --predictor"
        )
    return resolve(referenced(text, PREDICTOR_NAMES), label=text.strip())


def beside(file: Path, given: _Given) -> _Given | Pretrained:
    """Return a predictor as it is meant in an experiment file.

    There the paths of a pretrained model start at the file's folder.
    """
    return read_pretrained(given, file.parent) if names_pretrained(given) else given
