"""Gives an opaque value an arbitrary meaning, which is the same in every kernel and on every run of a sample."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import shake_128

import numpy as np

from jitir.interp.contents import Fill, noise
from jitir.interp.operators import Value, dtype_of, from_stored, stored_dtype
from jitir.ir.functions import OPAQUE
from jitir.ir.intrinsics import Options, implement
from jitir.ir.types import Type, parse_type

_FILL = ContextVar[Fill]("fill")


@contextmanager
def opaque_values(fill: Fill) -> Iterator[None]:
    """Within it they are drawn like the contents of memory."""
    token = _FILL.set(fill)
    try:
        yield
    finally:
        _FILL.reset(token)


def _evaluate(values: Sequence[Value], types: Sequence[Type], options: Options) -> Value:
    """Tame ones are small whole numbers, which every type holds, and which often pass a kernel's guards."""
    type_, fill = parse_type(str(options[1])), _FILL.get(Fill())
    turn = 0 if fill.style == "edges" else fill.turn  # `noise` goes through the edges in turn.
    digest = shake_128(repr((options[0], turn, [value.tolist() for value in values])).encode())
    if fill.style != "tame" and type_.bits >= 8:
        data = noise(np.arange(type_.size), int(digest.hexdigest(4), 16), fill._replace(type=type_.elem))
        return from_stored(data.view(stored_dtype(type_)), type_)
    small = np.frombuffer(digest.digest(type_.lanes), np.uint8) % (1 << min(type_.bits, 4))
    return (small.astype(np.int8) - 8 * (type_.base == "s4")).astype(dtype_of(type_))


implement(OPAQUE, evaluate=_evaluate)
