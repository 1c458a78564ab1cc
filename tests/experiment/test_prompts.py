"""Each kind of prompt against its definition."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import toeplitz
from support import assert_mean, random_correlation, random_covariance

import iclab
from iclab import Experiment, InputError, PromptDistribution, kernels, spectra, tokens
from iclab._experiment.parameters import parameter_keys, with_parameter
from iclab._experiment.settings import SETTINGS
from iclab._experiment.streams import sequence_blocks

DIM, LENGTH = 5, 4
LAGS = np.arange(LENGTH + 1.0)
COVARIANCE = random_covariance(DIM)


def described(**settings):
    return PromptDistribution(**{"dim": DIM, "context_length": LENGTH} | settings)


def sample(count=20_000, pool=None, **settings):
    """The tokens, labels and tasks, with the query as the last position."""
    batch = iclab.sample_prompts(described(**settings), count, tasks=pool)
    return (
        np.hstack([batch.x, batch.x_query[:, None]]),
        np.hstack([batch.y, batch.y_query[:, None]]),
        batch.tasks,
    )


def residuals(**settings):
    x, y, tasks = sample(**settings)
    return y - np.vecdot(x, tasks[:, None])


def outer(rows):
    return rows[:, :, None] * rows[:, None]


def walk(tree, x):
    node = 0
    while node < len(tree) // 2:
        node = 2 * node + (2 if x[int(tree[node])] > 0 else 1)
    return tree[node]


LITERAL = {
    "sparse:2": lambda w, x: w @ x,
    "relu": lambda w, x: 2**0.5 * max(w @ x, 0),
    "sign": lambda w, x: math.copysign(1, w @ x),
    "quadratic": lambda w, x: (DIM / 3) ** 0.5 * sum(w * x * x),
    "relu-net:7": lambda net, x: (
        (2 / 7) ** 0.5 * sum(a * max(np.dot(u, x), 0) for *u, a in net)
    ),
    "tree:3": walk,
}


@pytest.mark.parametrize("family", LITERAL)
def test_labels_follow_their_formula(family):
    x, y, tasks = sample(30, task=family, noise_var=0)
    expected = [
        [LITERAL[family](task, token) for token in run]
        for task, run in zip(tasks, x, strict=True)
    ]
    np.testing.assert_allclose(y, expected, atol=1e-12)


def test_a_sparse_task_has_that_many_coordinates_anywhere():
    *_, tasks = sample(task="sparse:2", task_cov="linear")
    assert (np.count_nonzero(tasks, axis=1) == 2).all()
    assert_mean(tasks**2, spectra.Linear().variances(DIM))


def test_a_networks_units_follow_the_task_covariance():
    *_, tasks = sample(task="relu-net:2", task_cov=COVARIANCE)
    assert_mean(outer(tasks[:, 1, :-1]), COVARIANCE)


@pytest.mark.parametrize("noise", ["gaussian", "student:9"])
@pytest.mark.parametrize("query", ["correlated", "independent", "repeated"])
def test_noise_has_its_kernel_and_runs_on_into_a_correlated_query_only(noise, query):
    expected = 0.3 * toeplitz(0.9 * np.exp(-LAGS / 4) + 0.1 * (LAGS == 0))
    if query != "correlated":
        expected[-1, :-1] = expected[:-1, -1] = 0
    kernel = "exponential:4@0.9+independent@0.1"
    assert_mean(
        outer(residuals(noise=noise, noise_kernel=kernel, noise_var=0.3, query=query)),
        expected,
    )


@pytest.mark.parametrize("kernel", ["ar1:0.6", "powerlaw:0.7"])
def test_long_noise_has_its_kernel(kernel):
    noise = residuals(
        count=3000,
        dim=1,
        context_length=450,
        noise_kernel=kernel,
        noise_var=1,
        query="correlated",
    )
    assert_mean(
        noise[:, -1:] * noise[:, :-6:-1], described(kernel=kernel).kernel.evaluate(LAGS)
    )


def test_student_noise_is_students():
    noise = residuals(noise="student:3", noise_var=2)[:, 0]
    assert stats.kstest(noise / math.sqrt(2 / 3), stats.t(3).cdf).pvalue > 1e-5


def test_outliers_replace_context_labels_only():
    x, y, tasks = sample(noise="outliers:0.2", noise_var=0)
    replaced = ~np.isclose(y, np.vecdot(x, tasks[:, None]), rtol=0, atol=1e-12)
    assert_mean(replaced, [0.2] * LENGTH + [0])
    assert_mean(y[replaced] ** 2, 25)


@pytest.mark.parametrize(
    "drift", ["exponential:2", random_correlation(LENGTH + 1)], ids=["lags", "matrix"]
)
def test_drifting_tasks_have_their_covariance(drift):
    """In one dimension, a noiseless label shows its task."""
    x, y, tasks = sample(dim=1, task_drift=drift, task_cov=[2.0], noise_var=0)
    expected = toeplitz(np.exp(-LAGS / 2)) if isinstance(drift, str) else drift
    assert_mean(outer(y / x[:, :, 0]), 2 * expected)
    np.testing.assert_allclose(y[:, -1], x[:, -1, 0] * tasks[:, 0], atol=1e-12)


def test_drift_has_the_task_covariance():
    x, y, _ = sample(task_drift="ar1:0.6", task_cov=COVARIANCE, noise_var=0)
    first, second = DIM * y[:, 0, None] * x[:, 0], DIM * y[:, 2, None] * x[:, 2]
    assert_mean(first[:, :, None] * second[:, None], 0.6**2 * COVARIANCE)


def test_the_pool_gives_the_querys_task_and_the_rest_are_drawn_given_it():
    x, y, _ = sample(dim=1, pool=[[3.0]], task_drift="ar1:0.6", noise_var=0)
    nearness = 0.6 ** LAGS[::-1]
    assert_mean(y / x[:, :, 0], 3 * nearness)
    assert_mean((y / x[:, :, 0] - 3 * nearness) ** 2, 1 - nearness**2)


@pytest.mark.parametrize(
    ("distribution", "correlation"),
    [
        ("uniform", lambda r: 6 / np.pi * np.arcsin(r / 2)),
        ("student:9", lambda r: r * 3.5 * (math.gamma(4) / math.gamma(4.5)) ** 2),
    ],
)
def test_tokens_keep_their_covariance_and_bend_the_kernel(distribution, correlation):
    x, *_ = sample(
        tokens=distribution,
        kernel="ar1:0.8",
        query="correlated",
        feature_cov=COVARIANCE,
    )
    assert_mean(DIM * outer(x[:, 1]), COVARIANCE)
    assert_mean(DIM * x[:, -1, :, None] * x[:, -2, None], correlation(0.8) * COVARIANCE)


def test_uniform_tokens_are_the_normal_distribution_function():
    z = np.linspace(-7, 7, 1001).reshape(1, -1, 1)
    np.testing.assert_allclose(
        tokens.Uniform().draw(None, z), 3**0.5 * (2 * stats.norm.cdf(z) - 1), atol=2e-6
    )


@pytest.mark.parametrize("query", ["independent", "correlated"])
def test_the_context_shares_an_orthant_and_no_query_does(query):
    block = next(
        sequence_blocks(described(tokens="orthant", query=query), 1000, 0, "test")
    )
    signs = np.sign(block.x)
    assert (signs == signs[:, :1]).all()
    assert_mean(np.sign(block.x_queries) * signs[:, :1], 0)


@pytest.mark.parametrize("query", ["independent", "correlated"])
def test_a_table_gives_consecutive_whitened_rows_and_spans_no_gap(query):
    rows = np.column_stack(
        [np.arange(40.0), np.random.default_rng(0).standard_normal(40)]
    )
    rows[[7, 10, 30], 1] = np.nan
    complete = np.flatnonzero(~np.isnan(rows[:, 1]))
    standard = stats.zscore(rows[complete])
    left, _, right = np.linalg.svd(standard, full_matrices=False)
    whitened = left @ right * math.sqrt(len(complete) / 2)
    x, *_ = sample(3000, dim=2, tokens=rows, query=query)
    distances = np.linalg.norm(x[:, :, None] - whitened, axis=3)
    assert distances.min(axis=2).max() < 1e-12
    places = complete[distances.argmin(axis=2)]
    assert (np.diff(places[:, : LENGTH + (query == "correlated")]) == 1).all()
    assert query == "correlated" or set(places[:, -1]) == set(complete)


def test_a_table_comes_from_a_file_beside_the_experiment(tmp_path):
    rows = np.random.default_rng(0).standard_normal((30, 2)).round(3)
    lines = [
        f"2024-01-{day + 1:02};{a};{'' if day == 5 else b}"
        for day, (a, b) in enumerate(rows)
    ]
    (tmp_path / "rows.csv").write_text(
        "\n".join(["date;a;b", *lines]).replace(".", ",")
    )
    (tmp_path / "e.toml").write_text('dim = 2\ntokens = "table:rows.csv"')
    rows[5] = np.nan
    assert Experiment.load(tmp_path / "e.toml") == Experiment(dim=2, tokens=rows)
    Experiment(dim=2, tokens=rows).save(tmp_path / "e.json")
    assert Experiment.load(tmp_path / "e.json") == Experiment(dim=2, tokens=rows)


def test_results_pass_on_the_doubts_about_a_tables_file(cli, tmp_path):
    rows = np.random.default_rng(0).standard_normal((400, 2))
    rows[::19, 0] = -999
    np.savetxt(tmp_path / "rows.csv", rows, delimiter=",", header="a,b", comments="")
    for command in (
        "evaluate --predictor zero --test-prompts 9",
        "simulate --repeats 1",
    ):
        printed = cli(
            f"{command} --dim 2 --json --tokens", f"table:{tmp_path / 'rows.csv'}"
        ).json
        assert printed["warning_codes"].count("missing-code") == 1


@pytest.mark.parametrize("kernel", ["independent", "constant:1"])
def test_an_orthogonal_query_is_a_fresh_one_off_the_span(kernel):
    fresh, turned = (
        next(
            sequence_blocks(
                described(query=query, kernel=kernel, feature_cov=COVARIANCE),
                20,
                0,
                "test",
            )
        )
        for query in ("independent", "orthogonal")
    )
    for prompt, seen in itertools.product(range(20), range(LENGTH + 1)):
        context, token = fresh.x[prompt, :seen], fresh.x_queries[prompt, seen]
        rest = token - np.linalg.pinv(context, rtol=1e-10) @ context @ token
        expected = rest * np.linalg.norm(token) / np.linalg.norm(rest)
        np.testing.assert_allclose(turned.x_queries[prompt, seen], expected, atol=1e-7)


def test_a_repeated_query_is_any_earlier_token():
    block = next(sequence_blocks(described(query="repeated"), 1000, 0, "test"))
    same = (block.x_queries[:, :, None] == block.x[:, None]).all(axis=3)
    assert_mean(same, np.tri(LENGTH + 1, LENGTH, -1) / np.maximum(LAGS, 1)[:, None])


def test_an_independent_query_has_its_positions_task_and_no_later_token():
    prompts = described(dim=1, kernel="ar1:0.9", task_drift="ar1:0.5", noise_var=0)
    block = next(sequence_blocks(prompts, 1000, 0, "test"))
    np.testing.assert_allclose(
        (block.y_queries / block.x_queries[..., 0])[:, :-1], block.y / block.x[..., 0]
    )
    assert_mean(block.x_queries * block.x.mT, 0)


def test_endless_batches_are_the_sampled_prompts_in_order():
    batches = iclab.prompt_batches(described(task="tree"), 700, seed=2)
    whole = iclab.sample_prompts(described(task="tree"), 2100, seed=2, dtype=np.float32)
    for parts, expected in zip(
        zip(*itertools.islice(batches, 3), strict=True), whole, strict=True
    ):
        np.testing.assert_array_equal(np.concatenate(parts), expected)
        assert all(part.flags.c_contiguous and part.flags.writeable for part in parts)


def test_weights_scale_and_add_covariances(tmp_path):
    np.save(tmp_path / "c@2.npy", COVARIANCE)
    assert_mean(outer(sample(task_cov="isotropic@9")[2]), 9 * np.eye(DIM))
    assert_mean(
        outer(sample(task_cov="spike:1@1e+0 + Isotropic@0.5")[2]),
        np.diag([5.5, *[0.5] * 4]),
    )
    assert described(task_cov="linear@1") == described(task_cov="linear")
    assert described(task_cov=f"file:{tmp_path}/c@2.npy") == described(
        task_cov=COVARIANCE
    )
    total = described(task_cov=f"file:{tmp_path}/c@2.npy@3+isotropic").task_cov.values
    np.testing.assert_allclose(total, 3 * COVARIANCE + np.eye(DIM))


def test_mixtures_of_files_are_found_beside_the_experiment_and_stored(tmp_path):
    (tmp_path / "a+b.csv").write_text("1\n0.5\n")
    np.save(tmp_path / "m.npy", np.ones((3, 3)))
    (tmp_path / "e.toml").write_text(
        'context_length = 2\nkernel = "lags:a+b.csv@0.5+independent@0.5"\n'
        'noise_kernel = "lags:a+b.csv"\n'
        'task_drift = "matrix:m.npy@0.5+lags:a+b.csv@0.5"'
    )
    expected = Experiment(
        context_length=2,
        kernel=[1, 0.25],
        noise_kernel=[1, 0.5],
        task_drift=toeplitz([1, 0.75, 0.5]),
    )
    assert Experiment.load(tmp_path / "e.toml") == expected
    assert Experiment.load(tmp_path / "e.toml").to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    ("key", "before", "value", "after"),
    [
        ("task.count", "sparse:3", 2, "sparse:2"),
        ("test_noise.share", "outliers", 0.5, "outliers:0.5"),
        (
            "noise_kernel.length",
            "exponential:1@0.9+independent@0.1",
            4,
            "exponential:4@0.9+independent@0.1",
        ),
        (
            "task_drift.weight",
            "constant:1@0.5+ar1:0.2@0.5",
            0.7,
            "constant:1@0.7+ar1:0.2@0.3",
        ),
        ("task_cov.scale", "linear", 4, "linear@4"),
        ("task_cov.scale", "linear@2", 4, "linear@4"),
        ("feature_cov.power", "powerlaw:1@2", 3, "powerlaw:3@2"),
    ],
)
def test_parameters_can_be_changed(key, before, value, after):
    parse = SETTINGS[key.partition(".")[0]].parse
    assert key in parameter_keys()
    assert with_parameter(parse(before), key, value) == parse(after)


ROWS = np.random.default_rng(0).standard_normal((20, DIM))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "sparse:6"}, "6 of 5 coordinates"),
        ({"task": "tree:40"}, "memory: lower the depth"),
        ({"task": "relu:2"}, "as relu$"),
        ({"task": "tre"}, "did you mean 'tree'"),
        ({"task": "tree", "task_cov": "linear"}, "no vector for a covariance"),
        ({"task": "sparse", "task_drift": "ar1:0.5"}, "cannot drift"),
        ({"tokens": "student:2"}, "no variance: give more than 2"),
        ({"noise": "student:1"}, "no variance"),
        ({"noise": "outliers:2"}, "at most 1"),
        ({"kernel": "ar1:0.5@0.5+independent@0.4"}, "sum to 0.9"),
        ({"noise_kernel": "ar1:0.5+independent"}, "noise_kernel: .* sum to 2"),
        ({"task_cov": "linear@-1"}, "at least 0"),
        ({"task_drift": [1, 0.9, -0.9]}, "task_drift: .* not positive semi-definite"),
        ({"query": "orthogonal", "context_length": 5}, "below 5"),
        ({"query": "orthogonal", "feature_cov": "lowrank:3"}, "below 3"),
        ({"tokens": ROWS, "context_length": 20}, "too short.* at most 20"),
        ({"tokens": ROWS[:5]}, "too short: whitening"),
        ({"tokens": ROWS[:, :3]}, "set --dim 3"),
        ({"tokens": ROWS, "kernel": "ar1:0.5"}, "take no kernel"),
        ({"tokens": ROWS * [1, 0, 1, 1, 1]}, "column 2 .* constant"),
        (
            {"tokens": ROWS[:, [0, 1, 2, 3, 3]]},
            "column [45] .* follows from the others",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        described(**settings)


def test_a_mixture_takes_pairs():
    with pytest.raises(InputError, match=r"pairs \(Kernel, weight\)"):
        kernels.Mixture(kernels.Independent(), 1)
