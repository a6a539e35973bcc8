"""Float constants as bit patterns, which tell 0.0 from -0.0 and make a NaN equal itself."""

from __future__ import annotations

import math
import struct

from jitir.ir.types import Type, bf16, f32

_FORMATS = {"f16": "<e", "f32": "<f", "f64": "<d"}
_BF16_NAN = 0x7FC0


def float_to_bits(value: float, type_: Type) -> int:
    """Round to nearest even. bf16 is reached through f32."""
    if type_ is bf16:
        wide = float_to_bits(value, f32)
        return _BF16_NAN if math.isnan(value) else (wide + 0x7FFF + (wide >> 16 & 1)) >> 16
    try:
        return int.from_bytes(struct.pack(_FORMATS[type_.base], value), "little")
    except OverflowError:
        return float_to_bits(math.copysign(math.inf, value), type_)


def bits_to_float(bits: int, type_: Type) -> float:
    if type_ is bf16:
        return bits_to_float(bits << 16, f32)
    return float(struct.unpack(_FORMATS[type_.base], bits.to_bytes(type_.size, "little"))[0])
