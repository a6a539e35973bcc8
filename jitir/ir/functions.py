"""Functions that an expression defines, such as oneDNN's PReLU and saturating cast, and opaque values."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from jitir.errors import IRTypeError
from jitir.ir import pins  # noqa: F401 - It declares its functions.
from jitir.ir.expr import Apply, Binary, Cast, Expr, Imm, Select, Var, cast, grid_var
from jitir.ir.intrinsics import Function, Options, declare
from jitir.ir.ops import Op
from jitir.ir.types import Type, parse_type


def _prelu(args: Sequence[Expr], options: Options) -> Expr:
    if len(args) != 2 or options:
        raise IRTypeError("prelu takes a value and a slope")
    value, slope = args
    return Select(value < 0, value * slope, value)


def _saturated(args: Sequence[Expr], options: Options) -> Expr:
    if len(args) != 1 or len(options) != 1:
        raise IRTypeError("sat takes one value, and a type as its option")
    (value,), to = args, parse_type(str(options[0]))
    if value.type.is_int and to.is_int:  # A cast from a float saturates anyway.
        for op, end in ((Op.MAX, max(to.lo, value.type.lo)), (Op.MIN, min(to.hi, value.type.hi))):
            value = cast(args[0].type, Binary(op, value, Imm(end, value.type.elem)))
    return Cast(to, value)


def defined_function(name: str, expand: Callable[[Sequence[Expr], Options], Expr], cost: int) -> Function:
    """A function whose meaning is the expression `expand(args, options)`, which gives its type, value and code."""

    def result_type(types: Sequence[Type], options: Options) -> Type:
        return expand([Var("operand", type_) for type_ in types], options).type

    return Function(name, result_type, cost=cost, expand=expand)


def opaque(name: str, type_: Type, *args: Expr, cost: int = 1) -> Expr:
    """A value that jitir knows nothing about, but that it depends only on `name` and `args`, and cannot fail.

    With no arguments it may differ from group to group.
    """
    return Apply(OPAQUE.name, args or [grid_var("group_id", 0)], (name, str(type_), cost))


def _opaque_type(types: Sequence[Type], options: Options) -> Type:
    if [type(option) for option in options] != [str, str, int] or int(options[2]) < 0:
        raise IRTypeError("an opaque value has a name, a type and a cost, as in @opaque[tid, s32, 2](x)")
    if not re.fullmatch(r"[A-Za-z_]\w*", str(options[0]), re.ASCII):
        raise IRTypeError(f"the name of an opaque value must be an identifier, got {options[0]!r}")
    return parse_type(str(options[1]))


PRELU = declare(defined_function("prelu", _prelu, cost=2))
SATURATE = declare(defined_function("sat", _saturated, cost=1))
OPAQUE = declare(Function("opaque", _opaque_type, cost=lambda options: int(options[2])))
