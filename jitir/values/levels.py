"""Finds the innermost, or the latest, definition that an expression depends on."""

from __future__ import annotations

from jitir.ir.expr import LOADS, Expr
from jitir.ir.order import settle_operands
from jitir.limits import SHALLOW

VOLATILE = 1 << 30  # The level of a load, which may change at any statement.


class Levels:
    """Each symbol is given a number, such as the loops around it, and an expression has the greatest of its symbols'.

    A symbol that was given none, such as an input, has `lowest`.
    """

    def __init__(self, lowest: int = 0, loads: int | None = VOLATILE) -> None:
        self._known: dict[Expr, int] = {}
        self._lowest, self._of_loads = lowest, lowest if loads is None else loads
        self._raising = 0 if loads is None else LOADS  # An expression with none of these bits has the lowest level.

    def define(self, symbol: Expr, level: int) -> None:
        """Call it before asking about anything that contains the symbol."""
        self._known[symbol] = level
        self._raising |= symbol.summary

    def of(self, expr: Expr) -> int:
        known = self._known
        if expr in known:
            return known[expr]
        level = self._of_loads if expr.summary & LOADS else self._lowest
        if expr.summary & self._raising:
            if expr.depth > SHALLOW:
                settle_operands(expr, known, self.of)
            for child in expr.children:
                if (own := known[child] if child in known else self.of(child)) > level:
                    level = own
        known[expr] = level
        return level
