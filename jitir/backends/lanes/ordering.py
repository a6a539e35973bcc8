"""A thread's accesses happen in order. Once they are on different lanes, only a barrier among those keeps that so."""

from __future__ import annotations

from jitir.analysis.effects import operation_effects
from jitir.backends.lanes.primitives import sync
from jitir.ir.expr import Buffer, Space, buffer_of
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Call, Loop, Send, Seq, Stmt, View
from jitir.ir.walk import statements

_Access = tuple[Buffer | None, bool]  # The memory, and whether it is written. None is any array that may overlap.


class _Orderer:
    def __init__(self, kernel: Kernel, width: int) -> None:
        self._width = width
        self._memory: dict[Buffer, Buffer | None] = {}
        for param in kernel.params:
            if isinstance(param.symbol, Buffer):
                self._memory[param.symbol] = param.symbol if param.restrict else None
        for stmt in statements(kernel):
            if isinstance(stmt, View):
                self._memory[stmt.buffer] = self._memory.get(stmt.parent, stmt.parent)

    def _access(self, stmt: Stmt) -> set[_Access]:
        if not isinstance(stmt, Send | Call) or operation_effects(stmt).is_barrier:
            return set()
        buffer = buffer_of(stmt.exprs[0])
        assert buffer.space is not Space.REGISTER
        return {(self._memory.get(buffer, buffer), buffer in stmt.writes)}

    def _tail(self, body: Seq) -> set[_Access]:
        """What one trip of a loop may leave unordered for the next."""
        start = max((at for at, stmt in enumerate(body.stmts) if operation_effects(stmt).is_barrier), default=0)
        return {access for stmt in statements(Seq(body.stmts[start:])) for access in self._access(stmt)}

    def block(self, body: Seq, pending: set[_Access]) -> tuple[Seq, set[_Access]]:
        stmts: list[Stmt] = []
        for stmt in body.stmts:
            for memory, writes in (accesses := self._access(stmt)):
                if (memory, True) in pending or (writes and (memory, False) in pending):
                    stmts.append(sync(self._width))
                    pending = set()
            pending = set() if operation_effects(stmt).is_barrier else pending | accesses
            carried = self._tail(stmt.blocks[0]) if isinstance(stmt, Loop) else set()
            inner = [self.block(block, pending | carried) for block in stmt.blocks]
            stmts.append(stmt.with_blocks([block for block, _ in inner]))
            pending = pending.union(*(left for _, left in inner))
        return Seq(stmts), pending


def with_accesses_ordered(kernel: Kernel, width: int) -> Kernel:
    return kernel.with_body(_Orderer(kernel, width).block(kernel.body, set())[0])
