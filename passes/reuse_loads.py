"""reuse-loads: reads a place in memory once, if nothing can change it before it is read again.

    x = A[i] + 1            loaded = A[i]
    A[i + 1] = x            x = loaded + 1
    y = A[i] * 2            A[i + 1] = x
                            y = loaded * 2

A store to another parameter ends the reuse, since the two may be one array. A value that is loaded again gets
a let, if the budget has room. A send that is repeated becomes a copy of the registers that the first one filled.
"""

from __future__ import annotations

import attrs

from jitir.analysis.effects import Access, effects, loads_in, may_overlap, operation_effects
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Block, Outline, Place
from jitir.analysis.registers import value_bytes
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.expr import LOADS, Expr, Load, Space, Var, buffer_of, offset_of
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import Loop, Send, Stmt, Store, While
from jitir.passes.base import Context, define_pass
from jitir.passes.budget import Budget, Candidate
from jitir.text.names import FreshNames

_REMEMBERED = 128  # Each write is compared with this many loads at most.


@define_pass("reuse-loads", equivalence="results", keeps_cost=False)
def reuse_loads(kernel: Kernel, context: Context) -> Kernel:
    """Load a value once where nothing can change it between two loads."""
    before, draft = context.measure(kernel), context.draft()
    found, fresh = _Repeats(before.outline), FreshNames(())
    offers = {group.candidate(fresh("loaded")): group for group in found.groups if group.places[1:]}
    budget = Budget(before.outline, before.limit, draft)
    taken = {offers[candidate]: candidate.name for candidate in budget.choose(offers)}
    budget.explain()
    if not taken and not found.copies:
        return context.accept(before, draft)
    return context.keep_if_fits(before, Measured(_Reuser(before.outline, taken, found.copies).run()), draft)


@attrs.define(eq=False)
class _Group:
    """Statements that load the same value. The first one's block holds them all."""

    load: Expr
    depends_on: list[Access]
    places: list[Place]

    def candidate(self, name: str) -> Candidate:
        first, *others = self.places
        saves, end = sum(place.block.weight for place in others), others[-1].within(first.block).end
        return Candidate("share", name, saves, value_bytes(self.load), first.at, end, self.load, first.stmt.loc)


class _Repeats:
    def __init__(self, outline: Outline) -> None:
        self.outline, self.algebra = outline, outline.algebra()
        self.groups: list[_Group] = []
        self.copies: dict[Place, Store] = {}
        self._walk(outline.root, {})

    def _walk(self, block: Block, known: dict[object, _Group]) -> None:
        """`known` has the loads and the sends whose values are still good."""
        for place in block.places:
            stmt = place.stmt
            key = _send_key(stmt)
            if isinstance(stmt, Send) and stmt.data is not None and key in known:
                self.copies[place] = Store(buffer_of(stmt.data), offset_of(stmt.data), known[key].load, **stmt.origin)
            elif not isinstance(stmt, While):
                self._note_loads(place, known)
            entering = known if isinstance(stmt, Loop) else dict(known) if place.blocks else {}
            self._forget_changed(place, known)
            for inner in place.blocks:
                self._walk(inner, dict(entering))
            if isinstance(stmt, Send) and stmt.data is not None and stmt.message.type and key:
                data = Load(stmt.message.type, buffer_of(stmt.data), offset_of(stmt.data))
                if not any(may_overlap(read, loads_in([data])[-1], self.algebra) for read in effects(stmt).reads):
                    known[key] = _Group(data, effects(stmt).reads + loads_in([data]), [place])
            if len(known) > _REMEMBERED:
                known.clear()  # All at once, since a load must not outlast one that is inside its address.

    def _note_loads(self, place: Place, known: dict[object, _Group]) -> None:
        for node in postorder(expr for expr in place.exprs if expr.summary & LOADS):
            if isinstance(node, Load) and node.buffer.space is not Space.REGISTER:
                if node not in known:
                    self.groups.append(known.setdefault(node, _Group(node, loads_in([node]), [])))
                known[node].places.append(place)

    def _forget_changed(self, place: Place, known: dict[object, _Group]) -> None:
        for inner in self.outline.places[place.at : place.end + 1] if known else ():
            own = operation_effects(inner.stmt)
            for key, group in list(known.items()) if own.writes or own.is_opaque else ():
                changes = (may_overlap(write, read, self.algebra) for write in own.writes for read in group.depends_on)
                if own.is_opaque or any(changes):
                    del known[key]


def _send_key(stmt: Stmt) -> object:
    """What two loads by jitir's own sends share if they deliver the same."""
    if not isinstance(stmt, Send) or not stmt.message.type or not stmt.message.fills:
        return None
    return stmt.message, stmt.memory, stmt.address, stmt.mask


class _Reuser(ScopedMutator):
    def __init__(self, outline: Outline, names: dict[_Group, str], copies: dict[Place, Store]) -> None:
        super().__init__(outline)
        self._copies, self._names = copies, names
        self._groups = {(place, group.load): group for group in names for place in group.places}
        self._variables: dict[_Group, Var] = {}

    def visit_load(self, load: Load) -> Expr:
        group = self._groups.get((self.place, load))
        if group is None:
            return self.generic_visit(load)
        if group not in self._variables:
            self._variables[group] = self.bind(self.generic_visit(load), self._names[group])
        return self._variables[group]

    def visit_send(self, send: Send) -> Stmt:
        return self._copies[self.place] if self.place in self._copies else self.generic_visit(send)
