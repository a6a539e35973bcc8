"""Runs the passes of a case, and holds each to what it declares."""

from __future__ import annotations

import signal
import threading
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import attrs

from jitir.analysis.measure import Measured
from jitir.errors import UsageError, VerifyError
from jitir.generate.extensions import extension_for
from jitir.interp.check import CheckResult, check
from jitir.interp.samples import Sample
from jitir.ir.compare import same
from jitir.ir.kernel import Kernel, Module
from jitir.ir.verify import verify
from jitir.machine.forms import lacking_forms
from jitir.passes import Context
from jitir.passes.apply_rules import APPLY
from jitir.prover.proof import Verdict, prove
from jitir.tools.fuzz.cases import Case, Step
from jitir.tools.fuzz.coverage import Span

SECONDS_PER_PASS = 10.0
_PATIENCE = 16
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
    verdicts: Counter[str] = attrs.Factory(Counter)  # Of the prover.
    uncompared: int = 0  # Changed kernels that had an error on every sample before the change.
    ran: Counter[Span] = attrs.Factory(Counter)  # Of users' passes.
    fired: Counter[tuple[str, str]] = attrs.Factory(Counter)  # Each a pass, and a rule of it.

    def untested(self, step: Step) -> list[str]:
        """A line for each rule of the pass that never fired, and each branch of it that never ran."""
        rules = [f"never fired: {rule.name}" for rule in step.rules if not self.fired[step.spelling, rule.name]]
        return rules + [f"never ran: {step.code.described(span)}" for span in step.code.never_ran(self.ran)]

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
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)  # Again and again, since a finaliser swallows it.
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
    samples: int = 5
    max_steps: int = 20_000  # A longer run is compared as far as it gets.
    seconds: float = SECONDS_PER_PASS
    proof_seconds: float = 0  # For the prover, after the samples agree.
    compare: str | None = None  # In place of the equivalence that each pass declares.
    fixed: Sample = attrs.field(factory=dict, eq=False)  # The user's arrays and scalars.

    def __call__(self, case: Case, tally: Tally | None = None) -> Finding | None:
        """The first promise that a pass breaks."""
        watching, tally, before = tally, tally or Tally(), case.program
        for step in case.steps:
            tally.given[step.spelling] += 1
            after = self.result(step, before, case, watching)
            if isinstance(after, Finding):
                return after
            if after is not before and not same(before, after):
                tally.changed[step.spelling] += 1
                try:
                    if finding := self._broken_promise(step, before, after, case, tally):
                        return finding
                except Exception as error:
                    return crash(f"the check of {step.spelling}", error)
            before = after
        return None

    def result(self, step: Step, before: Module, case: Case, tally: Tally | None = None) -> Module | Finding:
        """With a `tally`, it notes which rules and branches of the pass run."""
        context, ran = Context(dict(case.options)), set[Span]()
        try:
            with (
                cpu_limit(self.seconds),
                step.code.traced(tally.ran) if tally and step.code else nullcontext(ran) as ran,
            ):
                after = step.run(before, context)
        except OutOfTime:
            if tally and step.code:  # It may only be slow when it is traced.
                return self.result(step, before, case)
            return Finding("hang", step.spelling, message=f"it did not finish within {self.seconds:g} s")
        except (Exception, SystemExit) as error:
            return crash(step.spelling, error)
        finally:
            if tally:
                tally.ran.update(ran)
                tally.fired.update((step.spelling, each.subject) for each in context.remarks if each.action == APPLY)
        try:
            if after is not before:
                verify(after)
        except VerifyError as error:
            return Finding("invalid", step.spelling, error.cause.partition(" ")[2], error.cause)
        return after

    def misfit(self, case: Case) -> str | None:
        """Why no kernel of the case takes its inputs. Without them a replay may miss the fault."""
        cause = None
        for kernel in case.program.kernels if case.inputs else ():
            try:
                check(kernel, kernel, inputs=[case.inputs or {}], fixed=self.fixed, max_steps=1)
                return None
            except UsageError as error:
                cause = error.cause
        return cause

    def _broken_promise(self, step: Step, before: Module, after: Module, case: Case, tally: Tally) -> Finding | None:
        each, name = step.run, step.spelling
        pairs = list(zip(before.kernels, after.kernels))
        if each.on_module:
            results = {kernel.name: kernel for kernel in after.kernels}
            pairs = [(kernel, results[kernel.name]) for kernel in before.kernels if kernel.name in results]
        if compare := extension_for(each.name).compare:
            for old, new in [(before, after)] if each.on_module else pairs:
                if difference := compare(old, new, case.seed):
                    return Finding("behaviour", name, "compare", str(difference))
        elif each.keeps_behaviour:
            if len(pairs) < len(before.kernels) or not same(Module((), before.host), Module((), after.host)):
                return Finding("behaviour", name, "module", "a kernel is gone or the host changed; it needs a compare")
            for old, new in pairs:
                if finding := self._other_behaviour(step, old, new, case, tally):
                    return finding
        return next(filter(None, (_broken_limit(step, old, new) for old, new in pairs)), None)

    def _other_behaviour(self, step: Step, old: Kernel, new: Kernel, case: Case, tally: Tally) -> Finding | None:
        culprit, compare = step.spelling, self.compare or step.run.equivalence
        if (old.grid and not new.grid) or old.threads != new.threads:
            return Finding("behaviour", culprit, "launch", "the kernel has lost its threads or its grid")
        if [param.symbol.name for param in old.params] != [param.symbol.name for param in new.params]:
            return Finding("behaviour", culprit, "parameters", "the kernel takes other parameters, or in another order")
        outcome = self._compared(old, new, case, compare)
        difference, inputs = outcome.difference, outcome.sample
        if not difference and outcome.compared + outcome.truncated and self.proof_seconds and compare == "events":
            proof = prove(old, new, seconds=self.proof_seconds, samples=0)
            tally.verdicts[proof.verdict.value] += 1
            if proof.verdict is Verdict.REFUTED:
                difference, inputs = proof.reason, proof.sample
        if difference:
            site = "error" if difference.startswith("only the second") else "events"
            sampled = inputs and {name: value for name, value in inputs.items() if name not in self.fixed}
            return Finding("behaviour", culprit, site, difference, sampled)
        tally.uncompared += not outcome.compared + outcome.truncated
        return None

    def _compared(self, old: Kernel, new: Kernel, case: Case, compare: str) -> CheckResult:
        compared = partial(check, old, new, fixed=self.fixed, compare=compare, max_steps=self.max_steps)
        if case.inputs:
            with suppress(UsageError):  # The kernel has been edited, and these are no longer its inputs.
                if (outcome := compared(inputs=[case.inputs])).difference:
                    return outcome
        try:
            outcome = compared(seed=case.seed, count=self.samples)
        except UsageError:
            if not self.fixed:
                raise
            return CheckResult()  # The kernel has been edited, and the user's arrays no longer fit it.
        if outcome.outlasted and outcome.sample is not None:  # It may only be slower, as an emulated division is.
            return compared(inputs=[outcome.sample], max_steps=self.max_steps * _PATIENCE)
        return outcome


def _broken_limit(step: Step, old: Kernel, new: Kernel) -> Finding | None:
    if not (step.run.keeps_budget or step.run.keeps_cost):
        return None
    if new.target != old.target:
        return Finding("budget", step.spelling, "target", "the kernel has another target")
    if lacking := sorted(set(lacking_forms(new)) - set(lacking_forms(old))):
        return Finding("invalid", step.spelling, "form", f"it brought in {lacking[0]}, which the target lacks")
    was, now, budget = Measured(old), Measured(new), old.target.budget
    if step.run.keeps_budget and now.peak > budget and now.peak > was.peak:
        message = f"the peak went from {was.peak} to {now.peak} bytes, and the budget is {budget}"
        return Finding("budget", step.spelling, message=message)
    if step.run.keeps_cost and now.overhead > was.overhead * (1 + _ROUNDING):
        return Finding("cost", step.spelling, message=f"the overhead went from {was.overhead:g} to {now.overhead:g}")
    return None
