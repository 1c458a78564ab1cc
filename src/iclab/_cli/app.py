"""The `iclab` command. Whatever is slow to import loads inside `run`, where Ctrl-C is caught."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cyclopts import App

# Each command is described here, so that listing them imports none.
_COMMANDS = {
    "theory": "Predict the error of linear attention, or of a regression, from a formula.",
    "simulate": "Fit linear attention at finite size, and measure its error.",
    "train": "Train an attention network or a small GPT, and report its error.",
    "evaluate": "Score a baseline, a saved model or your own predictor.",
    "sweep": "Run any of those over a grid of settings, here or on a cluster.",
    "collect": "List, plot or export what sweeps have stored in a folder.",
    "design": "Find the best pretraining spectrum, ridge or context length.",
    "diagnose": "Say how many independent rows a window of your series is worth.",
    "backtest": "Find the best context and predictor for a column of your series.",
    "figure": "Redraw a figure of the gallery.",
    "explore": "Explore the theory in a browser.",
}
# A command's help ends with those that begin with its name.
_EXAMPLES = (
    "theory --kernel exponential:5 --query correlated",
    "theory --predictor least-squares --alpha 2 --noise-var 0.1 --json",
    "simulate --dim 16 --task relu --kernel ar1:0.8 --repeats 10",
    "train --model linear --dim 4 --tau 50 --steps 2000 --seeds 1 --out run",
    "evaluate --predictor one-step --versus bayes-ridge --dim 8",
    "sweep --vary kappa=log:0.25:4:5 --out results --plot kappa.png",
    "sweep --dim 8 --vary alpha=2,4,8 --method theory --method simulate",
    "collect results --export results.csv",
    "design spectrum --kappa 0.5 --test-task-cov powerlaw:1 --plot best.png",
    "design ridge --tau 1.2 --noise-var 0.5",
    "design length --target-error 0.2 --kernel exponential:3",
    "diagnose readings.csv --context-length 32 --plot worth.png",
    "backtest readings.csv --target load --horizon 1 --plot backtest.png",
    "figure double-descent --quick",
    "explore --port 8051",
)


def _epilogue(arguments: Sequence[str]) -> str:
    """Examples of the longest command that the arguments begin with."""
    names = list(takewhile(str.isalpha, arguments))
    for words in (names[:2], names[:1]):
        if words and (
            lines := [line for line in _EXAMPLES if line.split()[: len(words)] == words]
        ):
            return "\n  iclab ".join(["For example:", *lines])
    return "`iclab COMMAND --help` has the flags and an example. Try: iclab theory"


def _app(arguments: Sequence[str] = ()) -> "App":
    from cyclopts import App, Parameter

    from iclab import __version__

    app = App(
        name="iclab",
        help="In-context regression: how well a model learns a function from the examples in its prompt.",
        help_epilogue=_epilogue(arguments),
        version=__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative=(), show_default=False),
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, summary) in enumerate(_COMMANDS.items()):
        listed = (
            None if name in arguments[:1] else summary
        )  # its own help has the whole docstring
        module = "sweep" if name == "collect" else name
        app.command(
            f"iclab._cli.{module}:{name}", name=name, help=listed, sort_key=place
        )
    return app


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status: 2 for bad input, 1 for a failed computation."""
    try:
        return _run(arguments)
    except BaseException as error:
        if not _is_interrupt(error):
            raise
        print("interrupted", file=sys.stderr)
        return 130


def _is_interrupt(error: BaseException | None) -> bool:
    """An import that is interrupted may fail with another error."""
    return isinstance(error, KeyboardInterrupt) or (
        error is not None and _is_interrupt(error.__context__)
    )


def _run(arguments: Sequence[str]) -> int:
    from cyclopts import CycloptsError, ValidationError

    from iclab._cli.output import note
    from iclab._support.errors import ComputationError, InputError
    from iclab._support.files import guarding_outputs

    if not gc.isenabled():  # see `main`
        gc.freeze()
        gc.enable()

    try:
        with guarding_outputs():
            return (
                _app(arguments)(list(arguments), exit_on_error=False, print_error=False)
                or 0
            )
    except (InputError, CycloptsError) as error:
        note(
            f"error: {error.__cause__ if isinstance(error, ValidationError) and error.__cause__ else error}"
        )
        return 2
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ComputationError, OSError) as error:
        note(f"error: {error}")
        return 1
    except MemoryError:
        note(
            "error: the machine ran out of memory: make the job smaller, or close other programs"
        )
        return 1


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # as standard error has it: cp1252 lacks ℓ
    # Searching the libraries' objects for cycles, while they load and at exit, would be a sixth of `theory`.
    gc.disable()
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
