"""What is known of a vector of offsets: which elements lie side by side, and whether two can meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from jitir.analysis.ranges import Ranges
from jitir.interp.operators import constant, lanes_of, operation
from jitir.ir.expr import LOADS, Apply, Binary, Cast, Expr, Imm, Select, Shuffle, Ternary, Unary, cast
from jitir.ir.make import lane
from jitir.ir.ops import COMPARES, Op
from jitir.ir.types import s32, s64
from jitir.values.intervals import point
from jitir.values.ranges import unwrapped

DEEPEST = 160  # Of an expression, since this analysis and the rewrite for lanes recurse.
Table = Any  # An array of a vector's lanes: a row for each run, or for each slot with a column for each GPU lane.
# How a vector differs from lane to lane: a sum of constant vectors, each times a scalar or, under None, times 1.
Terms = dict[Expr | None, Any]
_LINEAR = (Op.ADD, Op.SUB, Op.MUL, Op.SHL)


def spacing(items: Sequence[int]) -> int | None:
    """The step between the items, if it is the same throughout."""
    steps = {b - a for a, b in pairwise(items)} or {0}
    return steps.pop() if len(steps) == 1 else None


def is_broadcast(node: Expr) -> bool:
    return isinstance(node, Shuffle) and node.is_broadcast


def _is_uniform(node: Expr) -> bool:
    return node.type.lanes == 1 or is_broadcast(node)


class Vectors:
    """Facts about the vectors of a kernel, in which `definitions` has the lets that may be computed anew anywhere."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.definitions: dict[Expr, Expr] = {}
        self._constants: dict[Expr, Any] = {}
        self._terms: dict[tuple[Expr, bool], Terms | None] = {}

    def resolved(self, node: Expr) -> Expr:
        while node in self.definitions:
            node = self.definitions[node]
        return node.expanded() if isinstance(node, Ternary) else node

    def constant(self, node: Expr) -> Any:
        """Its lanes, if they are the same on every run, and else None."""
        if node not in self._constants:
            self._constants[node] = self._evaluated(self.resolved(node))
        return self._constants[node]

    def _evaluated(self, node: Expr) -> Any:
        if isinstance(node, Imm):
            return constant(node)
        is_plain = isinstance(node, Unary | Binary | Cast | Select | Shuffle) and not node.summary & LOADS
        if not is_plain or any(self.constant(child) is None for child in node.children) or self.ranges.may_fail(node):
            return None
        with np.errstate(all="ignore"):
            value = operation(node)(*map(self.constant, node.children))
        return lanes_of(value, node.type.lanes) if node.type.lanes > 1 else value

    def distances(self, node: Expr, table: Table) -> Terms | None:
        """The terms of how far each slot lies from the first, if that is the same in every GPU lane."""
        terms = self.terms(node) if len(table) > 1 else None
        found = {factor: vector[table] - vector[table[:1]] for factor, vector in (terms or {}).items()}
        if terms is None or any((each != each[:, :1]).any() or abs(each).max() > s32.hi for each in found.values()):
            return None
        return {factor: each.astype(np.int64) for factor, each in found.items() if each.any()}

    def kinds(self, roots: list[Expr]) -> Any:
        """A number for each lane, which two lanes share only if they are sure to be equal in every root."""
        lanes, seen, columns = max(root.type.lanes for root in roots), set[Expr](), []
        pending = list(roots)
        while pending:
            node = self.resolved(pending.pop())
            if node in seen or _is_uniform(node):
                continue
            seen.add(node)
            if not node.type.is_float and (values := self.constant(node)) is not None:
                columns.append(values.astype(np.int64))
            elif isinstance(node, Shuffle) and node.type.lanes > sum(part.type.lanes for part in node.parts):
                columns.append(np.array(node.indices))
            elif isinstance(node, Unary | Binary | Select) or (isinstance(node, Cast) and node.a.type.lanes > 1):
                pending += node.children
            else:
                return np.arange(lanes)
        kinds = np.zeros(lanes, np.int64)
        for column in columns:
            kinds = np.unique(kinds * lanes + np.unique(column, return_inverse=True)[1], return_inverse=True)[1]
        return kinds

    def terms(self, node: Expr, wraps: bool = False) -> Terms | None:
        """They hold modulo 2**64, as for an address, or with `wraps` modulo 2**32."""
        if (node, wraps) not in self._terms:
            self._terms[node, wraps] = self._linear(self.resolved(node), wraps) if node.type.is_int else None
        return self._terms[node, wraps]

    def _linear(self, node: Expr, wraps: bool) -> Terms | None:
        if _is_uniform(node):
            return {}
        if (values := self.constant(node)) is not None:
            return {None: values.astype(object)}
        parts: list[Any] = [self.terms(child, wraps) for child in node.children]
        if isinstance(node, Apply) or None in parts or not parts:
            return None
        if isinstance(node, Binary | Cast) and not any(parts):  # All lanes are equal, whatever it does to them.
            return {}
        may_wrap = node.type.bits >= (32 if wraps else 64)
        if not may_wrap and not all(self.ranges.of(child).fits(node.type) for child in node.children):
            return None
        if isinstance(node, Cast) and node.a.type.lanes > 1:
            return dict(parts[0])
        if isinstance(node, Shuffle) and len(parts) == 1:
            return {factor: vector[list(node.indices)] for factor, vector in parts[0].items()}
        is_linear = isinstance(node, Binary) and node.op in _LINEAR
        return self._arithmetic(node, may_wrap, *parts) if is_linear else None

    def _arithmetic(self, node: Any, may_wrap: bool, a: Terms, b: Terms) -> Terms | None:
        op, left, right = node.op, self.ranges.of(node.a), self.ranges.of(node.b)
        if op is Op.SHL:
            if not 0 <= right.lo == right.hi < node.type.bits:
                return None
            op, right, b = Op.MUL, point(1 << right.lo), {}
        if not may_wrap and not unwrapped(op, left, right, node.type).fits(node.type):
            return None
        if op is not Op.MUL:
            return _added(a, b, 1 if op is Op.ADD else -1)
        if a and b:
            return None
        terms, scalar, values = (a, node.b, right) if a else (b, node.a, left)
        if values.lo == values.hi:
            return {factor: vector * values.lo for factor, vector in terms.items()}
        scalar = self._scalar(scalar)
        return {scalar if factor is None else _product(factor, scalar): vector for factor, vector in terms.items()}

    def _scalar(self, node: Expr) -> Expr:
        """Without the broadcasts and casts that keep its value."""
        while True:
            node = self.resolved(node)
            if not is_broadcast(node) and not (isinstance(node, Cast) and self.ranges.of(node.a).fits(node.type)):
                return node
            node = node.children[0]

    def _conjuncts(self, mask: Expr | None) -> Iterator[Expr]:
        pending, seen = [] if mask is None else [mask], set[Expr]()
        while pending:
            node = self.resolved(pending.pop())
            if node not in seen and isinstance(node, Binary) and node.op is Op.AND:
                pending += node.children
            elif node not in seen:
                yield node
            seen.add(node)

    def step(self, node: Expr) -> int | None:
        """What each lane of an integer adds to the one before it, if that is a constant."""
        terms = self.terms(node) if node.depth <= DEEPEST else None
        if terms is None or terms.keys() - {None}:
            return None
        return spacing(terms[None]) if terms else 0

    def steps_by(self, offsets: Expr, runs: Table, step: int) -> bool:
        """Whether, within each row of lanes in `runs`, each adds `step` to the one before."""
        return runs.shape[1] == 1 or _steps_by(self.terms(offsets), runs, step)

    def is_even(self, mask: Expr | None, runs: Table) -> bool:
        """Whether the lanes of each run are all enabled or all disabled."""
        return runs.shape[1] == 1 or all(self._is_even(node, runs) for node in self._conjuncts(mask))

    def _is_even(self, node: Expr, runs: Table) -> bool:
        values = self.ranges.of(node)
        if _is_uniform(node) or values.lo == values.hi:
            return True
        if (truths := self.constant(node)) is not None:
            return _steps_by({None: truths.astype(int)}, runs, 0)
        if not isinstance(node, Binary) or node.op not in COMPARES:
            return False
        a, b = (node.b, node.a) if node.op in (Op.GT, Op.LE) else (node.a, node.b)
        if not all(side.type.is_int and self.ranges.of(side).fits(node.operand_type) for side in (a, b)):
            return False
        if not self.steps_by(b, runs, 0):
            return False
        is_cut = node.op not in (Op.EQ, Op.NE) and self.steps_by(a, runs, 1)
        return self.steps_by(a, runs, 0) or (
            is_cut and all(self.starts_on(side, runs, runs.shape[1]) for side in (a, b))
        )

    def starts_on(self, node: Expr, runs: Table, multiple: int) -> bool:
        """Whether the first lane of each run is a multiple of a power of two."""
        return self._divisor(node, runs, {}) % multiple == 0

    def _divisor(self, node: Expr, runs: Table, known: dict[Expr, int]) -> int:
        node = self.resolved(node)
        if node not in known:
            values = self.ranges.of(node)
            found = int(np.gcd.reduce([values.lo, values.step, 1 << node.type.bits], dtype=object))
            if node.type.lanes > 1 and (lanes := self.constant(node)) is not None:
                found = int(np.gcd.reduce([*lanes[runs[:, 0]].tolist(), 1 << node.type.bits], dtype=object))
            elif isinstance(node, Cast) and node.a.type.is_int:
                found = max(found, self._divisor(node.a, runs, known))
            elif isinstance(node, Binary) and node.op in (Op.ADD, Op.SUB, Op.MUL):
                a, b = (self._divisor(child, runs, known) for child in node.children)
                found = max(found, a * b if node.op is Op.MUL else min(a, b))
            known[node] = min(found, 1 << node.type.bits)
        return known[node]

    def are_apart(self, offsets: Expr, mask: Expr | None, size: int) -> bool:
        """Whether no two enabled lanes touch one byte, as in `row * n + column` under `column < n`."""
        terms, is_exact = self.terms(offsets), True
        if terms is None:
            terms, is_exact = self.terms(offsets, wraps=True), False
        if terms is None:
            return False
        terms = {factor: vector for factor, vector in terms.items() if len(set(vector)) > 1}
        near = terms.pop(None, np.zeros(offsets.type.lanes, object))
        if len(terms) > is_exact or near.max() - near.min() >> 31:
            return False
        stride, far = next(iter(terms.items()), (None, near * 0))
        places = sorted(zip(far, near))
        if any(a[0] == b[0] and b[1] - a[1] < size for a, b in pairwise(places)):
            return False
        if stride is None:
            return True
        gap = int(np.diff(sorted(set(far))).min())
        if self.ranges.of(stride).hi * (far.max() - far.min()) >> 62:
            return False
        if self.ranges.of(stride).lo * gap >= near.max() - near.min() + size:
            return True
        return gap >= size and any(self._bounds(node, stride, near, size) for node in self._conjuncts(mask))

    def _bounds(self, node: Expr, stride: Expr, near: Any, size: int) -> bool:
        """Whether it says that the column, whose bytes are `near`, lies from 0 to below the stride."""
        if not isinstance(node, Binary) or node.op not in (Op.LT, Op.GT):
            return False
        column, end = node.children if node.op is Op.LT else node.children[::-1]
        terms = self.terms(column)
        if terms is None or list(terms) != [None] or not self._is_at_least(stride, self._scalar(end)):
            return False
        are_counts = all(self.ranges.of(side).lo >= 0 for side in (column, end))
        return are_counts and len(set(terms[None] * size - near)) == 1

    def _is_at_least(self, stride: Expr, end: Expr) -> bool:
        node = self._scalar(stride)
        if node is end or not isinstance(node, Binary) or node.op is not Op.MUL:
            return node is end
        a, b = map(self.ranges.of, node.children)
        factors = [factor for factor, other in ((node.a, b), (node.b, a)) if other.lo >= 1]
        return a.times(b).fits(node.type) and any(self._is_at_least(factor, end) for factor in factors)


def _product(*factors: Expr) -> Expr:
    """A factor may be a vector whose lanes are all equal."""
    a, b = (lane(factor, 0) if factor.type.lanes > 1 else factor for factor in factors)
    return cast(s64, a) * b


def _added(a: Terms, b: Terms, sign: int) -> Terms:
    return {factor: a.get(factor, 0) + sign * b.get(factor, 0) for factor in a | b}


def _steps_by(terms: Terms | None, runs: Table, step: int) -> bool:
    if terms is None:
        return False
    steps = {factor: np.diff(vector[runs]) for factor, vector in terms.items()}
    near = steps.pop(None, np.zeros(1))
    return bool((near == step).all()) and not any(each.any() for each in steps.values())
