"""Any text is read or refused, and a table in any dialect comes back as it was."""

import contextlib
import csv
import io

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from iclab import InputError
from iclab._tables.arrays import read_array
from iclab._tables.cells import Kind, kind_of, numbers
from iclab._tables.measurements import read_series
from iclab._tables.options import ReadOptions

CELLS = (
    *(
        "",
        " ",
        "0",
        "1",
        "2",
        "12",
        "-0.5",
        "1,5",
        "1,250",
        "1.250",
        "1 250",
        "(3)",
        "5%",
        "1e308",
        "-1e308",
        "²",
    ),
    *(
        "NA",
        "inf",
        "#N/A",
        "#",
        "# FIELDS",
        "%",
        "@attribute x",
        '"',
        '""',
        '"a,b"',
        "(s)",
        "\t",
        "\x0c",
        "\x1b",
    ),
    *(
        "a",
        "time",
        "year",
        "MM",
        "DD",
        "hh",
        "mm",
        "Total",
        "4.4 p",
        "2024",
        "199001",
        "20240101",
        "1990.01",
        "1e19",
    ),
    *(
        "2024-01-01",
        "01/02/2024",
        "9999-99-99",
        "12:30",
        "2024-01-01 00:00+25:00",
        "Jan 2020",
        "1" * 400,
    ),
)


@st.composite
def texts(draw):
    """Draw stretches of like lines with rising cells, which can pass for tables."""
    separator, lines = draw(st.sampled_from([",", ";", "\t", " ", "  ", ", "])), []
    cells = st.sampled_from(
        [
            *CELLS,
            *["{n}", "{n}.5", "{wave}", "{wave},5", "2024-01-{day:02}", "{day}"] * 6,
        ]
    )
    if draw(st.booleans()):
        lines.append(separator.join(["name", "2020", "2021", "2022", "2023"]))
    for line in draw(
        st.lists(st.lists(cells, max_size=5).map(separator.join), max_size=5)
    ):
        repeats = draw(st.sampled_from([1, 1, 1, 2, 30]))
        lines += [line.format(n=n, wave=n * n % 7, day=n + 1) for n in range(repeats)]
    return "\n".join(lines)


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "separator": st.sampled_from(",; "),
        "decimal": st.sampled_from(".,"),
        "header_rows": st.integers(0, 3),
        "skip_rows": st.integers(0, 2),
        "max_rows": st.integers(1, 40),
        "missing": st.just(1),
        "sum_by": st.sampled_from(["day", "week", "none"]),
        "absent": st.just("zero"),
    },
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "t.csv"


@settings(max_examples=2 * settings().max_examples)
@given(text=texts(), options=st.just({}) | OPTIONS, needs_target=st.booleans())
@example(text="1 1e308\n2 1e308\n" * 15, options={}, needs_target=False)
@example(
    text="2024-01-01 12 1 2\n" * 30 + "1 0 2024-01-01 00:00+25:00 MM",
    options={},
    needs_target=False,
)
def test_any_text_is_read_or_refused(path, text, options, needs_target):
    path.write_text(text, encoding="utf-8")
    with contextlib.suppress(InputError):
        assert np.isfinite(read_array(path)).all()
    with contextlib.suppress(InputError):
        reading = ReadOptions.checked(**options)
        for found in read_series(path, reading, needs_target=needs_target):
            assert all(
                len(each) == len(found.axis) and not np.isinf(each).any()
                for each in found.columns.values()
            )
            assert (
                len(found.axis.stamps(np.arange(len(found.axis) + 3)))
                == len(found.axis) + 3
            )
            assert all(
                warning.code and warning.isprintable() for warning in found.warnings
            )


@given(st.text("0123456789.,' -+()%$eE", max_size=9), st.sampled_from(".,"))
def test_a_cell_that_looks_like_a_number_is_read_as_one(cell, decimal):
    assert np.isnan(numbers([cell], decimal)[0]) == (
        kind_of(cell.strip()) != Kind.NUMBER
    )


@given(
    shape=st.tuples(st.integers(8, 30), st.integers(1, 8)),
    separator=st.sampled_from(",;\t| "),
    spelling=st.sampled_from(["{:.2f}", "{:,.2f}", "{:.6e}", "{:+.1f}"]),
    comma=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(
        ["", "\ufeff", "# a remark, of 7 words and more than that\n", "Title\n\n"]
    ),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_what_is_written_comes_back(
    path, shape, separator, spelling, comma, quoting, above, end
):
    cells = [
        [spelling.format(v) for v in row]
        for row in 900 * np.random.default_rng(shape).standard_normal(shape)
    ]
    values = [[float(cell.replace(",", "")) for cell in row] for row in cells]
    names, stream = [f"x{place}" for place in range(shape[1])], io.StringIO()
    writer = csv.writer(
        stream, delimiter=separator, quoting=quoting, lineterminator=end
    )
    writer.writerows(
        [
            names,
            *(
                [c.translate({44: 46, 46: 44} if comma else {}) for c in row]
                for row in cells
            ),
        ]
    )
    path.write_bytes((above + stream.getvalue()).encode())
    [found] = read_series(path)
    assert (list(found.columns), found.matrix().tolist()) == (names, values)
    assert read_array(path).reshape(shape).tolist() == values
