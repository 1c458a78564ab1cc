"""This module submits a sweep's missing cells to Slurm, and collects their outcomes.

Tasks write to the sweep's folder, which is all that is read back from them.
"""

import time
from dataclasses import replace
from functools import cache

from iclab._support import files
from iclab._support.progress import Advance
from iclab._sweeps.cells import Cell
from iclab._sweeps.jobs import plan_jobs
from iclab._sweeps.outcomes import Outcome, failed
from iclab._sweeps.slurm import Slurm, clusters_of
from iclab._sweeps.slurm_claims import Claim, Claims
from iclab._sweeps.slurm_queue import has_ended, site_limits, task_states
from iclab._sweeps.slurm_submit import submit
from iclab._sweeps.store import FAILURES, RESULTS, Store

# An NFS client trusts its cached listing of a folder for up to a minute, unless it is
# mounted otherwise. This adds a margin.
NFS_SECONDS = 70
# A failure quotes the last line of a log, within this many bytes of its end.
_LOG_BYTES = 300
# The pause between two looks at the queue grows, so that a short job is seen soon and a
# long one does not burden the controller.
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
_PAUSE_GROWTH = 1.2


def on_slurm(
    cells: list[Cell], store: Store, slurm: Slurm, retry_failed: bool, advance: Advance
) -> dict[str, Outcome]:
    """Submit the cells that no task has, and return the known outcomes by their keys.

    A sweep that does not wait is often run in a loop, so it submits a failed cell again
    only with `retry_failed`.
    """
    follower = _Follower(cells, store, slurm, retries=slurm.wait or retry_failed)
    outcomes: dict[str, Outcome] = {}
    pause = _FIRST_PAUSE_SECONDS
    while True:
        for key, outcome in follower.look().items():
            outcomes[key] = outcome
            advance(1)
        if len(outcomes) == len(cells) or not slurm.wait:
            return outcomes
        time.sleep(pause)
        pause = min(_LONGEST_PAUSE_SECONDS, pause * _PAUSE_GROWTH)


class _Follower:
    """This class follows cells through Slurm's queue until each has an outcome."""

    def __init__(
        self, cells: list[Cell], store: Store, slurm: Slurm, retries: bool
    ) -> None:
        self._store = store
        self._slurm = slurm
        self._waiting = list(cells)
        self._claims = Claims(store)
        self._site_limits = cache(site_limits)
        # A cell leaves this set once it is submitted or seen in the queue. So it is
        # tried at most once more, and a job that the user then cancels stays cancelled.
        self._may_retry = set(cells) if retries else set()

    def look(self) -> dict[str, Outcome]:
        """Submit what needs it, and return the outcomes that have newly arrived."""
        claims = {cell: self._claims.latest(cell) for cell in self._waiting}
        # The queue is read before the folder, so that no cell finishes unseen.
        states = _states({claim for claim in claims.values() if claim is not None})
        if any(map(has_ended, states.values())):
            self._store.refresh()
        present = self._store.names(RESULTS) | self._store.names(FAILURES)
        reason_for_loss = cache(self._reason_for_loss)

        arrived = {}
        to_submit = []
        for cell, claim in claims.items():
            outcome = self._stored(cell) if cell.key in present else None
            if outcome is None and claim is not None:
                if not has_ended(states[claim]):
                    self._may_retry.discard(cell)
                    continue
                reason = reason_for_loss(claim, states[claim])
                if reason is None:
                    continue
                outcome = failed(cell, reason)
                self._store.write(cell, outcome)
            if outcome is None or (outcome.failure and cell in self._may_retry):
                to_submit.append(cell)
            else:
                arrived[cell.key] = self._with_hint(outcome)

        self._waiting = [cell for cell in self._waiting if cell.key not in arrived]
        if to_submit:
            self._submit(to_submit)
        return arrived

    def _stored(self, cell: Cell) -> Outcome | None:
        result = self._store.finished(cell)
        return self._store.failure(cell) if result is None else result

    def _with_hint(self, outcome: Outcome) -> Outcome:
        if outcome.failure is None or self._slurm.wait:
            return outcome
        failure = f"{outcome.failure}; --retry-failed submits it again"
        return replace(outcome, failure=failure)

    def _submit(self, cells: list[Cell]) -> None:
        """Deal the cells out to as many tasks as are allowed, and submit those."""
        jobs = plan_jobs(cells, self._store)
        clusters = clusters_of(self._slurm)
        count = min(len(jobs), self._site_limits(clusters).array_tasks)
        if self._slurm.max_jobs is not None:
            count = min(count, self._slurm.max_jobs)
        tasks = [jobs[index::count] for index in range(count)]
        folder = self._claims.add(tasks, clusters)
        for cell in cells:
            self._store.forget_failure(cell)
            self._may_retry.discard(cell)
        submit(tasks, folder, self._slurm)

    def _reason_for_loss(self, claim: Claim, state: str | None) -> str | None:
        """Say why an ended task left no outcome, or None while NFS may be hiding it."""
        if state is None:
            listed_seconds = self._site_limits(claim.clusters).listed_seconds
            may_just_have_completed = listed_seconds < NFS_SECONDS
            cause = "cancelled, or at its limit of time or memory"
        else:
            may_just_have_completed = state == "COMPLETED"
            cause = state
        if may_just_have_completed and _seconds_since_end(claim) < NFS_SECONDS:
            return None
        return f"its Slurm job ended first ({cause}), and {_end_of_log(claim)}"


def _states(claims: set[Claim]) -> dict[Claim, str | None]:
    """Return the state of each claim's task, or None if Slurm does not know of it."""
    states = {}
    for clusters in {claim.clusters for claim in claims}:
        there = [claim for claim in claims if claim.clusters == clusters]
        arrays = task_states({claim.folder.name for claim in there}, clusters)
        for claim in there:
            tasks = arrays[claim.folder.name]
            states[claim] = tasks.get(claim.task, tasks.get(None))
    return states


def _seconds_since_end(claim: Claim) -> float:
    """Return the time since any sweep first saw that the task had ended."""
    marker = claim.folder / f"ended-{claim.task}"
    if not marker.exists():
        files.write_text(marker, repr(time.time()), durable=False)
    text = marker.read_text()
    first_seen = float(text) if text else 0  # A power cut may have left it empty.
    return time.time() - first_seen


def _end_of_log(claim: Claim) -> str:
    """Say where the task's log is, and quote its last line."""
    for log in claim.folder.glob("*_log.out"):
        # The name is JOB_TASK_0_log.out, and has no TASK in an array of one.
        task = log.name.split("_")[1:-2]
        if task in ([str(claim.task)], []):
            with log.open("rb") as stream:
                stream.seek(max(0, log.stat().st_size - _LOG_BYTES))
                end = stream.read().decode(errors="replace")
            last_line = end.strip().rpartition("\n")[2]
            return f"its log {log} ends with {last_line!r}"
    return f"{claim.folder} has no log"
