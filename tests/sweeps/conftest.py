import sys

import pytest

from iclab._sweeps import jobs
from iclab._training import loop


@pytest.fixture
def computed(monkeypatch):
    """Each cell that is computed in this process."""
    seen, run_job = [], jobs.run_job
    monkeypatch.setattr(
        jobs, "run_job", lambda job: seen.extend(job.cells) or run_job(job)
    )
    return seen


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(
        loop, "_checkpoints", lambda *arguments: pytest.fail("it trained")
    )


@pytest.fixture
def write_module(monkeypatch, tmp_path):
    """Write a module in the current folder, and forget what was imported of it."""
    names = set()

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        names.add(name)
        sys.modules.pop(name, None)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    for name in names:
        sys.modules.pop(name, None)
