"""The strategies."""

from __future__ import annotations

from hypothesis import strategies as st

from jitir.ir.kernel import Kernel
from jitir.testing.random_kernels import KernelMaker


@st.composite
def kernels(draw: st.DrawFn, size: int = 12) -> Kernel:
    """Valid kernels with nested loops, guards, masks, headers, wrapping arithmetic and tight budgets."""
    return KernelMaker(lambda count: draw(st.integers(0, count - 1)), size).kernel()
