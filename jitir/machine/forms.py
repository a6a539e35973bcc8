"""The optional forms: finds those that a kernel uses, and writes out the three-operand ones."""

from __future__ import annotations

from jitir.ir.expr import Cast, Expr, Select, Ternary
from jitir.ir.kernel import Kernel
from jitir.ir.ops import is_pack, is_unpack
from jitir.ir.order import postorder
from jitir.ir.visitor import Mutator
from jitir.ir.walk import statements


def form_of(node: Expr) -> str | None:
    if isinstance(node, Cast) and (is_pack(node.type, node.a.type) or is_unpack(node.type, node.a.type)):
        return "packed-mask"
    return node.op.value if isinstance(node, Ternary) else "select" if isinstance(node, Select) else None


def lacking_forms(kernel: Kernel) -> list[str]:
    """The forms that a kernel uses though its target lacks them."""
    used = {form_of(node) for node in postorder(expr for stmt in statements(kernel) for expr in stmt.exprs)}
    return [form for form in kernel.target.lacks if form in used]


class _Expander(Mutator):
    shares_answers = True

    def __init__(self, lacks: tuple[str, ...]) -> None:
        self.lacks = lacks

    def visit_ternary(self, node: Ternary) -> Expr:
        return self.mutate(node.expanded()) if form_of(node) in self.lacks else self.generic_visit(node)


def with_ternaries_expanded(kernel: Kernel) -> Kernel:
    return _Expander(kernel.target.lacks).mutate(kernel) if kernel.target.lacks else kernel
