"""The value of `bitcast`."""

from __future__ import annotations

from collections.abc import Sequence

from jitir.interp.operators import Value, from_stored, stored_dtype, to_stored
from jitir.ir.intrinsics import Options, implement
from jitir.ir.lanes import BITCAST
from jitir.ir.types import Type, parse_type


def _evaluate(values: Sequence[Value], types: Sequence[Type], options: Options) -> Value:
    to = parse_type(str(options[0]))
    return from_stored(to_stored(values[0], types[0]).view(stored_dtype(to)), to)


implement(BITCAST, evaluate=_evaluate)
