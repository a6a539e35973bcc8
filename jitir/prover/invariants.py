"""Guesses what the memories of one kernel hold after any number of trips of a loop. A guess proves nothing.

Only memories change in a loop, since a let is bound anew in each trip. `induction.py` checks the guess.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Hashable, Mapping

import attrs

from jitir.prover.machine import LoopHead
from jitir.prover.memory import Cell, Memory
from jitir.prover.paths import Path
from jitir.prover.terms import TRUE, Atom, Kind, Term, at_least, atoms_in, constant, equal, unknown, without_multiples

_FEW_TRIPS = 8  # Up to here, each count of trips gets a path of its own.
_FEW_CONSTANT_TRIPS = 4096
_FEW_TRIPS_OF_A_WHILE = 4


class Invariant:
    """Each cell in `strides` grows by its stride in every trip, and wraps. The rest of a memory stays as it was,
    unless the memory is in `forgotten`: then nothing is known of the rest."""

    def __init__(self, head: LoopHead, path: Path) -> None:
        """The guess is that every trip does what the next one does."""
        self.head, self.events_per_trip = head, 0
        self.strides: dict[Memory, dict[Cell, Term]] = defaultdict(dict)
        self.forgotten: set[Memory] = set()
        left, mark = head.trips_left, unknown(0, 1).parts[0][0].number
        path = next(iter(path.parts(TRUE if left is None else at_least(left, min(left.hi, 2)))))
        machine, copies = head.machine.fork(path, lambda truth: None)
        for stop in machine.trips(attrs.evolve(head, machine=machine), 1):
            if not isinstance(stop, LoopHead):
                stop.take_place(stop.guard, (mark, machine.now))
                self.events_per_trip += 1
            elif not stop.trips_run and (trips := stop.trips_left) is not None and is_wide(stop, path):
                inner = Invariant(stop, path)
                inner.jump(stop, trips, (mark, machine.now))
                self.events_per_trip += inner.events_per_trip
        for memory, later in copies.items():
            for offset, type_ in later.cells if later.changed and memory.size else ():
                old, new = (each.read(constant(offset), type_) for each in (memory, later))
                stride = without_multiples(new - old, 1 << type_.bits)
                if not _has_new_function(stride, mark):
                    self.strides[memory][offset, type_] = stride
        self._forget_other_changes(copies)

    def copy(self) -> Invariant:
        other = copy.copy(self)
        other.strides = defaultdict(dict, {memory: cells.copy() for memory, cells in self.strides.items()})
        other.forgotten = self.forgotten.copy()
        return other

    def _value(self, memory: Memory, cell: Cell, trips: Term) -> Term:
        offset, type_ = cell
        return (memory.read(constant(offset), type_) + self.strides[memory][cell] * trips).wrapped(type_.lo, type_.hi)

    def jump(self, head: LoopHead, trips: Term, label: Hashable, copies: Mapping[Memory, Memory] | None = None) -> None:
        """Puts the machine, or a fork of it with its `copies`, in the state after so many more trips."""
        for number, memory in enumerate(self.head.machine.memories):
            values = {cell: self._value(memory, cell, trips) for cell in self.strides[memory]}
            target = copies[memory] if copies else memory
            if memory in self.forgotten:
                target.overwrite(TRUE, (label, number))
            for (offset, type_), value in values.items():
                target.write(constant(offset), type_, value)
        head.index, head.machine.epoch = head.index + head.step * trips, label

    def weaken(self, path: Path, trips: Term, copies: Mapping[Memory, Memory]) -> bool:
        """Drops what does not hold of a fork that has come to the end of so many trips. Tells if there was any."""
        wrong = [
            (memory, cell)
            for memory, cells in self.strides.items()
            for cell in cells
            if not path.holds(equal(copies[memory].read(constant(cell[0]), cell[1]), self._value(memory, cell, trips)))
        ]
        for memory, cell in wrong:
            del self.strides[memory][cell]
        return self._forget_other_changes(copies) or bool(wrong)

    def _forget_other_changes(self, copies: Mapping[Memory, Memory]) -> bool:
        changed = {memory for memory, later in copies.items() if later.changed - self.strides[memory].keys()}
        is_news = not changed <= self.forgotten
        self.forgotten |= changed
        return is_news


def _has_new_function(term: Term, mark: int) -> bool:
    """What a trip loaded, or computed in floats, is not the same in the next. Atoms are numbered as they are made."""

    def is_new(atom: Atom) -> bool:
        return atom.kind is Kind.FUNCTION and atom.number > mark

    # Its own atoms mostly tell, and a sum of floats has thousands below them.
    return any(is_new(atom) for atom, _ in term.parts) or any(map(is_new, atoms_in([term])))


def is_wide(head: LoopHead, path: Path) -> bool:
    """Whether the loop may have too many trips left to follow one by one."""
    left = head.trips_left
    if left is None:
        return head.trips_run >= _FEW_TRIPS_OF_A_WHILE
    if not left.parts:
        return left.const > _FEW_CONSTANT_TRIPS
    return left.hi > _FEW_TRIPS and path.may_hold(at_least(left, _FEW_TRIPS + 1))
