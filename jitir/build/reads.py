"""Drops the lets that fix when registers are read, wherever the moment makes no difference."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from jitir.analysis.outline import Outline
from jitir.analysis.reads import Writes
from jitir.ir.expr import LOADS, Expr
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Let, Seq, Stmt
from jitir.ir.walk import Substituter


def _undisturbed(kernel: Kernel, reads: Container[Expr]) -> set[Expr]:
    """The reads whose buffer is not written before their last use."""
    outline = Outline(kernel)
    writes, found = Writes(outline), set[Expr]()
    for place in outline.places:
        let: Any = place.stmt
        if let.binds in reads and not writes.between(let.value.buffer, place.at, writes.last_use(let.var, place)):
            found.add(let.var)
    return found


class _Inliner(Substituter):
    def __init__(self, undisturbed: Container[Expr]) -> None:
        super().__init__()
        self._undisturbed = undisturbed

    def visit_let(self, let: Let) -> Stmt:
        new: Any = self.generic_visit(let)
        if let.var not in self._undisturbed or new.value.offset.summary & LOADS:  # The index might change too.
            return new  # type: ignore[no-any-return]
        self.replace(let.var, new.value)
        return Seq()


def with_reads_inlined(kernel: Kernel, reads: Container[Expr]) -> Kernel:
    return _Inliner(_undisturbed(kernel, reads)).mutate(kernel)
