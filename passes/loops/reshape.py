"""split-loop, peel-loop and unroll-loop. They keep the order of all statements, so no dependence forbids them.

    before         for i in 0..n { f(i) }
    split by 4     for i_outer in 0..n step 4 { for i in i_outer..min(i_outer + 4, n) { f(i) } }
    peeled         if (0 < n) { f(0) }  for i in 1..n { f(i) }
    unrolled by 2  for i in 0..n / 2 * 2 step 2 { f(i)  f(i + 1) }  for i in n / 2 * 2..n { f(i) }

They refuse a counter that has no room even in 64 bits, and to copy an alloc of SLM.
"""

from __future__ import annotations

from jitir.ir.make import minimum
from jitir.ir.stmt import Seq, Stmt
from jitir.ir.types import s32
from jitir.passes.loops.counting import Counting, require_copyable
from jitir.passes.loops.request import Request, directed, require_count
from jitir.passes.unrolling import constant_trips, repeated

MOST_COPIES = 1024


@directed("split-loop", tile=int)
def split_loop(request: Request, tile: int = 4) -> list[Stmt]:
    """Split a loop into one over tiles of `tile` trips, and one within a tile."""
    require_count("tile", tile, 1, s32.hi)
    counting, trips = Counting(request.outline, request.loop, tile), request.outline.ranges.trips(request.loop)
    outer = counting.header(counting.init, counting.bound, counting.steps(tile), "_outer")
    end = counting.after(outer.var, tile)
    is_even = trips.lo % tile == trips.step % tile == 0
    inner = counting.loop(outer.var, end if is_even else minimum(end, counting.bound))
    request.stays_parallel = not counting.lets
    return [*counting.lets, outer.with_blocks([Seq(inner)])]


@directed("peel-loop", first=int, last=int)
def peel_loop(request: Request, first: int | None = None, last: int = 0) -> list[Stmt]:
    """Take the `first` and the `last` trips out of a loop. By default it takes the first one."""
    first = int(not last) if first is None else first
    require_count("first", first, 0, MOST_COPIES)
    require_count("last", last, 0, MOST_COPIES)
    if not first + last:
        return [request.loop]
    require_copyable(request.loop)
    counting = Counting(request.outline, request.loop, first + last + 1)
    start, stmts = counting.after(counting.init, first), list[Stmt]()
    for trip in range(first):
        counter = counting.after(counting.init, trip)
        stmts += counting.guarded(counter < counting.bound, [counting.trip(counter)])
    stmts += counting.loop(start, counting.after(counting.bound, -last))
    end = counting.end_of_rounds(1) if last else counting.bound
    for trip in range(-last, 0):
        counter = counting.after(end, trip)
        stmts += counting.guarded(counter >= start, [counting.trip(counter)])
    return [*counting.lets, *stmts]


@directed("unroll-loop", factor=int)
def unroll_loop(request: Request, factor: int = 2) -> list[Stmt]:
    """Unroll a loop by `factor`. The trips that are left over follow it."""
    require_count("factor", factor, 1, MOST_COPIES)
    loop = request.loop
    if factor == 1:
        return [loop]
    require_copyable(loop)
    if trips := constant_trips(loop):
        return repeated(loop, trips, min(factor, trips))
    counting = Counting(request.outline, loop, factor)
    end = counting.end_of_rounds(factor)
    main = counting.header(counting.init, end, counting.steps(factor))
    body = Seq(counting.trip(counting.after(main.var, trip)) for trip in range(factor))
    count = request.outline.ranges.trips(loop)
    is_even = count.lo == count.hi and count.lo % factor == 0
    rounds = [main.with_blocks([body])] if count.hi >= factor else []
    return [*counting.lets, *rounds, *([] if is_even else counting.loop(end, counting.bound))]
