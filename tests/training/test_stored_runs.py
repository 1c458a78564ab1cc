"""These are runs that each version of the format has stored.

They stand for users' files, so none is written again. A folder's name begins with the
version that wrote it, and `recorded.json` has what that code found.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import iclab
from iclab import TrainedModel
from iclab._training.upgrade import FORMAT_VERSION
from iclab.models import Stack
from training.own import Preconditioned, Products, Shifted
from training.small import EXPERIMENT, codes, train
from training.test_checkpoint import arrays, contents, watch_steps

STACK = Stack(Products(0.5), width=8)
SAMPLES = Path(__file__).parents[1] / "fixtures" / "checkpoints"
OWN_MODELS = {"3-own-block": STACK, "3-own-module": Preconditioned}
VERSIONS = range(1, FORMAT_VERSION + 1)


def copied(name, tmp_path):
    folder = shutil.copytree(SAMPLES / name, tmp_path / name)
    return folder, json.loads((folder / "recorded.json").read_text())


def repeated(version, folder, **changes):
    """The command that wrote the finished and the interrupted sample."""
    options = {"steps": 400, "seeds": 1, "snapshots": [0, 25] if version > 1 else None}
    return train(
        "linear", EXPERIMENT.replace(n_tasks=2), **options | changes, out=folder
    )


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.iterdir()))
@pytest.mark.filterwarnings("ignore:.*as_regressor")  # The inputs are in fixed units.
def test_each_sample_predicts_what_it_did(name):
    model, recorded = (
        TrainedModel.load(SAMPLES / name, model=OWN_MODELS.get(name)),
        json.loads((SAMPLES / name / "recorded.json").read_text()),
    )
    length, dim = model.experiment.context_length, model.experiment.dim
    x = np.sin(np.arange(2 * length * dim) ** 2).reshape(2, length, dim) / 2
    batch = (
        x,
        np.cos(np.arange(2 * length) ** 2).reshape(2, length),
        np.cos(np.arange(2 * dim)).reshape(2, dim) / 2,
    )
    assert model.step == recorded["step"]
    assert model(*batch) == pytest.approx(recorded["predictions"], 1e-5, 1e-5)
    assert list(map(str, model.snapshots)) == list(recorded["snapshots"])
    for snapshot, predictions in zip(
        model.snapshots.values(), recorded["snapshots"].values(), strict=True
    ):
        assert snapshot(*batch) == pytest.approx(predictions, abs=1e-5)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_finished_run_reports_what_it_did_and_is_left_as_it_is(
    version, tmp_path, monkeypatch
):
    (folder, recorded), taken = (
        copied(f"{version}-finished", tmp_path),
        watch_steps(monkeypatch),
    )
    run = repeated(version, folder)
    assert run.select == ("best" if version > 2 else "fresh")
    assert (run.icl_error, run.idg_error) == pytest.approx(
        (recorded["icl_error"], recorded["idg_error"]), rel=1e-4
    )
    assert run.validation_errors[0].tolist() == recorded["validation_errors"]
    assert run.score(EXPERIMENT.test, select="best").idg_error <= run.idg_error
    assert run.plot(tmp_path / "curves.png").axes
    assert not taken
    assert contents(folder) == contents(SAMPLES / folder.name)


@pytest.mark.parametrize("version", VERSIONS)
def test_an_interrupted_run_ends_where_an_undisturbed_one_did(
    version, tmp_path, monkeypatch
):
    (folder, _), taken = (
        copied(f"{version}-interrupted", tmp_path),
        watch_steps(monkeypatch),
    )
    assert "training-interrupted" in codes(
        iclab.evaluate(EXPERIMENT, TrainedModel.load(folder), test_prompts=9)
    )
    run = repeated(version, folder)
    assert taken == list(range(100, 400))
    ours, theirs = (
        arrays(each / "seed-0.npz")
        for each in (folder, SAMPLES / f"{version}-finished")
    )
    np.testing.assert_allclose(ours["average"], theirs["average"], atol=1e-3)
    assert (
        json.loads((folder / "model.json").read_text())["format_version"]
        == FORMAT_VERSION
    )
    assert repeated(version, folder).to_dict() == run.to_dict()
    np.testing.assert_equal(TrainedModel.load(folder).weights, run.models[0].weights)


def test_best_is_chosen_among_the_weights_that_an_earlier_run_holds(
    tmp_path, monkeypatch
):
    (folder, _), taken = copied("2-finished", tmp_path), watch_steps(monkeypatch)
    before = TrainedModel.load(folder).weights
    assert TrainedModel.load(folder, select="best").step == 400
    run = repeated(2, folder, select="best")
    assert not taken
    assert "few-checkpoints" in codes(run)
    assert TrainedModel.load(folder).step == run.models[0].step == 400
    np.testing.assert_equal(TrainedModel.load(folder, select="fresh").weights, before)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_run_of_an_earlier_way_of_training_is_not_passed_off_as_new(
    version, tmp_path
):
    folder, _ = copied(f"{version}-finished", tmp_path)
    assert ("outdated-training" in codes(repeated(version, folder))) == (version < 4)


def test_a_run_resumes_after_the_defaults_of_its_command_have_changed(
    tmp_path, monkeypatch
):
    """The command alone would take fresh tasks, and a rate of 0.019."""
    folder, _ = copied("2-causal-interrupted", tmp_path)
    taken = watch_steps(monkeypatch)
    experiment = iclab.Experiment(dim=2, context_length=4, n_prompts="inf")
    run = iclab.train(experiment, "gpt", layers=1, width=8, steps=2200, out=folder)
    assert taken == list(range(2090, 2200))
    assert run.experiment.n_tasks == 20
    stored = json.loads((folder / "model.json").read_text())
    assert stored["protocol"]["learning_rate"] == 0.0095


@pytest.mark.parametrize("name", OWN_MODELS)
def test_a_run_of_ones_own_code_is_known_by_its_answers(name, tmp_path, monkeypatch):
    folder, _ = copied(name, tmp_path)
    model = OWN_MODELS[name]
    experiment = EXPERIMENT.replace(task=Shifted())
    with monkeypatch.context() as patch:
        patch.setattr(Shifted, "label", lambda self, tasks, x: x[..., 0])
        with pytest.raises(iclab.InputError, match="own task gives other answers"):
            iclab.train(experiment, model, out=folder)
    taken = watch_steps(monkeypatch)
    iclab.train(experiment, model, out=folder)
    assert taken == list(range(25, 50))
    loaded = TrainedModel.load(folder, model=model)
    assert not codes(iclab.evaluate(EXPERIMENT, loaded, test_prompts=9))


def test_a_stored_file_of_one_model_predicts_what_it_did():
    folder = SAMPLES.with_name("models")
    recorded = json.loads((folder / "1-causal.json").read_text())
    model = TrainedModel.load(folder / "1-causal.safetensors")
    assert (model.step, model.label_scale) == (recorded["step"], 100)
    found = model.predict(recorded["x"], recorded["y"], recorded["x_queries"])
    assert found == pytest.approx(recorded["predictions"], abs=1e-3)
