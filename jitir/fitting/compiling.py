"""`jitir.compile`, which can fit a kernel to a register cap first."""

from __future__ import annotations

from collections.abc import Sequence

from jitir.backends.runtime import compiled, cuda
from jitir.fitting.search import fit
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.ir.target import Target


def compile(
    program: Kernel | Module,
    backend: str = "c",
    options: Sequence[str] = (),
    exact: bool = True,
    lanes: int | None = None,
    cores: int = 1,
    *,
    regs: int | None = None,
    target: Target | str | None = None,
) -> compiled.Compiled:
    """Compile for the back end `c`, `opencl` or `cuda`. `options` go to its compiler.

    Without `exact`, a device may flush denormals and round its divisions as it can, and contractions may use its
    matrix unit. Each thread becomes `lanes` GPU threads, by default as many as suit its vectors and the device.
    Host C spreads the groups over so many `cores`.
    With `regs` or `target`, `fit` rewrites each kernel first. For `cuda` the target is by default the GPU's.
    """
    if regs is not None or target is not None:
        target = target or (cuda.open_device().architecture if backend == "cuda" else None)
        module = as_module(program)
        program = Module([fit(kernel, target, regs).kernel for kernel in module.kernels], module.host)
    return compiled.compile(program, backend, options, exact, lanes, cores)
