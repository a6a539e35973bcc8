"""unroll."""

from __future__ import annotations

from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.errors import UsageError
from jitir.ir.kernel import Kernel
from jitir.machine.costs import takes_code
from jitir.passes.base import Context, define_pass
from jitir.passes.simplify import simplified
from jitir.passes.unrolling import Unroller

GROWTH = 2.0
_MAX_GROWTH = 1000


def size_limit(before: Measured, growth: float) -> float:
    if not 1 <= growth <= _MAX_GROWTH:
        raise UsageError(f"growth must be from 1 to {_MAX_GROWTH}, got {growth}")
    return before.size * growth


@define_pass("unroll", options={"growth": float})
def unroll(kernel: Kernel, context: Context, growth: float = GROWTH) -> Kernel:
    """Unroll loops with constant bounds, fully or in part, where that saves the most per statement."""
    before, draft = context.measure(kernel), context.draft()
    unroller = Unroller(before.outline, takes_code, context)
    if not unroller.choose(size_limit(before, growth)):
        unroller.explain(context)
        return kernel
    unroller.explain(draft)
    return context.keep_if_better(before, [(simplified(Outline(unroller.unrolled())), draft)])
