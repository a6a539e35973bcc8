"""Picks the inputs on which two kernels are compared."""

from __future__ import annotations

import itertools
import math
import random
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from jitir.analysis.ranges import Ranges
from jitir.errors import UsageError
from jitir.interp.arguments import array_pointer, declared_extents, scalar_value, written_params
from jitir.interp.contents import Fill, edge_bits
from jitir.interp.memory import Contents, Pointer, VirtualMemory, elements_spanned
from jitir.interp.program import Program
from jitir.ir.expr import GRID_VARS, Apply, Buffer, Expr, Load, Symbol, Var, grid_var
from jitir.ir.floats import bits_to_float
from jitir.ir.functions import OPAQUE
from jitir.ir.kernel import Kernel, Param
from jitir.ir.order import postorder
from jitir.ir.shapes import dense_strides
from jitir.ir.stmt import Send
from jitir.ir.types import Type, s32, u8, u64
from jitir.ir.walk import free_vars, statements
from jitir.text.names import FreshNames
from jitir.values.data import DataFlow
from jitir.values.intervals import Range, spaced

# By name: the value of each scalar, and the address of each buffer. It may also give the extents that a buffer
# does not declare, and bytes of its contents. A numpy array can stand in place of an address.
Sample = dict[str, Any]

UNBOUNDED = 1 << 62  # The bytes on either side of a buffer that declares no shape.
CONTENTS = "(contents)"  # The key of the `Fill` for memory.
_USUAL_FLOATS = (0.1, 2.0**24, -(2.0**24))
_STYLES = ("tame", "edges", "small", "any")
_OVERLAPPING = 6  # In one sample of so many, all buffers are one.
_NEAR = 1 << 16  # Buffers whose addresses are no further apart than this overlap.
_SMALL = 40
_MIDDLE = 1 << 47  # An address above all that are drawn.
_MAX_OPEN_SIZE = 8
_BYTE_KEY = re.compile(r"(.+)\[(-?[0-9]+)\]")


def extent_key(kind: str, buffer: str, axis: int) -> str:
    return f"{kind}({buffer}, {axis})"


def byte_key(buffer: str, offset: int) -> str:
    return f"{buffer}[{offset}]"


def named_inputs(kernel: Kernel, whole_grid: bool = False) -> dict[str, Symbol]:
    """The parameters, and the grid variables that the kernel reads, or else all of them."""
    grid = [symbol for symbol in (GRID_VARS if whole_grid else free_vars(kernel)) if symbol in GRID_VARS]
    symbols: list[Any] = [param.symbol for param in kernel.params] + grid
    fresh = FreshNames(())
    return {fresh(symbol.name): symbol for symbol in symbols}


def buffer_params(kernel: Kernel) -> dict[str, Param]:
    """Under the names that `named_inputs` gives."""
    named = zip(named_inputs(kernel, whole_grid=True), kernel.params)
    return {name: param for name, param in named if isinstance(param.symbol, Buffer)}


def written_buffers(kernel: Kernel) -> set[str]:
    return set(itertools.compress(named_inputs(kernel, whole_grid=True), written_params(kernel)))


def overlappable(kernel: Kernel) -> list[str]:
    """The buffers that a caller may make parts of one array."""
    return [name for name, param in buffer_params(kernel).items() if not param.restrict]


def overlapped(kernel: Kernel, sample: Sample, distances: Iterable[int]) -> Iterator[Sample]:
    """For each distance, the sample with each buffer that may overlap starting so many elements after the last."""
    params = buffer_params(kernel)
    names = [name for name in overlappable(kernel) if not isinstance(sample[name], np.ndarray)]
    if len(names) > 1:
        types = [fill_of(sample).type, *(buffer.elem for buffer in kernel.buffers if buffer.elem)]
        unit = math.lcm(*(params[name].align for name in names), *(type_.size for type_ in types))
        for distance in distances:
            yield sample | {name: (_MIDDLE // unit + at * distance) * unit for at, name in enumerate(names)}


def _integer(values: Range, number: int, rng: random.Random) -> int:
    """The lowest values first, then the highest, then by turns small ones, any, and those near the ends."""
    if number < 2:
        return values[number]
    style = number % 3
    if style == 2:
        values = values.clipped(-_SMALL // 8, _SMALL) or values
    last = (values.hi - values.lo) // (values.step or 1)
    index = rng.randint(0, last)
    if style == 1:
        near_zero = -values.lo // (values.step or 1) + rng.randint(-1, 2)
        index = min(max(rng.choice((0, 1, last - 1, last, near_zero, index)), 0), last)
    return values.lo + index * values.step


def _float(type_: Type, number: int, rng: random.Random) -> float:
    if number % 4 == 3:  # So few that two inputs meet in each pair of them.
        return rng.choice((0.0, -0.0, 0.0, -0.0, math.nan, math.inf))
    if number % 2:
        return bits_to_float(rng.choice([*edge_bits(type_), rng.getrandbits(type_.bits)]), type_)
    return rng.choice((rng.choice(_USUAL_FLOATS), rng.uniform(-4, 4), rng.uniform(-100, 100)))


def loaded_types(kernel: Kernel) -> list[Type]:
    """The element types in which it reads what sampled memory may have given it, and those of its opaque values."""
    stmts = list(statements(kernel))
    data = DataFlow([(stmt, stmt.exprs) for stmt in stmts])
    nodes = postorder(expr for stmt in stmts for expr in stmt.exprs)
    types = [node.type for node in nodes if isinstance(node, Load) and data.holds_data(node.buffer)]
    types += [node.type for node in nodes if isinstance(node, Apply) and node.name == OPAQUE.name]
    types += [stmt.message.type for stmt in stmts if isinstance(stmt, Send) and stmt.message.type]
    return list(dict.fromkeys(type_.elem if type_.bits >= 8 else u8 for type_ in types))


def _address(align: int, number: int, rng: random.Random) -> int:
    """Mostly just below a 4 GiB boundary, where an add in 32 bits goes wrong."""
    below = rng.randrange(1 << 26) if number % 4 == 3 else rng.randrange(32) | 1
    address = (rng.randrange(1 << 8, 1 << 15) << 32) - 64 * below
    return address - address % align


def _open_extents(param: Param, name: str, number: int, rng: random.Random) -> Sample:
    """The sizes and strides that a buffer leaves to its caller. In every other sample its elements lie apart."""
    buffer, extents = param.symbol, Sample()
    assert isinstance(buffer, Buffer)
    for axis in range(buffer.rank if buffer.elem else 0):
        if not param.shape or param.shape[axis] is None:
            extents[extent_key("size", name, axis)] = rng.randint(1, _MAX_OPEN_SIZE)
        if number % 2 and (not param.strides or param.strides[axis] is None):
            extents[extent_key("stride", name, axis)] = rng.randint(2, 3) * _SMALL ** (buffer.rank - 1 - axis)
    return extents


def samples(
    program: Program,
    count: int,
    seed: int,
    names: dict[str, Symbol] | None = None,
    fixed: Sample | None = None,
    types: list[Type] | None = None,
) -> Iterator[Sample]:
    """Values for `names`, which are by default the inputs that the kernel reads. Parameters may be `fixed`.

    A whole program gives the `types` that its kernels load. Its buffers are kept apart, since its threads would race.
    """
    kernel, rng = program.kernel, random.Random(seed)
    ranges, names = Ranges(kernel), named_inputs(kernel) if names is None else names
    params = {param.symbol: param for param in kernel.params}
    may_overlap, types = types is None, loaded_types(kernel) if types is None else types
    buffers = overlappable(kernel)
    for number in range(count):
        sample: Sample = {}
        for name, symbol in names.items():
            if isinstance(symbol, Buffer):
                sample[name] = _address(params[symbol].align, number, rng)
                sample |= _open_extents(params[symbol], name, number, rng)
                continue
            lanes = [
                _float(symbol.type.elem, number, rng)
                if symbol.type.is_float
                else _integer(ranges.of(symbol), number, rng)
                for _ in range(symbol.type.lanes)
            ]
            sample[name] = lanes if len(lanes) > 1 else lanes[0]
        if types:
            sample[CONTENTS] = str(Fill(_STYLES[number % len(_STYLES)], rng.choice(types), number))
        if (types or len(buffers) > 1) and may_overlap and number % _OVERLAPPING == 2:
            align = math.lcm(*(params[names[name]].align for name in buffers))
            sample |= dict.fromkeys(buffers, _address(align, number, rng))
        sample |= fixed or {}
        _fit_to_grid(program, sample, names, number, rng)
        yield sample | (fixed or {})


def validated(kernel: Kernel, sample: Sample, names: dict[str, Symbol]) -> Sample:
    """The sample without other kernels' inputs. Raises `UsageError` if one is missing or out of its range."""
    sample = {name: value for name, value in sample.items() if name in names or not name.isidentifier()}
    params = {param.symbol: param for param in kernel.params}
    if missing := [name for name in names if name not in sample]:
        raise UsageError(f"the inputs lack {', '.join(missing)}")
    for name, value in sample.items():
        symbol = names.get(name)
        if name == CONTENTS:
            Fill.parse(value)
        elif isinstance(symbol, Buffer) and isinstance(value, np.ndarray):
            array_pointer(symbol, value, False)
        elif isinstance(symbol, Var) and symbol in params:
            scalar_value(params[symbol], value)
        else:
            type_ = u64 if isinstance(symbol, Buffer) else u8 if _BYTE_KEY.fullmatch(name) else s32
            scalar_value(Param(Var(name, type_), (0, type_.hi)), value)
    _require_no_other_overlap(kernel, sample, names)
    return sample


def _require_no_other_overlap(kernel: Kernel, sample: Sample, names: dict[str, Symbol]) -> None:
    """Two buffers may be one array, where the kernel allows it. A copy would lose any other overlap."""
    arrays = [name for name in names if isinstance(names[name], Buffer) and isinstance(sample[name], np.ndarray)]
    for one, other in itertools.combinations(arrays, 2):
        if not np.shares_memory(sample[one], sample[other]):
            continue
        is_allowed = sample[one] is sample[other] and {one, other} <= set(overlappable(kernel))
        if not is_allowed and written_buffers(kernel) & {one, other}:
            raise UsageError(f"{one} and {other} share memory, so they must be one array, and not restrict")


def with_implied_sizes(kernel: Kernel, fixed: Sample) -> Sample:
    """Those of the inputs that this kernel takes, with each scalar that is the size of an axis of their arrays."""
    names, sizes = named_inputs(kernel, whole_grid=True), Sample()
    name_of: dict[Any, str] = {symbol: name for name, symbol in names.items()}
    for param in kernel.params:
        shape = getattr(fixed.get(name_of[param.symbol]), "shape", ())
        sizes |= {name_of[extent]: size for extent, size in zip(param.shape, shape) if extent in name_of}
    known = {name: value for name, value in (sizes | fixed).items() if name in names}
    return validated(kernel, known, {name: names[name] for name in known})


def _fit_to_grid(program: Program, sample: Sample, names: dict[str, Symbol], number: int, rng: random.Random) -> None:
    """A group's index lies below the count of groups, which the parameters may fix."""
    name_of = {symbol: name for name, symbol in names.items()}
    for axis in range(3):
        index, count = (name_of.get(grid_var(kind, axis)) for kind in ("group_id", "group_count"))
        if program.kernel.grid and (index or count):
            groups = max(int(program.evaluate(program.kernel.grid[axis], realised(program, sample, names))), 1)
        elif count and index:
            groups = sample[count]
        else:
            continue
        if count:
            sample[count] = groups
        if index:
            sample[index] = _integer(spaced(0, groups - 1), number, rng)


def fill_of(sample: Sample) -> Fill:
    return Fill.parse(sample[CONTENTS]) if CONTENTS in sample else Fill()


def memories(sample: Sample, params: Mapping[str, Param]) -> dict[str, VirtualMemory]:
    """Fresh memory for each buffer. Those that lie near each other share their bytes, unless one is `restrict`.

    A user's array is left as it is. Its copy lies at an address that every run agrees on, below those that are drawn.
    """
    arrays = [id(sample[name]) for name in sorted(params) if isinstance(sample[name], np.ndarray)]
    addresses = {
        name: (1 + arrays.index(id(sample[name]))) << 32 if id(sample[name]) in arrays else sample[name]
        for name in sorted(params)
    }
    found, fill, last = dict[str, VirtualMemory](), fill_of(sample), None
    for name in sorted(addresses, key=addresses.__getitem__):
        address, param = addresses[name], params[name]
        assert isinstance(param.symbol, Buffer)
        if last and not param.restrict and address - last.address <= _NEAR:
            memory = last.alias(name, address)
        else:
            own_fill = fill._replace(type=param.symbol.elem or fill.type)
            memory = VirtualMemory(name, address, Contents(address + zlib.crc32(name.encode()), own_fill))
        if isinstance(sample[name], np.ndarray):
            data = array_pointer(param.symbol, sample[name], False).memory.bytes
            memory.write(range(len(data)), data)
        found[name], last = memory, last if param.restrict else memory
    for key, value in sample.items():
        if (match := _BYTE_KEY.fullmatch(key)) and match[1] in found:
            found[match[1]].write([int(match[2])], np.array([value], np.uint8))
    return found


def realised(
    program: Program, sample: Sample, names: dict[str, Symbol], memory: Mapping[str, VirtualMemory] | None = None
) -> dict[Expr, Any]:
    """The inputs of `Program.start`. A buffer is bounded if its whole shape is declared.

    `memory` is what the buffers point to, by default fresh.
    """
    inputs: dict[Expr, Any] = {}
    memory = memory or memories(sample, buffer_params(program.kernel))
    for name, symbol in names.items():
        given = sample[name]
        if not isinstance(symbol, Buffer):
            inputs[symbol] = np.int32(given) if symbol in GRID_VARS else scalar_value(Param(symbol), given)
        elif isinstance(given, np.ndarray):
            inputs[symbol] = attrs.evolve(array_pointer(symbol, given, False), memory=memory[name])
        else:
            shape = [sample.get(extent_key("size", name, axis), 1) for axis in range(symbol.rank)]
            inputs[symbol] = Pointer(memory[name], 0, -UNBOUNDED, UNBOUNDED, shape, _strides(sample, name, shape))
    for param in program.kernel.params:
        if (param.shape or param.strides) and isinstance(param.symbol, Buffer) and param.symbol.elem:
            pointer, extents = inputs[param.symbol], list(declared_extents(program, param, inputs))
            if isinstance(sample[pointer.memory.name], np.ndarray):
                _require_fit(pointer, extents)
                continue
            for kind, axis, value in extents:
                (pointer.shape if kind == "size" else pointer.strides)[axis] = max(value, 0)
                if kind == "size":
                    pointer.strides = _strides(sample, pointer.memory.name, pointer.shape)
            if param.shape and None not in param.shape:
                pointer.first = 0
                pointer.limit = elements_spanned(pointer.shape, pointer.strides) * param.symbol.elem.size
    return inputs


def _require_fit(pointer: Pointer, extents: list[tuple[str, int, int]]) -> None:
    for kind, axis, wanted in extents:
        actual = (pointer.shape if kind == "size" else pointer.strides)[axis]
        if actual != wanted and (kind == "size" or pointer.shape[axis] > 1):
            raise UsageError(f"axis {axis} of {pointer.memory.name} must have {kind} {wanted}, got {actual}")


def _strides(sample: Sample, name: str, shape: list[int]) -> list[int]:
    """Those that the sample does not give are dense."""
    dense = enumerate(dense_strides(shape))
    return [min(sample.get(extent_key("stride", name, axis), stride), s32.hi) for axis, stride in dense]
