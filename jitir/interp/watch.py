"""Memory that reports races, and reads of bytes that were never written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitir.errors import RunError
from jitir.interp.memory import Memory, Offsets, byte_indices

_READ, _WRITE, _ATOMIC = "reads", "writes", "atomically updates"
_CONFLICTS = {_READ: (_WRITE, _ATOMIC), _WRITE: (_WRITE, _READ, _ATOMIC), _ATOMIC: (_WRITE, _READ)}


class Clock:
    """Numbers the turns of a launch, from 1. In a turn one thread runs up to its next barrier.

    Groups run one after another, and so do the phases between a group's barriers. Only the turns in the
    earlier phases of its own group are ordered before the present one: with any other it may race.
    """

    def __init__(self) -> None:
        self.turns: list[object] = [None]  # Whose each turn was.
        self.now = self.group_start = self.phase_start = 0

    def start_group(self) -> None:
        self.group_start = self.now + 1

    def start_phase(self) -> None:
        self.phase_start = self.now + 1

    def start_turn(self, thread: object) -> None:
        self.turns.append(thread)
        self.now += 1

    def unordered(self, turns: Any) -> Any:
        in_other_group = (turns > 0) & (turns < self.group_start)
        return in_other_group | ((turns >= self.phase_start) & (turns != self.now))


class History:
    """For each byte and kind of access, the turn that is most likely to race with a later one."""

    def __init__(self, clock: Clock, size: int) -> None:
        self._clock, self._size = clock, size
        self._turns: dict[str, Any] = {}

    def note(self, kind: str, name: str, offsets: Any, base: int) -> None:
        """`offsets` are bytes of the buffer `name`, which starts `base` bytes into this history."""
        clock, indices = self._clock, offsets + base
        for other in _CONFLICTS[kind]:
            if other in self._turns and (races := clock.unordered(self._turns[other][indices])).any():
                at = races.argmax()
                raise self._race(f"byte {offsets[at]} of {name}", kind, other, self._turns[other][indices[at]])
        if kind not in self._turns:
            self._turns[kind] = np.zeros(self._size, np.int32)
        turns = self._turns[kind]
        turns[indices[~clock.unordered(turns[indices])]] = clock.now

    def _race(self, place: str, kind: str, other: str, turn: int) -> RunError:
        clock = self._clock
        why = "nothing orders two groups" if turn < clock.group_start else "no barrier stands between them"
        return RunError(f"race on {place}: {clock.turns[-1]} {kind} it, {clock.turns[turn]} {other} it, and {why}")


class Watched(Memory):
    """Passes accesses on to another memory, and checks them.

    With a `history`, several threads can reach it, and it starts `base` bytes into that history.
    With `marks` it is an alloc, whose bytes must be written before they are read: those that were hold `mark`.
    The threads of a group share the marks of SLM, and use another `mark` each time that they reach its alloc.
    """

    def __init__(
        self, inner: Memory, history: History | None, base: int = 0, marks: bytearray | None = None, mark: int = 1
    ) -> None:
        super().__init__(inner.name, None, inner.address)
        self._inner, self._history, self._base = inner, history, base
        self._marks, self._mark = marks or bytearray(), bytes([mark])
        self._in_atomic = False

    def _note(self, kind: str, offsets: Offsets, width: int) -> None:
        if self._history and not self._in_atomic:
            self._history.note(kind, self.name, byte_indices(offsets, width).ravel(), self._base)

    def read(self, dtype: Any, offsets: Offsets) -> Any:
        values = self._inner.read(dtype, offsets)
        self._note(_READ, offsets, values.itemsize)  # First, so that a missing barrier is reported as a race.
        for start, end in _runs(offsets, values.itemsize) if self._marks else ():
            if unwritten := self._marks[start:end].lstrip(self._mark):
                raise RunError(f"byte {end - len(unwritten)} of {self.name} is read, and was never written")
        return values

    def write(self, offsets: Offsets, values: Any) -> None:
        self._note(_WRITE, offsets, values.itemsize)
        self._inner.write(offsets, values)
        for start, end in _runs(offsets, values.itemsize) if self._marks else ():
            self._marks[start:end] = self._mark * (end - start)

    @contextmanager
    def atomically(self, offset: int, width: int) -> Iterator[None]:
        if (self.address + offset) % width:
            raise RunError(f"an atomic at byte {offset} of {self.name} is not aligned to {width} bytes")
        self._note(_ATOMIC, [offset], width)
        self._in_atomic = True
        try:
            yield
        finally:
            self._in_atomic = False

    def scramble(self, seed: int) -> None:
        self._inner.scramble(seed)
        self._marks[:] = self._mark * len(self._marks)

    def fingerprint(self) -> int:
        return self._inner.fingerprint()


def _runs(offsets: Offsets, width: int) -> list[tuple[int, int]]:
    if offsets.__class__ is range and offsets.step == width:
        return [(offsets.start, offsets.stop)]
    return [(start, start + width) for start in np.asarray(offsets).tolist()]
