"""A kernel's statements in order, each with its block and how often it runs."""

from __future__ import annotations

from functools import cached_property

import attrs

from jitir.algebra.canonical import Algebra
from jitir.analysis.ranges import Ranges
from jitir.ir.expr import GRID_VARS, LOADS, Expr, Symbol
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import STMT_CLASSES, For, If, Let, Loop, Seq, Stmt, StmtGroup, While, unknown_node
from jitir.ir.types import ptr
from jitir.machine.costs import CostModel
from jitir.text.names import FreshNames
from jitir.values.data import DataFlow
from jitir.values.levels import Levels

_LONG_LOOP = 32  # The most trips credited to a loop that might also be short.
_MOST_RUNS = 1e200  # Deep nests of long loops would outgrow a float.
_NEVER = 1e-6


class Block:
    """The body of the kernel, of a loop or of a group, or one arm of a branch."""

    __slots__ = ("body", "certain", "depth", "is_loop", "level", "owner", "path", "places", "runs", "weight")

    def __init__(self, body: Seq, owner: Place | None, share: float, certain: bool) -> None:
        outer = owner.block if owner else None
        self.body, self.owner = body, owner
        self.places: list[Place] = []
        self.certain = certain  # It runs at least once whenever its owner is reached.
        self.is_loop = owner is not None and isinstance(owner.stmt, Loop)
        self.depth: int = outer.depth + 1 if outer else 0
        self.level: int = outer.level + self.is_loop if outer else 0  # The loops around its statements.
        self.runs: float = min(outer.runs * share, _MOST_RUNS) if outer else share  # Expected, for one thread.
        self.weight = self.runs or _NEVER  # Like `runs`, but code that ranges rule out still counts a little.
        is_group = owner is not None and isinstance(owner.stmt, StmtGroup)
        # The kernel's body, and the loops and arms from there down to this block. Groups do not count.
        self.path: tuple[Block, ...] = (outer.path if outer else ()) + (() if is_group else (self,))

    def runs_at(self, level: int) -> float:
        """How often a value of that loop level is computed for this block, if it is hoisted as far as pays."""
        return min((block.weight for block in self.path if block.level >= level), default=self.weight)


@attrs.define(eq=False)
class Place:
    """One statement. Statements are numbered in program order, and it covers `at` to `end`."""

    stmt: Stmt
    exprs: tuple[Expr, ...]
    block: Block
    at: int
    end: int
    blocks: tuple[Block, ...] = ()

    @property
    def loops(self) -> list[Place]:
        """The loops around it, from the outermost in."""
        return [block.owner for block in self.block.path if block.is_loop and block.owner]

    def within(self, block: Block) -> Place:
        """The statement of an enclosing block that is, or contains, this one."""
        place = self
        while place.block is not block:
            assert place.block.owner is not None
            place = place.block.owner
        return place


class Outline:
    """A kernel's numbered statements, and its analyses. Each is worked out when it is first asked for.

    If the kernel is a rewrite of that of `source`, the prices and the inputs' ranges from there are used again.
    """

    def __init__(self, kernel: Kernel, source: Outline | None = None) -> None:
        self.kernel = kernel
        self._source_costs = source and source.costs
        is_like = source is not None and _inputs(source.kernel) == _inputs(kernel)
        self.ranges: Ranges = source.ranges.of_inputs_alone() if source and is_like else Ranges(kernel)
        self.places: list[Place] = []
        self.depth = 0  # Of its deepest block.
        self.root = self._block(Block(kernel.body, None, 1.0, True))

    def rewritten(self, kernel: Kernel) -> Outline:
        """The outline of a rewrite that defines no new symbol which holds data. It shares what is known of data."""
        if kernel is self.kernel:
            return self
        outline = Outline(kernel, self)
        outline.data, outline.costs = self.data, self.costs
        return outline

    @cached_property
    def data(self) -> DataFlow:
        return DataFlow([(place.stmt, place.exprs) for place in self.places])

    @cached_property
    def costs(self) -> CostModel:
        known = self._source_costs
        suits = known and known.target == self.kernel.target and known.data.agrees_with(self.data)
        return known if known and suits else CostModel(self.kernel.target, self.data)

    @cached_property
    def definitions(self) -> Levels:
        """For an expression, the number of the last statement that defines a symbol in it, or -1."""
        found = Levels(-1, loads=None)
        for place in self.places:
            if (symbol := place.stmt.binds) is not None:
                found.define(symbol, place.at)
        return found

    @cached_property
    def loops(self) -> Levels:
        """For an expression, the number of the innermost loop whose counter it depends on, through lets too.

        It is -1 if there is none. A load counts only by its offset.
        """
        found = Levels(-1, loads=None)
        for place in self.places:
            if isinstance(stmt := place.stmt, For | Let):
                found.define(stmt.var, place.at if isinstance(stmt, For) else found.of(stmt.value))
        return found

    def nodes(self) -> list[Expr]:
        """Each distinct expression of the kernel, operands first."""
        return postorder(expr for place in self.places for expr in place.exprs)

    def fresh_names(self) -> FreshNames:
        """A new source of names that no symbol here has."""
        symbols = [*GRID_VARS, *(param.symbol for param in self.kernel.params), *(p.stmt.binds for p in self.places)]
        return FreshNames([symbol.name for symbol in symbols if isinstance(symbol, Symbol)])

    def algebra(self, **style: bool) -> Algebra:
        """A new `Algebra` that knows the loop level of each symbol here."""
        algebra = Algebra(self.ranges, self.costs, **style)
        for place in self.places:
            if (symbol := place.stmt.binds) is not None:
                is_counter = bool(place.blocks)
                algebra.polys.define(symbol, place.block.level + is_counter, anchored=not is_counter)
        return algebra

    def cost(self, place: Place) -> float:
        """The instructions of one statement over a thread's whole run, without those inside it."""
        once, each_trip = self.costs.statement(place.stmt, place.exprs)
        return once * place.block.runs + (each_trip and each_trip * place.blocks[0].runs)

    def can_bind(self, value: Expr) -> bool:
        """Whether a let may stand for the value. Loads, pointers and tensor data stay where they are."""
        if value.summary & LOADS or value.type is ptr or self.data.is_pinned(value):
            return False
        return not (value.type.is_bool and self.kernel.target.onednn)

    def possible_blocks(self, value: Expr, first: Place, last: Place | None = None) -> list[Block]:
        """The blocks, from the inside out, in which a let of the value would reach its uses from `first` to `last`.

        A value that may fail goes only where it would have been evaluated anyway.
        """
        block = common_block(first, last) if last else first.block
        may_fail, defined_at, inner = self.ranges.may_fail(value), self.definitions.of(value), first.block
        while may_fail and inner is not block:
            if not inner.certain or inner.owner is None:
                return []
            inner = inner.owner.block
        blocks = [block]
        while block.owner and block.owner.at > defined_at and (block.certain or not may_fail):
            block = block.owner.block
            blocks.append(block)
        return blocks

    def _block(self, block: Block) -> Block:
        places, self.depth = self.places, max(self.depth, block.depth)
        for stmt in block.body.stmts:
            at = len(places)
            place = Place(stmt, stmt.exprs, block, at, at)
            places.append(place)
            block.places.append(place)
            if stmt.__class__ is Let:
                self.ranges.define(stmt)
            elif stmt.__class__ not in STMT_CLASSES:
                raise unknown_node(type(stmt), stmt.loc)
            elif bodies := stmt.blocks:
                shares = self._shares(stmt)
                place.blocks = tuple([self._block(Block(body, place, *share)) for body, share in zip(bodies, shares)])
                place.end = len(places) - 1
        return block

    def _shares(self, stmt: Stmt) -> list[tuple[float, bool]]:
        """For each block of a statement: its expected runs per visit, and whether it always runs."""
        if isinstance(stmt, For):
            self.ranges.define(stmt)
            fewest, most, _ = self.ranges.trips(stmt)
            usual = 1 if _strides_the_grid(stmt) else _LONG_LOOP
            return [(min((fewest + most) / 2, max(fewest, usual), 1e9), fewest > 0)]
        if isinstance(stmt, While):
            return [(_LONG_LOOP / 2, False)]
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
