"""Takes two kernels over any number of trips of their loops at once.

A round is a fixed number of trips of each loop: one and one, or four and one if the second is unrolled by four.
The step starts both from their invariants after an unknown number of rounds. It must show the same events in one
more round, and the invariants at its end. Then both jump over all of their whole rounds, and go on from there.

Nothing is ever assumed of the second kernel, and no fact of a step outlives it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import attrs

from jitir.prover.invariants import Invariant, is_wide
from jitir.prover.machine import Cursor, LoopHead, Machine
from jitir.prover.memory import Memory
from jitir.prover.operators import smaller
from jitir.prover.paths import EmptyPath, GaveUp, Parted, Path
from jitir.prover.terms import FALSE, TRUE, Model, Term, at_least, function, negated

_ATTEMPTS = 3  # For one pair of loops, a trip apart. The first trip often differs from the others.
_MAX_TRIPS_PER_ROUND = 64
_MAX_TRIPS_OF_A_WHILE = 1 << 64
_SHARE_OF_TIME = 0.8


class _Side(NamedTuple):
    """The part of one kernel in a round. It has no trips if the other loop has no events, and goes alone."""

    machine: Machine
    invariant: Invariant | None
    trips: int


class Induction:
    """`pair_up` runs two machines to their ends, and claims that their events are the same.

    `suspect` gets the inputs of a round that fails, which often show a real difference. It gets them at once,
    since the path goes on trip by trip, and may never end.
    """

    def __init__(
        self,
        pair_up: Callable[[Path, Cursor, Cursor], None],
        suspect: Callable[[Model], None],
        attempts: int = _ATTEMPTS,
    ) -> None:
        self.pair_up, self.suspect, self._attempts = pair_up, suspect, attempts
        self.is_used = False
        self._failures: Counter[Hashable] = Counter()
        self._failed_at: set[Hashable] = set()
        self._labels: dict[Hashable, int] = {}
        self._depth = 0

    def label(self, *meaning: Hashable) -> int:
        """A path is run again from the start with the facts of an earlier run, so a label must keep its meaning."""
        return self._labels.setdefault(meaning, len(self._labels))

    def at_loops(self, path: Path, *cursors: Cursor) -> list[Cursor]:
        """One or both machines are at a loop. Jumps over its trips if that can be proved. Tells which are to go on."""
        heads = {cursor: cursor.stop for cursor in cursors if isinstance(cursor.stop, LoopHead)}
        narrow = [cursor for cursor, head in heads.items() if not (self._attempts and is_wide(head, path))]
        if len(narrow) == len(heads):
            return narrow
        loops = tuple(id(heads[cursor].stmt) if cursor in heads else None for cursor in cursors)
        place = loops, *(cursor.machine.now for cursor in cursors)
        if self._failures[loops] < self._attempts and place not in self._failed_at:
            self._depth += 1
            rounds = None
            with suppress(GaveUp, EmptyPath), path.solver.limited(_SHARE_OF_TIME):
                rounds = next(filter(_Rounds.are_proved, self._candidates(path, cursors, not narrow)), None)
            self._depth -= 1
            if rounds:
                self.is_used, self._failures[loops] = True, 0
                rounds.jump()
                return [cursor for cursor, side in zip(cursors, rounds.sides) if side.trips]
            self._failures[loops] += 1
            self._failed_at.add(place)
            is_first_failure = self._failures[loops] == 1 and not self._depth
            if is_first_failure and (model := next(path.counterexamples(), None)) is not None:
                self.suspect(model)  # The kernels differ before this loop.
        if self._depth and self._failures[loops] >= self._attempts and len(heads) == 2 and not narrow:
            raise GaveUp("an inner loop has no invariant")
        return narrow or list(heads)

    def _candidates(self, path: Path, cursors: Sequence[Cursor], may_go_alone: bool) -> Iterator[_Rounds]:
        mine, theirs = (Invariant(at.stop, path) if isinstance(at.stop, LoopHead) else None for at in cursors)
        for trips in _trips_per_round(mine, theirs, may_go_alone):
            sides = (
                _Side(cursor.machine, guess.copy() if guess and count else None, count)
                for cursor, guess, count in zip(cursors, (mine, theirs), trips)
            )
            yield _Rounds(self, path, *sides)


def _trips_per_round(mine: Invariant | None, theirs: Invariant | None, may_go_alone: bool) -> Iterator[tuple[int, int]]:
    """The likely ones, from the greatest counts of trips and from the events in a trip."""
    if mine and theirs:
        ratios = [Fraction(1)]
        left, other_left = mine.head.trips_left, theirs.head.trips_left
        if left and other_left and left.hi and other_left.hi:
            most = Fraction(left.hi, other_left.hi)
            ratios = [Fraction(round(most)) if most >= 1 else Fraction(1, round(1 / most)), *ratios]
            if mine.events_per_trip and theirs.events_per_trip:
                ratios = [Fraction(theirs.events_per_trip, mine.events_per_trip), *ratios]
        pairs = (ratio.as_integer_ratio() for ratio in dict.fromkeys(ratios))
        yield from (pair for pair in pairs if max(pair) <= _MAX_TRIPS_PER_ROUND)
    for guess, trips in ((mine, (1, 0)), (theirs, (0, 1))):
        if may_go_alone and guess and guess.head.trips_left and not guess.events_per_trip:
            yield trips


class _Rounds:
    def __init__(self, induction: Induction, path: Path, first: _Side, second: _Side) -> None:
        self._induction, self._path, self.sides = induction, path, (first, second)
        self._label = induction.label(*((side.machine.now, side.trips) for side in self.sides))
        # How often the first kernel runs a `while` is an unknown, of which only its condition tells.
        self._while = first.invariant.head if first.invariant and not first.invariant.head.trips_left else None
        self._count = function((self._label,), (), 0, _MAX_TRIPS_OF_A_WHILE) if self._while else self._whole_rounds()
        self._twins = self._equal_at_entry() if first.trips and second.trips else {}

    def _whole_rounds(self) -> Term:
        heads = [(side.invariant.head, side.trips) for side in self.sides if side.invariant]
        counts = [left // trips for head, trips in heads if (left := head.trips_left)]
        least = (count for count in counts if all(self._path.holds(at_least(other, count)) for other in counts))
        return next(least, None) or smaller(*counts)

    def _equal_at_entry(self) -> dict[Memory, Memory]:
        """For memories of the second kernel, the first's. That they stay equal is the rest of the invariant."""
        first, second = (side.machine.memories for side in self.sides)
        named = {(memory.name, memory.size): memory for memory in first}
        pairs = ((memory, named.get((memory.name, memory.size))) for memory in second)
        return {memory: twin for memory, twin in pairs if twin and all(map(self._path.holds, twin.agreement(memory)))}

    def _twins_in_use(self) -> dict[Memory, Memory]:
        guess = self.sides[1].invariant
        return {memory: twin for memory, twin in self._twins.items() if guess and memory in guess.forgotten}

    def are_proved(self) -> bool:
        """Weakens the invariants until a round keeps them. Fails if the events then differ, or no round can run."""
        if self._while and next(self._path.counterexamples(), None) is not None:
            return False  # The jump leaves out the inputs on which it never ends, so nothing may be left to prove.
        done = function((self._label, "done"), (), 0, max(self._count.hi - 1, 0))
        is_weakened, any_runs = True, False
        while is_weakened:
            is_weakened = any_runs = False
            for step in self._path.parts(at_least(self._count, done + 1)):
                with suppress(EmptyPath):
                    if is_weakened := self._run_and_weaken(step, done):
                        break
                    if (model := next(step.counterexamples(), None)) is not None:
                        self._induction.suspect(model)
                        return False
                    any_runs = any_runs or step.may_hold(TRUE)
        return any_runs

    def _run_and_weaken(self, step: Path, done: Term) -> bool:
        forks, copies, twins = [], dict[Memory, Memory](), self._twins_in_use()
        for number, (side, require) in enumerate(zip(self.sides, (step.assume, step.demand))):
            machine, own = side.machine.fork(step, require)
            head = side.invariant and attrs.evolve(side.invariant.head, machine=machine)
            if side.invariant and head:
                side.invariant.jump(head, done * side.trips, self._induction.label(self._label, "step", number), own)
            forks.append((machine, machine.trips(head, side.trips) if head else iter(()), own))
            copies |= own
        for memory, twin in twins.items():
            copies[memory].take_contents(copies[twin])
        for memory in copies.values():
            memory.changed.clear()
        try:
            self._induction.pair_up(step, *(Cursor(machine, stops) for machine, stops, _ in forks))
        except Parted:
            step.claim(FALSE)
            return False
        weakened = [
            side.invariant.weaken(step, (done + 1) * side.trips, own)
            for side, (_, _, own) in zip(self.sides, forks)
            if side.invariant
        ]
        return self._drop_twins(step, twins, copies) or any(weakened)

    def _drop_twins(self, step: Path, twins: Mapping[Memory, Memory], copies: Mapping[Memory, Memory]) -> bool:
        apart = [own for own, twin in twins.items() if not all(map(step.holds, copies[twin].agreement(copies[own])))]
        for memory in apart:
            del self._twins[memory]
        return bool(apart)

    def jump(self) -> None:
        for number, (_, guess, trips) in enumerate(self.sides):
            if guess:
                guess.jump(guess.head, self._count * trips, self._induction.label(self._label, "end", number))
        for memory, twin in self._twins_in_use().items():
            memory.take_contents(twin)
        if self._while:
            self._path.assume(negated(self._while.machine.goes_on(self._while)), is_key=True)
