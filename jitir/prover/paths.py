"""Splits the inputs into paths, on each of which every branch and loop of both kernels goes one way."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from jitir.prover.encodings import BitVectors, Integers
from jitir.prover.terms import FALSE, Model, Term, negated

_FIRST_TRY = 0.25  # Seconds. Each encoding gets twice as long in the next round.


class GaveUp(Exception):
    """The proof cannot be finished. The text says why."""


class EmptyPath(Exception):
    """No input is left on the path: the first kernel has an error on all of them."""


class Parted(Exception):
    """On all of this path the kernels differ, unless the first one goes on to have an error."""


class Solver:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._encodings = Integers(), BitVectors()

    def time_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise GaveUp(f"out of time after {self._seconds:g} s")
        return left

    @contextmanager
    def limited(self, share: float) -> Iterator[None]:
        """The block gives up after this share of the time that is left."""
        deadline = self._deadline
        self._deadline -= self.time_left() * (1 - share)
        try:
            yield
        finally:
            self._deadline = deadline

    def model(self, truths: Sequence[Term]) -> Model | None:
        """Values that make all of the truths hold. None means that there are none, and never that time ran out."""
        if any(truth.hi == 0 for truth in truths):
            return None
        seconds = _FIRST_TRY
        while True:
            for encoding in self._encodings:
                answered, model = encoding.solve(truths, min(seconds, self.time_left()))
                if answered:
                    return model
            seconds *= 2


class Explorer:
    """Yields paths until they cover all inputs. Running the kernels on one path discovers the others."""

    def __init__(self, solver: Solver, facts: Iterable[Term]) -> None:
        self.solver = solver
        self.pending = [list(facts)]
        self.valid: set[Term] = set()  # Truths that hold on every input.

    def __iter__(self) -> Iterator[Path]:
        while self.pending:
            yield Path(self, self.pending.pop())


class Path:
    """A set of inputs: those on which all of its facts hold."""

    def __init__(self, explorer: Explorer, facts: Iterable[Term]) -> None:
        self.solver, self._explorer = explorer.solver, explorer
        self._facts = dict.fromkeys(facts)
        self._claims: dict[Term, None] = {}

    def assume(self, truth: Term) -> None:
        """Leave out the inputs on which this is false."""
        if not truth.hi:
            raise EmptyPath
        if not truth.lo:
            self._facts[truth] = None

    def claim(self, truth: Term) -> None:
        """Note something to prove at the end, when all that may be assumed is known."""
        if not truth.lo:
            self._claims[truth] = None

    def demand(self, truth: Term) -> None:
        """Claim something without which the second kernel cannot go on."""
        if not truth.hi:
            raise Parted
        self.claim(truth)

    def decide(self, truth: Term) -> bool:
        """Its value on this path. If it may be either, another path takes the true side, so short loops go first."""
        if not truth.parts:
            return bool(truth.const)
        opposite = negated(truth)
        if truth not in self._facts and opposite not in self._facts:
            may_hold, may_fail = (self.example(side) is not None for side in (truth, opposite))
            if may_hold and may_fail:
                self._explorer.pending.append([*self._facts, truth])
            self.assume(opposite if may_fail else truth if may_hold else FALSE)
        return truth in self._facts

    def holds(self, truth: Term) -> bool:
        """Whether it is true on all of this path."""
        if not truth.parts:
            return bool(truth.const)
        if truth in self._explorer.valid or truth in self._facts:
            return True
        if self.solver.model([negated(truth)]) is None:
            self._explorer.valid.add(truth)
            return True
        return bool(self._facts) and self.example(negated(truth)) is None

    def parts(self, *truths: Term) -> Explorer:
        """Paths that cover the inputs of this one on which the truths hold. Nothing that they assume comes back."""
        explorer = Explorer(self.solver, [*self._facts, *truths])
        explorer.valid = self._explorer.valid
        return explorer

    def example(self, *truths: Term) -> Model | None:
        return self.solver.model([*self._facts, *truths])

    def counterexamples(self) -> Iterator[Model]:
        """Inputs of this path on which a claim is false. There are none only if all claims are proved."""
        for claim in self._claims:
            if not self.holds(claim) and (model := self.example(negated(claim))) is not None:
                yield model
