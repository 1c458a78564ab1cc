"""Running jobs as a Slurm job array. The jobs write to the sweep's folder, which is all that is read back."""

import io
import json
import math
import os
import re
import shutil
import signal
import subprocess
import time
import uuid
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path

from iclab._support import checks, files
from iclab._support.errors import ComputationError, InputError
from iclab._support.extras import require_extra
from iclab._sweeps.cells import Cell
from iclab._sweeps.jobs import Job, Outcome, outcome, plan_jobs, run_job
from iclab._sweeps.store import Store
from iclab._sweeps.workers import thread_limits

_DEFAULT_ARRAY_LIMIT = 1000
_QUEUE_ATTEMPTS = 5


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """How a sweep runs on Slurm. The resources are those of each task of the array.

    Args:
        partition: The partition; the site's default if None.
        account: The account to charge.
        time: The time limit: minutes, or text as `sbatch` takes it ("2:30:00", "1-12").
        memory: Megabytes, or text with a unit ("16G").
        cpus: Cores.
        gpus: GPUs.
        max_jobs: The most tasks to submit. Cells are packed to fit this and the site's `MaxArraySize`.
        wait: If False, return once submitted; the same call collects the results later.
    """

    partition: str | None = None
    account: str | None = None
    time: int | str = 60
    memory: int | str | None = None
    cpus: int = 1
    gpus: int = 0
    max_jobs: int | None = None
    wait: bool = True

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
            if value is not None and not re.fullmatch(pattern, str(value), re.ASCII | re.IGNORECASE):
                raise InputError(f"Slurm's {name} cannot be {checks.shown(value)}: write it like {example}")
        object.__setattr__(self, "cpus", checks.integer("cpus", self.cpus))
        object.__setattr__(self, "gpus", checks.integer("gpus", self.gpus, 0))
        if self.max_jobs is not None:
            object.__setattr__(self, "max_jobs", checks.integer("max_jobs", self.max_jobs))


def check_slurm(folder: files.PathLike) -> None:
    if re.search(r"[%\\\n'\"]", str(Path(folder).absolute())):
        raise InputError("Slurm misreads %, quotes and backslashes in a folder's path: give another --out")
    require_extra("slurm", "submitit")
    if not all(map(shutil.which, ("sbatch", "squeue", "scontrol"))):
        raise InputError("Slurm's commands are not on the PATH: run this on a login node, or use --workers")


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


def _array_limit() -> int:
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", _ask("scontrol", "show", "config").stdout, re.MULTILINE)
    return max(1, int(found[1])) if found else _DEFAULT_ARRAY_LIMIT


def _queued_names() -> set[str]:
    """The names of our jobs that wait or run. This needs no accounting database."""
    for attempt in range(_QUEUE_ATTEMPTS):
        if not (answer := _ask("squeue", "--me", "--all", "--noheader", "--format=%j")).returncode:
            return set(answer.stdout.split())
        time.sleep(2**attempt)
    raise ComputationError(
        f"Slurm does not answer ({' '.join(answer.stderr.split())}): once `squeue` works, run the same "
        "command again, which collects what is done and submits only the rest"
    )


def _run_task(jobs: list[Job], store: Store) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore scancel and the time limit
    for job in jobs:
        if missing := [cell for cell in job if store.read("cells", cell.key) is None]:
            for cell, result in zip(missing, run_job(missing), strict=True):
                store.write(cell, result)


def _submit(jobs: list[Job], store: Store, slurm: Slurm) -> Path:
    """Submit one array. Its folder has the job's name, and lists its cells beside its logs."""
    import submitit

    folder = store.folder / "slurm" / f"iclab-{uuid.uuid4().hex[:12]}"
    files.write_text(folder / "cells.json", json.dumps([cell.key for job in jobs for cell in job]))
    tasks = min(len(jobs), _array_limit(), slurm.max_jobs or math.inf)
    wanted = {"partition": slurm.partition, "account": slurm.account, "mem": slurm.memory}
    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(
        job_name=folder.name,
        cpus_per_task=slurm.cpus,
        array_parallelism=tasks,
        use_srun=False,
        stderr_to_stdout=True,
        setup=[f"export {name}={value}" for name, value in thread_limits(slurm.cpus).items()],
        # submitit's own `time` takes only minutes. The later of two options holds.
        additional_parameters={"time": str(slurm.time)}
        | ({"gres": f"gpu:{slurm.gpus}"} if slurm.gpus else {}),
        **{name: str(value) for name, value in wanted.items() if value is not None},
    )
    packs = [jobs[index :: int(tasks)] for index in range(int(tasks))]
    site = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))}
    try:
        # Hide any job that we run within, but not the site's settings. submitit also prints sbatch's errors.
        with submitit.helpers.clean_env(), redirect_stderr(io.StringIO()):
            os.environ.update(site)
            executor.map_array(_run_task, packs, [store] * len(packs))
    except submitit.core.utils.FailedJobError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise InputError(
            f"Slurm rejected the submission ({' '.join(str(error).split())}): check --partition, --account, "
            "--time, --memory, --cpus, --gpus and --max-jobs"
        ) from None
    return folder


def _claims(store: Store) -> dict[str, Path]:
    """The cells that arrays in the queue are to compute, each with its array's folder."""
    claims: dict[str, Path] = {}
    for name in _queued_names():
        if (
            re.fullmatch(r"iclab-\w+", name)
            and (listing := store.folder / "slurm" / name / "cells.json").exists()
        ):
            claims |= dict.fromkeys(json.loads(listing.read_bytes()), listing.parent)
    return claims


def on_slurm(
    cells: list[Cell], store: Store, slurm: Slurm, advance: Callable[[float], None]
) -> dict[str, Outcome]:
    """Submit the cells that no queued array has yet, and return the outcomes that are known."""
    claims = _claims(store)
    if unclaimed := [cell for cell in cells if cell.key not in claims]:
        for cell in unclaimed:
            store.forget_failure(cell.key)
        claims |= dict.fromkeys((cell.key for cell in unclaimed), _submit(plan_jobs(unclaimed), store, slurm))

    outcomes: dict[str, Outcome] = {}
    waiting, pause = {cell.key: cell for cell in cells}, 0.5
    while True:
        queued = _queued_names()  # before the folder is read, so that no cell finishes unseen
        present = store.keys("cells") | store.keys("failed")
        for key, cell in list(waiting.items()):
            found = (store.read("cells", key) or store.read("failed", key)) if key in present else None
            if found is None and claims[key].name not in queued:
                cause = "its Slurm job ended first, perhaps at its limit of time or memory"
                found = outcome(cell, failure=f"{cause}: see the logs in {claims[key]}, and run again")
                store.write(cell, found)
            if found is not None:
                outcomes[key] = found
                del waiting[key]
                advance(1)
        if not (waiting and slurm.wait):
            return outcomes
        time.sleep(pause)
        pause = min(30, pause * 1.2)
