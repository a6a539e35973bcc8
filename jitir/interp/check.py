"""Compares what two kernels do, on a sample of their inputs."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from jitir.errors import RunError, StepLimitError
from jitir.interp.program import Program
from jitir.interp.samples import Sample, named_inputs, realised, samples
from jitir.interp.thread import Thread
from jitir.ir.expr import Buffer, Symbol
from jitir.ir.kernel import Kernel

SAMPLES = 12
CHECK_STEPS = 1_000_000


@attrs.define
class CheckResult:
    """True if no difference was found, and at least one sample could have shown one."""

    difference: str | None = None
    sample: Sample | None = None  # The inputs that show the difference.
    compared: int = 0  # Samples that both kernels ran to the end.
    truncated: int = 0  # Samples that were too long, and were compared as far as they ran.
    failed: int = 0  # Samples on which the first kernel has an error, so that the second may do anything.
    failure: str | None = None  # The first of those errors.

    def __bool__(self) -> bool:
        return self.difference is None and self.compared + self.truncated > 0

    def __str__(self) -> str:
        if self.difference:
            return f"different: {self.difference}"
        if not self:
            return f"nothing was compared: the first kernel fails on every sample ({self.failure})"
        notes = f", {self.truncated} of them cut short at the step limit" * bool(self.truncated)
        notes += f"; {self.failed} more skipped, where the first kernel fails ({self.failure})" * bool(self.failed)
        return f"same events on {self.compared + self.truncated} sampled inputs{notes} (a sample, not a proof)"


def check(
    before: Kernel,
    after: Kernel,
    *,
    seed: int = 0,
    count: int = SAMPLES,
    max_steps: int = CHECK_STEPS,
    inputs: Iterable[Sample] | None = None,
) -> CheckResult:
    """Run one thread of each kernel on `count` sampled inputs, or on the given ones, and compare the events.

    Inputs are matched by name, and drawn from the ranges of `before`.
    """
    first, second = Program(before), Program(after)
    names, other_names = named_inputs(before), named_inputs(after)
    result = CheckResult()
    for name, symbol in other_names.items():
        if name not in names or names[name].type is not symbol.type:
            result.difference = f"{name}.{symbol.type} is not an input of the first kernel"
            return result
    for sample in samples(first, count, seed) if inputs is None else inputs:
        old, old_error = _traced(first, sample, names, max_steps)
        too_long = isinstance(old_error, StepLimitError)
        if old_error and not too_long:
            result.failed, result.failure = result.failed + 1, result.failure or str(old_error)
            continue
        # A rewrite may run more statements than its input, so the second kernel gets more room.
        new, new_error = _traced(second, sample, other_names, max_steps if too_long else max_steps + 8 * old.steps)
        found = _difference(old, new, too_long or new_error is not None)
        if found is None and new_error and not too_long:
            found = f"only the second kernel fails: {new_error}"
        if found:
            shown = (f"{n}={v:#x}" if isinstance(names[n], Buffer) else f"{n}={v}" for n, v in sample.items())
            result.difference, result.sample = f"{found}\n  with {', '.join(shown) or 'no inputs'}", sample
            return result
        result.truncated += too_long
        result.compared += not too_long
    return result


def _traced(program: Program, sample: Sample, names: dict[str, Symbol], steps: int) -> tuple[Thread, RunError | None]:
    thread = Thread(trace=True, max_steps=steps)
    try:
        return program.run(thread, realised(program, sample, names)), None
    except RunError as error:
        return thread, error


def _difference(old: Thread, new: Thread, prefix_only: bool) -> str | None:
    shared = min(len(old.events), len(new.events))
    if old.events == new.events or (prefix_only and old.events[:shared] == new.events[:shared]):
        return None
    at = next((at for at in range(shared) if old.events[at] != new.events[at]), shared)
    if at < shared and old.events[at][:2] == new.events[at][:2]:
        return f"at event {at + 1}, the buffers hold other data\n  {_described(old, at)}\n  {_described(new, at)}"
    return f"at event {at + 1}\n  first:  {_described(old, at)}\n  second: {_described(new, at)}"


def _described(thread: Thread, at: int) -> str:
    if at >= len(thread.events):
        return "the kernel has ended"
    (head, details, _), loc = thread.events[at], thread.event_stmts[at].loc
    return f"{f'{loc}: ' if loc else ''}{head} {', '.join(map(str, details))}".rstrip()
