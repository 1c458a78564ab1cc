"""Other kinds of pretrained model, as tiny random ones, and what the hub is asked."""

import json
import shutil
from fnmatch import fnmatch

import numpy as np
import pytest
from support import give_up

import iclab
from iclab import Experiment, InputError
from iclab._predictors.pretrained import files, read_pretrained
from iclab._predictors.pretrained.text import TextFormat
from iclab._support.errors import require_extra
from iclab.baselines import Chronos, Language

SMALL = Experiment(dim=1, context_length=2)
FORMAT = {"instruction": "", "feature": "{value} ", "label": "{value} ", "decimals": 1}
CHARACTERS = " -.0123456789"


@pytest.fixture(scope="module", autouse=True)
def _extra():
    try:
        require_extra("pretrained", "torch", "transformers", "chronos")
    except InputError:
        give_up("run `make pretrained`")


def saved_language_model(folder, kind, **settings):
    """Save a random network that reads one character a token, and return it."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models

    vocabulary = {character: index for index, character in enumerate(CHARACTERS)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(
        folder
    )
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(CHARACTERS),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        **settings,
    )
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weights in network.parameters():
        torch.nn.init.normal_(weights)
    network.save_pretrained(folder)
    return network


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def greedy_tokens(network, tokens, count):
    import torch

    tokens = list(tokens)
    with torch.no_grad():
        for _ in range(count):
            tokens.append(network(torch.tensor([tokens])).logits[0, -1].argmax().item())
    return tokens[-count:]


GEMMA = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("gemma2", GEMMA), ("gemma3_text", GEMMA), ("rwkv", {}), ("mamba", {})],
)
def test_each_prompt_is_continued_as_if_it_were_alone(
    kind, settings, tmp_path, monkeypatch
):
    network = saved_language_model(tmp_path, kind, **settings)
    if settings:
        configure(tmp_path, cache_implementation="hybrid")
    model = Language(tmp_path, FORMAT)
    x, y, x_query = iclab.sample_prompts(SMALL.test, 8)[:3]
    prompts = model._tokens(x, y, x_query)
    assert 1 < len({len(prompt) for prompt in prompts}) < len(prompts)

    # A random network writes few numbers, so its first three tokens stand for one.
    def code(tokens):
        return sum(token * 100**place for place, token in enumerate(tokens))

    def decoded(self, rows, **options):
        return [f"{code(row)} " if len(row) == 3 else "" for row in rows.tolist()]

    monkeypatch.setattr(type(model._tokenizer()), "batch_decode", decoded)
    alone = [code(greedy_tokens(network, prompt, 3)) for prompt in prompts]
    assert len(set(alone)) > 1
    assert model.predictor(SMALL)(x, y, x_query).tolist() == alone


@pytest.fixture(scope="module")
def chronos3(tmp_path_factory):
    import torch
    from chronos import Chronos3Config, Chronos3Model

    forecasting = {
        "context_length": 256,
        "input_patch_size": 4,
        "input_patch_stride": 4,
        "output_patch_size": 4,
        "max_output_patches": 4,
        "quantiles": [level / 10 for level in range(1, 10)],
    }
    # The embedding model is loaded only for text, which iclab never gives.
    text = {
        "embed_dim": 4,
        "embedding_model_id": "./absent",
        "max_series_tokens": 2,
        "max_position_row_tokens": 2,
    }
    config = Chronos3Config(
        d_model=16,
        d_kv=8,
        d_ff=16,
        num_layers=1,
        num_heads=2,
        chronos_config=forecasting,
        text_config=text,
    )
    torch.manual_seed(0)
    network = Chronos3Model(config)
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.5)
    folder = tmp_path_factory.mktemp("chronos3")
    network.save_pretrained(folder)
    return folder


def test_chronos_3_answers_as_its_library_does_for_each_prompt_alone(chronos3):
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(chronos3)
    experiment = Experiment(dim=1, context_length=9)
    x, y, x_query = iclab.sample_prompts(experiment.test, 3)[:3]
    y[0] = np.sign(y[0])  # Whole labels must not round the answer.
    alone = []
    for tokens, labels, query in zip(x, y, x_query, strict=True):
        series = {
            "target": labels,
            "past_covariates": {"a": tokens[:, 0]},
            "future_covariates": {"a": query},
        }
        quantiles, _ = pipeline.predict_quantiles(
            [series], 1, [0.5], snap_integers=False
        )
        alone.append(quantiles[0].item())
    predict = Chronos(chronos3).predictor(experiment)
    assert predict(x, y, x_query) == pytest.approx(alone, abs=1e-4)
    assert predict(x, y, -x_query) != pytest.approx(alone, abs=1e-3)
    assert not iclab.evaluate(
        experiment, f"chronos:{chronos3}", test_prompts=2
    ).warnings


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stand in for the hub's client, which serves `hub.source` and lists its calls."""

    def download(name, *, revision, allow_patterns, **options):
        download.calls.append((name, revision))
        download.snapshot.mkdir(exist_ok=True)
        for path in download.source.iterdir():
            if any(fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, download.snapshot)
        return str(download.snapshot)

    download.calls = []
    download.source = tmp_path / "source"
    download.snapshot = tmp_path / "0123abcd"
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    files._download.cache_clear()
    yield download
    files._download.cache_clear()


def test_a_revision_is_asked_of_the_hub_and_the_weights_follow_its_commit(
    hub, chronos3
):
    shutil.copytree(chronos3, hub.source)
    pinned = iclab.evaluate(
        SMALL, "chronos:owner/model@refs/pr/1", versus=Chronos(chronos3), test_prompts=2
    )
    assert hub.calls == [("owner/model", "refs/pr/1"), ("owner/model", "0123abcd")]
    assert pinned.prediction_gap == 0


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("chronos", {"quantization_config": {}}, "can load code"),
        ("chronos", {"chronos_pipeline_class": "ChronosPipeline"}, "no Chronos-2"),
        ("chronos", {"chronos_config": {"context_length": 1}}, "can read 1 examples"),
        ("language", {}, "no tokenizer"),
    ],
)
def test_a_model_is_refused_before_its_weights_are_downloaded(
    hub, chronos3, kind, changes, words
):
    shutil.copytree(chronos3, hub.source)
    configure(hub.source, **changes)
    with pytest.raises(InputError, match=words):
        iclab.evaluate(SMALL, f"{kind}:owner/model")
    assert [path.name for path in hub.snapshot.iterdir()] == ["config.json"]


def test_a_revision_and_a_format_are_told_apart(tmp_path):
    (tmp_path / "f.toml").write_text("decimals = 1")
    short = TextFormat(decimals=1)
    assert read_pretrained("language:a/b@v1", tmp_path) == Language("a/b@v1")
    assert read_pretrained("language:a/b@f.toml", tmp_path) == Language("a/b", short)
    both = read_pretrained("language:a/b@v1@f.toml", tmp_path)
    assert both == Language("a/b@v1", short)
    with pytest.raises(InputError, match="has no revisions"):
        iclab.evaluate(SMALL, f"chronos:{tmp_path}@v1")
