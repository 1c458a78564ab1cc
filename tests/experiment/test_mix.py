"""Each prompt of a mixture draws its own settings."""

import copy
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from outside import Binary, Laplace, Waves
from support import assert_mean, assert_same_means

import iclab
from iclab import Experiment, InputError, PromptDistribution, kernels, spectra, tasks
from iclab._experiment.experiment import content_labels, sizes_used, with_test
from iclab._experiment.labelling import one_task, pool_of, task_pool
from iclab._experiment.prompts import by_size, task_covariance, token_correlation
from iclab._experiment.settings import PROMPT_KEYS, SETTINGS
from iclab._experiment.streams import draw_prompts, regrouped, sequence_blocks

NOISES = {"noise_var": [0.1, 0.9]}


class Slope(spectra.Spectrum):
    def evaluate(self, dim):
        return np.arange(1.0, dim + 1)


def tasks_of(batch, prompts, index):
    """Return the tasks of one component's prompts, in the shape of their family."""
    shape = one_task(prompts.components[index].prompts).shape
    tasks = batch.tasks[batch.component == index]
    flat = tasks.reshape(len(tasks), math.prod(tasks.shape[1:]))
    return flat[:, : math.prod(shape)].reshape(len(tasks), *shape)


@dataclass(frozen=True)
class Bell(kernels.Kernel):
    width: float = 1.0

    def evaluate(self, lags):
        return np.exp(-((lags / self.width) ** 2))


class Walk(tasks.Process):
    def run(self, rng, tasks, steps, dim):
        x = rng.standard_normal((len(tasks), steps, dim)).cumsum(axis=1)
        return x, x[:, :, 0]


def listed(prompts):
    return [(each.settings, round(each.weight, 9)) for each in prompts.components]


def test_flags_are_independent_and_keys_and_weights_move_together():
    mix = {"task+noise_var+weight": "linear/0/3,relu/1/1", "kernel.length": "1:2:1"}
    prompts = PromptDistribution(kernel="exponential:9", mix=mix)
    assert listed(prompts) == [
        ({"task": "linear", "noise_var": 0, "kernel.length": 1}, 0.375),
        ({"task": "linear", "noise_var": 0, "kernel.length": 2}, 0.375),
        ({"task": "relu", "noise_var": 1, "kernel.length": 1}, 0.125),
        ({"task": "relu", "noise_var": 1, "kernel.length": 2}, 0.125),
    ]
    last = PromptDistribution(task="relu", noise_var=1, kernel="exponential:2")
    assert prompts.components[-1].prompts == last


def test_equal_components_are_merged_and_a_lone_one_is_no_mixture():
    repeated = PromptDistribution(mix={"noise_var": [0.1, 0.9, 0.1]})
    assert repeated == PromptDistribution(mix={"noise_var+weight": "0.1/2,0.9/1"})
    assert repeated != PromptDistribution(mix=NOISES)
    lone = PromptDistribution(mix={"noise_var": [0.3]})
    assert lone == PromptDistribution(noise_var=0.3)
    assert (lone.is_mixed, lone.noise_var, listed(lone)) == (False, 0.3, [({}, 1)])


def test_an_at_sign_is_a_scale_and_no_weight():
    prompts = PromptDistribution(mix={"task_cov": "isotropic,isotropic@9"})
    found = [
        (task_covariance(each).mean_variance, w) for each, w, _ in prompts.components
    ]
    assert found == [(1, 0.5), (9, 0.5)]


@pytest.mark.parametrize("name", PROMPT_KEYS)
def test_a_mixed_setting_cannot_be_read_as_one_value(name):
    plain = Experiment(dim=4)
    values = [getattr(plain, name), SETTINGS[name].example]
    experiment = plain.replace(mix={name: values})
    for described in (experiment, experiment.test, copy.deepcopy(experiment.train)):
        with pytest.raises(InputError, match="the mixture has several"):
            getattr(described, name)
    assert pickle.loads(pickle.dumps(experiment)) == experiment


def test_what_components_share_can_be_read():
    prompts = PromptDistribution(dim=3, mix={"kernel": "ar1:0.1,ar1:0.2"})
    assert (prompts.dim, prompts.noise_var) == (3, 0.01)
    with pytest.raises(InputError, match="one kernel"):
        token_correlation(prompts)


def test_the_test_has_the_same_mixture_unless_a_key_is_pinned():
    mix = {"task+noise_var+weight": "linear/0/3,relu/1/1", "kernel.length": [1, 2]}
    experiment = Experiment(kernel="exponential:9", mix=mix)
    assert experiment.test == experiment.train
    pinned = experiment.replace(test_noise_var=0.5, test_kernel="independent")
    assert pinned.train == experiment.train
    assert listed(pinned.test) == [({"task": "linear"}, 0.75), ({"task": "relu"}, 0.25)]
    assert pinned.test_noise_var == 0.5

    other = pinned.replace(test_task="sign", test_mix={"noise_var": [2, 3]})
    assert other.test == PromptDistribution(task="sign", mix={"noise_var": [2, 3]})
    assert not other.replace(test_noise_var=4).test.is_mixed


def test_replace_pins_a_key_or_takes_a_new_mix():
    prompts = PromptDistribution(noise_var=5).replace(mix=NOISES)
    assert prompts == PromptDistribution(mix=NOISES)
    assert prompts.replace(noise_var=2) == PromptDistribution(noise_var=2)
    assert prompts.replace(mix={}) == PromptDistribution()
    lengths = prompts.replace(mix={"context_length": [3, 4]})
    assert lengths.replace(alpha=1) == PromptDistribution(alpha=1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mix": "noise_var=1,2"}, "must map keys"),
        ({"mix": {"noise_vr": [1]}}, "did you mean 'noise_var'"),
        ({"mix": {"dim.size": [1]}}, "key to mix"),
        ({"mix": {"kappa": [1, 2]}}, "--vary kappa"),
        ({"mix": {"test_noise_var": [1]}}, "--test-mix noise_var"),
        ({"mix": {"weight": [1, 2]}}, "moves along"),
        ({"mix": {"noise_var+weight": "1/0,2/1"}}, "weight"),
        ({"mix": {"noise_var": []}}, "mix noise_var has no values"),
        ({"mix": {"noise_var": [1, -1]}}, "at noise_var = -1"),
        ({"mix": {"kernel.length": [1]}}, "cannot mix kernel.length"),
        ({"mix": {"noise_var": [1], "noise_var+dim": "1/2"}}, "mixed twice"),
        ({"mix": {"alpha": [1], "context_length": [2]}}, "the same size"),
        ({"mix": {"alpha": [1, 2]}, "context_length": 3}, "remove one"),
        ({"mix": NOISES, "noise_var": 1}, "remove one"),
        ({"test_mix": NOISES, "test_noise_var": 1}, "remove one"),
        ({"mix": NOISES, "test_mix": {}}, "test_mix is empty"),
        ({"test_mix": {"dim": [2, 32]}}, "dimension 2"),
        ({"mix": {"noise_var": "1:40:1", "dim": "1:26:1"}}, "1,040 .* is 1,000"),
        ({"mix": {"task": "linear,tree"}, "task_cov": "linear"}, "at task = tree"),
    ],
)
def test_a_bad_mix_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        Experiment(**settings)


def features(x, y, x_query, y_query):
    """Return statistics of each prompt that the settings below all affect."""
    neighbours = np.vecdot(x[:, 0], x[:, 1])
    columns = [y[:, 0] ** 2, y_query**2, y_query, neighbours, np.abs(x_query[:, 0])]
    return np.column_stack(columns)


@pytest.mark.parametrize(
    "mix",
    [
        {
            "task+tokens+weight": [("linear", "gaussian", 3), (Waves(), Binary(), 1)],
            "noise+noise_var+kernel": [
                ("gaussian", 0, "ar1:0.8"),
                (Laplace(), 2, "ar1:0"),
            ],
        },
        {"noise_var+weight": "0/1,0.5/2,4/1"},
        {"noise_var": [0.2, 4], "noise": ["outliers:0.1", Laplace()]},
        {"noise_var": [0.2, 4], "query": ["correlated", "independent"]},
    ],
)
def test_each_prompt_has_the_law_of_its_component(mix):
    prompts = PromptDistribution(dim=2, context_length=3, mix=mix)
    batch = iclab.sample_prompts(prompts, 16000)
    blocks = sequence_blocks(prompts, 16000, 0, "prompts")
    sequences = next(regrouped(blocks, 16000))
    assert np.array_equal(sequences.component, batch.component)
    for index, (plain, weight, _) in enumerate(prompts.components):
        rows = batch.component == index
        assert_mean(rows.astype(float), weight)
        expected = features(*iclab.sample_prompts(plain, rows.sum(), seed=1)[:4])
        assert_same_means(features(*batch[:4])[rows], expected)
        x, y, x_queries, y_queries = (array[rows] for array in sequences)
        assert_same_means(features(x, y, x_queries[:, 1], y_queries[:, 1]), expected)


def test_batches_keep_their_components_and_unpack_as_five_arrays():
    prompts = PromptDistribution(dim=2, mix={"noise_var": [0, 1]})
    whole = iclab.sample_prompts(prompts, 3000, dtype=np.float32)
    batches = iclab.prompt_batches(prompts, 1500)
    second = [next(batches), next(batches)][1]
    assert np.array_equal(second.component, whole.component[1500:])
    x, y, _, _, weights = second
    is_exact = np.abs(y - np.vecdot(x, weights[:, None])).max(axis=1) < 1e-5
    assert np.array_equal(is_exact, second.component == 0)
    assert np.array_equal(pickle.loads(pickle.dumps(whole)).component, whole.component)
    assert not iclab.sample_prompts(PromptDistribution(dim=2), 3).component.any()


def test_smaller_prompts_and_tasks_end_in_nan():
    mix = {"dim+task": "2/linear,3/relu-net:2"}
    experiment = Experiment(alpha=2, noise_var=0, tau=1, mix=mix)
    batch = iclab.sample_prompts(experiment.train, 50)
    assert (batch.x.shape, batch.tasks.shape) == ((50, 6, 3), (50, 8))
    small = batch.component == 0
    assert np.isfinite(batch.x[~small]).all()
    assert np.isnan(batch.x[small, 4:]).all()
    assert np.isnan(batch.x[small, :, 2]).all()
    for index, (plain, _, _) in enumerate(experiment.train.components):
        rows = batch.component == index
        x = batch.x[rows, : plain.context_length, : plain.dim]
        labels = plain.task.label(tasks_of(batch, experiment.train, index), x)
        assert np.allclose(labels, batch.y[rows, : plain.context_length])
    assert (sizes_used(experiment)["dim"], experiment.n_prompts) == (None, 9)


def test_groups_have_one_size_each():
    prompts = PromptDistribution(mix={"noise_var": [0, 1], "dim+weight": "2/1,3/3"})
    small, large = by_size(prompts)
    assert small.prompts == PromptDistribution(dim=2, mix={"noise_var": [0, 1]})
    assert (large.weight, large.indices.tolist()) == (0.75, [1, 3])


def test_components_share_a_pool_if_they_draw_tasks_alike():
    experiment = Experiment(dim=3, n_tasks=4, mix={"task": "linear,tree:2"} | NOISES)
    pool = task_pool(experiment, seed=0)
    batch = draw_prompts(experiment.train, 600, 0, "any", pool=pool)
    pools = []
    for index, component in enumerate(experiment.train.components):
        used = np.unique(tasks_of(batch, experiment.train, index), axis=0)
        assert np.array_equal(used, np.unique(pool_of(pool, component.prompts), axis=0))
        pools.append(used)
    assert [len(each) for each in pools] == [4] * 4
    assert np.array_equal(pools[0], pools[1])
    with pytest.raises(InputError, match="draw their tasks differently"):
        iclab.sample_tasks(experiment.train, 4)

    plain = PromptDistribution(dim=3)
    shared = iclab.sample_tasks(plain.replace(mix=NOISES), 4)
    assert np.array_equal(shared, iclab.sample_tasks(plain, 4))


@pytest.mark.parametrize("suffix", ["toml", "json"])
@pytest.mark.parametrize(
    "settings",
    [
        {"mix": {"noise_var+weight": "0.1/1,0.9/2", "task": "linear,autoregressive"}},
        {"kernel": "ar1:0", "mix": {"kernel.coefficient": "0:0.5:0.1"}},
        {"mix": {"dim": [2, 3], "alpha": [1, 2]}, "test_mix": NOISES, "kappa": 2},
        {"mix": {"kernel": [[1, 0.2], "ar1:0.5"], "task_cov.scale": [1, 9]}},
        {"mix": {"kernel+context_length": [(Bell(1), 3), (Bell(2), 5)]}},
        {"kernel": Bell(), "mix": {"kernel.width": [1, 2]}, "test_noise_var": 1},
        {"task_cov": Slope(), "mix": {"dim": [2, 3]}},
        {"rotation": "random", "test_rotation": "none"},
    ],
)
def test_a_mixture_is_saved_and_loaded(settings, suffix, tmp_path):
    experiment = Experiment(**settings)
    others = [with_test(experiment, each) for each, _, _ in experiment.test.components]
    for each in (experiment, with_test(experiment, experiment.test), others[-1]):
        assert each.replace() == each
        each.save(tmp_path / f"e.{suffix}")
        loaded = Experiment.load(tmp_path / f"e.{suffix}")
        assert loaded == each
        assert content_labels(loaded) == content_labels(each)


@pytest.mark.parametrize(
    "settings",
    [
        {"mix": {"task": ["linear", Waves()]}},
        {"mix": {"task": ["linear", Walk()]}},
        {"task": Waves(), "mix": {"task.frequency": [1, 2]}},
    ],
)
def test_a_file_names_your_objects_in_a_mix_and_asks_for_them(settings):
    experiment = Experiment(dim=2, **settings)
    loaded = Experiment.from_dict(experiment.to_dict())
    assert content_labels(loaded) == content_labels(experiment)
    with pytest.raises(InputError, match="a file holds no code"):
        iclab.sample_prompts(loaded.train, 1)
    assert loaded.replace(**settings) == experiment


def test_stored_keys_tell_mixtures_apart_and_plain_ones_have_no_trace():
    mixes = ["1:50:1", "2:51:1", [0.1, 0.9], [0.9, 0.1], [0.1, 0.1, 0.9]]
    labels = [content_labels(Experiment(mix={"noise_var": each})) for each in mixes]
    assert len({each["mix"] for each in labels}) == len(mixes)
    plain = Experiment(rotation="none", mix={})
    for stored in (content_labels(plain), plain.to_dict()):
        assert not [key for key in stored if key.endswith(("mix", "rotation"))]


def test_flags_and_files_give_the_mixture_and_flags_override(cli, tmp_path):
    def simulated(line, *more):
        return cli(f"simulate --dim 2 --repeats 1 --json {line}", *more).json[
            "icl_error"
        ]

    def expected(**settings):
        return iclab.simulate(Experiment(dim=2, **settings), repeats=1).icl_error

    (tmp_path / "lags.txt").write_text("1\n0.3\n")
    path = tmp_path / "e.toml"
    path.write_text(
        'task = "relu"\n[mix]\nnoise_var = [0.1, 0.9]\n'
        '"kernel+alpha" = "lags:lags.txt/2,independent/3"\n'
    )
    joint = {"kernel+alpha": [([1, 0.3], 2), ("independent", 3)]}
    assert simulated("", path) == expected(task="relu", mix=NOISES | joint)
    assert simulated("--noise-var 1", path) == expected(
        task="relu", noise_var=1, mix=joint
    )
    assert simulated("--mix task=sign,outside:Waves", path) == expected(
        mix=NOISES | joint | {"task": ["sign", Waves()]}
    )
    assert simulated("--test-mix noise-var=0.1,0.9") == expected(test_mix=NOISES)
    assert cli("simulate --alpha 1", path).refused("kernel+alpha", "set all, or none")
    assert cli("simulate --mix noise_var").refused("KEY=A,B,C")
    assert cli("simulate --mix alpha=1,2 --mix alpha=3").refused("twice")
    assert cli("simulate --mix alpha=1,2 --alpha 3").refused("remove one")


@pytest.mark.parametrize(
    "command",
    [
        "theory",
        "theory --training-time 3",
        "design ridge",
        "design spectrum",
        "design length --target-error 0.9",
    ],
)
@pytest.mark.parametrize("flag", ["--mix", "--test-mix"])
def test_the_theory_refuses_a_mixture_and_names_simulate(command, flag, cli):
    outcome = cli(f"{command} --dim 4 {flag} noise_var=0.1,0.9")
    assert outcome.refused(f"{flag} noise_var=0.1,0.9", "iclab simulate")
