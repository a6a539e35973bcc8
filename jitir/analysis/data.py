"""Tells tensor data from addresses, masks and counters. Passes keep the former as it is written."""

from __future__ import annotations

from collections.abc import Sequence

from jitir.ir.expr import FLOATS, LOADS, SYMBOLS, Buffer, Expr, Load, Ptr, Space
from jitir.ir.order import postorder
from jitir.ir.stmt import Call, Let, Send, Stmt, Store
from jitir.ir.types import ptr


class DataFlow:
    """Data is any float, any memory outside registers, any buffer that a call touches other than
    as a header, and whatever is computed from those."""

    def __init__(self, stmts: Sequence[tuple[Stmt, tuple[Expr, ...]]]) -> None:
        self._symbols: set[Expr] = set()
        self._memo: dict[Expr, bool] = {}
        self.suspect = FLOATS | LOADS  # An expression with none of these bits in its summary is not data.
        flows: list[tuple[Expr, tuple[Expr, ...]]] = []
        named: set[Expr] = set()
        for stmt, exprs in stmts:
            if isinstance(stmt, Call):
                named.update(exprs)
            elif isinstance(stmt, Send):
                named.update(e for e in (stmt.data, *stmt.extra) if e is not None)
            elif isinstance(stmt, Store) and stmt.type.is_float:
                named.add(stmt.buffer)
            elif isinstance(stmt, Store):
                flows.append((stmt.buffer, exprs[1:]))
            elif isinstance(stmt, Let):
                flows.append((stmt.var, exprs))
        self._symbols.update(e.buffer if isinstance(e, Ptr) else e for e in named if e.type is ptr)
        while self._spread(flows):
            self._memo.clear()

    def _spread(self, flows: list[tuple[Expr, tuple[Expr, ...]]]) -> bool:
        """Returns whether a buffer was added, whose earlier loads must then be looked at again."""
        again = False
        for target, sources in flows:
            if target not in self._symbols and any(map(self.is_data, sources)):
                self._symbols.add(target)
                if target.type is ptr:
                    again = True
                else:
                    self.suspect |= target.summary & SYMBOLS
        return again

    def agrees_with(self, other: DataFlow) -> bool:
        return self._symbols == other._symbols

    def holds_data(self, buffer: Buffer) -> bool:
        return buffer in self._symbols or buffer.space is not Space.REGISTER

    def is_data(self, expr: Expr) -> bool:
        if not expr.summary & self.suspect:
            return False
        memo = self._memo
        if expr not in memo:
            for node in postorder((expr,), memo):
                memo[node] = (
                    bool(node.summary & FLOATS)
                    or (isinstance(node, Load) and self.holds_data(node.buffer))
                    or (node in self._symbols and node.type is not ptr)
                    or any([memo[child] for child in node.children])
                )
        return memo[expr]
