"""Places a new scope so that it nests inside or around the allocs, and holds none of them open for longer."""

from __future__ import annotations

import attrs

from jitir.analysis.outline import Outline, Place
from jitir.analysis.registers import Scope, scopes
from jitir.ir.stmt import Alloc


@attrs.define(eq=False)
class _Open:
    place: Place
    end: int
    outer: _Open | None


class AllocNesting:
    def __init__(self, outline: Outline, held: list[Scope] | None = None) -> None:
        self._innermost: dict[Place, _Open] = {}
        if outline.kernel.target.register_model != "scopes" or not any(
            isinstance(place.stmt, Alloc) for place in outline.places
        ):
            return
        ends = {s.place: s.end for s in held or scopes(outline) if s.size and isinstance(s.place.stmt, Alloc)}
        for block in dict.fromkeys(place.block for place in ends):
            scope: _Open | None = None
            for place in block.places:
                while scope is not None and scope.end < place.at:
                    scope = scope.outer
                if scope is not None:
                    self._innermost[place] = scope
                if place in ends:
                    scope = _Open(place, ends[place], scope)

    def opening(self, first: Place, last: Place, after: int = -1) -> Place:
        """The statement before which to open a scope that is used from `first` to `last`, in one block.

        It comes later than the statement numbered `after`.
        """
        scope = self._innermost.get(first)
        while scope is not None and scope.end < last.end and scope.place.at > after:
            first, scope = scope.place, scope.outer
        return first
