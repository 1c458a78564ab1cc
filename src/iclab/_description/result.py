"""The base of results that belong to an experiment."""

from dataclasses import dataclass, field
from typing import Any

from iclab._description.experiment import Experiment, sizes_used
from iclab._support.records import Record


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ExperimentResult(Record):
    """A record that keeps its experiment, and shows the whole sizes that were used."""

    experiment: Experiment = field(repr=False)

    def _shown(self) -> dict[str, Any]:
        return super()._shown() | sizes_used(self.experiment)
