"""optimize-headers."""

from __future__ import annotations

from jitir.ir.kernel import Kernel
from jitir.passes.base import Context, define_pass
from jitir.passes.planner.supply import Features, planned


@define_pass("optimize-headers")
def optimize_headers(kernel: Kernel, context: Context) -> Kernel:
    """Keep and share headers between sends, and store only the fields that change."""
    return planned(kernel, context, Features(reuse=True))
