"""This module asks Slurm about its limits and its queue. It needs no accounting."""

import os
import re
import subprocess
import time
from collections.abc import Iterable
from typing import NamedTuple

from iclab._support.errors import ComputationError

# The pauses between attempts double, so a busy controller gets half a minute in all.
_ATTEMPTS = 5
# This is just within the limit that Slurm sets on an array unless a site changes it.
_DEFAULT_ARRAY_SIZE = 1000
# This many names of jobs stay well within the length of one argument of a command.
_NAMES_AT_ONCE = 1000
# With these variables a user filters the queue, or looks at another cluster's.
_FILTERS = ("SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS")
# Any other state may still lead to results. A job that is preempted and requeued is
# PENDING again.
_FINAL_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


class SiteLimits(NamedTuple):
    """This class holds what a cluster's configuration says about its jobs.

    Attributes:
        array_tasks: The most tasks that an array may have.
        listed_seconds: For how long at least `squeue` lists a job that has ended.
    """

    array_tasks: int
    listed_seconds: float


def has_ended(state: str | None) -> bool:
    """Tell whether a task has ended, given its state or None if Slurm forgot it."""
    return state is None or state in _FINAL_STATES


def site_limits(clusters: str | None) -> SiteLimits:
    """Return the limits of the named cluster, or of this one."""
    configuration = _ask("scontrol", clusters, "show", "config").stdout

    def number(name: str, default: int) -> int:
        found = re.search(rf"\b{name}\s*=\s*(\d+)", configuration, re.IGNORECASE)
        return int(found[1]) if found else default

    array_size = number("MaxArraySize", _DEFAULT_ARRAY_SIZE)
    array_tasks = min(array_size, number("max_array_tasks", array_size))
    return SiteLimits(max(1, array_tasks), listed_seconds=number("MinJobAge", 0))


def task_states(
    names: Iterable[str], clusters: str | None
) -> dict[str, dict[int | None, str]]:
    """Return the state of each task of the named jobs, by name and by task index.

    The index None stands for all tasks of a job that Slurm does not list one by one.
    """
    names = list(names)
    states: dict[str, dict[int | None, str]] = {name: {} for name in names}
    for start in range(0, len(names), _NAMES_AT_ONCE):
        for line in _queue_lines(names[start : start + _NAMES_AT_ONCE], clusters):
            name, _, rest = line.strip().partition("|")
            index, _, state = rest.partition("|")
            if name in states:
                task = int(index) if index.isdecimal() else None
                states[name][task] = state
    return states


def _queue_lines(names: list[str], clusters: str | None) -> list[str]:
    """Return a line `NAME|INDEX|STATE` for each task of the named jobs."""
    flags = ("--all", "--array", "--states=all", "--noheader", "--format=%j|%K|%T")
    for attempt in range(_ATTEMPTS):
        answer = _ask("squeue", clusters, f"--name={','.join(names)}", *flags)
        if answer.returncode == 0:
            return answer.stdout.splitlines()
        time.sleep(2**attempt)
    complaint = " ".join(answer.stderr.split())
    raise ComputationError(
        f"Slurm does not answer ({complaint}): once `squeue` works, run the same "
        "command again, which collects what is done and submits only the rest"
    )


def _ask(
    program: str, clusters: str | None, *arguments: str
) -> subprocess.CompletedProcess[str]:
    """Run one of Slurm's commands, without the user's filters."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_FILTERS)
    }
    command = [program]
    if clusters:
        command.append(f"--clusters={clusters}")
    command += arguments
    return subprocess.run(
        command, capture_output=True, text=True, check=False, env=environment
    )
