"""Lifts a kernel to steps: lets are seen through, decided branches fold, and headers become demands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from jitir.algebra.canonical import Canonicalizer, Value
from jitir.algebra.conditions import ALWAYS
from jitir.algebra.polynomials import VOLATILE, Sum
from jitir.analysis.intervals import spaced
from jitir.analysis.outline import Block, Outline, Place
from jitir.ir.expr import Buffer, Expr, buffer_of
from jitir.ir.stmt import Alloc, For, If, Let, Send, StmtGroup, Store, View
from jitir.ir.types import s32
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
        self.outline, self._see_through, self._recount = outline, see_through, headers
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
        tracked = self._cells.contents
        with self._cells.scope():
            for place in block.places:
                stmt = place.stmt
                if place.blocks:
                    steps += self._compound(place, nest)
                elif isinstance(stmt, Let):
                    steps.append(self._let(stmt, place, nest))
                elif isinstance(stmt, Store) and stmt.buffer in tracked:
                    steps += [Step(let, place.at, nest, [let.value]) for let in self._cells.store(stmt, nest.level)]
                elif not isinstance(stmt, Alloc) or stmt.buffer not in tracked:
                    steps.append(self._simple(place, nest))
        return steps

    def _simple(self, place: Place, nest: Nest) -> Step:
        stmt, canon = place.stmt, self.canon
        step = Step(stmt, place.at, nest, [canon.lift(expr) for expr in place.exprs])
        if isinstance(stmt, Store):
            step.values[2] = canon.stored(stmt)
            self._cells.forget_snapshots()
        elif isinstance(stmt, Send) and stmt.header is not None and buffer_of(stmt.header) in self._cells.contents:
            step.values[1] = None
            if stmt.mask is None or canon.lift(stmt.mask) != canon.conditions.never:
                step.header = self._cells.header(stmt)
        elif isinstance(stmt, Alloc | View):
            canon.polys.place(stmt.buffer, nest.level, tied=True)
        return step

    def _let(self, stmt: Let, place: Place, nest: Nest) -> Step:
        value = self.canon.lift(let_value(stmt))
        step = Step(stmt, place.at, nest, [value])
        if not isinstance(value, Expr) and level_of(value) < VOLATILE and not self._needs_its_let(value):
            step.seen_through = self._see_through is None or self._see_through(place, value, nest)
        if step.seen_through:
            self.canon.known[stmt.var] = value
        else:
            self.canon.polys.place(stmt.var, nest.level, tied=True)
        return step

    def _needs_its_let(self, value: Value) -> bool:
        """oneDNN picks lanes only from a variable, and a vector that may fail might find no place for a new one."""
        polys = [value.poly] if isinstance(value, Sum) else [cond.poly for cond in value]
        if not any(poly.tied for poly in polys) or all(poly.lanes == 1 for poly in polys):
            return False
        atoms = (atom for poly in polys for monomial, _ in poly.terms for atom in monomial.atoms)
        return any(map(self.outline.ranges.may_fail, atoms))

    def _compound(self, place: Place, nest: Nest) -> list[Step]:
        stmt = place.stmt
        if isinstance(stmt, StmtGroup):
            return self._group(stmt, place, nest)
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

    def _group(self, stmt: StmtGroup, place: Place, nest: Nest) -> list[Step]:
        """`parallel` is a promise about the group's own loop. It must not pass to one that is left in its place."""
        body = self._block(place.blocks[0], nest)
        if stmt.label == "parallel":
            own = [inner.at for inner in place.blocks[0].places if not isinstance(inner.stmt, Let)]
            if any(isinstance(step.stmt, For) and [step.at] != own for step in body):
                return body
        return [Step(stmt, place.at, nest, [], (body,))]

    @staticmethod
    def _nest(place: Place, block: Block, outer: Nest, loop: Loop | None = None) -> Nest:
        share = block.runs / place.block.runs if place.block.runs else 1
        is_only_arm = not any(other.places for other in place.blocks if other is not block)
        return Nest(outer, outer.runs * max(share, _RARELY), place.at, place.end, loop, is_only_arm)

    def _loop(self, stmt: For, place: Place, nest: Nest) -> list[Step]:
        canon, type_ = self.canon, stmt.var.type
        values = [canon.lift(e) if canon.data.is_data(e) else canon.exact_as(e, type_) for e in place.exprs]
        init, bound, step = (value if isinstance(value, Sum) else None for value in values)
        stride = step.const if step and step.is_const and step.const > 0 else None
        distance = canon.polys.subtract(bound, init) if init and bound else None
        trips = None
        if distance:
            fewest, most, _ = canon.conditions.range(distance)
            if most <= 0:
                return []
            if stride and -(-fewest // stride) == -(-most // stride):
                trips = -(-most // stride)
        if init and trips == 1 and init.poly.level < VOLATILE:
            canon.known[stmt.var] = init
            first = Let(stmt.var, canon.write(init, type_), loc=stmt.loc)
            return [Step(first, place.at, nest, [init], seen_through=True), *self._block(place.blocks[0], nest)]
        if not init or init.poly.tied or not stride:
            return self._body(stmt, values, Loop(stmt.var, canon.polys.constant(0), None, None), trips, place, nest)
        if self._recount and distance and stride > 1 and type_ is s32:
            count = canon.polys.constant(trips) if trips else canon.divided(distance.shifted(stride - 1), stride)
            if count and count.range.fits(s32):
                return self._counting_trips(stmt, init, stride, count, place, nest)
        last = init.shifted((trips - 1) * stride) if trips else None
        return self._body(stmt, values, Loop(stmt.var, init, stride, last), trips, place, nest)

    def _counting_trips(self, stmt: For, init: Sum, stride: int, count: Sum, place: Place, nest: Nest) -> list[Step]:
        """The same loop with a counter of its trips, in which whatever grows with each trip is linear."""
        polys, counter = self.canon.polys, stmt.var.twin()
        zero, trips = polys.constant(0), count.const if count.is_const else None
        polys.ranges.assume(counter, spaced(0, max(count.range.hi - 1, 0)))
        polys.place(counter, nest.level + 1, tied=False)
        self.canon.known[stmt.var] = polys.add(init, polys.scale(polys.atom(counter), stride))
        loop = Loop(counter, zero, 1, count.shifted(-1) if trips else None)
        return self._body(attrs.evolve(stmt, var=counter), [zero, count, zero.shifted(1)], loop, trips, place, nest)

    def _body(
        self, stmt: For, values: list[Any], loop: Loop, trips: int | None, place: Place, nest: Nest
    ) -> list[Step]:
        polys, inner = self.canon.polys, self._nest(place, place.blocks[0], nest, loop)
        polys.place(loop.counter, inner.level, tied=False)
        start, growth = self._cells.saved(place), self._cells.growth(place.blocks[0], inner.level)
        done = polys.subtract(polys.atom(loop.counter), loop.init) if loop.step == 1 else None
        self._cells.advance(start, growth, done)
        body = self._block(place.blocks[0], inner)
        self._cells.advance(start, growth, polys.constant(trips) if trips else None)
        return [Step(stmt, place.at, nest, values, (body,), (inner,))]
