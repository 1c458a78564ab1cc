"""All tasks, tokens and noise meet one contract, whether ours or a user's."""

import json
import math

import numpy as np
import outside
import pytest
from support import assert_mean

import iclab
from iclab import Experiment, InputError, PromptDistribution, noise, tasks, tokens
from iclab._experiment import spelling
from iclab._experiment.settings import QUERIES
from iclab._experiment.streams import prompt_blocks, sequence_blocks

DIM = 6
ROWS = np.random.default_rng(0).gamma(2, size=(4000, DIM)) @ np.triu(
    np.ones((DIM, DIM))
)
LABELLING = [
    name
    for name, kind in spelling.TASKS.kinds.items()
    if not issubclass(kind, tasks.Process | tasks.Stochastic)
]
FAMILIES = [*LABELLING, tasks.SingleIndex(np.negative), outside.Waves()]
TOKENS = [
    "gaussian",
    "student:9",
    "uniform",
    "orthant",
    tokens.Table(ROWS),
    outside.Binary(),
]
NOISES = ["gaussian", "student:9", "outliers:0.1", outside.Laplace()]
CASES = [
    pytest.param({key: value}, id=f"{key}-{value}".partition(" ")[0])
    for key, values in (("task", FAMILIES), ("tokens", TOKENS), ("noise", NOISES))
    for value in values
]


def sample(count=20_000, **settings):
    return iclab.sample_prompts(
        PromptDistribution(**{"dim": DIM, "context_length": 4} | settings), count
    )


@pytest.mark.parametrize("setting", CASES)
def test_tokens_and_labels_have_the_standard_scale(setting):
    batch = sample(noise_var=0.5, **setting)
    assert_mean(batch.y_query**2, 1.5)
    assert_mean(DIM * batch.x_query[:, :, None] * batch.x_query[:, None], np.eye(DIM))
    assert_mean(DIM * batch.x[:, 2] ** 2, 1)


@pytest.mark.parametrize("setting", CASES)
@pytest.mark.parametrize("query", QUERIES)
def test_a_seed_fixes_the_prompts_with_or_without_earlier_queries(setting, query):
    prompts = PromptDistribution(
        dim=DIM, context_length=4, query=query, noise_kernel="ar1:0.5", **setting
    )
    few, many = (
        iclab.sample_prompts(prompts, count, dtype=np.float32) for count in (3, 1030)
    )
    for short, long in zip(few, many, strict=True):
        assert short.dtype == np.float32
        np.testing.assert_array_equal(short, long[:3])
    plain, full = (
        next(blocks(prompts, 9, 1, "test"))
        for blocks in (prompt_blocks, sequence_blocks)
    )
    for part, whole in zip(
        plain[:4],
        (full.x, full.y, full.x_queries[:, -1], full.y_queries[:, -1]),
        strict=True,
    ):
        np.testing.assert_allclose(part, whole, atol=1e-14)


@pytest.mark.parametrize("setting", CASES)
def test_labels_come_from_the_pool(setting):
    prompts = PromptDistribution(dim=DIM, context_length=4, noise_var=0, **setting)
    pool = iclab.sample_tasks(prompts, 3)
    batch = iclab.sample_prompts(prompts, 50, tasks=pool)
    np.testing.assert_array_equal(
        np.unique(batch.tasks, axis=0), np.unique(pool, axis=0)
    )
    np.testing.assert_allclose(
        batch.y_query, prompts.task.label(batch.tasks, batch.x_query[:, None])[:, 0]
    )


@pytest.mark.parametrize("setting", CASES)
def test_it_is_stored_or_else_named(setting, tmp_path):
    experiment = Experiment(dim=DIM, context_length=4, **setting)
    experiment.save(tmp_path / "e.toml")
    loaded = Experiment.load(tmp_path / "e.toml")
    if spelling.is_user_defined(*setting.values()):
        with pytest.raises(InputError, match="a file holds no code"):
            iclab.sample_prompts(loaded.train, 1)
        loaded = loaded.replace(**setting)
    assert loaded == experiment
    assert hash(loaded) == hash(experiment)


@pytest.mark.parametrize("setting", CASES)
def test_a_sweep_gives_what_evaluate_gives(setting):
    experiment = Experiment(dim=DIM, context_length=4, **setting)
    table = iclab.sweep(experiment, {"noise_var": [0.01]}, "ridge:0.1", test_prompts=50)
    assert (
        table["icl_error"][0]
        == iclab.evaluate(experiment, "ridge:0.1", test_prompts=50).icl_error
    )


def test_a_flag_names_a_users_object_and_a_file_cannot(cli, tmp_path):
    own = {
        "task": outside.Waves(),
        "tokens": outside.Binary(),
        "noise": outside.Laplace(),
    }
    expected = iclab.evaluate(
        Experiment(dim=3, **own), outside.NoiseAwareMean(), versus=outside.last_label
    )
    flags = (
        "--task outside:Waves --tokens outside:Binary --noise outside:Laplace "
        "--versus outside:last_label"
    )
    assert (
        cli(f"evaluate --dim 3 --json --predictor outside:NoiseAwareMean {flags}").json
        == expected.to_dict()
    )
    for key in ("task", "kernel", "test_noise", "predictor", "versus"):
        (tmp_path / "e.json").write_text(
            json.dumps({"predictor": "zero", key: "this:s"})
        )
        assert cli("evaluate", tmp_path / "e.json").refused(
            "never runs code"
        )  # importing `this` prints


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--task outside:Wave", ["did you mean 'Waves'"]),
        ("--task absent_module:Waves", ["no module 'absent_module'"]),
        ("--task outside:last_label", ["is no task", "iclab.tasks"]),
        ("--task iclab.tasks:SingleIndex", ["make an instance"]),
        ("--kernel lag:values.csv", ["did you mean 'lags'"]),
    ],
)
def test_a_bad_reference_names_its_cause(cli, flag, words):
    assert cli(f"evaluate --predictor zero {flag}").refused(*words)


class Misshapen(tasks.Family, tokens.Distribution, noise.Distribution):
    def draw(self, *arguments):
        return np.zeros(2)

    def label(self, tasks, x):
        return np.zeros(2)


class OwnDraws(tokens.Distribution):
    def draw(self, rng, gaussian):
        return rng.laplace(scale=0.5**0.5, size=gaussian.shape)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({key: Misshapen()}, r"Misshapen.draw returned shape \(2,\)")
            for key in ("task", "tokens", "noise")
        ),
        ({"task": tasks.SingleIndex(lambda u: u * math.nan)}, "NaN"),
        ({"task": outside.Waves}, r"pass an instance, Waves\("),
        ({"tokens": OwnDraws(), "kernel": "ar1:0.5"}, "take no kernel"),
        ({"task": outside.Waves(), "task_drift": "ar1:0.5"}, "cannot drift"),
    ],
)
def test_a_users_mistake_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        sample(3, **settings)
