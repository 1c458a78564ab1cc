"""What `evaluate` promises for any predictor."""

import math
import tracemalloc

import numpy as np
import pytest

import iclab
from iclab import ComputationError, Experiment, InputError
from iclab._experiment.streams import draw_prompts
from iclab._predictors.resolve import BASELINES
from iclab._predictors.tally import Tally

EXPERIMENT = Experiment(
    dim=4, context_length=12, kernel="exponential:2", query="correlated", noise_var=0.1
)


def last_label(x, y, x_query):
    return y[:, -1]


def seen_by_a_predictor(experiment=EXPERIMENT, **options):
    calls = []

    def spy(*arguments):
        calls.append(arguments)
        return last_label(*arguments)

    iclab.evaluate(experiment, spy, **options)
    return calls


def test_the_result_is_the_mean_and_standard_error_of_the_losses():
    prompts = draw_prompts(EXPERIMENT.test, 9000, 7, "test")
    own, other = (prompts.y[:, -1] - prompts.y_query) ** 2, prompts.y_query**2
    result = iclab.evaluate(
        EXPERIMENT, last_label, versus="zero", test_prompts=9000, seed=7
    )
    assert result.test_prompts == 9000
    assert result.icl_error == pytest.approx(own.mean(), rel=1e-12)
    assert result.icl_stderr == pytest.approx(
        own.std(ddof=1) / math.sqrt(9000), rel=1e-12
    )
    assert result.versus_error == pytest.approx(other.mean(), rel=1e-12)
    assert result.difference == pytest.approx((own - other).mean(), rel=1e-12)
    assert result.difference_stderr == pytest.approx(
        (own - other).std(ddof=1) / math.sqrt(9000), rel=1e-12
    )


def test_the_tally_keeps_a_small_spread_about_a_large_mean():
    values, tally = 1e9 + np.random.default_rng(0).standard_normal(10_000), Tally()
    for part in np.array_split(values, 7):
        tally.add(part)
    assert tally.stderr == pytest.approx(values.std(ddof=1) / 100, rel=1e-6)


def test_one_prompt_has_no_standard_error():
    assert iclab.evaluate(EXPERIMENT, "zero", test_prompts=1).icl_stderr is None


def test_the_default_standard_error_is_about_one_percent():
    result = iclab.evaluate(Experiment(dim=16, context_length=32), "one-step")
    assert round(100 * result.icl_stderr / result.icl_error) == 1


def test_one_seed_gives_every_predictor_the_same_prompts():
    paired = iclab.evaluate(
        EXPERIMENT, "least-squares", versus="bayes-ridge", test_prompts=3000
    )
    floor = iclab.evaluate(EXPERIMENT, "bayes-ridge", test_prompts=3000)
    assert paired.versus_error == floor.icl_error
    assert paired.difference_stderr < math.hypot(paired.icl_stderr, floor.icl_stderr)
    assert (
        iclab.evaluate(EXPERIMENT, "bayes-ridge", test_prompts=3000, seed=1).icl_error
        != floor.icl_error
    )


def test_more_prompts_begin_with_the_fewer():
    (few,), (many,) = (seen_by_a_predictor(test_prompts=count) for count in (10, 900))
    for short, long in zip(few, many, strict=True):
        np.testing.assert_array_equal(short, long[:10])


def test_prompts_follow_the_test_distribution():
    shifted = EXPERIMENT.replace(test_context_length=5, test_feature_cov="spike:2")
    ((x, y, x_query),) = seen_by_a_predictor(shifted, test_prompts=6)
    assert (x.shape, y.shape, x_query.shape) == ((6, 5, 4), (6, 5), (6, 4))
    assert x.any(axis=(0, 1)).tolist() == [False, True, False, False]


@pytest.mark.parametrize("chunk_size", [1, 700, None])
def test_the_label_of_the_query_cannot_reach_a_predictor(chunk_size):
    labels = draw_prompts(EXPERIMENT.test, 1030, 0, "test").y_query
    arrays = [
        part
        for call in seen_by_a_predictor(test_prompts=1030, chunk_size=chunk_size)
        for part in call
    ]
    assert all(
        array.base is None for array in arrays
    )  # a view would lead back to the whole prompt
    assert not np.isin(
        labels, np.concatenate([array.ravel() for array in arrays])
    ).any()


def test_a_predictor_that_overwrites_its_arguments_harms_no_other():
    def vandal(*arguments):
        answer = last_label(*arguments).copy()
        for array in arguments:
            array[:] = 0
        return answer

    result = iclab.evaluate(
        EXPERIMENT, vandal, versus=vandal, test_prompts=300, chunk_size=100
    )
    expected = iclab.evaluate(EXPERIMENT, last_label, test_prompts=300).icl_error
    assert (result.icl_error, result.versus_error) == (expected, expected)


@pytest.mark.parametrize(
    "name", sorted(BASELINES.kinds.keys() - {"greedy-tree", "boosting", "logistic"})
)
def test_the_result_does_not_depend_on_the_chunk_size(name):
    results = [
        iclab.evaluate(
            EXPERIMENT, name, versus=last_label, test_prompts=4500, chunk_size=size
        ).to_dict()
        for size in (None, 13, 10**6)
    ]
    for result in results:
        assert result.pop("warnings") == result.pop("warning_codes") == []
    assert results[1] == pytest.approx(results[0], rel=1e-13)
    assert results[2] == pytest.approx(results[0], rel=1e-13)


def test_chunks_have_the_size_that_was_asked_for():
    calls = seen_by_a_predictor(test_prompts=3100, chunk_size=1500)
    assert [len(x) for x, _, _ in calls] == [1500, 1500, 100]


def test_memory_is_flat_in_the_number_of_prompts():
    def peak(count):
        readings = []

        def measuring(*arguments):
            readings.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.reset_peak()
            return last_label(*arguments)

        tracemalloc.start()
        try:
            iclab.evaluate(EXPERIMENT, measuring, versus="zero", test_prompts=count)
            return max(
                *readings[1:], tracemalloc.get_traced_memory()[1]
            )  # the first includes setting up
        finally:
            tracemalloc.stop()

    assert (
        peak(300_000) - peak(20_000) < 280_000
    )  # less than a byte for each further prompt


def test_a_fitted_reduced_model_meets_its_exact_risk():
    model = iclab.simulate(EXPERIMENT.replace(n_prompts=400), repeats=1).models[0]
    shifted = EXPERIMENT.replace(
        test_context_length=30, test_task_cov="linear", test_query="independent"
    )
    for experiment in (EXPERIMENT, shifted):
        result = iclab.evaluate(experiment, model)
        assert (
            abs(result.icl_error - model.risk(experiment.test)) < 4 * result.icl_stderr
        )


def test_an_error_with_no_mean_is_flagged():
    at_threshold = iclab.evaluate(Experiment(dim=4, context_length=4), "least-squares")
    assert "heavy tails" in at_threshold.warnings[0]
    assert not iclab.evaluate(
        Experiment(dim=4, context_length=16), "least-squares"
    ).warnings


@pytest.mark.parametrize(
    ("predictor", "error", "message"),
    [
        (lambda x, y, q: y[:, :1], InputError, r"shape \(5, 1\) for 5 prompts"),
        (lambda x, y, q: 0.0, InputError, "one number for each"),
        (lambda x, y, q: None, InputError, "returned None"),
        (lambda x, y, q: [[1], [1, 2]], InputError, "real numbers"),
        (lambda x, y, q: np.full(5, np.nan), ComputationError, "NaN or infinity"),
        (lambda x, y, q: np.full(5, 1e200), ComputationError, "too large"),
        ("bayes-rige", InputError, "did you mean 'bayes-ridge'"),
        (".", InputError, r"TrainedModel\.load"),
        (iclab.baselines.Zero, InputError, r"pass an instance, Zero\(\)"),
        (3, InputError, "give a function"),
    ],
)
def test_a_bad_predictor_is_refused(predictor, error, message):
    with pytest.raises(error, match=message):
        iclab.evaluate(EXPERIMENT, predictor, test_prompts=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_prompts": 0}, "test_prompts must be at least 1"),
        ({"test_prompts": 10**9 + 1}, "test_prompts must be at most"),
        ({"chunk_size": 0}, "chunk_size must be at least 1"),
        ({"test_prompts": 10**9, "chunk_size": 10**9}, "lower chunk_size"),
        ({"seed": -1}, "seed must be at least 0"),
    ],
)
def test_options_past_their_limits_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        iclab.evaluate(Experiment(), "zero", **options)
