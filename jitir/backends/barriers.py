"""Adds a barrier where threads leave an inner loop that holds one.

PoCL aborts the process on some nests that end several loops between two barriers, as tiled kernels do.
"""

from __future__ import annotations

from jitir.ir.expr import LOADS, Expr
from jitir.ir.intrinsics import intrinsic_named
from jitir.ir.kernel import Kernel
from jitir.ir.make import thread_id
from jitir.ir.order import postorder
from jitir.ir.stmt import Call, Loop, Seq, Stmt


class _Closer:
    """It enters only the blocks that all threads of a group are sure to enter together."""

    def __init__(self) -> None:
        self._varies: dict[Expr, bool] = {thread_id(axis): True for axis in range(3)}
        self._barriers = 0

    def _may_differ(self, stmt: Stmt) -> bool:
        varies = self._varies
        for node in postorder(stmt.exprs, varies):
            varies[node] = bool(node.summary & LOADS) or any(varies[child] for child in node.children)
        return any(varies[expr] for expr in stmt.exprs)

    def block(self, body: Seq, in_loop: bool) -> Seq:
        stmts: list[Stmt] = []
        for stmt in body.stmts:
            differs, is_loop, before = self._may_differ(stmt), isinstance(stmt, Loop), self._barriers
            if stmt.binds is not None:
                self._varies[stmt.binds] = differs
            self._barriers += isinstance(stmt, Call) and intrinsic_named(stmt.name).is_barrier
            blocks = stmt.blocks if differs else [self.block(inner, in_loop or is_loop) for inner in stmt.blocks]
            stmts.append(stmt.with_blocks(blocks))
            if in_loop and is_loop and self._barriers > before:
                stmts.append(Call("barrier"))
        return Seq(stmts)


def with_loops_closed(kernel: Kernel) -> Kernel:
    return kernel.with_body(_Closer().block(kernel.body, in_loop=False))
