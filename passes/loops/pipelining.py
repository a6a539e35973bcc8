"""pipeline-loop: starts the loads of later trips early, each into a buffer of its own.

    for i in 0..n {             if (0 < n) { x_0 = load(0) }
      x = load(i)               for i in 0..end step 2 {
      use(x)                      x_1 = load(i + 1)   use(x_0)
    }                             x_0 = load(i + 2)   use(x_1)
                                }
                                for i in end..n step 2 { the same, with a guard for each trip }

The producers are the statements of the body that read global memory, with all that feeds them; with
`buffers="slm"`, also those that fill SLM. They run `stages - 1` trips ahead of the rest, the consumers. The loop is
unrolled by `stages`, so that no register is copied or indexed. It refuses if a producer would overtake a consumer
on which it depends.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from jitir.algebra.polynomials import constant_vector
from jitir.analysis.dependences import SAME, Dependences
from jitir.analysis.effects import Access, effects
from jitir.analysis.extremes import atoms_of
from jitir.analysis.outline import Outline, Place
from jitir.errors import UsageError
from jitir.ir.expr import Buffer, Expr, Load, Space, buffer_of
from jitir.ir.message import lanes_message
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, Call, For, Let, Send, Seq, Stmt, Store, View, While
from jitir.ir.visitor import Mutator
from jitir.ir.walk import free_vars
from jitir.passes.declining import Declined
from jitir.passes.loops.counting import Counting, require_copyable
from jitir.passes.loops.request import Conflict, Replacer, Request, directed, require_count
from jitir.passes.unrolling import constant_trips
from jitir.values.intervals import spaced

_MOST_STAGES, _FARTHEST = 16, 64
_SPACES = {"registers": {Space.REGISTER}, "slm": {Space.REGISTER, Space.SLM}}


@directed("pipeline-loop", "results", stages=int, buffers=str, prefetch=int)
def pipeline_loop(request: Request, stages: int = 2, buffers: str = "registers", prefetch: int = 0) -> list[Stmt]:
    """Load `stages` - 1 trips ahead into `buffers`, registers or slm, and `prefetch` trips before that."""
    require_count("stages", stages, 1, _MOST_STAGES)
    require_count("prefetch", prefetch, 0, _FARTHEST)
    if buffers not in _SPACES:
        raise UsageError(f"buffers must be {' or '.join(_SPACES)}, got {buffers!r}")
    if stages == 1 and not prefetch:
        return [request.loop]
    (separated, written), ahead = _with_loads_apart(request), stages - 1
    split = _Stages(separated, _SPACES[buffers])
    try:
        copies = split.multiplied(stages) if ahead else [{}]
    except Conflict as conflict:
        source, sink = (written.get(id(stmt), stmt) for stmt in conflict.dependence[:2])
        raise Conflict(conflict.dependence._replace(source=source, sink=sink)) from None
    producers, consumers = (
        (split.part(split.producers), split.part(split.consumers)) if ahead else (Seq(), request.loop.body)
    )
    hints = split.prefetches() if prefetch else Seq()
    counting = Counting(request.outline, request.loop, 2 * stages + prefetch)

    def trip_of(part: Stmt, start: Expr, trip: int, is_sure: bool = False) -> list[Stmt]:
        """A part of the body, that many trips after `start`. Unless it is sure to run, it gets a guard."""
        counter = counting.after(start, trip)
        stmts = [counting.trip(counter, part, copies[trip % stages])]
        return stmts if is_sure else counting.guarded(counter < counting.bound, stmts)

    def rounds(init: Expr, bound: Expr, is_steady: bool) -> list[Stmt]:
        loop, body = counting.header(init, bound, counting.steps(stages)), list[Stmt]()
        for trip in range(stages):
            early = trip_of(hints, loop.var, trip + ahead + prefetch, is_steady)
            early += trip_of(producers, loop.var, trip + ahead, is_steady)
            body += [*early, *trip_of(consumers, loop.var, trip, is_steady or not trip)]
        return [loop.with_blocks([Seq(body)])] if request.outline.ranges.trips(loop).hi else []

    prologue = [stmt for trip in range(ahead) for stmt in trip_of(producers, counting.init, trip)]
    prologue += [stmt for trip in range(prefetch) for stmt in trip_of(hints, counting.init, ahead + trip)]
    if ahead and (barrier := split.idle_barrier()):
        prologue += trip_of(barrier.stmt, counting.init, 0)
        consumers = split.part(split.consumers[1:])
    end = counting.end_of_rounds(stages, spare=ahead + prefetch)
    loops = [*rounds(counting.init, end, is_steady=True), *rounds(end, counting.bound, is_steady=False)]
    request.others = {p: [] for p in request.outline.places[: request.place.at] if p.stmt.binds in split.staged}
    allocs = [Alloc(buffer_of(copy[buffer]), **request.loop.origin) for buffer in split.staged for copy in copies]
    return [*counting.lets, *allocs, *prologue, *loops]


class _LoadSeparator(Mutator):
    """Gives each load from global memory a statement of its own, which can then be a producer."""

    def __init__(self, stmt: Stmt) -> None:
        self._stmt, self.stmts = stmt, list[Stmt]()

    def visit_load(self, load: Load) -> Expr:
        if load.buffer.space is not Space.GLOBAL:
            return self.generic_visit(load)
        data, origin = Buffer(f"{load.buffer.name}_data", load.type.size), self._stmt.origin
        self.stmts += [Alloc(data, **origin), Store(data, 0, load, **origin)]
        return Load(load.type, data)


def _with_loads_apart(request: Request) -> tuple[Request, dict[int, Stmt]]:
    """Also returns, by the `id` of each new statement, the one that the user wrote."""
    body, written = list[Stmt](), dict[int, Stmt]()
    for stmt in request.loop.body.stmts:
        separator = _LoadSeparator(stmt)
        new = stmt if isinstance(stmt, While) else stmt.with_exprs([separator.mutate(e) for e in stmt.exprs])
        body += [*separator.stmts, new]
        written |= {id(each): stmt for each in (*separator.stmts, new)}
    loop = request.loop.with_blocks([Seq(body)])
    outline = Outline(Replacer(request.outline, {request.place: [loop]}, stays_parallel=True).run())
    return Request(outline, outline.places[request.place.at]), written


class _Stages:
    """Sorts the statements of a loop's body into producers and consumers. Definitions go with each that uses them."""

    def __init__(self, request: Request, spaces: set[Space]) -> None:
        self._request, self._analysis, self.loop = request, request.dependences, request.loop
        self._body = request.place.blocks[0].places
        self._definitions = {p.stmt.binds: p for p in self._body if isinstance(p.stmt, Let | View | Alloc)}
        self._work = [place for place in self._body if place.stmt.binds not in self._definitions]
        self._writers: dict[Buffer, list[Place]] = {}
        for place in self._work:
            for buffer in self._buffers([place], writes=True):
                self._writers.setdefault(buffer, []).append(place)
        self._loads = [place for place in self._work if self._only_fills(place, spaces, Space.GLOBAL)]
        if not self._loads:
            raise Declined(
                "no statement of its body only loads from global memory, with one of jitir's own sends or loads"
            )
        fills = [place for place in self._work if Space.SLM in spaces and self._fills_slm(place)]
        if Space.SLM in spaces and not fills:
            raise Declined("its body does not store to SLM before a barrier")
        early = self._with_sources(self._loads + fills)
        self.producers = [place for place in self._work if place in early]
        self.consumers = [place for place in self._work if place not in early]
        self.staged: list[Buffer] = []

    def _accesses(self, places: Sequence[Place], writes: bool) -> list[tuple[Place, Access]]:
        found = ((place, self._analysis.effects(place)) for place in self._analysis.inside(places))
        return [(place, each) for place, own in found for each in (own.writes if writes else own.reads)]

    def _buffers(self, places: Sequence[Place], writes: bool) -> list[Buffer]:
        """Those that the statements read or write, but for their own."""
        own = {place.stmt.binds for place in self._analysis.inside(places) if isinstance(place.stmt, Alloc)}
        found = dict.fromkeys(self._analysis.whole(access.buffer) for _, access in self._accesses(places, writes))
        return [buffer for buffer in found if buffer not in own]

    def _only_fills(self, place: Place, spaces: set[Space], source: Space | None = None) -> bool:
        """Whether it only writes to those spaces, and does not accumulate."""
        reads, writes = self._buffers([place], writes=False), self._buffers([place], writes=True)
        if any(self._analysis.effects(inner).is_opaque for inner in self._analysis.inside([place])):
            return False
        is_source = source is None or any(buffer.space is source for buffer in reads)
        return is_source and bool(writes) and all(each.space in spaces and each not in reads for each in writes)

    def _fills_slm(self, place: Place) -> bool:
        is_early = not any(self._analysis.effects(other).is_barrier for other in self._work if other.at < place.at)
        to_slm = any(buffer.space is Space.SLM for buffer in self._buffers([place], writes=True))
        return is_early and to_slm and self._only_fills(place, _SPACES["slm"])

    def _with_definitions(self, places: Iterable[Place]) -> list[Place]:
        found = list(places)
        seen = set(found)
        for place in found:
            new = {self._definitions[each] for each in free_vars(place.stmt) if each in self._definitions} - seen
            found += new
            seen |= new
        return sorted(found, key=lambda place: place.at)

    def _with_sources(self, places: list[Place]) -> list[Place]:
        """With their definitions, and the statements that write the registers which they read."""
        while True:
            places = self._with_definitions(places)
            reads = [each for place in places for each in self._buffers([place], writes=False)]
            writers = {p for each in reads if each.space is Space.REGISTER for p in self._writers.get(each, ())}
            if writers <= set(places):
                return places
            places = list(writers.union(places))

    def part(self, places: Iterable[Place]) -> Seq:
        stmts = (place.stmt for place in self._with_definitions(places))
        return Seq(stmt for stmt in stmts if stmt.binds not in self.staged)

    def multiplied(self, stages: int) -> list[dict[Expr, Expr]]:
        """For each stage, its copies of the buffers that producers and consumers share. Checks that this is legal."""
        if not self.consumers:
            raise Declined("its body has nothing that the loads could overlap with")
        # A let that both use is evaluated twice, so it counts on both sides.
        early, late = self._with_definitions(self.producers), self._with_definitions(self.consumers)
        used = {symbol for place in late for symbol in free_vars(place.stmt)}
        for buffer in dict.fromkeys(symbol for place in early for symbol in free_vars(place.stmt) if symbol in used):
            if isinstance(buffer, Buffer) and buffer.size:
                self.staged += [buffer] * (buffer in self._definitions or self._is_refilled(buffer, early, late))
        require_copyable(self.part(self._body))
        self._request.forbid(late, early, SAME)
        self._request.dependences = Dependences(self._request.outline, without=self.staged)
        self._request.forbid(late, early, spaced(1, stages - 1))
        return [{buffer: buffer.twin() for buffer in self.staged} for _ in range(stages)]

    def _is_refilled(self, buffer: Buffer, early: list[Place], late: list[Place]) -> bool:
        """Whether a buffer from outside carries nothing from trip to trip, since each writes the same bytes of it."""
        outline, loop = self._request.outline, self._request.place
        outside = outline.places[: loop.at + 1] + outline.places[loop.end + 1 :]
        if buffer in postorder([expr for place in outside for expr in place.exprs]):
            return False
        if buffer in self._buffers(early, writes=False) or buffer in self._buffers(late, writes=True):
            return False
        has_barrier = any(self._analysis.effects(place).is_barrier for place in self._work)
        if buffer.space is Space.SLM and outline.kernel.threads != (1, 1, 1) and not has_barrier:
            return False
        writes = [
            (p, each) for p, each in self._accesses(early, writes=True) if self._analysis.whole(each.buffer) is buffer
        ]
        return bool(writes) and all(each.buffer is buffer and self._is_steady(p, each) for p, each in writes)

    def _is_steady(self, place: Place, write: Access) -> bool:
        """Whether it writes the same bytes on every trip, for as long as its buffer exists."""
        around = [
            block.owner.stmt for block in place.block.path if block.owner and block.owner.at > self._request.place.at
        ]
        counters = [stmt.var for stmt in around if isinstance(stmt, For) and constant_trips(stmt)]
        offset = None if write.offset is None else self._analysis.resolver.wrapping(write.offset)
        if not write.certain or offset is None or len(counters) < len(around):
            return False
        level = self._analysis.level
        return all(
            each in counters or level(each) <= level(write.buffer)
            for atom in atoms_of(offset)
            for each in free_vars(atom)
        )

    def idle_barrier(self) -> Place | None:
        """One between the stores to SLM and their use. Once they are a trip apart, the last barrier does its job."""
        first, last = self.consumers[0], self.consumers[-1]
        are_plain = all(isinstance(place.stmt, Call) and place.stmt.name == "barrier" for place in (first, last))
        loads_before = any(
            p.at < first.at and self._analysis.effects(p).reads for p in self._with_definitions(self.consumers)
        )
        has_slm = any(buffer.space is Space.SLM for buffer in self.staged)
        return first if has_slm and are_plain and first is not last and not loads_before else None

    def prefetches(self) -> Seq:
        """A prefetch for each load whose address a trip works out from its counter alone."""
        hints: dict[Place, Stmt] = {}
        for place in self._loads:
            if (hint := _prefetch_for(place.stmt)) is None:
                continue
            operands = [self._definitions[each] for each in free_vars(hint) if each in self._definitions]
            reads = [access.buffer for access in effects(hint).reads[:-1]]
            sources = self._with_sources(operands + [p for buffer in reads for p in self._writers.get(buffer, ())])
            touched = reads + self._buffers(sources, writes=False) + self._buffers(sources, writes=True)
            is_local = all(
                b.space is Space.REGISTER and (b in self._definitions or b not in self._writers) for b in touched
            )
            if is_local and not any(self._analysis.effects(p).is_opaque for p in self._analysis.inside(sources)):
                hints |= {source: source.stmt for source in sources} | {place: hint}
        if not hints:
            raise Declined("it has no load whose address could be worked out ahead")
        return Seq(hints[place] for place in self._body if place in hints)


def _prefetch_for(stmt: Stmt) -> Send | None:
    if isinstance(stmt, Send) and stmt.message.type:
        return attrs.evolve(stmt, message=lanes_message("prefetch", stmt.message.type), data=None)
    if not isinstance(stmt, Store) or not isinstance(load := stmt.value, Load) or load.type.bits < 8:
        return None
    lanes = constant_vector(lane * load.stride for lane in range(load.type.lanes))
    offsets = load.offset + lanes if load.type.lanes > 1 else load.offset
    message = lanes_message("prefetch", load.type)
    return Send(message, load.buffer, offsets, **stmt.origin) if load.buffer.space is Space.GLOBAL else None
