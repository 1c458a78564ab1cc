"""A user's code works in another process, and has the same fingerprint there."""

import dataclasses
import importlib
import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
from support import run_python

import iclab
from iclab._support.fingerprints import fingerprint
from iclab._sweeps import shipping
from iclab._sweeps.grid import plan_grid

RECEIVER = """
import pickle, sys, jax
from iclab._support.fingerprints import fingerprint
from iclab._sweeps import shipping

parcel = pickle.load(open("parcel", "rb"))
things = shipping.unpack(parcel)
print(*map(fingerprint, things))
outer = things[0](2)
print(len(jax.tree.leaves(outer)), outer.inner.doubled, things[1](3), things[2]())
print(things[5](), shipping.unpack(parcel)[0].func is things[0].func)
"""


class Inner(eqx.Module):
    weights: jax.Array
    count: int = eqx.field(static=True, default=2)

    def __post_init__(self):
        self.count += 1

    @property
    def doubled(self):
        return 2 * self.count


class Base(eqx.Module):
    matrix: jax.Array

    def __init__(self, dim):
        self.matrix = np.eye(dim)


class Outer(Base):
    inner: Inner
    name: str = eqx.field(static=True)

    def __init__(self, dim):
        super().__init__(dim)
        self.inner, self.name = Inner(self.matrix), "outer"


@dataclasses.dataclass(frozen=True)
class Laplace(iclab.noise.Distribution):
    scale: float = 0.5**0.5

    def draw(self, rng, shape):
        return rng.laplace(0, self.scale, shape)


def test_code_keeps_its_behaviour_and_its_fingerprint(write_module, tmp_path):
    write_module("lab", "def answer():\n    return 1")
    answer = importlib.import_module("lab").answer

    @dataclasses.dataclass
    class Local:
        value: int

        def __call__(self):
            return self.value

    things = [
        partial(Outer),
        jax.jit(lambda u: 2 * u),
        Local(7),
        Laplace(),
        iclab.tasks.SingleIndex(np.tanh),
        answer,
    ]
    expected = list(map(fingerprint, things))
    (tmp_path / "parcel").write_bytes(pickle.dumps(shipping.pack(things)))
    (tmp_path / "lab.py").write_text("def answer():\n    return 'edited meanwhile'")
    fingerprints, *values = run_python(RECEIVER, cwd=tmp_path).splitlines()
    assert fingerprints.split() == expected
    assert values == ["2 6 6 7", "1 True"]


ON_THE_PATH = """
import numpy as np
from numpy.polynomial import Polynomial
import iclab

class Floor(iclab.methods.Method):
    version = 1

    def run(self, experiment):
        return {"icl_error": Polynomial([0, 2])(np.sqrt(experiment.dim))}

assert "packages" not in np.__file__
for _ in range(2):
    vary = {"dim": [1, 4]}
    table = iclab.sweep(iclab.Experiment(), vary, Floor(), workers=2, out="r")
    print(*table["icl_error"], table.attrs["reused"])
"""


def test_with_numpy_on_pythonpath_a_method_is_stored_and_runs_in_workers(tmp_path):
    (folder := tmp_path / "cluster").mkdir()
    for installed in Path(np.__file__).parents[1].glob("numpy*"):
        (folder / installed.name).symlink_to(installed)
    (tmp_path / "script.py").write_text(ON_THE_PATH)
    environment = os.environ | {"PYTHONPATH": str(folder)}
    printed = subprocess.check_output(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, text=True
    )
    assert printed.splitlines() == ["2.0 4.0 0", "2.0 4.0 2"]


def test_what_an_experiment_leaves_unset_stays_unset_in_another_process():
    given = iclab.Experiment(dim=4, kernel="ar1:0.5", tau=3)
    (cell,) = plan_grid(given._given, {}, "asymptotic", {}).cells
    arrived = pickle.loads(pickle.dumps(cell)).experiment
    assert arrived.to_dict() == given.to_dict()
    assert arrived.replace(kernel="independent").test_kernel != given.kernel
