"""Says how far a let of the input could move, for values that no pass remarks on."""

from __future__ import annotations

from jitir.analysis.outline import Outline
from jitir.ir.stmt import For, Let
from jitir.tools.report.breakdown import loop_name, loops_around
from jitir.values.levels import VOLATILE, Levels


def describe_lets(outline: Outline, name: str) -> list[str]:
    """One sentence for each let of that name."""
    levels, sentences = Levels(), []
    for place in outline.places:
        if isinstance(stmt := place.stmt, For):
            levels.define(stmt.var, place.block.level + 1)
        elif isinstance(stmt, Let):
            levels.define(stmt.var, levels.of(stmt.value))
            if stmt.var.name == name:
                fact = _fact(outline, stmt, levels.of(stmt.var), list(map(loop_name, loops_around(place))))
                sentences.append(f"{f'{stmt.loc}: ' if stmt.loc else ''}{name} {fact}.")
    return sentences


def _fact(outline: Outline, let: Let, level: int, counters: list[str]) -> str:
    if not counters:
        return "is outside every loop already"
    if outline.data.is_data(let.value):
        return "is tensor data, which never moves"
    if level == VOLATILE:
        return "depends on a load, which never moves"
    if level == len(counters):
        return f"changes on every trip of the loop {counters[-1]}, so only parts of it can move"
    change = f"changes with the loop {counters[level - 1]}" if level else "changes with no loop"
    if outline.ranges.may_fail(let.value):
        return f"{change}, but it may fail, so it moves only to where it would have run anyway"
    return f"{change}, so it can move out of the loop {counters[level]}"
