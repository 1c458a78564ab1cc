import math
from functools import partial

import numpy as np
import pytest
from papers import alignment_paper, at_effective_ridge, correlation_paper, tr
from support import matrix_root, random_covariance

from iclab import (
    Experiment,
    InputError,
    PromptDistribution,
    ReducedModel,
    asymptotics,
    theory,
)

limit = partial(theory, finite_size=False, formula_only=True)
BOTH_SIDES = [(4, 0), (0.5, 0), (1, 0.05), (0.25, 0.3), (3, 1)]
CORRELATED = {"kernel": "exponential:10", "query": "correlated"}


@pytest.mark.parametrize(
    ("flags", "icl", "idg", "gain"),
    [
        ("", 0.2896659405, 0.2775913218, 0),
        (
            "--kernel ar1:-0.8 --query correlated",
            0.5646106497,
            0.5455354276,
            0.1669107093,
        ),
        (
            "--kappa inf --kernel exponential:3 --query correlated",
            0.4965328421,
            0.4965328421,
            0.09751998167,
        ),
        (
            "--dim 64 --kappa 0.5 --tau 0.5 --ridge 0.3 --task-cov powerlaw:0.5 "
            "--kernel exponential:1.5 --query correlated --test-noise-var 0.2",
            0.9852594579,
            0.3986606828,
            0.04961383829,
        ),
        (
            "--dim 64 --test-kernel exponential:4 --test-query correlated",
            0.9200746624,
            0.2775913218,
            -0.112834925,
        ),
        (
            "--dim 64 --kappa 2 --feature-cov linear --task-cov powerlaw:0.5 "
            "--kernel exponential:2 --query correlated",
            0.4793465863,
            0.3983841557,
            0.04544470059,
        ),
    ],
)
def test_values_from_a_separate_implementation(cli, flags, icl, idg, gain):
    found = cli(f"theory --formula-only --no-finite-size --json {flags}").json
    assert [
        found["icl_error"],
        found["idg_error"],
        found["query_gain"],
    ] == pytest.approx([icl, idg, gain], abs=1e-7)


@pytest.mark.parametrize(("tau", "ridge"), BOTH_SIDES)
@pytest.mark.parametrize("kappa", [0.5, 3])
def test_it_reduces_to_the_alignment_paper(tau, ridge, kappa):
    train, test = 1.5 * random_covariance(6, 1), 0.7 * random_covariance(6, 2, rank=2)
    ratios = {"alpha": 2, "test_alpha": 5, "kappa": kappa, "tau": tau}
    found = limit(
        Experiment(dim=6, task_cov=train, test_task_cov=test, noise_var=0.1, **ratios),
        ridge=ridge,
    )
    expected = alignment_paper(train, test, **ratios, rho=0.1, ridge=ridge)
    assert (
        found.scalar_error,
        found.alignment_error,
        found.idg_error,
    ) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(("tau", "ridge"), BOTH_SIDES)
def test_it_reduces_to_the_correlation_paper(tau, ridge):
    found = limit(
        Experiment(kappa=2, tau=tau, noise_var=0.1, **CORRELATED), ridge=ridge
    )
    expected = correlation_paper(4, 2, tau, 0.1, ridge, found.k0, found.k1, found.k2)
    assert found.icl_error == pytest.approx(expected, rel=1e-7)


def test_the_published_curve_follows_the_corrected_formula_not_the_printed_one():
    found = limit(Experiment(**CORRELATED))
    assert found.icl_error == pytest.approx(
        0.64182, abs=1e-4
    )  # the correlation paper's Figure 1
    printed = correlation_paper(
        4, 10, 4, 0.01, 0, found.k0, found.k1, found.k2, as_printed=True
    )
    assert printed == pytest.approx(0.789, abs=1e-3)


def test_correlated_tokens_act_as_fewer_independent_ones():
    found = limit(
        Experiment(kernel="ar1:0.8", task_cov=np.linspace(1, 3, 32), noise_var=0.5)
    )
    plain = Experiment(task_cov=np.linspace(1, 3, 32), noise_var=0.5)
    assert asymptotics.curve(
        plain, alpha=found.effective_length / 32
    ).asymptotic_icl_error == pytest.approx(found.icl_error)
    assert limit(
        found.experiment.replace(kernel="ar1:-0.8")
    ).icl_error == pytest.approx(found.icl_error)


def test_a_shared_feature_covariance_is_absorbed_into_the_tasks():
    features, tasks = random_covariance(8, 1), random_covariance(8, 2)
    absorbed = matrix_root(features) @ tasks @ matrix_root(features)
    found = limit(Experiment(dim=8, feature_cov=features, task_cov=tasks))
    assert found.icl_error == pytest.approx(
        limit(Experiment(dim=8, task_cov=absorbed)).icl_error
    )


def test_it_refuses_labels_that_are_all_zero():
    with pytest.raises(InputError, match="every training label is 0"):
        limit(Experiment(dim=2, task_cov=[0, 0], noise_var=0))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"kernel": "exponential:100"}, "concentration ratio of the training and test"),
        ({"test_kernel": "constant:0.5"}, "concentration ratio of the test"),
        ({"n_tasks": 7}, "7 tasks"),
        ({"task_cov": "lowrank:8"}, "few directions"),
        ({"test_task_cov": "spike:1", "kappa": 1}, "test tasks span few directions"),
        ({"tau": 1.25}, "interpolation peak"),
        ({"tau": 1}, "diverges"),
    ],
)
def test_it_warns_where_it_is_poor(settings, reason):
    (warning,) = limit(Experiment(**settings)).warnings
    assert reason in warning


def test_it_does_not_warn_where_it_is_good():
    assert not limit(Experiment(**CORRELATED)).warnings
    assert not limit(Experiment(tau=1), ridge=0.1).warnings


def test_curves_equal_single_points():
    base = Experiment(task_cov="powerlaw:0.5", test_task_cov="linear", **CORRELATED)
    kappas, taus, ridges = (
        np.array([0.25, 2, math.inf]),
        np.array([0.5, 1, 2]),
        np.array([0, 0.1]),
    )
    curve = asymptotics.curve(
        base,
        kappa=kappas[:, None, None],
        tau=taus[:, None],
        ridge=ridges,
        finite_size=False,
    )
    for i, j, k in np.ndindex(3, 3, 2):
        point = limit(base.replace(kappa=kappas[i], tau=taus[j]), ridge=ridges[k])
        assert (curve.icl_error[i, j, k], curve.idg_error[i, j, k]) == pytest.approx(
            (point.icl_error, point.idg_error)
        )
    with pytest.raises(InputError, match="do not broadcast"):
        asymptotics.curve(base, kappa=kappas, ridge=ridges)


def test_alignment_measures_equal_their_definitions():
    train, test, centring = (
        random_covariance(6, 1),
        random_covariance(6, 2),
        np.eye(6) - 1 / 6,
    )
    for first, second in [
        (train, test),
        (np.diag(train.diagonal()), test),
        (train, np.diag(test.diagonal())),
    ]:
        experiment = Experiment(dim=6, task_cov=first, test_task_cov=second)
        found, resolvent = (
            asymptotics.alignment(experiment),
            at_effective_ridge(first, 10, 4, 0, 1.01 / 4)[2],
        )
        a, b = centring @ first, centring @ second
        assert found.alignment_error == pytest.approx(limit(experiment).alignment_error)
        assert found.resolvent_trace == pytest.approx(tr(second @ resolvent))
        assert found.inverse_trace == pytest.approx(tr(second @ np.linalg.inv(first)))
        assert found.cka == pytest.approx(tr(a @ b) / math.sqrt(tr(a @ a) * tr(b @ b)))


def test_an_unseen_direction_makes_the_inverse_trace_infinite():
    found = asymptotics.alignment(
        Experiment(task_cov="lowrank:16", test_task_cov="isotropic")
    )
    assert found.inverse_trace == math.inf
    assert "infinite" in found.warnings[0]


def lemma_gap(lemma, dim, kernel, scale):
    rng = np.random.default_rng(0)
    weights = scale * (
        np.eye(dim, dim + 1) + rng.standard_normal((dim, dim + 1)) / (2 * dim**0.5)
    )
    prompts = PromptDistribution(
        dim=dim, alpha=1, kernel=kernel, query="correlated", task_cov="linear"
    )
    return abs(lemma(weights, prompts) / ReducedModel(weights).risk(prompts) - 1)


def test_each_lemma_is_the_limit_of_the_exact_risk_in_its_regime():
    weak = [
        lemma_gap(asymptotics.lemma1, dim, "exponential:2", 0.3) for dim in (32, 512)
    ]
    strong = [
        lemma_gap(asymptotics.lemma2, dim, f"exponential:{dim}", 1 / dim)
        for dim in (32, 512)
    ]
    for small, large in (weak, strong):  # the gaps are of order 1/d
        assert large < small / 8
    assert lemma_gap(asymptotics.lemma2, 512, "exponential:2", 0.3) > 10 * weak[1]
