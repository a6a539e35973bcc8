"""Decides which nodes of a kernel's expressions get a let, and where, under the budget.

    for i {                          t = n * 4
      use(n * 4 + i, n * 4 - i)      for i {
    }                                  use(t + i, t - i)
                                     }

A node that is evaluated more often than it changes is bound in the cheapest block that reaches all of its uses.
That one rule is both sharing and hoisting. If the lets do not all fit, the budget picks among them, and the
operands of those that it refuses get their turn. A refused node is recomputed where it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from jitir.analysis.measure import Measured
from jitir.analysis.nesting import AllocNesting
from jitir.analysis.outline import Block, Outline, Place
from jitir.analysis.registers import pressure, value_bytes
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.expr import Binary, Cast, Expr, Shuffle, Var, cast
from jitir.ir.make import broadcast
from jitir.ir.order import postorder
from jitir.ir.stmt import Let, Stmt, StmtGroup, Store, While
from jitir.ir.types import Type, ptr
from jitir.limits import SHALLOW
from jitir.machine.costs import is_computed
from jitir.passes.base import Context
from jitir.passes.budget import Budget, Candidate
from jitir.passes.value_names import ValueNames

_FREE_ROUNDS = 3  # After these, a refused node's operands may no longer take its place.
_MAX_ROUNDS = 8
_MASK_NODES = 16  # The most that count towards the cost of one mask.
_HUGE = 1e30  # The uses of a shared DAG can outgrow a float.


@attrs.frozen
class Placement:
    """The kernel with its lets. It is over the limit only if refusing them does not help."""

    result: Measured
    wanted: list[Candidate]  # If they did not all fit: every let, with the statements of the input that it spans.
    forgone: float  # What the refused ones would have saved.


def place_lets(
    outline: Outline,
    limit: int,
    context: Context,
    *,
    inlined: Mapping[Expr, Let] | None = None,
    hoist: bool = True,
    leave_groups: bool = False,
    allows: Callable[[Expr], bool] | None = None,
) -> Placement:
    """A value in `inlined` gets that let's name and tags back. Without `hoist`, only those values leave loops.

    With `leave_groups` a value leaves its group even if that saves nothing. `allows` picks the nodes that may be bound.
    """
    chooser = _Chooser(outline, context, inlined or {}, hoist, leave_groups, allows)
    refused: set[Expr] = set()
    allowed: set[Expr] | None = None
    wanted, forgone = list[Candidate](), 0.0
    for round_ in range(_MAX_ROUNDS + 1):
        bindings = chooser.bindings(refused, allowed)
        binder = _Binder(chooser, bindings)
        result = Measured(binder.run(), outline)
        refusals = _refusals(result, binder.lets, limit, context) if result.excess(limit) else []
        if not refusals:
            break
        wanted = wanted or list(binder.lets.values())
        for candidate, reason in refusals:
            candidate.remark(context, False, reason)
            refused.update([candidate.value] if candidate.value is not None else [])
            forgone += candidate.saves
        if round_ >= _FREE_ROUNDS:
            allowed = bindings.keys() - refused if round_ < _MAX_ROUNDS - 1 else set()
    for candidate in binder.lets.values():
        candidate.remark(context, True)
    return Placement(result, wanted, forgone)


def _refusals(
    result: Measured, lets: dict[Expr, Candidate], limit: int, context: Context
) -> list[tuple[Candidate, str]]:
    """Each let is offered with the span that it really has in the result, where scopes must nest."""
    others = pressure((scope for scope in result.scopes if scope.symbol not in lets), len(result.outline.places))
    budget = Budget(result.outline, limit, context, others)
    budget.choose(attrs.evolve(lets[s.symbol], start=s.place.at, end=s.end) for s in result.scopes if s.symbol in lets)
    return budget.refusals()


@attrs.define(eq=False)
class _Uses:
    """It is never changed, so an operand with one use can share that of its parent."""

    runs: float
    first: Place
    last: Place
    copies: float = 0  # Extra instructions if the value comes from a let.
    essential: bool = False  # Its lanes are picked apart, which oneDNN's text allows only for a variable.

    def joined(self, other: _Uses) -> _Uses:
        return _Uses(
            self.runs + other.runs if self.runs < _HUGE > other.runs else _HUGE,
            other.first if other.first.at < self.first.at else self.first,
            other.last if other.last.at > self.last.at else self.last,
            self.copies + other.copies,
            self.essential or other.essential,
        )


@attrs.define(eq=False)
class _Binding:
    candidate: Candidate
    before: Place
    saved_runs: float
    copies: float
    origin: Stmt


class _Chooser:
    """Walks from the roots of all expressions down, since a node that gets a let is evaluated less often."""

    def __init__(
        self,
        outline: Outline,
        context: Context,
        inlined: Mapping[Expr, Let],
        hoist: bool,
        leave_groups: bool,
        allows: Callable[[Expr], bool] | None,
    ) -> None:
        self.outline, self.context, self.costs = outline, context, outline.costs
        self.inlined, self.hoist, self.leave_groups, self.allows = inlined, hoist, leave_groups, allows
        self.roots = [(p, expr) for p in outline.places for expr in p.exprs if expr.depth > 1 + (expr.type is ptr)]
        self.order = postorder([expr for _, expr in self.roots])
        self._nesting, self._names = AllocNesting(outline), ValueNames(outline, inlined)
        self._forbidden: set[str] = set()

    def bindings(self, refused: set[Expr], allowed: set[Expr] | None) -> dict[Expr, _Binding]:
        uses: dict[Expr, _Uses] = {}
        for place, expr in self.roots:
            runs, stmt = place.block.weight, place.stmt
            runs += place.blocks[0].runs if stmt.__class__ is While else 0
            stored = isinstance(stmt, Store) and expr is stmt.value and not self.outline.data.holds_data(stmt.buffer)
            use = _Uses(runs, place, place, runs * self.costs.move(expr.type) if stored else 0)
            uses[expr] = uses[expr].joined(use) if expr in uses else use
        found: dict[Expr, _Binding] = {}
        for node in reversed(self.order):
            if not node.children:
                continue
            use = uses.pop(node)
            if self._might_pay(node, use) and node not in refused and (binding := self._binding(node, use, allowed)):
                found[node] = binding
                use = _Uses(use.runs - binding.saved_runs, binding.before, binding.before)
            elif use.copies or use.essential:
                use = _Uses(use.runs, use.first, use.last)
            for child in node.children:
                if child.children:
                    is_plain = node.__class__ is Binary and child.type.lanes == 1
                    own = use if is_plain else self._as_operand(node, child, use)
                    uses[child] = uses[child].joined(own) if child in uses else own
        return found

    def _as_operand(self, node: Expr, child: Expr, use: _Uses) -> _Uses:
        is_vector = child.type.lanes > 1
        relabels = node.__class__ is Cast and not self.costs.own(node)
        spread = is_vector and node.type.bits == 64 > child.type.bits and child.is_const
        copies = use.runs * (relabels or spread)
        return _Uses(use.runs, use.first, use.last, copies, is_vector and node.__class__ is Shuffle)

    def _might_pay(self, node: Expr, use: _Uses) -> bool:
        """A quick test, which most nodes fail: they are evaluated once, and cannot leave their block."""
        block = use.first.block
        if use.first is not use.last or use.runs > block.runs or use.essential or not node.depth % SHALLOW:
            return True
        may_leave = self.hoist and block.owner is not None and block.owner.at > self.outline.definitions.of(node)
        return may_leave or node in self.inlined or bool(self.context.pins)

    def _binding(self, node: Expr, use: _Uses, allowed: set[Expr] | None) -> _Binding | None:
        context, outline, let = self.context, self.outline, self.inlined.get(node)
        is_allowed = (allowed is None or node in allowed) and (not self.allows or self.allows(node))
        if not (is_allowed or use.essential) or not outline.can_bind(node):
            return None
        if not (blocks := outline.possible_blocks(node, use.first, use.last)):
            return None
        block = self._cheapest(blocks) if self.hoist or let else blocks[0]
        saved_runs = use.runs - block.weight
        copies = use.copies + (self.costs.prices.mask_in_let * use.runs + block.runs if node.type.is_bool else 0)
        saves = saved_runs * self._cost(node) - copies
        if not (saved_runs > 0 < saves or use.essential or self._is_wanted_anyway(node, saved_runs, copies)):
            return None
        last, name = use.last.within(block), self._names.of(node)
        before = self._nesting.opening(use.first.within(block), last, outline.definitions.of(node))
        action, stmt = "share" if block is blocks[0] else "hoist", use.first.stmt
        candidate = Candidate(action, name, saves, value_bytes(node), before.at, last.end, node, stmt.loc)
        candidate.required = use.essential
        if name not in context.forbids:
            return _Binding(candidate, before, saved_runs, copies, let if let and let.tags else stmt)
        if name not in self._forbidden:
            self._forbidden.add(name)
            candidate.remark(context, False, "forbidden")
        return None

    def _is_wanted_anyway(self, node: Expr, saved_runs: float, copies: float) -> bool:
        """A let that saves nothing may break up a deep expression, be one of the input's, or be pinned."""
        is_deep = node.depth % SHALLOW == 0 and not copies and is_computed(node)
        if saved_runs >= 0 and (is_deep or (not self.hoist and node in self.inlined)):
            return True
        return bool(self.context.pins) and self._names.of(node) in self.context.pins

    def _cheapest(self, blocks: list[Block]) -> Block:
        best = inner = blocks[0]
        for block in blocks[1:]:
            leaves = self.leave_groups and best is inner and inner.owner and isinstance(inner.owner.stmt, StmtGroup)
            best, inner = block if leaves or block.runs < best.runs else best, block
        return best

    def _cost(self, node: Any) -> float:
        """What each evaluation costs, with the operands that would not get a let of their own."""
        cost: float = self.costs.own(node)
        if node.__class__ is Cast and not cost and is_computed(node.a):
            return self.costs.own(node.a)
        if not node.type.is_bool:
            return cost
        masks = [node]
        for mask in masks:
            masks += [child for child in mask.children if child.type.is_bool and len(masks) < _MASK_NODES]
        return min(self.costs.expr(node), sum(map(self.costs.own, masks)))


class _Binder(ScopedMutator):
    """Writes the lets, and puts each variable in place of its value."""

    shares_answers = True

    def __init__(self, chooser: _Chooser, bindings: dict[Expr, _Binding]) -> None:
        super().__init__(chooser.outline)
        self.lets: dict[Expr, Candidate] = {}
        self._users = {place for place, _ in chooser.roots} if bindings else set()
        for node, binding in reversed(bindings.items()):  # Operands first.
            value, candidate = self.mutate(node), binding.candidate
            let = Let(Var(candidate.name, node.type), value, loc=binding.origin.loc, tags=binding.origin.tags)
            candidate.saves = binding.saved_runs * chooser.costs.expr(value) - binding.copies
            self.insert_before(binding.before, let)
            self.replace(node, let.var)
            self.lets[let.var] = candidate

    def visits(self, place: Place) -> bool:
        return place in self._users

    def visit_cast(self, node: Cast) -> Expr:
        operand = self.mutate(node.a)
        if node.is_const and not operand.is_const:
            return _converted(operand, node.type)  # Only a constant can gain lanes in a cast.
        if node.type.is_bool and isinstance(operand, Cast) and operand.a.type is node.type:
            return operand.a  # A mask that got no let need not be packed.
        return node if operand is node.a else Cast(node.type, operand)

    # A let or a store converts a constant. A variable that takes the constant's place needs a cast.

    def visit_let(self, let: Let) -> Stmt:
        value = self.mutate(let.value)
        return let.with_exprs([_converted(value, let.var.type) if let.value.is_const else value])

    def visit_store(self, store: Store) -> Stmt:
        exprs, to, source = [self.mutate(expr) for expr in self.place.exprs], store.type, store.value.type
        if store.value.is_const and (to.bits, to.lanes, to.is_int) != (source.bits, source.lanes, source.is_int):
            exprs[2] = _converted(exprs[2], to)
        return store.with_exprs(exprs)


def _converted(value: Expr, to: Type) -> Expr:
    return value if value.is_const else broadcast(cast(to.x(value.type.lanes), value), to.lanes)
