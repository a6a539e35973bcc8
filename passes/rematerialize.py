"""rematerialize: brings a kernel under its budget by computing values again where they are used.

    t = a + 1                  for i {
    for i {                      use(a + 1)
      use(t)                   }
    }

Scopes are shortened first, which costs nothing. Then the lets that save the least per byte go. If even that does
not fit, the result has the lowest peak that was reached. It declines if recomputing would cost out of all proportion.
"""

from __future__ import annotations

from jitir.analysis.measure import Measured
from jitir.analysis.registers import rounded_up
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Let
from jitir.passes.base import Attempt, Context, define_pass, legal
from jitir.passes.cse import rebound
from jitir.passes.shorten_scopes import shortened

_MAX_SLOWDOWN = 16  # Recomputing a shared DAG can take exponential time, which no budget is worth.


@define_pass("rematerialize", keeps_cost=False)
def rematerialize(kernel: Kernel, context: Context) -> Kernel:
    """Bring a kernel under its budget by recomputing the lets that save the least per byte."""
    before, target = context.measure(kernel), kernel.target
    if not before.excess(target.budget):
        return kernel
    source = shortened(before, earlier := context.draft())
    result, draft = recomputed(source, target.budget, earlier)
    if result.excess(target.budget):  # Lets may as well use the registers that the peak takes.
        result, draft = recomputed(source, rounded_up(result.peak, target.register_bytes), earlier)
    if result.peak >= source.peak or not is_affordable(result, before):
        result, draft = source, earlier
    remark_if_over(result, draft)
    return context.accept(result, draft)


def recomputed(before: Measured, limit: int, earlier: Context) -> Attempt:
    """The kernel with the lets that fit. Its draft goes on from the earlier one, and names the lets that went."""
    placing, draft = earlier.draft(), earlier.draft(earlier)
    if not before.excess(limit):
        return before, draft
    result = shortened(legal(rebound(before, limit, placing)))
    draft.granted, kept = placing.granted, {scope.symbol.name for scope in result.scopes}
    costs = {remark.subject: max(remark.saves, 0) for remark in placing.remarks if not remark.done}
    for scope in before.scopes:
        if isinstance(let := scope.place.stmt, Let) and (name := let.var.name) not in kept:
            draft.remark("recompute", name, loc=let.loc, value=let.value, saves=-costs.get(name, 0), holds=-scope.size)
    draft.remarks += [remark for remark in placing.remarks if remark.done and remark.subject in draft.granted]
    return result, draft


def is_affordable(result: Measured, before: Measured) -> bool:
    return result is before or result.overhead <= _MAX_SLOWDOWN * (before.overhead + before.size)


def remark_if_over(result: Measured, context: Context) -> None:
    if result.excess(budget := result.kernel.target.budget):
        reason = f"the lowest peak within reach is {result.peak} B, and the budget is {budget} B"
        context.remark("fit", result.kernel.name, False, reason=reason)
