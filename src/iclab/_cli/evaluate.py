"""`iclab evaluate`."""

import os
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import iclab
from iclab._cli.options import NO_FLAGS, ExperimentFlags, File, Json, Seed, gather
from iclab._cli.output import report
from iclab._support import checks
from iclab._support.errors import InputError
from iclab.baselines import _BY_NAME

_CHOICES = f"{', '.join(_BY_NAME)}, or a folder that `iclab train --out` wrote"


def evaluate(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    predictor: Annotated[str | None, Parameter(help=f"{_CHOICES}.")] = None,
    versus: Annotated[
        str | None, Parameter(help="A second predictor, to compare on the same prompts.")
    ] = None,
    test_prompts: Annotated[str | None, Parameter(help="How many. Default 25000, for about 1%.")] = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Score a baseline or a saved model on test prompts.

    A saved model brings its own experiment, which the file and the flags override.
    Of several seeds, the folder stands for the first; FOLDER/seed-1.npz names another.
    """
    settings, options = gather(
        file, flags, predictor=predictor, versus=versus, test_prompts=test_prompts, seed=seed
    )
    if "predictor" not in options:
        raise InputError(f"name what to score with --predictor: {_CHOICES}")
    # A folder that the file names lies beside the file.
    first, second = (
        _find(options.pop(key), file.parent if file and flag is None else Path()) if key in options else None
        for key, flag in (("predictor", predictor), ("versus", versus))
    )
    saved = [found.experiment for found in (first, second) if not isinstance(found, str | None)]
    for trained_on in saved:
        if checks.integer("dim", settings.get("dim", saved[0].dim)) != trained_on.dim:
            raise InputError(
                f"the model was trained in dimension {trained_on.dim} and reads no other: leave out --dim, "
                "and compare only models of one dimension"
            )
    experiment = saved[0].replace(**settings) if saved else iclab.Experiment(**settings)
    report(iclab.evaluate(experiment, first, **options, versus=second, progress=True), as_json)


def _find(name: Any, folder: Path) -> Any:
    """The baseline of that name, or else the model saved there."""
    if not isinstance(name, str) or not name:
        raise InputError(f"{checks.shown(name)} is no predictor: give {_CHOICES}")
    if name.strip().lower() in _BY_NAME:
        return name
    path = folder / name
    if os.path.isdir(path):
        return iclab.TrainedModel.load(path)
    if path.match("seed-*.npz") and os.path.isdir(path.parent):
        return iclab.TrainedModel.load(path.parent, checks.integer("the seed", path.stem[5:], 0))
    raise InputError(
        f"{checks.unknown('predictor', name, _BY_NAME)}, or a folder that `iclab train --out` wrote"
    )
