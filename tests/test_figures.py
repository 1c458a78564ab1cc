"""Every figure's cells are valid at both sizes, and its code draws a miniature."""

import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import iclab
from iclab._figures import calibration, plateaus, task_families
from iclab._figures.catalogue import RECIPES, write_figure
from iclab._figures.colours import MIXTURE, MODEL_COLOURS, PROMPT_COLOURS
from iclab._figures.noise_correlation import equivalent_length
from iclab._figures.task_drift import Influence
from iclab._sweeps.grid import plan_grid
from iclab._sweeps.methods import TrainingMethod
from iclab._sweeps.runner import Runner
from iclab.methods import as_method


def miniature(cell):
    """Cheap methods stand in for networks, which are slow and have their own tests."""
    method, options = cell.method, dict(cell.options)
    if isinstance(method, TrainingMethod):
        method = as_method(
            "ridge:1" if {"versus", "by_position"} & options.keys() else "simulate"
        )
        options = {
            name: options[name] for name in method.option_names(()) if name in options
        }
    elif isinstance(getattr(method, "subject", method), Influence):
        method = plan_grid({}, {}, [Influence("ridge:1")], {}).cells[0].method
    sizes = {"repeats": 2} if method.name.startswith("simulate") else {}
    sizes |= (
        {"test_prompts": 3 if cell.name == "boosting" else 50}
        if "test_prompts" in options
        else {}
    )
    return replace(cell, method=method, options=options | sizes)


def drawn(name, folder):
    cells = RECIPES[name].cells(True)
    rows = (
        Runner.checked(None, 1, None, False)
        .run([miniature(cell) for cell in cells])
        .rows
    )
    assert {row["status"] for row in rows} == {"done"}
    png, pdf, csv = write_figure(name, rows, folder, quick=True)
    assert (png.read_bytes()[:4], pdf.read_bytes()[:4]) == (b"\x89PNG", b"%PDF")
    table = pd.read_csv(csv)
    assert set(table["key"]) == {cell.key for cell in cells}
    return table


@pytest.mark.parametrize(
    "name", [name for name in RECIPES if name not in ("plateaus", "pretrained")]
)
def test_each_figure_draws(name, tmp_path):
    drawn(name, tmp_path)


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "pretrained"])
def test_each_method_accepts_its_full_size(name):
    for cell in {cell.name: cell for cell in RECIPES[name].cells(False)}.values():
        # The method `theory` may simulate, and then could not check a simulation.
        assert cell.name.partition(":")[0] != "theory"
        cell.method.check(cell.experiment, **cell.options)


@pytest.mark.parametrize("name", ["linear", "sparse", "network", "tree"])
def test_each_published_recipe_trains_the_first_seed_of_task_families(name):
    file = Path(__file__).parents[1] / f"examples/published/{name}.toml"
    experiment, written = (
        iclab.Experiment.load(file),
        tomllib.loads(file.read_text("utf-8")),
    )
    family = task_families.FAMILIES[written["task"]]
    assert (experiment.dim, experiment.noise_var, experiment.context_length) == (
        20,
        0,
        max(family.published),
    )
    others = {
        key: written[key]
        for key in written.keys() - {*experiment.to_dict(), "select", "test_prompts"}
    }
    assert others == {"model": family.model, **family.training}


def test_the_plateaus_have_the_published_levels(tmp_path):
    levels = plateaus.plateau_losses(iclab.PromptDistribution(**plateaus.SETTINGS))
    assert levels == pytest.approx([1, 0.641, 0.377, 0.210, 0.136], abs=5e-4)
    losses = drawn("plateaus", tmp_path).query("method == 'merged'")["position_loss"]
    assert losses.iloc[-3:].mean() == pytest.approx(
        levels[-1], rel=0.02
    )  # 200,000 prompts give about 0.5%


def test_influence_finds_the_weights_of_a_rule_that_is_linear_in_the_labels():
    weights, experiment = (
        np.array([0.5, -0.25, 0, 2]),
        iclab.Experiment(dim=2, context_length=4),
    )
    found = Influence("own").score(lambda x, y, _: y @ weights, experiment, 20)
    assert found["position_influence"] == pytest.approx(np.abs(weights))


def test_the_figures_of_the_papers_choose_checkpoints_on_fresh_tasks():
    cells = [
        cell
        for name in ("effective-length", "query-gain", "alignment-measures")
        for cell in RECIPES[name].cells(True)
    ]
    assert {cell.identity["settings"].get("select") for cell in cells} == {
        None,
        "fresh",
    }


def test_the_equivalent_length_of_an_error_is_that_of_the_theory():
    limit = partial(iclab.theory, finite_size=False)
    base = iclab.Experiment(dim=16, noise_var=2)
    lengths = [16, 23, 32, 45, 64]
    errors = [
        limit(base.replace(context_length=length)).icl_error for length in lengths
    ]
    white = pd.DataFrame({"context_length": lengths, "icl_error": errors})
    correlated = limit(base.replace(kernel="ar1:0.6", noise_kernel="ar1:0.6"))
    inside, outside = equivalent_length([correlated.icl_error, 0], white)
    assert inside == pytest.approx(correlated.effective_length, rel=0.01)
    assert np.isnan(outside)


def test_the_predicted_calibration_is_that_of_too_small_a_variance():
    errors = {"kernel.length": [0, 4], "icl_error": [0.5, 2], "log_loss": [1.1, 9]}
    whole, shorter = calibration.predicted_scores(pd.DataFrame(errors)).itertuples()
    assert (whole.coverage, whole.log_loss) == pytest.approx((0.9, 1.1))
    claimed = stats.norm(scale=0.5**0.5)
    actual = stats.norm(scale=2**0.5)
    low, high = claimed.interval(0.9)
    assert shorter.coverage == pytest.approx(actual.cdf(high) - actual.cdf(low))
    rise = -actual.expect(claimed.logpdf) - claimed.entropy()
    assert shorter.log_loss == pytest.approx(1.1 + rise)


def test_no_colour_has_two_meanings():
    colours = [*PROMPT_COLOURS.values(), *MODEL_COLOURS.values(), MIXTURE]
    assert len(set(colours)) == len(colours)


def test_the_command_writes_three_files_that_show_the_published_extremes(cli, tmp_path):
    written = cli("figure spectral-power --quick --json --out", tmp_path).json
    assert written == [
        str(tmp_path / f"spectral-power.{ending}") for ending in ("png", "pdf", "csv")
    ]
    table = pd.read_csv(written[2]).query("method == 'asymptotic'")
    assert table["quick"].all()
    errors = table.pivot(index="kappa", columns="task_cov.power", values="icl_error")
    saved = 1 - errors.div(errors[0.9], axis=0)
    assert (saved.min(axis=None), saved.max(axis=None)) == pytest.approx(
        (-0.21, 0.19), abs=0.01
    )
