"""The table model: its literal twin, its symmetries, and its use once trained."""

from pathlib import Path

import jax
import numpy as np
import pytest

import iclab
from iclab import Experiment, InputError, PromptDistribution, TrainedModel
from iclab._training.architectures.table import TableArchitecture
from iclab._training.batches import batches_of
from iclab._training.outputs import GAUSSIAN, MEAN
from iclab._training.planning import plan_run
from iclab.models import Table
from training import literal_table
from training.small import QUICK, assert_same_training
from training.test_checkpoint import watch_steps

EXPERIMENT = Experiment(dim=3, context_length=6)
OPTIONS = {
    "layers": 1,
    "width": 16,
    "steps": 150,
    "test_prompts": 1000,
    "checkpoints": 3,
}


@pytest.mark.parametrize(
    ("table", "output"),
    [
        (Table(layers=2, width=32, positions=True, loops=2), MEAN),
        (Table(layers=2, width=16, distances=True), GAUSSIAN),
    ],
)
def test_every_query_after_blank_rows_equals_the_literal_model(table, output):
    rng = np.random.default_rng(0)
    architecture = TableArchitecture(3, table).with_output(output)
    weights = architecture.named(0.2 * rng.standard_normal(architecture.size))
    context, queries = rng.standard_normal((3, 4, 5)), rng.standard_normal((3, 2, 4))
    for blank, prompt in zip((0, 2, 4), context, strict=True):
        prompt[-1, :blank] = np.nan
    with jax.enable_x64():
        found = jax.jit(
            lambda *prompts: architecture.network(weights)(*prompts),
            compiler_options=QUICK,
        )(context, queries)
    expected = [
        [
            literal_table.predict(
                table, weights, prompt[:-1, blank:].T, prompt[-1, blank:], each[:-1]
            )
            for each in asked
        ]
        for blank, prompt, asked in zip((0, 2, 4), context, queries, strict=True)
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    return iclab.train(EXPERIMENT, "table", **OPTIONS, out=folder), folder


def test_it_ignores_the_order_of_columns_and_rows_and_scales_with_the_labels(trained):
    (model,), (x, y, x_query, *_) = (
        trained[0].models,
        iclab.sample_prompts(EXPERIMENT.test, 20),
    )
    found, columns, rows = model(x, y, x_query), [2, 0, 1], [3, 5, 0, 1, 4, 2]
    assert found.std() > 0.3
    np.testing.assert_allclose(
        model(x[..., columns], y, x_query[:, columns]), found, atol=1e-4
    )
    np.testing.assert_allclose(model(x[:, rows], y[:, rows], x_query), found, atol=1e-4)
    np.testing.assert_allclose(model(x, 1e4 * y, x_query) / 1e4, found, atol=1e-4)
    assert not model(x, 0 * y, x_query).any()


def test_it_serves_every_position_without_seeing_ahead(trained):
    (model,), (x, y, *_) = trained[0].models, iclab.sample_prompts(EXPERIMENT.test, 20)
    queries = np.random.default_rng(0).standard_normal((20, 7, 3))
    found = model.by_position(x, y, queries)
    np.testing.assert_allclose(found[:, 6], model(x, y, queries[:, 6]), atol=1e-5)
    x[:, 4:] = 0.5
    y[:, 4:] *= -1
    assert np.flatnonzero(
        (model.by_position(x, y, queries) != found).any(0)
    ).tolist() == [5, 6]


def test_the_saved_model_reads_another_dimension_and_length(trained, cli):
    found = cli(
        "evaluate --dim 5 --context-length 20 --versus zero "
        "--test-prompts 500 --json --predictor",
        trained[1],
    ).json
    assert found["dim"] == 5
    assert found["difference"] < -5 * found["difference_stderr"]


def test_it_resumes_to_the_same_weights_and_can_be_inspected(
    trained, tmp_path, monkeypatch
):
    watch_steps(monkeypatch, interrupt_at=100)
    with pytest.raises(KeyboardInterrupt):
        iclab.train(EXPERIMENT, "table", **OPTIONS, out=tmp_path)
    monkeypatch.undo()
    assert_same_training(
        iclab.train(
            EXPERIMENT,
            Table(layers=1, width=16),
            **OPTIONS | {"layers": None, "width": None},
            out=tmp_path,
        ),
        trained[0],
    )
    inside = TrainedModel.load(tmp_path).inspect(n_prompts=32)
    assert inside.cosines["least-squares"] > 0.5
    assert inside.attention[0].shape == (1, 2, 7, 7)
    assert not inside.attention[0][..., -1].any()  # no row attends to the query


@pytest.mark.parametrize(
    ("settings", "queries"),
    [({}, 8), ({"query": "correlated"}, 1), ({"task_drift": "ar1:0.5"}, 1)],
)
def test_a_cut_prompt_has_the_queries_of_its_own_length(settings, queries):
    prompts = PromptDistribution(
        dim=2, context_length=16, noise_var=0, kernel="ar1:0.9999", **settings
    )
    plan = plan_run(Experiment(train=prompts), "table", {})
    ((context, asked), labels), _ = batches_of(plan, 0, plan.stage_after(0), 0).take(20)
    context, asked, kept = (
        context[:320],
        asked[:320],
        (~np.isnan(context[:320, -1])).sum(1),
    )
    assert labels.shape[1] == queries
    assert set(kept) == set(range(1, 17))
    continues = (
        np.abs(asked[:, 0, :-1] - context[:, :-1, -1]).max() < 0.06
    )  # six deviations of one step
    assert continues == (prompts.query == "correlated")


@pytest.mark.parametrize(("loss", "share"), [("squared", 17 / 32), ("log", 1 / 16)])
def test_the_loss_decides_how_many_prompts_keep_their_length(loss, share):
    plan = plan_run(Experiment(dim=2, context_length=16), "table", {"loss": loss})
    ((context, _), _), _ = batches_of(plan, 0, plan.stage_after(0), 0).take(50)
    is_whole = ~np.isnan(context[:800, -1, 0])
    assert abs(is_whole.mean() - share) < 4 * np.sqrt(share * (1 - share) / 800)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("table+gpt", {}, "alone"),
        ("table", {"layer_norm": True}, "own norms"),
        ("gpt", {"distances": True}, "only a table"),
        ("table", {"width": 20}, "multiple of 16"),
    ],
)
def test_what_a_table_cannot_be_is_refused(model, options, words):
    with pytest.raises(InputError, match=words):
        iclab.train(EXPERIMENT, model, **options)


def test_the_neural_process_recipe_has_the_published_problem(cli):
    recipe = Path(__file__).parents[2] / "examples/published/neural-process.toml"
    command = "evaluate --predictor oracle --from-position 3 --test-prompts 300 --json"
    found = cli(command, recipe).json
    # A separate program found 1.520 for the oracle of the paper's own generator.
    assert abs(found["log_loss"] + 1.520) < 4 * found["log_loss_stderr"] < 0.15
