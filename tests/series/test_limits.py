"""Settings and sizes that are refused."""

import numpy as np
import pytest

from iclab import InputError, diagnose
from series.samples import ar1, read


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_length": 1}, "at least 2"),
        ({"context_length": 100_001}, "at most 100,000"),
        ({"context_length": 2.5}, "whole number"),
        ({"noise_var": -1}, "at least 0"),
        ({"noise_var": np.nan}, "finite"),
        ({"missing": "-200,-999"}, "repeat --missing"),
        ({"difference": "yes"}, "true or false"),
        ({"separator": "ab"}, "one mark"),
        ({"decimal": ";"}, "decimal must be"),
        ({"skip_rows": 2}, "delimited text and workbooks only"),
    ],
)
def test_bad_setting(options, message):
    with pytest.raises(InputError, match=message):
        diagnose(ar1(300, 2, 0.5), **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.broadcast_to(0.0, (50_000_001, 1)), "over 50,000,000 rows"),
        (np.broadcast_to(0.0, (300, 5001)), "limit of 5,000"),
        (np.broadcast_to(0.0, (50_000_000, 5000)), "GB of memory"),
        (ar1(30, 1025, 0), "limit of 1,024"),
        (ar1(30, 16, 0), "at least 32 complete rows"),
        (np.zeros((30, 2, 2)), "shape"),
        (np.ones((30, 2), dtype=complex), "complex"),
        ([[1, 2], [3]], "different lengths"),
        (None, "cannot read a NoneType"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_table(data, message):
    with pytest.raises(InputError, match=message):
        diagnose(data, context_length=8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5," * 300_000, "line 1 is over the limit"),
        ("1.5," * 5001 + "\n", "limit of 5,000"),
    ],
    ids=["long", "wide"],
)
def test_line_over_a_limit(tmp_path, text, message):
    (tmp_path / "wide.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "wide.csv")
