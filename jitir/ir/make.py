"""Short ways to build the expressions that Python has no operator for."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral

from jitir.errors import IRTypeError
from jitir.ir.expr import (
    Binary,
    Cast,
    Expr,
    Imm,
    Operand,
    Select,
    Shuffle,
    Ternary,
    Var,
    as_expr,
    float_literal,
    grid_var,
    require_index,
)
from jitir.ir.ops import Op
from jitir.ir.types import s32, s64


def _exprs(*values: Operand) -> list[Expr]:
    types = [value.type for value in values if isinstance(value, Expr)]
    beside = next((type_ for type_ in types if type_.base == "f64"), types[0] if types else s32)
    return [float_literal(v) if isinstance(v, float) and not beside.is_float else as_expr(v, beside) for v in values]


def minimum(a: Operand, b: Operand) -> Expr:
    return Binary(Op.MIN, *_exprs(a, b))


def maximum(a: Operand, b: Operand) -> Expr:
    return Binary(Op.MAX, *_exprs(a, b))


def div_up(a: Operand, b: Operand) -> Expr:
    return Binary(Op.DIV_UP, *_exprs(a, b))


def mad(a: Operand, b: Operand, c: Operand) -> Expr:
    return Ternary(Op.MAD, *_exprs(a, b, c))


def add3(a: Operand, b: Operand, c: Operand) -> Expr:
    return Ternary(Op.ADD3, *_exprs(a, b, c))


def select(cond: Expr, a: Operand, b: Operand) -> Expr:
    return Select(cond, *_exprs(a, b))


def broadcast(value: Operand, lanes: int) -> Expr:
    """A scalar in every lane. A value that has that many lanes comes back as it is."""
    value = value if isinstance(value, Expr) else _exprs(value)[0]
    if value.type.lanes == lanes:
        return value
    if value.type.lanes != 1:
        raise IRTypeError(f"cannot broadcast {value.type} to {lanes} lanes")
    return Shuffle((value,), (0,) * lanes)


def vector(items: Iterable[Operand]) -> Expr:
    """The items laid end to end."""
    parts = _exprs(*items)
    return Shuffle(parts, range(sum(part.type.lanes for part in parts)))


def byte_offset(index: Expr, element_bytes: int) -> Expr:
    """The offset of an element, in 64 bits so that no 32-bit index wraps on its way to bytes."""
    require_index(index, "an index")
    return (index if index.type.bits != 32 or element_bytes == 1 else Cast(s64, index)) * element_bytes


def lane(value: Expr, index: int) -> Expr:
    if isinstance(index, Imm) and index.type.is_int:
        index = index.bits
    if not isinstance(index, Integral):
        raise IRTypeError(f"lane needs a constant index, got {index!r}: to pick a lane at run time, store the vector")
    return Shuffle((value,), (index,))


def group_id(axis: int) -> Var:
    return grid_var("group_id", axis)


def group_count(axis: int) -> Var:
    return grid_var("group_count", axis)


def thread_id(axis: int) -> Var:
    return grid_var("thread_id", axis)
