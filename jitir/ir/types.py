"""Value types. There is one object per type, so `is` compares them."""

from __future__ import annotations

import re
from typing import Any

import attrs

from jitir.errors import IRTypeError
from jitir.limits import MAX_LANES

TYPE_PATTERN = r"(?:[su](?:4|8|16|32|64)|[hb]f8|b?f16|t?f32|f64|bool)(?:x[0-9]{1,9})?"
_BITS = {"bool": 1, "ptr": 64, "hf8": 8, "bf8": 8, "f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "f64": 64} | {
    f"{sign}{bits}": bits for sign in "su" for bits in (4, 8, 16, 32, 64)
}


@attrs.frozen(eq=False, repr=False)
class Type:
    """A scalar, vector or pointer type. Get one from `type_of`, or as `s32.x(8)`."""

    base: str
    lanes: int
    bits: int  # Of one lane.
    size: int  # Bytes in all lanes.
    is_int: bool
    is_float: bool
    is_bool: bool
    signed: bool
    lo: int
    hi: int

    @property
    def elem(self) -> Type:
        return _TYPES[self.base, 1]

    def x(self, lanes: int) -> Type:
        """The vector of `lanes` elements of this type."""
        return _TYPES.get((self.base, lanes)) or type_of(self.base, lanes)

    def wrap(self, value: int) -> int:
        """The value of this integer type that has the same low bits."""
        return ((value - self.lo) & (self.hi - self.lo)) + self.lo

    def __repr__(self) -> str:
        return self.base if self.lanes == 1 else f"{self.base}x{self.lanes}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type_of, (self.base, self.lanes)


_TYPES: dict[tuple[str, int], Type] = {}


def type_of(base: str, lanes: int = 1) -> Type:
    if found := _TYPES.get((base, lanes)):
        return found
    if base not in _BITS:
        raise IRTypeError(f"unknown type {base}")
    if not 1 <= lanes <= (1 if base == "ptr" else MAX_LANES):
        raise IRTypeError(f"{base} cannot have {lanes} lanes; the limit for a vector is {MAX_LANES}")
    bits, signed = _BITS[base], base[0] == "s"
    lo = -(1 << (bits - 1)) if signed else 0
    made = Type(
        base=base,
        lanes=lanes,
        bits=bits,
        size=(bits * lanes + 7) // 8,
        is_int=base[0] in "su",
        is_float="f" in base,
        is_bool=base == "bool",
        signed=signed,
        lo=lo,
        hi=lo + (1 << bits) - 1,
    )
    return _TYPES.setdefault((base, lanes), made)


_BY_NAME: dict[str, Type] = {}


def parse_type(name: str) -> Type:
    """The type that prints as `name`, such as `u64x16`."""
    if name not in _BY_NAME:
        if not re.fullmatch(TYPE_PATTERN, name):
            raise IRTypeError(f"unknown type {name}")
        base, _, lanes = name.partition("x")
        _BY_NAME[name] = type_of(base, int(lanes or 1))
    return _BY_NAME[name]


bool_, ptr = type_of("bool"), type_of("ptr")
s8, s16, s32, s64 = (type_of(f"s{bits}") for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (type_of(f"u{bits}") for bits in (8, 16, 32, 64))
f16, bf16, f32, f64 = (type_of(name) for name in ("f16", "bf16", "f32", "f64"))
hf8, bf8, tf32, s4, u4 = (type_of(name) for name in ("hf8", "bf8", "tf32", "s4", "u4"))


def common_lanes(*types: Type) -> int:
    lanes = max(t.lanes for t in types)
    if any(t.lanes not in (1, lanes) for t in types):
        raise IRTypeError(f"operands have different lane counts: {', '.join(map(str, types))}")
    return lanes


def common_type(a: Type, b: Type) -> Type:
    """The type in which two numbers meet, by C's usual arithmetic conversions."""
    if not ((a.is_int or a.is_float) and (b.is_int or b.is_float)):
        hint = "; pack a mask first, as in u16(mask)" if a.is_bool or b.is_bool else ""
        raise IRTypeError(f"expected two numbers, got {a} and {b}{hint}")
    if a.is_float and b.is_float:
        elem = f32 if a.bits == b.bits and a.base != b.base else max(a, b, key=lambda t: t.bits)
    elif a.is_float or b.is_float:
        elem = a if a.is_float else b
    else:
        elem = max((s32 if t.bits < 32 else t for t in (a, b)), key=lambda t: (t.bits, not t.signed))
    return elem.x(common_lanes(a, b))
