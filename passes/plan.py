"""plan, the core of the optimiser, and the two passes that run a part of it. Each is a sequence of other passes:

    unswitch, partition-loops, unroll, raise-headers, if-convert, shape-masks, lower-headers, rescale-counters,
    placing lets, branch-on-masks

A single stage may make a kernel dearer, so only the end result is measured. The stages share one algebra, so
that each finds the sums of the one before already worked out. In front of an optimising compiler, plan runs
for_compilers.py in their place.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from math import inf

from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.collector import collector_paused
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Let, Send, Stmt, Store
from jitir.machine.costs import takes_code
from jitir.passes.base import Attempt, Context, define_pass, legal
from jitir.passes.branch_on_masks import branch_on_masks, branched
from jitir.passes.for_compilers import for_compiler
from jitir.passes.headers.lowering import HeaderPlan, lowered_with_lets
from jitir.passes.headers.raising import raise_headers, raised
from jitir.passes.hoist_masks import MaskShaper, on_off_or_auto, shape_masks
from jitir.passes.if_convert import if_convert, if_converted
from jitir.passes.loops.partitioning import partition_loops, partitioned
from jitir.passes.place_lets import Placement
from jitir.passes.unroll import GROWTH, size_limit, unroll
from jitir.passes.unrolling import NO_GROWTH, Unroller
from jitir.passes.unswitch import unswitch, unswitched

_TRIES = 3
_NEARLY = 0.9  # Of the limit on growth.


@define_pass("plan", options={"growth": float, "partition": on_off_or_auto})
@collector_paused()
def plan(kernel: Kernel, context: Context, growth: float = GROWTH, partition: bool | None = None) -> Kernel:
    """Partition, unroll, fold, share, hoist and strength-reduce in one plan under the budget."""
    before = context.measure(kernel)
    if kernel.target.compiler:
        return for_compiler(before, context, size_limit(before, growth), partition)
    return context.keep_if_better(
        before, attempts_within(before, before.limit, context, size_limit(before, growth), partition)
    )


@define_pass("optimize-headers")
@collector_paused()
def optimize_headers(kernel: Kernel, context: Context) -> Kernel:
    """Keep and share headers between sends, and store only the fields that change."""
    return _headers_only(context.measure(kernel), context, reuse=True, carry=False)


@define_pass("strength-reduce")
@collector_paused()
def strength_reduce(kernel: Kernel, context: Context) -> Kernel:
    """Step addresses in place through whole loop nests, and rescale loop counters."""
    return _headers_only(context.measure(kernel), context, reuse=False, carry=True)


def _headers_only(before: Measured, context: Context, reuse: bool, carry: bool) -> Kernel:
    draft = context.draft()
    kernel, algebra = raised(before.outline, draft, unpack=False)
    headers = HeaderPlan(before.outline.rewritten(draft.stage(raise_headers.name, kernel)), algebra, reuse, carry)
    found = lowered_with_lets(headers, before.limit, draft)
    return context.keep_if_better(before, [(placed.result, each) for placed, each in found])


def _attempts(outline: Outline, limit: int, draft: Context, max_size: float = inf) -> list[tuple[Placement, Context]]:
    kernel, algebra = raised(outline, draft, fuse=True)
    outline = outline.rewritten(draft.stage(raise_headers.name, kernel))
    outline = outline.rewritten(draft.stage(if_convert.name, if_converted(outline, algebra)))
    outline = outline.rewritten(draft.stage(shape_masks.name, MaskShaper(outline, algebra).run()))
    return list(lowered_with_lets(HeaderPlan(outline, algebra), limit, draft, max_size))


def attempts_within(
    before: Measured, limit: int, context: Context, max_size: float, partition: bool | None
) -> Iterator[Attempt]:
    """Partitioning and unrolling share the limit on growth, so a kernel is planned with and without the former."""
    # oneDNN's masks are cheap once they are hoisted, so there the room for growth is better spent on unrolling.
    partition = not before.kernel.target.onednn if partition is None else partition
    moved = context.draft()
    start = moved.stage(unswitch.name, unswitched(before.outline, moved))
    whole, split = before if start is before.kernel else Measured(start), context.draft(moved)
    parts = partitioned(whole, split, max_size) if partition else whole
    starts = [(whole, split)] if parts is whole else [(parts, split), (whole, moved)]
    if parts is not whole:
        split.stage(partition_loops.name, parts.kernel)
    for source, earlier in starts:
        plans = partial(_unrolled_attempts, source.outline, context=context, moved=earlier, max_size=max_size)
        found = _with_branches(plans(limit), max_size)
        yield from found
        cheapest = min((result for result, _ in found), key=lambda result: result.overhead)
        if (excess := cheapest.excess(limit)) and not found[0][0].excess(limit):  # Headers left the branches no room.
            yield from _with_branches(plans(limit - excess), max_size)


def _with_branches(attempts: Iterable[Attempt], max_size: float) -> list[Attempt]:
    """Each attempt, and then its form with branches on masks, if it has one."""
    found = []
    for result, draft in attempts:
        found.append((result, draft))
        guarded = branched(result, max_size, last := draft.draft(draft))
        if guarded is not result and _has_room(guarded, max_size):
            last.stage(branch_on_masks.name, guarded.kernel)
            found.append((guarded, last))
    return found


def _unrolled_attempts(
    outline: Outline, limit: int, context: Context, moved: Context, max_size: float
) -> Iterator[Attempt]:
    """The unroller can only estimate the size of the result, so it tries again if that is too large.

    The size limit applies only to unrolling. A new let adds a statement, but no instruction.
    """
    unroller = Unroller(outline, partial(_planned_size, outline), context)
    allowance, lacking = max_size, NO_GROWTH
    for _ in range(_TRIES):
        if not unroller.choose(allowance):
            break
        draft = context.draft(moved)
        unroller.explain(draft)
        unrolled = Outline(draft.stage(unroll.name, unroller.unrolled()), outline)
        found = _attempts(unrolled, limit, draft, max_size)
        fitting = [(p, each) for p, each in found if _has_room(p.result, max_size) and not p.result.excess(limit)]
        if not fitting:
            allowance = unroller.size() * min(max_size / min(placed.result.size for placed, _ in found), 0.98)
            continue
        yield from ((placed.result, each) for placed, each in fitting)
        if min(placed.forgone for placed, _ in fitting) <= unroller.saves():
            return
        lacking = "its copies would crowd better values out of the registers"
        break
    draft = context.draft(moved)
    unroller.choose(0)
    unroller.explain(draft, lacking)
    yield from ((placed.result, each) for placed, each in _attempts(outline, limit, draft))


def _has_room(result: Measured, max_size: float) -> bool:
    """Legalising may add a few statements."""
    return result.size <= max_size and (result.size <= _NEARLY * max_size or legal(result).size <= max_size)


def _planned_size(outline: Outline, stmt: Stmt) -> float:
    """The statements that this one is likely to become: a send brings the stores and lets that serve it."""
    if isinstance(stmt, Send):
        stores = 1.3 if stmt.message.is_2d else 0.7 if stmt.message.is_block else 1 + (stmt.message.slots > 8)
        return 1 + stores * (stmt.header is not None) + 0.3 * (stmt.mask is not None)
    if isinstance(stmt, Let):
        return outline.data.is_data(stmt.value)
    return takes_code(stmt) and not (isinstance(stmt, Store) and not outline.data.holds_data(stmt.buffer))
