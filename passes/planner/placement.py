"""Places new scopes so that they nest inside or around the allocs, and do not hold one open."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from jitir.analysis.outline import Outline, Place, common_block
from jitir.analysis.registers import last_uses, nested_ends, scopes
from jitir.ir.expr import Buffer, Expr, Ptr
from jitir.ir.stmt import Alloc, Send, Store


@attrs.define(eq=False)
class _Open:
    place: Place
    end: int
    outer: _Open | None


class AllocScopes:
    """`floating` maps a statement to the new buffers that open before it, each with its last use."""

    def __init__(self, outline: Outline, buffers: Sequence[Buffer]) -> None:
        self.floating: dict[Place, list[tuple[Buffer, int]]] = {}
        self._innermost: dict[Place, _Open] = {}
        if not buffers and not any(isinstance(place.stmt, Alloc) for place in outline.places):
            return
        uses = last_uses(outline)
        spans = [(s.place, s.end) for s in scopes(outline, uses=uses) if s.size and isinstance(s.place.stmt, Alloc)]
        self._link(spans)
        if buffers:
            self._place(outline, buffers, uses)
            self._link(spans + [(place, end) for place, opened in self.floating.items() for _, end in opened])

    def _place(self, outline: Outline, buffers: Sequence[Buffer], uses: dict[Expr, Place]) -> None:
        first: dict[Expr, Place] = {}
        for place in outline.places:
            if isinstance(place.stmt, (Store, Send)):  # A header is written or sent before it is read.
                named = place.stmt.buffer if isinstance(place.stmt, Store) else place.stmt.address
                first.setdefault(named.buffer if isinstance(named, Ptr) else named, place)
        for buffer in buffers:
            if buffer in first:
                block = common_block(first[buffer], uses[buffer])
                last = uses[buffer].within(block)
                opens = self.raised(first[buffer].within(block), last, -1)
                self.floating.setdefault(opens, []).append((buffer, last.end))

    def _link(self, spans: list[tuple[Place, int]]) -> None:
        spans = sorted(spans, key=lambda span: (span[0].at, -span[1]))
        ends: dict[Place, list[int]] = {}
        for (place, _), end in zip(spans, nested_ends([(place.at, end) for place, end in spans])):
            ends.setdefault(place, []).append(end)
        for block in dict.fromkeys(place.block for place in ends):
            scope: _Open | None = None
            for place in block.places:
                while scope is not None and scope.end < place.at:
                    scope = scope.outer
                if scope is not None:
                    self._innermost[place] = scope
                for end in ends.get(place, ()):
                    scope = _Open(place, end, scope)

    def raised(self, first: Place, last: Place, floor: int) -> Place:
        """Where to open a scope that is used from `first` to `last`, and must open after statement `floor`."""
        scope = self._innermost.get(first)
        while scope is not None and scope.end < last.end and scope.place.at > floor:
            first, scope = scope.place, scope.outer
        return first
