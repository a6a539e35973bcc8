"""Loads the code that a user names."""

from __future__ import annotations

import pkgutil
import traceback
from typing import Any

from jitir.errors import Location, UsageError


def user_code(name: str, failure: str) -> Any:
    """A module, or `module:attribute`. Whatever goes wrong as it loads is reported with its place."""
    try:
        return pkgutil.resolve_name(name if ":" in name else f"{name}:")
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        loc = Location(frames[-1].filename, frames[-1].lineno or 0) if frames else None
        raise UsageError(f"{failure}: {error}", loc) from error
