"""Finds the innermost, or the latest, definition that an expression depends on."""

from __future__ import annotations

from jitir.ir.expr import LOADS, Expr
from jitir.ir.order import postorder

VOLATILE = 1 << 30  # The level of a load, which may change at any statement.


class Levels:
    """Each symbol is given a number, such as the loops around it, and an expression has the greatest of its symbols'.

    A symbol that was given none, such as an input, has `lowest`.
    """

    def __init__(self, lowest: int = 0, loads: int | None = VOLATILE) -> None:
        self._known: dict[Expr, int] = {}
        self._lowest, self._of_loads = lowest, lowest if loads is None else loads

    def define(self, symbol: Expr, level: int) -> None:
        """Call it before asking about anything that contains the symbol."""
        self._known[symbol] = level

    def of(self, expr: Expr) -> int:
        known = self._known
        if expr not in known:
            for node in postorder((expr,), known):
                level = self._of_loads if node.summary & LOADS else self._lowest
                for child in node.children:
                    if known[child] > level:
                        level = known[child]
                known[node] = level
        return known[expr]
