"""Checks where a report will go, before the work that fills it."""

from __future__ import annotations

import os
from collections.abc import Iterable

from jitir.errors import Location, UsageError


def check_destination(path: str | None, inputs: Iterable[str]) -> None:
    if path is None or path == "-":
        return
    real = os.path.realpath(path)
    if real in map(os.path.realpath, inputs):
        raise UsageError("it is an input, so the report will not replace it", Location(path, 0))
    if os.path.isdir(real):
        raise UsageError("cannot write it: it is a folder", Location(path, 0))
    if not os.path.isdir(os.path.dirname(real)):
        raise UsageError("cannot write it: its folder does not exist", Location(path, 0))
