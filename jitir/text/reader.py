"""Reads kernels from files and strings, in either style."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import TypeVar

from jitir.errors import Location, ParseError
from jitir.ir.kernel import Kernel, Module
from jitir.ir.target import Target
from jitir.limits import MAX_FILE_BYTES
from jitir.text.onednn import Stage, find_stages
from jitir.text.parser import Line, code_lines, is_jitir_style, parse_module

_Item = TypeVar("_Item")
FilePath = str | os.PathLike[str]


def read(
    path: FilePath,
    kernel: int | None = None,
    after: str | None = None,
    *,
    target: Target | str | None = None,
    regs: int | None = None,
    reserved: int | None = None,
) -> Kernel:
    """One kernel of a file or log. `kernel` counts from 1 and `after` names a pass; each defaults to the last."""
    return read_module(path, kernel, after, target=target, regs=regs, reserved=reserved).kernels[-1]


def read_module(
    path: FilePath,
    kernel: int | None = None,
    after: str | None = None,
    *,
    target: Target | str | None = None,
    regs: int | None = None,
    reserved: int | None = None,
) -> Module:
    """Like `read`, but a file in jitir's style gives all of its kernels and its host, unless one is picked."""
    return _module(read_lines(path), str(path), kernel, after, target).with_target(target, regs, reserved)


def parse(text: str, file: str = "<text>") -> Kernel:
    """Like `read`, for a string."""
    return parse_all(text, file).kernels[-1]


def parse_all(text: str, file: str = "<text>") -> Module:
    """Like `read_module`, for a string."""
    return _module(_numbered(io.StringIO(text, newline=None).read()), file, None, None, None)


def stages(path: FilePath) -> list[list[Stage]]:
    """For each kernel of a oneDNN log, its stages in order."""
    lines = read_lines(path)
    if _has_version(lines):
        raise ParseError("this is jitir's own text, which has no stages", Location(str(path), 0))
    return _found_stages(lines, str(path))


def _numbered(text: str) -> list[Line]:
    return list(enumerate(text.split("\n"), 1))


def read_lines(path: FilePath) -> list[Line]:
    try:
        # Other programs write into a log too. A bad byte in a kernel's own line fails as that line.
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ParseError(f"cannot read it: {error.strerror}", Location(str(path), 0)) from None
    if len(text) > MAX_FILE_BYTES:
        raise ParseError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", Location(str(path), 0))
    if "\0" in text[:100]:
        raise ParseError("it is not UTF-8 text", Location(str(path), 1))
    return _numbered(text)


def _has_version(lines: list[Line]) -> bool:
    first = next((code for line in lines if (code := code_lines([line]))), None)
    return first is not None and is_jitir_style(first[0][1])


def _found_stages(lines: list[Line], file: str) -> list[list[Stage]]:
    kernels = find_stages(lines, file)
    if not kernels:
        cause = "the log holds no kernel; oneDNN prints them under ONEDNN_VERBOSE=debuginfo=200"
        raise ParseError(cause, Location(file, 0))
    return kernels


def _pick(kernels: Sequence[_Item], number: int | None, file: str) -> _Item:
    if number is not None and not 1 <= number <= len(kernels):
        raise ParseError(f"there is no kernel {number}; they count from 1 to {len(kernels)}", Location(file, 0))
    return kernels[-1 if number is None else number - 1]


def _module(lines: list[Line], file: str, kernel: int | None, after: str | None, target: Target | str | None) -> Module:
    if _has_version(lines):
        if after is not None:
            raise ParseError("this is jitir's own text, which has no stages to pick from", Location(file, 0))
        module = parse_module(code_lines(lines), file)
        return module if kernel is None else Module([_pick(module.kernels, kernel, file)])
    options = _pick(_found_stages(lines, file), kernel, file)
    if after is None:
        stage = next((stage for stage in reversed(options) if stage.whole), options[-1])
        return Module([stage.parse(target)])
    for stage in options:
        if stage.name == after.removesuffix(":1"):
            return Module([stage.parse(target)])
    names = ", ".join(stage.name for stage in options)
    raise ParseError(f"the kernel has no stage after {after}; it has {names}", Location(file, options[0].line))
