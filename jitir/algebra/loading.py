"""Loads sympy on first use, since that takes longer than most commands that never simplify."""

from __future__ import annotations

import threading
from functools import cache
from importlib import import_module
from typing import Any

_LOCK = threading.Lock()


@cache
def load_sympy() -> Any:
    with _LOCK:  # Its modules import each other in circles, which fails if two threads do it at once.
        return import_module("sympy")
