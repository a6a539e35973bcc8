"""Operations that change no value, and keep a vendor's compiler from undoing a schedule.

`@pinned(load)` is that load, done at this statement: it is not moved, nor merged with an equal one.
`@hidden[k](c)` is the constant c, which the compiler cannot see. Nor can it tell that another k gives the same.
`schedule_fence()` does nothing, and no instruction is moved across it.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitir.errors import IRTypeError
from jitir.ir.expr import Apply, Expr, Imm
from jitir.ir.intrinsics import Function, Intrinsic, Options, declare
from jitir.ir.types import Type, f32, f64, s32, s64, u32, u64

PINNABLE = (f32, f64, s32, u32, s64, u64)


def _identity(name: str, option_count: int) -> Function:
    def result_type(types: Sequence[Type], options: Options) -> Type:
        if len(types) != 1 or types[0] not in PINNABLE:
            raise IRTypeError(f"{name} takes one scalar of 32 or 64 bits")
        if len(options) != option_count or not all(isinstance(option, int) and option >= 0 for option in options):
            raise IRTypeError(f"{name} has {'a count as its option' if option_count else 'no options'}")
        return types[0]

    return Function(
        name, result_type, lambda values, *_: values[0], cost=0, range=lambda ranges, _: ranges[0], per_lane=True
    )


def pinned(value: Expr) -> Expr:
    return Apply(PINNED.name, [value])


def hidden(constant: Imm, copy: int) -> Expr:
    return Apply(HIDDEN.name, [constant], [copy])


PINNED = declare(_identity("pinned", 0))
HIDDEN = declare(_identity("hidden", 1))
FENCE = declare(Intrinsic("schedule_fence", writes=(), run=lambda thread, *args: None, is_event=False))
