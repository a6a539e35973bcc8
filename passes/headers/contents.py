"""Follows the contents of headers and counters through a kernel as it is walked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from jitir.algebra.canonical import Algebra
from jitir.algebra.polynomials import Sum
from jitir.analysis.outline import Block, Outline, Place
from jitir.ir.expr import LOADS, Binary, Buffer, Expr, Header, Imm, Load, Ptr, Var, buffer_of, offset_of
from jitir.ir.ops import Op
from jitir.ir.stmt import For, Let, Send, StmtGroup, Store
from jitir.ir.types import Type
from jitir.ir.walk import free_vars
from jitir.passes.headers.requests import Field
from jitir.values.intervals import point
from jitir.values.levels import VOLATILE

Contents = dict[Field, Sum]
Growth = dict[tuple[Buffer, Field], Sum | None]  # What one trip adds to a cell; None if it does anything else.


def _field(offset: Expr, type_: Type, stride: int) -> Field | None:
    """A cell is a dense run of 32- or 64-bit integers at a constant offset. Its sign does not matter."""
    if not isinstance(offset, Imm) or not type_.is_int or type_.bits < 32 or stride * 8 != type_.bits:
        return None
    return Field.at(offset.bits, type_)


def _overlap(a: Field, b: Field) -> bool:
    return a.offset < b.end and b.offset < a.end


class BufferContents:
    """The known contents of the tracked buffers. A buffer that is used in any way that cannot be
    followed goes into `lost`; the walk must then be repeated without it."""

    def __init__(self, outline: Outline, algebra: Algebra, tracked: Iterable[Buffer]) -> None:
        self.outline, self.algebra = outline, algebra
        self.contents: dict[Expr, Contents] = {buffer: {} for buffer in tracked}
        self.lost: set[Expr] = set()
        self._inputs = {param.symbol for param in outline.kernel.params}
        self._anchored: list[set[Expr]] = []  # For each open block, the buffers that it stored an anchored value to.
        self._snapshots: dict[Expr, Var] = {}
        self._new_lets: list[Let] = []
        self._origin: dict[str, Any] = {}
        self._level: int | None = None  # Set while a tracked store's value is lifted.
        algebra.read = self._read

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
        if self.algebra.data.is_data(load) or not isinstance(load.offset, Imm):
            return None
        if load not in self._snapshots:
            var = self._snapshots[load] = Var(f"{load.buffer.name}_now", load.type)
            self.algebra.polys.define(var, self._level or 0, anchored=True)
            self._new_lets.append(Let(var, load, **self._origin))
        return self.algebra.polys.atom(self._snapshots[load])

    def forget_snapshots(self) -> None:
        """Call it at any other store, and where a block opens or closes."""
        self._snapshots = {}

    def store(self, stmt: Store, level: int) -> list[Let]:
        """Follow a store to a tracked buffer. Returns the lets that must stand in its place."""
        self.algebra.forget_loads()
        self._level, self._new_lets, self._origin = level, [], stmt.origin
        value = self.algebra.stored(stmt)
        self._level = None
        self.algebra.forget_loads()
        field, contents = _field(stmt.offset, stmt.type, stmt.stride), self.contents[stmt.buffer]
        if field is None or stmt.mask is not None or not isinstance(value, Sum) or value.level == VOLATILE:
            self.lost.add(stmt.buffer)
            return []
        if field not in contents:
            for other in [other for other in contents if _overlap(field, other)]:
                del contents[other]
        contents[field] = self.algebra.polys.reduced(value, field.type)
        if value.poly.anchored:
            self._anchored[-1].add(stmt.buffer)
        return self._new_lets

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Around a block. An anchored value means something only inside it."""
        self.forget_snapshots()
        self._anchored.append(set())
        yield
        for buffer in self._anchored.pop():
            self.contents[buffer] = {f: value for f, value in self.contents[buffer].items() if not value.poly.anchored}
        self.forget_snapshots()
        self.algebra.forget_loads()

    def header(self, send: Send) -> Header | None:
        """The fields that a send finds in its header, if they are all known."""
        buffer, start = buffer_of(send.address), offset_of(send.address)
        fields, size, algebra = [], 0, self.algebra
        for field, value in sorted(self.contents[buffer].items(), key=lambda cell: cell[0].offset):
            if isinstance(start, Imm) and not send.message.address_at and field.offset == start.bits + size:
                fields.append(algebra.remember(algebra.writer.write_plain(value, field.type), value))
                size += field.type.size
                if size == send.slot_bytes * send.message.slots:
                    return Header(buffer.name, fields)
        self.lost.add(buffer)
        return None

    def finish(self) -> set[Expr]:
        """The buffers that were lost. The algebra reads no more from here."""
        self.algebra.forget_loads()
        self.algebra.read = lambda node: None
        return self.lost

    def saved(self, *places: Place) -> dict[Expr, Contents]:
        """A copy of the buffers that these statements store to."""
        inside = (inner.stmt for place in places for inner in self.outline.places[place.at : place.end + 1])
        stored = {stmt.buffer: None for stmt in inside if isinstance(stmt, Store) and stmt.buffer in self.contents}
        return {buffer: dict(self.contents[buffer]) for buffer in stored}

    def restore(self, state: dict[Expr, Contents]) -> None:
        self.contents.update({buffer: dict(contents) for buffer, contents in state.items()})
        self.algebra.forget_loads()

    def merge(self, at_entry: dict[Expr, Contents], at_exits: list[dict[Expr, Contents]]) -> None:
        """After a branch, keep what all arms agree on. Each exit has only the buffers that its arm stored to."""
        versions: dict[Expr, list[Contents]] = {buffer: [] for buffer in at_entry}
        for state in at_exits:
            for buffer, contents in state.items():
                versions[buffer].append(contents)
        for buffer, (first, *others) in versions.items():
            others += [at_entry[buffer]] * (len(others) + 1 < len(at_exits))
            self.contents[buffer] = {f: v for f, v in first.items() if all(other.get(f) == v for other in others)}
        self.algebra.forget_loads()

    def growth(self, block: Block, level: int, start: dict[Expr, Contents]) -> Growth:
        """For a block of the loop at that level. Only the buffers that hold something at its `start` matter."""
        total: Growth = {}
        for place in block.places if any(start.values()) else ():
            stmt, found = place.stmt, Growth()
            if isinstance(stmt, Store) and start.get(stmt.buffer):
                if field := _field(stmt.offset, stmt.type, stmt.stride):
                    found = {(stmt.buffer, field): self._increment(stmt, field, level)}
            elif place.blocks:
                times = self.outline.ranges.trips(stmt) if isinstance(stmt, For) else point(1)
                regular = isinstance(stmt, For | StmtGroup) and times.lo == times.hi
                for inner in place.blocks:
                    for cell, step in self.growth(inner, level, start).items():
                        found[cell] = self.algebra.polys.scale(step, times.lo) if step and regular else None
            for cell, step in found.items():
                earlier = total.get(cell, self.algebra.polys.constant(0))
                total[cell] = self.algebra.polys.add(earlier, step) if earlier and step else None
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
            isinstance(symbol, Var) and (symbol in self.algebra.known or symbol in self._inputs)
            for symbol in free_vars(value.b)
        ):
            return None
        step = self.algebra.polys.scale(self.algebra.converted(value.b, value.type), 1 if value.op is Op.ADD else -1)
        return None if step.poly.anchored or step.poly.level >= level else step

    def advance(self, start: dict[Expr, Contents], growth: Growth, trips: Sum | None) -> None:
        """Set the cells that a loop stores to, as they are after so many trips from `start`."""
        polys = self.algebra.polys
        self.restore(start)
        stored: dict[Buffer, list[Field]] = {}
        for buffer, field in growth:
            stored.setdefault(buffer, []).append(field)
        for buffer, fields in stored.items():
            for field, value in start[buffer].items():
                touching = [other for other in fields if _overlap(field, other)]
                step = growth[buffer, field] if touching == [field] else None
                moved = polys.multiply(step, trips) if step and trips else None
                if moved is not None and not moved.poly.anchored:
                    self.contents[buffer][field] = polys.reduced(polys.add(value, moved), field.type)
                elif touching:
                    del self.contents[buffer][field]
        self.algebra.forget_loads()
