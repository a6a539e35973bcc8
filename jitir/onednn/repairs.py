"""For each rule of oneDNN's back end, an equal form that is a step nearer to keeping it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from itertools import permutations
from typing import Any

import attrs

from jitir.ir.expr import (
    Binary,
    Buffer,
    Cast,
    Expr,
    Imm,
    Load,
    Select,
    Shuffle,
    Ternary,
    Unary,
    Var,
    buffer_of,
    cast,
    offset_of,
)
from jitir.ir.make import broadcast, vector
from jitir.ir.message import SMALLEST_HEADER
from jitir.ir.ops import SHIFTS, Op, is_pack, packed_type
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, For, If, Let, Send, Seq, Stmt, Store, Switch
from jitir.ir.types import bool_, s32, u32
from jitir.onednn import arithmetic
from jitir.onednn.code import Code, NoLegalForm, as_integers, compared_to_zero
from jitir.onednn.meaning import as_elements, meaning
from jitir.onednn.operands import ALL_BITS


def _with_operands(node: Any, change: Callable[[Expr], Expr]) -> Any:
    if isinstance(node, Stmt):
        return node.with_exprs([change(operand) for operand in node.exprs])
    return node.with_children([change(operand) for operand in node.children])


def _operator(code: Code, node: Binary) -> Expr:
    if node.type.is_bool:
        ones = (as_integers(broadcast(side, node.type.lanes)) for side in node.children)
        return Binary(Op.NE, *ones) if node.op is Op.XOR else compared_to_zero(Op.NE, meaning(Binary(Op.MAX, *ones)))
    a, b = arithmetic.converted_operands(code, node)
    if node.op is Op.DIV_UP:
        return a / b + Cast(s32.x(node.type.lanes), (a % b).ne(0))
    return cast(node.type, a + b - ((a & b) if node.op is Op.OR else (a & b) * 2))


def _immediate(code: Code, node: Binary) -> Expr:
    if code.of(node.b).immediate is not None:
        with suppress(NoLegalForm):
            if not code.ranges.may_fail(node):
                return code.folded(node)
        return _in_register(code, node, 0)
    return _in_register(code, node, 0) if node.op in SHIFTS else Binary(node.op, node.b, node.a)


def _in_register(code: Code, node: Expr, position: int) -> Expr:
    operands = list(node.children)
    constant = operands[position]
    scalar = Imm.from_bits(code.of(constant).immediate or 0, constant.type.elem)
    operands[position] = broadcast(code.register(scalar), constant.type.lanes)
    return node.with_children(operands)


def _subtraction(code: Code, node: Binary | Unary) -> Expr:
    if isinstance(node, Unary):
        return code.folded(node)
    negated = node.type.wrap(-(code.of(node.b).immediate or 0))
    short = Imm(s32.wrap(negated)) if node.a.type.elem is node.type.elem and node.type.bits == 32 else None
    return node.a + broadcast(Imm(negated, node.type.elem) if short is None else short, node.b.type.lanes)


def _ternary(code: Code, node: Ternary) -> Expr:
    orders = permutations(node.children) if node.op is Op.ADD3 else [(node.a, node.c, node.b)]
    for operands in orders if node.type.bits <= 32 else ():
        if node.op.value not in code.rules.of_expr(other := Ternary(node.op, *operands)):
            return other
    return node.expanded()


def _select(code: Code, node: Select) -> Expr:
    if node.type.is_bool:
        a, b = (Cast(s32.x(arm.type.lanes), arm) for arm in (node.a, node.b))
        return compared_to_zero(Op.NE, Select(node.cond, a, b))
    if code.of(node.b).immediate is None:
        return Select(code.as_compare(-node.cond), node.b, node.a)
    return _in_register(code, node, 1)


def _negation(code: Code, node: Any) -> Any:
    return _with_operands(node, code.without_sign)


def _emulated(code: Code, node: Any) -> Any:
    if (plain := _negation(code, node)) is not node:
        return plain
    if isinstance(node, Store):
        return attrs.evolve(node, value=code.copied(node.value))
    if isinstance(node, Binary):
        a, b = (as_elements(node.type, side) if code.of(side).immediate is None else side for side in node.children)
        return Binary(node.op, a, b) if (a, b) != node.children else _in_register(code, node, 0)
    return code.scalarised(node) if node.type.lanes > 1 else _narrowing(code, node)


def _narrowing(code: Code, node: Cast | Store) -> Any:
    if isinstance(node, Store):
        return attrs.evolve(node, value=Cast(node.type, as_elements(s32, node.value) + 0))
    if node.type.bits > node.a.type.bits or node.type.lanes > 1:
        return Cast(node.type, code.register(node.a))
    if isinstance(node.a, Cast) and node.a.a.type.is_int and node.a.a.type.bits <= node.type.bits:
        return cast(node.type, node.a.a)
    if node.a.type.bits == 64 and not code.target.native_int64:
        return cast(node.type, arithmetic.halves(code, node.a)[0])
    value = code.held(node.a)
    return Shuffle([code.register(Cast(node.type.x(2), vector([value, value])))], [0])


def _conversion(code: Code, node: Any) -> Expr:
    if isinstance(node, Ternary):
        return node.expanded()
    if isinstance(node, Binary) and node.op in SHIFTS:
        return arithmetic.shift(code, node)
    if isinstance(node, Binary) and node.op in (Op.DIV, Op.MOD):
        return arithmetic.division(code, node)
    type_ = node.operand_type if isinstance(node, Binary) else node.type
    operands = [each if each.type.is_bool else as_elements(type_, each) for each in node.children]
    return Binary(node.op, *operands) if isinstance(node, Binary) else node.with_children(operands)


def _region(code: Code, node: Any) -> Any:
    if isinstance(node, Cast):
        return Cast(node.type, buffer_of(node.a)) + offset_of(node.a)
    if not isinstance(node.offset, Imm):
        return attrs.evolve(node, offset=code.folded(node.offset))
    if node.type.lanes == 1:
        raise NoLegalForm
    return _split(code, node)


def _split(code: Code, node: Any) -> Any:
    """A vector that is too long or irregular for one instruction."""
    if not isinstance(node, Store):
        return code.scalarised(node)
    count, offset = node.type.lanes, code.folded(node.offset)
    size = 1 << (count - 1).bit_length() - 1 if node.stride * 8 == node.type.bits else 1
    pieces = [(start, min(size, count - start)) for start in range(0, count, size)]
    value = broadcast(node.value, count)
    mask = None if node.mask is None else code.register(as_integers(broadcast(node.mask, count)))
    reads_itself = node.buffer in postorder([value])
    values = [_part(code, value, start, size) for start, size in pieces]
    values = [code.register(part) for part in values] if reads_itself else values
    stores = []
    for (start, size), part in zip(pieces, values):
        guard = None if mask is None else compared_to_zero(Op.NE, Shuffle([mask], range(start, start + size)))
        place = code.folded(offset + start * node.stride)
        stores.append(attrs.evolve(node, offset=place, value=part, type=node.type.x(size), mask=guard))
    return Seq(stores)


def _part(code: Code, value: Any, start: int, size: int) -> Expr:
    """Some lanes of a vector. Sums and products are split, so that they stay vector instructions."""
    if value.type.lanes == 1:
        return value  # type: ignore[no-any-return]
    if isinstance(value, Load):
        return Load(value.type.x(size), value.buffer, code.folded(value.offset + start * value.stride), value.stride)
    if isinstance(value, Shuffle) and value.is_broadcast:
        return broadcast(value.a, size)
    if isinstance(value, Binary) and value.op in (Op.ADD, Op.SUB, Op.MUL):
        return Binary(value.op, *(_part(code, side, start, size) for side in value.children))
    if isinstance(value, Shuffle):
        return Shuffle(value.parts, value.indices[start : start + size])
    return Shuffle([code.held(value)], range(start, start + size))


def _shuffle(code: Code, node: Any) -> Any:
    if isinstance(node, Store):
        value = broadcast(cast(node.type.x(node.value.type.lanes), node.value), node.type.lanes)
        return attrs.evolve(node, value=code.folded(value))
    if isinstance(node, Cast):
        return broadcast(Cast(node.type.elem, node.a), node.type.lanes)
    return code.scalarised(node)


def _mask_cast(code: Code, node: Cast) -> Expr:
    to, source = node.type, node.a.type
    if source.is_bool:
        mask = node.a if code.of(node.a).cast_from is None else code.as_compare(node.a)
        return cast(to, Cast(s32.x(to.lanes), mask))
    if to.lanes > u32.bits:
        raise NoLegalForm
    return code.as_compare(node) if source.lanes > 1 else Cast(to, Cast(packed_type(to.lanes), node.a))


def _scalar_mask(code: Code, node: Any) -> Any:
    lanes = node.message.slots if isinstance(node, Send) else max(node.type.lanes, u32.bits * isinstance(node, Cast))
    return _with_operands(node, lambda each: broadcast(each, lanes) if each.type is bool_ else each)


def _flag_bits(code: Code, node: Any) -> Any:
    def compared(operand: Expr) -> Expr:
        return code.as_compare(operand) if operand.type is bool_ and code.of(operand).equal_bits < ALL_BITS else operand

    return _with_operands(node, compared)


def _packed_bits(code: Code, node: Any) -> Any:
    def cleared(operand: Expr) -> Expr:
        bits = code.of(operand).defined_bits
        return operand & ((1 << bits) - 1) if bits < ALL_BITS else operand

    return _with_operands(node, cleared)


def _mask_and(code: Code, node: Binary) -> Expr:
    if node.a.type is not node.b.type:
        return _with_operands(node, lambda side: broadcast(side, node.type.lanes))  # type: ignore[no-any-return]
    plain = _with_operands(node, lambda side: side if code.of(side).negation_of is None else code.as_compare(side))
    if plain is not node:
        return plain  # type: ignore[no-any-return]
    return node.b & node.a if code.of(node.a).is_chain else node.a & code.as_compare(node.b)  # type: ignore[no-any-return]


def _mask_shuffle(code: Code, node: Any) -> Any:
    if isinstance(node, Shuffle):
        if node.is_broadcast:
            return broadcast(code.as_compare(node.a), node.type.lanes)
        return compared_to_zero(Op.NE, Shuffle([as_integers(part) for part in node.parts], node.indices))
    if isinstance(node, Unary) or (isinstance(node, Cast) and is_pack(node.type, node.a.type)):
        return code.folded(node)
    return _with_operands(
        node, lambda each: code.as_compare(code.folded(each)) if each.type is bool_ and each.is_const else each
    )


def _if(code: Code, branch: If | Switch) -> Stmt:
    if isinstance(branch, Switch):
        selector = code.register(code.copied(branch.selector))
        hits = [selector.eq(Imm(value, selector.type)) for value, _ in branch.cases]
        others = [selector.ne(Imm(value, selector.type)) for value, _ in branch.cases] or [selector.eq(selector)]
        cases = [If(hit, body) for hit, (_, body) in zip(hits, branch.cases)]
        return Seq([*cases, If(reduce(operator.and_, others), branch.default)] if branch.default.stmts else cases)
    cond, simd = branch.cond, code.target.simd
    if code.of(cond).negation_of is not None:
        return attrs.evolve(branch, cond=code.as_compare(cond))
    first = cond.a if isinstance(cond, Shuffle) and cond.is_broadcast else code.lanes(cond)[0]  # All lanes agree.
    return attrs.evolve(branch, cond=broadcast(first, simd))


def _loop(code: Code, loop: For) -> Stmt:
    type_ = loop.var.type
    if loop.init.is_const and loop.bound.is_const and not code.ranges.trips(loop).hi:
        return Seq()
    init, bound, step = (code.ranges.as_type(operand, type_) for operand in loop.exprs)
    if type_ is not s32 and not (init.fits(s32) and bound.fits(s32) and bound.plus(step).fits(s32)):
        raise NoLegalForm
    operands = [as_elements(s32, as_elements(type_, operand)) for operand in loop.exprs]
    if type_ is s32:
        return loop.with_exprs(operands)
    counter = Var(code.fresh(loop.var.name), s32)
    return attrs.evolve(loop.with_exprs(operands), var=counter, body=[Let(loop.var, Cast(type_, counter)), loop.body])


def _header(code: Code, send: Send) -> Stmt:
    if send.message.address_at:
        raise NoLegalForm
    copy = Load(send.header_type, buffer_of(send.address), offset_of(send.address))
    header = Buffer(code.fresh("h"), max(copy.type.size, SMALLEST_HEADER))
    return Seq([Alloc(header), Store(header, 0, copy), attrs.evolve(send, address=header)])


def _masked_store(code: Code, store: Store) -> Stmt:
    assert store.mask is not None
    if store.mask.type.lanes != store.type.lanes:
        return attrs.evolve(store, mask=broadcast(store.mask, store.type.lanes))
    if store.fill and store.type.bits == 64:
        value = cast(store.type.x(store.value.type.lanes), store.value)  # A constant may be narrower than its store.
        return attrs.evolve(store, value=Select(store.mask, value, Imm(0)), mask=None)
    return _stored_from_register(code, store)


def _stored_from_register(code: Code, store: Store) -> Stmt:
    var = Var(code.fresh("tmp"), store.type if store.value.is_const else store.value.type)
    return Seq([Let(var, store.value), attrs.evolve(store, value=var)])


def _product(code: Code, node: Binary | Store) -> Any:
    return _stored_from_register(code, node) if isinstance(node, Store) else arithmetic.wide_product(code, node)


REPAIRS: dict[str, Callable[[Code, Any], Any]] = {
    "operator": _operator,
    "immediate": _immediate,
    "subtraction": _subtraction,
    "division": arithmetic.division,
    "dividend": arithmetic.division,
    "mad": _ternary,
    "add3": _ternary,
    "select": _select,
    "wide": arithmetic.wide_operation,
    "product": _product,
    "emulated": _emulated,
    "negation": _negation,
    "narrowing": _narrowing,
    "conversion": _conversion,
    "span": _split,
    "region": _region,
    "shuffle": _shuffle,
    "mask-cast": _mask_cast,
    "scalar-mask": _scalar_mask,
    "flag-bits": _flag_bits,
    "packed-bits": _packed_bits,
    "mask-and": _mask_and,
    "mask-shuffle": _mask_shuffle,
    "if": _if,
    "loop": _loop,
    "header": _header,
    "masked-store": _masked_store,
    "alias": _stored_from_register,
}
