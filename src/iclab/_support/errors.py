"""The two ways in which a call fails."""


class InputError(ValueError):
    """The request cannot be served as it stands. The message names the cause and the remedy."""


class ComputationError(RuntimeError):
    """A valid request whose computation failed, such as a diverging loss or a root that was not found."""
