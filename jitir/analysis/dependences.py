"""Which two accesses of a thread may touch the same bytes, and how many trips apart in each loop around both.

Each counter is written as its start plus a number of steps, for one run of each statement. Two tests then try to show
that the gap between the addresses is never small. One uses its range and divisibility. The other puts in the loops'
bounds as sums, which tells rows apart whose length is a parameter. What neither can rule out is a dependence.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property, reduce
from math import gcd
from typing import NamedTuple

from jitir.algebra.polynomials import Sum
from jitir.algebra.resolver import Resolver
from jitir.analysis.effects import Access, Effects, effects, may_alias
from jitir.analysis.extremes import Limits, atoms_of, last_step, lower_bound
from jitir.analysis.outline import Outline, Place
from jitir.analysis.tiling import parallel_loop
from jitir.ir.atomics import ATOMICS
from jitir.ir.expr import Binary, Buffer, Expr, Space, Var, cast
from jitir.ir.kernel import Kernel
from jitir.ir.ops import Op
from jitir.ir.stmt import For, Send, Stmt, View, While
from jitir.ir.types import s64, u8
from jitir.ir.walk import free_vars
from jitir.values.intervals import Range, point, spaced

FAR = 1 << 64  # More trips than any loop has.
SAME, LATER, EARLIER = point(0), Range(1, FAR), Range(-FAR, -1)
_ANY = Range(-FAR, FAR)
_CASES = 3  # How often a range of distances is split, into its nearest and the rest, before the tests give up.
_EXACT = 64  # The ends of a range of distances are looked for among this many trips.
_SIGNED = 3  # In a list of all dependences, so many loops from the one that carries it have distances of one sign.
_VERBS = {"flow": ("writes", "reads"), "anti": ("reads", "writes"), "output": ("writes", "writes")}

Distances = tuple[Range, ...]


class Dependence(NamedTuple):
    """`source` runs before `sink`, and the result may change if it does not.

    `kind` is "flow" (a write, then a read), "anti" (a read, then a write), "output" (two writes), or "order": one
    of the two is a barrier, an atomic or a call. `distances` holds the sink's trip less the source's, for the loops
    around both from the outermost in.
    """

    source: Stmt
    sink: Stmt
    kind: str
    buffers: tuple[Buffer, ...]  # The source's and the sink's, unless the kind is "order".
    distances: Distances

    def __str__(self) -> str:
        if self.kind == "order":
            what = "the first must stay before the second"
        else:
            (first, second), (a, b) = _VERBS[self.kind], self.buffers
            what = f"the first {first} {a.name}, and the second {second} {'it' if a is b else b.name}"
            what += ", which may be the same array" * (a is not b)
        trips = ", ".join(map(_distance_text, self.distances))
        heading = f"{what}, at a distance of ({trips})" if trips else what
        return "\n  ".join([heading, _statement_text(self.source), _statement_text(self.sink)])


def _distance_text(distance: Range) -> str:
    ends = dict.fromkeys("" if abs(end) >= FAR else str(end) for end in distance[:2])
    return "..".join(ends)


def _statement_text(stmt: Stmt) -> str:
    text = repr(stmt).splitlines()[0]
    return f"{f'{stmt.loc}: ' if stmt.loc else ''}{text if len(text) <= 80 else text[:77] + '...'}"


class _Touch(NamedTuple):
    place: Place
    access: Access


class Dependences:
    """Iterate over it for all the dependences of a kernel, or ask about some with `find`.

    Accesses to the buffers in `without` are left out.
    """

    def __init__(self, source: Kernel | Outline, without: Collection[Buffer] = ()) -> None:
        self.outline = outline = source if isinstance(source, Outline) else Outline(source)
        self._without, self.effects = without, cache(self._effects)
        self.level = outline.algebra().polys.level  # How many of the loops around an expression can change it.
        self._restrict = {param.symbol for param in outline.kernel.params if param.restrict}

    @cached_property
    def resolver(self) -> Resolver:
        return Resolver.of_kernel(self.outline.kernel)

    def __iter__(self) -> Iterator[Dependence]:
        """For each pair of accesses, one for each combination of signs in the loop that carries it and the next two.

        The distances in loops further in may have both signs, or else the list would triple with each loop.
        """
        places = self._acting(self.outline.places)
        for source, sink in itertools.product(places, places):
            for kind, pair in self._pairs(source, sink):
                for signs in pair.directions((), _SIGNED):
                    if (distances := pair.tightened(signs)) is not None:
                        yield Dependence(source.stmt, sink.stmt, kind, pair.buffers, distances)

    def find(
        self, sources: Sequence[Place], sinks: Sequence[Place], distances: Sequence[Range], only: str | None = None
    ) -> Dependence | None:
        """One that leads from a source to a sink, or from and to statements inside those, or else None.

        `distances` is for the outermost loops around both, and each holds numbers of one sign. The rest are free.
        With `only`, it looks for dependences of that kind.
        """
        for source, sink in itertools.product(self._acting(self.inside(sources)), self._acting(self.inside(sinks))):
            for kind, pair in self._pairs(source, sink):
                for signs in pair.directions(tuple(distances), FAR) if only in (None, kind) else ():
                    return Dependence(source.stmt, sink.stmt, kind, pair.buffers, pair.tightened(signs) or signs)
        return None

    def inside(self, places: Sequence[Place]) -> list[Place]:
        return [inner for place in places for inner in self.outline.places[place.at : place.end + 1]]

    def _effects(self, place: Place) -> Effects:
        stmt, (reads, writes, is_opaque, is_barrier) = place.stmt, effects(place.stmt)
        if isinstance(stmt, Send) and stmt.message.type:
            is_opaque = stmt.message.op in ATOMICS
            reads = reads[:-1] if stmt.message.op == "prefetch" else reads  # Only its address is read.
        reads, writes = (
            [each for each in side if self.whole(each.buffer) not in self._without] for side in (reads, writes)
        )
        return Effects(reads, writes, is_opaque, is_barrier)

    def _acting(self, places: Sequence[Place]) -> list[Place]:
        return [place for place in places if any(self.effects(place))]

    def _pairs(self, source: Place, sink: Place) -> Iterator[tuple[str, _Pair]]:
        first, second = self.effects(source), self.effects(sink)
        for kind, earlier, later in (
            ("flow", first.writes, second.reads),
            ("anti", first.reads, second.writes),
            ("output", first.writes, second.writes),
        ):
            for a in dict.fromkeys(earlier):
                for b in dict.fromkeys(later):
                    if self._may_alias(a.buffer, b.buffer):
                        yield kind, _AccessPair(self, _Touch(source, a), _Touch(sink, b))
        if self._orders(source, second, before=True) or self._orders(sink, first, before=False):
            yield "order", _Pair(self, source, sink)

    def _orders(self, place: Place, other: Effects, before: bool) -> bool:
        """Whether a barrier or a call must stay before, or after, a statement with these effects."""
        own = self.effects(place)
        if not own.is_opaque:
            return False
        if other.is_opaque or any(access.buffer.space is not Space.REGISTER for access in other.writes):
            return True
        if not own.is_barrier:
            return False
        # Other threads run this code too. A read waits only for writes that they can reach before the barrier.
        last = place.loops[0].end if place.block.level else place.at
        written = [buffer for buffer, at in self._first_writes.items() if at <= last or not before]
        return any(self._may_alias(access.buffer, buffer) for access in other.reads for buffer in written)

    @cached_property
    def _first_writes(self) -> dict[Buffer, int]:
        writes = ((buffer, place.at) for place in reversed(self.outline.places) for buffer in place.stmt.writes)
        return {buffer: at for buffer, at in writes if buffer.space is not Space.REGISTER}

    def views(self, buffer: Buffer) -> list[View]:
        """Those that lead from a buffer to the parameter or alloc of which it is a part."""
        found = []
        while not buffer.size and isinstance(view := self.resolver.definitions.get(buffer), View):
            found.append(view)
            buffer = view.parent
        return found

    def whole(self, buffer: Buffer) -> Buffer:
        return views[-1].parent if (views := self.views(buffer)) else buffer

    def _may_alias(self, a: Buffer, b: Buffer) -> bool:
        if not may_alias(a, b):
            return False
        a, b = self.whole(a), self.whole(b)
        return a is b or (may_alias(a, b) and self._restrict.isdisjoint((a, b)))


def dependences(kernel: Kernel) -> list[Dependence]:
    """All that a kernel may have, in the order of their sources. Masks and guards are taken to hold."""
    return list(Dependences(kernel))


def loop_operands(resolver: Resolver, loop: For) -> list[Sum | None]:
    """Its start, bound and step. One that reads memory is None."""
    return [resolver.value(cast(loop.var.type, operand)) for operand in loop.exprs]


class _Pair:
    """Two statements that conflict whenever both run."""

    buffers: tuple[Buffer, ...] = ()

    def __init__(self, owner: Dependences, source: Place, sink: Place) -> None:
        self.loops = [a for a, b in zip(source.loops, sink.loops) if a is b]
        # The condition of a while is also evaluated after its body.
        self._in_order = source.at < sink.at or (isinstance(sink.stmt, While) and sink.at < source.at <= sink.end)
        ranges = owner.outline.ranges
        self._farthest = [ranges.trips(p.stmt).hi - 1 if isinstance(p.stmt, For) else FAR for p in self.loops]

    def meets(self, distances: Distances) -> bool:
        return True

    def directions(self, given: Distances, signed: int) -> Iterator[Distances]:
        """Each way to go on from the given distances at which the source runs first and may meet the sink.

        Only `signed` loops, from the first whose distance is not 0, are split by sign.
        """
        clipped = [each.clipped(-farthest, farthest) for each, farthest in zip(given, self._farthest)]
        distances = tuple(each for each in clipped if each)
        carried = distances[_leading_zeros(distances) :]
        if None in clipped or (carried and carried[0].lo < 0) or not self.meets(distances):
            return
        if len(distances) < len(self.loops):
            for sign in (SAME, LATER, EARLIER) if len(carried) < signed else (_ANY,):
                yield from self.directions((*distances, sign), signed)
        elif carried or self._in_order:
            yield distances

    def tightened(self, distances: Distances) -> Distances | None:
        """Without the distances at the ends of each range that the tests rule out. None if that leaves none."""
        for at, whole in enumerate(distances):
            parts = filter(None, (whole.clipped(sign.lo, sign.hi) for sign in (SAME, LATER, EARLIER)))
            cases = [_replaced(distances, at, part) for part in parts]
            if not (left := [self._trimmed(case, at) for case in cases if len(cases) == 1 or self.meets(case)]):
                return None
            distances = _replaced(distances, at, reduce(Range.joined, left))
        return distances

    def _trimmed(self, distances: Distances, at: int) -> Range:
        """One of the ranges, whose distances have one sign, without the ends that the tests rule out."""
        sign = -1 if distances[at].lo < 0 else 1
        nearest, farthest, _ = distances[at].scaled(sign)

        def meets(first: int, last: int) -> bool:
            return self.meets(_replaced(distances, at, spaced(first, last).scaled(sign)))

        if nearest < farthest and not meets(nearest, nearest):
            near = range(nearest, min(nearest + _EXACT, farthest))
            nearest += bisect_left(near, True, key=lambda last: meets(nearest, last))
        near = range(nearest, min(nearest + _EXACT, farthest))
        if near and not meets(near[-1] + 1, farthest):
            farthest = nearest + bisect_left(near, True, key=lambda last: not meets(last + 1, farthest))
        return spaced(nearest, farthest).scaled(sign)


def _replaced(distances: Distances, at: int, new: Range) -> Distances:
    return *distances[:at], new, *distances[at + 1 :]


def _leading_zeros(distances: Distances) -> int:
    return next((at for at, each in enumerate(distances) if each != SAME), len(distances))


def _sign(distance: Range) -> int | None:
    return 1 if distance.lo > 0 else -1 if distance.hi < 0 else 0 if distance == SAME else None


class _Steps(NamedTuple):
    """A counter is `init + stride * x`, where `x` goes from 0 in steps of `unit`, up to `last` if that is known."""

    init: Sum
    stride: Sum
    unit: int
    last: Sum | None


class _Gap(NamedTuple):
    """The sink's address less the source's, for distances of given signs."""

    value: Sum
    limits: list[Limits]  # Of its unknowns, from the innermost loop out.
    apart: dict[int, tuple[Limits, int]]  # For a loop, the unknown that is its distance times a unit, and that unit.


class _AccessPair(_Pair):
    def __init__(self, owner: Dependences, source: _Touch, sink: _Touch) -> None:
        super().__init__(owner, source.place, sink.place)
        self._owner, self._touches, self.buffers = owner, (source, sink), (source.access.buffer, sink.access.buffer)
        self._resolver, self._polys = owner.resolver, owner.resolver.polys
        self._window = 1 - sink.access.size, source.access.size - 1  # Of the sink's address less the source's.
        self._modulus = 0  # The addresses equal their sums, or else do so modulo this.
        first, second = map(owner.whole, self.buffers)
        self._addresses = [self._address(touch.access) if first is second else None for touch in self._touches]
        self._is_compound = any(each and len(each.poly.terms) > 1 for each in self._addresses)
        self._gap, self._may_meet = cache(self._compute_gap), cache(self._test)

    @cached_property
    def _relevant(self) -> dict[Place, For]:
        """The loops whose counters are in an address, or in the bounds of another such loop."""
        named = {atom for address in self._addresses if address for atom in atoms_of(address)}
        found = {}
        for place in (place for touch in self._touches for place in reversed(touch.place.loops)):
            if isinstance(loop := place.stmt, For) and loop.var in named:
                found[place] = loop
                named.update(var for operand in loop.exprs for var in free_vars(self._resolver.resolved(operand)))
        return found

    def _address(self, access: Access) -> Sum | None:
        if access.offset is None or (address := self._resolver.wrapping(access.offset)) is None:
            return None
        if not (address.range.fits(access.offset.type) and address.range.fits(s64)):
            self._modulus = gcd(self._modulus, 1 << access.offset.type.bits)
        for view in self._owner.views(access.buffer):
            if (start := self._resolver.value(view.offset)) is None:
                return None
            address = self._polys.add(address, self._polys.scale(start, (view.buffer.elem or u8).size))
        return address

    def meets(self, distances: Distances, cases: int = _CASES) -> bool:
        shared = _leading_zeros(distances)
        if shared < len(distances) and self._is_private(shared):
            return False
        relevant = tuple([each if loop in self._relevant else _ANY for each, loop in zip(distances, self.loops)])
        if not self._may_meet(relevant, shared):
            return False
        at = next((at for at, each in enumerate(relevant) if each.lo < each.hi and _sign(each)), None)
        if at is None or not cases or None in self._addresses or not self._is_compound:
            return True
        lo, hi, _ = distances[at]
        parts = (point(lo), spaced(lo + 1, hi)) if lo > 0 else (point(hi), spaced(lo, hi - 1))
        return any(self.meets(_replaced(distances, at, part), cases - 1) for part in parts)

    def _is_private(self, level: int) -> bool:
        """Whether each trip of that loop has the bytes to itself: by a new alloc, or by the promise `parallel`."""
        buffer, loop = self.buffers[0], self.loops[level]
        if buffer.space is Space.REGISTER:
            return self._owner.level(buffer) > level
        group = loop.block.owner
        return buffer.space is Space.GLOBAL and group is not None and parallel_loop(group.stmt) is loop.stmt

    def _test(self, distances: Distances, shared: int) -> bool:
        signs = tuple(map(_sign, distances))
        if (found := self._gap(signs, shared)) is None:
            return True
        (gap, limits, apart), (lo, hi), polys = found, self._window, self._polys
        narrowed, tighter = dict[Expr, Sum](), dict[Expr, Limits]()
        for at, (own, unit) in apart.items():
            trips = distances[at].scaled(signs[at] or 0)
            values = trips.scaled(unit)
            narrowed[own.atom] = _unknown(self._resolver, values)
            last = own.hi if trips.hi >= self._farthest[at] and trips.lo < trips.hi else polys.constant(values.hi)
            tighter[own.atom] = Limits(own.atom, polys.constant(values.lo), last)
        values, modulus = (polys.replaced(gap, narrowed) or gap).range, self._modulus
        if modulus and (values.lo <= hi - modulus or values.hi >= lo + modulus):
            return lo + (values.lo - lo) % gcd(values.step, modulus) <= hi
        if values.clipped(lo, hi) is None:
            return False
        limits = [tighter.get(each.atom, each) for each in limits]
        if lower_bound(polys, gap, limits).range.lo > hi:
            return False
        return -lower_bound(polys, polys.scale(gap, -1), limits).range.lo >= lo

    def _compute_gap(self, signs: tuple[int | None, ...], shared: int) -> _Gap | None:
        """The two runs agree in all that the first `shared` loops define. For the rest each has its own unknowns."""
        if self._addresses[0] is None or self._addresses[1] is None:
            return None
        runs, limits = [_Run(self._owner, shared) for _ in self._touches], list[Limits]()
        apart: dict[int, tuple[Limits, int]] = {}
        for at, sign in list(enumerate(signs))[shared:]:
            if (loop := self._relevant.get(self.loops[at])) is None:
                continue
            if sign is None:
                for run in runs:
                    run.count_any(loop, limits)
                continue
            earlier, later = runs if sign >= 0 else runs[::-1]
            first, second, farthest = earlier.steps(loop), later.steps(loop), self._farthest[at]
            if first and second:
                gone = earlier.count(loop, first, self._polys.constant(0), spaced(0, farthest), limits)
                known = len(limits)
                later.count(loop, second, gone, spaced(1, farthest) if sign else SAME, limits)
                if limits[known:]:
                    apart[at] = limits[-1], second.unit
        for run, touch in zip(runs, self._touches):
            for place in touch.place.loops[len(signs) :]:
                if place in self._relevant:
                    run.count_any(self._relevant[place], limits)
        source, sink = runs[0].value(self._addresses[0]), runs[1].value(self._addresses[1])
        return source and sink and _Gap(self._polys.subtract(sink, source), limits[::-1], apart)


def _unknown(resolver: Resolver, values: Range) -> Sum:
    if values.lo == values.hi:
        return resolver.polys.constant(values.lo)
    var = Var("unknown", s64)
    resolver.ranges.assume(var, values)
    return resolver.polys.atom(var)


class _Run:
    """One run of a statement, for one lane. It has an unknown for each atom in which another run may differ."""

    def __init__(self, owner: Dependences, shared: int) -> None:
        self._level, self._resolver, self._polys = owner.level, owner.resolver, owner.resolver.polys
        self._ranges, self._shared = owner.outline.ranges, shared
        self._own: dict[Expr, Sum] = {}

    def value(self, value: Sum | None) -> Sum | None:
        if value is None:
            return None
        for atom in atoms_of(value):
            if atom not in self._own and (atom.type.lanes > 1 or self._level(atom) > self._shared):
                self._own[atom] = _unknown(self._resolver, self._polys.atom(atom).range)
        polys = self._polys
        lanes = _unknown(self._resolver, Sum(polys.of_terms((), value.poly.ramp), value.const).range)
        scalar = polys.replaced(Sum(polys.of_terms(value.poly.terms)), self._own)
        return scalar and polys.add(scalar, lanes)

    def steps(self, loop: For) -> _Steps | None:
        init, bound, step = loop_operands(self._resolver, loop)
        if bound and init and not bound.const and isinstance(end := bound.poly.atom, Binary) and end.op is Op.MIN:
            # A tile ends at `min(start + 8, n)`. The range of its trips has the first limit, so take the other.
            sides = (self._resolver.value(cast(end.type, side)) for side in end.children)
            bound = next((side for side in sides if side and side.poly is not init.poly), bound)
        init, bound, step = map(self.value, (init, bound, step))
        if init is None or step is None:
            return None
        if not step.is_const or step.const < 1:
            return _Steps(init, step, 1, None)
        length = bound and self._polys.subtract(bound, init)
        last = length and last_step(length, step.const)
        return _Steps(init, self._polys.constant(1), step.const, last)

    def count_any(self, loop: For, limits: list[Limits]) -> None:
        """Say that the loop is on any of its trips."""
        if steps := self.steps(loop):
            most = max(self._ranges.trips(loop).hi - 1, 0)
            self.count(loop, steps, self._polys.constant(0), spaced(0, most), limits)

    def count(self, loop: For, steps: _Steps, start: Sum, trips: Range, limits: list[Limits]) -> Sum:
        """Say that the loop has gone that many trips beyond `start`, and return how far that is."""
        polys, more = self._polys, _unknown(self._resolver, trips.scaled(steps.unit))
        if (atom := more.poly.atom) is not None:
            last = polys.subtract(steps.last, start) if steps.last else polys.constant(more.range.hi)
            limits.append(Limits(atom, polys.constant(more.range.lo), last))
        gone = polys.add(start, more)
        if (moved := polys.multiply(steps.stride, gone)) is not None:
            self._own[loop.var] = polys.add(steps.init, moved)
        return gone
