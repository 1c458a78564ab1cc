"""This module lists the lines that the chart can draw."""

from dataclasses import dataclass

from iclab._explorer.controls import Choices

_ATTENTION = "attention"


@dataclass(frozen=True, kw_only=True)
class ChartLine:
    """This class describes a line, which shows one field of a predictor's formula.

    Attributes:
        label: What the page calls the line.
        help: The words that explain the line.
        field: The name of the field in the theory's result.
        predictor: The name of the predictor. A control's name in braces stands for the
            value of that control.
        finite_size: Whether the line is for the stated d, and not for the limit. If it
            is None, the control `size` decides.
        refusal: The code of the reason to give where the predictor has no formula.
        is_slow: Whether the line takes so long that it is computed only when ticked.
        points: The key of the simulated points that check the line, if any can.
    """

    label: str
    help: str
    field: str = "icl_error"
    predictor: str = _ATTENTION
    finite_size: bool | None = None
    refusal: str = "unsolved"
    is_slow: bool = False
    points: str | None = None

    @property
    def is_attention(self) -> bool:
        """Return whether the line is of linear attention, and not of a baseline."""
        return self.predictor == _ATTENTION

    @property
    def is_trained(self) -> bool:
        """Return whether the line's value depends on when training stops."""
        return self.is_attention and self.field != "effective_length"

    @property
    def stderr_field(self) -> str:
        """Return the name under which a result has any standard error of the field."""
        return f"{self.field.removesuffix('_error')}_stderr"

    def is_for_stated_d(self, choices: Choices) -> bool:
        """Return whether these choices make the line one for the stated d."""
        if self.finite_size is None:
            return choices["size"] == "stated"
        return self.finite_size

    def predictor_name(self, choices: Choices) -> str:
        """Return the predictor as `--predictor` spells it."""
        return self.predictor.format(**choices)

    def method(self, choices: Choices) -> str:
        """Return the name of the sweep's method that gives this line.

        It is never the method `theory`, which simulates where a formula is rough.
        """
        formula = "finite-size" if self.is_for_stated_d(choices) else "asymptotic"
        if self.is_attention:
            return formula
        return f"{formula}:{self.predictor_name(choices)}"


LINES = {
    "icl_finite": ChartLine(
        label="ICL error",
        help="In-context learning: the model's error on tasks that it never saw. "
        "Simulations should land on it.",
        finite_size=True,
        points="icl",
    ),
    "icl": ChartLine(
        label="ICL error as d → ∞",
        help="The same in the limit, which the papers give.",
        finite_size=False,
        points="icl",
    ),
    "idg_finite": ChartLine(
        label="IDG error",
        help="In-distribution generalisation: the error on new prompts with tasks from "
        "the training pool. Far under the ICL error, it shows memorised tasks.",
        field="idg_error",
        finite_size=True,
        points="idg",
    ),
    "idg": ChartLine(
        label="IDG error as d → ∞",
        help="The same in the limit.",
        field="idg_error",
        finite_size=False,
        points="idg",
    ),
    "training_loss": ChartLine(
        label="training loss",
        help="The error on the very prompts that the model is trained on.",
        field="training_loss",
        finite_size=True,
        points="training_loss",
    ),
    "bayes": ChartLine(
        label="Bayes floor",
        help="The least ICL error that any predictor can reach.",
        predictor="bayes-ridge",
        refusal="nonlinear-floor",
        points="bayes",
    ),
    "least_squares": ChartLine(
        label="least squares",
        help="The error of a regression on each prompt's examples alone.",
        predictor="least-squares",
        points="least_squares",
    ),
    "softmax": ChartLine(
        label="softmax",
        help="One softmax layer after unlimited pretraining. "
        "Its query also attends to itself.",
        predictor="paper-softmax",
        refusal="no-softmax",
        is_slow=True,
        points="softmax",
    ),
    "softmax_noself": ChartLine(
        label="softmax, no self",
        help="The same, attending to the examples only.",
        predictor="best-softmax:1",
        refusal="no-softmax",
        is_slow=True,
        points="softmax_noself",
    ),
    "descent": ChartLine(
        label="descent",
        help="The chosen steps of gradient descent on the examples, each at its best "
        "rate. As many linear layers can do the same.",
        predictor="best-descent:{depth}",
        refusal="no-descent",
        is_slow=True,
        points="descent",
    ),
    "scalar": ChartLine(
        label="scalar part",
        help="The part of the ICL error as d → ∞ that ignores the test tasks' "
        "directions.",
        field="scalar_error",
        finite_size=False,
    ),
    "alignment": ChartLine(
        label="alignment part",
        help="The rest, which grows as test tasks leave the directions of training.",
        field="alignment_error",
        finite_size=False,
    ),
    "query_gain": ChartLine(
        label="query gain",
        help="The ICL error that a correlated query saves over an independent one.",
        field="query_gain",
        points="query_gain",
    ),
    "effective_length": ChartLine(
        label="effective length",
        help="How many independent examples a context is worth.",
        field="effective_length",
        finite_size=False,
    ),
}

# The best training time is read like a line, but it is only marked and never drawn.
BEST_TIMES = {
    "best_time": ChartLine(
        label="best time",
        help="The lines for the stated d stop training at this time.",
        field="training_time",
        finite_size=True,
    ),
    "best_time_limit": ChartLine(
        label="best time as d → ∞",
        help="The lines for the limit stop at this one.",
        field="training_time",
        finite_size=False,
    ),
}
