"""A dot in host C: one function, with a form for each x86 extension that helps, and a portable one.

The compiler's macros choose. `jitir.compile` asks it for the CPU that it runs on.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from jitir.backends.calls import CallSite
from jitir.ir.types import Type, bf16

_INCLUDE = "#ifdef __AVX2__\n#include <immintrin.h>\n#endif"
_AVX2_LANES = 8


def native_macros(operand: Type) -> tuple[str, str]:
    """Where the compiler defines both, a dot of these elements is one instruction."""
    return "__AVX512BF16__" if operand is bf16 else "__AVX512VNNI__", "__AVX512VL__"


@attrs.frozen
class _Register:
    """The names of the intrinsics for one width."""

    lanes: int

    @property
    def type(self) -> str:
        return f"__m{self.lanes * 32}"

    def op(self, name: str, *args: object) -> str:
        prefix = "_mm" if self.lanes == 4 else f"_mm{self.lanes * 32}"
        return f"{prefix}_{name.replace('_si', f'_si{self.lanes * 32}')}({', '.join(map(str, args))})"

    def load(self, place: str) -> str:
        return self.op("loadu_si", f"(const {self.type}i *)({place})")

    def store(self, place: str, value: str) -> str:
        return self.op("storeu_si", f"({self.type}i *)({place})", value) + ";"

    def operands(self, is_one: Sequence[bool], first_lane: int = 0) -> list[str]:
        """Declares `c`, `x` and `y`."""
        after = f" + {first_lane}" * bool(first_lane)
        x, y = (self.op("set1_epi32", f"(int){name}") if one else self.load(name + after) for name, one in zip("ab", is_one))
        values = {"c": self.load("acc" + after), "x": x, "y": y}
        return [f"const {self.type}i {name} = {value};" for name, value in values.items()]


def _avx512_bf16(register: _Register) -> str:
    vector = register.type
    return f"({vector}i)" + register.op("dpbf16_ps", f"({vector})c", f"({vector}bh)x", f"({vector}bh)y")


def _avx512_vnni(register: _Register, a: Type, b: Type) -> str:
    """The instruction takes unsigned bytes first and signed ones second."""
    if a.signed != b.signed:
        return register.op("dpbusd_epi32", "c", *("yx" if a.signed else "xy"))
    # Flipping its top bit gives one operand the other sign, and moves it by that bit. A second dot takes that back.
    top = register.op("set1_epi8", -128)
    moved = (register.op("xor_si", "x", top), "y") if a.signed else ("x", register.op("xor_si", "y", top))
    excess = register.op("dpbusd_epi32", register.op("setzero_si"), *((top, "y") if a.signed else ("x", top)))
    return register.op("sub_epi32", register.op("dpbusd_epi32", "c", *moved), excess)


def _avx2_bytes(register: _Register, a: Type, b: Type) -> str:
    """The even bytes, and then the odd ones, are extended to 16 bits, where a pair of products cannot saturate."""
    shifts = ["srai_epi16" if type_.signed else "srli_epi16" for type_ in (a, b)]
    even = [register.op(shift, register.op("slli_epi16", name, 8), 8) for shift, name in zip(shifts, "xy")]
    odd = [register.op(shift, name, 8) for shift, name in zip(shifts, "xy")]
    products = register.op("add_epi32", register.op("madd_epi16", *even), register.op("madd_epi16", *odd))
    return register.op("add_epi32", "c", products)


def _block(register: _Register, is_one: Sequence[bool], value: str, first_lane: int = 0) -> list[str]:
    result = register.store("out" + f" + {first_lane}" * bool(first_lane), value)
    return ["  {", *(f"    {line}" for line in (*register.operands(is_one, first_lane), result)), "  }"]


def with_x86_forms(site: CallSite, lane: str, acc: Type, a: Type, b: Type, is_one: Sequence[bool]) -> str:
    """Defines the function for a whole dot, given that for one lane, and returns its name.

    `is_one` says of each operand whether it is one word for all lanes, or an array of words.
    """
    name = f"{lane}_" + "_".join("1" if one else str(acc.lanes) for one in is_one) + f"_to_{acc.lanes}"
    words = [f"u32 {word}" if one else f"const u32 *{word}" for word, one in zip("ab", is_one)]
    wide, narrow = _Register(acc.lanes), _Register(min(acc.lanes, _AVX2_LANES))
    native = _avx512_bf16(wide) if a is bf16 else _avx512_vnni(wide, a, b)
    lines = [
        f"void {name}({acc.elem} *restrict out, const {acc.elem} *acc, {', '.join(words)}) {{",
        "#if " + " && ".join(f"defined({macro})" for macro in native_macros(a)),
        *_block(wide, is_one, native),
    ]
    if a is not bf16:
        lines.append("#elif defined(__AVX2__)")
        for first in range(0, acc.lanes, narrow.lanes):
            lines += _block(narrow, is_one, _avx2_bytes(narrow, a, b), first)
    x, y = (word if one else f"{word}[l]" for word, one in zip("ab", is_one))
    portable = f"  for (int l = 0; l < {acc.lanes}; ++l) out[l] = {lane}(acc[l], {x}, {y});"
    site.define(_INCLUDE)
    site.define_function("\n".join([*lines, "#else", '  _Pragma("GCC unroll 1")', portable, "#endif", "}"]))
    return name
