"""Operators, and the types that they take and give."""

from __future__ import annotations

import enum

from jitir.errors import IRTypeError
from jitir.ir.types import Type, bool_, common_lanes, common_type, s32, type_of, u16, u32, u64


class Op(enum.Enum):
    """Each value is the operator's spelling in text."""

    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIV = "/"
    MOD = "%"
    DIV_UP = "div_up"
    SHL = "<<"
    SHR = ">>"
    MIN = "min"
    MAX = "max"
    AND = "&&"
    OR = "||"
    XOR = "^"
    LT = "<"
    LE = "<="
    GT = ">"
    GE = ">="
    EQ = "=="
    NE = "!="
    NEG = "neg"
    MAD = "mad"
    ADD3 = "add3"

    __hash__ = object.__hash__  # Enum's own hash is Python code, and operators are keys on hot paths.


COMPARES = frozenset({Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE})
BITWISE = frozenset({Op.AND, Op.OR, Op.XOR})
SHIFTS = frozenset({Op.SHL, Op.SHR})
DIVISIONS = frozenset({Op.DIV, Op.MOD, Op.DIV_UP})
COMMUTATIVE = frozenset({Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR, Op.EQ, Op.NE})
TERNARY = frozenset({Op.MAD, Op.ADD3})


def binary_type(op: Op, a: Type, b: Type, b_is_const: bool = False) -> Type:
    if op is Op.NEG or op in TERNARY:
        raise IRTypeError(f"{op.value} does not take two operands")
    if op in BITWISE and a.is_bool and b.is_bool:
        return bool_.x(common_lanes(a, b))
    common = common_type(a, b)
    if op in COMPARES:
        return bool_.x(common.lanes)
    if common.is_float:
        if op in BITWISE or op in SHIFTS or op in (Op.MOD, Op.DIV_UP):
            raise IRTypeError(f"{op.value} takes integers, not {a} and {b}")
        return common
    if op in SHIFTS or (op in BITWISE and (a.base == b.base or b_is_const)):
        return a.x(common.lanes)
    if op is Op.DIV or op is Op.MOD:
        return type_of(f"{a.base[0]}{common.bits}", common.lanes)
    return common


def inner_op(op: Op) -> Op:
    """A ternary operator is `a + (b inner c)`, in type and in value."""
    return Op.MUL if op is Op.MAD else Op.ADD


def negated_type(a: Type) -> Type:
    return a if a.is_bool else common_type(a, s32)


def choice_type(a: Type, b: Type) -> Type:
    """The type of a value that may come from either side."""
    return bool_.x(common_lanes(a, b)) if a.is_bool and b.is_bool else common_type(a, b)


def is_pack(to: Type, source: Type) -> bool:
    return source.is_bool and (to is u16 or to is u32)


def is_unpack(to: Type, source: Type) -> bool:
    return to.is_bool and source.is_int and source.lanes == 1


def packed_type(lanes: int) -> Type:
    return u16 if lanes <= 16 else u32


def check_cast(to: Type, source: Type, source_is_const: bool) -> None:
    if to.base == "ptr" or (source.base == "ptr" and to is not u64):
        raise IRTypeError(f"cannot cast {source} to {to}: a pointer casts only to u64")
    if to.is_bool and source.is_float:
        raise IRTypeError(f"cannot cast {source} to {to}: use a compare")
    if source.is_bool and to.is_int and to.lanes == 1 and (source.lanes > 1 or not to.signed):
        if not is_pack(to, source) or source.lanes > to.bits:
            raise IRTypeError(f"cannot cast {source} to {to}: a mask packs into a u16 or u32 that holds it")
    elif is_unpack(to, source):
        if to.lanes > source.bits:
            raise IRTypeError(f"cannot cast {source} to {to}: it has too few bits")
    elif to.lanes != source.lanes and not (source_is_const and source.lanes == 1):
        raise IRTypeError(f"cannot cast {source} to {to}: a cast keeps the number of lanes")
