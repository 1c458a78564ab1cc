"""This module names the remedy for a flag that belongs to another command."""

from cyclopts import App, UnknownOptionError

# A sweep has one flag for what the single commands choose by these.
_SWEEP_METHOD_FLAGS = ("--model", "--predictor")


def unknown_flag_text(error: UnknownOptionError, app: App, names: list[str]) -> str:
    """Return the message for a flag that the command does not take.

    `names` are those of all commands. Asking them for their flags imports each one, so
    this is done only once a command has failed.
    """
    if not error.command_chain:
        return str(error)
    command = " ".join(error.command_chain)
    flag, _, _ = (error.token.keyword or error.token.value).partition("=")
    listing = f"`iclab {command} --help` lists its flags"
    if command == "sweep" and flag in _SWEEP_METHOD_FLAGS:
        return f"sweep takes no {flag}: name a model or a predictor with --method"
    owners = [name for name in names if flag in _flags_of(app[name])]
    if not owners:
        return f"{error} {listing}"
    others = " and of ".join(f"`iclab {name}`" for name in owners[:2])
    return f"{command} takes no {flag}, which is a flag of {others}. {listing}"


def _flags_of(command: App) -> set[str]:
    """Return the flags of a command. One that only has subcommands has none."""
    if command.default_command is None:
        return set()
    arguments = command.assemble_argument_collection()
    return {name for argument in arguments for name in argument.names}
