"""Compares what two kernels declare. The second must accept every launch that the first does."""

from __future__ import annotations

from jitir.analysis.ranges import Ranges
from jitir.interp.samples import buffer_params, named_inputs
from jitir.ir.expr import Buffer, Symbol
from jitir.ir.kernel import Kernel


def takes_any_launch(kernel: Kernel) -> bool:
    """oneDNN's text cannot declare threads or a grid, so such a kernel is run as the one that it is compared with."""
    return kernel.target.onednn and not kernel.grid and kernel.threads == (1, 1, 1)


def launch_difference(before: Kernel, after: Kernel) -> str | None:
    if takes_any_launch(after) or (before.threads, bool(before.grid)) == (after.threads, bool(after.grid)):
        return None
    return "the kernels declare different threads, or only one declares a grid"


def parameter_difference(before: Kernel, after: Kernel, by_position: bool = False) -> str | None:
    """Parameters are matched by name. Their shapes and strides depend on the inputs, and are not compared here."""
    theirs, mine = (named_inputs(kernel, whole_grid=True) for kernel in (before, after))
    if by_position:
        theirs = dict(zip(mine, theirs.values()))
    old_ranges, new_ranges = Ranges(before), Ranges(after)
    for name, symbol in zip(mine, (param.symbol for param in after.params)):
        if name not in theirs or theirs[name].type is not symbol.type:
            return f"{name}.{symbol.type} is not an input of the first kernel"
        if _elements(symbol) not in (_elements(theirs[name]), None):
            return f"the kernels declare different elements or axes for {name}"
        old, new = old_ranges.of(theirs[name]), new_ranges.of(symbol)
        if not symbol.type.is_float and not all(map(new.holds, (old.lo, old.lo + old.step, old.hi))):
            return f"the second kernel declares a narrower range or a greater alignment for {name}"
    was_restrict = {param.symbol for param in before.params if param.restrict}
    were_free = {name: param for name, param in buffer_params(after).items() if theirs[name] not in was_restrict}
    if len(were_free) > 1 and (promised := sorted(name for name, param in were_free.items() if param.restrict)):
        return f"only the second kernel declares {promised[0]} restrict"
    return None


def _elements(symbol: Symbol) -> object:
    return (symbol.elem, symbol.rank) if isinstance(symbol, Buffer) and symbol.elem else None
