"""Runs a kernel on its whole grid, or a module's host with its launches, on numpy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitir.errors import RunError, UsageError
from jitir.interp.arguments import Grid, Signature
from jitir.interp.grid import CheckedThread, run_grid
from jitir.interp.program import Program
from jitir.interp.thread import Event
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.ir.stmt import Launch

Launcher = Callable[[Sequence[Any], Grid], list[Event] | None]  # Runs a kernel on bound arguments.


class _HostThread(CheckedThread):
    def __init__(self, kernels: dict[str, tuple[Signature, Launcher]]) -> None:
        super().__init__()
        self._kernels = kernels

    def launch(self, stmt: Launch, grid: list[int], args: list[Any]) -> None:
        signature, launcher = self._kernels[stmt.kernel]
        try:
            bound = signature.bind(args, grid)
        except UsageError as error:
            raise RunError(f"cannot launch {stmt.kernel}: {error.cause}") from None
        self.events += launcher(*bound) or ()


def runnable(program: Kernel | Module, launcher_of: Callable[[Signature], Launcher]) -> tuple[Signature, Launcher]:
    """What a kernel or a module takes, and how to run it, given how to run a kernel.

    A module's host always runs in the interpreter.
    """
    if isinstance(program, Kernel):
        signature = Signature(program)
        return signature, launcher_of(signature)
    program = as_module(program)
    if program.host is None:
        if len(program.kernels) != 1:
            raise UsageError(f"a module of {len(program.kernels)} kernels needs a host; pick one with kernel_named")
        return runnable(program.kernels[0], launcher_of)
    host = Program(program.host, program)
    kernels = {kernel.name: runnable(kernel, launcher_of) for kernel in program.kernels}

    def run_host(args: Sequence[Any], grid: Grid) -> list[Event]:
        if grid != (1, 1, 1):
            raise UsageError("a module takes no grid: its host gives one to each launch")
        inputs: dict[Any, Any] = dict(zip((param.symbol for param in host.kernel.params), args))
        return host.run(_HostThread(kernels), inputs).events

    return Signature(program.host, program), run_host


def _interpreted(signature: Signature) -> Launcher:
    program = Program(signature.kernel)
    return lambda args, grid: run_grid(program, args, signature.written, grid)


def run(program: Kernel | Module, /, *args: Any, grid: Any = None, **named: Any) -> list[Event]:
    """Run every thread, which changes the arrays in place. Returns the calls that it could only record.

    `grid` has one to three extents. It defaults to the grid that the kernel declares, or else to one group.
    """
    signature, launcher = runnable(program, _interpreted)
    return launcher(*signature.bind(signature.in_order(args, named), grid)) or []
