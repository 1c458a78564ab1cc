"""The posterior of a mixture, its oracle, and the error on each component."""

import json
import math

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

import iclab
from iclab import Experiment, InputError, baselines
from iclab._experiment.prompts import feature_covariance, task_covariance
from iclab._experiment.streams import sequence_blocks
from iclab._predictors import label_evidence
from iclab._predictors.floor import floor_scorer
from iclab._predictors.reports import over_repeats
from iclab._predictors.resolve import BASELINES

NOISES = {"noise_var": [0.05, 0.4, 2]}
SMALL = Experiment(dim=3, context_length=6, noise_var=0.1)
MIXED = SMALL.replace(mix=NOISES)
FULL = np.array([[2.0, 0.5, 0.2], [0.5, 1.0, -0.3], [0.2, -0.3, 0.6]])


def correlations(kernel, size, reaches_query):
    """Return the correlations of some positions, of which the last is the query."""
    places = np.arange(size)
    matrix = kernel.evaluate(np.abs(places[:, None] - places).astype(float))
    if not reaches_query:
        matrix[-1, :-1] = matrix[:-1, -1] = 0
    return matrix


def literal_component(prompts, x, y, x_query):
    """Return one component's forecast, and the log density of all that is seen."""
    tokens = np.vstack([x, x_query])
    size = len(tokens)
    runs_on = prompts.query == "correlated"
    kernel = correlations(prompts.kernel, size, runs_on)
    of_tokens = np.kron(kernel, feature_covariance(prompts).matrix / prompts.dim)
    signal = tokens @ task_covariance(prompts).matrix @ tokens.T
    joint = signal * correlations(prompts.task_drift, size, True)
    joint += prompts.noise_var * correlations(prompts.noise_kernel, size, runs_on)
    forecast = joint[-1, :-1] @ np.linalg.solve(joint[:-1, :-1], y)
    density = multivariate_normal.logpdf(y, cov=joint[:-1, :-1])
    return forecast, density + multivariate_normal.logpdf(tokens.ravel(), cov=of_tokens)


def literal_bayes(mixture, x, y, x_query):
    parts = [literal_component(c.prompts, x, y, x_query) for c in mixture.components]
    forecasts, densities = np.transpose(parts)
    priors = np.log([component.weight for component in mixture.components])
    return softmax(priors + densities) @ forecasts


def sequences(prompts, count):
    return next(sequence_blocks(prompts, count, 0, "test"))


CORRELATED = {"query": "correlated", "noise_kernel": "ar1:0.6"}
CASES = {
    "noise": {"mix": NOISES},
    "short": {"mix": NOISES, "context_length": 2},
    "weights": {"mix": {"noise_var+weight": "0.1/5,1/1"}, "task_cov": FULL},
    "scales": {"mix": {"task_cov.scale": [0, 0.5, 3], "noise_var": [0.1, 1]}},
    "tasks": {"mix": {"task_cov": ["spike:1", "linear", FULL]}},
    "features": {"mix": {"feature_cov+noise_var": [("linear", 0.1), (FULL, 1)]}},
    "kernels": {"mix": {"kernel+noise_var": "independent/1,ar1:0.5/0.1,ar1:-0.3/0.4"}},
    "next token": {
        "mix": {"kernel+task_cov": "ar1:0.2/linear,ar1:0.6/isotropic"},
        "query": "correlated",
    },
    "queries": {
        "mix": {"query": "independent,correlated"},
        "kernel": "ar1:0.4",
        "noise_kernel": "ar1:0.6",
    },
    "noise kernels": {
        "mix": {"noise_kernel": "independent,ar1:0.8", "noise_var": [0.1, 1]},
        "query": "correlated",
    },
    "short, with a noise kernel": {"mix": NOISES, "context_length": 3, **CORRELATED},
    "drift": {"mix": {"task_drift": "constant:1,ar1:0.7", **NOISES}, **CORRELATED},
}


@pytest.mark.parametrize("reduction_cost", [0, math.inf])
@pytest.mark.parametrize("case", CASES)
def test_bayes_is_its_literal_twin_at_every_position(case, reduction_cost, monkeypatch):
    monkeypatch.setattr(label_evidence, "_REDUCTION_COST", reduction_cost)
    experiment = SMALL.replace(**CASES[case])
    x, y, queries, _ = sequences(experiment.test, 3)
    expected = np.zeros(queries.shape[:2])
    for row, seen in np.ndindex(expected.shape):
        if seen:
            prompt = x[row, :seen], y[row, :seen], queries[row, seen]
            expected[row, seen] = literal_bayes(experiment.test, *prompt)
    rule = baselines.Bayes().predictor(experiment)
    np.testing.assert_allclose(rule.by_position(x, y, queries), expected, atol=1e-7)
    np.testing.assert_allclose(rule(x, y, queries[:, -1]), expected[:, -1], atol=1e-7)


@pytest.mark.parametrize("case", ["scales", "next token", "drift"])
def test_the_oracle_is_its_literal_twin(case):
    experiment = SMALL.replace(**CASES[case])
    result = iclab.evaluate(
        experiment, "oracle", test_prompts=8, by_position=True, keep_predictions=True
    )
    x, y, queries, _ = sequences(experiment.test, 8)
    for row in result.to_frame("predictions").query("position > 0").itertuples():
        own = experiment.test.components[row.component].prompts
        seen = (row.prompt, slice(row.position))
        query = queries[row.prompt, row.position]
        expected, _ = literal_component(own, x[seen], y[seen], query)
        assert row.prediction == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    "settings",
    [
        {"mix": {"noise_var": [0, 1e-4, 1]}},
        {"mix": {"noise_var": [0, 1]}, "tokens": "student:3", "task_cov": "spike:1"},
        {"mix": {"feature_cov+noise_var": "spike:1/0.01,spike:2/1,isotropic/0.1"}},
        {"mix": {"kernel+noise_var": "constant:1/0.01,ar1:0.9/1"}},
        {"mix": {"noise_kernel": "constant:1,independent"}, "query": "correlated"},
    ],
)
@pytest.mark.parametrize("by_position", [False, True])
def test_a_singular_component_is_known_for_certain(settings, by_position):
    experiment = SMALL.replace(context_length=8, **settings)
    result = iclab.evaluate(
        experiment, "bayes", versus="oracle", test_prompts=200, by_position=by_position
    )
    if settings["mix"].get("noise_var") == [0, 1e-4, 1]:
        assert result.prediction_gap < 1e-6  # The two noisy levels can be confused.
    else:
        assert result.prediction_gap < 1e-10


@pytest.mark.parametrize(
    "settings",
    [
        {
            "mix": {"kernel+noise_var": "ar1:0.5/0.01,independent/1"},
            "query": "repeated",
        },
        {
            "mix": {"kernel+noise_var": "ar1:0.5/0.01,ar1:0/1"},
            "query": "orthogonal",
            "task_cov": "spike:1",
        },
        {"mix": NOISES, "rotation": "random", "feature_cov": "powerlaw:2"},
        {"mix": {"dim": [3, 5], "context_length": [1, 2], **NOISES}},
    ],
)
def test_the_excess_over_the_oracle_is_the_gap_to_it(settings):
    """This holds only if the residual of `bayes` is orthogonal to its forecast."""
    if "dim" not in settings["mix"]:
        settings = {"dim": 3, "context_length": 2, **settings}
    result = iclab.evaluate(
        Experiment(**settings), "bayes", versus="oracle", keep_predictions=True
    )
    frame = result.to_frame("predictions")
    products = (frame.truth - frame.prediction) * frame.prediction
    assert abs(products.mean()) < 4 * products.sem()
    assert abs(result.difference - result.prediction_gap) < 4 * result.difference_stderr
    assert result.difference > 4 * result.difference_stderr


def test_the_floor_for_two_noise_levels_of_vladymyrov_et_al():
    experiment = Experiment(dim=10, context_length=20, mix={"noise_var": [0.1, 0.9]})
    result = iclab.evaluate(experiment, "bayes", versus="oracle", test_prompts=10_000)
    # Their unit is a fifth of ours, and the reference has one digit.
    excess = 5 * result.prediction_gap
    assert abs(excess - 0.006) < 0.0005 + 4 * 5 * result.prediction_gap_stderr


def test_without_a_mixture_all_four_posteriors_agree():
    experiment = SMALL.replace(**CORRELATED, task_cov=FULL)
    errors = {
        iclab.evaluate(experiment, name, test_prompts=50).icl_error
        for name in ("bayes", "oracle", "training-bayes", "bayes-ridge")
    }
    assert len(errors) == 1


def test_training_bayes_keeps_the_mixture_on_a_pinned_test():
    pinned = MIXED.replace(test_noise_var=2, test_context_length=9)
    x, y, query, *_ = iclab.sample_prompts(pinned.test, 2)
    prompts = zip(x, y, query, strict=True)
    expected = [literal_bayes(MIXED.train, *prompt) for prompt in prompts]
    found = baselines.TrainingBayes().predictor(pinned)(x, y, query)
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"task": "relu"}, "--task relu.*gaussian-process"),
        ({"mix": {"task": "linear,tree:2"}}, "--task tree:2.*--test-"),
        ({"mix": {"noise": "gaussian,student:5"}}, "--noise student"),
        ({"rotation": "random", "task_cov": "linear"}, "not Gaussian.*ridge"),
        ({"mix": {"tokens+noise_var": "gaussian/1,uniform/2"}}, "uniform.*oracle"),
        ({"mix": {"query+noise_var": "repeated/1,independent/2"}}, "repeated.*oracle"),
        (
            {
                "mix": {"feature_cov+noise_var": "linear/1,isotropic/2"},
                "rotation": "random",
            },
            "rotated.*oracle",
        ),
    ],
)
def test_bayes_refuses_what_it_cannot_compute(settings, words):
    experiment = SMALL.replace(**settings)
    with pytest.raises(InputError, match=words):
        iclab.evaluate(experiment, "bayes")
    assert floor_scorer(experiment.test, 10, 0) is None


def test_the_oracle_refuses_bare_arrays():
    with pytest.raises(InputError, match="must be told"):
        baselines.Oracle().predictor(MIXED)(*iclab.sample_prompts(MIXED.test, 2)[:3])


@pytest.mark.parametrize("mix", [NOISES, {"dim": [2, 3], "context_length": [4, 6]}])
def test_the_floor_is_the_error_of_bayes_on_the_same_prompts(mix):
    experiment = SMALL.replace(mix=mix)
    result = iclab.evaluate(experiment, "bayes", test_prompts=300, seed=3)
    assert floor_scorer(experiment.test, 300, 3).overall().mean == pytest.approx(
        result.icl_error
    )


REFUSING = {
    "bayes-ridge",
    "gaussian-process",
    "labels-only",
    "pool-posterior",
    "one-step",
    "best-descent",
    "gdpp",
    "paper-softmax",
    "best-softmax",
}


@pytest.mark.parametrize(
    "name", sorted(BASELINES.kinds.keys() - {"boosting", "logistic"})
)
@pytest.mark.parametrize("mix", [NOISES, {"context_length": [4, 6]}])
def test_each_baseline_takes_a_mixture_or_refuses_it(name, mix):
    experiment = SMALL.replace(mix=mix)
    refusing = set(REFUSING)
    if "context_length" in mix:
        refusing -= {"bayes-ridge", "gaussian-process", "labels-only"}
        refusing |= {"gradient-descent", "training-bayes"}
    if name in refusing:
        with pytest.raises(InputError, match="mix"):
            iclab.evaluate(experiment, name, test_prompts=5)
    else:
        result = iclab.evaluate(experiment, name, test_prompts=5, in_distribution=True)
        assert result.icl_error > 0
        assert result.idg_error > 0


@pytest.mark.parametrize(
    "mix", [{"noise_var+weight": "0.1/3,2/1"}, {"dim": [2, 3], "noise_var": [0.1, 2]}]
)
def test_each_component_has_the_error_of_its_own_prompts(mix):
    experiment = SMALL.replace(mix=mix)
    options = {"test_prompts": 2000, "by_component": True, "keep_predictions": True}
    result = iclab.evaluate(experiment, "zero", versus="ridge", **options)
    frame = result.to_frame("predictions")
    for index, row in enumerate(result.components):
        own = frame[frame.component == index]
        losses = (own.versus_prediction - own.truth) ** 2
        assert row["prompts"] == len(own)
        assert row["versus_error"] == pytest.approx(losses.mean())
        assert row["versus_stderr"] == pytest.approx(losses.sem())
        assert abs(row["icl_error"] - 1 - row["noise_var"]) < 4 * row["icl_stderr"]
        spread = math.sqrt(2000 * row["weight"] * (1 - row["weight"]))
        assert abs(len(own) - 2000 * row["weight"]) < 4 * spread
    assert result.to_frame().to_dict("records") == result.components
    again = iclab.evaluate(
        experiment, "zero", versus="ridge", chunk_size=77, by_position=True, **options
    )
    for row, same in zip(result.components, again.components, strict=True):
        assert same == pytest.approx(row)


def test_only_a_sign_component_has_an_accuracy():
    experiment = SMALL.replace(mix={"task": "linear,sign"})
    result = iclab.evaluate(experiment, "ridge", test_prompts=200, by_component=True)
    linear, sign = result.components
    assert result.accuracy is None
    assert "accuracy" not in linear
    assert sign["accuracy"] > 0.6


def test_a_component_without_prompts_has_no_error_until_a_repeat_draws_it():
    results = [
        iclab.evaluate(MIXED, "zero", test_prompts=1, by_component=True, seed=seed)
        for seed in range(12)
    ]
    assert [row["icl_error"] for row in results[0].components].count(None) == 2
    combined = over_repeats([result.to_dict() for result in results])["components"]
    assert sum(row["prompts"] for row in combined) == 12
    for index, row in enumerate(combined):
        drawn = [each for each in results if each.components[index]["prompts"]]
        assert row["icl_error"] == pytest.approx(np.mean([r.icl_error for r in drawn]))


def test_the_command_prints_and_draws_the_components(cli, tmp_path):
    line = "evaluate --dim 3 --mix noise_var=0.1,0.9 --predictor bayes --versus oracle"
    line += " --test-prompts 100 --by-component"
    assert "noise_var  Prompts  Log loss of bayes" in cli(line).out
    printed = cli(f"{line} --full --plot {tmp_path / 'c.png'}").out
    assert "noise_var  weight  prompts  icl_error" in printed
    assert "position" not in printed
    assert (tmp_path / "c.png").exists()
    rows = json.loads(cli(f"{line} --json").out)["components"]
    assert [row["noise_var"] for row in rows] == [0.1, 0.9]


def test_a_result_with_positions_and_components_draws_both():
    options = {"test_prompts": 50, "by_component": True, "by_position": True}
    result = iclab.evaluate(MIXED, "bayes", **options)
    _, panel = result.plot().axes
    drawn = panel.lines[0].get_xydata().tolist()
    assert drawn == [[row["noise_var"], row["icl_error"]] for row in result.components]
    assert "components" not in iclab.evaluate(MIXED, "zero", test_prompts=5).to_dict()


def test_positions_need_one_length():
    with pytest.raises(InputError, match="--test-context-length 6"):
        iclab.evaluate(SMALL.replace(mix={"alpha": [1, 2]}), "zero", by_position=True)
