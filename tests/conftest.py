import json
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from iclab._cli.app import run

settings.register_profile(
    "iclab",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("fuzz", settings.get_profile("iclab"), max_examples=2000)
settings.load_profile("iclab")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    def refused(self, *words):
        """Say whether this is a one-line refusal that mentions all the words."""
        one_line = self.err.startswith("error: ") and self.err.count("\n") == 1
        return (
            self.status == 2
            and not self.out
            and one_line
            and all(word in self.err for word in words)
        )


@pytest.fixture
def cli(capsys):
    """Run a command line in this process.

    Only the first argument is split into words, as in `cli("theory --dim 8", path)`.
    """

    def call(line, *more):
        capsys.readouterr()
        status = run([*line.split(), *map(str, more)])
        return Outcome(status, *capsys.readouterr())

    return call
