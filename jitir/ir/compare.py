"""Equality of kernels up to the identity and names of their symbols."""

from __future__ import annotations

from typing import Any

import attrs

from jitir.ir.expr import GRID_VARS, Expr, Imm, Symbol
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.stmt import Stmt


def same(a: Expr | Stmt | Kernel | Module, b: Expr | Stmt | Kernel | Module) -> bool:
    """Whether a one-to-one renaming of symbols turns `a` into `b`."""
    forward: dict[Expr, Expr] = {}
    backward: dict[Expr, Expr] = {}
    pending: list[tuple[Any, Any]] = [(a, b)]
    while pending:
        x, y = pending.pop()
        if type(x) is not type(y):
            return False
        if isinstance(x, Imm):
            if (x.bits, x.type) != (y.bits, y.type):
                return False
        elif isinstance(x, Expr):
            if x in forward or y in backward or x in GRID_VARS or y in GRID_VARS:
                if forward.get(x, x) is not y or backward.get(y, y) is not x:
                    return False
                continue
            forward[x], backward[y] = y, x
            pending += list(zip(x._arguments(), y._arguments()))[isinstance(x, Symbol) :]
        elif isinstance(x, Stmt | Param | Kernel | Module):
            pending += [(getattr(x, f.name), getattr(y, f.name)) for f in attrs.fields(type(x)) if f.eq]
        elif isinstance(x, tuple) and len(x) == len(y):
            pending += zip(x, y)
        elif x != y:
            return False
    return True
