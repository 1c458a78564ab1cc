"""This module puts a prompt to a Chronos model, as a series with covariates."""

import importlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.base import Rule
from iclab._predictors.pretrained.base import BATCH_TOKENS, Pretrained
from iclab._predictors.pretrained.files import ModelDescription
from iclab._predictors.pretrained.loading import load_network
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError, about

NO_COVARIATES = Caveat(
    "no-covariates",
    "A pretrained forecaster reads the labels alone.",
    "Use Chronos-2 or Chronos-3.",
)


class _ChronosFamily(NamedTuple):
    """This says how the library `chronos` runs one generation of its models.

    Attributes:
        module: The module that holds its pipeline and its network.
        network: The name of the network's class.
        reads_covariates: Whether it takes the tokens beside the labels.
        options: What the pipeline's `predict` is told.
    """

    module: str
    network: str
    reads_covariates: bool
    options: Mapping[str, bool]


# With cross-learning, the series of a batch would see each other. Chronos-3 would also
# take positive labels for a series that cannot be negative, and whole ones for counts.
# iclab's labels are centred, so both happen only by chance. The first Chronos samples
# at random, and is left out.
_FAMILIES = {
    "ChronosBoltPipeline": _ChronosFamily(
        module="chronos.chronos_bolt",
        network="ChronosBoltModelForForecasting",
        reads_covariates=False,
        options={},
    ),
    "Chronos2Pipeline": _ChronosFamily(
        module="chronos.chronos2",
        network="Chronos2Model",
        reads_covariates=True,
        options={"cross_learning": False},
    ),
    "Chronos3Pipeline": _ChronosFamily(
        module="chronos.chronos3",
        network="Chronos3Model",
        reads_covariates=True,
        options={
            "cross_learning": False,
            "clip_nonnegative": False,
            "snap_integers": False,
        },
    ),
}
_PIPELINE_KEY = "chronos_pipeline_class"

# Beside its whole patches, a series has a partial patch and a separator.
_EXTRA_TOKENS = 2


@dataclass(frozen=True)
class Chronos(Pretrained):
    """This baseline is the median forecast of Chronos-2, Chronos-3 or Chronos-Bolt.

    The labels are the series, the tokens its past covariates, and the query those of
    the next step. Chronos-Bolt takes no covariates. It needs the extra `pretrained`.

    Attributes:
        model: A folder, or a name on the Hugging Face hub. `OWNER/MODEL@REVISION` pins
            a branch, a tag or a commit.
    """

    kind = "chronos"

    def _check_kind(self, description: ModelDescription) -> None:
        if description.config().get(_PIPELINE_KEY) not in _FAMILIES:
            raise InputError(
                "it is no Chronos-2, Chronos-3 or Chronos-Bolt model: give one such as "
                "amazon/chronos-2, or write language:MODEL for a language model"
            )

    def _pipeline_name(self) -> str:
        return self._description.config()[_PIPELINE_KEY]

    def _capacity(self, dim: int) -> float:
        return self._description.config()["chronos_config"]["context_length"]

    def _warnings(self) -> tuple[str, ...]:
        """Return a warning if the model cannot see the tokens."""
        if _FAMILIES[self._pipeline_name()].reads_covariates:
            return ()
        text = (
            f"{self._label} takes no covariates, so it sees the labels alone: "
            "Chronos-2 and Chronos-3 read the rest too"
        )
        return (NO_COVARIATES(text),)

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        self._prepare(experiment.test.dim, experiment.test.context_length)
        return Rule(self._predict, warnings=self._warnings())

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        _, length, dim = x.shape
        self._require_room(dim, length)
        covariates = np.concatenate([x, x_query[:, None]], axis=1)
        return self._forecast(list(y), list(covariates), 1)

    def _forecast(
        self, pasts: Sequence[np.ndarray], covariates: Sequence[np.ndarray], lead: int
    ) -> np.ndarray:
        """Return the median forecast of each series, `lead` steps after its end.

        The series may differ in length, and NaN is a gap. The covariates of a series
        have a row for each step up to the one that is forecast.
        """
        import torch

        family = _FAMILIES[self._pipeline_name()]
        pipeline = self._pipeline(family)
        steps = max(map(len, pasts)) + lead
        patches = steps // pipeline.model.chronos_config.input_patch_size
        size = max(1, BATCH_TOKENS // (patches + _EXTRA_TOKENS))
        with warnings.catch_warnings():
            # The library doubts a long lead, but iclab measures its error.
            warnings.filterwarnings("ignore", "We recommend keeping prediction length")
            if family.reads_covariates:
                pairs = zip(pasts, covariates, strict=True)
                inputs = [_with_covariates(past, table, lead) for past, table in pairs]
                parts = pipeline.predict(
                    inputs, lead, batch_size=size, **family.options
                )
            else:
                series = [torch.tensor(past) for past in pasts]
                parts = [
                    pipeline.predict(series[start : start + size], lead)
                    for start in range(0, len(series), size)
                ]
        quantiles = torch.cat(parts)  # Its axes are the series, the level and the step.
        median = pipeline.quantiles.index(0.5)
        return quantiles[:, median, -1].double().numpy()

    def _pipeline(self, family: _ChronosFamily) -> Any:
        """Return the library's pipeline around this model's network."""
        module = importlib.import_module(family.module)
        checkpoint = self._checkpoint
        with about(self._label):
            network = load_network(getattr(module, family.network), checkpoint)
        return getattr(module, self._pipeline_name())(network)


def _with_covariates(past: np.ndarray, table: np.ndarray, lead: int) -> dict[str, Any]:
    """Return one series with its covariates, in the form that the library takes."""
    columns = {f"x{index:04}": column for index, column in enumerate(table.T)}
    return {
        "target": past,
        "past_covariates": {name: each[:-lead] for name, each in columns.items()},
        "future_covariates": {name: each[-lead:] for name, each in columns.items()},
    }
