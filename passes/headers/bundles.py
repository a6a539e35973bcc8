"""Proposes a kept header that holds the addresses of several sends, so that one vector add moves them all on.

An instruction covers two registers, and a header starts on a register, so two sends can read the kept header
directly. Where a 64-bit add is emulated, further sends gain by moving their address out of its other lanes.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from itertools import groupby

from jitir.ir.message import SMALLEST_HEADER
from jitir.ir.target import Target
from jitir.ir.types import u32
from jitir.machine.costs import CostModel
from jitir.passes.headers.kept import KeptHeader, Option, Update
from jitir.passes.headers.requests import Field, Request
from jitir.passes.headers.stalls import InFlight

_MAX_LANES = 32
_MAX_RUNS = 1e30  # Those of a deep block can outgrow a float.
_REACH = 12  # The other sends that may lie between those of one bundle.
_LONGEST = 32  # All sends from the first of a bundle to its last.
_GAP_REACH, _GAPS, _SAMPLE = 7, 3, 48  # Gaps are counted over this many sends, in the start of each block.

_Bundle = dict[Request, int]  # The byte at which each send finds its address.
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
        self.wide = self.type.x(min(16 * self.grf // self.type.bits, _MAX_LANES))
        others = [at for at in range(0, 2 * self.grf, self.type.size) if at % self.grf]
        self.cells = [0, self.grf] + others * (self.type.lanes == 1 and costs.move(self.type) < costs.step(self.type))
        self.runs = [list(run) for _, run in groupby(sends, lambda send: send.block)]

    def options(self, span: tuple[int, int]) -> list[Option]:
        """The best bundles of neighbouring sends, and if they save more, those of sends that lie further apart.

        An option's `saves` is the gain over deriving each header by itself.
        """
        if len(self.sends) < 2 or not all(_can_bundle(send, self.costs.target) for send in self.sends):
            return []
        found: list[Option] = []
        for reach in (0, _REACH):
            plans = [(self._plan(pattern, reach), pattern) for pattern in self._patterns(reach)]
            if plans:
                (bundles, saves), pattern = max(plans, key=lambda plan: plan[0][1])
                if saves > max((option.saves for option in found), default=0):
                    found.append(self._option(pattern, bundles, saves, span))
        return [option for option in found if option.saves > 0]

    def _patterns(self, reach: int) -> list[_Pattern]:
        """The commonest gaps between sends, and the ways in which the busiest block starts."""
        gaps: Counter[int] = Counter()
        for run in self.runs:
            consts, weight = [_const(send) for send in run[:_SAMPLE]], round(min(_MAX_RUNS, run[0].block.runs) * 100)
            for distance in range(1, _GAP_REACH if reach else 2):
                for a, b in zip(consts, consts[distance:]):
                    gaps[b - a] += weight * (a != b)
        busiest = max(self.runs, key=lambda run: run[0].block.runs)
        start = list(dict.fromkeys(_const(send) for send in busiest))[: len(self.cells)]
        patterns: list[_Pattern] = [(0, gap) for gap, count in gaps.most_common(_GAPS if reach else 1) if count]
        for count in range(len(start) if reach else 2, len(start) + 1):
            patterns.append(tuple(const - start[0] for const in start[:count]))
        return [each for each in dict.fromkeys(patterns) if each[1:] and max(each) - min(each) <= u32.hi]

    def _plan(self, pattern: _Pattern, reach: int) -> tuple[list[_Bundle], float]:
        """Each send that has no bundle yet starts one. It takes the later sends that fit, as long as at most `reach`
        others lie between."""
        costs, bundles, led = self.costs, list[_Bundle](), set[object]()
        step, move, wide_step = costs.step(self.type), costs.move(self.type), costs.step(self.wide)
        saves: float = -min((len(pattern) - 1) * step, wide_step + costs.ramp)
        for run in self.runs:
            block, waiting = run[0].block, dict.fromkeys(run)
            for at, first in enumerate(run):
                if first not in waiting:
                    continue
                cell_of = {_const(first) + offset: cell for offset, cell in zip(pattern, self.cells)}
                bundle, passed = _Bundle(), 0
                for send in run[at : at + _LONGEST]:
                    if send in waiting and (cell := cell_of.get(_const(send))) is not None:
                        bundle[send] = cell
                    elif (passed := passed + 1) > reach:
                        break
                gain = len(bundle) * step - wide_step - move * sum(cell % self.grf > 0 for cell in bundle.values())
                if gain > 0 or block not in led:
                    bundles.append(bundle)
                    led.add(block)
                    saves += block.runs * gain
                    for send in bundle:
                        del waiting[send]
        return bundles, saves

    def _option(self, pattern: _Pattern, bundles: list[_Bundle], saves: float, span: tuple[int, int]) -> Option:
        cells = dict(sorted(zip(self.cells, pattern)))
        kept, order = KeptHeader(tuple(Field(cell, self.type) for cell in cells), [], *span, self.wide), list(cells)
        for bundle in bundles:
            first = next(iter(bundle))
            values = tuple(first.values[0].shifted(offset) for offset in cells.values())
            kept.updates.append(Update(first, values, {send: order.index(cell) for send, cell in bundle.items()}))
            kept.copied.update(send for send, cell in bundle.items() if cell % self.grf)
        copies = sum(send.block.runs for send in self._avoid_stalls(kept))
        ends = sorted(max(send.at for send in update.readers) for update in kept.updates if update.apart)
        starts = [update.send.at for update in kept.updates if update.apart]
        overlap = max((at - bisect_left(ends, start) + 1 for at, start in enumerate(starts)), default=0)
        return Option([kept], saves - self.costs.move(self.type) * copies, overlap * kept.size)

    def _avoid_stalls(self, kept: KeptHeader) -> list[Request]:
        """The first bundle of a block must step the kept header itself. Returns the sends that take a copy for that."""
        leaders = {update.send.block: update for update in reversed(kept.updates)}
        readers: dict[Request, Update] = {}
        needed_until = -1
        for update in kept.updates:
            is_busy = needed_until > update.send.at or any(send in readers for send in self.in_flight[update.send])
            update.apart = is_busy and leaders[update.send.block] is not update
            if not update.apart:
                readers |= {send: update for send in update.readers if send not in kept.copied}
                needed_until = max(send.at for send in update.readers)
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
