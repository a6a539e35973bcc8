"""Divisions, shifts and 64-bit operations, in terms of the few that oneDNN's back end has."""

from __future__ import annotations

import attrs

from jitir.ir.expr import Binary, Cast, Expr, Imm, Load, Var, cast
from jitir.ir.make import broadcast, select
from jitir.ir.ops import COMPARES, SHIFTS, Op
from jitir.ir.stmt import For, Let, Store
from jitir.ir.types import Type, s32, u32, u64
from jitir.onednn.code import Code, as_integers
from jitir.onednn.meaning import as_elements, unsigned
from jitir.values.intervals import is_power_of_two

_WORD = 1 << 32


def converted_operands(code: Code, node: Binary) -> tuple[Expr, Expr]:
    """Both operands in the type in which they meet, and free to use twice."""
    a, b = (code.held(as_elements(node.operand_type, side)) for side in node.children)
    return a, b


def halves(code: Code, value: Expr) -> tuple[Expr, Expr]:
    """The low and the high 32 bits of a 64-bit scalar."""
    if (constant := code.of(value).immediate) is not None:
        return Imm(constant % _WORD, u32), Imm(constant // _WORD % _WORD, u32)
    buffer = code.scratch(value.type.size, value)
    low, high = (code.register(code.copied(Load(u32, buffer, offset))) for offset in (0, u32.size))
    return low, high


def _joined(low: Expr | None, high: Expr, type_: Type) -> Expr:
    return cast(type_, high * _WORD if low is None else high * _WORD + low)


def shift(code: Code, node: Binary) -> Expr:
    """A narrow shift is done in 32 bits. An arithmetic one is a logical shift of the value with its top bit flipped."""
    type_, count = node.type, code.of(node.b).immediate
    if type_.bits < 32:
        places = as_elements(s32, node.b) & (type_.bits - 1) if count is None else Imm(count % type_.bits)
        return Cast(type_, broadcast(Binary(node.op, as_elements(s32, node.a), places), type_.lanes))
    if type_ is s32 and count is not None and count % 32 < 31:
        return node.a / (1 << count % 32)
    top, places = Imm(1 << type_.bits - 1, unsigned(type_.elem)), code.held(node.b)
    return Cast(type_, ((as_elements(top.type, node.a) + top) >> places) - (top >> places))


def wide_product(code: Code, node: Binary) -> Expr:
    a, b = (node.b, node.a) if code.of(node.a).immediate is not None else node.children
    for first, second in ((a, b), (b, a)):
        narrow = first.a if isinstance(first, Cast) and first.a.type.is_int and first.type.bits == 64 else first
        if narrow.type.bits < 64 and code.of(narrow).immediate is None:
            factor = narrow if narrow.type.bits == 32 else as_elements(s32, narrow)
            return factor * as_elements(node.type, second)
    if node.type.lanes > 1:
        return code.scalarised(node)
    a, (low, high) = code.held(cast(node.type, a)), halves(code, b)
    return a * low + _joined(None, halves(code, a)[0] * high, node.type)


def wide_operation(code: Code, node: Binary) -> Expr:
    """Any 64-bit operation but a sum, a product or a division."""
    op, type_ = node.op, node.operand_type
    if op in SHIFTS and node.b.type.bits == 64:
        return Binary(op, node.a, as_elements(u32, node.b))
    if code.target.native_int64 and op in COMPARES | SHIFTS:
        return Binary(op, *(code.register(side) if side.is_const else side for side in node.children))
    if op in (Op.MIN, Op.MAX):
        a, b = converted_operands(code, node)
        return select(a < b, a, b) if op is Op.MIN else select(a < b, b, a)
    if type_.lanes > 1:
        return code.scalarised(node)
    if op in SHIFTS:
        return _shift_in_halves(code, node)
    if type_.bits < 64:  # An && that keeps the type of its narrow side.
        return Binary(op, *(as_elements(type_, side) for side in node.children))
    (a_low, a_high), (b_low, b_high) = (halves(code, as_elements(type_, side)) for side in node.children)
    if op is Op.AND:
        return _joined(a_low & b_low, a_high & b_high, type_)
    a_high, b_high = (as_elements(s32 if type_.signed else u32, high) for high in (a_high, b_high))
    by_low, by_high = as_integers(Binary(op, a_low, b_low)), as_integers(Binary(op, a_high, b_high))
    return select(a_high.eq(b_high), by_low, by_high).ne(0)


def _shift_in_halves(code: Code, node: Binary) -> Expr:
    type_, count = node.type, code.held(as_elements(s32, node.b))
    places, by_a_word = code.held(count & 31), (count & 32).ne(0)
    if node.op is Op.SHL:
        moved = code.register(node.a * (Imm(1, u32) << places))
        return select(by_a_word, _joined(None, halves(code, moved)[0], type_), moved)
    low, high = halves(code, node.a)
    low, high = (low >> places) + ((high << 1) << (31 - places)), code.register(high >> places)
    return cast(type_, select(by_a_word, Cast(u64, high), _joined(low, high, u64)))


def division(code: Code, node: Binary) -> Expr:
    op, type_ = node.op, node.type
    if type_.lanes > 1:
        return code.scalarised(node)
    (a, b), values = converted_operands(code, node), code.ranges.as_type(node.a, type_)
    divisor = code.of(b).immediate or 0
    if type_.bits == 64 and 0 < divisor <= s32.hi and values.fits(s32):
        return Cast(type_, Binary(op, as_elements(s32, node.a), Imm(divisor)))
    if type_.bits == 64 and is_power_of_two(divisor):
        return a & Imm(divisor - 1, type_) if op is Op.MOD else a >> (divisor.bit_length() - 1)
    if type_ is s32 and divisor > 0:
        whole = -(values.lo // divisor)  # Adding this many divisors leaves nothing negative.
        if max(values.hi, 0) + whole * divisor <= s32.hi:
            result = Binary(op, a + whole * divisor, b)
            return result if op is Op.MOD else result + -whole
    quotient = _signed_quotient(code, a, b) if type_.signed else _long_division(code, a, b)
    return quotient if op is Op.DIV else a - quotient * b


def _signed_quotient(code: Code, a: Expr, b: Expr) -> Expr:
    """Where the signs differ, the quotient that is rounded down is -1 - (|a| - 1) / |b|."""
    type_, magnitude = a.type, unsigned(a.type)
    differ = code.register(as_integers(as_integers(a < 0).ne(as_integers(b < 0)) & a.ne(0)))
    size_a, size_b = (code.held(cast(magnitude, select(side < 0, side * -1, side))) for side in (a, b))
    quotient = code.held(cast(type_, _long_division(code, size_a - cast(s32, differ), size_b)))
    return select(differ.ne(0), quotient * -1 + -1, quotient)


def _long_division(code: Code, a: Expr, b: Expr) -> Expr:
    """Unsigned, a bit at a time. The quotient's bits enter at the bottom as the dividend's leave at the top."""
    type_ = a.type
    state = code.scratch(2 * type_.size, a)
    code.rules.data.define(state, b)
    digits, rest = Load(type_, state), Load(type_, state, type_.size)
    top, divisor = code.register(Imm(1 << type_.bits - 1, type_)), code.register(b)
    doubled = rest * 2 + Cast(s32, digits >= top)
    fits = Cast(s32, (rest >= top) | (doubled >= divisor))
    bit = Var(code.fresh("bit"), s32)
    code.rules.data.define(bit, digits)
    step = [Let(bit, fits), Store(state, type_.size, doubled - divisor * bit), Store(state, 0, digits * 2 + bit)]
    code.emit(Store(state, type_.size, Imm(0, type_)))
    code.emit(For(Var(code.fresh("place")), 0, type_.bits, 1, [attrs.evolve(each, **code.origin) for each in step]))
    return digits
