import math
from functools import partial

import numpy as np
import pytest
from support import random_correlation, random_covariance

from iclab import Experiment, InputError, asymptotics, design, simulate, theory
from iclab._design import estimates
from iclab._design.objective import SpectrumObjective
from iclab._settling.effort import Goal
from iclab._theory.attention import problem_of

limit = partial(theory, finite_size=False)
MIXED = Experiment(
    dim=6,
    kappa=0.5,
    kernel="ar1:0.5",
    query="correlated",
    task_cov="powerlaw:0.7",
    test_alpha=2,
)
CASES = [
    ({}, 0),
    ({"tau": 0.5}, 0),
    ({"tau": 1, "kappa": math.inf}, 0.2),
    ({"task_cov": random_covariance(6)}, 0.1),
    ({"feature_cov": "linear"}, 0),
    ({"task_cov": random_covariance(6), "feature_cov": random_covariance(6, 1)}, 0),
    ({"task_cov": "isotropic", "feature_cov": random_covariance(6, 1, rank=4)}, 0),
    (
        {
            "feature_cov": "powerlaw:1",
            "test_feature_cov": "linear",
            "task": "sign",
            "tau": 0.5,
        },
        0,
    ),
    (
        {
            "feature_cov": "lowrank:4",
            "noise_kernel": "ar1:0.6",
            "noise_var": 0.5,
            "tau": math.inf,
        },
        0.1,
    ),
    ({"test_feature_cov": random_covariance(6, 2), "task": "relu"}, 0),
    ({"task_cov": random_covariance(6), "feature_cov": random_covariance(6, 1)}, 0.1),
]


def objective_and_literal(settings, ridge):
    experiment = MIXED.replace(**settings)
    experiment = experiment.replace(test_task_cov=experiment.train.task_cov)
    objective = SpectrumObjective(experiment, problem_of(experiment, ridge))

    def literal(spectrum):
        return limit(
            experiment.replace(task_cov=objective.covariance(spectrum)), ridge=ridge
        ).icl_error

    return experiment, objective, literal


@pytest.mark.parametrize(("settings", "ridge"), CASES)
def test_the_gradient_equals_finite_differences(settings, ridge):
    _, objective, literal = objective_and_literal(settings, ridge)
    spectrum = 6 * np.random.default_rng(0).dirichlet(np.full(6, 5))
    error, gradient = objective(spectrum)
    assert [error, objective.error(spectrum)] == pytest.approx(2 * [literal(spectrum)])
    steps = 1e-5 * (np.eye(6) - 1 / 6)  # which keep the trace
    differences = [
        (literal(spectrum + step) - literal(spectrum - step)) / 2e-5 for step in steps
    ]
    np.testing.assert_allclose(gradient - gradient.mean(), differences, atol=1e-7)


@pytest.mark.parametrize(("settings", "ridge"), CASES[::2])
def test_no_other_spectrum_beats_the_optimum(settings, ridge):
    experiment, _, literal = objective_and_literal(settings, ridge)
    best = design.spectrum(experiment, ridge=ridge, finite_size=False)
    assert best.converged
    assert best.spectrum.sum() == pytest.approx(6)
    assert best.icl_error <= min(best.baseline_error, best.power_law_error) + 1e-12
    for other in 6 * np.random.default_rng(0).dirichlet(np.full(6, 0.5), 20):
        assert (
            min(literal(other), literal(0.99 * best.spectrum + 0.01 * other))
            >= best.icl_error - 1e-9
        )


@pytest.mark.parametrize(
    "test_cov", ["powerlaw:0.5", random_covariance(24)], ids=["diagonal", "dense"]
)
def test_the_saved_spectrum_gives_the_reported_error(cli, tmp_path, test_cov):
    Experiment(dim=24, kappa=3, test_task_cov=test_cov).save(
        file := tmp_path / "e.toml"
    )
    saved, plot = tmp_path / "c.txt", tmp_path / "c.png"
    found = cli("design spectrum --json", file, "--save", saved, "--plot", plot).json
    assert cli("theory --json", file, "--task-cov", f"file:{saved}").json[
        "icl_error"
    ] == pytest.approx(found["icl_error"])
    assert len(found["spectrum"]) == 24
    assert found["icl_error"] <= min(found["baseline_error"], found["power_law_error"])
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_spectrum_never_replaces_the_experiment_file(cli, tmp_path):
    (file := tmp_path / "e.toml").write_text("dim = 8\n")
    assert cli("design spectrum", file, "--save", file).refused("--save")
    assert file.read_text() == "dim = 8\n"


def test_where_the_theory_is_rough_simulation_chooses_the_spectrum(cli):
    flags = (
        "--json --dim 16 --alpha 1 --kappa 0.25 --task-cov powerlaw:0.9 --repeats 40"
    )
    found = cli(f"design spectrum {flags}").json
    assert (found["source"], found["icl_error"]) == (
        "simulation",
        found["simulated_error"],
    )
    assert found["baseline_error"] == pytest.approx(
        cli(f"simulate {flags}").json["icl_error"]
    )
    stderr = math.hypot(found["simulated_stderr"], found["simulated_baseline_stderr"])
    assert found["baseline_error"] - found["icl_error"] > 3 * stderr
    assert not found["warnings"]


def test_typed_repeats_ask_for_a_simulation_and_a_files_do_not(cli, tmp_path):
    (file := tmp_path / "e.toml").write_text("dim = 16\nrepeats = 3\n")
    assert "simulated_error" not in cli("design spectrum --json", file).json
    found = cli("design spectrum --json --dim 16 --repeats 3").json
    assert (found["source"], found["warning_codes"]) == ("theory", ["gain-unconfirmed"])
    assert cli("design spectrum --json --verify", file).json == found


@pytest.mark.parametrize(
    "settings",
    [
        {"tau": 1.5},
        {"tau": 1},
        {"tau": 0.3},
        {"test_task_cov": "spike:6"},
        {"feature_cov": "powerlaw:1@0.001", "tau": 1},
    ],
)
def test_no_ridge_on_a_fine_grid_is_better(settings):
    experiment = MIXED.replace(**settings)
    best = design.ridge(experiment, finite_size=False)
    errors = asymptotics.curve(
        experiment, ridge=[0, *np.geomspace(1e-14, 1e4, 5000)], finite_size=False
    ).icl_error
    assert errors.min() - 1e-5 < best.icl_error <= errors.min() + 1e-10
    assert best.baseline_error == pytest.approx(errors[0])


@pytest.mark.parametrize(
    "settings", [{"tau": 2}, {"tau": 0.5}, {"tau": math.inf, "kappa": math.inf}]
)
def test_the_ridge_is_the_best_at_the_stated_d(settings):
    best = design.ridge(experiment := Experiment(**settings))
    errors = asymptotics.curve(
        experiment, ridge=[0, *np.geomspace(1e-6, 100, 300)]
    ).icl_error
    assert errors.min() - 1e-4 < best.icl_error <= errors.min() + 1e-10
    assert (best.source, best.icl_error) == (
        "theory",
        pytest.approx(theory(experiment, ridge=best.ridge).icl_error),
    )


def agrees_with_other_training_sets(found, ridge=0):
    again = simulate(found.experiment, ridge=ridge, repeats=200, seed=1)
    return abs(again.icl_error - found.icl_error) < 3 * math.hypot(
        again.icl_stderr, found.icl_stderr
    )


def test_where_the_theory_is_rough_simulation_settles_the_ridge(monkeypatch):
    monkeypatch.setattr(estimates, "_GOAL", Goal(precision=0.03, seconds=0.15))
    best = design.ridge(Experiment(dim=6, tau=2, kernel="exponential:8"))
    assert (best.source, best.warnings) == ("simulation", ())
    assert best.saving > 3 * math.hypot(best.icl_stderr, best.baseline_stderr)
    assert agrees_with_other_training_sets(best, best.ridge)


@pytest.mark.parametrize(
    "settings",
    [
        {"kappa": 4},
        {"kernel": "powerlaw:1", "test_kernel": "independent", "kappa": 4},
        {"task_cov": "isotropic"},
        {
            "noise_kernel": "powerlaw:1",
            "noise_var": 0.5,
            "task": "relu",
            "test_task": "sign",
            "kappa": 4,
        },
        {
            "feature_cov": "linear",
            "tau": 0.5,
            "noise_kernel": "ar1:-0.5",
            "query": "independent",
        },
    ],
)
def test_the_length_is_the_first_that_reaches_the_target(settings):
    experiment = MIXED.replace(**settings)
    errors = np.array(
        [
            limit(experiment.replace(context_length=n, test_context_length=n)).icl_error
            for n in range(1, 80)
        ]
    )
    for target in np.quantile(errors, [0.05, 0.5, 0.9]):
        found = design.length(experiment, target_error=target, finite_size=False)
        assert found.reached
        assert found.context_length == 1 + np.argmax(errors <= target)


@pytest.mark.parametrize(
    ("settings", "target"),
    [
        ({"dim": 16}, 0.3),
        ({"kernel": "powerlaw:1", "query": "correlated"}, 0.4),
        ({"task": "sign", "tau": 8}, 0.5),
    ],
)
def test_the_length_is_the_first_with_room_for_what_the_theory_neglects(
    settings, target
):
    found = design.length(Experiment(**settings), target_error=target)
    shorter = found.experiment.replace(
        context_length=found.context_length - 1,
        test_context_length=found.context_length - 1,
    )
    assert (found.reached, found.source) == (True, "theory")
    assert found.icl_error == pytest.approx(theory(found.experiment).icl_error)
    room = 1 + asymptotics.curve(found.experiment).neglected
    assert (
        found.icl_error * room / 1.001
        <= target
        < theory(shorter).icl_error * room * 1.001
    )


def test_where_the_theory_is_rough_simulation_settles_the_length(monkeypatch):
    monkeypatch.setattr(estimates, "_GOAL", Goal(precision=0.015, seconds=1.5))
    found = design.length(Experiment(dim=4, tau=8), target_error=0.3)
    assert (found.reached, found.source, found.warnings) == (True, "simulation", ())
    assert 0.9 * 0.3 < found.icl_error + 2 * found.icl_stderr <= 0.3
    assert agrees_with_other_training_sets(found)


def test_what_is_too_slow_to_simulate_keeps_the_theorys_warning():
    found = design.length(Experiment(dim=512, n_tasks=3, tau=8), target_error=0.01)
    assert (found.source, found.warnings[-1].code) == ("theory", "rough-correction")


def test_depth_is_a_command(cli):
    found = cli(
        "design depth --json --no-finite-size --target-error 0.05 "
        "--predictor gradient-descent"
    ).json
    assert (
        found
        == design.depth(
            Experiment(),
            target_error=0.05,
            predictor="gradient-descent",
            finite_size=False,
        ).to_dict()
    )


def test_an_unreachable_target_gives_the_best_length_which_need_not_be_the_longest(cli):
    flags = "--json --no-finite-size --kappa 0.25 --noise-var 0.1"
    found = cli(f"design length --target-error 0.01 {flags}").json
    assert not found["reached"]
    assert "no length up to 1,000,000 reaches 0.01" in found["warnings"][0]
    for other in (found["context_length"] + 1, 2 * found["context_length"], 10**6):
        assert (
            cli(f"theory {flags} --context-length {other}").json["icl_error"]
            > found["icl_error"]
        )


def test_a_long_answer_is_exact():
    experiment = Experiment(kernel="exponential:3", query="correlated")
    found = design.length(experiment, target_error=0.02)
    shorter = theory(
        experiment.replace(context_length=found.context_length - 1)
    ).icl_error
    room = 1 + asymptotics.curve(found.experiment).neglected
    assert found.icl_error <= 0.02 / room * (1 + 1e-5)
    assert 0.02 / room * (1 - 1e-5) < shorter


def test_lengths_stop_where_the_kernel_stops_being_valid():
    found = design.length(
        Experiment(context_length=3, kernel="constant:-0.09"),
        target_error=1e-3,
        finite_size=False,
    )
    assert "no length up to 12, beyond which" in found.warnings[0]


def test_refusals(cli):
    assert cli("design length").refused("--target-error")
    assert cli("design length --target-error nan").refused("finite")
    assert cli("design depth").refused("--target-error")
    assert cli("design length --target-error 1 --n-prompts 1056").refused(
        "diverges", "--ridge"
    )
    assert cli("design spectrum --tau 1 --no-finite-size").refused(
        "diverges", "--ridge"
    )
    assert cli("design spectrum --dim 20001").refused("at most 20,000")
    assert cli("design ridge --task tree:2").refused("--task tree:2", "iclab simulate")
    with pytest.raises(InputError, match="one length only"):
        design.length(
            Experiment(context_length=3, kernel=random_correlation(4)), target_error=1
        )
