"""Shrinks a case for as long as it stays interesting: its passes, then its statements, then their expressions."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import attrs

from jitir.errors import JitirError
from jitir.files import parse_all, to_text
from jitir.ir.expr import Expr, Imm, Var
from jitir.ir.kernel import Kernel, Module
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, Let, Stmt, View
from jitir.ir.target import DEFAULT_TARGET
from jitir.ir.verify import verify
from jitir.ir.walk import free_vars, statements, substitute
from jitir.tools.fuzz import edits
from jitir.tools.fuzz.cases import Case, kernels_of
from jitir.tools.fuzz.judge import Finding, Judge

SECONDS = 30.0
_HASTY_SECONDS = 0.1
_LOST = "\n  This needs two live symbols with one name, which text cannot show, so it does not replay from its file."
_FLAKY = "\n  It did not happen again, so the pass may depend on more than its input."
Test = Callable[[Case], Case | None]  # Gives the case back, perhaps with better inputs, if it is still interesting.


def _weight(case: Case) -> tuple[int, ...]:
    """Every step that is taken makes this smaller, so the search ends."""
    kernels = kernels_of(case.program)
    roots = [expr for kernel in kernels for stmt in statements(kernel) for expr in stmt.exprs]
    nodes = postorder(roots)
    uses = roots + [child for node in nodes for child in node.children]
    extras = sum(len(k.params) + len(k.grid) + (k.target != DEFAULT_TARGET) for k in kernels) + len(case.options)
    fields = sum(len(getattr(stmt, "extra", ())) for kernel in kernels for stmt in statements(kernel))
    variables = sum(isinstance(node, Var) for node in uses)
    constants = sum(abs(node.bits) for node in uses if isinstance(node, Imm))
    return len(case.steps), len(kernels), case.size, len(uses), extras + fields, variables, constants


class Reducer:
    """`best` is always interesting, so it can be taken at any time."""

    def __init__(self, case: Case, test: Test, seconds: float = SECONDS, expressions: bool = True) -> None:
        self.best, self.expressions = case, expressions
        self._test, self._weight, self._deadline = test, _weight(case), time.monotonic() + seconds

    def run(self) -> Case:
        with suppress(TimeoutError):
            earlier = None
            while earlier is not self.best:
                earlier = self.best
                self._shorten_lists()
                for index in range(len(kernels_of(self.best.program))):
                    _KernelReducer(self, index).run()
        return self.best

    def take(self, candidate: Case) -> bool:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        weight = _weight(candidate)
        if weight >= self._weight:
            return False
        try:
            verify(candidate.program)
        except JitirError:
            return False
        if (interesting := self._test(candidate)) is None:
            return False
        self.best, self._weight = interesting, weight
        return True

    def _shorten_lists(self) -> None:
        while any(map(self.take, _with_shorter_lists(self.best))):
            pass


def _with_shorter_lists(case: Case) -> Iterator[Case]:
    steps, (kernels, host) = case.steps, attrs.astuple(case.program, recurse=False)
    for at in reversed(range(len(steps))):
        yield attrs.evolve(case, steps=steps[:at] + steps[at + 1 :])
    if len(steps) > 1 and isinstance(result := Judge().result(steps[0], case.program, case), Module):
        yield attrs.evolve(case, program=result, steps=steps[1:])
    for key in case.options:
        yield attrs.evolve(case, options={other: value for other, value in case.options.items() if other != key})
    yield attrs.evolve(case, program=Module(kernels))
    for at in range(len(kernels)) if len(kernels) > 1 else ():
        yield attrs.evolve(case, program=Module(kernels[:at] + kernels[at + 1 :], host))


class _KernelReducer:
    def __init__(self, owner: Reducer, index: int) -> None:
        self.owner, self.index = owner, index

    @property
    def kernel(self) -> Kernel:
        return kernels_of(self.owner.best.program)[self.index]

    def _stmts(self) -> list[Stmt]:
        return list(statements(self.kernel))

    def _take(self, candidates: Iterator[Kernel]) -> bool:
        """The first one that is interesting. One that cannot be built ends the search."""
        case = self.owner.best
        parts, count = kernels_of(case.program), len(case.program.kernels)
        while True:
            try:
                parts[self.index] = next(candidates)
            except (StopIteration, JitirError):
                return False
            if self.owner.take(attrs.evolve(case, program=Module(parts[:count], *parts[count:]))):
                return True

    def _at_each(self, items: Callable[[], list[Any]], move: Callable[[int, Any], Iterator[Kernel]]) -> None:
        """After a success it stays at its place, where something else now stands."""
        position, current = 0, items()
        while position < len(current):
            if self._take(move(position, current[position])):
                current = items()
            else:
                position += 1

    def run(self) -> None:
        self._delete()
        self._at_each(self._stmts, lambda at, stmt: edits.flattened(self.kernel, at, stmt))
        while self._take(self._plainer_heads()):
            pass
        if self.owner.expressions:
            self._at_each(self._stmts, self._plainer)
            self._at_each(lambda: _nodes(self._stmts(), shared=True), self._everywhere)
            for position in range(len(self._stmts())):
                self._simplify(position)

    def _delete(self) -> None:
        """Runs of statements, from half of the kernel down to one."""
        length = len(self._stmts())
        while length:
            length = (length + 1) // 2 if length > 1 else 0
            start = len(self._stmts())
            while length and start > 0:
                start -= length
                self._take(self._without(range(start, start + length)))

    def _without(self, run: range) -> Iterator[Kernel]:
        kernel = self.kernel
        shorter = edits.without(kernel, lambda at, _: at in run)
        if shorter.body != kernel.body:
            yield edits.without(shorter, lambda _, stmt: isinstance(stmt, Let | Alloc | View) or bool(stmt.blocks))
            if len(run) == 1:
                yield shorter

    def _plainer(self, position: int, stmt: Stmt) -> Iterator[Kernel]:
        return (edits.replaced(self.kernel, position, new) for new in edits.plainer(stmt))

    def _plainer_heads(self) -> Iterator[Kernel]:
        kernel, used = self.kernel, free_vars(self.kernel)
        yield attrs.evolve(kernel, params=[param for param in kernel.params if param.symbol in used])
        yield attrs.evolve(kernel, threads=(1, 1, 1), grid=())
        yield kernel.with_target(DEFAULT_TARGET)

    def _stand_ins(self, node: Expr) -> Iterator[Expr]:
        known = self.owner.best.inputs or {}
        inputs = {var: known.get(var.name, 0) for var in self.kernel.scalars if var.type.is_int and var.type.lanes == 1}
        return edits.simpler(node, {var: value for var, value in inputs.items() if isinstance(value, int)})

    def _everywhere(self, _: int, node: Expr) -> Iterator[Kernel]:
        """A fault in sharing needs the uses of a node to stay alike."""
        return (substitute(self.kernel, {node: new}) for new in self._stand_ins(node))

    def _simplify(self, position: int) -> None:
        def move(_: int, node: Expr) -> Iterator[Kernel]:
            stmt = self._stmts()[position]
            for new in self._stand_ins(node):
                changed = stmt.with_exprs([substitute(expr, {node: new}) for expr in stmt.exprs])
                yield edits.replaced(self.kernel, position, changed)

        self._at_each(lambda: _nodes(self._stmts()[position : position + 1]), move)


def _nodes(stmts: list[Stmt], shared: bool = False) -> list[Expr]:
    """Outer ones first. With `shared`, only those that compute something and that several statements have."""
    nodes = postorder([expr for stmt in stmts for expr in stmt.exprs])[::-1]
    if not shared:
        return nodes
    owners = [set(postorder(stmt.exprs)) for stmt in stmts]
    return [node for node in nodes if not isinstance(node, Imm) and sum(node in owner for owner in owners) > 1]


def shrunk(case: Case, finding: Finding, judge: Judge, seconds: float = SECONDS) -> tuple[Case, Finding]:
    """The smallest case that it finds with the same finding, and that finding as it reads there."""
    # Each test of a hang takes the whole limit, so a short one stands in. Its expressions stay whole, or they
    # would shrink until they only just outlast the short limit.
    hangs = finding.kind == "hang"
    hasty = attrs.evolve(judge, seconds=min(judge.seconds, _HASTY_SECONDS)) if hangs else judge
    case = attrs.evolve(case, inputs=finding.inputs)
    smaller = Reducer(case, _same_finding(finding, hasty), seconds, expressions=not hangs).run()
    for candidate in (smaller, case):
        if (found := judge(candidate)) and found == finding:
            replays = hangs or judge(_as_stored(candidate)) == finding
            return candidate, found if replays else attrs.evolve(found, message=found.message + _LOST)
    return case, attrs.evolve(finding, message=finding.message + _FLAKY)


def _same_finding(finding: Finding, judge: Judge) -> Test:
    def test(case: Case) -> Case | None:
        found = judge(case)
        return attrs.evolve(case, inputs=found.inputs) if found and found == finding else None

    return test


def _as_stored(case: Case) -> Case:
    """Text gives two live symbols different names, so a fault that needs them to have one does not survive it."""
    return attrs.evolve(case, program=parse_all(to_text(case.program)))
