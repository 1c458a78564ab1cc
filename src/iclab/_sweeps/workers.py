"""This module runs jobs in this process, on a user's executor, or in local workers.

Each of the three ways yields the jobs, with their outcomes, as they finish.
"""

import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    as_completed,
    wait,
)
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from iclab._support.threads import core_count
from iclab._sweeps import jobs
from iclab._sweeps.cells import reason_of
from iclab._sweeps.jobs import Job
from iclab._sweeps.outcomes import Outcome, failed

if TYPE_CHECKING:
    from loky import ProcessPoolExecutor

FinishedJobs = Generator[tuple[Job, list[Outcome]], None, None]

# These variables size the thread pools of iclab, of BLAS and of JAX on the CPU.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NPROC",
)
# Without this, the first worker would take most of a GPU's memory.
_SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# JAX lets a process have this share of a card. It refuses to read both variables.
_CARD_SHARE = 0.75
_SHARE_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
# Without this, loky would restart a worker that has loaded JAX as one that leaks.
_NO_LEAK_CHECK = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
_SECONDS_BETWEEN_LOOKS = 0.5


def thread_limits(threads: int) -> dict[str, str]:
    """Return the environment variables that limit a process to this many threads."""
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


def share_the_gpu() -> None:
    """Keep JAX from reserving a GPU's memory, here and in the processes started here.

    This has no effect on a JAX that has already computed something.
    """
    for name, value in _SHARED_GPU.items():
        os.environ.setdefault(name, value)


def in_this_process(planned: list[Job]) -> FinishedJobs:
    """Run the jobs one after another."""
    for job in planned:
        yield job, jobs.run_job(job)


def on_executor(planned: list[Job], executor: Executor) -> FinishedJobs:
    """Run the jobs on a user's executor, and cancel the rest if the caller stops."""
    share_the_gpu()
    futures = {executor.submit(jobs.run_job, job): job for job in planned}
    try:
        for future in as_completed(futures):
            job = futures[future]
            yield job, _outcomes(job, future)
    finally:
        for future in futures:
            future.cancel()


def in_local_processes(planned: list[Job], count: int) -> FinishedJobs:
    """Run the jobs in `count` fresh processes, which take the GPUs in turn."""
    count = min(count, len(planned))
    threads = max(1, core_count() // count)
    gpus = _gpus()
    workers = []
    for index in range(count):
        environment = thread_limits(threads) | _SHARED_GPU | _NO_LEAK_CHECK
        if gpus:
            card = gpus[index % len(gpus)]
            environment |= _on_card(card, sharers=math.ceil(count / len(gpus)))
        workers.append(_Worker(environment))

    waiting = deque(planned)
    running: dict[Future[list[Outcome]], tuple[_Worker, Job]] = {}

    def give_work(worker: _Worker) -> None:
        if waiting:
            job = waiting.popleft()
            running[worker.submit(job)] = (worker, job)

    try:
        for worker in workers:
            give_work(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, job = running.pop(future)
                give_work(worker)
                yield job, _outcomes(job, future)
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """This is one local process. It is a pool by itself, so its death costs one job.

    The pools are loky's, which starts fresh interpreters, never forks, and does not run
    the caller's script again.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, job: Job) -> Future[list[Outcome]]:
        """Start a job, in a new process if the last one has died."""
        from loky import ProcessPoolExecutor

        if self._pool is None:
            self._pool = ProcessPoolExecutor(
                max_workers=1,
                env=self._environment,
                initializer=_follow_parent,
                initargs=(os.getpid(),),
            )
        try:
            return self._pool.submit(jobs.run_job, job)
        except BrokenExecutor:
            self.stop()
            return self.submit(job)

    def stop(self) -> None:
        """End the process, even in the middle of a job."""
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


def _follow_parent(parent_id: int) -> None:
    """Make a worker leave Ctrl-C to its parent, and end when the parent does."""
    import psutil

    def watch() -> None:
        # `os.getppid` would not do, since on Windows it goes on naming a dead parent.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _gpus() -> list[str]:
    """Return NVIDIA's cards, as `CUDA_VISIBLE_DEVICES` names them.

    Asking JAX would reserve most of the first card's memory.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return [name.strip() for name in visible.split(",") if name.strip()]
    cards = list(Path("/dev").glob("nvidia[0-9]*"))
    return [str(index) for index in range(len(cards))]


def _on_card(card: str, sharers: int) -> dict[str, str]:
    """Return the variables that give a worker its part of a card's memory.

    JAX keeps what it has once used, so a worker without a limit could starve the rest.
    A limit that the user has set takes precedence.
    """
    environment = {"CUDA_VISIBLE_DEVICES": card}
    if not any(os.environ.get(name) for name in _SHARE_VARIABLES):
        environment[_SHARE_VARIABLES[0]] = f"{_CARD_SHARE / sharers:.3g}"
    return environment


def _outcomes(job: Job, future: Future[list[Outcome]]) -> list[Outcome]:
    """Return the outcomes of a job that has ended, which fail if the job itself did."""
    try:
        return future.result()
    except BrokenExecutor:
        reason = (
            "its worker process died, perhaps for lack of memory: "
            "run again with fewer workers"
        )
    except Exception as error:
        reason = reason_of(error)
    return [failed(cell, reason) for cell in job.cells]
