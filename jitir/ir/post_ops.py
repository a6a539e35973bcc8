"""The two functions on tensor data that oneDNN's post-ops use: PReLU, and the saturating cast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitir.errors import IRTypeError
from jitir.ir.expr import Binary, Cast, Expr, Imm, Select, cast
from jitir.ir.intrinsics import Function
from jitir.ir.ops import Op
from jitir.ir.types import parse_type


def _prelu(args: Sequence[Expr], options: Any) -> Expr:
    if len(args) != 2 or options:
        raise IRTypeError("prelu takes a value and a slope")
    value, slope = args
    return Select(value < 0, value * slope, value)


def _saturated(args: Sequence[Expr], options: Any) -> Expr:
    if len(args) != 1 or len(options) != 1:
        raise IRTypeError("sat takes one value, and a type as its option")
    (value,), to = args, parse_type(str(options[0]))
    if value.type.is_int and to.is_int:  # A cast from a float saturates anyway.
        for op, end in ((Op.MAX, max(to.lo, value.type.lo)), (Op.MIN, min(to.hi, value.type.hi))):
            value = cast(args[0].type, Binary(op, value, Imm(end, value.type.elem)))
    return Cast(to, value)


PRELU = Function.defined_by("prelu", _prelu, cost=2)
SATURATE = Function.defined_by("sat", _saturated, cost=1)
