"""Compares what two kernels do, on a sample of their inputs."""

from __future__ import annotations

from collections.abc import Iterable

import attrs
import numpy as np

from jitir.analysis.groups import group_vars
from jitir.errors import RunError, StepLimitError, UsageError
from jitir.interp.memory import Memory
from jitir.interp.outputs import WholeProgram, outcome_difference
from jitir.interp.program import Program
from jitir.interp.renaming import with_matching_names
from jitir.interp.samples import Sample, named_inputs, realised, samples, validated
from jitir.interp.thread import Thread
from jitir.ir.expr import GRID_VARS, ONE, Buffer, Expr, Space, Symbol
from jitir.ir.kernel import Kernel, Module

SAMPLES = 12
CHECK_STEPS = 1_000_000
_STEPS_AFTER_A_CUT = 20_000  # For each sample once the steps are used up, so that a long loop costs little.


@attrs.define
class CheckResult:
    """True if no difference was found, and at least one sample could have shown one."""

    difference: str | None = None
    sample: Sample | None = None  # The inputs that show the difference.
    compared: int = 0  # Samples that both kernels ran to the end.
    truncated: int = 0  # Samples that were too long, and were compared as far as they ran.
    failed: int = 0  # Samples on which the first kernel has an error, or that were cut short before any event.
    failure: str | None = None  # The first of those errors.
    outlasted: bool = False  # The difference is only that the second kernel ran into the step limit.
    compares: str = "events"

    def __bool__(self) -> bool:
        return self.difference is None and self.compared + self.truncated > 0

    def __str__(self) -> str:
        if self.difference:
            return f"different: {self.difference}"
        if not self:
            return f"nothing was compared: the first kernel fails on every sample ({self.failure})"
        notes = f", {self.truncated} of them cut short at the step limit" * bool(self.truncated)
        notes += f"; {self.failed} more skipped, where the first kernel fails ({self.failure})" * bool(self.failed)
        return f"same {self.compares} on {self.compared + self.truncated} sampled inputs{notes} (a sample, not a proof)"


def check(
    before: Kernel | Module,
    after: Kernel | Module,
    *,
    seed: int = 0,
    count: int = SAMPLES,
    max_steps: int = CHECK_STEPS,
    inputs: Iterable[Sample] | None = None,
) -> CheckResult:
    """Run one thread of each kernel on `count` sampled inputs, or on the given ones, and compare the events.

    Inputs are matched by name, and drawn from the ranges of `before`. Two modules are run whole and compared
    by their outputs, and so is a kernel of one group with one that deals its work to a grid.
    """
    if isinstance(before, Module) or isinstance(after, Module) or is_dealt_out(before, after):
        if inputs is not None:
            raise UsageError("inputs can be given only where one thread of each kernel is compared")
        return _check_outputs(WholeProgram(before), WholeProgram(after), seed, count, max_steps)
    given = None if inputs is None else list(inputs)
    result = _check_events(before, after, seed, count, max_steps, given)
    if result.difference:  # Only now, since that is rarely the cause.
        first, second = with_matching_names(before, after)
        if first is not before or second is not after:
            return _check_events(first, second, seed, count, max_steps, given)
    return result


def _check_events(
    before: Kernel, after: Kernel, seed: int, count: int, max_steps: int, inputs: list[Sample] | None
) -> CheckResult:
    first, second = Program(before), Program(after)
    names, other_names = named_inputs(before), named_inputs(after)
    names |= {name: symbol for name, symbol in other_names.items() if symbol in GRID_VARS and name not in names}
    result = CheckResult()
    for name, symbol in other_names.items():
        if name not in names or names[name].type is not symbol.type:
            result.difference = f"{name}.{symbol.type} is not an input of the first kernel"
            return result
    if declares_launch(after) and (before.threads, bool(before.grid)) != (after.threads, bool(after.grid)):
        result.difference = "the kernels declare different threads, or only one declares a grid"
        return result
    given = None if inputs is None else [validated(before, sample, names) for sample in inputs]
    limit, spent = max_steps, 0
    for sample in samples(first, count, seed, names) if given is None else given:
        old = _Run(first, sample, names, limit, crowded=True)
        if old.failed and old.waited:  # It may rely on what it left in shared memory.
            old = _Run(first, sample, names, limit, crowded=False)
        if old.failed:
            result.failed, result.failure = result.failed + 1, result.failure or str(old.error)
            continue
        too_long = old.error is not None
        # A rewrite may run more statements than its input, so the second kernel gets more room.
        new = _Run(second, sample, other_names, limit if too_long else max_steps + 8 * old.steps, old.crowded)
        found = _difference(old, new, too_long or new.error is not None)
        if found is None and new.error and not too_long:
            found, result.outlasted = f"only the second kernel fails: {new.error}", not new.failed
        if found := found or _other_grid(first, second, sample, names, other_names):
            result.difference, result.sample = f"{found}\n  with {_shown(sample, names)}", sample
            return result
        spent += old.steps
        if too_long or spent > max_steps:
            limit = min(max_steps, _STEPS_AFTER_A_CUT)
        if not too_long:
            result.compared += 1
            continue
        if old.events and new.events:
            result.truncated += 1
        else:
            result.failed, result.failure = result.failed + 1, result.failure or f"{old.error}; no event was compared"
    return result


def is_dealt_out(before: Kernel, after: Kernel) -> bool:
    """Whether the first kernel is written for one group, and the second declares a grid of its own."""
    if not after.grid or before.grid not in ((), (ONE,) * 3) or before.threads != after.threads or group_vars(before):
        return False
    return after.grid != before.grid or bool(group_vars(after))


def _check_outputs(first: WholeProgram, second: WholeProgram, seed: int, count: int, max_steps: int) -> CheckResult:
    result, names = CheckResult(compares="outputs"), named_inputs(first.head)
    if first.parameter_kinds != second.parameter_kinds:
        result.difference = "the programs take different parameters"
        return result
    room = max_steps
    for sample in first.samples(count, seed):
        try:
            old = first.run(first.arguments(sample), room)
        except RunError as error:
            result.failed, result.failure = result.failed + 1, result.failure or str(error)
            if isinstance(error, StepLimitError):  # Half a run shows nothing, so do not spend as much again.
                room //= 4
            continue
        try:
            found = outcome_difference(old, second.run(first.arguments(sample), max_steps + 8 * old.steps))
        except RunError as error:
            found = f"only the second program fails: {error}"
        if found:
            result.difference, result.sample = f"{found}\n  with {_shown(sample, names)}", sample
            return result
        result.compared += 1
    return result


def declares_launch(kernel: Kernel) -> bool:
    """oneDNN's text cannot. A second kernel that does not is run as the first one is."""
    return bool(kernel.grid) or kernel.threads != (1, 1, 1)


def _other_grid(first: Program, second: Program, sample: Sample, *names: dict[str, Symbol]) -> str | None:
    if not second.kernel.grid or first.kernel.grid == second.kernel.grid:
        return None
    try:
        old, new = (
            [int(program.evaluate(extent, realised(program, sample, known))) for extent in program.kernel.grid]
            for program, known in zip((first, second), names)
        )
    except RunError as error:
        return f"a grid cannot be computed: {error}"
    return None if old == new else f"the first kernel has a grid of {old}, and the second of {new}"


class _Run(Thread):
    """One traced run. If it is `crowded`, other threads change SLM and global memory while it waits at a barrier."""

    def __init__(self, program: Program, sample: Sample, names: dict[str, Symbol], steps: int, crowded: bool) -> None:
        super().__init__(trace=True, max_steps=steps)
        self.crowded, self.waited = crowded, False
        self.error: RunError | None = None
        self._shared: dict[Expr, Memory] = {}
        try:
            inputs = realised(program, sample, names)
            self._shared = {buffer: inputs[buffer].memory for buffer in program.kernel.buffers}
            with np.errstate(all="ignore"):
                for _ in program.start(self, inputs):
                    self.waited = True
                    for memory in self._shared.values() if crowded else ():
                        memory.scramble(len(self.events))
        except RunError as error:
            self.error = error

    @property
    def failed(self) -> bool:
        return self.error is not None and not isinstance(self.error, StepLimitError)

    def allocate(self, buffer: Buffer) -> Memory:
        memory = super().allocate(buffer)
        if buffer.space is Space.SLM:
            self._shared[buffer] = memory
        return memory


def _shown(sample: Sample, names: dict[str, Symbol]) -> str:
    items = [f"{n}={v:#x}" if isinstance(names.get(n), Buffer) else f"{n}={v}" for n, v in sample.items()]
    return ", ".join(items) or "no inputs"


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
