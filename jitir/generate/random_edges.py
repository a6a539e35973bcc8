"""Builds the sends at the edge of a tile: those that share a mask or a guard, and gathers that wrap to the next row."""

from __future__ import annotations

from jitir.generate.random_kernels import KernelMaker
from jitir.ir.expr import Buffer, Expr, Header, Load, Var, cast
from jitir.ir.make import broadcast, vector
from jitir.ir.stmt import Alloc, For, If, Stmt, Store
from jitir.ir.types import s32, u64


def masked_run(maker: KernelMaker) -> list[Stmt]:
    """Most of its sends have one mask. They step one header, or derive their own from it."""
    kept, mask = Buffer(maker.name("h"), 32), maker.leaf32() < maker.leaf32() if maker.choose(3) else maker.mask(1)
    stmts: list[Stmt] = [Alloc(kept), Store(kept, 0, cast(u64, maker.address()))]
    for number in range(6 + maker.choose(6)):
        header = Buffer(maker.name("h"), 32) if maker.choose(2) else kept
        stmts += [Alloc(header)] * (header is not kept)
        stmts.append(Store(header, 0, Load(u64, kept) + 64 * (number + 1)))
        stmts.append(maker.send(".owordx4", header, maker.optional_mask(1) if maker.chance(6) else mask))
    return [*stmts, maker.send(".owordx4", kept, None)]


def guarded_send(maker: KernelMaker) -> list[Stmt]:
    send = maker.send(".owordx4", Header(maker.name("h"), [cast(u64, maker.address())]), maker.optional_mask(1))
    return [If(maker.leaf32() < maker.index(0) if maker.choose(3) else maker.mask(1), send)]


def padded_row(maker: KernelMaker) -> list[Stmt]:
    """Each send tests the same position against a bound of its own, and all of them test the row."""
    counter, start, row = Var(maker.name("i"), s32), maker.leaf32() % 64 * maker.pick((1, 8, -3)), maker.mask(1, 0)
    lanes, body = maker.pick((1, 1, 8)), list[Stmt]()
    for number in range(3 + maker.choose(4)):
        at: Expr = broadcast(start + counter * maker.pick((1, 1, 8)) + number, lanes)
        at = at + vector(lane // 2 for lane in range(lanes)) if lanes > 1 else at
        inside = at < broadcast(maker.pick((40, 9)), lanes) if maker.choose(3) else at >= broadcast(0, lanes)
        header = Header(maker.name("h"), [cast(u64, maker.address())])
        body.append(maker.send(".owordx4", header, inside & broadcast(row, lanes)))
    return [For(counter, 0, maker.pick((2, 3)), 1, body)]


def wrapping_gathers(maker: KernelMaker) -> list[Stmt]:
    """The lanes run through rows that are not a multiple of their number."""
    base, stmts = broadcast(maker.address(), 8), list[Stmt]()
    width, pitch = maker.pick((9, 17, 5)), maker.pick((1292, 4465180, -70000))
    for number in range(2 + maker.choose(3)):
        header = Buffer(maker.name("h"), 128)
        stmts.append(Alloc(header))
        for part in range(2):
            elements = range(16 * number + 8 * part, 16 * number + 8 * part + 8)
            offsets = vector(at // width * pitch + at % width * 4 for at in elements)
            stmts.append(Store(header, 64 * part, cast(u64.x(8), base + offsets)))
        stmts.append(maker.send(".dwordx16", header, None))
    return stmts
