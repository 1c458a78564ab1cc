"""Pretrained models, on the smallest real ones.

`make pretrained` installs the extra and fetches them.
"""

import importlib.util
import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import give_up

import iclab
from iclab import Experiment, InputError
from iclab._figures.catalogue import RECIPES, write_figure
from iclab._predictors.pretrained.text import TextFormat, read_number
from iclab._sweeps.runner import Runner
from iclab.baselines import Chronos, Language

SMALL = Experiment(dim=1, context_length=3)


def available(model):
    try:
        model._checkpoint  # noqa: B018
    except InputError as error:
        give_up(f"run `make pretrained` ({str(error).partition('. Install')[0]})")
    return model


@pytest.fixture(scope="module")
def chronos2():
    return available(Chronos("amazon/chronos-2"))


@pytest.fixture(scope="module")
def bolt():
    return available(Chronos("amazon/chronos-bolt-tiny"))


@pytest.fixture(scope="module")
def gpt2():
    return available(Language("distilbert/distilgpt2"))


@pytest.fixture
def folder(bolt, tmp_path):
    return shutil.copytree(bolt._checkpoint.folder, tmp_path / "mine")


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def codes(result):
    return result.to_dict()["warning_codes"]


def test_chronos_2_answers_as_its_library_does_for_each_prompt_alone(chronos2):
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(chronos2._checkpoint.folder)
    experiment = Experiment(dim=2, context_length=20)
    x, y, x_query = iclab.sample_prompts(experiment.test, 3)[:3]
    alone = [
        pipeline.predict_quantiles(
            [
                {
                    "target": y[i],
                    "past_covariates": {"a": x[i, :, 0], "b": x[i, :, 1]},
                    "future_covariates": {"a": x_query[i, :1], "b": x_query[i, 1:]},
                }
            ],
            1,
            [0.5],
        )[0][0].item()
        for i in range(3)
    ]
    assert chronos2.predictor(experiment)(x, y, x_query) == pytest.approx(
        alone, abs=1e-4
    )


@pytest.mark.parametrize("name", ["chronos2", "bolt"])
def test_a_forecast_depends_on_neither_its_batch_nor_its_padding(name, request):
    model, rng = request.getfixturevalue(name), np.random.default_rng(0)
    pasts = [rng.standard_normal(length).cumsum() for length in (7, 50)]
    pasts[1][20:23] = np.nan
    tables = [rng.standard_normal((len(past) + 3, 1)) for past in pasts]
    alone = [
        model._forecast([past], [table], 3)[0]
        for past, table in zip(pasts, tables, strict=True)
    ]
    assert model._forecast(pasts, tables, 3) == pytest.approx(alone, abs=1e-4)


def test_the_plain_command_scores_fewer_prompts_and_says_what_the_model_cannot_see(
    bolt, cli
):
    line = f"evaluate --dim 2 --predictor chronos:{bolt.model}"
    result = cli(line, "--json").json
    assert (result["test_prompts"], result["warning_codes"]) == (200, ["no-covariates"])
    assert cli(line, "--context-length", 2049).refused(
        "can read 2,048 examples", "--context-length"
    )


def test_a_language_model_answers_as_plain_greedy_decoding_of_each_prompt_alone(gpt2):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    network = AutoModelForCausalLM.from_pretrained(gpt2._checkpoint.folder)
    tokenizer = AutoTokenizer.from_pretrained(gpt2._checkpoint.folder)
    model = Language(
        gpt2.model,
        {"instruction": "", "feature": "{value}", "label": " gives {value}\n"},
    )
    x, y, x_query = iclab.sample_prompts(SMALL.test, 2)[:3]
    x[0], x[1] = -abs(x[0]), abs(x[1])
    assert len({*map(len, model._tokens(x, y, x_query))}) == 2  # They need two batches.
    alone = []
    for text in map(model.format.text, x, y, x_query):
        tokens = tokenizer(text)["input_ids"]
        with torch.no_grad():
            for _ in range(5):
                tokens.append(
                    network(torch.tensor([tokens]), logits_to_keep=1)
                    .logits.argmax()
                    .item()
                )
        alone.append(float(tokenizer.decode(tokens[-5:]).split()[0]))
    assert model.predictor(SMALL)(x, y, x_query).tolist() == alone


def test_a_prompt_that_a_language_model_cannot_read_whole_is_refused(gpt2, cli):
    assert cli(f"evaluate --predictor language:{gpt2.model}").refused(
        "can read", "--context-length"
    )
    with pytest.raises(InputError, match="has room for"):
        gpt2.predictor(SMALL)(np.ones((1, 200, 1)), np.ones((1, 200)), np.ones((1, 1)))


def test_a_format_stays_text():
    label = "{value.__class__} {0} %s \\1 {value}{"
    form = Language(
        "m", {"instruction": "{value}", "feature": "x{index}={value} ", "label": label}
    ).format
    text = form.text(np.array([[1, -0.001]]), np.array([2.345678]), np.array([-3.0, 4]))
    opening = "{value.__class__} {0} %s \\1"
    assert (
        text == f"{{value}}x0=1.00 x1=0.00 {opening} 2.35{{x0=-3.00 x1=4.00 {opening}"
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('label = "y = "', "write {value} in it once"),
        ('lable = "{value}"', "did you mean 'label'"),
        ("feature = 3", "must be text"),
        ("decimals = -1", "decimals"),
        ("x={value}", "not TOML"),
        ("", "is empty"),
    ],
)
def test_a_bad_format_is_refused(cli, tmp_path, content, words):
    (tmp_path / "format.toml").write_text(content)
    assert cli(
        "evaluate --predictor", f"language:{tmp_path}@{tmp_path}/format.toml"
    ).refused(words)


def test_an_answer_is_the_whole_number_that_it_begins_with():
    numbers = {
        " -0.53\n": -0.53,
        "−2.\n": -2,
        "1e-3,": 0.001,
        " .5 m": 0.5,
        "7<|endoftext|>": 7,
    }
    assert {text: read_number(text) for text in numbers} == numbers
    others = [
        "",
        " about 3\n",
        "nan\n",
        "-\n",
        "1.2.3\n",
        "1/2\n",
        "1e999\n",
        "111111111111",
    ]
    assert np.isnan([*map(read_number, others)]).all()


@pytest.fixture
def reticent(gpt2, monkeypatch):
    """The model answers 0.5 after a negative feature, and otherwise no number."""

    def continued(self, prompts):
        return [
            " 0.5\n" if 532 in each[-8:] else " unknown" for each in prompts
        ]  # 532 is " -"

    monkeypatch.setattr(Language, "_continued", continued)
    return gpt2


def test_answers_that_are_no_number_are_counted_and_scored_as_zero(reticent):
    def twin(x, y, x_query):
        return 0.5 * (x_query[:, 0].round(2) < 0)

    result = iclab.evaluate(SMALL, reticent, versus=twin, keep_predictions=True)
    table = result.to_frame("predictions")
    assert (result.prediction_gap, codes(result)) == (0, ["no-number"])
    assert (
        0
        < result.unanswered
        == (table["versus_prediction"] == 0).sum()
        == (~table["answered"]).sum()
    )
    curves = iclab.evaluate(SMALL, twin, versus=reticent, by_position=True)
    assert f"{curves.versus_unanswered} of the 60 answers" in curves.warnings[0]
    assert curves.position_errors == pytest.approx(curves.versus_position_errors)


def test_a_file_finds_its_model_and_its_format_beside_itself(reticent, folder, cli):
    (folder.parent / "format.toml").write_text("decimals = 1")
    (file := folder.parent / "e.toml").write_text(
        'dim = 1\ntest_prompts = 2\npredictor = "chronos:mine"\n'
        f'method = ["chronos:mine", "language:{reticent.model}", '
        f'"language:{reticent.model}@format.toml"]'
    )
    rows = cli("sweep --json", file).json
    assert len({row["key"] for row in rows}) == 3
    assert rows[0]["icl_error"] == cli("evaluate --json", file).json["icl_error"]
    assert TextFormat(decimals=1) == Language("m", folder.parent / "format.toml").format


def test_a_missing_extra_or_model_is_named(bolt, cli, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert cli("evaluate --predictor chronos:nobody/nothing").refused(
        "nobody/nothing", "did not give it"
    )
    assert cli("evaluate --predictor language:./nothing").refused("no such folder")
    assert cli("evaluate --predictor chronos").refused("chronos:MODEL")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert cli(f"sweep --method chronos:{bolt.model}").refused("extra 'pretrained'")


def test_a_model_of_the_other_kind_is_refused(bolt, gpt2):
    for name in (f"chronos:{gpt2.model}", f"language:{bolt.model}"):
        with pytest.raises(InputError, match=r"(language|chronos):MODEL"):
            iclab.evaluate(SMALL, name)


@pytest.mark.parametrize(
    "changes",
    [
        {"attn_implementation": "someone/kernel"},
        {"text_config": {"_attn_implementation": "flash_attention_2"}},
        {"transformers_weights": "adapter_model.bin"},
        {"quantization_config": {"quant_method": "fp8"}},
    ],
)
def test_a_configuration_that_would_load_code_is_refused(folder, changes):
    configure(folder, **changes)
    with pytest.raises(InputError, match="can load code"):
        iclab.evaluate(SMALL, Chronos(folder))


def test_neither_a_pickle_nor_a_models_own_code_is_opened(gpt2, tmp_path):
    source = gpt2._checkpoint.folder
    shutil.copytree(
        source, folder := tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors")
    )
    (folder / "pytorch_model.bin").touch()
    for _ in range(2):
        with pytest.raises(InputError, match=r"weights in model\.safetensors"):
            iclab.evaluate(SMALL, Language(folder))
        (folder / "model.safetensors.index.json").write_text(
            '{"weight_map": {"a": "pytorch_model.bin"}}'
        )
    (folder / "model.safetensors.index.json").rename(folder / "model.safetensors")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    configure(
        folder,
        model_type="own",
        auto_map={"AutoConfig": "own.A", "AutoModelForCausalLM": "own.B"},
    )
    with pytest.raises(InputError, match="without code from the hub"):
        iclab.evaluate(SMALL, Language(folder))
    assert not (tmp_path / "ran").exists()


def test_weights_that_are_missing_are_not_drawn_at_random(folder):
    configure(folder, num_layers=5)
    with pytest.raises(InputError, match="lack the weights"):
        iclab.evaluate(SMALL, Chronos(folder))


def test_a_sweep_stores_cells_under_the_weights_and_asks_only_the_test_prompts(
    folder, tmp_path, monkeypatch
):
    from safetensors.numpy import load_file, save_file

    asked, forecast = [], Chronos._forecast
    monkeypatch.setattr(
        Chronos, "_forecast", lambda *call: asked.extend(call[1]) or forecast(*call)
    )

    def swept():
        asked.clear()
        options = {"out": tmp_path / "out", "test_prompts": 4}
        own = iclab.sweep(SMALL, {}, f"chronos:{folder}", **options)
        rival = iclab.sweep(SMALL, {}, "zero", versus=Chronos(folder), **options)
        assert own["icl_error"][0] == rival["versus_error"][0]
        return own["icl_error"][0], len(asked)

    (before, first), (again, second) = swept(), swept()
    weights = load_file(folder / "model.safetensors")
    save_file({name: 0.9 * each for name, each in weights.items()}, folder / "new")
    (folder / "new").replace(folder / "model.safetensors")
    after, third = swept()
    assert (first, second, third) == (8, 0, 8)
    assert before == again != after
    assert iclab.load_sweep(tmp_path / "out")["weights"].nunique() == 2


def test_a_cell_is_not_stored_if_the_files_change_under_it(folder, monkeypatch):
    monkeypatch.setattr(
        Chronos, "_forecast", lambda *call: configure(folder, note=1) or np.zeros(2)
    )
    assert (
        "have changed"
        in iclab.sweep(SMALL, {}, Chronos(folder), test_prompts=2)["failure"][0]
    )


def record(rows=90):
    driver, noise = np.random.default_rng(0).standard_normal((2, rows))
    return pd.DataFrame(
        {"driver": driver, "load": 50 + 3 * np.roll(driver, 1) + 0.3 * noise}
    )


@pytest.mark.parametrize(
    ("horizon", "delay", "context"), [(0, 1, None), (2, 5, None), (1, 1, "recent")]
)
def test_a_forecaster_gets_the_known_series_in_its_order(
    folder, monkeypatch, horizon, delay, context
):
    configure(folder, chronos_config={"context_length": 60})
    table, seen = record(), {}
    table.loc[[30, 70], "load"] = np.nan

    def forecast(self, pasts, covariates, lead):
        seen.update(
            {
                float(table[-1, 0]): (past, table, lead)
                for past, table in zip(pasts, covariates, strict=False)
            }
        )
        return np.zeros(len(pasts))

    monkeypatch.setattr(Chronos, "_forecast", forecast)
    options = {
        "horizon": horizon,
        "label_delay": delay,
        "context": context,
        "context_length": 8,
    }
    result = iclab.backtest(table, target="load", predictor=Chronos(folder), **options)
    timeline = result._backtester.timeline
    assert [row["context"] for row in result.results if "mine" in row["predictor"]] == [
        context or "all"
    ]
    for row in range(result._backtester.start, len(timeline.y)):
        past, covariates, lead = seen[
            timeline.x[row, 0]
        ]  # its last covariate is the row's own feature
        label = timeline.times[row] + horizon
        newest = table["load"][: label - delay + 1].last_valid_index()
        expected = table["load"][: newest + 1].tail(8 if context else 60)
        np.testing.assert_allclose(timeline.centre + timeline.scale * past, expected)
        assert (lead, covariates.shape) == (label - newest, (len(past) + lead, 1))


def test_chronos_2_finds_in_a_backtest_what_drives_the_target(chronos2, cli, tmp_path):
    record(120).to_csv(tmp_path / "r.csv", index=False)
    line = (
        "backtest --target load --horizon 1 --json "
        f"--predictor chronos:{chronos2.model}"
    )
    rows = cli(line, "--context-length", 42, tmp_path / "r.csv").json["results"]
    errors = {row["predictor"]: row["error"] for row in rows}
    assert (
        errors[f"chronos:{chronos2.model}"] < 0.25 * errors["running-mean"]
    )  # the labels alone tell nothing


def test_a_backtest_says_what_a_language_model_left_unread_and_unanswered(reticent):
    model = replace(reticent, format={"instruction": "Go. " * 430})
    result = iclab.backtest(record(), target="load", predictor=model)
    assert {"fewer-rows", "no-number"} <= set(codes(result))
    assert np.isfinite([row["error"] for row in result.results]).all()


def test_the_figure_draws(chronos2, tmp_path):
    cells = [
        replace(cell, options=cell.options | {"test_prompts": 2})
        for cell in RECIPES["pretrained"].cells(True)
    ]
    rows = Runner.checked(None, 1, None, False).run(cells).rows
    png, _, csv = write_figure("pretrained", rows, tmp_path, quick=True)
    assert png.read_bytes()[:4] == b"\x89PNG"
    assert set(pd.read_csv(csv)["status"]) == {"done"}
