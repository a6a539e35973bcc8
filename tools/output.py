"""Writes results, so that a failure never leaves a file half written."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from jitir.errors import JitirError, Location, UsageError


def check_destination(path: str | None, inputs: Iterable[str] = ()) -> None:
    """Fails before the work that fills a file, which may take minutes."""
    if path is None or path == "-":
        return
    real = os.path.realpath(path)
    if real in map(os.path.realpath, inputs):
        raise UsageError("it is an input, so the output will not replace it", Location(path, 0))
    if os.path.isdir(real):
        raise UsageError("cannot write it: it is a folder", Location(path, 0))
    if not os.path.isdir(os.path.dirname(real)):
        raise UsageError("cannot write it: its folder does not exist", Location(path, 0))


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
