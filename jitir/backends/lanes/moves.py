"""Builds what one lane computes: its part of a constant, and elements that other lanes hold.

A value has one IR lane for each slot, or is a scalar that stands for all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from jitir.backends.addresses import Table
from jitir.backends.lanes.layouts import LaneLayout, powers_below
from jitir.backends.lanes.primitives import shuffle, shuffle_xor
from jitir.interp.operators import to_stored
from jitir.ir.expr import ZERO, Apply, Expr, Imm, Select, Shuffle, cast
from jitir.ir.lanes import BITCAST
from jitir.ir.make import vector
from jitir.ir.types import Type, s32, s64, type_of, u32


def distinct(rows: Table) -> tuple[Table, list[int]]:
    """Each row once, and where each of the given ones went."""
    places: dict[bytes, int] = {}
    order = [places.setdefault(row.tobytes(), len(places)) for row in rows]
    return rows[np.unique(order, return_index=True)[1]], order


def picked(value: Expr, slots: Sequence[int]) -> Expr:
    if value.type.lanes == 1 or list(slots) == list(range(value.type.lanes)):
        return value
    if isinstance(value, Shuffle):
        return picked(value.a, [0]) if value.is_broadcast else _shuffled(value.parts, [value.indices[s] for s in slots])
    return _shuffled([value], slots)


def _shuffled(parts: Sequence[Expr], indices: Sequence[int]) -> Expr:
    if len(set(indices)) > 1:
        return Shuffle(parts, indices)
    one = Shuffle(parts, indices[:1])
    ((part, at),) = one.sources()
    return cast(one.type, part if part.type.lanes == 1 else Shuffle([part], [at]))


def converted(value: Expr, elem: Type) -> Expr:
    """A cast of each slot. That of a single bool would pack it."""
    if value.type.is_bool and elem.is_int and not elem.signed:
        value = cast(s32.x(value.type.lanes), value)
    return cast(elem.x(value.type.lanes), value)


def _per_slot(values: Sequence[int], type_: Type) -> Expr:
    items = [Imm.from_bits(value if type_.is_float else type_.wrap(value), type_) for value in values]
    return items[0] if len(set(items)) == 1 else vector(items)


class Lanes:
    """`own` is the number of the lane that runs the code."""

    def __init__(self, own: Expr, width: int) -> None:
        self.own, self.width = own, width

    def mask(self, truths: Table) -> Expr:
        if (truths == truths[:, :1]).all():
            return _per_slot(truths[:, 0].astype(int).tolist(), type_of("bool"))
        counts = truths.sum(axis=1)
        if (truths == (np.arange(self.width) < counts[:, None])).all():
            return self.own < _per_slot(counts.tolist(), s32)
        words = _per_slot((truths @ (1 << np.arange(self.width))).tolist(), u32)
        return ((words >> self.own) & 1).ne(0)

    def constant(self, values: Table, type_: Type) -> Expr:
        if type_.is_bool:
            return self.mask(values)
        if type_.is_int:
            return converted(self.integers(values, s64 if type_.bits == 64 else s32), type_)
        bits = np.ascontiguousarray(to_stored(values, type_)).view(f"u{type_.size}")
        if (bits == bits[:, :1]).all():
            return _per_slot(bits[:, 0].tolist(), type_)
        return Apply(BITCAST.name, [self.constant(bits, type_of(f"u{type_.bits}"))], [str(type_)])

    def integers(self, values: Table, type_: Type = s32) -> Expr:
        """A constant for each slot, plus fields of the lane's number, plus whatever that leaves, bit by bit."""
        values, own = values.astype(f"i{type_.size}"), np.arange(self.width)
        rest, terms = values - values[:, :1], list[Expr]()
        fields: list[list[Any]] = []  # The lowest bit, the bit beyond the highest, and what the lowest adds.
        for bit in powers_below(self.width):
            step = rest[:, bit].copy()
            rest = rest - step[:, None] * (own & bit != 0)
            if fields and (step == fields[-1][2] * (bit // fields[-1][0])).all():
                fields[-1][1] *= 2
            else:
                fields.append([bit, 2 * bit, step])
        for low, end, step in fields:
            field = self.own if end == self.width else self.own & end - 1
            field = cast(type_, field >> low.bit_length() - 1 if low > 1 else field)
            if step.any():
                terms.append(field if (step == 1).all() else field * _per_slot(step.tolist(), type_))
        for plane in range(type_.bits if rest.any() else 0):
            if (has_bit := (rest >> plane) & 1 != 0).any():
                terms.append(Select(self.mask(has_bit), _per_slot([1 << plane], type_), Imm(0, type_)))
        starts = [_per_slot(values[:, 0].tolist(), type_)] * bool(values[:, 0].any())
        return reduce(add, terms + starts) if terms or starts else cast(type_, ZERO)

    def merged(self, sources: Table, slots_from: Callable[[int, Any], Expr]) -> Expr:
        """In each place, what its source gives. `slots_from(source, rows)` builds those rows of one source."""
        slots: dict[int, Expr] = {}
        for source in np.unique(sources).tolist():
            rows = np.flatnonzero((sources == source).any(axis=1))
            value = slots_from(source, rows)
            if (sources == source).all():
                return value
            for at, row in enumerate(rows.tolist()):
                new = picked(value, [at])
                if row in slots:
                    new = converted(Select(self.mask(sources[row : row + 1] == source), new, slots[row]), new.type)
                slots[row] = new
        return vector([slots[row] for row in range(len(sources))]) if len(sources) > 1 else slots[0]

    def gathered(self, value: Expr, layout: LaneLayout, wanted: Table) -> Expr:
        """The wanted elements of a value that has this layout."""
        (slots, lanes), own = layout.find(wanted), np.arange(self.width)
        if (slots == slots[:, :1]).all() and (lanes == lanes[0]).all():
            return self._from(picked(value, slots[:, 0].tolist()), lanes[0])

        def slots_from(slot: int, rows: Any) -> Expr:
            routes, order = distinct(np.where(slots[rows] == slot, lanes[rows], own))
            moved = [self._from(picked(value, [slot]), route) for route in routes]
            return picked(vector(moved), order) if len(moved) > 1 else moved[0]

        return self.merged(slots, slots_from)

    def _from(self, value: Expr, lanes: Any) -> Expr:
        flipped = lanes ^ np.arange(self.width)
        if not flipped.any():
            return value
        if (flipped == flipped[0]).all():
            return shuffle_xor(value, int(flipped[0]), self.width)
        return shuffle(value, self.integers(lanes[None]), self.width)
