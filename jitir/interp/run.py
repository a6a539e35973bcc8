"""Runs a kernel on numpy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitir.interp.arguments import bind, in_order
from jitir.interp.program import Program
from jitir.interp.thread import Event, Thread
from jitir.ir.expr import GRID_VARS
from jitir.ir.kernel import Kernel


def run(kernel: Kernel, /, *args: Any, **named: Any) -> list[Event]:
    """Run one thread, which changes the arrays in place. Returns the calls that it could only record."""
    program = Program(kernel)
    inputs = bind(program, in_order(kernel, args, named))
    inputs.update({var: np.int32(kind == "group_count") for var, (kind, _) in GRID_VARS.items()})
    return program.run(Thread(), inputs).events
