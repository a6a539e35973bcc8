"""The code of `bitcast`."""

from __future__ import annotations

from jitir.analysis.ranges import Ranges
from jitir.backends.calls import CallSite
from jitir.backends.operators import Code, Operators, c_cast
from jitir.backends.support import stored_as
from jitir.ir.intrinsics import implement
from jitir.ir.lanes import BITCAST
from jitir.ir.types import parse_type


def _expression(site: CallSite) -> str:
    assert site.operands[0] is not None
    operators = Operators(site._support, Ranges())
    source, to = site.operands[0].type.elem, parse_type(str(site.options[0]))
    bits = operators.to_memory(Code(str(site.args[0])), source)
    if stored_as(source).is_float:
        bits = operators.helper("bits_of", source, bits)
    if stored_as(to).is_float:
        return operators.helper("bits_as", to, bits).text
    return operators.from_memory(Code(f"({c_cast(stored_as(to), bits).text})"), to).text


implement(BITCAST, expression=_expression)
