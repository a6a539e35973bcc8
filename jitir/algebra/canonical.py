"""Brings integer expressions into sums and masks into conjunctions, folding what ranges decide."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import gcd
from typing import Any, NamedTuple

from jitir.algebra.conditions import ALWAYS, Conditions, Mask
from jitir.algebra.polynomials import Polynomials, Sum
from jitir.algebra.sum_writer import SumWriter
from jitir.ir.expr import LOADS, Apply, Binary, Cast, Expr, Imm, Select, Shuffle, Ternary, Unary, Var, cast
from jitir.ir.ops import BITWISE, COMPARES, SHIFTS, Op, is_pack, is_unpack
from jitir.ir.order import settle_operands
from jitir.ir.stmt import For, Let, Store
from jitir.ir.types import Type, ptr, s32
from jitir.machine.costs import CostModel
from jitir.values.intervals import is_power_of_two, point
from jitir.values.levels import VOLATILE
from jitir.values.ranges import ValueRanges, rounds_down_everywhere, trip_count

Value = Sum | Mask

_RECURSION = 16  # Levels of an expression. Each takes several frames of the stack.
_SMALL_TREE = 5  # Levels. Such a sum takes less time to gather again than to make a value of.
_ADD, _SUB, _MUL = Op.ADD, Op.SUB, Op.MUL  # A member of an enum is slow to look up.


class Induction(NamedTuple):
    """The counter of a loop. A sum is None if it depends on tensor data, and a number if it is not constant."""

    counter: Var
    init: Sum | None
    distance: Sum | None  # From `init` to the bound.
    step: int | None
    trips: int | None


def _mixes_lanes(node: Expr) -> bool:
    if isinstance(node, Cast):
        return node.type.lanes != node.a.type.lanes
    return isinstance(node, Apply) or (isinstance(node, Shuffle) and not node.is_broadcast)


class Algebra:
    """Maps the integers of a kernel to sums and its masks to conjunctions, with `lift`, and back, with `write`.

    With `fuse` it writes `mad` and `add3`. With `share`, sums that differ by a constant are written from one base.
    With `unpack` it reads masks that are packed into integers.
    """

    def __init__(
        self, ranges: ValueRanges, costs: CostModel, *, fuse: bool = False, share: bool = True, unpack: bool = True
    ) -> None:
        self.ranges, self.costs, self.data = ranges, costs, costs.data
        self.polys = Polynomials(ranges)
        self.writer = SumWriter(self.polys, self.costs, fuse, share)
        self.conditions = Conditions(self.polys, self.writer)
        self.known: dict[Expr, Value] = {}  # The variables that are inlined.
        self.read: Callable[[Expr], Sum | None] = lambda node: None  # Asked about each node that names a buffer.
        self._unpack = unpack
        self._packed: dict[Expr | None, tuple[Mask, int]] = {}
        self._values: dict[Expr, Any] = {}  # For data and pointers: the node with its other parts rewritten.
        self._unguarded = self._values
        self._guarded: dict[int, dict[Expr, Any]] = {}
        self._all_lanes: tuple[int, Any, Any] | None = None  # The state outside the first guard on single lanes.
        self._inlined: list[Let] = []
        self._loading: list[Expr] = []
        self._flattened: set[Expr] = set()

    @contextmanager
    def assuming(self, mask: Mask, per_lane: bool = False) -> Iterator[None]:
        """The guard of a branch holds in all lanes. That of a select is `per_lane`: it says nothing of the others."""
        self.forget_loads()
        conditions, outer = self.conditions, (self._values, self._all_lanes)
        if per_lane and mask.lanes > 1 and not self._all_lanes:
            self._all_lanes = conditions.scope, conditions.facts, self._values
        with conditions.assuming(mask, per_lane):
            self._values = self._guarded.setdefault(conditions.scope, {}) if mask else self._values
            yield
        self.forget_loads()
        self._values, self._all_lanes = outer

    @contextmanager
    def inside(self, node: Expr) -> Iterator[None]:
        """For the operands of a node. If it takes values from other lanes, guards on single lanes are set aside."""
        conditions, all_lanes = self.conditions, self._all_lanes
        if not all_lanes or not _mixes_lanes(node):
            yield
            return
        self.forget_loads()
        inner, self._all_lanes = (conditions.scope, conditions.facts, self._values), None
        conditions.scope, conditions.facts, self._values = all_lanes
        yield
        self.forget_loads()
        (conditions.scope, conditions.facts, self._values), self._all_lanes = inner, all_lanes

    def forget_loads(self) -> None:
        """Call it when `read` may give another answer."""
        while self._loading:
            self._values.pop(self._loading.pop(), None)

    def lift(self, node: Expr) -> Any:
        """The value of an expression. Data and pointers keep their form, with their other parts rewritten."""
        values = self._values
        if node in values:
            return values[node]
        if self._all_lanes and _mixes_lanes(node):
            with self.inside(node):
                return self.lift(node)
        if node.depth > _RECURSION:
            settle_operands(node, values, self.lift)
        if node.children and node.children[0].type is ptr and (read := self.read(node)) is not None:
            value: Any = read
        elif node.type is ptr or self.data.is_data(node):
            value = self._rebuilt(node)
        else:
            value = self._value(node)
        values[node] = value
        if node.summary & LOADS:
            self._loading.append(node)
        return value

    def write(self, value: Value | Expr, type_: Type) -> Expr:
        if isinstance(value, Sum):
            return self.writer.write(value, type_)
        return self.conditions.write(value, type_.lanes) if isinstance(value, Mask) else value

    def remember(self, expr: Expr, value: Value) -> Expr:
        """Note that an expression was written for a value, so that a later stage need not work that out."""
        if expr.children and not expr.summary & LOADS:
            self._unguarded.setdefault(expr, value)
        return expr

    def can_inline(self, value: Value | Expr) -> bool:
        """Whether a let of this value may be dropped, and the value written wherever the variable is used."""
        if isinstance(value, Expr) or value.level >= VOLATILE:
            return False
        # oneDNN picks lanes only from a variable, and a vector that may fail might find no place for a new one.
        polys = [value.poly] if isinstance(value, Sum) else [cond.poly for cond in value]
        if not any(poly.anchored for poly in polys) or value.lanes == 1:
            return True
        atoms = (atom for poly in polys for monomial, _ in poly.terms for atom in monomial.atoms)
        return not any(map(self.ranges.may_fail, atoms))

    def inline(self, let: Let, value: Value) -> None:
        self.known[let.var] = value
        self._inlined.append(let)

    def inlined_lets(self) -> dict[Expr, Let]:
        """For each expression that has been written, the inlined let that had its value, if there was one."""
        found: dict[Expr, Let] = {}
        for let in self._inlined:
            if isinstance(value := self.known[let.var], Sum):
                for expr in self.writer.forms(value, let.var.type):
                    found.setdefault(expr, let)
        return found

    def induction(self, loop: For) -> Induction:
        type_ = loop.var.type
        init, bound, step = (None if self.data.is_data(e) else self.exact_as(e, type_) for e in loop.exprs)
        stride = step.const if step and step.is_const and step.const > 0 else None
        distance = self.polys.subtract(bound, init) if init and bound else None
        trips = None
        if distance:
            fewest, most, _ = trip_count(self.conditions.range(distance), point(stride or 1))
            trips = most if not most or (stride and fewest == most) else None
        return Induction(loop.var, init, distance, stride, trips)

    def exact(self, value: Sum, type_: Type) -> Sum:
        """The value after wrapping to a type. `s64(a + b)` is the sum `a + b` only if that cannot wrap in 32 bits.
        Otherwise it stays an atom."""
        values = self.conditions.range(value)
        shift = type_.wrap(values.lo) - values.lo
        if values.hi + shift <= type_.hi and (value.is_const or value.poly.largest <= type_.hi):
            return value.shifted(shift) if shift else value
        return self.polys.atom(self.writer.write(value, type_.x(value.poly.lanes)))

    def converted(self, expr: Expr, to: Type) -> Sum:
        """A sum that wraps to the value of an integer expression after its conversion."""
        value: Sum = self._values[expr] if expr in self._values else self.lift(expr)
        return self.exact(value, expr.type) if to.bits > expr.type.bits else value

    def stored(self, store: Store) -> Any:
        """Like `lift`, for the value of a store, which may be a constant of a narrower type."""
        value = self.lift(store.value)
        return self.converted(store.value, store.type) if isinstance(value, Sum) and store.type.is_int else value

    def exact_as(self, expr: Expr, to: Type) -> Sum:
        return self.exact(self.converted(expr, to), to)

    def _rebuilt(self, node: Expr) -> Expr:
        children = tuple([c if c.is_const else self.write(self.lift(c), c.type) for c in node.children])
        return node if children == node.children else node.with_children(children)

    def _atom(self, expr: Expr) -> Value:
        return self.conditions.of_atom(expr) if expr.type.is_bool else self.polys.atom(expr)

    def _opaque(self, node: Expr) -> Value:
        """An atom, which is a scalar if all lanes of a lane-wise node agree."""
        values = [self.lift(child) for child in node.children]
        if not isinstance(node, Binary | Select) or any(value.lanes > 1 for value in values):
            return self._atom(self._rebuilt(node))
        types = [child.type.elem for child in node.children]
        if isinstance(node, Binary) and node.op in BITWISE and node.type.is_int:
            values, types = (
                [self.converted(child, node.type) for child in node.children],
                [node.type.elem] * 2,
            )
        return self._atom(node.with_children([self.write(value, type_) for value, type_ in zip(values, types)]))

    def _value(self, node: Any) -> Value:
        kind, type_ = node.__class__, node.type
        if kind is Binary:
            return self._logic(node) if type_.is_bool else self._arithmetic(node)
        if kind is Imm:
            return (ALWAYS if node.bits else self.conditions.never) if type_.is_bool else self.polys.constant(node.bits)
        if kind is Var:
            return self.known[node] if node in self.known else self._atom(node)
        if kind is Shuffle:
            return self._shuffle(node)
        if kind is Cast:
            return self._cast(node)
        if kind is Ternary:
            return self.lift(node.expanded())  # type: ignore[no-any-return]
        if kind is Unary:
            return self.conditions.negated(self.lift(node.a)) if type_.is_bool else self._scaled(node.a, -1, type_)
        if kind is Select and self.lift(node.cond) in (ALWAYS, self.conditions.never):
            chosen = node.b if self.lift(node.cond) else node.a
            return self.lift(chosen) if type_.is_bool else self.converted(chosen, type_)
        return self._opaque(node)

    def _scaled(self, operand: Expr, by: int, type_: Type) -> Sum:
        return self.polys.reduced(self.polys.scale(self.converted(operand, type_), by), type_)

    def _shuffle(self, node: Shuffle) -> Value:
        if node.is_broadcast:
            return self.lift(node.a)  # type: ignore[no-any-return]
        if node.type.is_bool:
            masks = [self.lift(part) for part, _ in node.sources()]
            if all(mask in (ALWAYS, self.conditions.never) for mask in masks):
                return self.conditions.of_lanes(not mask for mask in masks)
            return self._opaque(node)
        parts = {part: self.converted(part, node.type) for part in node.parts}
        shared = {value.poly.terms for value in parts.values()}
        if len(shared) > 1 or any(monomial.lanes > 1 for monomial, _ in next(iter(shared))):
            return self._opaque(node)
        lanes = [
            parts[part].const + (parts[part].poly.ramp or (0,) * (lane + 1))[lane] for part, lane in node.sources()
        ]
        return self.polys.add(Sum(self.polys.of_terms(shared.pop())), self.polys.lanes(lanes))

    def _cast(self, node: Cast) -> Value:
        to, source, value = node.type, node.a.type, self.lift(node.a)
        if is_pack(to, source):
            return self._pack(value, source.lanes, to)
        if is_unpack(to, source):
            mask, lanes = self._packed.get(None if value.const else value.poly.atom, (ALWAYS, 0))
            if (
                lanes
                and to.lanes <= value.poly.atom.type.bits
                and (lanes in (1, to.lanes) or (mask.lanes == 1 and lanes > to.lanes))
            ):
                return mask
            if value.is_const:
                return self.conditions.of_lanes(value.const >> lane & 1 for lane in range(to.lanes))
        if to.is_int and source.is_int:
            return self.polys.reduced(self.converted(node.a, to), to)
        return value if to.is_bool and source.is_bool else self._opaque(node)

    def _pack(self, mask: Mask, lanes: int, to: Type) -> Sum:
        packed = self.polys.atom(Cast(to, self.conditions.write(mask, lanes)))
        if self._unpack and not packed.is_const:
            self._packed[packed.poly.atom] = mask, lanes
        return packed

    def _logic(self, node: Binary) -> Mask:
        op, conditions = node.op, self.conditions
        if op in COMPARES:
            type_ = node.operand_type
            return conditions.compare(op, self.exact_as(node.a, type_), self.exact_as(node.b, type_), type_)
        a, b = self.lift(node.a), self.lift(node.b)
        if op is Op.AND or op is Op.OR:
            return conditions.conjoined(a, b) if op is Op.AND else conditions.either(a, b)
        if a == b:
            return conditions.never
        lanes = max(a.lanes, b.lanes)
        return conditions.of_atom(conditions.write(a, lanes) ^ conditions.write(b, lanes))

    def _arithmetic(self, node: Binary) -> Value:
        op, type_, polys = node.op, node.type, self.polys
        result: Sum | None = None
        if op is _ADD or op is _SUB or (op is _MUL and node.b.__class__ is Imm):
            parts: dict[Expr, int] = {}
            const = self._flatten(node, 1, parts)
            result = polys.combined([(self.converted(part, type_), by) for part, by in parts.items()], const)
        elif op is _MUL:
            result = polys.multiply(self.converted(node.a, type_), self.converted(node.b, type_))
        elif op in SHIFTS:
            count = self.lift(node.b)
            if count.is_const:
                factor = 1 << count.const % type_.bits
                shifted = self._scaled(node.a, factor, type_) if op is Op.SHL else None
                result = shifted or self.divided(self.exact_as(node.a, type_), factor, Op.DIV)
        elif op is Op.DIV or op is Op.MOD:
            divisor = self.exact_as(node.b, type_)
            if divisor.is_const and divisor.const > 0:
                result = self.divided(self.exact_as(node.a, type_), divisor.const, op)
        elif op is Op.MIN or op is Op.MAX:
            a, b = self.exact_as(node.a, type_), self.exact_as(node.b, type_)
            gap = self.conditions.range(polys.subtract(a, b))
            if gap.hi <= 0 or gap.lo >= 0:
                result = a if (gap.hi <= 0) == (op is Op.MIN) else b
        elif op in BITWISE:
            result = self._bitwise(node)
        return self._opaque(node) if result is None else polys.reduced(result, type_)

    def _flatten(self, node: Any, by: int, parts: dict[Expr, int]) -> int:
        """Gather the weighted parts of a tree of sums, and return its constant, so that its inner nodes need no
        value. A large one that is met again gets a value after all, so a shared DAG is not walked as a tree."""
        a, b, op, const = node.a, node.b, node.op, 0
        for part, weight in ((a, by * b.bits),) if op is _MUL else ((a, by), (b, by if op is _ADD else -by)):
            kind = part.__class__
            if kind is Imm:
                const += weight * part.bits
            elif (
                kind is Binary
                and part.type is node.type
                and (part.op is _ADD or part.op is _SUB or (part.op is _MUL and part.b.__class__ is Imm))
                and (part.depth <= _SMALL_TREE or self._is_new(part))
            ):
                const += self._flatten(part, weight, parts)
            else:
                parts[part] = parts[part] + weight if part in parts else weight
        return const

    def _is_new(self, node: Expr) -> bool:
        is_new = node not in self._flattened and node not in self._values
        self._flattened.add(node)
        return is_new

    def _bitwise(self, node: Binary) -> Sum | None:
        type_ = node.type
        a, b = self.converted(node.a, type_), self.converted(node.b, type_)
        a, b = (b, a) if a.is_const else (a, b)
        bits = b.const % (1 << type_.bits) if b.is_const else None
        if a == b or bits == 0:
            zero = node.op is (Op.XOR if a == b else Op.AND)
            return self.polys.constant(0) if zero else a
        if node.op is not Op.AND:
            return None
        if bits is not None and is_power_of_two(bits + 1):
            return a if bits + 1 >> type_.bits else self.divided(self.exact(a, type_), bits + 1, Op.MOD)
        sides = [self._packed.get(side.poly.atom) for side in (a, b) if not side.const]
        if len(sides) == 2 and sides[0] and sides[1] and a.poly.atom.type is b.poly.atom.type is type_:  # type: ignore[union-attr]
            (first, first_lanes), (second, second_lanes) = sides[0], sides[1]
            if 1 in (first_lanes, second_lanes) or first_lanes == second_lanes:
                return self._pack(self.conditions.conjoined(first, second), max(first_lanes, second_lanes), type_)
        return None

    def divided(self, value: Sum, divisor: int, op: Op = Op.DIV) -> Sum | None:
        """`value / divisor` or `value % divisor`, with whole multiples of the divisor taken out."""
        polys, poly = self.polys, value.poly
        if value.is_const:
            return polys.constant(value.const // divisor if op is Op.DIV else value.const % divisor)
        if not poly.terms:
            lanes = [lane + value.const for lane in poly.ramp]
            return polys.lanes([lane // divisor if op is Op.DIV else lane % divisor for lane in lanes])
        if (joined := self.writer.without_remainders(value)).poly.content % divisor == 0:
            value, poly = joined, joined.poly  # As in `(x - x % 3) / 3`.
        dividends = self.conditions.range(value)
        if not self.ranges.rounds_down(dividends, point(divisor)):
            return None
        ramp = () if gcd(*poly.ramp) % divisor else poly.ramp
        multiples = polys.of_terms([term for term in poly.terms if term[1] % divisor == 0], ramp)
        rest = polys.subtract(value, Sum(multiples))
        whole, values = Sum(polys.divide(multiples, divisor)), self.conditions.range(rest)
        if values.lo // divisor == values.hi // divisor:
            return (
                whole.shifted(values.lo // divisor) if op is Op.DIV else rest.shifted(values.lo % divisor - values.lo)
            )
        if (line := self._through_two_points(rest, divisor, op)) is not None:
            return polys.add(whole, line) if op is Op.DIV else line
        whole, rest = whole.shifted(rest.const // divisor), Sum(rest.poly, rest.const % divisor)
        common = gcd(rest.poly.content, divisor)
        left_over, small = rest.const % common, divisor // common
        rest = Sum(polys.divide(rest.poly, common), rest.const // common)
        # To round a negative dividend down takes extra work on every target, so none is added.
        had_to_round = not rounds_down_everywhere(dividends, point(divisor))
        if not (had_to_round or rounds_down_everywhere(rest.range, point(small))):
            return None
        if not rest.range.fits(s32) or small > s32.hi:
            return None
        dividend = self.writer.write_exact(rest)
        dividend = cast(s32.x(dividend.type.lanes), dividend) if dividend.type.bits == 64 else dividend
        atom = cast(
            s32.x(rest.poly.lanes),
            Binary(op, dividend, self.writer.write(polys.constant(small), s32.x(rest.poly.lanes))),
        )
        if op is Op.MOD:
            return polys.scale(polys.atom(atom), common).shifted(left_over)
        self.conditions.quotients[atom] = rest, small
        return polys.add(whole, polys.atom(atom))

    def _through_two_points(self, value: Sum, divisor: int, op: Op) -> Sum | None:
        """Any function of something that is 0 or 1 is linear."""
        (monomial, coefficient), *others = value.poly.terms or [(None, 0)]
        if monomial is None or others or value.poly.ramp or monomial.range[:2] != (0, 1):
            return None
        at_0, at_1 = (divmod(value.const + step, divisor)[op is Op.MOD] for step in (0, coefficient))
        return Sum(self.polys.of_terms([(monomial, at_1 - at_0)]), at_0)
