"""Orders of a graph's operations that keep few values live."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from jitir.fitting.graph import Graph


class Dependences:
    """A graph without its floating loads: those that nothing must wait for, and that go right before their first use.

    The orders here leave them out, until `with_loads`.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, nodes = graph, graph.nodes
        floats = [node.is_load and not node.after for node in nodes]
        for at in graph.outputs + [at for node in nodes for at in node.after + node.operands * node.is_load]:
            floats[at] = False
        self.operations = [at for at in graph.operations if not floats[at]]
        self.awaited: list[list[int]] = [[] for _ in nodes]
        self.followers: list[list[int]] = [[] for _ in nodes]
        self.users: list[list[int]] = [[] for _ in nodes]
        self.touched = [(*node.operands, at) for at, node in enumerate(nodes)]
        for at in self.operations:
            direct = nodes[at].operands + nodes[at].after
            for earlier in dict.fromkeys(
                a for each in direct for a in (nodes[each].operands if floats[each] else [each])
            ):
                if nodes[earlier].stmt:
                    self.awaited[at].append(earlier)
                    self.followers[earlier].append(at)
            for operand in nodes[at].operands:
                self.users[operand].append(at)

    def with_loads(self, order: Iterable[int]) -> list[int]:
        nodes, placed = self.graph.nodes, dict[int, None]()
        for at in order:
            placed |= dict.fromkeys(each for each in (*nodes[at].operands, at) if nodes[each].stmt)
        return list(placed)

    def depth_first(self, roots: Sequence[int], priority: Sequence[float]) -> list[int]:
        """Each root right after what it needs. Of its operands, that of the highest priority is finished first."""
        seen, order = set(), []
        pending = [(root, False) for root in reversed(roots)]
        while pending:
            at, entered = pending.pop()
            if entered:
                order.append(at)
            elif at not in seen:
                seen.add(at)
                pending += [(at, True), *((each, False) for each in sorted(self.awaited[at], key=priority.__getitem__))]
        return order

    def eager(self, order: Sequence[int], weights: Sequence[float]) -> list[int]:
        """Follows `order`, but does at once each operation that is ready and frees as much as it takes."""
        nodes, result = self.graph.nodes, []
        waits, left = [len(each) for each in self.awaited], [len(each) for each in self.users]
        for output in self.graph.outputs:
            left[output] += 1
        done = [node.stmt is None for node in nodes]

        def gain(at: int) -> float:
            return (
                sum(weights[each] * ((left[each] == 1) - (not done[each])) for each in nodes[at].operands) - weights[at]
            )

        for first in order:
            pending = [first]
            while pending:
                at = pending.pop()
                if done[at] or waits[at] or (at != first and gain(at) < 0):
                    continue
                done[at] = True
                result.append(at)
                for operand in nodes[at].operands:
                    left[operand] -= 1
                    if left[operand] == 1 or not done[operand]:
                        pending += self.users[operand]
                    done[operand] = True
                for follower in self.followers[at]:
                    waits[follower] -= 1
                pending += reversed(self.followers[at])
        return result

    def first_orders(self, weights: Sequence[float]) -> list[list[int]]:
        """The graph's own order, and its results one after another, each made eager."""
        needs = [0.0] * len(self.awaited)  # Sethi and Ullman's numbers, as if the graph were a tree.
        for at in self.operations:
            operands = sorted((needs[each] for each in self.awaited[at]), reverse=True)
            needs[at] = max((need + rank for rank, need in enumerate(operands)), default=1)
        roots = [at for at in self.operations if not self.followers[at]]
        seeds = [self.depth_first(each, needs) for each in (roots, roots[::-1], sorted(roots, key=needs.__getitem__))]
        return [self.eager(seed, weights) for seed in (self.operations, *seeds)]

    def interleaved_orders(self, weights: Sequence[float]) -> list[list[int]]:
        """Orders that advance all long sums together, as when each takes a term from every shared value in turn."""
        height, ready = [0] * len(self.awaited), [-1] * len(self.awaited)
        for at in reversed(self.operations):
            height[at] = max((height[each] + 1 for each in self.followers[at]), default=0)
        for at in self.operations:  # The last shared value that each needs.
            ready[at] = (
                at if len(self.followers[at]) > 1 else max((ready[each] for each in self.awaited[at]), default=-1)
            )
        joins = [at for at in self.operations if len(self.awaited[at]) > 1 or not self.followers[at]]
        seeds = sorted(joins, key=lambda at: -height[at]), sorted(joins, key=ready.__getitem__)
        return [self.eager(self.depth_first(seed, height), weights) for seed in seeds]
