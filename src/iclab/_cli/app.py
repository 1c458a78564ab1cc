"""This module holds the `iclab` command, and turns each failure into an exit status.

Whatever is slow to import is loaded inside `run`, where Ctrl-C is caught.
"""

import gc
import io
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cyclopts import App

_FAILED = 1
_BAD_INPUT = 2
# Shells report a process that Ctrl-C ended as 128 plus the signal's number.
_INTERRUPTED = 130
# Loading JAX and tracing a network make many objects and few cycles. With Python's own
# threshold of 700, a short run would spend a tenth of its time on searching them.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

# Each command is described here, so that listing the commands imports none of them.
_COMMANDS = {
    "theory": "Predict the error of linear attention or of a baseline from a formula.",
    "simulate": "Fit linear attention to random prompts, and measure its error.",
    "train": "Train an attention network or a small GPT, and report its error.",
    "evaluate": "Score a baseline, a saved model or your own predictor.",
    "sweep": "Run any of those over a grid of settings, here or on a cluster.",
    "collect": "List, plot or export what sweeps have stored in a folder.",
    "design": "Find the context length, ridge, depth or tasks that give a low error.",
    "diagnose": "Say how many independent rows a window of your series is worth.",
    "backtest": "Forecast a column of your table, and test the forecast on its past.",
    "figure": "Redraw a figure of the gallery.",
    "explore": "Explore the theory in a browser.",
}
# A command's help ends with the examples that begin with its name.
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
    "design depth --target-error 0.1 --kernel exponential:10",
    "diagnose readings.csv --context-length 32 --plot worth.png",
    "backtest readings.csv --target load --horizon 1:7 --plot backtest.png",
    "figure double-descent --quick",
    "explore --port 8051",
)


def main() -> None:
    """Run the process's command line, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Some terminals cannot show a letter such as ℓ. Standard error does the same.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Searching the libraries' objects for cycles, while they load and again at exit,
    # would take a sixth of the time of `iclab theory`.
    gc.disable()
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status.

    The status is 2 for bad input, and 1 for a computation that failed.
    """
    try:
        return _run(arguments)
    except BaseException as error:
        if not _is_interrupt(error):
            raise
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED


def _is_interrupt(error: BaseException | None) -> bool:
    """Say whether Ctrl-C caused an error. It can make an import fail with another."""
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            return True
        error = error.__context__
    return False


def _run(arguments: Sequence[str]) -> int:
    """Run a command, and report a failure that users can meet in one line."""
    from cyclopts import CycloptsError, UnknownOptionError, ValidationError

    from iclab._cli.output import discard_output, note
    from iclab._support.errors import ComputationError, InputError
    from iclab._support.files import guarding_outputs

    # The libraries have loaded, so the collector that `main` paused can resume.
    if not gc.isenabled():
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()

    try:
        with guarding_outputs():
            app = _app(arguments)
            status = app(list(arguments), exit_on_error=False, print_error=False)
        return 0 if status is None else status
    except ValidationError as error:
        # The parser wraps the message of iclab's own check in one of its own.
        reason = error if error.__cause__ is None else error.__cause__
        note(f"error: {reason}")
        return _BAD_INPUT
    except UnknownOptionError as error:
        from iclab._cli.slips import unknown_flag_text

        note(f"error: {unknown_flag_text(error, app, list(_COMMANDS))}")
        return _BAD_INPUT
    except (InputError, CycloptsError) as error:
        note(f"error: {error}")
        return _BAD_INPUT
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        discard_output(sys.stdout)
        return _FAILED
    except (ComputationError, OSError) as error:
        note(f"error: {error}")
        return _FAILED
    except MemoryError:
        note(
            "error: the machine ran out of memory: "
            "make the job smaller, or close other programs"
        )
        return _FAILED


def _app(arguments: Sequence[str] = ()) -> "App":
    """Build the parser. It imports only the module of the command that is used."""
    from cyclopts import App, Parameter

    from iclab import __version__

    app = App(
        name="iclab",
        help=(
            "In-context regression: "
            "how well a model learns a function from the examples in its prompt."
        ),
        help_epilogue=_epilogue(arguments),
        version=__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative=(), show_default=False),
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, summary) in enumerate(_COMMANDS.items()):
        # The help of the command in use is its whole docstring, and not its summary.
        is_in_use = name in arguments[:1]
        module = "sweep" if name == "collect" else name
        app.command(
            f"iclab._cli.{module}:{name}",
            name=name,
            help=None if is_in_use else summary,
            sort_key=place,
        )
    return app


def _epilogue(arguments: Sequence[str]) -> str:
    """Return the examples for the command that the arguments begin with."""
    names = list(takewhile(str.isalpha, arguments))
    # A command such as `design ridge` has two words, so two are tried first.
    for words in (names[:2], names[:1]):
        examples = [line for line in _EXAMPLES if line.split()[: len(words)] == words]
        if words and examples:
            return "\n  iclab ".join(["For example:", *examples])
    return "`iclab COMMAND --help` has the flags and an example. Try: iclab theory"
