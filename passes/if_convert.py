"""if-convert: makes a guard that holds just one send into that send's mask, which costs less than a branch.

    if (t < 2) {
      prefetch(src, @header[h](p))            prefetch(src, @header[h](p), t < 2)
    }

The address is then computed either way. So it takes only a send that has one address, which cannot fail, and no
load that fills, whose zeros would replace what the registers held.
"""

from __future__ import annotations

import attrs

from jitir.algebra.canonical import Algebra
from jitir.algebra.conditions import ALWAYS, Mask
from jitir.analysis.outline import Outline, Place
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import If, Send, Stmt, StmtGroup
from jitir.ir.types import bool_
from jitir.passes.base import Context, define_pass


@define_pass("if-convert", keeps_budget=False, keeps_cost=False)
def if_convert(kernel: Kernel, context: Context) -> Kernel:
    """Turn a guard around a single send into its mask."""
    outline = context.measure(kernel).outline
    return if_converted(outline, outline.algebra())


def if_converted(outline: Outline, algebra: Algebra) -> Kernel:
    converter = _Converter(outline)
    for place in outline.places:
        if isinstance(place.stmt, If) and not place.blocks[1].places:
            converter.offer(place, algebra)
    return converter.run() if converter.branches else outline.kernel


class _Converter(ScopedMutator):
    def __init__(self, outline: Outline) -> None:
        super().__init__(outline)
        self.branches: set[Place] = set()
        self._sends: dict[Place, Send] = {}

    def offer(self, branch: Place, algebra: Algebra) -> None:
        inside = [p for p in self.outline.places[branch.at + 1 : branch.end + 1] if not isinstance(p.stmt, StmtGroup)]
        if len(inside) != 1 or not isinstance(send := inside[0].stmt, Send):
            return
        if send.message.fills or send.message.slots > 1 or any(map(self.outline.ranges.may_fail, send.exprs)):
            return
        guard, own = algebra.lift(branch.exprs[0]), ALWAYS if send.mask is None else algebra.lift(send.mask)
        if isinstance(guard, Mask) and isinstance(own, Mask) and guard.lanes == own.lanes == 1:
            both, tags = algebra.conditions.conjoined(guard, own), dict.fromkeys(branch.stmt.tags + send.tags)
            mask = algebra.remember(algebra.write(both, bool_), both)
            self.branches.add(branch)
            self._sends[inside[0]] = attrs.evolve(send, mask=mask, tags=tags)

    def visits(self, place: Place) -> bool:
        return place in self.branches or place in self._sends

    def visit_if(self, branch: If) -> Stmt:
        return self.rewrite_block(self.place.blocks[0])

    def visit_send(self, send: Send) -> Stmt:
        return self._sends[self.place]
