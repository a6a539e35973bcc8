"""A kernel as the planner sees it: statements with the canonical values that they demand."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from jitir.algebra.polynomials import Sum
from jitir.ir.expr import Var
from jitir.ir.stmt import Send, Stmt
from jitir.ir.types import Type


class Field(NamedTuple):
    offset: int
    type: Type


class Header(NamedTuple):
    """What a send must find in its header."""

    fields: tuple[Field, ...]
    values: tuple[Sum, ...]
    origin: str  # The name of the buffer in which the input built it.

    @property
    def size(self) -> int:
        return self.fields[-1].offset + self.fields[-1].type.size


@attrs.define(eq=False)
class Loop:
    counter: Var
    init: Sum
    step: int | None  # If it is constant.
    last: Sum | None  # The counter on the last trip, if the number of trips is constant.


@attrs.define(eq=False)
class Nest:
    """The body of the kernel or of a loop, or one arm of a branch. It covers statements `start` to `end`."""

    parent: Nest | None
    runs: float
    start: int
    end: int
    loop: Loop | None = None
    is_only_arm: bool = False  # The other arms of its branch are empty.
    level: int = attrs.field(init=False)  # The loops around it, its own included.
    path: tuple[Nest, ...] = attrs.field(init=False, repr=False)  # From the kernel's body down to itself.

    def __attrs_post_init__(self) -> None:
        self.level = (self.parent.level if self.parent else 0) + (self.loop is not None)
        self.path = (*(self.parent.path if self.parent else ()), self)

    def runs_at(self, level: int) -> float:
        """How often a value of that level is computed for this nest, if it is hoisted as far as pays."""
        return min((nest.runs for nest in self.path if nest.level >= level), default=self.runs)


@attrs.define(eq=False)
class Step:
    stmt: Stmt
    at: int
    nest: Nest
    values: list[Any]  # One for each of `stmt.exprs`: a sum, a mask, or an expression that keeps its form.
    bodies: tuple[list[Step], ...] = ()
    nests: tuple[Nest, ...] = ()  # One for each body, unless this is a group.
    header: Header | None = None  # For a send whose header the planner builds.
    seen_through: bool = False  # For a let whose value stands in for its variable.

    @property
    def send(self) -> Send:
        assert isinstance(self.stmt, Send)
        return self.stmt


def all_steps(steps: list[Step]) -> Iterator[Step]:
    pending = steps[::-1]
    while pending:
        step = pending.pop()
        yield step
        for body in reversed(step.bodies):
            pending += reversed(body)
