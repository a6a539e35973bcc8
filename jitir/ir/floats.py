"""Float constants as bit patterns, which tell 0.0 from -0.0 and make a NaN equal itself."""

from __future__ import annotations

import math
import struct
from typing import Any

from jitir.ir.types import Type, bf16, f32, tf32

_FORMATS = {"f16": "<e", "f32": "<f", "f64": "<d"}
EIGHT_BIT_FORMATS = {"hf8": "float8_e4m3fn", "bf8": "float8_e5m2"}  # Their names in ml_dtypes.
DROPPED_BITS = {bf16: 16, tf32: 13}  # These are f32 without so many bits of its mantissa.
F32_NAN = 0x7FC00000


def shortened(bits: Any, type_: Type) -> Any:
    """Round the bits of finite or infinite f32 values to those of bf16 or tf32, to nearest even."""
    dropped = DROPPED_BITS[type_]
    return (bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1)) >> dropped << dropped >> (32 - type_.bits)


def eight_bit_dtype(type_: Type) -> Any:
    import ml_dtypes  # Here, so that building other nodes loads no numpy.

    return getattr(ml_dtypes, EIGHT_BIT_FORMATS[type_.base])


def float_to_bits(value: float, type_: Type) -> int:
    """Round to nearest even. bf16, tf32 and the 8-bit floats are reached through f32."""
    if type_ in DROPPED_BITS:
        return int(shortened(F32_NAN if math.isnan(value) else float_to_bits(value, f32), type_))
    if type_.bits == 8:
        return int(eight_bit_dtype(type_)(bits_to_float(float_to_bits(value, f32), f32)).view("u1"))
    try:
        return int.from_bytes(struct.pack(_FORMATS[type_.base], value), "little")
    except OverflowError:
        return float_to_bits(math.copysign(math.inf, value), type_)


def bits_to_float(bits: int, type_: Type) -> float:
    if type_ in DROPPED_BITS:
        return bits_to_float(bits << 32 - type_.bits, f32)
    if type_.bits == 8:
        import numpy as np

        return float(np.uint8(bits).view(eight_bit_dtype(type_)))
    return float(struct.unpack(_FORMATS[type_.base], bits.to_bytes(type_.size, "little"))[0])
