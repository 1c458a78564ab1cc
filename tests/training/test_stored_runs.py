"""Runs that each version of the format has stored. They stand for users' files, so none is written again.

A folder's name begins with the version that wrote it, and `recorded.json` has what that code found.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import iclab
from iclab import InputError, TrainedModel
from iclab._training.checkpoint import FORMAT_VERSION, is_current
from training.small import EXPERIMENT, codes, train
from training.test_checkpoint import arrays, contents, watch_steps

SAMPLES = Path(__file__).parents[1] / "fixtures" / "checkpoints"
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
def test_each_sample_predicts_what_it_did(name):
    model, recorded = (
        TrainedModel.load(SAMPLES / name),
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
    assert model(*batch) == pytest.approx(recorded["predictions"], abs=1e-5)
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
    with pytest.raises(
        InputError, match="repeat its training command with --select best"
    ):
        TrainedModel.load(folder, select="best")
    run = repeated(2, folder, select="best")
    assert not taken
    assert "few-checkpoints" in codes(run)
    assert TrainedModel.load(folder).step == run.models[0].step == 400
    np.testing.assert_equal(TrainedModel.load(folder, select="fresh").weights, before)


def test_a_run_whose_training_was_corrected_is_not_passed_off_as_new(tmp_path):
    outdated = [path.name for path in sorted(SAMPLES.iterdir()) if not is_current(path)]
    assert outdated == ["1-deep-linear", "2-causal", "2-sparse-curriculum"]
    folder, _ = copied("2-sparse-curriculum", tmp_path)
    experiment = TrainedModel.load(folder).experiment
    assert "outdated-training" in codes(
        train("linear", experiment, curriculum=True, steps=25, seeds=1, out=folder)
    )
