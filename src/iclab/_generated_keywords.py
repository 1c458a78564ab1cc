"""This module shows the settings and options to type checkers.

`make docs` writes it from their tables, so do not edit it by hand.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import ArrayLike

    from iclab._experiment.mix import Mix
    from iclab._experiment.spelling import (
        AnyCovariance,
        AnyKernel,
        CovarianceLike,
        KernelLike,
    )
    from iclab.noise import Distribution as Noise
    from iclab.tasks import Family
    from iclab.tokens import Distribution as Tokens


@dataclass(frozen=True, init=False, eq=False, repr=False)
class PromptFields:
    """These are the fields of a distribution of prompts."""

    dim: int
    context_length: int
    noise_var: float
    kernel: AnyKernel
    query: str
    task_cov: AnyCovariance
    feature_cov: AnyCovariance
    task: Family
    task_drift: AnyKernel
    tokens: Tokens
    noise: Noise
    noise_kernel: AnyKernel
    rotation: str


class ExperimentAttributes:
    """These are the attributes that an experiment takes from its prompts."""

    dim: int
    context_length: int
    alpha: float
    noise_var: float
    kernel: AnyKernel
    query: str
    task_cov: AnyCovariance
    feature_cov: AnyCovariance
    task: Family
    task_drift: AnyKernel
    tokens: Tokens
    noise: Noise
    noise_kernel: AnyKernel
    rotation: str
    test_context_length: int
    test_alpha: float
    test_noise_var: float
    test_kernel: AnyKernel
    test_query: str
    test_task_cov: AnyCovariance
    test_feature_cov: AnyCovariance
    test_task: Family
    test_task_drift: AnyKernel
    test_tokens: Tokens
    test_noise: Noise
    test_noise_kernel: AnyKernel
    test_rotation: str


class PromptKeywords(TypedDict, total=False):
    """These are the keywords of a distribution of prompts."""

    dim: int
    context_length: int | None
    alpha: float | None
    noise_var: float
    kernel: KernelLike
    query: str
    task_cov: CovarianceLike
    feature_cov: CovarianceLike
    task: Family | str
    task_drift: KernelLike
    tokens: Tokens | str | ArrayLike
    noise: Noise | str
    noise_kernel: KernelLike
    rotation: str
    mix: Mapping[Any, Any] | Mix | None


class ExperimentKeywords(TypedDict, total=False):
    """These are the keywords of an experiment."""

    dim: int | None
    context_length: int | None
    alpha: float | None
    noise_var: float | None
    kernel: KernelLike | None
    query: str | None
    task_cov: CovarianceLike | None
    feature_cov: CovarianceLike | None
    task: Family | str | None
    task_drift: KernelLike | None
    tokens: Tokens | str | ArrayLike | None
    noise: Noise | str | None
    noise_kernel: KernelLike | None
    rotation: str | None
    n_prompts: float | str | None
    tau: float | str | None
    n_tasks: float | str | None
    kappa: float | str | None
    test_context_length: int | None
    test_alpha: float | None
    test_noise_var: float | None
    test_kernel: KernelLike | None
    test_query: str | None
    test_task_cov: CovarianceLike | None
    test_feature_cov: CovarianceLike | None
    test_task: Family | str | None
    test_task_drift: KernelLike | None
    test_tokens: Tokens | str | ArrayLike | None
    test_noise: Noise | str | None
    test_noise_kernel: KernelLike | None
    test_rotation: str | None
    mix: Mapping[Any, Any] | Mix | None
    test_mix: Mapping[Any, Any] | Mix | None


class TheoryKeywords(TypedDict, total=False):
    """These are the keywords of theory."""

    ridge: float | str
    training_time: float | str | None
    finite_size: bool
    formula_only: bool
    seed: int
    predictor: str


class SimulationKeywords(TypedDict, total=False):
    """These are the keywords of simulation."""

    ridge: float | str
    training_time: float | str | None
    repeats: int
    seed: int
    backend: str


class TrainingKeywords(TypedDict, total=False):
    """These are the keywords of training."""

    layers: int
    heads: int
    width: int | None
    layer_norm: bool
    positions: bool | None
    distances: bool | None
    loops: int
    loss: str
    steps: int
    batch_size: int
    seeds: int
    seed: int
    curriculum: bool
    optimizer: str
    learning_rate: float
    schedule: str
    warm_up: int | None
    weight_decay: float
    averaging: int | None
    init: str | None
    init_scale: float | None
    checkpoints: str | None
    select: str
    snapshots: object
    test_prompts: int
    test_loops: int | None
    by_component: bool


class EvaluationKeywords(TypedDict, total=False):
    """These are the keywords of evaluation."""

    seed: int
    test_prompts: int
    test_queries: int | None
    in_distribution: bool
    by_position: bool
    from_position: int | None
    by_component: bool


class SweepKeywords(TypedDict, total=False):
    """These are the keywords of a sweep's methods."""

    ridge: float | str | None
    training_time: float | str | None
    seed: int | None
    repeats: int | None
    backend: str | None
    layers: int | None
    heads: int | None
    width: int | None
    layer_norm: bool | None
    positions: bool | None
    distances: bool | None
    loops: int | None
    loss: str | None
    steps: int | None
    batch_size: int | None
    seeds: int | None
    curriculum: bool | None
    optimizer: str | None
    learning_rate: float | None
    schedule: str | None
    warm_up: int | None
    weight_decay: float | None
    averaging: int | None
    init_scale: float | None
    checkpoints: str | None
    select: str | None
    test_prompts: int | None
    test_loops: int | None
    in_distribution: bool | None
