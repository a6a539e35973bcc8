"""Math functions on floats, lane by lane. docs/math.md says which are exact, and bounds the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from jitir.errors import IRTypeError
from jitir.ir.expr import Apply, Expr, Operand, as_expr, cast
from jitir.ir.intrinsics import Function, Options, declare
from jitir.ir.make import broadcast, maximum
from jitir.ir.types import Type, common_type, f32, f64

FAST = ("fast",)  # The option that lets a device use its approximate instruction for f32.
FUNCTIONS: dict[str, Function] = {}


def _declare(name: str, cost: int, operands: int = 1, fast_cost: int = 0) -> None:
    def result_type(types: Sequence[Type], options: Options) -> Type:
        if len(types) != operands:
            raise IRTypeError(f"{name} takes {operands} operand{'s' * (operands > 1)}, got {len(types)}")
        if options and not (fast_cost and options == FAST):
            raise IRTypeError(f"{name} has {'only the option fast' if fast_cost else 'no options'}")
        type_ = reduce(common_type, types)
        if not type_.is_float:
            raise IRTypeError(f"{name} takes floats, not {type_}: convert it first, as in f32(x)")
        return type_

    def expand(args: Sequence[Expr], options: Options) -> Expr:
        """The call on operands of one type, f32 or f64, which is all that the interpreter and back ends see."""
        type_ = result_type([arg.type for arg in args], options)
        wide = f64 if type_.elem is f64 else f32
        uniform = [broadcast(cast(wide.x(arg.type.lanes), arg), type_.lanes) for arg in args]
        return cast(type_, Apply(name, uniform, options))

    def price(options: Options) -> int:
        return fast_cost if options else cost

    FUNCTIONS[name] = declare(Function(name, result_type, cost=price, expand=expand, per_lane=True))


def _call(name: str, *values: Operand, fast: bool = False) -> Expr:
    """Python's numbers take the type of the floats beside them."""
    floats = [value.type.elem for value in values if isinstance(value, Expr) and value.type.is_float]
    beside = reduce(common_type, floats) if floats else f32
    return Apply(name, [as_expr(value, beside) for value in values], FAST * fast)


def _unary(name: str, cost: int) -> Callable[[Operand], Expr]:
    _declare(name, cost)
    return lambda x: _call(name, x)


class _Approximable:
    """A function of one operand. With `fast=True` a device may use its approximate instruction."""

    def __init__(self, name: str, cost: int, fast_cost: int) -> None:
        self.name = name
        _declare(name, cost, fast_cost=fast_cost)

    def __call__(self, x: Operand, *, fast: bool = False) -> Expr:
        return _call(self.name, x, fast=fast)


_declare("fma", 1, operands=3)
_declare("pow", 60, operands=2)
_declare("abs", 1)
floor, ceil, trunc, rint = (_unary(name, 1) for name in ("floor", "ceil", "trunc", "rint"))
tanh, erf = _unary("tanh", 20), _unary("erf", 25)
rcp, sqrt, rsqrt = _Approximable("rcp", 8, 1), _Approximable("sqrt", 8, 1), _Approximable("rsqrt", 4, 1)
exp, exp2, log = _Approximable("exp", 10, 2), _Approximable("exp2", 4, 1), _Approximable("log", 25, 2)
sin, cos = _Approximable("sin", 30, 2), _Approximable("cos", 30, 2)


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """`a * b + c`, rounded once."""
    return _call("fma", a, b, c)


def pow(base: Operand, exponent: Operand) -> Expr:
    return _call("pow", base, exponent)


def abs(x: Operand) -> Expr:
    """The magnitude. The least signed integer is its own, since integers wrap."""
    if isinstance(x, Expr) and x.type.is_int:
        return maximum(x, -x) if x.type.signed else x
    return _call("abs", x)
