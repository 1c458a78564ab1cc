"""This module describes the Slurm job on which a sweep runs.

`slurm_submit.py` submits the job, `slurm_queue.py` asks Slurm about it, and
`slurm_follow.py` collects its cells.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from iclab._support import checks
from iclab._support.errors import InputError

# A sweep finds its jobs and their logs by these options of sbatch, and submitit reads
# what sbatch prints. So a user may not set them.
RESERVED_OPTIONS = (
    "job-name",
    "array",
    "output",
    "error",
    "open-mode",
    "wait",
    "wrap",
    "parsable",
    "quiet",
)
# These options of sbatch are set by the fields of `Slurm` that stand beside them.
_FIELD_OF_OPTION = {
    "partition": "partition",
    "account": "account",
    "time": "time",
    "mem": "memory",
    "cpus-per-task": "cpus",
}
# These fields go into a batch script, so only what sbatch would accept may pass. Each
# has its pattern and an example.
_PATTERNS = {
    "partition": (r"\w[\w.,-]*", "gpu"),
    "account": (r"\w[\w.-]*", "lab"),
    "time": (r"(\d+-)?\d+(:\d+){0,2}", "90 or 1:30:00"),
    "memory": (r"\d+([KMGT]B?)?", "16G"),
}
_DEFAULT_MINUTES = 60
# A number without a unit counts megabytes.
_BYTES_OF_UNIT = {"K": 2**10, "M": 2**20, "": 2**20, "G": 2**30, "T": 2**40}


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """This class says how a sweep runs on Slurm, as an array of tasks.

    The resources are those of each task. What is set here holds, whatever `SBATCH_*`
    variables say. Those count for the rest.

    Args:
        partition: The partition. The default is the site's.
        account: The account to charge.
        time: The time limit, in minutes or as `sbatch` takes it ("2:30:00", "1-12").
            The default is an hour.
        memory: The memory, in megabytes or as text with a unit ("16G").
        cpus: The number of cores.
        gpus: The number of NVIDIA GPUs. A task whose JAX cannot use them fails, and
            does not go on with the CPU.
        max_jobs: The most tasks to submit. Cells are packed to fit this, and the site's
            limit on an array.
        wait: If False, the sweep returns once it has submitted the job. The same call
            collects the results later.
        sbatch: Other options of `sbatch`, as `["qos=long", "exclusive"]` or
            `{"qos": "long"}`.
        setup: Lines of shell that each task runs first, such as "module load python".
    """

    partition: str | None = None
    account: str | None = None
    time: int | str | None = None
    memory: int | str | None = None
    cpus: int = 1
    gpus: int = 0
    max_jobs: int | None = None
    wait: bool = True
    sbatch: Sequence[str] | Mapping[str, Any] = ()
    setup: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in _PATTERNS:
            _check_pattern(name, getattr(self, name))
        object.__setattr__(self, "cpus", checks.integer("cpus", self.cpus))
        object.__setattr__(self, "gpus", checks.integer("gpus", self.gpus, 0))
        if self.max_jobs is not None:
            max_jobs = checks.integer("max_jobs", self.max_jobs)
            object.__setattr__(self, "max_jobs", max_jobs)
        options = [self._checked_option(text) for text in _option_texts(self.sbatch)]
        object.__setattr__(self, "sbatch", tuple(options))
        object.__setattr__(self, "setup", _lines(self.setup))

    def _checked_option(self, text: str) -> str:
        """Return an option of sbatch as `name` or `name=value`, or refuse it."""
        name, equals, value = text.strip().removeprefix("--").partition("=")
        name = name.replace("_", "-")
        is_long_name = re.fullmatch("[a-z][a-z0-9-]+", name) is not None
        lacks_value = equals == "=" and value == ""
        if not is_long_name or lacks_value or not value.isprintable():
            raise InputError(
                f"{checks.shown(text)} is no long option of sbatch: "
                "write it like qos=long"
            )
        if name in RESERVED_OPTIONS:
            raise InputError(
                f"sbatch's --{name} would keep the sweep from following its jobs: "
                "leave it out"
            )
        field = _FIELD_OF_OPTION.get(name)
        if name == "gres" and self.gpus:
            field = "gpus"
        if field is not None:
            raise InputError(f"sbatch's --{name} is set by --{field}: give only that")
        return name + equals + value


def _check_pattern(name: str, value: object) -> None:
    pattern, example = _PATTERNS[name]
    if value is None or re.fullmatch(pattern, str(value), re.ASCII | re.IGNORECASE):
        return
    raise InputError(
        f"Slurm's {name} cannot be {checks.shown(value)}: write it like {example}"
    )


def _option_texts(given: Sequence[str] | Mapping[str, Any]) -> Sequence[str]:
    if not isinstance(given, Mapping):
        return _lines(given)
    return [
        str(name) if value is True else f"{name}={value}"
        for name, value in given.items()
    ]


def _lines(given: str | Iterable[object]) -> tuple[str, ...]:
    if isinstance(given, str):
        return (given,)
    return tuple(map(str, given))


def memory_of(slurm: Slurm) -> int | None:
    """Return the bytes that a task is to have, if that is known."""
    found = re.match(r"(\d+)([KMGT]?)", str(slurm.memory).upper())
    if found is None or int(found[1]) == 0:  # To Slurm, 0 means all that the node has.
        return None
    return int(found[1]) * _BYTES_OF_UNIT[found[2]]


def sbatch_options(slurm: Slurm) -> dict[str, str | bool]:
    """Return the job's options by sbatch's names, with True for a bare switch."""
    own = {name: getattr(slurm, field) for name, field in _FIELD_OF_OPTION.items()}
    if slurm.time is None:
        own["time"] = os.environ.get("SBATCH_TIMELIMIT", _DEFAULT_MINUTES)
    if slurm.gpus:
        own["gres"] = f"gpu:{slurm.gpus}"
    options: dict[str, str | bool] = {
        name: str(value) for name, value in own.items() if value is not None
    }
    for text in slurm.sbatch:
        name, equals, value = text.partition("=")
        options[name] = value if equals else True
    return options


def asks_for_gpus(options: Mapping[str, str | bool]) -> bool:
    """Tell whether these options of sbatch ask for any GPU."""
    if any(name.startswith("gpus") for name in options):
        return True
    return "gpu" in str(options.get("gres"))


def clusters_of(slurm: Slurm) -> str | None:
    """Return the clusters to which the job goes, or None for this one."""
    options = sbatch_options(slurm)
    for name in ("clusters", "cluster"):
        if name in options:
            return str(options[name])
    return os.environ.get("SBATCH_CLUSTERS")
