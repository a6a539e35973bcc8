"""Runs microkernels, and keeps the context that they need."""

from __future__ import annotations

from functools import partial
from typing import Any

import attrs
import numpy as np

from jitir.errors import RunError
from jitir.interp.dots import matrix_product
from jitir.interp.memory import Pointer, byte_indices
from jitir.interp.operators import Value, dtype_of, from_stored, stored_dtype
from jitir.interp.thread import Thread
from jitir.ir.contexts import BEGINS, END, PRODUCT_TYPES, UKERNELS
from jitir.ir.intrinsics import implement
from jitir.ir.types import Type

_PRODUCTS_PER_STEP = 64


def _key(dtype: Type, extents: Any) -> str:
    return f"({dtype}, {', '.join(map(str, extents))})"


def run_begin(dtype: Type, thread: Thread, *extents: Value) -> None:
    if thread.context is not None:
        raise RunError(f"a context begins while {thread.context} is still open")
    thread.context = _key(dtype, extents)


def run_end(thread: Thread) -> None:
    if thread.context is None:
        raise RunError("a context ends, and none is open")
    thread.context = None


@attrs.frozen
class _Matrix:
    pointer: Pointer
    elem: Type
    rows: int
    columns: int
    stride: int

    def offsets(self) -> Any:
        start, width = self.pointer.offset, self.elem.size
        if not self.rows * self.columns:
            return np.zeros(0, np.int64)
        if (self.pointer.memory.address + start) % width:
            raise RunError(f"a matrix at byte {start} of {self.pointer.memory.name} is not aligned to {width} bytes")
        pitch = self.stride * width if self.rows > 1 else 0
        self.pointer.region(self.elem, (self.rows - 1) * pitch)  # It refuses an offset that int64 may not hold.
        return (start + np.arange(self.rows)[:, None] * pitch + np.arange(self.columns) * width).ravel()

    def load(self) -> Value:
        offsets = self.pointer.checked(self.elem, self.offsets())
        stored = self.pointer.memory.read(stored_dtype(self.elem), offsets)
        return from_stored(stored, self.elem).reshape(self.rows, self.columns)

    def store(self, values: Value) -> None:
        if values.size:
            self.pointer.memory.write(self.pointer.checked(self.elem, self.offsets()), values.ravel())

    def overlaps(self, other: _Matrix) -> bool:
        mine, theirs = self.pointer.memory, other.pointer.memory
        if mine is not theirs and not (mine.address and theirs.address):  # An alloc has no address.
            return False
        shifted = other.offsets() + (theirs.address - mine.address)
        return bool(np.isin(byte_indices(self.offsets(), self.elem.size), byte_indices(shifted, other.elem.size)).any())


def run_ukernel(dtype: Type, thread: Thread, *args: Any) -> None:
    *extents, beta = map(int, args[:-3])
    m, n, k, lda, ldb, ldc = extents
    if thread.context != (key := _key(dtype, extents)):
        raise RunError(f"a microkernel needs the context {key}, and {thread.context or 'none'} is open")
    if beta not in (0, 1):
        raise RunError(f"the beta of a microkernel must be 0 or 1, got {beta}")
    if min(extents) < 0:
        raise RunError(f"the sizes and strides of a microkernel cannot be negative, got {key}")
    thread.spend(m + k + m * k + k * n + m * n + m * n * k // _PRODUCTS_PER_STEP)
    a, b = _Matrix(args[-3], dtype, m, k, lda), _Matrix(args[-2], dtype, k, n, ldb)
    c = _Matrix(args[-1], PRODUCT_TYPES[dtype], m, n, ldc)
    if (m > 1 and ldc < n) or c.overlaps(a) or c.overlaps(b):
        raise RunError("the rows of a microkernel's C overlap each other, or A or B")
    start = c.load() if beta else np.zeros((m, n), dtype_of(c.elem))
    c.store(matrix_product(start, a.load(), b.load(), dtype))


implement(END, run=run_end)
for _dtype in PRODUCT_TYPES:
    implement(BEGINS[_dtype], run=partial(run_begin, _dtype))
    implement(UKERNELS[_dtype], run=partial(run_ukernel, _dtype))
