"""Matches a pattern against an expression as it is written, up to commutation, and builds a rule's result."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from jitir.algebra.canonical import Algebra
from jitir.algebra.polynomials import Sum
from jitir.ir.expr import Apply, Binary, Cast, Expr, Imm, Select, Shuffle, Unary, cast
from jitir.ir.intrinsics import function_named
from jitir.ir.make import broadcast
from jitir.ir.ops import COMMUTATIVE, Op
from jitir.ir.order import postorder
from jitir.ir.types import Type
from jitir.machine.costs import constant_lanes
from jitir.rules.rule import Instance, Rule, wants_const

Bindings = dict[Expr, Expr | Sum]  # What each wildcard matched. A sum wraps to the wildcard's type.

_MIRRORED = {Op.GT: Op.LT, Op.GE: Op.LE}


def head(node: Any) -> Hashable:
    """The operator. `a > b` counts as `b < a`."""
    if node.__class__ is Apply:
        is_scalar = all(each.type.lanes == 1 for each in (node, *node.args))
        return node.name, node.options, len(node.args), is_scalar or function_named(node.name).per_lane
    op = getattr(node, "op", node.__class__)
    return _MIRRORED.get(op, op)


def _converted(operand: Expr, to: Type) -> Expr:
    """A scalar if all lanes are equal, with the conversion that its operator implies."""
    while isinstance(operand, Shuffle) and operand.is_broadcast and operand.a.type is operand.type.elem:
        operand = operand.a
    if operand.children and (lanes := constant_lanes(operand)) and len(set(lanes)) == 1:
        operand = Imm.from_bits(lanes[0], operand.type.elem)
    if isinstance(operand, Imm) and operand.type.is_int and (to.is_int or abs(operand.bits) < 1 << 24):
        return Imm(float(operand.bits) if to.is_float else to.wrap(operand.bits), to.elem)
    return cast(to.x(operand.type.lanes), operand)


def operands_of(node: Expr) -> list[Expr]:
    if isinstance(node, Binary):
        return [_converted(child, node.operand_type) for child in node.children][:: -1 if node.op in _MIRRORED else 1]
    converts = isinstance(node, Unary | Select)
    return [_converted(c, node.type if converts and not c.type.is_bool else c.type) for c in node.children]


def in_lanes(node: Expr, operands: Sequence[Expr]) -> Expr:
    """A node of a rule over these operands, which may be vectors."""
    lanes = max([operand.type.lanes for operand in operands], default=1)
    if isinstance(node, Cast):
        return cast(node.type.x(lanes), operands[0])
    return node.with_children([each if each.type.is_bool else broadcast(each, lanes) for each in operands])


def as_sum(algebra: Algebra, bound: Expr | Sum) -> Sum:
    """Tensor data counts as an atom."""
    value = algebra.lift(bound) if isinstance(bound, Expr) else bound
    return algebra.polys.atom(bound) if isinstance(value, Expr) and isinstance(bound, Expr) else value


class Matcher:
    """Holds rules, indexed by the operator at the root of their patterns."""

    def __init__(self, rules: Iterable[Rule], algebra: Algebra) -> None:
        self.algebra = algebra
        self._rules: dict[Hashable, list[Rule]] = {}
        self._instances: dict[tuple[Hashable, str], list[Instance]] = {}
        self._operands: dict[Expr, list[Expr]] = {}
        for rule in rules:
            self._rules.setdefault(self.key(rule.pattern), []).append(rule)

    def key(self, node: Expr) -> Hashable:
        return head(node)

    def candidates(self, node: Expr) -> list[Instance]:
        """The rules for this operator and type, in their order."""
        key = operator, base = self.key(node), node.type.base
        if key not in self._instances:
            instances = (each for rule in self._rules.get(operator, ()) for each in rule.instances)
            self._instances[key] = [each for each in instances if each.pattern.type.base == base]
        return self._instances[key]

    def operands(self, node: Expr) -> list[Expr]:
        if node not in self._operands:
            self._operands[node] = operands_of(node)
        return self._operands[node]

    def matches(self, pattern: Expr, node: Any, found: Bindings) -> Iterator[Bindings]:
        """Each way to extend the bindings so that the pattern is the node."""
        if node.type.base != pattern.type.base:
            return
        if pattern.children:
            if node.children and head(node) == head(pattern) and self.rounds_down(node):
                yield from self.match_operands(pattern, self.operands(node), found)
        elif pattern in found or isinstance(pattern, Imm):
            yield from [found] * (found.get(pattern, pattern) is node)
        elif isinstance(node, Imm) or not wants_const(pattern):
            yield found | {pattern: node}

    def rounds_down(self, node: Any) -> bool:
        """No rule matches a division that the target may round another way."""
        if node.__class__ is not Binary or node.op not in (Op.DIV, Op.MOD) or not node.type.is_int:
            return True
        ranges = self.algebra.ranges
        return ranges.rounds_down(ranges.as_type(node.a, node.type), ranges.as_type(node.b, node.type))

    def match_operands(self, pattern: Any, operands: Sequence[Any], found: Bindings) -> Iterator[Bindings]:
        parts = self.operands(pattern)
        if pattern.__class__ is Binary and pattern.op in (Op.DIV, Op.MOD):
            parts, operands = parts[::-1], operands[::-1]  # The divisor tells how to split the dividend.
        yield from self._match_each(parts, operands, found)
        if pattern.__class__ is Binary and pattern.op in COMMUTATIVE:
            yield from self._match_each(parts, operands[::-1], found)

    def _match_each(self, parts: Sequence[Expr], operands: Sequence[Any], found: Bindings) -> Iterator[Bindings]:
        for more in self.matches(parts[0], operands[0], found):
            yield from self._match_each(parts[1:], operands[1:], more) if len(parts) > 1 else (more,)

    def built(self, result: Expr, found: Bindings, lanes: int) -> Expr:
        """A rule's result, with its integer constants folded."""
        ranges, new = self.algebra.ranges, dict[Expr, Expr]()
        for node in postorder([result]):
            if not node.children:
                bound = found.get(node, node)
                new[node] = bound if isinstance(bound, Expr) else self.algebra.write(bound, node.type.x(bound.lanes))
                continue
            operands = [new[child] for child in node.children]
            made = in_lanes(node, operands)
            is_const = all(isinstance(each, Imm) and not each.type.is_float for each in operands)
            if is_const and not made.type.is_float and not ranges.may_fail(made) and not ranges.of(made).step:
                made = Imm.from_bits(ranges.of(made).lo, made.type)
            new[node] = made
        return broadcast(new[result], lanes)
