"""This module puts a prompt to a causal language model, as text to be continued."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.base import Predictor
from iclab._predictors.pretrained.base import BATCH_TOKENS, Pretrained
from iclab._predictors.pretrained.files import ModelDescription, short_digest
from iclab._predictors.pretrained.loading import (
    load_network,
    load_tokenizer,
    without_hub_kernels,
)
from iclab._predictors.pretrained.text import (
    FormatLike,
    TextFormat,
    check_format,
    is_unfinished,
    read_number,
)
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError, about

NO_NUMBER = Caveat(
    "no-number",
    "Some of a language model's answers were no number.",
    "Change the format, or the model.",
)

# An answer may take this many tokens beyond its decimals.
_SPARE_TOKENS = 12

# This value takes as many tokens as any that a prompt is likely to hold.
_WIDE_VALUE = -18.765432198765

# Architectures state the most tokens that they read under one of these keys.
_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")

# In transformers 5.27, RWKV broadcasts its state wrongly as it generates, so that the
# prompts of a batch mix even at one length. It gets one prompt at a time.
_UNBATCHED_TYPES = ("rwkv",)

_FORMAT_DIGEST_CHARACTERS = 8


@dataclass(frozen=True)
class Language(Pretrained):
    """This baseline is the number with which a language model continues the examples.

    It decodes greedily. Its own function gives NaN for an answer that is no number, and
    `evaluate` and `backtest` count those. It needs the extra `pretrained`.

    Attributes:
        model: A folder, or a name on the Hugging Face hub. `OWNER/MODEL@REVISION` pins
            a branch, a tag or a commit.
        format: A dict or a TOML file with any of `instruction`, `feature`, `label` and
            `decimals`.
    """

    format: FormatLike = None
    kind = "language"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "format", check_format(self.format))

    @property
    def _format(self) -> TextFormat:
        return cast(TextFormat, self.format)

    @property
    def _label(self) -> str:
        if self.format == TextFormat():
            return super()._label
        digest = short_digest(self.format)[:_FORMAT_DIGEST_CHARACTERS]
        return f"{super()._label}@{digest}"

    @property
    def _answer_tokens(self) -> int:
        return self._format.decimals + _SPARE_TOKENS

    def _check_kind(self, description: ModelDescription) -> None:
        # Without these files, transformers would make up a tokenizer.
        if not description.has_tokenizer():
            raise InputError(
                "it has no tokenizer: save one beside it, "
                "or write chronos:MODEL for a forecaster"
            )

    def _tokenizer(self) -> Any:
        description = self._description
        with about(self._label):
            return load_tokenizer(description)

    def _tokens(
        self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
    ) -> list[list[int]]:
        """Return the tokens of each prompt's text."""
        texts = list(map(self._format.text, x, y, x_query))
        return self._tokenizer()(texts, verbose=False)["input_ids"]

    def _room(self) -> float:
        """Return how many tokens a prompt may have. A recurrent model has no limit."""
        config = self._description.config()
        if config.get("text_config"):
            config |= config["text_config"]
        for key in _LENGTH_KEYS:
            if config.get(key):
                return config[key] - self._answer_tokens
        return math.inf

    def _capacity(self, dim: int) -> float:
        with_one = self._widest_prompt(1, dim)
        per_example = self._widest_prompt(2, dim) - with_one
        room = self._room()
        if math.isinf(room):
            return room
        return max(0, 1 + (room - with_one) // per_example)

    def _widest_prompt(self, length: int, dim: int) -> int:
        """Return how many tokens `length` examples take, if every value is wide."""
        x = np.full((1, length, dim), _WIDE_VALUE)
        (tokens,) = self._tokens(x, x[:, :, 0], x[:, 0])
        return len(tokens)

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        self._prepare(experiment.test.dim, experiment.test.context_length)
        return self._predict

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        """Return the number that continues each prompt, or NaN where there is none."""
        prompts = self._tokens(x, y, x_query)
        longest = max(map(len, prompts))
        room = self._room()
        if longest > room:
            raise InputError(
                f"a prompt takes {longest:,} tokens, and {self._label} has room for "
                f"{room:,}: lower --context-length, --dim or the format's decimals"
            )
        predictions = np.empty(len(prompts))
        for batch in _batches_of_one_length(prompts, self._batch_tokens()):
            answers = self._continued([prompts[index] for index in batch])
            predictions[batch] = [read_number(answer) for answer in answers]
        return predictions

    def _batch_tokens(self) -> int:
        """Return how many tokens a batch may hold, if it has several prompts."""
        model_type = self._description.config().get("model_type")
        return 0 if model_type in _UNBATCHED_TYPES else BATCH_TOKENS

    def _continued(self, prompts: list[list[int]]) -> list[str]:
        """Return the text that follows each of some prompts of one length.

        An end of text is kept, to tell a whole number from one that was cut off.
        """
        import torch

        network = self._greedy_network()
        tokenizer = self._tokenizer()
        tokens = torch.tensor(prompts, device=network.device)

        def answers_in(so_far: Any) -> list[str]:
            added = so_far[:, tokens.shape[1] :]
            return tokenizer.batch_decode(added, clean_up_tokenization_spaces=False)

        def are_all_settled(so_far: Any, scores: Any) -> Any:
            is_settled = not any(map(is_unfinished, answers_in(so_far)))
            return torch.full((len(so_far),), is_settled, device=so_far.device)

        with without_hub_kernels():
            continued = network.generate(
                tokens,
                attention_mask=torch.ones_like(tokens),
                stopping_criteria=[are_all_settled],
            )
        return answers_in(continued)

    def _greedy_network(self) -> Any:
        """Return the network, set to choose the likeliest token at each step."""
        from transformers import AutoModelForCausalLM, GenerationConfig

        checkpoint = self._checkpoint
        with about(self._label):
            network = load_network(AutoModelForCausalLM, checkpoint)
        # The model's own settings may sample, or penalise a repeated digit.
        network.generation_config = GenerationConfig(
            do_sample=False, max_new_tokens=self._answer_tokens, pad_token_id=0
        )
        return network


def _batches_of_one_length(
    prompts: list[list[int]], most_tokens: int
) -> Iterator[list[int]]:
    """Yield the indices of the prompts, in batches that need no padding.

    Some architectures, such as RWKV, ignore the mask that marks padding. Their answers
    would depend on the longest prompt of the batch. A batch has one prompt, or as many
    as fit in `most_tokens`.
    """
    by_length: dict[int, list[int]] = defaultdict(list)
    for index, prompt in enumerate(prompts):
        by_length[len(prompt)].append(index)
    for length, indices in by_length.items():
        size = max(1, most_tokens // length)
        for start in range(0, len(indices), size):
            yield indices[start : start + size]
