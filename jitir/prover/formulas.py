"""A rule as a z3 formula, with its wildcards free: over integers, or over bit vectors and IEEE 754 floats.

The prover of kernels knows nothing about floats, and needs bounds on each term. A rule needs both the other way.
"""

from __future__ import annotations

import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import z3

from jitir.algebra.loading import load_sympy
from jitir.ir.expr import ZERO, Apply, Binary, Cast, Expr, Imm, Select, Ternary, Unary, Var
from jitir.ir.ops import BITWISE, COMPARES, DIVISIONS, SHIFTS, Op
from jitir.ir.types import Type, bf16, f32
from jitir.prover.encodings import resized
from jitir.rules.deciding import MAX_SHIFT, ON_NUMBERS
from jitir.rules.rule import conjuncts, no_wrap

_FLOAT_FIELDS = {"f16": (5, 11), "bf16": (8, 8), "f32": (8, 24), "f64": (11, 53)}
_FLOAT_TESTS = {Op.EQ: z3.fpEQ, Op.NE: z3.fpNEQ}
_QUICK = 20_000  # Steps of the solver.
_ROUNDINGS = {"floor": z3.RTN, "ceil": z3.RTP, "trunc": z3.RTZ, "rint": z3.RNE}


class Unsupported(Exception):
    """The formula cannot express an operator."""


class Formula(ABC):
    """`value` wraps as a kernel does. `true_value` is for conditions, and does not."""

    def __init__(self) -> None:
        self.facts: list[Any] = []  # The rule's condition, and what defines the auxiliary variables.
        self.values: dict[Expr, Any] = {}

    def value(self, node: Any) -> Any:
        if node not in self.values:
            self.values[node] = self._computed(node)
        return self.values[node]

    def runs(self, node: Any) -> Any:
        """That it is no error to evaluate the node."""
        needs = [self.runs(child) for child in node.children]
        if isinstance(node, Binary) and node.operand_type.is_int:
            if node.op in DIVISIONS:
                needs.append(self.converted(node.b, node.type) != 0)
            elif node.op in COMPARES and not node.operand_type.signed:
                needs += [self.value(side) >= 0 for side in node.children if side.type.signed]
        return z3.And(needs)

    def known(self, condition: Any, wanted: bool = True) -> Any:
        """That a condition has the wanted truth. A compare that divides by zero has neither."""
        op = getattr(condition, "op", None)
        if op is Op.NEG:
            return self.known(condition.a, not wanted)
        if op is Op.AND or op is Op.OR:
            return (z3.And if (op is Op.AND) == wanted else z3.Or)([self.known(c, wanted) for c in condition.children])
        if op not in COMPARES or condition.operand_type.is_float:
            return z3.BoolVal(wanted) if condition is no_wrap else self.value(condition) == wanted
        needs: list[Any] = []
        a, b = self._aligned(*(self.true_value(side, needs) for side in condition.children))
        return z3.And(ON_NUMBERS[condition.op](a, b) == wanted, *needs)

    def true_value(self, node: Any, needs: list[Any]) -> Any:
        if not node.children:
            return self._exact(node)
        if isinstance(node, Unary):
            return self._true_binary(Op.SUB, self._exact(Imm(0)), self.true_value(node.a, needs))
        a, b = self._aligned(self.true_value(node.a, needs), self.true_value(node.b, needs))
        if isinstance(node, Select):
            return z3.If(self.known(node.cond), a, b)
        needs += [b != 0] if node.op in DIVISIONS else [b >= 0, b < MAX_SHIFT] if node.op in SHIFTS else []
        return self._true_binary(node.op, a, b)

    def _computed(self, node: Any) -> Any:
        type_ = node.type
        if not node.children:
            if type_.is_bool:
                return z3.BoolVal(bool(node.bits)) if isinstance(node, Imm) else z3.FreshBool()
            return self._leaf(node)
        if isinstance(node, Ternary):
            return self.value(node.expanded())
        if isinstance(node, Cast):
            return self.converted(node.a, type_)
        if isinstance(node, Select):
            return z3.If(self.value(node.cond), self.converted(node.a, type_), self.converted(node.b, type_))
        if isinstance(node, Apply):
            return self._call(node) if node.expanded() is node else self.value(node.expanded())
        if isinstance(node, Unary):
            return z3.Not(self.value(node.a)) if type_.is_bool else self._wrapped(-self.converted(node.a, type_), type_)
        a, b = (self.converted(side, node.operand_type) for side in node.children)
        if node.operand_type.is_bool:
            return {Op.AND: z3.And, Op.OR: z3.Or, Op.XOR: z3.Xor}[node.op](a, b)
        return self._binary(node.op, a, b, node.operand_type)

    def constant(self, model: Any, var: Expr) -> Imm:
        """The value of a variable in one of the solver's models."""
        value, type_ = model.eval(self.value(var), model_completion=True), var.type
        if not type_.is_float:
            return Imm(z3.is_true(value) if type_.is_bool else type_.wrap(value.as_long()), type_)
        if value.isNaN():
            return Imm(float("nan"), type_)
        return Imm.from_bits(z3.simplify(z3.fpToIEEEBV(value)).as_long(), type_)

    def _aligned(self, *values: Any) -> tuple[Any, ...]:
        return values

    def _wrapped(self, value: Any, type_: Type) -> Any:
        return value

    def _call(self, node: Apply) -> Any:
        raise Unsupported

    @abstractmethod
    def converted(self, node: Expr, to: Type) -> Any: ...

    @abstractmethod
    def _leaf(self, node: Expr) -> Any: ...

    @abstractmethod
    def _exact(self, leaf: Expr) -> Any: ...

    @abstractmethod
    def _binary(self, op: Op, a: Any, b: Any, type_: Type) -> Any: ...

    @abstractmethod
    def _true_binary(self, op: Op, a: Any, b: Any) -> Any: ...


class Integers(Formula):
    """Without `wraps`, integers have no bounds. It prepares the products that a solver would not think of."""

    def __init__(self, when: Expr, wraps: bool) -> None:
        super().__init__()
        self.wraps = wraps
        self.quotients: dict[tuple[Any, Any], Any] = {}
        self._atoms: dict[Any, int] = {}
        self._unwrapped: dict[tuple[Any, int], Any] = {}
        for part in conjuncts(when):
            if isinstance(part, Binary) and part.op is Op.EQ:
                self._solve(part.a, part.b)
        self.facts.append(self.known(when))

    def converted(self, node: Expr, to: Type) -> Any:
        if to.is_float or node.type.is_float:
            raise Unsupported
        if node.type is to:
            return self.value(node)
        return z3.If(self.value(node), 1, 0) if node.type.is_bool else self._wrapped(self.value(node), to)

    def _leaf(self, node: Expr) -> Any:
        if node.type.is_float:
            raise Unsupported
        return z3.IntVal(node.bits) if isinstance(node, Imm) else self._within(z3.FreshInt(), node.type)

    def _exact(self, leaf: Expr) -> Any:
        return self.value(leaf)

    def _within(self, value: Any, type_: Type) -> Any:
        self.facts += [value >= type_.lo, value <= type_.hi] * self.wraps
        return value

    def _wrapped(self, value: Any, type_: Type) -> Any:
        if not self.wraps or self._always_fits(value, type_):
            return value
        wrapped = self._within(value - z3.FreshInt() * (1 << type_.bits), type_)
        self._unwrapped[wrapped, type_.bits] = value
        return wrapped

    def _always_fits(self, value: Any, type_: Type) -> bool:
        solver = z3.SimpleSolver()
        solver.set(rlimit=_QUICK)
        solver.add(*self.facts, z3.Or(value < type_.lo, value > type_.hi))
        return bool(solver.check() == z3.unsat)

    def _binary(self, op: Op, a: Any, b: Any, type_: Type) -> Any:
        if op in SHIFTS:
            b = b % type_.bits
        elif op in (Op.ADD, Op.SUB, Op.MUL):  # To wrap once at the end is the same.
            a, b = (self._unwrapped.get((side, type_.bits), side) for side in (a, b))
        value = self._true_binary(op, a, b)
        return value if op in COMPARES or op in (Op.MIN, Op.MAX, Op.MOD, Op.SHR) else self._wrapped(value, type_)

    def _true_binary(self, op: Op, a: Any, b: Any) -> Any:
        if op in SHIFTS and z3.is_int_value(count := z3.simplify(b)) and 0 <= count.as_long() < MAX_SHIFT:
            op, b = Op.MUL if op is Op.SHL else Op.DIV, z3.IntVal(1 << count.as_long())
        if op in BITWISE and all(map(z3.is_int_value, numbers := [z3.simplify(a), z3.simplify(b)])):
            return z3.IntVal(ON_NUMBERS[op](*(number.as_long() for number in numbers)))
        if op in BITWISE or op in SHIFTS:
            raise Unsupported
        if op is Op.MIN or op is Op.MAX:
            return z3.If((a <= b) if op is Op.MIN else (a >= b), a, b)
        if op not in DIVISIONS:
            return ON_NUMBERS[op](a, b)
        quotient = self._quotient(a, b)
        left = a - quotient * b
        return left if op is Op.MOD else quotient if op is Op.DIV else z3.If(left == 0, quotient, quotient + 1)

    def _solve(self, left: Any, right: Expr) -> None:
        """Where the condition is `c == e`, or `c % e == 0`, the wildcard is `e`, or a multiple of it."""
        is_multiple = right is ZERO and getattr(left, "op", None) is Op.MOD
        var, other = left.children if is_multiple else (left, right)
        value = self.true_value(other, [])
        if isinstance(var, Var) and var not in self.values:
            times = z3.FreshInt() if is_multiple else None
            self.values[var] = self._within(value if times is None else times * value, var.type)
            if times is not None:
                self.quotients[self.values[var], value] = times

    def _quotient(self, a: Any, b: Any) -> Any:
        """Dividends that differ by a multiple of the divisor share one unknown. sympy guesses, and z3 checks."""
        for (other, divisor), quotient in self.quotients.items():
            if divisor.eq(b) and self._polynomial(b) != 0:
                guess = load_sympy().cancel(self._polynomial(a - other) / self._polynomial(b))
                times = self._term(guess) if guess.as_numer_denom()[1] == 1 else None
                if times is not None and z3.simplify(a - other - times * b, som=True).eq(z3.IntVal(0)):
                    return quotient + times
        quotient = self.quotients[a, b] = z3.FreshInt()
        left = a - quotient * b
        self.facts += [z3.Implies(b > 0, z3.And(left >= 0, left < b)), z3.Implies(b < 0, z3.And(left <= 0, left > b))]
        return quotient

    def lemmas(self, gap: Any) -> Iterator[Any]:
        """A multiple of a divisor is zero, or as large as the divisor. That holds of any number, and it matters for
        the factors of the gap between a pattern and its result: one of them is usually a difference of quotients."""
        whole = self._polynomial(gap).expand() if self.quotients else None
        factors = () if whole is None or whole.is_Integer else whole.factor().as_powers_dict()
        for factor, (_, divisor), sign in itertools.product(factors, self.quotients, (1, -1)):
            times = self._term(factor) * sign
            yield z3.Implies(z3.And(times >= 1, divisor >= 0), times * divisor >= divisor)
            yield z3.Implies(z3.And(times >= 1, divisor <= 0), times * divisor <= divisor)

    def _polynomial(self, term: Any) -> Any:
        sympy, term = load_sympy(), z3.simplify(term)
        if z3.is_add(term) or z3.is_mul(term):
            return (sympy.Add if z3.is_add(term) else sympy.Mul)(*map(self._polynomial, term.children()))
        if z3.is_int_value(term):
            return sympy.Integer(term.as_long())
        return sympy.Symbol(str(self._atoms.setdefault(term, len(self._atoms))))

    def _term(self, part: Any) -> Any:
        if part.is_Atom:
            return z3.IntVal(int(part)) if part.is_Integer else list(self._atoms)[int(part.name)]
        parts = [part.base] * int(part.exp) if part.is_Pow else part.args
        return (z3.Sum if part.is_Add else z3.Product)(list(map(self._term, parts)))


def _sort(type_: Type) -> Any:
    if type_.is_float and type_.base not in _FLOAT_FIELDS:
        raise Unsupported
    return z3.FPSort(*_FLOAT_FIELDS[type_.base]) if type_.is_float else z3.BitVecSort(type_.bits)


class Bits(Formula):
    """A true value is signed, and grows wide enough never to wrap."""

    def __init__(self, when: Expr) -> None:
        super().__init__()
        self.facts.append(self.known(when))

    def converted(self, node: Expr, to: Type) -> Any:
        value, source, nearest = self.value(node), node.type, z3.RNE()
        if source is to:
            return value
        if source.is_bool:
            return z3.If(value, self.value(Imm(1, to)), self.value(Imm(0, to)))
        if to is bf16 and source is not f32:
            return self.converted(Cast(f32, node), to)
        if to.is_float:
            convert = z3.fpFPToFP if source.is_float else z3.fpSignedToFP if source.signed else z3.fpUnsignedToFP
            return convert(nearest, value, _sort(to))
        if source.is_int:
            return resized(value, to.bits, source.signed)
        wide = z3.fpFPToFP(nearest, value, z3.Float64())
        whole = z3.fpToSBV(z3.RTZ(), wide, z3.BitVecSort(to.bits + 1))
        inside = z3.If(z3.fpIsNaN(wide), 0, resized(whole, to.bits))
        return z3.If(wide <= float(to.lo), to.lo, z3.If(wide >= float(to.hi + 1), to.hi, inside))

    def _leaf(self, node: Expr) -> Any:
        if not isinstance(node, Imm):
            return z3.FreshConst(_sort(node.type))
        bits = z3.BitVecVal(node.bits, node.type.bits)
        return z3.fpBVToFP(bits, _sort(node.type)) if node.type.is_float else bits

    def _exact(self, leaf: Expr) -> Any:
        return resized(self.value(leaf), leaf.type.bits + 1, leaf.type.signed)

    def _aligned(self, *values: Any) -> tuple[Any, ...]:
        return tuple(resized(value, max(each.size() for each in values)) for value in values)

    def _true_binary(self, op: Op, a: Any, b: Any) -> Any:
        bits = max(a.size(), b.size())
        bits += bits if op is Op.MUL else MAX_SHIFT if op is Op.SHL else 1
        return _on_bits(op, resized(a, bits), resized(b, bits), True)

    def _binary(self, op: Op, a: Any, b: Any, type_: Type) -> Any:
        if type_.is_int:
            return _on_bits(op, a, b & type_.bits - 1 if op in SHIFTS else b, type_.signed)
        if op is Op.MIN or op is Op.MAX:
            less, more = (a, b) if op is Op.MIN else (b, a)
            return z3.If(z3.Or(less < more, z3.fpIsNaN(b), z3.And(z3.fpEQ(a, b), z3.fpIsNegative(less))), a, b)
        return (_FLOAT_TESTS.get(op) or (operator.truediv if op is Op.DIV else ON_NUMBERS[op]))(a, b)

    def _call(self, node: Apply) -> Any:
        """Of a function that is not exact, it knows only that equal operands give equal results."""
        name, args = repr((node.name, node.options)) if node.options else node.name, list(map(self.value, node.args))
        if name in _ROUNDINGS:
            return z3.fpRoundToIntegral(_ROUNDINGS[name](), *args)
        if name in ("fma", "sqrt", "abs"):
            return z3.fpAbs(*args) if name == "abs" else (z3.fpFMA if name == "fma" else z3.fpSqrt)(z3.RNE(), *args)
        return z3.Function(name, *(arg.sort() for arg in args), _sort(node.type))(*args)


def _on_bits(op: Op, a: Any, b: Any, signed: bool) -> Any:
    is_less: Callable[[Any, Any], Any] = operator.lt if signed else z3.ULT
    if op in (Op.LT, Op.GT, Op.LE, Op.GE):
        less = is_less(a, b) if op is Op.LT or op is Op.GE else is_less(b, a)
        return less if op is Op.LT or op is Op.GT else z3.Not(less)
    if op is Op.MIN or op is Op.MAX:
        return z3.If(is_less(a, b) == (op is Op.MIN), a, b)
    if op in SHIFTS:
        return a << b if op is Op.SHL else a >> b if signed else z3.LShR(a, b)
    if op not in DIVISIONS:
        return ON_NUMBERS[op](a, b)
    left = a % b if signed else z3.URem(a, b)  # z3's own `%` has the sign of the divisor, but its `/` truncates.
    quotient = z3.If(left == z3.SRem(a, b), a / b, a / b - 1) if signed else z3.UDiv(a, b)
    return left if op is Op.MOD else quotient if op is Op.DIV else z3.If(left == 0, quotient, quotient + 1)
