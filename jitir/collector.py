"""Pauses Python's cycle collector. A pass or a check makes many objects that live until it ends, and scanning
them again and again takes a fifth of its time on a large kernel."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Whoever pauses it starts it again, so under any order of threads it ends as the program had set it."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
