"""Proposes a slot that holds the addresses of several sends, so that one vector add moves them all on.

An instruction covers two registers, and a header starts on a register, so two sends can read the slot
directly. Where a 64-bit add is emulated, further sends gain by moving their address out of its other lanes.
"""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

from jitir.analysis.cost import CostModel
from jitir.ir.message import SMALLEST_HEADER
from jitir.ir.target import Target
from jitir.ir.types import u32
from jitir.passes.planner.slots import Option, Slot, Visit, header_of
from jitir.passes.planner.stalls import InFlight
from jitir.passes.planner.steps import Field, Step

_MAX_LANES = 32
_MAX_RUNS = 1e30  # Those of a deep nest can outgrow a float.
_RAMP = 3  # Instructions for a constant vector of offsets.

_Pattern = tuple[int, ...]  # The offset of each send of a bundle from the first.


def _const(send: Step) -> int:
    return header_of(send).values[0].const


def _can_bundle(send: Step, target: Target) -> bool:
    """jitir's own sends go to back ends that pay for each lane of an add, the idle ones too."""
    fields = header_of(send).fields
    type_, grf = fields[0].type, target.grf_bytes
    if send.send.message.type:
        return False
    return len(fields) == 1 and max(type_.size, SMALLEST_HEADER) <= grf and 16 * grf <= _MAX_LANES * type_.bits


class Bundler:
    """The sends are in order, and those of one block are one stream."""

    def __init__(self, sends: list[Step], costs: CostModel, in_flight: InFlight) -> None:
        self.sends, self.costs, self.in_flight = sends, costs, in_flight
        self.grf, self.type = costs.target.grf_bytes, header_of(sends[0]).fields[0].type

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
            if a.nest is b.nest:
                gaps[0, _const(b) - _const(a)] += round(min(_MAX_RUNS, a.nest.runs) * 100)
        busiest = max(self.sends, key=lambda send: send.nest.runs).nest
        start = [_const(send) for send in self.sends if send.nest is busiest][:most]
        patterns = [pattern for pattern, _ in gaps.most_common(1)]
        patterns += [tuple(const - start[0] for const in start[:count]) for count in range(2, len(start) + 1)]
        return [pattern for pattern in dict.fromkeys(patterns) if max(pattern) - min(pattern) <= u32.hi]

    def _option(self, pattern: _Pattern, cells: list[int], span: tuple[int, int]) -> Option:
        costs, sends, wide = self.costs, self.sends, self.type.x(16 * self.grf // self.type.bits)
        step, move, order = costs.step(self.type), costs.move(self.type), sorted(cells)
        slot = Slot(tuple(Field(cell, self.type) for cell in order), [], *span, wide)
        offsets = [pattern[cells.index(cell)] for cell in order]
        leaders: dict[object, Visit] = {}
        saves, at = -min((len(cells) - 1) * step, costs.step(wide) + _RAMP), 0
        while at < len(sends):
            first, count = sends[at], 1
            for send, offset in zip(sends[at + 1 : at + len(pattern)], pattern[1:]):
                if send.nest is not first.nest or _const(send) - _const(first) != offset:
                    break
                count += 1
            gain = count * step - costs.step(wide) - max(count - 2, 0) * move
            if gain > 0 or first.nest not in leaders:
                values = tuple(header_of(first).values[0].shifted(offset) for offset in offsets)
                riders = {send: order.index(cell) for send, cell in zip(sends[at : at + count], cells)}
                slot.visits.append(Visit(first, values, riders))
                leaders.setdefault(first.nest, slot.visits[-1])
                slot.copied.update(sends[at + 2 : at + count])
                saves += first.nest.runs * gain  # type: ignore[assignment]
            at += count
        return Option([slot], saves - move * sum(send.nest.runs for send in self._avoid_stalls(slot, leaders)))

    def _avoid_stalls(self, slot: Slot, leaders: dict[object, Visit]) -> list[Step]:
        """The first bundle of a block must step the slot itself. Returns the sends that take a copy for that."""
        readers: dict[Step, Visit] = {}
        for visit in slot.visits:
            visit.apart = leaders[visit.send.nest] is not visit and any(
                s in readers for s in self.in_flight[visit.send]
            )
            if not visit.apart:
                readers |= {send: visit for send in visit.riders if send not in slot.copied}
        copied = []
        for visit in slot.visits:
            for earlier in self.in_flight[visit.send]:
                other = readers.get(earlier)
                if visit.apart or other is None or other.apart or earlier in slot.copied:
                    continue
                if leaders[earlier.nest] is other:
                    slot.copied.add(earlier)
                    copied.append(earlier)
                else:
                    other.apart = True
        return copied
