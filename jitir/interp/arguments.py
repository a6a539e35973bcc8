"""Checks the user's numbers and arrays against a kernel's parameters."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from jitir.errors import RunError, UsageError
from jitir.interp.memory import ArrayMemory, Pointer, elements_spanned
from jitir.interp.operators import Value, conversion, dtype_of, stored_dtype
from jitir.interp.program import Program
from jitir.interp.slots import Slots
from jitir.ir.expr import Buffer, Expr, Var
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.stmt import Launch, View
from jitir.ir.types import f32, f64, s32
from jitir.ir.walk import statements

Grid = tuple[int, ...]
_ONE_GROUP = (1, 1, 1)
_F32_MAX = float(np.finfo(np.float32).max)


def scalar_value(param: Param, given: Any) -> Value:
    type_, name = param.symbol.type, param.symbol.name
    lo, hi = param.range or (type_.lo, type_.hi)
    # Every call of a compiled kernel comes through here, so the usual cases go first.
    if given.__class__ is int and type_.is_int and lo <= given <= hi and given % param.align == 0:
        return dtype_of(type_)(given)
    if given.__class__ is float and type_ is f32 and abs(given) <= _F32_MAX:
        return np.float32(given)
    try:
        items = [float(x) if type_.is_float else operator.index(x) for x in np.array(given, object).ravel().tolist()]
    except (TypeError, ValueError, OverflowError):
        items = []
    if len(items) not in (1, type_.lanes):
        raise UsageError(f"{name} must be {type_}, got {given!r}")
    if type_.is_float:
        convert = conversion(f64, type_)
        with np.errstate(all="ignore"):
            values = convert(np.array(items)) if convert else np.array(items)
    else:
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
    shape, width = array.shape, array.itemsize
    strides = tuple([stride // width for stride in array.strides])
    if min(strides) < 0 or max(strides) > s32.hi or math.gcd(*array.strides) % width:
        raise UsageError(f"the strides of {buffer.name} must be whole elements from 0 to 2**31 - 1: {array.strides}")
    if max(shape) > s32.hi:
        raise UsageError(f"an axis of {buffer.name} may have at most 2**31 - 1 elements: {shape}")
    return shape, strides


def array_pointer(buffer: Buffer, array: Any, written: bool) -> Pointer:
    """A pointer through which a kernel reads and writes the array itself."""
    shape, strides = array_layout(buffer, array)
    if written and not array.flags.writeable:
        raise UsageError(f"{buffer.name} is read-only, and the kernel writes to it")
    size = elements_spanned(shape, strides) * array.itemsize if buffer.elem else array.nbytes
    return Pointer(ArrayMemory(buffer.name, array, array.ctypes.data, size), 0, 0, size, shape, strides)


def _declarations(param: Param) -> Iterator[tuple[str, int, Expr]]:
    for kind, extents in (("size", param.shape), ("stride", param.strides)):
        for axis, extent in enumerate(extents):
            if extent is not None:
                yield kind, axis, extent


def declared_extents(program: Program, param: Param, inputs: dict[Expr, Any]) -> Iterator[tuple[str, int, int]]:
    """Each size and stride that a parameter declares, as (kind, axis, value)."""
    for kind, axis, extent in _declarations(param):
        yield kind, axis, int(program.evaluate(extent, inputs))


def written_params(kernel: Kernel, host_of: Module | None = None) -> list[bool]:
    """For each parameter, whether the kernel may change its memory, itself or through a view or a launch."""
    written: set[Expr] = set()
    for stmt in reversed(list(statements(kernel))):
        if isinstance(stmt, Launch) and host_of:
            callee = written_params(host_of.kernel_named(stmt.kernel))
            written.update(arg for arg, is_written in zip(stmt.args, callee) if is_written)
        elif isinstance(stmt, View) and stmt.buffer in written:
            written.add(stmt.parent)
        else:
            written.update(stmt.writes)
    return [param.symbol in written for param in kernel.params]


def _given_grid(grid: Any) -> Grid:
    try:
        extents = [operator.index(extent) for extent in (grid if isinstance(grid, tuple | list) else [grid])]
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= 3:
        raise UsageError(f"a grid is one, two or three integers, got {grid!r}")
    return (*extents, 1, 1)[:3]


class Signature:
    """A kernel's parameters and grid, ready to check one set of arguments after another."""

    def __init__(self, kernel: Kernel, host_of: Module | None = None) -> None:
        self.kernel = kernel
        self.written = written_params(kernel, host_of)
        self._names = [param.symbol.name for param in kernel.params]
        self._slots = slots = Slots()
        for param in kernel.params:  # So each argument's slot is its position.
            slots.bind(param.symbol)
        declared = [(at, *each) for at, param in enumerate(kernel.params) for each in _declarations(param)]
        with np.errstate(all="ignore"):
            self._steps = slots.steps([*(extent for *_, extent in declared), *kernel.grid])
        self._declared = [(at, kind, axis, slots.of[extent]) for at, kind, axis, extent in declared]
        self._grid = [slots.of[extent] for extent in kernel.grid]

    def in_order(self, args: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        """One argument per parameter, from those given by position and by name."""
        names = self._names
        if len(args) == len(names) and not named:
            return args
        if len(args) > len(names) or sorted(named) != sorted(names[len(args) :]):
            given = f"{len(args)} by position and {list(named)}"
            raise UsageError(f"{self.kernel.name} takes ({', '.join(names)}), got {given}")
        return [*args, *(named[name] for name in names[len(args) :])]

    def bind(self, args: Sequence[Any], grid: Any = None) -> tuple[list[Any], Grid]:
        """A numpy value or a `Pointer` for each argument, and the grid. An argument may already be a `Pointer`."""
        bound = list(map(_bound, self.kernel.params, args, self.written))
        values = bound + self._slots.initial[len(bound) :]
        try:
            with np.errstate(all="ignore"):
                for step in self._steps:
                    step(values)
        except RunError as error:
            raise UsageError(f"the shapes or grid of {self.kernel.name} cannot be computed: {error.cause}") from None
        for at, kind, axis, slot in self._declared:
            pointer, wanted = bound[at], int(values[slot])
            actual = (pointer.shape if kind == "size" else pointer.strides)[axis]
            if actual == wanted:
                continue
            if kind == "size" or (pointer.shape[axis] != 1 and 0 not in pointer.shape) or not 0 <= wanted <= s32.hi:
                raise UsageError(f"axis {axis} of {self._names[at]} must have {kind} {wanted}, got {actual}")
            # numpy gives such an axis any stride, and none of them changes an address.
            pointer.strides = (*pointer.strides[:axis], wanted, *pointer.strides[axis + 1 :])
        return bound, self._checked_grid(tuple([int(values[slot]) for slot in self._grid]), grid)

    def _checked_grid(self, declared: Grid, given: Any) -> Grid:
        grid = (declared or _ONE_GROUP) if given is None else _given_grid(given)
        if declared and grid != declared:  # Passes rely on what a kernel declares.
            raise UsageError(f"{self.kernel.name} declares the grid {declared}, so it cannot run on {grid}")
        if min(grid) < 0 or max(grid) > s32.hi:
            raise UsageError(f"the extents of a grid must be from 0 to 2**31 - 1, got {grid}")
        return grid


def _bound(param: Param, given: Any, written: bool) -> Any:
    buffer: Any = param.symbol
    if buffer.__class__ is Var:
        return scalar_value(param, given)
    pointer = attrs.evolve(given) if given.__class__ is Pointer else array_pointer(buffer, given, written)
    align = math.lcm(param.align, buffer.elem.size if buffer.elem else 1)
    if (pointer.memory.address + pointer.offset) % align and 0 not in pointer.shape:
        raise UsageError(f"{buffer.name} must be aligned to {align} bytes")
    return pointer
