"""Compares two whole programs by what they leave in their arrays, however their work is dealt to threads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import numpy as np

from jitir.analysis.ranges import Ranges
from jitir.errors import RunError, StepLimitError, UsageError
from jitir.interp.arguments import Signature
from jitir.interp.contents import Fill
from jitir.interp.grid import Allowance, run_grid
from jitir.interp.interface import parameter_difference
from jitir.interp.memory import Memory, Pointer, elements_spanned
from jitir.interp.opaque import opaque_values
from jitir.interp.operators import from_stored, stored_dtype
from jitir.interp.program import Program
from jitir.interp.run import Launcher, runnable
from jitir.interp.samples import Sample, loaded_types, named_inputs, realised, samples, validated, with_implied_sizes
from jitir.ir.expr import Buffer, Var
from jitir.ir.kernel import Kernel, Module
from jitir.ir.types import u8

_SMALL = 40  # A whole grid runs, so integers stay near this.
_OPEN_BYTES = 1 << 16  # Memory beyond the sampled shape of a buffer that leaves its shape open.
_MOST_BYTES = 1 << 24


@attrs.frozen
class Outcome:
    arrays: dict[Buffer, Any]
    events: list[str]
    threads: int  # In all launches.
    steps: int


class WholeProgram:
    """A kernel on its grid, or a module with its host."""

    def __init__(self, program: Kernel | Module) -> None:
        self._allowance = Allowance(0)
        self._signature, self._launcher = runnable(program, self._interpreted)
        entry = self.entry = self._signature.kernel
        kernels = [entry, *program.kernels] if isinstance(program, Module) else [entry]
        self._types = list(dict.fromkeys(type_ for kernel in kernels for type_ in loaded_types(kernel)))
        self.head = Kernel(entry.name, _with_small_ranges(entry), ())  # Only the parameters matter for sampling.
        self._sampled = Program(self.head)
        symbols = [param.symbol for param in entry.params]
        self._parameter_kinds = [(each.elem, each.rank) if isinstance(each, Buffer) else each.type for each in symbols]

    def _interpreted(self, signature: Signature) -> Launcher:
        program = Program(signature.kernel, one_nan=True)
        return lambda args, grid: run_grid(program, args, signature.written, grid, self._allowance)

    def parameter_difference(self, other: WholeProgram) -> str | None:
        if self._parameter_kinds != other._parameter_kinds:
            return "the programs take different parameters"
        return parameter_difference(self.entry, other.entry, by_position=True)

    def samples(self, count: int, seed: int, fixed: Sample | None, given: list[Sample] | None) -> Iterable[Sample]:
        fixed = with_implied_sizes(self.entry, fixed or {})
        if given is None:
            return samples(self._sampled, count, seed, fixed=fixed, types=self._types)
        return [validated(self.entry, sample | fixed, named_inputs(self.head)) for sample in given]

    def arguments(self, sample: Sample) -> list[Any]:
        """Each buffer gets fresh memory that holds noise."""
        inputs = realised(self._sampled, sample, named_inputs(self.head))
        symbols = [param.symbol for param in self.head.params]
        made: dict[tuple[int, int], Any] = {}
        return [_backed(each, inputs[each], made) if isinstance(each, Buffer) else inputs[each] for each in symbols]

    def run(self, args: list[Any], max_steps: int, fill: Fill) -> Outcome:
        self._allowance = Allowance(max_steps)
        try:
            with opaque_values(fill):
                events = self._launcher(*self._signature.bind(args)) or []
        except UsageError as error:
            raise RunError(error.cause, error.loc) from None
        pointers = [arg for arg in args if isinstance(arg, Pointer)]
        arrays = {buffer: pointer.memory.bytes for buffer, pointer in zip(self.head.buffers, pointers)}
        described = [f"{head} {details} on data {contents}" for head, details, contents in events]
        return Outcome(arrays, described, self._allowance.threads, max_steps - self._allowance.steps)


def _with_small_ranges(kernel: Kernel) -> Iterator[Any]:
    ranges = Ranges(kernel)
    for param in kernel.params:
        if isinstance(param.symbol, Var) and param.symbol.type.is_int:
            values = ranges.of(param.symbol)
            nearest = min(max(values.lo, 0), values.hi)
            near = values.clipped(nearest - _SMALL // 8, nearest + max(_SMALL, 4 * values.step)) or values
            param = attrs.evolve(param, range=(near.lo, near.hi))
        yield param


def _backed(buffer: Buffer, virtual: Pointer, made: dict[tuple[int, int], Any]) -> Pointer:
    """`made` has the bytes so far by address and size, since one array may be given twice."""
    size = elements_spanned(virtual.shape, virtual.strides) * (buffer.elem or u8).size
    size += _OPEN_BYTES * (virtual.first != 0)
    if size > _MOST_BYTES:
        raise StepLimitError(f"{buffer.name} would need more than {_MOST_BYTES} bytes")
    data = made.setdefault((virtual.memory.address, size), virtual.memory.read(np.uint8, np.arange(size)))
    return attrs.evolve(virtual, memory=Memory(buffer.name, data, virtual.memory.address), first=0, limit=size)


def outcome_difference(old: Outcome, new: Outcome) -> str | None:
    """Calls that are only recorded may come in any order if the work is dealt to other threads.

    All NaNs of a typed buffer are equal.
    """
    for (buffer, before), after in zip(old.arrays.items(), new.arrays.values()):
        elem = buffer.elem or u8
        first, second = (array.view(stored_dtype(elem)) for array in (before, after))
        differs = first.view(f"u{elem.size}") != second.view(f"u{elem.size}")
        if elem.is_float:
            first, second = (from_stored(array, elem) for array in (first, second))
            differs &= ~(np.isnan(first) & np.isnan(second))
        if differs.any():
            at = differs.argmax()
            return f"element {at} of {buffer.name} ends as {first[at]} in the first, and {second[at]} in the second"
    first, second = Counter(old.events), Counter(new.events)
    for which, extra in (("first", first - second), ("second", second - first)):
        if extra:
            return f"only the {which} has the event {next(iter(extra))}"
    if old.threads == new.threads and old.events != new.events:
        return "the calls come in another order"
    return None
