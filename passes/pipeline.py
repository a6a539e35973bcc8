"""Runs passes in order."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

from jitir.errors import BudgetError, VerifyError
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.ir.target import Target
from jitir.ir.verify import verify
from jitir.passes.base import Context, Pass, Program
from jitir.passes.registry import PASSES, PassLike, as_pipeline, require_options


def optimize(
    program: Program,
    passes: str | Iterable[PassLike] | None = None,
    *,
    target: Target | str | None = None,
    regs: int | None = None,
    reserved: int | None = None,
    strict: bool = False,
    context: Context | None = None,
    after_each: Callable[[Pass, Program, float], None] | None = None,
    **options: Any,
) -> Program:
    """Run the default pipeline, or the given passes, on a kernel or a module.

    With `strict`, a result that is over the budget raises `BudgetError`. Other keywords are options of
    the passes, and one that is named `PASS.KEY` goes to that pass only.
    `after_each` gets each pass, its result and its seconds.
    """
    pipeline, context = as_pipeline(passes), context or Context()
    require_options(pipeline, options)
    verify(program)
    program = program.with_target(target, regs, reserved)
    for each in pipeline:
        start = time.perf_counter()
        context.stages.clear()
        program = each(program, context, **each.own_options(options))
        if PASSES.get(each.name) is not each:
            _verify_result(program, each)
        if after_each:
            after_each(each, program, time.perf_counter() - start)
    for kernel in as_module(program).kernels if strict else ():
        _require_fit(kernel, context)
    return program


def _require_fit(kernel: Kernel, context: Context) -> None:
    if kernel.target.compiler:
        from jitir.fitting.model import estimate  # The back ends are slow to load, and most runs need none.

        if (expected := estimate(kernel)).spills:
            needs = f"about {expected.registers} registers, and is expected to spill {expected.spills} bytes"
            raise BudgetError(f"{kernel.name} needs {needs}")
    elif (peak := max(context.measure(kernel).with_temporaries, default=0)) > kernel.target.budget:
        raise BudgetError(f"{kernel.name} needs {peak} bytes of registers, and the budget is {kernel.target.budget}")


def _verify_result(program: Kernel | Module, made_by: Pass) -> None:
    try:
        verify(program)
    except VerifyError as error:
        raise VerifyError(f"after {made_by.name}: {error.cause}", error.loc) from None
