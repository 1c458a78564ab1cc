"""Reading text, and writing files, arrays and tables so that nothing is lost."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._support.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


PathLike = str | os.PathLike[str]


_outputs: ContextVar[dict[str, Path] | None] = ContextVar(
    "outputs", default=None
)  # a command's, by flag


@contextmanager
def guarding_outputs() -> Iterator[None]:
    """Within the block, a path that `declare_output` was given is no input and no other output."""
    token = _outputs.set({})
    try:
        yield
    finally:
        _outputs.reset(token)


def _flag_that_writes(path: Path, but: str = "") -> str | None:
    for flag, output in (_outputs.get() or {}).items():
        both_exist = os.path.exists(path) and os.path.exists(output)
        same = (
            path.samefile(output)
            if both_exist
            else os.path.realpath(path) == os.path.realpath(output)
        )
        if same and flag != but:
            return flag
    return None


def declare_output(flag: str, path: Path) -> None:
    if other := _flag_that_writes(path, but=flag):
        raise InputError(
            f"{other} and {flag} would both write {path}: give each its own name"
        )
    if (outputs := _outputs.get()) is not None:
        outputs[flag] = path


def check_readable(path: Path, limit: float) -> None:
    """Refuse anything but a regular file of at most `limit` bytes. Every input passes through here."""
    if flag := _flag_that_writes(path):
        raise InputError(
            f"{flag} would overwrite {path}, which is an input: give {flag} another name"
        )
    if not os.path.isfile(path):
        raise InputError(f"there is no file {str(path)[:300]!r}: check the path")
    if (size := path.stat().st_size) > limit:
        raise InputError(
            f"{path} has {size / 1e6:,.0f} MB, over the limit of {limit / 1e6:,.0f} MB for such a file"
        )


def read_text(path: Path, limit: int) -> str:
    check_readable(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text: save it again with the encoding UTF-8"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def check_writable(path: PathLike) -> Path:
    """Refuse a target that cannot be written, before any work is spent on its content."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder: give the name of a file")
    parent = next(folder for folder in target.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(
            f"cannot write {target}: {parent} is not a writable folder. Choose another place"
        )
    return target


@contextmanager
def atomic_path(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block succeeds; otherwise `path` is untouched.

    With `durable` the content reaches the disk first, so that it also survives a power cut.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: PathLike, text: str, *, durable: bool = True) -> None:
    with atomic_path(path, durable=durable) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_npy(path: PathLike, values: np.ndarray, *, durable: bool = True) -> None:
    with atomic_path(path, durable=durable) as scratch, scratch.open("wb") as stream:
        # Given a real file, NumPy writes through C's buffer, and misses an error in its last flush.
        np.save(SimpleNamespace(write=stream.write), values, allow_pickle=False)


def check_export_path(path: PathLike) -> Path:
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"cannot export to {path}: end the name in .csv or .parquet")
    return check_writable(path)


def _flat(value: Any) -> Any:
    return " | ".join(map(str, value)) if isinstance(value, list | tuple) else value


def _inert(value: Any) -> Any:
    """Text that a spreadsheet will not run as a formula."""
    is_formula = isinstance(value, str) and (
        value.startswith(("\t", "\r"))
        or value.lstrip().startswith(("=", "+", "-", "@"))
    )
    return f"'{value}" if is_formula else value


def _with_text(table: "pd.DataFrame", change: Any) -> "pd.DataFrame":
    """A copy with `change` applied to each cell of the columns that hold neither numbers nor times."""
    changed = table.copy()
    for index, kind in enumerate(table.dtypes):
        if kind.kind not in "biufmM":
            changed.isetitem(index, table.iloc[:, index].astype(object).map(change))
    return changed


def export_table(table: "pd.DataFrame", path: PathLike) -> None:
    """Write CSV or Parquet, by the name's ending. Lists become text, joined by " | "."""
    target, flat = check_export_path(path), _with_text(table, _flat)
    with atomic_path(target) as scratch:
        if target.suffix.lower() == ".csv":
            _with_text(flat, _inert).rename(columns=_inert).to_csv(scratch, index=False)
            return
        import duckdb

        try:
            with duckdb.connect() as connection:
                connection.from_df(flat).write_parquet(str(scratch.absolute()))
        except duckdb.IOException as error:
            raise OSError(f"cannot write {target}: {error}") from None


def file_digest(path: PathLike) -> str | None:
    """Return a digest of a regular file's content, or None if it cannot be read."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
    return None
