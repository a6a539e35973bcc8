"""Prints kernels as one file of C, OpenCL C or CUDA."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import attrs

from jitir.backends.barriers import with_loops_closed
from jitir.backends.chains import with_chains_rolled
from jitir.backends.dialects import OPENCL, C, Dialect, dialect_named
from jitir.backends.function import KernelFunction
from jitir.backends.host_function import HostFunction
from jitir.backends.ramps import with_ramps_inlined
from jitir.backends.support import Support
from jitir.backends.words import with_dots_on_words
from jitir.errors import EmitError, UsageError
from jitir.ir.expr import Apply, Dim, Expr
from jitir.ir.headers import with_stored_headers
from jitir.ir.kernel import Kernel, Module
from jitir.ir.stmt import Store
from jitir.ir.types import s4, tf32, u4
from jitir.ir.verify import verify
from jitir.ir.visitor import Mutator


@attrs.frozen
class Entry:
    """How to launch one kernel of a source."""

    dims: list[Dim]  # The sizes and strides that follow its own arguments.
    threads: tuple[int, int, int]
    dynamic_slm: int


@attrs.frozen
class Source:
    text: str
    entries: list[Entry]


class _Expander(Mutator):
    """Writes out the functions that an expression defines, and refuses the types that have no code."""

    shares_answers = True

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def generic_visit(self, node: Any) -> Any:
        if isinstance(node, Expr | Store) and node.type.elem in (tf32, s4, u4):
            raise EmitError(f"the {self.dialect.name} back end cannot express {node.type.elem}")
        node = super().generic_visit(node)
        return node.expanded() if isinstance(node, Apply) else node


def _prepared(kernel: Kernel, dialect: Dialect) -> Kernel:
    """The same kernel, in the form that suits the dialect's compilers."""
    kernel = _Expander(dialect).mutate(with_stored_headers(kernel))
    kernel = with_dots_on_words(with_ramps_inlined(with_chains_rolled(kernel)))
    return with_loops_closed(kernel) if dialect is OPENCL else kernel


def source_of(kernels: Sequence[Kernel], dialect: Dialect) -> Source:
    support, kind = Support(dialect), HostFunction if dialect is C else KernelFunction
    for kernel in kernels:
        verify(kernel)
    functions = [kind(_prepared(kernel, dialect), support) for kernel in kernels]
    drafts = [function.text() for function in functions]
    top = support.text_before("\n".join(drafts))
    macros = set(re.findall(r"#\s*define\s+(\w+)", top))
    texts = [_launch_comment(f) + f.out.named(draft, macros) for f, draft in zip(functions, drafts)]
    return Source(
        "\n\n".join([top, *texts]).lstrip() + "\n", [Entry(f.dims, f.kernel.threads, f.dynamic_slm) for f in functions]
    )


def _launch_comment(function: KernelFunction) -> str:
    kernel, slm = function.kernel, f", with {function.dynamic_slm} bytes of dynamic SLM" * bool(function.dynamic_slm)
    grid = f"a grid of {' by '.join(map(repr, kernel.grid))}" if kernel.grid else "any grid"
    return f"// Groups of {' by '.join(map(str, kernel.threads))} threads, on {' '.join(grid.split())}{slm}.\n"


def emit(program: Kernel | Module, backend: str = "c") -> str:
    """The source of a kernel, or of a module's kernels, for the back end `c`, `opencl` or `cuda`."""
    if not isinstance(program, Kernel | Module):
        raise UsageError(f"expected a Kernel or a Module, got {type(program).__name__}")
    return source_of(program.kernels if isinstance(program, Module) else [program], dialect_named(backend)).text
