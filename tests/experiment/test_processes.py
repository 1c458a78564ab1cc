"""Prompts that are one process, and labels that remember."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.signal import lfilter
from support import assert_mean

import iclab
from iclab import Experiment, InputError, PromptDistribution, tasks
from iclab._support import autoregression

AR = PromptDistribution(dim=4, context_length=12, noise_var=0, task="autoregressive")


def coefficients(partial):
    """Durbin and Levinson's recursion."""
    found = np.empty(0)
    for each in partial:
        found = np.append(found - each * found[::-1], each)
    return found


def test_an_autoregression_is_stationary_and_its_task_leaves_the_floor():
    x, y, x_query, y_query, drawn = iclab.sample_prompts(AR, 20_000)
    tokens, labels = (
        2 * np.concatenate([x, x_query[:, None]], 1),
        np.column_stack([y, y_query]),
    )
    np.testing.assert_array_equal(
        tokens[:, 1:], np.concatenate([labels[:, :-1, None], tokens[:, :-1, :-1]], 2)
    )
    assert_mean(np.column_stack([tokens[:, 0], labels]) ** 2, 1)
    shocks = labels - np.vecdot(tokens, np.array([*map(coefficients, drawn)])[:, None])
    assert_mean(shocks**2, (1 - 0.75 / 3) ** 4)
    assert_mean((shocks[..., None] * tokens).reshape(len(x), -1), 0)


@pytest.mark.parametrize(
    ("dim", "steps", "bound"), [(1, 65, 0.99), (5, 96, 0.5), (40, 1000, 1)]
)
def test_jumps_give_the_series_of_single_steps(dim, steps, bound, monkeypatch):
    rng = np.random.default_rng(0)
    partials = rng.uniform(-bound, bound, (dim, 3))
    shocks = rng.standard_normal((dim + steps, 3))
    assert autoregression._jumps_pay(dim, 3, steps)
    by_jumps = autoregression.autoregress(partials, shocks)
    monkeypatch.setattr(autoregression, "_jumps_pay", lambda *sizes: False)
    by_steps = autoregression.autoregress(partials, shocks)
    np.testing.assert_allclose(by_jumps, by_steps, atol=1e-10)


def test_the_query_follows_the_task_until_it_is_set(tmp_path):
    shifted = Experiment(dim=4, test_task="autoregressive")
    shifted.save(tmp_path / "shifted.toml")
    assert (shifted.query, shifted.test_query) == ("independent", "correlated")
    assert Experiment.load(tmp_path / "shifted.toml") == shifted
    assert shifted.replace(task="autoregressive").query == "correlated"
    whole = Experiment(train=AR.replace(query="independent"), test=AR)
    assert Experiment.from_dict(whole.to_dict()) == whole
    _, y, x_query, *_ = iclab.sample_prompts(whole.train, 5000)
    assert_mean(y[:, -1] * x_query[:, 0], 0)


@pytest.mark.parametrize("query", ["correlated", "independent"])
def test_every_position_has_the_error_of_a_prompt_of_that_length(query):
    experiment = Experiment(train=AR.replace(query=query))
    curve = iclab.evaluate(experiment, "ridge:1", by_position=True, test_prompts=8000)
    short = iclab.evaluate(
        experiment.replace(context_length=5), "ridge:1", test_prompts=8000, seed=1
    )
    stderr = np.hypot(curve.position_stderrs[5], short.icl_stderr)
    assert abs(curve.position_errors[5] - short.icl_error) < 4 * stderr


def test_simulation_fits_it_and_a_sweep_varies_it():
    experiment = Experiment(train=AR, n_prompts=2000)
    fitted = iclab.simulate(experiment, repeats=4)
    scored = iclab.evaluate(experiment, fitted.models[0])
    assert abs(
        fitted.icl_errors[0] - scored.icl_error
    ) < 4 * scored.icl_stderr * np.sqrt(1 + 25_000 / 4096)
    table = iclab.sweep(
        experiment, {"task.bound": [0.1, 0.9]}, "ridge:1", test_prompts=2000
    )
    assert table["icl_error"][1] < 1 < table["icl_error"][0]


@pytest.mark.parametrize(
    "line",
    [
        "evaluate --predictor zero --kernel ar1:0.5",
        "evaluate --predictor zero --tokens uniform",
        "evaluate --predictor zero --query repeated",
        "evaluate --predictor zero --task-cov linear",
        "evaluate --predictor gaussian-process",
        "evaluate --predictor pool-posterior",
        "train --model gpt --curriculum",
        "theory",
    ],
)
def test_what_has_no_meaning_for_a_process_is_refused(cli, line):
    assert cli(f"{line} --task autoregressive --dim 3").refused()


def test_a_process_that_returns_the_wrong_shape_is_named():
    class Short(tasks.Process):
        def run(self, rng, tasks, steps, dim):
            return np.zeros((len(tasks), steps - 1, dim)), np.zeros((len(tasks), steps))

    with pytest.raises(
        InputError, match=r"Short.run returned shape .* in shape \(\d+, 9, 2\)"
    ):
        iclab.sample_prompts(PromptDistribution(dim=2, task=Short()), 1)


@dataclass(frozen=True)
class Echo(tasks.Family):
    """y_t = w·x_t + 0.8 y_(t−1), or the same backwards in time."""

    direction: int = 1

    def label(self, tasks, x):
        return lfilter(
            [1], [1, -0.8], np.vecdot(x, tasks[:, None])[:, :: self.direction]
        )[:, :: self.direction]


def exact_fit(x, y, x_query):
    new = y - 0.8 * np.pad(y, ((0, 0), (1, 0)))[:, :-1]
    return (
        np.vecdot(x_query, (np.linalg.pinv(x) @ new[..., None])[..., 0])
        + 0.8 * y[:, -1]
    )


@pytest.mark.parametrize("query", ["independent", "correlated", "repeated"])
def test_an_exact_fit_of_labels_that_remember_is_exact_at_every_position(query):
    experiment = Experiment(
        dim=2, context_length=8, noise_var=0, task=Echo(), query=query
    )
    errors = iclab.evaluate(
        experiment, exact_fit, by_position=True, test_prompts=200
    ).position_errors
    assert errors[0] > 0.5
    assert errors[2:].max() < 1e-15


@pytest.mark.parametrize(
    ("settings", "predictor", "options"),
    [
        ({"task": Echo(-1)}, "zero", {"by_position": True}),
        ({"task": Echo(), "task_drift": "ar1:0.5"}, "zero", {}),
        ({"task": Echo()}, "pool-posterior", {}),
        ({"task": Echo()}, "gaussian-process", {}),
    ],
)
def test_what_would_break_a_labels_memory_is_refused(settings, predictor, options):
    with pytest.raises(InputError, match="depend on"):
        iclab.evaluate(
            Experiment(dim=2, **settings), predictor, test_prompts=10, **options
        )
