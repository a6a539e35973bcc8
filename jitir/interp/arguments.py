"""Checks the user's numbers and arrays against a kernel's parameters."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitir.errors import UsageError
from jitir.interp.memory import Memory, Pointer, elements_spanned
from jitir.interp.operators import Value, conversion, dtype_of, stored_dtype
from jitir.interp.program import Program
from jitir.ir.expr import Buffer, Expr
from jitir.ir.kernel import Kernel, Param
from jitir.ir.types import f64, s32


def in_order(kernel: Kernel, args: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    """One argument per parameter, from those given by position and by name."""
    names = [param.symbol.name for param in kernel.params]
    if len(args) > len(names) or sorted(named) != sorted(names[len(args) :]):
        raise UsageError(f"{kernel.name} takes ({', '.join(names)}), got {len(args)} by position and {list(named)}")
    return [*args, *(named[name] for name in names[len(args) :])]


def scalar_value(param: Param, given: Any) -> Value:
    type_, name = param.symbol.type, param.symbol.name
    try:
        items = [float(x) if type_.is_float else operator.index(x) for x in np.array(given, object).ravel().tolist()]
    except (TypeError, ValueError):
        items = []
    if len(items) not in (1, type_.lanes):
        raise UsageError(f"{name} must be {type_}, got {given!r}")
    if type_.is_float:
        convert = conversion(f64, type_)
        with np.errstate(all="ignore"):
            values = convert(np.array(items)) if convert else np.array(items)
    else:
        lo, hi = param.range or (type_.lo, type_.hi)
        if not all(lo <= item <= hi and item % param.align == 0 for item in items):
            multiple = f" and a multiple of {param.align}" if param.align > 1 else ""
            raise UsageError(f"{name} must be from {lo} to {hi}{multiple}, got {given!r}")
        values = np.array(items, dtype_of(type_))
    return values if len(items) > 1 else values[0]


def array_layout(buffer: Buffer, array: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and strides of an array in elements, or in bytes for a buffer with no element type."""
    if not isinstance(array, np.ndarray) or array.dtype.hasobject:
        raise UsageError(f"{buffer.name} must be a numpy array, got {type(array).__name__}")
    if buffer.elem is None:
        if not array.flags.c_contiguous:
            raise UsageError(f"{buffer.name} must be contiguous")
        return (min(array.nbytes, s32.hi),), (1,)
    if array.dtype != stored_dtype(buffer.elem) or array.ndim != buffer.rank:
        wanted = f"{np.dtype(stored_dtype(buffer.elem))} and {buffer.rank} axes"
        raise UsageError(f"{buffer.name} must have {wanted}, got {array.dtype} and {array.ndim}")
    strides = tuple(stride // array.itemsize for stride in array.strides)
    if any(stride % array.itemsize for stride in array.strides) or not all(
        0 <= n <= s32.hi for n in strides + array.shape
    ):
        raise UsageError(f"the strides of {buffer.name} must be whole elements from 0 to 2**31 - 1: {array.strides}")
    return array.shape, strides


def array_pointer(param: Param, array: Any) -> Pointer:
    """A pointer through which a kernel reads and writes the array itself."""
    buffer = param.symbol
    assert isinstance(buffer, Buffer)
    shape, strides = array_layout(buffer, array)
    address = array.ctypes.data
    if address % param.align:
        raise UsageError(f"{buffer.name} must be aligned to {param.align} bytes")
    count = elements_spanned(shape, strides) if buffer.elem else array.size
    data = np.lib.stride_tricks.as_strided(array, (count,), (array.itemsize,)).view(np.uint8)
    return Pointer(Memory(buffer.name, data, address), 0, 0, len(data), shape, strides)


def declared_extents(program: Program, param: Param, inputs: dict[Expr, Any]) -> Iterator[tuple[str, int, int]]:
    """Each size and stride that a parameter declares, as (kind, axis, value)."""
    for kind, extents in (("size", param.shape), ("stride", param.strides)):
        for axis, extent in enumerate(extents):
            if extent is not None:
                yield kind, axis, int(program.evaluate(extent, inputs))


def bind(program: Program, args: Sequence[Any]) -> dict[Expr, Any]:
    """The inputs of `Program.start`, but for the grid variables. An argument may already be a `Pointer`."""
    inputs: dict[Expr, Any] = {}
    for param, given in zip(program.kernel.params, args):
        convert = array_pointer if isinstance(param.symbol, Buffer) else scalar_value
        inputs[param.symbol] = given if isinstance(given, Pointer) else convert(param, given)
    for param in program.kernel.params:
        for kind, axis, wanted in declared_extents(program, param, inputs):
            pointer = inputs[param.symbol]
            if kind == "stride" and (pointer.shape[axis] == 1 or 0 in pointer.shape):
                # numpy gives such an axis any stride, and none of them changes an address.
                pointer.strides = (*pointer.strides[:axis], wanted, *pointer.strides[axis + 1 :])
            actual = (pointer.shape if kind == "size" else pointer.strides)[axis]
            if actual != wanted:
                raise UsageError(f"axis {axis} of {param.symbol.name} must have {kind} {wanted}, got {actual}")
    return inputs
