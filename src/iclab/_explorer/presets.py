"""This module lists the presets, which are views that each teach one thing."""

from typing import NamedTuple

from iclab._explorer.controls import Choices


class Preset(NamedTuple):
    """This class describes a preset.

    Attributes:
        title: What the page calls the preset.
        lesson: The words that say what to look for.
        changes: The choices that differ from the defaults.
        lines: The keys of the lines that are drawn.
    """

    title: str
    lesson: str
    changes: Choices
    lines: tuple[str, ...]


FIRST_PRESET = "context-length"
PRESETS = {
    FIRST_PRESET: Preset(
        title="Context length",
        lesson="More examples lower the error, but one layer of attention needs far "
        "more of them than least squares, which is near the Bayes floor soon after "
        "α = 1.",
        changes={},
        lines=("icl_finite", "bayes", "least_squares"),
    ),
    "double-descent": Preset(
        title="Double descent",
        lesson="More training prompts can hurt: the error peaks at τ = 1, where they "
        "just match the weights. Add a little ridge and the peak goes.",
        changes={"axis": "tau", "alpha": "10", "kappa": "2", "tau": "2"},
        lines=("icl_finite", "idg_finite"),
    ),
    "early-stopping": Preset(
        title="Early stopping",
        lesson="The training loss keeps falling, but after the best time the model "
        "only fits accidents of its few training prompts, and its ICL error rises "
        "again. Raise τ and the rise fades.",
        changes={
            "axis": "training_time",
            "training_time": "best",
            "alpha": "8",
            "tau": "1.5",
            "noise_var": "0.1",
        },
        lines=("icl_finite", "training_loss"),
    ),
    "task-diversity": Preset(
        title="Task diversity",
        lesson="With fewer tasks than dimensions (κ < 1) the model memorises them: it "
        "does well on its own tasks (IDG) and badly on new ones (ICL). Past κ = 1 the "
        "two errors meet.",
        changes={"axis": "kappa", "alpha": "50", "kappa": "1"},
        lines=("icl_finite", "idg_finite"),
    ),
    "finite-size": Preset(
        title="Finite size",
        lesson="At d = 16 the limit d → ∞ is too hopeful. Simulate to see the points "
        "land by the solid curve, then raise d and the two curves close.",
        changes={"dim": "16"},
        lines=("icl_finite", "icl"),
    ),
    "query-gain": Preset(
        title="Query gain",
        lesson="Correlated examples repeat one another, so the effective length falls "
        "and the error rises. A query that continues their sequence wins part of that "
        "back.",
        changes={"axis": "kernel", "kernel": "exponential:4", "query": "correlated"},
        lines=("icl_finite", "query_gain", "effective_length"),
    ),
    "softmax": Preset(
        title="Softmax",
        lesson="As the correlation grows, softmax first loses and then gains: it "
        "attends to the query's neighbours, which one step of descent cannot. It does "
        "better if the query does not attend to itself.",
        changes={
            "axis": "kernel",
            "kernel": "exponential:4",
            "query": "correlated",
            "dim": "16",
            "depth": "1",
        },
        lines=("softmax", "softmax_noself", "descent"),
    ),
    "depth": Preset(
        title="Depth",
        lesson="Correlation hardly raises the Bayes floor, but descent needs ever more "
        "steps to come near it. Change the steps to see how many.",
        changes={
            "axis": "kernel",
            "kernel": "exponential:4",
            "dim": "16",
            "scale": "log",
        },
        lines=("icl_finite", "bayes", "descent"),
    ),
    "misalignment": Preset(
        title="Misalignment",
        lesson="The test tasks lie in the direction that training stressed least, so "
        "the alignment part stays large. Pin the curve, then set the test tasks to the "
        "first direction.",
        changes={
            "axis": "kappa",
            "alpha": "2",
            "kappa": "4",
            "task_cov": "linear",
            "test_task_cov": "spike:last",
        },
        lines=("icl_finite", "icl", "scalar", "alignment"),
    ),
    "correlated-noise": Preset(
        title="Correlated noise",
        lesson="Noise that persists can be forecast from the last examples, so the "
        "Bayes floor falls. Least squares and attention make no such forecast, and "
        "gain nothing.",
        changes={
            "axis": "noise_kernel",
            "noise_kernel": "exponential:4",
            "noise_var": "1",
            "query": "correlated",
        },
        lines=("icl_finite", "bayes", "least_squares"),
    ),
    "nonlinear-labels": Preset(
        title="Nonlinear labels",
        lesson="Each label is now the sign of x·w. A linear fit learns only its linear "
        "part and the rest acts as noise, so no context takes either error under "
        "1 − 2/π = 0.36.",
        changes={"task": "sign"},
        lines=("icl_finite", "least_squares"),
    ),
    "uneven-features": Preset(
        title="Uneven features",
        lesson="Some directions hold more of a token's variance than others, so a "
        "short context teaches more. Pin the curve, then make the features isotropic.",
        changes={"feature_cov": "powerlaw:0.9", "alpha": "1"},
        lines=("icl_finite", "bayes"),
    ),
}
