"""Proposes slots for 2D sends. Several sends share one, and only the fields that differ are stored between them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, pairwise

from jitir.algebra.canonical import Canonicalizer
from jitir.passes.planner.slots import (
    Choice,
    Option,
    Slot,
    Visit,
    before_loops,
    grouped,
    header_of,
    shared_nest,
    slot_for,
    span_of,
    stalling,
)
from jitir.passes.planner.stalls import InFlight
from jitir.passes.planner.steps import Nest, Step

_MAX_TURNS = 3  # Slots that take turns, so that none is stored to while it is in flight.
_MAX_KEY_FIELDS = 4
_NEW_SLOT = 2.5  # Instructions to start a slot from a copy of another.
_FROM_NOTHING = 4  # Instructions for the fields of a header that do not vary.

_Grouping = tuple[tuple[Step, ...], ...]


class Chains:
    """With `share`, sends may be regrouped. Without, those share a slot that shared a buffer in the input."""

    def __init__(self, canon: Canonicalizer, in_flight: InFlight, share: bool) -> None:
        self.canon, self.in_flight, self.share = canon, in_flight, share
        self._priced: dict[tuple[tuple[Step, ...], int], tuple[list[Slot], float]] = {}

    def choices(self, sends: list[Step]) -> Iterator[Choice]:
        for family in grouped(sends, lambda send: (header_of(send).fields, send.send.memory, send.send.message)):
            if (len(family) > 1 or family[0].nest.level) and (options := self._options(family)):
                yield Choice(family, options)

    def _options(self, family: list[Step]) -> list[Option]:
        """Each option groups the sends by the fields that are to stay fixed in a slot."""
        starts = {send: [before_loops(value, self.canon.polys) for value in header_of(send).values] for send in family}
        varying = [at for at, column in enumerate(zip(*starts.values())) if len(set(column)) > 1]
        groupings = {_frozen(grouped(family, lambda send: header_of(send).origin)): _MAX_TURNS}
        for count in range(len(varying) + 1 if self.share else 0):
            for fixed in combinations(varying[:_MAX_KEY_FIELDS], count):
                keys = {send: tuple([start[at] for at in fixed]) for send, start in starts.items()}
                groupings[_frozen(grouped(family, keys.__getitem__))] = _MAX_TURNS
        if len({send.nest for send in family if send.nest.level}) > 1:
            for groups in list(groupings):
                by_loop = [part for group in groups for part in grouped(group, lambda s: s.nest.level and s.nest)]
                groupings[_frozen(by_loop)] = _MAX_TURNS
        alone = sum(send.nest.runs for send in family) * (len(varying) + _FROM_NOTHING)
        span, options = span_of(family[0], family[-1]), []
        for groups, turns in [*groupings.items(), ((tuple(family),), 1)]:
            priced = [self._price(group, turns, span) for group in groups]
            options.append(Option([slot for slots, _ in priced for slot in slots], alone - sum(c for _, c in priced)))
        return [option for option in options if option.saves > 0]

    def _price(self, group: tuple[Step, ...], turns: int, span: tuple[int, int]) -> tuple[list[Slot], float]:
        if (group, turns) not in self._priced:
            slots = [slot_for(turn, span, self.in_flight) for turn in self._take_turns(group, turns)]
            self._priced[group, turns] = slots, sum(map(self._cost, slots))
        return self._priced[group, turns]

    def _take_turns(self, group: tuple[Step, ...], most: int) -> list[dict[Step, None]]:
        turns: list[dict[Step, None]] = []
        next_trip: dict[Step, list[Step]] = {}  # The sends that may follow one over a loop's back edge.
        for send in group:
            for turn in turns:
                wraps = any(
                    stalling(other, (send,), self.in_flight) for other in next_trip.get(send, ()) if other in turn
                )
                if not wraps and not stalling(send, turn, self.in_flight):
                    break
            else:
                if len(turns) < most:
                    turns.append({})
                turn = turns[-1]
            turn[send] = None
            for earlier in self.in_flight[send]:
                if earlier.at > send.at:
                    next_trip.setdefault(earlier, []).append(send)
        return turns

    def _cost(self, slot: Slot) -> float:
        steps = [self.canon.costs.step(field.type) for field in slot.fields]
        cost = _NEW_SLOT + sum(visit.send.nest.runs for visit in slot.visits if visit.send in slot.copied)
        for a, b in pairwise(slot.visits):
            changes = sum([step for step, old, new in zip(steps, a.values, b.values) if old != new])
            cost += shared_nest(a.send.nest, b.send.nest).runs * changes
        ends: dict[Nest, list[Visit]] = {}
        for visit in slot.visits:
            for nest in visit.send.nest.path[1:]:
                ends.setdefault(nest, [visit, visit])[1] = visit
        for nest, (first, last) in ends.items():
            fields = zip(steps, last.values, first.values) if nest.loop else ()
            cost += nest.runs * sum(step for step, old, new in fields if old != new or new.poly.level >= nest.level)
        return cost


def _frozen(groups: list[list[Step]]) -> _Grouping:
    return tuple(map(tuple, groups))
