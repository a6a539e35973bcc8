"""Runs host C, through the system's compiler and ctypes."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from jitir.backends.function import entry_name
from jitir.backends.runtime.cache import cached
from jitir.backends.runtime.passing import Parameters
from jitir.errors import EmitError, RunError, UsageError
from jitir.interp.arguments import Grid, Signature
from jitir.interp.memory import Pointer
from jitir.interp.run import Launcher

_FLAGS = ("-O3", "-ffp-contract=off", "-fPIC", "-shared")
# Tuned for Intel, GCC copies 16 lanes in halves, and a dot that then reads them whole must wait for both stores.
_WHOLE_VECTORS = "-mprefer-vector-width=512"
_OWN_HEADERS = {"<stdbool.h>", "<stdlib.h>", "<immintrin.h>"}
_MOST_ARGUMENTS = 1024 - 4  # ctypes passes 1,024, and the grid takes up to four.


@functools.cache
def _compiler(name: str, options: tuple[str, ...]) -> tuple[list[str], str]:
    """Its command for this CPU, and its macros, which tell its version and the instructions that it may use."""
    for command in ([*shlex.split(name), "-march=native"], shlex.split(name)):
        try:
            done = subprocess.run(
                [*command, *options, "-E", "-dM", "-x", "c", "-"], input="", capture_output=True, text=True
            )
        except OSError:
            break
        if done.returncode == 0:
            return command, done.stdout
    raise UsageError(f"the c back end cannot run {name}: install gcc or clang, or name one in the variable CC")


def _chosen_compiler(options: Sequence[str] = ()) -> tuple[list[str], str]:
    return _compiler(os.environ.get("CC") or "cc", tuple(options))


def compiler_defines(options: Sequence[str] = ()) -> set[str]:
    """The macros that the compiler defines for this CPU, with these further options."""
    return set(re.findall(r"#define (\w+)", _chosen_compiler(options)[1]))


def compiler_flags(defines: Container[str]) -> list[str]:
    """Every CPU that has either dot has VNNI."""
    return [*_FLAGS, _WHOLE_VECTORS] if "__AVX512VNNI__" in defines else [*_FLAGS]


def _library(source: str, options: Sequence[str]) -> Path:
    compiler, macros = _chosen_compiler()
    command = [*compiler, *compiler_flags(compiler_defines()), "-x", "c", "-", "-x", "none", *options, "-lm"]

    def build(path: Path) -> None:
        done = subprocess.run([*command, "-o", path], input=source, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise EmitError(f"{compiler[0]} failed:\n{done.stderr.strip()}")

    return cached([source, macros, *command, *_dependencies(compiler, source, options)], build)


def _dependencies(compiler: list[str], source: str, options: Sequence[str]) -> list[str]:
    """The user's headers, and the files that the options name. A change in one must compile the kernel again."""
    if not options and set(re.findall(r"#\s*include\s*(\S+)", source)) <= _OWN_HEADERS:
        return []
    files = [option for option in options if os.path.isfile(option)]
    command = [*compiler, "-E", "-x", "c", "-", "-x", "none", *options]
    expanded = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace").stdout
    return [expanded, *(hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in files)]


def _address(pointer: Pointer) -> int:
    return pointer.memory.address + pointer.offset


def host_launcher(signature: Signature, source: str, parameters: Parameters, options: Sequence[str]) -> Launcher:
    if len(parameters.dtypes) > _MOST_ARGUMENTS:
        raise EmitError(
            f"{signature.kernel.name} takes {len(parameters.dtypes)} values, counting each lane, "
            f"and host C takes {_MOST_ARGUMENTS}: pass a long vector as an array"
        )
    path = _library(source, options)
    try:
        function = ctypes.CDLL(str(path))[entry_name(signature.kernel)]
    except OSError as error:
        raise EmitError(f"cannot load the compiled kernel: {error}") from None
    dtypes = parameters.dtypes
    c_types: list[Any] = [np.ctypeslib.as_ctypes_type(dtype) if dtype else ctypes.c_void_p for dtype in dtypes]
    cores = parameters.entry.cores
    function.argtypes = [*c_types, *[ctypes.c_int32] * (3 + (cores > 1))]
    plain: list[Any] = [_address if not dtype else float if issubclass(dtype, np.floating) else int for dtype in dtypes]

    def launch(args: Sequence[Any], grid: Grid) -> None:
        passed = [convert(value) for convert, value in zip(plain, parameters.values(args))]
        if cores == 1:
            failed = function(*passed, *grid)
        else:
            with ThreadPoolExecutor(cores) as pool:  # ctypes releases the GIL.
                failed = sum(pool.map(functools.partial(function, *passed, *grid), range(cores)))
        if failed:
            raise RunError(f"there is not enough memory for one group of {signature.kernel.name}")

    return launch
