"""Finds vectors of evenly spaced integers, so that a compiler can see which lanes lie side by side.

If it cannot, one wide load becomes a gather or a load per lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeGuard

import attrs

from jitir.algebra.polynomials import constant_vector
from jitir.analysis.ranges import Ranges
from jitir.ir.expr import LOADS, ZERO, Binary, Buffer, Cast, Expr, Load, Shuffle, Space
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.ops import Op
from jitir.ir.order import postorder
from jitir.ir.stmt import Let, Send, Seq, Stmt, Store
from jitir.ir.types import s64, u64
from jitir.ir.walk import Substituter, let_value, statements
from jitir.machine.costs import constant_lanes

_LINEAR = (Op.ADD, Op.SUB, Op.MUL)
_DEEPEST = 6  # A deeper value keeps its let, which bounds both the recursion and the repeated work.


def spacing(items: Sequence[int]) -> int | None:
    """The step between the items, if it is the same throughout."""
    steps = {b - a for a, b in pairwise(items)} or {0}
    return steps.pop() if len(steps) == 1 else None


def is_broadcast(node: Expr) -> bool:
    return isinstance(node, Shuffle) and node.is_broadcast


def lane_step(root: Expr, ranges: Ranges) -> int | None:
    """What each lane of an integer vector adds to the one before it, if that is fixed and never wraps."""
    steps: dict[Expr, int | None] = {}  # Each holds modulo the width of its node.

    def exact(node: Expr) -> int | None:
        step = steps[node]
        return None if step and not ranges.of(node).shifted(step).fits(node.type) else step

    for node in postorder([root]):
        operands = [exact(child) if child.type.bits < node.type.bits else steps[child] for child in node.children]
        steps[node] = _step(node, operands, ranges) if node.type.is_int else None
    return steps[root] if root.type.bits == 64 else exact(root)


def _step(node: Expr, operands: list[Any], ranges: Ranges) -> int | None:
    if node.type.lanes == 1 or is_broadcast(node):
        return 0
    if (lanes := constant_lanes(node)) is not None:
        return spacing(lanes)
    if None in operands or not (isinstance(node, Cast) or (isinstance(node, Binary) and node.op in _LINEAR)):
        return None
    if isinstance(node, Cast):
        return int(operands[0])
    if node.op is not Op.MUL:
        return int(operands[0] + operands[1] if node.op is Op.ADD else operands[0] - operands[1])
    for step, factor in zip(operands, (ranges.of(node.b), ranges.of(node.a))):
        if factor.lo == factor.hi:
            return int(step * factor.lo)
    return None


def _is_ramp(node: Expr) -> bool:
    """As `lane_step`, but the step may vary at run time."""
    if isinstance(node, Cast) or (isinstance(node, Binary) and node.op in _LINEAR):
        return node.type.lanes == 1 or all(map(_is_ramp, node.children))
    return _step(node, [None], Ranges()) is not None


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

    def __init__(self, stores: list[Store], ranges: Ranges, irregular: set[Expr]) -> None:
        super().__init__()
        self.ramps: dict[Expr, Expr] = {}
        for store in stores:
            buffer, lanes = store.buffer, store.type.lanes
            step = None if buffer in irregular else lane_step(self.mutate(store.value), ranges)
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
    stmts, ranges = list(statements(kernel)), Ranges.of_kernel(kernel)
    stores = [stmt for stmt in stmts if _fills_a_header(stmt)]
    irregular: set[Expr] = {buffer for stmt in stmts if not _fills_a_header(stmt) for buffer in stmt.writes}
    while True:
        reader = _HeaderReader(stores, ranges, irregular)
        if irregular.isdisjoint(reader.ramps):  # Else it relied on a header that a later store made irregular.
            return reader.mutate(kernel)
