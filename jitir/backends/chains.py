"""Rolls a long chain of dots back into a loop.

`lower-contracts` spells out one dot for each group of terms. A C compiler's alias analysis takes time that grows
with the square of their number.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jitir.ir.dots import DOT, dot
from jitir.ir.expr import Apply, Buffer, Expr, Load, Shuffle, Var, cast
from jitir.ir.intrinsics import is_built_in
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, For, Seq, Stmt, Store, While
from jitir.ir.types import s64
from jitir.ir.walk import Substituter

_MOST_SPELLED_OUT = 16  # Dots.


class _Chain(NamedTuple):
    """Dots that each add to the one before, and take their lanes `shifts` further on in the same two vectors."""

    first: Apply
    length: int = 1
    shifts: tuple[int | None, ...] = ()


def _shift(before: Expr, after: Expr) -> int | None:
    """How many lanes further on one operand lies than another, in the one vector that both pick from."""
    if not isinstance(before, Shuffle) or not isinstance(after, Shuffle) or before.parts != after.parts:
        return None
    shifts = {new - old for old, new in zip(before.indices, after.indices)}
    return shifts.pop() if len(before.parts) == len(shifts) == 1 and min(shifts) >= 0 else None


def _long_chains(dots: Sequence[Apply]) -> dict[Apply, _Chain]:
    """Each under its last dot. A dot is given after those that it needs."""
    chains: dict[Apply, _Chain] = {}
    for node in dots:
        acc: Any = node.args[0]
        chain = chains.get(acc)
        shifts = tuple(map(_shift, acc.args[1:], node.args[1:])) if chain else ()
        if chain and None not in shifts and chain.shifts in ((), shifts):
            del chains[acc]
            chains[node] = _Chain(chain.first, chain.length + 1, shifts)
        else:
            chains[node] = _Chain(node)
    return {last: chain for last, chain in chains.items() if chain.length > _MOST_SPELLED_OUT}


def _in_registers(name: str, value: Expr, stmts: list[Stmt]) -> Load:
    buffer = Buffer(name, value.type.size, elem=value.type.elem)
    stmts += [Alloc(buffer), Store(buffer, 0, value)]
    return Load(value.type, buffer)


def _moving(operand: Any, shift: Any, counter: Var, stmts: list[Stmt]) -> Expr:
    """An operand of the first dot, as one of the dot that the counter picks."""
    source = operand.a if isinstance(operand.a, Load) else _in_registers("terms", operand.a, stmts)
    offset = cast(s64, source.offset) + counter * (shift * source.stride)
    window = Load(source.type.x(max(operand.indices) + 1), source.buffer, offset, source.stride)
    return Shuffle([window], operand.indices)


def _rolled(stmt: Stmt, dots: Sequence[Apply]) -> list[Stmt]:
    """The loops, and then the statement over their results."""
    stmts, finished = list[Stmt](), Substituter()
    for last, (first, length, shifts) in _long_chains(dots).items():
        acc, *operands = (finished.mutate(arg) for arg in first.args)
        total, counter = _in_registers("sum", acc, stmts), Var("group", s64)
        a, b = (_moving(operand, shift, counter, stmts) for operand, shift in zip(operands, shifts))
        stmts.append(For(counter, 0, length, 1, Store(total.buffer, 0, dot(total, a, b)), **stmt.origin))
        finished.replace(last, total)
    return [*stmts, stmt.with_exprs([finished.mutate(expr) for expr in stmt.exprs])] if stmts else [stmt]


def _block(body: Seq) -> Seq:
    stmts: list[Stmt] = []
    for stmt in body.stmts:
        nodes = postorder(
            [expr for expr in stmt.exprs if expr.depth > _MOST_SPELLED_OUT and not isinstance(stmt, While)]
        )
        dots = [node for node in nodes if isinstance(node, Apply) and node.name == DOT.name]
        stmts += _rolled(stmt.with_blocks([_block(inner) for inner in stmt.blocks]), dots)
    return Seq(stmts)


def with_chains_rolled(kernel: Kernel) -> Kernel:
    return kernel.with_body(_block(kernel.body)) if is_built_in(DOT) else kernel
