"""Writes results, so that a failure never leaves a file half written."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from jitir.errors import JitirError, Location


def write_output(path: str | os.PathLike[str] | None, content: str | bytes) -> None:
    """None or `-` is standard output."""
    if path is None or os.fspath(path) in ("-", "/dev/stdout"):
        sys.stdout.write(content) if isinstance(content, str) else sys.stdout.buffer.write(content)
        return
    data = content.encode() if isinstance(content, str) else content
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # A device or a pipe cannot be replaced.
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise JitirError(f"cannot write it: {error.strerror}", Location(str(path), 0)) from None


def _replace(path: Path, data: bytes) -> None:
    partial = path.with_name(f".jitir-{os.urandom(6).hex()}.tmp")
    try:
        partial.write_bytes(data)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
