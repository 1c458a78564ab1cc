"""This module gives each fit of a stored sweep a folder to save in and resume from.

A fit in progress lies in `checkpoints/NAME`. Once it is complete, that folder either
becomes `models/NAME` in one step, or is removed. If the fit depends on objects of the
user's, `answers/NAME.json` holds what they answered to their probes.
"""

import errno
import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from iclab._support import files
from iclab._support.errors import InputError
from iclab._sweeps.cells import Cell, agree, answers_of, are_checkable
from iclab._sweeps.identity import digest_of, names_for
from iclab._sweeps.methods.swept import FolderUse

_Product = TypeVar("_Product")
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FitFolders:
    """This class finds and makes the folders of the fits in a sweep's folder.

    Args:
        folder: The sweep's folder.
        keep_models: Whether every fit is kept, and not only the trained networks.
        upgraded: A function that returns the kept fits that are not named after their
            keys, by those keys.
    """

    def __init__(
        self, folder: Path, keep_models: bool, upgraded: Callable[[], dict[str, Path]]
    ) -> None:
        self.models = folder / "models"
        self.checkpoints = folder / "checkpoints"
        self.answers = folder / "answers"
        self._keep_models = keep_models
        self._upgraded = cache(upgraded)

    def must_keep(self, cell: Cell) -> bool:
        """Tell whether the user has asked for the cell's fit to be kept."""
        return self._keep_models and cell.method.folder_use is not FolderUse.NEVER

    def kept(self, cell: Cell) -> Path | None:
        """Return the folder of the cell's fit, if that is complete and was kept."""
        if cell.fit is None:
            return None
        folder = self.models / self._name(cell)
        if folder.is_dir():
            return folder
        return self._upgraded().get(cell.fit)

    def stored_name(self, cell: Cell) -> str | None:
        """Return the name in `models/` at which the cell's stored outcome may point."""
        kept = self.kept(cell)
        if kept is not None:
            return kept.name
        # Another behaviour of the user's objects may yet take the key as its name.
        return None if cell.fit_behaviours else cell.fit

    def _name(self, cell: Cell) -> str:
        """Return the name of the cell's fit: one that it has, or the first free one."""
        assert cell.fit is not None
        behaviours = cell.fit_behaviours
        if not behaviours:
            return cell.fit
        if not are_checkable(behaviours):
            # No other sweep could tell whether this fit holds for it.
            return f"{cell.fit}-{digest_of(cell.sweep)}"
        return next(name for name in names_for(cell.fit) if self._suits(name, cell))

    def _suits(self, name: str, cell: Cell) -> bool:
        """Tell whether a name is free, or belongs to a fit of the same behaviour."""
        try:
            stored = json.loads((self.answers / f"{name}.json").read_bytes())
            return agree(cell.fit_behaviours, stored)
        except (OSError, ValueError, TypeError, AttributeError):
            # A fit whose answers are lost may be of any behaviour.
            folders = (self.models / name, self.checkpoints / name)
            return not any(folder.exists() for folder in folders)

    def work_on(self, cell: Cell, work: Callable[[Path | None], _Product]) -> _Product:
        """Call `work` with the folder for the cell's fit, or else with None."""
        use = cell.method.folder_use
        if use is FolderUse.NEVER or cell.fit is None:
            return work(None)
        kept = self.kept(cell)
        if kept is not None:
            return work(kept)
        is_lasting = are_checkable(cell.fit_behaviours)
        is_to_be_kept = self._keep_models or (use is FolderUse.ALWAYS and is_lasting)
        if not is_to_be_kept and use is not FolderUse.TO_RESUME:
            return work(None)

        name = self._name(cell)
        checkpoints = self.checkpoints / name
        destination = self.models / name if is_to_be_kept else None
        resumes = checkpoints.exists()
        try:
            if cell.fit_behaviours and is_lasting and not resumes:
                answers = json.dumps(answers_of(cell.fit_behaviours))
                files.write_text(self.answers / f"{name}.json", answers)
            return _work_and_keep(work, checkpoints, destination)
        except (OSError, InputError) as error:
            # Another sweep may have finished the same fit meanwhile.
            kept = self.kept(cell)
            is_damaged = isinstance(error, InputError) and resumes and is_to_be_kept
            can_do_without = not self._keep_models and (is_damaged or _is_full(error))
            if kept is None and not can_do_without:
                raise
        # Nobody asked for checkpoints, so trouble with them must not cost the result.
        product = work(kept)
        shutil.rmtree(checkpoints, ignore_errors=True)
        return product


def _is_full(error: Exception) -> bool:
    """Tell whether an error, or its cause, says that the disk has no room."""
    return getattr(error.__cause__ or error, "errno", None) in _FULL_DISK


def _work_and_keep(
    work: Callable[[Path], _Product], checkpoints: Path, destination: Path | None
) -> _Product:
    """Do the work in a folder of checkpoints, and then move or remove that folder."""
    with _exclusively(checkpoints) as folder:
        product = work(folder)
        if destination is not None and not destination.exists():
            folder.mkdir(exist_ok=True)  # A user's fit may have saved nothing.
            destination.parent.mkdir(exist_ok=True)
            folder.rename(destination)
        shutil.rmtree(folder, ignore_errors=True)
        return product


@contextmanager
def _exclusively(folder: Path) -> Iterator[Path]:
    """Yield the folder, or a fresh one beside it if another sweep is at work there.

    Where nothing can be locked, as on many clusters, sweeps share the folder. That is
    safe, since they write the same bytes.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = folder.with_suffix(".lock")
    granted = folder
    with lock.open("a") as stream:
        try:
            import fcntl

            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            granted = folder.with_suffix(f".{uuid.uuid4().hex}")
        except (ImportError, OSError):
            pass
        yield granted
    if not folder.exists():
        with suppress(OSError):
            lock.unlink()
