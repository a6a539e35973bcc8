"""Chooses the loops to unroll within a limit on code size, and unrolls them."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import NamedTuple

import attrs

from jitir.analysis.outline import Block, Outline, Place
from jitir.analysis.scoped import ScopedMutator
from jitir.ir.expr import Binary, Imm, Space, cast
from jitir.ir.kernel import Kernel
from jitir.ir.ops import COMPARES, DIVISIONS
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, For, Seq, Stmt
from jitir.ir.walk import clone
from jitir.passes.base import Context
from jitir.values.intervals import point
from jitir.values.ranges import trip_count

NO_GROWTH = "no room within the limit on growth"
_PINNED = 1e9
_MAX_FACTOR = 16  # Beyond this, partial unrolling saves next to nothing.
_LEAST_SIZE = 1 / 16  # A statement that leaves no code is still copied once for each trip.


@attrs.define(eq=False)
class _Loop:
    place: Place
    name: str
    trips: int
    control: int = 0  # Instructions on each trip.
    own_size: float = 0  # Of one trip, without the loops inside it.
    statements: int = 0  # Those that `own_size` covers.
    inner: list[_Loop] = attrs.Factory(list)
    tests: int = 0  # Compares and divisions that change with the counter.
    holds_slm: bool = False  # Each copy of such an alloc would take shared memory of its own.
    factor: int = 1  # Trips in each trip of the new loop. All of them means that no loop is left.

    def copies(self, factor: int) -> int:
        return factor + self.trips % factor

    def body_size(self) -> float:
        return max(self.own_size + sum(loop.size() for loop in self.inner), _LEAST_SIZE * max(self.statements, 1))

    def size(self) -> float:
        return self.body_size() * self.copies(self.factor) + (self.factor < self.trips)

    def cost(self, factor: int) -> float:
        """Its control, and the tests that could be folded or hoisted if the counter were constant."""
        runs = self.place.block.runs
        if factor == self.trips:
            return min(runs, 1) * self.tests * self.trips * 0.75
        return runs * (1 + self.control * (self.trips // factor) + self.tests * self.trips)


class _Step(NamedTuple):
    worth: float  # Instructions saved per statement added.
    loop: _Loop
    factor: int
    added: float


def constant_trips(loop: For) -> int:
    """0 unless its bounds are literals, far enough from the ends of its type."""
    numbers, type_ = [operand.bits for operand in loop.exprs if isinstance(operand, Imm)], loop.var.type
    if len(numbers) < 3 or numbers[2] <= 0 or min(numbers) < type_.lo or sum(map(abs, numbers)) > type_.hi:
        return 0
    return trip_count(point(numbers[1] - numbers[0]), point(numbers[2])).lo


class Unroller:
    """`size_of` estimates how many statements of the output a statement becomes."""

    def __init__(self, outline: Outline, size_of: Callable[[Stmt], float], context: Context) -> None:
        self.outline, self._size_of, self._context = outline, size_of, context
        self._loops: dict[Place, _Loop] = {}
        self._top = _Loop(outline.places[0], "", 1) if outline.places else None
        if self._top and any(isinstance(place.stmt, For) for place in outline.places):
            self._gather(outline.root, self._top)
        if self._loops:
            self._count_tests()

    def _gather(self, block: Block, owner: _Loop) -> None:
        for place in block.places:
            stmt, inner = place.stmt, owner
            if isinstance(stmt, For) and (trips := constant_trips(stmt)) > 1:
                inner = self._loops[place] = _Loop(place, stmt.var.name, trips, self.outline.costs.prices.loop_control)
                owner.inner.append(inner)
            else:
                owner.own_size += self._size_of(stmt)
                owner.statements += 1
            for nested in place.blocks:
                self._gather(nested, inner)
            owner.holds_slm |= inner.holds_slm or (isinstance(stmt, Alloc) and stmt.buffer.space is Space.SLM)

    def _count_tests(self) -> None:
        loops = {place.at: loop for place, loop in self._loops.items()}
        inside = (p for loop in self._top_loops() for p in self.outline.places[loop.place.at : loop.place.end + 1])
        for node in postorder([expr for place in inside for expr in place.exprs if expr.depth > 1]):
            is_test = isinstance(node, Binary) and (node.op in COMPARES or node.op in DIVISIONS)
            if is_test and (loop := loops.get(self.outline.loops.of(node))):
                loop.tests += 1

    def _top_loops(self) -> list[_Loop]:
        return self._top.inner if self._top else []

    def size(self) -> float:
        return self._top.size() if self._top else 0

    def saves(self) -> float:
        return sum(loop.cost(1) - loop.cost(loop.factor) for loop in self._loops.values())

    def choose(self, allowance: float) -> bool:
        """Repeatedly take the step that saves the most per statement added. Returns whether any loop unrolls."""
        for loop in self._loops.values():
            loop.factor = 1
        spare = allowance - self.size()
        nests = self._top_loops()
        queue: list[tuple[float, int, _Step]] = []  # The best step of each outermost loop.

        def offer(number: int) -> None:
            if best := max(self._steps(nests[number], 1, spare), key=lambda step: step.worth, default=None):
                heapq.heappush(queue, (-best.worth, number, best))

        for number in range(len(nests)):
            offer(number)
        while queue:
            _, number, step = heapq.heappop(queue)
            if step.added <= spare:
                step.loop.factor, spare = step.factor, spare - step.added
            offer(number)
        return any(loop.factor > 1 for loop in self._loops.values())

    def _steps(self, loop: _Loop, copies: int, spare: float) -> list[_Step]:
        steps, body = [], loop.body_size()
        for factor in {*range(2, min(loop.trips // 2, _MAX_FACTOR) + 1), loop.trips}:
            added = copies * (body * (loop.copies(factor) - loop.copies(loop.factor)) - (factor == loop.trips))
            saves = loop.cost(loop.factor) - loop.cost(factor)
            if saves > 0 and added <= spare and not self._refusal(loop):
                urgency = _PINNED if loop.name in self._context.pins else 1
                steps.append(_Step(urgency * saves / max(added, 0.01), loop, factor, added))
        for inner in loop.inner:
            steps += self._steps(inner, copies * loop.copies(loop.factor), spare)
        return steps

    def _refusal(self, loop: _Loop) -> str | None:
        if loop.name in self._context.forbids:
            return "forbidden"
        return "its copies would take more SLM" if loop.holds_slm else None

    def explain(self, context: Context, lacking: str = NO_GROWTH) -> None:
        for loop in self._loops.values():
            how = "fully" if loop.factor == loop.trips else f"by {loop.factor}"
            saves = loop.cost(1) - loop.cost(loop.factor if loop.factor > 1 else loop.trips)
            reason = how if loop.factor > 1 else self._refusal(loop) or lacking
            context.remark("unroll", loop.name, loop.factor > 1, saves=saves, reason=reason, loc=loop.place.stmt.loc)
            if loop.factor > 1:
                context.grant(loop.name)

    def unrolled(self) -> Kernel:
        return _Repeater(self.outline, {place: loop for place, loop in self._loops.items() if loop.factor > 1}).run()


class _Repeater(ScopedMutator):
    shares_answers = True

    def __init__(self, outline: Outline, loops: dict[Place, _Loop]) -> None:
        super().__init__(outline)
        self._loops = loops

    def visits(self, place: Place) -> bool:
        return place in self._loops

    def visit_for(self, loop: For) -> Stmt:
        chosen = self._loops[self.place]
        return Seq(repeated(self.generic_visit(loop), chosen.trips, chosen.factor))


def repeated(loop: For, trips: int, factor: int) -> list[Stmt]:
    """The trips that do not fill a round of `factor` follow the loop."""
    counter, type_ = loop.var, loop.var.type
    init, _, step = (operand.bits for operand in loop.exprs)  # type: ignore[attr-defined]
    looped = 0 if factor == trips else trips - trips % factor
    stmts: list[Stmt] = []
    if looped:
        body = [clone(loop.body, {counter: cast(type_, counter + k * step)}) for k in range(1, factor)]
        bound, stride = Imm(init + looped * step, type_), Imm(step * factor, type_)
        stmts.append(attrs.evolve(loop, bound=bound, step=stride, body=[loop.body, *body]))
    return stmts + [clone(loop.body, {counter: Imm(init + k * step, type_)}) for k in range(looped, trips)]
