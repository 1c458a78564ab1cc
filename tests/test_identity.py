"""A fingerprint changes with all that a user's code depends on, and with nothing else."""

import hashlib
import pickle
import sys
import threading
import types
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from support import run_python

from iclab import baselines, models
from iclab._support.identity import files_read, fingerprint, label_of
from iclab._support.records import Caveat

SOURCE = """
import functools
from dataclasses import dataclass
import numpy as np
import neighbour

GAIN, TABLE = 2, np.array([1.5])

def helper(y, power=1):
    return [np.sin(v) ** power for v in y] * TABLE

@functools.cache
def cached():
    return 70 + neighbour.OFFSET

class Base:
    version = "a"

    @property
    def inherited(self):
        return 30

@dataclass(frozen=True)
class Rule(Base):
    field: float = 0.25

    def __call__(self, y):
        return GAIN * helper(y) + self.inherited + cached() + len({"p", "q"})

def unused():
    return 50

value = Rule()
"""


def built(monkeypatch, source=SOURCE, offset=0):
    for name in ("neighbour", "mine"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    sys.modules["neighbour"].OFFSET = offset
    exec(source, vars(sys.modules["mine"]))
    return fingerprint(sys.modules["mine"].value)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2,", "= 3,"),
        ("1.5", "1.6"),
        ("np.sin", "np.cos"),
        ("power=1", "power=2"),
        ("70", "71"),
        ("30", "31"),
        ('"a"', '"b"'),
        ("0.25", "0.5"),
        ("GAIN *", "GAIN +"),
        ("Rule()", "Rule(1)"),
    ],
)
def test_an_edit_changes_it(monkeypatch, old, new):
    assert (
        None is not built(monkeypatch, SOURCE.replace(old, new)) != built(monkeypatch)
    )


def test_an_edit_of_another_module_changes_it(monkeypatch):
    assert built(monkeypatch, offset=1) != built(monkeypatch)


def test_comments_and_unused_code_do_not(monkeypatch):
    assert built(monkeypatch, "# a note\n\n" + SOURCE.replace("50", "51")) == built(
        monkeypatch
    )


def test_it_is_the_same_in_each_process():
    code = SOURCE.replace("import neighbour", "").replace("neighbour.OFFSET", "0")
    code += "from iclab._support.identity import fingerprint\nprint(fingerprint(value))"
    assert run_python(code) == run_python(code) != "None\n"


def scaled(factor):
    return lambda x: factor * x


@pytest.mark.parametrize(
    "make",
    [
        scaled,
        baselines.Nearest,
        lambda n: partial(np.full, fill_value=n),
        lambda n: make_pipeline(Ridge(alpha=n)),
        lambda n: models.Stack(models.SoftmaxAttention(heads=n)),
    ],
)
def test_parameters_show_in_labels_and_fingerprints(make):
    assert fingerprint(make(2)) == fingerprint(make(2)) != fingerprint(make(4))
    assert label_of(make(2)) == label_of(make(2)) != label_of(make(4))


def test_what_cannot_be_read_has_none(monkeypatch):
    assert fingerprint(scaled(threading.Lock())) is None
    assert fingerprint(np.frompyfunc(scaled(2), 1, 1)) is None
    assert (
        built(
            monkeypatch,
            "def value():\n    import neighbour\n    return neighbour.OFFSET",
        )
        is None
    )


def test_the_files_that_were_only_read_are_noted(tmp_path):
    data, log, absent = (tmp_path / name for name in ("data", "log", "absent"))
    data.write_text("1")
    with files_read() as found:
        log.write_text(data.read_text())
        log.read_text()
        with pytest.raises(FileNotFoundError):
            absent.read_text()
    assert found == {
        str(data): hashlib.sha256(b"1").hexdigest()[:32],
        str(absent): None,
    }


def test_a_warning_keeps_its_code_between_processes():
    warning = pickle.loads(pickle.dumps(Caveat("some-code", "", "")("some text")))
    assert (warning, warning.code) == ("some text", "some-code")
