"""Networks that are trained on the log loss say how sure they are."""

import json
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import iclab
from iclab import InputError, TrainedModel
from iclab._experiment.streams import sequence_blocks
from iclab._predictors.scoring import Scorer
from iclab._support.wording import with_stderr
from iclab._training import doubts, stepping
from iclab._training.architectures.causal import CausalArchitecture
from iclab._training.architectures.diagonal import DiagonalArchitecture
from iclab._training.architectures.papers import PapersArchitecture
from iclab._training.outputs import GAUSSIAN, MEAN, OUTPUTS, PROBABILITY
from iclab._training.scales import Scales
from iclab._training.scoring import CheckpointScores
from iclab.models import (
    MLP,
    CausalAttention,
    Diagonal,
    FeedForward,
    LinearAttention,
    SoftmaxAttention,
    Stack,
)
from training import literal, literal_causal
from training.own import Preconditioned
from training.small import QUICK, assert_same_training, codes
from training.test_checkpoint import watch_steps

FRESH = {"dim": 3, "context_length": 12, "n_prompts": math.inf, "n_tasks": math.inf}
NOISY = iclab.Experiment(**FRESH, noise_var=0.25)
BINARY = iclab.Experiment(**FRESH, task="logistic:4")
OPTIONS = {"steps": 400, "learning_rate": 0.02, "seeds": 1, "test_prompts": 2000}
DIM = 2
LENGTH = 4


def train(model="linear", experiment=NOISY, **options):
    return iclab.train(experiment, model, **{"loss": "log", **OPTIONS, **options})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("log")
    return train(out=path, snapshots=[0]), path


# The fast passes and their literal twins


def stack_pair(weights, mean, token):
    """Return the mean and the logarithm of exp(4 b + w·h) (1 + |U h|²)."""
    growth = 1 + np.sum((weights["variance.quadratic"] @ token) ** 2)
    exponent = 4 * weights["variance.bias"][0] + weights["variance"] @ token
    return [float(mean), np.log(np.exp(exponent) * growth)]


def literal_papers(architecture, weights, x, y, x_query):
    tokens = literal.tokens(x[None], y[None], x_query[None])
    width = architecture.width
    whole_token = weights | {"readout": math.sqrt(width) * np.eye(width)}
    token = literal.predict(architecture.stack, whole_token, tokens)[0]
    mean = literal.predict(architecture.stack, weights, tokens)[0]
    return stack_pair(weights, mean, np.asarray(token))


def literal_gpt(architecture, weights, x, y, x_query):
    whole_token = weights | {"readout": np.eye(architecture.width), "readout.bias": [0]}
    token = literal_causal.predict_one(architecture.stack, whole_token, x, y, x_query)
    mean = literal_causal.predict_one(architecture.stack, weights, x, y, x_query)
    return stack_pair(weights, mean, token)


def literal_diagonal(architecture, weights, x, y, x_query):
    xs = math.sqrt(DIM) * np.vstack([x, x_query])
    ys = np.append(y, 0.0)
    for layer in range(architecture.source.layers):
        of_x = xs @ xs[:-1].T / len(y)
        of_y = np.outer(ys, ys[:-1]) / len(y)
        to_x = weights["x_to_x"][layer] * of_x + weights["y_to_x"][layer] * of_y
        to_y = weights["x_to_y"][layer] * of_x + weights["y_to_y"][layer] * of_y
        xs, ys = xs - to_x @ xs[:-1], ys - to_y @ ys[:-1]
    if architecture.output == PROBABILITY:
        return -ys[-1] * np.exp(4 * weights["gain"][0])
    sizes = [1, np.mean(y**2), np.mean(ys[:-1] ** 2)]
    factors = np.exp(4 * weights["variance"])
    variance = factors[:3] @ sizes + factors[3:] @ sizes * np.mean(xs[-1] ** 2)
    return [-ys[-1], np.log(variance)]


LINEAR = PapersArchitecture(DIM, Stack(LinearAttention(), LinearAttention()))
MIXED = PapersArchitecture(DIM, Stack(LinearAttention(), SoftmaxAttention(), MLP()))
GPT = CausalArchitecture(DIM, Stack(CausalAttention(), FeedForward(), width=4), LENGTH)
DIAGONAL = DiagonalArchitecture(DIM, Diagonal(layers=3))


@pytest.mark.parametrize(
    ("architecture", "output", "twin"),
    [
        pytest.param(LINEAR, GAUSSIAN, literal_papers, id="linear"),
        pytest.param(MIXED, GAUSSIAN, literal_papers, id="mixed"),
        pytest.param(GPT, GAUSSIAN, literal_gpt, id="gpt"),
        pytest.param(DIAGONAL, GAUSSIAN, literal_diagonal, id="diagonal"),
        pytest.param(DIAGONAL, PROBABILITY, literal_diagonal, id="diagonal, ±1"),
    ],
)
def test_every_pass_gives_the_literal_outputs(architecture, output, twin):
    architecture = architecture.with_output(output)
    rng = np.random.default_rng(0)
    weights = architecture.named(rng.uniform(-0.2, 0.4, architecture.size))
    prompts = iclab.PromptDistribution(dim=DIM, context_length=LENGTH)
    x, y, x_queries, *_ = next(sequence_blocks(prompts, 2, 0, "test"))
    context = np.concatenate([x, y[..., None]], axis=2).mT
    queries = np.pad(x_queries, ((0, 0), (0, 0), (0, 1)))

    def passes(weights, context, queries):
        read = context @ context.mT / LENGTH if architecture.reads_gram else context
        last = queries[:, -1:]
        if architecture.causal:
            by_position = architecture.network(weights)(context, queries)
        else:
            by_position = architecture.every_position(weights, context, queries)
        seen = jnp.array(LENGTH)
        at_last = [
            architecture.network(weights)(read, last)[1, 0],
            architecture.dense_pass(weights, context, last).predictions[1, -1, 0],
            architecture.answer_queries(weights, read[1], seen, last[1])[0],
            by_position[1, -1],
        ]
        return at_last, by_position[1, 2]

    with jax.enable_x64():
        program = jax.jit(passes, compiler_options=QUICK)
        at_last, earlier = jax.device_get(program(weights, context, queries))
        expected = twin(architecture, weights, x[1], y[1], x_queries[1, -1])
        expected_earlier = twin(
            architecture, weights, x[1, :2], y[1, :2], x_queries[1, 2]
        )
    for found in at_last:
        np.testing.assert_allclose(found, expected, rtol=1e-8)
    np.testing.assert_allclose(earlier, expected_earlier, rtol=1e-8)


@pytest.mark.parametrize("architecture", [LINEAR, MIXED], ids=["bare", "embedded"])
def test_the_weights_that_a_user_reads_give_the_variance_in_their_units(architecture):
    scales = Scales(features=5, labels=30)
    architecture = architecture.with_output(GAUSSIAN).with_scales(scales)
    rng = np.random.default_rng(0)
    weights = architecture.named(rng.uniform(-0.2, 0.4, architecture.size))
    x, y, x_query = rng.normal(size=(LENGTH, DIM)), rng.normal(size=LENGTH), np.ones(2)
    scaled = literal_papers(architecture, weights, x, y, x_query)
    theirs = architecture.in_users_units(weights)
    found = literal_papers(architecture, theirs, 5 * x, 30 * y, 5 * x_query)
    assert found == pytest.approx([30 * scaled[0], scaled[1] + math.log(900)], 1e-4)


@pytest.mark.parametrize("architecture", [LINEAR, MIXED, GPT, DIAGONAL])
@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
def test_an_output_only_appends_weights(architecture, output):
    changed = architecture.with_output(output)
    start = changed.initial_weights(np.random.default_rng(0))
    plain = architecture.initial_weights(np.random.default_rng(0))
    assert start.shape == (changed.size,)
    np.testing.assert_array_equal(start[: architecture.size], plain)
    assert changed.with_output(MEAN) == architecture
    assert (changed == architecture) == (output == MEAN)


# What training reaches and reports


def test_the_intervals_cover_nine_labels_in_ten(saved):
    run, _ = saved
    assert abs(run.coverage - 0.9) < 4 * run.coverage_stderr
    assert abs(run.bayes_coverage - 0.9) < 4 * run.bayes_coverage_stderr
    # One variance for all queries would score this.
    constant = stats.norm(scale=math.sqrt(run.icl_error)).entropy()
    assert run.bayes_log_loss < run.log_loss < constant
    assert run.accuracy is None


def test_the_curves_and_their_plot_are_of_the_log_loss(saved):
    run, _ = saved
    # A validation has half as many prompts as this test.
    margin = 4 * math.sqrt(3) * run.log_loss_stderr
    assert abs(run.validation_errors[0, -1] - run.log_loss) < margin
    assert abs(run.training_losses[0, -1] - run.log_loss) < margin
    (axes,) = run.plot().axes
    assert (axes.get_ylabel(), axes.get_yscale()) == ("log loss (nats)", "linear")
    reading = with_stderr(run.log_loss, run.log_loss_stderr)
    assert f"log loss {reading} (test prompts)" in axes.get_title()
    (floor,) = [line for line in axes.lines if line.get_label() == "Bayes floor"]
    assert floor.get_ydata()[0] == run.bayes_log_loss


def test_other_units_shift_the_log_loss_and_change_nothing_else(saved):
    run, _ = saved
    small = train(experiment=NOISY.replace(task_cov=[1e-8] * 3, noise_var=0.25e-8))
    assert small.coverage == pytest.approx(run.coverage, abs=0.002)
    shift = math.log(1e-4)
    assert small.log_loss == pytest.approx(run.log_loss + shift, abs=1e-3)
    for curve in ("training_losses", "validation_errors"):
        shifted = getattr(run, curve) + shift
        np.testing.assert_allclose(getattr(small, curve), shifted, atol=1e-2)
    assert codes(small) == codes(run)


def test_an_unfinished_run_warns_of_its_log_loss_even_below_zero():
    small = NOISY.replace(task_cov=[1e-8] * 3, noise_var=0.25e-8)
    run = train(experiment=small, steps=50, learning_rate=0.005, checkpoints=2)
    assert run.validation_errors.max() < 0
    assert codes(run) == ["still-falling"]
    assert "validation log loss" in run.warnings[0]


def test_on_binary_labels_the_loss_is_the_cross_entropy():
    run = train(experiment=BINARY)
    model = run.models[0]
    prompts = iclab.sample_prompts(BINARY.test, 2000, seed=1)
    of_plus = (1 + model(*prompts[:3])) / 2
    losses = -stats.bernoulli(of_plus).logpmf(prompts.y_query > 0)
    assert abs(losses.mean() - run.log_loss) < 4 * math.sqrt(2) * run.log_loss_stderr
    assert run.log_loss < math.log(2) - 4 * run.log_loss_stderr
    assert run.accuracy > 0.5 + 4 * run.accuracy_stderr
    assert run.coverage is None


def test_the_squared_loss_reports_accuracy_but_no_log_loss():
    run = train(experiment=BINARY, loss="squared")
    assert run.accuracy > 0.5 + 4 * run.accuracy_stderr
    assert (run.log_loss, run.bayes_log_loss) == (None, None)


# Saving, resuming and starting from a saved model


def test_a_folder_and_a_file_keep_the_variance(saved, tmp_path):
    run, path = saved
    run.models[0].save(tmp_path / "model.safetensors")
    expected = iclab.evaluate(NOISY, run.models[0], test_prompts=300).log_loss
    assert expected is not None
    for source in (path, tmp_path / "model.safetensors"):
        loaded = TrainedModel.load(source)
        assert iclab.evaluate(NOISY, loaded, test_prompts=300).log_loss == expected
    start = TrainedModel.load(path).snapshots[0]
    assert iclab.evaluate(NOISY, start, test_prompts=300).log_loss > expected


def test_a_run_resumes_with_its_own_loss_and_refuses_another(
    saved, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("iclab._training.loop._SAVE_SECONDS", 0)
        watch_steps(patch, interrupt_at=200)
        with pytest.raises(KeyboardInterrupt):
            train(out=tmp_path, snapshots=[0])
    with pytest.raises(InputError, match="loss is log there and squared here"):
        train(out=tmp_path, loss="squared")
    assert_same_training(iclab.train(NOISY, out=tmp_path), saved[0])


def test_a_description_whose_loss_does_not_fit_its_model_is_damaged(saved, tmp_path):
    stored = json.loads((saved[1] / "model.json").read_text())
    stored["protocol"]["loss"] = "squared"
    (tmp_path / "model.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="its loss does not fit its model"):
        TrainedModel.load(tmp_path)


def test_init_keeps_the_loss_or_changes_it_and_starts_from_the_same_means(
    saved, tmp_path
):
    run, path = saved
    prompts = iclab.sample_prompts(NOISY.test, 20)[:3]
    brief = {"steps": 1, "snapshots": [0], "test_prompts": 10}

    def start_of(result):
        return result.models[0].snapshots[0](*prompts)

    same = iclab.train(NOISY, init=path, **brief)
    squared = iclab.train(NOISY, init=path, loss="squared", out=tmp_path, **brief)
    again = iclab.train(NOISY, init=tmp_path, loss="log", **brief)
    assert [each.log_loss is None for each in (same, squared, again)] == [0, 1, 0]
    np.testing.assert_allclose(start_of(same), run.models[0](*prompts), rtol=1e-5)
    np.testing.assert_allclose(start_of(squared), start_of(same), rtol=1e-5)
    np.testing.assert_allclose(start_of(again), squared.models[0](*prompts), rtol=1e-5)

    # Classes are never scaled, whatever their noise or the saved model's labels.
    assert run.models[0].label_scale != 1
    binary = iclab.train(NOISY.replace(task="sign"), init=path, **brief)
    assert binary.models[0].label_scale == 1


# A user's module


class WithVariance(Preconditioned):
    log_variance: jax.Array

    def __init__(self, dim, key):
        super().__init__(dim, key)
        self.log_variance = jnp.zeros(())

    def __call__(self, x, y, x_query):
        return super().__call__(x, y, x_query), jnp.exp(self.log_variance)


class NegativeVariance(WithVariance):
    def __call__(self, x, y, x_query):
        mean, variance = super().__call__(x, y, x_query)
        return mean, -variance


class VarianceLooksAhead(eqx.Module):
    weight: jax.Array

    def __init__(self, dim, key):
        self.weight = jnp.ones(())

    def __call__(self, x, y, x_query):
        return self.weight * x_query[0], 1 + jnp.square(y).mean()

    def by_position(self, x, y, x_queries):
        variances = jnp.full(len(x_queries), 1 + jnp.square(y).mean())
        return self.weight * x_queries[:, 0], variances


def test_a_module_learns_its_variance_in_the_users_units(tmp_path):
    large = NOISY.replace(task_cov=[9] * 3, noise_var=2.25)
    run = train(WithVariance, large, steps=1000, schedule="linear", out=tmp_path)
    variance = float(jnp.exp(run.models[0].module.log_variance))
    assert abs(variance - run.icl_error) < 4 * run.icl_stderr
    resumed = iclab.train(large, WithVariance, out=tmp_path)
    assert resumed.log_loss == run.log_loss


def test_a_modules_one_number_is_its_log_odds_on_binary_labels():
    run = train(Preconditioned, BINARY, steps=100)
    x, y, x_query, *_ = iclab.sample_prompts(BINARY.test, 1)
    log_odds = float(run.models[0].module(x[0], y[0], x_query[0]))
    assert run.models[0](x, y, x_query)[0] == pytest.approx(np.tanh(log_odds / 2), 1e-4)


@pytest.mark.parametrize(
    ("module", "experiment", "message"),
    [
        (Preconditioned, NOISY, r"return the pair \(mean, variance\)"),
        (NegativeVariance, NOISY, "positive variances"),
        (VarianceLooksAhead, NOISY, "labels would leak"),
        (WithVariance, BINARY, "needs a probability"),
    ],
)
def test_a_module_that_cannot_give_a_log_loss_is_refused(
    module, experiment, message, monkeypatch
):
    monkeypatch.delattr(stepping, "take_steps")
    with pytest.raises(InputError, match=message):
        train(module, experiment)


def test_a_variance_on_labels_of_two_classes_says_that_it_is_not_scored(saved):
    run, _ = saved
    shifted = run.score(BINARY.test, test_prompts=100)
    assert shifted.log_loss is None
    assert "unscored-uncertainty" in codes(shifted)
    assert "unscored-uncertainty" not in codes(run)


def test_a_log_loss_near_zero_is_no_sign_of_heavy_tails():
    labels = np.random.default_rng(0).standard_normal(2000)
    # A calibrated prediction with this variance has a log loss of 0.
    variance = 1 / (2 * math.pi * math.e)
    labels *= math.sqrt(variance / np.mean(labels**2))
    scorer = Scorer(NOISY.test)
    scorer.add(iclab.Prediction(0 * labels, np.full_like(labels, variance)), labels)
    assert scorer.report()["log_loss"] == pytest.approx(0, abs=1e-12)
    assert doubts.score_doubts([CheckpointScores(scorer, variance)]) == []
