"""What `plan` does where an optimising compiler follows: only what that compiler cannot do itself.

    param n.s32 in [8, 64]
    for i in 0..8 {                                  for i in 0..8 {
      x = load(min(i, n) + j) if i < n && j < m        x = load(i + j) if j < m
    }                                                }

It folds what the declared ranges decide, and partitions loops where a mask costs instructions in every lane. It
does not unroll, hoist or reorder sums. The compiler does that with better prices, and the lane mapping must still
see which lanes lie side by side.
"""

from __future__ import annotations

import jitir
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.ir.expr import LOADS, Binary, Expr, Imm
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.ops import Op
from jitir.ir.walk import without_unused_lets
from jitir.passes.base import Context
from jitir.passes.loops.partitioning import Unmasker, partition_loops, partitioned


def for_compiler(before: Measured, context: Context, max_size: float, partition: bool | None) -> Kernel:
    """`partition` is None to leave the choice to the target."""
    draft, result = context.draft(), before
    if (folded := _RangeFolder(before.outline).mutate(before.kernel)) is not before.kernel:
        result = Measured(draft.stage("fold-ranges", without_unused_lets(folded)), before.outline)
        draft.remark("fold", before.kernel.name, reason="the ranges decide some of its values")
    if partition is not False:
        attempt = context.draft(draft)
        split = partitioned(result, attempt, max_size)
        if split is not result and not partition and _has_predicates(result.kernel):
            draft.remark("partition", before.kernel.name, False, reason="each GPU thread keeps its masks in predicates")
        else:
            result, draft = split, attempt
            draft.stage(partition_loops.name, split.kernel)
    return context.keep_if_better(before, [(result, draft)])


def _has_predicates(kernel: Kernel) -> bool:
    """On a GPU masks are cheap, unless vectors stay arrays in one thread, which the back end then remarks on."""
    if kernel.target.compiler == "cc":
        return False
    _, lanes, remark = jitir.hardware_thread(kernel)
    return lanes > 1 or not remark


class _RangeFolder(Unmasker):
    """Leaves every other expression in the shape that it has."""

    def __init__(self, outline: Outline) -> None:
        super().__init__(())
        self._ranges = outline.ranges
        for node in outline.nodes():
            if self._is_foldable(node) and (values := self._ranges.of(node)).lo == values.hi:
                self.replace(node, broadcast(Imm(values.lo, node.type.elem), node.type.lanes))

    def _is_foldable(self, node: Expr) -> bool:
        is_exact = node.type.is_int or node.type.is_bool
        return is_exact and not node.is_const and not node.summary & LOADS and not self._ranges.may_fail(node)

    def visit_binary(self, old: Binary) -> Expr:
        if old.op in (Op.MIN, Op.MAX, Op.MOD) and self._is_foldable(old):
            for kept, other in (old.children, old.children[::-1])[: 1 if old.op is Op.MOD else 2]:
                own, limit = self._ranges.of(kept), self._ranges.as_type(other, old.type)
                decides = {
                    Op.MIN: own.hi <= limit.lo,
                    Op.MAX: own.lo >= limit.hi,
                    Op.MOD: 0 <= own.lo <= own.hi < limit.lo,
                }
                if kept.type is old.type and decides[old.op]:
                    return self.mutate(kept)
        return super().visit_binary(old)
