"""Proposes slots: headers that outlive one send, so that the next send finds most of its work done.

A send with no slot builds a header of its own. Three kinds of slot save instructions:
- a resident holds a header that is sent again unchanged;
- an anchor carries an address through loops in place, and its neighbours derive theirs from it;
- a chain serves several 2D sends, and only the fields that differ are stored between them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from itertools import combinations, pairwise
from typing import Any

import attrs

from jitir.algebra.canonical import Canonicalizer
from jitir.algebra.polynomials import Sum
from jitir.ir.stmt import Send
from jitir.passes.planner.stalls import InFlight
from jitir.passes.planner.steps import Header, Nest, Step

_MAX_WAYS = 3  # Slots that take turns, so that none is stored to while it is in flight.
_NEW_SLOT = 2.5  # Instructions to start a chain from a copy of another.
_CARRY_SAVES = 1.5  # A multiply and part of an add, on each trip.


@attrs.define(eq=False)
class Slot:
    """It is held from statement `start` to `end`. The `copied` sends get a copy of it, to avoid a stall."""

    sends: list[Step]
    start: int
    end: int
    copied: set[Step] = attrs.Factory(set)


@attrs.define(eq=False)
class Option:
    slots: list[Slot]
    saves: float


@attrs.define(eq=False)
class Choice:
    """Options that exclude one another."""

    action: str
    options: list[Option]

    @property
    def first_send(self) -> Step:
        return self.options[0].slots[0].sends[0]


def header_of(send: Step) -> Header:
    assert send.header is not None
    return send.header


def _grouped(sends: Iterable[Step], key: Callable[[Step], Hashable]) -> list[list[Step]]:
    groups: dict[Hashable, list[Step]] = {}
    for send in sends:
        groups.setdefault(key(send), []).append(send)
    return list(groups.values())


def _outermost_loop(send: Step) -> Nest | None:
    return next((nest for nest in send.nest.path if nest.loop), None)


def _span(sends: list[Step]) -> tuple[int, int]:
    """From the first send to the last, with any loop around either."""
    first, last = _outermost_loop(sends[0]), _outermost_loop(sends[-1])
    return first.start if first else sends[0].at, last.end if last else sends[-1].at


def _shared_nest(a: Nest, b: Nest) -> Nest:
    return a if a is b else next(nest for nest in reversed(a.path) if nest in b.path)


class Proposer:
    def __init__(self, canon: Canonicalizer, in_flight: InFlight, reuse: bool, carry: bool) -> None:
        self.canon, self.in_flight, self.reuse, self.carry = canon, in_flight, reuse, carry

    def choices(self, sends: list[Step]) -> list[Choice]:
        found = []
        for family in _grouped(sends, self._family):
            stmt = family[0].stmt
            found += self._chains(family) if isinstance(stmt, Send) and stmt.message.is_2d else self._streams(family)
        return [choice for choice in found if choice.options]

    def _at_start(self, value: Sum) -> Sum:
        """Without the terms that loops add, so that a prologue, its loop and its epilogue look alike."""
        return Sum(self.canon.polys.outer_part(value.poly, 1), value.const) if value.poly.level else value

    def _family(self, send: Step) -> Hashable:
        fields, values, _ = header_of(send)
        stmt = send.stmt
        if isinstance(stmt, Send) and stmt.message.is_2d:
            return fields, stmt.memory, stmt.message
        return fields, tuple(self._at_start(value).poly for value in values)

    def _streams(self, family: list[Step]) -> list[Choice]:
        """A stream is the sends of one block whose addresses differ by constants."""
        header, costs = header_of(family[0]), self.canon.costs
        derive = sum(costs.step(field.type) for field in header.fields)
        # A vector is far dearer to build from nothing than to derive from a neighbour.
        vector_extra = sum(2 * costs.move(field.type) for field in header.fields if field.type.lanes > 1)
        residents: dict[Step, Option] = {}
        for same in _grouped(family, lambda send: header_of(send).values) if self.reuse else ():
            level = max(value.poly.level for value in header_of(same[0]).values)
            spare = sum(send.nest.runs for send in same) - _shared_nest(same[0].nest, same[-1].nest).runs_at(level)
            if spare > 0:
                residents |= dict.fromkeys(same, Option([Slot(same, *_span(same))], spare * derive))
        anchors: list[tuple[list[Step], list[Step], float]] = []
        seen: dict[Nest, int] = {}
        for stream in _grouped(family, lambda send: (send.nest, *(value.poly for value in header_of(send).values))):
            nest, value = stream[0].nest, header_of(stream[0]).values[0]
            moves = self.carry and 0 < value.poly.level == nest.level
            saves = nest.runs * (
                _CARRY_SAVES * moves + (1 + vector_extra * len(stream)) * (len(stream) > 1 or nest.level > 0)
            )
            if value.is_const:
                continue
            if stream[0] in residents and not moves:
                slot = residents[stream[0]].slots[0]
                slot.end = max(slot.end, _span(stream)[1])
                residents[stream[0]].saves += saves * bool(vector_extra)
                continue
            number = seen[nest] = seen.get(nest, -1) + 1
            if number == len(anchors):
                anchors.append(([], [], 0))
            leaders, served, total = anchors[number]
            free = [send for send in stream if send not in residents]
            anchors[number] = leaders + free[:1], served + stream, total + saves * bool(free)
        choices = [Choice("keep", [option]) for option in dict.fromkeys(residents.values())]
        for leaders, served, saves in anchors:
            if leaders and saves:
                leaders.sort(key=lambda send: send.at)
                slot = Slot(leaders, *_span(sorted(served, key=lambda send: send.at)))
                self._avoid_stalls(slot)
                saves -= sum(send.nest.runs * costs.move(header.fields[0].type) for send in slot.copied)
                choices.append(Choice("update in place", [Option([slot], saves)] * (saves > 0)))
        return choices

    def _stalls(self, send: Step, others: Any) -> bool:
        """Whether one of `others` may be in flight when their slot is stored to for this send."""
        values = header_of(send).values
        return any(
            earlier in others
            and (header_of(earlier).values != values or (earlier.at >= send.at and any(v.poly.level for v in values)))
            for earlier in self.in_flight[send]
        )

    def _avoid_stalls(self, slot: Slot) -> None:
        direct = set(slot.sends)
        for send in slot.sends:
            while self._stalls(send, direct):
                earlier = next(other for other in self.in_flight[send] if self._stalls(send, direct & {other}))
                direct.remove(earlier)
                slot.copied.add(earlier)

    def _chains(self, family: list[Step]) -> list[Choice]:
        """Each option groups the sends by the fields that are to stay fixed."""
        starts = {send: [self._at_start(value) for value in header_of(send).values] for send in family}
        varying = [k for k in range(len(starts[family[0]])) if len({start[k] for start in starts.values()}) > 1][:4]
        keys: list[Callable[[Step], Hashable]] = [lambda send: header_of(send).origin]
        for count in range(len(varying) + 1 if self.reuse else 0):
            for fixed in combinations(varying, count):
                keys.append(lambda send, fixed=fixed: tuple([starts[send][k] for k in fixed]))  # type: ignore[misc]
        groupings = {tuple(map(tuple, _grouped(family, key))): None for key in keys}
        if len({send.nest for send in family}) > 1:
            for groups in list(groupings):
                parts = (
                    part for group in groups for part in _grouped(group, lambda s: s.nest if s.nest.level else None)
                )
                groupings[tuple(map(tuple, parts))] = None
        alone = sum(send.nest.runs for send in family) * (len(varying) + 4)
        span, options = _span(family), list[Option]()
        for groups, ways in [(groups, _MAX_WAYS) for groups in groupings] + [((tuple(family),), 1)]:
            slots = [slot for group in groups for slot in self._take_turns(group, ways, span)]
            saves = alone - sum(map(self._chain_cost, slots))
            if saves > 0 and len(family) + family[0].nest.level > 1:
                options.append(Option(slots, saves))
        return [Choice("share", options)]

    def _take_turns(self, group: tuple[Step, ...], ways: int, span: tuple[int, int]) -> list[Slot]:
        turns: list[dict[Step, None]] = []
        wraps = {earlier for send in group for earlier in self.in_flight[send] if earlier.at > send.at}
        for send in group:
            for turn in turns:
                hits_next_trip = send in wraps and any(self._stalls(other, (send,)) for other in turn)
                if not hits_next_trip and not self._stalls(send, turn):
                    break
            else:
                turn = {} if len(turns) < ways else turns[0]
                turns += [turn] * (len(turns) < ways)
            turn[send] = None
        slots = [Slot(list(turn), *span) for turn in turns]
        for slot in slots:
            self._avoid_stalls(slot)
        return slots

    def _chain_cost(self, slot: Slot) -> float:
        cost = _NEW_SLOT + sum(send.nest.runs for send in slot.copied)
        for a, b in pairwise(slot.sends):
            cost += _shared_nest(a.nest, b.nest).runs * self._changes(a, b, None)
        ends: dict[Nest, list[Step]] = {}
        for send in slot.sends:
            for nest in send.nest.path[1:]:
                ends.setdefault(nest, [send, send])[1] = send
        for nest, (first, last) in ends.items():
            if nest.loop and nest.parent:
                cost += nest.runs * self._changes(last, first, nest.level)
        return cost

    def _changes(self, a: Step, b: Step, level: int | None) -> int:
        """The cost of going from one header to another; with `level`, over the back edge of that loop."""
        fields, values, _ = header_of(a)
        return sum(
            self.canon.costs.step(field.type)
            for field, old, new in zip(fields, values, header_of(b).values)
            if old != new or (level is not None and new.poly.level >= level)
        )
