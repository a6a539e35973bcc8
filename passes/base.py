"""What a pass is, what it is given, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

import attrs

from jitir.analysis.measure import Measured
from jitir.errors import Location, UsageError
from jitir.ir.expr import Expr
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.machine.forms import with_ternaries_expanded
from jitir.onednn.legalize import legalized

Program = TypeVar("Program", Kernel, Module)


@attrs.frozen
class Remark:
    """One decision of a pass, or one refusal."""

    pass_name: str
    action: str  # Such as "hoist", "share", "keep header" or "unroll".
    subject: str  # The name of the value, header or loop. Pins and forbids use it.
    done: bool
    saves: float = 0  # Instructions per thread, estimated. For a refusal, what it would have saved.
    holds: int = 0  # Bytes.
    reason: str = ""
    loc: Location | None = None
    value: Expr | None = None

    def __str__(self) -> str:
        figures = f"saves {self.saves:g}, holds {self.holds} B" if self.saves or self.holds else ""
        text = "; ".join(filter(None, (figures, self.reason)))
        where = f"{self.loc}: " if self.loc else ""
        return f"{where}{self.action if self.done else f'did not {self.action}'} {self.subject}: {text}".rstrip(": ")


@attrs.define
class Context:
    """Shared by the passes of one run. A pass takes the options that it declares, and ignores the rest.

    A value that is named in `pins` gets its register before any other. One in `forbids` gets none.
    """

    options: dict[str, Any] = attrs.Factory(dict)
    pins: Collection[str] = ()
    forbids: Collection[str] = ()
    remarks: list[Remark] = attrs.Factory(list)
    stages: list[tuple[str, Kernel]] = attrs.field(factory=list, init=False, repr=False)  # Of the latest pass.
    running: str = attrs.field(default="", init=False)
    granted: set[str] = attrs.field(factory=set, init=False, repr=False)  # The pins that were obeyed.
    crowded_out: dict[str, float] = attrs.field(factory=dict, init=False, repr=False)  # What each would have saved.
    _measured: Measured | None = attrs.field(default=None, init=False, repr=False)

    def remark(self, action: str, subject: str, done: bool = True, **details: Any) -> None:
        self.remarks.append(Remark(self.running, action, subject, done, **details))

    def grant(self, name: str) -> None:
        """Say that a value, header or loop got what it was a candidate for. An attempt that obeys more pins wins."""
        if name in self.pins:
            self.granted.add(name)

    def stage(self, name: str, kernel: Kernel) -> Kernel:
        """Record the result of one step of a pass that runs others."""
        self.stages.append((name, kernel))
        return kernel

    def measure(self, kernel: Kernel) -> Measured:
        if self._measured is None or self._measured.kernel is not kernel:
            self._measured = Measured(kernel)
        return self._measured

    def draft(self, *earlier: Context) -> Context:
        """A context for an attempt whose remarks count only if it is accepted. It goes on from the earlier drafts."""
        draft = Context(self.options, self.pins, self.forbids)
        draft.running = self.running
        for other in earlier:
            draft._take_over(other)
        return draft

    def _take_over(self, draft: Context) -> None:
        self.remarks += draft.remarks
        self.stages += draft.stages
        self.granted |= draft.granted
        self.crowded_out |= draft.crowded_out

    def accept(self, result: Measured, draft: Context) -> Kernel:
        self._take_over(draft)
        self._measured = result
        return result.kernel

    def keep_if_fits(self, before: Measured, result: Measured, draft: Context) -> Kernel:
        """The promise of a pass that may cost instructions: its result if that keeps the budget, or else the input."""
        if (result := legal(result)).excess(before.limit):
            reason = f"needs {result.peak} B, the limit is {before.limit} B"
            self.remark("rewrite", before.kernel.name, False, reason=reason)
            return before.kernel
        return self.accept(result, draft)

    def keep_if_better(self, before: Measured, attempts: Iterable[Attempt]) -> Kernel:
        """The promise of every optimising pass: the cheapest attempt that fits, or else the input."""
        result, draft = best_attempt(attempts, before.limit)
        if result.excess(before.limit):
            return self.keep_if_fits(before, result, draft)
        is_leaner = result.overhead == before.overhead and result.peak < before.peak
        if result.overhead < before.overhead or is_leaner or draft.granted:
            return self.accept(result, draft)
        self.remarks += [remark for remark in draft.remarks if not remark.done]
        self.remark("rewrite", before.kernel.name, False, reason="found nothing cheaper")
        return before.kernel


Attempt = tuple[Measured, Context]


def best_attempt(attempts: Iterable[Attempt], limit: int) -> Attempt:
    """The one that is least over the limit, then obeys the most pins, and then is the cheapest.

    They are compared in the forms that the target compiles. That rarely makes one better, so an attempt that has
    lost already is not legalised.
    """

    def rank(attempt: Attempt) -> tuple[int, int, float]:
        return attempt[0].excess(limit), -len(attempt[1].granted), attempt[0].overhead

    (first, draft), *others = sorted(attempts, key=rank)
    best = legal(first), draft
    for result, draft in others:
        if rank((result, draft)) < rank(best):
            best = min(best, (legal(result), draft), key=rank)
    return best


def legal(result: Measured) -> Measured:
    """A pass's result in forms that its target's back end compiles."""
    if result.legal_form is None:
        kernel = with_ternaries_expanded(result.kernel)
        if kernel.target.onednn:
            kernel = legalized(kernel, result.outline if kernel is result.kernel else None)
        form = result if kernel is result.kernel else Measured(kernel)
        result.legal_form = form.legal_form = form
    return result.legal_form


@attrs.frozen
class Pass:
    """A named rewrite, called as `my_pass(kernel)` or `my_pass(kernel, context, option=...)`.

    `rewrite(kernel, context, **options)` returns a kernel; with `on_module`, it takes and returns a
    module. `options` maps each option to the function that reads it from text. The `keeps_` fields
    are promises, which the fuzzer checks: the same events, a peak no higher than the larger of the
    budget and the input's, and no more overhead. With `equivalence="results"` it may add, drop and
    reorder loads and stores, and keeps what ends up in memory.
    """

    name: str
    rewrite: Callable[..., Any] = attrs.field(repr=False)
    keeps_behaviour: bool = True
    keeps_budget: bool = True
    keeps_cost: bool = True
    on_module: bool = False
    options: Mapping[str, Callable[[str], Any]] = attrs.field(factory=dict, eq=False, repr=False)
    equivalence: str = attrs.field(default="events", validator=attrs.validators.in_(("events", "results")))

    @property
    def summary(self) -> str:
        return (self.rewrite.__doc__ or "").strip().partition("\n")[0]

    def takes(self, name: str) -> bool:
        """Whether it has that option, as `KEY` or as `PASS.KEY`."""
        return name.removeprefix(f"{self.name}.") in self.options

    def own_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those that it takes, by their plain keys. `PASS.KEY` wins over `KEY`."""
        return {key: given[name] for key in self.options for name in (key, f"{self.name}.{key}") if name in given}

    def __call__(self, program: Program, context: Context | None = None, **options: Any) -> Program:
        context = context or Context()
        as_module(program)  # Refuses anything else.
        if unknown := sorted(options.keys() - self.options.keys()):
            raise UsageError(f"{self.name} has no option {unknown[0]}")
        options = self.own_options(context.options) | options
        for key, value in options.items():
            try:
                options[key] = self.options[key](value) if isinstance(value, str) else value
            except ValueError as error:
                raise UsageError(f"bad value for option {key} of {self.name}: {error}") from None
        context.running = self.name
        if isinstance(program, Kernel):
            given = Module([program]) if self.on_module else program
            result = self._checked(self.rewrite(given, context, **options), type(given))
            return result.kernels[0] if self.on_module else result  # type: ignore[no-any-return]
        if self.on_module:
            return self._checked(self.rewrite(program, context, **options), Module)  # type: ignore[no-any-return]
        kernels = [self(kernel, context, **options) for kernel in program.kernels]
        return program if all(a is b for a, b in zip(kernels, program.kernels)) else Module(kernels, program.host)

    def _checked(self, result: Any, wanted: type) -> Any:
        if not isinstance(result, wanted):
            raise UsageError(f"{self.name} must return a {wanted.__name__}, got {type(result).__name__}")
        return result


def define_pass(name: str, **declared: Any) -> Callable[[Callable[..., Any]], Pass]:
    """A decorator that makes a `Pass` of a function. The keywords are the fields of `Pass`."""
    return lambda rewrite: Pass(name, rewrite, **declared)
