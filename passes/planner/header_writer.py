"""Writes the stores that put each send's header in place, knowing what every slot holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from jitir.algebra.canonical import Canonicalizer
from jitir.algebra.polynomials import Poly, Sum, signed
from jitir.analysis.intervals import is_power_of_two
from jitir.errors import Location
from jitir.ir.expr import Buffer, Expr, Imm, Load
from jitir.ir.make import broadcast
from jitir.ir.stmt import Send, Stmt, Store
from jitir.ir.types import s32, u64
from jitir.passes.planner.slot_budget import header_bytes
from jitir.passes.planner.slots import Slot, header_of
from jitir.passes.planner.steps import Field, Nest, Step

Values = Sequence[Sum | None]  # One for each field. None is unknown, or not cared about.
_NEW_HEADER = "h"


class _Held:
    """A header in the output, and what it holds at the point that is being written."""

    def __init__(self, buffer: Buffer, fields: tuple[Field, ...], end: int) -> None:
        self.buffer, self.fields, self.end = buffer, fields, end
        self.values: list[Sum | None] = [None] * len(fields)

    def load(self, at: int) -> Expr:
        return Load(self.fields[at].type, self.buffer, self.fields[at].offset)


class HeaderWriter:
    def __init__(
        self, canon: Canonicalizer, slots: list[tuple[str, Slot]], fresh: Callable[[str], str], carry: bool
    ) -> None:
        self.canon, self.fresh, self.carry = canon, fresh, carry
        self.buffers: list[Buffer] = []
        self._slot_of = {send: slot for _, slot in slots for send in slot.sends}
        self._held: dict[Slot, _Held] = {}
        self._inside: dict[Nest, dict[Slot, list[Step]]] = {}
        self._holders: dict[tuple[Poly, int], dict[tuple[_Held, int], None]] = {}
        self._alike: dict[tuple[Field, ...], list[_Held]] = {}
        for name, slot in slots:
            held = self._held[slot] = self._new(name, slot.sends[0], slot.end)
            self._alike.setdefault(held.fields, []).append(held)
        for send in sorted(self._slot_of, key=lambda send: send.at):
            for nest in send.nest.path[1:]:
                self._inside.setdefault(nest, {}).setdefault(self._slot_of[send], []).append(send)

    def _new(self, name: str, send: Step, end: int) -> _Held:
        stmt = send.stmt
        assert isinstance(stmt, Send)
        self.buffers.append(
            Buffer(self.fresh(name), header_bytes(stmt.slot_bytes * stmt.message.slots, self.canon.costs.target))
        )
        return _Held(self.buffers[-1], send.header.fields if send.header else (), end)

    def before_send(self, send: Step) -> tuple[list[Stmt], Buffer]:
        """The stores that the send needs, and its header. A send that is always disabled needs none."""
        slot, stores = self._slot_of.get(send), list[Stmt]()
        if slot is not None:
            stores += self._set(self._held[slot], header_of(send).values, send.at, send.nest, send.stmt.loc)
            if send not in slot.copied:
                return stores, self._held[slot].buffer
        own = self._new(_NEW_HEADER, send, -1)
        if send.header:
            stores += self._set(own, send.header.values, send.at, send.nest, send.stmt.loc)
        return stores, own.buffer

    def around_loop(self, step: Step, write_body: Callable[[], list[Stmt]]) -> tuple[list[Stmt], list[Stmt]]:
        """The stores before a loop, and its body. Before the first trip a slot is set as if a trip had just ended."""
        nest, polys, loc = step.nests[0], self.canon.polys, step.stmt.loc
        loop, before, carried = nest.loop, list[Stmt](), set[Poly]()
        assert loop is not None
        exits: dict[_Held, list[Sum | None]] = {}
        for slot, sends in self._inside.get(nest, {}).items():
            held = self._held[slot]
            exits[held] = [self._carried(sends, at, nest, carried) for at in range(len(held.fields))]
            start = loop.init.shifted(-(loop.step or 0))
            before += self._set(
                held,
                [v and polys.substitute(v, loop.counter, start) for v in exits[held]],
                step.at,
                step.nest,
                loc,
            )
        previous = polys.atom(loop.counter).shifted(-(loop.step or 0))
        for held, values in exits.items():
            self._assume(held, [value and polys.substitute(value, loop.counter, previous) for value in values])
        body = write_body()
        for held, values in exits.items():
            body += self._set(held, values, nest.end, nest, loc)
        for held, values in exits.items():
            if loop.last is not None:
                self._assume(
                    held,
                    [value and polys.substitute(value, loop.counter, loop.last) for value in held.values],
                )
            else:
                self._assume(held, [value if value and value.poly.level < nest.level else None for value in values])
        return before, body

    def _carried(self, sends: list[Step], at: int, nest: Nest, carried: set[Poly]) -> Sum | None:
        """What a field holds at the end of each trip, if it pays to rely on that in the next."""
        polys, loop, first = self.canon.polys, nest.loop, header_of(sends[0]).values[at]
        assert loop is not None
        if first.poly.level < nest.level and all(header_of(send).values[at] == first for send in sends):
            return first
        last, wanted = self._seen_from(nest, sends[-1], at, True), self._seen_from(nest, sends[0], at, False)
        if last is None or wanted is None or (last.poly.level == nest.level and not (loop.step and self.carry)):
            return None
        entry = polys.substitute(last, loop.counter, polys.atom(loop.counter).shifted(-(loop.step or 0)))
        if entry is None or polys.substitute(last, loop.counter, loop.init) is None:
            return None
        if entry == wanted:
            return last
        is_quick = len(first.poly.terms) <= 1 and self._held[self._slot_of[sends[0]]].fields[at].type is s32
        change = polys.subtract(wanted, entry).poly
        if is_quick or first.poly in carried or (change.number and change.level >= wanted.poly.level):
            return None
        carried.add(first.poly)
        return last

    def _seen_from(self, nest: Nest, send: Step, at: int, on_last_trip: bool) -> Sum | None:
        """A field of a send, on the first or the last trip of each loop between it and `nest`."""
        value: Sum | None = header_of(send).values[at]
        for inner in reversed(send.nest.path[len(nest.path) :]):
            loop = inner.loop
            index = (loop.last if on_last_trip else loop.init) if loop and loop.step else None
            if value is None or loop is None or index is None:
                return None
            value = self.canon.polys.substitute(value, loop.counter, index)
        return value

    def each_arm(self, step: Step) -> Iterator[list[Step]]:
        """Yields the arms of a branch, to be written one by one."""
        touched = [self._held[slot] for nest in step.nests for slot in self._inside.get(nest, ())]
        before, after = [list(held.values) for held in touched], []
        for body in step.bodies:
            for held, values in zip(touched, before):
                self._assume(held, values)
            yield body
            after.append([list(held.values) for held in touched])
        for held, *arms in zip(touched, *after):
            self._assume(held, [same[0] if len(set(same)) == 1 else None for same in zip(*arms)])

    def _assume(self, held: _Held, values: Values) -> None:
        for at, value in enumerate(values):
            self._hold(held, at, value)

    def _hold(self, held: _Held, at: int, value: Sum | None) -> None:
        held.values[at] = value
        if value is not None and not value.is_const:
            self._holders.setdefault((value.poly, held.fields[at].type.size), {})[held, at] = None

    def _set(self, held: _Held, values: Values, now: int, nest: Nest, loc: Location | None) -> list[Stmt]:
        stores: list[Stmt] = []
        plan = self._stale(held.fields, held.values, values)
        size = held.fields[-1].offset + held.fields[-1].type.size
        if (
            len(plan) > 1
            and is_power_of_two(size)
            and self.canon.costs.issues(size) == 1
            and held.fields[0].type.lanes == 1
        ):
            sources = [other for other in self._alike.get(held.fields, ()) if other.end >= now and any(other.values)]
            source = min(sources, key=lambda other: len(self._stale(held.fields, other.values, values)), default=held)
            if len(rest := self._stale(held.fields, source.values, values)) + 1 < len(plan):
                stores.append(Store(held.buffer, 0, Load(s32.x(size // 4), source.buffer), loc=loc))
                self._assume(held, source.values)
                plan = rest
        for at, value, next_value in plan:
            offset, type_ = held.fields[at]
            if next_value is None:
                stores.append(Store(held.buffer, offset, self._supply(held, at, value, now, nest), type_, loc=loc))
            else:
                both = signed(value.const % (1 << 32) + (next_value.const << 32), 64)
                stores.append(Store(held.buffer, offset, Imm(both), u64, loc=loc))
                self._hold(held, at + 1, next_value)
            self._hold(held, at, value)
        return stores

    def _stale(self, fields: tuple[Field, ...], old: Values, new: Values) -> list[tuple[int, Sum, Sum | None]]:
        """The stores that are needed. Two 32-bit constants side by side take one 64-bit move."""
        plan: list[tuple[int, Sum, Sum | None]] = []
        for at, value in enumerate(new):
            if value is None or value == old[at]:
                continue
            first = plan[-1] if plan and plan[-1][0] == at - 1 and self.canon.costs.target.native_int64 else None
            aligned = fields[at].offset % 8 == 4 and fields[at - 1].type is fields[at].type is s32
            if first and aligned and value.is_const and first[1].is_const:
                plan[-1] = at - 1, first[1], value
                continue
            plan.append((at, value, None))
        return plan

    def _supply(self, held: _Held, at: int, value: Sum, now: int, nest: Nest) -> Expr:
        """The cheapest way to a field's value: from a header that holds nearly the same, or else in full."""
        type_, writer, costs = held.fields[at].type, self.canon.writer, self.canon.costs
        if value.is_const or (value.poly.atom is not None and value.poly.atom.type.bits == type_.bits and type_ is s32):
            return writer.write_stored(value, type_)
        holders = self._holders.get((value.poly, type_.size), {})
        near = []
        for other, field in list(holders):
            holds = other.values[field]
            if holds is None or holds.poly is not value.poly or (other.end < now and other is not held):
                del holders[other, field]
            elif other.fields[field].type is type_:
                gap = signed(value.const - holds.const, type_.bits)
                near.append(((gap != 0, not s32.lo <= gap <= s32.hi, other is not held), gap, other, field))
        if near:
            _, gap, other, field = min(near, key=lambda option: option[0])
            # Where an add costs more than a move, an invariant scalar is better hoisted into a let.
            if not (gap and type_.lanes == 1 and costs.step(type_) > 1 and value.poly.level < nest.level):
                return other.load(field) + broadcast(Imm(gap), type_.lanes) if gap else other.load(field)
        elif (old := held.values[at]) is not None and not old.is_const:
            change = self.canon.polys.subtract(value, old)
            if change.poly.level < value.poly.level or change.poly.lanes < value.poly.lanes:
                step = writer.low_bits(change, type_.bits) if type_.bits == 32 else writer.write_addend(change)
                return held.load(at) + broadcast(step, type_.lanes)
        return writer.write_stored(value, type_)
