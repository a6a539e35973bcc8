"""A mutator that knows where it is, and can add statements to the blocks around it."""

from __future__ import annotations

import operator
from collections import defaultdict
from contextlib import nullcontext
from itertools import chain

from jitir.analysis.outline import Block, Outline, Place
from jitir.ir.expr import LOADS, Expr, Var
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import If, Let, Seq, Stmt
from jitir.ir.visitor import Mutator, Stack

_SHALLOW_NEST = 16  # Blocks.


class ScopedMutator(Mutator):
    """Rewrites the kernel of an outline: call `run`. In a `visit_` method, `place` is the current statement."""

    place: Place

    def __init__(self, source: Kernel | Outline) -> None:
        self.outline = source if isinstance(source, Outline) else Outline(source)
        self._before: dict[Place, list[Stmt]] = defaultdict(list)
        self._appended: dict[Block, list[Stmt]] = defaultdict(list)
        self._bound: dict[tuple[Expr, Block], Var] = {}
        self._entered = 0  # The blocks of the current statement that have been visited.

    def run(self) -> Kernel:
        with Stack.deep_enough(self.outline.depth) if self.outline.depth > _SHALLOW_NEST else nullcontext():
            return self.outline.kernel.with_body(self.rewrite_block(self.outline.root))

    @property
    def loops(self) -> list[Place]:
        """The loops around the current statement, from the outermost in."""
        return self.place.loops

    @property
    def guards(self) -> list[Expr]:
        """The conditions that held on the way to the current statement."""
        arms = [(block, block.owner) for block in self.place.block.path if block.owner]
        return [o.exprs[0] if block is o.blocks[0] else ~o.exprs[0] for block, o in arms if isinstance(o.stmt, If)]

    def visits(self, place: Place) -> bool:
        """Override it to save time: a statement for which it is false stays, though its blocks are entered."""
        return True

    def insert_before(self, place: Place, *stmts: Stmt) -> None:
        """The place may be any whose block has not been left yet."""
        self._before[place] += stmts

    def append(self, block: Block, *stmts: Stmt) -> None:
        self._appended[block] += stmts

    def bind(self, value: Expr, name: str, block: Block | None = None) -> Var:
        """A variable with this value, whose let is in a block around the current statement, by default its own.

        Equal values share one let in a block, unless they read memory.
        """
        block = block or self.place.block
        if (value, block) not in self._bound or value.summary & LOADS:
            let, place = Let(Var(name, value.type), value, **self.place.stmt.origin), self.place.within(block)
            self.insert_before(place, let)
            self.outline.ranges.define(let)
            self.outline.data.define(let.var, value)
            self.outline.definitions.define(let.var, place.at - 1)
            self._bound[value, block] = let.var
        return self._bound[value, block]

    def rewrite_block(self, block: Block) -> Seq:
        outer = getattr(self, "place", None), self._entered
        results, visits = [*block.body.stmts], self.visits
        for at, place in enumerate(block.places):
            if visits(place):
                self.place, self._entered = place, 0
                results[at] = self.mutate(place.stmt)
            elif place.blocks:
                results[at] = place.stmt.with_blocks([self.rewrite_block(inner) for inner in place.blocks])
        if outer[0] is not None:
            self.place, self._entered = outer[0], outer[1]
        if not self._before.keys().isdisjoint(block.places):
            before = self._before
            results = [stmt for place, new in zip(block.places, results) for stmt in (*before.get(place, ()), new)]
        results += self._appended.get(block, ())
        is_same = len(results) == len(block.places) and all(map(operator.is_, results, block.body.stmts))
        return block.body if is_same else Seq(results)

    def visit_seq(self, body: Seq) -> Stmt:
        blocks, self._entered = self.place.blocks, self._entered + 1
        for block in chain(blocks[self._entered - 1 : self._entered], blocks):  # Two arms may be one object.
            if block.body is body:
                return self.rewrite_block(block)
        raise TypeError("a ScopedMutator visits only the blocks of its own kernel: mutate a body before you change it")
