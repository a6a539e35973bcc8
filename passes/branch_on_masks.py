"""branch-on-masks: tests a mask once for a run of sends that share it, if all of its lanes agree.

    prefetch(a, y < h)                  if (y < h) {
    prefetch(b, y < h)                    prefetch(a)
    prefetch(c, y < h)                    ...
    prefetch(d, y < h)                  }

The other arm keeps what must happen anyway: the zeros of the loads that fill, and the stores to headers that are
used later. It declines a run that is too short to pay for the branch, or for which the limit on growth has no room.
"""

from __future__ import annotations

from typing import Any

import attrs

from jitir.algebra.conditions import Mask
from jitir.analysis.effects import loads_in
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline, Place
from jitir.analysis.registers import last_uses
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.expr import LOADS, Buffer, Expr, Imm, Space
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, If, Let, Send, Seq, Stmt, Store
from jitir.ir.types import bool_
from jitir.ir.walk import clone, without_unused_lets
from jitir.limits import MAX_BLOCK_NESTING
from jitir.machine.costs import takes_code
from jitir.passes.base import Context, define_pass
from jitir.passes.unroll import GROWTH, size_limit

_SHORTEST = 4  # Sends. A compare and a branch take three instructions, so fewer rarely pay.
_GAP = 2  # The other sends that may lie between two of a run. Both arms have them.


@define_pass("branch-on-masks", options={"growth": float})
def branch_on_masks(kernel: Kernel, context: Context, growth: float = GROWTH) -> Kernel:
    """Test a mask once, with a branch, for a run of sends that share it."""
    before, draft = context.measure(kernel), context.draft()
    return context.keep_if_better(before, [(branched(before, size_limit(before, growth), draft), draft)])


def branched(before: Measured, max_size: float, context: Context) -> Measured:
    """The runs that are sent most often get the room first."""
    if not (runs := _runs(before.outline)):
        return before
    brancher, room = _Brancher(before.outline, context), max_size - before.size
    for run in sorted(runs, key=lambda run: -run.sends[0].block.runs * len(run.sends)):
        room -= brancher.offer(run, room)
    return Measured(without_unused_lets(brancher.run()), before.outline) if brancher.replacements else before


@attrs.define
class _Run:
    """Sends of one block that have one mask, with little between them but work on their addresses."""

    mask: Expr
    sends: list[Place]
    last: int  # The number of the last one, among all sends.


def _runs(outline: Outline) -> list[_Run]:
    runs, unfinished, block, count = list[_Run](), dict[Expr, _Run](), outline.root, 0
    for place in outline.places:
        stmt = place.stmt
        if unfinished and (place.block is not block or not _may_be_in_run(stmt, outline)):
            unfinished = {}
        if isinstance(stmt, Send):
            block, count, mask = place.block, count + 1, stmt.mask
            if mask is not None and not mask.is_const and not mask.summary & LOADS:
                if mask not in unfinished or count - unfinished[mask].last > _GAP + 1:
                    unfinished[mask] = _Run(mask, [], count)
                    runs.append(unfinished[mask])
                unfinished[mask].sends.append(place)
                unfinished[mask].last = count
    return [run for run in runs if len(run.sends) >= _SHORTEST and run.sends[0].block.depth < MAX_BLOCK_NESTING]


def _may_be_in_run(stmt: Stmt, outline: Outline) -> bool:
    if isinstance(stmt, Let):  # It will go before the branch, so it may neither load nor name an alloc.
        names_alloc = any(isinstance(node, Buffer) and node.size for node in postorder([stmt.value]))
        return not stmt.value.summary & LOADS and not names_alloc
    if isinstance(stmt, Alloc):
        return stmt.buffer.space is Space.REGISTER
    return isinstance(stmt, Send) or (isinstance(stmt, Store) and not outline.data.holds_data(stmt.buffer))


class _Brancher(ScopedMutator):
    def __init__(self, outline: Outline, context: Context) -> None:
        super().__init__(outline)
        self.replacements: dict[Place, Seq] = {}
        self._context, self._uses, self._algebra = context, last_uses(outline), outline.algebra()

    def visits(self, place: Place) -> bool:
        return place in self.replacements

    def mutate(self, node: Any) -> Any:
        return self.replacements[self.place]

    def offer(self, run: _Run, room: float) -> int:
        """Put a run under a branch if that pays. Returns the statements that it adds."""
        first, last, costs, value = run.sends[0], run.sends[-1], self.outline.costs, self._algebra.lift(run.mask)
        places = self.outline.places[first.at : last.at + 1]
        if not isinstance(value, Mask) or value.lanes > 1 or not self.replacements.keys().isdisjoint(places):
            return 0
        ahead = {place: place.stmt for place in places if self._must_go_ahead(place, last)}
        inside = [place.stmt for place in places if place not in ahead]
        enabled = [attrs.evolve(s, mask=None) if isinstance(s, Send) and s.mask is run.mask else s for s in inside]
        lanes = max(costs.target.simd, 1) if costs.target.onednn else 1  # oneDNN branches at its SIMD width.
        cond = self._algebra.write(value, bool_.x(lanes))
        branch = If(cond, enabled, clone(_disabled(inside, run.mask)), **first.stmt.origin)
        saves = len(run.sends) * costs.expr(run.mask) - costs.statement(branch, branch.exprs)[0]
        added = 1 + sum(map(takes_code, branch.otherwise.stmts))
        if saves <= 0 or added > room:
            return 0
        self._context.remark("branch on", repr(run.mask), saves=saves * first.block.runs, loc=first.stmt.loc)
        self.replacements |= dict.fromkeys(places, Seq()) | {first: Seq([*ahead.values(), branch])}
        return added

    def _must_go_ahead(self, place: Place, last: Place) -> bool:
        """A let does, and so do the allocs of data and of headers that outlive the run."""
        if not isinstance(alloc := place.stmt, Alloc):
            return isinstance(place.stmt, Let)
        return self.outline.data.holds_data(alloc.buffer) or self._uses.get(alloc.buffer, place).at > last.at


def _disabled(stmts: list[Stmt], mask: Expr) -> Seq:
    """What is left to do where the mask is false."""
    unread: set[Expr] = {stmt.buffer for stmt in stmts if isinstance(stmt, Alloc)}
    named: set[Expr] = set()
    left: list[Stmt] = []
    for stmt in reversed(stmts):
        if isinstance(stmt, Send) and stmt.mask is mask:
            if stmt.message.fills:  # It does not read its header, but its operands are evaluated.
                left.append(attrs.evolve(stmt, mask=broadcast(Imm(False), mask.type.lanes)))
                named.update(postorder(stmt.exprs))
                unread.difference_update(load.buffer for load in loads_in(stmt.exprs))
        elif isinstance(stmt, Alloc):
            left += [stmt] * (stmt.buffer in named)
        elif not isinstance(stmt, Store) or stmt.buffer not in unread:
            left.append(stmt)
            named.update(nodes := postorder(stmt.exprs))
            unread.difference_update(nodes)
    return Seq(reversed(left))
