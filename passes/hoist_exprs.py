"""hoist-exprs: splits each sum by the loop level of its terms, and binds each part where it is invariant.

    for y {                               t0 = base + n * 64
      for x {                             for y {
        use(x + n * 64 + y * w + base)      t1 = t0 + y * w
      }                                     for x {
    }                                         use(t1 + x)

It takes two steps. `SumOrderer` inlines the lets, so that it sees whole sums. The algebra collects each sum, and
writes it with the outermost terms first, which makes each invariant part one node. `place_lets` then offers such
nodes to the budget. Loads and tensor data stay as they are, and the input comes back if nothing is gained.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import attrs

from jitir.algebra.canonical import Algebra, Induction, Value
from jitir.algebra.conditions import ALWAYS, Mask
from jitir.algebra.polynomials import Sum
from jitir.analysis.outline import Block, Outline, Place
from jitir.analysis.scoped import ScopedMutator
from jitir.analysis.tiling import is_parallel_group
from jitir.collector import collector_paused
from jitir.ir.expr import Expr
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Alloc, For, If, Let, Send, Seq, Stmt, StmtGroup, Store, Switch, View, While
from jitir.ir.types import Type
from jitir.ir.walk import let_value
from jitir.passes.base import Context, define_pass
from jitir.passes.place_lets import place_lets
from jitir.values.levels import VOLATILE


@define_pass("hoist-exprs")
@collector_paused()
def hoist_exprs(kernel: Kernel, context: Context) -> Kernel:
    """Split sums by loop level, and bind each part where it is invariant."""
    before, draft = context.measure(kernel), context.draft()
    algebra = before.outline.algebra(unpack=False)
    ordered = draft.stage(order_sums.name, SumOrderer(before.outline, algebra).run())
    placed = place_lets(before.outline.rewritten(ordered), before.limit, draft, inlined=algebra.inlined_lets())
    return context.keep_if_better(before, [(placed.result, draft)])


@define_pass("order-sums", keeps_budget=False, keeps_cost=False)
def order_sums(kernel: Kernel, context: Context) -> Kernel:
    """Inline the lets, and write each sum in loop order. It is the first step of hoist-exprs."""
    outline = context.measure(kernel).outline
    return SumOrderer(outline, outline.algebra(unpack=False)).run()


class SumOrderer(ScopedMutator):
    """Rewrites every operand through the algebra. Branches and loops that ranges decide are folded on the way."""

    shares_answers = True

    def __init__(self, outline: Outline, algebra: Algebra) -> None:
        super().__init__(outline)
        self.algebra = algebra
        self.level = 0  # The loops around the current statement in the output, which may have fewer than the input.
        self._kept_loops: set[Place] = set()

    # A variant overrides these two.

    def inlined(self, let: Let, value: Value) -> Stmt | None:
        """What is left of a let if its value is written at each use. None keeps the variable."""
        return Seq()

    def operand(self, old: Expr, value: Value | Expr, type_: Type, stored: bool = False) -> Expr:
        """The new form of an expression that has this value. If it is stored, the sign of its type is free."""
        if isinstance(value, Expr):
            return value
        if stored and isinstance(value, Sum):
            return self.algebra.writer.write_stored(value, type_)
        return self.algebra.remember(self.algebra.write(value, type_), value)

    def mutate(self, node: Any) -> Any:
        if isinstance(node, Expr):
            return self.operand(node, self.algebra.lift(node), node.type)
        return super().mutate(node)

    def visit_let(self, let: Let) -> Stmt:
        value = self.algebra.lift(let_value(let))
        if self.algebra.can_inline(value) and (left := self.inlined(let, value)) is not None:
            self.algebra.inline(let, value)
            return left
        self.algebra.polys.define(let.var, self.level, anchored=True)
        return let.with_exprs([self.operand(let.value, value, let.var.type)])

    def visit_alloc(self, stmt: Alloc | View) -> Stmt:
        self.algebra.polys.define(stmt.buffer, self.level, anchored=True)
        return self.generic_visit(stmt)

    visit_view = visit_alloc

    def visit_store(self, store: Store) -> Stmt:
        is_data, value = self.algebra.data.holds_data(store.buffer), store.value
        if not is_data and isinstance(number := self.algebra.stored(store), Sum):
            value = self.operand(value, number, store.type, stored=True)
        elif not value.is_const:
            value = self.mutate(value)
        masks = [] if store.mask is None else [self.mutate(store.mask)]
        new = store.with_exprs([store.buffer, self.mutate(store.offset), value, *masks])
        # A store of data keeps its form, and its fill would go with its mask.
        return new if is_data and store.fill else self.without_idle_mask(new)

    def visit_send(self, send: Send) -> Stmt:
        return self.without_idle_mask(self.generic_visit(send))

    def without_idle_mask(self, stmt: Send | Store) -> Stmt:
        is_idle = stmt.mask is not None and stmt.mask.is_const and self.algebra.lift(stmt.mask) == ALWAYS
        return attrs.evolve(stmt, mask=None) if is_idle else stmt

    def visit_if(self, branch: If) -> Stmt:
        cond, conditions = self.algebra.lift(branch.cond), self.algebra.conditions
        if isinstance(cond, Expr):
            return self.branch(branch, [ALWAYS, ALWAYS])
        if cond in (ALWAYS, conditions.never):
            return self.rewrite_block(self.place.blocks[cond != ALWAYS])
        return self.branch(branch, [cond, conditions.negated(cond) if branch.otherwise.stmts else ALWAYS])

    def visit_switch(self, switch: Switch) -> Stmt:
        return self.branch(switch, [ALWAYS] * len(self.place.blocks))

    def branch(self, stmt: If | Switch, guards: list[Mask]) -> Stmt:
        test = self.mutate(stmt.exprs[0])
        arms = [self.arm(block, guard) for block, guard in zip(self.place.blocks, guards)]
        return Seq() if all(_does_nothing(arm.stmts) for arm in arms) else stmt.with_exprs([test]).with_blocks(arms)

    def arm(self, block: Block, guard: Mask) -> Seq:
        with self.algebra.assuming(guard):
            return self.rewrite_block(block)

    def visit_stmt_group(self, group: StmtGroup) -> Stmt:
        """`parallel` is a promise about the group's own loop. It must not pass to one that is left in its place."""
        body = self.rewrite_block(self.place.blocks[0])
        if is_parallel_group(group) and any(isinstance(stmt, For) for stmt in body.stmts):
            own = [place for place in self.place.blocks[0].places if not isinstance(place.stmt, Let)]
            if len(own) != 1 or own[0] not in self._kept_loops:
                return body
        return group.with_blocks([body])

    def visit_for(self, loop: For) -> Stmt:
        algebra, type_ = self.algebra, loop.var.type
        induction = algebra.induction(loop)
        if induction.trips == 0:
            return Seq()
        if induction.trips == 1 and induction.init and induction.init.level < VOLATILE:
            first = Let(loop.var, algebra.write(induction.init, type_), **loop.origin)
            algebra.inline(first, induction.init)
            return Seq([self.inlined(first, induction.init) or first, self.rewrite_block(self.place.blocks[0])])
        values = [algebra.lift(e) if algebra.data.is_data(e) else algebra.exact_as(e, type_) for e in loop.exprs]
        bounds = [self.operand(old, value, type_) for old, value in zip(loop.exprs, values)]
        return self.loop(loop.with_exprs(bounds), induction)

    def loop(self, loop: For, induction: Induction) -> Stmt:
        self.algebra.polys.define(loop.var, self.level + 1, anchored=False)
        self._kept_loops.add(self.place)
        body = self.loop_body()
        return Seq() if _does_nothing(body.stmts) else loop.with_blocks([body])

    def visit_while(self, loop: While) -> Stmt:
        return loop.with_exprs([self.mutate(loop.cond)]).with_blocks([self.loop_body()])

    def loop_body(self) -> Seq:
        self.level += 1
        body = self.rewrite_block(self.place.blocks[0])
        self.level -= 1
        return body


def _does_nothing(stmts: Iterable[Stmt]) -> bool:
    return all(isinstance(s, Let | Alloc) or (isinstance(s, StmtGroup) and _does_nothing(s.body.stmts)) for s in stmts)
