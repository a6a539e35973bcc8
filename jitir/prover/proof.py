"""Proves that two kernels have the same events, or finds inputs on which the interpreter sees that they differ."""

from __future__ import annotations

import enum
from importlib.util import find_spec

import attrs

from jitir.errors import UsageError
from jitir.interp.buffer_names import with_matching_names
from jitir.interp.check import CheckResult, check, is_dealt_out
from jitir.interp.interface import takes_any_launch
from jitir.interp.samples import Sample, overlapped
from jitir.ir.compare import same
from jitir.ir.kernel import Kernel, Module, as_module

SECONDS = 60.0
_MAX_SECONDS = 1_000_000
_SAMPLES, _SAMPLE_STEPS = 3, 100_000
_DISTANCES = (1 << 20, 0, 1, -1)  # A model does not say how its buffers overlap: not at all, wholly, or in part.
_UNCONFIRMED = (
    "the solver sees a difference that the interpreter does not confirm; "
    "it may rest on the values of floats, on arrays that overlap, on what a call leaves in a buffer, "
    "or on a very long run"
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


class _Refuted(Exception):
    """Ends the search, with the `Proof` that the kernels differ."""


def _require_no_difference(result: CheckResult) -> None:
    if result.difference and not result.outlasted:
        raise _Refuted(Proof(Verdict.REFUTED, result.difference, result.sample))


def require_z3() -> None:
    if find_spec("z3") is None:
        raise UsageError("proofs need z3; in jitir's folder, run: pip install -e '.[prove]'")


def prove(
    before: Kernel | Module, after: Kernel | Module, *, seconds: float = SECONDS, samples: int = _SAMPLES
) -> Proof:
    """Whether `after` has the events of `before` on all inputs in range on which `before` has no error.

    It first tries so many `samples`, which find a plain difference sooner, and one between floats at all.
    Two modules are proved kernel by kernel, and must have the same host.
    """
    require_z3()
    if not 0 < seconds <= _MAX_SECONDS:
        raise UsageError(f"the time for a proof must be more than 0 and at most {_MAX_SECONDS} s, got {seconds:g}")
    if after is before:
        return Proof(Verdict.PROVED, "the kernel is unchanged")
    if isinstance(before, Module) or isinstance(after, Module):
        return _prove_modules(as_module(before), as_module(after), seconds, samples)
    try:
        return _prove_kernels(before, after, seconds, samples)
    except _Refuted as refuted:
        proof: Proof = refuted.args[0]
        return proof


def _prove_kernels(before: Kernel, after: Kernel, seconds: float, samples: int) -> Proof:
    from jitir.prover.lockstep import Comparison  # These two need z3.
    from jitir.prover.paths import GaveUp, Solver

    def try_out(sample: Sample, steps: int) -> None:
        inputs = [sample, *overlapped(before, sample, _DISTANCES)]
        _require_no_difference(check(before, after, inputs=inputs, max_steps=steps))

    solver = Solver(seconds)
    sampled = check(before, after, count=samples, max_steps=_SAMPLE_STEPS, seconds=seconds / 4)
    _require_no_difference(sampled)
    if is_dealt_out(before, after):
        return Proof(Verdict.UNKNOWN, "the second kernel deals the work to a grid, and a proof covers one thread")
    comparison = Comparison(*with_matching_names(before, after), solver, try_out)
    comparison.any_input_runs = sampled.compared > 0
    try:
        comparison.run()
    except GaveUp as error:
        return Proof(Verdict.UNKNOWN, f"{error}, on path {comparison.paths}")
    if comparison.doubts:
        return Proof(Verdict.UNKNOWN, _UNCONFIRMED)
    if not comparison.any_input_runs:
        return Proof(Verdict.UNKNOWN, "the first kernel has an error on every input")
    paths = f"{comparison.paths} path{'s' * (comparison.paths > 1)}{', by induction' * comparison.induction.is_used}"
    note = _NO_LAUNCH if takes_any_launch(after) and (before.grid or before.threads != after.threads) else ""
    return Proof(Verdict.PROVED, f"same events on all inputs in range, along {paths}{note}")


def _prove_modules(before: Module, after: Module, seconds: float, samples: int) -> Proof:
    """A kernel may rightly differ on inputs that its host never passes, so only whole runs can refute two hosts."""
    if before.host and after.host and (sampled := check(before, after, max_steps=_SAMPLE_STEPS)).difference:
        return Proof(Verdict.REFUTED, sampled.difference, sampled.sample)
    if not same(Module((), before.host), Module((), after.host)):
        return Proof(Verdict.UNKNOWN, "the hosts differ, and a proof covers only kernels")
    is_single = len(before.kernels) == len(after.kernels) == 1 and not before.host
    if not is_single and [kernel.name for kernel in before.kernels] != [kernel.name for kernel in after.kernels]:
        return Proof(Verdict.UNKNOWN, "the modules hold other kernels")
    for old, new in zip(before.kernels, after.kernels):
        if before.host and [param.symbol.name for param in old.params] != [param.symbol.name for param in new.params]:
            return Proof(Verdict.UNKNOWN, f"the host passes its arguments to other parameters of {old.name}")
        proof = prove(old, new, seconds=seconds / len(before.kernels), samples=samples)
        if is_single:
            return proof
        if not proof:
            verdict = Verdict.UNKNOWN if before.host else proof.verdict
            return Proof(verdict, f"in {old.name}: {proof.reason}", None if before.host else proof.sample)
    return Proof(Verdict.PROVED, "each kernel has the same events on all inputs in range")
