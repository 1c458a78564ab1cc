"""Models that others have trained, as predictors: their files, and how a prompt is put to each kind.

PyTorch is imported only when a model is first asked, so naming one, or reusing its cells, costs little.
"""

import abc
import hashlib
import json
import os
import re
import threading
import tomllib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.base import Baseline, Predictor, Rule
from iclab._support import checks, files
from iclab._support.errors import InputError, about, require_extra
from iclab._support.identity import file_digest
from iclab._support.records import Caveat

NO_COVARIATES = Caveat(
    "no-covariates", "A pretrained forecaster reads the labels alone.", "Use Chronos-2."
)
NO_NUMBER = Caveat(
    "no-number",
    "Some of a language model's answers were no number.",
    "Change the format, or the model.",
)

_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")
# All that is downloaded, and all that a model's identity is made of. None of it is code or a pickle.
_FILES = [
    *("config.json", "model*.safetensors", "model.safetensors.index.json"),
    *(
        *_VOCABULARIES,
        "tokenizer_config.json",
        "merges.txt",
        "special_tokens_map.json",
        "added_tokens.json",
    ),
]
# Keys of config.json that make transformers read other files, or fetch a compiled kernel from the hub.
_REDIRECTING = re.compile(
    r"transformers_weights|configuration_files|quantization_config|.*_implementation(_internal)?"
)
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_BATCH_TOKENS = 4096  # a patch of a series is one token too


class Checkpoint(NamedTuple):
    """A folder that holds a model, and the digest of its files."""

    folder: Path
    digest: str


def _checkpoint(model: str) -> Checkpoint:
    require_extra("pretrained", "torch", "transformers", "chronos")
    _lock_bars_by_thread()
    folder = Path(model).expanduser().absolute()
    folder = folder if os.path.isdir(folder) else _downloaded(model)
    stats = {
        path.name: path.stat()
        for each in _FILES
        for path in folder.glob(each)
        if path.is_file()
    }
    return _examined(
        folder,
        tuple(
            sorted(
                (name, each.st_size, each.st_ctime_ns) for name, each in stats.items()
            )
        ),
    )


@cache
def _lock_bars_by_thread() -> None:
    """The libraries' progress bars would make a semaphore, which a sweep's workers leak as they are ended."""
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())


@cache
def _downloaded(model: str) -> Path:
    if not _HUB_NAME.fullmatch(model):
        raise InputError(
            "there is no such folder: give one, or a name on the Hugging Face hub, OWNER/MODEL"
        )
    import huggingface_hub as hub

    def bar(*arguments: Any, **named: Any) -> Any:
        return hub.utils.tqdm(
            *arguments, **named | {"disable": None, "leave": False}
        )  # only on a terminal

    try:
        return Path(
            hub.snapshot_download(
                model, allow_patterns=_FILES, ignore_patterns="*/*", tqdm_class=bar
            )
        )
    except Exception as error:  # its HTTP client's errors share no base
        raise InputError(
            f"it is no folder, and the Hugging Face hub did not give it ({_first_line(error)}): "
            "check the name, your network and your access, or give a folder that holds the model"
        ) from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".")


def _self_contained(config: dict[str, Any]) -> dict[str, Any]:
    for key, value in config.items():
        if _REDIRECTING.fullmatch(key) and value not in (None, "eager", "sdpa"):
            raise InputError(
                f"its config.json sets {checks.shown(key)}, which can load code or other weights: "
                "give a folder with plain weights, and without that key"
            )
    return config


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(
            json.loads(files.read_text(path, 10**8), object_hook=_self_contained)
        )
    except (json.JSONDecodeError, TypeError):
        raise InputError(
            f"{path} is damaged: save or download the model again"
        ) from None


@cache
def _examined(folder: Path, stats: tuple[tuple[str, int, int], ...]) -> Checkpoint:
    """Refuses a model for which transformers would read other weights than the safetensors in `stats`."""
    names = [name for name, _, _ in stats]
    weights = {name for name in names if name.endswith(".safetensors")}
    index = folder / "model.safetensors.index.json"
    shards = (
        _json(index).get("weight_map", {}).values()
        if index.name in names
        else ["model.safetensors"]
    )
    if "config.json" not in names or not weights.issuperset(shards):
        raise InputError(
            "it needs config.json and weights in model.safetensors, since other formats can run code: "
            "save it with save_pretrained, and give that folder"
        )
    if (folder / "adapter_config.json").exists():
        raise InputError(
            "it is an adapter, which refers to other weights: merge them, and save the whole"
        )
    _json(folder / "config.json")
    digests = [(name, file_digest(str(folder / name))) for name in names]
    return Checkpoint(folder, _digest(digests))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


@contextmanager
def _without_hub_code() -> Iterator[None]:
    """Some architectures would fetch a compiled kernel from the hub, and run it."""
    before, os.environ["USE_HUB_KERNELS"] = os.environ.get("USE_HUB_KERNELS"), "NO"
    try:
        yield
    finally:
        del os.environ["USE_HUB_KERNELS"]
        os.environ.update({} if before is None else {"USE_HUB_KERNELS": before})


def _opened(kind: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    from transformers.utils import logging

    hook = logging.set_tqdm_hook(
        lambda bar, arguments, named: bar(*arguments, **named | {"disable": True})
    )
    try:
        with _without_hub_code():
            return kind.from_pretrained(
                str(checkpoint.folder),
                local_files_only=True,
                trust_remote_code=False,
                **options,
            )
    except Exception as error:  # each architecture refuses in its own way
        raise InputError(
            f"transformers cannot load it without code from the hub ({_first_line(error)}): "
            "check its files, or choose another model"
        ) from None
    finally:
        logging.set_tqdm_hook(hook)


@cache
def _network(kind: Any, checkpoint: Checkpoint) -> Any:
    import torch

    # In half precision, an answer would depend on the other prompts of its batch.
    network, report = _opened(
        kind,
        checkpoint,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
    )
    if missing := report[
        "missing_keys"
    ]:  # transformers has filled them with random numbers
        raise InputError(
            f"its files lack the weights {min(missing)}: choose a whole model of this kind"
        )
    return network.to("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Pretrained(Baseline):
    """What the kinds share. An answer costs up to a second, so fewer are asked for, and fewer at a time."""

    model: str
    kind: ClassVar[str]

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | os.PathLike) or not os.fspath(self.model):
            raise InputError(
                f"write {self.kind}:MODEL, with a name on the Hugging Face hub or a folder"
            )
        object.__setattr__(self, "model", os.fspath(self.model))

    @property
    def _label(self) -> str:
        return f"{self.kind}:{self.model}"

    @property
    def _checkpoint(self) -> Checkpoint:
        with about(self._label):
            return _checkpoint(self.model)

    def _config(self) -> dict[str, Any]:
        return _json(self._checkpoint.folder / "config.json")

    @abc.abstractmethod
    def _capacity(self, dim: int) -> float:
        """The most examples that it can read."""

    def _require_room(self, dim: int, length: int) -> None:
        if length > (most := self._capacity(dim)):
            raise InputError(
                f"{self._label} can read {most:,} examples of dimension {dim}, and a prompt has {length:,}: "
                "lower --context-length or --dim, or choose a model with a longer context"
            )


@dataclass(frozen=True)
class Chronos(Pretrained):
    """The median forecast of a Chronos-2 or Chronos-Bolt model, by its hub name or folder.

    The labels are the series, the tokens its past covariates, and the query those of the next step.
    Chronos-Bolt takes no covariates. It needs the extra `pretrained`.
    """

    kind = "chronos"

    def _family(self) -> str:
        if (family := self._config().get("chronos_pipeline_class")) in _FAMILIES:
            return family
        raise InputError(
            f"{self._label} is neither a Chronos-2 nor a Chronos-Bolt model: "
            "give one such as amazon/chronos-2, or write language:MODEL for a language model"
        )

    @property
    def _reads_covariates(self) -> bool:
        return self._family() == "Chronos2Pipeline"

    def _capacity(self, dim: int) -> float:
        self._family()
        return self._config()["chronos_config"]["context_length"]

    def _warnings(self) -> tuple[str, ...]:
        text = f"{self._label} takes no covariates, so it sees the labels alone: Chronos-2 reads the rest too"
        return () if self._reads_covariates else (NO_COVARIATES(text),)

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
            self._require_room(x.shape[2], x.shape[1])
            return self._forecast(
                list(y), list(np.concatenate([x, x_query[:, None]], axis=1)), 1
            )

        self._require_room(experiment.dim, experiment.test.context_length)
        return Rule(predict, warnings=self._warnings())

    def _forecast(
        self, pasts: Sequence[np.ndarray], covariates: Sequence[np.ndarray], lead: int
    ) -> np.ndarray:
        """Each series `lead` steps after its end. Its covariates have a row for each step up to that one.

        The series may differ in length, and NaN is a gap.
        """
        import chronos
        import torch

        family, checkpoint = self._family(), self._checkpoint
        with about(self._label):
            network = _network(
                getattr(getattr(chronos, _FAMILIES[family][0]), _FAMILIES[family][1]),
                checkpoint,
            )
        pipeline, config = getattr(chronos, family)(network), network.chronos_config
        size = max(
            1,
            _BATCH_TOKENS
            // (2 + (max(map(len, pasts)) + lead) // config.input_patch_size),
        )
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "We recommend keeping prediction length"
            )  # its error is measured
            if self._reads_covariates:
                inputs = [
                    {
                        "target": past,
                        "past_covariates": {
                            f"x{j:04}": each[:-lead] for j, each in enumerate(table.T)
                        },
                        "future_covariates": {
                            f"x{j:04}": each[-lead:] for j, each in enumerate(table.T)
                        },
                    }
                    for past, table in zip(pasts, covariates, strict=True)
                ]
                # With cross-learning, the series of a batch would see each other.
                parts = pipeline.predict(
                    inputs, lead, batch_size=size, cross_learning=False
                )
            else:
                series = [torch.tensor(past) for past in pasts]
                parts = [
                    pipeline.predict(series[at : at + size], lead)
                    for at in range(0, len(series), size)
                ]
        return torch.cat(parts)[:, pipeline.quantiles.index(0.5), -1].double().numpy()


# The module and class of each pipeline's network. The first Chronos samples at random, and is left out.
_FAMILIES = {
    "Chronos2Pipeline": ("chronos2", "Chronos2Model"),
    "ChronosBoltPipeline": ("chronos_bolt", "ChronosBoltModelForForecasting"),
}


class TextFormat(NamedTuple):
    """How examples are written. `{value}` and a feature's `{index}` are replaced; the rest is plain text."""

    instruction: str = "Estimate the last output from the examples before it.\n\n"
    feature: str = "Feature {index}: {value}\n"
    label: str = "Output: {value}\n\n"
    decimals: int = 2

    def text(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> str:
        """One prompt, up to the query's label. A space before that belongs to the answer's first token."""

        def written(template: str, value: float) -> str:
            return template.replace("{value}", f"{value:z.{self.decimals}f}")

        def features(token: np.ndarray) -> str:
            return "".join(
                written(self.feature.replace("{index}", str(j)), v)
                for j, v in enumerate(token)
            )

        examples = (
            features(token) + written(self.label, label)
            for token, label in zip(x, y, strict=True)
        )
        opening = self.label.partition("{value}")[0]
        return "".join(
            [self.instruction, *examples, features(x_query), opening]
        ).rstrip(" ")


def _text_format(given: Any) -> TextFormat:
    if isinstance(given, str | os.PathLike):
        try:
            given = tomllib.loads(
                files.read_text(path := Path(given).expanduser(), 10**6)
            )
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f'{path} is not TOML ({error}): write lines like label = "y={{value}}\\n"'
            ) from None
        if not given:
            raise InputError(
                f"{path} is empty: set any of {', '.join(TextFormat._fields)} in it"
            )
    given = (
        given._asdict()
        if isinstance(given, TextFormat)
        else {}
        if given is None
        else given
    )
    if not isinstance(given, Mapping):
        raise InputError(
            f"the format must be a dict or a TOML file, not {checks.shown(given)}"
        )
    checks.keywords("key of the format", given, TextFormat._fields)
    form = TextFormat(**given)
    for name, text in zip(form._fields, form[:3], strict=False):
        if not isinstance(text, str):
            raise InputError(
                f"the format's {name} must be text, not {checks.shown(text)}"
            )
        if name != "instruction" and text.count("{value}") != 1:
            raise InputError(
                f"the format's {name} is {checks.shown(text)}: write {{value}} in it once"
            )
    return form._replace(
        decimals=checks.integer("the format's decimals", form.decimals, 0, 12)
    )


_NUMBER = re.compile(
    r"\s*([-+]?(?:\d++(?:\.\d++)?+|\.\d++)(?:[eE][-+]?\d++)?+)(?![.:/]\d|\Z)", re.ASCII
)
_SPARE_TOKENS = 12  # for an answer, beyond its decimals
_WIDE_VALUE = (
    -18.765432198765
)  # it takes as many tokens as any that a prompt is likely to hold


def read_number(answer: str) -> float:
    """The number that an answer begins with, or NaN. One that runs to the end was cut off, and is none."""
    found = _NUMBER.match(answer.replace("−", "-"))
    return value if found and abs(value := float(found[1])) < 1e30 else np.nan


@cache
def _tokenizer(checkpoint: Checkpoint) -> Any:
    if not any(
        any(checkpoint.folder.glob(each)) for each in _VOCABULARIES
    ):  # transformers would make one up
        raise InputError(
            "it has no tokenizer: save one beside it, or write chronos:MODEL for a forecaster"
        )
    from transformers import AutoTokenizer

    return _opened(AutoTokenizer, checkpoint)


@dataclass(frozen=True)
class Language(Pretrained):
    """The number with which a causal language model, by its hub name or folder, continues the examples.

    It decodes greedily. Its own function gives NaN for an answer that is no number, and `evaluate` and
    `backtest` count those. It needs the extra `pretrained`.

    Attributes:
        format: A dict or TOML file with any of `instruction`, `feature`, `label` and `decimals`.
    """

    format: Any = None
    kind = "language"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "format", _text_format(self.format))

    @property
    def _label(self) -> str:
        return super()._label + (
            "" if self.format == TextFormat() else f"@{_digest(self.format)[:8]}"
        )

    def _tokens(
        self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
    ) -> list[list[int]]:
        checkpoint, texts = self._checkpoint, list(map(self.format.text, x, y, x_query))
        with about(self._label):
            return _tokenizer(checkpoint)(texts, verbose=False)["input_ids"]

    def _room(self) -> float:
        """The tokens that a prompt may have. A recurrent model states no limit."""
        config = self._config()
        config |= config.get("text_config") or {}
        limits = [
            config.get(key)
            for key in ("max_position_embeddings", "n_positions", "max_seq_len")
        ]
        return next(filter(None, limits), np.inf) - self.format.decimals - _SPARE_TOKENS

    def _capacity(self, dim: int) -> float:
        wide = np.full((1, 2, dim), _WIDE_VALUE)
        one, two = (
            len(self._tokens(wide[:, :n], wide[:, :n, 0], wide[:, 0])[0])
            for n in (1, 2)
        )
        return (
            room
            if (room := self._room()) == np.inf
            else max(0, 1 + (room - one) // (two - one))
        )

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        self._require_room(experiment.dim, experiment.test.context_length)
        return self._predict

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        prompts = self._tokens(x, y, x_query)
        if (longest := max(map(len, prompts))) > self._room():
            raise InputError(
                f"a prompt takes {longest:,} tokens, and {self._label} has room for {self._room():,}: "
                "lower --context-length, --dim or the format's decimals"
            )
        size = max(1, _BATCH_TOKENS // longest)
        batches = (
            self._continued(prompts[at : at + size])
            for at in range(0, len(prompts), size)
        )
        return np.array([read_number(answer) for batch in batches for answer in batch])

    def _continued(self, prompts: list[list[int]]) -> list[str]:
        """What follows each. An end of text is kept, to tell a whole number from one that was cut off."""
        import torch
        from transformers import AutoModelForCausalLM, GenerationConfig

        checkpoint, width = self._checkpoint, max(map(len, prompts))
        with about(self._label):
            network, tokenizer = (
                _network(AutoModelForCausalLM, checkpoint),
                _tokenizer(checkpoint),
            )
        # In place of the model's own, which may sample, or penalise a repeated digit.
        network.generation_config = GenerationConfig(
            do_sample=False,
            max_new_tokens=self.format.decimals + _SPARE_TOKENS,
            pad_token_id=0,
        )
        tokens = torch.tensor(
            [[0] * (width - len(each)) + each for each in prompts],
            device=network.device,
        )
        mask = torch.tensor(
            [[0] * (width - len(each)) + [1] * len(each) for each in prompts]
        ).to(tokens)

        def answers(so_far: Any) -> list[str]:
            return tokenizer.batch_decode(
                so_far[:, width:], clean_up_tokenization_spaces=False
            )

        def all_settled(so_far: Any, scores: Any) -> Any:
            is_open = any(
                re.fullmatch(r"\s*[-+−\d.eE:/]*", each) for each in answers(so_far)
            )
            return torch.full((len(so_far),), not is_open, device=so_far.device)

        with _without_hub_code():
            return answers(
                network.generate(
                    tokens, attention_mask=mask, stopping_criteria=[all_settled]
                )
            )


PRETRAINED: dict[str, type[Pretrained]] = {"chronos": Chronos, "language": Language}


def names_pretrained(text: Any) -> bool:
    return (
        isinstance(text, str) and text.partition(":")[0].strip().lower() in PRETRAINED
    )


def read_pretrained(text: str, folder: Path = Path()) -> Pretrained:
    """From `chronos:MODEL`, `language:MODEL` or `language:MODEL@FILE`, with paths that start in `folder`."""
    name, _, model = (part.strip() for part in text.partition(":"))
    kind, options = PRETRAINED[name.lower()], {}
    if kind is Language and "@" in model and not os.path.isdir(folder / model):
        model, _, file = model.rpartition("@")
        options["format"] = folder / os.path.expanduser(file)
    is_beside = model and folder != Path() and os.path.isdir(folder / model)
    return kind(str(folder / model) if is_beside else model, **options)
