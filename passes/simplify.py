"""simplify and peephole. They rewrite each expression where it stands, if that makes it cheaper."""

from __future__ import annotations

from jitir.algebra.canonical import Value
from jitir.algebra.polynomials import Sum
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.ir.expr import Expr, Var
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Let, Stmt
from jitir.ir.types import Type
from jitir.ir.walk import without_unused_lets
from jitir.passes.base import Context, define_pass
from jitir.passes.collector import collector_paused
from jitir.passes.hoist_exprs import SumOrderer


@define_pass("simplify")
@collector_paused()
def simplify(kernel: Kernel, context: Context) -> Kernel:
    """Collect terms, and fold the divisions, compares, masks and branches that ranges decide."""
    before = context.measure(kernel)
    return context.keep_if_better(before, [(simplified(before.outline), context.draft())])


@define_pass("peephole")
@collector_paused()
def peephole(kernel: Kernel, context: Context) -> Kernel:
    """Simplify with mad and add3, and add the 32-bit terms of a sum before the 64-bit ones."""
    before = context.measure(kernel)
    return context.keep_if_better(before, [(simplified(before.outline, fuse=True), context.draft())])


class _Simplifier(SumOrderer):
    def inlined(self, let: Let, value: Value) -> Stmt | None:
        """Only constants and copies. The let stays for now, since an operand that is not rewritten may use it."""
        if isinstance(value, Sum):
            is_trivial = value.is_const or (isinstance(value.poly.atom, Var) and isinstance(let.value, Var))
        else:
            is_trivial = all(not cond.poly.number for cond in value)
        return let.with_exprs([self.operand(let.value, value, let.var.type)]) if is_trivial else None

    def operand(self, old: Expr, value: Value | Expr, type_: Type, stored: bool = False) -> Expr:
        if value is old:
            return old
        algebra = self.algebra
        cost = algebra.costs.expr(old)
        if cost and isinstance(value, Sum) and algebra.writer.least_cost(value) >= cost:
            return old
        is_free = stored and isinstance(value, Sum)
        new = super().operand(old, value, type_, stored) if is_free else algebra.write(value, type_)
        return new if algebra.costs.expr(new) <= cost else old


def simplified(outline: Outline, fuse: bool = False) -> Measured:
    kernel = _Simplifier(outline, outline.algebra(fuse=fuse, share=False)).run()
    return Measured(without_unused_lets(kernel), outline)
