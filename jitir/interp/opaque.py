"""Gives an opaque value an arbitrary meaning, which is the same in every kernel and on every run."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import shake_128

import numpy as np

from jitir.interp.operators import Value, dtype_of
from jitir.ir.functions import OPAQUE
from jitir.ir.intrinsics import Options, implement
from jitir.ir.types import Type, parse_type


def _evaluate(values: Sequence[Value], types: Sequence[Type], options: Options) -> Value:
    """Small whole numbers, which every type holds, and which often pass a kernel's guards."""
    type_ = parse_type(str(options[1]))
    digest = shake_128(repr((options[0], [value.tolist() for value in values])).encode()).digest(type_.lanes)
    return (np.frombuffer(digest, np.uint8) % (1 << min(type_.bits - type_.signed, 4))).astype(dtype_of(type_))


implement(OPAQUE, evaluate=_evaluate)
