"""Writes the cheapest stores that take a header from what it holds to what is wanted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jitir.algebra.canonical import Algebra
from jitir.algebra.polynomials import Poly, Sum, constant_vector, signed
from jitir.analysis.outline import Block, Place
from jitir.ir.expr import Buffer, Expr, Imm, Load, cast
from jitir.ir.make import broadcast
from jitir.ir.stmt import Stmt, Store
from jitir.ir.types import Type, s32, u32, u64
from jitir.passes.headers.requests import Field
from jitir.values.intervals import is_power_of_two

Values = Sequence[Sum | None]  # One for each field. None is unknown, or not cared about.
_Write = tuple[int, Sum, Sum | None]  # A field, its value, and that of the next field if one move sets both.


class Point(NamedTuple):
    """Where stores are being written: in `block`, beside or inside the statement at `place`."""

    at: int
    block: Block
    place: Place
    origin: Stmt


class HeaderBuffer:
    """A header in the output, and what it holds at the point that is being written. Others may read it up to `end`."""

    def __init__(self, buffer: Buffer, fields: tuple[Field, ...], end: int, wide: Type | None = None) -> None:
        self.buffer, self.fields, self.end, self.wide = buffer, fields, end, wide
        self.values: list[Sum | None] = [None] * len(fields)
        self.uses: tuple[Place, Place] | None = None  # The first and the last.
        self.needs_clearing = False
        self.cleared_in: Block | None = None
        self.has_gaps = False  # It was started with only some of its fields.

    def use(self, place: Place) -> Buffer:
        """Note a use, which its alloc must reach."""
        first, last = self.uses or (place, place)
        self.uses = place if place.at < first.at else first, place if place.end >= last.end else last
        return self.buffer

    def load(self, at: int, point: Point) -> Expr:
        return Load(self.fields[at].type, self.use(point.place), self.fields[at].offset)


class HeaderStores:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self._holders: dict[tuple[Poly, Type], dict[tuple[HeaderBuffer, int], None]] = {}

    def assume(self, header: HeaderBuffer, values: Values) -> None:
        for at, value in enumerate(values):
            self._hold(header, at, value)

    def _hold(self, header: HeaderBuffer, at: int, value: Sum | None) -> None:
        header.values[at] = value
        if value is not None and header.end >= 0:
            self._holders.setdefault((value.poly, header.fields[at].type), {})[header, at] = None

    def _holding(self, poly: Poly, type_: Type, now: int) -> list[tuple[HeaderBuffer, int, int]]:
        """Each live field that holds this poly, with its constant."""
        holders, found = self._holders.get((poly, type_), {}), []
        for header, at in list(holders):
            value = header.values[at]
            if value is None or value.poly is not poly or header.end < now:
                del holders[header, at]
            else:
                found.append((header, at, value.const))
        return found

    def set(self, header: HeaderBuffer, values: Values, point: Point) -> list[Stmt]:
        stores, origin = list[Stmt](), point.origin.origin
        writes = self._writes(header.fields, header.values, values)
        if len(writes) > 1:
            whole = (
                self._stepped(header, values, point)
                if header.wide
                else self._copied(header, values, len(writes), point)
            )
            if whole is not None:
                stores.append(Store(header.buffer, 0, whole, header.wide or whole.type, **origin))
                writes = self._writes(header.fields, header.values, values)
        header.has_gaps |= bool(writes) and not any(header.values) and not all(values)
        if header.wide and writes and not any(header.values) and header.cleared_in not in point.block.path:
            # So that a later add reads no lane that was never written.
            stores.append(Store(header.buffer, 0, broadcast(0, header.wide.size // s32.size), **origin))
            header.cleared_in = point.block
        for at, value, next_value in writes:
            offset, type_ = header.fields[at]
            if next_value is None:
                stores.append(Store(header.buffer, offset, self._supply(header, at, value, point), type_, **origin))
            else:
                both = signed(value.const % (1 << 32) + (next_value.const << 32), 64)
                stores.append(Store(header.buffer, offset, Imm(both), u64, **origin))
                self._hold(header, at + 1, next_value)
            self._hold(header, at, value)
        if stores:
            header.use(point.place)
        return stores

    def _writes(self, fields: tuple[Field, ...], old: Values, new: Values) -> list[_Write]:
        """The stores that are needed. Two 32-bit constants side by side take one 64-bit move."""
        writes: list[_Write] = []
        for at, value in enumerate(new):
            if value is None or value == old[at]:
                continue
            if value.is_const and writes and writes[-1][0] == at - 1 and writes[-1][1].is_const:
                offset = fields[at - 1].offset
                adjoin = fields[at - 1 : at + 1] == ((offset, s32), (offset + 4, s32)) and offset % 8 == 0
                if adjoin and self.algebra.costs.target.native_int64:
                    writes[-1] = at - 1, writes[-1][1], value
                    continue
            writes.append((at, value, None))
        return writes

    def _alike(self, header: HeaderBuffer, values: Values, now: int) -> list[HeaderBuffer]:
        """Live headers of the same layout that have something in common with these values."""
        holders = (
            self._holding(v.poly, field.type, now) for field, v in zip(header.fields[:2], values) if v is not None
        )
        return list(dict.fromkeys(other for found in holders for other, _, _ in found if other.fields == header.fields))

    def _copied(self, header: HeaderBuffer, values: Values, writes: int, point: Point) -> Expr | None:
        """Another header, if a copy of it leaves fewer stores to do."""
        size = header.fields[-1].end
        if not is_power_of_two(size) or self.algebra.costs.issues(size) > 1 or header.fields[0].type.lanes > 1:
            return None
        left = {
            other: len(self._writes(header.fields, other.values, values))
            for other in self._alike(header, values, point.at)
        }
        source = min(left, key=left.__getitem__, default=None)
        if source is None or left[source] + 1 >= writes:
            return None
        if source.has_gaps and not all(source.values):  # The copy must read no byte that was never written.
            source.needs_clearing = True
        self.assume(header, source.values)
        return Load(s32.x(size // 4), source.use(point.place))

    def _stepped(self, header: HeaderBuffer, values: Values, point: Point) -> Expr | None:
        """All addresses of a bundle in one add: from a bundle, or else from a scalar and their offsets."""
        wanted, wide = [value for value in values if value is not None], header.wide
        if wide is None or len(wanted) < len(values):
            return None
        for source in sorted(self._alike(header, values, point.at), key=lambda other: other is not header):
            gaps = {
                old and old.poly is new.poly and (new.const - old.const,) for old, new in zip(source.values, wanted)
            }
            if len(gaps) == 1 and isinstance(gap := gaps.pop(), tuple):
                self.assume(header, values)
                return _plus(Load(wide, source.use(point.place)), gap[0])
        if len(wanted) == 2:
            return None
        least, type_ = min(wanted, key=lambda value: value.const), header.fields[0].type
        offsets = {field.offset // type_.size: value.const - least.const for field, value in zip(header.fields, wanted)}
        self.assume(header, [None] * len(wanted))  # So that the add does not read a lane that it is writing.
        base = self.algebra.write(least, type_) if least.is_const else self._supply(header, 0, least, point)
        self.assume(header, values)
        ramp = constant_vector(offsets.get(lane, 0) for lane in range(wide.lanes))
        return broadcast(base, wide.lanes) + cast(u32.x(wide.lanes), ramp)

    def _supply(self, header: HeaderBuffer, at: int, value: Sum, point: Point) -> Expr:
        """The cheapest way to a field's value: from a header that holds nearly the same, or else in full."""
        type_, writer, atom = header.fields[at].type, self.algebra.writer, value.poly.atom
        if value.is_const or (type_ is s32 and atom is not None and atom.type.bits == 32):
            return writer.write_stored(value, type_)
        near = [
            ((gap != 0, not s32.lo <= gap <= s32.hi, other is not header), gap, other, field)
            for other, field, const in self._holding(value.poly, type_, point.at)
            for gap in [signed(value.const - const, type_.bits)]
        ]
        if near:
            _, gap, other, field = min(near, key=lambda option: option[0])
            # Where an add costs more than a move, an invariant scalar is better hoisted into a let.
            if not (
                gap and type_.lanes == 1 and self.algebra.costs.step(type_) > 1 and value.poly.level < point.block.level
            ):
                return _plus(other.load(field, point), gap)
        elif (old := header.values[at]) is not None and not old.is_const and not old.poly.anchored:
            change = self.algebra.polys.subtract(value, old)
            if change.poly.level < value.poly.level or change.poly.lanes < value.poly.lanes:
                step = writer.low_bits(change, 32) if type_.bits == 32 else writer.write_addend(change)
                return header.load(at, point) + broadcast(step, type_.lanes)
        return writer.write_stored(value, type_)


def _plus(value: Expr, gap: int) -> Expr:
    gap = signed(gap, value.type.bits)
    return value + broadcast(Imm(gap), value.type.lanes) if gap else value
