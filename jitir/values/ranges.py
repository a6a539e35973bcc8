"""Range and divisibility analysis, from the inputs' ranges, lets and loop bounds."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from math import gcd
from typing import Any, Self

from jitir.ir.expr import (
    TRAPS,
    Apply,
    Binary,
    Buffer,
    Cast,
    Dim,
    Expr,
    Imm,
    Load,
    Select,
    Shuffle,
    Ternary,
    Unary,
    grid_var,
)
from jitir.ir.intrinsics import function_named
from jitir.ir.kernel import Kernel
from jitir.ir.ops import COMPARES, DIVISIONS, SHIFTS, Op, is_pack, is_unpack
from jitir.ir.order import postorder
from jitir.ir.stmt import For, Let
from jitir.ir.types import Type, s32, u32
from jitir.ir.walk import let_value, statements
from jitir.values.intervals import (
    Range,
    congruent,
    is_power_of_two,
    point,
    quotient,
    remainder,
    spaced,
    whole,
)

_EITHER = Range(0, 1)
_EXTENT = Range(0, s32.hi)
_BITWISE: dict[Op, Callable[[int, int], int]] = {
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
}


class ValueRanges:
    """Covers every lane of an integer or mask expression, wherever in the kernel it is evaluated.

    A new one knows the kernel's inputs. `define` adds a let or a loop; `of_kernel` adds them all.
    """

    def __init__(self, kernel: Kernel | None = None) -> None:
        self._known: dict[Expr, Range] = {}
        self._definitions: dict[Expr, Let | For] = {}
        self._risky: dict[Expr, bool] = {}
        self._met_minimum = False
        self._grid = kernel.grid if kernel else ()
        self._divides_unsigned = kernel is None or kernel.target.onednn
        if kernel is not None:
            self._add_inputs(kernel)
        self._inputs = dict(self._known), self._met_minimum

    def of_inputs_alone(self) -> Self:
        """As new ranges would be for a kernel with the same parameters, threads and grid."""
        fresh = type(self)()
        fresh._grid, fresh._inputs, fresh._divides_unsigned = self._grid, self._inputs, self._divides_unsigned
        fresh._known, fresh._met_minimum = dict(self._inputs[0]), self._inputs[1]
        return fresh

    @classmethod
    def of_kernel(cls, kernel: Kernel) -> Self:
        ranges = cls(kernel)
        for stmt in statements(kernel):
            if isinstance(stmt, Let | For):
                ranges.define(stmt)
        return ranges

    def _add_inputs(self, kernel: Kernel) -> None:
        for param in kernel.params:
            self.assume(param.symbol, congruent(*(param.range or whole(param.symbol.type)[:2]), 0, param.align))
        for param in kernel.params:
            for kind, extents in (("size", param.shape), ("stride", param.strides)):
                for axis, extent in enumerate(extents):
                    if extent is not None and isinstance(param.symbol, Buffer):
                        self.assume(Dim(param.symbol, axis, kind), self.of(extent).clipped(0, s32.hi) or _EXTENT)
        for axis, threads in enumerate(kernel.threads):
            groups = (self.of(kernel.grid[axis]) if kernel.grid else _EXTENT).clipped(1, s32.hi) or point(1)
            self.assume(grid_var("group_count", axis), groups)
            self.assume(grid_var("group_id", axis), spaced(0, groups.hi - 1))
            self.assume(grid_var("thread_id", axis), spaced(0, threads - 1))

    def assume(self, expr: Expr, values: Range) -> None:
        """State what holds of an expression. Do it before asking about anything that contains it."""
        self._known[expr] = values

    def define(self, stmt: Let | For) -> None:
        self._definitions[stmt.var] = stmt

    def of(self, expr: Expr) -> Range:
        known = self._known
        pending = [] if expr in known else [expr]
        while pending:  # Not `postorder`, since a variable leads on to its definition.
            node = pending[-1]
            definition = self._definitions.get(node)
            operands = node.children if definition is None else definition.exprs
            if missing := [operand for operand in operands if operand not in known]:
                pending += missing
            elif pending.pop() not in known:
                known[node] = self._computed(node) if definition is None else self._defined(definition)
        return known[expr]

    def as_type(self, expr: Expr, type_: Type) -> Range:
        """The range after conversion to an integer type."""
        return whole(type_) if expr.type.is_float else self.of(expr).wrapped(type_)

    def distance(self, loop: For) -> Range:
        """How far a loop's bound lies beyond its start."""
        init, bound = (self.as_type(operand, loop.var.type) for operand in (loop.init, loop.bound))
        return bound.plus(init.scaled(-1))

    def trips(self, loop: For) -> Range:
        """How often the body runs each time that the loop is reached."""
        return trip_count(self.distance(loop), self.as_type(loop.step, loop.var.type))

    def rounds_down(self, dividend: Range, divisor: Range) -> bool:
        """Whether the target divides these as the IR does."""
        return not self._divides_unsigned or rounds_down_everywhere(dividend, divisor)

    def may_fail(self, expr: Expr) -> bool:
        """Whether it could be an error to evaluate the expression where its operands are defined."""
        if not expr.summary & TRAPS:
            return False
        risky = self._risky
        for node in postorder((expr,), risky):
            risky[node] = any(risky[child] for child in node.children) or self._fails_itself(node)
        return risky[expr]

    def _fails_itself(self, node: Expr) -> bool:
        if not isinstance(node, Binary) or not node.operand_type.is_int:
            return isinstance(node, Load) and bool(node.summary & TRAPS)
        if node.op in DIVISIONS:
            return self.as_type(node.b, node.type).holds(0)
        unsigned = node.op in COMPARES and not node.operand_type.signed
        return unsigned and min(self.of(node.a).lo, self.of(node.b).lo) < 0

    def _defined(self, stmt: Let | For) -> Range:
        if isinstance(stmt, Let):
            return self.of(let_value(stmt))
        init, bound, step = (self.as_type(operand, stmt.var.type) for operand in stmt.exprs)
        spacing = gcd(init.step, step.step, step.lo) or 1
        return congruent(init.lo, max(init.lo, bound.hi - 1), init.lo, spacing)

    def _computed(self, node: Any) -> Range:
        kind, type_, known = node.__class__, node.type, self._known
        if type_.is_float:
            return whole(type_)
        if kind is Imm:
            return point(node.bits)
        if kind is Binary:
            return self._binary(node)
        if kind is Ternary:
            return self.of(node.expanded())
        if kind is Cast:
            return self._cast(type_, node.a)
        if kind is Shuffle:
            return reduce(Range.joined, [known[part].wrapped(type_) for part in node.parts])
        if kind is Unary:
            return known[node.a].scaled(-1).shifted(type_.is_bool).wrapped(type_)
        if kind is Select:
            cond, a, b = known[node.cond], known[node.a].wrapped(type_), known[node.b].wrapped(type_)
            return a if cond.lo else a.joined(b) if cond.hi else b
        if kind is Apply and (rule := function_named(node.name).range):
            lo, hi = rule([known[arg][:2] for arg in node.args], node.options)
            return whole(type_).clipped(lo, hi) or whole(type_)
        return _EXTENT if kind is Dim else whole(type_)

    def _cast(self, to: Type, operand: Expr) -> Range:
        values = self.as_type(operand, to)
        if is_pack(to, operand.type):
            ones = to.hi if operand.type.lanes == 1 else (1 << operand.type.lanes) - 1
            return spaced(values.lo * ones, values.hi * ones)
        if is_unpack(to, operand.type) and to.lanes > 1:
            bits, ones = self.of(operand), (1 << to.lanes) - 1
            return point(bits.lo & 1) if bits.lo == bits.hi and bits.lo & ones in (0, ones) else _EITHER
        return values

    def _binary(self, node: Binary) -> Range:
        op, type_ = node.op, node.operand_type
        if type_.is_float:
            return _EITHER
        a, b = self._known[node.a].wrapped(type_), self._known[node.b]
        self._met_minimum |= op is Op.MIN
        if op in SHIFTS:
            count = remainder(b, point(type_.bits))
            factor = spaced(1 << count.lo, 1 << count.hi, 1 << count.lo)
            return (a.times(factor) if op is Op.SHL else quotient(a, factor)).wrapped(type_)
        b = b.wrapped(type_)
        if (op is Op.DIV or op is Op.MOD) and not self._divides_unsigned:
            return (quotient if op is Op.DIV else remainder)(a, b).wrapped(type_)
        return compared(op, a.plus(b.scaled(-1))) if op in COMPARES else unwrapped(op, a, b, type_).wrapped(type_)


def trip_count(distance: Range, step: Range) -> Range:
    """The trips of a loop whose bound lies that far beyond its start."""
    fewest, most = -(-distance.lo // max(step.hi, 1)), -(-distance.hi // max(step.lo, 1))
    return spaced(max(fewest, 0), max(most, 0))


def compared(op: Op, difference: Range) -> Range:
    """The truth of `a op b`, given `a - b`."""
    if op is Op.EQ or op is Op.NE:
        always, never = difference.lo == difference.hi == 0, not difference.holds(0)
    elif op is Op.LT or op is Op.GE:
        always, never = difference.hi < 0, difference.lo >= 0
    else:
        always, never = difference.hi <= 0, difference.lo > 0
    if not (always or never):
        return _EITHER
    return point(int(always != (op in (Op.NE, Op.GE, Op.GT))))


def rounds_down_everywhere(dividend: Range, divisor: Range) -> bool:
    """oneDNN's back end divides as unsigned, except by a constant power of two."""
    return dividend.lo >= 0 or (divisor.lo == divisor.hi and is_power_of_two(divisor.lo))


def unwrapped(op: Op, a: Range, b: Range, type_: Type) -> Range:
    """The result of an arithmetic or bitwise operator on two values of a type, before it wraps."""
    if op is Op.ADD or op is Op.SUB:
        return a.plus(b if op is Op.ADD else b.scaled(-1))
    if op is Op.MUL:
        return a.times(b)
    if op is Op.MIN or op is Op.MAX:
        pick = min if op is Op.MIN else max
        return spaced(pick(a.lo, b.lo), pick(a.hi, b.hi), a.joined(b).step)
    if op is Op.DIV_UP:
        return quotient(a.scaled(-1), b).scaled(-1)
    if op in DIVISIONS:
        divide = quotient if op is Op.DIV else remainder
        if rounds_down_everywhere(a, b) or a.lo == a.hi or type_.bits == 64:
            return divide(a, b)
        return divide(a, b).joined(divide(whole(u32), b))  # So that a fold holds under either rounding.
    return _bitwise(op, a, b, type_)


def _bitwise(op: Op, a: Range, b: Range, type_: Type) -> Range:
    if a.lo == a.hi and b.lo == b.hi:
        return point(_BITWISE[op](a.lo, b.lo))
    if op is Op.AND and max(a.lo, b.lo) >= 0:
        low_bit = max(gcd(side.lo, side.step, 1 << type_.bits) for side in (a, b))
        return congruent(0, min(side.hi for side in (a, b) if side.lo >= 0), 0, low_bit)
    if min(a.lo, b.lo) >= 0:
        return spaced(max(a.lo, b.lo) if op is Op.OR else 0, (1 << max(a.hi, b.hi).bit_length()) - 1)
    return whole(type_)
