"""The hypothesis strategies. Each shrinks towards its simplest choice."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hypothesis import strategies as st

from jitir.analysis.ranges import Ranges
from jitir.generate.extensions import extension_for
from jitir.generate.random_exprs import FEATURES, INT_TYPES, Choose, ExprMaker
from jitir.generate.random_kernels import KernelMaker, StatementMaker, random_target
from jitir.interp.program import Program
from jitir.interp.samples import Sample, named_inputs, samples
from jitir.ir.expr import Expr, Var
from jitir.ir.kernel import Kernel
from jitir.ir.target import Target, Xe2, XeHPC, XeHPG
from jitir.ir.types import Type, bf16, bool_, f16, f32, f64, s32, s64, u16

VARIABLES = (Var("x", s32), Var("y", u16), Var("z", s64))


def _choices(draw: st.DrawFn) -> Choose:
    return lambda count: draw(st.integers(0, count - 1))


def _maker(draw: st.DrawFn, variables: Sequence[Expr]) -> ExprMaker:
    maker = ExprMaker(_choices(draw))
    maker.values += variables
    return maker


def types(lanes: Iterable[int] = (1, 2, 8, 16), floats: bool = True, masks: bool = True) -> st.SearchStrategy[Type]:
    """Integer types, and those of floats and masks, with any of these numbers of lanes."""
    elements = [*INT_TYPES, *(f32, f16, bf16, f64) * floats, *[bool_] * masks]
    return st.builds(Type.x, st.sampled_from(elements), st.sampled_from(list(lanes)))


@st.composite
def expressions(draw: st.DrawFn, variables: Sequence[Expr] = VARIABLES, lanes: int = 1, depth: int = 2) -> Expr:
    """Integer expressions of mixed types that are never an error to evaluate."""
    maker = _maker(draw, variables)
    return maker.integer(depth) if lanes == 1 else maker.lanes(lanes, depth)


@st.composite
def masks(draw: st.DrawFn, variables: Sequence[Expr] = VARIABLES, lanes: int = 8, depth: int = 1) -> Expr:
    """Bounds checks, ragged tails and packed masks, joined by and, or and not."""
    return _maker(draw, variables).mask(lanes, depth)


@st.composite
def kernels(
    draw: st.DrawFn, size: int = 12, features: Iterable[str] = FEATURES, statements: Sequence[StatementMaker] = ()
) -> Kernel:
    """Valid kernels with nested loops, guards, masks, headers, wrapping arithmetic and tight budgets."""
    return KernelMaker(_choices(draw), size, features, [*extension_for().statements, *statements]).kernel()


@st.composite
def inputs(draw: st.DrawFn, kernel: Kernel) -> Sample:
    """One set of inputs in the kernel's ranges, for `jitir.check(..., inputs=[...])`."""
    ranges, names, fixed = Ranges(kernel), named_inputs(kernel), Sample()
    for name, symbol in names.items():
        if symbol in kernel.scalars:
            lo, hi, step = ranges.of(symbol)
            step = step or abs(lo) or 1
            lane = (
                st.floats(width=32) if symbol.type.is_float else st.integers(lo // step, hi // step).map(step.__mul__)
            )
            values = [draw(lane) for _ in range(symbol.type.lanes)]
            fixed[name] = values if len(values) > 1 else values[0]
    *_, sample = samples(Program(kernel), draw(st.integers(1, 6)), draw(st.integers(0, 1 << 16)), names, fixed)
    return sample


@st.composite
def budgets(draw: st.DrawFn, kernel: Kernel | None = None) -> Target:
    """Targets with any number of registers, or with about as many as the kernel needs."""
    if kernel is not None:
        return random_target(_choices(draw), kernel)
    target = draw(st.sampled_from((Xe2, XeHPG, XeHPC)))
    return target.overridden(regs=256 - draw(st.integers(0, 256 - target.reserved)))
