"""One traced run of a thread, and the first way in which two of them differ."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jitir.errors import RunError, StepLimitError
from jitir.interp.effects import noise_seed
from jitir.interp.event_names import event_name
from jitir.interp.memory import LargeAlloc, Memory, PrivateMemory, VirtualMemory
from jitir.interp.opaque import opaque_values
from jitir.interp.program import Program
from jitir.interp.samples import Sample, fill_of, realised
from jitir.interp.thread import Event, Thread
from jitir.ir.expr import Buffer, Space, Symbol
from jitir.ir.stmt import Seq, Stmt
from jitir.ir.types import Type

_LARGE_ALLOC = 1 << 16  # Bytes.


class Run(Thread):
    """If it is `crowded`, other threads change SLM and global memory while it waits at a barrier, but for the
    arrays behind the buffers that are named in `unwritten`.

    With `results`, plain loads and stores are no events. Each other event, and the end, shows what memory holds.
    """

    def __init__(
        self,
        program: Program,
        sample: Sample,
        names: dict[str, Symbol],
        elements: Mapping[str, Type | None],
        steps: int,
        crowded: bool,
        results: bool,
        unwritten: Collection[str] = (),
    ) -> None:
        super().__init__(trace=True, max_steps=steps)
        self.crowded, self.waited, self.traces_accesses = crowded, False, not results
        self.error: RunError | None = None
        self.extents: dict[str, tuple[list[int], list[int]]] = {}  # The sizes and strides of each typed buffer.
        self._shared: dict[Buffer, Memory] = {}
        self._fill = fill_of(sample)
        try:
            inputs = realised(program, sample, names, elements)
            for buffer in program.kernel.buffers:
                pointer = inputs[buffer]
                self._shared[buffer] = pointer.memory
                self.extents |= {pointer.memory.name: (pointer.shape, pointer.strides)} if buffer.elem else {}
            steady = {memory.address for memory in self._shared.values() if memory.name in unwritten}
            steady -= {memory.address for memory in self._shared.values() if memory.name not in unwritten}
            with np.errstate(all="ignore"), opaque_values(self._fill):
                for _ in program.start(self, inputs):
                    self.waited = True
                    for symbol, memory in self._shared.items() if crowded else ():
                        if symbol not in inputs or memory.address not in steady:
                            memory.scramble(noise_seed(len(self.events), event_name(memory.name, symbol.space)))
            if results:
                self._shared = {buffer: self._shared[buffer] for buffer in program.kernel.buffers}  # SLM ends here.
                self.record(Seq(), ("the end", (), []))
        except RunError as error:
            self.error = error

    @property
    def is_cut_short(self) -> bool:
        return isinstance(self.error, StepLimitError)

    @property
    def failed(self) -> bool:
        return self.error is not None and not self.is_cut_short

    def allocate(self, buffer: Buffer) -> Memory:
        is_shared, memory = buffer.space is Space.SLM, Memory("", None)
        if buffer.size > _LARGE_ALLOC or (is_shared and not self.traces_accesses):
            memory = LargeAlloc(buffer.name, 0, buffer.size, self._fill)
        else:
            memory = PrivateMemory(buffer.name, buffer.size, self._fill)
        if is_shared:
            self._shared[buffer] = memory
        return memory

    def record(self, stmt: Stmt, event: Event) -> int:
        if self.traces_accesses:
            return super().record(stmt, event)
        changes = {
            event_name(memory.name, buffer.space): memory.changes()
            for buffer, memory in self._shared.items()
            if isinstance(memory, VirtualMemory)
        }
        return super().record(stmt, (*event, {name: changed for name, changed in changes.items() if changed}))


def difference(old: Run, new: Run) -> str | None:
    """A run that was cut short might have gone on in any way. One that ended or failed has no more events."""
    for name, extents in new.extents.items():
        if old.extents.get(name, extents) != extents:
            return f"the kernels declare different sizes or strides for {name}"
    shared = min(len(old.events), len(new.events))
    if old.events[:shared] != new.events[:shared]:
        return _at_event(old, new, next(at for at in range(shared) if old.events[at] != new.events[at]))
    if new.failed and (not old.is_cut_short or len(old.events) > shared):
        return f"only the second kernel fails: {new.error}"
    if (len(old.events) > shared and not new.is_cut_short) or (len(new.events) > shared and not old.is_cut_short):
        return _at_event(old, new, shared)
    return None


def _at_event(old: Run, new: Run, at: int) -> str:
    first, second = (run.events[at] if at < len(run.events) else () for run in (old, new))
    if first[:3] == second[:3]:
        return f"at {_described(old, at)}, {_other_contents(first[3], second[3])}"
    if first[:2] == second[:2]:
        return f"at event {at + 1}, the buffers hold other data\n  {_described(old, at)}\n  {_described(new, at)}"
    return f"at event {at + 1}\n  first:  {_described(old, at)}\n  second: {_described(new, at)}"


def _other_contents(old: dict[str, Any], new: dict[str, Any]) -> str:
    name = next(name for name in sorted(old | new) if old.get(name) != new.get(name))
    first, second = old.get(name, {}), new.get(name, {})
    at = min(at for at in first | second if first.get(at) != second.get(at))
    was, now = (side.get(at, "as it was") for side in (first, second))
    return f"byte {at} of {name} is {was} in the first, and {now} in the second"


def _described(thread: Thread, at: int) -> str:
    if at >= len(thread.events):
        return "the kernel has ended"
    (head, details, *_), loc = thread.events[at], thread.event_stmts[at].loc
    return f"{f'{loc}: ' if loc else ''}{head} {', '.join(map(str, details))}".rstrip()
