"""simplify and peephole. They rewrite each expression where it stands, if that makes it cheaper."""

from __future__ import annotations

from typing import Any

from jitir.algebra.canonical import Value
from jitir.algebra.polynomials import Sum
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline, Place
from jitir.ir.expr import Expr, Var
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Seq
from jitir.ir.walk import without_unused_lets
from jitir.passes.base import Context, define_pass
from jitir.passes.collector import collector_paused
from jitir.passes.planner.emit import Emitter
from jitir.passes.planner.lift import Lifted
from jitir.passes.planner.steps import Nest, Step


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


class _CheaperEmitter(Emitter):
    keeps_lets = True

    def operand(self, step: Step, old: Expr, value: Any) -> Expr:
        cost = self.canon.costs.expr(old)
        if cost and isinstance(value, Sum) and self.canon.writer.least_cost(value) >= cost:
            return old
        new = super().operand(step, old, value)
        return new if self.canon.costs.expr(new) <= cost else old


def _is_trivial(place: Place, value: Value, nest: Nest) -> bool:
    if not isinstance(value, Sum):
        return all(not cond.poly.number for cond in value)
    return value.is_const or (isinstance(value.poly.atom, Var) and isinstance(place.exprs[0], Var))


def simplified(outline: Outline, fuse: bool = False) -> Measured:
    lifted = Lifted(outline, see_through=_is_trivial, fuse=fuse, share=False)
    body = Seq(_CheaperEmitter(lifted.canon).block(lifted.steps))
    return Measured(without_unused_lets(outline.kernel.with_body(body)), outline)
