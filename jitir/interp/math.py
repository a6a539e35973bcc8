"""The values of the math functions, and of `bitcast`.

Those of f32 are computed in f64 and then rounded, and `fast` changes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jitir.interp.operators import Value, from_stored, stored_dtype, to_stored
from jitir.ir.intrinsics import Options, implement
from jitir.ir.lanes import BITCAST
from jitir.ir.math import FUNCTIONS
from jitir.ir.types import Type, f64, parse_type

_IN_F64: dict[str, Callable[..., Value]] = {  # numpy has the rest under their own names.
    "rcp": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: [math.erf(lane) for lane in x],
}


def _fma_f64(a: float, b: float, c: float) -> float:
    """Exact in integers, whose quotient Python rounds correctly."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    (an, ad), (bn, bd), (cn, cd) = a.as_integer_ratio(), b.as_integer_ratio(), c.as_integer_ratio()
    numerator = an * bn * cd + cn * ad * bd
    try:
        return numerator / (ad * bd * cd) if numerator else a * b + c  # Only the floats know the sign of a zero.
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def _fma_f32(a: float, b: float, c: float) -> float:
    """The product is exact in f64. The sum is rounded to odd, so that rounding it again to f32 does no harm."""
    product = a * b
    total = product + c
    if math.isfinite(total) and (error := math.fsum((product, c, -total))) and not total / math.ulp(total) % 2:
        return math.nextafter(total, math.copysign(math.inf, error))
    return total


def _fma(values: Sequence[Value], types: Sequence[Type], options: Options) -> Value:
    return list(map(_fma_f64 if types[0].elem is f64 else _fma_f32, *(value.tolist() for value in values)))


def _widened(function: Callable[..., Value], values: Sequence[Value], types: Sequence[Type], options: Options) -> Value:
    return function(*(value.astype(np.float64) for value in values))


def _bitcast(values: Sequence[Value], types: Sequence[Type], options: Options) -> Value:
    to = parse_type(str(options[0]))
    return from_stored(to_stored(values[0], types[0]).view(stored_dtype(to)), to)


implement(BITCAST, evaluate=_bitcast)
for _name, _declared in FUNCTIONS.items():
    implement(
        _declared, evaluate=_fma if _name == "fma" else partial(_widened, _IN_F64.get(_name) or getattr(np, _name))
    )
