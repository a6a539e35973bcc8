"""Writes `dot`, `contract` and `ukernel`, with the same bits in every dialect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from string import Template
from typing import Any

from jitir.backends.calls import CallSite
from jitir.backends.dialects import C
from jitir.backends.x86 import with_x86_forms
from jitir.ir.contexts import PRODUCT_TYPES, UKERNELS
from jitir.ir.dots import CONTRACT, DOT, Contraction, group_size
from jitir.ir.intrinsics import implement
from jitir.ir.types import Type, bf16, parse_type, s32, s64, u32

_Factors = Callable[[int], tuple[str, str]]  # The elements of a and b for one slot of a group of terms.

_FUSED = {"c": "__builtin_fmaf", "opencl": "fma", "cuda": "__fmaf_rn"}

_FLUSH = """f32 flushed_f32(f32 x) {
  const u32 bits = bits_of_f32(x);
  return bits_as_f32(bits & 0x7f800000 ? bits : bits & 0x80000000);
}"""

# The operands are flushed already. Just below 2^-126 an f32 has lost a bit, but twice the sum has not.
_BF16_STEP = Template("""f32 step_bf16(f32 acc, f32 x, f32 y) {
  const u32 sum = bits_of_f32($FMA(x, y, acc)), twice = bits_of_f32($FMA(x + x, y, acc + acc));
  return bits_as_f32(twice & 0x7f000000 ? sum : sum & 0x80000000);
}""")

_BF16_LANE = """f32 dot_bf16_bf16(f32 acc, u32 a, u32 b) {
  acc = step_bf16(flushed_f32(acc), flushed_f32(bits_as_f32(a & 0xffff0000)), flushed_f32(bits_as_f32(b & 0xffff0000)));
  return step_bf16(acc, flushed_f32(bits_as_f32(a << 16)), flushed_f32(bits_as_f32(b << 16)));
}"""

_BYTES_LANE = Template("""s32 dot_${A}_$B(s32 acc, u32 a, u32 b) {
  const s32 low = ($A)a * ($B)b + ($A)(a >> 8) * ($B)(b >> 8);
  const s32 high = ($A)(a >> 16) * ($B)(b >> 16) + ($A)(a >> 24) * ($B)(b >> 24);
  return (s32)((u32)acc + (u32)(low + high));
}""")


def _operand_types(site: CallSite) -> list[Type]:
    return [operand.type for operand in site.operands if operand is not None]


def _define_bf16_step(site: CallSite) -> None:
    site.define_function(_FLUSH)
    site.define_function(_BF16_STEP.substitute(FMA=_FUSED[site.dialect]))


def _lane_function(site: CallSite, a: Type, b: Type) -> str:
    """One lane of a dot, whose elements are packed into two words."""
    if a is bf16:
        _define_bf16_step(site)
    site.define_function(_BF16_LANE if a is bf16 else _BYTES_LANE.substitute(A=a, B=b))
    return f"dot_{a}_{b}"


def _packing(name: str, elements: Any, type_: Type) -> list[str]:
    """Declares the words that hold a vector of narrow elements."""
    group = group_size(type_)
    slots = [f"{elements}[{group} * _at + {slot}]" for slot in range(group)]
    bits = [f"bits_of_f32({slot}) >> 16" if type_.elem is bf16 else f"(u32)(u8){slot}" for slot in slots]
    word = " | ".join(f"({each}) << {slot * type_.bits}" for slot, each in enumerate(bits))
    words = type_.lanes // group
    return [f"u32 {name}[{words}];", f"for (int _at = 0; _at < {words}; ++_at) {name}[_at] = {word};"]


def dot_code(site: CallSite) -> str:
    """The options, if there are any, name the elements of operands that may be packed into words already."""
    (acc, *types), lines = _operand_types(site), list[str]()
    a, b = [parse_type(str(name)) for name in site.options] or [type_.elem for type_ in types]
    lane = _lane_function(site, a, b)
    words: list[tuple[str, bool]] = []  # Each with whether it is one word for all lanes.
    for name, arg, type_ in zip(("_a", "_b"), site.args[1:], types):
        lines += [] if type_.elem is u32 else _packing(name, arg, type_)
        words.append((str(arg) if type_.elem is u32 else name, type_.lanes == 1))
    if site.dialect == "c":
        function = with_x86_forms(site, lane, acc, a, b, [is_one for _, is_one in words])
        return "\n".join([*lines, f"{function}({site.result}, {site.args[0]}, {words[0][0]}, {words[1][0]});"])
    left, right = (name if is_one else f"{name}[_at]" for name, is_one in words)
    step = f"{site.result}[_at] = {lane}({site.args[0]}[_at], {left}, {right});"
    return "\n".join([*lines, '_Pragma("unroll")', f"for (int _at = 0; _at < {acc.lanes}; ++_at) {step}"])


def multiply_add(site: CallSite, operand: Type, acc: str, x: str, y: str) -> str:
    if operand is bf16:
        _define_bf16_step(site)
        return f"step_bf16({acc}, flushed_f32({x}), flushed_f32({y}))"
    if operand.is_float:
        return f"{acc} + __fmul_rn({x}, {y})" if site.dialect == "cuda" else f"{acc} + {x} * {y}"
    return f"(s32)((u32){acc} + (u32)({x} * {y}))"


def _product(
    site: CallSite, operand: Type, index: Type, extents: Sequence[object], start: str, factors: _Factors, c: str
) -> str:
    """Loops over rows `_i`, groups of terms from `_p`, and columns `_j`. `start` and `c` are one element each."""
    (m, n, k), group = extents, group_size(operand)
    hint = C.lane_loop_hint if site.dialect == C.name else ""
    columns = f"{hint} for ({index} _j = 0; _j < {n}; ++_j)".lstrip()
    first = f"{k} ? flushed_f32({start}) : {start}" if operand is bf16 else start
    # In a pair of bf16 the odd term goes first. For 8 bits the order makes no difference.
    slots = range(group)[:: -1 if operand is bf16 else 1]
    steps = [f"{c} = {multiply_add(site, operand, c, *factors(slot))};" for slot in slots]
    whole_groups = "\n      ".join(steps)
    return f"""
for ({index} _i = 0; _i < {m}; ++_i) {{
  {columns} {c} = {first};
  {index} _p = 0;
  for (; _p + {group} <= {k}; _p += {group})
    {columns} {{
      {whole_groups}
    }}
  for (; _p < {k}; ++_p)
    {columns} {steps[slots.index(0)]}
}}"""


def contract_code(site: CallSite) -> str:
    types = _operand_types(site)
    shape, in_c = Contraction.of(types[1], site.options), f"_i * {site.options[1]} + _j"

    def item(at: int, name: str | None, index: str) -> str:
        return f"{name}[{index}]" if types[at].lanes > 1 else str(name)

    def factors(slot: int) -> tuple[str, str]:
        in_b = f"_p * {shape.n} + _j * {shape.b_index(0, 1)} + {shape.b_index(slot, 0)}"
        return item(1, site.args[1], f"_i * {shape.k} + _p + {slot}"), item(2, site.args[2], in_b)

    start, c = item(0, site.args[0], in_c), item(0, site.result, in_c)
    return _product(site, types[1].elem, s32, shape[:3], start, factors, c)


def ukernel_code(dtype: Type, site: CallSite) -> str:
    *extents, lda, ldb, ldc, beta = (f"(s64){arg}" for arg in site.args[:-3])
    last = len(site.args) - 1
    c = f"{site.pointer(last, PRODUCT_TYPES[dtype])}[_i * {ldc} + _j]"

    def item(at: int, index: str) -> str:
        stored = f"{site.pointer(at, dtype)}[{index}]"
        return f"bits_as_f32((u32){stored} << 16)" if dtype is bf16 else stored

    def factors(slot: int) -> tuple[str, str]:
        return item(last - 2, f"_i * {lda} + _p + {slot}"), item(last - 1, f"(_p + {slot}) * {ldb} + _j")

    return _product(site, dtype, s64, extents, f"({beta} ? {c} : 0)", factors, c)


implement(DOT, code=dot_code)
implement(CONTRACT, code=contract_code)
for _dtype, _ukernel in UKERNELS.items():
    implement(_ukernel, code=partial(ukernel_code, _dtype))
