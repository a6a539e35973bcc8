"""A kernel's statements in order, each with its block and how often it runs."""

from __future__ import annotations

from functools import cached_property

import attrs

from jitir.analysis.cost import CostModel
from jitir.analysis.data import DataFlow
from jitir.analysis.ranges import Ranges
from jitir.ir.expr import GRID_VARS, Expr
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import STMT_CLASSES, For, If, Let, Seq, Stmt, unknown_node

_LONG_LOOP = 32  # The most trips credited to a loop that might also be short.
_MOST_RUNS = 1e200  # Deep nests of long loops would outgrow a float.


@attrs.define(eq=False)
class Block:
    owner: Place | None  # The loop, branch or group that it belongs to.
    depth: int
    runs: float  # Expected times that one thread runs it.
    certain: bool  # It runs at least once whenever its owner is reached.
    places: list[Place] = attrs.field(factory=list, repr=False)


@attrs.define(eq=False)
class Place:
    """One statement. Statements are numbered in program order, and it covers `at` to `end`."""

    stmt: Stmt
    exprs: tuple[Expr, ...]
    block: Block
    at: int
    end: int
    blocks: tuple[Block, ...] = ()

    def within(self, block: Block) -> Place:
        """The statement of an enclosing block that is, or contains, this one."""
        place = self
        while place.block is not block:
            assert place.block.owner is not None
            place = place.block.owner
        return place


class Outline:
    """If the kernel is a rewrite of that of `source`, the prices and the inputs' ranges from there are used again."""

    def __init__(self, kernel: Kernel, source: Outline | None = None) -> None:
        self.kernel = kernel
        self._source_costs = source and source.costs
        is_like = source is not None and _inputs(source.kernel) == _inputs(kernel)
        self.ranges: Ranges = source.ranges.of_inputs_alone() if source and is_like else Ranges(kernel)
        self.places: list[Place] = []
        self.root = self._block(kernel.body, Block(None, 0, 1.0, True))

    @cached_property
    def data(self) -> DataFlow:
        return DataFlow([(place.stmt, place.exprs) for place in self.places])

    @cached_property
    def costs(self) -> CostModel:
        known = self._source_costs
        suits = known and known.target == self.kernel.target and known.data.agrees_with(self.data)
        return known if known and suits else CostModel(self.kernel.target, self.data)

    def _block(self, body: Seq, block: Block) -> Block:
        places = self.places
        for stmt in body.stmts:
            at = len(places)
            place = Place(stmt, stmt.exprs, block, at, at)
            places.append(place)
            block.places.append(place)
            if stmt.__class__ is Let:
                self.ranges.define(stmt)
            elif stmt.__class__ not in STMT_CLASSES:
                raise unknown_node(type(stmt), stmt.loc)
            elif bodies := stmt.blocks:
                place.blocks = tuple(
                    self._block(inner, Block(place, block.depth + 1, min(block.runs * share, _MOST_RUNS), certain))
                    for inner, (share, certain) in zip(bodies, self._shares(stmt))
                )
                place.end = len(places) - 1
        return block

    def _shares(self, stmt: Stmt) -> list[tuple[float, bool]]:
        """For each block of a statement: its expected runs per visit, and whether it always runs."""
        if isinstance(stmt, For):
            self.ranges.define(stmt)
            fewest, most, _ = self.ranges.trips(stmt)
            usual = 1 if _strides_the_grid(stmt) else _LONG_LOOP
            return [(min((fewest + most) / 2, max(fewest, usual), 1e9), fewest > 0)]
        if isinstance(stmt, If):
            lo, hi, _ = self.ranges.of(stmt.cond)
            return [((lo + hi) / 2, lo == 1), (1 - (lo + hi) / 2, hi == 0)]
        count = len(stmt.blocks)
        return [(1 / count, count == 1)] * count


def _inputs(kernel: Kernel) -> tuple[object, ...]:
    return kernel.params, kernel.threads, kernel.grid


def _strides_the_grid(loop: For) -> bool:
    """Such a loop is usually launched with a group for each of its trips."""
    return any(GRID_VARS[node][0] == "group_count" for node in postorder([loop.step]) if node in GRID_VARS)


def common_block(first: Place, last: Place) -> Block:
    """The innermost block that contains both statements."""
    a, b = first.block, last.block
    while a is not b:
        if a.depth < b.depth:
            a, b = b, a
        assert a.owner is not None
        a = a.owner.block
    return a
