"""partition-loops: splits a loop where its masks start and stop holding, so that the steady part needs none.

    for i in 0..n {                           for i in 0..1       { x = load(i - 1) if i >= 1 && i < m }
      x = load(i - 1) if i >= 1 && i < m      for i in 1..end     { x = load(i - 1) }
    }                                         for i in end..n     { x = load(i - 1) if i >= 1 && i < m }

A compare must hold in every lane, and on every trip of the loops inside. If what is left does not depend on the
counter, or the loop is as short as a convolution's window, one test chooses between the loop with and without masks.
With a barrier in the loop, the compare must hold in every thread too, so that all go the same way.

It declines if the copies would pass the limit on growth or take more SLM, or if it would save nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce

import attrs

from jitir.algebra.canonical import Algebra
from jitir.algebra.polynomials import Sum
from jitir.algebra.resolver import Resolver
from jitir.analysis.dependences import loop_operands
from jitir.analysis.effects import operation_effects
from jitir.analysis.extremes import Limits, atoms_of, last_step, lower_bound, slope_of
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Block, Outline, Place
from jitir.analysis.tiling import parallel_loop
from jitir.ir.expr import TRUE, Binary, Expr, Select, Shuffle, Var, cast
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast, maximum, minimum, select, thread_id
from jitir.ir.ops import Op
from jitir.ir.stmt import For, If, Let, Send, Stmt, Store
from jitir.ir.types import bool_, s32, s64
from jitir.ir.visitor import Mutator
from jitir.ir.walk import clone, without_unused_lets
from jitir.machine.costs import takes_code
from jitir.passes.base import Context, define_pass
from jitir.passes.declining import Declined
from jitir.passes.loops.counting import require_copyable
from jitir.passes.loops.request import LoopName, Replacer, TransformError, loops_named, within_limits
from jitir.passes.unroll import GROWTH, size_limit
from jitir.passes.unrolling import NO_GROWTH
from jitir.values.levels import Levels

_WINDOW = 8  # A loop of up to this many trips is not split, if it may do without masks as a whole.
_ORDERINGS = {Op.LT: (False, 1), Op.LE: (False, 0), Op.GT: (True, 1), Op.GE: (True, 0)}  # Swapped, and the least gap.


@define_pass("partition-loops", options={"loop": str, "growth": float})
def partition_loops(kernel: Kernel, context: Context, loop: LoopName | None = None, growth: float = GROWTH) -> Kernel:
    """Split loops at their masks' bounds where that pays, or else the one named `loop`, whatever it costs."""
    before, draft = context.measure(kernel), context.draft()
    if loop is None:
        return partitioned(before, context, size_limit(before, growth)).kernel
    finder, places = _Finder(before.outline), loops_named(before.outline, loop)
    outermost = [place for place in places if set(places).isdisjoint(place.loops)]
    try:
        result = _applied(before, list(map(finder.partition, outermost)), draft)
    except Declined as why:
        raise TransformError(f"cannot partition the loop {loop}: {why}", places[0].stmt.loc) from None
    return context.accept(result, draft)


def partitioned(before: Measured, context: Context, max_size: float) -> Measured:
    """With the partitions that drop the most compares for their size, or `before` if that is no cheaper."""
    if not any(_mask_of(place.stmt) is not None and place.block.level for place in before.outline.places):
        return before
    chosen, spare = [], max_size - before.size
    found = _Finder(before.outline).best(before.outline.root)
    for each in sorted(found, key=lambda each: -each.gain / (each.growth or 1)):
        if each.growth <= spare and each.loop.var.name not in context.forbids:
            chosen.append(each)
            spare -= each.growth
        else:
            reason = NO_GROWTH if each.growth > spare else "forbidden"
            context.remark("partition", each.loop.var.name, False, reason=reason, loc=each.loop.loc)
    if not chosen:
        return before
    draft = context.draft()
    try:
        result = _applied(before, chosen, draft)
        if result.overhead >= before.overhead:
            raise Declined("it would not lower the estimate of overhead")
    except Declined as why:
        for each in chosen:
            context.remark("partition", each.loop.var.name, False, reason=str(why), loc=each.loop.loc)
        return before
    context.accept(result, draft)
    return result


def _applied(before: Measured, partitions: list[_Partition], context: Context) -> Measured:
    algebra = before.outline.algebra(share=False)
    changes = {each.place: each.stmts(algebra) for each in partitions}
    result = Measured(without_unused_lets(Replacer(before.outline, changes).run()))
    result = within_limits(before, result)
    for each in partitions:
        reason = f"its steady part drops {len(each.compares)} compare{'s' * (len(each.compares) > 1)}"
        context.remark("partition", each.loop.var.name, reason=reason, loc=each.loop.loc)
    return result


def _mask_of(stmt: Stmt) -> Expr | None:
    return stmt.mask if isinstance(stmt, Send | Store) else None


@attrs.define(eq=False)
class _Partition:
    """Where all the compares hold: `tests` are at least 0, and so is `value + slope * trip` for each of the bounds."""

    resolver: Resolver
    place: Place
    loop: For
    size: int
    compares: dict[Expr, float] = attrs.Factory(dict)  # With how often each is evaluated.
    tests: list[Sum] = attrs.Factory(list)
    bounds: list[tuple[Sum, int]] = attrs.Factory(list)

    @property
    def gain(self) -> float:
        return sum(self.compares.values())

    @property
    def growth(self) -> int:
        """In statements: for each edge a copy of the loop, and a let or a test."""
        edges = {slope > 0 for _, slope in self.bounds} | ({False} if self.tests else set())
        return len(edges) * (self.size + 1)

    def _written(self, value: Sum) -> Expr:
        return self.resolver.written(value, s32 if value.range.fits(s32) else s64)

    def stmts(self, algebra: Algebra) -> list[Stmt]:
        loop, origin = self.loop, self.loop.origin
        steady = Unmasker(self.compares).mutate(loop)
        assert isinstance(steady, For)
        tests = [self._written(test) >= 0 for test in _tightest(self.tests)]
        cond = algebra.write(algebra.lift(reduce(lambda a, b: a & b, tests)), bool_) if tests else None
        if not self.bounds:
            return [steady if cond is None else If(cond, clone(steady), loop, **origin)]
        init, bound, step = (cast(loop.var.type, operand) for operand in loop.exprs)
        lets, pieces, start, end = list[Stmt](), list[Stmt](), init, bound

        def bind(role: str, value: Expr) -> Expr:
            var = Var(f"{loop.var.name}_{role}", loop.var.type)
            lets.append(Let(var, cast(var.type, value), **origin))
            return var

        if firsts := self._edges(rising=True):
            start = bind("start", minimum(reduce(maximum, firsts), bound))
            pieces.append(clone(loop.with_exprs([init, start, step])))
        if lasts := self._edges(rising=False):
            last = reduce(minimum, lasts)
            end = cast(loop.var.type, minimum(maximum(last, start) if firsts else last, bound))
        if not lasts and cond is None:
            return [*lets, *pieces, steady.with_exprs([start, bound, step])]
        end = bind("end", end if cond is None else select(cond, end, start))
        return [*lets, *pieces, clone(steady.with_exprs([start, end, step])), loop.with_exprs([end, bound, step])]

    def _edges(self, rising: bool) -> list[Expr]:
        """For each bound of that kind, the first value of the counter at which it holds, or else fails."""
        polys, edges = self.resolver.polys, []
        init, _, step = loop_operands(self.resolver, self.loop)
        assert init and step
        for slope in dict.fromkeys(slope for _, slope in self.bounds if (slope > 0) == rising):
            for value in _tightest([value for value, own in self.bounds if own == slope]):
                dividend = (polys.scale(value, -1).shifted(-1) if rising else value).shifted(abs(slope))
                reach = dividend.range.joined(dividend.range.scaled(step.const).plus(init.range)).joined(init.range)
                type_ = s32 if reach.fits(s32) and abs(slope) <= s32.hi else s64
                trips = maximum(self.resolver.written(dividend, type_), 0) / abs(slope)
                edges.append(self.resolver.resolved(self.resolver.written(init, type_) + trips * step.const))
        return edges


def _tightest(values: list[Sum]) -> list[Sum]:
    """Of those that differ by a constant, the least."""
    polys = dict.fromkeys(value.poly for value in values)
    return [Sum(poly, min(value.const for value in values if value.poly is poly)) for poly in polys]


class _Finder:
    def __init__(self, outline: Outline) -> None:
        self._outline, self._resolver = outline, Resolver.of_kernel(outline.kernel, outline.ranges)
        self._polys, self._level = self._resolver.polys, outline.algebra().polys.level

    def best(self, block: Block) -> list[_Partition]:
        """Of each nest, the outermost loops that gain as much as any. An else is taken to be the rare case.

        A parallel loop stays whole, for `distribute-loops`.
        """
        found = []
        for place in block.places:
            bodies = place.blocks[:1] if isinstance(place.stmt, If) else place.blocks
            inner = [each for body in bodies for each in self.best(body)]
            try:
                is_parallel = block.owner is not None and parallel_loop(block.owner.stmt) is place.stmt
                own = [self.partition(place)] if isinstance(place.stmt, For) and not is_parallel else []
            except Declined:
                own = []
            found += own if own and own[0].gain >= sum(each.gain for each in inner) else inner
        return found

    def partition(self, place: Place) -> _Partition:
        loop, inside = place.stmt, self._outline.places[place.at : place.end + 1]
        assert isinstance(loop, For)
        require_copyable(loop)
        found = _Partition(self._resolver, place, loop, sum(takes_code(each.stmt) for each in inside))
        limits = [self._limits(each.stmt) for each in reversed(inside[1:]) if isinstance(each.stmt, For)]
        in_step = any(operation_effects(each.stmt).is_barrier for each in inside)
        limits += [self._by_range(thread_id(axis)) for axis in range(3) if in_step]
        runs: dict[Expr, float] = {}
        for each in inside:
            for compare in self._conjuncts(_mask_of(each.stmt), place.block.level):
                runs[compare] = runs.get(compare, 0) + each.block.weight
        for compare, count in runs.items():
            tests, bounds = list[Sum](), list[tuple[Sum, int]]()
            try:
                for value in self._requirements(compare):
                    constants = [self._by_range(atom) for atom in atoms_of(value) if atom.is_const]
                    value, slope = self._on_trips(place, lower_bound(self._polys, value, limits + constants), in_step)
                    tests += [value] * (not slope and value.range.lo < 0)
                    bounds += [(value, slope)] * bool(slope)
            except Declined:
                continue
            found.compares[compare] = count
            found.tests += tests
            found.bounds += bounds
        if found.tests and found.bounds and "select" in self._outline.kernel.target.lacks:
            raise Declined("the end of its steady part would take a select, which the target lacks")
        if not found.compares:
            raise Declined("no mask in it has a compare that is linear in the counters, and could hold in every lane")
        return found

    def _limits(self, loop: For) -> Limits:
        init, bound, step = loop_operands(self._resolver, loop)
        if init and bound and step and step.is_const and step.const > 0:
            farthest = last_step(self._polys.subtract(bound, init), step.const)
            return Limits(loop.var, init, self._polys.add(init, farthest))
        return Limits(loop.var, init, bound and bound.shifted(-1))

    def _by_range(self, atom: Expr) -> Limits:
        return Limits(atom, *map(self._polys.constant, self._outline.ranges.of(atom)[:2]))

    def _conjuncts(self, mask: Expr | None, level: int) -> list[Expr]:
        """The masks whose `&&` it is. It looks into the lets that are in more loops than `level`."""
        pending, found = [] if mask is None else [mask], []
        seen = set(pending)
        for node in pending:
            if isinstance(let := self._resolver.definitions.get(node), Let) and self._level(node) > level:
                parts: tuple[Expr, ...] = (let.value,)
            elif (isinstance(node, Binary) and node.op is Op.AND) or (isinstance(node, Shuffle) and node.is_broadcast):
                parts = node.children
            else:
                found.append(node)
                continue
            pending += [part for part in dict.fromkeys(parts) if part not in seen]
            seen.update(parts)
        return found

    def _requirements(self, mask: Expr) -> Iterator[Sum]:
        """Sums such that the mask holds if none is negative. They also rule out a wrap that would make it fail."""
        polys = self._polys
        for node in self._conjuncts(mask, -1):
            if not isinstance(node, Binary) or node.op not in _ORDERINGS or not node.operand_type.is_int:
                raise Declined("it is no compare of integers")
            type_, (is_swapped, gap) = node.operand_type, _ORDERINGS[node.op]
            sides = [self._resolver.wrapping(cast(type_.x(side.type.lanes), side)) for side in node.children]
            low, high = sides[::-1] if is_swapped else sides
            if low is None or high is None:
                raise Declined("it reads memory")
            needed = (
                low.shifted(-type_.lo),
                polys.scale(high, -1).shifted(type_.hi),
                polys.subtract(high, low).shifted(-gap),
            )
            yield from (value for value in needed if value.range.lo < 0)

    def _on_trips(self, place: Place, value: Sum, in_step: bool) -> tuple[Sum, int]:
        """A requirement's value on the first trip, and what each trip adds. Or its least value on any trip, and 0."""
        loop, polys = place.stmt, self._polys
        assert isinstance(loop, For)
        least = lower_bound(polys, value, [self._limits(loop)])
        if least.range.lo >= 0:
            return least, 0
        slope, (init, bound, step) = slope_of(polys, value, loop.var), loop_operands(self._resolver, loop)
        is_window = self._outline.ranges.trips(loop).hi <= _WINDOW and least.range.hi >= 0
        first, change, reach = least, 0, least.range
        if loop.var in atoms_of(value) and not is_window:
            if not (slope and slope.is_const and init and bound and step and step.is_const and step.const > 0):
                raise Declined("it does not change by a constant on each trip")
            first, change = polys.replaced(value, {loop.var: init}) or value, slope.const * step.const
            reach = first.range.shifted(abs(change)).scaled(step.const).joined(init.range).joined(first.range)
        atoms = atoms_of(first)
        if any(self._level(atom) > place.block.level or atom.type.lanes > 1 for atom in atoms):
            raise Declined("it depends on something that is not known before the loop")
        if in_step and any(self._varies.of(each) for each in (*atoms, *loop.exprs * bool(change))):
            raise Declined("the threads might wait at different barriers")
        if value.range.hi < 0 or (not change and first.range.hi < 0):
            raise Declined("it never holds")
        if any(map(self._outline.ranges.may_fail, atoms)) or max(-reach.lo, reach.hi) > s64.hi >> 2:
            raise Declined("it cannot be computed safely")
        return first, change

    @cached_property
    def _varies(self) -> Levels:
        """Above 0 for what may differ between the threads of a group."""
        levels = Levels()
        for axis in range(3):
            levels.define(thread_id(axis), self._outline.kernel.threads[axis] > 1)
        for place in self._outline.places:
            if (symbol := place.stmt.binds) is not None:
                levels.define(symbol, max(map(levels.of, place.exprs), default=0))
        return levels


def _is_true(mask: Expr | None) -> bool:
    return (mask.a if isinstance(mask, Shuffle) and mask.is_broadcast else mask) is TRUE


class Unmasker(Mutator):
    """Puts `true` in place of some masks, and folds what uses them."""

    shares_answers = True

    def __init__(self, masks: Iterable[Expr]) -> None:
        for mask in masks:
            self.replace(mask, broadcast(TRUE, mask.type.lanes))

    def visit_binary(self, old: Binary) -> Expr:
        node = self.generic_visit(old)
        if old.op is Op.AND and old.type.is_bool and any(map(_is_true, node.children)):
            return broadcast(node.children[_is_true(node.children[0])], old.type.lanes)
        return node

    def visit_select(self, old: Select) -> Expr:
        node = self.generic_visit(old)
        cond, chosen, _ = node.children
        return broadcast(cast(old.type.x(chosen.type.lanes), chosen), old.type.lanes) if _is_true(cond) else node

    def visit_let(self, old: Let) -> Stmt:
        let = self.generic_visit(old)
        if _is_true(let.value):
            self.replace(let.var, broadcast(TRUE, let.var.type.lanes))
        return let

    def visit_send(self, old: Send | Store) -> Stmt:
        stmt = self.generic_visit(old)
        keeps_form = isinstance(stmt, Store) and stmt.fill
        return attrs.evolve(stmt, mask=None) if _is_true(stmt.mask) and not keeps_form else stmt

    visit_store = visit_send
