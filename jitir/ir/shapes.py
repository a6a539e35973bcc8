"""Arithmetic on shapes, whether their extents are numbers or expressions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitir.ir.expr import Buffer, Dim


def dims_of(buffer: Buffer) -> list[Dim]:
    """Its sizes, and then its strides."""
    return [Dim(buffer, axis, kind) for kind in ("size", "stride") for axis in range(buffer.rank)]


def dense_strides(shape: Sequence[Any]) -> list[Any]:
    """Row-major, in elements."""
    strides: list[Any] = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, size if len(strides) == 1 else strides[0] * size)
    return strides
