"""The bytes behind a buffer, and pointers into them."""

from __future__ import annotations

import ctypes
import operator
import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import attrs
import numpy as np

from jitir.errors import RunError
from jitir.interp.contents import Fill, noise
from jitir.interp.operators import ENCODED, Operation, Value, dtype_of, from_stored, lanes_of, stored_dtype, to_stored
from jitir.ir.types import Type, u8

Offsets = Any  # The byte offset of each lane: a range, or an int64 array.

# Not zero, so that losing `total = 0` shows. In every float type it is finite, and too large to be rounded away.
_JUNK = b"\x4b"
_TAME = Fill()


def byte_indices(offsets: Offsets, width: int) -> Any:
    """A row for each lane, with the index of each of its bytes."""
    return np.asarray(offsets, np.int64)[:, None] + np.arange(width)


class Memory:
    """An array of bytes. Callers check bounds."""

    def __init__(self, name: str, data: Any, address: int = 0) -> None:
        self.name = name
        self.bytes = data
        self.address = address  # What `u64(buffer)` gives.

    def read(self, dtype: Any, offsets: Offsets) -> Any:
        if offsets.__class__ is range:
            return np.ndarray(len(offsets), dtype, self.bytes, offsets.start, (offsets.step,)).copy()
        return self.bytes[byte_indices(offsets, dtype(0).itemsize)].view(dtype)[:, 0]

    def write(self, offsets: Offsets, values: Any) -> None:
        if offsets.__class__ is range:
            np.ndarray(len(offsets), values.dtype, self.bytes, offsets.start, (offsets.step,))[...] = values
        else:
            self.bytes[byte_indices(offsets, values.itemsize)] = values.view(np.uint8).reshape(len(offsets), -1)

    def atomically(self, offset: int, width: int) -> AbstractContextManager[None]:
        """Brackets the read and the write of an atomic, for a memory that looks for races."""
        return nullcontext()

    def scramble(self, seed: int) -> None:
        """A call that the interpreter does not model may have written here. The user's arrays stay as they are."""

    def fingerprint(self) -> int:
        """Equal for two runs only if the contents are, given that their earlier events were equal."""
        return 0


def bytes_at(address: int, size: int) -> Any:
    """This process's memory as an array. The caller keeps its owner alive."""
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


@attrs.frozen(eq=False)
class ForeignArray:
    """Another library's array, which `owner` keeps alive. Its strides count bytes."""

    place: str  # The back end whose device holds it, or host.
    owner: Any = attrs.field(repr=False)
    address: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_writable: bool
    queue: Any  # The stream or queue on which a kernel is to use it.
    written_on: int | None = None  # A CUDA stream that may still be writing it.

    def on_host(self) -> Any:
        """The same memory as a numpy array."""
        facts = {"shape": self.shape, "strides": self.strides, "data": (self.address, not self.is_writable)}
        facts |= {"version": 3, "typestr": f"|V{self.dtype.itemsize}"}  # type: ignore[dict-item]
        return np.asarray(SimpleNamespace(__array_interface__=facts, owner=self.owner)).view(self.dtype)


class ArrayMemory(Memory):
    """The user's array, from its first element to its last. Compiled kernels need only its address."""

    def __init__(self, name: str, array: Any, address: int, size: int) -> None:
        self.name, self.array, self.address, self.size = name, array, address, size

    @cached_property
    def bytes(self) -> Any:
        if isinstance(self.array, ForeignArray):
            raise RunError(f"{self.name} is on a device, so only a launched kernel can read or write it")
        data = bytes_at(self.address, self.size)
        data.flags.writeable = self.array.flags.writeable
        return data


class PrivateMemory(Memory):
    """An alloc. It starts as junk, and holds noise after an unmodelled call has written it, so that a
    load which crosses such a call changes what a kernel does. The noise is only made if it is read."""

    def __init__(self, name: str, size: int, fill: Fill = _TAME) -> None:
        super().__init__(name, np.frombuffer(bytearray(_JUNK * size), np.uint8))
        self._fill, self._size_print = fill, size << 40
        self._print: int | None = None
        self._unmade = 0

    def _settle(self) -> None:
        self.bytes, self._unmade = noise(np.arange(len(self.bytes)), self._unmade, self._fill), 0

    def read(self, dtype: Any, offsets: Offsets) -> Any:
        if self._unmade:
            self._settle()
        return Memory.read(self, dtype, offsets)

    def write(self, offsets: Offsets, values: Any) -> None:
        if self._unmade:
            self._settle()
        self._print = None
        Memory.write(self, offsets, values)

    def scramble(self, seed: int) -> None:
        self._unmade, self._print = seed, -seed - self._size_print

    def fingerprint(self) -> int:
        if self._print is None:
            self._print = zlib.crc32(self.bytes)
        return self._print


@attrs.define(eq=False)
class Contents:
    """Noise, under the bytes that have been written."""

    seed: int
    fill: Fill
    written: dict[int, int] = attrs.Factory(dict)
    touched: set[int] | None = None  # If it is a set, it collects each byte that is read or written.
    stable: set[int] | None = None  # If it is a set, other threads are changing all other bytes.


class VirtualMemory(Memory):
    """Memory of any size, which holds noise until it is written. It starts `shift` bytes into its `contents`."""

    def __init__(self, name: str, address: int, contents: Contents, shift: int = 0) -> None:
        super().__init__(name, None, address)
        self.contents, self._shift = contents, shift

    def alias(self, name: str, address: int) -> VirtualMemory:
        """The same bytes, from another address on."""
        return VirtualMemory(name, address, self.contents, self._shift + address - self.address)

    def _indices(self, offsets: Offsets, width: int) -> Any:
        indices = byte_indices(offsets, width).ravel() + self._shift
        if self.contents.touched is not None:
            self.contents.touched.update(indices.tolist())
        return indices

    def _noise(self, indices: Any) -> Any:
        return noise(indices, self.contents.seed, self.contents.fill)

    def read(self, dtype: Any, offsets: Offsets) -> Any:
        indices, written = self._indices(offsets, dtype(0).itemsize), self.contents.written
        found = self._noise(indices)
        if written:
            found = np.array(list(map(written.get, indices.tolist(), found.tolist())), np.uint8)
        if (stable := self.contents.stable) is not None:
            changed = noise(indices, self.contents.seed + 1, self.contents.fill)
            found = np.where([at in stable for at in indices.tolist()], found, changed)
        return found.view(dtype)

    def write(self, offsets: Offsets, values: Any) -> None:
        data = lanes_of(values, len(offsets)).tobytes()  # A broadcast comes as one number.
        self.contents.written.update(zip(self._indices(offsets, values.itemsize).tolist(), data))

    def scramble(self, seed: int) -> None:
        self.contents.seed = hash((self.contents.seed, seed))
        self.contents.written = {}

    def changes(self) -> dict[int, int]:
        """The bytes that differ from the noise under them, or that were written while others changed them."""
        written, stable = self.contents.written, self.contents.stable
        was = self._noise(np.fromiter(written, np.int64, len(written))).tolist() if written else []
        raced = () if stable is None else written.keys() - stable
        return {at - self._shift: byte for (at, byte), old in zip(written.items(), was) if byte != old or at in raced}


class LargeAlloc(VirtualMemory):
    """An alloc that a check could not afford to fill each time that it is reached."""

    def fingerprint(self) -> int:
        return hash((self.contents.seed, *sorted(self.changes().items())))


@attrs.define(eq=False)
class Pointer:
    """A place in memory. An access must stay between the bytes `first` and `limit` of that memory."""

    memory: Memory
    offset: int
    first: int
    limit: int
    shape: Sequence[int] = ()
    strides: Sequence[int] = ()

    def moved(self, by: int) -> Pointer:
        return Pointer(self.memory, self.offset + by, self.first, self.limit)

    def region(self, type_: Type, offset: int, stride: int | None = None) -> Offsets:
        """The offsets of evenly spaced lanes, `offset` bytes from here."""
        start, stride = self.offset + offset, type_.bits // 8 if stride is None else stride
        if abs(start) >> 62:
            raise self._outside(start)
        return range(start, start + stride * type_.lanes, stride) if stride else np.full(type_.lanes, start)

    def load(self, type_: Type, offsets: Offsets | None = None, enabled: Any = None) -> Value:
        """Read a value, dense from here by default. A lane that is not `enabled` reads nothing and gives 0."""
        if type_.bits == 4:
            return self._load_nibbles(type_, offsets)
        offsets, dtype = self.checked(type_, offsets, enabled), stored_dtype(type_)
        if enabled is None:
            values = self.memory.read(dtype, offsets)
        else:
            values = np.zeros(type_.lanes, dtype)
            if len(offsets):
                values[enabled] = self.memory.read(dtype, offsets)
        if type_.base in ENCODED:
            values = from_stored(values, type_)
        return values if type_.lanes > 1 else values[0]

    def store(self, type_: Type, value: Value, offsets: Offsets | None = None, enabled: Any = None) -> None:
        """Write the `enabled` lanes of a value. Where two lanes overlap, the higher one wins."""
        if type_.bits == 4:
            return self._store_nibbles(type_, value, offsets, enabled)
        offsets = self.checked(type_, offsets, enabled)
        if type_.base in ENCODED:
            value = to_stored(value, type_)
        if enabled is None and offsets.__class__ is range:
            self.memory.write(offsets, value)
        elif len(offsets):
            values = np.ascontiguousarray(lanes_of(value, type_.lanes))
            self.memory.write(offsets, values if enabled is None else values[enabled])

    def _nibble_bytes(self, type_: Type, offsets: Offsets | None) -> tuple[Type, Offsets]:
        """Two 4-bit lanes share a byte, the first in its low half."""
        start = self.offset if offsets is None else int(offsets[0])
        return u8.x(type_.size), range(start, start + type_.size)

    def _load_nibbles(self, type_: Type, offsets: Offsets | None) -> Value:
        pairs = np.atleast_1d(self.load(*self._nibble_bytes(type_, offsets)))
        return np.stack([pairs << 4, pairs], axis=1).ravel().view(dtype_of(type_)) >> 4

    def _store_nibbles(self, type_: Type, value: Value, offsets: Offsets | None, enabled: Any) -> None:
        if enabled is not None:
            value = np.where(enabled, value, self._load_nibbles(type_, offsets))
        nibbles, (pairs, place) = lanes_of(value, type_.lanes).view(np.uint8) & 15, self._nibble_bytes(type_, offsets)
        self.store(pairs, nibbles[::2] | nibbles[1::2] << 4, place)

    def update(self, type_: Type, offsets: Offsets, combine: Operation, operand: Value) -> None:
        """Atomically replace one element by `combine(element, operand)`."""
        with self.memory.atomically(int(offsets[0]), type_.size):
            self.store(type_, dtype_of(type_)(combine(self.load(type_, offsets), operand)), offsets)

    def checked(self, type_: Type, offsets: Offsets | None, enabled: Any = None) -> Offsets:
        """Those of the enabled lanes, which must be in bounds."""
        if offsets is None:
            offsets = self.region(type_, 0)
        if enabled is not None:
            offsets = np.asarray(offsets, np.int64)[enabled]
        if offsets.__class__ is range:
            least, most = offsets.start, offsets[-1]
        elif len(offsets):
            least, most = int(offsets.min()), int(offsets.max())
        else:
            return offsets
        if least < self.first or most + type_.bits // 8 > self.limit:
            raise self._outside(least if least < self.first else most)
        return offsets

    def _outside(self, offset: int) -> RunError:
        return RunError(
            f"out of bounds: byte {offset - self.first} of {self.memory.name}, "
            f"which has {self.limit - self.first} bytes"
        )


def elements_spanned(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 0 if 0 in shape else 1 + sum(map(operator.mul, shape, strides)) - sum(strides)


@attrs.define
class Region:
    """A run of addresses that some pointers may reach, and no other pointer does."""

    start: int
    end: int
    members: list[int]  # Their positions among the arguments.


def regions(args: Sequence[Any]) -> list[Region]:
    """Groups the pointers among a kernel's arguments whose memory overlaps."""
    spans = [
        (arg.memory.address + arg.first, arg.memory.address + arg.limit, at)
        for at, arg in enumerate(args)
        if isinstance(arg, Pointer)
    ]
    found: list[Region] = []
    for start, end, at in sorted(spans):
        if not found or start >= found[-1].end:
            found.append(Region(start, end, []))
        found[-1].end = max(found[-1].end, end)
        found[-1].members.append(at)
    return found
