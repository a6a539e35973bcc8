"""Lifts a kernel to steps: lets are seen through, decided branches fold, and headers become demands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitir.algebra.canonical import Canonicalizer, Value
from jitir.algebra.conditions import ALWAYS
from jitir.algebra.polynomials import VOLATILE, Sum
from jitir.analysis.outline import Block, Outline, Place
from jitir.ir.expr import Buffer, Expr, buffer_of
from jitir.ir.stmt import Alloc, For, If, Let, Send, StmtGroup, Store, View
from jitir.ir.walk import let_value
from jitir.passes.planner.cells import Cells
from jitir.passes.planner.steps import Loop, Nest, Step

SeeThrough = Callable[[Place, Value, Nest], bool]
_RARELY = 0.01


def level_of(value: Value) -> int:
    return value.poly.level if isinstance(value, Sum) else value.level


class Lifted:
    """`see_through` picks among the lets that read no memory. With `headers`, register buffers that
    hold no data disappear wherever their contents can be followed."""

    def __init__(
        self, outline: Outline, *, headers: bool = False, see_through: SeeThrough | None = None, **style: bool
    ) -> None:
        self.outline, self._see_through = outline, see_through
        allocs = (place.stmt.buffer for place in outline.places if isinstance(place.stmt, Alloc))
        tracked = [buffer for buffer in allocs if headers and not outline.data.holds_data(buffer)]
        self.left_alone: list[Buffer] = []
        while True:
            self.canon = Canonicalizer(outline, **style)
            self._cells = Cells(outline, self.canon, tracked)
            self.root = Nest(None, 1.0, 0, len(outline.places))
            self.steps = self._block(outline.root, self.root)
            if not self._cells.lost:
                break
            self.left_alone += [buffer for buffer in tracked if buffer in self._cells.lost]
            tracked = [buffer for buffer in tracked if buffer not in self._cells.lost]
        self.dissolved: set[Expr] = {*tracked, *self.canon.known}

    def _block(self, block: Block, nest: Nest) -> list[Step]:
        steps: list[Step] = []
        lift, tracked = self.canon.lift, self._cells.contents
        for place in block.places:
            stmt = place.stmt
            if place.blocks:
                steps += self._compound(place, nest)
            elif isinstance(stmt, Let):
                steps.append(self._let(stmt, place, nest))
            elif isinstance(stmt, Store) and stmt.buffer in tracked:
                self._cells.store(stmt, self._stored(stmt))
            elif not isinstance(stmt, Alloc) or stmt.buffer not in tracked:
                step = Step(stmt, place.at, nest, [lift(expr) for expr in place.exprs])
                steps.append(step)
                if isinstance(stmt, Store) and isinstance(step.values[2], Sum) and stmt.type.is_int:
                    step.values[2] = self._stored(stmt)
                elif isinstance(stmt, Send) and stmt.header is not None and buffer_of(stmt.header) in tracked:
                    step.values[1] = None
                    if stmt.mask is None or lift(stmt.mask) != self.canon.conditions.never:
                        step.header = self._cells.header(stmt)
                elif isinstance(stmt, Alloc | View):
                    self.canon.polys.place(stmt.buffer, nest.level, tied=True)
        return steps

    def _stored(self, stmt: Store) -> Any:
        value = self.canon.lift(stmt.value)
        return self.canon.converted(stmt.value, stmt.type) if isinstance(value, Sum) else value

    def _let(self, stmt: Let, place: Place, nest: Nest) -> Step:
        value = self.canon.lift(let_value(stmt))
        step = Step(stmt, place.at, nest, [value])
        if not isinstance(value, Expr) and level_of(value) < VOLATILE:
            step.seen_through = self._see_through is None or self._see_through(place, value, nest)
        if step.seen_through:
            self.canon.known[stmt.var] = value
        else:
            self.canon.polys.place(stmt.var, nest.level, tied=True)
        return step

    def _compound(self, place: Place, nest: Nest) -> list[Step]:
        stmt = place.stmt
        if isinstance(stmt, StmtGroup):
            return [Step(stmt, place.at, nest, [], (self._block(place.blocks[0], nest),))]
        if isinstance(stmt, For):
            return self._loop(stmt, place, nest)
        value, conditions = self.canon.lift(place.exprs[0]), self.canon.conditions
        guards = [ALWAYS] * len(place.blocks)
        if isinstance(stmt, If) and not isinstance(value, Expr):
            if value in (ALWAYS, conditions.never):
                return self._block(place.blocks[bool(value)], nest)
            guards = [value, conditions.negated(value) if stmt.otherwise.stmts else ALWAYS]
        before, after, bodies = self._cells.saved(place), [], []
        nests = tuple(self._nest(place, block, nest) for block in place.blocks)
        for block, inner, guard in zip(place.blocks, nests, guards):
            self._cells.restore(before)
            with self.canon.assuming(guard):
                bodies.append(self._block(block, inner))
            after.append(self._cells.copied(before))
        self._cells.restore(*after)
        return [Step(stmt, place.at, nest, [value], tuple(bodies), nests)]

    @staticmethod
    def _nest(place: Place, block: Block, outer: Nest, loop: Loop | None = None) -> Nest:
        share = block.runs / place.block.runs if place.block.runs else 1
        return Nest(outer, outer.runs * max(share, _RARELY), place.at, place.end, loop)

    def _loop(self, stmt: For, place: Place, nest: Nest) -> list[Step]:
        canon, polys, type_ = self.canon, self.canon.polys, stmt.var.type
        values = [canon.lift(e) if canon.data.is_data(e) else canon.exact_as(e, type_) for e in place.exprs]
        init, bound, step = (value if isinstance(value, Sum) else None for value in values)
        stride = step.const if step and step.is_const and step.const > 0 else None
        trips = None
        if init and bound:
            fewest, most, _ = canon.conditions.range(polys.subtract(bound, init))
            if most <= 0:
                return []
            if stride and -(-fewest // stride) == -(-most // stride):
                trips = -(-most // stride)
        if init and trips == 1 and init.poly.level < VOLATILE:
            canon.known[stmt.var] = init
            first = Let(stmt.var, canon.write(init, type_), loc=stmt.loc)
            return [
                Step(first, place.at, nest, [init], seen_through=True),
                *self._block(place.blocks[0], nest),
            ]
        regular = init is not None and not init.poly.tied and stride is not None
        last = init.shifted((trips - 1) * stride) if regular and init and trips and stride else None
        loop = Loop(stmt.var, init or polys.constant(0), stride if regular else None, last)
        inner = self._nest(place, place.blocks[0], nest, loop)
        polys.place(stmt.var, inner.level, tied=False)
        start, growth = self._cells.saved(place), self._cells.growth(place.blocks[0])
        self._cells.advance(start, growth, self._trips_done(loop) if any(growth.values()) else None)
        body = self._block(place.blocks[0], inner)
        self._cells.advance(start, growth, polys.constant(trips) if trips else None)
        return [Step(stmt, place.at, nest, values, (body,), (inner,))]

    def _trips_done(self, loop: Loop) -> Sum | None:
        if loop.step is None:
            return None
        polys = self.canon.polys
        travelled = polys.subtract(polys.atom(loop.counter), loop.init)
        return travelled if loop.step == 1 else self.canon.divided(travelled, loop.step)
