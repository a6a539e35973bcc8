"""hoist-exprs."""

from __future__ import annotations

from jitir.ir.kernel import Kernel
from jitir.passes.base import Context, define_pass
from jitir.passes.planner.supply import Features, planned


@define_pass("hoist-exprs")
def hoist_exprs(kernel: Kernel, context: Context) -> Kernel:
    """Split sums by loop level, and bind each part where it is invariant."""
    return planned(kernel, context, Features())
