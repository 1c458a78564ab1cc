"""The figure `task-families` shows trained models on the tasks of Garg et al. (2022).

It has their sizes, and draws their published errors beside ours.
"""

from typing import TYPE_CHECKING, NamedTuple

from iclab._figures.colours import BASELINE, MODEL_COLOURS
from iclab._figures.drawing import Key, Style, error_band, legend, select
from iclab._figures.recipe import FRESH, QUICK_TRAINING, Keywords, Recipe, grid
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class FamilyPanel(NamedTuple):
    """This class describes the panel of one family of tasks.

    Attributes:
        title: The panel's title.
        lengths: The context lengths that are tested. Training uses the last.
        model: The model that is trained.
        training: Its options, which are those of its file in examples/published.
        baselines: The baselines that are drawn beside it.
        published: The errors of Garg et al., by context length.
    """

    title: str
    lengths: tuple[int, ...]
    model: str
    training: Keywords
    baselines: tuple[str, ...]
    published: dict[int, float]


FAMILIES = {
    "linear": FamilyPanel(
        title="Linear",
        lengths=(1, 5, 10, 15, 18, 20, 25, 40),
        model="mesa",
        training={
            "steps": 6000,
            "batch_size": 32,
            "optimizer": "adamw",
            "learning_rate": 0.01,
        },
        baselines=("least-squares", "nearest"),
        published={20: 0.02, 40: 0.0006},
    ),
    "sparse:3": FamilyPanel(
        title="3-sparse linear",
        lengths=(1, 3, 5, 7, 10),
        model="table",
        training={"layers": 6, "steps": 2500, "batch_size": 32},
        baselines=("least-squares", "lasso"),
        published={5: 0.58, 10: 0.09},
    ),
    "relu-net:100": FamilyPanel(
        title="ReLU network",
        lengths=(1, 10, 25, 50, 100),
        model="table",
        training={"layers": 4, "steps": 3000, "batch_size": 8},
        baselines=("gaussian-process", "nearest"),
        published={100: 0.17},
    ),
    "tree:4": FamilyPanel(
        title="Tree of depth 4",
        lengths=(1, 10, 25, 50, 100),
        model="table",
        training={"layers": 3, "steps": 1500, "batch_size": 8},
        baselines=("gaussian-process", "nearest"),
        published={100: 0.12},
    ),
}
_KEY: Key = {
    "mesa": {"color": MODEL_COLOURS["mesa"], "linestyle": "-", "marker": "s"},
    "table": {"color": MODEL_COLOURS["table"], "linestyle": "-", "marker": "o"},
    "least-squares": {"color": BASELINE, "linestyle": "--", "marker": ""},
    "lasso": {"color": BASELINE, "linestyle": "-", "marker": ""},
    "gaussian-process": {"color": BASELINE, "linestyle": "-.", "marker": ""},
    "nearest": {"color": BASELINE, "linestyle": ":", "marker": ""},
}
_PUBLISHED: Style = {
    "color": "black",
    "marker": "*",
    "markersize": 10,
    "linestyle": "",
    "zorder": 3,
}


def _cells(quick: bool) -> list[Cell]:
    """Return cells that test each family's model and baselines at each length."""
    dim = 4 if quick else 20
    cells = []
    for task, family in FAMILIES.items():
        lengths = (4, 12) if quick else family.lengths
        settings = FRESH | {"dim": dim, "noise_var": 0, "task": task}
        settings["context_length"] = lengths[-1]
        options = family.training | {"seeds": 3, "select": "last", "test_prompts": 4000}
        options["in_distribution"] = False
        if quick:
            options |= QUICK_TRAINING
        vary = {"test_context_length": lengths}
        methods = [family.model, *family.baselines]
        cells += grid(settings, vary, methods, {"task": task}, **options)
    return cells


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw the error against the context length, with a panel for each family."""
    panels = figure.subplots(1, len(FAMILIES), sharey=True)
    has_published_size = not table["quick"].any()
    for axes, (task, family) in zip(panels, FAMILIES.items(), strict=True):
        for method, rows in select(table, task=task).groupby("method", sort=False):
            name, _, _ = method.partition(":")
            error_band(axes, rows, "test_context_length", _KEY[name])
        if has_published_size:
            published = family.published
            axes.plot(list(published), list(published.values()), **_PUBLISHED)
        title = f"{family.title}, d = {table['dim'].max()}"
        axes.set(title=title, xlabel="context tokens", ylim=(-0.03, 1.35))
    panels[0].set_ylabel("ICL error")
    legend(figure, _KEY | {"published GPT": _PUBLISHED}, columns=7)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(10.4, 3.5), keeps_models=True)
