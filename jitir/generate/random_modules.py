"""Whole programs with parallel loops and launches, for a `KernelMaker`."""

from __future__ import annotations

from jitir.generate.random_kernels import KernelMaker
from jitir.ir.expr import Buffer, Dim, Expr, Imm, Load, Space, Var, cast
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.make import minimum
from jitir.ir.stmt import For, Launch, Let, Stmt, StmtGroup, Store, View
from jitir.ir.types import Type, s16, s32, s64, u32

_TRIPS = 6  # The most that a parallel loop runs.
_CELLS = 512  # Elements from one view to the next.


def _array(name: str, rank: int = 1, elem: Type = s32) -> Buffer:
    return Buffer(name, 0, Space.GLOBAL, elem, rank)


def _sizes(bounds: tuple[int, int]) -> list[Param]:
    return [Param(Var(name), bounds) for name in "nm"]


def parallel_nest(maker: KernelMaker) -> Kernel | Module:
    """Each iteration adds to a cell of its own, so one that is lost or repeated shows."""
    params, out, depth = _sizes((-1, _TRIPS)), _array("out"), maker.pick((1, 2, 2, 3, 4))
    body = _parallel_loops(maker, out, [param.symbol for param in params], Imm(0), depth, _TRIPS if depth < 3 else 3)
    kernel = Kernel("nest", [*params, out], body, grid=(1, 1, 1) * maker.chance(6))
    if maker.chance(3):
        return kernel
    sizes, data = _sizes((0, _TRIPS)), _array("data")
    n, m = (param.symbol for param in sizes)
    launches = [
        Launch(kernel.name, (1 + maker.chance(16) * (not kernel.grid), 1, 1), (*scalars, data))
        for scalars in (maker.pick(((n, m), (m - 1, Imm(5)))) for _ in range(1 + maker.choose(2)))
    ]
    return Module([kernel], Kernel("main", [*sizes, data], launches))


def _parallel_loops(
    maker: KernelMaker, out: Buffer, sizes: list[Expr], cell: Expr, depth: int, most: int
) -> list[Stmt]:
    if not depth:
        term = Var(maker.name("p"))
        add = Store(out, cell * 4, Load(s32, out, cell * 4) * 3 + cell + term)
        return [For(term, 0, 1 + maker.choose(2), 1, [add])]
    type_, step = maker.pick((s32, s32, s64, s16)), maker.pick((1, 1, 2, 3))
    counter, lets = Var(maker.name("i"), type_), list[Stmt]()
    start = maker.pick((Imm(0), Imm(3), Imm(-4), sizes[0]))
    if type_ is s32 and maker.chance(6):
        start = Imm(s32.hi - (most + 1) * step)
    trips = minimum(maker.pick((*sizes, Imm(most), *[cell] * maker.chance(4))), most)
    stop = start + trips * step - maker.choose(step)
    if maker.choose(2):
        lets.append(Let(var := Var(maker.name("stop"), stop.type), stop))
        stop = var
    inner = _parallel_loops(maker, out, sizes, cell * most + cast(s32, (counter - start) / step), depth - 1, most)
    loop = For(counter, start, stop, step, inner)
    beside = [Store(out, 4 * (cell + most**4), cell)] * maker.chance(20)
    return [*lets, loop if maker.chance(20) else StmtGroup("parallel", [loop]), *beside]


def shaped_launches(maker: KernelMaker) -> Module:
    """The kernel stores every size and stride that it is given, and its host passes views that often agree."""
    rank, log = 1 + maker.choose(3), _array("log")
    buffers = [_array(name, rank + maker.chance(8), maker.pick((s32, u32, s16))) for name in "abc"]
    dims = [Dim(each, axis, kind) for each in buffers for kind in ("size", "stride") for axis in range(each.rank)]
    cursor = Load(s32, log) % 4 * len(dims)
    body = [Store(log, (cursor + at + 1) * 4, dim) for at, dim in enumerate(dims)]
    kernel = Kernel("shapes", [*buffers, log], [*body, Store(log, 0, Load(s32, log) + 1)])
    sizes, data, own_log = _sizes((0, 4)), _array("data", 2), _array("log")
    n, m = (param.symbol for param in sizes)
    cell, stmts = Load(s32, own_log, 4096) % 4, list[Stmt]()
    spellings = [(n + 1, 1 + n), (m, m + n - n), (Imm(2), Imm(1) + 1), (Dim(data, 0) % 4,), (cell,)]
    for _ in range(1 + maker.choose(2)):
        usual, views = [maker.pick(spellings) for _ in range(rank + 1)], list[Buffer]()
        for buffer in buffers:
            shape = [maker.pick(maker.pick(spellings) if maker.chance(6) else each) for each in usual[: buffer.rank]]
            if views and maker.chance(4):
                shape[0] = Dim(views[-1], 0)
            strides = [maker.pick((Imm(1), m, n + 1)) for _ in shape] if maker.chance(4) else []
            views.append(buffer.twin())
            stmts += [View(views[-1], data, _CELLS * len(views), shape, strides), Store(own_log, 4096, cell + 1)]
        stmts.append(Launch(kernel.name, (1, 1, 1), [*views, own_log]))
    return Module([kernel], Kernel("main", [*sizes, data, own_log], stmts))
