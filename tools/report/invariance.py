"""Says how far a let of the input could move, for values that no pass remarks on."""

from __future__ import annotations

from jitir.analysis.outline import Outline, Place
from jitir.ir.expr import Expr, Load
from jitir.ir.order import postorder
from jitir.ir.stmt import For, Let

_MEMORY = 1 << 30  # The level of a value that is loaded, which no loop can be left with.


def describe_lets(outline: Outline, name: str) -> list[str]:
    """One sentence for each let of that name."""
    levels: dict[Expr, int] = {}  # The deepest loop with which each node changes, from 1.
    nest: list[tuple[Place, str]] = []
    sentences = []
    for place in outline.places:
        while nest and nest[-1][0].end < place.at:
            nest.pop()
        stmt = place.stmt
        if isinstance(stmt, For):
            nest.append((place, stmt.var.name))
            levels[stmt.var] = len(nest)
        elif isinstance(stmt, Let):
            for node in postorder([stmt.value], levels):
                inherited = max((levels[child] for child in node.children), default=0)
                levels[node] = _MEMORY if isinstance(node, Load) else inherited
            level = levels[stmt.var] = levels[stmt.value]
            if stmt.var.name == name:
                fact = _fact(outline, stmt, level, [counter for _, counter in nest])
                sentences.append(f"{f'{stmt.loc}: ' if stmt.loc else ''}{name} {fact}.")
    return sentences


def _fact(outline: Outline, let: Let, level: int, counters: list[str]) -> str:
    if not counters:
        return "is outside every loop already"
    if outline.data.is_data(let.value):
        return "is tensor data, which never moves"
    if level == _MEMORY:
        return "depends on a load, which never moves"
    if level == len(counters):
        return f"changes on every trip of the loop {counters[-1]}, so only parts of it can move"
    change = f"changes with the loop {counters[level - 1]}" if level else "changes with no loop"
    if outline.ranges.may_fail(let.value):
        return f"{change}, but it may fail, so it moves only to where it would have run anyway"
    return f"{change}, so it can move out of the loop {counters[level]}"
