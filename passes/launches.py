"""What a module's host passes to its kernels."""

from __future__ import annotations

from functools import cached_property

from jitir.algebra.resolver import Resolver
from jitir.ir.expr import Expr
from jitir.ir.kernel import Kernel, Module
from jitir.ir.stmt import Launch
from jitir.ir.walk import statements, substitute


class Launches:
    def __init__(self, module: Module) -> None:
        self._host = module.host or Kernel("no_host", (), ())
        self._all = [stmt for stmt in statements(self._host) if isinstance(stmt, Launch)]

    @cached_property
    def resolver(self) -> Resolver:
        """For the host's values."""
        return Resolver.of_kernel(self._host)

    def of(self, kernel: Kernel) -> list[Launch]:
        return [launch for launch in self._all if launch.kernel == kernel.name]


def on_host(expr: Expr, kernel: Kernel, launch: Launch) -> Expr:
    """An expression of a kernel's parameters, in terms of the arguments of one launch."""
    return substitute(expr, {param.symbol: arg for param, arg in zip(kernel.params, launch.args)})
