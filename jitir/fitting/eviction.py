"""Runs an order of operations in a fixed number of registers, and decides what to evict.

The value that goes is the one whose next use is furthest off, for what it costs to get back. When that use comes it
is loaded again, recomputed or taken from a spill slot, whichever is cheapest with what is in registers then.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from jitir.fitting.graph import Graph

_DEEPEST = 6  # Of a recomputation.
_LIKELY_GONE = 0.3  # That an operand which is still needed later has itself been evicted by then.


@attrs.define
class Plan:
    """`steps` are nodes. One that appears again is done again, and later steps use the new value."""

    steps: list[int] = attrs.Factory(list)
    spilled: dict[int, int] = attrs.Factory(dict)  # How often each value that is spilled is loaded back.
    spill_words: int = 0  # Stores plus loads.
    repeated: int = 0  # Instructions that are done again.

    def cost(self, price: float) -> float:
        return self.spill_words * price + self.repeated

    @property
    def spill_instructions(self) -> int:
        return len(self.spilled) + sum(self.spilled.values())


def uses_of(graph: Graph, order: Sequence[int]) -> list[list[int]]:
    """For each node, the positions that use it, last first. An output is used at the end."""
    uses: list[list[int]] = [[] for _ in graph.nodes]
    for output in graph.outputs:
        uses[output].append(len(order))
    for position in reversed(range(len(order))):
        for operand in graph.nodes[order[position]].operands:
            uses[operand].append(position)
    return uses


def pressures(graph: Graph, order: Sequence[int]) -> list[int]:
    """The words that are live at each step if nothing is evicted, with the temporaries of that step."""
    nodes, uses = graph.nodes, uses_of(graph, order)
    live, found = graph.background + sum(nodes[at].size for at in graph.inputs), []
    for position, at in enumerate(order):
        node, before = nodes[at], live
        live += node.size * bool(uses[at]) - sum(
            nodes[each].size for each in node.operands if uses[each][0] == position
        )
        found.append(max(before, live) + node.temporaries)
    return found or [live]


def planned(graph: Graph, order: Sequence[int], capacity: int, price: float = 0, recompute: bool = True) -> Plan:
    """`price` is the instructions that it is worth to keep one word from going to or from a spill slot.

    With a price of 0 nothing is done again. Without `recompute` only loads are.
    """
    room = max(capacity - graph.background, capacity // 2)  # The compiler spills what only passes through first.
    return _Allocator(graph, order, room, price, recompute).plan


def prices(graph: Graph, price: float) -> list[float]:
    """What each value costs to get back, when nothing else is at hand."""
    found: list[float] = []
    for node in graph.nodes:
        spill = 2 * (price or 1) * node.size
        again = node.cost + (not node.is_load) * sum(found[each] for each in node.operands)
        found.append(min(again, spill) if price and node.repeatable else spill)
    return found


class _Allocator:
    def __init__(self, graph: Graph, order: Sequence[int], capacity: int, price: float, recompute: bool) -> None:
        self.nodes = nodes = graph.nodes
        self.uses, self.free, self.plan = uses_of(graph, order), capacity, Plan()
        self.word_price = price or 1
        self.repeatable = [bool(price) and node.repeatable and (recompute or node.is_load) for node in nodes]
        self.resident: dict[int, float] = {}  # For each value, the words that evicting it frees per instruction.
        self.locked = [0] * len(nodes)
        self.usual, self.now = prices(graph, price), 0
        for at in graph.inputs:
            self._make_room(nodes[at].size)
            self._keep(at)
        for self.now, at in enumerate(order):
            self._execute(at, is_first=True)
            self._release(at)
        for at in graph.outputs:  # The run that next uses it is planned as if it were in a register.
            if at not in self.resident:
                self._spill(at)

    def _spill_price(self, at: int) -> float:
        """The store is shared by the loads that may follow."""
        store = 0 if at in self.plan.spilled else 1 if len(self.uses[at]) < 3 else 0.5
        return self.word_price * self.nodes[at].size * (1 + store)

    def _price_now(self, at: int, limit: float, depth: int) -> float:
        """Of doing an operation again. It stops at `limit`."""
        total: float = self.nodes[at].cost
        for operand in self.nodes[at].operands:
            if total >= limit:
                break
            if operand not in self.resident:
                price = self._spill_price(operand)
                if depth and self.repeatable[operand]:
                    price = min(price, self._price_now(operand, min(price, limit - total), depth - 1))
                total += price
        return total

    def _fetch(self, at: int, depth: int) -> None:
        node, plan = self.nodes[at], self.plan
        price = self._spill_price(at)
        if depth and self.repeatable[at] and self._price_now(at, price, depth - 1) < price:
            plan.repeated += node.cost
            self._execute(at, depth=depth - 1)
            return
        self._spill(at)
        self._make_room(node.size)
        self.resident[at] = 0

    def _spill(self, at: int) -> None:
        """Count a load from a spill slot, and the store if it is the first."""
        self.plan.spill_words += self.nodes[at].size * (1 + (at not in self.plan.spilled))
        self.plan.spilled[at] = self.plan.spilled.get(at, 0) + 1

    def _execute(self, at: int, is_first: bool = False, depth: int = _DEEPEST) -> None:
        node, locked = self.nodes[at], self.locked
        for operand in node.operands:
            locked[operand] += operand in self.resident
        for operand in sorted((each for each in node.operands if not locked[each]), key=self.usual.__getitem__)[::-1]:
            if operand not in self.resident:
                self._fetch(operand, depth)
            locked[operand] += 1
        self._make_room(node.temporaries)
        self.free += node.temporaries
        for operand in node.operands:
            locked[operand] -= 1
            if is_first:
                self.uses[operand].pop()
            self._release(operand)
        self._make_room(node.size)
        self.resident[at] = 0
        self.plan.steps.append(at)

    def _release(self, at: int) -> None:
        if self.uses[at]:
            self._keep(at)
        elif not self.locked[at]:
            del self.resident[at]
            self.free += self.nodes[at].size

    def _keep(self, at: int) -> None:
        node, price = self.nodes[at], self._spill_price(at)
        if self.repeatable[at]:
            again, when = float(node.cost), self.uses[at][-1]
            for operand in node.operands:
                if self.uses[operand] and self.uses[operand][0] >= when:
                    again += self.usual[operand] * _LIKELY_GONE * (not node.is_load)
                else:
                    again += self.usual[operand]
            price = min(price, again)
        self.resident[at] = node.size / price if price else 0

    def _make_room(self, size: int) -> None:
        self.free -= size
        now, uses, locked = self.now - 0.5, self.uses, self.locked
        while self.free < 0:
            scores = [
                ((uses[at][-1] - now) * gain, at) for at, gain in self.resident.items() if gain and not locked[at]
            ]
            if not scores:
                return
            victim = max(scores)[1]
            del self.resident[victim]
            self.free += self.nodes[victim].size
