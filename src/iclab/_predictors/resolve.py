"""From a predictor as it is given, by name or as an object, to one that can be scored."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.spelling import Catalogue
from iclab._predictors.base import (
    Baseline,
    Estimator,
    FittedModel,
    Predictor,
    Provenance,
    Rule,
    on_each_prefix,
)
from iclab._predictors.bayes import (
    BayesRidge,
    GaussianProcess,
    LabelsOnly,
    PoolPosterior,
)
from iclab._predictors.descent import GDPP, BestDescent, GradientDescent, OneStep
from iclab._predictors.pretrained import (
    PRETRAINED,
    Language,
    Pretrained,
    names_pretrained,
    read_pretrained,
)
from iclab._predictors.simple import (
    Boosting,
    EstimatorBaseline,
    GreedyTree,
    Lasso,
    LeastSquares,
    Nearest,
    Regressor,
    Ridge,
    Zero,
    is_regressor,
)
from iclab._predictors.softmax import BestSoftmax, PaperSoftmax
from iclab._support import checks
from iclab._support.errors import ComputationError, InputError
from iclab._support.identity import label_of
from iclab._support.references import is_reference, referenced

BASELINES = Catalogue(
    "baseline",
    Baseline,
    {
        "zero": Zero,
        "least-squares": LeastSquares,
        "ridge": Ridge,
        "lasso": Lasso,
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
_NAMES = {kind: name for name, kind in BASELINES.kinds.items()}

PREDICTOR_NAMES = (*BASELINES.kinds, *PRETRAINED)
CHOICES = (
    f"{BASELINES.forms}, a pretrained chronos:MODEL or language:MODEL[@FORMAT.toml], "
    "a folder that `iclab train --out` wrote, or your own package.module:name"
)


def names_baseline(text: Any) -> bool:
    """Whether text begins with a baseline's name, as `nearest:5` and `chronos:MODEL` do."""
    return (
        isinstance(text, str)
        and text.partition(":")[0].strip().lower() in PREDICTOR_NAMES
    )


@dataclass(frozen=True, eq=False)
class NamedPredictor:
    """Anything that can be scored, with what is known of it.

    Attributes:
        label: Its name in tables and legends. A built-in baseline has one spelling, such as `ridge:0.1`.
        source: A `Baseline`, or a function `(x, y, x_query) -> y_query`.
        provenance: Where it came from, if iclab fitted it.
    """

    label: str
    source: Baseline | Predictor
    provenance: Provenance | None = None

    @property
    def is_built_in(self) -> bool:
        """Whether its label and its `weights` say all about it."""
        return type(self.source) in _NAMES or type(self.source) in PRETRAINED.values()

    @property
    def is_pretrained(self) -> bool:
        return isinstance(self.source, Pretrained)

    @property
    def weights(self) -> str | None:
        """The digest of a pretrained model's files, as they are now."""
        return (
            self.source._checkpoint.digest
            if isinstance(self.source, Pretrained)
            else None
        )

    @property
    def may_not_answer(self) -> bool:
        return isinstance(self.source, Language)

    @property
    def uses_pool(self) -> bool:
        """Whether `rule` depends on the training tasks that it is given."""
        return isinstance(self.source, PoolPosterior)

    def estimator(self, seed: int) -> Any:
        """The object with `fit` and `predict` that it fits on each context, or None if it is no regressor."""
        return (
            self.source._estimator(seed)
            if isinstance(self.source, EstimatorBaseline)
            else None
        )

    def rule(
        self,
        experiment: Experiment,
        seed: int,
        pool: np.ndarray | None = None,
        *,
        gaps: bool = False,
    ) -> Rule:
        """Its rule for an experiment. The answers are checked, and it can always go by position.

        `pool` holds the training tasks; by default they are those of `seed`. A caller that counts the
        `gaps` gets NaN where a language model gave no number.
        """
        predict: Any = self.source
        if isinstance(predict, PoolPosterior) and pool is not None:
            predict = predict._over(experiment, pool)
        elif isinstance(predict, Baseline):
            predict = predict.predictor(experiment, seed=seed)
            if not callable(predict):
                name = type(self.source).__name__
                raise InputError(
                    f"{name}.predictor must return a function (x, y, x_query) -> y_query"
                )
        warnings = self.provenance.warnings if self.provenance else ()
        checked = _checked(predict, gaps and self.may_not_answer)
        by_position = getattr(predict, "by_position", None)
        return Rule(
            checked,
            _checked(by_position) if by_position else partial(on_each_prefix, checked),
            predict.warnings if isinstance(predict, Rule) else warnings,
        )


# This is anything that can be scored: a baseline or its name, a function or a fitted
# model, or a regressor.
PredictorLike = str | Baseline | Predictor | Estimator | NamedPredictor


def resolve(
    given: Any, *, label: str | None = None, others: Iterable[str] = ()
) -> NamedPredictor:
    """From a baseline or its spelling, a fitted model, a regressor or a function.

    `label` replaces the one that it would get. `others` are the caller's own names, for the message.
    """
    if isinstance(given, NamedPredictor):
        return NamedPredictor(label or given.label, given.source, given.provenance)
    if isinstance(given, str | os.PathLike):
        given = _baseline(str(given), others)
    if type(given) in _NAMES:
        parameters = (repr(each).removesuffix(".0") for each in vars(given).values())
        return NamedPredictor(
            label or ":".join([_NAMES[type(given)], *parameters]), given
        )
    if type(given) in PRETRAINED.values():
        return NamedPredictor(label or given._label, given)
    if isinstance(given, FittedModel) and given._provenance:
        return NamedPredictor(
            label or given._provenance.label, given, given._provenance
        )
    if isinstance(given, type):
        raise InputError(
            f"the predictor is a class: pass an instance, {given.__name__}()"
        )
    if is_regressor(given) and not isinstance(given, Baseline | Rule):
        return NamedPredictor(label or label_of(given), Regressor(given))
    if not (callable(given) or isinstance(given, Baseline)):
        hint = (
            "; for a result of train or simulate, one of its .models"
            if hasattr(given, "models")
            else ""
        )
        raise InputError(
            f"cannot score a {type(given).__name__}: give a function (x, y, x_query) -> y_query, "
            f"a regressor with fit and predict, or a baseline{hint}"
        )
    return NamedPredictor(label or label_of(given), given)


def _baseline(text: str, others: Iterable[str]) -> Baseline:
    if names_baseline(text):
        return read_pretrained(text) if names_pretrained(text) else BASELINES.read(text)
    if os.path.isdir(text):
        raise InputError(f"{text} is a folder: pass iclab.TrainedModel.load({text!r})")
    unknown = checks.unknown(
        "predictor", text, dict.fromkeys([*others, *PREDICTOR_NAMES])
    )
    if is_reference(text):
        raise InputError(
            f"{unknown}. Only a flag may name package.module:name; in Python, pass the object"
        )
    raise unknown


def resolve_flag(
    text: Any,
    load: Callable[[Path, int], Any],
    *,
    file: Path | None = None,
    others: Iterable[str] = (),
) -> NamedPredictor:
    """`resolve` for the command line, where text may also name a saved model or the user's code.

    `load(folder, index)` opens a saved model. `file` is the experiment file, if the text stood in one.
    """
    if not isinstance(text, str) or not text:
        raise InputError(f"{checks.shown(text)} is no predictor: give {CHOICES}")
    path = Path(text) if file is None else file.parent / text
    if names_baseline(text):
        if os.path.isfile(path / "model.json"):
            raise InputError(
                f"{text} names both a baseline and a saved model: write ./{text} for the model, "
                "or rename its folder"
            )
        return resolve(text if file is None else beside(file, text))
    if os.path.isdir(path):
        return resolve(load(path, 0))
    if path.match("seed-*.npz") and os.path.isdir(path.parent):
        return resolve(load(path.parent, checks.integer("the seed", path.stem[5:], 0)))
    if is_reference(text):
        if file is not None:
            raise InputError(
                f"{file} names the code {text}, and a file never runs code: use --predictor"
            )
        return resolve(referenced(text, PREDICTOR_NAMES), label=text.strip())
    raise InputError(
        f"{checks.unknown('predictor', text, dict.fromkeys([*others, *PREDICTOR_NAMES]))}, "
        "a folder that `iclab train --out` wrote, or package.module:name"
    )


def beside(file: Path, given: Any) -> Any:
    """As it stands in an experiment file, where a pretrained model's paths start at the file's folder."""
    return read_pretrained(given, file.parent) if names_pretrained(given) else given


def _checked(function: Callable[..., Any], gaps: bool = False) -> Predictor:
    def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        shape, answer = x_query.shape[:-1], function(x, y, x_query)
        try:
            values = np.asarray(answer)
        except ValueError:
            values = np.array(None)
        if values.dtype.kind not in "biuf":
            raise InputError(
                f"the predictor returned {checks.shown(answer)}: return an array of real numbers"
            )
        if values.shape != shape:
            raise InputError(
                f"the predictor returned shape {values.shape} for {len(x)} prompts: "
                f"return one number for each query, in shape {shape}"
            )
        if not (gaps or np.isfinite(values).all()):
            raise ComputationError(
                "the predictor returned NaN or infinity, so it has no finite error on these prompts: "
                "check it on a few from iclab.sample_prompts(experiment.test, 10)"
            )
        return values.astype(float)

    return predict
