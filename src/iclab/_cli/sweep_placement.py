"""These flags say where the cells of `iclab sweep` and `iclab figure` run."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._sweeps.runner import Runner
from iclab._sweeps.slurm import Slurm

_WHERE = Group("Where to run", sort_key=4)


def _flag(text: str) -> Parameter:
    return Parameter(help=text, group=_WHERE)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PlacementFlags:
    """These flags choose local workers, or describe a Slurm job."""

    workers: Annotated[
        int, _flag("The number of local processes, which share the cores. Default 1.")
    ] = 1
    slurm: Annotated[
        bool,
        _flag("Submit a Slurm job array. The flags below describe each of its tasks."),
    ] = False
    partition: Annotated[str | None, _flag("The Slurm partition to run in.")] = None
    account: Annotated[str | None, _flag("The Slurm account to charge.")] = None
    time: Annotated[
        str | None, _flag("Time limit, in minutes or as sbatch takes it. Default 60.")
    ] = None
    memory: Annotated[str | None, _flag("The memory of each task, such as 16G.")] = None
    cpus: Annotated[
        int | None, _flag("The number of cores for each task. Default 1.")
    ] = None
    gpus: Annotated[
        int | None, _flag("The number of GPUs for each task. Default 0.")
    ] = None
    max_jobs: Annotated[
        int | None, _flag("Pack the cells into at most this many tasks.")
    ] = None
    sbatch: Annotated[
        list[str] | None,
        _flag("Any other option of sbatch, such as qos=long or exclusive. Repeatable."),
    ] = None
    setup: Annotated[
        list[str] | None,
        _flag(
            "A line of shell that each task runs first, such as a module load. "
            "Repeatable."
        ),
    ] = None
    retry_failed: Annotated[
        bool, _flag("With --no-wait, submit failed cells again.")
    ] = False
    wait: Annotated[
        bool | None,
        Parameter(
            help="With --no-wait, return once submitted; run again to collect.",
            group=_WHERE,
            negative="--no-wait",
        ),
    ] = None

    def runner(self, out: Path | None, keep_models: bool = False) -> Runner:
        """Return the runner that these flags describe, which keeps cells in `out`."""
        flags = {field.name: getattr(self, field.name) for field in fields(Slurm)}
        job = {name: value for name, value in flags.items() if value is not None}
        if job and not self.slurm:
            first = checks.flag(next(iter(job)))
            raise InputError(f"{first} describes a Slurm job: add --slurm")
        return Runner.checked(
            out,
            self.workers,
            executor=Slurm(**job) if self.slurm else None,
            progress=True,
            keep_models=keep_models,
            retry_failed=self.retry_failed,
        )


HERE = PlacementFlags()
