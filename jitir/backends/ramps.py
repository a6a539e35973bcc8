"""Finds vectors of evenly spaced integers, so that a compiler can see which lanes lie side by side.

If it cannot, one wide load becomes a gather or a load per lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from jitir.analysis.cost import constant_lanes
from jitir.analysis.ranges import Ranges
from jitir.ir.expr import LOADS, Binary, Cast, Expr, Shuffle
from jitir.ir.kernel import Kernel
from jitir.ir.ops import Op
from jitir.ir.order import postorder
from jitir.ir.stmt import Let, Seq, Stmt
from jitir.ir.walk import Substituter, let_value

_LINEAR = (Op.ADD, Op.SUB, Op.MUL)
_DEEPEST = 6  # A deeper value keeps its let, which bounds both the recursion and the repeated work.


def spacing(items: Sequence[int]) -> int | None:
    """The step between the items, if it is the same throughout."""
    steps = {b - a for a, b in pairwise(items)} or {0}
    return steps.pop() if len(steps) == 1 else None


def is_broadcast(node: Expr) -> bool:
    return isinstance(node, Shuffle) and node.is_broadcast


def lane_step(root: Expr, ranges: Ranges) -> int | None:
    """What each lane of an integer vector adds to the one before it, if that is fixed and never wraps."""
    steps: dict[Expr, int | None] = {}  # Each holds modulo the width of its node.

    def exact(node: Expr) -> int | None:
        step = steps[node]
        return None if step and not ranges.of(node).shifted(step).fits(node.type) else step

    for node in postorder([root]):
        operands = [exact(child) if child.type.bits < node.type.bits else steps[child] for child in node.children]
        steps[node] = _step(node, operands, ranges) if node.type.is_int else None
    return steps[root] if root.type.bits == 64 else exact(root)


def _step(node: Expr, operands: list[Any], ranges: Ranges) -> int | None:
    if node.type.lanes == 1 or is_broadcast(node):
        return 0
    if (lanes := constant_lanes(node)) is not None:
        return spacing(lanes)
    if None in operands or not (isinstance(node, Cast) or (isinstance(node, Binary) and node.op in _LINEAR)):
        return None
    if isinstance(node, Cast):
        return int(operands[0])
    if node.op is not Op.MUL:
        return int(operands[0] + operands[1] if node.op is Op.ADD else operands[0] - operands[1])
    for step, factor in zip(operands, (ranges.of(node.b), ranges.of(node.a))):
        if factor.lo == factor.hi:
            return int(step * factor.lo)
    return None


def _is_ramp(node: Expr) -> bool:
    """As `lane_step`, but the step may vary at run time."""
    if isinstance(node, Cast) or (isinstance(node, Binary) and node.op in _LINEAR):
        return node.type.lanes == 1 or all(map(_is_ramp, node.children))
    return _step(node, [None], Ranges()) is not None


class _Inliner(Substituter):
    def visit_let(self, let: Let) -> Stmt:
        new: Let = self.generic_visit(let)
        value = let_value(new)
        is_pure_vector = value.type.is_int and value.type.lanes > 1 and not value.summary & LOADS
        if not is_pure_vector or value.depth > _DEEPEST or not _is_ramp(value):
            return new
        self.replace(let.var, value)
        return Seq()


def with_ramps_inlined(kernel: Kernel) -> Kernel:
    """A let of one pays on a machine with vector registers. In C it is an array, which hides the spacing."""
    return _Inliner().mutate(kernel)
