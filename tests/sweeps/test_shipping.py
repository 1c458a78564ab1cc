"""Users' code works in another process, and has the same fingerprint there."""

import dataclasses
import pickle
from functools import partial

import equinox as eqx
import jax
import numpy as np
from support import run_python

import iclab
from iclab._support.identity import fingerprint
from iclab._sweeps import jobs

RECEIVER = """
import pickle, sys, jax
from iclab._support.identity import fingerprint
from iclab._sweeps import jobs

things = jobs.unpacked(*pickle.load(open("parcel", "rb")))
print(*map(fingerprint, things))
print(len(jax.tree.leaves(things[0](2))), things[1](3), things[2]())
"""


class Inner(eqx.Module):
    weights: jax.Array
    count: int = eqx.field(static=True, default=2)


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


def test_code_keeps_its_behaviour_and_its_fingerprint(tmp_path):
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
    ]
    (tmp_path / "parcel").write_bytes(pickle.dumps(jobs.packed(things, things)))
    fingerprints, values = run_python(RECEIVER, cwd=tmp_path).splitlines()
    assert fingerprints.split() == list(map(fingerprint, things))
    assert values == "2 6 7"
