"""Classic wrong rewrites: python -m planted.rewrites [SEED [NAME ...]] prints how soon the fuzzer finds each.

Each is a plain `Mutator` beside a right rewrite that changes almost every kernel, which would hide that it never ran.
"""

import statistics
import sys
import time
from itertools import pairwise

import jitir as j
from jitir import Binary, Cast, Imm, Op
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


WRITTEN_WITH_THE_GENERATOR = Right.__subclasses__()


def first_finding(rewrite, seed=0, seconds=20):
    """The number of the case, its finding, and the CPU time that it took."""
    campaign, start = Campaign(steps_of([rewrite]), seed), time.process_time()
    numbers = iter(lambda: time.process_time() - start < seconds, False)
    number, finding = next(campaign.findings((at for at, _ in enumerate(numbers)), Tally()), (None, None))
    return number, finding, time.process_time() - start


if __name__ == "__main__":
    seed, *names = sys.argv[1:] or ["0"]
    times = []
    for rewrite in (each for each in Right.__subclasses__() if each.__name__ in names or not names):
        number, finding, seconds = first_finding(rewrite, int(seed))
        print(f"{rewrite.__name__:24} case {number!s:5} {seconds:5.1f} s  {finding and finding.kind}", flush=True)
        times.append(seconds)
    print(f"median {statistics.median(times):.1f} s, longest {max(times):.1f} s of CPU time, for {len(times)} rewrites")
