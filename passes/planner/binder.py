"""Decides which nodes of a kernel's expressions get a let, and where, under the budget.

A node that is evaluated more often than it changes is bound at the cheapest place that reaches all of
its uses. That one rule is both sharing and hoisting; refusing a node is recomputing it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from jitir.analysis.cost import is_computed
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Block, Outline, Place, common_block
from jitir.analysis.registers import value_bytes
from jitir.ir.expr import LOADS, SHALLOW, Binary, Buffer, Cast, Expr, Shuffle, Var, cast
from jitir.ir.make import broadcast
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, Let, Seq, Stmt, StmtGroup, Store
from jitir.ir.types import Type, ptr
from jitir.passes.base import Context, Remark
from jitir.passes.planner.placement import AllocScopes
from jitir.passes.planner.room import Room
from jitir.passes.planner.value_names import ValueNames

_FREE_ROUNDS = 3  # After these, a refused node's operands may no longer take its place.
_MAX_ROUNDS = 8
_MASK_USE = 4  # A mask in a let is unpacked at each use, and breaks a chain of compares.
_HUGE = 1e30  # The uses of a shared DAG can outgrow a float.
_NEVER = 1e-6  # The weight of code that ranges rule out, so that a shared DAG there still gets its lets.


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
class Binding:
    node: Expr
    before: Place
    uses: _Uses
    saved_runs: float
    copies: float
    hoisted: bool
    name: str = ""
    saves: float = 0


@attrs.frozen
class Policy:
    hoist: bool = True  # If not, only the named values leave loops, and those keep their lets.
    leave_groups: bool = False
    allows: Callable[[Expr], bool] | None = None
    names: Mapping[Expr, str] = attrs.Factory(dict)  # What the input called a value.
    floating: Sequence[Buffer] = ()  # Buffers that are used but have no alloc yet.
    clears: Mapping[Buffer, Stmt] = attrs.Factory(dict)  # A store to follow the alloc of some of those.


class Binder:
    def __init__(self, outline: Outline, context: Context, policy: Policy) -> None:
        self.outline, self.context, self.policy, self.costs = outline, context, policy, outline.costs
        self.allocs = AllocScopes(self.outline, policy.floating)
        self.overflow = 0  # The bytes by which the kernel would be over the limit if no let were refused.
        self._roots = [
            (place, expr)
            for place in self.outline.places
            for expr in place.exprs
            if expr.depth > 1 + (expr.type is ptr)
        ]
        self._order = postorder([expr for _, expr in self._roots])
        self._floors = self._latest_definitions()
        self._names = ValueNames(outline, policy.names, policy.floating)

    def _latest_definitions(self) -> dict[Expr, int]:
        """For each node, the last statement that defines a symbol in it."""
        floors: dict[Expr, int] = {s: place.at for place in self.outline.places if (s := place.stmt.binds) is not None}
        for node in self._order:
            if node not in floors:
                floor = -1
                for child in node.children:
                    if floors[child] > floor:
                        floor = floors[child]
                floors[node] = floor
        return floors

    def bind(self, limit: int) -> Measured:
        """The kernel with its lets. It is over the limit only if refusing them does not help."""
        refused: set[Expr] = set()
        allowed: set[Expr] | None = None
        for attempt in range(_MAX_ROUNDS + 1):
            bindings = self._decide(refused, allowed)
            result, variables = self._build(bindings)
            excess = result.excess(limit)
            self.overflow = self.overflow or excess
            evicted = self._evict(result, variables, limit) if excess else []
            if not evicted:
                break
            refused.update(evicted)
            if attempt >= _FREE_ROUNDS:
                allowed = bindings.keys() - refused if attempt < _MAX_ROUNDS - 1 else set()
        for binding in variables.values():
            self._remark(binding, True)
        return result

    def _remark(self, binding: Binding, done: bool, reason: str = "") -> None:
        action, node, context = "hoist" if binding.hoisted else "share", binding.node, self.context
        saves, holds, loc = binding.saves, value_bytes(node), binding.uses.first.stmt.loc
        context.remarks.append(Remark(context.running, action, binding.name, done, saves, holds, reason, loc, node))

    def _cost(self, node: Any) -> float:
        """What each evaluation costs, with the operands that would not get a let of their own."""
        cost: float = self.costs.own(node)
        if node.__class__ is Cast and not cost and is_computed(node.a):
            return self.costs.own(node.a)
        if node.type.is_bool:
            return min(self.costs.expr(node), sum(map(self.costs.own, self._mask_part(node))))
        return cost

    @staticmethod
    def _mask_part(root: Expr) -> list[Expr]:
        part = [root]
        for node in part:
            if len(part) < 4 * _MASK_USE:
                part += [child for child in node.children if child.type.is_bool]
        return part

    def _decide(self, refused: set[Expr], allowed: set[Expr] | None) -> dict[Expr, Binding]:
        uses: dict[Expr, _Uses] = {}
        for place, expr in self._roots:
            runs, stmt = place.block.runs or _NEVER, place.stmt
            stored = isinstance(stmt, Store) and expr is stmt.value and not self.outline.data.holds_data(stmt.buffer)
            use = _Uses(runs, place, place, runs * self.costs.move(expr.type) if stored else 0)
            uses[expr] = uses[expr].joined(use) if expr in uses else use
        bindings: dict[Expr, Binding] = {}
        for node in reversed(self._order):
            if not node.children:
                continue
            use = uses[node]
            if self._is_candidate(node, use) and node not in refused and (binding := self._choose(node, use, allowed)):
                bindings[node] = binding
                use = _Uses(use.runs - binding.saved_runs, binding.before, binding.before)
            elif use.copies or use.essential:
                use = _Uses(use.runs, use.first, use.last)
            for child in node.children:
                if child.children:
                    own = (
                        use
                        if node.__class__ is Binary and child.type.lanes == 1
                        else self._as_operand(node, child, use)
                    )
                    uses[child] = uses[child].joined(own) if child in uses else own
        return bindings

    def _as_operand(self, node: Expr, child: Expr, use: _Uses) -> _Uses:
        is_vector = child.type.lanes > 1
        relabels = node.__class__ is Cast and not self.costs.own(node)
        spread = is_vector and node.type.bits == 64 > child.type.bits and child.is_const
        return _Uses(
            use.runs, use.first, use.last, use.runs * (relabels or spread), is_vector and node.__class__ is Shuffle
        )

    def _is_candidate(self, node: Expr, use: _Uses) -> bool:
        """A quick test, which most nodes fail: they are evaluated once, and cannot leave their block."""
        block = use.first.block
        if use.first is not use.last or use.runs > block.runs or use.essential or not node.depth % SHALLOW:
            return True
        may_leave = self.policy.hoist and block.owner is not None and block.owner.at > self._floors[node]
        return may_leave or node in self.policy.names or bool(self.context.pins)

    def _choose(self, node: Expr, use: _Uses, allowed: set[Expr] | None) -> Binding | None:
        policy, context = self.policy, self.context
        if node.summary & LOADS or node.type is ptr or self.outline.data.is_pinned(node):
            return None
        if node.type.is_bool and self.outline.kernel.target.onednn:
            return None
        if not use.essential and (
            (allowed is not None and node not in allowed) or (policy.allows and not policy.allows(node))
        ):
            return None
        lowest = common_block(use.first, use.last)
        block = self._cheapest_block(node, use.first, lowest)
        if block is None:
            return None
        saved_runs = use.runs - (block.runs or _NEVER)
        copies = use.copies + node.type.is_bool * (_MASK_USE * use.runs + block.runs)
        pays = saved_runs > 0 and saved_runs * self._cost(node) > copies
        is_deep = node.depth % SHALLOW == 0 and saved_runs >= 0 and not copies and is_computed(node)
        pinned = bool(context.pins) and self._names.of(node) in context.pins
        kept = not policy.hoist and node in policy.names and saved_runs >= 0
        if not (pays or is_deep or kept or use.essential or pinned):
            return None
        before = self.allocs.raised(use.first.within(block), use.last.within(block), self._floors[node])
        binding = Binding(node, before, use, saved_runs, copies, block is not lowest, self._names.of(node))
        if binding.name in context.forbids:
            binding.saves = saved_runs * self._cost(node) - copies
            if not any(remark.subject == binding.name for remark in context.remarks):
                self._remark(binding, False, "forbidden")
            return None
        return binding

    def _cheapest_block(self, node: Expr, first: Place, block: Block) -> Block | None:
        """Among the blocks from `block` outwards. A node that may fail goes only where it would have run."""
        risky, floor = self.outline.ranges.may_fail(node), self._floors[node]
        inner = first.block
        while risky and inner is not block:
            if not inner.certain or inner.owner is None:
                return None
            inner = inner.owner.block
        best = block
        may_leave = self.policy.hoist or node in self.policy.names
        while may_leave and block.owner and block.owner.at > floor and (block.certain or not risky):
            leaves = self.policy.leave_groups and best is block and isinstance(block.owner.stmt, StmtGroup)
            block = block.owner.block
            if block.runs < best.runs or leaves:
                best = block
        return best

    def _build(self, bindings: dict[Expr, Binding]) -> tuple[Measured, dict[Expr, Binding]]:
        new: dict[Expr, Expr] = {}
        lets: dict[Place, list[tuple[Stmt, int]]] = {}
        variables: dict[Expr, Binding] = {}
        for node in self._order:
            value: Any = node
            if value.__class__ is Binary:  # The commonest node, spelled out.
                a, b = new[value.a], new[value.b]
                if a is not value.a or b is not value.b:
                    value = node.with_children((a, b))
            elif node.children:
                value = _over(node, tuple([new[child] for child in node.children]))
            if node in bindings:
                binding = bindings[node]
                var = Var(binding.name, node.type)
                binding.saves = binding.saved_runs * self.costs.expr(value) - binding.copies
                let = Let(var, value, loc=binding.uses.first.stmt.loc)
                lets.setdefault(binding.before, []).append((let, binding.uses.last.at))
                variables[var], value = binding, var
            new[node] = value
        changed = {place for place, expr in self._roots if new[expr] is not expr}
        stmts = {place: _with_operands(place.stmt, [new.get(expr, expr) for expr in place.exprs]) for place in changed}
        body = self._rebuilt(self.outline.root, lets, stmts)
        return Measured(self.outline.kernel.with_body(body), self.outline), variables

    def _rebuilt(self, block: Block, lets: dict[Place, list[tuple[Stmt, int]]], changed: dict[Place, Stmt]) -> Seq:
        stmts: list[Stmt] = []
        for place in block.places:
            if place in lets or place in self.allocs.floating:
                opened, clears = self.allocs.floating.get(place, []), self.policy.clears
                stmts += _in_scope_order(lets.get(place, []), opened)
                stmts += [clears[buffer] for buffer, _ in opened if buffer in clears]
            stmt = changed.get(place, place.stmt)
            if place.blocks:
                stmt = stmt.with_blocks([self._rebuilt(inner, lets, changed) for inner in place.blocks])
            stmts.append(stmt)
        return Seq(stmts)

    def _evict(self, result: Measured, variables: dict[Expr, Binding], limit: int) -> list[Expr]:
        """Give up the lets that save the least per byte, wherever the kernel is over the limit."""
        room = Room(result.pressure, limit, result.outline.places)
        held = [(scope, variables[scope.symbol]) for scope in result.scopes if scope.symbol in variables]
        held.sort(key=lambda item: (item[1].name in self.context.pins, item[1].saves / item[0].size))
        dropped = []
        for scope, binding in held:
            if not binding.uses.essential and room.free(scope.place.at, scope.end) < 0:
                room.take(scope.place.at, scope.end, -scope.size)
                dropped.append((scope, binding))
        evicted = []
        for scope, binding in reversed(dropped):
            if room.free(scope.place.at, scope.end) >= scope.size:
                room.take(scope.place.at, scope.end, scope.size)
                continue
            evicted.append(binding.node)
            self._remark(binding, False, room.refusal(scope.place.at, scope.end, scope.size))
        return evicted


def _with_operands(stmt: Stmt, exprs: list[Expr]) -> Stmt:
    """A let or a store converts a constant. A variable that takes its place needs a cast."""
    if isinstance(stmt, Let) and stmt.value.is_const:
        exprs[0] = _converted(exprs[0], stmt.var.type)
    elif isinstance(stmt, Store) and stmt.value.is_const:
        to, source = stmt.type, stmt.value.type
        if (to.bits, to.lanes, to.is_int) != (source.bits, source.lanes, source.is_int):
            exprs[2] = _converted(exprs[2], to)
    return stmt.with_exprs(exprs)


def _converted(value: Expr, to: Type) -> Expr:
    return value if value.is_const else broadcast(cast(to.x(value.type.lanes), value), to.lanes)


def _over(node: Expr, children: tuple[Expr, ...]) -> Expr:
    if node.__class__ is Cast and node.is_const and not children[0].is_const:
        return _converted(children[0], node.type)  # Only a constant can gain lanes in a cast.
    value = node if children == node.children else node.with_children(children)
    if isinstance(value, Cast) and value.type.is_bool and isinstance(value.a, Cast) and value.a.a.type is value.type:
        return value.a.a  # A mask that got no let need not be packed.
    return value


def _in_scope_order(lets: list[tuple[Stmt, int]], allocs: list[tuple[Buffer, int]]) -> list[Stmt]:
    """Definitions that open at one place, so that no alloc is held open by a let or by a longer alloc."""
    if not allocs:
        return [let for let, _ in lets]
    longest = max((end for _, end in lets), default=0)
    ordered = sorted(allocs, key=lambda alloc: -alloc[1])
    outer = [Alloc(buffer) for buffer, end in ordered if end >= longest]
    return [*outer, *(let for let, _ in lets), *(Alloc(buffer) for buffer, _ in ordered[len(outer) :])]
