"""A rough formula is replaced by a simulation, and no answer lies below the floor."""

import math
from dataclasses import replace

import numpy as np
import pytest

from iclab import ComputationError, Experiment, evaluate, simulate, theory
from iclab._settling import effort, sampling
from iclab._settling.effort import Goal, SampleCost
from iclab._theory import attention

ROUGH = Experiment(dim=8, kernel="exponential:20", query="correlated")
SMALL_AND_ROUGH = Experiment(dim=4, kernel="exponential:8")
# With as many tokens as features and little noise, the floor's expansion is rough.
ROUGH_FLOOR = Experiment(dim=4, context_length=4, tau=50, noise_var=0.01)


def codes(result):
    return [warning.code for warning in result.warnings]


def agree(error, stderr, other, other_stderr):
    return abs(error - other) < 4 * math.hypot(stderr, other_stderr)


@pytest.fixture
def no_simulation(monkeypatch):
    monkeypatch.setattr(sampling, "simulate", pytest.fail)
    monkeypatch.setattr(sampling, "evaluate", pytest.fail)


@pytest.fixture
def short_simulation(monkeypatch):
    monkeypatch.setattr(sampling, "_GOALS", (Goal(precision=0.03, seconds=0.3),))


def test_a_rough_formula_is_replaced_by_a_simulation(cli):
    found = cli("theory --json --dim 8 --kernel exponential:20 --query correlated").json
    other = simulate(ROUGH, repeats=150, seed=1)
    assert (found["source"], found["warnings"]) == ("simulation", [])
    assert found["icl_stderr"] < 0.017 * found["icl_error"]
    assert agree(
        found["icl_error"], found["icl_stderr"], other.icl_error, other.icl_stderr
    )
    assert agree(
        found["idg_error"], found["idg_stderr"], other.idg_error, other.idg_stderr
    )
    assert found["formula_icl_error"] == theory(ROUGH, formula_only=True).icl_error
    assert found["formula_icl_error"] < 0.8 * other.icl_error

    unaided = simulate(ROUGH.replace(query="independent"), repeats=150, seed=1)
    with_gain = found["icl_error"] + found["query_gain"]
    assert agree(with_gain, 0.015 * with_gain, unaided.icl_error, unaided.icl_stderr)


def test_a_seed_fixes_the_simulated_answer(short_simulation):
    first, again, other = (theory(SMALL_AND_ROUGH, seed=seed) for seed in (3, 3, 4))
    assert first.source == "simulation"
    assert first.icl_error == again.icl_error != other.icl_error


def test_a_sound_formula_is_not_simulated(no_simulation):
    found = theory(Experiment())
    assert (found.source, found.bayes_source) == ("formula", "formula")
    assert (found.icl_stderr, found.bayes_stderr) == (None, None)
    assert found.formula_icl_error == found.icl_error


@pytest.mark.parametrize("options", [{"formula_only": True}, {"finite_size": False}])
def test_the_formula_alone_and_the_limit_never_simulate(no_simulation, options):
    found = theory(ROUGH, **options)
    assert found.source == "formula"
    assert found.warnings
    assert theory(ROUGH_FLOOR, **options).bayes_source != "simulation"


@pytest.mark.parametrize(
    ("experiment", "predictor"),
    [
        (ROUGH.replace(dim=256, context_length=32), "attention"),
        (Experiment(dim=64, tau=1, alpha=0.25), "attention"),
        # Two prompts from the peak, the error's variance is infinite.
        (Experiment(dim=4, n_prompts=22), "attention"),
        (Experiment(dim=8, context_length=11, kernel="ar1:0.8"), "least-squares"),
    ],
)
def test_the_warning_stays_where_simulation_would_take_too_long(
    no_simulation, experiment, predictor
):
    found = theory(experiment, predictor=predictor)
    assert (found.source, codes(found)) == ("formula", ["rough-correction"])


def test_a_rough_floor_is_simulated_too():
    found = theory(ROUGH_FLOOR, predictor="bayes-ridge")
    # Given the tokens, the posterior covariance gives the error exactly.
    x = np.random.default_rng(0).normal(scale=0.5, size=(20_000, 4, 4))
    posterior = np.linalg.inv(np.eye(4) + x.mT @ x / 0.01)
    errors = 0.01 + np.trace(posterior, axis1=1, axis2=2) / 4
    stderr = errors.std() / math.sqrt(len(errors))
    assert found.bayes_source == "simulation"
    assert agree(found.bayes_error, found.bayes_stderr, errors.mean(), stderr)
    assert found.bayes_error == found.icl_error
    assert found.formula_bayes_error == found.formula_icl_error
    assert theory(ROUGH_FLOOR, formula_only=True).bayes_error is None


def test_least_squares_is_simulated_as_near_its_peak_as_it_has_a_variance():
    experiment = Experiment(dim=4, context_length=11, kernel="ar1:0.9", noise_var=1)
    found = theory(experiment, predictor="least-squares")
    other = evaluate(experiment, "least-squares", seed=1)
    assert found.source == "simulation"
    assert agree(found.icl_error, found.icl_stderr, other.icl_error, other.icl_stderr)


def give_wrong_formula(monkeypatch, error):
    predict = attention.predict

    def wrong(*arguments):
        return replace(predict(*arguments), icl_error=error, warnings=())

    monkeypatch.setattr(attention, "predict", wrong)


@pytest.mark.parametrize("error", [math.nan, math.inf, -1.0, 0.3])
def test_an_impossible_error_is_never_the_answer(monkeypatch, short_simulation, error):
    # Four tokens reveal at most half of a task in eight dimensions.
    experiment = Experiment(dim=8, context_length=4)
    give_wrong_formula(monkeypatch, error)
    found = theory(experiment)
    assert (found.source, found.formula_icl_error) == ("simulation", None)
    assert found.icl_error > 0.5
    for options in ({"formula_only": True}, {"finite_size": False}):
        with pytest.raises(ComputationError, match="iclab simulate"):
            theory(experiment, **options)


def test_an_error_just_below_the_floor_is_raised_to_it(monkeypatch):
    floor = theory(Experiment()).bayes_error
    give_wrong_formula(monkeypatch, 0.99 * floor)
    assert theory(Experiment()).icl_error == floor


def test_a_simulation_that_stays_noisy_says_so(monkeypatch):
    monkeypatch.setattr(effort, "_TRIAL_SECONDS", 0.0)
    monkeypatch.setattr(sampling, "_GOALS", (Goal(precision=1.0, seconds=1.0),))
    found = theory(Experiment(dim=2, n_tasks=2, kernel="exponential:50"))
    assert found.icl_stderr > 0.03 * found.icl_error
    assert "noisy-simulation" in codes(found)


class Mean:
    """A sample of numbers whose mean and standard deviation are both 1."""

    def __init__(self, size):
        self.size = size
        self.icl_error = 1.0
        self.icl_stderr = 1 / math.sqrt(size)


@pytest.mark.parametrize(
    ("goals", "size"),
    [
        ([Goal(0.5, 100)], 20),  # The trial is enough.
        ([Goal(0.05, 100)], 480),  # This needs 400, and a fifth is added.
        ([Goal(0.01, 2)], 200),  # The work runs out.
        ([Goal(0.01, 2), Goal(0.05, 100)], 480),
    ],
)
def test_a_sample_grows_until_it_is_precise_or_too_dear(goals, size):
    workload = SampleCost(
        seconds_each=0.01, fewest=8, trial=20, most=10**6, negligible_error=0
    )
    assert workload.sample(Mean, goals).size == pytest.approx(size, abs=1)


@pytest.mark.parametrize("n_prompts", [19, 20, 21])
def test_the_mean_is_infinite_within_one_prompt_of_the_peak(no_simulation, n_prompts):
    found = theory(Experiment(dim=4, n_prompts=n_prompts))
    assert (found.icl_error, codes(found)) == (math.inf, ["diverges"])


@pytest.mark.parametrize("option", [{"training_time": 3}, {"training_time": "best"}])
def test_a_rough_point_during_training_is_simulated_too(short_simulation, option):
    found = theory(SMALL_AND_ROUGH, **option)
    other = simulate(SMALL_AND_ROUGH, training_time=found.training_time, seed=1)
    assert found.source == "simulation"
    assert agree(found.icl_error, found.icl_stderr, other.icl_error, other.icl_stderr)
    loss_stderr = other.training_loss_stderr
    assert agree(found.training_loss, loss_stderr, other.training_loss, loss_stderr)


def test_rare_bad_fits_widen_the_standard_error(monkeypatch):
    """A few fits are far off here. The mean of 3,000 repeats is 0.400 ± 0.003."""
    monkeypatch.setattr(sampling, "_GOALS", (Goal(precision=1.0, seconds=15.0),))
    experiment = Experiment(dim=8, task="sign", feature_cov="spike:1", kappa=1)
    found = theory(experiment)
    assert agree(found.icl_error, found.icl_stderr, 0.400, 0.003)
    assert found.icl_stderr > 0.002


def test_beside_the_peak_the_warning_names_a_remedy_that_works(no_simulation):
    (warning,) = theory(Experiment(dim=8, n_prompts=74)).warnings
    assert "--ridge" in warning
    assert "iclab simulate" not in warning
