"""What the passes that a user directs have in common: finding the loop, refusing, and keeping the budget."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any

from jitir.analysis.dependences import SAME, Dependence, Dependences
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline, Place
from jitir.analysis.scoped import ScopedMutator
from jitir.analysis.tiling import is_parallel_group
from jitir.errors import JitirError, Location, UsageError
from jitir.ir.expr import Var
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import For, Seq, Stmt
from jitir.passes.base import Context, Pass, legal
from jitir.passes.declining import Declined, require_nesting
from jitir.values.intervals import Range

LoopName = str | Var
_MOST_TRIES = 8  # Loops that are tried when none is named.


class TransformError(JitirError):
    """A loop cannot be transformed as asked. `dependence` is the one that forbids it, if that is the cause."""

    def __init__(self, cause: str, loc: Location | None = None, dependence: Dependence | None = None) -> None:
        super().__init__(cause, loc)
        self.dependence = dependence


class Conflict(Declined):
    def __init__(self, dependence: Dependence) -> None:
        advice = "\nIf they never are, declare one of them restrict." * (len(set(dependence.buffers)) > 1)
        super().__init__(f"it would swap two statements: {dependence}{advice}")
        self.dependence = dependence


class Request:
    """One loop of a kernel. A transformation returns the statements to put in its place."""

    def __init__(self, outline: Outline, place: Place) -> None:
        assert isinstance(place.stmt, For)
        self.outline, self.place, self.loop = outline, place, place.stmt
        self.others: dict[Place, Sequence[Stmt]] = {}  # What other statements become.
        self.stays_parallel = False  # If it had independent trips, so has the one loop that it becomes.

    @cached_property
    def dependences(self) -> Dependences:
        return Dependences(self.outline)

    def forbid(
        self, sources: Sequence[Place], sinks: Sequence[Place], *distances: Range, only: str | None = None
    ) -> None:
        """Refuse if there is such a dependence. The distances start at this loop."""
        if found := self.dependences.find(sources, sinks, [*[SAME] * self.place.block.level, *distances], only):
            raise Conflict(found)

    def result(self, stmts: Sequence[Stmt]) -> Kernel:
        return Replacer(self.outline, self.others | {self.place: stmts}, self.stays_parallel).run()


class Replacer(ScopedMutator):
    """`parallel` is a promise about one loop, so a group with that label goes when its loop is replaced."""

    def __init__(self, outline: Outline, changes: Mapping[Place, Sequence[Stmt]], stays_parallel: bool = False) -> None:
        super().__init__(outline)
        self._changes = changes
        owners = [] if stays_parallel else [place.block.owner for place in changes]
        self._dissolved = {owner for owner in owners if owner and is_parallel_group(owner.stmt)}

    def visits(self, place: Place) -> bool:
        return place in self._changes or place in self._dissolved

    def mutate(self, node: Any) -> Any:
        place = self.place
        return Seq(self._changes[place]) if place in self._changes else self.rewrite_block(place.blocks[0])


def loops_of(outline: Outline) -> list[Place]:
    return [place for place in outline.places if isinstance(place.stmt, For)]


def loops_named(outline: Outline, name: LoopName) -> list[Place]:
    """`i` is every loop whose counter has that name, and `i:2` the second of them."""
    loops = {place: place.stmt.var for place in outline.places if isinstance(place.stmt, For)}
    stem, colon, number = name.partition(":") if isinstance(name, str) else (None, "", "")
    found = [place for place, var in loops.items() if var is name or var.name == stem]
    found = [place for at, place in enumerate(found, 1) if not colon or str(at) == number]
    if not found:
        choices = ", ".join(dict.fromkeys(var.name for var in loops.values())) or "none"
        raise UsageError(f"{outline.kernel.name} has no for loop {name!r}; its counters are: {choices}")
    return found


def within_limits(before: Measured, result: Measured) -> Measured:
    """The result in forms that its target compiles. It declines one that nests too deep or breaks the budget."""
    require_nesting(result.outline)
    if (result := legal(result)).excess(before.limit):
        raise Declined(f"it needs {result.peak} B of registers, and the limit is {before.limit} B")
    return result


def require_count(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise UsageError(f"{name} must be a whole number from {least} to {most}, got {value!r}")


def directed(
    name: str, equivalence: str = "events", takes_every: bool = True, **options: Callable[[str], Any]
) -> Callable[[Callable[..., Sequence[Stmt]]], Pass]:
    """Makes a pass of `transform(request, **options)`, which raises `Declined` to refuse.

    For a loop that the option `loop` names, a refusal is a `TransformError`. Without that option the pass takes the
    first loop that it can, and leaves a remark for the others. Unless it `takes_every` loop of a name, it takes the
    first.
    """

    def define(transform: Callable[..., Sequence[Stmt]]) -> Pass:
        def attempt(before: Measured, place: Place, context: Context, given: dict[str, Any]) -> Kernel:
            request = Request(before.outline, place)
            action, counter, loc = name.partition("-")[0], request.loop.var.name, place.stmt.loc
            try:
                stmts = transform(request, **given)
                is_same = len(stmts) == 1 and stmts[0] is place.stmt
                result = before if is_same else within_limits(before, Measured(request.result(stmts)))
            except Declined as why:
                context.remark(action, counter, False, reason=str(why), loc=loc)
                cause = why.dependence if isinstance(why, Conflict) else None
                raise TransformError(f"cannot {action} the loop {counter}: {why}", loc, cause) from None
            context.remark(action, counter, loc=loc)
            return context.accept(result, context.draft())

        @wraps(transform)
        def rewrite(kernel: Kernel, context: Context, loop: LoopName | None = None, **given: Any) -> Kernel:
            before = context.measure(kernel)
            if loop is not None:
                named = loops_named(before.outline, loop)[: None if takes_every else 1]
                # From the last one back, so that the loops before each keep their numbers.
                for number in reversed([loops_of(before.outline).index(place) for place in named]):
                    before = context.measure(kernel)
                    kernel = attempt(before, loops_of(before.outline)[number], context, given)
                return kernel
            for place in loops_of(before.outline)[:_MOST_TRIES]:
                try:
                    return attempt(before, place, context, given)
                except TransformError:
                    continue
            return kernel

        return Pass(name, rewrite, keeps_cost=False, options={"loop": str, **options}, equivalence=equivalence)

    return define
