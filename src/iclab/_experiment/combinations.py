"""Refuse a prompt's settings if each is valid but they have no meaning together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from iclab import tasks, tokens
from iclab._experiment import spelling
from iclab._experiment.catalogue import Absent
from iclab._experiment.covariance import resolve_covariance
from iclab._experiment.settings import SETTINGS
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.memory import require_memory
from iclab._support.randomness import stream

# A process makes its own tokens, so these settings do not apply to it.
_NOT_FOR_A_PROCESS = ("kernel", "tokens", "feature_cov", "task_drift")

_NOISE_SETTINGS = ("noise", "noise_kernel")

_BYTES_PER_NETWORK_WEIGHT = 40  # This allows for five copies in float64.


def check_combination(settings: Mapping[str, Any]) -> None:
    """Refuse the resolved settings of one prompt if they contradict each other."""
    changed = {
        name for name, value in settings.items() if not SETTINGS[name].is_default(value)
    }
    dim = settings["dim"]
    length = settings["context_length"]
    family = settings["task"]
    distribution = settings["tokens"]
    if isinstance(family, tasks.Process):
        _check_process(settings, changed)
    if "task" in changed and not isinstance(family, Absent):
        _check_family(family, dim, changed)
    if not takes_noise(family):
        _check_no_noise(settings, changed)
    if isinstance(distribution, tokens.Table):
        _check_table(distribution, dim, length)
    if "kernel" in changed and not isinstance(distribution, Absent):
        _check_takes_kernel(distribution, dim)
    if settings["query"] == "orthogonal":
        _check_room_for_query(settings["feature_cov"], dim, length)


def takes_noise(family: tasks.Family | Absent) -> bool:
    """Return whether noise may be added to the family's labels."""
    if isinstance(family, Absent | tasks.Sign):
        return True
    return not family.binary


def _check_no_noise(settings: Mapping[str, Any], changed: set[str]) -> None:
    """Refuse any noise, since it would turn labels of ±1 into other numbers."""
    refused = [name for name in _NOISE_SETTINGS if name in changed]
    remedy = "leave that out"
    if settings["noise_var"] > 0:
        refused.insert(0, "noise_var")
        remedy = "leave that out, or set it to 0"
    if refused:
        name = refused[0]
        raise InputError(
            f"the labels of the task {spelling.named(settings['task'])} are ±1, so it "
            f"takes no {checks.flag(name)} {spelling.named(settings[name])}: {remedy}"
        )


def _check_process(settings: Mapping[str, Any], changed: set[str]) -> None:
    refused: list[str] = [name for name in _NOT_FOR_A_PROCESS if name in changed]
    if settings["query"] not in ("independent", "correlated"):
        refused.append("query")
    if refused:
        name = refused[0]
        raise InputError(
            f"the task {spelling.named(settings['task'])} makes its own tokens, so it "
            f"takes no {checks.flag(name)} {spelling.named(settings[name])}: "
            "leave that out"
        )


def _check_family(family: tasks.Family, dim: int, changed: set[str]) -> None:
    """Refuse a family that does not fit the dimension or the `changed` settings."""
    if isinstance(family, tasks.Sparse) and family.count > dim:
        raise InputError(
            f"a sparse task cannot use {family.count} of {dim} coordinates: "
            "lower its count or raise --dim"
        )
    if isinstance(family, tasks.ReluNet):
        needed = _BYTES_PER_NETWORK_WEIGHT * family.hidden * dim
        require_memory(needed, "one network", "lower its hidden units or --dim")
    if "task_drift" in changed and type(family).draw is not tasks.Family.draw:
        raise InputError(
            f"a task of the family {spelling.named(family)} is not one Gaussian "
            "vector, so it cannot drift: leave out --task-drift, or choose linear, "
            "relu, sign, logistic or quadratic tasks"
        )
    if "task_cov" in changed and not _draws_vectors(family, dim):
        raise InputError(
            f"tasks of the family {spelling.named(family)} have no vector for a "
            "covariance to describe: set --task-cov isotropic"
        )


def _draws_vectors(family: tasks.Family, dim: int) -> bool:
    """Return whether the family asks for vectors from N(0, C) to make a task."""
    requests = []

    def vectors(count: int) -> np.ndarray:
        requests.append(count)
        return np.ones((count, dim))

    family.draw(stream(0, "probe"), 1, dim, vectors)
    return bool(requests)


def _check_table(table: tokens.Table, dim: int, length: int) -> None:
    """Refuse a table from which no prompt of these sizes can be drawn."""
    columns = table.values.shape[1]
    if columns != dim:
        raise InputError(
            f"the table has {columns} columns of measurements, not {dim}: "
            f"set --dim {columns}"
        )
    longest = table._longest_run
    if longest <= length:
        raise InputError(
            f"the table is too short: a prompt needs {length + 1:,} complete rows in "
            f"a row, and it has at most {longest:,}. Lower --context-length, or give "
            "a longer table"
        )
    _ = table._whitened  # This refuses a table that cannot be whitened.


def _check_takes_kernel(distribution: tokens.Distribution, dim: int) -> None:
    if isinstance(distribution, tokens.Table) or _ignores_normals(distribution, dim):
        raise InputError(
            f"the tokens {spelling.named(distribution)} bring their own correlation, "
            "so they take no kernel: set --kernel independent"
        )


def _ignores_normals(distribution: tokens.Distribution, dim: int) -> bool:
    """Return whether a user's tokens stay the same when given other normals."""
    if spelling.is_built_in(distribution):
        return False
    shape = (8, 4, dim)  # Any small number of runs and of tokens would do.
    rng = stream(0, "probe")
    first = distribution.draw(stream(1, "probe"), rng.standard_normal(shape))
    second = distribution.draw(stream(1, "probe"), rng.standard_normal(shape))
    return np.array_equal(first, second)


def _check_room_for_query(
    feature_cov: spelling.AnyCovariance, dim: int, length: int
) -> None:
    rank = np.count_nonzero(resolve_covariance(feature_cov, dim).eigenvalues)
    if length >= rank:
        raise InputError(
            f"{length} context tokens span all {rank} directions that a token can "
            "have, so no query is orthogonal to them: "
            f"set --context-length below {rank}"
        )
