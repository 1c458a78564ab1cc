"""Each baseline against its definition, and against the closed form of its error."""

import math

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.special import softmax

import iclab
from iclab import Experiment, InputError, baselines
from iclab._support.ridge import ridge_weights

NAMES = [
    "zero",
    "least-squares",
    "bayes-ridge",
    "pool-posterior",
    "one-step",
    "nearest",
    "labels-only",
]
TASK_COV = np.array([[2.0, 0.6, 0.0], [0.6, 1.0, -0.3], [0.0, -0.3, 0.4]])
FEATURE_COV = np.array([[0.5, -0.2, 0.1], [-0.2, 1.5, 0.0], [0.1, 0.0, 1.2]])
SIGNAL = np.trace(TASK_COV @ FEATURE_COV) / 3
STRUCTURED = Experiment(
    dim=3,
    context_length=8,
    n_tasks=5,
    noise_var=0.2,
    kernel="ar1:0.7",
    query="correlated",
    task_cov=TASK_COV,
    feature_cov=FEATURE_COV,
)


def assert_error(experiment, predictor, expected):
    result = iclab.evaluate(experiment, predictor)
    assert abs(result.icl_error - expected) < 4 * result.icl_stderr
    assert result.icl_stderr < 0.03 * expected


def assert_each_prompt(baseline, experiment, literal):
    batch = iclab.sample_prompts(experiment.test, 20)[:3]
    expected = [literal(*prompt) for prompt in zip(*batch, strict=True)]
    np.testing.assert_allclose(
        baseline.predictor(experiment)(*batch), expected, rtol=1e-6, atol=1e-7
    )


def test_zero_scores_the_variance_of_a_test_label():
    assert_error(STRUCTURED.replace(test_noise_var=0.5), "zero", SIGNAL + 0.5)


def test_least_squares_with_more_tokens_than_dimensions():
    assert_error(
        Experiment(dim=4, context_length=16, noise_var=0.3),
        "least-squares",
        0.3 * (1 + 4 / 11),
    )


def test_least_squares_with_fewer_tokens_than_dimensions():
    expected = (1 - 4 / 16) + 0.3 * (1 + 4 / 11)
    assert_error(
        Experiment(dim=16, context_length=4, noise_var=0.3), "least-squares", expected
    )


def test_bayes_ridge_scores_the_posterior_variance():
    experiment = STRUCTURED.replace(task_cov="isotropic", test_task_cov=TASK_COV)
    x, _, x_query, *_ = iclab.sample_prompts(experiment.test, 25_000, seed=1)
    posterior = np.linalg.inv(np.linalg.inv(TASK_COV) + x.mT @ x / 0.2)
    variances = 0.2 + np.einsum("bi,bij,bj->b", x_query, posterior, x_query)
    result = iclab.evaluate(experiment, "bayes-ridge")
    stderr = math.hypot(result.icl_stderr, variances.std() / math.sqrt(len(variances)))
    assert abs(result.icl_error - variances.mean()) < 4 * stderr


def test_noiseless_bayes_ridge_misses_only_the_unseen_directions():
    assert_error(
        Experiment(dim=8, context_length=3, noise_var=0), "bayes-ridge", 1 - 3 / 8
    )


def test_one_step_on_independent_tokens():
    gain = 1 / (1 + (6 + 1 + 6 * 0.3) / 10)
    assert_error(
        Experiment(dim=6, context_length=10, noise_var=0.3), "one-step", 1.3 - gain
    )


ONE_TASK = Experiment(dim=4, context_length=6, n_tasks=1, noise_var=0.1)


def test_the_error_bar_of_pool_posterior_covers_the_draw_of_the_pool():
    # Its one task is independent of the test's, which gives 1 + 1 + ρ on average.
    results = [
        iclab.evaluate(ONE_TASK, "pool-posterior", seed=seed, test_prompts=2000)
        for seed in range(12)
    ]
    scores = np.array([(each.icl_error - 2.1) / each.icl_stderr for each in results])
    assert (
        0.4 < np.sqrt(np.mean(scores**2)) < 1.7
    )  # 99.8% of χ² with 12 degrees of freedom


def test_beside_a_users_predictor_the_pool_is_that_of_the_seed():
    (task,) = iclab.sample_tasks(ONE_TASK.train, 1, seed=5)
    result = iclab.evaluate(
        ONE_TASK,
        "pool-posterior",
        versus=lambda x, y, x_query: x_query @ task,
        seed=5,
        test_prompts=200,
    )
    assert result.prediction_gap < 1e-20


def test_the_pools_do_not_depend_on_the_chunks():
    whole, cut = (
        iclab.evaluate(
            ONE_TASK,
            "pool-posterior",
            test_prompts=500,
            in_distribution=True,
            chunk_size=size,
        )
        for size in (None, 7)
    )
    for name in ("icl_error", "icl_stderr", "idg_error", "idg_stderr"):
        assert getattr(whole, name) == pytest.approx(getattr(cut, name))


def test_nearest_with_every_token_is_the_mean_label():
    assert_error(
        Experiment(dim=4, context_length=5), baselines.Nearest(50), 1.01 * (1 + 1 / 5)
    )


def test_labels_only_on_a_noiseless_markov_chain():
    assert_error(STRUCTURED.replace(noise_var=0), "labels-only", SIGNAL * (1 - 0.7**2))


def test_labels_only_has_nothing_to_say_of_an_independent_query():
    result = iclab.evaluate(
        STRUCTURED.replace(test_query="independent"), "labels-only", versus="zero"
    )
    assert (result.difference, result.difference_stderr) == (0, 0)


@pytest.mark.parametrize(
    "experiment",
    [
        pytest.param(STRUCTURED, id="structured"),
        pytest.param(
            Experiment(dim=6, context_length=4, n_tasks=500, noise_var=1),
            id="short and noisy",
        ),
        pytest.param(
            STRUCTURED.replace(
                test_task_cov="spike:2", test_kernel="ar1:-0.5", test_noise_var=1
            ),
            id="shifted",
        ),
    ],
)
def test_nothing_beats_bayes_ridge_on_fresh_tasks(experiment):
    reduced = iclab.simulate(experiment.replace(n_prompts=500), repeats=1).models[0]
    for predictor in [*(name for name in NAMES if name != "bayes-ridge"), reduced]:
        result = iclab.evaluate(
            experiment, predictor, versus="bayes-ridge", test_prompts=10_000
        )
        assert result.difference > -3 * result.difference_stderr, predictor


@pytest.mark.parametrize(
    "wrong", [{"noise_var": 0.05}, {"noise_var": 0.8}, {"task_cov": "isotropic"}]
)
def test_ridge_with_a_wrong_prior_loses_to_bayes_ridge(wrong):
    mistaken = baselines.BayesRidge().predictor(STRUCTURED.replace(**wrong))
    result = iclab.evaluate(STRUCTURED, mistaken, versus="bayes-ridge")
    assert result.difference > 4 * result.difference_stderr


@pytest.mark.parametrize("length", [2, 3, 8])
@pytest.mark.parametrize("kernel", ["ar1:0.7", "constant:1"])
def test_least_squares_is_the_pseudoinverse(length, kernel):
    experiment = STRUCTURED.replace(context_length=length, kernel=kernel)
    assert_each_prompt(
        baselines.LeastSquares(),
        experiment,
        lambda x, y, q: q @ np.linalg.pinv(x, rtol=1e-12) @ y,
    )


def test_an_ill_conditioned_prompt_keeps_its_digits_among_sound_ones():
    rng = np.random.default_rng(0)
    x, tasks = rng.standard_normal((3, 6, 3)), rng.standard_normal((3, 3))
    x[1, :, 2] = x[1, :, 1] + 1e-7 * x[1, :, 2]
    np.testing.assert_allclose(
        ridge_weights(x, np.vecdot(x, tasks[:, None]), 0), tasks, atol=1e-7
    )


@pytest.mark.parametrize("length", [2, 8])
@pytest.mark.parametrize(
    "prior", [TASK_COV, np.diag([0.0, 3.0, 0.0])], ids=["full", "singular"]
)
def test_bayes_ridge_is_the_posterior_mean_under_the_test(length, prior):
    experiment = STRUCTURED.replace(
        test_context_length=length, test_task_cov=prior, test_noise_var=0.7
    )

    def literal(x, y, query):
        return (
            query
            @ prior
            @ x.T
            @ np.linalg.solve(x @ prior @ x.T + 0.7 * np.eye(length), y)
        )

    assert_each_prompt(baselines.BayesRidge(), experiment, literal)


@pytest.mark.parametrize("length", [2, 8])
@pytest.mark.parametrize(("noise_var", "n_tasks"), [(0.2, 5), (0, 5), (0.2, 20_000)])
def test_pool_posterior_weighs_the_training_tasks(length, noise_var, n_tasks):
    experiment = STRUCTURED.replace(
        context_length=length, noise_var=noise_var, n_tasks=n_tasks, test_noise_var=1
    )
    pool = iclab.sample_tasks(experiment.train, n_tasks)

    def literal(x, y, query):
        misfit = np.square(y - pool @ x.T).sum(axis=1)
        return query @ (
            softmax(-misfit / (2 * noise_var)) @ pool
            if noise_var
            else pool[misfit.argmin()]
        )

    assert_each_prompt(baselines.PoolPosterior(), experiment, literal)


def test_pool_posterior_refuses_an_infinite_pool():
    with pytest.raises(InputError, match=r"finite pool.*--n-tasks"):
        iclab.evaluate(STRUCTURED.replace(n_tasks=math.inf), "pool-posterior")


@pytest.mark.parametrize("query", ["independent", "correlated"])
def test_one_step_has_the_gain_of_least_exact_risk_in_training(query):
    experiment = STRUCTURED.replace(
        query=query, test_context_length=20, test_noise_var=3
    )
    below, at_zero, above = (
        iclab.ReducedModel(gain * np.eye(3, 4)).risk(experiment.train)
        for gain in (-1, 0, 1)
    )
    best = (below - above) / (
        2 * (below + above - 2 * at_zero)
    )  # the risk is a parabola in the gain
    assert_each_prompt(
        baselines.OneStep(), experiment, lambda x, y, q: best * 3 / 20 * q @ x.T @ y
    )


@pytest.mark.parametrize(
    ("baseline", "count"), [(baselines.Nearest(), 3), (baselines.Nearest(1), 1)]
)
def test_nearest_averages_the_closest_labels(baseline, count):
    assert_each_prompt(
        baseline,
        STRUCTURED,
        lambda x, y, q: y[np.linalg.norm(x - q, axis=1).argsort()[:count]].mean(),
    )


@pytest.mark.parametrize("length", [8, 1100], ids=["dense", "iterative"])
def test_labels_only_is_the_linear_forecast_under_the_test(length):
    experiment = STRUCTURED.replace(
        test_context_length=length, test_kernel="powerlaw:0.5", test_noise_var=0.4
    )
    joint = SIGNAL * toeplitz((1.0 + np.arange(length + 1)) ** -0.5) + 0.4 * np.eye(
        length + 1
    )
    weights = np.linalg.solve(joint[:-1, :-1], joint[-1, :-1])
    assert_each_prompt(baselines.LabelsOnly(), experiment, lambda x, y, q: weights @ y)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 1, "context_length": 1},
        {"dim": 3, "kernel": "constant:1", "query": "correlated", "noise_var": 0},
        {"dim": 3, "task_cov": np.zeros(3), "noise_var": 0},
        {"dim": 3, "feature_cov": "lowrank:1"},
    ],
    ids=["smallest", "one token repeated", "no labels", "singular features"],
)
def test_degenerate_prompts_have_a_finite_error(name, settings):
    assert math.isfinite(
        iclab.evaluate(Experiment(**settings), name, test_prompts=50).icl_error
    )


def test_prompts_that_do_not_fit_the_experiment_are_refused():
    x, y, x_query, *_ = iclab.sample_prompts(STRUCTURED.test, 2)
    forecast = baselines.LabelsOnly().predictor(STRUCTURED)
    for batch, message in [
        (
            (x[..., :2], y, x_query[:, :2]),
            "made for dimension 3, and these prompts have 2",
        ),
        ((x[:, :5], y[:, :5], x_query), "made for 8 labels, and these prompts have 5"),
        ((x[0], y[0], x_query[0]), r"give \(batch, ℓ, d\)"),
        ((x, y.astype(str), x_query), "give real numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            forecast(*batch)
