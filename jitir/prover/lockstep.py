"""Runs two kernels side by side on every path, and pairs off their events."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress

from jitir.interp.samples import Sample
from jitir.ir.kernel import Kernel
from jitir.prover.events import Event
from jitir.prover.induction import Induction
from jitir.prover.inputs import Inputs
from jitir.prover.machine import Cursor, LoopHead, Machine
from jitir.prover.paths import EmptyPath, Explorer, Parted, Path, Solver
from jitir.prover.terms import FALSE, equal, implies


class Comparison:
    def __init__(self, before: Kernel, after: Kernel, solver: Solver) -> None:
        self.before, self.after, self.solver = before, after, solver
        self.inputs = Inputs(before)
        self.induction = Induction(self._pair_up)
        self.paths = 0
        self.any_input_runs = False

    def counterexamples(self) -> Iterator[tuple[Sample, bool]]:
        """Inputs, each with whether it is only a guess. If it ends with none but guesses, the events are the same."""
        for path in Explorer(self.solver, self.inputs.facts):
            self.paths += 1
            with suppress(EmptyPath):
                self._follow(path)
                while self.induction.failing_steps:
                    yield self.inputs.sample(self.induction.failing_steps.pop()), True
                self.any_input_runs = self.any_input_runs or path.example() is not None
                for model in path.counterexamples():
                    yield self.inputs.sample(model), self.induction.is_used
                    if self.induction.is_used:  # Its invariant may have forgotten what matters after the loop.
                        self.induction = Induction(self._pair_up, attempts=0)
                        yield from self.counterexamples()
                        return

    def _follow(self, path: Path) -> None:
        """What the first kernel needs so as to have no error is assumed. What the second needs must be proved."""
        given = self.inputs.given_to(self.before, path.assume)
        known = {given[buffer].memory.name: given[buffer] for buffer in self.before.buffers}
        first = Machine(self.before, given, path, path.assume)
        mine = Cursor(first, first.stops)
        try:
            grids = self.inputs.grid(self.before, path.assume), self.inputs.grid(self.after, path.demand)
            for extents in zip(*grids):
                path.demand(equal(*extents))
            given = self.inputs.given_to(self.after, path.demand)
            for pointer in (given[buffer] for buffer in self.after.buffers if buffer.elem):
                declared = known[pointer.memory.name]
                for extents in zip(pointer.shape + pointer.strides, declared.shape + declared.strides):
                    path.demand(equal(*extents))
            second = Machine(self.after, given, path, path.demand)
            self._pair_up(path, mine, Cursor(second, second.stops))
        except Parted:
            path.claim(FALSE)
            for stop in itertools.chain([mine.stop], first.stops):
                if isinstance(stop, Event):
                    stop.take_place(stop.guard, first.now)

    def _pair_up(self, path: Path, first: Cursor, second: Cursor) -> None:
        """Runs both to their ends."""
        while first.stop or second.stop:
            mine, theirs = first.stop, second.stop
            if isinstance(mine, LoopHead) or isinstance(theirs, LoopHead):
                moving = self.induction.at_loops(path, first, second)
            elif mine and theirs and mine.resembles(theirs) and path.holds(equal(mine.guard, theirs.guard)):
                for truth in mine.agreement(theirs):
                    path.claim(implies(mine.guard, truth))
                theirs.adopt(mine)
                for event in (mine, theirs):
                    event.take_place(mine.guard, first.machine.now)
                moving = [first, second]
            elif mine and not path.decide(mine.guard):
                moving = [first]
            elif theirs and not path.decide(theirs.guard):
                moving = [second]
            elif mine and theirs and mine.resembles(theirs):
                continue
            else:
                raise Parted
            for cursor in moving:
                cursor.advance()
