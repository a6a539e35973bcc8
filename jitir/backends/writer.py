"""Collects the lines of one kernel, and names its variables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import gcd

from jitir.backends.dialects import C
from jitir.backends.operators import Code
from jitir.backends.support import Support, held_as
from jitir.ir.types import Type
from jitir.text.names import FreshNames

_MAX_UNROLLED = 64  # Lanes. A longer loop over them is left to the compiler.
_MAX_UNROLLED_SLOTS = 512  # An array stays in a GPU lane's registers only if its loops are unrolled.
_SHORTEST_ROW = 8  # Lanes. A shorter loop does not fill a vector register.
_ROW_LENGTH = re.compile(r"\(l [/%] (\d+)")  # In a lane's coordinates within a tile.
_PLACEHOLDER = re.compile(r"name\$(\d+)")


class Writer:
    """A name is a placeholder until `named`, when all the words that it must not hide are known.

    A variable that is `kept` is a field of the thread's frame, which only host C has.
    """

    def __init__(self, support: Support, holds_slots: bool = False) -> None:
        self._most_unrolled = _MAX_UNROLLED_SLOTS if holds_slots else _MAX_UNROLLED
        self.support, self.holds_slots = support, holds_slots
        self.lines: list[str] = []
        self.frame: list[str] = []
        self._hints: list[str] = []
        self._depth = 1

    def name(self, hint: str) -> str:
        self._hints.append(hint)
        return f"name${len(self._hints) - 1}"

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, head: str = "", comment: str = "") -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{".lstrip() + f"  // {comment}" * bool(comment))
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def for_lanes(self, lanes: int, statement: str, hinted: bool = True) -> None:
        is_short, row = hinted and lanes <= self._most_unrolled, gcd(lanes, *map(int, _ROW_LENGTH.findall(statement)))
        if lanes == 1:
            self.line(statement)
        elif _SHORTEST_ROW <= row < lanes and (not is_short or self.support.dialect is C):  # Host C unrolls none.
            # In one loop over a whole tile, a compiler cannot see that a row lies side by side, and gathers it.
            statement = re.sub(r"\(l / (?=\d)", "(l0 / ", statement.replace(f"(l % {row})", "(l - l0)"))
            self.line(f"for (int l0 = 0; l0 < {lanes}; l0 += {row})")
            self.line(f"  for (int l = l0; l < l0 + {row}; ++l) {statement}")
        elif is_short:
            self.line(f"{self.support.lanes_macro()}({lanes}) {statement}")
        else:
            self.line(f"for (int l = 0; l < {lanes}; ++l) {statement}")

    def declare(self, hint: str, before: str, after: str = "", kept: bool = False) -> str:
        """A variable with no value yet. `before` and `after` stand around its name."""
        name = self.name(hint)
        if kept:
            self.frame.append(f"{before}{name}{after};")
            return f"self->{name}"
        self.line(f"{before}{name}{after};")
        return name

    def scalar(self, hint: str, before: str, value: Code, kept: bool = False) -> str:
        if kept:
            name = self.declare(hint, before, kept=True)
            self.line(f"{name} = {value.text};")
            return name
        # Not const: Clang evaluates a chain of constants by recursion, and crashes on a long one.
        return self.declare(hint, before, f" = {value.text}")

    def array(self, hint: str, type_: Type, value: Code, kept: bool = False) -> str:
        name = self.declare(hint, f"{held_as(type_)} ", f"[{type_.lanes}]", kept)
        self.for_lanes(type_.lanes, f"{name}[l] = {value.text};")
        return name

    def value(self, hint: str, type_: Type, value: Code, kept: bool = False) -> Code:
        """Evaluate all lanes here, and return the code that reads them."""
        if type_.lanes > 1:
            return Code(f"{self.array(hint, type_, value, kept)}[l]")
        return Code(self.scalar(hint, f"{held_as(type_)} ", value, kept))

    def named(self, text: str, macros: set[str]) -> str:
        """The finished text of a kernel, with a name of its own for each placeholder."""
        words = re.findall(r"\w+", re.sub(r"//.*", "", _PLACEHOLDER.sub("", text)))
        fresh = FreshNames([*words, *macros, "l"])
        names = [fresh(self._legal(hint)) for hint in self._hints]
        return _PLACEHOLDER.sub(lambda match: names[int(match[1])], text)

    def _legal(self, hint: str) -> str:
        name = "_".join(re.findall(r"[A-Za-z0-9]+", hint)) or "v"
        return f"v_{name}_" if name[0].isdigit() or self.support.dialect.reserved.fullmatch(name) else name
