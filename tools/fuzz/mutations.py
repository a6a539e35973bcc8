"""Random changes to a real kernel that leave it valid."""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import suppress

import attrs

from jitir.errors import JitirError
from jitir.generate.random_kernels import random_target
from jitir.ir.expr import Binary, Expr, Imm
from jitir.ir.kernel import Kernel, Module
from jitir.ir.ops import COMPARES, Op
from jitir.ir.order import postorder
from jitir.ir.stmt import For, Seq, Stmt
from jitir.ir.verify import verify
from jitir.ir.walk import clone, statements, substitute
from jitir.tools.fuzz import edits

_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.DIV, Op.MOD)
_MOST_CHANGES = 6


def mutated(program: Module, rng: random.Random) -> Module:
    for _ in range(rng.randint(1, _MOST_CHANGES)):
        kernels, at = list(program.kernels), rng.randrange(len(program.kernels))
        stmts = list(enumerate(statements(kernels[at])))
        with suppress(JitirError):  # The change does not fit here.
            if stmts:
                kernels[at] = rng.choice(_MUTATIONS)(kernels[at], *rng.choice(stmts), rng)
            verify(changed := Module(kernels, program.host))
            program = changed
    return program


def _cut(kernel: Kernel, position: int, stmt: Stmt, rng: random.Random) -> Kernel:
    end = position + (1 << rng.randrange(9))
    return edits.without(kernel, lambda at, _: position <= at < end)


def _repeat(kernel: Kernel, position: int, stmt: Stmt, rng: random.Random) -> Kernel:
    return edits.replaced(kernel, position, Seq([clone(stmt), stmt]))


def _flatten(kernel: Kernel, position: int, stmt: Stmt, rng: random.Random) -> Kernel:
    return rng.choice([*edits.flattened(kernel, position, stmt)] or [kernel])


def _other_node(node: Expr, rng: random.Random) -> Expr:
    if isinstance(node, Imm) and node.type.is_int:
        return edits.constant_of(node.type, rng.choice((node.bits + 1, node.bits - 1, -node.bits, node.bits << 12)))
    if isinstance(node, Binary) and (node.op in COMPARES or node.op in _ARITHMETIC):
        ops = sorted(COMPARES, key=lambda op: op.value) if node.op in COMPARES else _ARITHMETIC
        return Binary(rng.choice(ops), node.a, node.b)
    return rng.choice([*edits.simpler(node, {})] or [node])


def _change_operand(kernel: Kernel, position: int, stmt: Stmt, rng: random.Random) -> Kernel:
    if not stmt.exprs:
        return kernel
    node = rng.choice(postorder(stmt.exprs))
    change = {node: _other_node(node, rng)}
    return edits.replaced(kernel, position, stmt.with_exprs([substitute(expr, change) for expr in stmt.exprs]))


def _change_trips(kernel: Kernel, position: int, stmt: Stmt, rng: random.Random) -> Kernel:
    loops = [(at, loop) for at, loop in enumerate(statements(kernel)) if isinstance(loop, For)]
    if not loops:
        return kernel
    position, loop = rng.choice(loops)
    bounds = [Imm(rng.randrange(8)), *(var % 4 for var in kernel.scalars)]
    return edits.replaced(kernel, position, attrs.evolve(loop, bound=rng.choice(bounds)))


def _widen_range(kernel: Kernel, position: int, stmt: Stmt, rng: random.Random) -> Kernel:
    """So that sums wrap or go negative where they did not."""
    params = list(kernel.params)
    if ranged := [(at, param.range) for at, param in enumerate(params) if param.range]:
        at, (lo, hi) = rng.choice(ranged)
        params[at] = attrs.evolve(params[at], range=rng.choice((None, (lo - 3, hi), (lo, hi + (1 << 14)))))
    return attrs.evolve(kernel, params=params)


def _change_target(kernel: Kernel, position: int, stmt: Stmt, rng: random.Random) -> Kernel:
    return kernel.with_target(random_target(rng.randrange, kernel))


_MUTATIONS: tuple[Callable[[Kernel, int, Stmt, random.Random], Kernel], ...] = (
    _cut,
    _repeat,
    _flatten,
    _change_operand,
    _change_operand,
    _change_trips,
    _widen_range,
    _change_target,
)
