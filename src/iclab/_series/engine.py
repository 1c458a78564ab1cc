"""DuckDB, set up to read local files and nothing else."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from iclab._support.errors import InputError
from iclab._support.resources import core_count


@contextmanager
def connection(remedy: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """A file that DuckDB cannot read is bad input, with that remedy."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config={**offline, "threads": core_count(), "temp_directory": ""}) as database:
        database.execute("SET enable_progress_bar = false")
        try:
            yield database
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except (duckdb.InvalidInputException, duckdb.IOException, duckdb.DataError) as error:
            raise InputError(f"cannot read the table ({str(error).splitlines()[0]}): {remedy}") from None


def exact_path(path: Path) -> str:
    """DuckDB takes every path for a pattern or an address, so escape it."""
    return glob.escape(str(path.absolute()))
