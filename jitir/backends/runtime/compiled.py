"""Turns a kernel or a module into a Python callable."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from jitir.backends.dialects import dialect_named
from jitir.backends.runtime.cuda import cuda_launcher
from jitir.backends.runtime.host import host_launcher
from jitir.backends.runtime.opencl import opencl_launcher
from jitir.backends.runtime.passing import Parameters
from jitir.backends.source import source_of
from jitir.errors import UsageError
from jitir.interp.arguments import Signature
from jitir.interp.run import Launcher, runnable
from jitir.ir.kernel import Kernel, Module

_LAUNCHERS = {"c": host_launcher, "cuda": cuda_launcher}


class Compiled:
    """Takes the arguments of `jitir.run`, checks them, runs the whole grid and waits for it."""

    def __init__(self, signature: Signature, launcher: Launcher) -> None:
        self._signature, self._launcher = signature, launcher

    def __call__(self, /, *args: Any, grid: Any = None, **named: Any) -> None:
        signature = self._signature
        self._launcher(*signature.bind(signature.in_order(args, named), grid))


def compile(program: Kernel | Module, backend: str = "c", options: Sequence[str] = (), exact: bool = True) -> Compiled:
    """Compile for the back end `c`, `opencl` or `cuda`. `options` go to its compiler.

    Without `exact`, a device may flush denormals and round its divisions as it can.
    """
    dialect = dialect_named(backend)
    if isinstance(options, str):
        raise UsageError(f"options must be a list of strings, as in {options.split()}")

    def launcher_of(signature: Signature) -> Launcher:
        source = source_of([signature.kernel], dialect)
        launcher: Any = partial(opencl_launcher, exact=exact) if backend == "opencl" else _LAUNCHERS[backend]
        return launcher(signature, source.text, Parameters(signature.kernel, source.entries[0]), options)  # type: ignore[no-any-return]

    return Compiled(*runnable(program, launcher_of))
