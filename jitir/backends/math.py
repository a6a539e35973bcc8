"""The code of the math functions."""

from __future__ import annotations

from functools import partial

from jitir.backends.calls import CallSite
from jitir.ir.intrinsics import implement
from jitir.ir.math import FUNCTIONS
from jitir.ir.types import f32

_NATIVE = {name: f"native_{name}({{}})" for name in ("sqrt", "rsqrt", "exp", "exp2", "log", "sin", "cos")}
_FAST = {
    "c": {},
    "opencl": {**_NATIVE, "rcp": "native_recip({})"},
    "cuda": {"rcp": "__fdividef(1.0f, {})", **{name: f"__{name}f({{}})" for name in ("exp", "log", "sin", "cos")}},
}


def _expression(name: str, site: CallSite) -> str:
    args = ", ".join(map(str, site.args))
    is_f32 = site.operands[0] is not None and site.operands[0].type.elem is f32
    if is_f32 and site.options and name in _FAST[site.dialect]:
        return _FAST[site.dialect][name].format(args)
    if name == "rcp":
        return f"(1 / {args})"
    if name == "rsqrt" and site.dialect == "c":
        return f"(1 / {_expression('sqrt', site)})"
    stem = "fabs" if name == "abs" else name
    # Built-in functions need no <math.h>, whose macros could hide the kernel's names.
    return f"{'__builtin_' * (site.dialect == 'c')}{stem}{'f' * (is_f32 and site.dialect != 'opencl')}({args})"


def _statement(name: str, site: CallSite) -> str:
    assert site.operands[0] is not None
    if (lanes := site.operands[0].type.lanes) == 1:
        return f"{site.result} = {_expression(name, site)};"
    lane = CallSite(tuple(f"{arg}[l]" for arg in site.args), site.operands, site._support, site.options)
    return f"for (int l = 0; l < {lanes}; ++l) {site.result}[l] = {_expression(name, lane)};"


for _name, _declared in FUNCTIONS.items():
    implement(_declared, expression=partial(_expression, _name), code=partial(_statement, _name))
