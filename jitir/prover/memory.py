"""The bytes behind a buffer, as terms, and pointers into them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import attrs

from jitir.ir.types import Type
from jitir.prover.operators import Lanes, Require
from jitir.prover.terms import FALSE, TRUE, Term, all_of, at_least, choice, constant, equal, function, implies, unknown

Byte = tuple[Term, int]  # A value, and which of its bytes this is. Most are never taken apart.
Cell = tuple[int, Type]  # A constant offset, and the type of a value that was stored there.


class _Write(NamedTuple):
    offset: Term
    byte: Byte
    guard: Term = TRUE


class _Overwrite(NamedTuple):
    """Where `guard` holds, every byte was replaced by contents of which only a label is known."""

    guard: Term
    label: Hashable


def _joined(pieces: Sequence[Byte]) -> Term:
    """The unsigned value of bytes in a row. Those that lie side by side in one value are taken together."""
    value, total, start = pieces[0][0], FALSE, 0
    if (
        value.lo >= 0
        and value.hi >> 8 * len(pieces) == 0
        and all(p[0] is value and p[1] == at for at, p in enumerate(pieces))
    ):
        return value
    while start < len(pieces):
        (value, first), count = pieces[start], 1
        while start + count < len(pieces) and pieces[start + count] == (value, first + count):
            count += 1
        total += value // (1 << 8 * first) % (1 << 8 * count) * (1 << 8 * start)
        start += count
    return total


class Memory:
    """Zeros, under a history of changes. The latest stores at constant offsets are kept apart, for speed."""

    def __init__(self, name: str, size: int | None = None, address: Term = FALSE) -> None:
        self.name, self.address = name, address
        self.size = size  # None for global memory.
        self._history: list[_Write | _Overwrite] = []
        self._latest: dict[int, Byte] = {}
        self.cells: dict[Cell, None] = {}
        self.changed: set[Cell | None] = set()  # None stands for a change that may be anywhere.

    def copy(self) -> Memory:
        copy = Memory(self.name, self.size, self.address)
        copy._history, copy._latest, copy.cells = self._history.copy(), self._latest.copy(), self.cells.copy()
        return copy

    def take_contents(self, other: Memory) -> None:
        self._history, self._latest = other._history.copy(), other._latest.copy()
        self.changed.add(None)

    def read(self, offset: Term, type_: Type) -> Term:
        return _joined([self._byte(offset, at) for at in range(type_.bits // 8)]).wrapped(type_.lo, type_.hi)

    def _byte(self, start: Term, skip: int) -> Byte:
        if start.parts:
            self._settle()
        elif (byte := self._latest.get(start.const + skip)) is not None:
            return byte
        offset, oldest, maybes = start + skip, (FALSE, 0), []
        for change in reversed(self._history):
            if isinstance(change, _Write):
                hits, byte = all_of([change.guard, equal(offset, change.offset)]), change.byte
            else:
                hits, byte = change.guard, (function(change.label, [offset], 0, 255), 0)
            if hits.lo:
                oldest = byte
                break
            if hits.hi:
                maybes.append((hits, byte))
        for hits, byte in reversed(maybes):
            oldest = choice(hits, _joined([byte]), _joined([oldest])), 0
        return oldest

    def write(self, offset: Term, type_: Type, value: Term, guard: Term = TRUE) -> None:
        if offset.parts:
            self._settle()
            self._history += [_Write(offset + at, (value, at), guard) for at in range(type_.bits // 8)]
            self.changed.add(None)
        else:
            value = value if guard.lo else choice(guard, value, self.read(offset, type_))
            self._latest.update({offset.const + at: (value, at) for at in range(type_.bits // 8)})
            self.cells[offset.const, type_.elem] = None
            self.changed.add((offset.const, type_.elem))

    def overwrite(self, guard: Term, label: Hashable) -> None:
        if guard.lo:
            self._history, self._latest = [], {}
        self._settle()
        self._history.append(_Overwrite(guard, label))
        self.changed.add(None)

    def _settle(self) -> None:
        if self._latest:
            self._history += [_Write(constant(offset), byte) for offset, byte in self._latest.items()]
            self._latest = {}

    def agreement(self, other: Memory) -> Iterator[Term]:
        """Truths that all hold if the contents are equal. Global memory changes only by events, so it needs none."""
        if self.size != other.size:
            yield FALSE
        elif self.size and self._history != other._history:
            anywhere = unknown(0, self.size - 1)
            yield equal(*(_joined([memory._byte(anywhere, 0)]) for memory in (self, other)))
        elif self.size and self._latest != other._latest:
            for offset in sorted(self._latest.keys() | other._latest.keys()):
                yield equal(*(_joined([memory._byte(FALSE, offset)]) for memory in (self, other)))


@attrs.frozen(eq=False)
class Pointer:
    """A place in memory. An access must stay between the bytes `first` and `limit` of that memory."""

    memory: Memory
    offset: Term
    first: Term
    limit: Term
    shape: Lanes = ()
    strides: Lanes = ()

    def moved(self, by: Term) -> Pointer:
        return Pointer(self.memory, self.offset + by, self.first, self.limit)

    def region(self, type_: Type, offset: Term = FALSE, stride: int | None = None) -> Lanes:
        """The offsets of evenly spaced lanes, `offset` bytes from here."""
        start, stride = self.offset + offset, type_.bits // 8 if stride is None else stride
        return tuple([start + lane * stride for lane in range(type_.lanes)])

    def load(self, type_: Type, offsets: Lanes, require: Require, enabled: Lanes | None = None) -> Lanes:
        """A lane that is not enabled reads nothing, and gives 0."""
        enabled = self._checked(type_, offsets, require, enabled)
        return tuple([choice(on, self.memory.read(at, type_), FALSE) for at, on in zip(offsets, enabled)])

    def store(self, type_: Type, offsets: Lanes, value: Lanes, require: Require, enabled: Lanes | None = None) -> None:
        for offset, lane, on in zip(offsets, value, self._checked(type_, offsets, require, enabled)):
            if on.hi:
                self.memory.write(offset, type_, lane, on)

    def _checked(self, type_: Type, offsets: Lanes, require: Require, enabled: Lanes | None) -> Lanes:
        enabled, width = enabled or (TRUE,) * len(offsets), type_.bits // 8
        for offset, on in zip(offsets, enabled):
            if offset.lo < self.first.hi or offset.hi + width > self.limit.lo:
                require(implies(on, all_of([at_least(offset, self.first), at_least(self.limit, offset + width)])))
        return enabled


def elements_spanned(shape: Lanes, strides: Lanes) -> Term:
    last = sum(((size - 1) * stride for size, stride in zip(shape, strides)), FALSE)
    return choice(all_of(at_least(size, 1) for size in shape), last + 1, FALSE)
