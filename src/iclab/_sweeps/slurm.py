"""Cells on Slurm: submitting a job array, and following it through the sweep's folder.

Jobs write to that folder, which is all that is read back. Nothing needs an accounting database.
"""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from iclab._support import checks, files
from iclab._support.errors import ComputationError, InputError, require_extra
from iclab._sweeps.cells import FORMAT_VERSION, Cell
from iclab._sweeps.jobs import Job, outcome, plan_jobs, run_job, thread_limits
from iclab._sweeps.store import Outcome, Store

_ATTEMPTS = 5
_DEFAULT_ARRAY_SIZE = 1000
_NAMES_AT_ONCE = 1000
# Any other state may still lead to results. A job that is preempted and requeued is PENDING again.
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)


class _Site(NamedTuple):
    """`remembers` is for how many seconds at least `squeue` still lists a job that has ended."""

    array_tasks: int
    remembers: float


def _ask(
    program: str, clusters: str | None, *arguments: str
) -> subprocess.CompletedProcess[str]:
    """Without the variables by which a user filters the queue, or looks at another cluster's."""
    filters = ("SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS")
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(filters)
    }
    command = [program, *([f"--clusters={clusters}"] if clusters else []), *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, env=environment
    )


def _site(clusters: str | None) -> _Site:
    configuration = _ask("scontrol", clusters, "show", "config").stdout

    def number(name: str, default: int) -> int:
        found = re.search(rf"\b{name}\s*=\s*(\d+)", configuration, re.IGNORECASE)
        return int(found[1]) if found else default

    size = number("MaxArraySize", _DEFAULT_ARRAY_SIZE)
    return _Site(
        max(1, min(size, number("max_array_tasks", size))), number("MinJobAge", 0)
    )


def _listing(names: list[str], clusters: str | None) -> list[str]:
    flags = ("--all", "--array", "--states=all", "--noheader", "--format=%j|%K|%T")
    for attempt in range(_ATTEMPTS):
        if not (
            answer := _ask("squeue", clusters, f"--name={','.join(names)}", *flags)
        ).returncode:
            return answer.stdout.splitlines()
        time.sleep(2**attempt)
    raise ComputationError(
        f"Slurm does not answer ({' '.join(answer.stderr.split())}): once `squeue` works, run the same "
        "command again, which collects what is done and submits only the rest"
    )


def _task_states(
    names: Iterable[str], clusters: str | None
) -> dict[str, dict[int | None, str]]:
    """By a job's name and a task's index. None stands for all tasks that Slurm does not list one by one."""
    states: dict[str, dict[int | None, str]] = {name: {} for name in names}
    for start in range(0, len(states), _NAMES_AT_ONCE):
        for line in _listing(list(states)[start : start + _NAMES_AT_ONCE], clusters):
            name, _, rest = line.strip().partition("|")
            index, _, state = rest.partition("|")
            if name in states:
                states[name][int(index) if index.isdecimal() else None] = state
    return states


_DEFAULT_MINUTES = 60
_OWN_FIELDS = {"partition": "partition", "account": "account", "time": "time"}
_OWN_FIELDS |= {"mem": "memory", "cpus-per-task": "cpus"}
# A sweep finds its jobs and their logs by these, and submitit reads what sbatch prints.
_RESERVED = (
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
# sbatch lets a variable SBATCH_NAME override a script's --name. These go by other names.
_VARIABLES = {
    "array": ("ARRAY_INX",),
    "time": ("TIMELIMIT",),
    "switches": ("REQ_SWITCH",),
    "cpus-per-task": ("CPUS_PER_GPU",),
    "gres": ("GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK"),
    **dict.fromkeys(("requeue", "no-requeue"), ("REQUEUE", "NO_REQUEUE")),
    **dict.fromkeys(
        ("mem", "mem-per-cpu", "mem-per-gpu"),
        ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"),
    ),
}
_ENVIRONMENT = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """How a sweep runs on Slurm. The resources are those of each task of the array.

    What is set here holds, whatever `SBATCH_*` variables say. They count for the rest.

    Args:
        partition: The partition; the site's default if None.
        account: The account to charge.
        time: The time limit: minutes, or text as `sbatch` takes it ("2:30:00", "1-12"). By default an hour.
        memory: Megabytes, or text with a unit ("16G").
        cpus: Cores.
        gpus: NVIDIA GPUs. A task whose JAX cannot use them fails, and does not go on with the CPU.
        max_jobs: The most tasks to submit. Cells are packed to fit this and the site's limit on an array.
        wait: If False, return once submitted; the same call collects the results later.
        sbatch: Other options of `sbatch`, as `["qos=long", "exclusive"]` or `{"qos": "long"}`.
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
        # These go into a batch script, so only what sbatch would accept may pass.
        patterns = {
            "partition": (r"\w[\w.,-]*", "gpu"),
            "account": (r"\w[\w.-]*", "lab"),
            "time": (r"(\d+-)?\d+(:\d+){0,2}", "90 or 1:30:00"),
            "memory": (r"\d+([KMGT]B?)?", "16G"),
        }
        for name, (pattern, example) in patterns.items():
            value = getattr(self, name)
            if value is not None and not re.fullmatch(
                pattern, str(value), re.ASCII | re.IGNORECASE
            ):
                raise InputError(
                    f"Slurm's {name} cannot be {checks.shown(value)}: write it like {example}"
                )
        object.__setattr__(self, "cpus", checks.integer("cpus", self.cpus))
        object.__setattr__(self, "gpus", checks.integer("gpus", self.gpus, 0))
        if self.max_jobs is not None:
            object.__setattr__(
                self, "max_jobs", checks.integer("max_jobs", self.max_jobs)
            )
        options = self.sbatch
        if isinstance(options, Mapping):
            options = [
                name if value is True else f"{name}={value}"
                for name, value in options.items()
            ]
        object.__setattr__(
            self, "sbatch", tuple(map(self._checked_option, _lines(options)))
        )
        object.__setattr__(self, "setup", _lines(self.setup))

    def _checked_option(self, text: str) -> str:
        name, equals, value = text.strip().removeprefix("--").partition("=")
        name = name.replace("_", "-")
        if not (
            re.fullmatch("[a-z][a-z0-9-]+", name)
            and value.isprintable()
            and bool(value) == bool(equals)
        ):
            raise InputError(
                f"{checks.shown(text)} is no long option of sbatch: write it like qos=long"
            )
        if name in _RESERVED:
            raise InputError(
                f"sbatch's --{name} would keep the sweep from following its jobs: leave it out"
            )
        if field := "gpus" if name == "gres" and self.gpus else _OWN_FIELDS.get(name):
            raise InputError(f"sbatch's --{name} is set by --{field}: give only that")
        return name + equals + value


def _lines(given: Any) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))


def check_slurm(folder: Path) -> None:
    if re.search(r"[%\\\n'\"]", str(folder)):
        raise InputError(
            "Slurm misreads %, quotes and backslashes in a folder's path: give another --out"
        )
    require_extra("slurm", "submitit")
    if not all(map(shutil.which, ("sbatch", "squeue", "scontrol"))):
        raise InputError(
            "Slurm's commands are not on the PATH: run this on a login node, or use --workers"
        )


def memory_of(slurm: Slurm) -> int | None:
    """The bytes that a task is to have, if that is known. To Slurm, 0 means all that the node has."""
    found = re.match(r"(\d+)([KMGT]?)", str(slurm.memory or 0).upper())
    assert found
    return int(found[1]) * 1024 ** " KMGT".index(found[2] or "M") or None


def _options(slurm: Slurm) -> dict[str, Any]:
    """By sbatch's names. True stands for an option without a value."""
    own = {name: getattr(slurm, field) for name, field in _OWN_FIELDS.items()}
    if slurm.time is None:
        own["time"] = os.environ.get("SBATCH_TIMELIMIT", _DEFAULT_MINUTES)
    own["gres"] = f"gpu:{slurm.gpus}" if slurm.gpus else None
    others = {
        name: value or True
        for name, _, value in (text.partition("=") for text in slurm.sbatch)
    }
    return {
        name: str(value) for name, value in own.items() if value is not None
    } | others


def _has_gpus(options: Mapping[str, Any]) -> bool:
    """If so, JAX is told to use CUDA alone: with "cuda,cpu" it passes over a card that it cannot see."""
    return any(name.startswith("gpus") for name in options) or "gpu" in str(
        options.get("gres")
    )


def _clusters_of(slurm: Slurm) -> str | None:
    """Where jobs go, if not to this cluster."""
    options = _options(slurm)
    return (
        options.get("clusters")
        or options.get("cluster")
        or os.environ.get("SBATCH_CLUSTERS")
    )


@contextmanager
def _environment_for(options: Mapping[str, Any]) -> Iterator[None]:
    """Hide any job that we run within, and the variables that would override our options."""
    import submitit

    beaten = {
        f"SBATCH_{variable}"
        for name in (*options, *_RESERVED)
        for variable in _VARIABLES.get(name, [name.upper().replace("-", "_")])
    }
    with _ENVIRONMENT:
        kept = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("SLURM_CONF", "SBATCH_")) and name not in beaten
        }
        with submitit.helpers.clean_env():
            os.environ.update(kept)
            yield


def _run_task(jobs: list[Job]) -> None:
    signal.signal(
        signal.SIGTERM, signal.SIG_DFL
    )  # submitit would ignore scancel and the time limit
    for job in jobs:
        assert job.store
        missing = Job(
            (cell for cell in job if not job.store.finished(cell)),
            job.store,
            job.was_sent,
        )
        for cell, result in zip(missing, run_job(missing), strict=True):
            job.store.write(cell, result)


def _submit(tasks: list[list[Job]], folder: Path, slurm: Slurm) -> None:
    """Submit an array under the name of `folder`, which gets its script and logs."""
    import submitit

    options, executor = _options(slurm), submitit.SlurmExecutor(folder)
    executor.update_parameters(
        job_name=folder.name,
        array_parallelism=len(tasks),
        use_srun=False,
        stderr_to_stdout=True,
        wckey=None,  # submitit would set its own name, which a site that tracks these keys rejects
        setup=[
            *(
                f"export {name}={value}"
                for name, value in thread_limits(slurm.cpus).items()
            ),
            *(["export JAX_PLATFORMS=cuda"] if _has_gpus(options) else []),
            *slurm.setup,
        ],
        additional_parameters=options,
    )
    try:
        with (
            _environment_for(options),
            redirect_stderr(io.StringIO()),
        ):  # submitit also prints the error
            executor.map_array(_run_task, tasks)
    except submitit.core.utils.FailedJobError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise InputError(
            f"Slurm rejected the submission ({' '.join(str(error).split())}): check --partition, --account, "
            "--time, --memory, --cpus, --gpus, --max-jobs, --sbatch and any SBATCH_* variables"
        ) from None


# An NFS client trusts its cached listing of a folder for up to a minute, unless it is mounted otherwise.
NFS_SECONDS = 70
_LOG_BYTES = 300


class _Claim(NamedTuple):
    """The task that was given a cell. Its array's `folder` has the job's name."""

    folder: Path
    task: int
    clusters: str | None


def _claims_in(folder: Path) -> dict[str, _Claim]:
    listing = json.loads((folder / "tasks.json").read_bytes())
    return {
        name: _Claim(folder, task, listing["clusters"])
        for task, requests in enumerate(listing["tasks"])
        for request in requests
        for name in (request, request.partition("+")[0])
    }


def _latest_claims(store: Store) -> dict[str, _Claim]:
    """By the request for a cell, as `Store.request` spells it."""
    claims: dict[str, _Claim] = {}
    for listing in sorted(
        store.folder.glob("slurm/*/tasks.json"), key=lambda path: path.stat().st_mtime
    ):
        if re.fullmatch(r"iclab-\w+", listing.parent.name):
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                claims |= _claims_in(listing.parent)
    return claims


def _submitted(cells: list[Cell], store: Store, slurm: Slurm) -> dict[str, _Claim]:
    jobs, clusters = plan_jobs(cells, store), _clusters_of(slurm)
    count = min(len(jobs), _site(clusters).array_tasks, slurm.max_jobs or len(jobs))
    tasks = [jobs[index::count] for index in range(count)]
    requests = [[store.request(cell) for job in task for cell in job] for task in tasks]
    folder = store.folder / "slurm" / f"iclab-{uuid.uuid4().hex[:12]}"
    listing = {
        "format_version": FORMAT_VERSION,
        "clusters": clusters,
        "tasks": requests,
    }
    files.write_text(folder / "tasks.json", json.dumps(listing))
    for cell in cells:
        store.forget("failed", cell.key)
    _submit(tasks, folder, slurm)
    return _claims_in(folder)


def _states(claims: Iterable[_Claim]) -> dict[_Claim, str | None]:
    """Each task's state; None if Slurm does not know of it."""
    claims = set(claims)
    states: dict[str, dict[int | None, str]] = {}
    for clusters in {claim.clusters for claim in claims}:
        states |= _task_states(
            {c.folder.name for c in claims if c.clusters == clusters}, clusters
        )

    arrays = {claim: states[claim.folder.name] for claim in claims}
    return {
        claim: tasks.get(claim.task, tasks.get(None)) for claim, tasks in arrays.items()
    }


def _log(claim: _Claim) -> str:
    """Where to look, and the last line there."""
    logs = list(claim.folder.glob("*_log.out"))
    own = [
        path for path in logs if path.name.split("_")[1:-2] in ([str(claim.task)], [])
    ]
    if not own:
        return f"{claim.folder} has no log"
    with own[0].open("rb") as stream:
        stream.seek(max(0, own[0].stat().st_size - _LOG_BYTES))
        last = stream.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"its log {own[0]} ends with {last!r}"


def _seconds_since_end(claim: _Claim) -> float:
    """Since any sweep first saw that the task had ended."""
    if not (marker := claim.folder / f"ended-{claim.task}").exists():
        files.write_text(marker, repr(time.time()), durable=False)
    return time.time() - float(marker.read_text() or 0)


def _loss(
    claim: _Claim, state: str | None, site: Callable[[str | None], _Site]
) -> str | None:
    """Why a task that has ended left no result; None while NFS may only be hiding it."""
    may_be_recent = state == "COMPLETED" or (
        state is None and site(claim.clusters).remembers < NFS_SECONDS
    )
    if may_be_recent and _seconds_since_end(claim) < NFS_SECONDS:
        return None
    cause = state or "cancelled, or at its limit of time or memory"
    return f"its Slurm job ended first ({cause}), and {_log(claim)}"


def on_slurm(
    cells: list[Cell],
    store: Store,
    slurm: Slurm,
    retry_failed: bool,
    advance: Callable[[float], None],
) -> dict[str, Outcome]:
    """Submit the cells that no task has, and return the outcomes that are known.

    A sweep that does not wait is often run in a loop, so it submits a failed cell only if told to.
    """
    outcomes: dict[str, Outcome] = {}
    waiting = {store.request(cell): cell for cell in cells}
    may_submit = set(
        waiting
    )  # until it is seen in the queue: a job that is then cancelled stays so
    claims, known_site, pause = _latest_claims(store), cache(_site), 0.5
    while True:
        # The queue is read before the folder, so that no cell finishes unseen.
        states = _states(claims[request] for request in waiting if request in claims)
        ended = {
            claim for claim, state in states.items() if state is None or state in _ENDED
        }
        if ended:
            store.refresh()
        present, to_submit = store.keys("cells") | store.keys("failed"), []
        loss_of = cache(lambda claim: _loss(claim, states[claim], known_site))  # noqa: B023
        for request, cell in list(waiting.items()):
            claim = claims.get(request)
            found = (
                (store.finished(cell) or store.read("failed", cell.key))
                if cell.key in present
                else None
            )
            if found is None and claim and claim not in ended:
                may_submit.discard(request)
                continue
            if (
                found is None
                and claim in ended
                and (store.read("cells", cell.key) or {}).get("files")
            ):
                claim = None  # it delivered, but a file that the cell read has changed since
                if request not in may_submit:
                    found = outcome(
                        cell,
                        failure="a file that it read differs here from the one on its node",
                    )
            if found is None and claim:
                if (loss := loss_of(claim)) is None:
                    continue
                store.write(cell, found := outcome(cell, failure=loss))
            if found is None or (
                "failure" in found
                and request in may_submit
                and (slurm.wait or retry_failed)
            ):
                to_submit.append(cell)
                may_submit.discard(request)
                continue
            if "failure" in found and not slurm.wait:
                found["failure"] += "; --retry-failed submits it again"
            outcomes[cell.key] = found
            del waiting[request]
            if not cell.is_reusable:
                store.forget("cells" if "result" in found else "failed", cell.key)
            advance(1)
        if to_submit:
            claims |= _submitted(to_submit, store, slurm)
        if not (waiting and slurm.wait):
            return outcomes
        time.sleep(pause)
        pause = min(30, pause * 1.2)
