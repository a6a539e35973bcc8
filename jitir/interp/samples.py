"""Picks the inputs on which two kernels are compared."""

from __future__ import annotations

import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitir.analysis.intervals import Range, spaced
from jitir.analysis.ranges import Ranges
from jitir.interp.arguments import declared_extents, scalar_value
from jitir.interp.memory import Pointer, VirtualMemory, elements_spanned
from jitir.interp.program import Program
from jitir.ir.expr import GRID_VARS, Buffer, Expr, Symbol, grid_var
from jitir.ir.kernel import Kernel, Param
from jitir.ir.shapes import dense_strides
from jitir.ir.walk import free_vars
from jitir.text.names import FreshNames

Sample = dict[str, Any]  # By name: the value of each scalar, and the address of each buffer.

_SPECIAL_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.1, 2.0**24, -(2.0**24), float("inf"), float("nan"))
_SMALL = 40
_UNBOUNDED = 1 << 62


def named_inputs(kernel: Kernel) -> dict[str, Symbol]:
    """The parameters, and the grid variables that the kernel reads."""
    symbols = [param.symbol for param in kernel.params] + [s for s in free_vars(kernel) if s in GRID_VARS]
    fresh = FreshNames(())
    return {fresh(symbol.name): symbol for symbol in symbols}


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


def _address(align: int, number: int, rng: random.Random) -> int:
    """Mostly just below a 4 GiB boundary, where an add in 32 bits goes wrong."""
    below = rng.randrange(1 << 26) if number % 4 == 3 else rng.randrange(32) | 1
    address = (rng.randrange(1 << 8, 1 << 15) << 32) - 64 * below
    return address - address % align


def samples(program: Program, count: int, seed: int) -> Iterator[Sample]:
    kernel, rng = program.kernel, random.Random(seed)
    ranges, names = Ranges(kernel), named_inputs(kernel)
    aligns = {param.symbol: param.align for param in kernel.params}
    for number in range(count):
        sample: Sample = {}
        for name, symbol in names.items():
            if isinstance(symbol, Buffer):
                sample[name] = _address(aligns[symbol], number, rng)
                continue
            lanes = [
                rng.choice((rng.choice(_SPECIAL_FLOATS), rng.uniform(-4, 4)))
                if symbol.type.is_float
                else _integer(ranges.of(symbol), number, rng)
                for _ in range(symbol.type.lanes)
            ]
            sample[name] = lanes if len(lanes) > 1 else lanes[0]
        _fit_to_grid(program, sample, names, number, rng)
        yield sample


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


def realised(program: Program, sample: Sample, names: dict[str, Symbol]) -> dict[Expr, Any]:
    """The inputs of `Program.start`. Each buffer gets fresh memory, bounded if its whole shape is declared."""
    inputs: dict[Expr, Any] = {}
    for name, symbol in names.items():
        given = sample[name]
        if isinstance(symbol, Buffer):
            seed = given + zlib.crc32(name.encode())
            shape = [1 + (seed >> 3 * axis) % 8 for axis in range(symbol.rank)]
            memory = VirtualMemory(name, given, seed)
            inputs[symbol] = Pointer(memory, 0, -_UNBOUNDED, _UNBOUNDED, shape, dense_strides(shape))
        else:
            inputs[symbol] = np.int32(given) if symbol in GRID_VARS else scalar_value(Param(symbol), given)
    for param in program.kernel.params:
        if (param.shape or param.strides) and isinstance(param.symbol, Buffer) and param.symbol.elem:
            pointer, extents = inputs[param.symbol], list(declared_extents(program, param, inputs))
            for kind, axis, value in extents:
                (pointer.shape if kind == "size" else pointer.strides)[axis] = min(max(value, 0), (1 << 31) - 1)
                if kind == "size":
                    pointer.strides = [min(stride, (1 << 31) - 1) for stride in dense_strides(pointer.shape)]
            if param.shape and None not in param.shape:
                pointer.first = 0
                pointer.limit = elements_spanned(pointer.shape, pointer.strides) * param.symbol.elem.size
    return inputs
