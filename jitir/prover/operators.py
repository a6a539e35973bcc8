"""What each operator computes, on terms. A value is a term per lane, and a float is its bits.

Nothing is known of an operation on floats, but that equal operands give equal results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jitir.ir.expr import Apply, Binary, Cast, Expr, Select, Shuffle, Ternary, Unary
from jitir.ir.floats import bits_to_float, float_to_bits
from jitir.ir.ops import COMPARES, DIVISIONS, SHIFTS, Op, is_pack, is_unpack
from jitir.ir.types import Type
from jitir.prover.terms import (
    FALSE,
    Term,
    all_of,
    any_of,
    at_least,
    bitwise_and,
    choice,
    constant,
    equal,
    function,
    negated,
)

Lanes = tuple[Term, ...]
Require = Callable[[Term], None]  # Gets a truth that must hold, or else the kernel has an error.

_ON_INTEGERS: dict[Op, Callable[[Term, Term], Term]] = {
    Op.ADD: lambda a, b: a + b,
    Op.SUB: lambda a, b: a - b,
    Op.MUL: lambda a, b: a * b,
    Op.DIV: lambda a, b: a // b,
    Op.MOD: lambda a, b: a % b,
    Op.DIV_UP: lambda a, b: -(-a // b),
    Op.MIN: lambda a, b: smaller(a, b),
    Op.MAX: lambda a, b: larger(a, b),
    Op.AND: bitwise_and,
    Op.OR: lambda a, b: a + b - bitwise_and(a, b),
    Op.XOR: lambda a, b: a + b - bitwise_and(a, b) * 2,
    Op.LT: lambda a, b: at_least(b, a + 1),
    Op.LE: lambda a, b: at_least(b, a),
    Op.GT: lambda a, b: at_least(a, b + 1),
    Op.GE: at_least,
    Op.EQ: equal,
    Op.NE: lambda a, b: negated(equal(a, b)),
}
_ON_MASKS: dict[Op, Callable[[Term, Term], Term]] = {
    Op.AND: lambda a, b: all_of([a, b]),
    Op.OR: lambda a, b: any_of([a, b]),
    Op.XOR: lambda a, b: negated(equal(a, b)),
}


def smaller(a: Term, b: Term) -> Term:
    return choice(at_least(b, a), a, b).within(min(a.lo, b.lo), min(a.hi, b.hi))


def larger(a: Term, b: Term) -> Term:
    return choice(at_least(a, b), a, b).within(max(a.lo, b.lo), max(a.hi, b.hi))


def spread(value: Lanes, lanes: int) -> Lanes:
    return value * lanes if len(value) < lanes else value


def _each_lane(apply: Callable[..., Term], *operands: Lanes) -> Lanes:
    lanes = max(map(len, operands))
    if lanes == 1:
        return (apply(*[operand[0] for operand in operands]),)
    rows = list(zip(*(spread(operand, lanes) for operand in operands)))
    results = {row: apply(*row) for row in dict.fromkeys(rows)}
    return tuple([results[row] for row in rows])


def converted(value: Lanes, source: Type, to: Type) -> Lanes:
    if source.base == to.base:
        return value
    if source.is_float or to.is_float:
        return _each_lane(lambda term: _float_conversion(term, source.elem, to.elem), value)
    return _each_lane(lambda term: term.wrapped(to.lo, to.hi), value)


def _float_conversion(term: Term, source: Type, to: Type) -> Term:
    """A constant is converted outright, since text may give a float constant another type."""
    if to.is_float and not term.parts and (source.is_float or abs(term.const) < 1 << 53):
        number = bits_to_float(term.const, source) if source.is_float else float(term.const)
        if not math.isnan(number):
            return constant(float_to_bits(number, to))
    return function((source.base if source.is_float else "integer", to.base), [term], to.lo, to.hi)


def _shifted(op: Op, value: Term, count: Term, type_: Type) -> Term:
    def by(term: Term, places: int) -> Term:
        return (term * (1 << places)).wrapped(type_.lo, type_.hi) if op is Op.SHL else term // (1 << places)

    if not count.parts:
        return by(value, count.const % type_.bits)
    for index in range(type_.bits.bit_length() - 1):
        value = choice(count.bit(index), by(value, 1 << index), value)
    return value


def _binary(node: Binary, first: Lanes, second: Lanes, require: Require) -> Lanes:
    op, type_, result = node.op, node.operand_type, node.type
    if type_.is_bool:
        return _each_lane(_ON_MASKS[op], first, second)
    if op in COMPARES and type_.is_int and not type_.signed:
        require(all_of(at_least(term, 0) for term in first + second))
    first, second = converted(first, node.a.type, type_), converted(second, node.b.type, type_)
    if type_.is_float:
        return _each_lane(lambda a, b: function((op, type_.base), (a, b), result.lo, result.hi), first, second)
    if op in SHIFTS:
        return _each_lane(lambda a, b: _shifted(op, a, b, type_), first, second)
    if op in DIVISIONS:
        require(all_of(negated(equal(divisor, FALSE)) for divisor in second))
    return _each_lane(lambda a, b: _ON_INTEGERS[op](a, b).wrapped(result.lo, result.hi), first, second)


def _cast(node: Cast, value: Lanes) -> Lanes:
    to, source = node.type, node.a.type
    if is_pack(to, source):
        if source.lanes == 1:
            return (value[0] * to.hi,)
        return (sum((lane * (1 << at) for at, lane in enumerate(value)), FALSE),)
    if is_unpack(to, source):
        return tuple([value[0].bit(at) for at in range(to.lanes)])
    return spread(converted(value, source, to), to.lanes)


def _negated(node: Unary, value: Lanes) -> Lanes:
    type_, value = node.type, converted(value, node.a.type, node.type)
    if type_.is_float:
        return _each_lane(lambda term: (term + (1 << type_.bits - 1)).wrapped(type_.lo, type_.hi), value)
    return _each_lane(negated if type_.is_bool else lambda term: (-term).wrapped(type_.lo, type_.hi), value)


def computed(node: Expr, operands: Sequence[Lanes], require: Require) -> Lanes:
    """The value of a node that touches no buffer, from those of its children."""
    type_ = node.type
    if isinstance(node, Binary):
        return _binary(node, operands[0], operands[1], require)
    if isinstance(node, Cast):
        return _cast(node, operands[0])
    if isinstance(node, Shuffle):
        laid = [lane for part, value in zip(node.parts, operands) for lane in converted(value, part.type, type_)]
        return tuple([laid[index] for index in node.indices])
    if isinstance(node, Ternary):
        whole: Any = node.expanded()
        return _binary(whole, operands[0], _binary(whole.b, operands[1], operands[2], require), require)
    if isinstance(node, Select):
        sides = converted(operands[1], node.a.type, type_), converted(operands[2], node.b.type, type_)
        return _each_lane(choice, operands[0], *sides)
    if isinstance(node, Unary):
        return _negated(node, operands[0])
    assert isinstance(node, Apply)
    label = node.name, node.options, tuple(arg.type for arg in node.args)
    args = [lane for operand in operands for lane in operand]
    if type_.lanes > 1:  # One number stands for all of the operands, so that each lane need not list them.
        args = [function(label, args, 0, 1 << 64)]
    return tuple([function((label, lane), args, type_.lo, type_.hi) for lane in range(type_.lanes)])
