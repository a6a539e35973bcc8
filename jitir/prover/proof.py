"""Proves that two kernels have the same events, or finds inputs on which the interpreter sees that they differ."""

from __future__ import annotations

import enum
import itertools
from importlib.util import find_spec

import attrs

from jitir.errors import UsageError
from jitir.interp.check import check, declares_launch, is_dealt_out
from jitir.interp.renaming import with_matching_names
from jitir.interp.samples import Sample
from jitir.ir.kernel import Kernel

SECONDS = 60.0
_MAX_SECONDS = 1_000_000
_SAMPLES, _SAMPLE_STEPS = 3, 100_000
_DOUBTS = 8  # Counterexamples that the interpreter may turn down before the search ends.
_UNCONFIRMED = (
    "the solver sees a difference that the interpreter does not confirm; "
    "it may rest on the values of floats, on what a call leaves in a buffer, or on a very long run"
)
_NO_LAUNCH = ", if the second kernel is launched as the first declares"


class Verdict(enum.Enum):
    PROVED = "proved"
    REFUTED = "refuted"
    UNKNOWN = "unknown"


@attrs.frozen
class Proof:
    """True only if the kernels were proved to have the same events."""

    verdict: Verdict
    reason: str
    sample: Sample | None = None  # The inputs of a counterexample, on which the interpreter sees a difference.

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PROVED

    def __str__(self) -> str:
        return f"{self.verdict.value}: {self.reason}"


def require_z3() -> None:
    if find_spec("z3") is None:
        raise UsageError("proofs need z3; in jitir's folder, run: pip install -e '.[prove]'")


def prove(before: Kernel, after: Kernel, *, seconds: float = SECONDS, samples: int = _SAMPLES) -> Proof:
    """Whether `after` has the events of `before` on all inputs in range on which `before` has no error.

    It first tries so many `samples`, which find a plain difference sooner, and one between floats at all.
    """
    require_z3()
    from jitir.prover.lockstep import Comparison
    from jitir.prover.paths import GaveUp, Solver

    if not 0 < seconds <= _MAX_SECONDS:
        raise UsageError(f"the time for a proof must be more than 0 and at most {_MAX_SECONDS} s, got {seconds:g}")
    if after is before:
        return Proof(Verdict.PROVED, "the kernel is unchanged")
    sampled = check(before, after, count=samples, max_steps=_SAMPLE_STEPS)
    if sampled.difference and not sampled.outlasted:
        return Proof(Verdict.REFUTED, sampled.difference, sampled.sample)
    if is_dealt_out(before, after):
        return Proof(Verdict.UNKNOWN, "the second kernel deals the work to a grid, and a proof covers one thread")
    comparison, doubts = Comparison(*with_matching_names(before, after), Solver(seconds)), 0
    try:
        for sample in itertools.islice(comparison.counterexamples(), _DOUBTS):
            confirmed = check(before, after, inputs=[sample])
            if confirmed.difference and not confirmed.outlasted:
                return Proof(Verdict.REFUTED, confirmed.difference, confirmed.sample)
            doubts += 1
    except GaveUp as error:
        return Proof(Verdict.UNKNOWN, f"{error}, on path {comparison.paths}")
    if doubts:
        return Proof(Verdict.UNKNOWN, _UNCONFIRMED)
    if not comparison.any_input_runs:
        return Proof(Verdict.UNKNOWN, "the first kernel has an error on every input")
    paths = f"{comparison.paths} path{'s' * (comparison.paths > 1)}"
    note = _NO_LAUNCH if declares_launch(before) and not declares_launch(after) else ""
    return Proof(Verdict.PROVED, f"same events on all inputs in range, along {paths}{note}")
