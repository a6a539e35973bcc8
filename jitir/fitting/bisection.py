"""Improves an order by recursive bisection: it cuts the order in two, moves operations across the cut so that fewer
values cross it, and does the same within each part.

The moves are Fiduccia and Mattheyses's, kept to those that leave every operation behind its operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush
from random import Random

from jitir.fitting.orders import Dependences

_SMALLEST = 6  # Operations in a part that is still cut.
_PASSES = 4
_SLACK = 0.1  # How far the cut may drift, as a share of the part.


def bisected(
    links: Dependences,
    order: Sequence[int],
    weights: Sequence[float],
    reuse: float,
    rng: Random,
    part: tuple[int, int] | None = None,
) -> list[int]:
    """A value costs its weight where it is live across a cut. The share `reuse` of that is due only if both parts
    use it, since a value that is spilled anyway costs nothing in a part that does not need it.

    Only the positions in `part` change, if that is given.
    """
    order, parts = list(order), [part or (0, len(order))]
    while parts := [(start, end) for start, end in parts if end - start >= _SMALLEST]:
        first, last = dict.fromkeys(links.graph.inputs, -1), {}
        for position, at in enumerate(order):
            for value in links.touched[at]:
                first.setdefault(value, position)
                last[value] = position
        last |= dict.fromkeys(links.graph.outputs, len(order))
        smaller = []
        for start, end in parts:
            cut = _Cut(links, order[start:end], round((end - start) * rng.uniform(0.35, 0.65)))
            for value, pins in cut.pins_by_value().items():
                outside = first[value] < start, last[value] >= end
                if any(outside):
                    cut.add_net(pins, weights[value] * (1 - reuse), *outside)
                cut.add_net(pins, weights[value] * (reuse if any(outside) else 1), False, False)
            left, right = cut.improved()
            order[start:end], middle = left + right, start + len(left)
            smaller += [(start, middle), (middle, end)]
        parts = smaller
    return order


class _Cut:
    """Operations are numbered within the part. A net is the operations that touch one value."""

    def __init__(self, links: Dependences, part: list[int], middle: int) -> None:
        self.links, self.part, self.middle = links, part, middle
        number = {at: local for local, at in enumerate(part)}
        # What keeps an operation on each side: its followers on the left, and what it waits for on the right.
        self.holders = [
            [[number[other] for other in edges[at] if other in number] for at in part]
            for edges in (links.followers, links.awaited)
        ]
        self.side = [int(local >= middle) for local in range(len(part))]
        self.nets: list[tuple[list[int], float, bool, bool]] = []
        self.nets_of: list[list[int]] = [[] for _ in part]

    def pins_by_value(self) -> dict[int, list[int]]:
        pins: dict[int, list[int]] = {}
        for local, at in enumerate(self.part):
            for value in self.links.touched[at]:
                pins.setdefault(value, []).append(local)
        return pins

    def add_net(self, pins: list[int], weight: float, on_left: bool, on_right: bool) -> None:
        """It may also be touched to the left or to the right of the whole part."""
        if weight and len(pins) + on_left + on_right > 1 and not (on_left and on_right):
            for pin in pins:
                self.nets_of[pin].append(len(self.nets))
            self.nets.append((pins, weight, on_left, on_right))

    def improved(self) -> tuple[list[int], list[int]]:
        for _ in range(_PASSES):
            if not self._pass():
                break
        left, right = ([at for at, side in zip(self.part, self.side) if side == each] for each in (0, 1))
        return left, right

    def _pass(self) -> bool:
        """Make the best move again and again, even if it loses, and then go back to the best cut seen."""
        side, nets, holders, size = self.side, self.nets, self.holders, len(self.side)
        counts, gains = [], [0.0] * size
        for pins, weight, before, after in nets:
            right = sum([side[pin] for pin in pins])
            count = [len(pins) - right + before, right + after]
            counts.append(count)
            if min(count) < 2:
                for pin in pins:
                    gains[pin] += weight * ((count[side[pin]] == 1) - (count[1 - side[pin]] == 0))
        held = [sum([side[other] == own for other in holders[own][at]]) for at, own in enumerate(side)]
        heaps: tuple[list[tuple[float, int, int]], ...] = [], []
        for at in range(size):
            if not held[at]:
                heappush(heaps[side[at]], (-gains[at], 0, at))
        slack, on_left = max(size * _SLACK, 1), size - sum(side)
        moved, moves, total, best, kept = [False] * size, list[int](), 0.0, 1e-9, 0
        while len(moves) - kept < 20 + size // 8:
            for heap in heaps:
                while heap and (moved[at := heap[0][2]] or held[at] or -heap[0][0] != gains[at]):
                    heappop(heap)
            allowed = on_left - 1 >= max(self.middle - slack, 1), on_left + 1 <= min(self.middle + slack, size - 1)
            choices = [heap[0] for heap, may in zip(heaps, allowed) if heap and may]
            if not choices:
                break
            at = min(choices)[2]
            old, new, changed = side[at], 1 - side[at], []
            total, on_left, moved[at], side[at] = total + gains[at], on_left + old - new, True, new
            moves.append(at)
            for net in self.nets_of[at]:
                count, (pins, weight, _, _) = counts[net], nets[net]
                stayers = weight * ((count[new] == 0) + (count[old] == 2))
                others = weight * ((count[new] == 1) + (count[old] == 1))
                count[old] -= 1
                count[new] += 1
                if stayers or others:
                    for pin in pins:
                        gains[pin] += stayers if side[pin] == old else -others
                    changed += pins
            for other in holders[new][at]:
                held[other] -= 1
                changed.append(other)
            for other in holders[old][at]:
                held[other] += 1
            for other in changed:  # Among equal gains the newest goes first, so that a chain moves as a whole.
                if not moved[other] and not held[other]:
                    heappush(heaps[side[other]], (-gains[other], -len(moves), other))
            if total > best:
                best, kept = total + 1e-9, len(moves)
        for at in moves[kept:]:
            side[at] = 1 - side[at]
        return kept > 0
