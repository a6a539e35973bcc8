"""Times candidates on an NVIDIA GPU, where there is one of the kernel's architecture."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from jitir.backends.runtime import cuda
from jitir.backends.runtime.compiled import compile
from jitir.errors import UsageError
from jitir.interp.arguments import declared_extents, scalar_value
from jitir.interp.operators import stored_dtype
from jitir.interp.program import Program
from jitir.ir.expr import Buffer, Expr, Var
from jitir.ir.kernel import Kernel, Param
from jitir.ir.shapes import dense_strides
from jitir.ir.types import f32, f64

Timer = Callable[[Kernel], float]
_FEWEST_THREADS = 1 << 17  # Fewer do not fill a GPU, so their time is a latency and says little about spills.
_RUNS = 5


def gpu_timer(kernel: Kernel, inputs: Mapping[str, Any]) -> Timer:
    """`inputs` has the scalars by name, and any arrays that are not to be random. A `UsageError` says why not."""
    if kernel.target.compiler != "ptxas":
        raise UsageError("jitir times only on NVIDIA's GPUs")
    try:
        found = cuda.open_device().architecture
    except UsageError:
        raise UsageError("there is no GPU") from None
    if found != kernel.target.name:
        raise UsageError(f"the GPU here is {found}")
    if missing := [p.symbol.name for p in kernel.params if p.symbol.name not in inputs and not _can_make_up(p)]:
        raise UsageError(f"the inputs lack {', '.join(missing)}")
    program = Program(kernel)
    scalars: dict[Expr, Any] = {
        p.symbol: scalar_value(p, inputs[p.symbol.name]) for p in kernel.params if isinstance(p.symbol, Var)
    }
    groups = prod(int(program.evaluate(extent, scalars)) for extent in kernel.grid)
    if groups * prod(kernel.threads) < _FEWEST_THREADS:
        raise UsageError(f"a launch of {groups * prod(kernel.threads)} threads does not fill a GPU")

    def argument(param: Param) -> Any:
        given = inputs.get(param.symbol.name)
        if given is None:
            return _made_up(program, param, scalars)
        return given.copy() if isinstance(given, np.ndarray) else given

    def timer(candidate: Kernel) -> float:
        run, arguments, times = compile(candidate, "cuda"), list(map(argument, kernel.params)), []
        for _ in range(_RUNS):
            run(*arguments)
            assert run.seconds is not None
            times.append(run.seconds)
        return min(times)

    return timer


def _can_make_up(param: Param) -> bool:
    """Integers may be indices, which must be right."""
    is_float = isinstance(param.symbol, Buffer) and param.symbol.elem in (f32, f64)
    return is_float and bool(param.shape) and None not in param.shape + param.strides


def _made_up(program: Program, param: Param, scalars: dict[Expr, Any]) -> Any:
    extents = list(declared_extents(program, param, scalars))
    shape, strides = ([value for kind, _, value in extents if kind == wanted] for wanted in ("size", "stride"))
    strides = strides or list(dense_strides(shape))
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    flat = np.random.default_rng(0).uniform(0.5, 1.5, count).astype(stored_dtype(param.symbol.elem))  # type: ignore[attr-defined]
    return np.lib.stride_tricks.as_strided(flat, shape, [stride * flat.itemsize for stride in strides])
