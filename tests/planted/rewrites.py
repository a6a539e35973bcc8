"""Classic wrong rewrites: python -m planted.rewrites [SEED [NAME ...]] prints how soon the fuzzer finds each.

Each is a plain `Mutator` beside a right rewrite that changes almost every kernel, which would hide that it never ran.
"""

import math
import statistics
import sys
import time
from itertools import pairwise, takewhile

import jitir as j
from jitir import Binary, Cast, Imm, Op
from jitir.ir.walk import clone
from jitir.tools.fuzz.campaign import Campaign
from jitir.tools.fuzz.cases import steps_of
from jitir.tools.fuzz.judge import Tally


class Right(j.Mutator):
    """Swaps the operands of an integer sum. A subclass adds its own rewrite."""

    def visit_binary(self, node):
        node = self.generic_visit(node)
        if (new := self.binary(node)) is not None:
            return new
        return Binary(Op.ADD, node.b, node.a) if node.op is Op.ADD and node.a.type is node.b.type is j.s32 else node

    def binary(self, node):
        return None


def is_op(node, op):
    return isinstance(node, Binary) and node.op is op


def is_uniform(node, *others):
    """So that no rewrite is found for a slip in types, and not for its own fault."""
    return all(part.type is node.a.type for part in (node.b, *others))


class CancelProduct(Right):
    """x * c / c is x, unless the product wraps."""

    def binary(self, node):
        a = node.a
        if node.op is Op.DIV and is_op(a, Op.MUL) and a.b is node.b and isinstance(a.b, Imm) and a.a.type is j.s32:
            return a.a if is_uniform(node, a.a) else None


class ShiftBack(Right):
    """x << c >> c loses the high bits."""

    def binary(self, node):
        if node.op is Op.SHR and is_op(node.a, Op.SHL) and node.a.b is node.b and isinstance(node.b, Imm):
            return node.a.a if node.a.a.type is node.type else None


class CancelInCompare(Right):
    """x + c < y + c is x < y, unless a sum wraps."""

    def binary(self, node):
        a, b = node.a, node.b
        if node.op is Op.LT and is_op(a, Op.ADD) and is_op(b, Op.ADD) and a.b is b.b and a.type is j.s32:
            return Binary(Op.LT, a.a, b.a) if is_uniform(node, a.a, b.a) else None


class FloatMinusItself(Right):
    """x - x is NaN for an infinity."""

    def binary(self, node):
        if node.op is Op.SUB and node.a is node.b and node.type is j.f32 and not node.a.is_const:
            return Imm(0.0)


class AddFloatZero(Right):
    """-0.0 + 0.0 is 0.0."""

    def binary(self, node):
        if node.op is Op.ADD and node.b is Imm(0.0) and node.a.type is j.f32:
            return node.a


class NegateFloatCompare(Right):
    """!(x < y) is not x >= y for a NaN."""

    def visit_unary(self, node):
        node = self.generic_visit(node)
        if is_op(node.a, Op.LT) and node.a.a.type.is_float:
            return Binary(Op.GE, node.a.a, node.a.b)
        return node


class NestedRemainder(Right):
    """x % a % b is x % b if b divides a, and not if a divides b."""

    def binary(self, node):
        a = node.a
        if node.op is Op.MOD and is_op(a, Op.MOD) and isinstance(a.b, Imm) and isinstance(node.b, Imm):
            is_multiple = a.b.value > 1 and node.b.value > 1 and node.b.value % a.b.value == 0
            return a.a % node.b if is_multiple and is_uniform(node, a.a, a.b) else None


class SelectToMin(Right):
    """x < y ? x : y is not min(x, y) for a NaN."""

    def visit_select(self, node):
        node = self.generic_visit(node)
        cond = node.cond
        if is_op(cond, Op.LT) and cond.a is node.a and cond.b is node.b and is_uniform(cond):
            return j.minimum(node.a, node.b)
        return node


class RoundTripThroughFloat(Right):
    """s32(f32(x)) rounds above 2**24."""

    def visit_cast(self, node):
        node = self.generic_visit(node)
        if isinstance(node.a, Cast) and node.a.type is j.f32 and node.a.a.type is node.type is j.s32:
            return node.a.a
        return node


class ForwardMaskedStore(Right):
    """A load after a store sees its value, unless the store's mask was off."""

    def visit_seq(self, node):
        stmts = list(self.generic_visit(node).stmts)
        for at, (store, use) in enumerate(pairwise(stmts)):
            if not (isinstance(store, j.Store) and isinstance(use, j.Call) and store.type is store.value.type is j.s32):
                continue
            is_plain = isinstance(store.value, j.Var | Imm) and isinstance(store.offset, Imm)
            if is_plain and use.name == "use" and use.args == (j.Load(j.s32, store.buffer, store.offset),):
                stmts[at + 1] = j.Call("use", [store.value])
        return j.Seq(stmts)


# The ten below were written after the last change to the generator and the search.


def is_literal(node):
    return isinstance(node, Imm) and node.type is j.s32


class SplitQuotient(Right):
    """(x + y) / c is not x / c + y / c where the remainders add up."""

    def binary(self, node):
        a = node.a
        if node.op is Op.DIV and is_op(a, Op.ADD) and is_literal(node.b) and a.a.type is a.b.type is j.s32:
            return a.a / node.b + a.b / node.b


class JoinShifts(Right):
    """x << a << b is not x << a + b where the count wraps."""

    def binary(self, node):
        a = node.a
        if node.op is Op.SHL and is_op(a, Op.SHL) and is_literal(a.b) and is_literal(node.b) and a.a.type is j.s32:
            return a.a << a.b.value + node.b.value if 0 <= a.b.value < 32 and 0 <= node.b.value < 32 else None


class ReciprocalOfConstant(Right):
    """x / c is x * (1 / c) only for a power of two."""

    def binary(self, node):
        if node.op is Op.DIV and node.a.type is node.b.type is j.f32 and isinstance(node.b, Imm):
            return node.a * (1 / node.b.value) if 1e-9 < abs(node.b.value) < 1e9 else None


class SwapNegatedCompare(Right):
    """-x < -y is y < x, but for the least integer."""

    def binary(self, node):
        a, b = node.a, node.b
        if node.op is Op.LT and isinstance(a, j.Unary) and isinstance(b, j.Unary) and a.a.type is b.a.type is j.s32:
            return b.a < a.a


class FactorOutOfMax(Right):
    """max(x * c, y * c) is not max(x, y) * c for a negative c."""

    def binary(self, node):
        a, b = node.a, node.b
        if node.op is Op.MAX and is_op(a, Op.MUL) and is_op(b, Op.MUL) and a.b is b.b and is_literal(a.b):
            return j.maximum(a.a, b.a) * a.b if a.a.type is b.a.type is j.s32 else None


class MaskForRemainder(Right):
    """x % c is x & c - 1 for a power of two, and not for any even c."""

    def binary(self, node):
        if node.op is Op.MOD and is_literal(node.b) and node.a.type is j.s32 and node.b.value > 0:
            return node.a & node.b.value - 1 if node.b.value % 2 == 0 else None


class OrForSum(Right):
    """(x << c) + d is (x << c) | d if d is below 2**c, and not if it is equal."""

    def binary(self, node):
        a = node.a
        if node.op is Op.ADD and is_op(a, Op.SHL) and is_literal(a.b) and is_literal(node.b) and a.type is j.s32:
            return a | node.b if 0 < a.b.value < 16 and 0 <= node.b.value <= 1 << a.b.value else None


class DropDoubleRounding(Right):
    """f16(f32(x)) of an f64 rounds twice, and so does f32(f16(x)) of an f32."""

    def visit_cast(self, node):
        node = self.generic_visit(node)
        inner = node.a
        if isinstance(inner, Cast) and node.type.is_float and inner.type.is_float and inner.a.type.is_float:
            return Cast(node.type, inner.a) if inner.a.type.lanes == node.type.lanes else node
        return node


class UnrollByTwo(Right):
    """It forgets that the count of trips may be odd."""

    def visit_for(self, loop):
        loop = self.generic_visit(loop)
        if loop.step is Imm(1) and loop.init is Imm(0) and isinstance(loop.bound, j.Var) and loop.var.type is j.s32:
            second = clone(loop.body, {loop.var: loop.var + 1})
            return j.For(loop.var, 0, loop.bound, 2, [loop.body, second])
        return loop


class DropOverwrittenStore(Right):
    """A store to registers is dead before another to the same place, unless that one is narrower or reads it."""

    def visit_seq(self, node):
        stmts = self.generic_visit(node).stmts
        kept = [stmt for stmt, after in pairwise([*stmts, None]) if not self.is_overwritten(stmt, after)]
        return j.Seq(kept)

    def is_overwritten(self, stmt, after):
        if not (isinstance(stmt, j.Store) and isinstance(after, j.Store) and stmt.buffer.space is j.Space.REGISTER):
            return False
        return after.buffer is stmt.buffer and after.offset is stmt.offset and after.mask is None


def first_finding(rewrite, seed=0, seconds=math.inf, cases=sys.maxsize):
    """The number of the case, its finding, and the CPU time that it took."""
    campaign, start = Campaign(steps_of([rewrite]), seed), time.process_time()
    numbers = takewhile(lambda _: time.process_time() - start < seconds, range(cases))
    number, finding = next(campaign.findings(numbers, Tally()), (None, None))
    return number, finding, time.process_time() - start


if __name__ == "__main__":
    seed, *names = sys.argv[1:] or ["0"]
    times = []
    for rewrite in (each for each in Right.__subclasses__() if each.__name__ in names or not names):
        number, finding, seconds = first_finding(rewrite, int(seed), seconds=20)
        print(f"{rewrite.__name__:24} case {number!s:5} {seconds:5.1f} s  {finding and finding.kind}", flush=True)
        times.append(seconds)
    print(f"median {statistics.median(times):.1f} s, longest {max(times):.1f} s of CPU time, for {len(times)} rewrites")
