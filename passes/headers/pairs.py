"""Puts two kept 2D headers side by side, so that one instruction steps both.

    a.y = a.y + 8
    b.y = b.y + 8           ab = mad(ab, pattern, 8)

A pattern is a vector with a number at each field that changes, and zeros elsewhere. Bases that move by the same
amount need none, since a strided add reaches both.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import gcd

import attrs

from jitir.algebra.canonical import Algebra
from jitir.algebra.polynomials import Sum, signed
from jitir.ir.expr import Imm
from jitir.ir.stmt import For
from jitir.ir.types import s32, u64
from jitir.machine.costs import is_short
from jitir.passes.headers.kept import KeptHeader, Update
from jitir.passes.headers.requests import Field
from jitir.passes.headers.stalls import InFlight

Steps = Sequence[int | None]  # What is added to each field, if that is a constant.
Pattern = tuple[tuple[int, int], ...]  # The offset of each field that changes, and its number.
BASES: Pattern = ()
_MAX_HEADERS = 12  # Every two of them are tried.
_MAX_STRIDE = 4  # In elements.


@attrs.define(eq=False)
class Pair:
    first: KeptHeader
    second: KeptHeader
    joint: list[tuple[Update, Update]]  # Updates that are made together, before the earlier one's send.
    gains: Counter[Pattern]  # The instructions that each pattern would save.

    def saves(self, built: Sequence[Pattern] = ()) -> float:
        """With the patterns that pay for their building, or that are built already."""
        return sum(max(gain - set_up(pattern) * (pattern not in built), 0) for pattern, gain in self.gains.items())


def set_up(pattern: Pattern) -> int:
    return len(pattern) + 1 if pattern else 0


def steps_between(old: Sequence[Sum | None], new: Sequence[Sum | None], fields: Sequence[Field]) -> Steps:
    return [
        signed(b.const - a.const, field.type.bits) if a and b and a.poly is b.poly else None
        for a, b, field in zip(old, new, fields)
    ]


def joint_forms(fields: Sequence[Field], first: Steps, second: Steps, grf_bytes: int) -> dict[Pattern, int]:
    """The patterns that would make these steps of two headers in fewer instructions, each with its factor."""
    forms = {}
    if first[0] and first[0] == second[0] and s32.lo <= first[0] <= s32.hi:
        forms[BASES] = first[0]
    halves = (0, first), (grf_bytes, second)
    changed = [(at + f.offset, by) for at, steps in halves for f, by in zip(fields, steps) if by and f.type is s32]
    if len(changed) > 1:
        factor = gcd(*(by for _, by in changed)) * (1 if changed[0][1] > 0 else -1)
        factor = factor if is_short(factor) else 1
        forms[tuple([(at, by // factor) for at, by in changed])] = factor
    return forms


class Pairer:
    def __init__(self, algebra: Algebra, in_flight: InFlight) -> None:
        self.algebra, self.in_flight, self.grf_bytes = algebra, in_flight, algebra.costs.target.grf_bytes
        self._steps: dict[KeptHeader, dict[Update, Steps]] = {}

    def can_pair(self, header: KeptHeader) -> bool:
        costs = self.algebra.costs
        fits = header.size <= self.grf_bytes == 2 * _MAX_STRIDE * u64.size and header.fields[0].type is u64
        return fits and costs.step(u64) == 1 and self.algebra.writer.mad and header.updates[0].send.send.message.is_2d

    def pair(self, first: KeptHeader, second: KeptHeader) -> Pair:
        """Two updates can be joined if no other comes between them, and neither header is in flight."""
        steps, direct = self._steps_of(first) | self._steps_of(second), set(first.updates)
        order = sorted(steps, key=lambda update: update.send.at)
        readers = {update.send for update in order} - first.copied - second.copied
        found, at = Pair(first, second, [], Counter()), 0
        while at + 1 < len(order):
            a, b = order[at : at + 2]
            is_free = a.send.block is b.send.block and readers.isdisjoint(self.in_flight[a.send])
            at += 1
            if is_free and (a in direct) != (b in direct):
                found.joint.append((a, b))
                left, right = (a, b) if a in direct else (b, a)
                for pattern in joint_forms(first.fields, steps[left], steps[right], self.grf_bytes):
                    found.gains[pattern] += a.send.block.runs * max(len(pattern) - 1, 1)  # type: ignore[assignment]
                at += 1
        return found

    def best(self, headers: list[KeptHeader]) -> tuple[list[Pair], list[Pattern]]:
        """Pairs of these headers, and the patterns that are worth building for them."""
        headers = sorted(filter(self.can_pair, headers), key=lambda each: -sum(u.send.block.runs for u in each.updates))
        offers = [
            self.pair(a, b)
            for a, b in combinations([each for each in headers[:_MAX_HEADERS] if _is_busy(each)], 2)
            if a.fields == b.fields and a.updates[0].send.path[0] is b.updates[0].send.path[0]
        ]
        pairs, built = list[Pair](), list[Pattern]()
        while offers and (best := max(offers, key=lambda pair: pair.saves(built))).saves(built) > 1:
            pairs.append(best)
            built += [each for each, gain in best.gains.items() if each not in built and gain > set_up(each)]
            offers = [pair for pair in offers if {pair.first, pair.second}.isdisjoint((best.first, best.second))]
        return pairs, built

    def _steps_of(self, header: KeptHeader) -> dict[Update, Steps]:
        """From the update before in its block, which for the first of a loop is the last of the trip before."""
        if header not in self._steps:
            found = self._steps[header] = {}
            last = {update.send.block: update for update in header.updates}
            before: dict[object, Sequence[Sum | None]] = {}
            for update in header.updates:
                block = update.send.block
                old = before.get(block) or self._a_trip_earlier(last[block])
                found[update], before[block] = steps_between(old, update.values, header.fields), update.values
        return self._steps[header]

    def _a_trip_earlier(self, update: Update) -> Sequence[Sum | None]:
        owner, polys = update.send.block.owner, self.algebra.polys
        if owner is None or not isinstance(loop := owner.stmt, For) or not isinstance(loop.step, Imm):
            return [None] * len(update.values)
        earlier = polys.atom(loop.var).shifted(-loop.step.bits)
        return [polys.substitute(value, loop.var, earlier) for value in update.values]


def _is_busy(header: KeptHeader) -> bool:
    return len(header.updates) > 2 or any(update.send.block.level for update in header.updates)
