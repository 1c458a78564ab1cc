import math
from functools import partial

import dense_theory
import numpy as np
import pytest
from support import matrix_root, random_correlation, random_covariance

from iclab import (
    Experiment,
    InputError,
    ReducedModel,
    asymptotics,
    simulate,
    tasks,
    theory,
)
from iclab._theory.algebra import DiagonalAlgebra
from iclab._theory.attention import problem_of
from iclab._theory.contexts import ContextNumbers
from iclab._theory.labels import Labels

formula = partial(theory, formula_only=True)
limit = partial(formula, finite_size=False)
BASE = Experiment(
    dim=6,
    alpha=2,
    kappa=1.5,
    noise_var=0.3,
    kernel="ar1:0.6",
    query="correlated",
    task_cov="linear",
)
DENSE = {"feature_cov": random_covariance(6, 1), "task_cov": random_covariance(6, 2)}
SINGULAR = random_covariance(6, 3, rank=4)


@pytest.mark.parametrize(
    ("flags", "icl", "idg"),
    [
        (
            "--kernel exponential:4 --noise-kernel exponential:4 --noise-var 0.5 "
            "--query correlated",
            1.15148886,
            1.13178448,
        ),
        ("--task sign", 0.751637446, 0.733844933),
        (
            "--feature-cov lowrank:16 --test-feature-cov isotropic --tau 0.5",
            0.708165783,
            0.243040055,
        ),
        (
            "--feature-cov linear --test-feature-cov powerlaw:0.3 "
            "--task-cov powerlaw:0.6 --task relu --kernel exponential:2 "
            "--noise-kernel exponential:3 --noise-var 0.2 --kappa 2 --ridge 0.05 "
            "--test-alpha 2 --query correlated",
            1.66734796,
            1.21790067,
        ),
    ],
)
def test_values_from_a_separate_implementation(cli, flags, icl, idg):
    found = cli(f"theory --formula-only --no-finite-size --json {flags}").json
    assert (found["icl_error"], found["idg_error"]) == pytest.approx(
        (icl, idg), abs=1e-7
    )


@pytest.mark.parametrize(("tau", "ridge"), [(3, 0), (0.25, 0), (1, 0.2)])
@pytest.mark.parametrize(
    ("settings", "commutes"),
    [
        (
            {
                "noise_kernel": "ar1:-0.5",
                "test_noise_kernel": "powerlaw:1",
                "task": "relu",
                "test_task": "sign",
            },
            True,
        ),
        (
            {
                "noise_kernel": random_correlation(13),
                "test_kernel": random_correlation(13, 1),
            },
            True,
        ),
        (
            {
                "feature_cov": "isotropic@9",
                "task_cov": DENSE["task_cov"],
                "test_feature_cov": "isotropic@2",
            },
            True,
        ),
        (
            {
                "feature_cov": "powerlaw:2",
                "test_feature_cov": "linear",
                "test_task_cov": DENSE["task_cov"],
            },
            True,
        ),
        (
            {
                "feature_cov": "lowrank:4",
                "test_feature_cov": "isotropic",
                "kappa": math.inf,
            },
            True,
        ),
        ({"feature_cov": SINGULAR, "task_cov": "isotropic", "task": "sign"}, True),
        (
            DENSE
            | {
                "test_feature_cov": SINGULAR,
                "test_task_cov": "spike:2",
                "test_alpha": 5,
            },
            False,
        ),
        (
            {
                "feature_cov": SINGULAR,
                "test_feature_cov": "linear",
                "task_cov": "lowrank:2",
                "kappa": 0.5,
            },
            False,
        ),
        ({"test_feature_cov": SINGULAR}, False),
    ],
)
def test_every_path_equals_the_literal_formula(settings, commutes, tau, ridge):
    experiment = BASE.replace(**settings, tau=tau)
    found = limit(experiment, ridge=ridge)
    assert (found.icl_error, found.idg_error) == pytest.approx(
        dense_theory.attention(experiment, ridge), rel=1e-8
    )
    assert found.scalar_error + found.alignment_error == pytest.approx(found.icl_error)
    assert (
        isinstance(problem_of(experiment, ridge).geometry.algebra, DiagonalAlgebra)
        == commutes
    )


@pytest.mark.parametrize(
    "features", ["linear", random_covariance(40, 1)], ids=["diagonal", "dense"]
)
def test_interpolated_levels_equal_one_for_each_row(features):
    experiment = BASE.replace(
        dim=40, feature_cov=features, test_feature_cov="powerlaw:0.5"
    )
    assert len(problem_of(experiment, 0.1).geometry.level_shares) < 20
    found = limit(experiment, ridge=0.1)
    assert (found.icl_error, found.idg_error) == pytest.approx(
        dense_theory.attention(experiment, 0.1), rel=1e-8
    )


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_endless_prompts_are_the_limit(ridge):
    endless, many = (
        limit(BASE.replace(**DENSE, tau=tau), ridge=ridge) for tau in (math.inf, 1e10)
    )
    assert (endless.icl_error, endless.idg_error) == pytest.approx(
        (many.icl_error, many.idg_error), rel=1e-8
    )


def test_singular_features_move_the_peak():
    found = limit(Experiment(feature_cov="lowrank:16", tau=0.25))
    assert found.icl_error == math.inf
    assert "diverges at τ = 0.25" in found.warnings[0]
    assert not limit(Experiment(feature_cov="lowrank:16", tau=1)).warnings


@pytest.mark.parametrize(
    ("function", "known"),
    [
        (lambda u: math.sqrt(2) * np.maximum(u, 0), "relu"),
        (np.sign, "sign"),
        (lambda u: u, "linear"),
    ],
)
def test_any_link_equals_its_closed_form(function, known):
    experiment = BASE.replace(task_cov="linear@3", kernel="ar1:-0.9")
    own, closed = (
        limit(experiment.replace(task=task))
        for task in (tasks.SingleIndex(function), known)
    )
    assert own.icl_error == pytest.approx(closed.icl_error, rel=1e-5)


def test_a_link_with_no_linear_part_cannot_be_learnt():
    squared = Experiment(task=tasks.SingleIndex(np.square), noise_var=0)
    assert limit(squared.replace(tau=math.inf)).icl_error == pytest.approx(3)  # E u⁴
    assert limit(squared).icl_error == pytest.approx(3 * 4 / 3)  # times τ/(τ − 1)


def test_noise_costs_nothing_until_tokens_are_correlated_too_and_helps_if_it_opposes():
    def length(kernel, noise_kernel):
        return limit(
            Experiment(kernel=kernel, noise_kernel=noise_kernel, noise_var=1)
        ).effective_length

    assert length("independent", "ar1:0.7") == pytest.approx(128)
    assert (
        length("ar1:0.7", "ar1:0.7")
        < length("ar1:0.7", "independent")
        < length("ar1:0.7", "ar1:-0.7")
    )


@pytest.mark.parametrize(
    ("task", "expected"), [("relu", [2, 3, 2.5, 2.5]), ("sign", [0, -1, 0, 0])]
)
def test_a_links_fluctuations_are_exact_for_independent_tokens(task, expected):
    """From E s⁴ = 3 and |sign| = 1."""
    found = ContextNumbers.of(
        Labels.of(Experiment(task=task, noise_var=0).train, 1.0), 32
    )
    assert [found.y1, found.y2, found.y3, found.y4] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("task", ["relu", "sign", "logistic:3"])
@pytest.mark.parametrize(
    ("kernel", "allowed"), [("constant:0.3", 0), ("ar1:0.7", 0.2), ("ar1:-0.7", 0.2)]
)
def test_a_links_fluctuations_are_those_of_sampled_labels(task, kernel, allowed):
    """They are exact for a constant kernel, which stands in for the others."""
    prompts = Experiment(
        dim=4, context_length=24, task=task, kernel=kernel, noise_var=0
    ).train
    found, tokens = (
        ContextNumbers.of(Labels.of(prompts, 1.0), 4),
        dense_theory.Described.of(prompts)[0][:-1, :-1],
    )
    index = (
        np.random.default_rng(0).standard_normal((40_000, 24))
        @ np.linalg.cholesky(tokens).T
    )
    labels = prompts.task.link(index)
    if task.startswith("logistic"):
        labels = prompts.task.labels_with_mean(np.random.default_rng(1), labels)
    along, form = (
        each - each.mean()
        for each in (np.vecdot(index, labels), np.vecdot(labels @ tokens, labels))
    )
    expected = [
        found.y2 * found.signal + found.sigma0 * found.alpha,
        2 * found.y3 * found.signal**0.5,
        2 * found.y4,
    ]
    for products, value in zip(
        [along**2, along * form, form**2], expected, strict=True
    ):
        assert abs(
            products.mean() / 24 - value
        ) < allowed * value + 4 * products.std() / (24 * 200)


def test_long_contexts_have_the_traces_of_their_matrices():
    prompts = BASE.replace(context_length=400, noise_kernel="powerlaw:1").train
    labels = Labels.of(prompts, 1.0)
    tokens, rest = (each[:-1, :-1] for each in dense_theory.Described.of(prompts)[:2])
    product, found = tokens @ (tokens + rest), ContextNumbers.of(labels, 6)
    expected = np.trace(tokens @ product) / 400, np.trace(product @ product) / 400
    assert (found.y3, found.y4) == pytest.approx(
        expected, rel=0.02
    )  # from the nearest circulants


@pytest.mark.parametrize(
    ("settings", "ridge"),
    [
        (
            {
                "kernel": "ar1:0.6",
                "noise_kernel": "ar1:0.8",
                "noise_var": 1,
                "query": "correlated",
            },
            0,
        ),
        ({"task": "relu", "kernel": "ar1:0.6", "query": "correlated"}, 0),
        (
            {
                "feature_cov": "linear",
                "test_feature_cov": "powerlaw:0.3",
                "task_cov": "linear",
            },
            0.05,
        ),
    ],
)
def test_the_gap_to_simulation_shrinks_as_d_grows(settings, ridge):
    def gap(dim, repeats):
        experiment = Experiment(dim=dim, alpha=2, kappa=2, tau=2, **settings)
        simulated = simulate(experiment, ridge=ridge, repeats=repeats)
        return simulated.icl_error - limit(
            experiment, ridge=ridge
        ).icl_error, simulated.icl_stderr

    (small, small_stderr), (large, large_stderr) = gap(6, 100), gap(24, 20)
    # A gap of order 1/d would fall to a quarter.
    assert small / 2 - abs(large) > 3 * math.hypot(small_stderr / 2, large_stderr)


def test_lemma1_takes_correlated_noise():
    def gap(dim):
        prompts = BASE.replace(dim=dim, noise_kernel="ar1:0.8", noise_var=2).train
        weights = 0.3 * np.eye(dim, dim + 1)
        return abs(
            asymptotics.lemma1(weights, prompts) - ReducedModel(weights).risk(prompts)
        )

    assert gap(256) < gap(16) / 8


def test_a_list_of_experiments_is_an_axis():
    experiments = [
        BASE.replace(feature_cov="linear", **changes)
        for changes in (
            {},
            {"noise_kernel": "ar1:0.9"},
            {"task": "sign", "alpha": 7},
            {"tau": 1, "kernel": "ar1:0.1"},
        )
    ]
    for finite_size in (False, True):
        curve = asymptotics.curve(
            experiments, ridge=[[0.05], [1]], finite_size=finite_size
        )
        for (i, j), error in np.ndenumerate(curve.icl_error):
            point = formula(experiments[j], ridge=[0.05, 1][i], finite_size=finite_size)
            assert (error, curve.effective_length[i, j]) == pytest.approx(
                (point.icl_error, point.effective_length)
            )
            assert {
                code for code, mask in curve.warning_masks.items() if mask[i, j]
            } == {w.code for w in point.warnings}
    assert list(curve.to_frame()["ridge"]) == 4 * [0.05] + 4 * [1]
    with pytest.raises(InputError, match="must share task_cov"):
        asymptotics.curve([BASE, BASE.replace(task_cov="isotropic")])


def test_the_alignment_measures_see_tasks_through_the_features():
    root = matrix_root(DENSE["feature_cov"])
    experiment = BASE.replace(**DENSE, test_task_cov="linear")
    absorbed = BASE.replace(
        task_cov=root @ DENSE["task_cov"] @ root,
        test_task_cov=root * np.arange(6, 0, -1) / 3.5 @ root,
    )
    found, expected = (
        asymptotics.alignment(each).to_dict() for each in (experiment, absorbed)
    )
    for name in ("alignment_error", "resolvent_trace", "inverse_trace", "cka"):
        assert found[name] == pytest.approx(expected[name])
    assert (
        asymptotics.alignment(experiment, ridge=1).alignment_error
        == limit(experiment, ridge=1).alignment_error
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--task sparse:3",
        "--test-task quadratic",
        "--tokens uniform",
        "--noise student:5",
        "--task-drift ar1:0.9",
        "--query repeated",
    ],
)
def test_it_refuses_what_it_does_not_understand(cli, flags):
    for command in (
        "theory",
        "theory --no-finite-size",
        "design ridge",
        "design spectrum",
        "design length --target-error 1",
    ):
        assert cli(f"{command} {flags}").refused(flags, "iclab simulate")


def test_other_refusals():
    with pytest.raises(InputError, match="every training token is 0"):
        limit(Experiment(dim=2, feature_cov=[0, 0]))
    with pytest.raises(InputError, match="grows so fast"):
        limit(Experiment(task=tasks.SingleIndex(lambda u: np.exp(u * u / 2))))
    with pytest.raises(InputError, match="over its limit"):
        limit(Experiment(dim=10**6, alpha=1, feature_cov="linear"), ridge=1)
    with pytest.raises(InputError, match="lemma2 does not cover --noise-kernel"):
        asymptotics.lemma2(np.eye(6, 7), BASE.replace(noise_kernel="ar1:0.5").train)
    for function in (asymptotics.curve, asymptotics.alignment):
        with pytest.raises(InputError, match="does not cover --tokens"):
            function(Experiment(tokens="uniform"))
