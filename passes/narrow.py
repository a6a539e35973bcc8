"""narrow: computes in 32 bits what is written in 64, where ranges show that every value fits.

    t.s64 = s64(x) * 64 + 8         t.s32 = x * 64 + 8
    use(t / 3)                      use(s64(t / 3))

A narrowed value is a cast of a 32-bit one, so each operator finds out from its operands whether it can follow.
"""

from __future__ import annotations

from typing import Any

import attrs

from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.ir.expr import Binary, Cast, Expr, Imm, Select, Shuffle, Ternary, Var, cast
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.ops import DIVISIONS, SHIFTS
from jitir.ir.stmt import For, Let, Stmt
from jitir.ir.types import s32
from jitir.ir.visitor import Mutator
from jitir.ir.walk import let_value
from jitir.passes.base import Context, define_pass


@define_pass("narrow")
def narrow(kernel: Kernel, context: Context) -> Kernel:
    """Compute 64-bit integers, lets and loop counters in 32 bits where their ranges allow."""
    before = context.measure(kernel)
    return context.keep_if_better(before, [(Measured(_Narrower(before.outline).mutate(kernel)), context.draft())])


class _Narrower(Mutator):
    shares_answers = True

    def __init__(self, outline: Outline) -> None:
        self.ranges, self.data = outline.ranges, outline.data

    def _narrowed(self, old: Expr) -> Expr | None:
        """The same value in `s32`, if that takes no work but perhaps a move."""
        if not old.type.is_int or self.data.is_data(old) or not self.ranges.of(old).fits(s32):
            return None
        new: Any = self.mutate(old)
        if isinstance(new, Shuffle) and new.is_broadcast and isinstance(old, Shuffle):
            part = self._narrowed(old.a)
            return None if part is None else broadcast(part, old.type.lanes)
        if isinstance(new, Imm):
            return Imm(new.bits)
        if isinstance(new, Cast) and new.type.bits == 64 and new.a.type.is_int and new.a.type.bits < 64:
            new = new.a
        fits = new.type.bits < 64 or isinstance(new, Var) or new.is_const
        return broadcast(cast(s32.x(new.type.lanes), new), old.type.lanes) if fits else None

    def visit_binary(self, node: Binary) -> Expr:
        type_ = node.operand_type
        if type_.is_int and type_.bits == 64 and self.ranges.of(node).fits(s32):
            a, b = self._narrowed(node.a), self._narrowed(node.b)
            if a is not None and b is not None and self._keeps_its_meaning(node):
                return cast(node.type, Binary(node.op, a, b))
        return self.generic_visit(node)

    def _keeps_its_meaning(self, node: Binary) -> bool:
        """A negative operand changes as it converts to an unsigned type, and divides otherwise in oneDNN."""
        a, b = self.ranges.of(node.a), self.ranges.of(node.b)
        if node.op in SHIFTS and not 0 <= b.lo <= b.hi < s32.bits:
            return False
        return min(a.lo, b.lo) >= 0 or (node.operand_type.signed and node.op not in DIVISIONS and node.op not in SHIFTS)

    def visit_ternary(self, node: Ternary) -> Expr:
        if node.type.bits == 64 and isinstance(whole := self.mutate(node.expanded()), Cast):
            return whole
        return self.generic_visit(node)

    def visit_select(self, node: Select) -> Expr:
        if node.type.is_int and node.type.bits == 64 and self.ranges.of(node).fits(s32):
            a, b = self._narrowed(node.a), self._narrowed(node.b)
            if a is not None and b is not None:
                return cast(node.type, Select(self.mutate(node.cond), a, b))
        return self.generic_visit(node)

    def visit_let(self, let: Let) -> Stmt:
        value = self._narrowed(let_value(let)) if let.var.type.bits == 64 else None
        if value is None:
            return self.generic_visit(let)
        return attrs.evolve(let, var=self._twin(let.var), value=value)

    def visit_for(self, loop: For) -> Stmt:
        init, bound, step = (self.ranges.of(operand) for operand in loop.exprs)
        operands = [self._narrowed(operand) for operand in loop.exprs]
        is_safe = bound.plus(step).fits(s32) and (loop.var.type.signed or min(init.lo, bound.lo, step.lo) >= 0)
        if loop.var.type.bits < 64 or None in operands or not is_safe:
            return self.generic_visit(loop)
        narrowed = attrs.evolve(loop.with_exprs([e for e in operands if e is not None]), var=self._twin(loop.var))
        return narrowed.with_blocks([self.mutate(loop.body)])

    def _twin(self, var: Var) -> Var:
        twin = Var(var.name, s32.x(var.type.lanes))
        self.replace(var, Cast(var.type, twin))
        return twin
