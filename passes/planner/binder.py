"""Decides which nodes of a kernel's expressions get a let, and where, under the budget.

A node that is evaluated more often than it changes is bound at the cheapest place that reaches all of
its uses. That one rule is both sharing and hoisting; refusing a node is recomputing it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from zlib import crc32

import attrs

from jitir.analysis.cost import CostModel, is_computed
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Block, Outline, Place, common_block
from jitir.analysis.registers import value_bytes
from jitir.ir.expr import GRID_VARS, LOADS, SHALLOW, Buffer, Cast, Expr, Shuffle, Var, postorder
from jitir.ir.kernel import Kernel
from jitir.ir.ops import is_pack
from jitir.ir.stmt import Alloc, Let, Seq, Stmt, StmtGroup, Store
from jitir.ir.types import ptr
from jitir.passes.base import Context
from jitir.passes.planner.placement import AllocScopes
from jitir.passes.planner.room import Room
from jitir.text.names import FreshNames

_FREE_ROUNDS = 3  # After these, a refused node's operands may no longer take its place.
_MAX_ROUNDS = 8
_NAMES = 10_000
_MASK_USE = 4  # A mask in a let is unpacked at each use, and breaks a chain of compares.
_NEVER = 1e-6  # The weight of code that ranges rule out, so that a shared DAG there still gets its lets.


@attrs.define(eq=False)
class _Uses:
    runs: float
    first: Place
    last: Place
    copies: float = 0  # Extra instructions if the value comes from a let.
    essential: bool = False  # Its lanes are picked apart, which oneDNN's text allows only for a variable.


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


class Binder:
    def __init__(self, kernel: Kernel, context: Context, policy: Policy) -> None:
        self.outline, self.context, self.policy = Outline(kernel), context, policy
        self.costs = CostModel(kernel.target, self.outline.data)
        self.allocs = AllocScopes(self.outline, policy.floating)
        self.overflow = 0  # The bytes by which the kernel would be over the limit if no let were refused.
        self._roots = [
            (place, expr)
            for place in self.outline.places
            for expr in place.exprs
            if expr.depth > 1 + (expr.type is ptr)
        ]
        self._order = postorder(expr for _, expr in self._roots)
        self._floors = self._latest_definitions()
        self._names: dict[Expr, str] = {}
        self._digests: dict[Expr, int] = {}
        taken = [place.stmt.binds for place in self.outline.places] + [p.symbol for p in kernel.params]
        self._fresh = FreshNames(s.name for s in (*taken, *policy.floating, *GRID_VARS) if s is not None)  # type: ignore[attr-defined]

    def _latest_definitions(self) -> dict[Expr, int]:
        """For each node, the last statement that defines a symbol in it."""
        floors: dict[Expr, int] = {s: place.at for place in self.outline.places if (s := place.stmt.binds) is not None}
        for node in self._order:
            floor = floors.get(node, -1)
            for child in node.children:
                floor = max(floor, floors[child])
            floors[node] = floor
        return floors

    def bind(self, limit: int) -> Measured:
        """The kernel with its lets. It is over the limit only if refusing them does not help."""
        refused: set[Expr] = set()
        allowed: set[Expr] | None = None
        for attempt in range(_MAX_ROUNDS + 1):
            bindings = self._decide(refused, allowed)
            result, variables = self._build(bindings)
            self.overflow = self.overflow or max(result.peak - limit, 0)
            evicted = self._evict(result, variables, limit) if result.peak > limit else []
            if not evicted:
                break
            refused.update(evicted)
            if attempt >= _FREE_ROUNDS:
                allowed = bindings.keys() - refused if attempt < _MAX_ROUNDS - 1 else set()
        for binding in variables.values():
            self._remark(binding, True)
        return result

    def _remark(self, binding: Binding, done: bool, reason: str = "") -> None:
        self.context.remark(
            "hoist" if binding.hoisted else "share",
            binding.name,
            done,
            saves=binding.saves,
            holds=value_bytes(binding.node),
            reason=reason,
            loc=binding.uses.first.stmt.loc,
            value=binding.node,
        )

    def _name(self, node: Expr) -> str:
        """It depends on the value alone, so a pin finds the same one in the next run, under any budget."""
        if node not in self._names:
            name = self.policy.names.get(node)
            if name is None:
                is_mask = node.type.is_bool or (isinstance(node, Cast) and is_pack(node.type, node.a.type))
                name = f"{'mask' if is_mask else 't'}{self._digest(node) % _NAMES}"
            self._names[node] = self._fresh(name)
        return self._names[node]

    def _digest(self, root: Expr) -> int:
        digests = self._digests
        for node in postorder((root,), digests):
            own = [getattr(node, field, "") for field in ("name", "bits", "indices", "axis")]
            operands = [digests[child] for child in node.children]
            digests[node] = crc32(f"{getattr(node, 'op', node.type)}{own}{operands}".encode())
        return digests[root]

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
            _add(uses, expr, runs, place, place, runs * self.costs.move(expr.type) if stored else 0)
        bindings: dict[Expr, Binding] = {}
        for node in reversed(self._order):
            if not node.children:
                continue
            use = uses[node]
            runs, first, last = use.runs, use.first, use.last
            if node not in refused and (binding := self._choose(node, use, allowed)) is not None:
                bindings[node] = binding
                runs, first, last = runs - binding.saved_runs, binding.before, binding.before
            relabels = node.__class__ is Cast and not self.costs.own(node)
            for child in node.children:
                if child.children:
                    spread = node.type.bits == 64 > child.type.bits and child.type.lanes > 1 and child.is_const
                    _add(uses, child, runs, first, last, runs * (relabels or spread))
                    if node.__class__ is Shuffle and child.type.lanes > 1:
                        uses[child].essential = True
        return bindings

    def _choose(self, node: Expr, use: _Uses, allowed: set[Expr] | None) -> Binding | None:
        policy, context = self.policy, self.context
        if node.summary & LOADS or node.type is ptr or self.outline.data.is_data(node):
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
        pinned = bool(context.pins) and self._name(node) in context.pins
        kept = not policy.hoist and node in policy.names and saved_runs >= 0
        if not (pays or is_deep or kept or use.essential or pinned):
            return None
        before = self.allocs.raised(use.first.within(block), use.last.within(block), self._floors[node])
        binding = Binding(node, before, use, saved_runs, copies, block is not lowest, self._name(node))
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
            if node.children:
                children = tuple([new[child] for child in node.children])
                value = node if children == node.children else node.with_children(children)
                inner = children[0]
                if value.__class__ is inner.__class__ is Cast and value.type.is_bool and inner.a.type is value.type:
                    value = inner.a  # A mask that got no let need not be packed.
                if (binding := bindings.get(node)) is not None:
                    var = Var(binding.name, node.type)
                    binding.saves = binding.saved_runs * self.costs.expr(value) - binding.copies
                    let = Let(var, value, loc=binding.uses.first.stmt.loc)
                    lets.setdefault(binding.before, []).append((let, binding.uses.last.at))
                    variables[var], value = binding, var
            new[node] = value
        changed = {place for place, expr in self._roots if new[expr] is not expr}

        def rebuilt(block: Block) -> Seq:
            stmts: list[Stmt] = []
            for place in block.places:
                stmt = place.stmt
                if place in lets or place in self.allocs.floating:
                    stmts += _in_scope_order(lets.get(place, []), self.allocs.floating.get(place, []))
                if place in changed:
                    stmt = stmt.with_exprs([new.get(expr, expr) for expr in place.exprs])
                stmts.append(stmt.with_blocks([rebuilt(inner) for inner in place.blocks]) if place.blocks else stmt)
            return Seq(stmts)

        return Measured(self.outline.kernel.with_body(rebuilt(self.outline.root))), variables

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


def _add(uses: dict[Expr, _Uses], node: Expr, runs: float, first: Place, last: Place, copies: float) -> None:
    use = uses.get(node)
    if use is None:
        uses[node] = _Uses(runs, first, last, copies)
        return
    use.runs = min(use.runs + runs, 1e30)
    use.copies += copies
    if first.at < use.first.at:
        use.first = first
    if last.at > use.last.at:
        use.last = last


def _in_scope_order(lets: list[tuple[Stmt, int]], allocs: list[tuple[Buffer, int]]) -> list[Stmt]:
    """Definitions that open at one place, so that no alloc is held open by a let or by a longer alloc."""
    longest = max((end for _, end in lets), default=0)
    ordered = sorted(allocs, key=lambda alloc: -alloc[1])
    outer = [Alloc(buffer) for buffer, end in ordered if end >= longest]
    return [*outer, *(let for let, _ in lets), *(Alloc(buffer) for buffer, _ in ordered[len(outer) :])]
