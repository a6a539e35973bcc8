"""Splits a kernel's overhead by loop and by kind. Each split adds up to the whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from jitir.analysis.outline import Outline, Place
from jitir.analysis.registers import header_buffers
from jitir.ir.expr import Cast, Expr
from jitir.ir.ops import is_pack, is_unpack
from jitir.ir.stmt import For, If, Let, Loop, Send, Stmt, Store, Switch


class LoopCost(NamedTuple):
    counter: str
    line: int | None
    depth: int  # The loops around it.
    trips: float  # Each time that it is reached.
    own_overhead: float  # With its control, and without its inner loops.
    overhead: float
    peak_bytes: int


def line_of(stmt: Stmt) -> int | None:
    return stmt.loc.line if stmt.loc else None


def loops_around(place: Place) -> list[Place]:
    return [block.owner for block in place.block.path if block.is_loop and block.owner]


def loop_name(loop: Place) -> str:
    return loop.stmt.var.name if isinstance(loop.stmt, For) else "while"


def by_loop(outline: Outline, costs: Sequence[float], held: Sequence[int]) -> list[LoopCost]:
    """`costs` and `held` have a figure for each statement."""
    own = {place: costs[place.at] for place in outline.places if isinstance(place.stmt, Loop)}
    for place in outline.places:
        if place not in own and (loops := loops_around(place)):
            own[loops[-1]] += costs[place.at]
    return [
        LoopCost(
            loop_name(loop),
            line_of(loop.stmt),
            loop.block.level,
            trips=loop.blocks[0].runs / loop.block.runs if loop.block.runs else 0,
            own_overhead=own[loop],
            overhead=sum(costs[loop.at : loop.end + 1]),
            peak_bytes=max(held[loop.at : loop.end + 1]),
        )
        for loop in own
    ]


def by_kind(outline: Outline) -> dict[str, float]:
    """The kinds that cost anything, costliest first."""
    headers = header_buffers(outline)
    nodes = outline.nodes()
    packed_masks = {node.a for node in nodes if isinstance(node, Cast) and is_unpack(node.type, node.a.type)}
    totals: dict[str, float] = defaultdict(float)
    for place in outline.places:
        stmt, cost = place.stmt, outline.cost(place)
        if isinstance(stmt, Send | Store) and stmt.mask is not None:
            of_mask = outline.costs.expr(stmt.mask) * place.block.runs
            totals["masks"] += of_mask
            cost -= of_mask
        totals[_kind(stmt, headers, packed_masks)] += cost
    # Rounding, since taking a mask away from its statement can leave a trace.
    return {kind: cost for kind, cost in sorted(totals.items(), key=lambda item: -item[1]) if round(cost, 9)}


def _kind(stmt: Stmt, headers: set[Expr], packed_masks: set[Expr]) -> str:
    if isinstance(stmt, Loop):
        return "loop control"
    if isinstance(stmt, If | Switch):
        return "branches"
    if isinstance(stmt, Store):
        return "header stores" if stmt.buffer in headers else "other stores"
    if isinstance(stmt, Let):
        packs = isinstance(stmt.value, Cast) and is_pack(stmt.value.type, stmt.value.a.type)
        return "masks" if packs or stmt.var.type.is_bool or stmt.var in packed_masks else "lets"
    return "operands"
