"""Rewrites an expression on vectors as the work of one GPU lane."""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from jitir.backends.addresses import Table, Vectors
from jitir.backends.lanes.layouts import LaneLayout, LayoutChooser, powers_below
from jitir.backends.lanes.matrix import MatrixUnit, product
from jitir.backends.lanes.moves import Lanes, converted, distinct, picked
from jitir.backends.lanes.normalize import Undistributable, is_reduction
from jitir.backends.lanes.primitives import ballot, bf16_step, shuffle_xor
from jitir.ir.dots import CONTRACT, DOT, Contraction, group_size
from jitir.ir.expr import TRUE, Apply, Binary, Buffer, Cast, Expr, Imm, Load, Ptr, Select, Shuffle, Var, cast
from jitir.ir.intrinsics import function_named, is_built_in
from jitir.ir.lanes import COMBINERS
from jitir.ir.make import broadcast, lane
from jitir.ir.ops import BITWISE, COMPARES, Op, is_pack, is_unpack
from jitir.ir.stmt import Alloc, Stmt, Store
from jitir.ir.types import Type, bf16, s32, u32

_DEEPEST_RECOMPUTED = 8  # Each shuffle of indices that are computed anew could double the code, as in a scan.
_MOST_PRODUCTS = 1 << 13  # That one lane spells out for a contraction.


def is_product(node: Expr) -> bool:
    return isinstance(node, Apply) and any(node.name == each.name and is_built_in(each) for each in (CONTRACT, DOT))


def matrix_shape(node: Expr, unit: MatrixUnit | None) -> Contraction | None:
    """The shape of a contraction that the unit can take."""
    if unit is None or not isinstance(node, Apply) or not is_product(node) or node.name != CONTRACT.name:
        return None
    shape = Contraction.of(node.args[1].type, node.options)
    return shape if unit.takes(shape, node.args[1].type) else None


class Values:
    """`at(node, table)` is the value whose slots hold the table's elements of the node.

    The request passes down through operators to the leaves. Constants are computed where they are wanted, so only
    what lies in registers ever moves between lanes. Statements that a value needs first go to `before`.
    """

    def __init__(self, lanes: Lanes, layouts: LayoutChooser, vectors: Vectors, unit: MatrixUnit | None) -> None:
        self.lanes, self.layouts, self.vectors, self.unit = lanes, layouts, vectors, unit
        self.homes: dict[Expr, Expr] = {}  # What stands for each symbol: a vector's slots, or a buffer of those.
        self.items: dict[Buffer, Type] = {}
        self.before: list[Stmt] = []
        self.known: dict[tuple[Expr, bytes], Expr] = {}  # Within one statement.
        self._one = np.zeros((1, lanes.width), np.int64)

    def scalar(self, node: Expr) -> Expr:
        """Its first lane, which every GPU lane gets."""
        return self.at(node, self._one)

    def at(self, node: Expr, table: Table) -> Expr:
        table, order = (self._one, [0]) if node.type.lanes == 1 else distinct(table)
        key = node, table.tobytes()
        if key not in self.known:
            self.known[key] = self._computed(self.vectors.resolved(node), table)
        return picked(self.known[key], order)

    def moved(self, node: Expr, table: Table) -> Expr:
        """As `at`, but data is computed once, where it lies, and moved afterwards."""
        is_cheap = node.depth <= _DEEPEST_RECOMPUTED or node.type.lanes == 1 or self.vectors.constant(node) is not None
        if node not in self.layouts and is_cheap:
            return self.at(node, table)
        layout, (table, order) = self.layouts.of(node), distinct(table)
        return picked(self.lanes.gathered(self.at(node, layout.table), layout, table), order)

    def place(self, place: Load) -> Load:
        """This lane's part of an access to registers."""
        buffer, offset = place.buffer, self.scalar(place.offset)
        if buffer not in self.items:
            return Load(place.type, buffer, offset)
        type_, home = place.type.x(self.layouts.of(buffer).slots), self.homes[buffer]
        item = Imm(offset.bits // place.type.size * type_.size) if isinstance(offset, Imm) else None
        assert isinstance(home, Buffer)
        return Load(type_, home, offset // place.type.size * type_.size if item is None else item)

    def _computed(self, node: Expr, table: Table) -> Expr:
        if node.type.lanes > 1 and (values := self.vectors.constant(node)) is not None:
            return self.lanes.constant(values[table], node.type.elem)
        if node.type.is_bool and (truths := self.vectors.ranges.of(node)).lo == truths.hi:
            return Imm(bool(truths.lo))
        if isinstance(node, Binary) and node.op in COMPARES and len(table) > 1:
            return self._compared(node, table)
        if isinstance(node, Load):
            place = self.place(node)
            return self.lanes.gathered(place, self.layouts.of(node), table) if node.type.lanes > 1 else place
        if isinstance(node, Var) and node.type.lanes > 1:
            if node in self.homes:
                return self.lanes.gathered(self.homes[node], self.layouts.of(node), table)
            return self.lanes.merged(table, lambda element, rows: lane(node, element))  # A parameter.
        if isinstance(node, Shuffle):
            return self._shuffled(node, table)
        if isinstance(node, Cast):
            return self._cast(node, table)
        if isinstance(node, Apply):
            return self._applied(node, table)
        if isinstance(node, Ptr) or not node.children:
            return self.homes.get(node, node).with_children([self.scalar(child) for child in node.children])
        operands = [self.at(child, table) for child in node.children]
        if isinstance(node, Binary) and node.op in BITWISE:  # Their type depends on which operand is constant.
            a, b = (converted(operand, node.type.elem) for operand in operands)
            return (b if a is TRUE else a) if node.op is Op.AND and TRUE in (a, b) else Binary(node.op, a, b)
        return node.with_children(operands)

    def _compared(self, node: Binary, table: Table) -> Expr:
        """One compare serves each run of slots that agree, and it has an immediate if their distances are constant."""
        vectors, (a, b) = self.vectors, node.children
        if len(table) % 2 == 0 and vectors.is_even(node, table.T.reshape(-1, 2)):
            return self.at(node, np.repeat(table[::2], 2, axis=0))
        distances, room = vectors.distances(a, table), vectors.ranges.of(b).plus(vectors.ranges.of(a).scaled(-1))
        is_linear = distances and list(distances) == [None] and vectors.distances(b, table) == {}
        if distances and is_linear and node.operand_type.elem is s32 and room.fits(s32):
            return Binary(node.op, self.lanes.integers(distances[None]), self.at(b, table[:1]) - self.at(a, table[:1]))
        return Binary(node.op, self.at(a, table), self.at(b, table))

    def _shuffled(self, node: Shuffle, table: Table) -> Expr:
        starts = np.cumsum([0, *(part.type.lanes for part in node.parts)])
        elements = np.array(node.indices)[table]
        parts = np.searchsorted(starts, elements, "right") - 1

        def slots_from(part: int, rows: Any) -> Expr:
            wanted = np.where(parts[rows] == part, elements[rows] - starts[part], -1)
            wanted = np.where(wanted < 0, wanted.max(axis=1, keepdims=True), wanted)
            return converted(self.moved(node.parts[part], wanted), node.type.elem)

        return self.lanes.merged(parts, slots_from)

    def _cast(self, node: Cast, table: Table) -> Expr:
        to, source, width = node.type, node.a.type, self.lanes.width
        if is_pack(to, source) and source.lanes > 1:
            layout = LaneLayout.blocked(source.lanes, width)
            bits = self.moved(node.a, layout.table)
            words = [ballot(picked(bits, [slot]), width) << slot * width for slot in range(layout.slots)]
            return cast(to, reduce(or_, words) & Imm((1 << source.lanes) - 1, u32))
        if is_unpack(to, source) and to.lanes > 1:
            return ((self.scalar(node.a) >> self.lanes.integers(table)) & 1).ne(0)
        value = self.at(node.a, table)
        return Cast(to, value) if to.lanes == 1 else converted(value, to.elem)

    def _applied(self, node: Apply, table: Table) -> Expr:
        if is_reduction(node):
            return self.lanes.gathered(*self._reduced(node), table)
        if is_product(node):
            layout = self.layouts.of(node)
            return self.lanes.gathered(self._product(node, layout.table), layout, table)
        function = function_named(node.name)
        if not function.per_lane and any(each.type.lanes > 1 for each in (node, *node.args)):
            raise Undistributable(f"@{node.name} is written for whole vectors")
        args = [self.at(arg, table) for arg in node.args]
        if not function.expression:
            args = [broadcast(new, len(table)) if old.type.lanes > 1 else new for old, new in zip(node.args, args)]
        return node.with_children(args)

    def _reduced(self, node: Apply) -> tuple[Expr, LaneLayout]:
        (operand,), op, width = node.args, COMBINERS[str(node.options[0])], int(node.options[1])
        layout = self.layouts.of(operand)
        value, slots, bits = self.at(operand, layout.table), layout.slots, powers_below(width)[::-1]
        slot_bits, lane_bits = list(layout.slot_bits), list(layout.lane_bits)
        if op is not Op.ADD or not node.type.is_float:  # Any order gives the same bits, so shuffle as little as can be.
            bits.sort(key=lambda bit: bit not in slot_bits)
        for at, bit in enumerate(bits):
            flipped = 0 if bit in slot_bits else 1 << lane_bits.index(bit)
            folded = next((each for each in bits[at:] if each in slot_bits), None)
            if folded is None:
                value = Binary(op, value, shuffle_xor(value, flipped, self.lanes.width))
                continue
            apart = 1 << slot_bits.index(folded)
            firsts = [slot for slot in range(slots) if not slot & apart]
            low, high = picked(value, firsts), picked(value, [slot + apart for slot in firsts])
            if flipped:  # Each of two lanes takes over half of the slots, so later steps have less to move.
                is_high, lane_bits[lane_bits.index(bit)] = (self.lanes.own & flipped).ne(0), folded
                low, high = (
                    Select(is_high, high, low),
                    shuffle_xor(Select(is_high, low, high), flipped, self.lanes.width),
                )
            value, slots = Binary(op, low, high), len(firsts)
            slot_bits.remove(folded)
        result = layout.through([element // width for element in range(layout.elements)], node.type.lanes)
        assert result is not None
        return value, result

    def _product(self, node: Apply, table: Table) -> Expr:
        (acc, a, b), operand = node.args, node.args[1].type
        if self.unit and (shape := matrix_shape(node, self.unit)):
            layouts = self.unit.layouts(shape)
            start, *factors = (broadcast(self.moved(x, at.table), at.slots) for x, at in zip(node.args, layouts))
            return self.lanes.gathered(
                product(self.unit, shape, operand, start, *map(self._words, factors)), layouts[0], table
            )
        if node.name == DOT.name:
            terms = [(table * group_size(operand) + term,) * 2 for term in range(group_size(operand))]
        else:
            shape = Contraction.of(operand, node.options)
            terms = [(shape.a_index(table // shape.n, p), shape.b_index(p, table % shape.n)) for p in range(shape.k)]
        if len(terms) * len(table) > _MOST_PRODUCTS:
            raise Undistributable(f"each lane would spell out {len(terms) * len(table)} products of @{node.name}")
        total = self.at(acc, table)
        for term in sorted(range(len(terms)), key=lambda term: term ^ (operand.elem is bf16)):
            x, y = (converted(self.moved(side, at), acc.type.elem) for side, at in zip((a, b), terms[term]))
            total = bf16_step(total, x, y) if operand.elem is bf16 else total + x * y
        return total

    def _words(self, halves: Expr) -> Expr:
        if not isinstance(halves, Load):
            buffer = Buffer("fragment", halves.type.size)
            self.before += [Alloc(buffer), Store(buffer, 0, halves)]
            halves = Load(halves.type, buffer)
        return Load(u32.x(halves.type.lanes // 2), halves.buffer, halves.offset)
