"""Writes out vectors of evenly spaced integers where they are used.

A compiler must see which lanes lie side by side, or one wide load becomes a gather or a load per lane.
"""

from __future__ import annotations

from typing import TypeGuard

import attrs

from jitir.algebra.polynomials import constant_vector
from jitir.analysis.ranges import Ranges
from jitir.backends.addresses import Vectors
from jitir.backends.operators import lane_formula
from jitir.ir.expr import LOADS, ZERO, Buffer, Cast, Expr, Load, Space
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.stmt import Let, Send, Seq, Stmt, Store
from jitir.ir.types import s64, u64
from jitir.ir.walk import Substituter, let_value, statements

_DEEPEST = 6  # A deeper value keeps its let, which bounds both the recursion and the repeated work.


def _is_ramp(value: Expr) -> bool:
    """Or a tile of ramps. Its steps may be known only at run time."""
    terms = Vectors(Ranges()).terms(value, wraps=True)
    return terms is not None and all(map(lane_formula, terms.values()))


class _Inliner(Substituter):
    def visit_let(self, let: Let) -> Stmt:
        new: Let = self.generic_visit(let)
        value = let_value(new)
        is_pure_vector = value.type.is_int and value.type.lanes > 1 and not value.summary & LOADS
        if not is_pure_vector or value.depth > _DEEPEST or not _is_ramp(value):
            return new
        self.replace(let.var, value)
        return Seq()


class _HeaderReader(Substituter):
    """Reads only the first lane of a header that always holds evenly spaced addresses, and adds a ramp to that.
    It adds to `irregular` the headers that do not."""

    def __init__(self, stores: list[Store], vectors: Vectors, irregular: set[Expr]) -> None:
        super().__init__()
        self.ramps: dict[Expr, Expr] = {}
        for store in stores:
            buffer, lanes = store.buffer, store.type.lanes
            step = None if buffer in irregular else vectors.step(self.mutate(store.value))
            ramp = None if step is None else constant_vector(step * lane for lane in range(lanes))
            if ramp is None or self.ramps.setdefault(buffer, ramp) is not ramp:
                irregular.add(buffer)
            else:
                self.replace(Load(store.type, buffer), broadcast(Load(u64, buffer), lanes) + ramp)

    def visit_send(self, send: Send) -> Stmt:
        new: Send = self.generic_visit(send)
        header = send.header
        if not isinstance(header, Buffer) or header not in self.ramps or not send.message.type:
            return new
        ramp = self.ramps[header]
        if send.header_type is not u64.x(ramp.type.lanes):
            return new
        start = Cast(s64, Load(u64, header) - Cast(u64, send.memory))
        return attrs.evolve(new, address=broadcast(start, ramp.type.lanes) + ramp)


def _fills_a_header(stmt: Stmt) -> TypeGuard[Store]:
    if not isinstance(stmt, Store) or stmt.buffer.space is not Space.REGISTER or stmt.mask is not None:
        return False
    is_dense = stmt.type.elem is u64 and stmt.type.lanes > 1 and stmt.stride == u64.size
    return stmt.offset is ZERO and stmt.type is stmt.value.type and is_dense


def with_ramps_inlined(kernel: Kernel) -> Kernel:
    """To keep one in a let or a header pays on a machine with vector registers. In C that is an array, which
    hides the spacing."""
    kernel = _Inliner().mutate(kernel)
    stmts, vectors = list(statements(kernel)), Vectors(Ranges.of_kernel(kernel))
    stores = [stmt for stmt in stmts if _fills_a_header(stmt)]
    irregular: set[Expr] = {buffer for stmt in stmts if not _fills_a_header(stmt) for buffer in stmt.writes}
    while True:
        reader = _HeaderReader(stores, vectors, irregular)
        if irregular.isdisjoint(reader.ramps):  # Else it relied on a header that a later store made irregular.
            return reader.mutate(kernel)
