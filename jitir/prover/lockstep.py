"""Runs two kernels side by side on every path, and pairs off their events."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress

from jitir.interp.samples import Sample
from jitir.ir.kernel import Kernel
from jitir.prover.events import Event
from jitir.prover.inputs import Inputs
from jitir.prover.machine import Machine
from jitir.prover.paths import EmptyPath, Explorer, Path, Solver
from jitir.prover.terms import FALSE, Term, equal, implies


class _Parted(Exception):
    """On all of this path the kernels differ, unless the first one goes on to have an error."""


class Comparison:
    def __init__(self, before: Kernel, after: Kernel, solver: Solver) -> None:
        self.before, self.after, self.solver = before, after, solver
        self.inputs = Inputs(before)
        self.paths = 0
        self.any_input_runs = False

    def counterexamples(self) -> Iterator[Sample]:
        """If it ends without yielding any, the kernels have the same events."""
        for path in Explorer(self.solver, self.inputs.facts):
            self.paths += 1
            with suppress(EmptyPath):
                self._follow(path)
                self.any_input_runs = self.any_input_runs or path.example() is not None
                yield from map(self.inputs.sample, path.counterexamples())

    def _follow(self, path: Path) -> None:
        """What the first kernel needs so as to have no error is assumed. What the second needs must be proved."""

        def claim(truth: Term) -> None:
            if not truth.hi:
                raise _Parted
            path.claim(truth)

        numbers = itertools.count()
        given = self.inputs.given_to(self.before, path.assume)
        known = {given[buffer].memory.name: given[buffer] for buffer in self.before.buffers}
        first = Machine(self.before, given, path, path.assume).events
        mine = next(first, None)
        try:
            for extents in zip(self.inputs.grid(self.before, path.assume), self.inputs.grid(self.after, claim)):
                claim(equal(*extents))
            given = self.inputs.given_to(self.after, claim)
            for pointer in (given[buffer] for buffer in self.after.buffers if buffer.elem):
                declared = known[pointer.memory.name]
                for extents in zip(pointer.shape + pointer.strides, declared.shape + declared.strides):
                    claim(equal(*extents))
            second = Machine(self.after, given, path, claim).events
            theirs = next(second, None)
            while mine or theirs:
                if mine and theirs and mine.resembles(theirs) and path.holds(equal(mine.guard, theirs.guard)):
                    _pair_off(mine, theirs, path, next(numbers))
                    mine = next(first, None)
                    theirs = next(second, None)
                elif mine and not path.decide(mine.guard):
                    mine = next(first, None)
                elif theirs and not path.decide(theirs.guard):
                    theirs = next(second, None)
                elif not (mine and theirs and mine.resembles(theirs)):
                    raise _Parted
        except _Parted:
            path.claim(FALSE)
            for event in itertools.chain([mine] if mine else [], first):
                event.take_place(event.guard, next(numbers))


def _pair_off(mine: Event, theirs: Event, path: Path, number: int) -> None:
    for truth in mine.agreement(theirs):
        path.claim(implies(mine.guard, truth))
    theirs.adopt(mine)
    for event in (mine, theirs):
        event.take_place(mine.guard, number)
