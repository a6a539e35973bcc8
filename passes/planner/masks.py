"""Shapes masks: which pieces are packed once and shared, and which are compared where they are used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce

import attrs

from jitir.algebra.canonical import Canonicalizer
from jitir.algebra.conditions import MAX_PACKED_LANES, Cond, Mask
from jitir.algebra.polynomials import VOLATILE, Sum
from jitir.analysis.cost import constant_lanes
from jitir.ir.expr import ZERO, Cast, Expr, Imm, Select
from jitir.ir.make import broadcast
from jitir.ir.ops import packed_type
from jitir.ir.stmt import Send, Stmt, Store
from jitir.ir.types import Type, bool_, s32
from jitir.passes.planner.steps import Nest, Step

_POISON = 1 << 30


@attrs.define(eq=False)
class _Demand:
    mask: Mask
    lanes: int
    nest: Nest
    uses: float = 0
    reach: int = 1  # The most lanes that it guards. In oneDNN each reads its own bit, even of a scalar mask.
    packed: bool = False
    shared: list[Mask] = attrs.Factory(list)  # The pieces that come packed from elsewhere.

    @property
    def hoisted_runs(self) -> float:
        return self.nest.runs_at(self.mask.level)

    @property
    def may_pack(self) -> bool:
        return self.lanes <= MAX_PACKED_LANES and self.mask.level < VOLATILE and self.uses > self.hoisted_runs


class MaskShaper:
    """`note` the steps, then `write` each mask. `split` forces splitting at `&&` on or off."""

    def __init__(self, canon: Canonicalizer, split: bool | None = None) -> None:
        self.canon, self.split = canon, split
        self._demands: dict[tuple[Mask, int], _Demand] = {}
        self._piece_uses = defaultdict[Mask, float](float)
        self._written: dict[tuple[Mask, int], Expr] = {}

    def note(self, steps: Iterable[Step]) -> None:
        """Decide the shapes of the masks that these steps use."""
        for step in steps:
            for at, mask in enumerate(() if step.seen_through else step.values):
                if mask.__class__ is Mask and mask and mask != self.canon.conditions.never:
                    lanes = step.stmt.exprs[at].type.lanes
                    demand = self._demands.setdefault((mask, lanes), _Demand(mask, lanes, step.nest))
                    demand.uses += step.nest.runs
                    demand.reach = max(demand.reach, lanes if lanes > 1 else _guarded_lanes(step.stmt))
        for demand in self._demands.values():
            for piece in self._pieces(demand.mask):
                self._piece_uses[piece] += demand.hoisted_runs if demand.may_pack else demand.uses
        for demand in self._demands.values():
            self._decide(demand)

    def is_reshaped(self, mask: Mask, lanes: int) -> bool:
        demand = self._demands.get((mask, lanes))
        return demand is not None and (demand.packed or bool(demand.shared))

    def write(self, mask: Mask, lanes: int) -> Expr:
        if not self.is_reshaped(mask, lanes):
            return self.canon.conditions.write(mask, lanes)
        if (mask, lanes) not in self._written:
            self._written[mask, lanes] = self._shaped(self._demands[mask, lanes])
        return self._written[mask, lanes]

    @staticmethod
    def _pieces(mask: Mask) -> list[Mask]:
        """The conditions of outer loops as one piece, and each of the others alone."""
        outer = Mask(cond for cond in mask if cond.poly.level < mask.level)
        return [outer] * bool(outer) + [Mask([cond]) for cond in mask[len(outer) :]]

    def _chain_cost(self, mask: Mask) -> float:
        return sum(self._cost(cond) for cond in mask)

    def _cost(self, cond: Cond) -> float:
        if cond.opaque is not None:
            return 3 + min(int(self.canon.costs.expr(cond.opaque)), 4)
        two_sided = cond.lo is not None and cond.hi is not None and cond.lo != cond.hi
        operand = 0.5 * (cond.poly.lanes > 1 or cond.poly.tied)  # It takes an add, or else registers.
        return (1 + max(two_sided, operand)) * self.canon.costs.issues(s32.size * cond.poly.lanes)

    def _share_of_packing(self, piece: Mask, nest: Nest) -> float:
        """What one use pays towards computing a packed piece."""
        if _constant_bits(piece) is not None:
            return 0
        return (self._chain_cost(piece) + 1) * nest.runs_at(piece.level) / self._piece_uses[piece]

    def _decide(self, demand: _Demand) -> None:
        pieces, nest = self._pieces(demand.mask), demand.nest
        choices: list[list[Mask]] = [[]]
        if len(pieces) > 1 and demand.lanes <= MAX_PACKED_LANES and self.split is not False:
            sharable = [p for p in pieces if p.level < VOLATILE]
            worthy = [p for p in sharable if self._share_of_packing(p, nest) < self._chain_cost(p) - 1]
            reused = [p for p in sharable if self._piece_uses[p] > nest.runs_at(p.level)]
            choices = [reused] if self.split and reused else [[], worthy, [p for p in worthy if p.lanes == 1], sharable]
        options = []
        for shared in choices:
            rest = sum(self._chain_cost(piece) for piece in pieces if piece not in shared)
            bits = sum(self._share_of_packing(piece, nest) for piece in shared) + max(len(shared) - 1, 0)
            if not shared:
                direct, packed = float(rest), rest + 1.0
            elif not rest:
                direct, packed = bits + 1, bits
            else:
                packed = bits + rest + 2
                direct = bits + rest + 1 if all(piece.lanes == 1 for piece in shared) else packed + 1
                if all(piece.lanes == 1 and piece.level < demand.mask.level for piece in shared):
                    direct += nest.runs_at(max(piece.level for piece in shared)) / demand.uses - 1
            options.append((demand.uses * direct, False, shared))
            if demand.may_pack:
                options.append((demand.hoisted_runs * packed + demand.uses, True, shared))
        _, demand.packed, demand.shared = min(options, key=lambda option: option[0])

    def _packed(self, piece: Mask, lanes: int, type_: Type) -> Expr:
        bits = _constant_bits(piece)
        if bits is not None:
            return Imm(bits, type_)
        return Cast(type_, self.canon.conditions.write(piece, lanes if piece.lanes > 1 else 1))

    def _shaped(self, demand: _Demand) -> Expr:
        lanes, type_ = demand.lanes, packed_type(demand.reach)
        shared = sorted(demand.shared, key=lambda p: (_constant_bits(p) is not None, p.level, -self._piece_uses[p]))
        rest = Mask(cond for cond in demand.mask if not any(cond in piece for piece in shared))
        parts = [self._packed(piece, lanes, type_) for piece in shared]
        if rest and parts and not demand.packed and all(piece.lanes == 1 for piece in shared):
            outer = Mask(cond for piece in shared for cond in piece)
            if (poisoned := self._poisoned(rest, outer)) is not None:
                return self.canon.conditions.write(poisoned, lanes)
            # A compare joins a chain of compares for free, which an unpacked mask does not.
            any_set = broadcast(reduce(lambda a, b: a & b, parts), lanes).ne(broadcast(0, lanes))
            return any_set & self.canon.conditions.write(rest, lanes)
        if rest:
            parts.append(self._packed(rest, lanes, type_))
        return Cast(bool_.x(lanes), reduce(lambda a, b: a & b, parts))

    def _poisoned(self, inner: Mask, outer: Mask) -> Mask | None:
        """`inner`, with a hoistable term that pushes one of its sums out of bounds wherever `outer` fails."""
        polys, (poly, lo, hi) = self.canon.polys, inner[-1]
        if inner[-1].opaque is not None or outer.level >= poly.level or max(map(abs, poly.range[:2])) >= _POISON // 2:
            return None
        push = Select(self.canon.conditions.write(outer, 1), ZERO, Imm(-_POISON if hi is None else _POISON))
        pushed = polys.add(Sum(poly), polys.atom(push))
        return Mask([*inner[:-1], Cond(pushed.poly, lo, hi)]) if not pushed.const else None


def _guarded_lanes(stmt: Stmt) -> int:
    return stmt.message.slots if isinstance(stmt, Send) else stmt.type.lanes if isinstance(stmt, Store) else 1


def _constant_bits(piece: Mask) -> int | None:
    opaque = piece[0].opaque if len(piece) == 1 else None
    lanes = None if opaque is None else constant_lanes(opaque)
    return None if lanes is None else sum((lane == bool(piece[0].lo)) << at for at, lane in enumerate(lanes))
