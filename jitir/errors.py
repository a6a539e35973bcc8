"""The errors that jitir raises for bad input, each with the place that caused it."""

from __future__ import annotations

from typing import NamedTuple


class Location(NamedTuple):
    """A line of a kernel's text, or of the Python program that built it."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class JitirError(Exception):
    """Base of every error that describes a fault in the input, not in jitir."""

    def __init__(self, cause: str, loc: Location | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.loc = loc

    def __str__(self) -> str:
        return f"{self.loc}: {self.cause}" if self.loc else self.cause


class IRTypeError(JitirError, TypeError):
    """A node was given operands that it cannot take."""


class ParseError(JitirError):
    """A file cannot be read as a kernel."""


class VerifyError(JitirError):
    """A kernel breaks a rule of scope or structure."""


class EmitError(JitirError):
    """A kernel uses something that the requested output cannot express."""


class RunError(JitirError):
    """A kernel failed in the interpreter."""


class StepLimitError(RunError):
    """A kernel ran for longer than the interpreter allows."""


class BudgetError(JitirError):
    """A kernel needs more registers than its target has."""


class UsageError(JitirError, ValueError):
    """An option or argument has a value that makes no sense."""


class JitirWarning(UserWarning):
    """The input was read, but may not mean what its author intended."""
