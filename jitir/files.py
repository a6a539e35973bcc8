"""Reads and prints kernels, in either style."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TypeVar

from jitir.errors import EmitError, Location, ParseError, UsageError
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.ir.target import Target
from jitir.limits import MAX_FILE_BYTES
from jitir.onednn.logs import Stage, find_stages
from jitir.onednn.printer import onednn_lines
from jitir.text.parser import Line, code_lines, is_jitir_style, parse_module
from jitir.text.printer import Lines, joined, module_lines

_Item = TypeVar("_Item")
STYLES = ("jitir", "onednn")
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
    return _module(_numbered(io.StringIO(text, newline=None)), file, None, None, None)


def stages(path: FilePath) -> list[list[Stage]]:
    """For each kernel of a oneDNN log, its stages in order."""
    if isinstance(found := _scan(read_lines(path), str(path)), Module):
        raise ParseError("this is jitir's own text, which has no stages", Location(str(path), 0))
    return found


def numbered_stages(path: FilePath, kernel: int | None = None) -> list[tuple[int, list[Stage]]]:
    """The number and the stages of each kernel of a log, or of the one with that number."""
    kernels = list(enumerate(stages(path), 1))
    return kernels if kernel is None else [_pick(kernels, kernel, str(path))]


def contents(path: FilePath) -> tuple[int, int]:
    """How many kernels a file holds, and the most stages that one has. jitir's own text has none."""
    found = _scan(read_lines(path), str(path))
    return (len(found.kernels), 0) if isinstance(found, Module) else (len(found), max(map(len, found)))


def to_text(program: Kernel | Module, style: str = "jitir") -> str:
    return joined(to_lines(program, style))


def to_lines(program: Kernel | Module, style: str = "jitir") -> Lines:
    """The lines of `to_text`, each with the statement that starts on it."""
    if style not in STYLES:
        raise UsageError(f"unknown style {style!r}; the choices are {', '.join(STYLES)}")
    module = as_module(program)
    if style == "jitir":
        return module_lines(module)
    if len(module.kernels) != 1 or module.host:
        raise EmitError("oneDNN's style holds one kernel and no host; pick a kernel")
    return onednn_lines(module.kernels[0])


def _numbered(lines: Iterable[str]) -> Iterator[Line]:
    return ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())


def read_lines(path: FilePath) -> Iterator[Line]:
    """The lines that are not blank, one at a time, since a log can be large."""
    size = 0
    try:
        # Other programs write into a log too. A bad byte in a kernel's own line fails as that line.
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            for number, line in _numbered(iter(partial(file.readline, MAX_FILE_BYTES + 1), "")):
                if not size and "\0" in line[:100]:
                    raise ParseError("it is not UTF-8 text", Location(str(path), 1))
                size += len(line)
                if size > MAX_FILE_BYTES:
                    cause = f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
                    raise ParseError(cause, Location(str(path), 0))
                yield number, line
    except OSError as error:
        raise ParseError(f"cannot read it: {error.strerror}", Location(str(path), 0)) from None


def _scan(lines: Iterator[Line], file: str) -> Module | list[list[Stage]]:
    """Text in jitir's style, parsed, or else the stages of each of oneDNN's kernels. The first code tells which."""
    for line in lines:
        for _, code in code_lines([line]):
            rest = chain([line], lines)
            return parse_module(list(code_lines(rest)), file) if is_jitir_style(code) else find_stages(rest, file)
    return find_stages((), file)


def _pick(kernels: Sequence[_Item], number: int | None, file: str) -> _Item:
    if number is not None and not 1 <= number <= len(kernels):
        raise ParseError(f"there is no kernel {number}; they count from 1 to {len(kernels)}", Location(file, 0))
    return kernels[-1 if number is None else number - 1]


def _module(
    lines: Iterator[Line], file: str, kernel: int | None, after: str | None, target: Target | str | None
) -> Module:
    if isinstance(found := _scan(lines, file), Module):
        if after is not None:
            raise ParseError("this is jitir's own text, which has no stages to pick from", Location(file, 0))
        return found if kernel is None else Module([_pick(found.kernels, kernel, file)])
    options = _pick(found, kernel, file)
    if after is None:
        stage = next((stage for stage in reversed(options) if stage.whole), options[-1])
        return Module([stage.parse(target)])
    for stage in options:
        if stage.name == after.removesuffix(":1"):
            return Module([stage.parse(target)])
    names = ", ".join(stage.name for stage in options)
    raise ParseError(f"the kernel has no stage after {after}; it has {names}", Location(file, options[0].line))
