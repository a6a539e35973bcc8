"""Which lets and header stores serve which statements. Passes rewrite the former freely and keep the latter."""

from __future__ import annotations

from collections import defaultdict

from jitir.analysis.effects import Access, effects
from jitir.analysis.outline import Outline, Place
from jitir.ir.expr import Buffer, Expr, Imm
from jitir.ir.order import postorder
from jitir.ir.stmt import Let, Store


def is_overhead(place: Place, outline: Outline) -> bool:
    """Whether the statement only prepares an address, a mask or a counter."""
    stmt = place.stmt
    return isinstance(stmt, Let) or (isinstance(stmt, Store) and not outline.data.holds_data(stmt.buffer))


def feeders(outline: Outline) -> list[set[int]]:
    """For each statement, the lets that it names and the latest stores to the bytes that it reads."""
    lets: dict[Expr, int] = {}
    stores = defaultdict[Buffer, dict[Access, int]](dict)
    last_reader: dict[Buffer, int] = {}
    unread: dict[int, Buffer] = {}
    found = []
    for place in outline.places:
        sources, own = {lets[node] for node in postorder(place.exprs) if node in lets}, effects(place.stmt)
        for read in own.reads:
            sources.update(at for write, at in stores[read.buffer].items() if _may_meet(read, write))
            if read.buffer is not getattr(place.stmt, "buffer", None):
                last_reader[read.buffer] = place.at
        found.append(sources)
        for at in sources:
            unread.pop(at, None)
        if isinstance(place.stmt, Let):
            lets[place.stmt.var] = place.at
        elif is_overhead(place, outline):
            stores[own.writes[0].buffer][own.writes[0]], unread[place.at] = place.at, own.writes[0].buffer
    for at, buffer in unread.items():  # Such a store is for the next trip of a loop.
        if buffer in last_reader:
            found[last_reader[buffer]].add(at)
    return found


def _may_meet(a: Access, b: Access) -> bool:
    if isinstance(a.offset, Imm) and isinstance(b.offset, Imm):
        return -b.size < b.offset.bits - a.offset.bits < a.size
    return True
