"""The default optimiser: every capability of the planner at once."""

from __future__ import annotations

from collections.abc import Iterator

from jitir.analysis.cost import takes_code
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Let, Send, Stmt, Store
from jitir.passes.base import Context, define_pass
from jitir.passes.planner.supply import Attempt, Features, attempts
from jitir.passes.planner.unrolling import Unroller
from jitir.passes.unroll import GROWTH, size_limit

_TINY = 32  # Statements. A kernel may always grow to this size by lets, though not by unrolling.
_EVERYTHING = Features(fuse=True, masks=True, reuse=True, carry=True)


@define_pass("plan", options={"growth": float})
def plan(kernel: Kernel, context: Context, growth: float = GROWTH) -> Kernel:
    """Unroll, fold, share, hoist and strength-reduce in one plan under the budget."""
    before = context.measure(kernel)
    return context.keep_if_better(before, _attempts(before, context, size_limit(before, growth)))


def _attempts(before: Measured, context: Context, max_size: float) -> Iterator[Attempt]:
    data = before.outline.data

    def planned_size(stmt: Stmt) -> float:
        if isinstance(stmt, Send):
            return 2 + 0.5 * (stmt.mask is not None) + 0.5 * stmt.message.is_2d + (stmt.message.slots > 8)
        if isinstance(stmt, Let):
            return data.is_data(stmt.value)
        return takes_code(stmt) and not (isinstance(stmt, Store) and not data.holds_data(stmt.buffer))

    unroller = Unroller(before.outline, planned_size)
    allowance = max_size - 12
    for last_try in (False, False, False, True):
        unrolls = unroller.choose(0 if last_try else allowance)
        outline = Outline(unroller.unrolled()) if unrolls else before.outline
        found = list(attempts(outline, before.limit, _EVERYTHING, context))
        allowed = [
            (result, draft) for result, draft in found if result.size <= max_size and result.peak <= before.limit
        ]
        for result, draft in allowed or (
            () if unrolls else [(r, d) for r, d in found if r.size <= max(max_size, _TINY)]
        ):
            unroller.explain(draft)
            yield result, draft
        if allowed or not unrolls:
            return
        allowance = unroller.size() * min(max_size / min(result.size for result, _ in found), 0.98)
