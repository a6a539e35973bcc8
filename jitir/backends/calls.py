"""What the `code` of a user's intrinsic or function is given."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from jitir.backends.support import Support, stored_as
from jitir.errors import EmitError
from jitir.ir.expr import Expr, buffer_of
from jitir.ir.types import Type


@attrs.frozen
class CallSite:
    """One call to write in C. Types have the IR's names there, and a 16-bit float's value is an `f32`.

    Each of `args` may be used any number of times. It is a value for a scalar, an array for a vector, a
    pointer to `u8` for a pointer, and None where the call has no argument. `operands` are their expressions.
    `result` is the variable or array that a function sets.
    """

    args: tuple[str | None, ...]
    operands: tuple[Expr | None, ...]
    _support: Support
    options: tuple[int | str, ...] = ()
    result: str = ""
    address: str | None = None  # Of the first operand of an `expression`, if that is an aligned word of global memory.

    @property
    def dialect(self) -> str:
        """`c`, `opencl` or `cuda`."""
        return self._support.dialect.name

    def pointer(self, at: int, type_: Type) -> str:
        """A pointer argument as a pointer to elements, which must be aligned. A 16-bit float is its bits."""
        operand = self.operands[at]
        if operand is None:
            raise EmitError(f"the call has no argument {at}")
        return f"(({self._support.dialect.pointer(stored_as(type_).base, buffer_of(operand).space)}){self.args[at]})"

    def define(self, text: str) -> None:
        """Put text, such as an `#include`, before the kernels. The same text goes there once."""
        self._support.define(text)

    def define_function(self, text: str) -> None:
        """The same for a function, which gets the qualifiers that let a kernel call it."""
        self._support.define_function(text)

    def written_by(self, name: str, code: Callable[[CallSite], str | None] | None) -> list[str]:
        text = code(self) if code else None
        if text is None:
            raise EmitError(f"the {self.dialect} back end cannot express {name}: no code is registered for it")
        return text.strip().splitlines()
