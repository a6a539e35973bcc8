"""Adds a barrier where threads leave an inner loop that holds one.

PoCL aborts the process on some nests that end several loops between two barriers, as tiled kernels do.
"""

from __future__ import annotations

from jitir.analysis.effects import operation_effects
from jitir.ir.kernel import Kernel
from jitir.ir.make import thread_id
from jitir.ir.stmt import Call, Loop, Seq, Stmt
from jitir.values.levels import Levels


class _Closer:
    """It enters only the blocks that all threads of a group are sure to enter together."""

    def __init__(self) -> None:
        self._varies, self._barriers = Levels(), 0  # A level above 0 is for what may differ between threads.
        for axis in range(3):
            self._varies.define(thread_id(axis), 1)

    def block(self, body: Seq, in_loop: bool) -> Seq:
        stmts: list[Stmt] = []
        for stmt in body.stmts:
            differs = any(map(self._varies.of, stmt.exprs))
            is_loop, before = isinstance(stmt, Loop), self._barriers
            if stmt.binds is not None:
                self._varies.define(stmt.binds, differs)
            self._barriers += operation_effects(stmt).is_barrier
            blocks = stmt.blocks if differs else [self.block(inner, in_loop or is_loop) for inner in stmt.blocks]
            stmts.append(stmt.with_blocks(blocks))
            if in_loop and is_loop and self._barriers > before:
                stmts.append(Call("barrier"))
        return Seq(stmts)


def with_loops_closed(kernel: Kernel) -> Kernel:
    return kernel.with_body(_Closer().block(kernel.body, in_loop=False))
