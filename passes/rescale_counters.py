"""rescale-counters: changes the step of a loop whose counter is only ever multiplied, so that it need not be."""

from __future__ import annotations

from collections import defaultdict
from math import gcd
from typing import Any

import attrs

from jitir.ir.expr import Binary, Expr, Imm, Ternary, Var
from jitir.ir.kernel import Kernel
from jitir.ir.ops import Op
from jitir.ir.order import postorder
from jitir.ir.stmt import For
from jitir.ir.types import s32
from jitir.ir.walk import Substituter, statements
from jitir.passes.base import Context, define_pass


def _factor(node: Any, counter: Expr) -> int:
    """The constant by which a node multiplies the counter, or 1 for any other use."""
    is_product = (isinstance(node, Binary) and node.op is Op.MUL) or (isinstance(node, Ternary) and node.op is Op.MAD)
    *others, by = node.children
    if is_product and others[-1] is counter and others.count(counter) == 1 and isinstance(by, Imm) and by.type is s32:
        return by.bits
    return 1


class _Rescaler(Substituter):
    def __init__(self, scales: dict[Any, int]) -> None:
        super().__init__()
        self.scales = scales
        self.new = {counter: counter.twin() for counter in scales}
        for counter, new in self.new.items():
            self.replace(counter, new)

    def visit_binary(self, node: Any) -> Any:
        counter = node.children[-2]
        if counter not in self.scales:
            return self.generic_visit(node)
        by, new = node.children[-1].bits // self.scales[counter], self.new[counter]
        if isinstance(node, Binary):
            return new if by == 1 else new * by
        start = self.mutate(node.a)
        return start + new if by == 1 else Ternary(Op.MAD, start, new, Imm(by))

    visit_ternary = visit_binary

    def visit_for(self, loop: Any) -> Any:
        if loop.var not in self.scales:
            return self.generic_visit(loop)
        init, bound, step = (operand.bits * self.scales[loop.var] for operand in loop.exprs)
        return attrs.evolve(
            loop, var=self.new[loop.var], init=init, bound=bound, step=step, body=self.mutate(loop.body)
        )


@define_pass("rescale-counters", keeps_cost=False)
def rescale_counters(kernel: Kernel, context: Context) -> Kernel:
    """Count in larger steps where a counter is only ever multiplied."""
    return rescaled(kernel, context)


def rescaled(kernel: Kernel, context: Context) -> Kernel:
    stmts = list(statements(kernel))
    loops: dict[Expr, Any] = {
        s.var: s for s in stmts if isinstance(s, For) and s.var.type is s32 and all(isinstance(e, Imm) for e in s.exprs)
    }
    bits = 0
    for counter in loops:
        bits |= counter.summary
    roots = [expr for stmt in stmts for expr in stmt.exprs if expr.summary & bits] if loops else []
    common: dict[Expr, int] = defaultdict(int, {root: 1 for root in roots if isinstance(root, Var)})
    saves: dict[Expr, list[int]] = defaultdict(list)
    for node in postorder(roots):
        for child in node.children:
            if child in loops:
                common[child] = gcd(common[child], _factor(node, child))
                saves[child] += [_factor(node, child)] * isinstance(node, Binary)
    scales = {}
    for counter, loop in loops.items():
        init, bound, step = (operand.bits for operand in loop.exprs)
        scale = common[counter]
        if scale > 1 and scale in saves[counter] and (abs(init) + abs(bound) + abs(step)) * scale <= s32.hi:
            scales[counter] = scale
            context.remark(
                "rescale the counter",
                loop.var.name,
                reason=f"it now counts in steps of {step * scale}",
                loc=loop.loc,
            )
    return _Rescaler(scales).mutate(kernel) if scales else kernel
