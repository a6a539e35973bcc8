"""One run of the planner over a kernel: lift it, choose slots, write it, and bind its values."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

import attrs

from jitir.algebra.polynomials import Sum
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.ir.expr import Expr
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Let, Seq
from jitir.passes.base import Context
from jitir.passes.collector import collector_paused
from jitir.passes.planner.binder import Binder, Policy
from jitir.passes.planner.counters import rescale_counters
from jitir.passes.planner.emit import Emitter
from jitir.passes.planner.header_writer import HeaderWriter
from jitir.passes.planner.lift import Lifted
from jitir.passes.planner.masks import MaskShaper
from jitir.passes.planner.slot_planner import SlotPlanner
from jitir.passes.planner.steps import Step, all_steps
from jitir.text.names import FreshNames

Attempt = tuple[Measured, Context]
_ATTEMPTS = 4
_A_LITTLE = 1.05


@attrs.frozen
class Features:
    """What the planner may do besides folding, sharing and hoisting."""

    fuse: bool = False  # Use mad and add3.
    masks: bool = False  # Pack masks and share their pieces.
    reuse: bool = False  # Keep and share headers.
    carry: bool = False  # Update addresses in place from trip to trip, and rescale counters.


@collector_paused()
def planned(kernel: Kernel, context: Context, features: Features) -> Kernel:
    before = context.measure(kernel)
    return context.keep_if_better(before, attempts(before.outline, before.limit, features, context))


def attempts(
    outline: Outline, limit: int, features: Features, context: Context, max_size: float = inf
) -> Iterator[Attempt]:
    """Slots and lets compete for the same bytes. Slots choose first; while lets are then refused, the next
    attempt leaves them more room. So it does if the code is a little too large, since a slot takes stores to set up."""
    kernel, headers = outline.kernel, features.reuse or features.carry
    lifted = Lifted(outline, headers=headers, fuse=features.fuse, unpack=features.masks)
    canon, steps = lifted.canon, list(all_steps(lifted.steps))
    shaper = MaskShaper(canon) if features.masks else None
    if shaper:
        shaper.note(steps)
    sends = [step for step in steps if step.header]
    symbols = [place.stmt.binds for place in outline.places] + [param.symbol for param in kernel.params]
    taken = [symbol.name for symbol in symbols if symbol is not None and symbol not in lifted.dissolved]
    planner = SlotPlanner(lifted, sends, limit, features.reuse, features.carry) if sends else None
    reserve = 0
    for _ in range(_ATTEMPTS):
        draft = context.draft()
        for buffer in lifted.left_alone:
            draft.remark("replan", buffer.name, False, reason="its contents cannot be followed")
        slots = planner.slots(reserve, draft) if planner else []
        writer = HeaderWriter(canon, slots, FreshNames(taken), features.carry)
        written = kernel.with_body(Seq(Emitter(canon, shaper, writer).block(lifted.steps)))
        written = rescale_counters(written, draft) if features.carry else written
        policy = Policy(names=_names(lifted, steps), floating=writer.buffers, clears=writer.clears)
        binder = Binder(Outline(written, outline), draft, policy)
        result = binder.bind(limit)
        yield result, draft
        short = binder.overflow
        if not short and max_size < result.size < max_size * _A_LITTLE:
            short = max(limit - reserve - result.peak, 0) + kernel.target.grf_bytes
        if not slots or not short:
            return
        reserve += short


def _names(lifted: Lifted, steps: list[Step]) -> dict[Expr, str]:
    """The input's names for the values that the output still computes."""
    names: dict[Expr, str] = {}
    for step in steps:
        if step.seen_through and isinstance(step.stmt, Let) and isinstance(value := step.values[0], Sum):
            for expr in lifted.canon.writer.forms(value, step.stmt.var.type):
                names.setdefault(expr, step.stmt.var.name)
    return names
