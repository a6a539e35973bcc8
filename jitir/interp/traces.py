"""One traced run of a thread, and the first way in which two of them differ."""

from __future__ import annotations

import zlib
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from jitir.errors import RunError, StepLimitError
from jitir.interp.buffer_names import event_name
from jitir.interp.memory import Contents, LargeAlloc, Memory, PrivateMemory, VirtualMemory
from jitir.interp.opaque import opaque_values
from jitir.interp.program import Program
from jitir.interp.samples import Sample, fill_of, memories, realised
from jitir.interp.thread import Event, Thread
from jitir.ir.expr import Buffer, Space, Symbol
from jitir.ir.kernel import Param
from jitir.ir.stmt import Seq, Stmt

_LARGE_ALLOC = 1 << 16  # Bytes.


class Subject(NamedTuple):
    """One of two kernels that are compared. Both run on the buffers of the first."""

    program: Program
    names: dict[str, Symbol]
    buffers: dict[str, Param]
    written: set[str]  # The buffers to which other threads may write before a barrier.
    written_last: set[str]  # Those to which they write only after the last one.


class Run(Thread):
    """If it is `crowded`, other threads change SLM and global memory while it waits at a barrier.

    After the last barrier they may change any byte that the first kernel then leaves alone, since it has no race.
    So a run of the second kernel is given that of the `first`.
    """

    def __init__(self, subject: Subject, sample: Sample, steps: int, crowded: bool, first: Run | None = None) -> None:
        super().__init__(trace=True, max_steps=steps)
        self.crowded, self.barriers, self._first = crowded, 0, first
        self.error: RunError | None = None
        self.extents: dict[str, tuple[list[int], list[int]]] = {}  # The sizes and strides of each typed buffer.
        self._fill, self._arrays = fill_of(sample), memories(sample, subject.buffers)
        self._slm: dict[Buffer, Memory] = {}
        try:
            with np.errstate(all="ignore"), opaque_values(self._fill):
                self._run(subject, sample)
        except RunError as error:
            self.error = error.with_traceback(None)  # Or the run would hold itself, and stay in memory.

    def _run(self, subject: Subject, sample: Sample) -> None:
        inputs = realised(subject.program, sample, subject.names, self._arrays)
        for pointer in (inputs[buffer] for buffer in subject.program.kernel.buffers if buffer.elem):
            self.extents[pointer.memory.name] = pointer.shape, pointer.strides
        for _ in subject.program.start(self, inputs):
            self.barriers += 1
            if self.crowded:
                self._let_others_write(subject)

    def _let_others_write(self, subject: Subject) -> None:
        for name, memory in self._shared(subject.written):
            memory.scramble(1 + zlib.crc32(f"{len(self.events)} {name}".encode()))
        for name in subject.written_last:
            contents, first = self._arrays[name].contents, self._first
            if first is None:
                contents.touched = set()
            elif first.error is None and first.barriers == self.barriers:
                contents.stable = first._arrays[name].contents.touched

    def _shared(self, arrays: Container[str]) -> Iterator[tuple[str, Memory]]:
        """Those arrays, and all SLM, each with its name in events."""
        yield from ((event_name(name, Space.GLOBAL), each) for name, each in self._arrays.items() if name in arrays)
        yield from ((event_name(each.name, Space.SLM), each) for each in self._slm.values())

    @property
    def is_cut_short(self) -> bool:
        return isinstance(self.error, StepLimitError)

    @property
    def failed(self) -> bool:
        return self.error is not None and not self.is_cut_short

    def allocate(self, buffer: Buffer) -> Memory:
        is_slm = buffer.space is Space.SLM
        memory: Memory
        if buffer.size > _LARGE_ALLOC or (is_slm and not self.traces_accesses):
            memory = LargeAlloc(buffer.name, 0, Contents(buffer.size, self._fill))
        else:
            memory = PrivateMemory(buffer.name, buffer.size, self._fill)
        if is_slm:
            self._slm[buffer] = memory
        return memory


class RunForResults(Run):
    """Plain loads and stores are no events. Each other event, and the end, shows what memory holds."""

    def _run(self, subject: Subject, sample: Sample) -> None:
        self.traces_accesses = False
        super()._run(subject, sample)
        self._slm.clear()  # It ends with the kernel.
        self.record(Seq(), ("the end", (), []))

    def record(self, stmt: Stmt, event: Event) -> int:
        shared = self._shared(self._arrays)
        changes = {name: memory.changes() for name, memory in shared if isinstance(memory, VirtualMemory)}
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
