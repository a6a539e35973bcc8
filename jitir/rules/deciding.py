"""Decides a rule's condition from ranges, divisibility and the guards in force. What is not known does not hold."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from jitir.algebra.bounds import Bounds
from jitir.algebra.canonical import Algebra
from jitir.algebra.conditions import ALWAYS, Mask
from jitir.algebra.polynomials import Sum
from jitir.ir.expr import Binary, Expr, Imm, Select, Unary
from jitir.ir.ops import COMPARES, DIVISIONS, SHIFTS, Op
from jitir.ir.target import DEFAULT_TARGET
from jitir.ir.types import s32, s64
from jitir.machine.costs import CostModel
from jitir.rules.matching import Bindings, as_sum
from jitir.values.intervals import remainder
from jitir.values.ranges import ValueRanges

MAX_SHIFT = 128
_OPPOSITE = {Op.LT: Op.GE, Op.LE: Op.GT, Op.GT: Op.LE, Op.GE: Op.LT, Op.EQ: Op.NE, Op.NE: Op.EQ}
ON_NUMBERS: dict[Op, Callable[[Any, Any], Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.floordiv,
    Op.MOD: operator.mod,
    Op.DIV_UP: lambda a, b: -(-a // b),
    Op.MIN: min,
    Op.MAX: max,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
}


class Decider:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self.polys, self.bounds = algebra, algebra.polys, Bounds(algebra)

    def holds(self, condition: Any, found: Bindings, wanted: bool = True) -> bool:
        """Whether the condition is known to have the wanted truth, in every lane."""
        if isinstance(condition, Imm):
            return bool(condition.bits) == wanted
        if isinstance(condition, Unary):
            return self.holds(condition.a, found, not wanted)
        if not condition.children:
            mask = self._mask(condition, found, wanted)
            return mask is not None and all(self._is_within(Sum(poly), lo, hi) for poly, lo, hi in mask)
        op, a, b = getattr(condition, "op", None), condition.a, condition.b
        if op in COMPARES:
            return self._compares(condition, found, wanted)
        if op is not Op.AND and op is not Op.OR:
            return False
        if (op is Op.AND) == wanted:
            return self.holds(a, found, wanted) and self.holds(b, found, wanted)
        if self.holds(a, found, wanted):
            return True
        elsewhere = self._mask(a, found, not wanted) or ALWAYS  # `b` matters only where `a` does not decide.
        with self.algebra.assuming(elsewhere, per_lane=True):
            return self.holds(b, found, wanted)

    def _mask(self, condition: Expr, found: Bindings, wanted: bool) -> Mask | None:
        """Where a wildcard, or its negation, has the wanted truth."""
        if isinstance(condition, Unary):
            return self._mask(condition.a, found, not wanted)
        bound = found.get(condition)
        mask = self.algebra.lift(bound) if isinstance(bound, Expr) else None
        return None if not isinstance(mask, Mask) else mask if wanted else self.algebra.conditions.negated(mask)

    def _is_within(self, value: Sum, lo: int | None, hi: int | None) -> bool:
        is_at_least = self.bounds.is_at_least
        return (lo is None or is_at_least(value, lo)) and (hi is None or is_at_least(self.polys.scale(value, -1), -hi))

    def _compares(self, node: Binary, found: Bindings, wanted: bool) -> bool:
        if node.operand_type.is_float:
            x, y = (found.get(side, side) for side in node.children)
            return isinstance(x, Imm) and isinstance(y, Imm) and ON_NUMBERS[node.op](x.value, y.value) == wanted
        op = node.op if wanted else _OPPOSITE[node.op]
        if (a := self._value(node.a, found)) is None or (b := self._value(node.b, found)) is None:
            return False
        gap = self.polys.subtract(a, b)
        if gap.is_const:
            return bool(ON_NUMBERS[op](gap.const, 0))
        if op is Op.NE:
            is_skipped = not self.algebra.conditions.range(gap).holds(0)
            return is_skipped or self._is_within(gap, 1, None) or self._is_within(gap, None, -1)
        limits = {Op.LT: (None, -1), Op.LE: (None, 0), Op.GT: (1, None), Op.GE: (0, None), Op.EQ: (0, 0)}
        return self._is_within(gap, *limits[op])

    def _value(self, node: Any, found: Bindings) -> Sum | None:
        """The true value of an integer in a condition, if the algebra can express it."""
        algebra, polys = self.algebra, self.polys
        if node.__class__ is Imm:
            return polys.constant(node.bits)
        if not node.children:
            return algebra.exact(as_sum(algebra, found[node]), node.type)
        if isinstance(node, Unary):
            return (a := self._value(node.a, found)) and polys.scale(a, -1)
        if (a := self._value(node.a, found)) is None or (b := self._value(node.b, found)) is None:
            return None
        if isinstance(node, Select):
            return a if self.holds(node.cond, found) else b if self.holds(node.cond, found, False) else None
        op = node.op
        if op is Op.ADD or op is Op.SUB or op is Op.MUL:
            return polys.add(a, b) if op is Op.ADD else polys.subtract(a, b) if op is Op.SUB else polys.multiply(a, b)
        if op in SHIFTS:
            if not b.is_const or not 0 <= b.const < MAX_SHIFT:
                return None
            if op is Op.SHL:
                return polys.scale(a, 1 << b.const)
            op, b = Op.DIV, polys.constant(1 << b.const)
        if a.is_const and b.is_const and (b.const or op not in DIVISIONS):
            return polys.constant(ON_NUMBERS[op](a.const, b.const))
        if op in DIVISIONS and b.range.lo <= 0:
            return None
        if op is Op.MOD and not (left := remainder(algebra.conditions.range(a), b.range)).step:
            return polys.constant(left.lo)
        for type_ in (s32, s64):
            if a.range.fits(type_) and b.range.fits(type_):
                operands = [algebra.write(side, type_.x(side.lanes)) for side in (a, b)]
                return algebra.exact(as_sum(algebra, Binary(op, *operands)), type_)
        return None


@cache
def _on_constants() -> Decider:
    return Decider(Algebra(ValueRanges(), CostModel(DEFAULT_TARGET)))


def holds_for(condition: Expr, values: Mapping[Any, Imm]) -> bool:
    """The truth of a condition in which each wildcard is a constant."""
    decider = _on_constants()
    found: Bindings = {var: decider.polys.constant(v.bits) if v.type.is_int else v for var, v in values.items()}
    return decider.holds(condition, found)
