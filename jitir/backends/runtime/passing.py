"""The arguments of an emitted kernel, and how arrays travel to a device and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import attrs
import numpy as np

from jitir.backends.layout import WIDEST
from jitir.backends.source import Entry
from jitir.backends.support import passed_as
from jitir.errors import UsageError
from jitir.interp.arguments import Signature
from jitir.interp.memory import ForeignArray, Pointer, bytes_at, regions
from jitir.interp.operators import dtype_of
from jitir.ir.expr import Var
from jitir.ir.kernel import Kernel

_DEVICE_ALIGNMENT = 128  # Bytes. Every device starts its allocations on a multiple of this.


def optional_module(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        command = f"pip install -e '.[{extra}]'"
        raise UsageError(f"the {extra} back end needs {name}; in jitir's folder, run: {command}") from None


class Parameters:
    """The parameters of an emitted function: the kernel's own, a vector's lanes one by one, and then `dims`."""

    def __init__(self, kernel: Kernel, entry: Entry) -> None:
        self.entry, dims = entry, entry.dims
        self.seconds: float | None = None  # Of the latest CUDA launch that was waited for, without the copies.
        symbols = [param.symbol for param in kernel.params]
        self._dims = [(symbols.index(dim.buffer), dim.kind == "size", dim.axis) for dim in dims]
        self._lanes = [symbol.type.lanes for symbol in symbols]
        self._has_vectors = any(lanes > 1 for lanes in self._lanes)
        self.dtypes: list[Any] = []  # None for a buffer.
        for symbol in symbols:
            self.dtypes += [dtype_of(passed_as(symbol.type)) if isinstance(symbol, Var) else None] * symbol.type.lanes
        self.dtypes += [np.int32] * len(dims)

    def values(self, args: Sequence[Any]) -> list[Any]:
        """A `Pointer` or a number for each, from bound arguments."""
        dims = [(args[at].shape if is_size else args[at].strides)[axis] for at, is_size, axis in self._dims]
        if self._has_vectors:
            args = [item for arg, lanes in zip(args, self._lanes) for item in np.broadcast_to(arg, lanes)]
        return [*args, *dims]


@attrs.frozen
class Transfer:
    """A run of the host's bytes, which lie `skip` bytes into a device's buffer so that they keep their alignment."""

    host: Any
    skip: int
    written: list[Any]  # The arrays among those bytes that the kernel may change.

    def fetch(self, copy_from_device: Callable[[Any], object]) -> None:
        """Bring back the elements of the written arrays. The bytes between them may belong to another thread."""
        if any(array.nbytes == len(self.host) and array.flags.forc for array in self.written):
            copy_from_device(self.host)
        elif self.written:
            copy_from_device(fetched := np.empty_like(self.host))
            for array in self.written:
                start = array.ctypes.data - self.host.ctypes.data
                array[...] = np.ndarray(array.shape, array.dtype, fetched, start, array.strides)

    @property
    def size(self) -> int:
        """Of the device's buffer. An atomic on a narrow element swaps the whole word around it."""
        return self.skip + len(self.host) + WIDEST


def on_device(args: Sequence[Any]) -> dict[Pointer, ForeignArray]:
    """The pointers into arrays that are on the device already."""
    pointers: list[Any] = [arg for arg in args if isinstance(arg, Pointer)]
    return {pointer: pointer.memory.array for pointer in pointers if isinstance(pointer.memory.array, ForeignArray)}


def transfers(signature: Signature, args: Sequence[Any]) -> tuple[list[Transfer], dict[Pointer, tuple[int, int]]]:
    """What to copy, and for each pointer the number of its transfer and its offset in the device's buffer.

    Arrays that overlap on the host share a buffer, so they overlap on the device too.
    """
    found, places = list[Transfer](), {}
    resident = on_device(args)
    for region in regions([None if isinstance(arg, Pointer) and arg in resident else arg for arg in args]):
        skip = region.start % _DEVICE_ALIGNMENT
        for at in region.members:
            places[args[at]] = len(found), skip + args[at].memory.address + args[at].offset - region.start
        written = [args[at].memory.array for at in region.members if signature.written[at] and args[at].memory.size]
        found.append(Transfer(bytes_at(region.start, region.end - region.start), skip, written))
    return found, places
