"""propagate-shapes."""

from __future__ import annotations

from jitir.algebra.resolver import declared_extent
from jitir.ir.expr import Dim, Expr, cast
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.order import postorder
from jitir.ir.shapes import dims_of
from jitir.ir.stmt import as_block
from jitir.ir.types import s32
from jitir.ir.walk import statements, substitute
from jitir.passes.base import Context, define_pass
from jitir.passes.launches import Launches, as_passed, on_host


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

    values = _values_at_launches(kernel, params, launches)
    leftmost: dict[object, Dim] = {}
    for dim, key in values.items():
        leftmost.setdefault(key, dim)
    replacements: dict[Expr, Expr] = {}
    for dim in read:
        match = leftmost[values[dim]] if dim in values else dim
        if match is dim:
            reason = "no earlier buffer of its rank is proved to have that value at every launch"
        else:
            reason, replacements[dim] = f"it is {match!r} at every launch", match
        context.remark("share", repr(dim), match is not dim, reason=f"in {kernel.name}, {reason}")
    return kernel.with_body(as_block(substitute(kernel.body, replacements)))


def _values_at_launches(kernel: Kernel, params: dict[Expr, Param], launches: Launches) -> dict[Dim, object]:
    """For each size and stride that the host knows, from the left, a key that only those which it may share have."""
    passed: dict[Dim, Expr] = {}
    for buffer in kernel.buffers:
        for dim in dims_of(buffer):
            declared = declared_extent(params[buffer], dim)
            if (value := as_passed(dim if declared is None else cast(s32, declared), params)) is not None:
                passed[dim] = value
    sums = [map(launches.resolver.value, on_host(passed.values(), kernel, launch)) for launch in launches.of(kernel)]
    return {
        dim: (dim.buffer.rank, dim.axis, dim.kind, values)
        for dim, values in zip(passed, zip(*sums))
        if None not in values
    }
