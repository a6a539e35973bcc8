"""Proposes a kept header that holds the addresses of several sends, so that one vector add moves them all on.

An instruction covers two registers, and a header starts on a register, so two sends can read the kept header
directly. Where a 64-bit add is emulated, further sends gain by moving their address out of its other lanes.
"""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

from jitir.ir.message import SMALLEST_HEADER
from jitir.ir.target import Target
from jitir.ir.types import u32
from jitir.machine.costs import CostModel
from jitir.passes.headers.kept import KeptHeader, Option, Update
from jitir.passes.headers.requests import Field, Request
from jitir.passes.headers.stalls import InFlight

_MAX_LANES = 32
_MAX_RUNS = 1e30  # Those of a deep block can outgrow a float.

_Pattern = tuple[int, ...]  # The offset of each send of a bundle from the first.


def _const(send: Request) -> int:
    return send.values[0].const


def _can_bundle(send: Request, target: Target) -> bool:
    """jitir's own sends go to back ends that pay for each lane of an add, the idle ones too."""
    fields = send.fields
    type_, grf = fields[0].type, target.grf_bytes
    if send.send.message.type:
        return False
    return len(fields) == 1 and max(type_.size, SMALLEST_HEADER) <= grf and 16 * grf <= _MAX_LANES * type_.bits


class Bundler:
    """The sends are in order, and those of one block are one stream."""

    def __init__(self, sends: list[Request], costs: CostModel, in_flight: InFlight) -> None:
        self.sends, self.costs, self.in_flight = sends, costs, in_flight
        self.grf, self.type = costs.target.grf_bytes, sends[0].fields[0].type

    def best(self, span: tuple[int, int]) -> Option | None:
        """Its `saves` is the gain over deriving each header by itself."""
        type_ = self.type
        if len(self.sends) < 2 or not all(_can_bundle(send, self.costs.target) for send in self.sends):
            return None
        others = [at for at in range(0, 2 * self.grf, type_.size) if at % self.grf]
        cells = [0, self.grf] + others * (type_.lanes == 1 and self.costs.move(type_) < self.costs.step(type_))
        options = [self._option(pattern, cells[: len(pattern)], span) for pattern in self._patterns(len(cells))]
        return max((option for option in options if option.saves > 0), key=lambda option: option.saves, default=None)

    def _patterns(self, most: int) -> list[_Pattern]:
        """The commonest gap between neighbours, and the ways in which the busiest block starts."""
        gaps: Counter[_Pattern] = Counter()
        for a, b in pairwise(self.sends):
            if a.block is b.block:
                gaps[0, _const(b) - _const(a)] += round(min(_MAX_RUNS, a.block.runs) * 100)
        busiest = max(self.sends, key=lambda send: send.block.runs).block
        start = [_const(send) for send in self.sends if send.block is busiest][:most]
        patterns = [pattern for pattern, _ in gaps.most_common(1)]
        patterns += [tuple(const - start[0] for const in start[:count]) for count in range(2, len(start) + 1)]
        return [pattern for pattern in dict.fromkeys(patterns) if max(pattern) - min(pattern) <= u32.hi]

    def _option(self, pattern: _Pattern, cells: list[int], span: tuple[int, int]) -> Option:
        costs, sends, wide = self.costs, self.sends, self.type.x(16 * self.grf // self.type.bits)
        step, move, order = costs.step(self.type), costs.move(self.type), sorted(cells)
        kept = KeptHeader(tuple(Field(cell, self.type) for cell in order), [], *span, wide)
        offsets = [pattern[cells.index(cell)] for cell in order]
        leaders: dict[object, Update] = {}
        saves, at = -min((len(cells) - 1) * step, costs.step(wide) + costs.ramp), 0
        while at < len(sends):
            first, count = sends[at], 1
            for send, offset in zip(sends[at + 1 : at + len(pattern)], pattern[1:]):
                if send.block is not first.block or _const(send) - _const(first) != offset:
                    break
                count += 1
            gain = count * step - costs.step(wide) - max(count - 2, 0) * move
            if gain > 0 or first.block not in leaders:
                values = tuple(first.values[0].shifted(offset) for offset in offsets)
                readers = {send: order.index(cell) for send, cell in zip(sends[at : at + count], cells)}
                kept.updates.append(Update(first, values, readers))
                leaders.setdefault(first.block, kept.updates[-1])
                kept.copied.update(sends[at + 2 : at + count])
                saves += first.block.runs * gain  # type: ignore[assignment]
            at += count
        return Option([kept], saves - move * sum(send.block.runs for send in self._avoid_stalls(kept, leaders)))

    def _avoid_stalls(self, kept: KeptHeader, leaders: dict[object, Update]) -> list[Request]:
        """The first bundle of a block must step the kept header itself. Returns the sends that take a copy for that."""
        readers: dict[Request, Update] = {}
        for update in kept.updates:
            update.apart = leaders[update.send.block] is not update and any(
                s in readers for s in self.in_flight[update.send]
            )
            if not update.apart:
                readers |= {send: update for send in update.readers if send not in kept.copied}
        copied = []
        for update in kept.updates:
            for earlier in self.in_flight[update.send]:
                other = readers.get(earlier)
                if update.apart or other is None or other.apart or earlier in kept.copied:
                    continue
                if leaders[earlier.block] is other:
                    kept.copied.add(earlier)
                    copied.append(earlier)
                else:
                    other.apart = True
        return copied
