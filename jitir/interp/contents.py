"""What sampled memory holds. Each byte depends only on its index, a seed and the `Fill`."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jitir.errors import UsageError
from jitir.ir.floats import float_to_bits
from jitir.ir.types import Type, parse_type, u8

STYLES = ("tame", "edges", "small", "any", "flags", "zero")


class Fill(NamedTuple):
    """`tame` floats are finite and below 2. `edges` are the special values of the type, which each element goes
    through as `turn` counts up. `small`, `flags` (0 or 1) and `zero` suit indices, and `any` is any bits."""

    style: str = "tame"
    type: Type = u8
    turn: int = 0

    def __str__(self) -> str:
        return f"{self.style} {self.type} {self.turn}"

    @classmethod
    def parse(cls, text: object) -> Fill:
        words = str(text).split()
        if len(words) != 3 or words[0] not in STYLES or not words[2].isdecimal():
            raise UsageError(f"the contents of memory look like 'edges f32 0', got {text!r}")
        return cls(words[0], parse_type(words[1]).elem, int(words[2][:9]))


def edge_bits(type_: Type) -> list[int]:
    """The bits of the values at which arithmetic is most often wrong."""
    top = 1 << type_.bits - 1
    if not type_.is_float:
        return [0, 1, 2 * top - 1, top, top - 1, top + 1, 2, 2 * top - 2, top // 2, top // 2 - 1]
    infinity, one = float_to_bits(math.inf, type_), float_to_bits(1.0, type_)
    sizes = [0, one, infinity, 1, infinity - 1]  # With the least denormal, and the greatest finite number.
    return [*sizes, *(top | size for size in sizes), float_to_bits(math.nan, type_)]


@functools.cache
def _choices(style: str, type_: Type) -> Any:
    numbers: Any = {"small": range(8), "flags": range(2), "zero": range(1)}.get(style)
    if type_.is_float and numbers:
        numbers = [float_to_bits(x, type_) for x in (np.arange(-64, 64) / 7 if style == "small" else numbers)]
    return np.array(numbers or edge_bits(type_), np.uint64)


def _mixed(indices: Any, seed: int) -> Any:
    mixed = (indices.astype(np.uint64) + np.uint64(seed * 0x9E3779B1 % (1 << 64))) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)


def noise(indices: Any, seed: int, fill: Fill) -> Any:
    """The bytes at these indices."""
    if fill.style in ("tame", "any"):
        return (_mixed(indices, seed) >> np.uint64(56)).astype(np.uint8) & np.uint8(
            0xBF if fill.style == "tame" else 0xFF
        )
    elements, places = np.divmod(indices, fill.type.size)
    choices = _choices(fill.style, fill.type)
    picks = ((_mixed(elements, seed) >> np.uint64(40)) + np.uint64(fill.turn)) % np.uint64(len(choices))
    return (choices[picks] >> (8 * places).astype(np.uint64)).astype(np.uint8)
