"""Recovers the range that a tiled loop came from, and the shape that a tile was cut from."""

from __future__ import annotations

from typing import NamedTuple

from jitir.algebra.polynomials import Sum
from jitir.algebra.resolver import Resolver, sizes_of
from jitir.analysis.intervals import Range, spaced
from jitir.errors import UsageError
from jitir.ir.expr import Buffer, Dim, Expr, cast, postorder
from jitir.ir.kernel import Kernel
from jitir.ir.make import group_count, group_id, minimum
from jitir.ir.stmt import For, View


class TiledLoop(NamedTuple):
    """The range from `start` to `stop`, dealt in tiles of `width` to the groups along one axis."""

    start: Expr
    stop: Expr
    width: Expr
    axis: int


def tiled_loop_info(loop: For, kernel: Kernel | None = None) -> TiledLoop | None:
    """For a loop from `start + group_id(axis) * width` in steps of `group_count(axis) * width`, and else None.

    The loop's kernel, if it is given, supplies lets and ranges.
    """
    return _tiled(loop, Resolver.of_kernel(kernel or Kernel("loop", (), loop)))


def _tiled(loop: For, resolver: Resolver) -> TiledLoop | None:
    type_, polys = loop.var.type, resolver.polys
    init, stop, step = (resolver.wrapping(cast(type_, operand)) for operand in loop.exprs)
    if init is None or stop is None or step is None:
        return None
    for axis in range(3):
        if (split := _start_and_width(loop, init, step, axis, resolver)) is None:
            continue
        start, width = split
        if any(value.poly.level for value in (start, stop, width)) or width.range.lo < 1 or not width.range.fits(type_):
            continue
        count = resolver.value(group_count(axis))
        if count and (wanted := polys.multiply(count, width)) and polys.reduced(wanted, type_) == step:
            first, last, tile = (resolver.written(value, type_) for value in (start, stop, width))
            return TiledLoop(first, last, tile, axis)
    return None


def _start_and_width(loop: For, init: Sum, step: Sum, axis: int, resolver: Resolver) -> tuple[Sum, Sum] | None:
    polys, index = resolver.polys, group_id(axis)
    if resolver.ranges.of(index).hi == 0:  # With one group the index has been folded away, and the step is a tile.
        return (init, step) if index in postorder([loop.init]) else None
    first, second = (polys.substitute(init, index, polys.constant(group)) for group in (0, 1))
    return (first, polys.subtract(second, first)) if first and second else None


def points_in_tile(loop: For, resolver: Resolver) -> Range | None:
    """For a loop from a tiled loop's counter to the end of its tile: the distances between its bounds."""
    type_, ranges = loop.var.type, resolver.ranges
    init = resolver.value(cast(type_, loop.init))
    counter = init.poly.atom if init and not init.const else None
    outer = None if counter is None else resolver.definitions.get(counter)
    if not isinstance(outer, For) or (tiled := _tiled(outer, resolver)) is None:
        return None
    starts, widths = ranges.of(outer.var), ranges.of(tiled.width)
    end, stop = outer.var + tiled.width, cast(outer.var.type, outer.bound)
    if not starts.plus(widths).fits(outer.var.type):
        return None
    if not any(resolver.equal(cast(type_, loop.bound), minimum(*pair)) for pair in ((end, stop), (stop, end))):
        return None
    left = ranges.of(stop).plus(starts.scaled(-1))
    left = left.clipped(1, left.hi) or widths  # Inside the tiled loop, its counter is below its bound.
    return spaced(min(left.lo, widths.lo), min(left.hi, widths.hi))


def untiled_shape(view: Buffer, kernel: Kernel) -> tuple[Expr, ...]:
    """The sizes of the outermost buffer of which a view is a part with the same rank and strides."""
    resolver = Resolver.of_kernel(kernel)
    if view not in resolver.definitions:
        raise UsageError(f"{kernel.name} has no buffer {view!r}")
    while isinstance(stmt := resolver.definitions[view], View) and _is_part(stmt, resolver):
        view = stmt.parent
    return tuple(map(resolver.resolved, sizes_of(view)))


def _is_part(view: View, resolver: Resolver) -> bool:
    part, whole = view.buffer, view.parent
    if part.rank != whole.rank or part.elem is not whole.elem:  # Strides count elements.
        return False
    return all(resolver.equal(Dim(part, axis, "stride"), Dim(whole, axis, "stride")) for axis in range(part.rank))
