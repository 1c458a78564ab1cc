"""Sweeps over experiments whose prompts draw their own settings."""

import json
import pickle
from dataclasses import dataclass

import pandas as pd
import pytest

import iclab
from iclab import Experiment, InputError
from iclab._experiment.experiment import given_settings
from iclab._sweeps.grid import plan_grid

SMALL = Experiment(dim=3, context_length=6)
MIXED = SMALL.replace(mix={"noise_var": [0.1, 1]})
LENGTHS = SMALL.replace(
    kernel="exponential:1@0.5+independent@0.5", mix={"kernel.length": [1, 4]}
)
QUICK = {"test_prompts": 200}
GAIN = {"value": 1.0}


@dataclass(frozen=True)
class Amplified(iclab.tasks.Family):
    def label(self, tasks, x):
        return GAIN["value"] * (x @ tasks[:, :, None])[:, :, 0]


def cells(experiment, vary):
    return plan_grid(given_settings(experiment), vary, "zero", {}).cells


def test_a_cell_is_the_single_command_and_has_the_floor():
    options = {"versus": "oracle", "by_component": True}
    row = iclab.sweep(MIXED, methods="bayes", **options).iloc[0]
    alone = iclab.evaluate(MIXED, "bayes", **options)
    assert row["components"] == alone.components
    assert row["bayes_error"] == pytest.approx(alone.icl_error)
    assert row["mix"] == row["test_mix"] == "noise_var=0.1,1.0"


def test_one_fit_on_a_mixture_serves_every_pinned_test(tmp_path):
    options = {"repeats": 2, "out": tmp_path, "keep_models": True}
    mixed = iclab.sweep(MIXED, methods="simulate", by_component=True, **options)
    pinned = iclab.sweep(MIXED, {"test_noise_var": [0.1, 1]}, "simulate", **options)
    other = MIXED.replace(test_mix={"noise_var": [2, 3]})
    iclab.sweep(other, methods="simulate", **options)
    assert len(list((tmp_path / "models").iterdir())) == 1
    assert mixed["icl_error"][0] == pytest.approx(pinned["icl_error"].mean())
    sampled = [component["icl_error"] for component in mixed["components"][0]]
    # Each is the mean of 12,500 squared errors, which gives it to about 2%.
    assert sampled == pytest.approx(list(pinned["icl_error"]), rel=0.1)


@pytest.mark.parametrize(
    ("experiment", "key", "values"),
    [
        (MIXED, "noise_var", [1]),
        (LENGTHS, "kernel.length", [1]),
        (LENGTHS, "kernel", ["ar1:0.5"]),
        (SMALL.replace(mix={"alpha": [1, 2]}), "context_length", [3]),
        (SMALL.replace(test_mix={"noise_var": [1, 2]}), "test_noise_var", [1]),
    ],
)
def test_a_mixed_key_cannot_be_varied(experiment, key, values):
    with pytest.raises(InputError, match=f"^{key} is varied, and --"):
        iclab.sweep(experiment, {key: values}, "zero")


def test_a_varied_parameter_pins_only_itself():
    (pinned,) = cells(LENGTHS, {"test_kernel.length": [2]})
    expected = LENGTHS.replace(test_kernel="exponential:2@0.5+independent@0.5")
    assert pinned.experiment == expected

    kernel = "exponential:1@0.25+independent@0.75"
    expected = SMALL.replace(kernel=kernel, mix={"kernel.length": [1, 4]})
    for key in ("kernel.weight", "test_kernel.weight"):
        (cell,) = cells(LENGTHS, {key: [0.25]})
        assert cell.experiment.test == expected.test
    assert cell.experiment.train == LENGTHS.train

    covariances = SMALL.replace(mix={"task_cov": "linear,spike:1"})
    (cell,) = cells(covariances, {"task_cov.scale": [2]})
    assert cell.experiment == SMALL.replace(mix={"task_cov": "linear@2,spike:1@2"})


def test_a_mixed_cell_travels_whole():
    (cell,) = cells(MIXED.replace(test_mix={"task": "linear,relu"}), {})
    assert pickle.loads(pickle.dumps(cell)).experiment == cell.experiment


def test_a_folder_tells_mixtures_and_rotations_apart(tmp_path):
    experiments = [
        MIXED,
        SMALL.replace(mix={"noise_var": [0.1, 2]}),
        SMALL.replace(mix={"noise_var+weight": "0.1/1,2/3"}),
        SMALL,
        SMALL.replace(rotation="random"),
    ]
    for reused in (0, 1):
        for experiment in experiments:
            table = iclab.sweep(experiment, methods="zero", out=tmp_path, **QUICK)
            assert table.attrs["reused"] == reused
    table = iclab.load_sweep(tmp_path)
    assert len(table[table.attrs["varied"]].drop_duplicates()) == len(experiments)
    assert (table["mix"] == "none").sum() == 2


def test_a_change_in_a_users_family_within_a_mixture_is_noticed(tmp_path, monkeypatch):
    experiment = SMALL.replace(mix={"task": ["linear", Amplified()]})

    def swept():
        return iclab.sweep(experiment, methods="zero", out=tmp_path, **QUICK)

    before = swept()
    assert swept().attrs["reused"] == 1
    monkeypatch.setitem(GAIN, "value", 10.0)
    assert swept()["icl_error"][0] > 10 * before["icl_error"][0]


def test_mixed_sizes_are_listed_and_reach_a_users_predictor(cli, tmp_path):
    experiment = Experiment(alpha=2, mix={"dim": [2, 4]})
    methods = {"last": lambda x, y, x_query: y[:, -1]}
    options = {"by_component": True, "out": tmp_path, **QUICK}
    row = iclab.sweep(experiment, methods=methods, **options).iloc[0]
    assert [component["dim"] for component in row["components"]] == [2, 4]
    assert "dim=mixed" in cli(f"collect {tmp_path} --plot {tmp_path}/dim.png").out
    with pytest.raises(InputError, match="one length"):
        iclab.sweep(experiment, methods="zero", by_position=True)


def test_components_are_printed_drawn_and_exported(cli, tmp_path):
    line = "sweep --dim 3 --mix noise_var=0.1,1 --method zero --by-component"
    line += f" --test-prompts 100 --out {tmp_path}/out --export {tmp_path}/rows.csv"
    printed = cli(f"{line} --plot {tmp_path}/c.png --x test_noise_var").out
    assert "mix: noise_var=0.1,1.0" in printed
    assert "method  test_noise_var  weight  prompts" in printed
    table = iclab.load_sweep(tmp_path / "out")
    components = table["components"][0]
    assert json.loads(pd.read_csv(tmp_path / "rows.csv")["components"][0]) == components
    drawn = iclab.plot_sweep(table).axes[0].lines[0].get_xydata().tolist()
    assert drawn == [[row["noise_var"], row["icl_error"]] for row in components]


def test_a_mixture_has_no_control():
    with pytest.raises(InputError, match="a mixture has no single one"):
        iclab.sweep(LENGTHS, methods="zero", control=True)


def test_a_commands_mix_joins_that_of_a_saved_model(cli, tmp_path):
    run = tmp_path / "run"
    iclab.train(MIXED, "linear", steps=2, seeds=1, test_prompts=20, out=run)
    flags = "--json --by-component --test-prompts 100 --mix task=linear,relu"
    scored = cli(f"evaluate {flags} --predictor", run).json
    (swept,) = cli(f"sweep {flags} --method", run).json
    for result in (scored, swept):
        keys = {(each["noise_var"], each["task"]) for each in result["components"]}
        assert keys == {(0.1, "linear"), (0.1, "relu"), (1, "linear"), (1, "relu")}

    pinned = cli(f"evaluate {flags} --noise-var 2 --predictor", run).json
    assert len(pinned["components"]) == 2


def test_rows_of_one_test_share_its_most_precise_floor():
    table = iclab.sweep(MIXED, {}, ["linear", "zero"], steps=2, seeds=1, **QUICK)
    assert table["bayes_error"].nunique() == 1
    # The network's own 200 prompts would have a standard error of about a tenth.
    assert (table["bayes_stderr"] < 0.02 * table["bayes_error"]).all()
    gap = table["icl_error"].diff().iloc[1]
    assert table["excess_error"].diff().iloc[1] == pytest.approx(gap)
