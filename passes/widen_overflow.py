"""widen-overflow: computes in 64 bits the 32-bit offsets that can overflow.

    param n.s32 in [0, 1000000]
    load(src, n * 4096)             load(src, s64(n) * 4096)

It changes what a kernel does wherever an offset did wrap, so it is in no default pipeline.
"""

from __future__ import annotations

from typing import Any

import attrs

from jitir.analysis.outline import Outline
from jitir.analysis.ranges import Ranges
from jitir.ir.expr import Binary, Cast, Expr, Load, Ptr, Select, Shuffle, Space, Ternary, Unary, Var, buffer_of, cast
from jitir.ir.headers import with_stored_headers
from jitir.ir.kernel import Kernel
from jitir.ir.ops import BITWISE, SHIFTS, Op
from jitir.ir.order import postorder
from jitir.ir.stmt import Let, Send, Seq, Stmt, Store, View
from jitir.ir.types import s64
from jitir.ir.visitor import Mutator
from jitir.ir.walk import let_value, without_unused_lets
from jitir.passes.base import Context, define_pass
from jitir.values.data import DataFlow

_RING = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.SHL, Op.NEG, Op.MAD, Op.ADD3})


@define_pass("widen-overflow", keeps_behaviour=False, keeps_budget=False, keeps_cost=False)
def widen_overflow(kernel: Kernel, context: Context) -> Kernel:
    """Compute in 64 bits the global offsets whose range exceeds 32 bits."""
    outline = Outline(with_stored_headers(kernel))
    widener = _Widener(outline.ranges, outline.data)
    result = widener.mutate(outline.kernel)
    for stmt in widener.changed.values():
        context.remark("widen", "an offset", reason="its range exceeds 32 bits", loc=stmt.loc)
    return without_unused_lets(result) if widener.changed else kernel


class _Widener(Mutator):
    shares_answers = True

    def __init__(self, ranges: Ranges, data: DataFlow) -> None:
        self.ranges, self.data = ranges, data
        self.changed: dict[int, Stmt] = {}
        self._true: dict[Expr, Expr] = {}  # The value that a node would have if nothing wrapped.
        self._congruent: set[Expr] = set()  # Nodes whose low bits are right even so.
        self._statement: Stmt = Seq()

    def true_value(self, root: Expr) -> Expr:
        for node in postorder((root,), self._true):
            self._true[node] = self._unwrapped(node)
        return self._true[root]

    def _unwrapped(self, node: Any) -> Expr:
        is_widening = isinstance(node, Cast) and node.a.type.is_int and node.type.bits == 64
        operates = isinstance(node, Unary | Binary | Ternary | Select | Shuffle)
        if not node.type.is_int or node.type.bits < 32 or not (operates or is_widening):
            self._congruent.add(node)
            return node  # type: ignore[no-any-return]
        if isinstance(node, Ternary):
            whole = node.expanded()
            wide = self.true_value(whole)
            self._congruent.update([node] * (whole in self._congruent))
            return node if wide is whole else wide
        children = [self._true[child] for child in node.children]
        is_ring = isinstance(node, Shuffle) or getattr(node, "op", None) in _RING
        unchanged = children == list(node.children)
        if node.type.bits == 64:
            return node if unchanged else cast(node.type, node.with_children(children))
        if unchanged and (not is_ring or isinstance(node, Shuffle)):
            self._congruent.add(node)
            return node  # type: ignore[no-any-return]
        first = 1 if isinstance(node, Select) else 0
        if all(child.type.bits < 64 for child in children[first:]) or getattr(node, "op", None) in BITWISE | SHIFTS:
            children[first] = cast(s64.x(children[first].type.lanes), children[first])
        wide = node.with_children(children)
        if is_ring and self._congruent.issuperset(node.children):
            self._congruent.add(node)
            if self.ranges.of(wide).fits(node.type):
                return node  # type: ignore[no-any-return]
        return wide  # type: ignore[no-any-return]

    def _offset(self, old: Expr) -> Expr:
        new = self.true_value(old)
        if new is not old:
            self.changed[id(self._statement)] = self._statement
        return new

    def mutate(self, node: Any) -> Any:
        if isinstance(node, Stmt):
            self._statement = node
        return super().mutate(node)

    def visit_let(self, let: Let) -> Stmt:
        let = self.generic_visit(let)
        value = let_value(let)
        wide = self.true_value(value)
        if wide is value:
            return let
        twin = attrs.evolve(let, var=Var(let.var.name, wide.type), value=wide)
        self.ranges.define(twin)
        self._true[let.var] = twin.var
        self._congruent.update([let.var] * (value in self._congruent))
        return Seq([let, twin])

    def visit_load(self, node: Load | Ptr) -> Expr:
        offset = self.mutate(node.offset)
        return node.with_children((node.buffer, self._offset(offset) if node.buffer.space is Space.GLOBAL else offset))

    visit_ptr = visit_load

    def visit_store(self, store: Store) -> Stmt:
        new: Store = self.generic_visit(store)
        if new.buffer.space is Space.GLOBAL:
            return attrs.evolve(new, offset=self._offset(new.offset))
        is_address = new.value.type.is_int and new.value.type.bits == 64 and not self.data.holds_data(new.buffer)
        return attrs.evolve(new, value=self._offset(new.value)) if is_address else new

    def visit_send(self, send: Send) -> Stmt:
        new: Send = self.generic_visit(send)
        is_offset = new.address.type.is_int and buffer_of(new.memory).space is Space.GLOBAL
        return attrs.evolve(new, address=self._offset(new.address)) if is_offset else new

    def visit_view(self, view: View) -> Stmt:
        new: View = self.generic_visit(view)
        return attrs.evolve(new, offset=self._offset(new.offset))
