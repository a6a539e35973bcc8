"""Finds the lets of a load whose buffer changes while the let is still in use."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict

from jitir.analysis.outline import Outline, Place
from jitir.analysis.registers import last_uses
from jitir.ir.expr import Expr


class Writes:
    """Where each buffer of a kernel is written."""

    def __init__(self, outline: Outline) -> None:
        self._uses = last_uses(outline)
        self._writes: dict[Expr, list[int]] = defaultdict(list)
        for place in outline.places:
            for buffer in place.stmt.writes:
                self._writes[buffer].append(place.at)

    def between(self, buffer: Expr, after: int, until: int) -> bool:
        positions = self._writes[buffer]
        return bisect_right(positions, until) > bisect_right(positions, after)

    def last_use(self, symbol: Expr, definition: Place) -> int:
        """The last statement whose writes a use of the symbol could see."""
        last = self._uses.get(symbol, definition).within(definition.block)
        return last.end if last.blocks else last.at - 1  # A plain statement reads its operands before it writes.
