"""jitir, through its public names. The target has registers to spare, since the peers have no budget."""

from __future__ import annotations

import jitir
from jitir import passes
from jitir.limits import MAX_REGS
from jitir.tools.bench.programs import INPUTS, LARGEST, REPLACED, REPLACEMENT, Program

_TARGET = jitir.Xe2.overridden(regs=MAX_REGS)


def build(program: Program) -> jitir.Kernel:
    counter, trips = jitir.Var("i"), jitir.Var("n")
    inputs = [jitir.Var(f"x{number}") for number in range(INPUTS)]
    body = [jitir.Call("use", [root]) for root in program.built([counter, *inputs])]
    params = [jitir.Param(var, range=(0, LARGEST)) for var in (trips, *inputs)]
    return jitir.Kernel("bench", params, [jitir.For(counter, 0, trips, 1, body)], _TARGET)


class _DropRemainders(jitir.Mutator):
    shares_answers = True

    def visit_binary(self, node: jitir.Binary) -> jitir.Expr:
        return node.a if node.op is jitir.Op.MOD else self.generic_visit(node)


def rewrite(kernel: jitir.Kernel) -> jitir.Kernel:
    return _DropRemainders().mutate(kernel)


def substitute(kernel: jitir.Kernel) -> jitir.Kernel:
    return jitir.substitute(kernel, {kernel.params[REPLACED].symbol: kernel.params[REPLACEMENT].symbol})


simplify, cse, licm = passes.simplify, passes.cse, passes.licm
print, parse = jitir.to_text, jitir.parse


def values(kernel: jitir.Kernel, variables: list[int]) -> list[int]:
    trips = variables[0] + 1
    calls = jitir.run(kernel, trips, *variables[1:])
    return [value for _, ((value,),), _ in calls[len(calls) - len(calls) // trips :]]
