"""The state of one running thread."""

from __future__ import annotations

from typing import Any

from jitir.errors import RunError, StepLimitError
from jitir.interp.memory import Memory, PrivateMemory
from jitir.ir.expr import Buffer
from jitir.ir.stmt import Launch, Stmt
from jitir.limits import MAX_STEPS

_STEPS_OF_A_CUT_TRACE = 100_000

Event = tuple[Any, ...]  # What was done, as text, and then the values that it was done with.


class Thread:
    """A thread on its own. A machine that runs many overrides `allocate` and `launch`.

    Calls that the interpreter does not model are always events. With `trace`, so is every other call,
    every send, and every store outside registers.
    """

    def __init__(self, trace: bool = False, max_steps: int = MAX_STEPS) -> None:
        self.trace = self.traces_accesses = trace
        self.max_steps = self._last_step = max_steps
        self.steps = 0
        self.values: list[Any] = []
        self.events: list[Event] = []
        self.event_stmts: list[Stmt] = []
        self.state: dict[str, Any] = {}  # For intrinsics that remember something between calls.
        self.context: str | None = None  # The key of the microkernel context that is open.

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self._last_step:
            raise self._too_long()

    def cut_short(self) -> None:
        """For a thread that cannot finish. Only a trace is of any use then, and its start will do."""
        if not self.trace:
            raise self._too_long()
        self._last_step = min(self._last_step, self.steps + _STEPS_OF_A_CUT_TRACE)

    def _too_long(self) -> StepLimitError:
        return StepLimitError(f"the kernel does not finish within {self.max_steps} steps")

    def allocate(self, buffer: Buffer) -> Memory:
        return PrivateMemory(buffer.name, buffer.size)

    def launch(self, stmt: Launch, grid: list[int], args: list[Any]) -> None:
        raise RunError("one thread cannot launch a kernel")

    def record(self, stmt: Stmt, event: Event) -> int:
        """Returns a positive seed for what the event leaves in its buffers."""
        self.events.append(event)
        self.event_stmts.append(stmt)
        return len(self.events)
