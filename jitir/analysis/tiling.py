"""Recovers the range that a tiled loop came from, and the shape that a tile was cut from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

from jitir.algebra.bounds import Bounds
from jitir.algebra.conditions import ALWAYS
from jitir.algebra.polynomials import Sum
from jitir.algebra.resolver import Resolver, sizes_of
from jitir.errors import UsageError
from jitir.ir.expr import LOADS, Buffer, Dim, Expr, Operand, as_expr, cast
from jitir.ir.kernel import Kernel
from jitir.ir.make import div_up, group_count, group_id, maximum
from jitir.ir.order import postorder
from jitir.ir.stmt import For, Let, Stmt, StmtGroup, View
from jitir.ir.types import s64
from jitir.values.intervals import Range


class TiledLoop(NamedTuple):
    """The range from `start` to `stop`, dealt in tiles of `width` to the groups along one axis."""

    start: Expr
    stop: Expr
    width: Expr
    axis: int


def without_pure_lets(stmts: Sequence[Stmt]) -> list[Stmt]:
    """All but the lets that read no memory."""
    return [stmt for stmt in stmts if not isinstance(stmt, Let) or stmt.value.summary & LOADS]


def is_parallel_group(stmt: Stmt) -> TypeGuard[StmtGroup]:
    return isinstance(stmt, StmtGroup) and stmt.label == "parallel"


def parallel_loop(stmt: Stmt) -> For | None:
    """The loop whose iterations a statement promises to be independent. Hoisting may have put lets beside it."""
    inside = without_pure_lets(stmt.body.stmts) if is_parallel_group(stmt) else []
    return inside[0] if len(inside) == 1 and isinstance(inside[0], For) else None


def tiled_loop_info(loop: For, kernel: Kernel | None = None) -> TiledLoop | None:
    """For a loop from `start + group_id(axis) * width` in steps of `group_count(axis) * width`, and else None.

    The loop's kernel, if it is given, supplies lets and ranges.
    """
    if not isinstance(loop, For):
        raise UsageError(f"tiled_loop_info takes a For, got {type(loop).__name__}")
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


def tile_count(start: Expr, stop: Expr, width: Operand) -> Expr:
    """In 64 bits, and at least 1."""
    return div_up(maximum(cast(s64, stop) - cast(s64, start), 1), cast(s64, as_expr(width)))


def has_group_per_tile(loop: For, grid: Sequence[Expr], resolver: Resolver) -> bool:
    """Whether it is a tiled loop that runs at most once, since the grid has a group for each tile."""
    if (tiled := _tiled(loop, resolver)) is None:
        return False
    (start, stop, width), counts = map(resolver.ranges.of, tiled[:3]), resolver.ranges.of(group_count(tiled.axis))
    wraps = not start.plus(counts.times(width)).fits(loop.var.type) or not stop.plus(start.scaled(-1)).fits(s64)
    return not wraps and resolver.equal(grid[tiled.axis], tile_count(*tiled[:3]))


def bound_distance(loop: For, resolver: Resolver) -> Range | None:
    """How far a loop's bound lies beyond its start. Over one tile, the two move together."""
    init, bound = (resolver.value(cast(loop.var.type, operand)) for operand in (loop.init, loop.bound))
    if init is None or bound is None:
        return None
    outer = resolver.definitions.get(init.poly.atom) if init.poly.atom is not None and not init.const else None
    tiled = _tiled(outer, resolver) if isinstance(outer, For) else None
    algebra, stop = resolver.algebra, tiled and resolver.value(tiled.stop)
    distance, bounds = algebra.polys.subtract(bound, init), Bounds(algebra)
    no_tile_is_empty = algebra.conditions.within(algebra.polys.subtract(stop, init), 1, None) if stop else ALWAYS
    with algebra.assuming(no_tile_is_empty):
        return distance.range.clipped(bounds.lowest(distance), bounds.highest(distance))


def untiled_shape(view: Buffer, kernel: Kernel) -> tuple[Expr, ...]:
    """The sizes of the outermost buffer of which a view is a part with the same rank and strides."""
    if not isinstance(view, Buffer):
        raise UsageError(f"untiled_shape takes a Buffer, such as a tensor's `buffer`; got {type(view).__name__}")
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
