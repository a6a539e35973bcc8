"""shorten-scopes: moves lets and allocs so that each holds its registers for as short a time as it can.

    a = n * 2          a = n * 2
    b = n * 3          f(a)
    f(a)               b = n * 3
    g(b)               g(b)

Each goes down to its first use, and into the group or branch that holds all of its uses. An alloc also enters a loop
if no trip reads what an earlier one wrote. Scopes close last in, first out, so one that opens inside another and
outlives it would hold that one open: it opens before the other instead, where that gives the lower peak.

A let that loads, or may fail, stays where it is. If the kernel is still over its budget, a let that only the next
statement uses is merged into it. The pass declines if the peak would not fall.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from jitir.analysis.liveness import live_ranges
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Block, Outline, Place, common_block
from jitir.analysis.registers import Scope, last_uses
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.expr import LOADS, Expr, Shuffle, Symbol
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, If, Let, Seq, Stmt, StmtGroup, Store
from jitir.ir.walk import let_value
from jitir.limits import SHALLOW
from jitir.passes.base import Context, define_pass, legal


@define_pass("shorten-scopes")
def shorten_scopes(kernel: Kernel, context: Context) -> Kernel:
    """Move lets and allocs to where they hold their registers for the shortest time."""
    return context.accept(shortened(context.measure(kernel), context), context.draft())


def shortened(before: Measured, context: Context | None = None) -> Measured:
    """The form with the lowest peak, or `before` if none is lower."""
    sunk = Measured(_sunk(before), before.outline)
    forms = [before, sunk]
    if before.kernel.target.register_model == "scopes":
        forms.append(Measured(_nested(sunk), before.outline))
        if min(form.peak for form in forms) > before.kernel.target.budget:
            merged = Measured(_Merger(sunk.outline).run(), before.outline)
            forms.append(Measured(_nested(merged), before.outline))
    for form in sorted(forms, key=lambda form: form.peak):
        if form is before:
            break
        if (form := legal(form)).peak < before.peak and round(form.overhead - before.overhead, 6) <= 0:
            if context:
                context.remark("shorten scopes in", before.kernel.name, holds=form.peak - before.peak)
            return form
    return before


def _can_move(scope: Scope, outline: Outline) -> bool:
    stmt = scope.place.stmt
    if isinstance(stmt, Let):
        return not stmt.value.summary & LOADS and not outline.ranges.may_fail(stmt.value)
    return scope.size > 0


def _moved(outline: Outline, arrivals: dict[Place, list[Place]]) -> Kernel:
    """Before each statement come those that arrive there, and before each of them its own arrivals."""
    leaving = {place for places in arrivals.values() for place in places}

    def in_order(block: Block) -> Iterator[Stmt]:
        pending = [(place, False) for place in reversed(block.places) if place not in leaving]
        while pending:
            place, is_due = pending.pop()
            if not is_due:
                pending += [(place, True), *((each, False) for each in reversed(arrivals.get(place, ())))]
            elif place.blocks:
                yield place.stmt.with_blocks([Seq(list(in_order(inner))) for inner in place.blocks])
            else:
                yield place.stmt

    return outline.kernel.with_body(Seq(list(in_order(outline.root)))) if leaving else outline.kernel


def _sunk(given: Measured) -> Kernel:
    """Walks back, so that a let has found its place by the time that its operands look for their first use."""
    outline, arrivals = given.outline, defaultdict[Place, list[Place]](list)
    scope_at = {scope.place: scope for scope in given.scopes}
    live = live_ranges(outline, [scope for scope in given.scopes if isinstance(scope.place.stmt, Alloc)])
    spans: dict[Expr, tuple[Place, Place]] = {}  # The first and the last use of each node, after the moves.

    def use(exprs: Iterable[Expr], at: Place) -> None:
        pending = list(exprs)
        for node in pending:
            first, last = spans.get(node, (None, None))
            if not first or not last or not first.at <= at.at <= last.at:
                spans[node] = (
                    at if not first or at.at < first.at else first,
                    at if not last or at.at > last.at else last,
                )
                pending += node.children

    for place in reversed(outline.places):
        scope, new = scope_at.get(place), place
        if scope and scope.symbol in spans and _can_move(scope, outline):
            first, last = spans[scope.symbol]
            new = first.within(_deepest(place.block, common_block(first, last), live.get(scope)))
            arrivals[new].insert(0, place)
        use(place.exprs, new)
    return _moved(outline, arrivals)


def _deepest(home: Block, around_uses: Block, live: list[range] | None) -> Block:
    """The innermost block on the way that a scope may enter. `live` is given for a buffer."""
    best = block = around_uses
    while block is not home and (owner := block.owner):
        is_fresh = block.is_loop and live is not None and not any(owner.at in run for run in live)
        block = owner.block
        if not is_fresh and not isinstance(owner.stmt, If | StmtGroup):
            best = block
    return best


def _nested(given: Measured) -> Kernel:
    """Walks back through each block with the later scopes that are outermost so far, nearest last."""
    import numpy as np  # Here, so that listing the passes does not load it.

    outline, arrivals, lifted_to = given.outline, defaultdict[Place, list[Place]](list), dict[Place, Place]()
    held = np.zeros(len(outline.places), np.int64)
    for scope in given.scopes:
        held[scope.place.at : scope.needed + 1] += scope.size
    blocks = defaultdict[Block, list[tuple[int, int, list[Scope]]]](list)  # Scopes that open together, and their span.
    for scope in reversed(given.scopes):
        later, start, end = blocks[scope.place.block], scope.place.at, scope.needed
        while later and later[-1][1] <= end:
            later.pop()
        group = [scope]
        if later and later[-1][0] <= end:
            their_start, their_end, theirs = later.pop()
            lifted = [each for each in theirs if each.needed > end]
            lifted = theirs[: theirs.index(lifted[-1]) + 1] if lifted else []
            size = sum(each.size for each in lifted)
            if_lifted, if_held = held[start:their_start].max() + size, held[end + 1 : their_end + 1].max() + scope.size
            if lifted and if_lifted < if_held and _can_open_at(start, lifted, outline):
                held[start:their_start] += size
                for each in lifted:
                    lifted_to.pop(each.place, None)  # A second move replaces the first, and its place in the order.
                    lifted_to[each.place] = scope.place
                group = [*lifted, scope]
            else:
                held[end + 1 : their_end + 1] += scope.size
            end = their_end
        later.append((start, end, group))
    for place, before in lifted_to.items():
        arrivals[before].append(place)
    return _moved(outline, arrivals)


def _can_open_at(start: int, scopes: list[Scope], outline: Outline) -> bool:
    return all(
        _can_move(scope, outline) and all(outline.definitions.of(expr) < start for expr in scope.place.exprs)
        for scope in scopes
    )


class _Merger(ScopedMutator):
    """Puts a value in place of its variable, if that occurs once and in the very next statement."""

    shares_answers = True

    def __init__(self, outline: Outline) -> None:
        super().__init__(outline)
        self._last_uses = last_uses(outline)

    def visit_let(self, let: Let) -> Stmt:
        new, user = self.generic_visit(let), self._last_uses.get(let.var)
        assert isinstance(new, Let)
        is_next = user and user.at == self.place.at + 1 and isinstance(user.stmt, Let | Store)
        if user and is_next and new.value.depth < SHALLOW and _is_plain_operand(let.var, user.exprs):
            self.replace(let.var, let_value(new))
            return Seq()
        return new


def _is_plain_operand(symbol: Symbol, exprs: tuple[Expr, ...]) -> bool:
    """Whether it is evaluated just once, and its lanes are not picked apart."""
    counts = Counter(exprs)
    for node in reversed(postorder(exprs)):
        for child in node.children:
            counts[child] += counts[node] * (2 if isinstance(node, Shuffle) and child.type.lanes > 1 else 1)
    return counts[symbol] == 1
