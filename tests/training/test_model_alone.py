"""A model apart from its run: many queries from one context, and one file."""

import warnings

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import iclab
from iclab import InputError, TrainedModel
from iclab._training import compiling
from iclab._training.inputs import QueryBatch
from iclab._training.off_scale import warn_if_off_scale
from iclab._training.scales import Scales
from iclab.models import (
    CausalAttention,
    Delta,
    LinearAttention,
    SoftmaxAttention,
    Stack,
    Table,
)
from training.own import Preconditioned, Products, Shifted
from training.small import EXPERIMENT, codes, train
from training.test_inside import untrained

MODELS = {
    "gram": Stack(LinearAttention(), LinearAttention()),
    "papers": Stack(LinearAttention(), SoftmaxAttention(heads=2), layer_norm=True),
    "causal": Stack(CausalAttention(), Products(), width=4),
    "table": Table(layers=1, width=16, positions=True),
    "module": Preconditioned,
}


@pytest.mark.parametrize("name", MODELS)
def test_each_query_of_one_context_is_answered_as_if_it_were_alone(name):
    model = untrained(MODELS[name], EXPERIMENT, Scales(2.0, 0.5), size=0.3)
    rng = np.random.default_rng(0)
    x, y, queries = (rng.standard_normal(shape) for shape in [(9, 3), 9, (300, 3)])
    found = model.predict(x, y, queries)
    expected = model(np.tile(x, (300, 1, 1)), np.tile(y, (300, 1)), queries)
    assert found.std() > 1e-3
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)

    compiled = compiling._compile.cache_info().misses
    assert model.predict(x, y, queries[:0]).shape == (0,)
    np.testing.assert_array_equal(model.predict(x, y, queries[:7]), found[:7])
    if name != "module":  # A module is given the context as it is.
        assert (model.predict(x[:4], y[:4], queries) != found).any()
    assert compiling._compile.cache_info().misses == compiled


def test_what_is_not_one_context_is_refused():
    model = untrained("linear")
    with pytest.raises(InputError, match=r"give \(ℓ, d\), \(ℓ,\) and \(m, d\)"):
        model.predict(*iclab.sample_prompts(EXPERIMENT.test, 2)[:3])
    with pytest.raises(InputError, match="made for dimension 3"):
        model.predict(np.ones((5, 4)), np.ones(5), np.ones((2, 4)))


@pytest.mark.parametrize("source", [*MODELS.values(), Stack(Delta(), loops=2)])
def test_a_file_holds_the_whole_model(source, tmp_path):
    model = untrained(source, EXPERIMENT, Scales(2.0, 0.5))
    if getattr(source, "loops", 1) > 1:
        model = model.with_loops(3)
    model.save(tmp_path / "model.safetensors")
    loaded = TrainedModel.load(tmp_path / "model.safetensors", model=source)
    assert loaded._architecture == model._architecture
    assert (repr(loaded), loaded.experiment) == (repr(model), EXPERIMENT)
    assert (loaded.feature_scale, loaded.label_scale) == (2, 0.5)
    np.testing.assert_equal(loaded.weights, model.weights)


def test_a_file_needs_no_task_class_but_a_blocks(tmp_path):
    file = tmp_path / "model.safetensors"
    (model,) = train(experiment=EXPERIMENT.replace(task=Shifted()), seeds=1).models
    model.save(file)
    found, expected = (
        iclab.evaluate(EXPERIMENT, each, test_prompts=50)
        for each in (TrainedModel.load(file), model)
    )
    assert (found.icl_error, codes(found)) == (expected.icl_error, [])
    batch = iclab.sample_prompts(model.experiment.test, 50)[:3]
    np.testing.assert_array_equal(TrainedModel.load(file)(*batch), model(*batch))
    untrained(MODELS["causal"]).save(file)
    with pytest.raises(InputError, match="holds your own Products"):
        TrainedModel.load(file)


def rewritten(change_metadata=None, **tensors):
    def damage(file):
        with safe_open(file, "numpy") as opened:
            metadata = opened.metadata() | (change_metadata or {})
        save_file(load_file(file) | tensors, file, metadata)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), "is damaged"),
        (lambda file: save_file({"a": np.ones(1)}, file), "another format"),
        (lambda file: file.unlink(), "model.safetensors"),
        (rewritten({"format_version": "2"}), "format version 2.*upgrade iclab"),
        (rewritten({"description": "{}"}), "is missing"),
        (rewritten(**{"0.Q": np.ones(3, "f4")}), "weights do not fit"),
        (rewritten(**{"0.Q": np.full((4, 4), np.nan, "f4")}), "not finite"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(damage, message, tmp_path):
    file = tmp_path / "model.safetensors"
    untrained("linear").save(file)
    damage(file)
    with pytest.raises(InputError, match=message):
        TrainedModel.load(file)


def test_a_file_has_its_suffix_and_one_model(tmp_path):
    model = untrained("linear")
    with pytest.raises(InputError, match=r"end the name in \.safetensors"):
        model.save(tmp_path / "model.npz")
    model.save(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="holds one model"):
        TrainedModel.load(tmp_path / "model.safetensors", select="last")


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("table", lambda x, y, q: (3 * x, y, 3 * q), "the context's features"),
        ("table", lambda x, y, q: (x / 10, y, q / 10), "the context's features"),
        ("table", lambda x, y, q: (x, y, q + 5), "the queries' features"),
        ("table", lambda x, y, q: (x, y + 150, q), "the labels lie further"),
        ("gram", lambda x, y, q: (x, y + 1.5, q), "the labels lie further"),
        ("gram", lambda x, y, q: (x / 2 + 1.2, y, q), "the features lie further"),
        ("gram", lambda x, y, q: (x * [2, 0.01, 0.01], y, q), "one feature"),
        ("gram", lambda x, y, q: (x, 30 * y, q), "the labels have"),
        ("gram", lambda x, y, q: (x, y / 1000, q), "the labels have"),
    ],
)
def test_a_call_far_off_the_scale_of_training_warns(name, change, words):
    experiment = EXPERIMENT.replace(context_length=32)
    model = untrained(MODELS[name], experiment, Scales(2.0, 0.5), size=0.3)
    x, y, queries, *_ = iclab.sample_prompts(experiment.test, 20)
    x, y, queries = change(2 * x, y / 2, 2 * queries)
    with pytest.warns(RuntimeWarning, match=f"{words}.*as_regressor") as caught:
        model.predict(x[0], y[0], queries)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "settings", [{"dim": 1, "context_length": 2}, {"dim": 3}, {"kernel": "ar1:0.8"}]
)
def test_single_prompts_of_its_own_training_hardly_ever_warn(settings):
    experiment = iclab.Experiment(**{"dim": 4, "context_length": 12} | settings)
    architecture = untrained("linear", experiment)._architecture
    x, y, queries, *_ = iclab.sample_prompts(experiment.test, 1000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for prompt in zip(x[:, None], y[:, None], queries[:, None], strict=True):
            warn_if_off_scale(architecture, experiment.train, QueryBatch(*prompt))
    assert len(caught) < 10


def test_a_test_that_shifts_the_scale_on_purpose_does_not_warn():
    shifted = EXPERIMENT.replace(feature_cov=[100.0] * 3)
    assert iclab.evaluate(shifted, untrained("linear"), test_prompts=20).icl_error > 0
