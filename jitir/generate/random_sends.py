"""Long runs of sends whose addresses move by a few repeating constants, as those of a tiled kernel do."""

from __future__ import annotations

from collections.abc import Callable

from jitir.generate.random_kernels import KernelMaker
from jitir.ir.expr import Buffer, Expr, Ptr, Var, cast
from jitir.ir.stmt import Alloc, Call, For, Stmt, Store
from jitir.ir.types import s32, u64


def run_of_sends(maker: KernelMaker) -> list[Stmt]:
    return maker.pick((KernelMaker.store, _run_of_2d_sends, _run_of_block_sends))(maker)


def _run_of_2d_sends(maker: KernelMaker) -> list[Stmt]:
    def sends(trip: Expr | int) -> list[list[Stmt]]:
        base, x, y, mask = maker.address(), maker.index(0), maker.index(0), maker.optional_mask(1)
        bases = _moving(maker, base, trip, (0, 0, 0, 4096, -64))
        xs, ys = _moving(maker, x, trip, (0, 32, 16, -32)), _moving(maker, y, trip, (0, 8, -8, 1, -33))
        return [maker.send_2d(op, bases(at), xs(at), ys(at), mask) for at in range(4 + maker.choose(9))]

    op = maker.pick(("load", "prefetch", "store"))
    return _run(maker, sends)


def _run_of_block_sends(maker: KernelMaker) -> list[Stmt]:
    def sends(trip: Expr | int) -> list[list[Stmt]]:
        address, mask = _moving(maker, maker.address(), trip, (0, 64, 128, 4096, -128)), maker.optional_mask(1)
        headers = [Buffer(maker.name("h"), 32) for _ in range(4 + maker.choose(9))]
        return [
            [Alloc(header), Store(header, 0, cast(u64, address(at))), maker.send(".owordx4", header, mask)]
            for at, header in enumerate(headers)
        ]

    return _run(maker, sends)


def _moving(maker: KernelMaker, start: Expr, trip: Expr | int, steps: tuple[int, ...]) -> Callable[[int], Expr]:
    """The value for each send of a run, which goes over a tile row by row."""
    width, (across, down, per_trip) = 1 + maker.choose(4), (maker.pick(steps) for _ in range(3))
    return lambda at: start + trip * per_trip + (at % width * across + at // width * down)


def _run(maker: KernelMaker, sends: Callable[[Expr | int], list[list[Stmt]]]) -> list[Stmt]:
    counter, is_loop = Var(maker.name("i"), s32), "loops" in maker.features and maker.choose(2)
    calls, body = maker.pick((0, 1, 3)), list[Stmt]()
    for at, stmts in enumerate(sends(counter if is_loop else 0)):
        body += [*stmts, Call("mul", [Ptr(maker.data, 0)])] if calls and at % calls == 0 else stmts
    return [For(counter, 0, maker.pick((2, 3) if maker.loops else (2, 5, 9)), 1, body)] if is_loop else body
