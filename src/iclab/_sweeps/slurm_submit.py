"""This module submits jobs to Slurm as one array, whose tasks write to the folder."""

import io
import os
import re
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from pathlib import Path

from iclab._support.errors import InputError, require_extra
from iclab._sweeps.jobs import Job, run_job
from iclab._sweeps.slurm import RESERVED_OPTIONS, Slurm, asks_for_gpus, sbatch_options
from iclab._sweeps.workers import thread_limits

# sbatch lets the variable SBATCH_NAME override a script's option --name. These options
# are overridden by variables of other names.
_MEMORY_VARIABLES = ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU")
_OVERRIDING_VARIABLES = {
    "array": ("ARRAY_INX",),
    "time": ("TIMELIMIT",),
    "switches": ("REQ_SWITCH",),
    "cpus-per-task": ("CPUS_PER_GPU",),
    "gres": ("GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK"),
    "requeue": ("REQUEUE", "NO_REQUEUE"),
    "no-requeue": ("REQUEUE", "NO_REQUEUE"),
    "mem": _MEMORY_VARIABLES,
    "mem-per-cpu": _MEMORY_VARIABLES,
    "mem-per-gpu": _MEMORY_VARIABLES,
}
# The environment belongs to the process, so one thread changes it at a time.
_ENVIRONMENT = threading.Lock()


def check_slurm(folder: Path) -> None:
    """Refuse to submit from this machine, or with this folder, if that cannot work."""
    if re.search(r"[%\\\n'\"]", str(folder)):
        raise InputError(
            "Slurm misreads %, quotes and backslashes in a folder's path: "
            "give another --out"
        )
    require_extra("slurm", "submitit")
    if not all(map(shutil.which, ("sbatch", "squeue", "scontrol"))):
        raise InputError(
            "Slurm's commands are not on the PATH: "
            "run this on a login node, or use --workers"
        )


def submit(tasks: list[list[Job]], folder: Path, slurm: Slurm) -> None:
    """Submit an array under the name of `folder`, which gets its script and logs."""
    import submitit

    options = sbatch_options(slurm)
    limits = thread_limits(slurm.cpus)
    setup = [f"export {name}={value}" for name, value in limits.items()]
    if asks_for_gpus(options):
        # With "cuda,cpu", JAX would pass over a card that it cannot see.
        setup.append("export JAX_PLATFORMS=cuda")

    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(
        job_name=folder.name,
        array_parallelism=len(tasks),
        use_srun=False,
        stderr_to_stdout=True,
        # submitit would set its own name, which a site that tracks these keys rejects.
        wckey=None,
        setup=[*setup, *slurm.setup],
        additional_parameters=options,
    )
    try:
        # submitit prints an error as well as raising it.
        with _environment_for(options), redirect_stderr(io.StringIO()):
            executor.map_array(_run_task, tasks)
    except submitit.core.utils.FailedJobError as error:
        shutil.rmtree(folder, ignore_errors=True)
        complaint = " ".join(str(error).split())
        raise InputError(
            f"Slurm rejected the submission ({complaint}): check --partition, "
            "--account, --time, --memory, --cpus, --gpus, --max-jobs, --sbatch and any "
            "SBATCH_* variables"
        ) from None


@contextmanager
def _environment_for(options: Iterable[str]) -> Iterator[None]:
    """Hide any job that this process runs in, and what would override the options."""
    import submitit

    overriding = set()
    for option in (*options, *RESERVED_OPTIONS):
        usual = option.upper().replace("-", "_")
        for name in _OVERRIDING_VARIABLES.get(option, (usual,)):
            overriding.add(f"SBATCH_{name}")
    with _ENVIRONMENT:
        kept = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("SLURM_CONF", "SBATCH_")) and name not in overriding
        }
        with submitit.helpers.clean_env():
            os.environ.update(kept)
            yield


def _run_task(jobs: list[Job]) -> None:
    """Compute and store, on a node, those cells of the jobs that are still missing."""
    # submitit would ignore scancel and the time limit.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for job in jobs:
        store = job.store
        assert store is not None
        missing = [cell for cell in job.cells if store.finished(cell) is None]
        outcomes = run_job(replace(job, cells=missing))
        for cell, outcome in zip(missing, outcomes, strict=True):
            store.write(cell, outcome)
