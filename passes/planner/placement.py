"""Places new scopes so that they nest inside or around the allocs, and do not hold one open."""

from __future__ import annotations

from collections.abc import Sequence

from jitir.analysis.outline import Outline, Place, common_block
from jitir.analysis.registers import Scope, last_uses, scopes
from jitir.ir.expr import Buffer, Expr, Ptr
from jitir.ir.stmt import Alloc, Send, Store


class AllocScopes:
    """`floating` maps a statement to the new buffers that open before it, each with its last use."""

    def __init__(self, outline: Outline, buffers: Sequence[Buffer]) -> None:
        self._innermost: dict[Place, Scope] = {}
        self._outer: dict[Scope, Scope | None] = {}
        self.floating: dict[Place, list[tuple[Buffer, int]]] = {}
        if not buffers and not any(isinstance(place.stmt, Alloc) for place in outline.places):
            return
        uses = last_uses(outline)
        self._link({s.place: s for s in scopes(outline, uses=uses) if s.size and isinstance(s.place.stmt, Alloc)})
        first: dict[Expr, Place] = {}
        for place in outline.places if buffers else ():
            if isinstance(place.stmt, Store | Send):  # A header is written or sent before it is read.
                named = place.stmt.buffer if isinstance(place.stmt, Store) else place.stmt.address
                first.setdefault(named.buffer if isinstance(named, Ptr) else named, place)
        for buffer in buffers:
            if buffer in first:
                block = common_block(first[buffer], uses[buffer])
                last = uses[buffer].within(block)
                self.floating.setdefault(self.raised(first[buffer].within(block), last, -1), []).append(
                    (buffer, last.end)
                )

    def _link(self, opened: dict[Place, Scope]) -> None:
        for block in dict.fromkeys(place.block for place in opened):
            scope: Scope | None = None
            for place in block.places:
                while scope is not None and scope.end < place.at:
                    scope = self._outer[scope]
                if scope is not None:
                    self._innermost[place] = scope
                if place in opened:
                    self._outer[opened[place]], scope = scope, opened[place]

    def raised(self, first: Place, last: Place, floor: int) -> Place:
        """Where to open a scope that is used from `first` to `last`, and must open after statement `floor`."""
        scope = self._innermost.get(first)
        while scope is not None and scope.end < last.end and scope.place.at > floor:
            first, scope = scope.place, self._outer[scope]
        return first
