"""Test the families whose labels are random: gp, logistic, and a user's own."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special
from sklearn.gaussian_process.kernels import RBF, Matern
from support import assert_mean

import iclab
from iclab import Experiment, InputError, PromptDistribution, tasks
from iclab._experiment import spelling
from iclab._experiment.prompts import has_binary_labels
from iclab._experiment.sampler import Sampler
from iclab._experiment.settings import QUERIES
from iclab._experiment.streams import prompt_blocks, regrouped, sequence_blocks


@dataclass(frozen=True)
class Flipped(tasks.Stochastic):
    """A quarter of the prompts have all their signs flipped."""

    binary = True

    def draw_labels(self, rng, tasks, x):
        signs = np.where(np.vecdot(x, tasks[:, None]) > 0, 1, -1)
        return np.where(rng.random((len(x), 1)) < 0.25, -signs, signs)


def sequences(prompts, count):
    return next(regrouped(sequence_blocks(prompts, count, 0, "test"), count))


def assert_white(family, batch, rows=slice(None), noise_var=0.01):
    """Check that the context and all queries are jointly the family's process."""
    x = np.concatenate([batch.x, batch.x_queries], axis=1)[rows]
    y = np.concatenate([batch.y, batch.y_queries], axis=1)[rows]
    identity = np.eye(y.shape[1])
    factors = np.linalg.cholesky(family.covariance(x, x) + noise_var * identity)
    white = np.linalg.solve(factors, y[:, :, None])
    assert_mean(white * white.mT, identity)
    assert_mean(white**4, 3)


@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("rbf", RBF(0.7)),
        ("matern", Matern(0.7, nu=2.5)),
        ("matern32", Matern(0.7, nu=1.5)),
        ("matern12", Matern(0.7, nu=0.5)),
    ],
)
def test_a_gaussian_process_is_drawn_jointly_with_its_kernel(dim, name, reference):
    prompts = PromptDistribution(dim=dim, context_length=3, task=f"gp:0.7:{name}:2")
    batch = sequences(prompts, 4000)
    x = batch.x[0]
    covariance = prompts.task.covariance(x, x[:2])
    np.testing.assert_allclose(covariance, 4 * reference(x, x[:2]), atol=1e-12)
    assert_white(prompts.task, batch)


def test_one_sampler_draws_all_lengths_and_scales():
    mix = {"task.length": [0.2, 1], "task.scale": [0.5, 3], "noise_var": [0.001, 0.1]}
    prompts = PromptDistribution(dim=1, context_length=2, task="gp", mix=mix)
    assert len(Sampler(prompts)._samplers) == 1
    batch = sequences(prompts, 16_000)
    for index, (each, _, _) in enumerate(prompts.components):
        assert_white(each.task, batch, batch.component == index, each.noise_var)


@pytest.mark.parametrize("length", [1e-4, 0.5, 1e6])
@pytest.mark.parametrize("kernel", ["rbf", "matern12"])
def test_a_repeated_token_has_the_same_value(length, kernel):
    prompts = PromptDistribution(
        dim=2,
        context_length=40,
        task=tasks.GaussianProcess(length, kernel),
        query="repeated",
        noise_var=0,
    )
    batch = iclab.sample_prompts(prompts, 20)
    is_twin = (batch.x == batch.x_query[:, None]).all(axis=2)
    np.testing.assert_allclose(batch.y[is_twin], batch.y_query, atol=1e-4)


@pytest.mark.parametrize("drift", ["constant:1", "ar1:0.5"])
def test_the_slope_multiplies_the_log_odds(drift):
    prompts = PromptDistribution(dim=3, alpha=1, task="logistic:3", task_drift=drift)
    batch = iclab.sample_prompts(prompts, 20_000)
    assert set(np.unique(batch.y)) == {-1, 1}
    index = np.vecdot(batch.x_query, batch.tasks)
    surprise = (batch.y_query == 1) - special.expit(3 * index)
    assert_mean(surprise[:, None] * index[:, None] ** np.arange(3), 0)


SAME_PROMPTS = [
    {"task": "gp:0.5"},
    {"task": "gp:0.5", "tokens": "orthant"},
    {"task": "logistic:2", "task_drift": "ar1:0.5"},
    {"task": Flipped()},
    {"mix": {"task": ["gp:0.5", "gp:1:matern", "logistic:2", Flipped(), "linear"]}},
]


@pytest.mark.parametrize("setting", SAME_PROMPTS)
@pytest.mark.parametrize("query", QUERIES)
def test_a_seed_fixes_the_prompts_with_or_without_earlier_queries(setting, query):
    prompts = PromptDistribution(dim=6, context_length=4, query=query, **setting)
    plain = next(prompt_blocks(prompts, 50, 1, "test"))
    full = next(sequence_blocks(prompts, 50, 1, "test"))
    np.testing.assert_allclose(plain.y, full.y, atol=1e-9)
    np.testing.assert_allclose(plain.y_query, full.y_queries[:, -1], atol=1e-9)


def test_all_queries_share_what_a_users_family_draws_for_the_prompt():
    prompts = PromptDistribution(dim=1, context_length=4, task=Flipped())
    batch = sequences(prompts, 200)
    slopes = batch.y_queries * np.sign(batch.x_queries[:, :, 0])
    assert (slopes == batch.y[:, :1] * np.sign(batch.x[:, :1, 0])).all()


@pytest.mark.parametrize("task", ["logistic:2", Flipped()])
@pytest.mark.parametrize(
    "noise", [{"noise_var": 0.01}, {"noise": "outliers"}, {"noise_kernel": "ar1:0.5"}]
)
def test_labels_of_plus_or_minus_one_take_no_noise(task, noise):
    assert PromptDistribution(task=task).noise_var == 0
    assert has_binary_labels(PromptDistribution(mix={"task": ["sign", task]}))
    assert not has_binary_labels(PromptDistribution(mix={"task": ["relu", task]}))
    with pytest.raises(InputError, match=r"are ±1, so it takes no --noise"):
        PromptDistribution(task=task, **noise)


def test_unset_noise_follows_the_task():
    experiment = Experiment(dim=2).replace(task="logistic:2", test_task="linear")
    assert (experiment.noise_var, experiment.test_noise_var) == (0, 0.01)
    mixture = PromptDistribution(dim=2, mix={"task": ["linear", "logistic"]})
    assert [each.prompts.noise_var for each in mixture.components] == [0.01, 0]
    batch = iclab.sample_prompts(mixture, 100)
    assert set(np.unique(batch.y[batch.component == 1])) == {-1, 1}


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "logistic:2"},
        {"test_task": "logistic:2"},
        {"mix": {"task": ["linear", "logistic"]}},
        {"noise_var": 0.3, "test": PromptDistribution(dim=2, task="logistic")},
        {"noise_var": 0.3, "test": PromptDistribution(dim=2)},
        {"task": "gp:0.5:matern", "mix": {"task.scale": [0.5, 1]}},
    ],
)
def test_a_file_holds_the_experiment(settings):
    experiment = Experiment(dim=2, **settings)
    assert Experiment.from_dict(experiment.to_dict()) == experiment


def test_a_file_holds_the_noise_that_a_users_task_implies():
    experiment = Experiment(dim=2, task=Flipped(), test_task="linear")
    loaded = Experiment.from_dict(experiment.to_dict())
    assert (loaded.noise_var, loaded.test_noise_var) == (0, 0.01)
    assert loaded.replace(task=Flipped()) == experiment


def test_a_false_claim_of_binary_labels_is_refused():
    class ZeroOrOne(tasks.Family):
        binary = True

        def label(self, tasks, x):
            return np.vecdot(x, tasks[:, None]) > 0

    with pytest.raises(InputError, match="gave the label 0: return only -1 and 1"):
        iclab.sample_prompts(PromptDistribution(dim=2, task=ZeroOrOne()), 5)


def test_a_gaussian_process_has_no_pool():
    assert Experiment(task="gp").n_tasks == math.inf
    assert Experiment(test_task="gp").n_tasks == 320
    with pytest.raises(InputError, match="leave out --kappa"):
        Experiment(mix={"task": ["linear", "gp"]}, kappa=2)
    with pytest.raises(InputError, match="no pool"):
        iclab.sample_tasks(PromptDistribution(task="gp"), 3)


@pytest.mark.parametrize("text", ["gp:0.5", "gp:0.5:matern", "gp:2:rbf:0.3"])
def test_a_gaussian_process_is_spelled_as_it_was_given(text):
    assert spelling.label(PromptDistribution(task=text).task) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gp:0", "length must be above 0"),
        ("gp:1:cubic", "kernel of a Gaussian process"),
        ("gp:1:rbf:1:1", r"as gp:LENGTH\[:KERNEL\]\[:SCALE\]"),
        ("logistic:-1", "slope must be above 0"),
    ],
)
def test_bad_parameters_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        PromptDistribution(task=text)


def unseeded(shape):
    return np.random.default_rng().standard_normal(shape)


class UnseededLabels(tasks.Family):
    def label(self, tasks, x):
        return np.sign(np.vecdot(x, tasks[:, None]) + 0.1 * unseeded(x.shape[:2]))


class UnseededTasks(tasks.Family):
    def draw(self, rng, count, dim, vectors):
        return unseeded((count, dim))

    def label(self, tasks, x):
        return np.vecdot(x, tasks[:, None])


class UnseededDraws(tasks.Stochastic):
    def draw_labels(self, rng, tasks, x):
        return unseeded(x.shape[:2])


class UnseededRuns(tasks.Process):
    def run(self, rng, tasks, steps, dim):
        return rng.random((len(tasks), steps, dim)), unseeded((len(tasks), steps))


class UnseededTokens(iclab.tokens.Distribution):
    def draw(self, rng, gaussian):
        return unseeded(gaussian.shape)


class UnseededNoise(iclab.noise.Distribution):
    def draw(self, rng, shape):
        return unseeded(shape)


RESTLESS_LINK = tasks.SingleIndex(lambda index: index + unseeded(index.shape))
WAYS = {
    "sample": lambda e: iclab.sample_prompts(e.train, 5).y,
    "evaluate": lambda e: iclab.evaluate(e, "ridge", test_prompts=20).icl_error,
    "simulate": lambda e: iclab.simulate(e, repeats=2).icl_error,
    "sweep": lambda e: iclab.sweep(e, {}, "ridge", test_prompts=20)["icl_error"][0],
}


@pytest.mark.parametrize("way", ["sample", "evaluate", "simulate"])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"task": UnseededLabels()}, r"UnseededLabels.label .*tasks.Stochastic"),
        ({"task": RESTLESS_LINK}, r"function of SingleIndex .*tasks.Stochastic"),
        ({"task": UnseededTasks()}, r"UnseededTasks.draw .*argument rng"),
        ({"task": UnseededDraws()}, r"UnseededDraws.draw_labels .*argument rng"),
        ({"task": UnseededRuns()}, r"UnseededRuns.run .*argument rng"),
        ({"tokens": UnseededTokens()}, r"UnseededTokens.draw .*argument rng"),
        ({"noise": UnseededNoise()}, r"UnseededNoise.draw .*argument rng"),
    ],
)
def test_a_generator_of_the_users_own_is_refused(setting, message, way):
    with pytest.raises(InputError, match=message):
        WAYS[way](Experiment(dim=2, **setting))


def test_a_sweep_the_theory_and_a_pool_refuse_such_a_generator_too():
    with pytest.warns(iclab.SweepWarning, match="failed .* no seed could fix"):
        assert math.isnan(WAYS["sweep"](Experiment(dim=2, task=RESTLESS_LINK)))
    with pytest.raises(InputError, match="no seed could fix"):
        iclab.theory(Experiment(task=RESTLESS_LINK), formula_only=True)
    with pytest.raises(InputError, match="no seed could fix"):
        iclab.sample_tasks(PromptDistribution(task=UnseededTasks()), 3)


@pytest.mark.parametrize("way", WAYS)
def test_a_seed_fixes_a_users_random_labels(way):
    experiment = Experiment(dim=2, task=Flipped(), n_tasks=3)
    np.testing.assert_array_equal(WAYS[way](experiment), WAYS[way](experiment))


def test_a_sweep_reuses_the_cells_of_a_users_random_labels(tmp_path):
    def reused():
        experiment = Experiment(dim=2, task=Flipped())
        table = iclab.sweep(experiment, {}, "ridge", test_prompts=20, out=tmp_path)
        return table.attrs["reused"]

    assert [reused(), reused()] == [0, 1]
