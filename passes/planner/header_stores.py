"""Writes the cheapest stores that take a header from what it holds to what is wanted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jitir.algebra.canonical import Canonicalizer
from jitir.algebra.polynomials import Poly, Sum, constant_vector, signed
from jitir.analysis.intervals import is_power_of_two
from jitir.errors import Location
from jitir.ir.expr import Buffer, Expr, Imm, Load, cast
from jitir.ir.make import broadcast
from jitir.ir.stmt import Stmt, Store
from jitir.ir.types import Type, s32, u32, u64
from jitir.passes.planner.steps import Field, Nest

Values = Sequence[Sum | None]  # One for each field. None is unknown, or not cared about.
_Write = tuple[int, Sum, Sum | None]  # A field, its value, and that of the next field if one move sets both.


class Point(NamedTuple):
    """Where stores are being written."""

    at: int
    nest: Nest
    loc: Location | None


class Held:
    """A header in the output, and what it holds at the point that is being written. Others may read it up to `end`."""

    def __init__(self, buffer: Buffer, fields: tuple[Field, ...], end: int, wide: Type | None = None) -> None:
        self.buffer, self.fields, self.end, self.wide = buffer, fields, end, wide
        self.values: list[Sum | None] = [None] * len(fields)
        self.cleared_in: Nest | None = None
        self.has_gaps = False  # It was started with only some of its fields.

    def load(self, at: int) -> Expr:
        return Load(self.fields[at].type, self.buffer, self.fields[at].offset)


class HeaderStores:
    def __init__(self, canon: Canonicalizer) -> None:
        self.canon = canon
        self.clears: dict[Buffer, Stmt] = {}  # Stores that must follow a header's alloc.
        self._holders: dict[tuple[Poly, Type], dict[tuple[Held, int], None]] = {}

    def assume(self, held: Held, values: Values) -> None:
        for at, value in enumerate(values):
            self._hold(held, at, value)

    def _hold(self, held: Held, at: int, value: Sum | None) -> None:
        held.values[at] = value
        if value is not None and held.end >= 0:
            self._holders.setdefault((value.poly, held.fields[at].type), {})[held, at] = None

    def _holding(self, poly: Poly, type_: Type, now: int) -> list[tuple[Held, int, int]]:
        """Each live field that holds this poly, with its constant."""
        holders, found = self._holders.get((poly, type_), {}), []
        for held, at in list(holders):
            value = held.values[at]
            if value is None or value.poly is not poly or held.end < now:
                del holders[held, at]
            else:
                found.append((held, at, value.const))
        return found

    def set(self, held: Held, values: Values, point: Point) -> list[Stmt]:
        stores: list[Stmt] = []
        writes = self._writes(held.fields, held.values, values)
        if len(writes) > 1:
            whole = self._stepped(held, values, point) if held.wide else self._copied(held, values, len(writes), point)
            if whole is not None:
                stores.append(Store(held.buffer, 0, whole, held.wide or whole.type, loc=point.loc))
                writes = self._writes(held.fields, held.values, values)
        held.has_gaps |= bool(writes) and not any(held.values) and not all(values)
        if held.wide and writes and not any(held.values) and held.cleared_in not in point.nest.path:
            # So that a later add reads no lane that was never written.
            stores.append(Store(held.buffer, 0, broadcast(0, held.wide.size // s32.size), loc=point.loc))
            held.cleared_in = point.nest
        for at, value, next_value in writes:
            offset, type_ = held.fields[at]
            if next_value is None:
                stores.append(Store(held.buffer, offset, self._supply(held, at, value, point), type_, loc=point.loc))
            else:
                both = signed(value.const % (1 << 32) + (next_value.const << 32), 64)
                stores.append(Store(held.buffer, offset, Imm(both), u64, loc=point.loc))
                self._hold(held, at + 1, next_value)
            self._hold(held, at, value)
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
                if adjoin and self.canon.costs.target.native_int64:
                    writes[-1] = at - 1, writes[-1][1], value
                    continue
            writes.append((at, value, None))
        return writes

    def _alike(self, held: Held, values: Values, now: int) -> list[Held]:
        """Live headers of the same layout that have something in common with these values."""
        holders = (self._holding(v.poly, field.type, now) for field, v in zip(held.fields[:2], values) if v is not None)
        return list(dict.fromkeys(other for found in holders for other, _, _ in found if other.fields == held.fields))

    def _copied(self, held: Held, values: Values, writes: int, point: Point) -> Expr | None:
        """Another header, if a copy of it leaves fewer stores to do."""
        size = held.fields[-1].offset + held.fields[-1].type.size
        if not is_power_of_two(size) or self.canon.costs.issues(size) > 1 or held.fields[0].type.lanes > 1:
            return None
        left = {
            other: len(self._writes(held.fields, other.values, values)) for other in self._alike(held, values, point.at)
        }
        source = min(left, key=left.__getitem__, default=None)
        if source is None or left[source] + 1 >= writes:
            return None
        if source.has_gaps and not all(source.values):  # The copy must read no byte that was never written.
            self.clears[source.buffer] = Store(source.buffer, 0, broadcast(0, size // s32.size), loc=point.loc)
        self.assume(held, source.values)
        return Load(s32.x(size // 4), source.buffer)

    def _stepped(self, held: Held, values: Values, point: Point) -> Expr | None:
        """All addresses of a bundle in one add: from a bundle, or else from a scalar and their offsets."""
        wanted, wide = [value for value in values if value is not None], held.wide
        if wide is None or len(wanted) < len(values):
            return None
        for source in sorted(self._alike(held, values, point.at), key=lambda other: other is not held):
            gaps = {
                old and old.poly is new.poly and (new.const - old.const,) for old, new in zip(source.values, wanted)
            }
            if len(gaps) == 1 and isinstance(gap := gaps.pop(), tuple):
                self.assume(held, values)
                return _plus(Load(wide, source.buffer), gap[0])
        if len(wanted) == 2:
            return None
        least, type_ = min(wanted, key=lambda value: value.const), held.fields[0].type
        offsets = {field.offset // type_.size: value.const - least.const for field, value in zip(held.fields, wanted)}
        self.assume(held, [None] * len(wanted))  # So that the add does not read a lane that it is writing.
        base = self.canon.write(least, type_) if least.is_const else self._supply(held, 0, least, point)
        self.assume(held, values)
        ramp = constant_vector(offsets.get(lane, 0) for lane in range(wide.lanes))
        return broadcast(base, wide.lanes) + cast(u32.x(wide.lanes), ramp)

    def _supply(self, held: Held, at: int, value: Sum, point: Point) -> Expr:
        """The cheapest way to a field's value: from a header that holds nearly the same, or else in full."""
        type_, writer, atom = held.fields[at].type, self.canon.writer, value.poly.atom
        if value.is_const or (type_ is s32 and atom is not None and atom.type.bits == 32):
            return writer.write_stored(value, type_)
        near = [
            ((gap != 0, not s32.lo <= gap <= s32.hi, other is not held), gap, other, field)
            for other, field, const in self._holding(value.poly, type_, point.at)
            for gap in [signed(value.const - const, type_.bits)]
        ]
        if near:
            _, gap, other, field = min(near, key=lambda option: option[0])
            # Where an add costs more than a move, an invariant scalar is better hoisted into a let.
            if not (
                gap and type_.lanes == 1 and self.canon.costs.step(type_) > 1 and value.poly.level < point.nest.level
            ):
                return _plus(other.load(field), gap)
        elif (old := held.values[at]) is not None and not old.is_const and not old.poly.tied:
            change = self.canon.polys.subtract(value, old)
            if change.poly.level < value.poly.level or change.poly.lanes < value.poly.lanes:
                step = writer.low_bits(change, 32) if type_.bits == 32 else writer.write_addend(change)
                return held.load(at) + broadcast(step, type_.lanes)
        return writer.write_stored(value, type_)


def _plus(value: Expr, gap: int) -> Expr:
    gap = signed(gap, value.type.bits)
    return value + broadcast(Imm(gap), value.type.lanes) if gap else value
