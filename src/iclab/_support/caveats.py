"""Define the kinds of warning that results carry, each with a code that stays fixed."""

from typing import NamedTuple


class CodedText(str):
    """This is a warning's text, which may be reworded, with its `code`, which stays."""

    code: str

    def __new__(cls, text: str, code: str) -> "CodedText":
        coded = super().__new__(cls, text)
        coded.code = code
        return coded

    def __reduce__(self) -> tuple[type["CodedText"], tuple[str, str]]:
        return CodedText, (str(self), self.code)


class Caveat(NamedTuple):
    """This class is one kind of warning. Call it with a text to give such a warning.

    Define it at the top of a module, where `make docs` finds it for the manual.

    >>> SMALL = Caveat("small-pool", "The pool has few tasks.", "Simulate.")
    >>> SMALL("the pool has 3 tasks").code
    'small-pool'
    """

    code: str
    meaning: str
    remedy: str

    def __call__(self, text: str) -> CodedText:
        return CodedText(text, self.code)


def code_of(warning: str) -> str | None:
    """Return a warning's code, or None for the plain text of a user's own method."""
    return getattr(warning, "code", None)
