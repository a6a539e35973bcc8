"""widen-overflow."""

from __future__ import annotations

from jitir.ir.kernel import Kernel
from jitir.passes.base import Context, define_pass
from jitir.passes.widening import widened_offsets


@define_pass("widen-overflow", keeps_behaviour=False, keeps_budget=False, keeps_cost=False)
def widen_overflow(kernel: Kernel, context: Context) -> Kernel:
    """Compute in 64 bits the global offsets whose range exceeds 32 bits."""
    result, widened = widened_offsets(kernel)
    for stmt in widened:
        context.remark("widen", "an offset", reason="its range exceeds 32 bits", loc=stmt.loc)
    return result
