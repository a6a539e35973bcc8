"""Puts each send's header in place, and carries what the kept headers hold through loops and branches."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from jitir.algebra.canonical import Algebra
from jitir.algebra.conditions import Mask
from jitir.algebra.polynomials import Poly, Sum
from jitir.analysis.nesting import AllocNesting
from jitir.analysis.outline import Block, Outline, Place, common_block
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.expr import Buffer, Expr, Header, Ptr, Var
from jitir.ir.headers import with_stored_header
from jitir.ir.make import broadcast
from jitir.ir.stmt import Alloc, For, If, Loop, Send, Seq, Stmt, Store
from jitir.ir.types import Type, s32
from jitir.passes.headers.kept import KeptHeader, Update, header_bytes
from jitir.passes.headers.pairs import Pair, Pattern
from jitir.passes.headers.requests import Field, Request
from jitir.passes.headers.stalls import InFlight
from jitir.passes.headers.stores import HeaderBuffer, HeaderStores, Point, Storage, Values

_NEW_HEADER = "h"


class _Counter(NamedTuple):
    """A loop's counter. `step` is 0 if no address can be stepped along with it."""

    var: Var
    first: Sum
    step: int = 0
    last: Sum | None = None  # Its value on the last trip, if the number of trips is constant.


class Layout(NamedTuple):
    """The headers that were chosen."""

    names: dict[KeptHeader, str]
    pairs: list[Pair]
    patterns: list[Pattern]
    in_flight: InFlight
    recycles: bool  # There are registers to use a header of one send again for a later one.
    outliving: dict[Request, int]  # Up to which statement the header that a send starts stays, for others to copy.


def _before(place: Place) -> Point:
    return Point(place.at, place.block.path[-1], place, place.stmt)


class HeaderWriter(ScopedMutator):
    """It plans all stores first, since a buffer's alloc can be placed only when its last use is known."""

    shares_answers = True

    def __init__(
        self,
        outline: Outline,
        algebra: Algebra,
        requests: dict[Place, Request],
        layout: Layout,
        fresh: Callable[[str], str],
        nesting: AllocNesting,
        carry: bool,
    ) -> None:
        super().__init__(outline)
        self.algebra, self.requests, self.fresh, self.carry = algebra, requests, fresh, carry
        self._stores, self._outliving = HeaderStores(algebra), layout.outliving
        self._in_flight, self._recycles = layout.in_flight, layout.recycles
        self._used: dict[object, deque[tuple[HeaderBuffer, list[Request]]]] = defaultdict(deque)
        self._shared: list[Storage] = []
        self._buffers = self._lay_out(layout)
        self._patterns = {pattern: self._pattern(pattern) for pattern in layout.patterns if pattern}
        self._joint = {a.send: b.send for pair in layout.pairs for a, b in pair.joint}
        self._updates = {update.send: (each, update) for each in layout.names for update in each.updates}
        self._planned: dict[Place, list[Stmt]] = {}  # The stores before a statement.
        self._addresses: dict[Place, Expr] = {}
        self._counters: dict[Block, _Counter] = {}
        self._inside: dict[Block, dict[HeaderBuffer, list[Update]]] = {}
        for each, update in sorted(self._updates.values(), key=lambda pair: pair[1].send.at):
            for block in () if update.apart else update.send.path[1:]:
                self._inside.setdefault(block, {}).setdefault(self._buffers[each], []).append(update)
        self._plan(outline.root)
        self._allocate(nesting)
        for place, stores in self._planned.items():
            self.insert_before(place, *stores)

    def visits(self, place: Place) -> bool:
        return place in self.requests

    def visit_send(self, send: Send) -> Stmt:
        if self.place in self._addresses:
            return send.with_exprs([send.memory, self._addresses[self.place], *self.place.exprs[2:]])
        return Seq(with_stored_header(send, send.address)) if isinstance(send.address, Header) else send

    def _storage(self, name: str, size: int, shared: bool = True) -> Storage:
        storage = Storage(Buffer(self.fresh(name), header_bytes(size, self.algebra.costs.target)))
        self._shared += [storage] * shared
        return storage

    def _lay_out(self, layout: Layout) -> dict[KeptHeader, HeaderBuffer]:
        grf_bytes, found = self.algebra.costs.target.grf_bytes, {}
        for pair in layout.pairs:
            storage = self._storage(layout.names[pair.first], 2 * grf_bytes)
            for start, each in ((0, pair.first), (grf_bytes, pair.second)):
                found[each] = HeaderBuffer(storage, each.fields, each.end, start=start)
                found[each].is_paired = True
            self._stores.fill([found[pair.first], found[pair.second]], pair.first.updates[0].values)
        for each, name in layout.names.items():
            if each not in found:
                found[each] = HeaderBuffer(self._storage(name, each.size), each.fields, each.end, each.wide)
            found[each].end = max(each.end, layout.outliving.get(each.updates[0].send, 0))
            guards = {self._guard_of(update.send.block) for update in each.updates}
            found[each].guard = guards.pop() if len(guards) == 1 and not found[each].is_paired else None
        return found

    def _guard_of(self, block: Block) -> Mask | None:
        """The condition of an arm, if it is the same wherever in the kernel it is tested."""
        owner = block.owner
        if owner is None or not isinstance(owner.stmt, If) or block is not owner.blocks[0]:
            return None
        mask = self.algebra.lift(owner.stmt.cond)
        is_fixed = isinstance(mask, Mask) and not any(cond.poly.level or cond.poly.anchored for cond in mask)
        return mask if is_fixed else None

    def _is_own_guard(self, header: HeaderBuffer, arm: Block) -> bool:
        """Such a guard holds for all of a header's sends or for none, so its stores are planned as if it held."""
        return header.guard is not None and header.guard == self._guard_of(arm)

    def _pattern(self, pattern: Pattern) -> Storage:
        storage = self._storage("pattern", 2 * self.algebra.costs.target.grf_bytes)
        storage.fill, storage.constants = broadcast(0, storage.buffer.size // s32.size), pattern
        return storage

    def _allocate(self, nesting: AllocNesting) -> None:
        """Of the buffers that open at one place, the one that is needed longest opens first."""
        spans = []
        for storage in self._shared:
            if storage.uses:
                block = common_block(*storage.uses)
                first, last = (place.within(block) for place in storage.uses)
                spans.append((nesting.opening(first, last), last.end, storage))
        for place, _, storage in sorted(spans, key=lambda span: -span[1]):
            buffer, origin = storage.buffer, place.stmt.origin
            fill = [] if storage.fill is None else [Store(buffer, 0, storage.fill, **origin)]
            constants = [Store(buffer, offset, number, **origin) for offset, number in storage.constants]
            self.insert_before(place, Alloc(buffer, tags=place.stmt.tags), *fill, *constants)

    def _plan(self, block: Block) -> None:
        for place in block.places:
            if request := self.requests.get(place):
                self._send(request)
            elif isinstance(place.stmt, Loop):
                self._loop(place, place.blocks[0])
            elif len(place.blocks) > 1:
                self._branch(place)
            elif place.blocks:
                self._plan(place.blocks[0])

    def _set(self, header: HeaderBuffer, values: Values, place: Place) -> None:
        self._planned.setdefault(place, []).extend(self._stores.set(header, values, _before(place)))

    def _send(self, request: Request) -> None:
        place, send = request.place, request.send
        if request in self._updates:
            kept, update = self._updates[request]
            header = self._buffers[kept]
            if update.apart:
                header = self._brief(request, kept.fields, kept.size, list(update.readers), kept.wide)
            if request in self._joint:
                partner, later = self._updates[self._joint[request]]
                wanted: dict[HeaderBuffer, Values] = {header: update.values, self._buffers[partner]: later.values}
                self._planned.setdefault(place, []).extend(
                    self._stores.step_both(wanted, self._patterns, _before(place))
                )
            self._set(header, update.values, place)
            for reader, field in update.readers.items():
                if reader not in kept.copied:
                    buffer, offset = header.storage.use(reader.place), header.start + kept.fields[field].offset
                    self._addresses[reader.place] = Ptr(buffer, offset) if offset else buffer
        is_disabled = isinstance(send.address, Header) and request.mask == self.algebra.conditions.never
        if place not in self._addresses and request.fields and self._is_recycled(request, send.header_type.size):
            own = self._brief(request, request.fields, send.header_type.size, [request])
            self._set(own, request.values, place)
            self._addresses[place] = own.storage.use(place)
        if place not in self._addresses and (request.fields or is_disabled):
            end = self._outliving.get(request, place.at) if request not in self._updates else place.at
            storage = self._storage(_NEW_HEADER, send.header_type.size, shared=end > place.at)
            self._planned.setdefault(place, []).extend([Alloc(storage.buffer, tags=send.tags)] * (end == place.at))
            own = HeaderBuffer(storage, request.fields, end)
            self._set(own, request.values, place)
            self._addresses[place] = storage.use(place)
            if end == place.at:
                self._stores.assume(own, [None] * len(own.fields))

    def _is_recycled(self, request: Request, size: int) -> bool:
        """A new header of several registers may get those of a load that is under way, which meets the hazard."""
        return self._recycles and request.send.message.op == "load" and size > self.algebra.costs.target.grf_bytes

    def _brief(
        self, request: Request, fields: tuple[Field, ...], size: int, readers: list[Request], wide: Type | None = None
    ) -> HeaderBuffer:
        """A buffer for the header of a few sends. It may be one that earlier sends of the block are done with."""
        used = self._used[request.block, fields, *(value.poly for value in request.values)]
        is_free = used and used[0][0].end < request.at and set(used[0][1]).isdisjoint(self._in_flight[request])
        if is_free and self._is_recycled(request, size):
            header, _ = used.popleft()
        else:
            header = HeaderBuffer(self._storage(_NEW_HEADER, size), fields, 0, wide)
        header.end = max(reader.at for reader in readers)
        self._stores.assume(header, list(header.values))
        used.append((header, readers))
        return header

    def _loop(self, place: Place, body: Block) -> None:
        """Before the first trip, each header is set as if a trip had just ended. So every trip starts alike."""
        stores, counter, carriers = self._stores, self._counter(body), dict[Poly, HeaderBuffer]()
        exits: dict[HeaderBuffer, Values] = {
            header: [self._carried(header, updates, at, body, carriers) for at in range(len(header.fields))]
            for header, updates in self._inside.get(body, {}).items()
        }
        exits = {header: self._stepped_late(header, values, body) or values for header, values in exits.items()}
        for header, values in exits.items():
            self._set(header, self._at(values, counter, counter.first.shifted(-counter.step)), place)
        for header, values in exits.items():
            stores.assume(header, self._at(values, counter, self._previous(counter)))
        self._plan(body)
        for header, values in exits.items():
            self.append(body, *stores.set(header, values, Point(place.end, body, place, place.stmt)))
        for header, values in exits.items():
            invariant = [value if value and value.level < body.level else None for value in values]
            stores.assume(header, self._at(header.values, counter, counter.last) if counter.last else invariant)

    def _stepped_late(self, header: HeaderBuffer, values: Values, body: Block) -> Values | None:
        """The first values of the next trip, if it is cheaper to start with those and to step at the end of each."""
        counter, updates, polys = self._counter(body), self._inside[body][header], self.algebra.polys
        if any(header.values) or not all(values) or header.is_paired or not counter.step:
            return None
        if any(update.send.block is not body for update in updates) or len(updates[0].send.path) > 2:
            return None
        if any(send in update.readers for send in self._in_flight[body] for update in updates):
            return None
        late = self._at(updates[0].values, counter, polys.atom(counter.var).shifted(counter.step))
        starts = [self._at(each, counter, counter.first.shifted(-counter.step))[0] for each in (late, values)]
        if not all(late) or starts[0] is None or starts[1] is None:
            return None
        is_signed = starts[1].const < 0 <= starts[0].const and not self.algebra.costs.target.native_int64
        return late if is_signed or starts[0].const == 0 else None

    def _counter(self, body: Block) -> _Counter:
        if body not in self._counters:
            assert body.owner is not None
            loop, polys = body.owner.stmt, self.algebra.polys
            counter = _Counter(loop.var if isinstance(loop, For) else Var("trip"), polys.constant(0))
            if isinstance(loop, For):
                var, first, _, step, trips = self.algebra.induction(loop)
                if first and step and not first.poly.anchored:
                    counter = _Counter(var, first, step, first.shifted((trips - 1) * step) if trips else None)
            else:
                polys.define(counter.var, body.level, anchored=False)
            self._counters[body] = counter
        return self._counters[body]

    def _at(self, values: Values, counter: _Counter, index: Sum) -> Values:
        return [value and self.algebra.polys.substitute(value, counter.var, index) for value in values]

    def _previous(self, counter: _Counter) -> Sum:
        return self.algebra.polys.atom(counter.var).shifted(-counter.step)

    def _carried(
        self, header: HeaderBuffer, updates: list[Update], at: int, body: Block, carriers: dict[Poly, HeaderBuffer]
    ) -> Sum | None:
        """What a field holds at the end of each trip, if it pays to rely on that in the next."""
        counter, first = self._counter(body), updates[0].values[at]
        if first.poly.anchored or updates[-1].values[at].poly.anchored:
            return None
        if first.level < body.level and all(update.values[at] == first for update in updates):
            return first
        last = self._seen_from(body, header, updates[-1], at, on_last_trip=True)
        wanted = self._seen_from(body, header, updates[0], at, on_last_trip=False)
        if last is None or wanted is None or (last.level == body.level and not (counter.step and self.carry)):
            return None
        indices = self._previous(counter), counter.first.shifted(-counter.step)
        entry, start = (self._at([last], counter, index)[0] for index in indices)
        if entry is None or start is None:
            return None
        if entry == wanted:
            return last
        is_quick = len(first.poly.terms) <= 1 and header.fields[at].type is s32 and not header.wide
        is_quick &= not header.is_paired and not self.algebra.costs.header_hazard
        change = self.algebra.polys.subtract(wanted, entry).poly
        if is_quick or (change.number and change.level >= wanted.level):
            return None
        return last if carriers.setdefault(first.poly, header) is header or header.wide or header.is_paired else None

    def _seen_from(self, body: Block, header: HeaderBuffer, update: Update, at: int, on_last_trip: bool) -> Sum | None:
        """A field at an update, on the first or the last trip of each loop between that and `body`."""
        value: Sum | None = update.values[at]
        for inner in reversed(update.send.block.path[len(body.path) :]):
            counter = self._counter(inner) if inner.is_loop else None
            index = (counter.last if on_last_trip else counter.first) if counter and counter.step else None
            if counter and index:
                value = self._at([value], counter, index)[0]
            elif counter or not (self._is_own_guard(header, inner) or self._is_set_early(header, inner)):
                return None
        return value

    def _is_set_early(self, header: HeaderBuffer, arm: Block) -> bool:
        """A header that takes one value in an arm is set before the branch, so that it is still known after it."""
        assert arm.owner is not None
        update, *others = self._inside[arm][header]
        if any(other.values != update.values for other in others) or any(v.poly.anchored for v in update.values):
            return False
        is_needed_after = arm.level > 0 or header.end > arm.owner.end
        is_only_arm = bool(arm.places) and (arm.places[0].at, arm.places[-1].end) == (arm.owner.at + 1, arm.owner.end)
        return is_needed_after and is_only_arm and all(value.level <= arm.level for value in update.values)

    def _branch(self, place: Place) -> None:
        """After it, a field is known if every arm leaves the same value in it."""
        for arm in place.blocks:
            for header, updates in self._inside.get(arm, {}).items():
                if self._is_set_early(header, arm) and not self._is_own_guard(header, arm):
                    self._set(header, updates[0].values, place)
        touched = {
            arm: [h for h in self._inside.get(arm, ()) if not self._is_own_guard(h, arm)] for arm in place.blocks
        }
        at_entry = {header: list(header.values) for headers in touched.values() for header in headers}
        at_exits: dict[HeaderBuffer, list[Values]] = {header: [] for header in at_entry}
        for arm in place.blocks:
            self._stores.guards.append(self._guard_of(arm))
            self._plan(arm)
            self._stores.guards.pop()
            for header in touched[arm]:
                at_exits[header].append(list(header.values))
                self._stores.assume(header, at_entry[header])
        for header, exits in at_exits.items():
            exits += [at_entry[header]] * (len(exits) < len(place.blocks))
            self._stores.assume(header, [same[0] if len(set(same)) == 1 else None for same in zip(*exits)])
