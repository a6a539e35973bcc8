"""Applies rules where they pay. It simplifies a rule's result before it judges it, so a rule may take a step back.

    min(min(x, y) + 2, x)    min-regroups    min(min(x + 2, x), y + 2)    min-decided    min(x, y + 2)

An arm of a select is simplified where its condition holds, and one side of `&&` or `||` where the other lets it
matter. Only rules that shrink are tried within a rule's result, and the work for one expression is limited.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from jitir.algebra.canonical import Algebra, Value
from jitir.algebra.conditions import ALWAYS, Mask
from jitir.algebra.polynomials import Sum
from jitir.ir.expr import Binary, Cast, Expr, Select, Shuffle
from jitir.ir.ops import Op
from jitir.ir.order import postorder
from jitir.ir.types import ptr
from jitir.rules.deciding import Decider
from jitir.rules.matching import Matcher
from jitir.rules.rule import Rule, is_ring, wants_const, wildcards_in
from jitir.rules.terms import TermMatcher
from jitir.values.ranges import rounds_down_everywhere

_MAX_DEPTH, _MAX_WEIGHT = 14, 400  # Of an expression that rules are tried on.
_MAX_NESTING = 3  # Of results within results.
_TRIES = 400  # Results for one expression.
_FORBIDDEN = 1000  # The weight of a division that the target may round another way.


class Best(NamedTuple):
    expr: Expr
    rules: tuple[str, ...] = ()  # Those that led to it.


def _size(node: Expr) -> tuple[int, int]:
    """The operators of a pattern: those other than sums and products, and all. Constants will be folded."""
    if all(map(wants_const, wildcards_in(node))):
        return 0, 0
    others, total = map(sum, zip((0, 0), *map(_size, node.children)))
    return (others + (not is_ring(node)), total + 1) if node.children else (0, 0)


@cache
def _shrinks(rule: Rule) -> bool:
    return _size(rule.result) < _size(rule.pattern)


class Search:
    """Tensor data gets only the `extra` rules."""

    def __init__(self, rules: Sequence[Rule], extra: Sequence[Rule], algebra: Algebra) -> None:
        self.algebra, self.decider = algebra, Decider(algebra)
        self._rules, self._extra, self._data_matcher = rules, extra, Matcher(extra, algebra)
        self._best: dict[tuple[Expr, int, bool], Best] = {}
        self._weights: dict[Expr, float] = {}
        self._rounded: set[Expr] = set()  # They divide what may be negative, which takes extra work on any target.
        self._tries = 0

    @cached_property
    def matcher(self) -> TermMatcher:
        return TermMatcher([*self._extra, *self._rules], self.algebra)

    def may_apply(self, value: Value | Expr) -> bool:
        """A quick test. The normal form is all that a sum of plain variables needs."""
        if self._extra or not isinstance(value, Sum):
            return True
        return any([atom.children for monomial, _ in value.poly.terms for atom in monomial.atoms])

    def simplified(self, root: Expr) -> Best:
        new: dict[Expr, Best] = {}
        pending = [root]
        while pending:  # What is too large to search is only rebuilt, without recursion.
            node = pending[-1]
            if node.depth <= _MAX_DEPTH and self.weight(node) <= _MAX_WEIGHT:
                self._tries = _TRIES
                new[pending.pop()] = self._search(node, 0)
            elif missing := [child for child in node.children if child not in new]:
                pending += missing
            else:
                new[pending.pop()] = _rebuilt(node, [new[child] for child in node.children])
        return new[root]

    def weight(self, root: Expr) -> float:
        """Instructions plus operators, since an operator that is free still stands in the way of other passes."""
        weights = self._weights
        if root not in weights:
            for node in postorder([root], weights):
                weights[node] = min(sum([weights[child] for child in node.children], self._own_weight(node)), 1e9)
        return weights[root]

    def _own_weight(self, node: Any) -> float:
        if not node.children:
            return 0
        own = self.algebra.costs.own(node) + (1 / 8 if isinstance(node, Cast | Shuffle) else 1)
        if not self._rounded.isdisjoint(node.children):
            self._rounded.add(node)
        if node.__class__ is Binary and node.op in (Op.DIV, Op.MOD) and node.type.is_int:
            operands = [self.algebra.ranges.as_type(operand, node.type) for operand in node.children]
            if not rounds_down_everywhere(*operands):
                self._rounded.add(node)
                own += 1 / 2 if self.matcher.rounds_down(node) else _FORBIDDEN
        return own

    def _search(self, node: Expr, nesting: int) -> Best:
        if not node.children or node.is_const:
            return Best(node)
        scope = self.algebra.conditions.scope
        key = node, scope, nesting > 0
        if known := self._best.get((node, scope, False)) or self._best.get(key):
            return known
        self._best[key] = Best(node)  # A result may contain the node that it came from.
        best = self._with_best_operands(node, nesting)
        if best.expr is not node:
            best = self._then(best, nesting)
        elif node.type is not ptr:
            better = next((other for other in self._others(node, nesting) if self._is_better(other.expr, node)), None)
            best = self._then(better, nesting) if better else best
        self._best[key] = best
        return best

    def _then(self, step: Best, nesting: int) -> Best:
        last = self._search(step.expr, nesting)
        return Best(last.expr, step.rules + last.rules)

    def _is_better(self, new: Expr, old: Expr) -> bool:
        gain = self.weight(old) - self.weight(new)
        if not gain and getattr(old, "op", None) in (Op.EQ, Op.NE):  # A bound can be merged with others.
            return getattr(new, "op", None) in (Op.LT, Op.LE, Op.GT, Op.GE)
        return gain > 0 and (new not in self._rounded or old in self._rounded)

    def _others(self, node: Expr, nesting: int) -> Iterator[Best]:
        """Expressions with the same value."""
        algebra, matcher = self.algebra, self._data_matcher
        if not algebra.data.is_data(node):
            value, matcher = algebra.lift(node), self.matcher
            if isinstance(value, Sum):
                if not self.may_apply(value):
                    yield Best(algebra.write(value, node.type))
                    return
                bounds = self.decider.bounds
                if (lowest := bounds.lowest(value)) == bounds.highest(value):
                    value = algebra.polys.constant(lowest)
            normal = algebra.write(value, node.type)
            yield Best(normal)
            if normal is not node and nesting < _MAX_NESTING:
                yield self._search(normal, nesting + 1)
        for instance in matcher.candidates(node) if nesting < _MAX_NESTING else ():
            if nesting and not _shrinks(instance.rule):
                continue
            for found in matcher.matches(instance.pattern, node, {}):
                if self._tries > 0 and self.decider.holds(instance.when, found):
                    self._tries -= 1
                    result = self._search(matcher.built(instance.result, found, node.type.lanes), nesting + 1)
                    yield Best(result.expr, (instance.rule.name, *result.rules))

    def _with_best_operands(self, node: Any, nesting: int) -> Best:
        if node.__class__ is Select:
            cond = self._search(node.cond, nesting)
            arms = [self._where(cond.expr, truth, arm, nesting) for truth, arm in ((True, node.a), (False, node.b))]
            return _rebuilt(node, [cond, *arms])
        if node.__class__ is Binary and node.type.is_bool and (node.op is Op.AND or node.op is Op.OR):
            b = self._where(node.a, node.op is Op.AND, node.b, nesting)
            return _rebuilt(node, [self._where(b.expr, node.op is Op.AND, node.a, nesting), b])
        # A sum is matched as a whole, so its inner nodes need no search of their own.
        in_sum = is_ring(node) and not self.algebra.data.is_data(node)
        in_sum = in_sum and (node.op is not Op.MUL or node.a.is_const or node.b.is_const)
        steps = [self._part_of_sum if in_sum and is_ring(child) else self._search for child in node.children]
        with self.algebra.inside(node):
            return _rebuilt(node, [step(child, nesting) for step, child in zip(steps, node.children)])

    def _part_of_sum(self, node: Expr, nesting: int) -> Best:
        best = self._with_best_operands(node, nesting)
        normal = best.expr if nesting else self.algebra.write(self.algebra.lift(best.expr), node.type)
        return Best(normal, best.rules) if self.weight(normal) < self.weight(best.expr) else best

    def _where(self, cond: Expr, truth: bool, node: Expr, nesting: int) -> Best:
        """The best form of a node that matters only where the condition has that truth.

        It is evaluated elsewhere too, so it must not be able to fail.
        """
        algebra = self.algebra
        mask = algebra.lift(cond) if node.children and cond.type.lanes in (1, node.type.lanes) else None
        if isinstance(mask, Mask) and mask != ALWAYS:
            with algebra.assuming(mask if truth else algebra.conditions.negated(mask), per_lane=True):
                best = self._search(node, nesting)
            if not algebra.ranges.may_fail(best.expr):
                return best
        return self._search(node, nesting)


def _rebuilt(node: Expr, operands: list[Best]) -> Best:
    children = tuple([operand.expr for operand in operands])
    if children == node.children:
        return Best(node)
    return Best(node.with_children(children), tuple(dict.fromkeys(name for each in operands for name in each.rules)))
