"""Puts each send's header in place, and carries what the slots hold through loops and branches."""

from __future__ import annotations

from collections.abc import Callable

from jitir.algebra.canonical import Canonicalizer
from jitir.algebra.polynomials import Poly, Sum
from jitir.ir.expr import Buffer, Expr, Ptr
from jitir.ir.stmt import Stmt
from jitir.ir.types import Type, s32
from jitir.passes.planner.header_stores import HeaderStores, Held, Point, Values
from jitir.passes.planner.slots import Slot, Visit, header_bytes
from jitir.passes.planner.steps import Field, Loop, Nest, Step

WriteBody = Callable[[list[Step]], list[Stmt]]
_NEW_HEADER = "h"


def _point(step: Step) -> Point:
    return Point(step.at, step.nest, step.stmt.loc)


def _before_first(loop: Loop) -> Sum:
    return loop.init.shifted(-(loop.step or 0))


class HeaderWriter:
    """`buffers` are the headers that it has used. The binder gives them their allocs."""

    def __init__(
        self, canon: Canonicalizer, slots: list[tuple[str, Slot]], fresh: Callable[[str], str], carry: bool
    ) -> None:
        self.canon, self.fresh, self.carry = canon, fresh, carry
        self.buffers: list[Buffer] = []
        self._stores = HeaderStores(canon)
        self.clears = self._stores.clears
        self._held = {slot: self._new(name, slot.size, slot.fields, slot.end, slot.wide) for name, slot in slots}
        self._visits = {visit.send: (slot, visit) for _, slot in slots for visit in slot.visits}
        self._ready: dict[Step, Expr] = {}  # Sends that read a slot directly.
        self._inside: dict[Nest, dict[Held, list[Visit]]] = {}
        for slot, visit in sorted(self._visits.values(), key=lambda pair: pair[1].send.at):
            for nest in () if visit.apart else visit.send.nest.path[1:]:
                self._inside.setdefault(nest, {}).setdefault(self._held[slot], []).append(visit)

    def _new(self, name: str, size: int, fields: tuple[Field, ...], end: int, wide: Type | None = None) -> Held:
        self.buffers.append(Buffer(self.fresh(name), header_bytes(size, self.canon.costs.target)))
        return Held(self.buffers[-1], fields, end, wide)

    def before_send(self, step: Step) -> tuple[list[Stmt], Expr]:
        """The stores that a send needs, and its header. A send that is always disabled needs none."""
        stores: list[Stmt] = []
        if step in self._visits:
            slot, visit = self._visits[step]
            held = self._held[slot]
            if visit.apart:
                held = self._new(_NEW_HEADER, slot.size, slot.fields, max(s.at for s in visit.riders), slot.wide)
            stores += self._stores.set(held, visit.values, _point(step))
            for rider, field in visit.riders.items():
                if rider not in slot.copied:
                    self._ready[rider] = Ptr(held.buffer, slot.fields[field].offset) if field else held.buffer
        if step in self._ready:
            return stores, self._ready.pop(step)
        header, send = step.header, step.send
        own = self._new(_NEW_HEADER, send.slot_bytes * send.message.slots, header.fields if header else (), -1)
        return stores + self._stores.set(own, header.values if header else (), _point(step)), own.buffer

    def loop(self, step: Step, write_body: WriteBody) -> tuple[list[Stmt], list[list[Stmt]]]:
        """The stores before a loop, and its body. Before the first trip a slot is set as if a trip had just ended."""
        nest, stores, before = step.nests[0], self._stores, list[Stmt]()
        loop, carriers = nest.loop, dict[Poly, Held]()
        assert loop is not None
        exits = {
            held: [self._carried(held, visits, at, nest, carriers) for at in range(len(held.fields))]
            for held, visits in self._inside.get(nest, {}).items()
        }
        for held, values in exits.items():
            before += stores.set(held, self._at(values, loop, _before_first(loop)), _point(step))
        for held, values in exits.items():
            stores.assume(held, self._at(values, loop, self._previous(loop)))
        body = write_body(step.bodies[0])
        for held, values in exits.items():
            body += stores.set(held, values, Point(nest.end, nest, step.stmt.loc))
        for held, values in exits.items():
            invariant = [value if value and value.poly.level < nest.level else None for value in values]
            stores.assume(held, self._at(held.values, loop, loop.last) if loop.last else invariant)
        return before, [body]

    def _at(self, values: Values, loop: Loop, index: Sum) -> Values:
        return [value and self.canon.polys.substitute(value, loop.counter, index) for value in values]

    def _previous(self, loop: Loop) -> Sum:
        return self.canon.polys.atom(loop.counter).shifted(-(loop.step or 0))

    def _carried(self, held: Held, visits: list[Visit], at: int, nest: Nest, carriers: dict[Poly, Held]) -> Sum | None:
        """What a field holds at the end of each trip, if it pays to rely on that in the next."""
        loop, first = nest.loop, visits[0].values[at]
        assert loop is not None
        if first.poly.tied or visits[-1].values[at].poly.tied:
            return None
        if first.poly.level < nest.level and all(visit.values[at] == first for visit in visits):
            return first
        last, wanted = (
            self._seen_from(nest, held, visits[-1], at, True),
            self._seen_from(nest, held, visits[0], at, False),
        )
        if last is None or wanted is None or (last.poly.level == nest.level and not (loop.step and self.carry)):
            return None
        entry, start = (self._at([last], loop, index)[0] for index in (self._previous(loop), _before_first(loop)))
        if entry is None or start is None:
            return None
        if entry == wanted:
            return last
        is_quick = len(first.poly.terms) <= 1 and held.fields[at].type is s32 and not held.wide
        change = self.canon.polys.subtract(wanted, entry).poly
        if is_quick or (change.number and change.level >= wanted.poly.level):
            return None
        return last if carriers.setdefault(first.poly, held) is held or held.wide else None

    def _seen_from(self, nest: Nest, held: Held, visit: Visit, at: int, on_last_trip: bool) -> Sum | None:
        """A field at a visit, on the first or the last trip of each loop between it and `nest`."""
        value: Sum | None = visit.values[at]
        for inner in reversed(visit.send.nest.path[len(nest.path) :]):
            loop = inner.loop
            index = (loop.last if on_last_trip else loop.init) if loop and loop.step else None
            if loop and index:
                value = self._at([value], loop, index)[0]
            elif loop or not self._is_set_early(held, inner):
                return None
        return value

    def _is_set_early(self, held: Held, arm: Nest) -> bool:
        """A slot that takes one value in an arm is set before the branch, so that it is still known after it."""
        visit, *others = self._inside[arm][held]
        if any(other.values != visit.values for other in others) or any(value.poly.tied for value in visit.values):
            return False
        is_needed_after = arm.level > 0 or held.end > arm.end
        return is_needed_after and arm.is_only_arm and all(value.poly.level <= arm.level for value in visit.values)

    def branch(self, step: Step, write_body: WriteBody) -> tuple[list[Stmt], list[list[Stmt]]]:
        """The stores before a branch, and its arms."""
        touched, before = [], list[Stmt]()
        for arm in step.nests:
            for held, visits in self._inside.get(arm, {}).items():
                touched.append(held)
                if self._is_set_early(held, arm):
                    before += self._stores.set(held, visits[0].values, _point(step))
        at_entry, at_exits, arms = [list(held.values) for held in touched], [], []
        for body in step.bodies:
            for held, values in zip(touched, at_entry):
                self._stores.assume(held, values)
            arms.append(write_body(body))
            at_exits.append([list(held.values) for held in touched])
        for held, *exits in zip(touched, *at_exits):
            self._stores.assume(held, [same[0] if len(set(same)) == 1 else None for same in zip(*exits)])
        return before, arms
