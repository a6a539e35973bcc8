"""hoist-masks and hoist-send-masks: compute each piece of a mask at its own loop level, and share it.

    for i {                               m = u16(y < h)
      load(..., y < h && x + i < w)       for i {
      load(..., y < h && z + i < w)         load(..., boolx16(m && u16(x + i < w)))
    }                                       load(..., boolx16(m && u16(z + i < w)))

The algebra reads a mask as a list of bounds on sums, in loop order. Its pieces are the bounds of outer loops together,
and each other bound alone. `MaskShaper` prices each mask as one chain of compares, and with some pieces packed into
integers. It writes the cheapest shape, in which each packed piece is one node. `place_lets` then offers those nodes
to the budget. Only masks change, and the lets that served nothing but masks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container
from functools import reduce
from typing import Any

import attrs

from jitir.algebra.canonical import Algebra
from jitir.algebra.conditions import Cond, Mask
from jitir.algebra.polynomials import Poly, Sum
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Block, Outline, Place
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.expr import Cast, Expr, Imm, Select
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.ops import packed_type
from jitir.ir.order import postorder
from jitir.ir.stmt import Let, Send, Stmt, StmtGroup, Store
from jitir.ir.types import Type, bool_, s32
from jitir.ir.walk import let_value, without_unused_lets
from jitir.machine.costs import constant_lanes
from jitir.passes.base import Context, define_pass
from jitir.passes.place_lets import place_lets
from jitir.values.levels import VOLATILE

_FAR = 1 << 30  # It takes a sum out of its bounds, if the other terms are less than a third as large.


def on_off_or_auto(text: str) -> bool | None:
    if text not in ("on", "off", "auto"):
        raise ValueError(f"expected on, off or auto, got {text!r}")
    return None if text == "auto" else text == "on"


@define_pass("hoist-send-masks", options={"label": str, "split": on_off_or_auto})
def hoist_send_masks(kernel: Kernel, context: Context, label: str | None = None, split: bool | None = None) -> Kernel:
    """Move the invariant masks of sends out of labelled groups, packed and shared."""
    before = context.measure(kernel)
    inside: set[int] = set()
    for place in before.outline.places:
        if isinstance(place.stmt, StmtGroup) and label in (None, place.stmt.label) and place.at not in inside:
            inside.update(range(place.at, place.end + 1))
    if not inside:
        context.remark("hoist masks from", label or "a group", False, reason="the kernel has no such group")
        return kernel
    return _hoisted(before, context, split, inside, sends_only=True)


@define_pass("hoist-masks", options={"split": on_off_or_auto})
def hoist_masks(kernel: Kernel, context: Context, split: bool | None = None) -> Kernel:
    """Hoist every mask piece by piece, each piece to its own loop level."""
    before = context.measure(kernel)
    return _hoisted(before, context, split, range(len(before.outline.places)), sends_only=False)


@define_pass("shape-masks", keeps_budget=False, keeps_cost=False)
def shape_masks(kernel: Kernel, context: Context) -> Kernel:
    """Pack the pieces of masks that are worth sharing, where they stand. It is the first step of hoist-masks."""
    outline = context.measure(kernel).outline
    return MaskShaper(outline, outline.algebra()).run()


def _hoisted(
    before: Measured, context: Context, split: bool | None, inside: Container[int], sends_only: bool
) -> Kernel:
    outline, draft = before.outline, context.draft()
    algebra = outline.algebra()
    # A mask cannot move above a let that it uses, so the lets that could move with it are inlined.
    for place in outline.places:
        if isinstance(let := place.stmt, Let) and algebra.can_inline(value := algebra.lift(let_value(let))):
            could_move = place.at in inside and value.level < max(place.block.level, sends_only)
            if could_move or isinstance(value, Mask):
                algebra.inline(let, value)

    def covers(place: Place) -> bool:
        return place.at in inside and (isinstance(place.stmt, Send) or not sends_only)

    shaper = MaskShaper(outline, algebra, split, covers)
    shaped = Outline(draft.stage(shape_masks.name, without_unused_lets(shaper.run())), outline)
    in_masks = set(postorder(shaper.written))
    placed = place_lets(shaped, before.limit, draft, leave_groups=sends_only, allows=in_masks.__contains__)
    return context.keep_if_better(before, [(placed.result, draft)])


@attrs.define(eq=False)
class _Demand:
    """All uses of one mask."""

    mask: Mask
    lanes: int
    block: Block
    runs: float = 0
    guarded_lanes: int = 1  # In oneDNN each lane reads its own bit, even of a scalar mask.
    packed: bool = False  # The whole mask is packed, so that it can be hoisted.
    shared: list[Mask] = attrs.Factory(list)  # The pieces that are packed by themselves.

    @property
    def hoisted_runs(self) -> float:
        return self.block.runs_at(self.mask.level)


class MaskShaper(ScopedMutator):
    """Rewrites the masks of the statements that it `covers`. `split` forces splitting at `&&` on or off."""

    shares_answers = True

    def __init__(
        self,
        outline: Outline,
        algebra: Algebra,
        split: bool | None = None,
        covers: Callable[[Place], bool] = lambda place: True,
    ) -> None:
        super().__init__(outline)
        self.algebra, self.split = algebra, split
        self.written: list[Expr] = []
        self._masks: dict[Expr, Mask] = {}
        self._users: set[Place] = set()
        self._demands: dict[tuple[Mask, int], _Demand] = {}
        self._piece_runs = defaultdict[Mask, float](float)
        for place in outline.places:
            for expr in place.exprs:
                if expr.type.is_bool and covers(place) and place.stmt.binds not in algebra.known:
                    self._note(place, expr)
        for demand in self._demands.values():
            for piece in _pieces(demand.mask):
                self._piece_runs[piece] += demand.hoisted_runs if self._may_pack(demand) else demand.runs
        for demand in self._demands.values():
            self._decide(demand)
        algebra.conditions.unsplit |= self._often_bounded()
        self._new = {old: self._rewritten(old, mask) for old, mask in self._masks.items()}

    def visits(self, place: Place) -> bool:
        return place in self._users

    def mutate(self, node: Any) -> Any:
        return self._new.get(node, node) if isinstance(node, Expr) else super().mutate(node)

    def _note(self, place: Place, expr: Expr) -> None:
        if not isinstance(mask := self.algebra.lift(expr), Mask):
            return
        self._masks[expr], lanes = mask, expr.type.lanes
        self._users.add(place)
        if mask and mask != self.algebra.conditions.never:
            demand = self._demands.setdefault((mask, lanes), _Demand(mask, lanes, place.block))
            demand.runs += place.block.weight
            demand.guarded_lanes = max(demand.guarded_lanes, lanes if lanes > 1 else _guarded_lanes(place.stmt))

    def _often_bounded(self) -> set[Poly]:
        """The sums that cost less to compute on each trip than to move their outer terms into each of their bounds."""
        bounds = defaultdict[tuple[Poly, Block], set[Cond]](set)
        for demand in self._demands.values():
            for cond in demand.mask:
                bounds[cond.poly, demand.block].add(cond)
        return {
            poly
            for (poly, block), conds in bounds.items()
            if (len(conds) - 1) * block.runs_at(poly.level - 1) > block.runs_at(poly.level) and poly.level
        }

    def _may_pack(self, demand: _Demand) -> bool:
        can_move = demand.mask.level < VOLATILE and demand.runs > demand.hoisted_runs
        return can_move and self.algebra.conditions.can_pack(demand.lanes)

    def _chain_cost(self, mask: Mask) -> float:
        return sum(map(self._cost, mask))

    def _cost(self, cond: Cond) -> float:
        costs, poly = self.algebra.costs, cond.poly
        if cond.opaque is not None:
            return costs.other_check(cond.opaque)
        return costs.bound_check(poly.lanes, _is_two_sided(cond), poly.lanes > 1 or poly.anchored)

    def _cost_in_place(self, piece: Mask, demand: _Demand) -> float:
        """What one use pays for a piece that is not packed. In a scalar mask, a two-sided test shares its add."""
        adds = sum(map(_is_two_sided, piece)) if demand.mask.lanes == 1 and piece.level < VOLATILE else 0
        return self._chain_cost(piece) - adds * max(1 - demand.block.runs_at(piece.level) / self._piece_runs[piece], 0)

    def _share_of_packing(self, piece: Mask, block: Block) -> float:
        """What one use pays towards computing a packed piece."""
        if _constant_bits(piece) is not None:
            return 0
        return (self._chain_cost(piece) + 1) * block.runs_at(piece.level) / self._piece_runs[piece]

    def _sharings(self, demand: _Demand) -> list[list[Mask]]:
        """The sets of pieces that are worth pricing as packed."""
        pieces, block = _pieces(demand.mask), demand.block
        if len(pieces) == 1 or self.split is False or not self.algebra.conditions.can_pack(demand.lanes):
            return [[]]
        movable = [piece for piece in pieces if piece.level < VOLATILE]
        reused = [piece for piece in movable if self._piece_runs[piece] > block.runs_at(piece.level)]
        if self.split and reused:
            return [reused]
        cheaper = [piece for piece in movable if self._share_of_packing(piece, block) < self._chain_cost(piece) - 1]
        return [[], cheaper, [piece for piece in cheaper if piece.lanes == 1], movable]

    def _decide(self, demand: _Demand) -> None:
        """Packing, unpacking and joining two packed pieces each take one instruction."""
        options, block = [], demand.block
        for shared in self._sharings(demand):
            rest = sum(self._cost_in_place(piece, demand) for piece in _pieces(demand.mask) if piece not in shared)
            bits = sum(self._share_of_packing(piece, block) for piece in shared) + max(len(shared) - 1, 0)
            if not shared:
                direct, packed = float(rest), rest + 1.0
            elif not rest:
                direct, packed = bits + 1, bits
            else:
                packed = bits + rest + 2
                direct = bits + rest + 1 if all(piece.lanes == 1 for piece in shared) else packed + 1
                if all(piece.lanes == 1 and piece.level < demand.mask.level for piece in shared):
                    direct += block.runs_at(max(piece.level for piece in shared)) / demand.runs - 1
            options.append((demand.runs * direct, False, shared))
            if self._may_pack(demand):
                options.append((demand.hoisted_runs * packed + demand.runs, True, shared))
        _, demand.packed, demand.shared = min(options, key=lambda option: option[0])

    def _rewritten(self, old: Expr, mask: Mask) -> Expr:
        algebra, demand = self.algebra, self._demands.get((mask, old.type.lanes))
        cost = algebra.writer.hoisted_cost
        if demand and (demand.packed or demand.shared):
            new = self._shaped(demand)
        else:
            new = algebra.write(mask, old.type)
            is_shared = any(cond.poly in algebra.conditions.unsplit for cond in mask)
            if new is old or (cost(new) >= cost(old) and not is_shared):
                return old
        self.written.append(new)
        return algebra.remember(new, mask)

    def _packed(self, piece: Mask, lanes: int, type_: Type) -> Expr:
        if (bits := _constant_bits(piece)) is not None:
            return Imm(bits, type_)
        target = self.outline.kernel.target
        outgrows_flag = target.onednn and type_.bits > max(target.simd, 16)  # Which is what a scalar mask fills.
        return Cast(type_, self.algebra.conditions.write(piece, lanes if piece.lanes > 1 or outgrows_flag else 1))

    def _shaped(self, demand: _Demand) -> Expr:
        lanes, type_, write = demand.lanes, packed_type(demand.guarded_lanes), self.algebra.conditions.write
        shared = sorted(demand.shared, key=lambda p: (_constant_bits(p) is not None, p.level, -self._piece_runs[p]))
        rest = Mask(cond for cond in demand.mask if not any(cond in piece for piece in shared))
        parts = [self._packed(piece, lanes, type_) for piece in shared]
        if rest and parts and not demand.packed and all(piece.lanes == 1 for piece in shared):
            if (folded := self._folded(rest, Mask(cond for piece in shared for cond in piece))) is not None:
                return write(folded, lanes)
            # A compare joins a chain of compares for free, which an unpacked mask does not.
            return broadcast(reduce(lambda a, b: a & b, parts), lanes).ne(broadcast(0, lanes)) & write(rest, lanes)
        if rest:
            parts.append(self._packed(rest, lanes, type_))
        return Cast(bool_.x(lanes), reduce(lambda a, b: a & b, parts))

    def _folded(self, inner: Mask, outer: Mask) -> Mask | None:
        """`c && i + x < n` is `i + (c ? x : FAR) < n`, where the select is hoisted as far as `c` and `x` are."""
        algebra, polys, (poly, lo, hi) = self.algebra, self.algebra.polys, inner[-1]
        fixed = Sum(polys.of_terms(term for term in poly.terms if term[0].level < poly.level and term[0].lanes == 1))
        moving = polys.subtract(Sum(poly), fixed)
        is_small = all(each.range.lo > -_FAR // 3 and each.range.hi < _FAR // 3 for each in (fixed, moving))
        if inner[-1].opaque is not None or outer.level >= poly.level or not is_small:
            return None
        if "select" in self.outline.kernel.target.lacks:
            return None
        choice = Select(algebra.write(outer, bool_), algebra.write(fixed, s32), Imm(-_FAR if hi is None else _FAR))
        pushed = polys.add(moving, polys.atom(choice))
        algebra.conditions.unsplit.update([pushed.poly] * (poly in algebra.conditions.unsplit))
        return Mask([*inner[:-1], Cond(pushed.poly, lo, hi)]) if not pushed.const else None


def _pieces(mask: Mask) -> list[Mask]:
    outer = Mask(cond for cond in mask if cond.poly.level < mask.level)
    return [outer] * bool(outer) + [Mask([cond]) for cond in mask[len(outer) :]]


def _is_two_sided(cond: Cond) -> bool:
    return cond.lo is not None and cond.hi is not None and cond.lo != cond.hi


def _guarded_lanes(stmt: Stmt) -> int:
    return stmt.message.slots if isinstance(stmt, Send) else stmt.type.lanes if isinstance(stmt, Store) else 1


def _constant_bits(piece: Mask) -> int | None:
    opaque = piece[0].opaque if len(piece) == 1 else None
    lanes = None if opaque is None else constant_lanes(opaque)
    return None if lanes is None else sum((lane == bool(piece[0].lo)) << at for at, lane in enumerate(lanes))
