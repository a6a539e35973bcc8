"""Proposes kept headers for 2D sends. Several share one, and only the fields that differ are stored between them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, pairwise

from jitir.algebra.canonical import Algebra
from jitir.analysis.outline import Block
from jitir.passes.headers.kept import (
    Choice,
    KeptHeader,
    Option,
    Update,
    before_loops,
    grouped,
    kept_for,
    shared_block,
    span_of,
    stalling,
)
from jitir.passes.headers.pairs import Pairer
from jitir.passes.headers.requests import Request
from jitir.passes.headers.stalls import InFlight

_MAX_TURNS = 3  # Headers that take turns, so that none is stored to while it is in flight.
_MAX_KEY_FIELDS = 4
_ROTATIONS = (2, 4)  # Headers that take strict turns, so that they can be stepped in pairs.
_WORTH_PAIRING = 8  # Sends.

_Grouping = tuple[tuple[Request, ...], ...]


class Chains:
    """With `share`, sends may be regrouped. Without, those share a kept header that shared a buffer in the input."""

    def __init__(self, algebra: Algebra, in_flight: InFlight, pairer: Pairer, share: bool) -> None:
        self.pairer = pairer
        self.algebra, self.in_flight, self.share = algebra, in_flight, share
        self._priced: dict[tuple[tuple[Request, ...], int], tuple[list[KeptHeader], float]] = {}

    def choices(self, sends: list[Request]) -> Iterator[Choice]:
        for family in grouped(sends, lambda send: (send.path[0], send.fields, send.send.memory, send.send.message)):
            if (len(family) > 1 or family[0].block.level) and (options := self._options(family)):
                yield Choice(family, options)

    def _options(self, family: list[Request]) -> list[Option]:
        """Each option groups the sends by the fields that are to stay fixed in a kept header."""
        starts = {send: [before_loops(value, self.algebra.polys) for value in send.values] for send in family}
        varying = [at for at, column in enumerate(zip(*starts.values())) if len(set(column)) > 1]
        groupings = {_frozen(grouped(family, lambda send: send.name)): _MAX_TURNS}
        for count in range(len(varying) + 1 if self.share else 0):
            for fixed in combinations(varying[:_MAX_KEY_FIELDS], count):
                keys = {send: tuple([start[at] for at in fixed]) for send, start in starts.items()}
                groupings[_frozen(grouped(family, keys.__getitem__))] = _MAX_TURNS
        if len({send.block for send in family if send.block.level}) > 1:
            for groups in list(groupings):
                by_loop = [part for group in groups for part in grouped(group, lambda s: s.block.level and s.block)]
                groupings[_frozen(by_loop)] = _MAX_TURNS
        alone = sum(send.block.runs for send in family) * (len(varying) + self.algebra.costs.fixed_fields)
        span, options = span_of(family[0], family[-1]), []
        for groups, turns in [*groupings.items(), ((tuple(family),), 1)]:
            priced = [self._price(group, turns, span) for group in groups]
            options.append(
                Option([kept for headers, _ in priced for kept in headers], alone - sum(c for _, c in priced))
            )
        for count in _ROTATIONS if self.share and sum(send.block.runs for send in family) > _WORTH_PAIRING else ():
            headers = [kept_for(turn, span, self.in_flight) for turn in _dealt(family, count)]
            if len(headers) == count and self.pairer.can_pair(headers[0]):
                paired = sum(self.pairer.pair(*two).saves() for two in zip(headers[::2], headers[1::2]))
                options.append(Option(headers, alone - sum(map(self._cost, headers)) + paired))
        return [option for option in options if option.saves > 0]

    def _price(self, group: tuple[Request, ...], turns: int, span: tuple[int, int]) -> tuple[list[KeptHeader], float]:
        if (group, turns) not in self._priced:
            headers = [kept_for(turn, span, self.in_flight) for turn in self._take_turns(group, turns)]
            self._priced[group, turns] = headers, sum(map(self._cost, headers))
        return self._priced[group, turns]

    def _take_turns(self, group: tuple[Request, ...], most: int) -> list[dict[Request, None]]:
        turns: list[dict[Request, None]] = []
        next_trip: dict[Request, list[Request]] = {}  # The sends that may follow one over a loop's back edge.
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

    def _cost(self, kept: KeptHeader) -> float:
        steps = [self.algebra.costs.step(field.type) for field in kept.fields]
        cost = self.algebra.costs.copied_header
        cost += sum(update.send.block.runs for update in kept.updates if update.send in kept.copied)
        for a, b in pairwise(kept.updates):
            changes = sum([step for step, old, new in zip(steps, a.values, b.values) if old != new])
            cost += shared_block(a.send.block, b.send.block).runs * changes
        ends: dict[Block, list[Update]] = {}
        for update in kept.updates:
            for block in update.send.path[1:]:
                ends.setdefault(block, [update, update])[1] = update
        for block, (first, last) in ends.items():
            fields = zip(steps, last.values, first.values) if block.is_loop else ()
            cost += block.runs * sum(step for step, old, new in fields if old != new or new.poly.level >= block.level)
        return cost


def _dealt(sends: list[Request], count: int) -> list[list[Request]]:
    """Each block deals its sends round, from the first header on."""
    turns = {send: at % count for same in grouped(sends, lambda send: send.block) for at, send in enumerate(same)}
    return grouped(sends, turns.__getitem__)


def _frozen(groups: list[list[Request]]) -> _Grouping:
    return tuple(map(tuple, groups))
