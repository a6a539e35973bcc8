"""Runs two kernels side by side on every path, and pairs off their events."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import suppress

from jitir.interp.check import CHECK_STEPS
from jitir.interp.samples import Sample
from jitir.ir.kernel import Kernel
from jitir.prover.events import Event
from jitir.prover.induction import Induction
from jitir.prover.inputs import Inputs
from jitir.prover.machine import Cursor, LoopHead, Machine
from jitir.prover.paths import EmptyPath, Explorer, Parted, Path, Solver
from jitir.prover.terms import FALSE, Model, equal, implies

_GUESS_STEPS = 100_000
_DOUBTS = 8  # Counterexamples that the interpreter may turn down before the search ends.


class Comparison:
    """`try_out(sample, steps)` runs inputs on which the kernels may differ, and raises an exception if they do."""

    def __init__(self, before: Kernel, after: Kernel, solver: Solver, try_out: Callable[[Sample, int], None]) -> None:
        self.before, self.after, self.solver, self._try_out = before, after, solver, try_out
        self.inputs = Inputs(before)
        self.induction = Induction(self._pair_up, self._try_guess)
        self.paths = self.doubts = 0
        self.any_input_runs = False

    def run(self) -> None:
        """If it ends with no `doubts`, the events are the same."""
        for path in Explorer(self.solver, self.inputs.facts):
            self.paths += 1
            with suppress(EmptyPath):
                self._follow(path)
                self.any_input_runs = self.any_input_runs or path.example() is not None
                for model in path.counterexamples():
                    if self.induction.is_used:  # Its invariant may have forgotten what matters after the loop.
                        self._try_guess(model)
                        self.induction = Induction(self._pair_up, self._try_guess, attempts=0)
                        return self.run()
                    self._try_out(self.inputs.sample(model), CHECK_STEPS)
                    self.doubts += 1
                    if self.doubts == _DOUBTS:
                        return

    def _try_guess(self, model: Model) -> None:
        self._try_out(self.inputs.sample(model), _GUESS_STEPS)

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
