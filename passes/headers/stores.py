"""Writes the cheapest stores that take a header from what it holds to what is wanted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jitir.algebra.canonical import Algebra
from jitir.algebra.conditions import Mask
from jitir.algebra.polynomials import Poly, Sum, Term, signed
from jitir.algebra.sum_writer import as_unsigned
from jitir.analysis.outline import Block, Place
from jitir.ir.expr import LOADS, Binary, Buffer, Expr, Imm, Load, Ternary
from jitir.ir.make import broadcast, mad
from jitir.ir.ops import Op
from jitir.ir.stmt import Stmt, Store
from jitir.ir.types import Type, s32, s64, u64
from jitir.machine.costs import CostModel, is_computed
from jitir.passes.headers.pairs import BASES, Pattern, joint_forms, steps_between
from jitir.passes.headers.requests import Field
from jitir.values.intervals import is_power_of_two

_RECENT_RAMPS = 4  # Earlier patterns of lanes that a new one is compared with.

Values = Sequence[Sum | None]  # One for each field. None is unknown, or not cared about.
_Write = tuple[int, Sum, Sum | None]  # A field, its value, and that of the next field if one move sets both.


class Point(NamedTuple):
    """Where stores are being written: in `block`, beside or inside the statement at `place`."""

    at: int
    block: Block
    place: Place
    origin: Stmt


class Storage:
    """A buffer of the output, and the first and last statements that use it."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.uses: tuple[Place, Place] | None = None
        self.fill: Expr | None = None  # Stored after its alloc, so that nothing reads a byte that was never written.
        self.constants: Sequence[tuple[int, int]] = ()  # Offsets, and the numbers that are stored there after that.

    def use(self, place: Place) -> Buffer:
        first, last = self.uses or (place, place)
        self.uses = place if place.at < first.at else first, place if place.end >= last.end else last
        return self.buffer


class HeaderBuffer:
    """A header in the output, and what it holds at the point that is being written. Others may read it up to `end`."""

    def __init__(
        self, storage: Storage, fields: tuple[Field, ...], end: int, wide: Type | None = None, start: int = 0
    ) -> None:
        self.storage, self.fields, self.end, self.wide, self.start = storage, fields, end, wide, start
        self.values: list[Sum | None] = [None] * len(fields)
        self.cleared_in: Block | None = None
        self.has_gaps = False  # It was started with only some of its fields.
        self.is_paired = False
        self.guard: Mask | None = None  # If all of its sends have this guard, `values` hold only where it does.

    def load(self, type_: Type, offset: int, point: Point) -> Expr:
        return Load(type_, self.storage.use(point.place), self.start + offset)

    def field(self, at: int, point: Point) -> Expr:
        return self.load(self.fields[at].type, self.fields[at].offset, point)

    def store(self, type_: Type, offset: int, value: Expr, point: Point) -> Stmt:
        return Store(self.storage.use(point.place), self.start + offset, value, type_, **point.origin.origin)


class HeaderStores:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self.guards: list[Mask | None] = []  # Those that the stores being written may rely on.
        self._holders: dict[tuple[Poly, Type], dict[tuple[HeaderBuffer, int], None]] = {}
        self._ramps: dict[tuple[Term, ...], dict[Poly, None]] = {}  # The sums that differ only in their lanes.

    def assume(self, header: HeaderBuffer, values: Values) -> None:
        for at, value in enumerate(values):
            self._hold(header, at, value)

    def _hold(self, header: HeaderBuffer, at: int, value: Sum | None) -> None:
        header.values[at] = value
        if value is not None:
            self._holders.setdefault((value.poly, header.fields[at].type), {})[header, at] = None
            if value.poly.ramp:
                self._ramps.setdefault(value.poly.terms, {})[value.poly] = None

    def _holding(self, poly: Poly, type_: Type, now: int) -> list[tuple[HeaderBuffer, int, int]]:
        """Each live field that holds this poly, with its constant."""
        holders, found = self._holders.get((poly, type_), {}), []
        for header, at in list(holders):
            value = header.values[at]
            if value is None or value.poly is not poly or header.end < now:
                del holders[header, at]
            elif header.guard is None or header.guard in self.guards:
                found.append((header, at, value.const))
        return found

    def set(self, header: HeaderBuffer, values: Values, point: Point) -> list[Stmt]:
        writes = self._writes(header.fields, header.values, values)
        if not writes:
            return []
        if header.guard is not None and header.guard not in self.guards and any(header.values):
            size = header.storage.buffer.size  # The guard may have skipped all earlier stores.
            header.storage.fill = broadcast(0, size // s32.size) if header.storage.fill is None else header.storage.fill
        self.guards.append(header.guard)
        stores = self._stores(header, values, writes, point)
        self.guards.pop()
        return stores

    def _stores(self, header: HeaderBuffer, values: Values, writes: list[_Write], point: Point) -> list[Stmt]:
        stores: list[Stmt] = []
        if len(writes) > 1:
            if header.wide:
                whole = self._stepped(header, values, point)
            else:
                whole = self._started(header, values, len(writes), point)
            if whole is not None:
                stores.append(header.store(header.wide or whole.type, 0, whole, point))
                writes = self._writes(header.fields, header.values, values)
        header.has_gaps |= bool(writes) and not any(header.values) and not all(values)
        if header.wide and writes and not any(header.values) and header.cleared_in not in point.block.path:
            # So that a later add reads no lane that was never written.
            zeros = broadcast(0, header.wide.size // s32.size)
            stores.append(header.store(zeros.type, 0, zeros, point))
            header.cleared_in = point.block
        for at, value, next_value in writes:
            offset, type_ = header.fields[at]
            if next_value is None:
                stores.append(header.store(type_, offset, self._supply(header, at, value, point), point))
            else:
                stores.append(header.store(u64, offset, Imm(_joined(value, next_value)), point))
                self._hold(header, at + 1, next_value)
            self._hold(header, at, value)
        return stores

    def step_both(
        self, wanted: dict[HeaderBuffer, Values], patterns: dict[Pattern, Storage], point: Point
    ) -> list[Stmt]:
        """The steps of a pair of headers that one instruction makes for both. `set` does what is left."""
        (first, second), stores = sorted(wanted, key=lambda header: header.start), list[Stmt]()
        steps = [steps_between(header.values, wanted[header], header.fields) for header in (first, second)]
        for pattern, factor in joint_forms(first.fields, steps[0], steps[1], second.start).items():
            buffer, origin = first.storage.use(point.place), point.origin.origin
            if pattern == BASES:
                bases = Load(u64.x(4), buffer, 0, second.start // 2)  # Every other lane lies in the unused bytes.
                stores.append(Store(buffer, 0, _plus(bases, factor), bases.type, bases.stride, **origin))
            elif pattern in patterns:
                outermost = next((block.owner for block in point.block.path if block.is_loop), None) or point.place
                whole = s32.x(buffer.size // s32.size)
                old, unit = Load(whole, buffer), Load(whole, patterns[pattern].use(outermost))
                new = old + unit if factor == 1 else mad(old, unit, broadcast(factor, whole.lanes))
                stores.append(Store(buffer, 0, new, **origin))
            else:
                continue
            for header, added in zip((first, second), steps):
                for at, field in enumerate(header.fields):
                    if added[at] and (at == 0 if pattern == BASES else field.type is s32):
                        self._hold(header, at, wanted[header][at])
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

    def _started(self, header: HeaderBuffer, values: Values, writes: int, point: Point) -> Expr | None:
        """A copy of another header, or one constant in every lane, if that leaves fewer stores to do."""
        size, fields = header.fields[-1].end, header.fields
        if not is_power_of_two(size) or self.algebra.costs.issues(size) > 1 or fields[0].type.lanes > 1:
            return None
        starts: dict[HeaderBuffer | int, Values] = {each: each.values for each in self._alike(header, values, point.at)}
        starts.update(self._fills(fields, values).items() if writes > 2 else ())
        left = {start: len(self._writes(fields, held, values)) for start, held in starts.items()}
        best = min(left, key=left.__getitem__, default=None)
        if best is None or left[best] + 1 > writes - (not isinstance(best, int) or all(values)):
            return None
        self.assume(header, starts[best])
        if isinstance(best, int):
            return broadcast(Imm(best, s64), size // u64.size)
        if best.has_gaps and not all(best.values) and best.storage.fill is None:
            best.storage.fill = broadcast(0, size // s32.size)
        return best.load(s32.x(size // s32.size), 0, point)

    def _fills(self, fields: tuple[Field, ...], values: Values) -> dict[int, Values]:
        """Each 64-bit constant among the values, with what a header holds that has it in every lane."""
        writes = self._writes(fields, [None] * len(fields), values)
        halves = [(low, high) for _, low, high in writes if high is not None]
        sides = [field.offset % u64.size > 0 if field.type is s32 else None for field in fields]
        return {_joined(*two): [None if side is None else two[side] for side in sides] for two in halves}

    def fill(self, pair: list[HeaderBuffer], values: Values) -> None:
        """Their buffer must be filled with something, so it gets the constant that sets the most fields."""
        fields, storage, zero = pair[0].fields, pair[0].storage, self.algebra.polys.constant(0)
        fills = self._fills(fields, values) | {0: [zero if field.type is s32 else None for field in fields]}
        best = min(fills, key=lambda fill: len(self._writes(fields, fills[fill], values)))
        storage.fill = broadcast(Imm(best, s64), storage.buffer.size // u64.size)
        for header in pair:
            self.assume(header, fills[best])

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
                return _plus(source.load(wide, 0, point), gap[0])
        least, type_ = min(wanted, key=lambda value: value.const), header.fields[0].type
        if type_.lanes > 1 or (len(wanted) == 2 and any(header.values)):
            return None
        self.assume(header, [None] * len(wanted))  # So that the add does not read a lane that it is writing.
        if len(wanted) == 2:  # The first address goes in every lane, which also leaves none unwritten.
            start = _in_lanes(self._supply(header, 0, wanted[0], point), wide, self.algebra.costs)
            if start is not None:
                self._hold(header, 0, wanted[0])
            return start
        offsets = {field.offset // type_.size: value.const - least.const for field, value in zip(header.fields, wanted)}
        lanes = [offsets.get(lane, 0) for lane in range(wide.lanes)]
        base = self.algebra.write(least, type_) if least.is_const else self._supply(header, 0, least, point)
        self.assume(header, values)
        writer, polys = self.algebra.writer, self.algebra.polys
        spread = broadcast(base, wide.lanes) + as_unsigned(writer.ramp(lanes))
        in_full = None if base.summary & LOADS else writer.narrow_vector(polys.add(least, polys.lanes(lanes)))
        return spread if in_full is None else min(spread, in_full, key=writer.hoisted_cost)

    def _supply(self, header: HeaderBuffer, at: int, value: Sum, point: Point) -> Expr:
        """The cheapest way to a field's value: from a header that holds nearly the same, or else in full."""
        type_, writer, atom = header.fields[at].type, self.algebra.writer, value.poly.atom
        if self.algebra.costs.header_hazard and (old := header.values[at]) and old.poly is value.poly:
            return _plus(header.field(at, point), value.const - old.const)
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
                return _plus(other.field(field, point), gap)
        elif (old := header.values[at]) is not None and not old.is_const and not old.poly.anchored:
            change = self.algebra.polys.subtract(value, old)
            if change.poly.level < value.poly.level or change.poly.lanes < value.poly.lanes:
                step = writer.low_bits(change, 32) if type_.bits == 32 else writer.write_addend(change)
                return header.field(at, point) + broadcast(step, type_.lanes)
        in_full = writer.write_stored(value, type_)
        return self._from_other_lanes(value, type_, in_full, point) if value.poly.ramp and not near else in_full

    def _from_other_lanes(self, value: Sum, type_: Type, in_full: Expr, point: Point) -> Expr:
        """Irregular offsets are dear to build. Their difference from those of a live header may be more regular."""
        writer, costs = self.algebra.writer, self.algebra.costs
        best, least = None, costs.expr(writer.ramp(list(value.poly.ramp)))
        for poly in list(self._ramps.get(value.poly.terms, ()))[-_RECENT_RAMPS:]:
            for other, at, const in self._holding(poly, type_, point.at)[-1:]:
                change = self.algebra.polys.subtract(value, Sum(poly, const))
                step = writer.low_bits(change, 32) if type_.bits == 32 else writer.write_addend(change)
                if costs.expr(step) < least and step.type.bits == 32:
                    best, least = (other, at, step), costs.expr(step)
        return in_full if best is None else best[0].field(best[1], point) + best[2]


def _joined(low: Sum, high: Sum) -> int:
    return signed(low.const % (1 << 32) + (high.const << 32), 64)


def _plus(value: Expr, gap: int) -> Expr:
    gap = signed(gap, value.type.bits)
    return value + broadcast(Imm(gap), value.type.lanes) if gap else value


def _in_lanes(value: Expr, wide: Type, costs: CostModel) -> Expr | None:
    """A scalar in every lane, if its last instruction can write them all for the same price."""
    if isinstance(value, Binary | Ternary) and value.op in (Op.ADD, Op.MUL, Op.MAD):
        spread = value.with_children([broadcast(operand, wide.lanes) for operand in value.children])
        if spread.type.size == wide.size and costs.own(spread) <= costs.own(value):
            return spread
    return None if is_computed(value) or value.type.bits != wide.bits else broadcast(value, wide.lanes)
