"""lower-sends."""

from __future__ import annotations

import attrs

from jitir.ir.expr import Buffer, Cast, Space, buffer_of, cast
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.message import SMALLEST_HEADER
from jitir.ir.stmt import Alloc, Send, Seq, Stmt, Store
from jitir.ir.types import u32, u64
from jitir.ir.visitor import Mutator
from jitir.passes.base import Context, define_pass


class _Lowerer(Mutator):
    shares_answers = True

    def visit_send(self, send: Send) -> Stmt:
        if send.header is not None or send.message.type is None:
            return send
        lanes, memory = send.message.slots, buffer_of(send.memory)
        if memory.space is Space.GLOBAL:
            addresses = broadcast(Cast(u64, memory), lanes) + send.address
        else:
            addresses = cast(u32.x(lanes), send.address)
        header = Buffer(f"h_{memory.name}", max(send.header_type.size, SMALLEST_HEADER))
        store = Store(header, 0, addresses, loc=send.loc)
        return Seq([Alloc(header, loc=send.loc), store, attrs.evolve(send, address=header)])


@define_pass("lower-sends", keeps_budget=False, keeps_cost=False)
def lower_sends(kernel: Kernel, context: Context) -> Kernel:
    """Give each of jitir's own sends a header, with a store of its addresses, in place of offsets."""
    lowered = _Lowerer().mutate(kernel)
    if lowered is not kernel and (peak := context.measure(lowered).peak) > kernel.target.budget:
        reason = f"with its headers it needs {peak} B, and the budget is {kernel.target.budget} B"
        context.remark("fit", kernel.name, False, reason=reason)
    return lowered
