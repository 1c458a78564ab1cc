"""A file that is over a limit is refused before it is read."""

import gzip

import pytest
from series.samples import measured, readings

from iclab import InputError
from iclab._tables import sheets
from iclab._tables.text import body


def test_too_many_lines_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    path = tmp_path / "long.csv.gz"
    path.write_bytes(gzip.compress(readings(1001).to_csv(index=False).encode()))
    monkeypatch.setattr(sheets, "MAX_ROWS", 1000)
    assert len(measured(path, max_rows=1000).axis) == 1000
    monkeypatch.setattr(body, "_read_columns", pytest.fail)
    with pytest.raises(InputError, match="over 1,000 rows"):
        measured(path)


def test_file_over_the_limit(tmp_path, monkeypatch):
    readings().to_csv(tmp_path / "t.csv")
    monkeypatch.setattr(sheets, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        measured(tmp_path / "t.csv")
