"""Arithmetic on shapes, whether their extents are numbers or expressions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def dense_strides(shape: Sequence[Any]) -> list[Any]:
    """Row-major, in elements."""
    strides: list[Any] = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, size if len(strides) == 1 else strides[0] * size)
    return strides
