"""Whether a kernel knows of the grid."""

from __future__ import annotations

from jitir.ir.expr import GRID_VARS, Symbol
from jitir.ir.kernel import Kernel
from jitir.ir.walk import free_vars


def group_vars(kernel: Kernel) -> list[Symbol]:
    """Each `group_id` and `group_count` that it reads."""
    return [symbol for symbol in free_vars(kernel) if symbol in GRID_VARS and GRID_VARS[symbol][0] != "thread_id"]
