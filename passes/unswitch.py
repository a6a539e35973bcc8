"""unswitch."""

from __future__ import annotations

import attrs

from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.analysis.ranges import Ranges
from jitir.ir.expr import LOADS, Expr, Shuffle
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import For, If, Let, Seq, Stmt, StmtGroup
from jitir.ir.visitor import Mutator
from jitir.ir.walk import free_vars
from jitir.passes.base import Context, define_pass


@define_pass("unswitch")
def unswitch(kernel: Kernel, context: Context) -> Kernel:
    """Move an invariant guard out of a loop that holds nothing else."""
    before, draft = context.measure(kernel), context.draft()
    return context.keep_if_better(before, [(Measured(unswitched(before.outline, draft)), draft)])


def unswitched(outline: Outline, context: Context) -> Kernel:
    if not any(isinstance(place.stmt, If) and place.block.runs > 1 for place in outline.places):
        return outline.kernel
    return _Unswitcher(outline.ranges, context).mutate(outline.kernel)


def _without_guard(body: Seq) -> tuple[If, Seq] | None:
    """The one guard that a block holds, through any groups, and the block with that guard's body in its place."""
    *lets, last = body.stmts or (None,)
    if not all(isinstance(stmt, Let) for stmt in lets):
        return None
    if isinstance(last, If) and not last.otherwise.stmts:
        return last, Seq([*lets, last.then])
    if isinstance(last, StmtGroup) and (found := _without_guard(last.body)):
        return found[0], Seq([*lets, last.with_blocks([found[1]])])
    return None


def _lanes_agree(cond: Expr) -> bool:
    """Whether each vector in it is made from broadcasts, so that testing it early cannot be an error."""
    return all(
        node.is_broadcast if isinstance(node, Shuffle) else any(child.type.lanes > 1 for child in node.children)
        for node in postorder([cond])
        if node.type.lanes > 1
    )


class _Unswitcher(Mutator):
    shares_answers = True

    def __init__(self, ranges: Ranges, context: Context) -> None:
        self.ranges, self.context = ranges, context

    def visit_for(self, loop: For) -> Stmt:
        loop = loop.with_blocks([self.mutate(loop.body)])
        if not (found := _without_guard(loop.body)):
            return loop
        guard, body = found
        if guard.cond.summary & LOADS or self.ranges.may_fail(guard.cond) or not _lanes_agree(guard.cond):
            return loop
        if not set(free_vars(guard.cond)) <= set(free_vars(loop)):
            return loop
        self.context.remark("unswitch", loop.var.name, reason="its guard does not change", loc=guard.loc)
        return attrs.evolve(guard, then=loop.with_blocks([body]))

    def _keep(self, stmt: Stmt) -> Stmt:
        return stmt

    visit_let = visit_store = visit_send = visit_call = _keep
