"""Splits the inputs into paths, on each of which every branch and loop of both kernels goes one way."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from jitir.prover.encodings import BitVectors, Integers
from jitir.prover.terms import FALSE, Model, Term, all_of, negated

_FIRST_TRY = 0.25  # Seconds. Each encoding gets twice as long in the next round.
_MANY_FACTS = 200  # Each lane of an access adds one, that it is in bounds. Those are seldom needed.
_CLAIMS_AT_ONCE = 64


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
        self.pending = [dict.fromkeys(facts, True)]
        self.valid: set[Term] = set()  # Truths that hold on every input.

    def __iter__(self) -> Iterator[Path]:
        while self.pending:
            yield Path(self, self.pending.pop())


class Path:
    """A set of inputs: those on which all of its facts hold."""

    def __init__(self, explorer: Explorer, facts: dict[Term, bool]) -> None:
        self.solver, self._explorer = explorer.solver, explorer
        self._facts = facts  # Each with whether it is a key fact: a range, or the way that a branch or loop went.
        self._claims: dict[Term, None] = {}

    def assume(self, truth: Term, is_key: bool = False) -> None:
        """Leave out the inputs on which this is false."""
        if not truth.hi:
            raise EmptyPath
        if not truth.lo:
            self._facts.setdefault(truth, is_key)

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
            may_hold, may_fail = map(self.may_hold, (truth, opposite))
            if may_hold and may_fail:
                self._explorer.pending.append(self._facts | {truth: True})
            self.assume(opposite if may_fail else truth if may_hold else FALSE, is_key=True)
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
        if not self.may_hold(negated(truth)):
            return True
        return len(self._facts) > _MANY_FACTS and self.example(negated(truth)) is None

    def may_hold(self, truth: Term) -> bool:
        """False is certain. True is not, if there are so many facts that only the key ones are asked."""
        facts = [fact for fact, is_key in self._facts.items() if is_key or len(self._facts) <= _MANY_FACTS]
        return self.solver.model([*facts, truth]) is not None

    def parts(self, *truths: Term) -> Explorer:
        """Paths that cover the inputs of this one on which the truths hold. Nothing that they assume comes back."""
        explorer = Explorer(self.solver, ())
        explorer.pending, explorer.valid = [self._facts | dict.fromkeys(truths, True)], self._explorer.valid
        return explorer

    def example(self, *truths: Term) -> Model | None:
        return self.solver.model([*self._facts, *truths])

    def counterexamples(self) -> Iterator[Model]:
        """Inputs of this path on which a claim is false. There are none only if all claims are proved."""
        claims = [claim for claim in self._claims if claim not in self._facts and claim not in self._explorer.valid]
        if len(claims) > _MANY_FACTS:
            batches = (claims[at : at + _CLAIMS_AT_ONCE] for at in range(0, len(claims), _CLAIMS_AT_ONCE))
            claims = [claim for batch in batches if self.may_hold(negated(all_of(batch))) for claim in batch]
        for claim in claims:
            if not self.holds(claim) and (model := self.example(negated(claim))) is not None:
                yield model
