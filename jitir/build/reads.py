"""Drops the lets that fix when registers are read, wherever the moment makes no difference."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container
from typing import Any

from jitir.analysis.outline import Outline
from jitir.analysis.registers import last_uses
from jitir.ir.expr import LOADS, Expr
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Let, Seq, Stmt
from jitir.ir.walk import Substituter


def _undisturbed(kernel: Kernel, reads: Container[Expr]) -> set[Expr]:
    """The reads whose buffer is not written before their last use."""
    outline = Outline(kernel)
    uses, found = last_uses(outline), set[Expr]()
    writes: dict[Expr, list[int]] = defaultdict(list)
    for place in outline.places:
        for buffer in place.stmt.writes:
            writes[buffer].append(place.at)
    for place in outline.places:
        let: Any = place.stmt
        if let.binds in reads:
            last = uses.get(let.var, place).within(place.block)
            # A plain statement evaluates its operands before it writes.
            until, positions = last.end if last.blocks else last.at - 1, writes[let.value.buffer]
            if bisect_right(positions, until) <= bisect_right(positions, place.at):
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
