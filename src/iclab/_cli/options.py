"""The flags that describe an experiment, and how they combine with an experiment file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from iclab._description import sizes
from iclab._description.experiment import EXPERIMENT_KEYS, Experiment
from iclab._description.experimentfile import read_document

_TRAINING = Group("Pretraining", sort_key=1)
_TEST = Group("Test (as in pretraining unless given)", sort_key=2)


def _flag(text: str, group: Group = _TRAINING) -> Parameter:
    return Parameter(help=text, group=group)


File = Annotated[Path | None, Parameter(help="An experiment file (TOML or JSON). Flags override it.")]
Json = Annotated[bool, Parameter(name="--json", help="Print one JSON value and nothing else.")]
Ridge = Annotated[float | None, Parameter(help="The ridge λ of the reduced model. Default 0.")]
Repeats = Annotated[int | None, Parameter(help="Independent training sets to simulate. Default 20.")]
BackendName = Annotated[str | None, Parameter(help="numpy (default), or jax to simulate on JAX's device.")]
Seed = Annotated[int | None, Parameter(help="Fixes all randomness. Default 0.")]


# Numbers arrive as text, so that flags, files and Python share one validation and its messages.
@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ExperimentFlags:
    dim: Annotated[str | None, _flag("Token dimension d. Default 32.")] = None
    context_length: Annotated[str | None, _flag("Context length ℓ.")] = None
    alpha: Annotated[str | None, _flag("ℓ/d, in place of --context-length. Default 4.")] = None
    n_prompts: Annotated[str | None, _flag("Number of training prompts n.")] = None
    tau: Annotated[str | None, _flag("n/d², in place of --n-prompts. Default 4.")] = None
    n_tasks: Annotated[str | None, _flag("Size k of the task pool; inf gives each prompt a fresh task.")] = (
        None
    )
    kappa: Annotated[str | None, _flag("k/d, in place of --n-tasks. Default 10.")] = None
    noise_var: Annotated[str | None, _flag("Variance ρ of the label noise. Default 0.01.")] = None
    kernel: Annotated[
        str | None,
        _flag(
            "Token correlation: independent (default), exponential:LENGTH, ar1:COEFFICIENT, "
            "powerlaw:POWER, constant:CORRELATION, lags:FILE or matrix:FILE."
        ),
    ] = None
    query: Annotated[str | None, _flag("independent (default) of the context, or correlated with it.")] = None
    task_cov: Annotated[
        str | None,
        _flag(
            "Task covariance C: isotropic (default), powerlaw:POWER, linear, lowrank:RANK, "
            "spike:DIRECTION or file:FILE."
        ),
    ] = None
    feature_cov: Annotated[str | None, _flag("Feature covariance Σ, spelled like --task-cov.")] = None
    test_context_length: Annotated[str | None, _flag("Context length.", _TEST)] = None
    test_alpha: Annotated[str | None, _flag("Context length over d.", _TEST)] = None
    test_noise_var: Annotated[str | None, _flag("Variance of the label noise.", _TEST)] = None
    test_kernel: Annotated[str | None, _flag("Token correlation.", _TEST)] = None
    test_query: Annotated[str | None, _flag("independent or correlated.", _TEST)] = None
    test_task_cov: Annotated[str | None, _flag("Task covariance.", _TEST)] = None
    test_feature_cov: Annotated[str | None, _flag("Feature covariance.", _TEST)] = None


NO_FLAGS = ExperimentFlags()


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def gather(file: Path | None, flags: ExperimentFlags, **own: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The experiment's settings and the command's `own`, each from its flag or else from the file.

    What neither gives is left out, so that the Python function's default applies.
    """
    document = {} if file is None else read_document(file, EXPERIMENT_KEYS)
    sizes.check_one_form(document)
    in_file = {key: document[key] for key in EXPERIMENT_KEYS if key in document}
    options = {key: document[key] for key in own if key in document} | _given(own)
    return sizes.overridden(in_file, _given(vars(flags))), options


def describe(file: Path | None, flags: ExperimentFlags, **own: Any) -> tuple[Experiment, dict[str, Any]]:
    """`gather`, with the experiment built."""
    settings, options = gather(file, flags, **own)
    return Experiment(**settings), options
