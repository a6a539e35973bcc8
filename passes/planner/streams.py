"""Proposes slots for block and scattered sends.

A stream is the sends of one block whose addresses differ by constants. A header that is sent again
unchanged may stay resident. For the rest, one slot leads the stream: it is stepped in place from
trip to trip, and the others derive their headers from it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator

from jitir.algebra.canonical import Canonicalizer
from jitir.passes.planner.bundles import Bundler
from jitir.passes.planner.slots import Choice, Option, before_loops, grouped, header_of, shared_nest, slot_for, span_of
from jitir.passes.planner.stalls import InFlight
from jitir.passes.planner.steps import Nest, Step

_RESIDENT_SHARES = (0, 1 / 3, 2 / 3, 1)
_CLEARLY_MORE = 1.05


class Streams:
    """`reuse` allows residents and bundles, and `carry` counts on stepping through loops."""

    def __init__(self, canon: Canonicalizer, in_flight: InFlight, reuse: bool, carry: bool) -> None:
        self.canon, self.in_flight, self.reuse, self.carry = canon, in_flight, reuse, carry

    def choices(self, sends: list[Step]) -> Iterator[Choice]:
        def family_key(send: Step) -> tuple[object, ...]:
            fields, values, _ = header_of(send)
            return fields, *(before_loops(value, self.canon.polys).poly for value in values)

        for family in grouped(sends, family_key):
            streams = grouped(family, lambda send: (send.nest, *(value.poly for value in header_of(send).values)))
            repeated = self._repeated(family) if self.reuse else []
            counts = dict.fromkeys(round(share * len(repeated)) for share in _RESIDENT_SHARES)
            options = [option for count in counts for option in self._options(streams, repeated[:count])]
            if options := self._worth_their_size(options):
                yield Choice(family, options)

    def _worth_their_size(self, options: list[Option]) -> list[Option]:
        """Savings are estimates, the less sure the more slots they span, so a larger option must save clearly more."""
        kept, best = [], 0.0
        for option in sorted(options, key=lambda option: (option.held_bytes(self.canon.costs.target), -option.saves)):
            if option.saves > best * _CLEARLY_MORE:
                kept.append(option)
                best = option.saves
        return kept

    def _repeated(self, family: list[Step]) -> list[tuple[list[Step], float]]:
        """The sends of each header that could stay resident, with what that saves, best first."""
        found = []
        for same in grouped(family, lambda send: header_of(send).values):
            fields, values, _ = header_of(same[0])
            builds = shared_nest(same[0].nest, same[-1].nest).runs_at(max(value.poly.level for value in values))
            if (spared := sum(send.nest.runs for send in same) - builds) > 0:
                found.append((same, spared * sum(self.canon.costs.step(field.type) for field in fields)))
        return sorted(found, key=lambda resident: -resident[1])

    def _options(self, streams: list[list[Step]], repeated: list[tuple[list[Step], float]]) -> list[Option]:
        """These residents alone, with a leading slot for the other sends, and with bundles."""
        slots = [slot_for(same, span_of(same[0], same[-1]), self.in_flight) for same, _ in repeated]
        residents = {visit.send: slot for slot in slots for visit in slot.visits}
        saves = sum(saves for _, saves in repeated)
        # Streams of one block need a leading slot each. Those of different blocks hand theirs on.
        ranks, led = Counter[Nest](), dict[int, list[list[Step]]]()
        for stream in streams:
            if header_of(stream[0]).values[0].is_const:
                continue
            if stream[0] in residents and (not self._moves(stream) or all(send in residents for send in stream)):
                residents[stream[0]].end = max(residents[stream[0]].end, span_of(stream[0], stream[-1])[1])
                saves += self._leading_saves(stream)
            if any(send not in residents for send in stream):
                led.setdefault(ranks[stream[0].nest], []).append(stream)
                ranks[stream[0].nest] += 1
        leading = [self._leading(group, residents) for group in led.values()]
        options = [Option(slots, saves)]
        for kind in range(max(map(len, leading), default=0)):
            parts = [options[0], *(max(each[: kind + 1], key=lambda option: option.saves) for each in leading)]
            useful = [part for part in parts if part.saves > 0]
            options.append(Option([slot for part in useful for slot in part.slots], sum(p.saves for p in useful)))
        return options

    def _moves(self, stream: list[Step]) -> bool:
        return self.carry and 0 < header_of(stream[0]).values[0].poly.level == stream[0].nest.level

    def _leading_saves(self, stream: list[Step]) -> float:
        """A vector is far dearer to build from nothing than to derive from a neighbour. A scalar saves
        a move, and a multiply if it is carried; but an inner loop must then set it up each time."""
        costs, nest, fields = self.canon.costs, stream[0].nest, header_of(stream[0]).fields
        saves = nest.runs * len(stream) * sum(2 * costs.move(field.type) for field in fields if field.type.lanes > 1)
        if not self._moves(stream):
            return saves + nest.runs * (nest.level == 0)
        set_up = (costs.step(fields[0].type) + 1) * nest.runs_at(nest.level - 1) if nest.level > 1 else 0
        return saves + 2 * nest.runs - set_up

    def _leading(self, streams: list[list[Step]], residents: Container[Step]) -> list[Option]:
        """One plain slot for these streams, and a bundle if they allow one."""
        served = sorted((send for stream in streams for send in stream), key=lambda send: send.at)
        span, free = span_of(served[0], served[-1]), [send for send in served if send not in residents]
        unled = [stream for stream in streams if stream[0] not in residents or self._moves(stream)]
        saves = sum(map(self._leading_saves, unled)) if len(served) > 1 or served[0].nest.level else 0
        slot = slot_for([stream[0] for stream in grouped(free, lambda send: send.nest)], span, self.in_flight)
        copies = sum(visit.send.nest.runs for visit in slot.visits if visit.send in slot.copied)
        options = [Option([slot], saves - copies * self.canon.costs.move(slot.fields[0].type))]
        if self.reuse and (bundled := Bundler(free, self.canon.costs, self.in_flight).best(span)):
            options.append(Option(bundled.slots, saves + bundled.saves))
        return options
