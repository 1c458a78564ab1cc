import dataclasses
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import random_correlation, random_covariance

import iclab
from iclab import Experiment, InputError, PromptDistribution, kernels, spectra
from iclab._experiment.experiment import with_test


@dataclasses.dataclass(frozen=True)
class Triangle(kernels.Kernel):
    width: float

    def evaluate(self, lags):
        return np.maximum(0, 1 - lags / self.width)


class Halving(spectra.Spectrum):
    def evaluate(self, dim):
        return 0.5 ** np.arange(dim)


def test_defaults_are_the_correlation_papers():
    experiment = Experiment()
    assert (experiment.dim, experiment.train.context_length) == (32, 128)
    assert (experiment.n_prompts, experiment.n_tasks, experiment.train.noise_var) == (
        4096,
        320,
        0.01,
    )
    assert experiment.test == experiment.train


def test_ratios_round_to_the_nearest_size_and_at_least_one():
    experiment = Experiment(dim=10, alpha=0.26, kappa=0.001, tau=0.014)
    assert (
        experiment.train.context_length,
        experiment.n_tasks,
        experiment.n_prompts,
    ) == (3, 1, 1)
    assert experiment.alpha == 0.3


def test_the_form_that_was_given_stays_fixed():
    wider = Experiment(dim=8, alpha=2, n_tasks=5, test_noise_var=1).replace(
        dim=16, kernel="ar1:0.5"
    )
    assert (wider.train.context_length, wider.n_tasks, wider.n_prompts) == (32, 5, 1024)
    assert (wider.test.kernel, wider.test.noise_var) == (kernels.AR1(0.5), 1)
    assert wider.replace(context_length=7).replace(dim=4).train.context_length == 7


def test_equal_content_is_equal_however_it_was_given():
    first = Experiment(
        dim=4,
        alpha=2,
        kernel="Exponential: 2.0",
        task_cov=np.diag([1.0, 2, 3, 4]),
        tau=4,
        n_tasks=40,
    )
    prompts = PromptDistribution(
        dim=4, context_length=8, kernel=kernels.Exponential(2), task_cov=[1, 2, 3, 4]
    )
    second = Experiment(train=prompts, n_prompts=64, kappa=10)
    assert first == second
    assert hash(first) == hash(second)
    assert first != first.replace(task_cov=[1, 2, 3, 5])
    assert pickle.loads(pickle.dumps(first)) == first


@pytest.mark.parametrize("name", ["e.toml", "e.json"])
def test_an_unset_count_differs_from_its_default_in_every_copy(tmp_path, name):
    counts = [{}, {"tau": 4}, {"kappa": 10}, {"tau": 4, "kappa": 10}]
    experiments = [Experiment(dim=2, **each) for each in counts]
    assert len(set(experiments)) == len(counts)
    for experiment in experiments:
        experiment.save(tmp_path / name)
        assert Experiment.load(tmp_path / name) == experiment
        assert pickle.loads(pickle.dumps(experiment)) == experiment
        assert experiment.replace(dim=3).replace(dim=2) == experiment
        assert with_test(experiment, experiment.train) == experiment


def test_a_file_names_its_methods_under_one_key(tmp_path):
    (tmp_path / "e.toml").write_text('methods = ["theory"]')
    with pytest.raises(InputError, match="did you mean 'method'"):
        Experiment.load(tmp_path / "e.toml")


def test_descriptions_cannot_be_changed():
    given = np.array([1.0, 2.0])
    experiment = Experiment(dim=2, task_cov=given)
    given[0] = 9
    assert experiment.train.task_cov.values[0] == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        experiment.n_prompts = 3
    with pytest.raises(ValueError, match="read-only"):
        experiment.train.task_cov.values[0] = 3


@pytest.mark.parametrize("name", ["e.toml", "e.json"])
@pytest.mark.parametrize(
    "settings",
    [
        {"kappa": math.inf, "test_alpha": 9},
        {"kernel": Triangle(3), "task_cov": Halving(), "test_context_length": 40},
        {
            "context_length": 3,
            "kernel": random_correlation(4),
            "feature_cov": random_covariance(5),
        },
    ],
)
def test_files_round_trip(tmp_path, name, settings):
    experiment = Experiment(dim=5, **settings)
    experiment.save(tmp_path / name)
    assert Experiment.load(tmp_path / name) == experiment


def test_a_class_of_ones_own_equals_its_values():
    own = iclab.theory(Experiment(dim=3, kernel=Triangle(2), task_cov=Halving()))
    plain = iclab.theory(
        Experiment(dim=3, kernel=[1, 0.5], task_cov=np.array([4, 2, 1]) * 3 / 7)
    )
    assert own.icl_error == pytest.approx(plain.icl_error, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("isotropic", [1, 1, 1]),
        ("linear", [1.5, 1, 0.5]),
        ("powerlaw:1", [18 / 11, 9 / 11, 6 / 11]),
        ("lowrank:2", [1.5, 1.5, 0]),
        ("spike:3", [0, 0, 3]),
    ],
)
def test_spectra(text, expected):
    assert PromptDistribution(dim=3, task_cov=text).task_cov.variances(
        3
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("independent", [1, 0, 0]),
        ("exponential:0", [1, 0, 0]),
        ("exponential:2", [1, math.exp(-0.5), math.exp(-1)]),
        ("ar1:-0.5", [1, -0.5, 0.25]),
        ("powerlaw:2", [1, 1 / 4, 1 / 9]),
        ("constant:0.3", [1, 0.3, 0.3]),
    ],
)
def test_kernels(text, expected):
    assert PromptDistribution(kernel=text).kernel.evaluate(
        np.arange(3.0)
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 1, "context_length": 3}, "not both"),
        ({"noise_var": math.nan}, "noise_var must be a finite"),
        ({"dim": 2.5}, "whole number"),
        ({"dim": True}, "whole number"),
        ({"dim": 10**6 + 1}, "at most 1,000,000"),
        ({"context_length": 10**7 + 1}, "at most 10,000,000"),
        ({"kernel": "exponentail:2"}, "did you mean 'exponential'"),
        ({"kernel": "exponential"}, "exponential:LENGTH"),
        ({"kernel": "constant:-0.5"}, "not positive semi-definite"),
        ({"kernel": [1, 0.9]}, "not positive semi-definite"),
        ({"kernel": [2, 1]}, "lag 0 must be 1"),
        ({"kernel": np.eye(5)}, "--context-length 4"),
        ({"context_length": 1, "kernel": 2 * np.eye(2)}, "1 on its diagonal"),
        ({"task_cov": [1, 2]}, "--dim 2"),
        ({"dim": 2, "task_cov": [[1, 2], [2, 1]]}, "not positive semi-definite"),
        ({"dim": 2, "task_cov": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"dim": 2, "feature_cov": [1, math.inf]}, "position 2"),
        ({"test_task_cov": "spike:33"}, "in the test.*exceeds the dimension"),
        ({"train": PromptDistribution(), "dim": 3}, "either train or dim"),
        ({"test": PromptDistribution(dim=3)}, "dimension 3"),
    ],
)
def test_bad_descriptions_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        Experiment(**settings)


def test_a_file_as_people_type_it(tmp_path):
    (tmp_path / "lags.txt").write_text("1\n0.25\n")
    text = (
        '\ufeff# mine\r\nDim = 4.0\r\nnoise-var = "0.5"\r\n'
        'KERNEL = " Lags: lags.txt"\r\nkappa = inf\r\n'
    )
    (tmp_path / "e.toml").write_text(text, encoding="utf-8")
    assert Experiment.load(tmp_path / "e.toml") == Experiment(
        dim=4, noise_var=0.5, kernel=[1, 0.25], kappa="inf"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kapa = 1", "did you mean 'kappa'"),
        ("kernel = exponential:4", "straight quotes"),
        ("noise_var = 0,5", "decimals need a point"),
        ("dim = 2\nDIM = 3", "twice"),
        ("tau = 1\nn_prompts = 3", "not both"),
        ("format_version = 2", "upgrade iclab"),
        ("vary = 3", "must be a table"),
        ("dim = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_name_their_cause(tmp_path, text, message):
    (tmp_path / "e.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Experiment.load(tmp_path / "e.toml")


@pytest.mark.parametrize("name", ["experiment-v1.toml", "experiment-v1.json"])
def test_format_version_1_always_opens(name):
    assert Experiment.load(Path(__file__).parents[1] / "fixtures" / name) == Experiment(
        dim=2,
        alpha=3,
        n_prompts=50,
        kappa=math.inf,
        noise_var=0.25,
        kernel=[1, 0.25],
        query="correlated",
        task_cov=[[2, 0.5], [0.5, 1]],
        feature_cov="powerlaw:0.5",
        test_context_length=9,
        test_kernel="ar1:-0.5",
        test_task_cov="spike:2",
    )
