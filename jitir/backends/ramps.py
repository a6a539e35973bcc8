"""Writes vectors of evenly spaced integers where they are used, in place of their lets.

A let pays on a machine with vector registers. In C it is an array, which hides from the compiler that
the lanes of an access lie side by side, and so turns one wide load into a gather.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from jitir.analysis.cost import constant_lanes
from jitir.ir.expr import LOADS, Binary, Cast, Expr, Shuffle
from jitir.ir.kernel import Kernel
from jitir.ir.ops import Op
from jitir.ir.stmt import Let, Seq, Stmt
from jitir.ir.walk import Substituter, let_value

_DEEPEST = 6  # A deeper value keeps its let, which bounds both the recursion and the repeated work.


def spacing(items: Sequence[int]) -> int | None:
    """The step between the items, if it is the same throughout."""
    steps = {b - a for a, b in pairwise(items)} or {0}
    return steps.pop() if len(steps) == 1 else None


def is_broadcast(node: Expr) -> bool:
    return isinstance(node, Shuffle) and node.is_broadcast


def _is_ramp(node: Expr) -> bool:
    if node.type.lanes == 1 or is_broadcast(node):
        return True
    if isinstance(node, Cast) or (isinstance(node, Binary) and node.op in (Op.ADD, Op.SUB, Op.MUL, Op.SHL)):
        return all(map(_is_ramp, node.children))
    lanes = constant_lanes(node)
    return lanes is not None and spacing(lanes) is not None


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
    return _Inliner().mutate(kernel)
