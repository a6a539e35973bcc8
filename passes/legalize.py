"""legalize."""

from __future__ import annotations

import attrs

from jitir.ir.kernel import Kernel
from jitir.onednn.legalize import legalized, unsuited
from jitir.passes.base import Context, define_pass


@define_pass("legalize", keeps_budget=False, keeps_cost=False)
def legalize(kernel: Kernel, context: Context) -> Kernel:
    """Rewrite into forms that oneDNN's back end compiles, and make later passes keep to those."""
    if reason := unsuited(kernel.target):
        context.remark("legalize", kernel.name, False, reason=reason)
        return kernel
    return legalized(kernel.with_target(attrs.evolve(kernel.target, onednn=True)))
