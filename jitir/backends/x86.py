"""A dot in host C: one function, with a form for each x86 extension that helps, and a portable one.

The compiler's macros choose. `jitir.compile` asks it for the CPU that it runs on.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from jitir.backends.calls import CallSite
from jitir.backends.dialects import C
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
        values = {"c": self.load("acc" + after)}
        for name, given, one in zip("xy", "ab", is_one):
            values[name] = self.op("set1_epi32", f"(int){given}") if one else self.load(given + after)
        return self.constants(values)

    def constants(self, values: Mapping[str, str]) -> list[str]:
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


def _avx2_bf16(register: _Register) -> list[str]:
    """Plain FMAs, which are exact unless some value lies next to zero. Declares `sum`, and sets `tiny` if one does.

    Without its sign and less one, a zero is the largest number, and a denormal is among the smallest.
    """
    op, vector = register.op, register.type

    def less_one(value: str, bits: int) -> str:
        return op(f"add_epi{bits}", op(f"add_epi{bits}", value, value), op("set1_epi32", -1))

    def fused(part: Callable[[str], str], acc: str) -> str:
        return f"({vector}i)" + op("fmadd_ps", *(f"({vector}){value}" for value in (part("x"), part("y"), acc)))

    sums = op("min_epu32", op("min_epu32", less_one("c", 32), less_one("half", 32)), less_one("sum", 32))
    values = {
        "half": fused(lambda word: op("and_si", word, op("set1_epi32", -(1 << 16))), "c"),
        "sum": fused(lambda word: op("slli_epi32", word, 16), "half"),
        "sums": op("or_si", sums, op("set1_epi32", 0xFFFF)),
        "least": op("min_epu16", op("min_epu16", less_one("x", 16), less_one("y", 16)), "sums"),
        "found": op("subs_epu16", op("set1_epi16", 0x100), "least"),
    }
    return [*register.constants(values), f"tiny |= !{op('testz_si', 'found', 'found')};"]


def _block(register: _Register, is_one: Sequence[bool], work: Sequence[str], value: str, first: int = 0) -> list[str]:
    result = register.store("out" + f" + {first}" * bool(first), value)
    return ["  {", *(f"    {line}" for line in (*register.operands(is_one, first), *work, result)), "  }"]


def with_x86_forms(site: CallSite, lane: str, acc: Type, a: Type, b: Type, is_one: Sequence[bool]) -> str:
    """Defines the function for a whole dot, given that for one lane, and returns its name.

    `is_one` says of each operand whether it is one word for all lanes, or an array of words.
    """
    name = f"{lane}_x{acc.lanes}" + "".join(f"_one_{word}" for word, one in zip("ab", is_one) if one)
    words = ", ".join(f"u32 {word}" if one else f"const u32 *{word}" for word, one in zip("ab", is_one))
    parameters = f"({acc.elem} *restrict out, const {acc.elem} *acc, {words})"
    x, y = (word if one else f"{word}[l]" for word, one in zip("ab", is_one))
    loop = f"{C.lane_loop_hint} for (int l = 0; l < {acc.lanes}; ++l) out[l] = {lane}(acc[l], {x}, {y});"
    site.define(_INCLUDE)
    site.define(f"__attribute__((noinline, unused)) static void portable_{name}{parameters} {{\n  {loop}\n}}")
    wide, narrow = _Register(acc.lanes), _Register(min(acc.lanes, _AVX2_LANES))
    native = _avx512_bf16(wide) if a is bf16 else _avx512_vnni(wide, a, b)
    work, value = (_avx2_bf16(narrow), "sum") if a is bf16 else ([], _avx2_bytes(narrow, a, b))
    avx2 = [line for first in range(0, acc.lanes, narrow.lanes) for line in _block(narrow, is_one, work, value, first)]
    portable = f"portable_{name}(out, acc, a, b);"
    lines = [
        f"__attribute__((always_inline)) void {name}{parameters} {{",
        "#if " + " && ".join(f"defined({macro})" for macro in native_macros(a)),
        *_block(wide, is_one, (), native),
        "#elif defined(__AVX2__) && defined(__FMA__)",
        *(["  int tiny = 0;", *avx2, f"  if (__builtin_expect(tiny, 0)) {portable}"] if a is bf16 else avx2),
        "#else",
        f"  {portable}",
        "#endif",
        "}",
    ]
    site.define_function("\n".join(lines))
    return name
