"""The exact predictive distributions, each against a literal twin."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

import iclab
from iclab import Experiment, InputError, baselines, tasks
from iclab._experiment.prompts import task_covariance
from iclab._experiment.streams import sequence_blocks
from iclab._predictors import label_evidence
from iclab._predictors.resolve import BASELINES

SMALL = Experiment(dim=3, context_length=7, noise_var=0.1, n_tasks=4)
CURVES = Experiment(dim=2, context_length=7, noise_var=0.02, task="gp:0.7:matern:1.5")
NOISES = {"noise_var": [0.02, 0.4, 2]}
CORRELATED = {"query": "correlated", "noise_kernel": "ar1:0.6"}
SHAPES = {"task.length": [0.3, 1], "task.scale": [0.2, 0.5, 2]}
PLAIN = {
    "white": SMALL.replace(task_cov="linear"),
    "long": SMALL.replace(context_length=37),
    "short": SMALL.replace(context_length=2),
    "correlated noise": SMALL.replace(**CORRELATED),
    "noise apart from the query": SMALL.replace(noise_kernel="ar1:0.6"),
    "drift": SMALL.replace(task_drift="ar1:0.7", **CORRELATED),
    "gp": CURVES,
    "gp with correlated noise": CURVES.replace(**CORRELATED),
}
MIXTURES = {
    "noise": SMALL.replace(mix=NOISES),
    "correlated noise": SMALL.replace(mix=NOISES, **CORRELATED),
    "short": SMALL.replace(mix=NOISES, context_length=2, **CORRELATED),
    "drift": SMALL.replace(
        mix={"task_drift": "constant:1,ar1:0.7", **NOISES}, **CORRELATED
    ),
    "gp": CURVES.replace(mix=SHAPES),
    "gp with correlated noise": CURVES.replace(mix=SHAPES, **CORRELATED),
    "linear or gp": CURVES.replace(mix={"task": ["linear", "gp:1"]}),
}


def toeplitz(kernel, size):
    places = np.arange(size)
    return kernel.evaluate(np.abs(places[:, None] - places).astype(float))


def noise_covariance(prompts, size):
    noise = prompts.noise_var * toeplitz(prompts.noise_kernel, size)
    if prompts.query != "correlated":
        noise[-1, :-1] = noise[:-1, -1] = 0
    return noise


def conditioned(means, joint, y):
    """Return the last value's mean and variance, and the log density of the others."""
    if not len(y):
        return means[-1], joint[-1, -1], 0
    gains = np.linalg.solve(joint[:-1, :-1], joint[:-1, -1])
    evidence = stats.multivariate_normal.logpdf(y, means[:-1], joint[:-1, :-1])
    mean = means[-1] + gains @ (y - means[:-1])
    return mean, joint[-1, -1] - gains @ joint[:-1, -1], evidence


def literal_part(prompts, tokens, y):
    if isinstance(prompts.task, tasks.GaussianProcess):
        signal = prompts.task.covariance(tokens, tokens)
    else:
        signal = tokens @ task_covariance(prompts).matrix @ tokens.T
        signal *= toeplitz(prompts.task_drift, len(tokens))
    joint = signal + noise_covariance(prompts, len(tokens))
    return conditioned(np.zeros(len(tokens)), joint, y)


def check_against(parts_of, experiment, name, count=3, **options):
    """Hold the scores at each position to those of the mixture of these parts."""
    batch = next(sequence_blocks(experiment.test, count, 0, "test"))
    log_losses = np.empty(batch.y_queries.shape)
    coverages = np.empty_like(log_losses)
    for row, seen in np.ndindex(log_losses.shape):
        tokens = np.vstack([batch.x[row, :seen], batch.x_queries[row, seen]])
        parts = parts_of(tokens, batch.y[row, :seen], batch.component[row])
        means, variances, evidences = np.transpose(parts)
        gaussians = stats.norm(means, np.sqrt(variances))
        label = batch.y_queries[row, seen]
        log_losses[row, seen] = -np.log(softmax(evidences) @ gaussians.pdf(label))
        coverages[row, seen] = 0.05 < softmax(evidences) @ gaussians.cdf(label) < 0.95

    options = {"test_prompts": count, "test_queries": 1, **options}
    curve = iclab.evaluate(experiment, name, by_position=True, **options)
    np.testing.assert_allclose(curve.position_log_losses, log_losses.mean(0), atol=1e-6)
    np.testing.assert_allclose(curve.position_coverages, coverages.mean(0))
    last = iclab.evaluate(experiment, name, **options)
    assert last.log_loss == pytest.approx(log_losses[:, -1].mean(), abs=1e-6)
    assert last.coverage == pytest.approx(coverages[:, -1].mean())


@pytest.mark.parametrize("name", ["bayes", "gaussian-process"])
@pytest.mark.parametrize("case", PLAIN)
def test_a_gaussian_posterior_is_its_literal_twin(case, name):
    test = PLAIN[case].test
    check_against(lambda x, y, _: [literal_part(test, x, y)], PLAIN[case], name)


@pytest.mark.parametrize("reduction_cost", [0, math.inf])
@pytest.mark.parametrize("case", MIXTURES)
def test_a_mixture_is_scored_as_a_mixture(case, reduction_cost, monkeypatch):
    monkeypatch.setattr(label_evidence, "_REDUCTION_COST", reduction_cost)
    components = MIXTURES[case].test.components

    def parts(x, y, _):
        return [literal_part(each.prompts, x, y) for each in components]

    check_against(parts, MIXTURES[case], "bayes")


@pytest.mark.parametrize("case", ["drift", "gp"])
def test_the_oracle_has_the_distribution_of_each_prompts_component(case):
    components = MIXTURES[case].test.components

    def parts(x, y, index):
        return [literal_part(components[index].prompts, x, y)]

    check_against(parts, MIXTURES[case], "oracle", count=6)


def unbuilt(x, y, x_query):
    """A rival of the user's own, beside which the pool is that of the seed."""
    return y[:, -1]


@pytest.mark.parametrize("case", ["white", "correlated noise"])
def test_the_pools_posterior_is_a_mixture_over_its_tasks(case):
    experiment = PLAIN[case].replace(noise_var=0.5)
    pool = iclab.sample_tasks(experiment.train, 4)

    def parts(x, y, _):
        noise = noise_covariance(experiment.train, len(x))
        return [conditioned(x @ task, noise, y) for task in pool]

    check_against(parts, experiment, "pool-posterior", versus=unbuilt)


def test_the_pools_posterior_of_logistic_tasks_uses_their_likelihood():
    experiment = Experiment(dim=3, context_length=7, n_tasks=4, task="logistic:3")
    pool = 3 * iclab.sample_tasks(experiment.train, 4)
    x, y, x_query = iclab.sample_prompts(experiment.test, 5)[:3]
    weights = expit(y[:, :, None] * (x @ pool.T)).prod(axis=1)
    expected = np.average(expit(x_query @ pool.T), axis=1, weights=weights)
    predict = baselines.PoolPosterior().predictor(experiment)
    found = predict.distribution(x, y, x_query).probability
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("experiment", "name"),
    [(MIXTURES["noise"], "bayes"), (MIXTURES["gp with correlated noise"], "bayes")],
)
def test_an_exact_posterior_is_calibrated_at_every_level(experiment, name):
    result = iclab.evaluate(experiment, name, test_prompts=8000)
    curve = result.to_frame("calibration")
    assert (abs(curve.observed - curve.stated) < 4 * curve.stderr).all()
    assert result.coverage == pytest.approx(0.9, abs=4 * result.coverage_stderr)


def test_the_floor_of_the_neural_process_benchmark():
    # Other code gave the log densities 1.472 ± 0.005 and 1.520.
    experiment = Experiment(
        dim=1,
        context_length=46,
        tokens="uniform",
        task="gp",
        noise_var=0.0004,
        mix={"task.length": "0.1299:0.48:0.0866", "task.scale": "0.19:0.92:0.18"},
    )
    result = iclab.evaluate(experiment, "bayes", from_position=3, test_prompts=1000)
    assert result.log_loss == pytest.approx(-1.472, abs=4 * result.log_loss_stderr)
    assert result.log_loss == pytest.approx(result.position_log_losses[3:].mean())


@pytest.mark.parametrize("name", ["bayes", "bayes-ridge", "oracle"])
def test_without_noise_there_is_a_log_loss_only_while_the_task_is_open(name):
    exact = SMALL.replace(noise_var=0)
    result = iclab.evaluate(exact, name, by_position=True, test_prompts=50)
    assert list(np.isnan(result.position_log_losses)) == [False] * 3 + [True] * 5
    assert list(np.isnan(result.position_coverages)) == [False] * 3 + [True] * 5
    assert result.to_dict()["log_loss"] is result.coverage is None
    assert "no-log-loss" in result.to_dict()["warning_codes"]
    assert iclab.evaluate(exact, name, test_prompts=50).log_loss is None


@pytest.mark.parametrize("mix", [None, {"task.length": [0.5, 1]}])
def test_a_smooth_function_without_noise_is_still_interpolated(mix):
    experiment = Experiment(dim=1, context_length=30, task="gp:0.5", noise_var=0)
    experiment = experiment.replace(tokens="uniform", mix=mix)
    options = {"versus": "oracle", "test_prompts": 200}
    curve = iclab.evaluate(experiment, "bayes", by_position=True, **options)
    last = iclab.evaluate(experiment, "bayes", **options)
    assert max(curve.icl_error, curve.versus_error, last.icl_error) < 1e-3
    assert curve.log_loss is None


def test_a_component_without_noise_leaves_the_others_their_log_loss():
    experiment = SMALL.replace(mix={"noise_var": [0, 0.5]})
    result = iclab.evaluate(
        experiment, "bayes", versus="oracle", by_component=True, test_prompts=200
    )
    exact, noisy = result.components
    assert result.log_loss is exact["log_loss"] is exact["coverage"] is None
    assert noisy["log_loss"] == pytest.approx(noisy["versus_log_loss"], abs=1e-6)


@pytest.mark.parametrize("name", ["bayes", "oracle", "gaussian-process"])
def test_logistic_tasks_have_no_exact_posterior(name):
    with pytest.raises(InputError, match="use the baseline logistic"):
        BASELINES.read(name).predictor(Experiment(dim=2, task="logistic"))
