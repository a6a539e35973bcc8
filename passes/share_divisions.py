"""share-divisions: takes a remainder from the quotient, where a kernel computes both.

    use(x / 7, x % 7)       use(x / 7, x + x / 7 * -7)

The quotient is then one node with two uses, which cse or the placing of lets computes once. A divisor that is a
power of two is left alone, since its remainder takes one instruction anyway.
"""

from __future__ import annotations

from jitir.analysis.outline import Outline
from jitir.ir.expr import Binary, Imm, binary, cast
from jitir.ir.kernel import Kernel
from jitir.ir.make import mad
from jitir.ir.ops import Op
from jitir.ir.walk import Substituter
from jitir.machine.costs import is_short
from jitir.passes.base import Context, define_pass
from jitir.values.intervals import is_power_of_two


@define_pass("share-divisions", keeps_cost=False)
def share_divisions(kernel: Kernel, context: Context) -> Kernel:
    """Compute a remainder from the quotient of the same operands. Run cse after it."""
    return with_divisions_shared(context.measure(kernel).outline)


def with_divisions_shared(outline: Outline) -> Kernel:
    nodes = outline.nodes()
    used, rewriter, can_fuse = set(nodes), Substituter(), "mad" not in outline.kernel.target.lacks
    for node in nodes:
        if not isinstance(node, Binary) or node.op is not Op.MOD or not isinstance(divisor := node.b, Imm):
            continue
        quotient = binary(Op.DIV, node.a, divisor)
        is_dear = divisor.bits > 0 and not is_power_of_two(divisor.bits) and node.type.bits == 32
        if quotient in used and is_dear and outline.ranges.of(node.a).lo >= 0 and not outline.data.is_data(node):
            x, whole, by = rewriter.mutate(node.a), rewriter.mutate(quotient), -divisor.bits
            rewriter.replace(node, cast(node.type, mad(x, whole, by) if can_fuse and is_short(by) else x + whole * by))
    return rewriter.mutate(outline.kernel)
