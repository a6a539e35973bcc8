"""contract-fma: fuses a float product with the sum that it goes into. The result is rounded once, so its bits change.

    p.f32 = a * b
    use(p + c, c - a * d)           use(@fma(a, b, c), @fma(-a, d, c))

It declines a product that has a let with other uses or in another block, and a sum of mixed or 16-bit types.
"""

from __future__ import annotations

from collections import Counter

from jitir.analysis.outline import Outline
from jitir.ir.expr import LOADS, Binary, Expr
from jitir.ir.kernel import Kernel
from jitir.ir.math import fma
from jitir.ir.ops import Op
from jitir.ir.order import postorder
from jitir.ir.stmt import Let, Seq, Stmt
from jitir.ir.types import f32, f64
from jitir.ir.visitor import Mutator
from jitir.passes.base import Context, define_pass


@define_pass("contract-fma", keeps_behaviour=False, keeps_budget=False, keeps_cost=False)
def contract_fma(kernel: Kernel, context: Context) -> Kernel:
    """Turn a * b + c on floats into an fma. This changes the last bits, so it runs only if you ask for it."""
    contractor = _Contractor(_single_use_products(Outline(kernel)))
    return _LetRemover(contractor.absorbed).mutate(contractor.mutate(kernel))


def _is_product(node: Expr) -> bool:
    return isinstance(node, Binary) and node.op is Op.MUL and node.type.elem in (f32, f64)


def _single_use_products(outline: Outline) -> dict[Expr, Expr]:
    """A load cannot move to the sum, since a store may lie between."""
    lets = {p.stmt.var: p for p in outline.places if isinstance(p.stmt, Let) and _is_product(p.stmt.value)}
    uses: Counter[Expr] = Counter()
    for place in outline.places:
        for node in [*place.exprs, *(child for user in postorder(place.exprs) for child in user.children)]:
            if node in lets:
                uses[node] += 1 if lets[node].block is place.block else 2
    products = {var: place.exprs[0] for var, place in lets.items() if uses[var] == 1}
    return {var: value for var, value in products.items() if not value.summary & LOADS}


class _Contractor(Mutator):
    shares_answers = True

    def __init__(self, products: dict[Expr, Expr]) -> None:
        self.products, self.absorbed = products, set[Expr]()

    def visit_binary(self, node: Binary) -> Expr:
        if node.op in (Op.ADD, Op.SUB):
            for at, (term, other) in enumerate((node.children, node.children[::-1])):
                product = self.products.get(term, term)
                if _is_product(product) and all(
                    each.type.elem is node.type.elem for each in (*product.children, other)
                ):
                    self.absorbed.add(term)
                    a, b, c = map(self.mutate, (*product.children, other))
                    return fma(a, b, c) if node.op is Op.ADD else fma(-a, b, c) if at else fma(a, b, -c)
        return self.generic_visit(node)


class _LetRemover(Mutator):
    def __init__(self, absorbed: set[Expr]) -> None:
        self.absorbed = absorbed

    def visit_let(self, let: Let) -> Stmt:
        return Seq() if let.var in self.absorbed else let
