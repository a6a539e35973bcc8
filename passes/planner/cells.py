"""Follows the contents of headers and counters through a kernel, so that they can be planned afresh."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from jitir.algebra.canonical import Canonicalizer
from jitir.algebra.polynomials import VOLATILE, Sum
from jitir.analysis.intervals import point
from jitir.analysis.outline import Block, Outline, Place
from jitir.ir.expr import LOADS, Binary, Buffer, Expr, Imm, Load, Ptr, Var, buffer_of, offset_of
from jitir.ir.ops import Op
from jitir.ir.stmt import For, Let, Send, StmtGroup, Store
from jitir.ir.types import Type, s32, u64
from jitir.ir.walk import free_vars
from jitir.passes.planner.steps import Field, Header

Contents = dict[Field, Sum]
Growth = dict[tuple[Buffer, Field], Sum | None]  # What one trip adds to a cell; None if it does anything else.


def _field(offset: Expr, type_: Type, stride: int) -> Field | None:
    """A cell is a dense run of 32- or 64-bit integers at a constant offset. Its sign does not matter."""
    if not isinstance(offset, Imm) or not type_.is_int or type_.bits < 32 or stride * 8 != type_.bits:
        return None
    return Field(offset.bits, (s32 if type_.bits == 32 else u64).x(type_.lanes))


def _overlap(a: Field, b: Field) -> bool:
    return a.offset < b.offset + b.type.size and b.offset < a.offset + a.type.size


class Cells:
    """The known contents of the tracked buffers. A buffer that is used in any way that cannot be
    followed goes into `lost`; the walk must then be repeated without it."""

    def __init__(self, outline: Outline, canon: Canonicalizer, tracked: Iterable[Buffer]) -> None:
        self.outline, self.canon = outline, canon
        self.contents: dict[Expr, Contents] = {buffer: {} for buffer in tracked}
        self.lost: set[Expr] = set()
        self._inputs = {param.symbol for param in outline.kernel.params}
        self._tied: list[set[Expr]] = []  # For each open block, the buffers that it stored a tied value to.
        self._snapshots: dict[Expr, Var] = {}
        self._new_lets: list[Let] = []
        self._level: int | None = None  # Set while a tracked store's value is lifted.
        if self.contents:  # The two then refer to each other, which makes them slow to free.
            canon.read = self._read

    def _read(self, node: Any) -> Sum | None:
        buffer = node.children[0]
        if buffer in self.contents and not isinstance(node, Ptr):
            field = _field(node.offset, node.type, node.stride) if isinstance(node, Load) else None
            if field in self.contents[buffer]:
                return self.contents[buffer][field]
            self.lost.add(buffer)
        return self._snapshot(node) if self._level is not None and isinstance(node, Load) else None

    def _snapshot(self, load: Load) -> Sum | None:
        """A counter that cannot be followed is read into a let, so that the headers that use it still can be."""
        if self.canon.data.is_data(load) or not isinstance(load.offset, Imm):
            return None
        if load not in self._snapshots:
            var = self._snapshots[load] = Var(f"{load.buffer.name}_now", load.type)
            self.canon.polys.place(var, self._level or 0, tied=True)
            self._new_lets.append(Let(var, load))
        return self.canon.polys.atom(self._snapshots[load])

    def forget_snapshots(self) -> None:
        """Call it at any other store, and where a block opens or closes."""
        self._snapshots = {}

    def store(self, stmt: Store, level: int) -> list[Let]:
        """Follow a store to a tracked buffer. Returns the lets that must stand in its place."""
        self.canon.forget_loads()
        self._level, self._new_lets = level, []
        value = self.canon.stored(stmt)
        self._level = None
        self.canon.forget_loads()
        field, contents = _field(stmt.offset, stmt.type, stmt.stride), self.contents[stmt.buffer]
        if field is None or stmt.mask is not None or not isinstance(value, Sum) or value.poly.level == VOLATILE:
            self.lost.add(stmt.buffer)
            return []
        if field not in contents:
            for other in [other for other in contents if _overlap(field, other)]:
                del contents[other]
        contents[field] = self.canon.polys.reduced(value, field.type)
        if value.poly.tied:
            self._tied[-1].add(stmt.buffer)
        return self._new_lets

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Around a block. A value that is tied to where it stands is not known after it."""
        self.forget_snapshots()
        self._tied.append(set())
        yield
        for buffer in self._tied.pop():
            self.contents[buffer] = {f: value for f, value in self.contents[buffer].items() if not value.poly.tied}
        self.forget_snapshots()
        self.canon.forget_loads()

    def header(self, send: Send) -> Header | None:
        buffer, start = buffer_of(send.address), offset_of(send.address)
        fields, values, size = [], [], 0
        for field, value in sorted(self.contents[buffer].items(), key=lambda cell: cell[0].offset):
            if isinstance(start, Imm) and not send.message.address_at and field.offset == start.bits + size:
                fields.append(Field(size, field.type))
                values.append(value)
                size += field.type.size
                if size == send.slot_bytes * send.message.slots:
                    return Header(tuple(fields), tuple(values), buffer.name)
        self.lost.add(buffer)
        return None

    def saved(self, place: Place) -> dict[Expr, Contents]:
        """A copy of the buffers that a branch stores to."""
        stmts = (inner.stmt for inner in self.outline.places[place.at : place.end + 1])
        return self.copied({s.buffer: {} for s in stmts if isinstance(s, Store) and s.buffer in self.contents})

    def copied(self, like: dict[Expr, Contents]) -> dict[Expr, Contents]:
        return {buffer: dict(self.contents[buffer]) for buffer in like}

    def restore(self, *states: dict[Expr, Contents]) -> None:
        """Keep what all of the states agree on."""
        for buffer, first in states[0].items():
            self.contents[buffer] = {f: v for f, v in first.items() if all(s[buffer].get(f) == v for s in states)}
        self.canon.forget_loads()

    def growth(self, block: Block, level: int) -> Growth:
        """For a block of the loop at that level."""
        total: Growth = {}
        for place in block.places if self.contents else ():
            stmt, found = place.stmt, Growth()
            if isinstance(stmt, Store) and stmt.buffer in self.contents:
                if field := _field(stmt.offset, stmt.type, stmt.stride):
                    found = {(stmt.buffer, field): self._increment(stmt, field, level)}
            elif place.blocks:
                times = self.outline.ranges.trips(stmt) if isinstance(stmt, For) else point(1)
                regular = isinstance(stmt, For | StmtGroup) and times.lo == times.hi
                for inner in place.blocks:
                    for cell, step in self.growth(inner, level).items():
                        found[cell] = self.canon.polys.scale(step, times.lo) if step and regular else None
            for cell, step in found.items():
                earlier = total.get(cell, self.canon.polys.constant(0))
                total[cell] = self.canon.polys.add(earlier, step) if earlier and step else None
        return total

    def _increment(self, stmt: Store, field: Field, level: int) -> Sum | None:
        value = stmt.value
        if not isinstance(value, Binary) or value.op not in (Op.ADD, Op.SUB) or value.b.summary & LOADS:
            return None
        old = value.a
        if (
            not isinstance(old, Load)
            or old.buffer is not stmt.buffer
            or _field(old.offset, old.type, old.stride) != field
        ):
            return None
        if not value.b.is_const and not all(
            isinstance(symbol, Var) and (symbol in self.canon.known or symbol in self._inputs)
            for symbol in free_vars(value.b)
        ):
            return None
        step = self.canon.polys.scale(self.canon.converted(value.b, value.type), 1 if value.op is Op.ADD else -1)
        return None if step.poly.tied or step.poly.level >= level else step

    def advance(self, start: dict[Expr, Contents], growth: Growth, trips: Sum | None) -> None:
        """Set the cells that a loop stores to, as they are after so many trips from `start`."""
        polys = self.canon.polys
        for buffer, contents in start.items():
            self.contents[buffer] = dict(contents)
        stored: dict[Expr, list[Field]] = {}
        for buffer, field in growth:
            stored.setdefault(buffer, []).append(field)
        for buffer, fields in stored.items():
            for field, value in start[buffer].items():
                touching = [other for other in fields if _overlap(field, other)]
                step = growth[buffer, field] if touching == [field] else None  # type: ignore[index]
                moved = polys.multiply(step, trips) if step and trips else None
                if moved is not None and not moved.poly.tied:
                    self.contents[buffer][field] = polys.reduced(polys.add(value, moved), field.type)
                elif touching:
                    del self.contents[buffer][field]
        self.canon.forget_loads()
