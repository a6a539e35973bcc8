"""The range analysis of a kernel, which also knows how the operands of a tiled loop are related."""

from __future__ import annotations

from functools import cached_property

from jitir.algebra.resolver import Resolver
from jitir.analysis.tiling import bound_distance, has_group_per_tile
from jitir.ir.stmt import For
from jitir.values.intervals import Range, spaced
from jitir.values.ranges import ValueRanges


class Ranges(ValueRanges):
    """Covers every lane of an integer or mask expression, wherever in the kernel it is evaluated."""

    @cached_property
    def _resolver(self) -> Resolver:
        return Resolver(self, self._definitions)

    def distance(self, loop: For) -> Range:
        distance = super().distance(loop)
        if loop.init.is_const and (not self._met_minimum or loop.bound.is_const):
            return distance
        if self._grid and has_group_per_tile(loop, self._grid, self._resolver):
            return spaced(min(distance.lo, 1), min(distance.hi, 1))
        related = bound_distance(loop, self._resolver) or distance
        return distance.clipped(related.lo, related.hi) or distance
