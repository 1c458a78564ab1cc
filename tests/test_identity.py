"""A fingerprint changes with an object's parameters and definition alone."""

import importlib.util
import linecache
import pickle
import sys
import threading
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from support import run_python

from iclab import baselines, models
from iclab._support import definitions
from iclab._support.caveats import Caveat
from iclab._support.fingerprints import fingerprint
from iclab._support.labels import label_of

SOURCE = '''
import functools
from dataclasses import dataclass

class Base:
    version = "a"
    _offset = 11

    @property
    def inherited(self):
        return 30

@dataclass(frozen=True)
class Rule(Base):
    """A rule."""

    field: float = 0.25

    @staticmethod
    @functools.cache
    def cached(power=17):
        return 70**power

    def __call__(self, y):
        """Retrun the labels."""
        return 2 * y + self.inherited + self.cached() + (y in {"p", "q"})

def unused():
    return 50

value = Rule()
'''


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Return a function that runs source text in some place, and gives its `value`."""
    names = (f"mine{index}" for index in range(100))

    def run(source, place="file"):
        name = next(names)
        path = tmp_path / f"{name}.py"
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        if place == "file":
            path.write_text(source)
        elif place == "notebook":  # IPython keeps a cell's lines only in the cache.
            entry = (len(source), None, source.splitlines(keepends=True), str(path))
            monkeypatch.setitem(linecache.cache, str(path), entry)
        filename = "<stdin>" if place == "prompt" else str(path)
        exec(compile(source, filename, "exec"), vars(module))
        return module.value

    return run


@pytest.mark.parametrize("place", ["file", "notebook", "prompt"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"a"', '"b"'),
        ("11", "12"),
        ("30", "31"),
        ("0.25", "0.5"),
        ("17", "18"),
        ("70", "71"),
        ("2 *", "2 +"),
        ("Rule()", "Rule(1)"),
    ],
)
def test_an_edit_changes_it(define, place, old, new):
    edited = define(SOURCE.replace(old, new), place)
    assert fingerprint(edited) != fingerprint(define(SOURCE, place))


@pytest.mark.parametrize("place", ["file", "notebook", "prompt"])
def test_comments_docstrings_and_unused_code_do_not(define, place):
    edited = "# A note.\n\n" + SOURCE.replace("50", "51").replace("Retrun", "Return")
    assert fingerprint(define(edited, place)) == fingerprint(define(SOURCE, place))


def test_layout_annotations_and_a_move_to_a_notebook_do_not(define):
    edited = (
        SOURCE.replace("2 * y", "(\n2*y  # Twice.\n)")
        .replace("self, y)", "self, y: float) -> float")
        .replace('"""Retrun the labels."""', "")
        .replace('"p"', "'p'")
    )
    expected = fingerprint(define(SOURCE))
    assert fingerprint(define(edited)) == expected
    assert fingerprint(define(edited, "notebook")) == expected


def test_every_version_of_python_gives_this_one(define):
    assert fingerprint(define(SOURCE)) == "a2bf8cc3143d88eefd1abf5da9eacfde"


def test_it_describes_the_running_code_and_not_a_file_edited_since(define, tmp_path):
    def fingerprint_after_edit(source, edited):
        running = define(source)
        definitions._describe_code.cache_clear()
        (tmp_path / f"{type(running).__module__}.py").write_text(edited)
        return fingerprint(running)

    original = fingerprint(define(SOURCE))
    assert fingerprint_after_edit(SOURCE, "# A note.\n\n\n" + SOURCE) == original
    edited = SOURCE.replace("2 * y", "2 - y")
    assert fingerprint_after_edit(SOURCE, edited) != fingerprint(define(edited))
    assert fingerprint_after_edit(SOURCE, "def broken(") != fingerprint(define(edited))


def test_lambdas_on_one_line_are_told_apart(define):
    texts = ["lambda u: u if u else 1", "lambda u: 2 * u", "lambda u: lambda v: 3 * v"]
    together = define(f"value = [{', '.join(texts)}]")
    alone = [define(f"value = {text}") for text in texts]
    assert list(map(fingerprint, together)) == list(map(fingerprint, alone))
    assert len(set(map(fingerprint, [*together, together[2](1)]))) == 4


def test_a_class_that_belongs_to_no_module_counts_by_its_definition():
    def made(gain):
        namespace = {}
        exec(f"class Rule:\n    def __call__(self): return {gain}", namespace)
        return namespace["Rule"]()

    assert fingerprint(made(1)) == fingerprint(made(1)) != fingerprint(made(2))


def test_it_is_the_same_in_each_process():
    code = SOURCE + "from iclab._support.fingerprints import fingerprint\n"
    code += "print(fingerprint([value, {'a', 'b', 'c', 'd'}]))"
    assert run_python(code) == run_python(code)


def scaled(factor):
    return lambda x: factor * x


@pytest.mark.parametrize(
    "make",
    [
        scaled,
        baselines.Nearest,
        lambda n: partial(np.full, fill_value=n),
        lambda n: partial(np.dot, np.arange(n)),
        lambda n: make_pipeline(Ridge(alpha=n)),
        lambda n: models.Stack(models.SoftmaxAttention(heads=n)),
    ],
)
def test_parameters_show_in_labels_and_fingerprints(make):
    assert fingerprint(make(2)) == fingerprint(make(2)) != fingerprint(make(4))
    assert label_of(make(2)) == label_of(make(2)) != label_of(make(4))


def test_a_bound_method_has_the_state_of_its_object():
    def fitted(label):
        return Ridge().fit(np.eye(2), [0, label]).predict

    assert fingerprint(fitted(1)) == fingerprint(fitted(1)) != fingerprint(fitted(2))


def test_a_version_counts():
    first, second = scaled(2), scaled(2)
    first.version = 1
    second.version = 2
    assert fingerprint(partial(first)) != fingerprint(partial(second))


def test_cycles_and_parts_that_cannot_be_copied_leave_the_rest_to_count():
    def awkward(gain):
        parts = [threading.Lock(), gain]
        parts.append(parts)
        return scaled(parts)

    assert fingerprint(awkward(1)) == fingerprint(awkward(1)) != fingerprint(awkward(2))


def test_a_warning_keeps_its_code_between_processes():
    warning = pickle.loads(pickle.dumps(Caveat("some-code", "", "")("some text")))
    assert (warning, warning.code) == ("some text", "some-code")
