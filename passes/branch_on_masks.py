"""branch-on-masks: tests a mask once for a run of sends that share it, if all of its lanes agree.

    prefetch(a, y < h)                  if (y < h) {
    prefetch(b, y < h)                    prefetch(a)
    prefetch(c, y < h)                    ...
    prefetch(d, y < h)                  }

The other arm keeps what must happen anyway: the zeros of the loads that fill, and the stores to headers that are
used later. It declines a run that is too short to pay for the branch, or for which the limit on growth has no room.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

import attrs

from jitir.algebra.conditions import Mask
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline, Place
from jitir.analysis.registers import last_uses
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.expr import LOADS, Expr, Imm
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, If, Let, Send, Seq, Stmt, Store
from jitir.ir.types import bool_
from jitir.ir.walk import clone, let_value, without_unused_lets
from jitir.machine.costs import takes_code
from jitir.passes.base import Context, define_pass
from jitir.passes.unroll import GROWTH, size_limit

_SHORTEST = 4  # Sends.
_GAP = 2  # The other sends that may lie between two of a run. Both arms have them.


@define_pass("branch-on-masks", options={"growth": float})
def branch_on_masks(kernel: Kernel, context: Context, growth: float = GROWTH) -> Kernel:
    """Test a mask once, with a branch, for a run of sends that share it."""
    before, draft = context.measure(kernel), context.draft()
    return context.keep_if_better(before, [(branched(before, size_limit(before, growth), draft), draft)])


def branched(before: Measured, max_size: float, context: Context) -> Measured:
    outline = before.outline
    if not (runs := list(_runs(outline))):
        return before
    brancher, room = _Brancher(outline), max_size - before.size
    for sends in sorted(runs, key=lambda sends: -sends[0].block.runs * (len(sends) - 3) / (sends[-1].at - sends[0].at)):
        room -= brancher.offer(sends, room, context)
    return Measured(without_unused_lets(brancher.run()), outline) if brancher.replacements else before


def _runs(outline: Outline) -> list[list[Place]]:
    """Sends of one block that have one mask, with little between them but work on their addresses."""
    runs: list[list[Place]] = []
    open_runs: dict[Expr, tuple[list[Place], int]] = {}  # Each with the number of its last send.
    block, sends = outline.root, 0
    for place in outline.places:
        if place.block is not block or not (isinstance(place.stmt, Send) or _is_address_work(place.stmt, outline)):
            block, open_runs = place.block, {}
        if isinstance(place.stmt, Send):
            sends, mask = sends + 1, place.stmt.mask
            if mask is not None and mask.summary and not mask.summary & LOADS:
                run, last = open_runs.get(mask, ([], 0))
                if not run or sends - last - 1 > _GAP:
                    runs.append(run := [])
                run.append(place)
                open_runs[mask] = run, sends
    return [run for run in runs if len(run) >= _SHORTEST]


def _is_address_work(stmt: Stmt, outline: Outline) -> bool:
    if isinstance(stmt, Let):
        return not stmt.value.summary & LOADS
    return isinstance(stmt, Alloc) or (isinstance(stmt, Store) and not outline.data.holds_data(stmt.buffer))


class _Brancher(ScopedMutator):
    def __init__(self, outline: Outline) -> None:
        super().__init__(outline)
        self.replacements: dict[Place, list[Stmt]] = {}
        self._uses, self._algebra = last_uses(outline), outline.algebra()

    def visits(self, place: Place) -> bool:
        return place in self.replacements

    def mutate(self, node: Stmt) -> Stmt:  # type: ignore[override]
        return Seq(self.replacements[self.place])

    def offer(self, sends: list[Place], room: float, context: Context) -> int:
        """Put a run under a branch if that pays. Returns the statements that it adds."""
        first, costs = sends[0], self.outline.costs
        mask = first.stmt.mask
        if not isinstance(value := self._algebra.lift(mask), Mask) or value.lanes > 1:
            return 0
        places = self.outline.places[first.at : sends[-1].at + 1]
        if not self.replacements.keys().isdisjoint(places):
            return 0
        ahead = [p for p in places if isinstance(p.stmt, Let) or self._uses.get(p.stmt.binds, p).at > sends[-1].at]
        inside = [place.stmt for place in places if place not in ahead]
        enabled = [attrs.evolve(stmt, mask=None) if isinstance(stmt, Send) and stmt.mask is mask else stmt for stmt in inside]
        branch = If(self._algebra.write(value, bool_), enabled, clone(_disabled(inside, mask)), **first.stmt.origin)
        saves = len(sends) * costs.expr(mask) - costs.statement(branch, branch.exprs)[0]
        added = 1 + sum(map(takes_code, branch.otherwise.stmts))
        if saves <= 0 or added > room:
            return 0
        context.remark("branch on", repr(mask), saves=saves * first.block.runs, loc=first.stmt.loc)
        self.replacements |= dict.fromkeys(places, []) | {first: [*(place.stmt for place in ahead), branch]}
        return added


def _disabled(stmts: list[Stmt], mask: Expr) -> Seq:
    """What is left to do if no send is enabled."""
    unread = {stmt.buffer for stmt in stmts if isinstance(stmt, Alloc)}
    named: set[Expr] = set()
    left: list[Stmt] = []
    for stmt in reversed(stmts):
        if isinstance(stmt, Send) and stmt.mask is mask and stmt.message.fills:
            left.append(attrs.evolve(stmt, mask=broadcast(Imm(False), stmt.mask.type.lanes)))
            named.update(postorder(stmt.exprs))
        elif (isinstance(stmt, Store) and stmt.buffer not in unread) or (isinstance(stmt, Send) and stmt.mask is not mask):
            left.append(stmt)
            named.update(nodes := postorder(stmt.exprs))
            unread.difference_update(nodes)
        elif isinstance(stmt, Alloc) and stmt.buffer in named:
            left.append(stmt)
    return Seq(reversed(left))
