"""Writes plans back as statements."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import attrs

from jitir.analysis.effects import effects
from jitir.analysis.outline import Block, Outline, Place
from jitir.fitting.graph import Graph
from jitir.ir.expr import Binary, Buffer, Expr, Imm, Load, Space, Var, buffer_of, cast
from jitir.ir.kernel import Kernel
from jitir.ir.math import fma
from jitir.ir.ops import Op
from jitir.ir.pins import FENCE, hidden, pinned
from jitir.ir.stmt import Alloc, Call, For, Let, Send, Seq, Stmt, Store
from jitir.ir.types import ptr, s64
from jitir.ir.walk import statements


def statements_of(graph: Graph, steps: Sequence[int], pin: str, fence_every: int = 0) -> list[Stmt]:
    """`pin` names a compiler that is to keep each load as it stands. A fence follows each `fence_every` steps."""
    stmts: list[Stmt] = list(graph.opening)
    latest: dict[Expr, Expr] = {}  # The newest copy of each variable.
    copies: Counter[Expr] = Counter()  # The compiler would merge the same operation on the same operands.
    for position, at in enumerate(steps):
        stmt, node = graph.nodes[at].stmt, graph.nodes[at]
        assert stmt is not None
        if fence_every and position and not position % fence_every:
            stmts.append(Call(FENCE.name, **stmt.origin))
        exprs = [_renamed(expr, latest) for expr in stmt.exprs]
        if isinstance(stmt, Send):
            assert node.payload is not None
            stmts += _staged(stmt.with_exprs(exprs), node.payload, latest)
            continue
        if not isinstance(stmt, Let):
            stmts.append(stmt.with_exprs(exprs))
            continue
        value = exprs[0]
        copies[value] += 1
        if copies[value] > 1 and not isinstance(value, Load):
            value = _disguised(value, copies[value] - 2)
        if pin and node.repeatable and isinstance(value, Load):
            value = pinned(_at_hidden_address(value, copies[value] - 1) if pin == "igc" else value)
        latest[stmt.var] = var = stmt.var.twin()
        stmts.append(Let(var, value, **stmt.origin))
    return stmts + [stmt.with_exprs([_renamed(expr, latest) for expr in stmt.exprs]) for stmt in graph.closing]


def _staged(send: Send, payload: Expr, latest: dict[Expr, Expr]) -> list[Stmt]:
    """A send with registers of its own."""
    data, origin = Buffer(buffer_of(send.memory).name + "_data", payload.type.size), send.origin
    send = attrs.evolve(send, data=data)
    if send.message.op == "store":
        return [Alloc(data, **origin), Store(data, 0, _renamed(payload, latest), **origin), send]
    assert isinstance(payload, Var)
    latest[payload] = var = payload.twin()
    return [Alloc(data, **origin), send, Let(var, Load(var.type, data), **origin)]


def _renamed(expr: Expr, names: Mapping[Expr, Expr]) -> Expr:
    """A node's expression is a few levels deep."""
    return (
        expr.with_children([_renamed(child, names) for child in expr.children])
        if expr.children
        else names.get(expr, expr)
    )


def _at_hidden_address(load: Load, copy: int) -> Load:
    """IGC would keep a load's address for the next load of it, and that takes more registers than the value."""
    offset = cast(s64, load.offset)
    if isinstance(offset, Binary) and offset.op is Op.ADD and isinstance(offset.b, Imm):
        return Load(load.type, load.buffer, offset.a + hidden(Imm(offset.b.bits, s64), copy))
    return Load(load.type, load.buffer, offset + hidden(Imm(0, s64), copy))


def _disguised(value: Expr, copy: int) -> Expr:
    """The same bits, from an instruction that the compiler cannot merge with the first. Most take no more time."""
    type_, operands = value.type, list(value.children)

    def constant(number: float) -> Expr:
        return hidden(Imm(number, type_), copy)

    for at, operand in enumerate(operands):
        if isinstance(operand, Imm) and type_.is_float and math.isfinite(operand.value):
            return value.with_children([*operands[:at], hidden(operand, copy), *operands[at + 1 :]])
    if isinstance(value, Binary) and type_.is_float:
        if value.op is Op.MUL:
            return fma(value.a, value.b, constant(-0.0))  # Adding 0.0 would lose the sign of a zero.
        if value.op in (Op.ADD, Op.SUB):
            return fma(value.b if value.op is Op.ADD else -value.b, constant(1.0), value.a)
    return value.with_children([operands[0] + constant(-0.0 if type_.is_float else 0), *operands[1:]])


def rewritten(outline: Outline, replacements: Mapping[Graph, Sequence[Stmt]]) -> Kernel:
    """The kernel with other statements for some runs, and with the promise that its arrays do not overlap."""
    by_place: dict[Place, Sequence[Stmt]] = {place: () for graph in replacements for place in graph.places}
    by_place |= {graph.places[0]: stmts for graph, stmts in replacements.items()}

    def body(block: Block) -> Seq:
        stmts: list[Stmt] = []
        for place in block.places:
            if place in by_place:
                stmts += by_place[place]
                continue
            stmt = place.stmt.with_blocks([body(inner) for inner in place.blocks])
            if isinstance(stmt, For) and _stays_rolled(stmt) and not by_place.keys().isdisjoint(place.blocks[0].places):
                stmt = attrs.evolve(stmt, unroll=1)
            stmts.append(stmt)
        return Seq(stmts)

    params = [attrs.evolve(param, restrict=param.symbol.type is ptr) for param in outline.kernel.params]
    return attrs.evolve(outline.kernel, params=params, body=body(outline.root))


def _stays_rolled(loop: For) -> bool:
    """One trip was planned. But an array stays in registers only if its offsets are constants after unrolling."""
    accesses = (access for each in map(effects, statements(loop)) for access in each.reads + each.writes)
    return not loop.unroll and all(isinstance(a.offset, Imm) for a in accesses if a.buffer.space is Space.REGISTER)


def _is_fence(stmt: Stmt) -> bool:
    return isinstance(stmt, Call) and stmt.name == FENCE.name


def is_fenced(kernel: Kernel) -> bool:
    return any(map(_is_fence, statements(kernel)))


def without_fences(kernel: Kernel) -> Kernel:
    def pruned(body: Seq) -> Seq:
        return Seq([each.with_blocks(list(map(pruned, each.blocks))) for each in body.stmts if not _is_fence(each)])

    return kernel.with_body(pruned(kernel.body)) if is_fenced(kernel) else kernel
