import subprocess
import sys

import numpy as np
import pytest

from iclab import InputError
from iclab._tables import arrays
from iclab._tables.arrays import read_array, write_array

VECTOR = [1, 0.5, -0.25]
MATRIX = [[2, 0.5, 0.25], [0.5, 1.5, 0], [0.25, 0, 1]]


def read(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    return read_array(tmp_path / "a.csv").tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1\n0.5\n-0.25",
        "1, 0.5, -0.25\n",
        "1 0,5 -0,25",
        "1;0,5;-0,25;;",
        "\ufeffMy kernel\r\n\r\ncorrelation\r\n1\r\n0.5\r\n\u22120.25\r\n\r\n",
        "# a comment\n1.0e0 # lag 0\n5E-1\n-.25",
        "lag,value\n0,1.0\n1,0.5\n2,-0.25",
        '"1"\n"0.5"\n"-0.25"',
        "value,lag\n1.0,0\n0.5,1\n-0.25,2",
        "lag;value\n0;1\n1;0,5\n2;-0,25",
    ],
)
def test_vectors_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == VECTOR


@pytest.mark.parametrize(
    "text",
    [
        "2 0.5 0.25\n0.5 1.5 0\n0.25 0 1",
        "2\t0.5\t0.25\n0.5\t1.5\t0\n0.25\t0\t1\n",
        "Covariance;;\n;;\n2;0,5;0,25\n0,5;1,5;0\n0,25;0;1\n;;",
        ",a,b,c\na,2,0.5,0.25\nb,0.5,1.5,0\nc,0.25,0,1",
        ",0,1,2\n0,2,0.5,0.25\n1,0.5,1.5,0\n2,0.25,0,1",
        '2,"0,5","0,25"\n"0,5","1,5",0\n"0,25",0,1',
    ],
)
def test_matrices_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == MATRIX


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no numbers"),
        ("1\nn/a\n3", "line 2: 'n/a'"),
        ("lag,value\n0,NA\n1,0.5", "line 2: 'NA'"),
        (",0.5\n0.5,1.5", "line 1: ''"),
        ("value,note\n1,a\n0.5,b", "line 2: 'a'"),
        ("1.5 2 3\n3 4", "line 2: 2 values"),
        ("1,0\n0,5\n0,25", "decimal comma"),
        ("c\n1\n0.5\n#N/A\n0.125", "line 4: '#N/A'"),
        ("#REF!\n1\n0.5", "line 1: '#REF!'"),
        ("1\n#DIV/0!\n#DIV/0!\n" + "0.1\n" * 9, "line 2: '#DIV/0!'"),
        ("1\n0.5\n#WERT!", "line 3: '#WERT!'"),
        ("1\nsee\nnote\n" + "0.1\n" * 9, "line 2: 'see'"),
        ("1, 0.5, #NUM!, 0.1", "line 1: '#NUM!'"),
        ("1 0.5 #N/A 0.1", "line 1: '#N/A'"),
        ("1,0.5,#VALUE!", "line 1: '#VALUE!'"),
        ("#NAME?,1,0.5", "line 1: '#NAME"),
        ("lag,c\n0,1\n1,#N/A\n2,0.25", "line 3: '#N/A'"),
        ("1\n1.#INF\n0.5", "line 2: '1.#INF'"),
        ("1\n0.5\n\n0.125", "line 3: ''"),
        ("1\n\n0.25", "line 2: ''"),
        ('1\n0.5\n""\n0.125', "line 3: ''"),
        ("1,\n0.5,\n,\n0.125,", "line 3: ''"),
        ("1,,0.25", "line 1: ''"),
        ("1\t\t0.25", "line 1: ''"),
        ("lag,c\n0,1\n1,\n2,0.25", "line 3: ''"),
        ("1,0.5,\n0.5,1,\n0.2,0.5,1", "line 1: ''"),
        ('"1,250"\n980\n"2,100"', "thousands"),
        ('"1,250"\n"2,100"', "thousands"),
        ("1,250\n980\n2,100", "thousands"),
        ("1.250\n980\n2.100", "thousands"),
        ("1.251;980;2.101", "thousands"),
        pytest.param('"a' * 100_000 + "\n1\n2", "field larger", id="huge cell"),
        ("1\nnan", "line 2: 'nan'"),
        ("\n2\n1\n0.5", "line 1: ''"),
        ('""\n2\n1\n0.5', "line 1: ''"),
        ("value\n\n2\n1\n0.5", "line 2: ''"),
        ("value\n4.O\n2\n1", "line 2: '4.O'"),
        ("l.5\n1\n0.5", "line 1: 'l.5'"),
        ("1-Jan\n1\n0.5", "line 1: '1-Jan'"),
        ("-\n1\n0.5", "line 1: '-'"),
    ],
)
def test_ambiguous_and_broken_files_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('"1,250.5"\n980\n"2,100"', [1250.5, 980, 2100]),
        ("1.250,5;980;2.100", [1250.5, 980, 2100]),
        ("1 250\n980\n2 100", [1250, 980, 2100]),
        ("1.125\n2\n3.375", [1.125, 2, 3.375]),
        ("1\n\n0.5\n\n0.25\n", [1, 0.5, 0.25]),
        ("4 100\n100 900", [[4, 100], [100, 900]]),
        ("2,1\n1,2", [[2, 1], [1, 2]]),
        ("lag,c\nh,-\n0,1\n1,0.5\n2,0.25", [1, 0.5, 0.25]),
        ("3,2", [3, 2]),
        ("V1\n3\n2", [3, 2]),
        ("2024 spectrum\n3\n2\n1.5", [3, 2, 1.5]),
        ("# a comment\n\n3\n2", [3, 2]),
        ("a,3\nb,2\nc,1", [3, 2, 1]),
        ("c,1,0.5", [1, 0.5]),
        (",0\n0,1.0\n1,0.5\n2,0.25", [1, 0.5, 0.25]),
    ],
)
def test_marks_and_labels_that_can_be_told(tmp_path, text, values):
    assert read(tmp_path, text) == values


def test_reading_an_array_needs_no_table_library(tmp_path):
    (tmp_path / "k.txt").write_text("1\n0.4\n")
    kernel = f"lags:{tmp_path / 'k.txt'}"
    script = f"import sys, iclab; iclab.theory(iclab.Experiment(kernel={kernel!r}))"
    subprocess.run(
        [
            sys.executable,
            "-c",
            script + "; assert not {'pandas', 'duckdb'} & {*sys.modules}",
        ],
        check=True,
    )


@pytest.mark.parametrize("name", ["a.npy", "a.txt"])
@pytest.mark.parametrize("shape", [(1,), (2,), (5,), (2, 2), (4, 4)])
def test_what_is_written_reads_back_exactly(tmp_path, name, shape):
    values = np.random.default_rng(0).standard_normal(shape)
    write_array(tmp_path / name, values)
    assert np.array_equal(read_array(tmp_path / name), values)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], dtype=object))
    with pytest.raises(InputError, match="not a plain"):
        read_array(tmp_path / "a.npy")


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "a.txt").open("wb") as stream:
        stream.truncate(arrays.MAX_TEXT_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_array(tmp_path / "a.txt")


def test_a_matrix_past_the_limit_is_not_copied(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.int8, (8194, 8194))
    with pytest.raises(InputError, match="at most 8,193"):
        read_array(tmp_path / "a.npy")


@pytest.mark.parametrize("first", ["2000", "２０００"])
def test_first_values_that_look_like_years_or_words(saved, first):
    matrix = 2000 - abs(np.subtract.outer(range(5), range(5)))
    text = "".join(",".join(map(str, row)) + "\n" for row in matrix)
    assert read_array(saved(first + text[4:])).tolist() == matrix.tolist()
    assert read_array(saved(f"{first}\n3\n7\n")).tolist() == [2000, 3, 7]
