"""distribute-loops."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from jitir.algebra.resolver import Resolver
from jitir.analysis.groups import group_vars
from jitir.analysis.outline import Outline
from jitir.analysis.ranges import Ranges
from jitir.analysis.tiling import is_parallel_group, parallel_loop, tile_count, without_pure_lets
from jitir.errors import UsageError
from jitir.ir.expr import LOADS, ONE, Expr, Imm, Var, cast
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.make import group_count, group_id, minimum
from jitir.ir.order import postorder
from jitir.ir.stmt import For, Launch, Seq, Stmt, StmtGroup
from jitir.ir.types import s32, s64
from jitir.ir.visitor import Mutator
from jitir.ir.walk import free_vars
from jitir.passes.base import Context, define_pass
from jitir.passes.declining import Declined, require_nesting
from jitir.passes.launches import Launches, as_passed, on_host

Tiles = Sequence[int] | Mapping[str, int]

_AXES = 3
_FARTHEST = 1 << 61  # With bounds inside this, and a width and a count of 32 bits, nothing wraps in 64 bits.
_LONGEST_GRID = 100_000  # Nodes of one extent, written out as a tree.


def _integer(word: str) -> int:
    try:
        return int(word)
    except ValueError:
        raise ValueError(f"expected an integer, as in 32,16 or for tiles i:32,*:16; got {word!r}") from None


def _integers(text: str) -> list[int]:
    return [_integer(word) for word in text.split(",")]


def _tiles(text: str) -> Tiles:
    if ":" not in text:
        return _integers(text)
    return {name.strip(): _integer(size) for name, _, size in (item.partition(":") for item in text.split(","))}


@define_pass("distribute-loops", keeps_cost=False, on_module=True, options={"tiles": _tiles, "max_grid": _integers})
def distribute_loops(module: Module, context: Context, tiles: Tiles = (), max_grid: Sequence[int] = ()) -> Module:
    """Tile up to three parallel loops, and deal the tiles to the groups of the grid."""
    if not isinstance(tiles, Sequence | Mapping):
        raise UsageError(f"tiles must be a list of sizes, or a size for each loop's name; got {tiles!r}")
    if not isinstance(max_grid, Sequence) or len(max_grid) > _AXES or not all(map(_is_positive, max_grid)):
        raise UsageError(f"max_grid must be one to three positive integers, got {max_grid!r}")
    caps = [min(int(cap), s32.hi) for cap in max_grid] + [s32.hi] * (_AXES - len(max_grid))
    launches, kernels, changed = Launches(module), list(module.kernels), dict[str, tuple[Kernel, list[Expr]]]()
    for at, kernel in enumerate(module.kernels):
        try:
            kernels[at], grid = _distributed(kernel, launches, tiles, caps, context)
            changed[kernel.name] = kernel, grid
        except Declined as refusal:
            context.remark("distribute", kernel.name, False, reason=str(refusal), loc=refusal.loc)
    if not changed:
        return module
    if isinstance(tiles, Mapping):
        tiled = {level.loop.var.name for kernel, _ in changed.values() for level in _nest(kernel.body)[-_AXES:]}
        for name in [name for name in tiles if name != "*" and name not in tiled]:
            context.remark("use the tile size of", str(name), False, reason="no loop of that name is distributed")
    return Module(kernels, module.host and _Relauncher(changed, launches).mutate(module.host))


def _is_positive(number: Any) -> bool:
    return isinstance(number, numbers.Integral) and int(number) > 0


@attrs.frozen
class _Level:
    """One loop of the nest, as the only statement of its block but for lets."""

    block: Seq
    group: Stmt
    loop: For

    def holding(self, loop: For, around: Sequence[For] = ()) -> Seq:
        """The block with another loop, inside those `around` it, which are given innermost first."""
        stmt = self.group.with_blocks([_replaced(self.group.blocks[0], self.loop, loop)])
        for outer in around:
            stmt = outer.with_blocks([Seq([stmt])])
        return _replaced(self.block, self.group, stmt)


def _replaced(block: Seq, old: Stmt, new: Stmt) -> Seq:
    return Seq(new if stmt is old else stmt for stmt in block.stmts)


def _nest(body: Seq) -> list[_Level]:
    """The parallel loops with which a kernel starts, outermost first."""
    levels: list[_Level] = []
    while found := [_Level(body, stmt, loop) for stmt in body.stmts if (loop := parallel_loop(stmt))]:
        level = found[0]
        others = without_pure_lets(body.stmts)
        others.remove(level.group)
        if others:
            reason = f"more than lets that read no memory stand beside the loop {level.loop.var.name}"
            raise Declined(f"{reason}, such as {_described(others[0])}", others[0].loc)
        levels.append(level)
        body = level.loop.body
    if levels:
        return levels
    for group in filter(is_parallel_group, body.stmts):
        raise Declined("its parallel group is not one loop, with only lets that read no memory beside it", group.loc)
    raise Declined("it does not start with a parallel loop")


def _described(stmt: Stmt) -> str:
    kind = "group" if isinstance(stmt, StmtGroup) else type(stmt).__name__.lower()
    return f"this {kind}" if stmt.binds is None else f"the {kind} {stmt.binds.name}"


@attrs.frozen
class _Bounds:
    """In 64 bits, and in terms of the kernel's parameters."""

    start: Expr
    stop: Expr
    step: int


def _bounds(loop: For, kernel: Kernel, resolver: Resolver, is_outermost: bool) -> _Bounds:
    name, operands = loop.var.name, [cast(loop.var.type, operand) for operand in loop.exprs]
    if any(operand.summary & LOADS for operand in operands):
        raise Declined(f"the bounds of {name} read memory", loop.loc)
    start, stop, step = (resolver.resolved(cast(s64, operand)) for operand in operands)
    params = {param.symbol for param in kernel.params}
    for symbol in [*free_vars(start), *free_vars(stop)]:
        if symbol not in params:
            raise Declined(f"the bounds of {name} depend on {symbol.name}, which is no parameter", loop.loc)
    if not isinstance(step, Imm) or step.bits < 1:
        raise Declined(f"the step of {name} is not a positive constant", loop.loc)
    for values in map(resolver.ranges.of, operands[:2]):
        if max(-values.lo, values.hi) > _FARTHEST:
            raise Declined(f"the tiles of {name} might wrap in 64 bits: give its bounds a range", loop.loc)
    if not is_outermost and any(map(resolver.ranges.may_fail, (start, stop))):
        raise Declined(f"the bounds of {name} may be an error to compute where the loop is not reached", loop.loc)
    return _Bounds(start, stop, step.bits)


def _require_one_group(kernel: Kernel, resolver: Resolver, launches: Launches) -> None:
    if used := group_vars(kernel):
        raise Declined(f"it already uses {used[0]!r}")
    if not all(resolver.equal(extent, ONE) for extent in kernel.grid):
        raise Declined("it declares a grid of more than one group")
    if not all(launches.resolver.equal(extent, ONE) for launch in launches.of(kernel) for extent in launch.grid):
        raise Declined("a launch may give it more than one group")


def _tile_sizes(loops: list[For], tiles: Tiles, kernel: Kernel) -> list[int]:
    names = [loop.var.name for loop in loops]
    sizes: list[Any] = [tiles.get(name, tiles.get("*")) for name in names] if isinstance(tiles, Mapping) else [*tiles]
    wanted = f"{kernel.name} takes one for each of {', '.join(names)}"
    if len(sizes) > len(loops):
        raise UsageError(f"the option tiles has {len(sizes)} sizes, and {wanted}", loops[0].loc)
    for loop, size in zip(loops, sizes + [None] * len(loops)):
        if size is None:
            raise UsageError(f"the option tiles has no size for the loop {loop.var.name}; {wanted}", loop.loc)
        if not _is_positive(size):
            raise UsageError(f"the tile size of the loop {loop.var.name} must be positive, got {size!r}", loop.loc)
    return [int(size) for size in sizes]


def _distributed(
    kernel: Kernel, launches: Launches, tiles: Tiles, caps: list[int], context: Context
) -> tuple[Kernel, list[Expr]]:
    """The new kernel, and the grid for its launches in terms of its parameters."""
    levels, resolver = _nest(kernel.body), Resolver.of_kernel(kernel, Ranges.of_kernel(kernel))
    _require_one_group(kernel, resolver, launches)
    bounds = [_bounds(level.loop, kernel, resolver, level is levels[0]) for level in levels][-_AXES:]
    whole, chosen = levels[:-_AXES], levels[-_AXES:]
    sizes = _tile_sizes([level.loop for level in chosen], tiles, kernel)
    body, tile_loops, draft = chosen[-1].loop.body, list[For](), context.draft()
    grid: list[Expr] = [ONE] * _AXES
    for axis, (level, each, size) in enumerate(reversed(list(zip(chosen, bounds, sizes)))):
        loop, width = level.loop, size * each.step
        if width > s32.hi:
            raise Declined(f"a tile of {loop.var.name} would span more than 32 bits", loop.loc)
        tile_loop = _tile_loop(loop, each, width, axis)
        points = attrs.evolve(loop, init=tile_loop.var, bound=minimum(tile_loop.var + width, each.stop), body=body)
        tile_loops.append(tile_loop)
        body = level.holding(points, tile_loops if level is chosen[0] else ())
        grid[axis] = _extent(each, width, caps[axis], resolver)
        draft.remark("distribute", loop.var.name, reason=f"tiles of {size} along axis {axis}", loc=loop.loc)
    for level in reversed(whole):
        body = level.holding(level.loop.with_blocks([body]))
        reason = "three loops inside it take the grid's axes"
        draft.remark("distribute", level.loop.var.name, False, reason=reason, loc=level.loop.loc)
    # Without a launch to carry the grid, the kernel must declare it.
    result = attrs.evolve(kernel, body=body, grid=grid if kernel.grid or not launches.of(kernel) else ())
    if any(map(_is_too_long, result.grid)):
        raise Declined("its grid is too long to declare without lets")
    require_nesting(Outline(result))
    passed = _for_launches(grid, kernel) if launches.of(kernel) else []
    context.remarks += reversed(draft.remarks)
    return result, passed


def _for_launches(grid: list[Expr], kernel: Kernel) -> list[Expr]:
    params: dict[Expr, Param] = {param.symbol: param for param in kernel.params}
    passed = [value for extent in grid if (value := as_passed(extent, params)) is not None]
    if len(passed) < len(grid):
        raise Declined("its bounds read strides that are declared in terms of each other")
    return passed


def _is_too_long(extent: Expr) -> bool:
    """A declaration cannot name a shared node, so its text repeats the node for each use."""
    sizes: dict[Expr, int] = {}
    for node in postorder([extent]):
        sizes[node] = 1 + sum(sizes[child] for child in node.children)
        if sizes[node] > _LONGEST_GRID:
            return True
    return False


def _tile_loop(loop: For, bounds: _Bounds, width: int, axis: int) -> For:
    first = cast(s64, group_id(axis)) * width
    init = first if bounds.start is Imm(0, s64) else bounds.start + first
    step = cast(s64, group_count(axis)) * width
    return For(Var(f"{loop.var.name}_tile", s64), init, bounds.stop, step, (), **loop.origin)


def _extent(bounds: _Bounds, width: int, cap: int, resolver: Resolver) -> Expr:
    return resolver.resolved(cast(s32, minimum(tile_count(bounds.start, bounds.stop, width), cap)))


class _Relauncher(Mutator):
    def __init__(self, grids: dict[str, tuple[Kernel, list[Expr]]], launches: Launches) -> None:
        self.grids, self.launches = grids, launches

    def visit_launch(self, launch: Launch) -> Stmt:
        if launch.kernel not in self.grids:
            return launch
        kernel, grid = self.grids[launch.kernel]
        return attrs.evolve(launch, grid=map(self.launches.resolver.resolved, on_host(grid, kernel, launch)))
