"""Loops that the loop transformations can often take, and must often refuse, for a `KernelMaker`."""

from __future__ import annotations

from collections.abc import Callable

from jitir.generate.random_kernels import KernelMaker
from jitir.ir.expr import Buffer, Expr, Load, Var, cast
from jitir.ir.make import minimum
from jitir.ir.message import lanes_message
from jitir.ir.stmt import Alloc, Call, For, Send, Stmt, Store
from jitir.ir.types import s32


def _bounds(maker: KernelMaker) -> tuple[int, Expr | int, int]:
    bound = minimum(maker.leaf32(), 9) if maker.chance(3) else maker.pick((4, 7, 12))
    return maker.pick((0, 0, 1, -2)), bound, maker.pick((1, 1, 2))


def _loop(maker: KernelMaker, bounds: tuple[int, Expr | int, int], body: Callable[[Var], list[Stmt]]) -> For:
    """Now and then it holds any other statement too."""
    counter = Var(maker.name("i"), s32)
    with maker.scope(counter):
        return For(counter, *bounds, [*body(counter), *(maker.block(1) if maker.chance(8) else [])])


def _update(maker: KernelMaker, index: Expr) -> list[Stmt]:
    old = Load(s32, maker.out, (index + maker.pick((0, 0, 0, 1, -1, -15))) * 4)
    return [Store(maker.out, index * 4, old * 3 + maker.leaf32())]


def loop_nest(maker: KernelMaker) -> list[Stmt]:
    inner = _bounds(maker)
    return [_loop(maker, _bounds(maker), lambda i: [_loop(maker, inner, lambda j: _update(maker, i * 16 + j + 64))])]


def twin_loops(maker: KernelMaker) -> list[Stmt]:
    bounds = _bounds(maker)
    return [_loop(maker, bounds, lambda i: _update(maker, i + 64)) for _ in range(2)]


def masked_stream(maker: KernelMaker) -> list[Stmt]:
    """Loads with padding at both ends, which are summed in registers."""
    total, data, extent = Buffer(maker.name("total"), 32), Buffer(maker.name("loaded"), 32), maker.leaf32()

    def body(i: Var) -> list[Stmt]:
        at = maker.ramp(8) + (i * maker.pick((1, 8, -2)) + maker.pick((-1, 0, 9)))
        mask = (cast(s32.x(8), at) >= 0) & (cast(s32.x(8), at) < (extent if maker.choose(2) else 70))
        load = Send(lanes_message("load", s32.x(8)), maker.src, at * 4, data, mask)
        return [Alloc(data), load, Store(total, 0, Load(s32.x(8), total) * 3 + Load(s32.x(8), data))]

    return [Alloc(total), Store(total, 0, 0, s32.x(8)), _loop(maker, _bounds(maker), body), Call("use", [total])]
