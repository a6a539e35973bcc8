"""The types, macros and small functions that emitted kernels use. A file gets only those that it needs."""

from __future__ import annotations

import re
from string import Template

from jitir.backends.dialects import Dialect
from jitir.ir.expr import Space
from jitir.ir.types import Type, f32, type_of, u8, u16

_SPACE_MACROS = {Space.GLOBAL: "GLOBAL", Space.SLM: "SLM", Space.REGISTER: "REG"}
_FLOAT_FORMATS = {32: {"MANTISSA": 23, "BIAS": 127}, 64: {"MANTISSA": 52, "BIAS": 1023}}


def _packing(bits: int, mantissa: int, bias: int, too_large: int, nan: int) -> str:
    """Rounds to the nearest value of a narrow float, and to the even one of two."""
    return f"""u{bits} $NAME($T x) {{
  const $U bits = bits_of_$T(x), one = 1;
  const int sign = bits >> ($BITS - {bits}) & {1 << bits - 1:#x};
  const int exponent = (int)(bits << 1 >> ($MANTISSA + 1)) - $BIAS;
  if (exponent > {bias + 1}) return sign | (x != x ? {nan:#x} : {too_large:#x});
  if (exponent < {-bias - mantissa}) return sign;
  const int kept = exponent < {1 - bias} ? {1 - bias} : exponent, dropped = $MANTISSA - {mantissa} + kept - exponent;
  const $U digits = (bits & ((one << $MANTISSA) - 1)) | one << $MANTISSA;
  const $U rounded = (digits + (one << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
  const int magnitude = ((kept + {bias - 1}) << {mantissa}) + (int)rounded;
  return sign | (magnitude < {too_large:#x} ? magnitude : {too_large:#x});
}}"""


# $T is the type that a function is made for, and $U the unsigned one of its width.
_FUNCTIONS = {
    "add": "$T $NAME($T a, $T b) { return ($T)(($U)a + ($U)b); }",
    "sub": "$T $NAME($T a, $T b) { return ($T)(($U)a - ($U)b); }",
    "mul": "$T $NAME($T a, $T b) { return ($T)(($U)a * ($U)b); }",
    "min": "$T $NAME($T a, $T b) { return a < b ? a : b; }",
    "max": "$T $NAME($T a, $T b) { return a > b ? a : b; }",
    # Two zeros differ in the sign bit. LLVM makes a branch of a select on several compares, so each has only one.
    **{
        name: f"""$T $NAME($T a, $T b) {{
  const $T ordered = a {compare} b ? a : b, number = b != b ? a : ordered;
  return a == b ? bits_as_$T(bits_of_$T(a) {signs} bits_of_$T(b)) : number;
}}"""
        for name, compare, signs in (("min_number", "<", "|"), ("max_number", ">", "&"))
    },
    # A divisor of zero is an error in the kernel, but must not bring the process down.
    "div": "$T $NAME($T a, $T b) { return b ? a / b : 0; }",
    "mod": "$T $NAME($T a, $T b) { return b ? a % b : 0; }",
    "div_up": "$T $NAME($T a, $T b) { return b ? a / b + (a % b != 0) : 0; }",
    "floor_div": """$T $NAME($T a, $T b) {
  if (b == 0 || b == -1) return ($T)(($U)a * ($U)b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}""",
    "floor_mod": """$T $NAME($T a, $T b) {
  if (b == 0 || b == -1) return 0;
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}""",
    "floor_div_up": """$T $NAME($T a, $T b) {
  if (b == 0 || b == -1) return ($T)(($U)a * ($U)b);
  return a / b + (a % b != 0 && (a < 0) == (b < 0));
}""",
    "bits_of": "$U $NAME($T x) { union { $T value; $U bits; } both; both.value = x; return both.bits; }",
    "bits_as": "$T $NAME($U x) { union { $T value; $U bits; } both; both.bits = x; return both.value; }",
    "unpack_bf16": "f32 $NAME(u16 x) { return bits_as_f32((u32)x << 16); }",
    "pack_bf16": """u16 $NAME(f32 x) {
  const u32 bits = bits_of_f32(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}""",
    # With a branch in it, whether LLVM vectorises the code around it turns on trifles.
    "unpack_f16": """f32 $NAME(u16 x) {
  const u32 sign = (u32)(x & 0x8000) << 16, rest = x & 0x7fff;
  const u32 denormal = bits_of_f32((f32)(s32)rest * 5.9604644775390625e-8f);
  const u32 normal = (rest << 13) + (rest < 0x7c00 ? 0x38000000 : 0x70000000);
  return bits_as_f32(sign | (rest < 0x400 ? denormal : normal));
}""",
    # E4M3 has no infinity: what is too large becomes NaN, as in ml_dtypes.
    "unpack_hf8": """f32 $NAME(u8 x) {
  const u32 sign = (u32)(x & 0x80) << 24, rest = x & 0x7f;
  if (rest < 8) return bits_as_f32(sign | bits_of_f32((f32)rest * 0.001953125f));
  return bits_as_f32(sign | (rest == 0x7f ? 0x7fc00000 : (rest << 20) + 0x3c000000));
}""",
    "unpack_bf8": """f32 $NAME(u8 x) {
  const u32 sign = (u32)(x & 0x80) << 24, rest = x & 0x7f;
  if (rest < 4) return bits_as_f32(sign | bits_of_f32((f32)rest * 1.52587890625e-5f));
  return bits_as_f32(sign | ((rest << 21) + (rest < 0x7c ? 0x38000000 : 0x70000000)));
}""",
    "pack_f16": _packing(16, 10, 15, too_large=0x7C00, nan=0x7E00),
    "pack_hf8": _packing(8, 3, 7, too_large=0x7F, nan=0x7F),
    "pack_bf8": _packing(8, 2, 15, too_large=0x7C, nan=0x7E),
    "load_unaligned": """$T $NAME(${BYTES}place) {
  union { $T value; u8 bytes[sizeof($T)]; } both;
  for (unsigned at = 0; at < sizeof($T); ++at) both.bytes[at] = place[at];
  return both.value;
}""",
    "store_unaligned": """void $NAME(${BYTES}place, $T value) {
  union { $T value; u8 bytes[sizeof($T)]; } both;
  both.value = value;
  for (unsigned at = 0; at < sizeof($T); ++at) place[at] = both.bytes[at];
}""",
}


def _ptx(result: str, instruction: str, *operands: str) -> tuple[str, str]:
    places, to = ", ".join(f"%{at}" for at in range(len(operands) + 1)), "f" if result == "f32" else "h"
    asm = f'asm("{instruction} {places};" : "={to}"(y) : {", ".join(operands)});'
    return "__CUDA_ARCH__ >= 800", f"{result} y;\n  {asm}\n  return y;"


_HOST_HALVES, _HOST_HALF = "defined(__F16C__) && defined(__FLT16_MAX__)", "union { _Float16 value; u16 bits; } both;"
# Another vendor's half may flush denormals.
_INTEL_HALVES = "defined(cl_khr_fp16) && defined(cl_intel_subgroups)\n#pragma OPENCL EXTENSION cl_khr_fp16 : enable"
# The hardware's own instruction for a function of f32, and the condition under which the compiler has it.
_NATIVE = {
    ("cuda", "unpack_f16"): _ptx("f32", "cvt.f32.f16", '"h"(x)'),
    ("cuda", "pack_f16"): _ptx("u16", "cvt.rn.f16.f32", '"f"(x)'),
    ("cuda", "pack_bf16"): _ptx("u16", "cvt.rn.bf16.f32", '"f"(x)'),
    ("cuda", "min_number"): _ptx("f32", "min.f32", '"f"(a)', '"f"(b)'),
    ("cuda", "max_number"): _ptx("f32", "max.f32", '"f"(a)', '"f"(b)'),
    ("opencl", "unpack_f16"): (_INTEL_HALVES, "return as_half(x);"),
    ("opencl", "pack_f16"): (_INTEL_HALVES, "return as_ushort((half)x);"),
    ("c", "unpack_f16"): (_HOST_HALVES, f"{_HOST_HALF}\n  both.bits = x;\n  return both.value;"),
    ("c", "pack_f16"): (_HOST_HALVES, f"{_HOST_HALF}\n  both.value = x;\n  return both.bits;"),
}


def held_as(type_: Type) -> Type:
    """The C type of one lane's value. A narrower float is held as the f32 of the same value."""
    return f32 if type_.is_float and type_.bits < 32 else type_.elem


def stored_as(type_: Type) -> Type:
    """The C type of one lane in memory."""
    return {8: u8, 16: u16}.get(type_.bits, type_.elem) if type_.is_float else type_.elem


def passed_as(type_: Type) -> Type:
    """The C type of one lane of a kernel's argument. OpenCL cannot pass a bool."""
    return u8 if type_.is_bool else held_as(type_)


class Support:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._macros: dict[str, None] = {}
        self._definitions: dict[str, None] = {}

    def define(self, text: str) -> None:
        """Put text at the top of the file, once."""
        self._definitions[text] = None

    def define_function(self, text: str) -> None:
        for kind, base in re.findall(r"\b(bits_of|bits_as)_(f32|f64)\((?![uf]\d\d x\))", text):  # Those that it calls.
            self.function(kind, type_of(base))
        self.define(f"{self.dialect.helper} {text}")

    def function(self, kind: str, type_: Type, space: Space = Space.REGISTER) -> str:
        """The name of one of `_FUNCTIONS`, made for a type and a space."""
        base, bits = held_as(type_).base, held_as(type_).bits
        name = f"{kind}_{base}{self.space_suffix(space)}"
        fields = {"NAME": name, "T": base, "U": f"u{bits}", "BITS": bits, "BYTES": self.dialect.pointer("u8", space)}
        text = Template(_FUNCTIONS[kind]).substitute(fields | _FLOAT_FORMATS.get(bits, {}))
        if base == "f32" and (self.dialect.name, kind) in _NATIVE:
            (condition, native), (head, _, portable) = _NATIVE[self.dialect.name, kind], text.partition(" {")
            text = f"{head} {{\n#if {condition}\n  {native}\n#else\n  {portable[:-1].strip()}\n#endif\n}}"
        self.define_function(text)
        return name

    def space_suffix(self, space: Space) -> str:
        """Tells apart the functions that differ only in the space of a pointer."""
        return f"_{space.value}" if space in self.dialect.qualifiers else ""

    def place_macro(self, space: Space) -> str:
        name, pointer = _SPACE_MACROS[space], self.dialect.pointer
        place = f"(*({pointer('type', space)})(({pointer('u8', space)})(buffer) + (bytes)))"
        self._macros[f"#define {name}(type, buffer, bytes) {place}"] = None
        return name

    def lanes_macro(self) -> str:
        self._macros[f"#define FOR_LANES(n) {self.dialect.lane_loop_hint} for (int l = 0; l < (n); ++l)"] = None
        return "FOR_LANES"

    def text_before(self, kernels: str) -> str:
        """All that must stand before the kernels."""
        long = self.dialect.long
        names = {"s8": "signed char", "s16": "short", "s32": "int", "s64": long, "f32": "float", "f64": "double"}
        names |= {f"u{bits}": f"unsigned {names[f's{bits}'].removeprefix('signed ')}" for bits in (8, 16, 32, 64)}
        used = set(re.findall(r"\w+", "\n".join([*self._macros, *self._definitions, kernels])))
        extensions = {"f64": "cl_khr_fp64", "atom_cmpxchg": "cl_khr_int64_base_atomics"}
        enabled = [name for word, name in extensions.items() if word in used and self.dialect.name == "opencl"]
        types = [f"typedef {names[name]} __attribute__((may_alias)) {name};" for name in sorted(used & names.keys())]
        sections = (
            [self.dialect.preamble, *(f"#pragma OPENCL EXTENSION {name} : enable" for name in enabled)],
            types,
            self._macros,
            self._definitions,
        )
        return "\n\n".join(filter(None, map("\n".join, sections)))
