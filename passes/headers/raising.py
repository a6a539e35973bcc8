"""raise-headers: gives each send its header as an expression, and drops the buffers that built it.

    alloc h
    h = p
    for (i = 0; i < 64; i += 4) {       for (i = 0; i < 16; i += 1) {
      load(src, h)                        load(src, @header[h](p + i * 256))
      h = h + 256                       }
    }

Counters that are kept in register buffers go the same way, and sums are put in loop order as in hoist-exprs.
A buffer whose contents cannot be followed, such as a counter that is reset under a mask, stays as it is.
"""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from jitir.algebra.canonical import Algebra, Induction
from jitir.algebra.conditions import Mask
from jitir.algebra.polynomials import Sum
from jitir.analysis.outline import Block, Outline, Place
from jitir.ir.expr import Buffer, Expr, Header, Imm, buffer_of, offset_of
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Alloc, Call, For, If, Send, Seq, Stmt, Store, Switch, View, While
from jitir.ir.types import ptr, s32
from jitir.passes.base import Context, define_pass
from jitir.passes.headers.contents import BufferContents, Contents
from jitir.passes.hoist_exprs import SumOrderer
from jitir.values.intervals import spaced


@define_pass("raise-headers", keeps_budget=False, keeps_cost=False)
def raise_headers(kernel: Kernel, context: Context) -> Kernel:
    """Give each send its header as an expression of the loop counters, in place of a buffer and its stores."""
    return raised(context.measure(kernel).outline, context)[0]


def raised(outline: Outline, context: Context, **style: bool) -> tuple[Kernel, Algebra]:
    """The kernel, and the algebra that wrote it. A buffer that is lost spoils the walk, which then starts again."""
    allocs = (place.stmt.buffer for place in outline.places if isinstance(place.stmt, Alloc))
    followed = [buffer for buffer in allocs if not outline.data.holds_data(buffer)]
    while True:
        raiser = _Raiser(outline, outline.algebra(**style), followed)
        kernel, lost = raiser.run(), raiser.buffers.finish()
        if not lost:
            return kernel, raiser.algebra
        for buffer in followed:
            if buffer in lost:
                context.remark("replan", buffer.name, False, reason="its contents cannot be followed")
        followed = [buffer for buffer in followed if buffer not in lost]


class _Raiser(SumOrderer):
    def __init__(self, outline: Outline, algebra: Algebra, followed: Iterable[Buffer]) -> None:
        super().__init__(outline, algebra)
        self.buffers = BufferContents(outline, algebra, followed)
        self._branches: list[tuple[dict[Expr, Contents], list[dict[Expr, Contents]]]] = []
        operands = {expr for place in outline.places if isinstance(place.stmt, Call) for expr in place.exprs}
        self._fixed = {expr for expr in operands if expr.type is ptr and isinstance(offset_of(expr), Imm)}

    def visits(self, place: Place) -> bool:
        """Most calls only point into buffers of data, which leaves nothing to rewrite."""
        return not isinstance(place.stmt, Call) or not self._fixed.issuperset(place.exprs)

    def rewrite_block(self, block: Block) -> Seq:
        with self.buffers.scope():
            return super().rewrite_block(block)

    def visit_alloc(self, stmt: Alloc | View) -> Stmt:
        return Seq() if stmt.buffer in self.buffers.contents else super().visit_alloc(stmt)

    def visit_store(self, store: Store) -> Stmt:
        if store.buffer in self.buffers.contents:
            return Seq(self.buffers.store(store, self.level))
        new = super().visit_store(store)
        self.buffers.forget_snapshots()
        return new

    def visit_send(self, send: Send) -> Stmt:
        if send.header is None or buffer_of(send.header) not in self.buffers.contents:
            return super().visit_send(send)
        header: Header | None
        if send.mask is not None and self.algebra.lift(send.mask) == self.algebra.conditions.never:
            zeros = self.algebra.write(self.algebra.polys.constant(0), send.header_type)
            header = None if send.message.address_at else Header(buffer_of(send.header).name, [zeros])
            self.buffers.lost.update([buffer_of(send.header)] * (header is None))
        else:
            header = self.buffers.header(send)
        exprs = [header if at == 1 and header is not None else self.mutate(e) for at, e in enumerate(self.place.exprs)]
        return self.without_idle_mask(send.with_exprs(exprs))

    def branch(self, stmt: If | Switch, guards: list[Mask]) -> Stmt:
        self._branches.append((self.buffers.saved(self.place), []))
        new = super().branch(stmt, guards)
        self.buffers.merge(*self._branches.pop())
        return new

    def arm(self, block: Block, guard: Mask) -> Seq:
        (at_entry, at_exits), body = self._branches[-1], super().arm(block, guard)
        at_exits.append(self.buffers.saved(*block.places))
        self.buffers.restore({buffer: at_entry[buffer] for buffer in at_exits[-1]})
        return body

    def loop(self, loop: For, induction: Induction) -> Stmt:
        loop, induction = self._counting_trips(loop, induction)
        polys, (var, init, _, step, trips) = self.algebra.polys, induction
        polys.define(var, self.level + 1, anchored=False)
        start = self.buffers.saved(self.place)
        growth = self.buffers.growth(self.place.blocks[0], self.level + 1, start)
        done = polys.subtract(polys.atom(var), init) if init and step == 1 and not init.poly.anchored else None
        self.buffers.advance(start, growth, done)
        new = super().loop(loop, induction)
        self.buffers.advance(start, growth, polys.constant(trips) if trips else None)
        return new

    def _counting_trips(self, loop: For, induction: Induction) -> tuple[For, Induction]:
        """The same loop with a counter of its trips, in which whatever grows with each trip is linear."""
        algebra, polys, (var, init, distance, step, trips) = self.algebra, self.algebra.polys, induction
        if not (init and distance and step) or init.poly.anchored or step == 1 or var.type is not s32:
            return loop, induction
        count: Sum | None = polys.constant(trips) if trips else algebra.divided(distance.shifted(step - 1), step)
        if not count or not count.range.fits(s32):
            return loop, induction
        counter = var.twin()
        algebra.ranges.assume(counter, spaced(0, max(count.range.hi - 1, 0)))
        polys.define(counter, self.level + 1, anchored=False)
        algebra.known[var] = polys.add(init, polys.scale(polys.atom(counter), step))
        counting = attrs.evolve(loop, var=counter, init=0, bound=self.operand(loop.bound, count, s32), step=1)
        return counting, Induction(counter, polys.constant(0), count, 1, trips)

    def visit_while(self, loop: While) -> Stmt:
        start = self.buffers.saved(self.place)
        growth = self.buffers.growth(self.place.blocks[0], self.level + 1, start)
        self.buffers.advance(start, growth, None)
        new = super().visit_while(loop)
        self.buffers.advance(start, growth, None)
        return new
