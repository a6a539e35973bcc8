"""lower-sends."""

from __future__ import annotations

from jitir.ir.expr import Cast, Header, Space, buffer_of, cast
from jitir.ir.headers import with_stored_header
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.stmt import Send, Seq, Stmt
from jitir.ir.types import ptr, u32, u64
from jitir.ir.visitor import Mutator
from jitir.passes.base import Context, define_pass


class _Lowerer(Mutator):
    shares_answers = True

    def visit_send(self, send: Send) -> Stmt:
        if send.address.type is ptr or send.message.type is None:
            return send
        lanes, memory = send.message.slots, buffer_of(send.memory)
        if memory.space is Space.GLOBAL:
            addresses = broadcast(Cast(u64, memory), lanes) + send.address
        else:
            addresses = cast(u32.x(lanes), send.address)
        return Seq(with_stored_header(send, Header(f"h_{memory.name}", [addresses])))


@define_pass("lower-sends", keeps_budget=False, keeps_cost=False)
def lower_sends(kernel: Kernel, context: Context) -> Kernel:
    """Give each of jitir's own sends a header, with a store of its addresses, in place of offsets."""
    lowered = _Lowerer().mutate(kernel)
    if lowered is not kernel and (peak := context.measure(lowered).peak) > kernel.target.budget:
        reason = f"with its headers it needs {peak} B, and the budget is {kernel.target.budget} B"
        context.remark("fit", kernel.name, False, reason=reason)
    return lowered
