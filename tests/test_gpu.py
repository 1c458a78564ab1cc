"""These tests hold a GPU to the results of the CPU.

Each test that takes `device` runs twice. The run on a GPU is skipped where JAX sees
none. In the other run the CPU stands in: iclab takes it for an accelerator, and so
follows the same paths. `pytest tests/test_gpu.py -rs` says which of the two ran.
"""

import json
import os
from contextlib import contextmanager

import jax
import numpy as np
import pytest
from support import run_python
from training.small import QUICK, assert_same_training

import iclab
from iclab._simulation.backends import JaxBackend
from iclab._support import devices as support_devices
from iclab._support.errors import ComputationError
from iclab._training import compiling, devices, stepping
from iclab._training.planning import plan_run

EXPERIMENT = iclab.Experiment(dim=3, context_length=6, n_prompts=128)
OPTIONS = {"steps": 20, "checkpoints": 4, "seeds": 1, "test_prompts": 200}

# Float32 rounds to 1e-7, and the sums of a GPU have another order. A GPU's default
# product, TF32, rounds to 1e-3, so it would fail the first of these tolerances.
ONE_PASS = 1e-4
SOME_STEPS = 2e-3


@pytest.fixture(params=["stand-in", "gpu"])
def device(request, monkeypatch):
    """Return a context in which JAX computes on the device. Outside it, on the CPU."""
    if request.param == "gpu":
        try:
            chosen = jax.devices("gpu")[0]
        except RuntimeError:
            pytest.skip("JAX sees no GPU")
    else:
        chosen = jax.devices("cpu")[0]
        monkeypatch.setattr(compiling, "_compiler_options", lambda *place: QUICK)

    @contextmanager
    def on_device():
        with jax.default_device(chosen), pytest.MonkeyPatch.context() as patch:
            if request.param == "stand-in":
                patch.setattr(support_devices, "_is_cpu", lambda device: False)
                patch.setenv("JAX_PLATFORMS", "cpu")  # This reaches a sweep's workers.
            yield

    on_device.platform = chosen.platform
    with jax.default_device(jax.devices("cpu")[0]):
        yield on_device


def train(model="linear", **options):
    return iclab.train(EXPERIMENT, model, **OPTIONS | options)


@contextmanager
def running_out_of_memory(owner, name, when=lambda *arguments: True):
    """Make a function ask the device for a petabyte, which JAX really refuses."""
    function = getattr(owner, name)

    def greedy(*arguments, **keywords):
        if when(*arguments):
            jax.numpy.zeros(2**48, np.float32).block_until_ready()
        return function(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, greedy)
        yield


@pytest.mark.parametrize(
    "model", ["linear", "mesa", "softmax-mlp", "gpt", "delta", "table", "diagonal"]
)
def test_training_and_prediction_agree_with_the_cpu(device, model):
    if device.platform == "cpu" and model not in ("linear", "mesa"):
        pytest.skip("the stand-in runs one plain model, and one that calls LAPACK")
    expected = train(model)
    prompts = iclab.sample_prompts(EXPERIMENT.test, 50)[:3]
    with device():
        run = train(model)
        predictions = expected.models[0](*prompts)

    assert run.device.startswith(f"{device.platform}: ")
    for curve in ("training_losses", "validation_errors", "icl_errors"):
        np.testing.assert_allclose(
            getattr(run, curve), getattr(expected, curve), rtol=SOME_STEPS
        )
    on_cpu = expected.models[0](*prompts)
    np.testing.assert_allclose(predictions, on_cpu, atol=ONE_PASS * on_cpu.std())


@pytest.mark.parametrize("resumes_on_cpu", [False, True])
def test_a_run_that_lacked_memory_resumes_from_its_last_checkpoint(
    device, tmp_path, resumes_on_cpu
):
    def is_late(plan, state, data, batches, done):
        return done >= 15

    with device():
        whole = train()
        with (
            running_out_of_memory(stepping, "take_steps", is_late),
            pytest.raises(
                ComputationError, match=r"GPU ran out of memory.*--batch-size"
            ),
        ):
            train(out=tmp_path)

    def is_early(plan, state, data, batches, done):
        return done < 15

    # The run would fail again if it had to repeat any step.
    with running_out_of_memory(stepping, "take_steps", is_early):
        if resumes_on_cpu:
            resumed = train(out=tmp_path)
            assert resumed.icl_error == pytest.approx(whole.icl_error, rel=SOME_STEPS)
        else:
            with device():
                assert_same_training(train(out=tmp_path), whole)


def test_a_lack_of_memory_in_compiling_or_predicting_names_a_remedy(device, cli):
    model = train().models[0]
    prompts = iclab.sample_prompts(EXPERIMENT.test, 4)[:3]
    with running_out_of_memory(compiling, "_compile"):
        with pytest.raises(MemoryError, match=r"machine ran out.*smaller model"):
            model(*prompts)
        with device():
            with pytest.raises(ComputationError, match="JAX_PLATFORMS=cpu"):
                model(*prompts)
            failed = cli("train --model linear --dim 3 --steps 1 --seeds 1")
    assert failed.status == 1
    assert failed.err.splitlines()[-1].startswith("error: the GPU ran out of memory")


def test_other_errors_of_jax_are_not_taken_for_a_lack_of_memory():
    with (
        pytest.raises(jax.errors.JaxRuntimeError),
        support_devices.explaining_lack_of_memory("ask for less"),
    ):
        raise jax.errors.JaxRuntimeError("INTERNAL: something else")


def test_the_jax_backend_agrees_with_the_cpu(device):
    """JAX draws the same random bits on every device, so the repeats are the same."""
    experiment = iclab.Experiment(dim=6, kernel="exponential:2")
    expected = iclab.simulate(experiment, repeats=2, backend="jax")
    with device():
        found = iclab.simulate(experiment, repeats=2, backend="jax")
        with (
            running_out_of_memory(JaxBackend, "normals"),
            pytest.raises(ComputationError, match=r"GPU ran out.*--backend numpy"),
        ):
            iclab.simulate(experiment, repeats=2, backend="jax")
    assert found.converged
    assert found.icl_error == pytest.approx(expected.icl_error, rel=SOME_STEPS)


def test_a_sweep_with_two_workers_agrees_with_the_cpu(device):
    vary = {"noise_var": [0.01, 0.1]}
    expected = iclab.sweep(EXPERIMENT, vary, "linear", **OPTIONS)
    with device():
        table = iclab.sweep(EXPERIMENT, vary, "linear", workers=2, **OPTIONS)
    assert list(table["status"]) == list(expected["status"]) == ["done", "done"]
    assert table["device"].str.startswith(device.platform).all()
    np.testing.assert_allclose(
        table["icl_error"], expected["icl_error"], rtol=SOME_STEPS
    )


class FakeCard:
    platform = "gpu"

    def __init__(self, statistics):
        self.memory_stats = lambda: statistics


@pytest.mark.parametrize(
    ("statistics", "gibibytes"),
    [(None, 4), ({}, 4), ({"bytes_limit": 0}, 4), ({"bytes_limit": 2**34}, 16)],
)
def test_a_group_fills_a_quarter_of_the_stated_or_assumed_memory(
    monkeypatch, statistics, gibibytes
):
    for module in (devices, support_devices):
        monkeypatch.setattr(module, "chosen_devices", lambda: [FakeCard(statistics)])
    architecture = plan_run(EXPERIMENT, "gpt", {}).architecture
    size = devices.group_size(architecture, 100, 2**16)
    share = size * architecture.working_bytes(100) / (gibibytes * 2**30)
    assert 1 / 8 < share <= 1 / 4


class Environment(iclab.methods.Method):
    def run(self, experiment):
        return {
            "reserves": os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"],
            "share": os.environ.get("XLA_CLIENT_MEM_FRACTION", "unset"),
        }


@pytest.mark.parametrize(
    ("users_share", "share"), [("", "0.375"), ("0.2", "unset")], ids=["ours", "users"]
)
def test_two_workers_divide_the_memory_of_one_card(monkeypatch, users_share, share):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", users_share)
    table = iclab.sweep(EXPERIMENT, {"noise_var": [1, 2]}, Environment(), workers=2)
    assert list(table["reserves"]) == ["false", "false"]
    assert list(table["share"]) == [share, share]


# JAX finds this as it finds its CUDA plugin, whenever it first computes.
PLUGIN = """
import traceback
from jax.extend.backend import register_backend_factory

def start():
    print("STARTED by", "".join(traceback.format_stack(limit=40)))
    raise RuntimeError("there is no such card")

def initialize():
    register_backend_factory("card", start, priority=900, fail_quietly=True)
"""

# The workers are replaced, since only the parent is of interest.
PARENT = """
import pickle, sys
import iclab
from iclab._cli.app import run
from iclab._sweeps import outcomes, runner

def in_local_processes(planned, count):
    for job in planned:
        pickle.dumps(job)
        print("sent", *{cell.name for cell in job.cells})
        yield job, [outcomes.failed(cell, "not run") for cell in job.cells]

def imports_jax_late(x, y, x_query):
    import jax.numpy as jnp
    return jnp.mean(y, axis=1)

runner.in_local_processes = in_local_processes
experiment = iclab.Experiment(dim=3, context_length=6)
vary = {"test_noise_var": [1, 2]}
assert "jax" not in sys.modules
iclab.sweep(experiment, vary, imports_jax_late, workers=2)

from training.own import Preconditioned, Products
saved = iclab.TrainedModel.load(SAVED)
stack = iclab.models.Stack(Products())
methods = {"name": "gpt", "module": Preconditioned, "stack": stack, "saved": saved}
iclab.sweep(experiment, vary, methods, versus=saved, workers=2)
iclab.sweep(experiment, vary, "simulate", backend="jax", workers=2)
flags = ["sweep", "--vary", "test_noise_var=1,2", "--workers", "2"]
run([*flags, "--method", SAVED, "--method", "training.own:Preconditioned"])

print("the sweeps have ended")
import jax
jax.devices()
"""


def test_a_sweeps_parent_starts_no_accelerator(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "_compiler_options", lambda *place: QUICK)
    train(out=tmp_path / "saved")
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins" / "card.py").write_text(PLUGIN)
    folders = [str(tmp_path), os.path.dirname(__file__)]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(folders), prepend=os.pathsep)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)

    printed = run_python(f"SAVED = {json.dumps(str(tmp_path / 'saved'))}\n{PARENT}")
    during, after = printed.split("the sweeps have ended")
    assert "STARTED" not in during
    assert during.count("sent") >= 8
    assert "STARTED" in after  # The card is still there for the program's later work.
