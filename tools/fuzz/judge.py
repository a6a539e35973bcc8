"""Runs the passes of a case, and holds each to what it declares."""

from __future__ import annotations

import signal
import threading
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs

from jitir.analysis.measure import Measured
from jitir.errors import UsageError, VerifyError
from jitir.interp.check import CheckResult, check
from jitir.interp.samples import Sample
from jitir.ir.compare import same
from jitir.ir.kernel import Kernel, Module
from jitir.ir.verify import verify
from jitir.passes import Context
from jitir.testing.extensions import extension_for
from jitir.tools.fuzz.cases import Case, Step, kernels_of

SECONDS_PER_PASS = 10.0
_ROUNDING = 1e-9  # The overhead is a sum of floats, whose order a pass may change.


@attrs.frozen
class Finding:
    """Two are the same finding if they are equal: the message and the inputs take no part."""

    kind: str  # crash, hang, invalid, behaviour, budget or cost.
    culprit: str
    site: str = ""  # Tells two findings of one kind apart.
    message: str = attrs.field(default="", eq=False)
    inputs: Sample | None = attrs.field(default=None, eq=False)

    def __str__(self) -> str:
        return f"{self.kind} in {self.culprit}: {self.message}"


@attrs.define
class Tally:
    cases: int = 0
    statements: int = 0
    given: Counter[str] = attrs.Factory(Counter)
    changed: Counter[str] = attrs.Factory(Counter)
    uncompared: int = 0  # Changed kernels that had an error on every sample before the change.

    def add(self, other: Tally) -> None:
        for field in attrs.fields(Tally):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))


class OutOfTime(BaseException):
    """Not an `Exception`, so that the code under test does not catch it."""


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Raises `OutOfTime` in the block. Only a main thread can be interrupted, so in any other there is no limit."""

    def interrupt(*_: object) -> None:
        raise OutOfTime

    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
        yield
        return
    earlier = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


def crash(culprit: str, error: BaseException) -> Finding:
    frames = traceback.extract_tb(error.__traceback__)
    site = type(error).__name__ + ("" if isinstance(error, RecursionError) else f" in {frames[-1].name}")
    trail = "".join(f"\n  at {Path(frame.filename).name}:{frame.lineno} in {frame.name}" for frame in frames[:-5:-1])
    return Finding("crash", culprit, site, f"{type(error).__name__}: {str(error)[:300]}{trail}")


@attrs.frozen
class Judge:
    samples: int = 4
    max_steps: int = 20_000  # A longer run is compared as far as it gets.
    seconds: float = SECONDS_PER_PASS

    def __call__(self, case: Case, tally: Tally | None = None) -> Finding | None:
        """The first promise that a pass breaks."""
        tally, before = tally or Tally(), case.program
        for step in case.steps:
            tally.given[step.spelling] += 1
            after = self.result(step, before, case)
            if isinstance(after, Finding):
                return after
            if after is not before and not same(before, after):
                tally.changed[step.spelling] += 1
                if finding := self._broken_promise(step, before, after, case, tally):
                    return finding
            before = after
        return None

    def result(self, step: Step, before: Module, case: Case) -> Module | Finding:
        try:
            with cpu_limit(self.seconds):
                after = step.run(before, Context(dict(case.options)))
        except OutOfTime:
            return Finding("hang", step.spelling, message=f"it did not finish within {self.seconds:g} s")
        except (Exception, SystemExit) as error:
            return crash(step.spelling, error)
        try:
            if after is not before:
                verify(after)
        except VerifyError as error:
            return Finding("invalid", step.spelling, error.cause.partition(" ")[2], error.cause)
        return after

    def _broken_promise(self, step: Step, before: Module, after: Module, case: Case, tally: Tally) -> Finding | None:
        each, name = step.run, step.spelling
        results = {kernel.name: kernel for kernel in after.kernels}
        pairs = [(kernel, results[kernel.name]) for kernel in before.kernels if kernel.name in results]
        if not each.on_module:
            pairs = list(zip(before.kernels, after.kernels))
        if compare := extension_for(each.name).compare:
            arguments: list[tuple[Any, Any]] = [(before, after)] if each.on_module else [*pairs]
            if finding := next(filter(None, (_own_verdict(name, compare, *pair, case) for pair in arguments)), None):
                return finding
        elif each.keeps_behaviour:
            hosts = [kernels_of(module)[len(module.kernels) :] for module in (before, after)]
            if len(pairs) < len(before.kernels) or not same(Module(hosts[0]), Module(hosts[1])):
                return Finding(
                    "behaviour", name, "module", "a kernel is gone or the host changed; it needs a `compare`"
                )
            for old, new in pairs:
                outcome = self._compared(old, new, case)
                if outcome.difference:
                    site = "error" if outcome.difference.startswith("only the second") else "events"
                    return Finding("behaviour", name, site, outcome.difference, outcome.sample)
                tally.uncompared += not outcome
        for was, now in ((Measured(old), Measured(new)) for old, new in pairs):
            if each.keeps_budget and now.peak > was.kernel.target.budget and now.peak > was.peak:
                figures = f"from {was.peak} to {now.peak} bytes, and the budget is {was.kernel.target.budget}"
                return Finding("budget", name, message=f"the peak went {figures}")
            if each.keeps_cost and now.overhead > was.overhead * (1 + _ROUNDING):
                return Finding("cost", name, message=f"the overhead went from {was.overhead:g} to {now.overhead:g}")
        return None

    def _compared(self, old: Kernel, new: Kernel, case: Case) -> CheckResult:
        if case.inputs:
            with suppress(UsageError):  # The kernel has been edited, and these are no longer its inputs.
                if (outcome := check(old, new, inputs=[case.inputs], max_steps=self.max_steps)).difference:
                    return outcome
        return check(old, new, seed=case.seed, count=self.samples, max_steps=self.max_steps)


def _own_verdict(culprit: str, compare: Any, before: Any, after: Any, case: Case) -> Finding | None:
    try:
        difference = compare(before, after, case.seed)
    except Exception as error:
        return crash(f"the comparison for {culprit}", error)
    return Finding("behaviour", culprit, "compare", str(difference)) if difference else None
