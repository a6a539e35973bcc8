"""The pieces from which the legaliser builds replacements: temporaries, lanes, and masks as integers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from jitir.analysis.outline import Outline
from jitir.ir.expr import ZERO, Binary, Buffer, Cast, Expr, Imm, Load, Select, Shuffle, Ternary, Unary, Var, cast
from jitir.ir.make import broadcast, lane, vector
from jitir.ir.ops import COMPARES, Op, is_unpack
from jitir.ir.stmt import Alloc, Let, Stmt, Store
from jitir.ir.types import s16
from jitir.onednn.rules import Rules

_OPPOSITES = {Op.LT: Op.GE, Op.GE: Op.LT, Op.GT: Op.LE, Op.LE: Op.GT, Op.EQ: Op.NE, Op.NE: Op.EQ}


class NoLegalForm(Exception):
    """The form stays as it is, and the printer refuses it."""


class Code:
    """`emit` makes a statement legal, and puts it before the one that is being rewritten."""

    def __init__(self, outline: Outline, emit: Callable[[Stmt], None]) -> None:
        self.rules, self._emit = Rules(outline), emit
        self.ranges, self.target, self.of = outline.ranges, outline.kernel.target, self.rules.of
        self.origin: dict[str, Any] = {"loc": None}
        self.fresh = outline.fresh_names()

    def emit(self, stmt: Stmt) -> None:
        self._emit(attrs.evolve(stmt, **self.origin))

    def register(self, value: Expr) -> Var:
        var = Var(self.fresh("tmp"), value.type)
        self.emit(Let(var, value))
        return var

    def held(self, value: Expr) -> Expr:
        """The value in a form that is free to use twice."""
        return value if value.depth == 1 or self.of(value).immediate is not None else self.register(value)

    def scratch(self, size: int, value: Expr) -> Buffer:
        """A new buffer that starts with this value."""
        buffer = Buffer(self.fresh("scratch"), size)
        self.rules.data.define(buffer, value)
        self.emit(Alloc(buffer))
        self.emit(Store(buffer, 0, value))
        return buffer

    def folded(self, node: Expr) -> Expr:
        """The constant that is the value of a node."""
        lo, hi, _ = self.ranges.of(node)
        if lo == hi:
            return broadcast(Imm.from_bits(lo, node.type.elem), node.type.lanes)
        if node.type.lanes == 1:
            raise NoLegalForm
        return vector(map(self.folded, self.lanes(node)))

    def without_sign(self, value: Expr) -> Expr:
        """A negated register as the result of an instruction."""
        source = self.of(value).negation_of
        if source is None or not value.type.is_int:
            return value
        return broadcast(cast(value.type.x(source.type.lanes), source * -1), value.type.lanes)

    def copied(self, value: Expr) -> Expr:
        """The value as the result of an instruction, so that it is no alias."""
        if value.type.is_float:
            return value * 1.0
        return (
            value + 0 if value.type.bits >= 32 else cast(value.type, value & Imm(value.type.wrap(-1), value.type.elem))
        )

    def lanes(self, node: Any) -> list[Expr]:
        """Each lane of a value as a scalar. The top operation is done lane by lane."""
        count, elem = node.type.lanes, node.type.elem
        if count == 1 and not isinstance(node, Shuffle):
            return [node]
        if isinstance(node, Load):
            return [Load(elem, node.buffer, self.folded(node.offset + at * node.stride)) for at in range(count)]
        if isinstance(node, Shuffle):
            parts = {part: self.operand_lanes(part, part.type.lanes) for part in dict.fromkeys(node.parts)}
            return [cast(elem, parts[part][at]) for part, at in node.sources()]
        if isinstance(node, Cast) and is_unpack(node.type, node.a.type):
            bits = self.held(node.a)
            return [(bits & Imm(bits.type.wrap(1 << at), bits.type)).ne(0) for at in range(count)]
        if not isinstance(node, Cast | Binary | Ternary | Unary | Select):
            return self.operand_lanes(node, count)
        rows = zip(*(self.operand_lanes(child, count) for child in node.children))
        return [Cast(elem, row[0]) if isinstance(node, Cast) else _like(node, row) for row in rows]

    def operand_lanes(self, value: Expr, count: int) -> list[Expr]:
        """Each lane of a value that is computed whole."""
        if value.type.lanes == 1:
            return [value if value.type.is_bool or count == 1 else self.held(value)] * count
        is_cheap = value.is_const or isinstance(value, Load) or (isinstance(value, Shuffle) and value.is_broadcast)
        if is_cheap or (value.type.is_bool and count > 32):
            return self.lanes(value)
        var = self.held(as_integers(value) if value.type.is_bool else value)
        return [lane(var, at).ne(0) if value.type.is_bool else lane(var, at) for at in range(count)]

    def scalarised(self, node: Expr) -> Expr:
        lanes = self.lanes(node)
        return lanes[0] if len(lanes) == 1 else vector(lanes)

    def as_compare(self, mask: Expr) -> Expr:
        """The same mask as one compare, which is legal wherever a mask is."""
        if isinstance(mask, Imm):
            return self.register(Imm(mask.bits)).ne(0)
        if isinstance(mask, Unary):
            inner = mask.a
            if isinstance(inner, Binary) and inner.op in COMPARES and inner.operand_type.is_int:
                return Binary(_OPPOSITES[inner.op], inner.a, inner.b)
            return compared_to_zero(Op.EQ, as_integers(inner))
        if isinstance(mask, Cast) and mask.a.type.is_int and mask.type.lanes == mask.a.type.lanes:
            return compared_to_zero(Op.NE, mask.a & 1)
        return compared_to_zero(Op.NE, as_integers(mask))


def _like(node: Expr, operands: Sequence[Expr]) -> Expr:
    """One lane of an operation. The type of a bitwise one depends on which operands are constant."""
    if isinstance(node, Binary) and node.type.is_int and Binary(node.op, *operands).type is not node.type.elem:
        return Binary(node.op, *(cast(node.type.elem, operand) for operand in operands))
    return Binary(node.op, *operands) if isinstance(node, Binary) else node.with_children(operands)


def as_integers(mask: Expr) -> Expr:
    """One or zero in each lane. Even 32 lanes of 16 bits fit two registers."""
    return Cast(s16.x(mask.type.lanes), mask)


def compared_to_zero(op: Op, value: Expr) -> Expr:
    return Binary(op, value, broadcast(ZERO, value.type.lanes))
