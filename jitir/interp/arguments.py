"""Checks the user's numbers and arrays against a kernel's parameters."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from jitir.errors import RunError, UsageError
from jitir.interp.memory import ArrayMemory, ForeignArray, Pointer, elements_spanned
from jitir.interp.operators import Value, conversion, dtype_of, stored_dtype
from jitir.interp.program import Program
from jitir.interp.slots import Slots
from jitir.ir.expr import Buffer, Dim, Expr, Var
from jitir.ir.floats import EIGHT_BIT_FORMATS
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.order import postorder
from jitir.ir.shapes import dense_strides
from jitir.ir.stmt import Launch, View
from jitir.ir.types import f32, f64, s32
from jitir.ir.walk import statements

Grid = tuple[int, ...]
Extents = tuple[int, ...]
_REMEMBERED = 256  # Checks that are not made again when the same shapes come back.
_ONE_GROUP = (1, 1, 1)
_OWN_DTYPES = {"u8": "bool", "bf16": "bfloat16", **EIGHT_BIT_FORMATS}  # Taken as well as an array of the bits.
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


@functools.lru_cache(_REMEMBERED)
def _layout(buffer: Buffer, dtype: Any, shape: Extents, byte_strides: Extents) -> tuple[Extents, int]:
    """The strides of an array in elements, and the bytes from its first element to the end of its last."""
    assert buffer.elem is not None
    is_own_dtype = dtype.isnative and dtype.name == _OWN_DTYPES.get(buffer.elem.base)
    if (dtype != stored_dtype(buffer.elem) and not is_own_dtype) or len(shape) != buffer.rank:
        wanted = f"{np.dtype(stored_dtype(buffer.elem))} and {buffer.rank} axes"
        raise UsageError(f"{buffer.name} must have {wanted}, got {dtype} and {len(shape)}")
    width = dtype.itemsize
    strides = tuple(stride // width for stride in byte_strides)
    if min(strides) < 0 or math.gcd(*byte_strides) % width:
        raise UsageError(f"the strides of {buffer.name} must be whole elements, and not negative: {byte_strides}")
    return strides, elements_spanned(shape, strides) * width


def _is_contiguous(array: Any) -> bool:
    axes = zip(array.shape, array.strides, dense_strides(array.shape))
    return 0 in array.shape or all(size == 1 or stride == dense * array.dtype.itemsize for size, stride, dense in axes)


def array_pointer(buffer: Buffer, array: Any, written: bool) -> Pointer:
    """A pointer through which a kernel reads and writes the array itself. With no element type it counts bytes."""
    if isinstance(array, np.ndarray) and not array.dtype.hasobject:
        address, is_writable = array.ctypes.data, array.flags.writeable
    elif isinstance(array, ForeignArray):
        address, is_writable = array.address, array.is_writable
    else:
        raise UsageError(f"{buffer.name} must be a numpy array, got {type(array).__name__}")
    if buffer.elem:
        shape = array.shape
        strides, size = _layout(buffer, array.dtype, shape, array.strides)
    elif _is_contiguous(array):
        size = math.prod(array.shape) * array.dtype.itemsize
        shape, strides = (min(size, s32.hi),), (1,)
    else:
        raise UsageError(f"{buffer.name} must be contiguous")
    if written and not is_writable:
        raise UsageError(f"{buffer.name} is read-only, and the kernel writes to it")
    return Pointer(ArrayMemory(buffer.name, array, address, size), 0, 0, size, shape, strides)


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
        arrays = [at for at, param in enumerate(kernel.params) if isinstance(param.symbol, Buffer)]
        promised = [at for at in arrays if kernel.params[at].restrict]
        self._apart = [(a, b) for a in promised for b in arrays if a != b and (self.written[a] or self.written[b])]
        self._slots = slots = Slots()
        for param in kernel.params:  # So each argument's slot is its position.
            slots.bind(param.symbol)
        declared = [(at, *each) for at, param in enumerate(kernel.params) for each in _declarations(param)]
        extents = [*(extent for *_, extent in declared), *kernel.grid]
        with np.errstate(all="ignore"):
            self._steps = slots.steps(extents)
        mentioned = {*postorder(extents), *kernel.buffers}
        used = postorder([*extents, *(expr for stmt in statements(kernel) for expr in stmt.exprs)])
        self._dims = [(slots.of[dim.buffer], dim) for dim in used if isinstance(dim, Dim) and dim.buffer in mentioned]
        self._shaping = [at for at, param in enumerate(kernel.params) if param.symbol in mentioned]
        self._fits: dict[object, tuple[Grid, dict[int, list[int]]]] = {}
        self._declared = [(at, kind, axis, slots.of[extent]) for at, kind, axis, extent in declared]
        self._grid = [slots.of[extent] for extent in kernel.grid]
        # A scalar that is the size of an axis may be left out. The first such axis gives it.
        self._implied: dict[int, tuple[Any, int, int]] = {
            slots.of[extent]: (kernel.params[at].symbol, at, axis)
            for at, kind, axis, extent in reversed(declared)
            if kind == "size" and isinstance(extent, Var)
        }
        self._required: Sequence[int] = [at for at in range(len(kernel.params)) if at not in self._implied]

    def in_order(self, args: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        """One argument per parameter, from those given by position and by name."""
        names = self._names
        places = range(len(names)) if len(args) + len(named) == len(names) else self._required
        if named or len(args) != len(places):
            rest = [names[at] for at in places[len(args) :]]
            if len(args) > len(places) or sorted(named) != sorted(rest):
                given = f"{len(args)} by position" + f", and by name {', '.join(named)}" * bool(named)
                short = f" or ({', '.join(names[at] for at in self._required)})" * bool(self._implied)
                raise UsageError(f"{self.kernel.name} takes ({', '.join(names)}){short}, got {given}")
            args = [*args, *[named[name] for name in rest]]
        if places is not self._required:
            return args
        ordered: list[Any] = [None] * len(names)
        for at, arg in zip(places, args):
            ordered[at] = arg
        for at, (buffer, buffer_at, axis) in self._implied.items():
            array = ordered[buffer_at]
            is_plain = array.__class__ is np.ndarray and array.ndim == buffer.rank
            ordered[at] = (array if is_plain else array_pointer(buffer, array, False)).shape[axis]
        return ordered

    def bind(self, args: Sequence[Any], grid: Any = None) -> tuple[list[Any], Grid]:
        """A numpy value or a `Pointer` for each argument, and the grid. An argument may already be a `Pointer`."""
        bound = list(map(_bound, self.kernel.params, args, self.written))
        for a, b in self._apart:
            if _share_bytes(bound[a], bound[b]):
                first, second = self._names[a], self._names[b]
                raise UsageError(f"{first} and {second} overlap, but {self.kernel.name} declares {first} restrict")
        shaping = [bound[at] for at in self._shaping]
        key = tuple([(*arg.shape, *arg.strides) if arg.__class__ is Pointer else arg.tobytes() for arg in shaping])
        fit = self._fits.get(key)
        if fit is None:
            if len(self._fits) >= _REMEMBERED:
                self._fits.clear()
            fit = self._fits[key] = self._fit(bound)
        declared_grid, strides = fit
        for at, each in strides.items():
            bound[at].strides = each
        return bound, declared_grid if declared_grid and grid is None else self._checked_grid(declared_grid, grid)

    def _fit(self, bound: list[Any]) -> tuple[Grid, dict[int, list[int]]]:
        """Check the shapes. Returns the declared grid, and the strides that are to replace those of some arrays."""
        for at, dim in self._dims:
            if (extent := (bound[at].shape if dim.kind == "size" else bound[at].strides)[dim.axis]) > s32.hi:
                raise UsageError(f"{dim!r} is an s32, so it cannot be {extent}: declare it as an s64 parameter")
        replaced: dict[int, list[int]] = {}
        for _ in range(len(self._declared) + 1):  # One declaration may name a stride that another replaces.
            grid, strides = self._fit_once(bound)
            if not strides:
                return grid and self._checked_grid(grid, None), replaced
            for at, each in strides.items():
                bound[at].strides = replaced[at] = each
        raise UsageError(f"the strides that {self.kernel.name} declares contradict one another")

    def _fit_once(self, bound: list[Any]) -> tuple[Grid, dict[int, list[int]]]:
        values, strides = bound + self._slots.initial[len(bound) :], dict[int, list[int]]()
        try:
            with np.errstate(all="ignore"):
                for step in self._steps:
                    step(values)
        except RunError as error:
            raise UsageError(f"the shapes or grid of {self.kernel.name} cannot be computed: {error.cause}") from None
        misfits: list[str] = []
        for at, kind, axis, slot in self._declared:
            pointer, wanted = bound[at], int(values[slot])
            actual = (pointer.shape if kind == "size" else pointer.strides)[axis]
            if actual == wanted:
                continue
            if kind == "size" or (pointer.shape[axis] != 1 and 0 not in pointer.shape) or not 0 <= wanted <= s32.hi:
                misfits.append(f"axis {axis} of {self._names[at]} must have {kind} {wanted}, got {actual}")
            else:  # numpy gives such an axis any stride, and none of them changes an address.
                strides.setdefault(at, list(pointer.strides))[axis] = wanted
        if misfits and not strides:  # Until then, a declaration may have named a stride that is yet to be replaced.
            raise UsageError(misfits[0])
        return tuple(int(values[slot]) for slot in self._grid), strides

    def _checked_grid(self, declared: Grid, given: Any) -> Grid:
        grid = (declared or _ONE_GROUP) if given is None else _given_grid(given)
        if declared and grid != declared:  # Passes rely on what a kernel declares.
            raise UsageError(f"{self.kernel.name} declares the grid {declared}, so it cannot run on {grid}")
        if min(grid) < 0 or max(grid) > s32.hi:
            raise UsageError(f"the extents of a grid must be from 0 to 2**31 - 1, got {grid}")
        return grid


def _share_bytes(a: Pointer, b: Pointer) -> bool:
    """Arrays that interleave share none."""
    (start, end), (other_start, other_end) = ((p.memory.address + p.first, p.memory.address + p.limit) for p in (a, b))
    if max(start, other_start) >= min(end, other_end):
        return False
    arrays: list[Any] = [getattr(pointer.memory, "array", None) for pointer in (a, b)]
    return not all(isinstance(array, np.ndarray) for array in arrays) or np.shares_memory(*arrays)


def _bound(param: Param, given: Any, written: bool) -> Any:
    buffer: Any = param.symbol
    if buffer.__class__ is Var:
        return scalar_value(param, given)
    pointer = attrs.evolve(given) if given.__class__ is Pointer else array_pointer(buffer, given, written)
    align = math.lcm(param.align, buffer.elem.size if buffer.elem else 1)
    if (pointer.memory.address + pointer.offset) % align and 0 not in pointer.shape:
        raise UsageError(f"{buffer.name} must be aligned to {align} bytes")
    return pointer
