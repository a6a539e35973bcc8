"""What a kernel shows of itself: sends, calls, and stores outside registers."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from jitir.prover.memory import Memory
from jitir.prover.operators import Lanes, spread
from jitir.prover.terms import TRUE, Term, all_of, any_of, equal, implies, negated


@attrs.define(eq=False)
class Event:
    """It takes place where `guard` holds."""

    head: Hashable  # All of it that is the same on every input.
    guard: Term = TRUE
    mask: Lanes = (TRUE,)
    values: Sequence[tuple[Term, Term]] = ()  # Each with the truth under which it counts.
    reads: Sequence[Memory] = ()
    overwrites: Mapping[Any, Memory] = attrs.Factory(dict)  # Under keys that a matching event shares.
    when: Hashable = None  # Names it once it has taken place, alike in both kernels.

    def resembles(self, other: Event) -> bool:
        shapes = [(each.head, len(each.values), len(each.reads)) for each in (self, other)]
        return shapes[0] == shapes[1]

    def agreement(self, other: Event) -> Iterator[Term]:
        """Truths that all hold if two events that resemble each other are the same."""
        if len(self.mask) == len(other.mask) or 1 in (len(self.mask), len(other.mask)):
            yield from map(equal, spread(self.mask, len(other.mask)), spread(other.mask, len(self.mask)))
        else:
            lanes = self.mask + other.mask
            yield any_of([all_of(lanes), all_of(map(negated, lanes))])
        for (counts, mine), (_, theirs) in zip(self.values, other.values):
            yield implies(counts, equal(mine, theirs))
        for memory, other_memory in zip(self.reads, other.reads):
            yield from memory.agreement(other_memory)

    def adopt(self, other: Event) -> None:
        """Take over the terms of an event whose agreement with this one must be proved anyway.

        What the two go on to load is then the same term, so the solver is never asked about tensor data.
        """
        self.mask, self.values = other.mask, other.values

    def take_place(self, guard: Term, when: Hashable) -> None:
        """The same event after the same events leaves the same contents, whatever they are."""
        self.when = when
        for key, memory in self.overwrites.items():
            memory.overwrite(guard, (when, key))
