"""Statements with microkernels and contractions, for a `KernelMaker`."""

from __future__ import annotations

from jitir.generate.random_kernels import KernelMaker
from jitir.ir.contexts import PRODUCT_TYPES, ContextKey, ctx_begin, ctx_end, ukernel
from jitir.ir.dots import DOT_LANES, contract, group_size
from jitir.ir.expr import Expr, Imm, Load, Ptr, Shuffle, Var, cast
from jitir.ir.make import broadcast
from jitir.ir.stmt import Call, For, If, Let, Stmt, StmtGroup, Store, Switch
from jitir.ir.types import Type, bf16, f32, s8, s32, u8

_ROW = 4  # Elements from one row to the next, which no extent exceeds.
_SCRATCH = 4096  # A byte of `out` that holds an extent, clear of the matrices.


def microkernel_nest(maker: KernelMaker) -> list[Stmt]:
    """Branches and loops around contexts whose keys mostly agree, in different spellings."""
    return _nest(maker, maker.pick(list(PRODUCT_TYPES)), _small(maker), 1 + maker.choose(3))


def _small(maker: KernelMaker) -> Expr:
    return maker.leaf32() % 3


def _nest(maker: KernelMaker, dtype: Type, rows: Expr, depth: int) -> list[Stmt]:
    def inner() -> list[Stmt]:
        return [] if maker.chance(16) else _nest(maker, dtype, rows, depth - 1)

    kind = maker.choose(5) if depth else None
    if kind is None:
        return _bracketed(maker, dtype, rows)
    if kind == 0:
        return [If(_small(maker).eq(0), inner(), inner())]
    if kind == 1:
        return [Switch(_small(maker), [(0, inner()), (2, inner())], inner())]
    if kind == 2:
        return [StmtGroup("compute", inner())]
    counter, bound = Var(maker.name("i")), Imm(3) if kind == 3 else _small(maker)
    rows = counter if maker.chance(8) else rows
    with maker.scope(counter):
        return [For(counter, 0, bound, 1, inner())]


def _bracketed(maker: KernelMaker, dtype: Type, rows: Expr) -> list[Stmt]:
    before: list[Stmt] = []
    m = maker.pick((rows + 1, 1 + rows, rows * 2 + 1 - rows))
    if maker.chance(12):
        before.append(Store(maker.out, _SCRATCH, _small(maker)))
        m = Load(s32, maker.out, _SCRATCH)
    if maker.choose(2):
        before.append(Let(var := Var(maker.name("m")), m))
        m = var
    key = ContextKey(f32 if maker.chance(16) else dtype, m, 2, 2 if maker.chance(16) else 3, _ROW, _ROW, _ROW)
    call = ukernel(key, maker.choose(2), maker.src, Ptr(maker.src, 64), maker.out)
    pair = [ctx_begin(key), call, *[Call("use", [m])] * maker.chance(6), ctx_end()]
    return [*before, *pair, *pair * maker.chance(16), *[Call("use", [m])] * maker.chance(16)]


def contraction(maker: KernelMaker) -> list[Stmt]:
    """Stores a contraction, which mostly has a shape that can be lowered."""
    a, b = maker.pick(((bf16, bf16), (u8, s8), (bf16, bf16), (s8, u8), (s8, s8), (u8, u8)))
    group, lanes = group_size(a), 3 if maker.chance(10) else maker.pick(DOT_LANES)
    m, n = maker.pick(((1, lanes), (lanes, 1), (1, lanes), (1, lanes), (lanes, 1), (2, lanes)))
    k = group * (1 + maker.choose(3)) - maker.chance(10)
    layout = "flat" if k % group else maker.pick(("flat", "packed"))
    stmts: list[Stmt] = []
    types = (f32 if a is bf16 else s32).x(m * n), a.x(m * k), b.x(k * n)
    acc, left, right = (_operand(maker, type_, stmts) for type_ in types)
    value = contract(acc, left, right, m, n, k, layout)
    if maker.chance(4):
        value = contract(value, left, right, m, n, k, layout)
    return [*stmts, Store(maker.out, 0, value), *[Store(maker.out, 1024, right)] * maker.chance(4)]


def _operand(maker: KernelMaker, type_: Type, lets: list[Stmt]) -> Expr:
    offset = maker.pick((Imm(0), Imm(6), _small(maker) * 64))
    value: Expr = Load(type_, maker.src, offset, type_.elem.size * (1 + maker.chance(6)))
    kind = maker.choose(8)
    if kind == 5:
        value = Shuffle([value], reversed(range(type_.lanes)))
    elif kind == 6:
        value = broadcast(cast(type_.elem, maker.leaf()), type_.lanes)
    elif kind == 7:
        lets.append(Let(var := Var(maker.name("v"), type_), value))
        value = var
    return value
