"""merge-contexts."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Any

from jitir.algebra.resolver import Resolver
from jitir.analysis.measure import Measured
from jitir.analysis.ranges import Ranges
from jitir.analysis.tiling import parallel_loop
from jitir.ir.contexts import is_begin, is_end, is_ukernel
from jitir.ir.expr import LOADS, Expr, cast
from jitir.ir.intrinsics import intrinsic_named
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Call, For, If, Seq, Stmt, StmtGroup, Switch
from jitir.ir.walk import free_vars, statements
from jitir.passes.base import Context, define_pass
from jitir.passes.declining import Declined, require_nesting


@define_pass("merge-contexts", keeps_cost=False)
def merge_contexts(kernel: Kernel, context: Context) -> Kernel:
    """Move a microkernel's set-up and release out of branches whose arms agree, and then out of loops."""
    if not any(map(is_begin, statements(kernel))):
        context.remark("merge the contexts of", kernel.name, False, reason="it begins none")
        return kernel
    draft = context.draft()
    result = kernel.with_body(_Merger(Resolver.of_kernel(kernel, Ranges.of_kernel(kernel)), draft).block(kernel.body))
    if not draft.remarks:
        draft.remark("merge the contexts of", kernel.name, False, reason="none begins inside a branch or loop")
    try:
        require_nesting((after := Measured(result)).outline)
    except Declined as refusal:
        context.remark("merge the contexts of", kernel.name, False, reason=str(refusal))
        return kernel
    return context.keep_if_fits(context.measure(kernel), after, draft)


def _is_mark(stmt: Stmt) -> bool:
    return is_begin(stmt) or is_end(stmt)


def _may_use_context(call: Call) -> bool:
    intrinsic = intrinsic_named(call.name)
    return is_ukernel(call) or not (_is_mark(call) or intrinsic.run or intrinsic.is_barrier)


def _through_groups(body: Seq) -> Iterator[Stmt]:
    for stmt in body.stmts:
        yield from _through_groups(stmt.body) if isinstance(stmt, StmtGroup) else [stmt]


def _pair(body: Seq, role: str) -> tuple[Call, Call]:
    """The begin and the end that bracket a block."""
    stmts: list[Any] = list(_through_groups(body))
    marks = [at for at, stmt in enumerate(stmts) if _is_mark(stmt)]
    if not marks and any(map(is_begin, statements(body))):
        raise Declined(f"{role} begins a context only inside a further branch or loop")
    is_pair = len(marks) == 2 and is_begin(stmts[marks[0]]) and is_end(stmts[marks[1]])
    if not is_pair or sum(map(_is_mark, statements(body))) != 2:
        raise Declined(f"{role} does not begin and then end exactly one context")
    first, last = marks
    for stmt in statements(Seq(stmts[:first] + stmts[last + 1 :])):
        if isinstance(stmt, Call) and _may_use_context(stmt):
            raise Declined(f"{role} calls {stmt.name} outside its context")
    return stmts[first], stmts[last]


def _without_pair(body: Seq) -> Seq:
    kept = [stmt for stmt in body.stmts if not _is_mark(stmt)]
    return Seq(stmt.with_blocks([_without_pair(stmt.body)]) if isinstance(stmt, StmtGroup) else stmt for stmt in kept)


class _Merger:
    def __init__(self, resolver: Resolver, context: Context) -> None:
        self.resolver, self.context = resolver, context

    def block(self, body: Seq) -> Seq:
        stmts = [self._statement(stmt) for stmt in body.stmts]
        return body if all(new is old for new, old in zip(stmts, body.stmts)) else Seq(stmts)

    def _statement(self, stmt: Stmt) -> Stmt:
        if loop := parallel_loop(stmt):
            return self._parallel(stmt, loop)
        stmt = stmt.with_blocks([self.block(body) for body in stmt.blocks])
        return self._merged(stmt) or stmt

    def _parallel(self, group: Stmt, loop: For) -> Stmt:
        """The label promises nothing unless it stays on its loop, so the context and the guard go around both."""
        inner = loop.with_blocks([self.block(loop.body)])
        merged = self._merged(inner, label=group)
        if merged is None and inner is loop:
            return group
        body = Seq((merged or inner) if stmt is loop else stmt for stmt in group.blocks[0].stmts)
        return body if merged else group.with_blocks([body])

    def _merged(self, stmt: Stmt, label: Stmt | None = None) -> Stmt | None:
        """A branch or a loop inside the context that its blocks had, if that can be."""
        if not isinstance(stmt, If | Switch | For) or not any(map(is_begin, statements(stmt))):
            return None
        subject = stmt.var.name if isinstance(stmt, For) else type(stmt).__name__.lower()
        try:
            merged = self._out_of_loop(stmt, label) if isinstance(stmt, For) else Seq(self._bracketed(stmt, "an arm"))
        except Declined as refusal:
            self.context.remark("move a context out of", subject, False, reason=str(refusal), loc=stmt.loc)
            return None
        self.context.remark("move a context out of", subject, loc=stmt.loc)
        return merged

    def _out_of_loop(self, loop: For, label: Stmt | None) -> Stmt:
        if any(operand.summary & LOADS for operand in loop.exprs):
            raise Declined("its bounds read memory")
        begin, bare, end = self._bracketed(loop, "its body")
        merged = Seq([begin, label.with_blocks([bare]) if label else bare, end])
        if self.resolver.ranges.trips(loop).lo > 0:
            return merged
        return If(cast(loop.var.type, loop.init) < cast(loop.var.type, loop.bound), merged, **loop.origin)

    def _bracketed(self, stmt: Stmt, role: str) -> tuple[Stmt, Stmt, Stmt]:
        """The begin of the one context that each of its blocks had, the statement without those, and the end."""
        (begin, end), *others = (_pair(body, role) for body in stmt.blocks)
        begins = [begin, *(other for other, _ in others)]
        if any(extent.summary & LOADS for each in begins for extent in each.exprs):
            raise Declined("a key reads memory")
        for other in begins[1:]:
            if other.name != begin.name or not all(map(self.resolver.equal, begin.exprs, other.exprs)):
                raise Declined("the keys of its arms are not proved equal")
        inside = {each.binds for each in statements(stmt)}
        moved = begin.with_exprs([self._outside(extent, inside) for extent in begin.exprs])
        return moved, stmt.with_blocks([_without_pair(body) for body in stmt.blocks]), end

    def _outside(self, extent: Expr, inside: Set[Expr | None]) -> Expr:
        """One that may fail is simplified too, since another arm may have its value without the part that fails."""
        if inside.isdisjoint(free_vars(extent)) and not self.resolver.ranges.may_fail(extent):
            return extent
        resolved = self.resolver.resolved(extent)
        for symbol in free_vars(resolved):
            if symbol in inside:
                raise Declined(f"the key uses {symbol.name}, which is defined inside")
        return resolved
