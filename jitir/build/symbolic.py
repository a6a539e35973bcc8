"""Builds statements from sympy's assignments, as lbmpy, NRPy and `sympy.cse` make them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import sympy
from sympy.codegen.ast import Assignment
from sympy.core.function import AppliedUndef

from jitir.build.blocks import located
from jitir.build.builder import Builder
from jitir.build.tensors import Indexed, convert
from jitir.errors import IRTypeError, JitirError
from jitir.ir import math as functions
from jitir.ir.expr import Buffer, Cast, Expr, Imm, as_expr
from jitir.ir.make import maximum, minimum, select
from jitir.ir.types import Type, f64, s32, s64

Bindings = Mapping[Any, Any] | Callable[[Any], Any]

_FUNCTIONS: dict[Any, Callable[..., Expr]] = {
    **{getattr(sympy, name): getattr(functions, name) for name in ("exp", "log", "sin", "cos", "tanh", "erf", "floor")},
    sympy.ceiling: functions.ceil,
    sympy.tan: lambda x: functions.sin(x) / functions.cos(x),
}
_ON_INTEGERS_TOO: dict[Any, Callable[..., Expr]] = {
    sympy.Abs: functions.abs,
    sympy.Min: lambda first, *others: reduce(minimum, others, first),
    sympy.Max: lambda first, *others: reduce(maximum, others, first),
    sympy.sign: lambda x: select(x > 0, Imm(1, x.type.elem), select(x < 0, Imm(-1, x.type.elem), x)),
    sympy.UnevaluatedExpr: lambda x: x,
}
_COMPARES = {"==": Expr.eq, "!=": Expr.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LOGIC = {sympy.And: operator.and_, sympy.Or: operator.or_, sympy.Xor: operator.xor}
_MOST_MULTIPLIED = 64  # A higher power is left to pow.


@located
def from_sympy(build: Builder, assignments: Iterable[Any], bindings: Bindings, type: Type = f64) -> dict[Any, Expr]:
    """Add assignments to a kernel, in order, computing in a float type. Returns the value of each left side.

    An assignment is an `Assignment`, an `Eq` or a pair. `bindings` maps a symbol, or any other node, to a value, a
    number, or an element `(array, *indices)`, and an `IndexedBase` to an array. As a function it returns None for
    the rest. A left side that is an element is stored, and any other becomes a let.
    """
    if not isinstance(type, Type) or not type.is_float:
        raise IRTypeError(f"from_sympy computes in a float type, not {type!r}")
    converter, results = _Converter(build, bindings.get if isinstance(bindings, Mapping) else bindings, type), {}
    for each in assignments:
        if isinstance(each, Assignment | sympy.Eq):
            each = each.args
        if not isinstance(each, tuple | list) or len(each) != 2:
            raise IRTypeError(f"expected an Assignment, an Eq or a pair, got {_named(each)}")
        try:
            results[each[0]] = converter.assign(each[0], sympy.sympify(each[1], strict=True))
        except JitirError as error:
            raise IRTypeError(f"in the assignment to {each[0]}: {error.cause}") from None
        except sympy.SympifyError:
            raise IRTypeError(f"the value of {each[0]} is not a sympy expression: {_named(each[1])}") from None
    return results


def _named(node: Any) -> str:
    text = str(node)
    return f"{type(node).__name__} {text[:80]}{'...' * (len(text) > 80)}"


def _is_real(node: Any) -> bool:
    return bool(node.is_number and node.is_extended_real)


class _Converter:
    def __init__(self, build: Builder, lookup: Callable[[Any], Any], float_type: Type) -> None:
        self.build, self.lookup, self.float_type = build, lookup, float_type
        self.lets: dict[Any, Expr] = {}
        self.known: dict[tuple[Any, Type], Expr] = {}
        self.loaded: dict[Buffer, dict[Any, Expr]] = {}  # An element is read once, until its array is written.

    def assign(self, left: Any, right: Any) -> Expr:
        is_truth = isinstance(right, sympy.logic.boolalg.Boolean) and not isinstance(right, sympy.Expr)
        is_index = isinstance(left, sympy.Symbol) and left.is_integer and right.is_integer
        type_ = s64 if is_index else self.float_type
        value = self.condition(right) if is_truth or self._is_mask(right) else self.value(right, type_)
        if isinstance(place := self._bound(left), tuple):
            array, index = place
            array.store(index, value if array.type.is_bool else convert(value, array.type))
            is_stale = self.loaded.pop(array.whole, None) is not None
        elif isinstance(left, sympy.Symbol | AppliedUndef):
            is_stale = left in self.lets or place is not None
            self.lets[left] = value = self.build.let(left.name, value)
        else:
            raise IRTypeError(f"cannot assign to {_named(left)}: bind it, or its base, to an array")
        if is_stale:
            self.known.clear()
        return value

    def _is_mask(self, node: Any) -> bool:
        return isinstance(bound := self._bound(node), Expr) and bound.type.is_bool

    def _bound(self, node: Any) -> Any:
        """A value, a number, an array with an index, or None."""
        found = self.lets[node] if node in self.lets else self.lookup(node)
        if found is None and isinstance(node, sympy.Indexed) and (array := self.lookup(node.base)) is not None:
            found = array, *node.indices
        if isinstance(found, Indexed):
            found = (found,)
        if not isinstance(found, tuple):
            return found
        if not found or not isinstance(found[0], Indexed):
            raise IRTypeError(f"{node} must be bound to a value, a number or (array, *indices), got {found!r}")
        array, is_long = found[0], any(size.type.bits > 32 for size in found[0].shape)
        return array, tuple(self._index(at, is_long) if isinstance(at, sympy.Basic) else at for at in found[1:])

    def _index(self, node: Any, is_long: bool) -> Expr:
        """An index inside an array that is not that long fits 32 bits, which take fewer registers."""
        value = self.value(node, s64)
        if isinstance(value, Cast) and value.a.type.elem is s32:
            return value.a
        return Imm(value.bits) if isinstance(value, Imm) else value if is_long else convert(value, s32)

    def _leaf(self, node: Any) -> Any:
        if not isinstance(found := self._bound(node), tuple):
            return found
        array, index = found
        elements = self.loaded.setdefault(array.whole, {})
        if found not in elements:
            elements[found] = array.load(index)
        return elements[found]

    def value(self, node: Any, type_: Type) -> Expr:
        """An index or a side of a compare is computed in s64, so that it neither wraps early nor is unsigned."""
        if (node, type_) not in self.known:
            leaf = None if node.is_Number else self._leaf(node)
            if leaf is None:
                leaf = self._computed(node, type_)
            elif type_.is_int and as_expr(leaf).type.is_float:
                raise IRTypeError(f"{node} is used as an integer, and is bound to a float")
            self.known[node, type_] = convert(leaf, type_)
        return self.known[node, type_]

    def _computed(self, node: Any, type_: Type) -> Expr:
        if (_is_real(node) and (type_.is_float or node.is_Integer)) or node is sympy.nan:
            return Imm(float(node.evalf(30)) if type_.is_float else int(node), type_)
        if isinstance(node, sympy.Idx):
            return self.value(node.label, type_)
        if node.is_Add:
            terms = sorted(node.args, key=lambda term: bool(term.as_coeff_Mul()[0].is_negative))
            total = self.value(terms[0], type_)
            for term in terms[1:]:
                is_negative = term.as_coeff_Mul()[0].is_negative
                total = total - self.value(-term, type_) if is_negative else total + self.value(term, type_)
            return total
        if node.is_Mul or node.is_Pow:
            return self._product(node.args if node.is_Mul else [node], type_)
        if isinstance(node, sympy.Piecewise):
            *choices, (last, always) = node.args
            if always is not sympy.true and type_.is_int:
                raise IRTypeError(f"{_named(node)} needs a last piece whose condition is True")
            result = self.value(last, type_) if always is sympy.true else Imm(math.nan, type_)
            for piece, cond in reversed(choices if always is sympy.true else node.args):
                result = select(self.condition(cond), self.value(piece, type_), result)
            return result
        if isinstance(node, sympy.Heaviside):
            return self.value(node.rewrite(sympy.Piecewise), type_)
        if isinstance(node, sympy.Mod) and (type_.is_int or node.is_integer):
            return self.value(node.args[0], s64) % self.value(node.args[1], s64)
        if isinstance(node, sympy.log) and len(node.args) == 2:
            return self.value(sympy.log(node.args[0]) / sympy.log(node.args[1]), type_)
        if function := _ON_INTEGERS_TOO.get(node.func) or (type_.is_float and _FUNCTIONS.get(node.func)):
            return function(*(self.value(arg, type_) for arg in node.args))
        if isinstance(node, sympy.Symbol | sympy.Indexed | AppliedUndef):
            raise IRTypeError(f"{_named(node)} has no binding, and no earlier assignment")
        raise IRTypeError(f"cannot convert {_named(node)} to {'an integer' if type_.is_int else type_}")

    def _product(self, factors: Iterable[Any], type_: Type) -> Expr:
        """One division, if any. A rational factor is a constant, so x/3 is a product."""
        above, below, is_negative = list[Expr](), list[Expr](), False
        for factor in factors:
            if factor is sympy.S.NegativeOne:
                is_negative = not is_negative
            elif not factor.is_Pow or (type_.is_float and _is_real(factor)) or self.lookup(factor) is not None:
                above.append(self.value(factor, type_))
            elif factor.exp.is_Rational and factor.exp.is_negative and type_.is_float:
                below.append(self._power(factor.base, -factor.exp, type_))
            else:
                above.append(self._power(factor.base, factor.exp, type_))
        result: Expr = reduce(operator.mul, above) if above else Imm(1, type_)
        result = result / reduce(operator.mul, below) if below else result
        return -result if is_negative else result

    def _power(self, base: Any, exponent: Any, type_: Type) -> Expr:
        value, is_small = self.value(base, type_), exponent.is_Rational and 0 < exponent <= _MOST_MULTIPLIED
        if is_small and exponent.q == 1:
            return _by_squaring(value, int(exponent))
        if type_.is_int:
            raise IRTypeError(f"cannot convert the power {sympy.Pow(base, exponent)} to an integer")
        if is_small and exponent.q == 2:
            root = functions.sqrt(value)
            return _by_squaring(value, exponent.p // 2) * root if exponent.p > 1 else root
        power = self.value(exponent, type_)
        return functions.exp2(power) if base == 2 else functions.pow(value, power)

    def condition(self, node: Any) -> Expr:
        if node is sympy.true or node is sympy.false:
            return Imm(bool(node))
        if isinstance(leaf := self._leaf(node), Expr) and leaf.type.is_bool:
            return leaf
        if node.is_Relational:
            type_ = s64 if node.lhs.is_integer and node.rhs.is_integer else self.float_type
            return _COMPARES[node.rel_op](self.value(node.lhs, type_), self.value(node.rhs, type_))  # type: ignore[no-any-return]
        if node.func in _LOGIC:
            return reduce(_LOGIC[node.func], map(self.condition, node.args))
        if isinstance(node, sympy.Not):
            return ~self.condition(node.args[0])
        if isinstance(node, sympy.ITE):
            return self.condition(node.to_nnf())
        raise IRTypeError(f"cannot convert {_named(node)} to a condition")


def _by_squaring(value: Expr, exponent: int) -> Expr:
    if exponent == 1:
        return value
    half = _by_squaring(value, exponent // 2)
    return half * half * value if exponent % 2 else half * half
