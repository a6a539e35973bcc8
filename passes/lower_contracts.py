"""lower-contracts."""

from __future__ import annotations

from typing import Any

from jitir.errors import Location
from jitir.ir.dots import CONTRACT, DOT, DOT_LANES, Contraction, dot
from jitir.ir.expr import Apply, Expr, Shuffle
from jitir.ir.intrinsics import is_built_in
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Stmt
from jitir.ir.types import Type, f16
from jitir.ir.visitor import Mutator
from jitir.passes.base import Context, define_pass


@define_pass("lower-contracts", keeps_cost=False)
def lower_contracts(kernel: Kernel, context: Context) -> Kernel:
    """Turn each contraction of one row or one column into packed bf16 or 8-bit dots."""
    remarks = len(context.remarks)
    lowered = _Lowerer(context).mutate(kernel)
    if len(context.remarks) == remarks:
        context.remark("lower the contractions of", kernel.name, False, reason="it has none")
    return lowered


def _objection(shape: Contraction, operand: Type) -> str | None:
    if operand.elem is f16:
        return "there is no dot of f16"
    if not is_built_in(DOT):
        return "another function is registered as dot"
    if min(shape.m, shape.n) != 1 or max(shape.m, shape.n) not in DOT_LANES:
        return "one of m and n must be 1, and the other 4, 8 or 16"
    return f"k is no multiple of {shape.group}" if shape.k % shape.group else None


def _picked(operand: Expr, indices: list[int]) -> Expr:
    return operand if indices == list(range(operand.type.lanes)) else Shuffle([operand], indices)


def _dots(shape: Contraction, acc: Expr, a: Expr, b: Expr) -> Expr:
    cells = [(row, column) for row in range(shape.m) for column in range(shape.n)]
    for first in range(0, shape.k, shape.group):
        terms = range(first, first + shape.group)
        left = [shape.a_index(row, term) for row, _ in cells for term in terms]
        right = [shape.b_index(term, column) for _, column in cells for term in terms]
        acc = dot(acc, _picked(a, left), _picked(b, right))
    return acc


class _Lowerer(Mutator):
    shares_answers = True

    def __init__(self, context: Context) -> None:
        self.context = context
        self.loc: Location | None = None

    def generic_visit(self, node: Any) -> Any:
        if isinstance(node, Stmt):
            self.loc = node.loc
        return super().generic_visit(node)

    def visit_apply(self, original: Apply) -> Expr:
        node: Apply = self.generic_visit(original)
        if node.name != CONTRACT.name or not is_built_in(CONTRACT):
            return node
        shape = Contraction.of(node.args[1].type, node.options)
        objection, dots = _objection(shape, node.args[1].type), shape.k // shape.group
        subject = f"contract[{', '.join(map(str, node.options))}]"
        reason = objection or f"{dots} dot{'s' * (dots > 1)} in place of {shape.k} steps"
        self.context.remark("lower", subject, not objection, reason=reason, loc=self.loc)
        return node if objection else _dots(shape, *node.args)
