"""Proposes kept headers for block and scattered sends.

A stream is the sends of one block whose addresses differ by constants. A header that is sent again
unchanged may stay resident. For the rest, one kept header leads the stream: it is stepped in place from
trip to trip, and the others derive their headers from it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator

from jitir.algebra.canonical import Algebra
from jitir.analysis.outline import Block
from jitir.passes.headers.bundles import Bundler
from jitir.passes.headers.kept import Choice, Option, before_loops, grouped, kept_for, shared_block, span_of
from jitir.passes.headers.requests import Request
from jitir.passes.headers.stalls import InFlight

_RESIDENT_SHARES = (0, 1 / 3, 2 / 3, 1)
_CLEARLY_MORE = 1.05


class Streams:
    """`reuse` allows residents and bundles, and `carry` counts on stepping through loops."""

    def __init__(self, algebra: Algebra, in_flight: InFlight, reuse: bool, carry: bool) -> None:
        self.algebra, self.in_flight, self.reuse, self.carry = algebra, in_flight, reuse, carry

    def choices(self, sends: list[Request]) -> Iterator[Choice]:
        def family_key(send: Request) -> tuple[object, ...]:
            return send.path[0], send.fields, *(before_loops(value, self.algebra.polys).poly for value in send.values)

        for family in grouped(sends, family_key):
            streams = grouped(family, lambda send: (send.block, *(value.poly for value in send.values)))
            repeated = self._repeated(family) if self.reuse else []
            counts = dict.fromkeys(round(share * len(repeated)) for share in _RESIDENT_SHARES)
            options = [option for count in counts for option in self._options(streams, repeated[:count])]
            if options := self._worth_their_size(options):
                yield Choice(family, options)

    def _worth_their_size(self, options: list[Option]) -> list[Option]:
        """Savings are estimates, the less sure the more headers they span, so a larger one must save clearly more."""
        kept, best, target = [], 0.0, self.algebra.costs.target
        for option in sorted(options, key=lambda option: (option.held_bytes(target) + option.briefly, -option.saves)):
            if option.saves > best * _CLEARLY_MORE:
                kept.append(option)
                best = option.saves
        return kept

    def _repeated(self, family: list[Request]) -> list[tuple[list[Request], float]]:
        """The sends of each header that could stay resident, with what that saves, best first."""
        found = []
        for same in grouped(family, lambda send: send.values):
            fields, values = same[0].fields, same[0].values
            builds = shared_block(same[0].block, same[-1].block).runs_at(max(value.poly.level for value in values))
            if (spared := sum(send.block.runs for send in same) - builds) > 0:
                found.append((same, spared * sum(self.algebra.costs.step(field.type) for field in fields)))
        return sorted(found, key=lambda resident: -resident[1])

    def _options(self, streams: list[list[Request]], repeated: list[tuple[list[Request], float]]) -> list[Option]:
        """These residents alone, with a leading kept header for the other sends, and with bundles."""
        headers = [kept_for(same, span_of(same[0], same[-1]), self.in_flight) for same, _ in repeated]
        residents = {update.send: kept for kept in headers for update in kept.updates}
        saves = sum(saves for _, saves in repeated)
        # Streams of one block need a leading kept header each. Those of different blocks hand theirs on.
        ranks, led = Counter[Block](), dict[int, list[list[Request]]]()
        for stream in streams:
            if stream[0].values[0].is_const:
                continue
            if stream[0] in residents and (not self._moves(stream) or all(send in residents for send in stream)):
                residents[stream[0]].end = max(residents[stream[0]].end, span_of(stream[0], stream[-1])[1])
                saves += self._leading_saves(stream)
            if any(send not in residents for send in stream):
                led.setdefault(ranks[stream[0].block], []).append(stream)
                ranks[stream[0].block] += 1
        leading = [self._leading(group, residents) for group in led.values()]
        options = [Option(headers, saves)]
        for kind in range(max(map(len, leading), default=0)):
            parts = [options[0], *(max(each[: kind + 1], key=lambda option: option.saves) for each in leading)]
            useful = [part for part in parts if part.saves > 0]
            headers = [kept for part in useful for kept in part.headers]
            options.append(Option(headers, sum(part.saves for part in useful), sum(part.briefly for part in useful)))
        return options

    def _moves(self, stream: list[Request]) -> bool:
        first = stream[0]
        return self.carry and first.path[0].level < first.values[0].level == first.block.level

    def _leading_saves(self, stream: list[Request]) -> float:
        """A vector is far dearer to build from nothing than to derive from a neighbour. A scalar saves
        a move, and a multiply if it is carried; but an inner loop must then set it up each time."""
        costs, block, fields = self.algebra.costs, stream[0].block, stream[0].fields
        saves = block.runs * len(stream) * sum(2 * costs.move(field.type) for field in fields if field.type.lanes > 1)
        if not self._moves(stream):
            return saves + block.runs * (block.level == 0)
        set_up = (costs.step(fields[0].type) + 1) * block.runs_at(block.level - 1) if block.level > 1 else 0
        return saves + 2 * block.runs - set_up

    def _leading(self, streams: list[list[Request]], residents: Container[Request]) -> list[Option]:
        """One plain kept header for these streams, and a bundle if they allow one."""
        served = sorted((send for stream in streams for send in stream), key=lambda send: send.at)
        span, free = span_of(served[0], served[-1]), [send for send in served if send not in residents]
        unled = [stream for stream in streams if stream[0] not in residents or self._moves(stream)]
        saves = sum(map(self._leading_saves, unled)) if len(served) > 1 or served[0].block.level else 0
        kept = kept_for([stream[0] for stream in grouped(free, lambda send: send.block)], span, self.in_flight)
        copies = sum(update.send.block.runs for update in kept.updates if update.send in kept.copied)
        options = [Option([kept], saves - copies * self.algebra.costs.move(kept.fields[0].type))]
        for bundled in Bundler(free, self.algebra.costs, self.in_flight).options(span) if self.reuse else ():
            options.append(Option(bundled.headers, saves + bundled.saves, bundled.briefly))
        return options
