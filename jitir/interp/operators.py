"""What each operator computes, on numpy values.

A scalar is a numpy scalar. A vector is an array, or a scalar if all of its lanes are equal.
A float that numpy lacks is held as the f32 of the same value, and a 4-bit integer in 8 bits.
Run these with numpy's warnings off: integers wrap.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitir.errors import RunError
from jitir.ir.expr import TRAPS, Apply, Binary, Cast, Expr, Imm, Select, Shuffle, Ternary, Unary
from jitir.ir.floats import F32_NAN, eight_bit_dtype, shortened
from jitir.ir.intrinsics import function_named
from jitir.ir.ops import COMPARES, DIVISIONS, SHIFTS, Op, is_pack, is_unpack
from jitir.ir.types import Type

Value = Any
Operation = Callable[..., Value]

_DTYPES: dict[str, Any] = {
    "bool": np.bool_,
    "f16": np.float16,
    **dict.fromkeys(("hf8", "bf8", "bf16", "tf32"), np.float32),
    "s4": np.int8,
    "u4": np.uint8,
    "f32": np.float32,
    "f64": np.float64,
    **{f"s{bits}": getattr(np, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(np, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


_where: Operation = np.where


def dtype_of(type_: Type) -> Any:
    """The numpy scalar type that holds a value."""
    return _DTYPES[type_.base]


ENCODED = frozenset({"hf8", "bf8", "bf16", "tf32"})  # Memory holds their bits, since numpy lacks them.


def stored_dtype(type_: Type) -> Any:
    """The numpy scalar type of an element in memory."""
    return _DTYPES[f"u{type_.bits}" if type_.base in ENCODED else type_.base]


def to_stored(value: Value, type_: Type) -> Value:
    """A value as memory holds it, rounded to nearest even by way of f32."""
    if type_.base not in ENCODED:
        return value
    wide = np.asarray(value, np.float32)
    if type_.bits == 8:
        return wide.astype(eight_bit_dtype(type_)).view(np.uint8)[()]
    bits = _where(np.isnan(wide), np.uint32(F32_NAN), wide.view(np.uint32))
    return shortened(bits, type_.elem).astype(stored_dtype(type_))[()]


def from_stored(stored: Value, type_: Type) -> Value:
    if type_.base not in ENCODED:
        return stored
    if type_.bits == 8:
        return np.asarray(stored).view(eight_bit_dtype(type_)).astype(np.float32)[()]
    return (np.asarray(stored).astype(np.uint32) << (32 - type_.bits)).view(np.float32)[()]


def _wrapped_nibble(value: Value, type_: Type) -> Value:
    return (value << 4) >> 4 if type_.signed else value & 15


def lanes_of(value: Value, lanes: int) -> Value:
    """The value as an array."""
    return value if value.ndim else np.full(lanes, value)


def constant(imm: Imm) -> Value:
    if not imm.type.is_float:
        return dtype_of(imm.type)(imm.bits)
    return from_stored(np.dtype(f"u{imm.type.size}").type(imm.bits).view(stored_dtype(imm.type)), imm.type)


def conversion(source: Type, to: Type) -> Operation | None:
    """Converts each lane. None means that there is nothing to do."""
    dtype = dtype_of(to)
    if source.base == to.base:
        return None
    if to.base in ENCODED:
        return lambda value: from_stored(to_stored(value, to), to)
    if to.is_bool:
        return lambda value: (value & 1) != 0
    if not (source.is_float and to.is_int):
        return dtype if to.bits > 4 else lambda value: _wrapped_nibble(dtype(value), to)

    def saturate(value: Value) -> Value:
        wide = np.float64(value)
        below, above = wide <= to.lo, wide >= to.hi + 1
        inside = _where(below | above | np.isnan(wide), 0, wide).astype(dtype)
        return _where(below, dtype(to.lo), _where(above, dtype(to.hi), inside))[()]

    return saturate


def _divide_up(a: Value, b: Value) -> Value:
    return a // b + (a % b != 0)


_PLAIN: dict[Op, Operation] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.floordiv,
    Op.MOD: operator.mod,
    Op.DIV_UP: _divide_up,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHL: operator.lshift,
    Op.SHR: operator.rshift,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
}
_ON_FLOATS: dict[Op, Operation] = {
    Op.DIV: operator.truediv,
    # IEEE 754's minimumNumber and maximumNumber: one NaN is ignored, and -0.0 is less than 0.0.
    Op.MIN: lambda a, b: _where((a < b) | (b != b) | ((a == b) & np.signbit(a)), a, b)[()],
    Op.MAX: lambda a, b: _where((a > b) | (b != b) | ((a == b) & np.signbit(b)), a, b)[()],
}


def _converting(apply: Operation, first: Operation | None, second: Operation | None) -> Operation:
    if first and second:
        return lambda a, b: apply(first(a), second(b))
    if first:
        return lambda a, b: apply(first(a), b)
    return (lambda a, b: apply(a, second(b))) if second else apply


def _binary(node: Binary) -> Operation:
    op, type_ = node.op, node.operand_type
    plain = _ON_FLOATS.get(op, _PLAIN[op]) if type_.is_float else _PLAIN[op]

    def shift(a: Value, b: Value) -> Value:
        return plain(a, b & (type_.bits - 1))

    def divide(a: Value, b: Value) -> Value:
        if not b.all():
            raise RunError("division by zero")
        return plain(a, b)

    may_fail = node.summary & TRAPS and type_.is_int
    apply = shift if op in SHIFTS else divide if op in DIVISIONS and may_fail else plain
    converted = _converting(apply, conversion(node.a.type, type_), conversion(node.b.type, type_))

    def compare(a: Value, b: Value) -> Value:
        if (a < 0).any() or (b < 0).any():
            raise RunError("a compare of a negative value with an unsigned one needs an explicit cast")
        return converted(a, b)

    if node.type.base in ENCODED:
        return lambda a, b: from_stored(to_stored(converted(a, b), type_), type_)
    if node.type.bits == 4:
        return lambda a, b: _wrapped_nibble(converted(a, b), type_)
    return compare if op in COMPARES and may_fail and not type_.signed else converted


def _cast(node: Cast) -> Operation:
    to, source, dtype = node.type, node.a.type, dtype_of(node.type)
    if is_pack(to, source):
        ones = dtype(to.hi if source.lanes == 1 else (1 << source.lanes) - 1)
        weights = dtype(1) << np.arange(source.lanes, dtype=dtype)
        return lambda mask: mask @ weights if mask.ndim else ones * mask
    if is_unpack(to, source) and to.lanes > 1:
        bits = dtype_of(source)(1) << np.arange(to.lanes, dtype=dtype_of(source))
        return lambda packed: (packed & bits) != 0
    return conversion(source, to) or identity


def identity(value: Value) -> Value:
    return value


def _shuffle(node: Shuffle) -> Operation:
    if node.is_broadcast:
        return identity
    parts = [(conversion(part.type, node.type) or identity, part.type.lanes) for part in node.parts]
    picked = np.array(node.indices) if len(node.indices) > 1 else node.indices[0]
    if all(lanes == 1 for _, lanes in parts):
        return lambda *values: np.array([convert(v) for (convert, _), v in zip(parts, values)])[picked]
    return lambda *values: np.concatenate([lanes_of(c(v), n) for (c, n), v in zip(parts, values)])[picked]


def _apply(node: Apply) -> Operation:
    evaluate, types = function_named(node.name).evaluate, [arg.type for arg in node.args]
    assert evaluate is not None

    def apply(*values: Value) -> Value:
        arrays = [lanes_of(value, type_.lanes) for value, type_ in zip(values, types)]
        result = np.asarray(evaluate(arrays, types, node.options), dtype_of(node.type)).reshape(node.type.lanes)
        return result if node.type.lanes > 1 else result[0]

    return apply


def operation(node: Expr) -> Operation:
    """The function from the values of a node's children to its own. The node must not touch a buffer."""
    if isinstance(node, Binary):
        return _binary(node)
    if isinstance(node, Cast):
        return _cast(node)
    if isinstance(node, Shuffle):
        return _shuffle(node)
    if isinstance(node, Ternary):
        whole: Any = node.expanded()
        outer, inner = _binary(whole), _binary(whole.b)
        return lambda a, b, c: outer(a, inner(b, c))
    if isinstance(node, Select):
        first, second = (conversion(side.type, node.type) or identity for side in (node.a, node.b))
        return lambda cond, a, b: _where(cond, first(a), second(b))[()]
    if isinstance(node, Unary):
        widen = conversion(node.a.type, node.type) or identity
        return operator.invert if node.type.is_bool else lambda a: -widen(a)
    assert isinstance(node, Apply)
    return _apply(node)
