"""This module lists the architectures, and finds the one that a model stands for."""

from functools import reduce
from typing import Any

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._training.architectures.base import (
    Architecture,
    MissingCode,
    NamedModel,
    OptionValues,
    Stored,
)
from iclab._training.architectures.causal import CausalArchitecture
from iclab._training.architectures.diagonal import DiagonalArchitecture
from iclab._training.architectures.module import ModuleArchitecture
from iclab._training.architectures.papers import PapersArchitecture
from iclab._training.architectures.stacks import NamedLayer
from iclab._training.architectures.table import TableArchitecture
from iclab._training.damage import check_code_record
from iclab._training.outputs import MEAN, OUTPUTS
from iclab._training.scales import Scales
from iclab.models import Model

# The names of models, the help, the manual and the stored formats follow this list.
ARCHITECTURES: tuple[type[Architecture], ...] = (
    PapersArchitecture,
    CausalArchitecture,
    TableArchitecture,
    DiagonalArchitecture,
    ModuleArchitecture,
)

DEFAULT_MODEL = "softmax"
NAMED_MODELS: dict[str, NamedModel] = {
    name: model for each in ARCHITECTURES for name, model in each.named_models.items()
}
MODEL_NAMES = tuple(NAMED_MODELS)


def is_model(model: object) -> bool:
    """Say whether the object is meant as a model for `train`."""
    if isinstance(model, str):
        return any(name.strip().lower() in NAMED_MODELS for name in model.split("+"))
    return any(each.accepts(model) for each in ARCHITECTURES)


def names_in(model: str) -> list[str]:
    """Return the checked names in text such as "gpt+delta"."""
    return [checks.choice("model", name, MODEL_NAMES) for name in model.split("+")]


def model_label(model: Model) -> str:
    """Return the one spelling of a model, with each parameter off its default."""
    if isinstance(model, str):
        return "+".join(names_in(model))
    return _class_for(model).label(model)


def named_model(model: str) -> NamedModel:
    """Return the model of one name, or the layer that several names make in turn."""
    names = names_in(model)
    if len(names) == 1:
        return NAMED_MODELS[names[0]]
    layers = []
    for name in names:
        layer = NAMED_MODELS[name]
        if not isinstance(layer, NamedLayer):
            raise InputError(
                f"the model {name} is no stack of layers, so it joins no other model: "
                f"give --model {name} alone"
            )
        layers.append(layer)
    return reduce(NamedLayer.followed_by, layers)


def architecture_of(
    dim: int, length: int, model: Model, shape: OptionValues
) -> Architecture:
    """Return the architecture of a model, for training contexts of this length.

    `shape` holds the checked shape options that the user gave. A model that is an
    object has its own shape, so they must agree with it.
    """
    if isinstance(model, str):
        named = named_model(model)
        source = named.describe({**named.shape, **_understood(named, shape)})
        return _class_for(source)(dim, source, length)

    architecture = _class_for(model)(dim, model, length)
    settings = architecture.settings()
    for name, value in shape.items():
        if settings.get(name) != value:
            raise InputError(
                f"{name} is for named models, and {model_label(model)} holds its own "
                f"shape: leave out {name}={value}, and set it in the model itself"
            )
    return architecture


def _understood(named: NamedModel, shape: OptionValues) -> OptionValues:
    """Return the shape options without `distances`, unless the model is a table."""
    if named in TableArchitecture.named_models.values():
        return shape
    if shape.get("distances"):
        raise InputError(
            "only a table can see the distances between rows: add --model table, "
            "or leave out --distances"
        )
    return {name: shape[name] for name in shape if name != "distances"}


def _class_for(source: object) -> type[Architecture]:
    for each in ARCHITECTURES:
        if each.accepts(source):
            return each
    raise InputError(
        f"{checks.shown(source)} is no model: give one of {', '.join(MODEL_NAMES)}, "
        "an iclab.models.Stack, Table or Diagonal, or the class of an Equinox module"
    )


def stored_form(architecture: Architecture) -> dict[str, Any]:
    """Return the architecture as a run's folder and a model's file hold it."""
    stored = {
        "kind": architecture.kind,
        **architecture.stored_fields(),
        "output": architecture.output.name,
        "scales": architecture.scales._asdict(),
        "shapes": {name: list(shape) for name, shape in architecture.shapes.items()},
    }
    if architecture.code is not None:
        stored["code"] = architecture.code
        stored["start"] = architecture.start_code
        stored["answers"] = architecture.behaviour.answers
    return stored


def restored(stored: Stored, dim: int, length: int, own: object) -> Architecture:
    """Return the architecture of a stored form. A user's code is never looked for.

    `own` hands that in: it is the model that was trained, or the classes in it.
    """
    classes = {each.kind: each for each in ARCHITECTURES}
    kind = checks.choice("kind of model", stored["kind"], classes)
    architecture = classes[kind].restore(stored, dim, length, own)
    output = checks.choice("output", stored.get("output", MEAN.name), OUTPUTS)
    architecture = architecture.with_output(OUTPUTS[output])
    _check_shapes(architecture, stored)
    if architecture.code is not None:
        check_code_record(stored)
    scales = Scales(
        features=checks.positive("the features' scale", stored["scales"]["features"]),
        labels=checks.positive("the labels' scale", stored["scales"]["labels"]),
    )
    return architecture.with_scales(scales)


def _check_shapes(architecture: Architecture, stored: Stored) -> None:
    """Refuse stored shapes that are not the architecture's, in names and in order.

    A stored form may leave them to follow from its other fields.
    """
    if stored["shapes"] is None:
        return
    shapes = [(name, tuple(shape)) for name, shape in stored["shapes"].items()]
    if shapes == list(architecture.shapes.items()):
        return
    if architecture.code is None:
        raise ValueError("its shapes do not fit its blocks")
    label = stored.get("module", "block")
    raise MissingCode(label, "with other weights than the one given")
