"""What a module's host passes to its kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from jitir.algebra.resolver import Resolver, declared_extent
from jitir.analysis.ranges import Ranges
from jitir.ir.expr import Dim, Expr, cast
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.order import postorder
from jitir.ir.stmt import Launch
from jitir.ir.types import s32
from jitir.ir.walk import Substituter, statements, substitute


class Launches:
    def __init__(self, module: Module) -> None:
        self._host = module.host or Kernel("no_host", (), ())
        self._by_kernel: dict[str, list[Launch]] = defaultdict(list)
        for stmt in statements(self._host):
            if isinstance(stmt, Launch):
                self._by_kernel[stmt.kernel].append(stmt)

    @cached_property
    def resolver(self) -> Resolver:
        """For the host's values."""
        return Resolver.of_kernel(self._host, Ranges.of_kernel(self._host))

    def of(self, kernel: Kernel) -> list[Launch]:
        return self._by_kernel[kernel.name]


def as_passed(expr: Expr, params: Mapping[Expr, Param]) -> Expr | None:
    """An expression of a kernel's parameters without their declared strides, or None if those go in a circle.

    A kernel reads the stride that it declares, even where a launch gives an axis of size 1 another.
    """
    for _ in range(sum(len(param.strides) for param in params.values()) + 1):
        strides = [node for node in postorder([expr]) if isinstance(node, Dim) and node.kind == "stride"]
        declared = {dim: declared_extent(params[dim.buffer], dim) for dim in strides}
        replacements = {dim: cast(s32, extent) for dim, extent in declared.items() if extent is not None}
        if not replacements:
            return expr
        expr = substitute(expr, replacements)
    return None


def on_host(passed: Iterable[Expr], kernel: Kernel, launch: Launch) -> list[Expr]:
    """Results of `as_passed`, in terms of the arguments of one launch."""
    substituter = Substituter()
    for param, arg in zip(kernel.params, launch.args):
        substituter.replace(param.symbol, arg)
    return [substituter.mutate(expr) for expr in passed]
