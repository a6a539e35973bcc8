"""strength-reduce."""

from __future__ import annotations

from jitir.ir.kernel import Kernel
from jitir.passes.base import Context, define_pass
from jitir.passes.planner.supply import Features, planned


@define_pass("strength-reduce")
def strength_reduce(kernel: Kernel, context: Context) -> Kernel:
    """Step addresses in place through whole loop nests, and rescale loop counters."""
    return planned(kernel, context, Features(carry=True))
