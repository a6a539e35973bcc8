"""Chooses the names that symbols have in text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable

from jitir.ir.expr import Expr, Symbol
from jitir.ir.order import postorder
from jitir.ir.stmt import Seq
from jitir.ir.walk import statements

_CHANGED_NAME = re.compile(r"(.+)_[0-9]+(_slm)?")


class FreshNames:
    """Hands out names that are not yet taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._next = Counter[str]()

    def __call__(self, stem: str, suffix: str = "") -> str:
        name = stem + suffix
        while name in self._taken:
            self._next[stem] += 1
            name = f"{stem}_{self._next[stem]}{suffix}"
        self._taken.add(name)
        return name


def name_before_printing(name: str) -> str:
    """What `choose_names` would have changed to this name, or else the name itself."""
    return match.expand(r"\1\2") if (match := _CHANGED_NAME.fullmatch(name)) else name


def choose_names(
    inputs: list[Symbol], body: Seq, wanted: Callable[[Symbol], str], suffix: Callable[[Symbol], str]
) -> dict[Expr, str]:
    """Each symbol gets the name that it wants, unless that would hide another one that is used later.

    A changed name keeps its `suffix` at the end.
    """
    steps: list[tuple[tuple[Expr, ...], Symbol | None]] = [((), symbol) for symbol in inputs]
    steps += [(stmt.exprs, stmt.binds) for stmt in statements(body)]
    names: dict[Expr, str] = {symbol: wanted(symbol) for _, symbol in steps if symbol is not None}
    if len(set(names.values())) == len(names):
        return names
    last_use: dict[Expr, int] = dict.fromkeys(inputs, len(inputs))
    seen: set[Expr] = set()
    for at in reversed(range(len(steps))):
        nodes = postorder(steps[at][0], seen)
        seen.update(nodes)
        last_use.update((node, at) for node in nodes if node in names)
    fresh = FreshNames(names.values())
    busy_until: dict[str, int] = {}
    for at, (_, symbol) in enumerate(steps):
        if symbol is None:
            continue
        if busy_until.get(names[symbol], -1) > at:
            names[symbol] = fresh(names[symbol].removesuffix(suffix(symbol)), suffix(symbol))
        busy_until[names[symbol]] = last_use.get(symbol, at)
    return names
