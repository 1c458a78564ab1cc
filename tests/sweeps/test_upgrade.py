"""A folder of each format opens whole, and nothing outdated in it passes for new.

The code of its time wrote each sample. `rows.json` is what its `iclab collect --json`
printed then.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import iclab
from iclab import Experiment, learning_curves, load_sweep, plot_sweep, sweep
from iclab._experiment.experiment import content
from iclab._sweeps.methods import revisions
from iclab._sweeps.store import Store

SAMPLES = Path(__file__).parents[1] / "fixtures" / "sweeps"
TINY = Experiment(dim=2, context_length=4, n_prompts=32)
RENAMED = {
    "theory": "asymptotic",
    "finite-size": "theory",
    "theory:ridge:0.1": "asymptotic:ridge:0.1",
}


@pytest.fixture
def sample(tmp_path):
    return lambda name: shutil.copytree(SAMPLES / name, tmp_path / name)


@pytest.fixture
def unrevised(monkeypatch):
    """Take some kinds of method back to the revision that a folder's cells have."""
    monkeypatch.setattr(revisions, "REVISIONS", dict(revisions.REVISIONS))

    def take_back(folder, *kinds):
        for outcome in Store(folder).everything()[0].values():
            kind = outcome.identity["kind"]
            if kind in kinds:
                then = outcome.identity["revision"]
                revisions.REVISIONS[kind] = then - revisions.fit_revision(kind)
        revisions.revision.cache_clear()

    yield take_back
    revisions.revision.cache_clear()


@pytest.mark.parametrize("name", ["1-first", "1-kept-models", "2", "3"])
def test_each_sample_opens_whole(cli, name):
    outcome = cli("collect --json", SAMPLES / name)
    rows, then = (
        {row["key"]: row for row in json.loads(outcome.out)},
        json.loads((SAMPLES / name / "rows.json").read_text()),
    )
    assert "damaged" not in outcome.err
    assert len(rows) == len(then)
    for old in then:
        row = rows[old["key"]]
        if name.startswith("1"):
            old["method"] = RENAMED.get(old["method"], old["method"])
        if old["method"] == "bayes-ridge":
            old.pop("ridge", None)  # it never read the one that its sweep varied
            assert "ridge" not in row
        if "model_folder" in old:
            folder = row["model_folder"]
            assert Path(folder).name == Path(old.pop("model_folder")).name
            if row["method"] == "simulate":
                assert np.load(f"{folder}/weights.npy").shape == (2, 2, 3)
            else:
                experiment = iclab.TrainedModel.load(folder).experiment
                assert content(experiment) == content(TINY)
        old.pop("outdated", None)
        assert {key: row[key] for key in old} == old


@pytest.mark.parametrize("name", ["1-kept-models", "2", "3"])
def test_each_sample_with_a_kept_network_has_its_learning_curves(name):
    table = load_sweep(SAMPLES / name)
    row = table.query("method == 'linear'").iloc[0]
    curve = learning_curves(table).query(f"key == '{row['key']}' and run == 0")
    with np.load(f"{row['model_folder']}/seed-0.npz") as saved:
        stored = "fresh_error" if "fresh_error" in saved else "validation_error"
        assert list(curve["step"]) == list(saved["steps"])
        assert list(curve["validation_error"]) == list(saved[stored])
    assert plot_sweep(table.query("method == 'linear'"), x="step").axes[0].lines


def test_the_keys_of_the_current_format_stay_put(sample, unrevised):
    """If this fails, stored cells are not found: raise the format, and `upgrade` it."""
    folder = sample("3")
    unrevised(folder, "asymptotic", "theory", "finite-size", "simulate")
    for table in (
        sweep(
            Experiment(kernel="ar1:0.5"),
            {},
            "asymptotic,theory,finite-size",
            control=True,
            out=folder,
        ),
        sweep(TINY, {}, "simulate", repeats=2, out=folder),
    ):
        assert table.attrs["reused"] == len(table)
    questions = ["method", "control", "dim", "tau", "task", "behaviour", "revision"]
    questions.append("training_time")
    assert not load_sweep(folder).duplicated(questions).any()


def test_a_corrected_cell_is_marked_and_drawn_apart_until_a_sweep_replaces_it(
    cli, sample
):
    folder, experiment = sample("1-first"), Experiment(kappa=1, alpha=100)
    assert "are outdated" in cli("collect", folder).err
    sweep(experiment, {"tau": [2, 3]}, out=folder)

    def listed():
        return load_sweep(folder).query("method == 'theory' and alpha == 100")

    assert list(listed()["outdated"]) == [True, False, False]
    assert listed()["icl_error"].iloc[0] == pytest.approx(0.556, abs=1e-3)
    figure = plot_sweep(listed(), x="tau")
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "theory (converged)",
        "theory (converged, outdated)",
    ]
    assert [list(each.lines[0].get_xdata()) for each in figure.axes[0].containers] == [
        [2, 3],
        [0.8],
    ]

    table = sweep(experiment, {"tau": [0.8, 2]}, "theory", out=folder)
    assert table.attrs["reused"] == 1
    assert (
        table["icl_error"][0]
        == iclab.theory(experiment.replace(tau=0.8)).icl_error
        > 0.6
    )
    found = load_sweep(folder).query("alpha == 100 and method != 'asymptotic'")
    assert (len(found), found["outdated"].any()) == (3, False)


def test_a_deep_linear_cell_from_the_old_start_is_trained_again(sample):
    folder, options = (
        sample("1-first"),
        {"layers": 2, "steps": 10, "seeds": 1, "test_prompts": 50},
    )
    (old,) = load_sweep(folder).query("method == 'linear'").itertuples()
    assert (old.select, old.outdated) == ("fresh", True)
    sweep(TINY, {}, "linear", **options, out=folder)
    (new,) = load_sweep(folder).query("method == 'linear'").itertuples()
    assert (new.outdated, new.icl_error < old.icl_error / 10) == (False, True)


def test_the_limit_of_the_first_format_is_reused(sample, unrevised):
    folder, experiment = sample("1-kept-models"), Experiment(dim=8, task="relu")
    unrevised(folder, "asymptotic")
    table = sweep(experiment, {"kappa": [1, 2]}, "asymptotic,finite-size", out=folder)
    assert table.attrs["reused"] == 2
    assert table["icl_error"][0] == pytest.approx(
        iclab.theory(experiment.replace(kappa=1), finite_size=False).icl_error
    )


def test_an_unsettled_theory_is_listed_until_a_settled_one_replaces_it(
    sample, unrevised
):
    folder, experiment = sample("2"), Experiment(kernel="ar1:0.5")
    unrevised(folder, "asymptotic")

    def theories():
        return load_sweep(folder).query("method == 'theory' and not control")

    assert list(theories()["outdated"]) == [True]
    table = sweep(experiment, {}, ["asymptotic", "theory"], out=folder)
    assert (table.attrs["reused"], table["source"][1]) == (1, "formula")
    assert list(theories()["outdated"]) == [False]


def test_a_kept_simulation_of_the_second_format_is_only_scored(sample, monkeypatch):
    folder = sample("2")
    (old,) = load_sweep(folder).query("method == 'simulate'").itertuples()
    monkeypatch.setattr(iclab, "simulate", pytest.fail, raising=False)
    sweep(TINY, {}, "simulate", repeats=2, out=folder, keep_models=True)
    (new,) = load_sweep(folder).query("method == 'simulate'").itertuples()
    assert (old.outdated, new.outdated) == (True, False)
    assert new.model_folder == old.model_folder
    assert new.icl_error == pytest.approx(old.icl_error)
    assert np.isnan([new.training_loss, new.training_time]).all()


def test_a_reused_cell_of_an_earlier_format_is_listed_once_under_its_new_label(
    sample, unrevised
):
    folder = sample("2")
    unrevised(folder, "asymptotic")
    before = len(load_sweep(folder))
    sweep(Experiment(kernel="ar1:0.5"), {}, {"limit": "asymptotic"}, out=folder)
    table = load_sweep(folder)
    assert (len(table), list(table["method"]).count("limit")) == (before, 1)


def test_an_outdated_limit_is_replaced_and_not_listed_twice(sample):
    folder = sample("2")
    before = len(load_sweep(folder))
    table = sweep(Experiment(kernel="ar1:0.5"), {}, "asymptotic", out=folder)
    assert (table.attrs["reused"], len(load_sweep(folder))) == (0, before)


def test_a_new_revision_scores_kept_fits_again_unless_fitting_changed(
    monkeypatch, tmp_path
):
    calls, simulate = [], iclab.simulate
    monkeypatch.setattr(
        iclab,
        "simulate",
        lambda *a, **k: calls.append(1) or simulate(*a, **k),
        raising=False,
    )
    monkeypatch.setattr(revisions, "REVISIONS", dict(revisions.REVISIONS))

    def run():
        revisions.revision.cache_clear()
        outdated = list(load_sweep(tmp_path)["outdated"]) if calls else None
        table = sweep(TINY, {}, "simulate", repeats=2, out=tmp_path, keep_models=True)
        assert list(load_sweep(tmp_path)["outdated"]) == [False]
        return outdated, table.attrs["reused"], len(calls)

    try:
        assert [run(), run()] == [(None, 0, 1), ([False], 1, 1)]
        revisions.REVISIONS["simulate"] += 1
        assert run() == ([True], 0, 1)
        monkeypatch.setattr(revisions, "SIMULATED_FITS", revisions.SIMULATED_FITS + 1)
        assert run() == ([True], 0, 2)
    finally:
        revisions.revision.cache_clear()


def predict(x, y, x_query):
    return y.mean(axis=1)


def test_a_users_cell_of_an_earlier_format_is_replaced_by_its_namesake(sample):
    """The old fingerprint was made in another way, so it can never match today's."""
    folder = sample("2")

    def own_rows():
        table = load_sweep(folder)
        return table[table["method"].str.contains("predict")]

    assert own_rows()["outdated"].tolist() == [True]
    sweep(TINY, {}, [predict], out=folder, test_prompts=20)
    assert len(own_rows()) == 2  # Other settings answer another question.
    sweep(TINY, {}, [predict], out=folder, test_prompts=50)
    assert own_rows()["outdated"].tolist() == [False, False]
