"""Prints kernels as one file of C, OpenCL C or CUDA."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import attrs

from jitir.backends.barriers import with_loops_closed
from jitir.backends.chains import with_chains_rolled
from jitir.backends.dialects import BACKEND_OF, OPENCL, C, Dialect, dialect_named
from jitir.backends.function import KernelFunction
from jitir.backends.host_function import HostFunction
from jitir.backends.lanes.mapping import HardwareThread, Mapping
from jitir.backends.lanes.normalize import is_reduction
from jitir.backends.ramps import with_ramps_inlined
from jitir.backends.support import Support
from jitir.backends.words import with_dots_on_words
from jitir.errors import EmitError
from jitir.ir.atomics import ATOMICS
from jitir.ir.expr import Apply, Dim, Expr
from jitir.ir.headers import with_stored_headers
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.ir.stmt import Send, Store
from jitir.ir.types import s4, tf32, u4
from jitir.ir.verify import verify
from jitir.ir.visitor import Mutator
from jitir.ir.walk import statements


@attrs.frozen
class Entry:
    """How to launch one kernel of a source."""

    dims: list[Dim]  # The sizes and strides that follow its own arguments.
    threads: tuple[int, int, int]
    dynamic_slm: int
    lanes: int  # GPU threads for each of the IR's.
    cores: int  # With more than one, host C takes the number of a part of the grid, and runs only that.
    remark: str


@attrs.frozen
class Source:
    text: str
    entries: list[Entry]


class _Expander(Mutator):
    """Writes out the functions that an expression defines, and refuses the types that have no code."""

    shares_answers = True

    def __init__(self, dialect: Dialect, keeps_reductions: bool = False) -> None:
        self.dialect, self._keeps_reductions = dialect, keeps_reductions

    def generic_visit(self, node: Any) -> Any:
        if isinstance(node, Expr | Store) and node.type.elem in (tf32, s4, u4):
            raise EmitError(f"the {self.dialect.name} back end cannot express {node.type.elem}")
        node = super().generic_visit(node)
        if not isinstance(node, Apply) or (self._keeps_reductions and is_reduction(node)):
            return node
        return node.expanded()


def _spread(kernel: Kernel, dialect: Dialect, mapping: Mapping) -> HardwareThread:
    return mapping.apply(_Expander(dialect, keeps_reductions=True).mutate(with_stored_headers(kernel)), dialect.name)


def hardware_thread(kernel: Kernel) -> HardwareThread:
    """What `emit` makes of one of the kernel's threads by default, for the compiler of the kernel's target."""
    try:
        return _spread(kernel, dialect_named(BACKEND_OF.get(kernel.target.compiler, C.name)), Mapping())
    except EmitError as error:
        return HardwareThread(kernel, 1, f"It has no source: {error.cause}.")


def _function(kernel: Kernel, support: Support, mapping: Mapping) -> tuple[KernelFunction, str]:
    """In the form that suits the dialect's compilers, with a remark on its lanes."""
    dialect = support.dialect
    kernel, lanes, remark = _spread(kernel, dialect, mapping)
    if lanes > 1:
        return KernelFunction(kernel, support, lanes), remark
    kernel = with_dots_on_words(with_ramps_inlined(with_chains_rolled(_Expander(dialect).mutate(kernel))))
    if dialect is C:
        if mapping.cores > 1 and any(isinstance(s, Send) and s.message.op in ATOMICS for s in statements(kernel)):
            return HostFunction(kernel, support), "It runs on one core, since host C's atomics are plain updates."
        return HostFunction(kernel, support, mapping.cores), remark
    return KernelFunction(with_loops_closed(kernel) if dialect is OPENCL else kernel, support), remark


def source_of(kernels: Sequence[Kernel], dialect: Dialect, mapping: Mapping) -> Source:
    support = Support(dialect)
    for kernel in kernels:
        verify(kernel)
    functions = [_function(kernel, support, mapping) for kernel in kernels]
    drafts = [function.text() for function, _ in functions]
    top = support.text_before("\n".join(drafts))
    macros = set(re.findall(r"#\s*define\s+(\w+)", top))
    texts = [_comment(f, remark) + f.out.named(draft, macros) for (f, remark), draft in zip(functions, drafts)]
    entries = [Entry(f.dims, f.kernel.threads, f.dynamic_slm, f.lanes, f.cores, remark) for f, remark in functions]
    return Source("\n\n".join([top, *texts]).lstrip() + "\n", entries)


def _comment(function: KernelFunction, remark: str) -> str:
    kernel, slm = function.kernel, f", with {function.dynamic_slm} bytes of dynamic SLM" * bool(function.dynamic_slm)
    grid = f"a grid of {' by '.join(map(repr, kernel.grid))}" if kernel.grid else "any grid"
    lines = f"Groups of {' by '.join(map(str, kernel.threads))} threads, on {grid}{slm}.", remark
    return "".join(f"// {' '.join(line.split())}\n" for line in lines if line)


def emit(program: Kernel | Module, backend: str = "c", lanes: int | None = None, exact: bool = True) -> str:
    """The source of a kernel, or of a module's kernels, for the back end `c`, `opencl` or `cuda`.

    Each thread becomes `lanes` GPU threads, by default as many as suit its vectors. Without `exact`, contractions
    may use the matrix unit.
    """
    return source_of(as_module(program).kernels, dialect_named(backend), Mapping(lanes, exact)).text
