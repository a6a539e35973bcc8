"""The rewrites of a kernel that `fit` chooses among. Each is told by a `Recipe`."""

from __future__ import annotations

import enum
from functools import cached_property
from random import Random

import attrs

from jitir.analysis.outline import Outline
from jitir.backends.source import hardware_thread
from jitir.fitting.bisection import bisected
from jitir.fitting.eviction import Plan, planned, pressures, prices
from jitir.fitting.graph import Graph, graphs_of
from jitir.fitting.model import capacity
from jitir.fitting.orders import Dependences
from jitir.fitting.writing import rewritten, statements_of, without_fences
from jitir.ir.kernel import Kernel

USUAL_MARGIN = 4
_USUAL_PRICE, HIGHEST_PRICE = 3.0, 8.0
# Of bisection. Their number is fixed, so that the result does not depend on a clock.
_WHOLE_ROUNDS, _PART_ROUNDS = 4, 26


class Means(enum.IntEnum):
    """Each includes those before it."""

    NONE = 0
    RESTRICT = 1
    REORDER = 2
    RELOAD = 3
    RECOMPUTE = 4


@attrs.frozen
class Recipe:
    means: Means
    price: float = _USUAL_PRICE  # Instructions that it is worth to keep a word from being spilled.
    margin: int = USUAL_MARGIN  # Words that the plan leaves to the compiler.
    fence_every: int = 0  # Operations between two fences, or 0 for no fence.

    @property
    def severity(self) -> tuple[bool, int]:
        return bool(self.fence_every), self.means

    def __str__(self) -> str:
        steps = ["restrict", "reordered", "reloaded", "recomputed"][self.means > Means.RESTRICT : self.means]
        return (
            ", ".join(steps + [f"fenced every {self.fence_every} operations"] * bool(self.fence_every)) or "unchanged"
        )


class Candidates:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.outline, self.lanes = kernel, Outline(without_fences(kernel)), hardware_thread(kernel).lanes
        self.capacity, graphs = capacity(kernel, self.lanes), graphs_of(self.outline, self.lanes)
        # A run that has room to spare is left as it is.
        tight = self.capacity * 3 // 4
        self.graphs = [g for g in graphs if max(pressures(g, g.operations)) > tight and g.operations]
        self._plans: dict[Recipe, list[Plan]] = {}

    @cached_property
    def _orders(self) -> list[list[list[int]]]:
        return [good_orders(graph, self.capacity - USUAL_MARGIN) for graph in self.graphs]

    def plans(self, recipe: Recipe) -> list[Plan]:
        """For each run, the best plan over its orders."""
        recipe = attrs.evolve(recipe, fence_every=0)
        price, room = recipe.price * (recipe.means >= Means.RELOAD), self.capacity - recipe.margin
        if recipe not in self._plans:
            self._plans[recipe] = [
                min(
                    (planned(graph, order, room, price, recipe.means is Means.RECOMPUTE) for order in orders),
                    key=lambda plan: plan.cost(recipe.price),
                )
                for graph, orders in zip(self.graphs, self._orders)
            ]
        return self._plans[recipe]

    def kernel_of(self, recipe: Recipe) -> Kernel:
        if recipe.means is Means.NONE:
            return self.kernel
        if recipe.means is Means.RESTRICT:
            return rewritten(self.outline, {graph: [place.stmt for place in graph.places] for graph in self.graphs})
        pin = self.kernel.target.compiler * (recipe.means >= Means.RELOAD or bool(recipe.fence_every))
        runs = zip(self.graphs, self.plans(recipe))
        return rewritten(self.outline, {g: statements_of(g, plan.steps, pin, recipe.fence_every) for g, plan in runs})


def good_orders(graph: Graph, room: int) -> list[list[int]]:
    """The order with the lowest peak, and the cheapest ones when values may be got back at a low and a high price."""
    links, rng, sizes = Dependences(graph), Random(0), [float(node.size) for node in graph.nodes]

    def peak(order: list[int]) -> int:
        return max(pressures(graph, links.with_loads(order)))

    lowest = min(links.first_orders(sizes) + links.interleaved_orders(sizes), key=peak)
    for _ in range(2 * (peak(lowest) > room)):
        lowest = min(lowest, links.eager(bisected(links, lowest, sizes, 0, rng), sizes), key=peak)
    found = [lowest]
    for price in _USUAL_PRICE, HIGHEST_PRICE:
        found.append(_cheapest(links, found, room, price, rng))
    return list(map(links.with_loads, found))


def _cheapest(links: Dependences, known: list[list[int]], room: int, price: float, rng: Random) -> list[int]:
    """Bisects the whole order a few times, and then parts of it, and keeps each change that the plan gains by."""

    def cost(order: list[int]) -> float:
        return planned(links.graph, links.with_loads(order), room, price).cost(price)

    weights = prices(links.graph, price)
    seeds = [*known, links.operations, *links.first_orders(weights), *links.interleaved_orders(weights)]
    least, best = min((cost(order), order) for order in seeds)
    for round_ in range(_WHOLE_ROUNDS + _PART_ROUNDS):
        if not least:
            break
        length = len(best) if round_ < _WHOLE_ROUNDS else int(len(best) * rng.uniform(0.05, 0.3))
        start = rng.randint(0, len(best) - length)
        order = bisected(links, best, weights, rng.choice((0.2, 0.5, 0.8)), rng, (start, start + length))
        least, best = min((least, best), (cost(order), order))
    return best
