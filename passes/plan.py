"""The default optimiser: every capability of the planner at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from jitir.analysis.cost import takes_code
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Let, Send, Stmt, Store
from jitir.passes.base import Context, Remark, define_pass
from jitir.passes.collector import collector_paused
from jitir.passes.planner.supply import Attempt, Features, attempts
from jitir.passes.planner.unrolling import NO_GROWTH, Unroller
from jitir.passes.unroll import GROWTH, size_limit
from jitir.passes.unswitch import unswitched

_TRIES = 3
_SET_UP, _SET_UP_SHARE = 16, 0.2  # The statements that a kernel typically spends before its first loop.
_EVERYTHING = Features(fuse=True, masks=True, reuse=True, carry=True)


@define_pass("plan", options={"growth": float})
@collector_paused()
def plan(kernel: Kernel, context: Context, growth: float = GROWTH) -> Kernel:
    """Unroll, fold, share, hoist and strength-reduce in one plan under the budget."""
    before = context.measure(kernel)
    return context.keep_if_better(before, _attempts(before, context, size_limit(before, growth)))


def _attempts(before: Measured, context: Context, max_size: float) -> Iterator[Attempt]:
    """The unroller can only estimate the size of the result, so it tries again if that is too large.
    Without unrolling there is no limit: a let only gives a line to work that the input did inside another."""
    moved = context.draft()
    start = unswitched(before.outline, moved)
    outline = before.outline if start is before.kernel else Outline(start)
    unroller = Unroller(outline, partial(_planned_size, outline), context)

    def explained(found: Iterable[Attempt], lacking: str = NO_GROWTH) -> Iterator[Attempt]:
        for result, draft in found:
            draft.remarks[:0] = moved.remarks
            unroller.explain(draft, lacking)
            yield result, draft

    allowance, lacking = max_size - min(_SET_UP, max_size * _SET_UP_SHARE), NO_GROWTH
    for _ in range(_TRIES):
        if not unroller.choose(allowance):
            break
        found = list(attempts(Outline(unroller.unrolled(), outline), before.limit, _EVERYTHING, context, max_size))
        allowed = [
            (result, draft) for result, draft in found if result.size <= max_size and result.peak <= before.limit
        ]
        if not allowed:
            allowance = unroller.size() * min(max_size / min(result.size for result, _ in found), 0.98)
            continue
        refused = min(sum(remark.saves for remark in draft.remarks if _lacked_room(remark)) for _, draft in allowed)
        yield from explained(allowed)
        if refused <= unroller.saves():
            return
        lacking = "its copies would crowd better values out of the registers"
        break
    unroller.choose(0)
    yield from explained(attempts(outline, before.limit, _EVERYTHING, context), lacking)


def _lacked_room(remark: Remark) -> bool:
    return not remark.done and remark.value is not None


def _planned_size(outline: Outline, stmt: Stmt) -> float:
    """The statements that this one is likely to become: a send brings the stores and lets that serve it."""
    if isinstance(stmt, Send):
        stores = 1.3 if stmt.message.is_2d else 0.7 if stmt.message.is_block else 1 + (stmt.message.slots > 8)
        return 1 + stores * (stmt.header is not None) + 0.3 * (stmt.mask is not None)
    if isinstance(stmt, Let):
        return outline.data.is_data(stmt.value)
    return takes_code(stmt) and not (isinstance(stmt, Store) and not outline.data.holds_data(stmt.buffer))
