"""What each atomic send computes."""

from __future__ import annotations

from jitir.ir.expr import Binary, Var
from jitir.ir.ops import Op
from jitir.ir.types import Type

ATOMICS = {"atomic_add": Op.ADD, "atomic_min": Op.MIN, "atomic_max": Op.MAX}


def atomic_operation(op: str, type_: Type) -> Binary:
    """The new element, in terms of the old one and the operand. It may be wider than an element."""
    return Binary(ATOMICS[op], Var("old", type_.elem), Var("operand", type_.elem))
