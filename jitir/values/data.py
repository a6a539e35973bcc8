"""Tells tensor data from addresses, masks and counters. Passes keep the former as it is written."""

from __future__ import annotations

from collections.abc import Sequence

from jitir.ir.expr import FLOATS, LOADS, SYMBOLS, Buffer, Expr, Load, Space, Symbol, buffer_of
from jitir.ir.order import postorder
from jitir.ir.stmt import Call, Let, Send, Stmt, Store
from jitir.ir.types import ptr


class DataFlow:
    """Data is any float, any memory outside registers, any buffer that a call touches other than
    as a header, and whatever is computed from those."""

    def __init__(self, stmts: Sequence[tuple[Stmt, tuple[Expr, ...]]]) -> None:
        self._symbols: set[Expr] = set()
        self._memo: dict[Expr, bool] = {}
        self._pinned: dict[Expr, bool] = {}
        self.suspect = FLOATS | LOADS  # An expression with none of these bits in its summary is not data.
        self._users: dict[Expr, list[Expr]] = {}  # The nodes and symbols that are data if this one is.
        sources: list[Expr] = []
        maybe, lets, named = self.suspect, list[Let](), set[Expr | None]()
        for stmt, exprs in stmts:
            if isinstance(stmt, (Call, Send)):
                named.update(exprs if isinstance(stmt, Call) else (stmt.data, *stmt.extra))
            elif isinstance(stmt, Store):
                sources += [stmt.buffer] * (stmt.type.is_float or stmt.type.bits < 8)
                self._link(exprs[1:], stmt.buffer, maybe, sources)
            elif isinstance(stmt, Let) and exprs[0].summary & maybe:
                self._link(exprs, stmt.var, maybe, sources)
                lets.append(stmt)
                maybe |= stmt.var.summary & SYMBOLS
        self._spread(sources + [buffer_of(expr) for expr in named if expr is not None and expr.type is ptr])
        for let in lets:
            self._pinned[let.var] = self.is_pinned(let.value)

    def _link(self, exprs: Sequence[Expr], target: Expr, maybe: int, sources: list[Expr]) -> None:
        users, pending = self._users, [(expr, target) for expr in exprs]
        for node, user in pending:
            if not node.summary & maybe and node.type is not ptr:
                continue
            if node not in users:
                users[node] = []
                if node.summary & FLOATS or (isinstance(node, Load) and node.buffer.space is not Space.REGISTER):
                    sources.append(node)
                pending += [(child, node) for child in node.children if child.type is not ptr or isinstance(node, Load)]
            users[node].append(user)

    def _spread(self, pending: list[Expr]) -> None:
        for node in pending:
            if isinstance(node, Symbol):
                self._symbols.add(node)
                self.suspect |= node.summary & SYMBOLS if node.type is not ptr else 0
            pending += self._users.pop(node, ())

    def define(self, symbol: Symbol, value: Expr) -> None:
        """Follow a new variable or buffer, which is given this value."""
        if self.is_data(value):
            self._spread([symbol])
            self._pinned[symbol] = self.is_pinned(value)

    def agrees_with(self, other: DataFlow) -> bool:
        return self._symbols == other._symbols

    def holds_data(self, buffer: Buffer) -> bool:
        return buffer in self._symbols or buffer.space is not Space.REGISTER

    def is_pinned(self, expr: Expr) -> bool:
        """Whether it is data that stays where it is, and is free. Scalar floats that come from no memory do not."""
        if not expr.summary & self.suspect or not self.is_data(expr):
            return False
        memo = self._pinned
        for node in postorder((expr,), memo):
            memo[node] = node.type.lanes > 1 or isinstance(node, Load) or any([memo[c] for c in node.children])
        return memo[expr]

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
