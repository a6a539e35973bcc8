"""Turns a kernel or a module into a Python callable."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from jitir.backends.dialects import dialect_named
from jitir.backends.lanes.mapping import Mapping
from jitir.backends.runtime.cuda import cuda_launcher
from jitir.backends.runtime.host import host_launcher
from jitir.backends.runtime.opencl import device_mapping, opencl_launcher
from jitir.backends.runtime.passing import Parameters
from jitir.backends.source import Entry, source_of
from jitir.errors import UsageError
from jitir.interp.arguments import Signature
from jitir.interp.run import Launcher, runnable
from jitir.ir.kernel import Kernel, Module

_LAUNCHERS = {"c": host_launcher, "cuda": cuda_launcher}


class Compiled:
    """Takes the arguments of `jitir.run`, checks them, runs the whole grid and waits for it."""

    def __init__(self, signature: Signature, launcher: Launcher, entries: dict[str, Entry]) -> None:
        self._signature, self._launcher = signature, launcher
        self.lanes = {name: entry.lanes for name, entry in entries.items()}
        self.remarks = [f"{name}: {entry.remark}" for name, entry in entries.items() if entry.remark]

    def __call__(self, /, *args: Any, grid: Any = None, **named: Any) -> None:
        signature = self._signature
        self._launcher(*signature.bind(signature.in_order(args, named), grid))


def compile(
    program: Kernel | Module,
    backend: str = "c",
    options: Sequence[str] = (),
    exact: bool = True,
    lanes: int | None = None,
) -> Compiled:
    """Compile for the back end `c`, `opencl` or `cuda`. `options` go to its compiler.

    Without `exact`, a device may flush denormals and round its divisions as it can, and contractions may use its
    matrix unit. Each thread becomes `lanes` GPU threads, by default as many as suit its vectors and the device.
    """
    dialect = dialect_named(backend)
    if isinstance(options, str):
        raise UsageError(f"options must be a list of strings, as in {options.split()}")

    mapping = device_mapping(lanes, exact) if backend == "opencl" else Mapping(lanes, exact)
    entries: dict[str, Entry] = {}

    def launcher_of(signature: Signature) -> Launcher:
        source = source_of([signature.kernel], dialect, mapping)
        entries[signature.kernel.name] = source.entries[0]
        launcher: Any = partial(opencl_launcher, exact=exact) if backend == "opencl" else _LAUNCHERS[backend]
        return launcher(signature, source.text, Parameters(signature.kernel, source.entries[0]), options)  # type: ignore[no-any-return]

    return Compiled(*runnable(program, launcher_of), entries)
