"""The register model: which bytes are held where, and their peak."""

from __future__ import annotations

from collections.abc import Container, Iterable
from itertools import accumulate

import attrs

from jitir.analysis.outline import Outline, Place
from jitir.ir.expr import Buffer, Expr, Space, Symbol, buffer_of
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, Let, Send, Store
from jitir.ir.target import Target
from jitir.ir.types import ptr
from jitir.machine.costs import is_computed


@attrs.define(eq=False)
class Scope:
    """A let or an alloc, which holds `size` bytes from statement `place.at` to statement `end`.

    `needed` is where it could close if scopes did not have to nest.
    """

    symbol: Symbol
    size: int
    place: Place
    needed: int
    end: int


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def value_bytes(value: Expr) -> int:
    return rounded_up(value.type.size, 4)


def held_bytes(symbol: Symbol, target: Target) -> int:
    if not isinstance(symbol, Buffer):
        return value_bytes(symbol)
    return rounded_up(symbol.size, target.grf_bytes) if symbol.space is Space.REGISTER else 0


def last_uses(outline: Outline) -> dict[Expr, Place]:
    """The last statement that mentions each node."""
    found: dict[Expr, Place] = {}
    for place in reversed(outline.places):
        pending = [*place.exprs]
        for node in pending:
            if node not in found:
                found[node] = place
                pending += node.children
    return found


def openings(outline: Outline) -> list[tuple[Place, Symbol]]:
    """Every let and alloc, with its symbol."""
    return [(place, place.stmt.binds) for place in outline.places if isinstance(place.stmt, (Let, Alloc))]


def header_buffers(outline: Outline) -> set[Expr]:
    sends = (place.stmt for place in outline.places if isinstance(place.stmt, Send))
    return {buffer_of(send.header) for send in sends if send.header is not None}


def scopes(outline: Outline, without: Container[Expr] = (), uses: dict[Expr, Place] | None = None) -> list[Scope]:
    """Every let and alloc in order, but those of `without`. With the model `scopes` they close last in, first out."""
    opening = openings(outline)
    uses, target = uses or (last_uses(outline) if opening else {}), outline.kernel.target
    found: list[Scope] = []
    for place, symbol in opening:
        if symbol not in without:
            needed = uses.get(symbol, place).within(place.block).end
            found.append(Scope(symbol, held_bytes(symbol, target), place, needed, needed))
    if target.register_model == "scopes":
        for scope, end in zip(found, nested_ends([(scope.place.at, scope.needed) for scope in found])):
            scope.end = end
    return found


def nested_ends(spans: list[tuple[int, int]]) -> list[int]:
    """Where each span ends if it stays open until those that open inside it have closed. They are in order."""
    ends: list[int] = []
    later: list[tuple[int, int]] = []
    for start, end in reversed(spans):
        while later and later[-1][0] <= end:
            end = max(end, later.pop()[1])
        later.append((start, end))
        ends.append(end)
    return ends[::-1]


def pressure(held: Iterable[Scope], statements: int) -> list[int]:
    """The bytes held at each statement."""
    changes = [0] * (statements + 1)
    for scope in held:
        changes[scope.place.at] += scope.size
        changes[scope.end + 1] -= scope.size
    return list(accumulate(changes[:-1]))


def temporaries(place: Place) -> list[Expr]:
    """Intermediate results, in order. Masks are in flags, and a let or store has a place for its value."""
    placed = place.stmt.value if isinstance(place.stmt, Let | Store) else None
    nodes = postorder(expr for expr in place.exprs if expr.depth > 1)
    computed = (node for node in nodes if node is not placed and is_computed(node))
    return [node for node in computed if not node.type.is_bool and node.type is not ptr]


def temporary_bytes(place: Place) -> int:
    """The most that they hold at once, if operands go from left to right and each is freed at its last use."""
    nodes, sized = postorder(place.exprs), set(temporaries(place))
    freed_at = dict.fromkeys(place.exprs, len(nodes))
    changes = [0] * (len(nodes) + 1)
    for at, node in reversed(list(enumerate(nodes))):
        if node in sized:
            changes[at] += value_bytes(node)
            changes[freed_at[node]] -= value_bytes(node)
        for child in node.children:  # A broadcast or a negation is read in place, so it keeps its operand.
            freed_at[child] = max(freed_at.get(child, 0), at if is_computed(node) else freed_at[node])
    return max(accumulate(changes))


def peak_bytes(kernel: Kernel | Outline) -> int:
    outline = kernel if isinstance(kernel, Outline) else Outline(kernel)
    return max(pressure(scopes(outline), len(outline.places)), default=0)
