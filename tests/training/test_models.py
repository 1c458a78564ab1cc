"""Named models and composed blocks, and trained models as predictors."""

import jax
import numpy as np
import pytest

import iclab
from iclab import InputError
from iclab._training.architectures.registry import architecture_of
from iclab.models import MLP, LinearAttention, SoftmaxAttention, Stack, Table
from training import literal
from training.own import Preconditioned
from training.small import EXPERIMENT, assert_same_training, train

LINEAR, SOFTMAX = LinearAttention(), SoftmaxAttention()
MIXED = Stack(
    LinearAttention(heads=2),
    MLP(hidden=5),
    SoftmaxAttention(heads=3),
    width=6,
    layer_norm=True,
)


@pytest.mark.parametrize(
    ("name", "layers", "blocks"),
    [
        ("linear", 3, [LINEAR] * 3),
        ("softmax", 1, [SOFTMAX]),
        ("softmax-noself", 2, [SoftmaxAttention(attend_self=False)] * 2),
        ("softmax-mlp", 2, [SOFTMAX, MLP()] * 2),
        ("linear+softmax-mlp", 2, [LINEAR, SOFTMAX, MLP()] * 2),
        ("linear+softmax+linear", 1, [LINEAR, SOFTMAX, LINEAR]),
    ],
)
def test_a_name_stands_for_its_blocks(name, layers, blocks):
    architecture = architecture_of(3, 12, name, {"layers": layers})
    assert architecture.stack == Stack(*blocks, width=4)
    assert architecture.spelling == (name, layers)


@pytest.mark.parametrize(
    ("name", "dim", "width"), [("linear", 32, 33), ("softmax", 32, 33), ("gpt", 5, 64)]
)
def test_heads_change_neither_the_width_nor_a_matrix(name, dim, width):
    one, *more = (
        architecture_of(dim, 4, name, {"heads": heads}) for heads in (1, 2, 5)
    )
    assert all(
        each.width == width and each.shapes.items() >= one.shapes.items()
        for each in more
    )


def test_a_stack_trains_like_its_name():
    composed, named = train(Stack(SOFTMAX, MLP()), layers=1), train("softmax-mlp")
    assert_same_training(composed, named)
    assert composed.to_dict() == named.to_dict()


def test_composed_blocks_learn_and_are_saved_whole(tmp_path):
    run = train(MIXED, seeds=1, out=tmp_path)
    assert (
        run.model
        == "linear+mlp(5)+softmax, 2 layers, 2 and 3 heads, width 6, layer norm"
    )
    assert run.parameters == (6 * 4 + 6) + 3 * 36 + 2 * 30 + 4 * 36
    model = iclab.TrainedModel.load(tmp_path)
    assert model.stack == MIXED
    np.testing.assert_equal(model.weights, run.models[0].weights)
    gain = iclab.evaluate(EXPERIMENT, "zero", versus=model, test_prompts=2000)
    assert gain.difference > 4 * gain.difference_stderr


@pytest.mark.parametrize(
    ("name", "length"), [("linear", 1), ("linear", 40), ("softmax-mlp", 12)]
)
def test_a_trained_model_is_the_literal_network_at_any_length(name, length):
    (model,) = train(name, seeds=1).models
    batch = iclab.sample_prompts(EXPERIMENT.test.replace(context_length=length), 300)[
        :3
    ]
    expected = jax.jit(
        lambda *batch: literal.predict(
            model.stack, model.weights, literal.tokens(*batch)
        )
    )
    np.testing.assert_allclose(model(*batch), expected(*batch), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["linear", "softmax-mlp"])
def test_the_score_of_a_trained_model_does_not_depend_on_the_chunk_size(name):
    (model,) = train(name, seeds=1).models
    errors = [
        iclab.evaluate(EXPERIMENT, model, test_prompts=600, chunk_size=n).icl_error
        for n in (7, 600)
    ]
    assert errors[0] == errors[1]


def test_a_saved_model_without_the_self_term_attends_only_to_earlier_tokens(tmp_path):
    train("softmax-noself", seeds=1, steps=25, out=tmp_path)
    model, (x, y, x_query, *_) = (
        iclab.TrainedModel.load(tmp_path),
        iclab.sample_prompts(EXPERIMENT.test, 2),
    )
    maps = model.attention(x, y, x_query)[0]
    assert not np.triu(maps).any()
    np.testing.assert_allclose(maps[:, :, 1:].sum(-1), 1, rtol=1e-5)
    by_position = model.by_position(x, y, np.repeat(x_query[:, None], 13, axis=1))
    np.testing.assert_allclose(by_position[:, -1], model(x, y, x_query), atol=1e-5)


def test_a_trained_model_guards_its_weights_and_its_dimension():
    (model,) = train(seeds=1).models
    with pytest.raises(ValueError, match="read-only"):
        model.weights["0.Q"][0, 0] = 0
    with pytest.raises(
        InputError, match="made for dimension 3, and these prompts have 4"
    ):
        iclab.evaluate(iclab.Experiment(dim=4), model)


def test_a_whole_run_is_no_predictor():
    with pytest.raises(InputError, match=r"one of its \.models"):
        iclab.evaluate(EXPERIMENT, train())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Stack(MLP()), "cannot see the context"),
        (lambda: Stack([LINEAR]), "each as an argument of its own"),
        (lambda: Stack(*[LINEAR] * 129), "at most 128"),
        (lambda: Stack(LINEAR, width=8193), "at most 8,192"),
        (lambda: Stack(LINEAR, layer_norm="yes"), "true or false"),
        (lambda: SoftmaxAttention(heads=0), "heads must be at least 1"),
        (lambda: MLP(hidden=2.5), "whole number"),
        (lambda: train(SOFTMAX), "Stack, Table or Diagonal"),
        (lambda: train(Stack(SOFTMAX), layers=2), "layers is for named models"),
        (lambda: train(Table(), layers=1), "leave out layers=1"),
        (lambda: train(Table(), heads=1), "leave out heads=1"),
        (lambda: train(MIXED, layer_norm=False), "leave out layer_norm=False"),
        (lambda: train(Preconditioned, loops=1), "leave out loops=1"),
        (lambda: train(width=3), r"at least dim \+ 1 = 4"),
        (lambda: train(heads=5), "5 heads cannot share 4 channels"),
    ],
)
def test_an_impossible_model_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()
