"""Tries to get a false proof by induction: python tests/prove_loops.py [COUNT [SEED]]

Each random kernel gets loops of up to 40 trips, and is optimised, unrolled or peeled, and then mutated.
Many of the mutations show only in one late trip. A proof fails the run if the interpreter sees a difference.
"""

import random
import sys
from collections import Counter

import jitir as j
from jitir.interp.program import Program
from jitir.interp.samples import samples
from jitir.ir.walk import clone, statements, substitute
from jitir.passes import optimize
from jitir.prover import prove
from jitir.testing import KernelMaker
from jitir.tools.fuzz import edits
from jitir.tools.fuzz.mutations import mutated

MOST = 40
N = j.Var("n", j.s32)
FEATURES = {"loops", "branches", "masks", "headers", "streams", "counters", "memory", "floats"}


def with_wide_loop(rng):
    maker = KernelMaker(rng.randrange, 3, FEATURES)
    maker.values += [N, j.Var("x", j.s32)]
    before = maker.counter() + (maker.moving_header() if rng.randrange(2) else [])
    counter = j.Var("trip", j.s32)
    with maker.scope():
        maker.values += [counter] * 3
        maker.loops = 1
        body = maker.block(3)
    loop = j.For(counter, rng.choice((0, 0, -2)), N, rng.choice((1, 1, 2)), body)
    after = [*maker.store(), j.Call("use", [maker.data, *maker.counters, *maker.headers])]
    params = [j.Param(N, (0, MOST)), j.Param(maker.values[1], (-5, 1000)), maker.out, maker.src]
    params.append(j.Param(maker.table, shape=[4], strides=[1]))
    return j.Kernel("k", params, [j.Alloc(maker.slm), j.Alloc(maker.data), *before, loop, *after])


def reshaped(kernel, rng):
    """The outermost loop is unrolled with a remainder loop or with guards, or its first trip is peeled."""
    at, loop = next((at, stmt) for at, stmt in enumerate(statements(kernel)) if isinstance(stmt, j.For))
    factor, step, kind = rng.choice((2, 3, 4)), loop.step, rng.randrange(4)

    def trip(index):
        return substitute(clone(loop.body), {loop.var: index})

    group, rest = j.Var("group", j.s32), j.Var("rest", j.s32)
    indices = [group + step * copy for copy in range(factor)]
    if kind == 0:
        split = loop.init + j.maximum(loop.bound - loop.init, 0) / (step * factor) * (step * factor)
        new = [j.For(group, loop.init, split, step * factor, [trip(index) for index in indices])]
        new.append(j.For(rest, split, loop.bound, step, trip(rest)))
    elif kind == 1:
        new = [j.For(group, loop.init, loop.bound, step * factor, [j.If(i < loop.bound, trip(i)) for i in indices])]
    elif kind == 2:
        new = [j.If(loop.init < loop.bound, trip(loop.init)), j.For(rest, loop.init + step, N, step, trip(rest))]
    else:
        return kernel
    return edits.replaced(kernel, at, j.Seq(new))


def with_late_change(kernel, rng):
    """In one trip a statement is left out, or is done twice."""
    inner = [
        (loop, at, stmt)
        for start, loop in enumerate(statements(kernel))
        if isinstance(loop, j.For) and not loop.bound.is_const
        for at, stmt in enumerate(statements(loop.body), start + 1)
        if isinstance(stmt, j.Store | j.Send)
    ]
    if not inner:
        return kernel
    loop, at, stmt = rng.choice(inner)
    late = loop.var.eq(rng.randrange(6, MOST))
    change = j.If(late, (), stmt) if rng.randrange(2) else j.Seq([stmt, j.If(late, clone(stmt))])
    return edits.replaced(kernel, at, change)


def differs(before, after):
    sizes = [MOST, MOST - 1, MOST - 2, 23, 9]
    drawn = samples(Program(before), len(sizes), 0)
    given = [sample | {"n": size} for sample, size in zip(drawn, sizes)]
    return j.check(before, after, inputs=given).difference or j.check(before, after, count=6).difference


def verdicts(count, seed=0, seconds=2):
    """Counts what the prover says of the rewritten kernels, and of their mutants."""
    counts = Counter()
    for number in range(count):
        rng = random.Random(f"{seed} {number}")
        before = with_wide_loop(rng)
        after = reshaped(before, rng)
        after = optimize(after) if rng.randrange(2) else after
        mutants = [with_late_change(after, rng), mutated(j.Module([after]), rng).kernels[0]]
        for kind, other in zip(("rewritten", "mutated", "mutated"), (after, *mutants)):
            proof = prove(before, other, samples=0, seconds=seconds)
            assert not (proof and differs(before, other)), f"a false proof, in case {number}:\n{before}\n{other}"
            counts[kind, "by induction" if "by induction" in proof.reason else proof.verdict.value] += 1
    return counts


if __name__ == "__main__":
    for (kind, verdict), count in sorted(verdicts(*map(int, sys.argv[1:] or ["100"])).items()):
        print(f"{kind:10} {verdict:13} {count}")
