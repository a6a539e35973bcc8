"""cse and licm. Each decides afresh which of a kernel's own expressions get a let."""

from __future__ import annotations

from typing import Any

from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.collector import collector_paused
from jitir.ir.expr import LOADS, Binary, Expr
from jitir.ir.kernel import Kernel
from jitir.ir.ops import COMMUTATIVE
from jitir.ir.stmt import For, Let, Seq, Stmt
from jitir.ir.visitor import Mutator
from jitir.ir.walk import let_value
from jitir.passes.base import Context, define_pass
from jitir.passes.place_lets import place_lets


@define_pass("cse")
@collector_paused()
def cse(kernel: Kernel, context: Context) -> Kernel:
    """Compute equal expressions once, across statements and operand orders."""
    before, draft = context.measure(kernel), context.draft()
    return context.keep_if_better(before, [(rebound(before, before.limit, draft), draft)])


@define_pass("licm")
@collector_paused()
def licm(kernel: Kernel, context: Context) -> Kernel:
    """Move invariant expressions out of loops as they are written, and compute equal ones once."""
    before, draft = context.measure(kernel), context.draft()
    return context.keep_if_better(before, [(rebound(before, before.limit, draft, hoist=True), draft)])


class _Inliner(Mutator):
    """Puts values in place of their variables, and operands in the order in which they were first seen."""

    shares_answers = True

    def __init__(self, outline: Outline) -> None:
        self.data, self.ranges = outline.data, outline.ranges
        self.lets: dict[Expr, Let] = {}
        self._swapped: dict[tuple[Any, ...], Expr] = {}

    def visit_let(self, let: Let) -> Stmt:
        if let.value.summary & LOADS or self.data.is_pinned(let_value(let)):
            return self.generic_visit(let)
        value = self.mutate(let_value(let))
        if value.type.lanes > 1 and self.ranges.may_fail(value):  # It might find no place for a let again.
            return self.generic_visit(let)
        self.replace(let.var, value)
        self.lets.setdefault(value, let)
        return Seq()

    def visit_for(self, loop: For) -> Stmt:
        """An empty loop goes, since oneDNN would run it once if its bounds became constants."""
        return self.generic_visit(loop) if self.ranges.trips(loop).hi else Seq()

    def visit_binary(self, node: Binary) -> Expr:
        new: Any = self.generic_visit(node)
        if new.op not in COMMUTATIVE or (node.summary & self.data.suspect and self.data.is_data(node)):
            return new  # type: ignore[no-any-return]
        earlier = self._swapped.get((new.op, new.a, new.b))
        if earlier is None or earlier.type is not new.type:
            earlier = self._swapped[new.op, new.b, new.a] = new
        return earlier


def rebound(before: Measured, limit: int, context: Context, hoist: bool = False) -> Measured:
    inliner = _Inliner(before.outline)
    inlined = inliner.mutate(before.kernel)
    return place_lets(before.outline.rewritten(inlined), limit, context, inlined=inliner.lets, hoist=hoist).result
