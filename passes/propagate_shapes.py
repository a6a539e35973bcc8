"""propagate-shapes."""

from __future__ import annotations

from jitir.algebra.resolver import declared_extent
from jitir.ir.expr import Dim, Expr
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.order import postorder
from jitir.ir.stmt import Launch
from jitir.ir.walk import statements, substitute
from jitir.passes.base import Context, define_pass
from jitir.passes.launches import Launches, on_host


@define_pass("propagate-shapes", keeps_cost=False, on_module=True)
def propagate_shapes(module: Module, context: Context) -> Module:
    """Where every launch passes buffers of equal sizes or strides, make the kernel read one of them."""
    launches = Launches(module)
    kernels = [_shared(kernel, launches, context) for kernel in module.kernels]
    return module if all(new is old for new, old in zip(kernels, module.kernels)) else Module(kernels, module.host)


def _shared(kernel: Kernel, launches: Launches, context: Context) -> Kernel:
    params: dict[Expr, Param] = {param.symbol: param for param in kernel.params}
    nodes = postorder(expr for stmt in statements(kernel) for expr in stmt.exprs)
    read = [node for node in nodes if isinstance(node, Dim) and node.buffer in params]
    calls = launches.of(kernel)
    if not calls or not read:
        reason = "it reads no size or stride of a parameter" if calls else "no host launches it"
        context.remark("share the shapes of", kernel.name, False, reason=reason)
        return kernel

    def passed(dim: Dim, launch: Launch) -> Expr:
        # A declared extent is what the kernel reads, even where a launch gives an axis of size 1 another stride.
        declared = declared_extent(params[dim.buffer], dim)
        return on_host(dim if declared is None else declared, kernel, launch)

    def always_equal(a: Dim, b: Dim) -> bool:
        return all(launches.resolver.equal(passed(a, launch), passed(b, launch)) for launch in calls)

    replacements: dict[Expr, Expr] = {}
    for dim in read:
        earlier = kernel.buffers[: kernel.buffers.index(dim.buffer)]
        others = (Dim(buffer, dim.axis, dim.kind) for buffer in earlier if buffer.rank == dim.buffer.rank)
        match = next((other for other in others if always_equal(other, dim)), None)
        if match is None:
            reason = "no earlier buffer of its rank is proved to have that value at every launch"
        else:
            reason, replacements[dim] = f"it is {match!r} at every launch", match
        context.remark("share", repr(dim), match is not None, reason=f"in {kernel.name}, {reason}")
    return substitute(kernel, replacements) if replacements else kernel
