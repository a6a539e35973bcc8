"""interchange-loops and fuse-loops. Each refuses if it would swap two statements that depend on each other.

for i { for j { f(i, j) } }            for j { for i { f(i, j) } }
for i { f(i) }  for j { g(j) }         for i { f(i)  g(i) }
"""

from __future__ import annotations

import attrs

from jitir.analysis.dependences import EARLIER, LATER
from jitir.analysis.outline import Outline, Place
from jitir.analysis.tiling import parallel_loop, without_pure_lets
from jitir.ir.expr import LOADS, Expr, Var, cast
from jitir.ir.stmt import Alloc, For, If, Let, Stmt, StmtGroup
from jitir.ir.walk import free_vars, substitute
from jitir.passes.declining import Declined
from jitir.passes.loops.request import Request, directed


@directed("interchange-loops", "results")
def interchange_loops(request: Request) -> list[Stmt]:
    """Swap a loop with the one loop inside it."""
    outer, ranges = request.loop, request.outline.ranges
    lets, place = _inner_loop(request.place)
    inner = place.stmt
    assert isinstance(inner, For)
    varying: set[Expr] = {outer.var}
    for let in lets:
        if not varying.isdisjoint(free_vars(let)):
            varying.add(let.var)
    if any(operand.summary & LOADS or not varying.isdisjoint(free_vars(operand)) for operand in inner.exprs):
        raise Declined(f"the bounds of {inner.var.name} depend on {outer.var.name} or on memory")
    request.forbid([place], [place], LATER, EARLIER)

    # The outer loop's operands are evaluated once, before its body can change what they read.
    pinned = [Let(Var(outer.var.name + "_bound", e.type), e, **outer.origin) for e in outer.exprs if e.summary & LOADS]
    operands = [next((let.var for let in pinned if let.value is e), e) for e in outer.exprs]
    body = [*(let for let in lets if let.var in varying), inner.body]
    moved: Stmt = attrs.evolve(outer.with_exprs(operands), body=body)
    if (group := request.place.block.owner) and parallel_loop(group.stmt) is outer:
        moved = StmtGroup("parallel", moved, **group.stmt.origin)
        request.stays_parallel = place.block.owner is not request.place and not pinned
    fixed = [let for let in lets if let.var not in varying]
    stmts: list[Stmt] = [*fixed, inner.with_blocks([moved])]
    step, bound = (ranges.as_type(operand, inner.var.type) for operand in (inner.step, inner.bound))
    may_fail = any(ranges.may_fail(operand) for stmt in (*fixed, inner) for operand in stmt.exprs)
    if not ranges.trips(outer).lo and (may_fail or step.lo < 1 or bound.hi - 1 + step.hi > inner.var.type.hi):
        first, last = (cast(outer.var.type, operand) for operand in operands[:2])
        stmts, request.stays_parallel = [If(first < last, stmts, **outer.origin)], False
    return [*pinned, *stmts]


def _inner_loop(place: Place) -> tuple[list[Let], Place]:
    """The lets before the one loop in a loop's body, which may be marked as parallel, and that loop."""
    places = place.blocks[0].places
    others = without_pure_lets([each.stmt for each in places])
    if len(others) != 1 or not (isinstance(others[0], For) or parallel_loop(others[0])):
        raise Declined("its body must be one for loop, with at most some lets that read no memory")
    found = next(each for each in places if each.stmt is others[0])
    lets = [each.stmt for each in places if each.at < found.at and isinstance(each.stmt, Let)]
    more, found = ([], found) if isinstance(found.stmt, For) else _inner_loop(found)
    return lets + more, found


@directed("fuse-loops", "results", takes_every=False)
def fuse_loops(request: Request) -> list[Stmt]:
    """Fuse a loop with the next one, which must have the same bounds and step."""
    first, later = request.loop, [place for place in request.place.block.places if place.at > request.place.at]
    place = next((p for p in later if without_pure_lets([p.stmt]) and not isinstance(p.stmt, Alloc)), None)
    if place is None or not isinstance(second := place.stmt, For):
        raise Declined("no for loop follows it, with only allocs and lets that read no memory between")
    type_, equal = first.var.type, request.dependences.resolver.equal
    pairs = zip(first.exprs, second.exprs)
    if second.var.type is not type_ or not all(equal(cast(type_, a), cast(type_, b)) for a, b in pairs):
        raise Declined(f"the next loop, {second.var.name}, may have other bounds, another step or another type")
    request.forbid([request.place], [place], only="order")  # These hold between any two trips.
    between = [each for each in later if each.at < place.at]
    request.others = {each: [] for each in (*between, place)}
    tags = dict.fromkeys(first.tags + second.tags)
    fused = attrs.evolve(first, body=[first.body, substitute(second.body, {second.var: first.var})], tags=tags)
    stmts = [*(each.stmt for each in between), fused]

    # In the fused loop, what the second body does now comes before later trips of the first.
    outline = Outline(request.result(stmts))
    trial = Request(outline, next(each for each in outline.places if each.stmt is fused))
    body, count = trial.place.blocks[0].places, len(first.body.stmts)
    trial.forbid(body[count:], body[:count], LATER)
    return stmts
