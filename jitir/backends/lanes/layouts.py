"""Chooses, for each vector, which GPU lane holds each of its elements, and in which of that lane's slots.

Here an element is a lane of the IR's vector, and a lane is one of the GPU's.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from jitir.backends.addresses import Table
from jitir.ir.expr import Expr


def powers_below(count: int) -> list[int]:
    """The bits of an index below `count`."""
    return [1 << bit for bit in range((count - 1).bit_length())]


def _sums(bits: Sequence[int]) -> Any:
    sums = np.zeros(1, np.int64)
    for bit in bits:
        sums = np.concatenate([sums, sums + bit])
    return sums


@attrs.frozen(slots=False)
class LaneLayout:
    """Each bit of a lane's number, and of a slot's, sets one bit of the element's. Lanes that differ only in a bit
    that sets none hold copies. So do the places beyond the last element, and so every place holds a real value."""

    elements: int
    lane_bits: tuple[int, ...]
    slot_bits: tuple[int, ...]

    @classmethod
    def of(cls, elements: int, lane_bits: Sequence[int], first_slot_bits: Sequence[int] = ()) -> LaneLayout:
        """The bits that are not named go to the slots, in order."""
        bits = powers_below(elements)
        slots = [bit for bit in dict.fromkeys([*first_slot_bits, *bits]) if bit in bits and bit not in lane_bits]
        return cls(elements, tuple(bit if bit in bits else 0 for bit in lane_bits), tuple(slots))

    @classmethod
    def blocked(cls, elements: int, width: int, run: int = 1) -> LaneLayout:
        """Runs of adjacent elements are dealt out to the lanes in turn."""
        return cls.of(elements, [run * bit for bit in powers_below(width)])

    @cached_property
    def _places(self) -> Table:
        places = _sums(self.slot_bits)[:, None] + _sums(self.lane_bits)
        return places[: np.flatnonzero(places[:, 0] < self.elements)[-1] + 1]

    @cached_property
    def table(self) -> Table:
        """The element in each place."""
        top = max(self.slot_bits + self.lane_bits)
        return np.where(self._places < self.elements, self._places, self._places - top)

    @property
    def slots(self) -> int:
        return len(self._places)

    @property
    def owners(self) -> Table:
        """True in one place for each element."""
        return (self._places < self.elements) & (np.arange(self._places.shape[1]) & self._copy_bits == 0)

    @property
    def _copy_bits(self) -> int:
        return sum(1 << at for at, bit in enumerate(self.lane_bits) if not bit)

    def find(self, wanted: Table) -> tuple[Table, Table]:
        """The slot and the lane that hold each of these elements, the asking lane if it has one itself."""
        own = np.arange(wanted.shape[1])
        slots, lanes = (
            sum(((wanted & bit != 0) << at for at, bit in enumerate(bits)), np.zeros_like(wanted))
            for bits in (self.slot_bits, self.lane_bits)
        )
        return slots, lanes + (own & self._copy_bits)

    def through(self, indices: Sequence[int], elements: int) -> LaneLayout | None:
        """The layout of a shorter vector in which each lane has element `indices[e]` for each `e` that it has here."""
        moved = {0: 0} | {bit: indices[bit] for bit in powers_below(self.elements)}
        is_regular = _sums(list(moved.values())[1:])[: self.elements].tolist() == list(indices)
        if not is_regular or sorted(filter(None, moved.values())) != powers_below(elements):
            return None
        return LaneLayout.of(elements, [moved[bit] for bit in self.lane_bits], [moved[bit] for bit in self.slot_bits])


class LayoutChooser:
    """Vectors that meet lane by lane share a layout. Any choice is correct, and a good one needs no shuffles.

    A vector is named by its expression, and the contents of a register buffer by the buffer.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        self._parent: dict[Expr, Expr] = {}
        self._elements: dict[Expr, int] = {}
        self._chosen: dict[Expr, LaneLayout] = {}
        self.required: list[tuple[Expr, LaneLayout]] = []  # By a matrix instruction.
        self.runs: list[tuple[Expr, int]] = []  # The elements that one wide access could move.
        self.reductions: list[tuple[Expr, Expr, Sequence[int]]] = []  # A long vector, a short one, and `indices`.
        self.repetitions: list[tuple[Expr, Expr, Sequence[int]]] = []

    def add(self, vector: Expr, elements: int) -> None:
        self._elements[vector] = elements

    def __contains__(self, vector: Expr) -> bool:
        return vector in self._elements

    def _root(self, vector: Expr) -> Expr:
        while (parent := self._parent.get(vector)) is not None:
            self._parent[vector] = vector = self._parent.get(parent, parent)
        return vector

    def join(self, *vectors: Expr | None) -> None:
        roots = dict.fromkeys(self._root(each) for each in vectors if each is not None and each in self)
        for root in list(roots)[1:]:
            self._parent[root] = next(iter(roots))

    def choose(self) -> None:
        for vector, layout in self.required:
            if vector in self:
                self._chosen.setdefault(self._root(vector), layout)
        runs = {self._root(vector): run for vector, run in sorted(self.runs, key=lambda pair: pair[1])}
        self._spread()
        for vector, elements in sorted(self._elements.items(), key=lambda pair: -pair[1]):
            if (root := self._root(vector)) not in self._chosen:
                run = min(runs.get(root, 1), 1 << max(elements // self._width, 1).bit_length() - 1)
                self._chosen[root] = LaneLayout.blocked(elements, self._width, run)
                self._spread()

    def _spread(self) -> None:
        for long, short, indices in self.reductions + self.repetitions:
            if long in self and short in self and self._root(short) not in self._chosen:
                layout = self._chosen.get(self._root(long))
                if layout and (derived := layout.through(indices, self._elements[short])):
                    self._chosen[self._root(short)] = derived
                    return self._spread()

    def of(self, vector: Expr) -> LaneLayout:
        if vector in self:
            return self._chosen[self._root(vector)]
        return LaneLayout.blocked(vector.type.lanes, self._width)
