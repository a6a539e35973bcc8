"""Runs every thread of every group of one launch."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import attrs
import numpy as np

from jitir.errors import RunError, StepLimitError
from jitir.interp.arguments import Grid
from jitir.interp.memory import Memory, PrivateMemory, regions
from jitir.interp.program import Program
from jitir.interp.thread import Event, Thread
from jitir.interp.watch import Clock, History, Watched
from jitir.ir.expr import Buffer, Expr, Space, grid_var
from jitir.ir.stmt import Stmt
from jitir.limits import MAX_STEPS


def _points(extents: Grid) -> Iterator[Grid]:
    """Axis 0 changes fastest."""
    return ((x, y, z) for z in range(extents[2]) for y in range(extents[1]) for x in range(extents[0]))


def _grid_inputs(kind: str, values: Grid) -> dict[Expr, Any]:
    return {grid_var(kind, axis): np.int32(value) for axis, value in enumerate(values)}


class CheckedThread(Thread):
    """A thread that may not read an alloc before it has written it."""

    def allocate(self, buffer: Buffer) -> Memory:
        return Watched(super().allocate(buffer), None, marks=bytearray(buffer.size))


@attrs.define
class Allowance:
    """The steps that are left for all threads together, in place of a limit for each."""

    steps: int
    threads: int = 0  # Those that have been launched.


@attrs.define
class _Group:
    index: Grid
    clock: Clock
    size: int
    allowance: Allowance | None
    slm: dict[Buffer, tuple[Memory, History | None, bytearray]] = attrs.Factory(dict)


class _GroupThread(CheckedThread):
    def __init__(self, group: _Group, index: Grid) -> None:
        super().__init__(max_steps=group.allowance.steps // group.size if group.allowance else MAX_STEPS)
        self.group, self.index = group, index
        self.name = f"thread {index} of group {group.index}"
        self._allocs = Counter[Buffer]()

    def record(self, stmt: Stmt, event: Event) -> int:
        """What an unmodelled call leaves in a buffer must not depend on which thread makes the call."""
        super().record(stmt, event)
        return 1 + zlib.crc32(repr(event).encode())

    def allocate(self, buffer: Buffer) -> Memory:
        if buffer.space is not Space.SLM:
            return super().allocate(buffer)
        group = self.group
        # An alloc in a loop takes the same bytes on each trip, so trips can race, but starts unwritten.
        if buffer not in group.slm:
            history = History(group.clock, buffer.size) if group.size > 1 else None
            group.slm[buffer] = PrivateMemory(buffer.name, buffer.size), history, bytearray(buffer.size)
        self._allocs[buffer] += 1
        memory, history, marks = group.slm[buffer]
        return Watched(memory, history, marks=marks, mark=1 + self._allocs[buffer] % 255)


def run_grid(
    program: Program, args: Sequence[Any], written: Sequence[bool], grid: Grid, allowance: Allowance | None = None
) -> list[Event]:
    """Run a launch on bound arguments. Returns the events of each thread in turn."""
    kernel, clock = program.kernel, Clock()
    size, args = prod(kernel.threads), list(args)
    if allowance:
        allowance.threads += size * prod(grid)
        if size * prod(grid) > allowance.steps:
            raise StepLimitError(f"{kernel.name} has more threads than the {allowance.steps} steps that are left")
    for region in regions(args):
        if any(written[at] for at in region.members):
            history = History(clock, region.end - region.start) if size * prod(grid) > 1 else None
            for at in region.members:
                memory = args[at].memory
                args[at] = attrs.evolve(args[at], memory=Watched(memory, history, memory.address - region.start))
    inputs = dict(zip((param.symbol for param in kernel.params), args)) | _grid_inputs("group_count", grid)
    events: list[Event] = []
    with np.errstate(all="ignore"):
        for index in _points(grid):
            group = _Group(index, clock, size, allowance)
            events += _run_group(program, group, inputs | _grid_inputs("group_id", index))
    return events


def _run_group(program: Program, group: _Group, inputs: dict[Expr, Any]) -> list[Event]:
    threads = [_GroupThread(group, index) for index in _points(program.kernel.threads)]
    runs = [program.start(thread, inputs | _grid_inputs("thread_id", thread.index)) for thread in threads]
    group.clock.start_group()
    while True:
        group.clock.start_phase()
        stops = [_take_turn(thread, run) for thread, run in zip(threads, runs)]
        for thread, stop in zip(threads, stops):
            if stop is not stops[0]:
                raise _divergence((threads[0], stops[0]), (thread, stop))
        if stops[0] is None:
            if group.allowance:
                group.allowance.steps -= sum(thread.steps for thread in threads)
            return [event for thread in threads for event in thread.events]


def _take_turn(thread: _GroupThread, run: Iterator[Stmt]) -> Stmt | None:
    """The barrier at which the thread stops, or None at its end."""
    thread.group.clock.start_turn(thread.name)
    try:
        return next(run, None)
    except RunError as error:
        if thread.name not in error.cause and (thread.group.size > 1 or any(thread.group.index)):
            error.cause += f", in {thread.name}"
        raise


def _divergence(*stops: tuple[_GroupThread, Stmt | None]) -> RunError:
    (waiting, barrier), (other, elsewhere) = sorted(stops, key=lambda stop: stop[1] is None)
    assert barrier is not None
    where = "has ended" if elsewhere is None else f"waits at {elsewhere.loc or 'another one'}"
    return RunError(f"not all threads reach this barrier: {waiting.name} does, and {other.name} {where}", barrier.loc)
