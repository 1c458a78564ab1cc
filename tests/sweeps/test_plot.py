"""A sweep's rows and their picture, however they are reached."""

import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import iclab
from iclab import Experiment, InputError, load_sweep, plot_sweep
from iclab._sweeps import jobs

SMALL = Experiment(dim=4, kernel="exponential:1", query="correlated")
QUICK = {"repeats": 2, "test_prompts": 50}


def sweep(experiment, vary=None, methods="finite-size", **options):
    """At these small sizes the default method would simulate, which is slow."""
    return iclab.sweep(experiment, vary, methods, **options)


def curves(axes):
    return [each.lines[0].get_xydata().tolist() for each in axes.containers]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_the_plot_has_lines_for_theory_and_bars_for_simulation(tmp_path):
    table = sweep(
        SMALL,
        {"kernel.length": [0, 1, 2]},
        ["asymptotic", "finite-size", "simulate"],
        repeats=3,
    )
    (axes,) = iclab.plot_sweep(table, tmp_path / "a.pdf").axes
    assert [
        (each.lines[0].get_linestyle(), each.has_yerr) for each in axes.containers
    ] == [
        ("--", False),
        ("-", False),
        ("None", True),
    ]
    assert list(axes.containers[2].lines[0].get_ydata()) == list(
        table["icl_error"][2::3]
    )
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_a_geometric_axis_is_logarithmic_with_plain_numbers():
    (axes,) = iclab.plot_sweep(sweep(SMALL, {"alpha": [2, 4, 12, 48]})).axes
    assert axes.get_xscale() == "log"
    assert {"2", "5", "10", "20"} <= {
        label.get_text() for label in axes.get_xticklabels()
    }
    assert not any(label.get_text() for label in axes.get_xticklabels(minor=True))


def test_a_row_has_only_its_own_settings(cli, tmp_path):
    line = "sweep --json --dim 4 --vary ridge=0,0.1,1 --test-prompts 50"
    line += " --method finite-size --method bayes-ridge"
    tables = [cli(line, "--out", tmp_path).json, cli("collect --json", tmp_path).json]
    for rows in tables:
        found = sorted((row["method"], row.get("ridge", "none")) for row in rows)
        assert found == [
            ("bayes-ridge", "none"),
            ("finite-size", 0),
            ("finite-size", 0.1),
            ("finite-size", 1),
        ]
    (axes,) = plot_sweep(load_sweep(tmp_path)).axes
    assert curves(axes) == [
        [[row["ridge"], row["icl_error"]] for row in tables[0] if "ridge" in row]
    ]
    assert (
        list(axes.lines[-1].get_ydata()) == [tables[0][1]["icl_error"]] * 2
    )  # a level line


def test_errors_by_position_are_drawn_against_it():
    table = sweep(
        SMALL,
        {"kappa": [1, 2]},
        ["finite-size", "least-squares"],
        by_position=True,
        test_prompts=50,
    )
    figure = plot_sweep(table)
    assert figure.axes[0].get_xlabel() == "context tokens seen"
    assert curves(figure.axes[0])[0] == list(
        map(list, enumerate(table["position_errors"][1]))
    )
    assert plot_sweep(table, x="kappa").axes[0].get_xlabel() == "task diversity κ"


@pytest.mark.parametrize(
    "vary",
    [
        {
            "query": ["independent", "correlated"],
            "kernel": ["exponential:10", "exponential:2", "ar1:0.5"],
        },
        {"repeats": [3, 2], "test_prompts": [20, 10], "alpha": [1, 1.01, 2, 3]},
        {"dim+kappa": "4/1,3/2,5/3", "ridge": [1, 0]},
    ],
)
def test_a_folder_draws_as_its_sweep_did(tmp_path, vary):
    table = sweep(
        SMALL, vary, ["zero", "simulate", "finite-size"], **QUICK, out=tmp_path
    )
    first, second = plot_sweep(table), plot_sweep(load_sweep(tmp_path))
    assert curves(first.axes[0]) == curves(second.axes[0])
    assert legend(first) == legend(second)


def test_sweeps_that_share_a_folder_keep_their_own_curves(tmp_path):
    tables = [
        sweep(Experiment(dim=dim), {"kappa": [1, 2, 3]}, out=tmp_path) for dim in (4, 8)
    ]
    sweep(Experiment(dim=4), {"n_tasks": [4, 16]}, out=tmp_path)
    figure = plot_sweep(load_sweep(tmp_path), x="kappa")
    assert [[x for x, _ in curve] for curve in curves(figure.axes[0])] == [
        [1, 2, 3, 4],
        [1, 2, 3],
    ]
    assert (
        legend(figure)
        == legend(plot_sweep(pd.concat(tables)))
        == ["d = 4", "d = 8", "finite-size (converged)"]
    )


def test_a_result_can_be_the_axis_and_places_the_other_methods_too():
    table = sweep(
        SMALL,
        {"kernel.length": [0, 1, 3], "kappa": [1, 5]},
        ["finite-size", "simulate"],
        repeats=2,
    )
    figure = plot_sweep(table, x="effective_length")
    assert legend(figure) == [
        "κ = 1",
        "κ = 5",
        "finite-size (converged)",
        "simulate (converged)",
    ]
    rows = table[table["kappa"] == 1]
    lengths = rows["effective_length"][::2]
    assert curves(figure.axes[0])[:2] == [
        np.c_[lengths, rows["icl_error"][i::2]].tolist() for i in (0, 1)
    ]
    with pytest.warns(iclab.SweepWarning, match="leaves out simulate"):
        assert (
            legend(plot_sweep(table, y="query_gain"))[-1] == "finite-size (converged)"
        )
    with pytest.raises(InputError, match="several values"):
        plot_sweep(table, x="warnings")


@pytest.mark.parametrize(
    ("column", "label"),
    [
        ("test_noise_var", "test noise variance ρ′"),
        ("test_task_cov.power", "test power of the task covariance"),
        ("gpt.learning_rate", "learning rate of gpt"),
        ("idg_stderr", "IDG standard error"),
        ("cost in $", r"cost in \$"),
    ],
)
def test_an_axis_is_labelled_in_words(column, label):
    table = pd.DataFrame({"method": "finite-size", column: [1, 2], "icl_error": [3, 4]})
    assert plot_sweep(table, x=column).axes[0].get_xlabel() == label


def test_infinity_is_the_last_tick():
    (axes,) = plot_sweep(sweep(SMALL, {"kappa": [math.inf, 10, 2]})).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2", "10", "∞"]
    with pytest.raises(InputError, match="no log scale"):
        plot_sweep(sweep(SMALL, {"kappa": [math.inf, 2]}), xscale="log")


def test_labels_have_few_digits_but_stay_distinct():
    figure = plot_sweep(
        sweep(
            SMALL,
            {"ridge": [1 / 3, 0.33334], "noise_var": [1 / 7, 2500], "tau": [2, 3, 4]},
        ),
        panels="noise_var",
        title="All",
    )
    assert legend(figure) == ["λ = 0.33333", "λ = 0.33334", "finite-size (converged)"]
    assert [axes.get_title() for axes in figure.axes] == ["ρ = 0.143", "ρ = 2500"]
    assert figure.get_suptitle() == "All"


def test_panels_each_hold_what_does_not_depend_on_their_setting():
    table = sweep(
        SMALL,
        {"ridge": [0, 1], "alpha": [1, 2, 3]},
        ["finite-size", "one-step"],
        test_prompts=50,
    )
    mine = Figure().subplots(1, 2)
    assert (
        plot_sweep(table, panels="ridge", ax=mine, ylim=(0, 2), xlabel="α")
        is mine[0].figure
    )
    assert [
        (axes.get_title(), axes.get_ylim(), axes.get_xlabel()) for axes in mine
    ] == [(f"λ = {ridge}", (0, 2), "α") for ridge in (0, 1)]
    (theory, baseline), (other_theory, same_baseline) = map(curves, mine)
    assert theory != other_theory
    assert baseline == same_baseline


def test_a_heat_map_has_each_error_in_its_tile():
    table = sweep(
        SMALL, {"kappa": [5, 1], "alpha": [1, 2, 3]}, ["asymptotic", "finite-size"]
    )
    figure = plot_sweep(table, heatmap="kappa", clim=(0, None))
    for axes, method in zip(figure.axes, ("asymptotic", "finite-size"), strict=False):
        wanted = table[table["method"] == method].pivot(
            index="kappa", columns="alpha", values="icl_error"
        )
        assert (axes.get_title(), axes.get_xlabel(), figure.axes[0].get_ylabel()) == (
            f"{method} (converged)",
            "context length per dimension α",
            "task diversity κ",
        )
        np.testing.assert_array_equal(axes.collections[0].get_array(), wanted)
        assert axes.collections[0].get_clim() == (0, table["icl_error"].max())


def test_every_method_looks_different_in_the_legend():
    names = [
        "asymptotic",
        "theory",
        "finite-size",
        "simulate",
        "linear",
        "softmax",
        "gpt",
        "zero",
        "one-step",
        "nearest",
    ]
    rows = [
        {"method": name, "alpha": a, "kappa": k, "icl_error": 1}
        for name in names
        for a in (1, 2)
        for k in (1, 2)
    ]
    figure = plot_sweep(pd.DataFrame(rows), x="alpha")
    handles = figure.legends[0].legend_handles[2:]
    assert sorted(legend(figure)) == sorted(["κ = 1", "κ = 2", *names])
    assert len(
        {(handle.get_linestyle(), handle.get_marker()) for handle in handles}
    ) == len(names)


def test_too_many_curves_are_refused_before_the_work(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "run_job", pytest.fail)
    line = (
        "sweep --vary kappa=1,2 --vary tau=2:19:1 --vary alpha=1:17:1 --x kappa --plot"
    )
    assert cli(line, tmp_path / "a.png").refused("306 curves")
