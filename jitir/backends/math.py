"""The code of the math functions."""

from __future__ import annotations

from functools import partial

from jitir.backends.calls import CallSite
from jitir.backends.pins import define_ptx
from jitir.ir.intrinsics import implement
from jitir.ir.math import FUNCTIONS
from jitir.ir.types import f32

# The instruction of NVIDIA's special function unit, its operand, and the factor of its result.
_APPROXIMATE = {name: (name, "x", "") for name in ("rcp", "sqrt", "rsqrt", "sin", "cos")}
_APPROXIMATE |= {"exp2": ("ex2", "x", ""), "exp": ("ex2", "x * 1.442695f", ""), "log": ("lg2", "x", " * 0.6931472f")}


def _expression(name: str, site: CallSite) -> str:
    args = ", ".join(map(str, site.args))
    is_f32 = site.operands[0] is not None and site.operands[0].type.elem is f32
    if is_f32 and site.options and site.dialect == "opencl":
        return f"native_{'recip' if name == 'rcp' else name}({args})"
    if is_f32 and site.options and site.dialect == "cuda":
        instruction, operand, factor = _APPROXIMATE[name]
        ptx = f'asm("{instruction}.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"({operand}));\n  return x{factor};'
        exact = _exact(name, "x", True, site.dialect)
        define_ptx(site, f"f32 fast_{name}(f32 x)", ptx, f"return {exact};")
        return f"fast_{name}({args})"
    return _exact(name, args, is_f32, site.dialect)


def _exact(name: str, args: str, is_f32: bool, dialect: str) -> str:
    if name == "rcp":
        return f"(1 / {args})"
    if name == "rsqrt" and dialect == "c":
        return f"(1 / {_exact('sqrt', args, is_f32, dialect)})"
    stem = "fabs" if name == "abs" else name
    # Built-in functions need no <math.h>, whose macros could hide the kernel's names.
    return f"{'__builtin_' * (dialect == 'c')}{stem}{'f' * (is_f32 and dialect != 'opencl')}({args})"


for _name, _declared in FUNCTIONS.items():
    implement(_declared, expression=partial(_expression, _name))
