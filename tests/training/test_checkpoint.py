"""Saving, resuming and loading."""

import errno
import io
import json
import os
import shutil
import zipfile

import numpy as np
import pytest

import iclab
from iclab import ComputationError, InputError, TrainedModel
from iclab._training import devices, loop, stepping
from training.small import EXPERIMENT, assert_same_training, train


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("finished")
    return train(out=path), path


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[1], tmp_path / "copy")


@pytest.fixture(autouse=True)
def _save_every_checkpoint(monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)


def arrays(file):
    with np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def assert_same_saves(first, second):
    assert contents(first).keys() == contents(second).keys()
    for file in first.glob("*.npz"):
        np.testing.assert_equal(arrays(file), arrays(second / file.name))


def watch_steps(patch, interrupt_at=None):
    """Record the steps taken, and press Ctrl-C once a seed has done `interrupt_at`."""
    take_steps, taken = stepping.take_steps, []

    def watched(plan, state, data, batches, done):
        if interrupt_at is not None and done >= interrupt_at:
            raise KeyboardInterrupt
        taken.extend(range(done, done + len(batches)))
        return take_steps(plan, state, data, batches, done)

    patch.setattr(stepping, "take_steps", watched)
    return taken


def test_a_saved_model_is_the_trained_one(finished):
    run, path = finished
    assert sorted(contents(path)) == ["model.json", "seed-0.npz", "seed-1.npz"]
    assert_same_training(run, train())
    for index, model in enumerate(run.models):
        loaded = TrainedModel.load(path, index)
        assert (loaded.experiment, loaded.stack, loaded.step) == (
            EXPERIMENT,
            model.stack,
            model.step,
        )
        np.testing.assert_equal(loaded.weights, model.weights)


@pytest.mark.parametrize(("model", "cores"), [("linear", 1), ("softmax-mlp", 2)])
def test_an_interrupted_run_resumes_to_the_same_weights(
    model, cores, tmp_path, monkeypatch
):
    monkeypatch.setattr(devices, "core_count", lambda: cores)
    undisturbed, path = (
        train(model, out=tmp_path / "undisturbed"),
        tmp_path / "interrupted",
    )
    for step in (0, 25, 150):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            watch_steps(patch, interrupt_at=step)
            train(model, out=path)
    saved = [arrays(file)["steps"][-1] for file in path.glob("*.npz")]
    assert max(saved) == 150

    taken = watch_steps(monkeypatch)
    resumed = train(model, out=path)
    assert len(taken) == 2 * 200 - sum(saved)
    assert resumed.to_dict() == undisturbed.to_dict()
    assert_same_saves(path, tmp_path / "undisturbed")


def test_a_finished_run_takes_no_further_step(finished, folder, monkeypatch):
    taken = watch_steps(monkeypatch)
    respelled = iclab.Experiment(dim=3, alpha=4, n_prompts=512, n_tasks=30)
    assert train(experiment=respelled, out=folder).to_dict() == finished[0].to_dict()
    assert not taken


def test_options_that_are_not_given_come_from_the_saved_run(
    finished, folder, monkeypatch, capsys
):
    (folder / "seed-1.npz").unlink()
    taken = watch_steps(monkeypatch)
    resumed = iclab.train(EXPERIMENT, out=folder, progress=True)
    assert taken == list(range(200))
    assert resumed.to_dict() == finished[0].to_dict()
    assert "--steps 200, --seeds 2, --learning-rate 0.01" in capsys.readouterr().err


def test_a_named_model_keeps_its_saved_shape_and_selection(tmp_path):
    first = train(layers=2, steps=1, select="last", out=tmp_path)
    assert iclab.train(EXPERIMENT, "linear", out=tmp_path).to_dict() == first.to_dict()
    with pytest.raises(InputError, match="layers is 2 there and 1 here"):
        iclab.train(EXPERIMENT, "linear", layers=1, out=tmp_path)


def test_a_failed_save_leaves_the_previous_one(finished, tmp_path, monkeypatch):
    savez = np.savez

    def until_the_disk_is_full(stream, **members):
        if members["steps"][-1] > 50:
            stream.write(b"PK half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(stream, **members)

    monkeypatch.setattr(devices, "core_count", lambda: 1)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", until_the_disk_is_full)
        with pytest.raises(
            OSError,
            match=r"seed-0\.npz: No space left on device\. Earlier saves are intact",
        ):
            train(out=tmp_path)
    assert sorted(contents(tmp_path)) == ["model.json", "seed-0.npz"]
    result = iclab.evaluate(EXPERIMENT, TrainedModel.load(tmp_path), test_prompts=10)
    assert "stopped at step 50 of 200" in result.warnings[0]
    with pytest.raises(InputError, match="no weights for seed 1 yet"):
        TrainedModel.load(tmp_path, 1)
    train(out=tmp_path)
    assert_same_saves(tmp_path, finished[1])


def test_only_an_abandoned_scratch_file_is_cleared(folder):
    old, recent = (folder / f".{letter * 32}.partial" for letter in "ab")
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    train(out=folder)
    assert (old.exists(), recent.exists()) == (False, True)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"steps": 300}, "steps is 200 there and 300 here"),
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"optimizer": "muon"}, "optimizer is adamw there and muon here"),
        ({"snapshots": [5]}, "snapshots is unset there and (5,) here"),
        ({"batch_size": 8}, "batch_size is 64 there and 8 here"),
        ({"learning_rate": 0.02}, "learning_rate is 0.01 there and 0.02 here"),
        ({"model": "softmax-mlp"}, "model is linear there and softmax-mlp here"),
        ({"layers": 3}, "layers is 1 there and 3 here"),
        ({"heads": 2}, "heads is 1 there and 2 here"),
        ({"width": 5}, "width is 4 there and 5 here"),
        ({"layer_norm": True}, "layer_norm is False there and True here"),
        (
            {"experiment": EXPERIMENT.replace(noise_var=0.5)},
            "noise_var is 0.01 there and 0.5 here",
        ),
        (
            {"experiment": EXPERIMENT.replace(test_alpha=1)},
            "test_context_length is 12 there and 3 here",
        ),
    ],
)
def test_other_settings_are_refused_by_name(folder, change, difference):
    before = contents(folder)
    with pytest.raises(InputError) as refusal:
        train(**change, out=folder)
    assert f"other settings: {difference}. Repeat" in str(refusal.value)
    assert contents(folder) == before


def test_arrays_are_saved_and_compared_by_content(tmp_path):
    experiment = EXPERIMENT.replace(task_cov=np.eye(3) + 0.1)
    train(experiment=experiment, out=tmp_path)
    assert TrainedModel.load(tmp_path).experiment == experiment
    with pytest.raises(InputError, match="other settings: task_cov is"):
        train(experiment=EXPERIMENT.replace(task_cov=np.eye(3) + 0.1001), out=tmp_path)


def test_a_run_that_diverged_before_any_save_leaves_its_folder_free(finished, tmp_path):
    with pytest.raises(ComputationError, match="lower --learning-rate"):
        train(learning_rate=1e6, out=tmp_path)
    assert_same_training(train(out=tmp_path), finished[0])


def test_a_run_that_fails_after_a_save_keeps_it(tmp_path):
    huge = np.full(3, 1e12)
    experiment = EXPERIMENT.replace(test_feature_cov=huge, test_task_cov=huge)
    with pytest.raises(ComputationError, match="overflow on some test prompts"):
        train(experiment=experiment, layers=2, seeds=1, out=tmp_path)
    assert TrainedModel.load(tmp_path).step > 0


def test_weights_of_another_run_are_not_adopted(folder):
    (folder / "model.json").unlink()
    with pytest.raises(InputError, match="belongs to another run"):
        train(seed=1, out=folder)
    assert not (folder / "model.json").exists()


def changed(**changes):
    def damage(file):
        members = arrays(file)
        members |= {name: change(members[name]) for name, change in changes.items()}
        np.savez(
            file,
            **{name: value for name, value in members.items() if value is not None},
        )

    return damage


def flip_a_bit_of_the_weights(file):
    data = bytearray(file.read_bytes())
    data[data.rindex(arrays(file)["best_weights"].tobytes())] ^= 1
    file.write_bytes(data)


def claim_a_terabyte(file):
    changed(best_weights=lambda _: None)(file)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (2**38,)}
    )
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("best_weights.npy", header.getvalue())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(b""), "not a zip file"),
        (lambda file: file.write_bytes(file.read_bytes()[:-300]), "not a zip file"),
        (flip_a_bit_of_the_weights, "CRC"),
        (claim_a_terabyte, "wrong type or shape"),
        (
            lambda file: shutil.copy(file.with_name("seed-1.npz"), file),
            "another run or seed",
        ),
        (changed(average=lambda _: None), "'average' is missing"),
        (changed(best_weights=lambda best: best[:-1]), "weights do not fit"),
        (changed(best_weights=lambda best: best * np.nan), "not finite"),
        (changed(best_weights=lambda best: best.astype(object)), "wrong type or shape"),
        (changed(fresh_step=lambda step: step + 1), "no checkpoints"),
        (changed(steps=lambda steps: steps + 1), "curves do not fit"),
    ],
)
def test_damaged_weights_are_refused_and_can_be_trained_again(
    finished, folder, damage, cause
):
    damage(folder / "seed-0.npz")
    for use in (lambda: TrainedModel.load(folder), lambda: train(out=folder)):
        with pytest.raises(InputError, match=rf"seed-0\.npz .*{cause}.*remove it"):
            use()
    (folder / "seed-0.npz").unlink()
    train(out=folder)
    assert_same_saves(folder, finished[1])


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda stored: json.dumps(stored)[:100], "is damaged"),
        (lambda stored: "[]", "is damaged"),
        (lambda stored: '{"format": "other"}', "another format"),
        (lambda stored: json.dumps(stored | {"model": {}}), "is missing"),
        (
            lambda stored: json.dumps(stored).replace('"linear"', '"cubic"', 1),
            "unknown block 'cubic'",
        ),
        (
            lambda stored: json.dumps(stored | {"format_version": 5}),
            "format version 5.*upgrade iclab",
        ),
    ],
)
def test_a_damaged_or_newer_description_is_refused(folder, rewrite, message):
    file = folder / "model.json"
    file.write_text(rewrite(json.loads(file.read_text())))
    with pytest.raises(InputError, match=message):
        TrainedModel.load(folder)
