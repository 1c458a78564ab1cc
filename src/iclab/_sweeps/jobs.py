"""Computing cells in groups that share a fit: here, or in other processes, with a copy of a user's code."""

import dataclasses
import io
import json
import os
import pickle
import platform
import signal
import sys
import threading
import time
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    as_completed,
    wait,
)
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from iclab import __version__
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.identity import files_read, looked_up_globals, package_folders
from iclab._support.records import Record, code_of, plain
from iclab._support.running import core_count
from iclab._sweeps.cells import FORMAT_VERSION, Cell, Prober, reason
from iclab._sweeps.methods import BuiltIn, FittedMethod, LimitMethod, taken_by, untested
from iclab._sweeps.store import (
    ERROR_COLUMNS,
    FileDigests,
    Outcome,
    Store,
    with_files_of_fit,
)

_MOST_THEORY_CELLS, _FEWEST_THEORY_JOBS = 250, 8
# By its code, the files that a user's method read for its first cell here, since it may have cached them.
_FIRST_READ: dict[str, FileDigests] = {}


class Job(list[Cell]):
    """Cells that one process computes in turn. Their models and checkpoints go in the `store`."""

    def __init__(
        self, cells: Iterable[Cell], store: Store | None, was_sent: bool = False
    ) -> None:
        super().__init__(cells)
        self.store, self.was_sent = store, was_sent

    def __reduce__(self) -> tuple[Any, ...]:
        parts = list(self), self.store
        own = {id(each): each for cell in self for each in cell.own_objects}
        return (_unpacked, packed(parts, [*own.values()])) if own else (Job, parts)


def _unpacked(*parcel: Any) -> Job:
    cells, store = unpacked(*parcel)
    return Job(cells, store, was_sent=True)


def plan_jobs(cells: list[Cell], store: Store | None) -> list[Job]:
    """A job for each fit. Cells of theory take milliseconds, so they are packed."""
    quick = [cell for cell in cells if isinstance(cell.method, LimitMethod)]
    size = min(_MOST_THEORY_CELLS, len(quick) // _FEWEST_THEORY_JOBS + 4)
    packs = [quick[start : start + size] for start in range(0, len(quick), size)]
    rest = _by_fit(cell for cell in cells if not isinstance(cell.method, LimitMethod))
    return [Job(each, store) for each in packs + rest]


def _by_fit(cells: Iterable[Cell]) -> list[list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(cell.fit or cell.key, []).append(cell)
    return list(groups.values())


def run_job(job: Job) -> list[Outcome]:
    """An outcome for each cell, in order. A cell that fails does not stop the others."""
    outcomes: dict[Cell, Outcome] = {}
    before, after = Prober(), Prober()
    for cells in _by_fit(job):
        work = partial(_fit_and_score, cells, job.store, after)
        try:
            if job.was_sent:  # and not only afterwards, so that no long fit is wasted
                before.check_unchanged(cells[0])
            found = (
                job.store.with_model_folder(cells[0], work) if job.store else work(None)
            )
        except Exception as error:  # the fit failed, and with it each of its tests
            found = [outcome(cell, failure=reason(error)) for cell in cells]
        outcomes.update(zip(cells, found, strict=True))
    return [outcomes[cell] for cell in job]


def _fit_and_score(
    cells: list[Cell], store: Store | None, prober: Prober, folder: Path | None
) -> list[Outcome]:
    first, method, outcomes, start = cells[0], cells[0].method, [], time.perf_counter()
    read_for_fit: FileDigests = {}
    if isinstance(method, FittedMethod):
        # A built-in fit scores its own experiment's test, which the first cell needs anyway.
        experiment = (
            first.experiment
            if isinstance(method, BuiltIn)
            else untested(first.experiment)
        )
        with _watching(first, store) as read_for_fit:
            fitted = method.fit(
                experiment, **taken_by(method.fit, first.options | {"folder": folder})
            )
        if folder:
            read_for_fit = with_files_of_fit(folder, read_for_fit)
    kept = (
        {"fit": folder.name} if folder and folder.parent.name == "models" else {}
    )  # perhaps of format 1
    for cell in cells:
        try:
            with _watching(cell, store) as read:
                if isinstance(method, FittedMethod):
                    result = method.score(
                        fitted, cell.experiment, **taken_by(method.score, cell.options)
                    )
                else:
                    result = cell.method.run(cell.experiment, **cell.options)
            prober.check_unchanged(cell)
            found = {
                "result": _columns(result),
                "seconds": round(time.perf_counter() - start, 6),
            }
            outcomes.append(outcome(cell, **found, **kept, files=read_for_fit | read))
        except Exception as error:
            outcomes.append(outcome(cell, failure=reason(error)))
        start = time.perf_counter()
    return outcomes


@contextmanager
def _watching(cell: Cell, store: Store | None) -> Iterator[FileDigests]:
    """By the block's end, the files that the user's code read for a cell that is to be stored."""
    if store is None or not cell.identity["probes"]:
        yield {}
        return
    with files_read(store.folder) as read:
        yield read
    if not isinstance(cell.method, BuiltIn):  # no probe would show what it has cached
        read |= _FIRST_READ.setdefault(cell.identity["code"], dict(read)) | read


def outcome(cell: Cell, **fields: Any) -> Outcome:
    """A cell as it is stored."""
    versions = {"iclab": __version__, "python": platform.python_version()}
    for name in ("numpy", "scipy", "jax", "equinox", "optax"):
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = version
    about = {
        "label": cell.label,
        "varied": cell.varied,
        "fit": cell.fit,
        "sweep": cell.sweep,
        "files": {},
    }
    return {
        "format_version": FORMAT_VERSION,
        **cell.identity,
        **about,
        **fields,
        "versions": versions,
    }


def _columns(result: Any) -> dict[str, Any]:
    """What a method returned, as it is stored."""
    if isinstance(result, Record):
        return result.to_dict()
    if not isinstance(result, Mapping) or not all(
        isinstance(name, str) for name in result
    ):
        raise InputError(
            f"run returned {checks.shown(result)}: return a dict, as {{'icl_error': 0.5}}"
        )
    warnings = result.get("warnings", [])
    warnings = [warnings] if isinstance(warnings, str) else list(warnings)
    codes = result.get("warning_codes") or [code_of(warning) for warning in warnings]
    columns = plain(
        {**result, "warnings": list(map(str, warnings)), "warning_codes": codes}
    )
    for name in ERROR_COLUMNS:
        if columns.get(name) is not None:
            columns[name] = checks.number(
                f"the {name} that run returned", columns[name]
            )
    try:
        return json.loads(json.dumps(columns))
    except TypeError as error:
        raise InputError(
            f"run returned what cannot be stored ({error}): return numbers and text"
        ) from None


# Each way to run jobs yields them as they finish.
Finished = Iterator[tuple[Job, list[Outcome]]]


def thread_limits(threads: int) -> dict[str, str]:
    """The variables that size the thread pools of iclab, of BLAS and of JAX on the CPU."""
    blas = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
    return dict.fromkeys(("OMP_NUM_THREADS", *blas, "NPROC"), str(threads))


def _gpus() -> list[str]:
    """NVIDIA's cards, as `CUDA_VISIBLE_DEVICES` counts them. Asking JAX would reserve most of the first."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in visible.split(",") if name.strip()]
    return [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def in_this_process(jobs: list[Job]) -> Finished:
    for job in jobs:
        yield job, run_job(job)


def _outcomes(job: Job, future: Future[list[Outcome]]) -> list[Outcome]:
    try:
        return future.result()
    except BrokenExecutor:
        cause = "its worker process died, perhaps for lack of memory: run again with fewer workers"
    except Exception as error:
        cause = reason(error)
    return [outcome(cell, failure=cause) for cell in job]


def on_executor(jobs: list[Job], executor: Executor) -> Finished:
    futures = {executor.submit(run_job, job): job for job in jobs}
    try:
        for future in as_completed(futures):
            yield futures[future], _outcomes(futures[future], future)
    finally:
        for future in futures:
            future.cancel()


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    import psutil

    def watch() -> None:
        # Not by `os.getppid`, which on Windows goes on naming a dead parent.
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def in_local_processes(jobs: list[Job], workers: int) -> Finished:
    """Each worker is a pool of one, so that its death costs one job. They take the GPUs in turn.

    loky starts fresh interpreters, never forks, and does not run the caller's script again.
    """
    from loky import ProcessPoolExecutor

    workers = min(workers, len(jobs))
    environment = (
        thread_limits(max(1, core_count() // workers))
        | {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or the first worker takes most of a GPU's memory
            "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # or a worker that has loaded JAX is restarted as leaking
        }
    )
    waiting, pools, gpus = deque(jobs), dict[int, Any](), _gpus()
    running: dict[Future[list[Outcome]], tuple[int, Job]] = {}

    def give_work(worker: int) -> None:
        if not waiting:
            return
        if worker not in pools:
            card = {"CUDA_VISIBLE_DEVICES": gpus[worker % len(gpus)]} if gpus else {}
            pools[worker] = ProcessPoolExecutor(
                1,
                env=environment | card,
                initializer=_follow_parent,
                initargs=(os.getpid(),),
            )
        try:
            future = pools[worker].submit(run_job, waiting[0])
        except BrokenExecutor:
            pools.pop(worker).shutdown(kill_workers=True)
            give_work(worker)
        else:
            running[future] = worker, waiting.popleft()

    try:
        for worker in range(workers):
            give_work(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, job = running.pop(future)
                give_work(worker)
                yield job, _outcomes(job, future)
    finally:
        for pool in pools.values():
            pool.shutdown(kill_workers=True)


# A user's code travels by value where it can. A worker that imported its module would run the file as it is
# by then, and store the result under the fingerprint of the code that the sweep was called with.
_REGISTRY = threading.Lock()  # cloudpickle has one for the process


@dataclasses.dataclass
class _FieldAsDeclared:
    """Arrives as a new field. A copy of one would take its copy of `MISSING` for a default."""

    field: dataclasses.Field[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        given = {
            name: getattr(self.field, name)
            for name in ("default", "default_factory", "init", "kw_only")
        }
        given = {
            name: value
            for name, value in given.items()
            if value is not dataclasses.MISSING
        }
        return partial(
            dataclasses.field, **given, metadata=dict(self.field.metadata)
        ), ()


def _declaration(kind: type) -> dict[str, Any]:
    """What a class must have as it is made. cloudpickle makes it empty, and fills it in afterwards."""
    namespace: dict[str, Any] = {"__qualname__": kind.__qualname__}
    if "equinox" in sys.modules and issubclass(kind, sys.modules["equinox"].Module):
        # Its metaclass registers the fields with JAX, and notes whether it has an `__init__` of its own.
        inherited = [
            each
            for base in kind.__bases__
            for each in getattr(base, "__dataclass_fields__", {}).values()
        ]
        fields = {
            name: _FieldAsDeclared(each)
            for name, each in vars(kind)["__dataclass_fields__"].items()
            if each not in inherited
        }
        namespace |= {"__annotations__": dict.fromkeys(fields, Any), **fields}
        if not vars(kind)["__dataclass_params__"].init:
            namespace["__init__"] = _to_be_replaced
    return namespace


def _to_be_replaced(self: Any) -> None:
    raise NotImplementedError


def _rewrap(compiled: Any, parts: tuple[Any, Any]) -> None:
    state, compiled.__wrapped__ = parts
    compiled.__setstate__(state)


class _Pickler(cloudpickle.Pickler):
    """What it sends keeps its fingerprint, by which a saved run knows its model and its tasks."""

    looked_up: Mapping[
        int, dict[str, Any]
    ]  # cloudpickle sends only the globals that a function names

    def reducer_override(self, value: Any) -> Any:
        if type(value).__name__ == "PjitFunction" and hasattr(
            value, "__wrapped__"
        ):  # from `jax.jit`
            build, arguments, state, *_ = value.__reduce_ex__(4)
            return build, arguments, (state, value.__wrapped__), None, None, _rewrap
        recipe = super().reducer_override(value)
        if isinstance(recipe, tuple) and recipe[0].__name__ == "_make_skeleton_class":
            recipe[1][3].update(_declaration(value))
        elif isinstance(recipe, tuple) and isinstance(value, types.FunctionType):
            recipe[2][1]["__globals__"].update(
                self.looked_up.get(id(value.__globals__), {})
            )
        return recipe


def _dumps(value: Any, looked_up: Mapping[int, dict[str, Any]]) -> bytes:
    pickler = _Pickler(stream := io.BytesIO())
    pickler.looked_up = looked_up
    pickler.dump(value)
    return stream.getvalue()


def _users_modules() -> list[Any]:
    return [
        module
        for name, module in sys.modules.copy().items()
        if isinstance(module, type(sys))
        and (file := vars(module).get("__file__") or "").endswith(".py")
        and not file.startswith(package_folders())
        and name == module.__name__
        and name.partition(".")[0] != "iclab"
    ]


def _by_value(value: Any, looked_up: Mapping[int, dict[str, Any]]) -> bytes:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module for module in _users_modules() if module.__name__ not in registered
    ]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return _dumps(value, looked_up)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def packed(value: Any, own: Any) -> tuple[list[str], bytes]:
    """The arguments of `unpacked`. `own` holds the user's objects that are in the value."""
    looked_up = looked_up_globals(own)
    with _REGISTRY:
        for dumps in (
            _by_value,
            _dumps,
        ):  # a module may hold what cannot be copied, as a lock
            try:
                return list(sys.path), dumps(value, looked_up)
            except Exception as error:  # whatever an object raises to say so
                cause = error
    raise InputError(
        f"your code cannot be sent to another process ({cause}): define it at the top of a module, "
        "or run without --workers and --slurm"
    )


def unpacked(search_path: list[str], content: bytes) -> Any:
    sys.path += [folder for folder in search_path if folder not in sys.path]
    return pickle.loads(content)
