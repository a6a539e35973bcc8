"""Compares what two kernels do, on a sample of their inputs."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterable, Iterator

import attrs

from jitir.analysis.groups import group_vars
from jitir.collector import collector_paused
from jitir.errors import RunError, StepLimitError, UsageError
from jitir.interp.buffer_names import with_distinct_slm, with_matching_names
from jitir.interp.contents import edge_bits
from jitir.interp.interface import launch_difference, parameter_difference
from jitir.interp.outputs import WholeProgram, outcome_difference
from jitir.interp.program import Program
from jitir.interp.samples import (
    CONTENTS,
    Sample,
    buffer_params,
    fill_of,
    loaded_types,
    named_inputs,
    overlapped,
    realised,
    samples,
    validated,
    with_implied_sizes,
    written_buffers,
)
from jitir.interp.traces import Run, RunForResults, Subject, difference
from jitir.ir.expr import GRID_VARS, LOADS, ONE, Buffer, Load, Space, Symbol
from jitir.ir.floats import bits_to_float
from jitir.ir.intrinsics import intrinsic_named
from jitir.ir.kernel import Kernel, Module
from jitir.ir.order import postorder
from jitir.ir.stmt import Call, Send, Seq, Stmt, Store
from jitir.ir.walk import statements

SAMPLES = 12
CHECK_STEPS = 1_000_000
EQUIVALENCES = ("events", "results")
_STEPS_AFTER_A_CUT = 20_000  # For each sample once the steps are used up, so that a long loop costs little.
_SPARE_STEPS = 0.005  # The share of the steps that short runs may spend on further contents of memory.
_DISTANCES = (1, -1, 2, -2, 3, -3, 4, -4, 8, -8, 16, -16)  # In elements, between buffers that overlap in part.


@attrs.define
class CheckResult:
    """True if no difference was found, and at least one sample ran to its end."""

    difference: str | None = None
    sample: Sample | None = None  # The inputs that show the difference.
    compared: int = 0  # Samples that both kernels ran to the end.
    truncated: int = 0  # Samples that were too long, and were compared as far as they ran.
    failed: int = 0  # Samples on which the first kernel has an error.
    failure: str | None = None  # The first of those errors.
    outlasted: bool = False  # The difference is only that the second kernel ran into the step limit.
    compares: str = "events"

    def __bool__(self) -> bool:
        return self.difference is None and self.compared > 0

    def __str__(self) -> str:
        if self.difference:
            return f"different: {self.difference}"
        if not self.compared + self.truncated:
            return f"nothing was compared: the first kernel fails on every sample ({self.failure})"
        skipped = f"; {self.failed} more skipped, where the first kernel fails ({self.failure})" * bool(self.failed)
        if not self.truncated:
            return f"same {self.compares} on {self.compared} sampled inputs{skipped} (a sample, not a proof)"
        return (
            f"{'no difference as far as they ran' if self else 'undecided'}: {self.truncated} of "
            f"{self.compared + self.truncated} sampled inputs were cut short at the step limit{skipped}"
        )

    def note_failure(self, error: RunError | None) -> None:
        self.failed, self.failure = self.failed + 1, self.failure or str(error)

    def differing(self, found: str, sample: Sample, names: dict[str, Symbol]) -> CheckResult:
        shown = ", ".join(_shown(name, value, names) for name, value in sample.items()) or "no inputs"
        return attrs.evolve(self, difference=f"{found}\n  with {shown}", sample=sample)


def _shown(name: str, value: object, names: dict[str, Symbol]) -> str:
    if isinstance(names.get(name), Buffer):
        return f"{name}={value:#x}" if isinstance(value, int) else f"{name} as given"
    return f"{name}={value}"


def check(
    before: Kernel | Module,
    after: Kernel | Module,
    *,
    seed: int = 0,
    count: int = SAMPLES,
    max_steps: int = CHECK_STEPS,
    inputs: Iterable[Sample] | None = None,
    fixed: Sample | None = None,
    compare: str = "events",
    seconds: float = math.inf,
) -> CheckResult:
    """Run one thread of each kernel on `count` sampled inputs, or on the given ones, and compare the events.

    With `compare="results"`, loads and stores may differ as long as memory ends up the same. Inputs are matched by
    name, and drawn from the ranges of `before`, but for the arrays and scalars in `fixed`. No sample is begun after
    `seconds`. Two modules are run whole and compared by their outputs. So is a kernel of one group with one that
    deals its work to a grid, and so are the results of two kernels that use SLM in other ways.
    """
    if compare not in EQUIVALENCES:
        raise UsageError(f"kernels are compared by {' or '.join(EQUIVALENCES)}, not by {compare!r}")
    given, deadline = None if inputs is None else list(inputs), time.monotonic() + seconds
    if (
        isinstance(before, Module)
        or isinstance(after, Module)
        or is_dealt_out(before, after)
        or (compare == "results" and _slm_sizes(before) != _slm_sizes(after))
    ):
        old, new = WholeProgram(before), WholeProgram(after)
        if found := old.parameter_difference(new):
            return CheckResult(found, compares="outputs")
        drawn = old.samples(count, seed, fixed, given)
        return _check_outputs(old, new, _until(deadline, drawn), max_steps)
    if found := parameter_difference(before, after) or launch_difference(before, after):
        return CheckResult(found)
    result = _Comparison(before, after, compare, max_steps, fixed or {}).over(seed, count, given, deadline)
    if result.difference:  # Only now, since that is rarely the cause.
        first, second = with_matching_names(before, after)
        if first is not before or second is not after:
            return _Comparison(first, second, compare, max_steps, fixed or {}).over(seed, count, given, deadline)
    return result


def _until(deadline: float, inputs: Iterable[Sample]) -> Iterator[Sample]:
    return itertools.takewhile(lambda _: time.monotonic() <= deadline, inputs)


def _has_barrier(root: Stmt) -> bool:
    return any(isinstance(stmt, Call) and intrinsic_named(stmt.name).is_barrier for stmt in statements(root))


def _up_to_last_exchange(kernel: Kernel) -> Kernel:
    """Up to its last barrier or atomic. After that, no two threads touch one byte unless both only read it."""

    def is_atomic(stmt: Stmt) -> bool:
        return isinstance(stmt, Send) and stmt.message.op.startswith("atomic")

    stmts = kernel.body.stmts
    ends = [at + 1 for at, stmt in enumerate(stmts) if _has_barrier(stmt) or any(map(is_atomic, statements(stmt)))]
    return kernel.with_body(Seq(stmts[: max(ends, default=0)]))


def _slm_sizes(kernel: Kernel) -> list[int]:
    """Of the SLM through which its threads can pass data: that is named somewhere, in a kernel with a barrier."""
    named = postorder(expr for stmt in statements(kernel) for expr in stmt.exprs) if _has_barrier(kernel.body) else ()
    return sorted(node.size for node in named if isinstance(node, Buffer) and node.space is Space.SLM and node.size)


def _accesses_arrays(kernel: Kernel) -> bool:
    """Whether it loads or stores elements of global memory. A call, or one of oneDNN's sends, takes a whole buffer."""
    stmts = list(statements(kernel))
    nodes = [*stmts, *postorder(expr for stmt in stmts for expr in stmt.exprs if expr.summary & LOADS)]
    if any(isinstance(node, Load | Store) and node.buffer.space is Space.GLOBAL for node in nodes):
        return True
    return any(isinstance(stmt, Send) and stmt.message.type for stmt in stmts)


class _Comparison:
    def __init__(self, before: Kernel, after: Kernel, compare: str, max_steps: int, fixed: Sample) -> None:
        names, other_names, buffers = named_inputs(before), named_inputs(after), buffer_params(before)
        self.names = names | {name: s for name, s in other_names.items() if s in GRID_VARS and name not in names}
        # The other threads run the same kernel, so results cannot depend on a store that it does not have.
        written = written_buffers(_up_to_last_exchange(before)) if compare == "results" else set(buffers)
        written_last = written_buffers(before) - written
        self.first, self.second = (
            Subject(Program(with_distinct_slm(kernel), one_nan=True), its_names, buffers, written, written_last)
            for kernel, its_names in ((before, self.names), (after, other_names))
        )
        self.run = RunForResults if compare == "results" else Run
        self.before, self.compare, self.max_steps = before, compare, max_steps
        self.limit, self.spent = max_steps, 0
        self.fixed = with_implied_sizes(before, fixed) if fixed else {}

    @collector_paused()
    def over(self, seed: int, count: int, inputs: list[Sample] | None, deadline: float) -> CheckResult:
        first, result = self.first.program, CheckResult(compares=self.compare)
        given = None if inputs is None else [validated(first.kernel, s | self.fixed, self.names) for s in inputs]
        finished: list[tuple[Sample, int]] = []  # With the steps that each took.
        for drawn in _until(deadline, samples(first, count, seed, self.names, self.fixed) if given is None else given):
            for sample in [drawn] if given else _with_smaller_contents(drawn):
                if not (old := self._first(sample)).failed:
                    break
            else:
                result.note_failure(old.error)
                continue
            if found := self._second(sample, old, result):
                return result.differing(found, sample, self.names)
            result.truncated += old.is_cut_short
            result.compared += not old.is_cut_short
            finished += [(sample, old.steps)] * (not old.is_cut_short and given is None)
        for sample in _until(deadline, self._variants(finished) if finished else ()):
            if not (old := self._first(sample)).error and (found := self._second(sample, old, result)):
                return result.differing(found, sample, self.names)
        return result

    def _variants(self, finished: list[tuple[Sample, int]]) -> Iterator[Sample]:
        """Those with overlapping buffers one element apart, either way, and others for as long as they cost little."""
        longest, _ = max(finished, key=lambda each: each[1])
        distances = _DISTANCES if _accesses_arrays(self.before) else ()
        yield from overlapped(self.before, longest, distances[:2])
        edges = self._with_every_edge([sample for sample, _ in finished[-2:]])
        for sample in itertools.chain(edges, overlapped(self.before, longest, distances[2:])):
            if self.spent > self.max_steps * _SPARE_STEPS:
                return
            yield sample

    def _with_every_edge(self, finished: list[Sample]) -> Iterator[Sample]:
        """A few samples do not give each special value to a float input, or to a kernel that reads little memory."""
        for name, var in self.names.items():
            for bits in edge_bits(var.type.elem) if var.type.is_float and name not in self.fixed else ():
                yield finished[-1] | {name: bits_to_float(bits, var.type.elem)}
        for type_, sample in itertools.product(loaded_types(self.before), finished):
            for turn in range(len(edge_bits(type_))):
                yield sample | {CONTENTS: f"edges {type_} {turn}"}

    def _first(self, sample: Sample) -> Run:
        run = self.run(self.first, sample, self.limit, crowded=True)
        if run.failed and run.barriers:  # It may rely on what it left in shared memory.
            run = self.run(self.first, sample, self.limit, crowded=False)
        self.spent += run.steps
        return run

    def _second(self, sample: Sample, old: Run, result: CheckResult) -> str | None:
        # A rewrite may run more statements than its input, so the second kernel gets more room.
        steps = self.limit if old.error else self.max_steps + 8 * old.steps
        new = self.run(self.second, sample, steps, old.crowded, old)
        if old.error or self.spent > self.max_steps:
            self.limit = min(self.max_steps, _STEPS_AFTER_A_CUT)
        found = difference(old, new)
        if found is None and new.is_cut_short and not old.error:
            found, result.outlasted = f"only the second kernel fails: {new.error}", True
        return found or self._other_grid(sample)

    def _other_grid(self, sample: Sample) -> str | None:
        first, second = self.first.program, self.second.program
        if not second.kernel.grid or first.kernel.grid == second.kernel.grid:
            return None
        try:
            old, new = (
                [int(program.evaluate(extent, realised(program, sample, names))) for extent in program.kernel.grid]
                for program, names, *_ in (self.first, self.second)
            )
        except RunError as error:
            return f"a grid cannot be computed: {error}"
        return None if old == new else f"the first kernel has a grid of {old}, and the second of {new}"


def _with_smaller_contents(sample: Sample) -> Iterator[Sample]:
    """A kernel that fails may be using what it loads as an index."""
    yield sample
    for style in ("small", "flags", "zero") if CONTENTS in sample else ():
        yield sample | {CONTENTS: str(fill_of(sample)._replace(style=style))}


def is_dealt_out(before: Kernel, after: Kernel) -> bool:
    """Whether the first kernel is written for one group, and the second declares a grid of its own."""
    if not after.grid or before.grid not in ((), (ONE,) * 3) or before.threads != after.threads or group_vars(before):
        return False
    return after.grid != before.grid or bool(group_vars(after))


def _check_outputs(first: WholeProgram, second: WholeProgram, inputs: Iterable[Sample], max_steps: int) -> CheckResult:
    result, room = CheckResult(compares="outputs"), max_steps
    for drawn in inputs:
        old = None
        for sample in _with_smaller_contents(drawn):
            try:
                old = first.run(first.arguments(sample), room, fill_of(sample))
                break
            except RunError as error:
                failure = error
                if isinstance(error, StepLimitError):  # Half a run shows nothing, so do not spend as much again.
                    room //= 4
                    break
        if old is None:
            result.note_failure(failure)
            continue
        try:
            new = second.run(first.arguments(sample), max_steps + 8 * old.steps, fill_of(sample))
            found = outcome_difference(old, new)
        except RunError as error:
            found = f"only the second program fails: {error}"
        if found:
            return result.differing(found, sample, named_inputs(first.head))
        result.compared += 1
    return result
