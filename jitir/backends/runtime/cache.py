"""Compiled code on disk, which any number of processes may share."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@functools.cache
def _stand_in() -> tempfile.TemporaryDirectory[str]:
    """It is removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="jitir-")


def _root() -> Path:
    """What is found there gets run, so a folder in which another user could put it is not used."""
    root = Path(os.environ.get("JITIR_CACHE") or platformdirs.user_cache_dir("jitir")).absolute()
    with contextlib.suppress(OSError):
        root.mkdir(0o700, parents=True, exist_ok=True)
        status = root.stat()
        is_private = status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if is_private and os.access(root, os.W_OK):
            return root
    return Path(_stand_in().name)


def cached(key: Sequence[str], build: Callable[[Path], None]) -> Path:
    """The file that `build` writes to the path it is given. `key` holds everything that the file depends on.

    A file appears by a rename, and is named by its own digest. So none is ever seen half written or changes
    under a process that has loaded it, and one that was damaged is built again.
    """
    folder = _root() / _digest(repr(list(key)).encode())
    folder.mkdir(0o700, exist_ok=True)
    for path in folder.glob("*.bin"):
        if path.stem == _digest(path.read_bytes()):
            return path
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch, "kernel")
        build(draft)
        return draft.replace(folder / f"{_digest(draft.read_bytes())}.bin")
