"""remove-dead-accesses: drops the loads whose data is never read, and the stores that nothing can see.

    A[i] = 0
    r = load(B, i)          A[i] = 1
    A[i] = 1

A store to memory goes only if a later one of its block replaces it, with no barrier or possible read between.
Calls and oneDNN's sends stay, and so does all that is stored in the buffers which they name.
"""

from __future__ import annotations

from jitir.algebra.canonical import Algebra
from jitir.analysis.effects import Access, effects, may_overlap
from jitir.analysis.liveness import unread_writes
from jitir.analysis.outline import Block, Outline, Place
from jitir.analysis.registers import last_uses
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.expr import LOADS, Space, buffer_of
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Alloc, Send, Seq, Stmt, Store
from jitir.ir.walk import without_unused_lets
from jitir.passes.base import Context, define_pass

_ROUNDS = 8  # Each removal may leave the writes that fed it unread.
_PLAIN = ("load", "store")
_REMEMBERED = 32  # Later stores that an earlier one is compared with.


@define_pass("remove-dead-accesses", equivalence="results", keeps_cost=False)
def remove_dead_accesses(kernel: Kernel, context: Context) -> Kernel:
    """Drop loads whose data is never read, and stores that are replaced before anything can read them."""
    for _ in range(_ROUNDS):
        outline = Outline(kernel := without_unused_lets(kernel))
        dead = _dead_places(outline)
        if not dead:
            break
        for place in sorted(dead, key=lambda place: place.at):
            context.remark("remove", f"a dead {type(place.stmt).__name__.lower()}", loc=place.stmt.loc)
        kernel = _Remover(outline, dead).run()
    return without_unused_lets(kernel)


def _is_plain(stmt: Stmt) -> bool:
    return isinstance(stmt, Store) or (isinstance(stmt, Send) and bool(stmt.message.type) and stmt.message.op in _PLAIN)


def _dead_places(outline: Outline) -> set[Place]:
    sends = (place.stmt for place in outline.places if isinstance(place.stmt, Send))
    seen_whole = {buffer_of(send.data) for send in sends if send.data is not None and not send.message.type}
    dead = {p for p in unread_writes(outline) if _is_plain(p.stmt) and seen_whole.isdisjoint(p.stmt.writes)}
    uses, algebra = last_uses(outline), outline.algebra()
    dead |= {p for p in outline.places if isinstance(p.stmt, Alloc) and p.stmt.buffer not in uses}
    for block in dict.fromkeys(place.block for place in outline.places):
        dead.update(_replaced_stores(block, algebra))
    return dead


def _replaced_stores(block: Block, algebra: Algebra) -> list[Place]:
    found, later = [], list[Access]()
    for place in reversed(block.places):
        own = effects(place.stmt)
        if place.blocks or own.is_opaque:
            later = []
            continue
        write = own.writes[0] if own.writes and _is_plain(place.stmt) else None
        if write and any(write[:3] == other[:3] for other in later):
            found.append(place)
            continue
        is_fixed = write and write.certain and write.offset is not None and not write.offset.summary & LOADS
        if write and is_fixed and write.buffer.space is not Space.REGISTER:
            later = [write, *later[:_REMEMBERED]]
        later = [other for other in later if not any(may_overlap(other, read, algebra) for read in own.reads)]
    return found


class _Remover(ScopedMutator):
    def __init__(self, outline: Outline, dead: set[Place]) -> None:
        super().__init__(outline)
        self.dead = dead

    def visits(self, place: Place) -> bool:
        return place in self.dead

    def visit_store(self, stmt: Stmt) -> Stmt:
        return Seq()

    visit_send = visit_alloc = visit_store
