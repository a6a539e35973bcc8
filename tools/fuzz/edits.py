"""Small changes to a kernel, which the reducer and the mutator share. Statements count in program order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import attrs

from jitir.ir.expr import Buffer, Cast, Expr, Imm, Load, Shuffle, Var, cast
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.order import postorder
from jitir.ir.stmt import Call, For, Let, Send, Seq, Stmt, Store
from jitir.ir.types import Type, ptr
from jitir.ir.walk import let_value, statements, substitute


def replaced(kernel: Kernel, position: int, new: Stmt) -> Kernel:
    numbers = itertools.count()

    def rebuilt(body: Seq) -> Seq:
        stmts = []
        for stmt in body.stmts:
            chosen = next(numbers) == position
            stmt = stmt.with_blocks([rebuilt(inner) for inner in stmt.blocks])
            stmts.append(new if chosen else stmt)
        return Seq(stmts)

    return kernel.with_body(rebuilt(kernel.body))


def without(kernel: Kernel, chosen: Callable[[int, Stmt], bool]) -> Kernel:
    """Without the chosen statements, but for definitions that are still used and blocks that are not empty."""
    numbers = itertools.count(sum(1 for _ in statements(kernel)) - 1, -1)
    used: set[Expr] = set()

    def pruned(body: Seq) -> Seq:
        kept = []
        for stmt in reversed(body.stmts):
            blocks = [pruned(inner) for inner in reversed(stmt.blocks)]
            if not chosen(next(numbers), stmt) or stmt.binds in used or any(block.stmts for block in blocks):
                kept.append(stmt.with_blocks(blocks[::-1]))
                used.update(postorder(stmt.exprs, used))
        return Seq(reversed(kept))

    return kernel.with_body(pruned(kernel.body))


def flattened(kernel: Kernel, position: int, stmt: Stmt) -> Iterator[Kernel]:
    """With a block in place of its statement, or a let's value in place of its variable."""
    if isinstance(stmt, Let):
        yield substitute(replaced(kernel, position, Seq()), {stmt.var: let_value(stmt)})
    elif isinstance(stmt, For):
        for index in (stmt.init, stmt.init + stmt.step):
            yield replaced(kernel, position, substitute(stmt.body, {stmt.var: cast(stmt.var.type, index)}))
    else:
        yield from (replaced(kernel, position, block) for block in stmt.blocks)


def plainer(stmt: Stmt) -> Iterator[Stmt]:
    """Without one of its optional parts, or with few trips."""
    if isinstance(stmt, For):  # Both ends at once: to lower only the start could make every later test a long run.
        yield from (attrs.evolve(stmt, init=0, bound=trips, step=1) for trips in (1, 2))
    if isinstance(stmt, Store | Send) and stmt.mask is not None:
        yield attrs.evolve(stmt, mask=None)
    if isinstance(stmt, Send):
        yield attrs.evolve(stmt, extra=(), suffix="")
    if isinstance(stmt, Call):
        yield from (attrs.evolve(stmt, args=stmt.args[:at] + stmt.args[at + 1 :]) for at in range(len(stmt.args)))
    if isinstance(stmt, Store) and stmt.value.children:
        for child in stmt.value.children:
            if child.type.is_int and stmt.mask is None:
                yield Store(stmt.buffer, stmt.offset, child, loc=stmt.loc)


def constant_of(type_: Type, value: int) -> Expr:
    return broadcast(Imm(float(value) if type_.is_float else type_.wrap(value), type_.elem), type_.lanes)


def simpler(node: Expr, inputs: dict[Var, int]) -> Iterator[Expr]:
    """Expressions of the node's type that might stand in for it. `inputs` has values worth trying."""
    type_ = node.type
    if type_ is ptr:
        yield from (child for child in node.children if isinstance(child, Buffer))
        return
    values = [0, 1]
    if isinstance(node, Imm) and type_.is_int:
        values += [2, node.bits // 2, node.bits - 1] if abs(node.bits) < 64 else [2, 64, node.bits // 16]
    if isinstance(node, Var) and node in inputs:
        values.append(inputs[node])
    yield from (constant_of(type_, value) for value in values)
    if isinstance(node, Load):
        return
    for child in node.children:
        for inner in (child, *child.children):
            if inner.type is type_:
                yield inner
            elif inner.type.is_int and type_.is_int and inner.type.lanes == type_.lanes:
                yield Cast(type_, inner)
    if isinstance(node, Shuffle) and not node.is_broadcast:
        yield from (broadcast(part, type_.lanes) for part in node.parts[-1:] if part.type is type_.elem)
    yield from (var for var in inputs if var.type is type_)
