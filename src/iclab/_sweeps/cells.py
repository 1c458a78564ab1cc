"""A cell: one experiment, one method and its settings, under a key made from their content."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from iclab._description import sizes
from iclab._description.experiment import Experiment, content, content_labels
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._sweeps.axes import MAX_CELLS, Value, parsed, with_parameter
from iclab._sweeps.methods import OPTION_KEYS, Method, Settings


def key_of(identity: Mapping[str, Any]) -> str:
    """The name of a cell. Stored folders depend on this recipe, so it must never change."""
    parts = {name: identity[name] for name in ("experiment", "method", "settings")}
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class Cell:
    experiment: Experiment
    method: Method
    settings: Settings
    varied: dict[str, Any]

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "experiment": content_labels(self.experiment),
            "method": self.method.name,
            "settings": self.settings,
        }

    @cached_property
    def key(self) -> str:
        return key_of(self.identity)

    def __reduce__(self) -> tuple[Any, ...]:
        # A user's own kernel travels as its values, so workers need not import its class.
        return _rebuilt, (content(self.experiment), self.method, self.settings, self.varied)


def _rebuilt(description: dict[str, Any], *rest: Any) -> Cell:
    return Cell(Experiment(**description), *rest)


def place(varied: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in varied.items())


def _experiment(base: Mapping[str, Any], point: Mapping[str, Value]) -> Experiment:
    whole = {key: value.setting for key, value in point.items() if "." not in key and key not in OPTION_KEYS}
    settings = sizes.overridden(base, whole)
    # Training's parameters come first, since a test setting that is unset starts from training's.
    for key in sorted((key for key in point if "." in key), key=lambda key: key.startswith("test_")):
        owner = key.partition(".")[0]
        current = settings.get(owner, settings[owner.removeprefix("test_")])
        settings[owner] = with_parameter(current, key, point[key].setting)
    return Experiment(**settings)


def grid_cells(
    base: Mapping[str, Any],
    axes: Mapping[str, list[Value]],
    methods: list[Method],
    options: Mapping[str, Any],
) -> list[Cell]:
    """Every cell of a grid, validated. The last key varies fastest, and the method faster still."""
    for key in options.keys() - OPTION_KEYS:
        raise checks.unknown("option", key, OPTION_KEYS)
    if (count := math.prod(map(len, axes.values())) * len(methods)) > MAX_CELLS:
        raise InputError(
            f"the sweep has {count:,} cells or more, over the limit of {MAX_CELLS:,}: split it, "
            "or use iclab.asymptotics.curve for the theory"
        )
    sizes.check_one_form(base)
    defaults = {"kernel": "independent", "task_cov": "isotropic", "feature_cov": "isotropic"}
    base = {key: parsed(key, value) for key, value in {**defaults, **base}.items()}
    cells = []
    for values in product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        varied = {key: value.shown for key, value in point.items()}
        chosen = {**options, **{key: point[key].setting for key in OPTION_KEYS if key in point}}
        where = varied
        try:
            experiment = _experiment(base, point)
            for method in methods:
                where = {**varied, "method": method.name}
                own = {key: chosen[key] for key in method.options if chosen.get(key) is not None}
                cells.append(Cell(experiment, method, method.check(experiment, **own), varied))
        except InputError as error:
            raise InputError(f"at {place(where)}: {error}" if where else str(error)) from None
    return cells
