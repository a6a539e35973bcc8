"""Where an operation in oneDNN's text means something other than the node that is spelled alike.

oneDNN does not promote vectors of narrow lanes, types `&&` and `/` by rules of its own, shifts in zeros, and
converts only the result of `min` and `max`. `meaning` translates such an operation, and `spelling` undoes that.
"""

from __future__ import annotations

from typing import Any

from jitir.ir.expr import Binary, Cast, Expr, Imm, Select, Shuffle, Ternary, Unary, cast
from jitir.ir.ops import BITWISE, SHIFTS, Op
from jitir.ir.types import Type, s32, s64, type_of, u32

_OPERATIONS: tuple[type, ...] = (Binary, Ternary, Unary, Select)


def meeting_type(*types: Type) -> Type:
    """The element type in which integers meet. Only a value of fewer than four bytes in all is promoted."""
    return max((s32 if each.size < 4 else each.elem for each in types), key=lambda each: (each.bits, not each.signed))


def unsigned(type_: Type) -> Type:
    return type_of(f"u{type_.bits}", type_.lanes)


def as_elements(elem: Type, value: Expr) -> Expr:
    """The value in another element type, with the lanes that it has."""
    if isinstance(value, Imm) and value.type.is_int and elem.is_int:
        return Imm(elem.wrap(value.bits), elem.elem)
    if isinstance(value, Shuffle) and value.is_broadcast and elem.bits >= 32:
        return value.with_children([as_elements(elem, value.a)])
    return cast(elem.x(value.type.lanes), value)


def _element_type(node: Any) -> Type:
    if isinstance(node, Select):
        return meeting_type(node.a.type, node.b.type)
    if node.op in BITWISE:
        variable = [side for side in node.children if not side.is_const or side.type.lanes > 1] or node.children
        return max((side.type for side in variable), key=lambda each: each.size).elem  # type: ignore[no-any-return]
    if node.op in SHIFTS:
        return node.a.type.elem  # type: ignore[no-any-return]
    if node.op is Op.DIV or node.op is Op.MOD:
        return s32 if node.a.type.signed else u32
    return meeting_type(*(side.type for side in node.children))


def meaning(node: Any) -> Expr:
    """What oneDNN computes for the text of this operation. If that differs from the node, it is a `Cast`."""
    if type(node) not in _OPERATIONS or not node.type.is_int:
        return node  # type: ignore[no-any-return]
    op, type_ = getattr(node, "op", None), _element_type(node).x(node.type.lanes)
    if op in SHIFTS:
        a = cast(unsigned(node.a.type), node.a) if op is Op.SHR else node.a
        if type_.bits < 32 and not (isinstance(node.b, Imm) and 0 <= node.b.bits < type_.bits):
            a = Cast(u32.x(a.type.lanes), a)  # A count is taken modulo 32, and not modulo the width.
        return node if a is node.a else Cast(type_, Binary(node.op, a, node.b))
    if op in (Op.MIN, Op.MAX) and node.type.elem is u32 and any(map(_may_be_negative, node.children)):
        return Cast(type_, Binary(node.op, *(Cast(s64.x(side.type.lanes), side) for side in node.children)))
    if type_.bits > node.type.bits:
        return Cast(type_, Binary(node.op, *(Cast(type_.x(side.type.lanes), side) for side in node.children)))
    return cast(type_, node)


def _may_be_negative(operand: Expr) -> bool:
    constant = operand.a if isinstance(operand, Shuffle) and operand.is_broadcast else operand
    return operand.type.signed and not (isinstance(constant, Imm) and constant.bits >= 0)


def spelling(node: Any) -> Expr:
    """The operation whose `meaning` is this node, or else the node itself."""
    if node.__class__ is not Cast or node.a.__class__ not in _OPERATIONS:
        return node  # type: ignore[no-any-return]
    candidates = [node.a]
    if isinstance(node.a, Binary) and isinstance(node.a.a, Cast) and node.a.a.a.type.is_int and node.a.type.is_int:
        op, first, second = node.a.op, node.a.a.a, node.a.b
        candidates += [Binary(op, a, b) for a in _with_source(first) for b in _with_source(second)]
    return next((each for each in candidates if meaning(each) is node), node)


def _with_source(operand: Expr) -> list[Expr]:
    return [operand, operand.a] if isinstance(operand, Cast) and operand.a.type.is_int else [operand]
