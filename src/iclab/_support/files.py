"""Read and write files so that nothing is lost.

Every write replaces its target in one step. A command also declares its outputs here,
so that none of them overwrites an input or another output.
"""

import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from iclab._support.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

# Digests keep this many hexadecimal digits, which makes 128 bits.
DIGEST_LENGTH = 32

_MAX_SHOWN_PATH = 300  # In characters. Longer text is hardly meant as a path.

# This holds the running command's outputs, by the flag that names each.
_outputs: ContextVar[dict[str, Path] | None] = ContextVar("outputs", default=None)


@contextmanager
def guarding_outputs() -> Iterator[None]:
    """Remember each `declare_output` of the block, and guard its path."""
    token = _outputs.set({})
    try:
        yield
    finally:
        _outputs.reset(token)


def declare_output(flag: str, path: Path) -> None:
    """Note that a flag will write this path, unless another flag does already."""
    outputs = _outputs.get()
    if outputs is None:
        return
    for other in _flags_that_write(path):
        if other != flag:
            raise InputError(
                f"{other} and {flag} would both write {path}: give each its own name"
            )
    outputs[flag] = path


def _flags_that_write(path: Path) -> list[str]:
    outputs = _outputs.get()
    if outputs is None:
        return []
    return [flag for flag, output in outputs.items() if _is_same_file(path, output)]


def _is_same_file(first: Path, second: Path) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def check_readable(path: Path, limit: float) -> None:
    """Refuse anything but a regular file of at most `limit` bytes.

    Every input passes through here.
    """
    flags = _flags_that_write(path)
    if flags:
        raise InputError(
            f"{flags[0]} would overwrite {path}, which is an input: "
            f"give {flags[0]} another name"
        )
    if not os.path.isfile(path):
        name = str(path)[:_MAX_SHOWN_PATH]
        raise InputError(f"there is no file {name!r}: check the path")
    size = path.stat().st_size
    if size > limit:
        raise InputError(
            f"{path} has {size / 1e6:,.0f} MB, "
            f"over the limit of {limit / 1e6:,.0f} MB for such a file"
        )


def read_text(path: Path, limit: int) -> str:
    """Return the text of a UTF-8 file that has at most `limit` bytes."""
    check_readable(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text: save it again with the encoding UTF-8"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def file_digest(path: PathLike) -> str | None:
    """Return a digest of a regular file's content, or None if it cannot be read."""
    if not os.path.isfile(path):
        return None
    with suppress(OSError), open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:DIGEST_LENGTH]
    return None


def check_writable(path: PathLike) -> Path:
    """Refuse a target that cannot be written, before any work goes into its content."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder: give the name of a file")
    parent = next(folder for folder in target.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(
            f"cannot write {target}: {parent} is not a writable folder. "
            "Choose another place"
        )
    return target


@contextmanager
def atomic_path(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` only if the block succeeds.

    With `durable` the content reaches the disk first, so it also survives a power cut.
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
    """Write text as UTF-8, through `atomic_path`."""
    with atomic_path(path, durable=durable) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_npy(path: PathLike, values: np.ndarray, *, durable: bool = True) -> None:
    """Write an array in NumPy's format, through `atomic_path`."""
    with atomic_path(path, durable=durable) as scratch, scratch.open("wb") as stream:
        # Given a real file, NumPy writes through C's buffer and misses an error in its
        # last flush. So it is given only the method `write`.
        np.save(SimpleNamespace(write=stream.write), values, allow_pickle=False)


def check_export_path(path: PathLike) -> Path:
    """Refuse a path to which `export_table` could not write."""
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"cannot export to {path}: end the name in .csv or .parquet")
    return check_writable(path)


def export_table(table: "pd.DataFrame", path: PathLike) -> None:
    """Write a table as CSV or Parquet, by the ending of the name.

    A cell that holds a list becomes text, with " | " between its items.
    """
    target = check_export_path(path)
    flat = _map_text_cells(table, _join_list)
    with atomic_path(target) as scratch:
        if target.suffix.lower() == ".csv":
            _write_csv(flat, scratch)
        else:
            _write_parquet(flat, scratch, target)


def _write_csv(table: "pd.DataFrame", path: Path) -> None:
    escaped = _map_text_cells(table, _escape_formula)
    escaped.rename(columns=_escape_formula).to_csv(path, index=False)


def _write_parquet(table: "pd.DataFrame", scratch: Path, target: Path) -> None:
    import duckdb

    try:
        with duckdb.connect() as connection:
            connection.from_df(table).write_parquet(str(scratch.absolute()))
    except duckdb.IOException as error:
        raise OSError(f"cannot write {target}: {error}") from None


def _map_text_cells(
    table: "pd.DataFrame", change: Callable[[object], object]
) -> "pd.DataFrame":
    """Return a copy in which each cell is changed, except for numbers and times."""
    changed = table.copy()
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufmM":
            column = table.iloc[:, index].astype(object)
            changed.isetitem(index, column.map(change))
    return changed


def _join_list(cell: object) -> object:
    if isinstance(cell, list | tuple):
        return " | ".join(map(str, cell))
    return cell


def _escape_formula(cell: object) -> object:
    """Put a quote before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", cell):
        # A spreadsheet reads this as a number, and a quote would change a series' name.
        return cell
    has_operator = cell.lstrip().startswith(("=", "+", "-", "@"))
    if has_operator or cell.startswith(("\t", "\r")):
        return f"'{cell}"
    return cell
